"""Tells the user's own code from installed code, and describes what a function or class does.

The descriptions are for `fingerprint`. They hold no line numbers and no names of files.
"""

import dis
import hashlib
import sys
import sysconfig
import types
from importlib import metadata
from itertools import pairwise
from pathlib import Path
from typing import TypeAlias

from stabexp.execution.generators import global_draw_name

# What is hashed in place of an object. Its items are described in turn.
Description: TypeAlias = list[object]

_FIRST_LINE = "__firstlineno__"  # from Python 3.13, each class records where it starts

# Python's bookkeeping in a class's namespace, which says nothing of what the class does.
_IGNORED_CLASS_MEMBERS = (
    "__dict__",
    "__weakref__",
    "__slotnames__",
    "_abc_impl",
    "__annotations__",
    "__annotate__",  # Python 3.14 computes annotations on demand, with the help of these four
    "__annotate_func__",
    "__annotations_cache__",
    "__classdictcell__",
    _FIRST_LINE,
)


def describe_class(cls: type) -> Description:
    members = {
        name: member for name, member in vars(cls).items() if name not in _IGNORED_CLASS_MEMBERS
    }
    return [cls.__qualname__, type(cls), list(cls.__bases__), members]


def describe_function(function: types.FunctionType) -> Description:
    """A function's code, and the values that were given to it when it was made."""
    return [
        function.__name__,
        describe_code(function.__code__),
        [function.__defaults__, function.__kwdefaults__],
        _closure_values(function),
        vars(function),
    ]


def describe_surroundings(function: types.FunctionType) -> Description:
    """Every global, and every attribute of a user's module, that a function's code can read."""
    names = _names_used(function.__code__)
    global_values = _named_values(function.__globals__, names)
    # A module that is imported inside the function is among the names, but is no global.
    imported_modules = [
        sys.modules[name] for name in sorted(names) if name in sys.modules and is_user_module(name)
    ]
    reachable = [*global_values.values(), *imported_modules, *_closure_values(function)]
    attributes = [_readable_attributes(value, names) for value in reachable]
    return [global_values, imported_modules, attributes]


def describe_code(code: types.CodeType) -> Description:
    """What code does, and how it is called."""
    signature = [code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags]
    names = [*code.co_names, None, *code.co_varnames, None, *code.co_freevars, *code.co_cellvars]
    nested = [describe_code(inner) for inner in _nested_code(code)]
    return [signature, names, _instructions(code), code.co_exceptiontable, nested]


def _instructions(code: types.CodeType) -> Description:
    """The bytecode and its constants. The body of a class loses the line number that it stores."""
    if _FIRST_LINE not in code.co_names:
        constants = [value for value in code.co_consts if not isinstance(value, types.CodeType)]
        return [code.co_code, constants]
    instructions: Description = []
    for instruction, following in pairwise(dis.get_instructions(code)):
        if following.argval != _FIRST_LINE and not isinstance(instruction.argval, types.CodeType):
            instructions.append([instruction.opname, instruction.argval])
    return instructions


def _nested_code(code: types.CodeType) -> list[types.CodeType]:
    """The code of the functions, classes and comprehensions that are defined inside `code`."""
    return [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]


def _names_used(code: types.CodeType) -> set[str]:
    """The names of the globals, attributes and imports that code or its nested code uses."""
    names = set(code.co_names)
    for inner in _nested_code(code):
        names |= _names_used(inner)
    return names


def _named_values(namespace: dict[str, object], names: set[str]) -> dict[str, object]:
    """The entries of a module's namespace that have one of these names."""
    values = {}
    for name in sorted(names & namespace.keys()):
        # A global generator is seeded before each fit, so its present state does not count.
        draw_name = global_draw_name(namespace[name])
        values[name] = namespace[name] if draw_name is None else draw_name
    return values


def _readable_attributes(module: object, names: set[str]) -> dict[str, object]:
    """The values that code with these `names` can read from a user's module, such as cfg.SCALE.

    Anything but a user's module gives an empty dict. The key "a." holds what can be read from the
    attribute `a`, which may be a module too.
    """
    if not isinstance(module, types.ModuleType) or not is_user_module(module.__name__):
        return {}
    attributes = _named_values(vars(module), names)
    nested = {
        f"{name}.": _readable_attributes(value, names - {name})
        for name, value in attributes.items()
    }
    return attributes | nested


def _closure_values(function: types.FunctionType) -> list[object]:
    values = []
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # the variable is not yet assigned
            values.append(None)
    return values


def is_installed_as(value: object, module_name: str | None, qualified_name: str) -> bool:
    """Whether an installed module holds this very object under this name.

    Only then does the name identify it. A lambda does not pass, nor does a class that was made at
    run time or a wrapper that borrowed its name.
    """
    if module_name is None or is_user_module(module_name):
        return False
    holder: object = sys.modules.get(module_name)
    for name in qualified_name.split("."):
        holder = getattr(holder, name, None)
    return holder is value


def _module_file(module_name: str) -> Path | None:
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return Path(file) if isinstance(file, str) else None


def is_user_module(module_name: str | None) -> bool:
    """Whether a module is the user's own, and not the standard library or something installed."""
    if module_name is None or module_name == "__main__":
        return True
    if module_name.partition(".")[0] == "stabexp":
        return False
    file = _module_file(module_name)
    if file is None:
        # An imported module with no file is built in. Code that was never imported is the user's.
        return module_name not in sys.modules
    is_installed = "site-packages" in file.parts or "dist-packages" in file.parts
    return not is_installed and not file.is_relative_to(sysconfig.get_path("stdlib"))


def source_hash(module_name: str) -> bytes:
    file = _module_file(module_name)
    source = file.read_bytes() if file is not None and file.is_file() else b""
    return hashlib.sha256(source).digest()


def installed_version(module_name: str) -> str | Description:
    """What identifies the release of an installed module. Not every package has a `__version__`."""
    package = module_name.partition(".")[0]
    version = str(getattr(sys.modules.get(package), "__version__", ""))
    if version:
        return version
    if package in sys.stdlib_module_names:
        return ""
    distributions = sorted(set(metadata.packages_distributions().get(package, ())))
    versions = [metadata.version(distribution) for distribution in distributions]
    return [versions, source_hash(module_name)]

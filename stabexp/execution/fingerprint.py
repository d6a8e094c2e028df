"""A digest of settings, data and code, so that saved work is reused only by the same run.

A value is pickled straight into a hash. Plain pickle would not do: it stores a function or a class
by name alone, and its bytes for equal values can differ between processes. So such objects are
replaced by a description of their content. Installed code is described by its name and version, and
the user's own code by what it does and by all the values that it reads.
"""

import hashlib
import pickle
import sys
import sysconfig
import types
import uuid
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from stabexp.adapters import pytorch

# What is hashed in place of an object. Its items are described in turn.
_Description: TypeAlias = list[object]

_PACKAGE = Path(__file__).resolve().parents[1]
_PICKLE_PROTOCOL = 4
_DIGEST_LENGTH = 32

# Python's bookkeeping in a class's namespace, which says nothing of what the class does.
_IGNORED_CLASS_MEMBERS = (
    "__dict__",
    "__weakref__",
    "__slotnames__",
    "_abc_impl",
    "__annotations__",
    "__firstlineno__",
)


def digest(value: object) -> str:
    """A hash that is equal for equal values and equal code, in any process."""
    return _walk(value).hash.hexdigest()[:_DIGEST_LENGTH]


def user_modules(value: object) -> set[str]:
    """The names of the user's own modules that `value` draws code from."""
    names = _walk(value).user_modules
    return {name for name in names if name != "__main__" and name in sys.modules}


@cache
def package_digest() -> str:
    """A digest of stabexp's code outside `report/`, which may change while the version stays."""
    all_files = set(_PACKAGE.rglob("*.py"))
    report_files = set((_PACKAGE / "report").rglob("*.py"))
    return digest([file.read_bytes() for file in sorted(all_files - report_files)])


def _walk(value: object) -> "_HashingPickler":
    """Hash a value and all that it refers to."""
    pickler = _HashingPickler()
    try:
        pickler.dump(value)
    except Exception:  # what cannot be described must never match
        pickler.hash.update(uuid.uuid4().bytes)
    return pickler


class _HashingPickler(pickle.Pickler):
    """Pickles into a hash, with code and tables replaced by descriptions of their content.

    Pickle offers each object to `persistent_id`, and then, unless the object is of a basic type,
    to `reducer_override`. Whatever these return is pickled in the object's place.
    """

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        file = types.SimpleNamespace(write=self.hash.update)
        super().__init__(file, protocol=_PICKLE_PROTOCOL)
        self.user_modules: set[str] = set()

    def persistent_id(self, value: object) -> object:
        """Hash strings and arrays directly, and sort sets. None leaves a value to pickle."""
        if type(value) is str:  # pickle's memo would tell equal strings apart by their identity
            self.hash.update(value.encode("utf-8", "surrogatepass") + b"\0")
            return len(value)
        if isinstance(value, set | frozenset):  # the order of a set changes from run to run
            return sorted(value, key=repr)
        if isinstance(value, np.ndarray) and value.dtype != object:
            raw_bytes = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            self.hash.update(raw_bytes.data)
            return [value.dtype.str, list(value.shape)]
        return None

    def reducer_override(self, value: object) -> Any:
        """Pickle a described value as an empty list whose state is the description."""
        if value is list:  # describing the stand-in's own class would never end
            return NotImplemented
        description = self._describe(value)
        if description is None:
            return NotImplemented
        return list, (), description

    def _describe(self, value: Any) -> _Description | None:
        """The description of a value, or None if the value's ordinary pickle will do."""
        if isinstance(value, pd.DataFrame):
            return [_describe_column(name, value[name]) for name in value]
        if sparse.issparse(value):
            matrix = value.tocsr()
            return [matrix.shape, matrix.data, matrix.indices, matrix.indptr]
        torch = pytorch.loaded()
        if torch and isinstance(value, torch.Tensor):  # a tensor's pickle holds an address
            return [str(value.dtype), pytorch.as_array(value)]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, types.ModuleType):
            return self._describe_module(value)
        if isinstance(value, type | types.FunctionType):
            return self._describe_definition(value)
        if _only_wraps_a_function(value):
            return [value.__wrapped__]
        try:
            value.__reduce_ex__(_PICKLE_PROTOCOL)
        except Exception:  # a lock or an open file has no content to compare
            return [type(value)]
        return None

    def _describe_module(self, module: types.ModuleType) -> _Description:
        name = module.__name__
        if not _is_user_module(name):
            return [name, _installed_version(name)]
        self.user_modules.add(name)
        code_types = (type, types.FunctionType, types.ModuleType)
        code_members = [
            member for member in vars(module).values() if isinstance(member, code_types)
        ]
        return [name, _source_hash(name), code_members]

    def _describe_definition(self, definition: type | types.FunctionType) -> _Description:
        """Describe a class or a function."""
        module_name = definition.__module__
        if not _is_user_module(module_name):
            is_nested = "<locals>" in definition.__qualname__
            closure = _closure_values(definition) if is_nested else []
            return [definition.__qualname__, sys.modules.get(module_name), closure]

        self.user_modules.add(module_name)
        # A script's own file also holds its options, such as n_jobs, which change no number.
        source_hash = b"" if module_name == "__main__" else _source_hash(module_name)
        if isinstance(definition, type):
            return _describe_user_class(definition, source_hash)
        return _describe_user_function(definition, source_hash)


def _describe_column(name: object, column: pd.Series) -> _Description:
    dtype: object
    if isinstance(column.dtype, pd.CategoricalDtype):
        # The order of the categories gives their codes, and says which is the reference.
        dtype = [column.dtype.categories.to_numpy(), bool(column.dtype.ordered)]
    else:
        dtype = str(column.dtype)
    return [str(name), dtype, column.to_numpy()]


def _only_wraps_a_function(value: object) -> bool:
    """Whether `value` is a cached or compiled function, with no state of its own that matters."""
    # Reading a partial's `__dict__` creates it, which changes the partial's pickle. It is therefore
    # always read, so that the digest does not depend on whether other code has read it before.
    is_wrapper = callable(value) and "__wrapped__" in getattr(value, "__dict__", ())
    has_own_state = isinstance(value, partial) or _is_user_module(type(value).__module__)
    return is_wrapper and not has_own_state


def _describe_user_class(cls: type, source_hash: bytes) -> _Description:
    members = {
        name: member for name, member in vars(cls).items() if name not in _IGNORED_CLASS_MEMBERS
    }
    return [cls.__qualname__, source_hash, list(cls.__bases__), members]


def _describe_user_function(function: types.FunctionType, source_hash: bytes) -> _Description:
    """A function's code, and every value outside the function that this code can read."""
    names = _names_used(function.__code__)
    namespace = function.__globals__
    global_values = {name: namespace[name] for name in sorted(names) if name in namespace}
    # A module that is imported inside the function is among the names, but is no global.
    imported_modules = [
        sys.modules[name] for name in sorted(names) if name in sys.modules and _is_user_module(name)
    ]
    closure = _closure_values(function)
    reachable = [*global_values.values(), *imported_modules, *closure]
    return [
        source_hash,
        _describe_code(function.__code__),
        global_values,
        imported_modules,
        [function.__defaults__, function.__kwdefaults__],
        closure,
        [_readable_attributes(value, names) for value in reachable],
        vars(function),
    ]


def _nested_code(code: types.CodeType) -> list[types.CodeType]:
    """The code of the functions, classes and comprehensions that are defined inside `code`."""
    return [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]


def _describe_code(code: types.CodeType) -> tuple[object, ...]:
    """What code does, without its line numbers or the name of its file."""
    constants = [value for value in code.co_consts if not isinstance(value, types.CodeType)]
    nested = [_describe_code(inner) for inner in _nested_code(code)]
    return code.co_code, code.co_names, constants, nested


def _names_used(code: types.CodeType) -> set[str]:
    """The names of the globals, attributes and imports that code or its nested code uses."""
    names = set(code.co_names)
    for inner in _nested_code(code):
        names |= _names_used(inner)
    return names


def _readable_attributes(module: object, names: set[str]) -> dict[str, object]:
    """The values that code with these `names` can read from a user's module, such as cfg.SCALE.

    Anything but a user's module gives an empty dict. The key "a." holds what can be read from the
    attribute `a`, which may be a module too.
    """
    if not isinstance(module, types.ModuleType) or not _is_user_module(module.__name__):
        return {}
    namespace = vars(module)
    attributes = {name: namespace[name] for name in sorted(names) if name in namespace}
    nested = {
        f"{name}.": _readable_attributes(value, names - {name})
        for name, value in attributes.items()
    }
    return attributes | nested


def _closure_values(definition: type | types.FunctionType) -> list[object]:
    cells = getattr(definition, "__closure__", None)
    if cells is None:
        return []
    values = []
    for cell in cells:
        try:
            values.append(cell.cell_contents)
        except ValueError:  # the variable is not yet assigned
            values.append(None)
    return values


def _module_file(module_name: str) -> Path | None:
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return Path(file) if isinstance(file, str) else None


def _is_user_module(module_name: str | None) -> bool:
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


def _source_hash(module_name: str) -> bytes:
    file = _module_file(module_name)
    source = file.read_bytes() if file is not None and file.is_file() else b""
    return hashlib.sha256(source).digest()


def _installed_version(module_name: str) -> str | _Description:
    """What identifies the release of an installed module. Not every package has a `__version__`."""
    package = module_name.partition(".")[0]
    version = str(getattr(sys.modules.get(package), "__version__", ""))
    if version:
        return version
    if package in sys.stdlib_module_names:
        return ""
    distributions = sorted(set(metadata.packages_distributions().get(package, ())))
    versions = [metadata.version(distribution) for distribution in distributions]
    return [versions, _source_hash(module_name)]

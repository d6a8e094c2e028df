"""A digest of settings, data and code, so that saved work is reused only by the same run."""

import hashlib
import pickle
import sys
import sysconfig
import types
import uuid
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from stabexp.adapters import pytorch

_PACKAGE = Path(__file__).resolve().parents[1]
_CLASS_NOISE = ("__dict__", "__weakref__", "__slotnames__", "_abc_impl", "__annotations__")


def _file_of(name: str) -> Path | None:
    file = getattr(sys.modules.get(name), "__file__", None)
    return Path(file) if isinstance(file, str) else None


def _is_users(name: str | None) -> bool:
    """Whether a module is the user's own, and not the standard library or something installed."""
    top = (name or "").partition(".")[0]
    file = _file_of(name or "")
    if top == "stabexp" or (file is None and name != "__main__" and name in sys.modules):
        return False
    if file is None or name == "__main__":
        return True
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    return not installed and not file.is_relative_to(sysconfig.get_path("stdlib"))


def _source(name: str) -> bytes:
    file = _file_of(name)
    return hashlib.sha256(file.read_bytes() if file and file.is_file() else b"").digest()


def _version(name: str) -> Any:
    """Of an installed module. Not every package has a `__version__`."""
    top = name.partition(".")[0]
    if version := str(getattr(sys.modules.get(top), "__version__", "")):
        return version
    if top in sys.stdlib_module_names:
        return ""
    owners = sorted(set(metadata.packages_distributions().get(top, ())))
    return [[metadata.version(owner) for owner in owners], _source(name)]


def _code(code: types.CodeType) -> tuple[tuple[Any, ...], set[str]]:
    """What a function does, without where it stands in its file, and the names that it uses."""
    inner = [_code(c) for c in code.co_consts if isinstance(c, types.CodeType)]
    constants = [c for c in code.co_consts if not isinstance(c, types.CodeType)]
    names = set(code.co_names).union(*(names for _, names in inner))
    return (code.co_code, code.co_names, constants, [body for body, _ in inner]), names


class _Describer(pickle.Pickler):
    """Pickles into a hash, with code and tables replaced by descriptions of their content."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        sink: Any = types.SimpleNamespace(write=self.hash.update)
        super().__init__(sink, protocol=4)
        self.modules: set[str] = set()

    def persistent_id(self, value: Any) -> Any:
        # Pickle's memo tells equal strings apart by identity, and a set's order changes by run.
        if type(value) is str:
            self.hash.update(value.encode("utf-8", "surrogatepass") + b"\0")
            return len(value)
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, np.ndarray) and value.dtype != object:
            self.hash.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            return [value.dtype.str, list(value.shape)]
        return None

    def reducer_override(self, value: Any) -> Any:
        if value is list:
            return NotImplemented
        state = self._describe(value)
        return NotImplemented if state is None else (list, (), state)

    def _describe(self, value: Any) -> Any:
        if isinstance(value, pd.DataFrame):
            return [[str(c), _dtype(value[c].dtype), value[c].to_numpy()] for c in value]
        if sparse.issparse(value):
            rows = value.tocsr()
            return [rows.shape, rows.data, rows.indices, rows.indptr]
        if (torch := pytorch.loaded()) and isinstance(value, torch.Tensor):
            return [str(value.dtype), pytorch.as_array(value)]  # its pickle holds an address
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, types.ModuleType):
            return self._module(value)
        if isinstance(value, type | types.FunctionType):
            return self._definition(value)
        has_own_state = isinstance(value, partial) or _is_users(type(value).__module__)
        if (
            callable(value)
            and "__wrapped__" in getattr(value, "__dict__", ())
            and not has_own_state
        ):
            return [value.__wrapped__]  # a cached or compiled function
        try:
            value.__reduce_ex__(4)
        except Exception:  # a lock or an open file has no content to compare
            return [type(value)]
        return None

    def _module(self, module: types.ModuleType) -> list[Any]:
        name = module.__name__
        if not _is_users(name):
            return [name, _version(name)]
        self.modules.add(name)
        code = (type, types.FunctionType, types.ModuleType)
        return [name, _source(name), [v for v in vars(module).values() if isinstance(v, code)]]

    def _definition(self, value: Any) -> list[Any]:
        name = value.__module__
        if not _is_users(name):
            module = sys.modules.get(name)
            cells = _closure(value) if "<locals>" in value.__qualname__ else []
            return [value.__qualname__, module, cells]
        self.modules.add(name)
        # A script's own file also holds its options, such as n_jobs, which change no number.
        source = b"" if name == "__main__" else _source(name)
        if isinstance(value, type):
            members = {k: v for k, v in vars(value).items() if k not in _CLASS_NOISE}
            members.pop("__firstlineno__", None)
            return [value.__qualname__, source, list(value.__bases__), members]
        body, names = _code(value.__code__)
        used = {k: value.__globals__[k] for k in sorted(names) if k in value.__globals__}
        imported = [sys.modules[k] for k in sorted(names) if k in sys.modules and _is_users(k)]
        defaults = [value.__defaults__, value.__kwdefaults__]
        reached = [*used.values(), *imported, *_closure(value)]
        read = [_read_from(each, names) for each in reached]
        return [source, body, used, imported, defaults, _closure(value), read, vars(value)]


def _read_from(module: Any, names: set[str]) -> dict[str, Any]:
    """The values that code with these `names` can read from a user's module, such as cfg.SCALE."""
    if not isinstance(module, types.ModuleType) or not _is_users(module.__name__):
        return {}
    found = {name: vars(module)[name] for name in sorted(names) if name in vars(module)}
    return found | {f"{k}.": _read_from(v, names - {k}) for k, v in found.items()}


def _dtype(dtype: Any) -> Any:
    """The order of categories gives their codes, and which is the reference."""
    if isinstance(dtype, pd.CategoricalDtype):
        return [dtype.categories.to_numpy(), bool(dtype.ordered)]
    return str(dtype)


def _closure(function: Any) -> list[Any]:
    contents = []
    for cell in getattr(function, "__closure__", None) or ():
        try:
            contents.append(cell.cell_contents)
        except ValueError:  # not yet assigned
            contents.append(None)
    return contents


def _walk(value: Any) -> _Describer:
    describer = _Describer()
    try:
        describer.dump(value)
    except Exception:  # what cannot be described must never match
        describer.hash.update(uuid.uuid4().bytes)
    return describer


def digest(value: Any) -> str:
    """Equal for equal values and equal code, in any process."""
    return _walk(value).hash.hexdigest()[:32]


def user_modules(value: Any) -> set[str]:
    """The user's own modules that `value` draws code from."""
    return {name for name in _walk(value).modules if name != "__main__" and name in sys.modules}


@cache
def own_code() -> str:
    """A digest of the code that computes, which may change without the version changing."""
    files = sorted(set(_PACKAGE.rglob("*.py")) - set((_PACKAGE / "report").rglob("*.py")))
    return digest([file.read_bytes() for file in files])

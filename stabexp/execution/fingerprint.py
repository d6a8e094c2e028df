"""A digest of settings, data and code, so that saved work is reused only by the same run.

A value is pickled straight into a hash. Plain pickle would not do: it stores a function or a class
by name alone, and its bytes for equal values can differ between processes. So such objects are
replaced by a description of their content. Installed code is described by its name and version, and
the user's own code by what it does and by all the values that it reads.

An object whose content cannot be read, such as an open file, makes the digest match no other.
"""

import copyreg
import hashlib
import pickle
import sys
import threading
import types
import uuid
import weakref
from collections.abc import MappingView
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from stabexp.adapters import pytorch
from stabexp.execution import user_code
from stabexp.execution.user_code import Description, is_installed_as, is_user_module

_PACKAGE = Path(__file__).resolve().parents[1]
_PICKLE_PROTOCOL = 4
_DIGEST_LENGTH = 32

_LOCK_TYPES = (type(threading.Lock()), type(threading.RLock()))
_PICKLING_METHODS = {"__getstate__", "__reduce__", "__reduce_ex__"}
_IMMUTABLE_TYPE_FLAG = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which no class statement sets


class Fingerprint(NamedTuple):
    digest: str
    unreadable: str | None  # the type of an object whose content could not be read, if any


def of(value: object) -> Fingerprint:
    """The `digest` of a value, and what keeps it from ever matching, if anything does."""
    pickler = _walk(value)
    if pickler.unreadable is not None:
        pickler.hash.update(uuid.uuid4().bytes)
    return Fingerprint(pickler.hash.hexdigest()[:_DIGEST_LENGTH], pickler.unreadable)


def digest(value: object) -> str:
    """A hash that is equal for equal values and equal code, in any process."""
    return of(value).digest


def label(value: object) -> str:
    """A digest that leaves out what cannot be read. It tells values apart, and proves no match."""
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
    except Exception:  # for example, the value is nested too deeply
        pickler.unreadable = "object"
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
        self.unreadable: str | None = None

    def persistent_id(self, value: object) -> object:
        """Hash strings and arrays directly, and sort sets. None leaves a value to pickle."""
        if type(value) is str:  # pickle's memo would tell equal strings apart by their identity
            self.hash.update(value.encode("utf-8", "surrogatepass") + b"\0")
            return len(value)
        if type(value) is set or type(value) is frozenset:  # their order changes from run to run
            return sorted(value, key=repr)
        if type(value) is np.ndarray and not value.dtype.hasobject:
            raw_bytes = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            self.hash.update(raw_bytes.data)
            dtype = value.dtype.str if value.dtype.names is None else str(value.dtype)
            return [dtype, list(value.shape)]
        return None

    def reducer_override(self, value: object) -> Any:
        """Pickle a described value as an empty list whose state is the description."""
        if value is list:  # describing the stand-in's own class would never end
            return NotImplemented
        description = self._describe(value)
        if description is None:
            return NotImplemented
        return list, (), description

    def _describe(self, value: Any) -> Description | None:
        """The description of a value, or None if the value's ordinary pickle will do."""
        if isinstance(value, types.ModuleType):
            return self._describe_module(value)
        if isinstance(value, type):
            return self._describe_class(value)
        if isinstance(value, types.FunctionType):
            return self._describe_function(value)
        for describe in (_describe_data, _describe_wrapper):
            description = describe(value)
            if description is not None:
                return description
        if isinstance(value, _LOCK_TYPES) or value is sys.stdout or value is sys.stderr:
            return [type(value)]  # these hold nothing that could change a number
        return self._describe_by_pickle(value)

    def _describe_by_pickle(self, value: Any) -> Description | None:
        """None if the value's pickle holds all its content, and otherwise the best description."""
        if isinstance(value, partial):
            vars(value)  # reading this creates it and changes the pickle, so it is always read
        try:
            if type(value) in copyreg.dispatch_table:
                reduced = copyreg.dispatch_table[type(value)](value)
            else:
                reduced = value.__reduce_ex__(_PICKLE_PROTOCOL)
        except Exception:
            return self._note_unreadable(value)
        if isinstance(reduced, str):
            return self._describe_named(value, reduced)
        if _has_users_own_pickling(type(value)):  # which may leave out what it cannot pickle
            return [reduced, getattr(value, "__dict__", None)]
        return None

    def _describe_named(self, value: Any, name: str) -> Description | None:
        """Describe an object that pickle stores by its name, such as a ufunc or a C function."""
        module_name = getattr(value, "__module__", None)
        if is_installed_as(value, module_name, name):
            return [name, sys.modules[str(module_name)]]
        if hasattr(value, "__wrapped__"):  # a cached function
            return [type(value), value.__wrapped__]
        if module_name is not None and is_user_module(module_name):
            state = getattr(value, "__dict__", None)
            return [type(value), name, self._source_hash(module_name), state]
        try:  # pickle searches all modules for the name, which is how it finds SciPy's ufuncs
            return [pickle.dumps(value, _PICKLE_PROTOCOL)]
        except Exception:
            return self._note_unreadable(value)

    def _note_unreadable(self, value: object) -> Description:
        """The walk goes on after such an object, to find the rest of the user's modules."""
        self.unreadable = type(value).__name__
        return [type(value)]

    def _describe_module(self, module: types.ModuleType) -> Description:
        name = module.__name__
        if not is_user_module(name):
            return [name, user_code.installed_version(name)]
        self.user_modules.add(name)
        code_types = (type, types.FunctionType, types.ModuleType)
        code_members = [
            member for member in vars(module).values() if isinstance(member, code_types)
        ]
        return [name, user_code.source_hash(name), code_members]

    def _describe_class(self, cls: type) -> Description:
        module_name = cls.__module__
        is_built_in = cls.__flags__ & _IMMUTABLE_TYPE_FLAG and not is_user_module(module_name)
        if is_built_in or is_installed_as(cls, module_name, cls.__qualname__):
            return [cls.__qualname__, sys.modules.get(module_name)]
        return [self._origin(module_name), user_code.describe_class(cls)]

    def _describe_function(self, function: types.FunctionType) -> Description:
        if is_installed_as(function, function.__module__, function.__qualname__):
            return [function.__qualname__, sys.modules[function.__module__]]
        description = [self._origin(function.__module__), user_code.describe_function(function)]
        # A decorator's wrapper has the `__module__` of what it wraps, but globals of its own.
        home = function.__globals__.get("__name__")
        description.append(self._origin(home))
        if is_user_module(home):
            description.append(user_code.describe_surroundings(function))
        return description

    def _origin(self, module_name: str | None) -> object:
        """What stands for the module in which something was defined."""
        if module_name is None:
            return None
        if is_user_module(module_name):
            return self._source_hash(module_name)
        return sys.modules.get(module_name)

    def _source_hash(self, module_name: str) -> bytes:
        self.user_modules.add(module_name)
        # A script's own file also holds its options, such as n_jobs, which change no number.
        return b"" if module_name == "__main__" else user_code.source_hash(module_name)


def _describe_data(value: Any) -> Description | None:
    """Describe a table, an array or a view whose pickle is missing, partial or unsteady."""
    if isinstance(value, pd.DataFrame):
        columns = [_describe_values(column) for _, column in value.items()]
        labels = [_describe_labels(value.index), _describe_labels(value.columns)]
        return [type(value), labels, columns, value.attrs]
    if isinstance(value, np.memmap):
        return [np.asarray(value)]
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray:
        return [type(value), np.asarray(value), getattr(value, "__dict__", None)]  # with any mask
    if sparse.issparse(value):
        matrix = value.tocsr()
        return [type(value), matrix.shape, matrix.data, matrix.indices, matrix.indptr]
    torch = pytorch.loaded()
    if torch and isinstance(value, torch.Tensor):  # a tensor's pickle holds an address
        return [str(value.dtype), value.requires_grad, pytorch.as_array(value)]
    if isinstance(value, types.MappingProxyType):
        return [type(value), dict(value)]
    if isinstance(value, MappingView):
        return [type(value), list(value)]  # type: ignore[call-overload]
    return None


def _describe_labels(labels: pd.Index) -> Description:
    return [list(labels.names), _describe_values(labels)]


def _describe_values(values: pd.Series | pd.Index) -> Description:
    if isinstance(values.dtype, pd.CategoricalDtype):
        # The order of the categories gives their codes, and says which is the reference.
        categories = _describe_values(values.dtype.categories)
        return [categories, bool(values.dtype.ordered), values.array.codes]
    if values.dtype.kind in "iu" and values.hasnans:  # as floats, large integers would be rounded
        return [str(values.dtype), values.to_numpy(dtype=object)]
    return [str(values.dtype), values.to_numpy()]


def _describe_wrapper(value: Any) -> Description | None:
    """Describe an object that holds code or another object, and whose pickle would not show it."""
    if isinstance(value, property):
        return [value.fget, value.fset, value.fdel]
    if isinstance(value, staticmethod | classmethod):
        return [type(value), value.__func__]
    if isinstance(value, types.MethodType) and isinstance(value.__func__, types.FunctionType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.CodeType):
        return user_code.describe_code(value)
    if isinstance(value, weakref.ref):
        return [type(value), value()]
    if isinstance(value, np.vectorize):  # its other attributes are caches
        return [value.pyfunc, value.otypes, value.excluded, value.signature]
    numba_dispatchers = sys.modules.get("numba.core.dispatcher")
    if numba_dispatchers and isinstance(value, numba_dispatchers.Dispatcher):
        return [value.py_func, value.targetoptions, repr(value.locals)]  # its pickle holds a UUID
    return None


def _has_users_own_pickling(cls: type) -> bool:
    return any(
        not _PICKLING_METHODS.isdisjoint(vars(base)) and is_user_module(base.__module__)
        for base in cls.__mro__[:-1]  # the last is `object`
    )

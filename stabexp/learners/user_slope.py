"""The slope of a user's loss inside SGD's compiled loops.

The loops are compiled once for all losses. For a user's loss they call back a Python object, which
they know by its address, and which overwrites some scores with their slopes. That object is machine
code if Numba can compile the user's function, and otherwise it calls the function through NumPy.
"""

import ctypes
import types as python_types
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import carray, config, njit, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, overload

from stabexp._types import Array
from stabexp.theory.user_loss import SAMPLE_POINTS, UserLoss

# Its arguments are the address of the scores, their number, and their common target.
Callback: TypeAlias = Callable[[int, int, float], None]


@lru_cache(maxsize=32)
def callback_for(loss: UserLoss) -> Callback:
    """The compiled callback if there is one and it agrees with NumPy, else the interpreted one."""
    if not config.DISABLE_JIT:
        try:
            with warnings.catch_warnings(action="ignore"):
                callback = _compiled_callback(loss)
            if _agrees(callback, loss):
                return callback
        except Exception:  # Numba refuses code with errors of many types
            pass

    def interpreted(address: int, count: int, y: float) -> None:
        scores = np.frombuffer(memoryview((ctypes.c_double * count).from_address(address)))
        scores[:] = loss.slope(scores, np.asarray(y))

    return interpreted


def _compiled_callback(loss: UserLoss) -> Callback:
    slope: Callable[[Array], Any] = loss.definition.slope
    if isinstance(slope, python_types.FunctionType):
        slope = njit(error_model="numpy")(slope)
    is_margin = loss.margin

    def callback(address: int, count: int, y: float) -> None:
        scores = carray(_as_pointer(address), count)
        for k in range(count):
            scores[k] = y * scores[k] if is_margin else scores[k] - y
        slopes = slope(scores)
        for k in range(count):
            scores[k] = y * slopes[k] if is_margin else slopes[k]

    compiled: Callback = njit("void(int64, int64, float64)", error_model="numpy")(callback)
    return compiled


def _agrees(callback: Callback, loss: UserLoss) -> bool:
    """Numba's rules differ from NumPy's in places, such as the arithmetic of booleans."""
    for y in (-1.0, 1.0):
        slopes = SAMPLE_POINTS.copy()
        callback(slopes.ctypes.data, len(slopes), y)
        expected = loss.slope(SAMPLE_POINTS, np.asarray(y))
        allowance = 1e-12 * np.median(np.abs(expected[np.isfinite(expected)]))
        if not np.allclose(slopes, expected, rtol=1e-12, atol=allowance, equal_nan=True):
            return False
    return True


def call_back(callback_id: int, scores: Array, y: float) -> None:
    """Overwrite contiguous scores with their slopes. The caller must keep the callback alive."""
    callback = ctypes.cast(callback_id, ctypes.py_object).value
    callback(scores.ctypes.data, len(scores), y)


@overload(call_back)
def _compiled_call_back(
    callback_id: int, scores: Array, y: float
) -> Callable[[int, Array, float], None]:
    def implementation(callback_id: int, scores: Array, y: float) -> None:
        _call_python(callback_id, scores.ctypes.data, len(scores), y)

    return implementation


@intrinsic
def _call_python(
    typing_context: object,
    callback_id: types.Integer,
    address: types.Integer,
    count: types.Integer,
    y: types.Float,
) -> tuple[Signature, Callable[..., None]]:
    """Call the Python object whose `id` is given, and pass on any exception that it raises.

    A ctypes callback would swallow exceptions, and among them Ctrl-C.
    """

    def emit(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: Sequence[ir.Value]
    ) -> None:
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        arguments = [
            python.long_from_ssize_t(values[1]),
            python.long_from_ssize_t(values[2]),
            python.float_from_double(values[3]),
        ]
        callback = builder.inttoptr(values[0], python.pyobj)
        result = python.call_function_objargs(callback, arguments)
        for reference in (*arguments, result):
            python.decref(reference)  # it passes over a null
        python.gil_release(lock)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            context.call_conv.return_exc(builder)

    return types.void(types.intp, types.intp, types.intp, types.float64), emit


@intrinsic
def _as_pointer(
    typing_context: object, address: types.Integer
) -> tuple[Signature, Callable[..., ir.Value]]:
    """The address as a pointer to floats."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.inttoptr(values[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(types.intp), emit

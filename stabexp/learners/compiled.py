"""Decorators that compile with Numba, and the slope of every loss in a form that it vectorises."""

import contextlib
import hashlib
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numba import njit
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.extending import overload

from stabexp._types import Array
from stabexp.learners import lanes, user_slope
from stabexp.theory import losses

Function = TypeVar("Function", bound=Callable[..., Any])
_Scores = TypeVar("_Scores")
_Result = TypeVar("_Result")

# Functions of (loss_index, tau, u, y). The second overwrites an array of scores with their slopes.
_SlopeAtScore: TypeAlias = Callable[[int, float, float, float], float]
_SlopesInPlace: TypeAlias = Callable[[int, float, Array, float], None]

# e^−45 is below 1e-19, so the sigmoid is as good as constant beyond this score.
_LARGEST_EXPONENT = 45.0
_SQUARINGS = 7


def _digest_of_inlined_code() -> str:
    """A short hash of the modules whose code ends up inside the compiled functions."""
    modules = (losses, lanes, user_slope, sys.modules[__name__])
    source = "".join(inspect.getsource(module) for module in modules)
    return hashlib.sha256(source.encode()).hexdigest()[:8]


_INLINED_CODE_DIGEST = _digest_of_inlined_code()


class _OptionalCache(FunctionCache):
    """Numba's cache on disk, except that a damaged file or a full disk only costs a compilation."""

    def load_overload(self, sig: object, target_context: BaseContext) -> CompileResult | None:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise almost anything
            self._remove_index()
            return None

    def save_overload(self, sig: object, data: CompileResult) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:  # saving reads the index too
            # Numba writes the index first, so it may now point at the machine code of older source.
            self._remove_index()

    def _remove_index(self) -> None:
        """Without its index the function counts as not cached, and the next save starts anew."""
        with contextlib.suppress(OSError):
            os.remove(self._cache_file._index_path)


def compiled(function: Function, **extra_options: bool) -> Function:
    """Compile a function on its first call, and cache the machine code on disk where possible."""
    # Numba's cache notices an edit to a function's own file, but not to code from other files. It
    # is keyed by the function's name, so the digest in the name makes it notice those edits too.
    function.__qualname__ += f"_{_INLINED_CODE_DIGEST}"
    options = {"nogil": True, "error_model": "numpy", **extra_options}
    dispatcher = njit(**options)(function)
    # This is what cache=True does with Numba's own class. It raises RuntimeError if neither the
    # install nor the user's cache folder can be written to.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _OptionalCache(function)
    return cast(Function, dispatcher)


def compiled_without_refcounts(function: Function) -> Function:
    """Compile a small function that makes no array. Reference counts would double its time."""
    return compiled(function, _nrt=False)


def _inlined(function: Function) -> Function:
    """Compile a function into the body of each compiled function that calls it."""
    dispatcher: Function = njit(inline="always", error_model="numpy")(function)
    return dispatcher


@_inlined
def _exp_of_minus_abs(z: float) -> float:
    """e^−|z| to about 1e-14, in plain arithmetic, which the compiler can vectorise.

    The method is scaling and squaring. The Taylor polynomial of degree 11 gives e^x at
    x = −|z|/128, by Estrin's scheme, and seven squarings raise that to the power 128.
    """
    x = -min(abs(z), _LARGEST_EXPONENT) / 2**_SQUARINGS
    x2 = x * x
    x4 = x2 * x2
    low = (1 + x) + x2 * (1 / 2 + x * (1 / 6))
    middle = (1 / 24 + x * (1 / 120)) + x2 * (1 / 720 + x * (1 / 5040))
    high = (1 / 40320 + x * (1 / 362880)) + x2 * (1 / 3628800 + x * (1 / 39916800))
    e: float = low + x4 * (middle + x4 * high)
    for _ in range(_SQUARINGS):
        e *= e
    return e


@_inlined
def _sigmoid(z: float) -> float:
    e = _exp_of_minus_abs(z)
    numerator = e if z < 0 else 1.0
    return numerator / (1 + e)


@_inlined
def _sigmoid_slope(z: float) -> float:
    e = _exp_of_minus_abs(z)
    return e / ((1 + e) * (1 + e))


# The losses' slope rules call two functions on arrays. Compiled code gets these versions instead.


@overload(losses.sigmoid, inline="always")
def _compiled_sigmoid(z: float) -> Callable[[float], float]:
    def implementation(z: float) -> float:
        return _sigmoid(z)

    return implementation


@overload(losses.sigmoid_slope, inline="always")
def _compiled_sigmoid_slope(z: float) -> Callable[[float], float]:
    def implementation(z: float) -> float:
        return _sigmoid_slope(z)

    return implementation


def _slope_dispatch(loss_types: list[type[losses.Loss]]) -> tuple[_SlopeAtScore, _SlopesInPlace]:
    """Build the two functions that give the slope of loss_types[loss_index].

    Compiled code cannot index a list of functions and still inline them, so this builds a chain of
    branches by recursion: the first loss if the index is 0, and otherwise one of the rest.
    """
    first, *rest = loss_types
    slope_rule = _inlined(first.slope_rule)

    @_inlined
    def first_slope(loss_index: int, tau: float, u: float, y: float) -> float:
        slope: float = slope_rule(u, y, tau)
        return slope

    @_inlined
    def first_slopes(loss_index: int, tau: float, u: Array, y: float) -> None:
        for k in range(len(u)):  # each loss has its own loop, so that it can be vectorised
            u[k] = slope_rule(u[k], y, tau)

    if not rest:
        return first_slope, first_slopes
    later_slope, later_slopes = _slope_dispatch(rest)
    return _branch(first_slope, later_slope), _branch(first_slopes, later_slopes)


def _branch(
    first: Callable[[int, float, _Scores, float], _Result],
    later: Callable[[int, float, _Scores, float], _Result],
) -> Callable[[int, float, _Scores, float], _Result]:
    """One link of the chain: call `first` at index 0, and otherwise `later` with one less."""

    @_inlined
    def branch(loss_index: int, tau: float, u: _Scores, y: float) -> _Result:
        return later(loss_index - 1, tau, u, y) if loss_index else first(loss_index, tau, u, y)

    return branch


_slope_at_score, _slopes_in_place = _slope_dispatch(list(losses.LOSSES.values()))


@compiled
def slope_at(loss_index: int, tau: float, u: float, y: float) -> float:
    """The slope at the score u of the loss at position `loss_index` in LOSSES."""
    return _slope_at_score(loss_index, tau, u, y)


@compiled_without_refcounts
def slopes_at(loss_index: int, tau: float, u: Array, y: float) -> None:
    """Overwrite each score in u with the slope that `slope_at` gives for it."""
    _slopes_in_place(loss_index, tau, u, y)


@compiled
def users_slope_at(callback_id: int, u: float, y: float) -> float:
    """The slope of a user's loss at the score u. `user_slope.py` explains the callback."""
    scores = np.full(1, u)
    user_slope.call_back(callback_id, scores, y)
    return float(scores[0])


@compiled_without_refcounts
def users_slopes_at(callback_id: int, u: Array, y: float) -> None:
    """Overwrite each score in u with the slope that `users_slope_at` gives for it."""
    user_slope.call_back(callback_id, u, y)

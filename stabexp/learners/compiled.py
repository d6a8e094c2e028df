"""Compiling with Numba, and the slope of every loss in a form that it can vectorise."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import overload

from stabexp._types import Array
from stabexp.learners import lanes
from stabexp.theory import losses

F = TypeVar("F", bound=Callable[..., Any])
_inlined = njit(inline="always", error_model="numpy")
_SOURCES = "".join(map(inspect.getsource, (losses, lanes, sys.modules[__name__])))


def compiled(function: F, **more: bool) -> F:
    # Numba's cache notices an edit to a function's file, but not to what it takes from others.
    function.__qualname__ += "_" + hashlib.sha256(_SOURCES.encode()).hexdigest()[:8]
    options = {"nogil": True, "error_model": "numpy", **more}
    try:
        return cast(F, njit(cache=True, **options)(function))
    except RuntimeError:  # neither the install nor the user's cache folder can be written to
        return cast(F, njit(**options)(function))


def leaf(function: F) -> F:
    """For one that makes no array. It skips reference counts, which cost as much as its work."""
    return compiled(function, _nrt=False)


@_inlined
def _decay(m: float) -> float:
    """e^−|m| to about 1e-14, in plain arithmetic, which the compiler can vectorise."""
    x = -min(abs(m), 45.0) / 128
    x2 = x * x
    x4 = x2 * x2
    low = (1 + x) + x2 * (1 / 2 + x * (1 / 6))
    middle = (1 / 24 + x * (1 / 120)) + x2 * (1 / 720 + x * (1 / 5040))
    high = (1 / 40320 + x * (1 / 362880)) + x2 * (1 / 3628800 + x * (1 / 39916800))
    e = low + x4 * (middle + x4 * high)
    for _ in range(7):
        e *= e
    return e


@_inlined
def _sigmoid(z: float) -> float:
    e: float = _decay(z)
    return (e if z < 0 else 1.0) / (1 + e)


@_inlined
def _sigmoid_slope(z: float) -> float:
    e: float = _decay(z)
    return e / ((1 + e) * (1 + e))


overload(losses.sigmoid, inline="always")(lambda z: lambda z: _sigmoid(z))
overload(losses.sigmoid_slope, inline="always")(lambda z: lambda z: _sigmoid_slope(z))


def _switch(kind: type[losses.Loss], *rest: type[losses.Loss]) -> tuple[Any, Any]:
    """The slope of the loss at a place in this list: at one score, and in place at many."""
    slope = _inlined(kind.slope_rule)

    @_inlined
    def here(place: int, tau: float, u: float, y: float) -> Any:
        return slope(u, y, tau)

    @_inlined
    def all_here(place: int, tau: float, u: Array, y: float) -> None:
        for k in range(len(u)):  # each loss has its own loop, so that it can be vectorised
            u[k] = slope(u[k], y, tau)

    if not rest:
        return here, all_here

    def either(first: Any, later: Any) -> Any:
        return _inlined(lambda k, tau, u, y: later(k - 1, tau, u, y) if k else first(k, tau, u, y))

    one, many = _switch(*rest)
    return either(here, one), either(all_here, many)


_one, _many = _switch(*losses.LOSSES.values())


@compiled
def slope_at(place: int, tau: float, u: float, y: float) -> Any:
    return _one(place, tau, u, y)


@leaf
def slopes_at(place: int, tau: float, u: Array, y: float) -> None:
    _many(place, tau, u, y)

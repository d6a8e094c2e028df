"""The compiled loops of SGD: one run, and many twins side by side.

Both do the same operations in the same order, without fast-math, so a twin equals its plain
refit to the last bit. That matters at the hinge's kink, where a rounding would change a step.
"""

import hashlib
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.extending import overload

from stabexp._types import Array
from stabexp.theory import losses

LANES = 64  # twins that advance together; their weights stay in the first-level cache

# The place of the loss in LOSSES, its tau, lam, and the projection radius.
Rule = tuple[int, float, float, float]
F = TypeVar("F", bound=Callable[..., Any])
_inlined = njit(inline="always", error_model="numpy")
_LOSSES_DIGEST = hashlib.sha256(inspect.getsource(losses).encode()).hexdigest()[:8]


def _compiled(function: F) -> F:
    # Numba's cache notices an edit to this file, but not to the slopes that are compiled in.
    function.__qualname__ += f"_{_LOSSES_DIGEST}"
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return cast(F, njit(cache=True, **options)(function))
    except RuntimeError:  # neither the install nor the user's cache folder can be written to
        return cast(F, njit(**options)(function))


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


_slope, _slopes = _switch(*losses.LOSSES.values())


@_compiled
def _step(h: Array, x: Array, y: float, step: float, rule: Rule) -> None:
    place, tau, lam, radius = rule
    u = 0.0
    for j in range(len(h)):
        u += x[j] * h[j]
    push, keep = step * _slope(place, tau, u, y), 1 - 2 * lam * step
    for j in range(len(h)):
        h[j] = keep * h[j] - push * x[j]
    if radius < np.inf:
        squares = 0.0
        for j in range(len(h)):
            squares += h[j] * h[j]
        shrink = min(radius / np.sqrt(squares), 1.0)
        for j in range(len(h)):
            h[j] *= shrink


@_compiled
def descend(h: Array, X: Array, y: Array, stream: Array, steps: Array, rule: Rule) -> None:
    """Take the steps from `h`, in place."""
    for t in range(len(stream)):
        _step(h, X[stream[t]], y[stream[t]], steps[t], rule)


@_compiled
def _step_all(H: Array, u: Array, x: Array, y: float, step: float, rule: Rule) -> None:
    """`_step` for each column of H, with the loop over columns innermost."""
    place, tau, lam, radius = rule
    d, lanes = H.shape
    whole, keep = d - d % 4, 1 - 2 * lam * step
    for k in range(lanes):
        u[k] = 0.0
    for j in range(0, whole, 4):  # four features a pass, to save loads and stores of u
        a, b, c, e = x[j], x[j + 1], x[j + 2], x[j + 3]
        A, B, C, E = H[j], H[j + 1], H[j + 2], H[j + 3]
        for k in range(lanes):
            u[k] = u[k] + a * A[k] + b * B[k] + c * C[k] + e * E[k]
    for j in range(whole, d):
        a, A = x[j], H[j]
        for k in range(lanes):
            u[k] += a * A[k]
    _slopes(place, tau, u, y)
    for k in range(lanes):
        u[k] *= step
    for j in range(d):
        a, A = x[j], H[j]
        for k in range(lanes):
            A[k] = keep * A[k] - u[k] * a
    if radius < np.inf:
        for k in range(lanes):
            u[k] = 0.0
        for j in range(d):
            for k in range(lanes):
                u[k] += H[j, k] * H[j, k]
        for k in range(lanes):
            u[k] = min(radius / np.sqrt(u[k]), 1.0)
        for j in range(d):
            for k in range(lanes):
                H[j, k] *= u[k]


@_compiled
def descend_twins(
    out: Array,
    X: Array,
    y: Array,
    stream: Array,
    steps: Array,
    rule: Rule,
    rows: Array,
    X_new: Array,
    y_new: Array,
    first: Array,
) -> None:
    """Fill out[k] with the run in which the rows rows[k] are replaced.

    Twins come sorted by `first`, the time of the first visit to one of their rows. Until then a
    twin equals the plain run, so each block of twins starts from that run's state.
    """
    d = X.shape[1]
    plain, now = np.zeros(d), 0
    # Lane k has its new row number slots[line[i], k] in the place of row i; −1 stands for none.
    line, slots = np.full(len(X), -1), np.empty((LANES * rows.shape[1], LANES), dtype=np.int32)
    for low in range(0, len(rows), LANES):
        lanes, start, lines = min(LANES, len(rows) - low), first[low], 0
        descend(plain, X, y, stream[now:start], steps[now:start], rule)
        now = start
        H, u = np.empty((d, lanes)), np.empty(lanes)
        slots.fill(-1)
        for k in range(lanes):
            for r in range(rows.shape[1]):
                i = rows[low + k, r]
                if line[i] < 0:
                    line[i] = lines
                    lines += 1
                slots[line[i], k] = r
            for j in range(d):
                H[j, k] = plain[j]
        for t in range(start, len(stream)):
            i = stream[t]
            if line[i] >= 0:
                for k in range(lanes):
                    r = slots[line[i], k]
                    if r >= 0:
                        for j in range(d):
                            out[low + k, j] = H[j, k]
                        _step(out[low + k], X_new[low + k, r], y_new[low + k, r], steps[t], rule)
            _step_all(H, u, X[i], y[i], steps[t], rule)
            if line[i] >= 0:
                for k in range(lanes):
                    if slots[line[i], k] >= 0:
                        for j in range(d):
                            H[j, k] = out[low + k, j]
        for k in range(lanes):
            for r in range(rows.shape[1]):
                line[rows[low + k, r]] = -1
            for j in range(d):
                out[low + k, j] = H[j, k]

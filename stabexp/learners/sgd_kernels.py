"""The compiled loops of SGD: one run, and many twins side by side.

Both do the same operations in the same order, without fast-math, so a twin equals its plain
refit to the last bit. That matters at the hinge's kink, where a rounding would change a step.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

from stabexp._types import Array

CODES = {"squared": 0, "huber": 1, "absolute": 2, "logistic": 3, "hinge": 4, "sigmoid": 5}
LANES = 64  # twins that advance together; their weights stay in the first-level cache

# The code of the loss, Huber's tau, lam, and the projection radius.
Rule = tuple[int, float, float, float]
F = TypeVar("F", bound=Callable[..., Any])


def _compiled(function: F) -> F:
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return cast(F, njit(cache=True, **options)(function))
    except RuntimeError:  # neither the install nor the user's cache folder can be written to
        return cast(F, njit(**options)(function))


@njit(inline="always", error_model="numpy")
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


@njit(inline="always", error_model="numpy")
def _slope(code: int, tau: float, u: float, y: float) -> float:
    if code == 0:
        return 2 * (u - y)
    if code == 1:
        return min(max(u - y, -tau), tau)
    if code == 2:
        return 1.0 if u > y else -1.0 if u < y else 0.0
    if code == 4:
        return -y if y * u < 1 else 0.0
    e: float = _decay(u)
    if code == 3:
        return -y * (e if y * u > 0 else 1.0) / (1 + e)
    return -y * e / ((1 + e) * (1 + e))


@_compiled
def _step(h: Array, x: Array, y: float, step: float, rule: Rule) -> None:
    code, tau, lam, radius = rule
    u = 0.0
    for j in range(len(h)):
        u += x[j] * h[j]
    push, keep = step * _slope(code, tau, u, y), 1 - 2 * lam * step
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
    code, tau, lam, radius = rule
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
    if code == 3:  # a constant code lets this loop be vectorised
        for k in range(lanes):
            u[k] = step * _slope(3, tau, u[k], y)
    else:
        for k in range(lanes):
            u[k] = step * _slope(code, tau, u[k], y)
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
    """Fill out[k] with the run in which rows[k] is replaced.

    Twins come sorted by `first`, the time of the first visit to their row. Until then a twin
    equals the plain run, so each block of twins starts from that run's state.
    """
    d = X.shape[1]
    plain, now = np.zeros(d), 0
    swapped = np.zeros(len(X), dtype=np.bool_)
    for low in range(0, len(rows), LANES):
        lanes, start = min(LANES, len(rows) - low), first[low]
        descend(plain, X, y, stream[now:start], steps[now:start], rule)
        now = start
        H, u = np.empty((d, lanes)), np.empty(lanes)
        for k in range(lanes):
            swapped[rows[low + k]] = True
            for j in range(d):
                H[j, k] = plain[j]
        for t in range(start, len(stream)):
            i = stream[t]
            if swapped[i]:
                for k in range(lanes):
                    if rows[low + k] == i:
                        for j in range(d):
                            out[low + k, j] = H[j, k]
                        _step(out[low + k], X_new[low + k], y_new[low + k], steps[t], rule)
            _step_all(H, u, X[i], y[i], steps[t], rule)
            if swapped[i]:
                for k in range(lanes):
                    if rows[low + k] == i:
                        for j in range(d):
                            H[j, k] = out[low + k, j]
        for k in range(lanes):
            swapped[rows[low + k]] = False
            for j in range(d):
                out[low + k, j] = H[j, k]

"""The compiled loops of SGD: one run, and many twins side by side.

Both do the same operations in the same order, without fast-math, so a twin equals its plain
refit to the last bit. That matters at the hinge's kink, where a rounding would change a step.
"""

from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.learners.compiled import compiled, leaf, slope_at, slopes_at
from stabexp.learners.lanes import GROUP, prefetch, push_and_score

LANES = 64  # twins that advance together; their weights stay in the first-level cache
# The layers of a state: the weights, their sum so far, the velocity, and a batch's gradient.
_H, _SUM, _V, _G = range(4)


class Course(NamedTuple):
    """All that a run needs. After each of the steps `marks`, it records h, or else the sum."""

    X: Array
    y: Array
    stream: Array
    steps: Array
    marks: Array
    loss: int  # its place in LOSSES
    tau: float
    lam: float
    radius: float
    batch: int
    momentum: float
    sums: bool


@compiled
def _advance(state: Array, run: Course, start: int, stop: int) -> None:
    X, y, stream, steps, _, loss, tau, lam, radius, batch, momentum, sums = run
    h, total, v, g = state[_H], state[_SUM], state[_V], state[_G]
    is_plain, d = batch == 1 and momentum == 0, len(h)
    pushed = h if is_plain else g  # a batch gathers its gradient first
    for t in range(start, stop):
        low, high = t * batch, min((t + 1) * batch, len(stream))
        scale, keep = (steps[t], 1 - 2 * lam * steps[t]) if is_plain else (-1.0, 1.0)
        for visit in range(low, high):
            i, u = stream[visit], 0.0
            for j in range(d):
                u += X[i, j] * h[j]
            push = scale * slope_at(loss, tau, u, y[i])
            for j in range(d):
                pushed[j] = keep * pushed[j] - push * X[i, j]
        if not is_plain:
            share = 1 / (high - low)
            for j in range(d):
                v[j] = momentum * v[j] + (share * g[j] + 2 * lam * h[j])
                h[j] -= steps[t] * v[j]
                g[j] = 0.0
        if radius < np.inf:
            squares = 0.0
            for j in range(d):
                squares += h[j] * h[j]
            shrink = min(radius / np.sqrt(squares), 1.0)
            for j in range(d):
                h[j] *= shrink
        if sums:
            for j in range(d):
                total[j] += h[j]


@compiled
def descend(run: Course) -> Array:
    """The record at each mark."""
    state, now = np.zeros((4, run.X.shape[1])), 0
    out = np.empty((len(run.marks), run.X.shape[1]))
    for m in range(len(run.marks)):
        _advance(state, run, now, run.marks[m])
        now = run.marks[m]
        for j in range(out.shape[1]):
            out[m, j] = state[_SUM if run.sums else _H, j]
    return out


@leaf
def _score(H: Array, u: Array, X: Array, i: int) -> None:
    """u[k] = ⟨X[i], H[:, k]⟩."""
    d, lanes = H.shape
    whole = d - d % 4
    for k in range(lanes):
        u[k] = 0.0
    for j in range(0, whole, 4):  # four features a pass, to save loads and stores of u
        a, b, c, e = X[i, j], X[i, j + 1], X[i, j + 2], X[i, j + 3]
        A, B, C, E = H[j], H[j + 1], H[j + 2], H[j + 3]
        for k in range(lanes):
            u[k] = u[k] + a * A[k] + b * B[k] + c * C[k] + e * E[k]
    for j in range(whole, d):
        a, A = X[i, j], H[j]
        for k in range(lanes):
            u[k] += a * A[k]


@compiled
def _advance_all(
    state: Array,
    run: Course,
    start: int,
    stop: int,
    line: Array,
    slots: Array,
    X_new: Array,
    y_new: Array,
) -> None:
    """`_advance` for each lane of the last axis.

    Lane k has its new row number slots[line[i], k] in the place of row i; −1 stands for none. Such
    a lane sits out the shared push, and then takes its own.
    """
    X, y, stream, steps, _, loss, tau, lam, radius, batch, momentum, sums = run
    H, total, V, G = state[_H], state[_SUM], state[_V], state[_G]
    d, lanes = H.shape
    u, push, own = np.empty(lanes), np.empty(lanes), np.empty(lanes)
    is_plain, has_scores = batch == 1 and momentum == 0, False
    pushed = H if is_plain else G  # a batch gathers its gradient first
    for t in range(start, stop):
        low, high = t * batch, min((t + 1) * batch, len(stream))
        scale, keep = (steps[t], 1 - 2 * lam * steps[t]) if is_plain else (-1.0, 1.0)
        for visit in range(low, high):
            i = stream[visit]
            replacing = len(X_new) * (line[i] >= 0)
            ahead = stream[min(visit + 3, len(stream) - 1)]  # rows come in no order
            for j in range(0, d + 7, 8):
                prefetch(X, ahead * d + j)
            prefetch(y, ahead)
            prefetch(line, ahead)
            if not has_scores:
                _score(H, u, X, i)
            slopes_at(loss, tau, u, y[i])
            for k in range(lanes):
                push[k] = u[k] * scale
            for k in range(replacing):
                r = slots[line[i], k]
                if r >= 0:
                    score = 0.0
                    for j in range(d):
                        score += X_new[k, r, j] * H[j, k]
                    push[k], own[k] = 0.0, scale * slope_at(loss, tau, score, y_new[k, r])
            push_and_score(pushed, u, push, keep, X, i, stream[min(visit + 1, len(stream) - 1)])
            for k in range(replacing):
                r = slots[line[i], k]
                if r >= 0:
                    for j in range(d):
                        pushed[j, k] -= own[k] * X_new[k, r, j]
            has_scores = is_plain and line[i] < 0 and radius == np.inf
        if not is_plain:
            share, step = 1 / (high - low), steps[t]
            for j in range(d):
                for k in range(lanes):
                    V[j, k] = momentum * V[j, k] + (share * G[j, k] + 2 * lam * H[j, k])
                    H[j, k] -= step * V[j, k]
                    G[j, k] = 0.0
        if radius < np.inf:
            _project_all(H, u, radius)
        if sums:
            for j in range(d):
                for k in range(lanes):
                    total[j, k] += H[j, k]


@compiled
def _project_all(H: Array, u: Array, radius: float) -> None:
    d, lanes = H.shape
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


@compiled
def _aligned_zeros(d: int, lanes: int) -> Array:
    """A state that starts on a cache line."""
    room = np.zeros(4 * d * lanes + 8)
    skipped = -np.int64(room.ctypes.data) % 64 // 8
    return room[skipped : skipped + 4 * d * lanes].reshape(4, d, lanes)


@compiled
def descend_twins(
    out: Array, run: Course, order: Array, rows: Array, X_new: Array, y_new: Array, first: Array
) -> None:
    """Overwrite out[order[k]], the plain run's records, with those in which rows[k] are replaced.

    Twins come sorted by `first`, the number of steps before one of their rows is visited. Until
    then a twin equals the plain run, so each block of twins starts from that run's state.
    """
    d = run.X.shape[1]
    plain, reached = np.zeros((4, d)), 0
    line, slots = np.full(len(run.X), -1), np.empty((LANES * rows.shape[1], LANES), dtype=np.int32)
    for low in range(0, len(rows), LANES):
        high, now, lines = min(low + LANES, len(rows)), first[low], 0
        _advance(plain, run, reached, now)
        reached, state = now, _aligned_zeros(d, -((low - high) // GROUP) * GROUP)
        slots.fill(-1)
        for k in range(high - low):
            for r in range(rows.shape[1]):
                i = rows[low + k, r]
                if line[i] < 0:
                    line[i] = lines
                    lines += 1
                slots[line[i], k] = r
            for layer in range(4):
                for j in range(d):
                    state[layer, j, k] = plain[layer, j]
        for m in range(len(run.marks)):
            if run.marks[m] > now:
                _advance_all(
                    state, run, now, run.marks[m], line, slots, X_new[low:high], y_new[low:high]
                )
                now = run.marks[m]
                for k in range(high - low):
                    for j in range(d):
                        out[order[low + k], m, j] = state[_SUM if run.sums else _H, j, k]
        for k in range(low, high):
            for r in range(rows.shape[1]):
                line[rows[k, r]] = -1

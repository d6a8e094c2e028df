"""Many neighbours of one sample under a smooth loss, by batched steps from h_S."""

from contextlib import suppress

import numpy as np

from stabexp._types import Array
from stabexp.learners.solvers import newton
from stabexp.learners.solvers.basin import Basin, SingularError, WeightedSum, sizes
from stabexp.learners.solvers.nearby import Edits, Nearby
from stabexp.learners.solvers.objective import (
    Penalty,
    Solution,
    dots,
    lengths,
    mean_outer,
    scores,
    solve_each,
    weighted_sum,
)
from stabexp.learners.solvers.swaps import Swaps, blocks
from stabexp.theory.losses import Logistic, Loss

RELATIVE_ERROR = 1e-6  # of the distance from h_S


def solve_neighbours(
    X: Array, y: Array, loss: Loss, penalty: Penalty, base: Solution, swaps: Swaps
) -> tuple[Array, Array]:
    """The coefficients and the certified error for each swap."""
    (n, d), k = X.shape, len(swaps)
    h, v, error = np.tile(base.h, (k, 1)), np.tile(base.v, (k, 1)), np.full(k, np.inf)
    # A Hessian of d×d values pays only while it is smaller than the sample.
    if d <= n:
        X = newton.by_columns(X)
        if isinstance(loss, Logistic) and penalty.p == 2 and k > 3:
            with suppress(SingularError):
                _by_expansion(X, y, loss, penalty.lam, base.h, swaps, h, error)
            v = 2 * penalty.lam * h
        if (unsure := np.flatnonzero(~np.isfinite(error))).size:
            curvatures = loss.curvature(X @ base.h, y)
            hessian = mean_outer(X, curvatures)
            rounding = newton.gradient_rounding(lengths(X), base.theta, curvatures, base.h)
            for part in blocks(unsure, max(n // 4, d * d, swaps.width * d)):
                h[part], error[part] = _iterate(
                    X, y, loss, penalty, base, swaps[part], hessian, rounding, h[part], v[part]
                )
    for j in np.flatnonzero(~np.isfinite(error)).tolist():
        found = newton.minimise(*swaps.sample(X, y, j), loss, penalty, base)
        h[j], error[j] = found.h, found.error
    return h, error


def _by_expansion(
    X: Array, y: Array, loss: Loss, lam: float, start: Array, swaps: Swaps, h: Array, error: Array
) -> None:
    """Fill in the neighbours that the Hessian at h_S can certify."""
    (n, d), width = X.shape, swaps.width
    basin = Basin(WeightedSum(X.T, y, 1.0, loss, np.full(d, 2 * lam * n)), start)
    nearby, axes = Nearby(basin), basin.axes
    stretch = float(np.sqrt(np.linalg.eigvalsh(axes.T @ axes)[-1]))

    def allowed(moves: Array, _: Array) -> Array:
        return 0.99 * RELATIVE_ERROR / stretch * sizes(axes @ moves)

    for part in blocks(np.arange(len(swaps)), width * d, 2**15):
        some = swaps[part]
        new, at = np.ascontiguousarray(some.X.transpose(1, 2, 0)), some.rows.T
        edits = Edits(
            np.concatenate([axes.T @ new, basin.rows[:, at].swapaxes(0, 1)]),
            np.concatenate([start @ new, basin.scores[at]]),
            np.concatenate([some.y.T, y[at]]),
            np.repeat([1.0, -1.0], width)[:, None] * np.ones(len(part)),
        )
        moves, found = nearby.solve(edits, allowed, len(swaps))
        sure = np.isfinite(found)
        h[part[sure]] += moves.T[sure] @ axes.T
        error[part] = stretch * found


def _iterate(
    X: Array,
    y: Array,
    loss: Loss,
    penalty: Penalty,
    base: Solution,
    swaps: Swaps,
    hessian: Array,
    rounding: float,
    h: Array,
    v: Array,
) -> tuple[Array, Array]:
    """Exact gradients with the Hessian at h_S. The error stays infinite where that is too slow."""
    n, d = X.shape
    old, y_old, new, y_new = X[swaps.rows], y[swaps.rows], swaps.X, swaps.y
    stiffness = np.diagonal(hessian)
    objective = np.array(loss.value(X @ base.h, y).mean() + penalty.value(base.h))
    error, last = np.full(len(h), np.inf), np.full(len(h), np.inf)
    live = np.arange(len(h))
    for _ in range(25):
        at, x, x_new = h[live], old[live], new[live]
        u_old, u_new = dots(x, at[:, None]), dots(x_new, at[:, None])
        moved = bool((at != base.h).any())
        gradient = (loss.slope(at @ X.T, y) if moved else -base.theta) @ X
        gradient = gradient + weighted_sum(loss.slope(u_new, y_new[live]), x_new)
        gradient = (gradient - weighted_sum(loss.slope(u_old, y_old[live]), x)) / n + v[live]
        size = lengths(gradient)
        # The neighbour's least objective is at most its value at h_S.
        reach = objective + loss.value(scores(x_new, base.h), y_new[live]).sum(axis=1) / n
        bound = penalty.certify(at, np.maximum(reach, penalty.value(at)), size + 2 * rounding, 0.0)
        done = (bound <= RELATIVE_ERROR * lengths(at - base.h)) | (size <= 8 * rounding)
        error[live[done]] = bound[done]
        go = ~done & (size < 0.7 * last[live])
        last[live] = size
        if not go.any():
            break
        live, at, x, x_new = live[go], at[go], x[go], x_new[go]
        gained = loss.curvature(u_new[go], y_new[live])[..., None] * x_new / n
        lost = loss.curvature(scores(x, base.h), y_old[live])[..., None] * x / n
        own = hessian + np.hstack([gained, -lost]).swapaxes(1, 2) @ np.hstack([x_new, x])
        compliance = penalty.compliance(at)
        dv = solve_each(np.eye(d) + own * compliance[:, None, :], -gradient[go])
        h[live], v[live] = penalty.project(at + compliance * dv, v[live] + dv, stiffness)
    return h, error

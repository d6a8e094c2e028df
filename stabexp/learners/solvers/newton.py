"""Newton's method for a smooth loss."""

import numpy as np

from stabexp._types import Array
from stabexp.learners.solvers.objective import (
    EPS,
    Penalty,
    Solution,
    lengths,
    mean_outer,
    newton_step,
    solve_each,
)
from stabexp.theory.losses import Loss

_SMALL_SHIFT, _SAFE_SHIFT = 0.05, 0.5
_MANY_FEATURES = 32  # from here the Hessian is most of a step's cost


def by_columns(X: Array) -> Array:
    """Weighting short rows is several times faster in this order, which pays for the copy."""
    return np.asfortranarray(X) if X.shape[1] < _MANY_FEATURES else X


def gradient_rounding(row_lengths: Array, slopes: Array, curvatures: Array, h: Array) -> float:
    """An allowance for rounding in a computed gradient: in its sum, and in the scores."""
    total = row_lengths @ np.abs(slopes) + (row_lengths * curvatures) @ row_lengths * lengths(h)
    return 2 * EPS * float(total) / len(slopes)


def minimise(
    X: Array, y: Array, loss: Loss, penalty: Penalty, start: Solution | None = None
) -> Solution:
    """Iterate until the gradient is lost in rounding, and return the best iterate."""
    n, d = X.shape
    X = by_columns(X)
    h, v = (np.zeros(d), np.zeros(d)) if start is None else (start.h, start.v)
    row_lengths, u = lengths(X), X @ h
    objective = loss.value(u, y).mean() + penalty.value(h)
    is_stale = False
    least, best, idle = np.inf, (h, v, np.zeros(n), objective), 0
    # Where Huber's loss is flat in a coordinate, the curvature that it will meet stands in.
    softest = 1e-3 * (row_lengths @ row_lengths) / (n * n * d)
    # With |ℓ‴| ≤ ℓ″ a short step is sure to descend, and at p = 2 nothing else needs the value.
    is_tame = loss.has_bends and penalty.p == 2 and d <= n
    hessian, anchor, may_reuse = None, u, is_tame and d >= _MANY_FEATURES
    for _ in range(500):
        slopes, curvatures = loss.derivatives(u, y)
        gradient = slopes @ X / n + v
        size, rounding = lengths(gradient), gradient_rounding(row_lengths, slopes, curvatures, h)
        if size + rounding < least:
            least, best = float(size + rounding), (h, v, -slopes, objective)
        if size <= 4 * rounding or idle > 3:
            break
        compliance = penalty.compliance(h)
        if d <= n:
            # Once the scores hardly move, an earlier Hessian gains almost as many digits a step.
            if hessian is None or not may_reuse or np.abs(u - anchor).max() > _SMALL_SHIFT:
                hessian, anchor = mean_outer(X, curvatures), u
            dv = solve_each(np.eye(d) + hessian * compliance, -gradient)
            dh, stiffness = compliance * dv, hessian.diagonal()
        else:
            dh, dv, _, stiffness = newton_step(X, n, curvatures, compliance, -gradient, np.zeros(n))
        if is_tame:
            if np.abs((moved := X @ (h + dh)) - u).max() < _SAFE_SHIFT:
                idle = idle + 1 if size + rounding > least else 0
                h, v, u, is_stale = h + dh, 2 * penalty.lam * (h + dh), moved, True
                continue
            if is_stale:
                objective, is_stale = loss.value(u, y).mean() + penalty.value(h), False
        stiffness = np.maximum(stiffness, softest)
        noise = 8 * EPS * (abs(objective) + np.abs(slopes) @ row_lengths / n * lengths(h))
        for halvings in range(100):
            t = 0.5**halvings
            new_h, new_v = penalty.project(h + t * dh, v + t * dv, stiffness)
            u = X @ new_h
            new_objective = loss.value(u, y).sum() / n + penalty.value(new_h)
            # On |h|^1.5 a full step goes from h to −h. A lax test of descent would let it cycle.
            if new_objective <= objective + 0.25 * min(gradient @ (new_h - h), 0) + noise:
                break
        else:
            break
        # The objective stops telling steps apart long before the gradient does.
        idle = idle + 1 if new_objective > objective - noise and size + rounding > least else 0
        h, v, objective = new_h, new_v, new_objective
    h, v, theta, objective = best
    return Solution(h, v, theta, penalty.certify(h, objective, np.array(least), 0.0))

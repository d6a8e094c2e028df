"""Many neighbours of one sample under the hinge or the absolute loss.

Only rows near the kink can change sides when a few rows are swapped. The others keep their dual
variable, which leaves a small problem. Its answer is then certified on the whole sample.
"""

import numpy as np

from stabexp._types import Array
from stabexp.learners.solvers import interior
from stabexp.learners.solvers.objective import EPS, Penalty, Solution, lengths, scores, weighted_sum
from stabexp.learners.solvers.swaps import Swaps, blocks
from stabexp.theory.losses import Loss


def solve_neighbours(
    X: Array, y: Array, loss: Loss, penalty: Penalty, base: Solution, swaps: Swaps
) -> tuple[Array, Array]:
    """The coefficients and the certified error for each swap; infinite where unsure."""
    n, d = X.shape
    h, error = np.tile(base.h, (len(swaps), 1)), np.full(len(swaps), np.inf)
    goal = max(10 * float(base.error), 1e-6 * float(lengths(base.h)))
    nearest = np.argsort(np.abs(y - X @ base.h) / np.maximum(lengths(X), 1e-300), kind="stable")

    # Most swaps exchange one row without influence for another, and h_S stays the minimiser.
    low, high = loss.box(swaps.y)
    theta_new = np.where(swaps.y > scores(swaps.X, base.h), high, low)
    moved = lengths(
        weighted_sum(theta_new, swaps.X) - weighted_sum(base.theta[swaps.rows], X[swaps.rows])
    )
    for part in blocks(np.flatnonzero(moved <= 1e-9 * lengths(swaps.X).sum(axis=1)), n):
        theta = np.tile(base.theta, (len(part), 1))
        same = Solution(h[part], np.tile(base.v, (len(part), 1)), theta, error[part])
        error[part] = _certify(X, y, loss, penalty, swaps[part], same, theta_new[part])

    size = min(2 * d + 16, n)
    while (unsure := np.flatnonzero(~(error <= goal))).size and size < 4 * n:
        free = nearest[:size]
        for part in blocks(unsure, max(n, (len(free) + swaps.width - 1) * d), 2**18):
            h[part], error[part] = _solve_near(X, y, loss, penalty, base, swaps[part], free)
        size *= 4 if size < n else 4 * n
    return h, np.where(error <= goal, error, np.inf)


def _solve_near(
    X: Array, y: Array, loss: Loss, penalty: Penalty, base: Solution, swaps: Swaps, free: Array
) -> tuple[Array, Array]:
    """Solve with only the rows `free` and the new rows allowed to change their θ."""
    n, k = len(y), len(swaps)
    fixed = base.theta.copy()
    fixed[free] = 0
    pull = (fixed @ X - weighted_sum(fixed[swaps.rows], X[swaps.rows])) / n
    # A row that leaves becomes a row of zeros, which has no effect on h.
    stays = np.ones((k, n), dtype=bool)
    stays[np.arange(k)[:, None], swaps.rows] = False
    small_X = np.hstack([X[free] * stays[:, free, None], swaps.X])
    small_y = np.column_stack([np.tile(y[free], (k, 1)), swaps.y])
    h, v = np.tile(base.h, (k, 1)), np.tile(base.v, (k, 1))
    # One-hot features leave most columns empty, and those keep the coefficient 0.
    used = X.any(axis=0) | swaps.X.any(axis=(0, 1))
    on = slice(None) if used.all() or not used.any() else used
    small = interior.minimise_batch(
        small_X[..., on], small_y, loss, penalty, n=n, pull=pull[:, on], h=h[:, on], v=v[:, on]
    )
    h[:, on], v[:, on] = small.h, small.v
    theta = np.tile(fixed, (k, 1))
    theta[:, free] = small.theta[:, : len(free)]
    whole = Solution(h, v, theta, small.error)
    return h, _certify(X, y, loss, penalty, swaps, whole, small.theta[:, len(free) :])


def _certify(
    X: Array, y: Array, loss: Loss, penalty: Penalty, swaps: Swaps, at: Solution, theta_new: Array
) -> Array:
    """The error bound of each neighbour on its whole sample."""
    swapped = np.arange(len(swaps))[:, None], swaps.rows

    def spread(shared: Array, own: Array) -> Array:
        values = np.array(np.broadcast_to(shared, at.theta.shape))
        values[swapped] = own
        return values

    targets, u = spread(y, swaps.y), spread(at.h @ X.T, np.sum(at.h[:, None] * swaps.X, axis=2))
    theta = spread(at.theta, theta_new)
    pull = spread(theta, np.zeros_like(theta_new)) @ X + weighted_sum(theta_new, swaps.X)
    low, high = loss.box(targets)
    row_lengths = spread(lengths(X), lengths(swaps.X))
    rounding = EPS * (np.abs(targets) + row_lengths * lengths(at.h)[:, None])
    gap = interior.duality_gaps(targets - u, rounding, theta - low, high - theta).mean(axis=1)
    residual = lengths(pull / len(y) - at.v) + 2 * EPS * (np.abs(theta) * row_lengths).mean(axis=1)
    objective = loss.value(u, targets).mean(axis=1) + penalty.value(at.h)
    return penalty.certify(at.h, objective, residual, np.maximum(gap, 0))

"""A primal-dual interior-point method for piecewise linear losses, such as the hinge loss.

Such a loss is the largest θ·(y − u) over a dual variable θ between `low` and `high`. The
certificate is the duality gap, together with the strong convexity of the penalty.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import EPS, lengths, multiply_each, multiply_each_transposed
from stabexp.learners.solvers import newton
from stabexp.learners.solvers.newton import Iterate, NewtonStep, newton_step
from stabexp.theory.losses import Loss
from stabexp.theory.penalties import Penalty

_MAX_STEPS = 50


class CentralPoint(NamedTuple):
    """The dual variables of a point on the central path, and the barrier's weight there."""

    theta: Array
    mu: float


def duality_gaps(residuals: Array, rounding: Array, above_low: Array, below_high: Array) -> Array:
    """loss − θ·r for each residual r = y − u, as a sum in which nothing cancels.

    `above_low` is θ − low, and `below_high` is high − θ. Each residual may be off by `rounding`.
    """
    if_positive = below_high * np.maximum(residuals + rounding, 0)
    if_negative = above_low * np.maximum(rounding - residuals, 0)
    return np.asarray(if_positive + if_negative)


@dataclass(frozen=True, kw_only=True)
class Smoothed(Loss):
    """The loss with a logarithmic barrier of weight `mu` on θ. Its minimiser is a central point."""

    loss: Loss
    mu: float

    @property
    def is_smooth(self) -> bool:
        return True

    def _parts(self, u: Array, y: Array) -> tuple[Array, Array, Array, Array]:
        low, high = self.loss.box(y)
        residuals = y - u
        half_width = (high - low) / 2
        return residuals, low + half_width, half_width, np.hypot(self.mu, half_width * residuals)

    def value(self, u: Array, y: Array) -> Array:
        residuals, middle, _, root = self._parts(u, y)
        return np.asarray(middle * residuals + root - self.mu * np.log(1 + root / self.mu))

    def slope(self, u: Array, y: Array) -> Array:
        residuals, middle, half_width, root = self._parts(u, y)
        return np.asarray(-middle - half_width**2 * residuals / (self.mu + root))

    def curvature(self, u: Array, y: Array) -> Array:
        _, _, half_width, root = self._parts(u, y)
        return np.asarray(half_width**2 * self.mu / (root * (self.mu + root)))


def minimise(X: Array, y: Array, loss: Loss, penalty: Penalty) -> Iterate:
    """Minimise the mean loss plus the penalty on one whole sample."""
    is_used = X.any(axis=0)
    if is_used.any() and not is_used.all():  # a column of zeros has the coefficient 0
        on_used = minimise(X[:, is_used], y, loss, penalty)
        h, v = np.zeros((2, X.shape[1]))
        h[is_used] = on_used.h
        v[is_used] = on_used.v
        return Iterate(h, v, on_used.theta, on_used.error)

    zero = np.zeros((1, X.shape[1]))
    solve_from = partial(minimise_batch, X[None], y[None], loss, penalty, n=len(y), pull=zero)
    best = solve_from(h=zero, v=zero)
    # Long steps can lose their way when p is near 1 or d > n. Then follow the central path with
    # a line search, which cannot, and take long steps again from ever closer to its end.
    centre = None
    target_scale = float(np.abs(y).max()) or 1.0
    for digits in range(14):
        if best.error[0] <= 1e-5 * lengths(best.h[0]) + 1e-12 * target_scale:
            break
        mu = target_scale * 0.1**digits
        with np.errstate(all="ignore"):  # the smoothed loss can be negative; its error is unused
            centre = newton.minimise(X, y, Smoothed(loss=loss, mu=mu), penalty, centre)
        if digits >= 5 and digits % 2:
            central = CentralPoint(centre.theta[None], mu)
            restarted = solve_from(h=centre.h[None], v=centre.v[None], central=central)
            if restarted.error[0] < best.error[0]:
                best = restarted

    h = best.h[0]
    theta = best.theta[0]
    # Repeated rows round alike, so the rounding of the gradient's sum grows with their number.
    rounding = np.sqrt(len(y)) * EPS * np.mean(np.abs(theta) * lengths(X))
    with np.errstate(all="ignore"):
        objective = loss.value(X @ h, y).mean() + penalty.value(h)
        rounding_error = np.nan_to_num(penalty.error_bound(h, objective, rounding, 0.0))
    return Iterate(h, best.v[0], theta, best.error[0] + rounding_error)


def minimise_batch(
    X: Array,
    y: Array,
    loss: Loss,
    penalty: Penalty,
    *,
    n: int,
    pull: Array,
    h: Array,
    v: Array,
    central: CentralPoint | None = None,
) -> Iterate:
    """Minimise (1/n) Σ loss − ⟨pull, h⟩ + penalty for several problems at once, from (h, v).

    X has the shape (problems, m, d), y (problems, m), and `pull`, h and v (problems, d). `pull`
    stands for further rows whose θ is held fixed. The error is certified only where it is zero.
    """
    low, high = loss.box(y)
    row_lengths = lengths(X)
    # The slacks s hold θ − low and high − θ. Their multipliers z have z[1] − z[0] equal to the
    # residuals at the optimum. Both have the shape (2, problems, m).
    if central is None:
        residuals = y - multiply_each(X, h)
        s = np.stack([high - low, high - low]) / 2
        typical_residual = np.abs(residuals).mean(-1, keepdims=True)
        z = np.maximum(np.stack([-residuals, residuals]), 0) + typical_residual + 1e-30
    else:
        s = np.maximum(np.stack([central.theta - low, high - central.theta]), EPS)
        z = central.mu / s

    best = Iterate(h.copy(), v.copy(), low + s[0], np.full(len(y), np.inf))
    stalled_steps = np.zeros(len(y), dtype=int)
    with np.errstate(all="ignore"):  # a problem that is done may overflow; that iterate is not kept
        for _ in range(_MAX_STEPS):
            # θ is read from the nearer end, so it stays in its box and a tiny one keeps its digits.
            theta = np.where(s[0] < s[1], low + s[0], high - s[1])
            residuals = y - multiply_each(X, h)
            imbalance = multiply_each_transposed(X, theta) / n + pull - v  # minus the gradient

            rounding = EPS * (np.abs(y) + row_lengths * lengths(h)[:, None])
            gap = duality_gaps(residuals, rounding, theta - low, high - theta).sum(-1) / n
            gradient_rounding = 2 * EPS * (np.abs(theta) * row_lengths).sum(-1) / n
            objective = loss.value(y - residuals, y).sum(-1) / n + penalty.value(h)
            error = penalty.error_bound(h, objective, lengths(imbalance) + gradient_rounding, gap)

            complementarity = (s * z).mean(axis=(0, 2))
            is_at_rounding = ~(complementarity > 1e3 * rounding.mean(-1))
            is_stalled = is_at_rounding & ~(error < 0.7 * best.error)
            stalled_steps = np.where(is_stalled, stalled_steps + 1, 0)
            is_better = error < best.error
            best.h[is_better] = h[is_better]
            best.v[is_better] = v[is_better]
            best.theta[is_better] = theta[is_better]
            best.error[is_better] = error[is_better]
            if ((stalled_steps >= 2) | (best.error <= 1e-13 * lengths(best.h))).all():
                break

            h, v, s, z = _step(X, n, penalty, h, v, s, z, residuals, imbalance)
    return best


def _step(
    X: Array,
    n: int,
    penalty: Penalty,
    h: Array,
    v: Array,
    s: Array,
    z: Array,
    residuals: Array,
    imbalance: Array,
) -> tuple[Array, Array, Array, Array]:
    """One step of Mehrotra's predictor-corrector method. Returns the next h, v, s and z."""
    weights = 1 / (z / s).sum(0)
    inverse_curvature = penalty.inverse_curvature(h)

    def direction(wanted_products: Array) -> tuple[NewtonStep, Array, Array, Array]:
        """Newton's step towards s·z = `wanted_products`, and the length that keeps both above 0."""
        wanted_z = wanted_products / s
        shifted_residuals = residuals + wanted_z[0] - wanted_z[1]
        step = newton_step(X, n, weights, inverse_curvature, imbalance, shifted_residuals)
        ds = np.stack([step.dtheta, -step.dtheta])
        dz = wanted_z - z - z * ds / s
        fastest_fall = np.maximum(-ds / s, -dz / z).max(axis=(0, 2))
        longest = 1 / np.maximum(fastest_fall, 1e-12)
        return step, ds, dz, longest[:, None]

    # The predictor aims at the optimum itself, and shows how far the barrier's weight can fall.
    complementarity = (s * z).mean(axis=(0, 2))
    _, ds, dz, longest = direction(np.zeros_like(s))
    t = np.minimum(longest, 1)
    predicted = ((s + t * ds) * (z + t * dz)).mean(axis=(0, 2))
    mu = complementarity * (predicted / complementarity) ** 3
    # Closing the gap before the penalty's gradient has caught up strands the iterate.
    least_mu = 0.0 if penalty.p == 2 else 0.1 * np.abs(imbalance * h).sum(-1)
    mu = np.maximum(mu, np.minimum(least_mu, 0.5 * complementarity))

    step, ds, dz, longest = direction(mu[:, None] - t * ds * dz)
    t = np.minimum(0.995 * longest, 1)
    h, v = penalty.project(h + t * step.dh, v + t * step.dv, step.loss_curvature)
    return h, v, s + t * ds, z + t * dz

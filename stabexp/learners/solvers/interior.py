"""A primal-dual interior-point method for losses of the form max θ·(y − u), low ≤ θ ≤ high."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from stabexp._types import Array
from stabexp.learners.solvers import newton
from stabexp.learners.solvers.objective import (
    EPS,
    Penalty,
    Solution,
    apply,
    apply_transposed,
    lengths,
    newton_step,
)
from stabexp.theory.losses import Loss


def duality_gaps(r: Array, rounding: Array, above_low: Array, below_high: Array) -> Array:
    """loss − θ·r for each residual r = y − u, as a sum that cancels nothing."""
    return np.asarray(
        below_high * np.maximum(r + rounding, 0) + above_low * np.maximum(rounding - r, 0)
    )


@dataclass(frozen=True, kw_only=True)
class _Smoothed(Loss):
    """The loss with a logarithmic barrier of weight `mu` on θ. Its minimiser is a central point."""

    loss: Loss
    mu: float

    def _parts(self, u: Array, y: Array) -> tuple[Array, Array, Array, Array]:
        low, high = self.loss.box(y)
        half = (high - low) / 2
        return y - u, low + half, half, np.hypot(self.mu, half * (y - u))

    def value(self, u: Array, y: Array) -> Array:
        r, middle, _, root = self._parts(u, y)
        return np.asarray(middle * r + root - self.mu * np.log(1 + root / self.mu))

    def slope(self, u: Array, y: Array) -> Array:
        r, middle, half, root = self._parts(u, y)
        return np.asarray(-middle - half**2 * r / (self.mu + root))

    def curvature(self, u: Array, y: Array) -> Array:
        _, _, half, root = self._parts(u, y)
        return np.asarray(half**2 * self.mu / (root * (self.mu + root)))


def minimise(X: Array, y: Array, loss: Loss, penalty: Penalty) -> Solution:
    """Solve one whole sample."""
    used = X.any(axis=0)
    if used.any() and not used.all():  # a column of zeros has the coefficient 0
        found = minimise(X[:, used], y, loss, penalty)
        h, v = np.zeros((2, X.shape[1]))
        h[used], v[used] = found.h, found.v
        return Solution(h, v, found.theta, found.error)
    zero = np.zeros((1, X.shape[1]))
    solve = partial(minimise_batch, X[None], y[None], loss, penalty, n=len(y), pull=zero)
    found = solve(h=zero, v=zero)
    # Long steps can lose their way when p is near 1 or d > n. Then follow the central path with
    # a line search, which cannot, and take long steps again from ever closer to its end.
    centre, scale = None, float(np.abs(y).max()) or 1.0
    for digits in range(14):
        if found.error[0] <= 1e-5 * lengths(found.h[0]) + 1e-12 * scale:
            break
        mu = scale * 0.1**digits
        with np.errstate(all="ignore"):  # the smoothed loss can be negative; its error is unused
            centre = newton.minimise(X, y, _Smoothed(loss=loss, mu=mu), penalty, centre)
        if digits >= 5 and digits % 2:
            again = solve(h=centre.h[None], v=centre.v[None], central=(centre.theta[None], mu))
            found = again if again.error[0] < found.error[0] else found
    h, theta = found.h[0], found.theta[0]
    # Repeated rows round alike, so the rounding of the gradient's sum grows with their number.
    rounding = np.sqrt(len(y)) * EPS * np.mean(np.abs(theta) * lengths(X))
    with np.errstate(all="ignore"):
        objective = loss.value(X @ h, y).mean() + penalty.value(h)
        extra = np.nan_to_num(penalty.certify(h, objective, rounding, 0.0))
    return Solution(h, found.v[0], theta, found.error[0] + extra)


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
    central: tuple[Array, float] | None = None,
) -> Solution:
    """Minimise (1/n) Σ loss − ⟨pull, h⟩ + penalty for each X[k], y[k], starting from (h, v).

    `pull` stands for rows whose θ is held fixed. The error is certified only where it is zero.
    `central` gives θ and the barrier's weight if the start lies on the central path.
    """
    low, high = loss.box(y)
    row_lengths = lengths(X)
    # s holds θ − low and high − θ; z their multipliers, with z[1] − z[0] = r at the optimum.
    if central is None:
        r = y - apply(X, h)
        s = np.stack([high - low, high - low]) / 2
        z = np.maximum(np.stack([-r, r]), 0) + np.abs(r).mean(-1, keepdims=True) + 1e-30
    else:
        s = np.maximum(np.stack([central[0] - low, high - central[0]]), EPS)
        z = central[1] / s
    best = Solution(h.copy(), v.copy(), low + s[0], np.full(len(y), np.inf))
    idle = np.zeros(len(y), dtype=int)
    with np.errstate(all="ignore"):  # a batch member that is done may overflow; it is not kept
        for _ in range(50):
            # From the nearer end, so that θ stays in its box and a tiny one keeps its digits.
            theta, r = np.where(s[0] < s[1], low + s[0], high - s[1]), y - apply(X, h)
            a = apply_transposed(X, theta) / n + pull - v
            rounding = EPS * (np.abs(y) + row_lengths * lengths(h)[:, None])
            gap = duality_gaps(r, rounding, theta - low, high - theta).sum(-1) / n
            residual = lengths(a) + 2 * EPS * (np.abs(theta) * row_lengths).sum(-1) / n
            objective = loss.value(y - r, y).sum(-1) / n + penalty.value(h)
            error = penalty.certify(h, objective, residual, gap)

            complementarity = (s * z).mean(axis=(0, 2))
            exhausted = ~(complementarity > 1e3 * rounding.mean(-1))
            idle = np.where(exhausted & ~(error < 0.7 * best.error), idle + 1, 0)
            better = error < best.error
            best.h[better], best.v[better] = h[better], v[better]
            best.theta[better], best.error[better] = theta[better], error[better]
            if ((idle >= 2) | (best.error <= 1e-13 * lengths(best.h))).all():
                break
            # Closing the gap before the penalty's gradient has caught up strands the iterate.
            floor = 0.0 if penalty.p == 2 else 0.1 * np.abs(a * h).sum(-1)
            h, v, s, z = _step(X, n, penalty, h, v, s, z, r, a, floor)
    return best


def _step(
    X: Array,
    n: int,
    penalty: Penalty,
    h: Array,
    v: Array,
    s: Array,
    z: Array,
    r: Array,
    a: Array,
    floor: Array | float,
) -> tuple[Array, Array, Array, Array]:
    """One step of Mehrotra's predictor-corrector method."""
    weights, compliance = 1 / (z / s).sum(0), penalty.compliance(h)

    def direction(target: Array) -> tuple[Array, Array, Array, Array, Array, Array]:
        aim = target / s
        dh, dv, dtheta, stiffness = newton_step(X, n, weights, compliance, a, r + aim[0] - aim[1])
        ds = np.stack([dtheta, -dtheta])
        dz = aim - z - z * ds / s
        reach = 1 / np.maximum(np.maximum(-ds / s, -dz / z).max(axis=(0, 2)), 1e-12)
        return dh, dv, ds, dz, reach[:, None], stiffness

    now = (s * z).mean(axis=(0, 2))
    _, _, ds, dz, reach, _ = direction(np.zeros_like(s))
    t = np.minimum(reach, 1)
    predicted = ((s + t * ds) * (z + t * dz)).mean(axis=(0, 2))
    centre = np.maximum(now * (predicted / now) ** 3, np.minimum(floor, 0.5 * now))
    dh, dv, ds, dz, reach, stiffness = direction(centre[:, None] - t * ds * dz)
    t = np.minimum(0.995 * reach, 1)
    h, v = penalty.project(h + t * dh, v + t * dv, stiffness)
    return h, v, s + t * ds, z + t * dz

"""The penalty of an objective, and what the solvers need to know about it.

Coefficient arrays have the shape (..., d), where any leading axes count several problems.
"""

from dataclasses import dataclass

import numpy as np

from stabexp._types import Array


@dataclass(frozen=True)
class Penalty:
    """lam·‖h‖_p^p + l1·‖h‖₁ for 1 < p ≤ 2. All methods but `value` need lam > 0 and l1 = 0."""

    lam: float
    p: float = 2.0
    l1: float = 0.0

    def value(self, h: Array) -> Array:
        value = self.lam * (np.abs(h) ** self.p).sum(axis=-1)
        if self.l1:
            value = value + self.l1 * np.abs(h).sum(axis=-1)
        return np.asarray(value)

    @property
    def is_ridge(self) -> bool:
        """Whether it is a multiple of ‖h‖², which includes no penalty at all."""
        return self.p == 2 and not self.l1

    def inverse_curvature(self, h: Array) -> Array:
        """One over the second derivative in each coefficient. Unlike that, it is finite at 0."""
        return np.asarray(np.abs(h) ** (2 - self.p) / (self.lam * self.p * (self.p - 1)))

    def project(self, h: Array, v: Array, loss_curvature: Array) -> tuple[Array, Array]:
        """Move (h, v) onto the curve v = ∇penalty(h), keeping loss_curvature·h + v as it is.

        Newton's method in h alone overshoots across 0, and in v alone away from 0. This
        parametrisation of the curve (Minty's), scaled by the loss's curvature, does neither.
        """
        if self.p == 2:
            return h, 2 * self.lam * h
        loss_curvature = np.maximum(loss_curvature, 1e-12 * self.lam)
        total = loss_curvature * h + v
        log_total = np.log(np.maximum(np.abs(total), 1e-300))
        a = np.log(loss_curvature)
        b = np.log(self.lam * self.p)
        power = self.p - 1
        # Solve log(e^(a+z) + e^(b+power·z)) = log|total| for z = log|h|. The left side is convex,
        # so Newton's method falls monotonically from this upper bound.
        z = np.minimum(log_total - a, (log_total - b) / power)
        for _ in range(50):
            loss_share = np.exp(a + z - log_total)
            penalty_share = np.exp(b + power * z - log_total)
            both = loss_share + penalty_share
            step = np.log(both) * both / (loss_share + power * penalty_share)
            z = z - step
            if np.abs(step).max() < 1e-9:
                break
        sign = np.sign(total)
        return sign * np.exp(z), sign * np.exp(b + power * z)

    def error_bound(
        self, h: Array, objective: Array, gradient_norm: Array | float, duality_gap: Array | float
    ) -> Array:
        """A certified bound on ‖h − h*‖_p, and so on the Euclidean distance to the minimiser h*.

        `objective` is at least the minimum of the objective, and at least the penalty at h.
        `gradient_norm` is the length of ∇penalty(h) plus a subgradient of the mean loss, which may
        be inexact by `duality_gap`. If the penalty is μ-strongly convex, the error e satisfies
        μe² ≤ duality_gap + gradient_norm·e. A smooth loss has no gap, so e = gradient_norm/μ.
        """

        def error_within(radius: Array | float) -> Array:
            mu = self.lam * self.p * (self.p - 1) * np.maximum(radius, 1e-300) ** (self.p - 2)
            half = gradient_norm / (2 * mu)
            return np.asarray(half + np.sqrt(half**2 + duality_gap / mu))

        if self.p == 2:
            return error_within(1.0)
        # For p < 2, μ depends on the radius of a ball that holds both h and h*. A first radius
        # follows from lam‖h*‖^p ≤ objective. The error that it gives may allow a smaller one.
        first_radius = (objective / self.lam) ** (1 / self.p)
        norm_of_h = (self.value(h) / self.lam) ** (1 / self.p)
        return error_within(np.minimum(first_radius, norm_of_h + error_within(first_radius)))

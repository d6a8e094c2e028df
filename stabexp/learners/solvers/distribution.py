"""Minimises a convex loss with an ℓ2 penalty over a finite distribution.

The other solvers give a sample's coefficients. The local bounds also need a subgradient for each
example, and the examples may differ in probability.
"""

from dataclasses import dataclass

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import EPS, lengths
from stabexp.learners.solvers import interior, newton
from stabexp.theory.local import Minimum
from stabexp.theory.losses import Loss
from stabexp.theory.penalties import Penalty


@dataclass(frozen=True, kw_only=True)
class _Weighted(Loss):
    """A loss times a weight for each row. Its methods must be given all the rows, in order."""

    loss: Loss
    weights: Array

    def value(self, u: Array, y: Array) -> Array:
        return np.asarray(self.weights * self.loss.value(u, y))

    def derivatives(self, u: Array, y: Array) -> tuple[Array, Array]:
        slopes, curvatures = self.loss.derivatives(u, y)
        return self.weights * slopes, self.weights * curvatures

    def box(self, y: Array) -> tuple[Array, Array]:
        low, high = self.loss.box(y)
        return self.weights * low, self.weights * high


def minimise(features: Array, y: Array, probabilities: Array, loss: Loss, lam: float) -> Minimum:
    """The minimum of the risk plus lam·‖h‖². Every probability must be above 0."""
    weights = probabilities * len(y)
    weighted = _Weighted(loss=loss, weights=weights)
    if loss.is_smooth:
        h = newton.minimise(features, y, weighted, Penalty(lam)).h
        slopes = loss.slope(features @ h, y)
        largest_gap = 0.0
    else:
        solution = interior.minimise(features, y, weighted, Penalty(lam))
        h = solution.h
        low, high = loss.box(y)
        theta = np.clip(solution.theta / weights, low, high)
        slopes = -theta
        rounding = EPS * (np.abs(y) + lengths(features) * lengths(h))
        gaps = interior.duality_gaps(y - features @ h, rounding, theta - low, high - theta)
        largest_gap = float(gaps.max())
    return Minimum(
        features=features,
        y=y,
        probabilities=probabilities,
        lam=lam,
        h=h,
        slopes=slopes,
        largest_gap=largest_gap,
    )

"""Bounds that use the distribution: on the distance from h_S to h*, and on the gap.

h* minimises the population's risk plus lam·‖h‖². Both bounds follow from the gradients of the
population's examples at h*, by Bousquet's inequality, and hold for every n.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.theory.bounds import bousquet
from stabexp.theory.losses import Loss


class _Gradients(NamedTuple):
    """What the bounds need of the examples' gradients g, whose covariance is C."""

    trace: float  # of C
    top_eigenvalue: float  # of C
    longest: float  # the largest ‖g − E g‖
    imbalance: float  # ‖E g + 2·lam·h‖, which is 0 at the exact minimiser


@dataclass(frozen=True, kw_only=True, eq=False)
class Minimum:
    """A finite population, and a point h near the minimiser h* of its objective.

    The bounds hold for any h, provided that each example's line, through its loss at h and with
    its entry of `slopes`, lies nowhere more than `largest_gap` above that loss.
    """

    features: Array  # (examples, d); for a kernel, a factor of the Gram matrix
    y: Array
    probabilities: Array
    lam: float
    h: Array
    slopes: Array
    largest_gap: float = 0.0
    # Rounding in the `features` may move h by so much from the point that it stands for.
    rounding: float = 0.0

    @property
    def error(self) -> float:
        """A bound on ‖h − h*‖."""
        return self._distance_to_minimiser(self._gradients.imbalance) + self.rounding

    def radius(self, n: int, delta: float) -> float:
        """A bound on ‖h_S − h*‖ that holds with probability 1 − δ."""
        return self._radius_around_h(n, delta) + self.error

    def gap(self, loss: Loss, n: int, delta: float) -> float:
        """A bound on R(h_S) − R_S(h_S) that holds with probability 1 − 2δ.

        The risks may be in any convex `loss` that is not negative, be it the learner's or not.
        """
        radius = self._radius_around_h(n, delta)
        probabilities = self.probabilities
        scores = self.features @ self.h
        row_lengths = np.linalg.norm(self.features, axis=1)

        # On an interval, a convex loss and the size of its slope are both largest at an end.
        lowest = scores - radius * row_lengths
        highest = scores + radius * row_lengths
        largest_slopes = np.maximum(-loss.slope(lowest, self.y), loss.slope(highest, self.y))
        largest_losses = np.maximum(loss.value(lowest, self.y), loss.value(highest, self.y))

        weighted = self.features * (np.sqrt(probabilities) * largest_slopes)[:, None]
        moments = weighted.T @ weighted
        if not np.isfinite(moments).all():
            return math.inf
        complexity = radius * math.sqrt(np.trace(moments) / n)

        losses = loss.value(scores, self.y)
        variance_at_h = probabilities @ (losses - probabilities @ losses) ** 2
        deviation = math.sqrt(variance_at_h) + radius * math.sqrt(_top_eigenvalue(moments))
        largest_risk = float(probabilities @ largest_losses)
        return float(bousquet(2 * complexity, deviation**2, largest_risk, n=n, delta=delta))

    def _radius_around_h(self, n: int, delta: float) -> float:
        gradients = self._gradients
        bound_on_mean = math.sqrt(gradients.trace / n)
        sampling_error = bousquet(
            bound_on_mean, gradients.top_eigenvalue, gradients.longest, n=n, delta=delta
        )
        return self._distance_to_minimiser(float(sampling_error) + gradients.imbalance)

    def _distance_to_minimiser(self, gradient_norm: float) -> float:
        """The largest e with 2·lam·e² ≤ largest_gap + gradient_norm·e, by strong convexity."""
        root = math.hypot(gradient_norm, math.sqrt(8 * self.lam * self.largest_gap))
        return (gradient_norm + root) / (4 * self.lam)

    @cached_property
    def _gradients(self) -> _Gradients:
        gradients = self.features * self.slopes[:, None]
        mean = self.probabilities @ gradients
        gradients -= mean
        longest = float(np.linalg.norm(gradients, axis=1).max())
        gradients *= np.sqrt(self.probabilities)[:, None]
        covariance = gradients.T @ gradients
        return _Gradients(
            trace=float(np.trace(covariance)),
            top_eigenvalue=_top_eigenvalue(covariance),
            longest=longest,
            imbalance=float(np.linalg.norm(mean + 2 * self.lam * self.h)),
        )


def _top_eigenvalue(matrix: Array) -> float:
    return max(float(np.linalg.eigvalsh(matrix)[-1]), 0.0)

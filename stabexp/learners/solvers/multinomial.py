"""Newton's method for the softmax loss, with a certificate that needs no penalty.

The third derivative has |D³f[s, s, v]| ≤ spread(v)·D²f[s, s]. So `certified_distance` holds as for
two classes, with the largest spread in place of the largest shift of a score.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import EPS, lengths
from stabexp.learners.solvers.multinomial_moments import Curvature, log_softmax
from stabexp.learners.solvers.whitened import certified_distance

_MAX_STEPS = 100

# A Newton step that spreads no example's scores by more than this is sure to descend.
_SAFE_SPREAD = 0.5

# While the spreads stay within this, an earlier Hessian gains almost as many digits in a step.
_REUSE_SPREAD = 0.1


@dataclass(frozen=True)
class MultinomialDesign:
    """An objective laid out as arrays: Σ weight·loss(h·z, y) + Σ penalty_curvature·h²/2.

    The examples z are the `columns` (D, n), and the parameters h have the shape (K, D).
    """

    columns: Array
    y: Array
    weights: Array
    penalty_curvature: Array  # (D,)

    def value(self, h: Array, log_probabilities: Array) -> float:
        losses = -log_probabilities[self.y, np.arange(len(self.y))]
        return float(self.weights @ losses + (self.penalty_curvature * h**2).sum() / 2)


class MultinomialPoint:
    """A design near the parameters h.

    A `curvature` from another point saves building the Hessian. The result can then take a step,
    but its `error` is no certificate.
    """

    def __init__(
        self, design: MultinomialDesign, h: Array, curvature: Curvature | None = None
    ) -> None:
        self.design = design
        self.h = h
        self.log_probabilities = log_softmax(h @ design.columns)
        self.probabilities = np.exp(self.log_probabilities)
        self.curvature = curvature or Curvature(
            design.columns, self.probabilities, design.weights, design.penalty_curvature
        )

        # The slope of an example's own class is p − 1, which the other classes give more exactly.
        own_class = (design.y, np.arange(len(design.y)))
        self.slopes = design.weights * self.probabilities
        self.slopes[own_class] = 0
        self.slopes[own_class] = -self.slopes.sum(axis=0)
        gradient = self.slopes @ design.columns.T + design.penalty_curvature * h
        self.gradient = self.curvature.whiten_gradients(gradient[None])[0]
        self.gradient_norm = float(lengths(self.gradient))

    @cached_property
    def gradient_rounding(self) -> float:
        """An allowance for rounding in a gradient near h: in its sum, probabilities and scores."""
        design = self.design
        in_sum = np.abs(self.slopes).max(axis=0) @ np.abs(design.columns).T
        in_probabilities = np.sqrt(np.square(design.columns) @ np.square(design.weights))
        in_columns = np.sqrt(self.curvature.sensitivity @ (in_sum + 4 * in_probabilities) ** 2)
        in_scores = np.sqrt(self.curvature.diagonal) @ np.abs(self.h).max(axis=0)
        return EPS * float(in_columns + 4 * in_scores)

    @cached_property
    def error(self) -> float:
        """The certified distance from h to the minimiser. It is infinite unless h is near it."""
        spread = self.curvature.largest_spread
        gradient_norm = self.gradient_norm + self.gradient_rounding
        error = float(certified_distance(gradient_norm, 1 - self.curvature.rounding, spread))
        return error if error * spread < 1e-3 else np.inf


def minimise(point: MultinomialPoint) -> MultinomialPoint:
    """Newton's method from this point. Where there is no minimiser, the last error is infinite."""
    design = point.design
    spread_since_hessian = 0.0
    for _ in range(_MAX_STEPS):
        if point.gradient_norm < 1e-4 and point.gradient_norm <= point.gradient_rounding / 4:
            break
        h, spread = _damped_step(point)
        total_spread = spread_since_hessian + spread
        reuses_hessian = total_spread < _REUSE_SPREAD
        following = MultinomialPoint(design, h, point.curvature if reuses_hessian else None)
        if spread < 1e-3 and not following.gradient_norm < point.gradient_norm / 2:
            break  # so short a step at least halves the gradient, unless that is rounding
        point = following
        spread_since_hessian = total_spread if reuses_hessian else 0.0
    if spread_since_hessian > 0:  # the certificate needs the Hessian at this very point
        point = MultinomialPoint(design, point.h)
    return point


def _damped_step(point: MultinomialPoint) -> tuple[Array, float]:
    """The next h and the largest spread on the way. A long step is halved until it descends."""
    design = point.design
    move = point.curvature.to_parameters(-point.gradient[None])[0]
    shifts = move @ design.columns
    spread = float(np.ptp(shifts, axis=0).max())
    value = design.value(point.h, point.log_probabilities)
    # A short step is not tested, since the rounding of the value could hide its descent.
    while _SAFE_SPREAD < spread < np.inf:
        if design.value(point.h + move, log_softmax(point.log_probabilities + shifts)) < value:
            break
        move = move / 2
        shifts = shifts / 2
        spread = spread / 2
    return point.h + move, spread

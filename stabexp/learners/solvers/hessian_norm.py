"""A certificate in the norm of a Hessian that is never formed.

The Hessian of a `ScaledDesign` is H = I + ZᵀWZ, without the 1 of a free intercept. A move whose
length in H is 1 changes the penalised coordinates by at most 1, and a free intercept by at most
the `reach`. These two facts bound the gradient's dual length and the shift of any score, which is
all that `certified_distance` needs.
"""

import math

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import EPS, column_lengths
from stabexp.learners.solvers.scaled_design import ScaledDesign
from stabexp.learners.solvers.whitened import certified_distance


class HessianNorm:
    """Bounds on that norm at one point, or at a batch of points along a second axis.

    `curvatures` holds each row's weighted curvature, or for several scores a bound on its largest
    eigenvalue. `row_lengths` holds each row's length in the penalised coordinates, and 0 for a row
    with no weight. `intercept_curvature` is the least curvature in the intercepts alone.
    """

    def __init__(
        self,
        design: ScaledDesign,
        curvatures: Array,
        row_lengths: Array,
        intercept_curvature: Array | float,
    ) -> None:
        self.design = design
        self.row_lengths = row_lengths
        self.total_curvature = curvatures.sum(axis=0)
        self.trace = np.einsum("i...,i...,i...->...", curvatures, row_lengths, row_lengths)

        # In the norm of W, a move (c, b) has ‖b‖ ≤ ‖Zc + b‖ + ‖Zc‖, and ‖Zc‖ ≤ √trace·‖c‖. Since
        # ‖Zc + b‖² + ‖c‖² = 1, the Cauchy–Schwarz inequality gives ‖b‖ ≤ √(1 + trace).
        self.reach = np.zeros(np.shape(self.trace))
        if design.has_free_intercept:
            self.reach = np.sqrt((1 + self.trace) / np.maximum(intercept_curvature, 0))

        self.score_shift = row_lengths.max(axis=0) + self.reach
        if design.loss.has_several_scores:
            # What counts is the range of a row's shifts, which is at most √2 times their length.
            self.score_shift *= math.sqrt(2)
        if design.loss.is_quadratic:  # its Hessian ignores the scores
            self.score_shift = np.zeros(np.shape(self.trace))

    def dual_length(self, in_penalised: Array | float, in_intercept: Array | float) -> Array:
        """A bound on √(gᵀH⁻¹g), from the lengths of the two parts of a gradient g."""
        return np.asarray(in_penalised + self.reach * in_intercept)

    def rounding(
        self, slope_sizes: Array, coef_length: Array | float, intercept_size: Array | float
    ) -> Array:
        """An allowance for rounding in a gradient: in its sum, in the scores and in the link."""
        in_penalised = np.einsum("i...,i...->...", slope_sizes, self.row_lengths)
        in_sum = self.dual_length(in_penalised, slope_sizes.sum(axis=0))
        in_scores = np.sqrt(self.trace) * coef_length
        in_link = 0.0 if self.design.loss.is_quadratic else 1.0
        in_offset = np.sqrt(self.total_curvature) * (intercept_size + in_link)
        return np.asarray(4 * EPS * (in_sum + in_scores + in_offset))

    def error(self, dual_length: Array | float) -> Array:
        """The certified distance to the minimiser, from a point with a gradient of this length."""
        return certified_distance(dual_length, 1.0, self.score_shift)

    def prediction_errors(
        self, errors: Array, scores: Array, weights: Array, row_lengths: Array, rounding: Array
    ) -> Array:
        """Bounds on the root mean square error of the predictions at the design's rows.

        It takes a loss of one score, and arrays of shape (n, points). `errors` are in this norm,
        and every score may be off by a further `rounding`.

        The slope of each inverse link is its loss's curvature, or 1 for the squared loss. This norm
        counts each score's error with that curvature times the row's weight. A row with no weight
        is bounded by its length instead.
        """
        loss = self.design.loss
        curvatures = loss.curvature(scores, self.design.y[:, None])
        link_slopes = np.ones(curvatures.shape) if loss.is_quadratic else curvatures
        has_weight = weights > 0
        shares = link_slopes / np.where(has_weight, weights, np.inf)
        if loss.is_quadratic:
            shares /= curvatures
        shifts = np.where(has_weight, 0, row_lengths + self.reach)
        squares = shares.max(axis=0) + column_lengths(link_slopes * shifts) ** 2
        to_first_order = errors * np.sqrt(squares / len(scores)) + rounding * link_slopes.max(
            axis=0
        )
        if loss.is_quadratic:
            return np.asarray(to_first_order)
        largest_shifts = np.maximum(shifts.max(axis=0), self.score_shift) * errors + rounding
        return np.asarray(to_first_order * np.exp(largest_shifts))

"""A batch of edited samples, in the coordinates of the whole sample's `ScaledDesign`.

The last axis of every array counts the edits. An edited sample lists the n rows of the whole
sample, with no weight on those that leave, and then its new rows.
"""

import copy
from typing import NamedTuple, Self

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import column_dots, column_lengths
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.hessian_norm import HessianNorm
from stabexp.learners.solvers.scaled_design import ColumnMoments, ScaledDesign, column_moments

# A variance that an edit shrinks to less than this share has lost digits, and is computed anew.
_LEAST_VARIANCE_SHARE = 1e-3


class Certificate(NamedTuple):
    """What is proved about a point of each edited sample."""

    norm: HessianNorm
    gradient_lengths: Array  # in the dual of that norm
    rounding: Array  # the allowance that is added to those
    errors: Array  # in that norm
    stretch: Array  # from that norm to the Euclidean one of the coefficients and the intercept


class EditedDesign:
    """The objectives after some edits, for a loss of one score.

    Attributes
    ----------
    penalty : each coordinate's penalty beside that in the whole sample. Its shape is (d + 1, edits)
        behind a scaler, and otherwise (1, edits). It ignores that an intercept may be free.
    centre_shifts : what a centring scaler takes off each row, beyond the whole sample's centre.
    preconditioner_scales : factors that bring an edited Hessian nearer the whole sample's.
    """

    def __init__(self, design: ScaledDesign, edits: RowEdits) -> None:
        self.design = design
        self.edits = edits
        self._penalised = slice(-1 if design.has_free_intercept else None)  # the coordinates
        count, new_count, d = edits.X.shape
        new_rows = np.asarray(design.scaled_rows(edits.X.reshape(-1, d)))
        self.new_rows = new_rows.reshape(count, new_count, d + 1)

        self.y = design.y[:, None]
        self.weights = np.repeat(design.weights[:, None], count, axis=1)
        self.weights[edits.rows, np.arange(count)[:, None]] = 0
        if new_count:
            new_weights = np.ones(edits.y.shape) if edits.weights is None else edits.weights
            self.weights = np.vstack([self.weights, new_weights.T])
            self.y = np.vstack([np.repeat(self.y, count, axis=1), edits.y.T])
        self.has_weight = self.weights > 0

        # Against a sum of losses, the penalty of a mean follows the sample's total weight.
        self.penalty = np.ones((1, count))
        if not design.objective.sums_losses:
            self.penalty = self.weights.sum(axis=0, keepdims=True) / design.total_weight
        self.centre_shifts: Array | None = None
        self.preconditioner_scales: Array | None = None
        if design.moments is not None:
            self._refit_scaler(design.moments)
        self.row_lengths = self._row_lengths()

    def __getitem__(self, which: Array) -> Self:
        chosen = copy.copy(self)
        chosen.edits = self.edits[which]
        chosen.new_rows = self.new_rows[which]
        if self.new_rows.size:
            chosen.y = self.y.take(which, axis=1)
        chosen.weights = self.weights.take(which, axis=1)
        chosen.has_weight = chosen.weights > 0
        chosen.penalty = self.penalty.take(which, axis=1)
        chosen.row_lengths = self.row_lengths.take(which, axis=1)
        if self.centre_shifts is not None:
            chosen.centre_shifts = self.centre_shifts.take(which, axis=1)
        if self.preconditioner_scales is not None:
            chosen.preconditioner_scales = self.preconditioner_scales.take(which, axis=1)
        return chosen

    def scores(self, v: Array) -> Array:
        scores = self.design.scores(v)
        if self.new_rows.size:
            scores = np.vstack([scores, np.einsum("jrd,dj->rj", self.new_rows, v)])
        if self.centre_shifts is not None:
            scores -= column_dots(self.centre_shifts, v)
        return scores

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        """The weighted slopes and curvatures. The score of a row with no weight may overflow."""
        slopes, curvatures = self.design.loss.derivatives(scores * self.has_weight, self.y)
        return slopes * self.weights, curvatures * self.weights

    def penalty_gradient(self, v: Array) -> Array:
        gradient = self.penalty * v
        gradient[-1] *= self.design.is_penalised[-1]
        return np.asarray(gradient)

    def gradient(self, v: Array, slopes: Array) -> Array:
        n = self.design.n
        gradient = self.design.row_sums(slopes[:n])
        if (self.penalty == 1).all():  # this spares a temporary array as large as v
            gradient[self._penalised] += v[self._penalised]
        else:
            gradient += self.penalty_gradient(v)
        if self.new_rows.size:
            gradient += np.einsum("jrd,rj->dj", self.new_rows, slopes[n:])
        if self.centre_shifts is not None:
            gradient -= self.centre_shifts * slopes.sum(axis=0)
        return gradient

    def certify(self, v: Array, gradient: Array, slopes: Array, curvatures: Array) -> Certificate:
        design = self.design
        row_lengths = self.row_lengths * self.has_weight
        norm = HessianNorm(design, curvatures, row_lengths, curvatures.sum(axis=0))
        in_penalised = self._penalised_lengths(gradient, 1 / self.penalty)
        gradient_lengths = norm.dual_length(in_penalised, np.abs(gradient[-1]))
        coef_lengths = self._penalised_lengths(v, self.penalty)
        rounding = norm.rounding(np.abs(slopes), coef_lengths, np.abs(design.constant * v[-1]))
        if design.moments is not None:  # an updated variance has fewer digits than a new one
            rounding = rounding / np.clip(self.penalty.min(axis=0), _LEAST_VARIANCE_SHARE, 1)
        errors = norm.error(gradient_lengths + rounding)
        stretch = design.euclidean_stretch(norm.reach, self.penalty)
        if self.centre_shifts is not None:
            stretch = stretch + self._penalised_lengths(self.centre_shifts, 1 / self.penalty)
        return Certificate(norm, gradient_lengths, rounding, errors, stretch)

    def prediction_errors(self, scores: Array, certificate: Certificate, rounding: Array) -> Array:
        """`HessianNorm.prediction_errors` at the rows of the whole sample."""
        n = self.design.n
        return certificate.norm.prediction_errors(
            certificate.errors, scores[:n], self.weights[:n], self.row_lengths[:n], rounding
        )

    def to_parameters(self, v: Array) -> tuple[Array, Array]:
        """The coefficients (edits, d) and the intercepts (edits,) in the units of X."""
        coef, intercepts = self.design.to_parameters(v)
        if self.centre_shifts is not None:
            intercepts -= column_dots(self.centre_shifts, v)
        return coef, intercepts

    def _penalised_lengths(self, vectors: Array, factors: Array) -> Array:
        """√Σ factor·vector² over the penalised coordinates."""
        penalised = self._penalised
        if len(factors) == 1:
            return np.asarray(np.sqrt(factors[0]) * column_lengths(vectors[penalised]))
        return column_lengths(np.sqrt(factors[penalised]) * vectors[penalised])

    def _row_lengths(self) -> Array:
        """Each row's length in the coordinates in which the edited penalty is ‖v‖²/2."""
        design = self.design
        factors = 1 / self.penalty
        if len(factors) == 1:
            row_lengths = design.row_lengths[:, None] * np.sqrt(factors)
        else:
            row_lengths = np.sqrt(design.row_squares(factors * design.is_penalised))
        new_lengths = [self._penalised_lengths(z.T, factors) for z in self.new_rows.swapaxes(0, 1)]
        row_lengths = np.vstack([row_lengths, *new_lengths])
        if self.centre_shifts is not None:
            row_lengths += self._penalised_lengths(self.centre_shifts, factors)
        return row_lengths

    def _refit_scaler(self, before: ColumnMoments) -> None:
        """In the units of X, a refitted scaler only changes the penalties and the centre."""
        design = self.design
        after = _edited_moments(design, before, self.edits)
        for_intercept = ((0, 1), (0, 0))
        if design.objective.features.centres and not design.has_free_intercept:
            shifts = (after.means - before.means) * design.units
            self.centre_shifts = np.pad(shifts.T, for_intercept)
        if design.objective.features.scales:
            ratios = np.where(design.units > 0, after.squared_scales / before.squared_scales, 1)
            self.penalty = self.penalty * np.pad(ratios.T, for_intercept, constant_values=1)
            # Where a column is constant in just one of the samples, its penalty may change by any
            # factor. The rows that they share say nothing about it, so this undoes that factor.
            switches = (after.variances > 0) != (before.variances > 0)
            scales = np.where(switches, ratios**-0.5, 1)
            self.preconditioner_scales = np.pad(scales.T, for_intercept, constant_values=1)


def _edited_moments(design: ScaledDesign, before: ColumnMoments, edits: RowEdits) -> ColumnMoments:
    """The scaler of each edited sample, in arrays of shape (edits, d)."""
    leaving = design.given_rows(edits.rows.ravel()).reshape(*edits.rows.shape, -1) - before.means
    entering = edits.X - before.means
    new_n = design.n - edits.width + entering.shape[1]
    mean_shifts = (entering.sum(axis=1) - leaving.sum(axis=1)) / new_n
    square_changes = np.square(entering).sum(axis=1) - np.square(leaving).sum(axis=1)
    variances = (design.n * before.variances + square_changes) / new_n - mean_shifts**2
    after = ColumnMoments(before.means + mean_shifts, variances)

    # A column may have turned constant, or stopped being so. Its own values decide that.
    is_doubtful = np.where(
        before.variances > 0,
        variances <= np.maximum(_LEAST_VARIANCE_SHARE * before.variances, after.noise(new_n)),
        square_changes != 0,
    )
    for j in np.flatnonzero(is_doubtful.any(axis=1)):
        columns = np.flatnonzero(is_doubtful[j])
        values = design.edited_columns(columns, edits.rows[j], edits.X[j])
        after.means[j, columns], after.variances[j, columns] = column_moments(values)
    return after

"""A StandardScaler that is refitted for each neighbour, seen in the units of its input.

There it only multiplies each coefficient's penalty by its column's variance, and moves the centre
at which the intercept is taken.
"""

from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import EPS
from stabexp.learners.solvers.fill_values import FillChanges


class ScalerReach(NamedTuple):
    """For each column, whether a scaler centres it, and whether one scales it."""

    centres: Array
    scales: Array


class RefittedScalers(NamedTuple):
    centre_shifts: Array  # (columns, edits)
    penalty_ratios: Array | None  # (columns, edits); None if no column is scaled
    is_valid: Array  # (edits,): whether these describe what scikit-learn does


class ColumnScaler:
    """The means and variances of some `columns` (features, n), which it centres in place.

    With `centres_all` it also centres the columns that the scaler does not, which only a free
    intercept allows.
    """

    def __init__(self, columns: Array, reach: ScalerReach, *, centres_all: bool) -> None:
        self.reach = reach
        self.n = columns.shape[1]
        means = columns.mean(axis=1)
        self.is_constant = columns.min(axis=1) == columns.max(axis=1)
        means[self.is_constant] = columns[self.is_constant, 0]
        self.centre = np.where(reach.centres | centres_all, means, 0)
        self.remaining_means = means - self.centre
        if self.centre.any():
            columns -= self.centre[:, None]

        self.penalty_factors = np.ones(len(columns))
        if reach.scales.any():
            centred = columns
            if self.remaining_means.any():
                centred = columns - self.remaining_means[:, None]
            self.variances = np.einsum("ji,ji->j", centred, centred) / self.n
            # scikit-learn leaves a column as it is if it varies by rounding alone.
            self.is_constant |= self.variances <= (self.n * means * EPS) ** 2
            self.penalty_factors = np.where(reach.scales & ~self.is_constant, self.variances, 1)

    def after(self, rows: Array, signs: Array, fills: FillChanges | None) -> RefittedScalers:
        """The scalers once the `fills` change, and then some rows enter (+1) or leave (−1).

        The rows are in the centred columns, and have the shape (rows, columns, edits).
        """
        new_n = self.n + signs.sum()
        deviations = rows - self.remaining_means[:, None]
        sums = np.tensordot(signs, deviations, 1)
        if fills:
            filled = fills.cells.columns
            sums_from_fills = fills.cells.counts[:, None] * fills.deltas
            sums[filled] += sums_from_fills
        mean_shifts = sums / new_n
        centre_shifts = mean_shifts * self.reach.centres[:, None]
        if not self.reach.scales.any():
            return RefittedScalers(centre_shifts, None, np.ones(1, dtype=bool))

        squares = self.n * self.variances[:, None] + np.tensordot(signs, deviations * deviations, 1)
        if fills:
            fill_deviations = fills.cells.fills - self.remaining_means[filled]
            squares[filled] += sums_from_fills * (2 * fill_deviations[:, None] + fills.deltas)
        ratios, keeps_rule = self._variance_ratios(squares / new_n - mean_shifts**2)
        return RefittedScalers(centre_shifts, ratios, keeps_rule)

    def _variance_ratios(self, new_variances: Array) -> tuple[Array, Array]:
        """The factor on each column's penalty (columns, edits), and the edits for which it holds.

        It does not hold where a column turns constant or stops being so, since the scaler leaves a
        constant column unscaled.
        """
        ratios = new_variances / self.penalty_factors[:, None]
        ratios[~self.reach.scales | self.is_constant] = 1
        stays_constant = new_variances[self.reach.scales & self.is_constant] == 0
        return ratios, np.asarray((ratios > 1e-6).all(axis=0) & stays_constant.all(axis=0))

"""The statistics of each ranked row, which make up the table `Influence.rows`.

A "row" here is a row of the user's table, or a whole group of rows if groups were given. A "draw"
is one change to a row: its removal, or one of its replacements.

To add a statistic:

1. Compute it in `RowStatistics.__init__`, with one value for each row.
2. Give it a column in `RowStatistics.to_frame`.
3. List that column in `LATER_COLUMNS["rows"]` of `tables`, so that older folders still load.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.analysis.remarks import ROUNDING
from stabexp.data.table import Table
from stabexp.engine.given_sample import GivenRecords

_NOISE_MARGIN = 1.5  # a distance stands out if it is above this multiple of the noise


class NoiseFloor(NamedTuple):
    """How far the fit moves on unchanged data: with a new seed, and with the rows reordered."""

    reseeded: float
    reordered: float

    @property
    def threshold(self) -> float:
        """The distance above which a row stands out. It is 0 if the learner has no such noise."""
        return _NOISE_MARGIN * max(self.reseeded, self.reordered)

    def covers(self, distances: Array) -> Array:
        """Which distances do not stand out from the noise."""
        if self.threshold == 0:
            return np.zeros(len(distances), dtype=bool)
        return distances <= self.threshold


def noise_floor(records: GivenRecords, unit: float = 1.0) -> NoiseFloor:
    """The mean distances of the refits on unchanged data, times `unit`."""
    reseeded = _mean_or_zero([audit.reseeded[0] for audit in records.noise])
    reordered = _mean_or_zero([audit.reordered[0] for audit in records.noise])
    return NoiseFloor(unit * reseeded, unit * reordered)


def _mean_or_zero(distances: list[float]) -> float:
    worked = [distance for distance in distances if not np.isnan(distance)]
    return float(np.mean(worked)) if worked else 0.0


def by_row(values: Array, row_count: int) -> Array:
    """Reshape values of shape (rows × draws, ...) to (rows, draws, ...)."""
    draws = len(values) // max(row_count, 1)
    return values.reshape(row_count, draws, *values.shape[1:])


def mean_of_draws(values: Array, row_count: int) -> Array:
    """For each row, the mean over its draws that worked, or NaN if none did."""
    draws = by_row(values, row_count)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(draws, axis=1) / np.sum(~np.isnan(draws), axis=1))


def replacement_standard_error(distances: Array, possible_replacements: int) -> Array:
    """The standard error of each row's mean distance, from meeting only some replacements.

    `distances` has shape (rows, draws). Replacements are sampled without repetition, so the
    finite-population correction applies.
    """
    standard_error = np.asarray(pd.DataFrame(distances).sem(axis=1))
    correction = np.sqrt(1 - distances.shape[1] / possible_replacements)
    return np.asarray(standard_error * correction)


class RowStatistics:
    """Arrays with one value for each ranked row, in the order of the data."""

    def __init__(self, records: GivenRecords, table: Table, names: Array) -> None:
        job = records.job
        compared = records.moved.compared
        row_count = len(names)
        self.job = job
        self.names = names

        # Predictions go back to the target's own units. Coefficient norms stay as they were fitted.
        target_unit = table._scaling.y_spread if table._scaling else 1.0
        unit = target_unit if job.norm.kind == "predictions" else 1.0

        draw_distances = by_row(compared.distance, row_count)
        self.distance = unit * mean_of_draws(compared.distance, row_count)
        self.distance_error = unit * mean_of_draws(compared.error, row_count)
        self.failed_draws = np.isnan(draw_distances).sum(axis=1)
        self.held_out_loss = target_unit**2 * records.moved.held_out

        self.noise = noise_floor(records, unit)
        rounding = ROUNDING * (unit * job.base.space.size(job.base.point))
        self.within_solver_error = self.distance <= np.nan_to_num(self.distance_error) + rounding

        self.draws = draw_distances.shape[1]
        self.possible_replacements = len(job.y) - 1
        is_exhaustive = len(compared.distance) == row_count * self.possible_replacements
        self.has_sampled_replacements = bool(job.changes.donor_samples) and not is_exhaustive
        self.replacement_error = np.zeros(row_count)
        if self.has_sampled_replacements:
            error = replacement_standard_error(draw_distances, self.possible_replacements)
            self.replacement_error = unit * error

    def to_frame(self) -> pd.DataFrame:
        """The table `Influence.rows`."""
        ranked = self.job.ranked
        assert ranked
        ranks = pd.Series(self.distance).rank(method="first", ascending=False, na_option="bottom")
        columns = {
            "row": self.names,
            "distance": self.distance,
            "rank": ranks.astype(np.int64),
            "position": ranked.selected,
            "distance_error": self.distance_error,
            "failed": self.failed_draws,
            "reseed_noise": self.noise.reseeded,
            "reorder_noise": self.noise.reordered,
            "within_noise": self.noise.covers(self.distance) | self.within_solver_error,
            "norm": self.job.norm.name,
            "replacement_error": self.replacement_error,
            "held_out_loss": self.held_out_loss,
        }
        if ranked.groups:
            columns["size"] = np.bincount(ranked.groups.codes)[ranked.selected]
        return pd.DataFrame(columns)

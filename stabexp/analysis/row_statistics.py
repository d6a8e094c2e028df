"""The statistics of each ranked row, which make up the table `Influence.rows`.

A "row" here is a row of the user's table, or a whole group of rows if groups were given. A "draw"
is one change to a row: its removal, or one of its replacements.

To add a statistic:

1. Compute it in `RowStatistics.__init__`, with one value for each row.
2. Give it a column in `RowStatistics.to_frame`.
3. List that column in `LATER_COLUMNS["rows"]` of `tables`, so that older folders still load.
"""

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.analysis.noise import Noise
from stabexp.data.table import Table
from stabexp.engine.given_sample import GivenRecords


def by_row(values: Array, row_count: int) -> Array:
    """Reshape values of shape (rows × draws, ...) to (rows, draws, ...)."""
    draws = len(values) // max(row_count, 1)
    return values.reshape(row_count, draws, *values.shape[1:])


def mean_of_draws(values: Array, row_count: int) -> Array:
    """For each row, the mean over its draws that worked, or NaN if none did."""
    draws = by_row(values, row_count)
    if draws.shape[1] == 1:
        return draws[:, 0].astype(float)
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


def ranks(distances: Array, failed_draws: Array) -> Array:
    """The ranks, from 1. A failed refit is no small change, so the most failures come first."""
    order = np.lexsort((-np.nan_to_num(distances), -failed_draws))
    return np.argsort(order).astype(np.int64) + 1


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

        self.unit = unit
        self.monte_carlo_error = np.zeros(row_count)
        if records.pooled:
            self.monte_carlo_error = unit * records.pooled.standard_error

        self.noise = Noise.of(records, self.distance, self.distance_error, unit)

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
        columns = {
            "row": self.names,
            "distance": self.distance,
            "rank": ranks(self.distance, self.failed_draws),
            "position": ranked.selected,
            "distance_error": self.distance_error,
            "failed": self.failed_draws,
            "reseed_noise": self.noise.floor.reseeded,
            "reorder_noise": self.noise.floor.reordered,
            "within_noise": self.noise.covered & (self.failed_draws == 0),
            "norm": self.job.norm.name,
            "replacement_error": self.replacement_error,
            "held_out_loss": self.held_out_loss,
            "monte_carlo_error": self.monte_carlo_error,
        }
        if ranked.groups:
            columns["size"] = np.bincount(ranked.groups.codes)[ranked.selected]
        return pd.DataFrame(columns)

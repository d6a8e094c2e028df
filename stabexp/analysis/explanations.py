"""The table `explanations`: each training row's signed effect on a few chosen predictions."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.analysis.bag_remarks import STANDARD_ERRORS_TO_STAND_OUT
from stabexp.analysis.noise import MARGIN
from stabexp.analysis.remarks import ROUNDING, Remarks
from stabexp.analysis.row_statistics import RowStatistics, mean_of_draws
from stabexp.analysis.tables import build_table, long_table
from stabexp.analysis.terms import list_briefly, output_labels
from stabexp.data import rows
from stabexp.data.table import Table
from stabexp.engine.given_sample import GivenRecords
from stabexp.learners.columns import scores_along

ROWS_ON_EACH_SIDE = 5  # that a summary lists for a prediction, and as many against it


def explanation_table(
    records: GivenRecords,
    table: Table,
    statistics: RowStatistics,
    arbitrary: Mapping[int, Array],
    remarks: Remarks,
) -> pd.DataFrame:
    """`arbitrary` maps each change that takes rank to the directions that it leaves open."""
    job = records.job
    assert job.ranked
    points = job.ranked.explained
    if points is None:
        return build_table("explanations", [])

    draws = records.moved.explained.copy()  # (changes, points, outputs)
    for position, directions in arbitrary.items():
        draws[position, scores_along(rows.dense(points.features), directions).any(axis=1)] = np.nan
    changes = mean_of_draws(draws, len(statistics.names))
    assert records.full.predicted
    size = np.abs(np.append(records.full.predicted.outputs, job.explained_outputs)).max()
    changes[np.abs(changes) <= ROUNDING * size] = 0
    errors = records.pooled.explained_error if records.pooled else np.zeros(changes.shape)
    within_noise = _within_noise(records, statistics, changes, errors)
    _add_remarks(records, changes, within_noise, remarks)

    predictions = job.explained_outputs
    unit = 1.0
    if table._scaling:
        unit = table._scaling.y_spread
        predictions = predictions * unit + table._scaling.y_centre
    outputs = output_labels(job.learner.target.output_names(table._targets), changes.shape[2])

    def by_point(values: Array) -> Array:
        """Spread values to the shape (rows, points, outputs), and put the rows last."""
        return np.moveaxis(np.broadcast_to(values, changes.shape), 0, -1)

    return long_table(
        {"point": points.names, "output": outputs, "row": statistics.names},
        change=by_point(unit * changes),
        position=by_point(job.ranked.selected[:, None, None]),
        prediction=by_point(predictions),
        monte_carlo_error=by_point(unit * errors),
        within_noise=by_point(within_noise),
    )


def _within_noise(
    records: GivenRecords, statistics: RowStatistics, changes: Array, errors: Array
) -> Array:
    """Which changes do not stand out from the noise. A change of exactly 0 is no noise."""
    noise = STANDARD_ERRORS_TO_STAND_OUT * errors
    probes = [moves for audit in records.noise for moves in audit.explained]
    if probes:
        noise = np.fmax(noise, MARGIN * np.fmax.reduce(np.abs(probes)))
    is_small = np.abs(changes) <= noise
    if not records.pooled:  # a row whose whole refit is noise says nothing about a point either
        is_small |= statistics.noise.covered[:, None, None]
    return np.asarray(is_small & (np.abs(changes) > 0))


def _add_remarks(
    records: GivenRecords, changes: Array, within_noise: Array, remarks: Remarks
) -> None:
    job = records.job
    assert job.ranked
    assert job.ranked.explained
    names = job.ranked.explained.names

    def listed(is_chosen: Array) -> str:
        return list_briefly([str(name) for name in names[is_chosen]])

    is_unknown = np.asarray(np.isnan(changes).any(axis=(0, 2)))
    if is_unknown.any():
        remarks.caution(
            f"Some rows’ effects on the prediction for {listed(is_unknown)} are unknown, and may "
            "be the largest: without such a row, the fit fails or does not determine it."
        )
    noisy_count = within_noise.sum(axis=(0, 2))
    clear_count = (np.abs(changes) > 0).sum(axis=(0, 2)) - noisy_count
    is_noisy = noisy_count > clear_count
    if is_noisy.any():
        remarks.caution(
            f"Most rows’ effects on the prediction for {listed(is_noisy)} cannot be told from "
            "noise, and need not be small. They are marked within_noise, and are not listed."
        )


def by_prediction(explanations: pd.DataFrame) -> list[pd.DataFrame]:
    """For each point, the lines of its output. Of several outputs, that is the largest one."""
    if explanations.empty:
        return []
    # The blocks are found by position, since two points may share a name.
    row_count = explanations["position"].nunique()
    output_count = explanations["output"].nunique()
    predictions = explanations["prediction"].to_numpy()[::row_count].reshape(-1, output_count)
    blocks = output_count * np.arange(len(predictions)) + predictions.argmax(axis=1)
    return [explanations[block * row_count : (block + 1) * row_count] for block in blocks]


def strongest(lines: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows that raise one prediction most, and those that lower it most, beyond the noise."""
    clear = lines[~lines["within_noise"]]
    raising = clear[clear["change"] > 0].nlargest(ROWS_ON_EACH_SIDE, "change")
    lowering = clear[clear["change"] < 0].nsmallest(ROWS_ON_EACH_SIDE, "change")
    return raising, lowering

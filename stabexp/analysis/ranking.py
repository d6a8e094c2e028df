"""Builds the results of `influence`, `remove_one` and `replace_one` from the engine's records.

The statistics of each row are in `row_statistics`, and the cautions in `ranking_remarks`.
"""

from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.adapters import intake, settings
from stabexp.analysis import bag_remarks, bootstrap, effects, ranking_remarks
from stabexp.analysis.explanations import explanation_table
from stabexp.analysis.lost_rank import LostRank
from stabexp.analysis.noise import Noise
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Distances, Influence
from stabexp.analysis.row_statistics import RowStatistics
from stabexp.data.table import Table
from stabexp.engine.given_job import GivenJob
from stabexp.engine.given_sample import GivenRecords


def distances(records: GivenRecords, remarks: Remarks) -> Distances:
    """The result of `remove_one` or `replace_one`: one distance for each change."""
    job = records.job
    compared = records.moved.compared
    changed_rows = job.changes.at[:, 0]
    lost = LostRank.of(records)
    ranking_remarks.on_fits(records, changed_rows, lost, remarks)
    ranking_remarks.on_lost_rank(records, changed_rows, lost, [], remarks)
    bag_remarks.on_own_size(records, 1.0, remarks)
    noise = Noise.of(records, compared.distance, compared.error)
    ranking_remarks.on_noise(noise, remarks)
    for values in (compared.distance, compared.error, *compared.parts.values()):
        values.flags.writeable = False
    monte_carlo_error = None
    if records.pooled:
        monte_carlo_error = records.pooled.standard_error
        monte_carlo_error.flags.writeable = False
    return Distances(
        compared.distance,
        compared.error,
        job.norm.name,
        tuple(remarks.notes),
        compared.parts,
        monte_carlo_error,
        noise.floor.level,
        tuple(remarks.cautions),
        _fit_size(job),
    )


def _fit_size(job: GivenJob) -> float:
    """The norm of the fit on all rows, which tells rounding noise from a small distance."""
    return float(np.nan_to_num(job.base.space.size(job.base.point)))


def influence(
    records: GivenRecords, table: Table, info: dict[str, Any], remarks: Remarks
) -> Influence:
    """The result of `influence`, without the sign flips, which the workflow adds."""
    job = records.job
    assert job.ranked
    groups = job.ranked.groups
    names = storable_labels(groups.names if groups else table.row_names)[job.ranked.selected]
    statistics = RowStatistics(records, table, names)
    rows = statistics.to_frame()

    change_names = np.repeat(names, statistics.draws)
    lost = LostRank.of(records)
    ranking_remarks.on_fits(records, change_names, lost, remarks)
    ranking_remarks.on_rows(records, statistics, remarks)
    threshold = info["settings"].get("threshold")
    tables = effects.coefficient_tables(records, table, names, lost, remarks)
    changes = tables["coefficients"]
    lost_terms = changes.loc[changes["change"].isna(), "term"].unique().tolist()
    ranking_remarks.on_lost_rank(records, change_names, lost, lost_terms, remarks)
    tables |= bootstrap.prediction_tables(records, table, threshold, remarks)
    explained = explanation_table(records, table, statistics, lost.directions, remarks)
    tables["examples"] = effects.examples(job, table, rows, explained)

    info = info | {
        "norm": job.norm.name,
        "learners": {intake.name_of(job.learner.estimator): _describe_learner(job)},
        "noise": statistics.noise.recorded(),
        "fit_size": statistics.unit * _fit_size(job),
        "failed_resamples": sum(len(record.failures) for record in records.resamples),
        "notes": remarks.notes,
        "cautions": remarks.cautions,
    }
    if job.pool:
        info["pool"] = {"bags": job.pool.count, "held_fixed": job.pool.bagged.held_fixed}
    return Influence(info=info, rows=rows, explanations=explained, **tables)


def _describe_learner(job: GivenJob) -> dict[str, str | None]:
    """The learner's entry in `info["learners"]`."""
    target = job.learner.target
    is_classifier = bool(target.classes)
    return {
        "estimator": settings.describe(job.learner.estimator),
        "norm": job.norm.name,
        "norm_description": job.norm.describe(is_classifier),
        "outputs": job.output_kind if is_classifier else "predictions",
        "positive_class": str(target.classes[0][1]) if target.is_binary else None,
        "held_out_loss": job.scoring.name,
    }


def storable_labels(labels: Array) -> Array:
    """Row labels as a CSV file keeps them: whole numbers stay, and all else becomes text."""
    if labels.dtype.kind in "iu":
        return labels
    index = pd.Index(labels, tupleize_cols=False)
    if labels.dtype.kind == "M":  # dates
        index = index.astype(str)
    return np.array([str(label) for label in index])

"""From the records of one given sample to distances, or to a ranking of its rows."""

from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.adapters import intake, settings
from stabexp.analysis import bootstrap, effects
from stabexp.analysis.effects import mean_of_draws
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Distances, Influence
from stabexp.data.table import Table
from stabexp.engine.given_sample import GivenRecords

_FEW_GROUPS = 30


def _on_fits(records: GivenRecords, names: Array | None, remarks: Remarks) -> None:
    """`names` are those of the changes, where positions will not do."""
    job, compared, full = records.job, records.moved.compared, records.full
    for note in job.learner.notes:
        remarks.note(note)
    unit = "group" if job.ranked and job.ranked.groups else "row"
    at = job.changes.at[:, 0] if names is None else names
    remarks.on_failures([(f"for {unit} {at[j]}", why) for j, why in records.moved.failures.items()])
    remarks.on_warnings(records.warnings)
    if len(job.changes):
        remarks.on_norm(records.ladders[""], bool(job.learner.target.classes))
        remarks.on_distances(compared.distance, compared.error, job.base.space.size(job.base.point))
    remarks.on_constant(int(full.is_constant), 1)
    if full.interpolates and not full.is_constant and len(job.changes):
        remarks.caution(
            "The model reproduces its training targets, and the norm is taken over those rows, so "
            "a distance sees little but the changed row. To see new points too, pass "
            "them as points, or use measure."
        )
    estimator, n_iter = job.learner.estimator, settings.iterations(job.base.fit.model)
    remarks.on_audits(estimator, [(records.audit, compared.distance)])
    remarks.on_iterations(estimator, n_iter, compared.n_iter)


def _noise(records: GivenRecords) -> tuple[float, float]:
    def mean(distances: list[float]) -> float:
        worked = [distance for distance in distances if not np.isnan(distance)]
        return float(np.mean(worked)) if worked else 0.0

    return mean([r.reseeded[0] for r in records.noise]), mean(
        [r.reordered[0] for r in records.noise]
    )


def distances(records: GivenRecords, remarks: Remarks) -> Distances:
    _on_fits(records, None, remarks)
    distance, error = records.moved.compared.distance, records.moved.compared.error
    remarks.on_noise(distance, *_noise(records))
    parts = records.moved.compared.parts
    for values in (distance, error, *parts.values()):
        values.flags.writeable = False
    return Distances(distance, error, records.job.norm.name, tuple(remarks.notes), parts)


def _luck(records: GivenRecords, distance: Array, remarks: Remarks) -> Array:
    """The standard error of each mean distance, from meeting only some of the other rows."""
    each, others = records.moved.compared.distance, len(records.job.y) - 1
    if not records.job.changes.newcomers or len(each) == len(distance) * others:
        return np.zeros(len(distance))
    draws = each.reshape(len(distance), -1)
    error: Array = np.asarray(pd.DataFrame(draws).sem(axis=1)) * np.sqrt(
        1 - draws.shape[1] / others
    )
    text = f"Each row met {draws.shape[1]:,} of the {others:,} possible replacements"
    if not (known := (distance > 0) & ~np.isnan(error)).any():
        remarks.note(f"{text}, and others may give other distances.")
        return error
    share = np.median(error[known] / distance[known])
    remarks.note(
        f"{text}. That choice gives a typical distance a standard error of {share:.0%} "
        "(replacement_error), and more if a few rows are extreme. Raise draws to lower it, or "
        "remove rows instead."
    )
    return error


def names_of(given: Array) -> Array:
    """Whole numbers stay numbers. Dates, tuples and the rest become text, as a CSV keeps them."""
    if given.dtype.kind in "iu":
        return given
    index = pd.Index(given, tupleize_cols=False)
    return np.array(
        [str(name) for name in (index.astype(str) if given.dtype.kind == "M" else index)]
    )


def _rows(records: GivenRecords, table: Table, names: Array, remarks: Remarks) -> Any:
    job, compared, count = records.job, records.moved.compared, len(names)
    assert job.ranked
    # Predictions go back to the target's own units; coefficient norms stay as they were fitted.
    spread = table._scaling.y_spread if table._scaling else 1.0
    unit = spread if job.norm.kind == "predictions" else 1.0
    distance = unit * mean_of_draws(compared.distance, count)
    reseeded, reordered = (unit * noise for noise in _noise(records))
    error = unit * mean_of_draws(compared.error, count)
    imprecise = remarks.on_precision(distance, error, unit * job.base.space.size(job.base.point))
    ranks = pd.Series(distance).rank(method="first", ascending=False, na_option="bottom")
    rows = {
        "row": names,
        "distance": distance,
        "rank": ranks.astype(np.int64),
        "position": job.ranked.shown,
        "distance_error": error,
        "failed": np.isnan(compared.distance)
        .reshape(count, len(job.changes) // max(count, 1))
        .sum(axis=1),
        "reseed_noise": reseeded,
        "reorder_noise": reordered,
        "within_noise": remarks.on_noise(distance, reseeded, reordered) | imprecise,
        "norm": job.norm.name,
        "replacement_error": unit * _luck(records, distance / unit, remarks),
        "held_out_loss": spread**2 * records.moved.held_out,
    }
    if groups := job.ranked.groups:
        rows["size"] = np.bincount(groups.codes)[job.ranked.shown]
    return pd.DataFrame(rows)


def influence(
    records: GivenRecords, table: Table, info: dict[str, Any], remarks: Remarks
) -> Influence:
    job = records.job
    assert job.ranked
    is_classifier, groups = bool(job.learner.target.classes), job.ranked.groups
    names = names_of(groups.names if groups else table.row_names)[job.ranked.shown]
    _on_fits(records, np.repeat(names, len(job.changes) // max(len(names), 1)), remarks)
    if groups and len(groups.names) < _FEW_GROUPS:
        remarks.caution(
            f"With only {len(groups.names)} groups, clustered standard errors and the bootstrap "
            "tend to understate the uncertainty."
        )
    rows = _rows(records, table, names, remarks)
    tables = effects.on_coefficients(records, table, names, remarks)
    tables |= bootstrap.on_predictions(records, table, info["settings"].get("threshold"), remarks)
    learner = {
        "estimator": settings.describe(job.learner.estimator),
        "norm": job.norm.name,
        "norm_description": job.norm.describe(is_classifier),
        "outputs": job.output_kind if is_classifier else "predictions",
        "positive_class": str(job.learner.target.classes[0][1])
        if job.learner.target.is_binary
        else None,
        "held_out_loss": job.scoring.name,
    }
    info = info | {
        "norm": job.norm.name,
        "learners": {intake.name_of(job.learner.estimator): learner},
        "notes": remarks.notes,
        "cautions": remarks.cautions,
    }
    return Influence(info=info, rows=rows, examples=effects.examples(job, table, rows), **tables)

"""From the records of one given sample to distances, or to a ranking of its rows."""

from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.adapters import intake, settings
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Distances, Influence
from stabexp.data.table import Table
from stabexp.engine.given_sample import GivenRecords, Predicted

INTERCEPT = "(intercept)"


def _on_fits(records: GivenRecords, names: Array | None, remarks: Remarks) -> None:
    job, compared, full = records.job, records.moved.compared, records.full
    remarks.note(records.ladders[""].note(bool(job.learner.target.classes)))
    at = job.changes.at[:, 0] if names is None else names[job.changes.at[:, 0]]
    remarks.on_failures([(f"for row {at[j]}", why) for j, why in records.moved.failures.items()])
    remarks.on_warnings(records.warnings)
    remarks.on_distances(compared.distance, compared.error)
    remarks.on_constant(int(full.is_constant), 1)
    if full.interpolates and not full.is_constant:
        remarks.caution(
            "The model reproduces its training targets, and the norm is taken over those rows, so "
            "a distance sees little but the changed row. To see new points too, use measure."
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


def _mean_of_draws(values: Array, count: int) -> Array:
    """For each row, the mean over the draws that worked."""
    draws = values.reshape(count, -1, *values.shape[1:])
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(draws, axis=1) / np.sum(~np.isnan(draws), axis=1))


def _names(given: Array) -> Array:
    """Whole numbers stay numbers. Dates, tuples and the rest become text, as a CSV keeps them."""
    if given.dtype.kind in "iu":
        return given
    index = pd.Index(given, tupleize_cols=False)
    return np.array(
        [str(name) for name in (index.astype(str) if given.dtype.kind == "M" else index)]
    )


def influence(
    records: GivenRecords, table: Table, info: dict[str, Any], remarks: Remarks
) -> Influence:
    job, compared = records.job, records.moved.compared
    target, count = job.learner.target, len(job.shown)
    names = _names(table.row_names)
    _on_fits(records, names, remarks)
    names, outputs = names[job.shown], target.output_names(table._targets)
    # Predictions go back to the target's own units; coefficient norms stay as they were fitted.
    unit = table._scaling.y_spread if table._scaling and job.norm.kind == "predictions" else 1.0
    distance = unit * _mean_of_draws(compared.distance, count)
    reseeded, reordered = (unit * noise for noise in _noise(records))
    rows = {
        "row": names,
        "distance": distance,
        "rank": pd.Series(distance).rank(method="first", ascending=False, na_option="bottom"),
        "position": job.shown,
        "distance_error": unit * _mean_of_draws(compared.error, count),
        "failed": np.isnan(compared.distance).reshape(count, -1).sum(axis=1),
        "reseed_noise": reseeded,
        "reorder_noise": reordered,
        "within_noise": remarks.on_noise(distance, reseeded, reordered),
        "norm": job.norm.name,
    }
    coefficients = _coefficients(records, table, names, outputs)
    for reason in records.ladders["coefficients"].reasons:
        remarks.note(f"There are no effects on coefficients: {reason}.")
    predictions = _predictions(records, table, names, outputs, remarks)
    learner = {
        "estimator": settings.describe(job.learner.estimator),
        "norm": job.norm.name,
        "norm_description": job.norm.describe(bool(target.classes)),
        "outputs": job.output_kind if target.classes else "predictions",
    }
    info = info | {
        "norm": job.norm.name,
        "learners": {intake.name_of(job.learner.estimator): learner},
        "notes": remarks.notes,
        "cautions": remarks.cautions,
    }
    ranked = pd.DataFrame(rows).astype({"rank": np.int64})
    return Influence(info=info, rows=ranked, coefficients=coefficients, predictions=predictions)


def _long(names: Array, *axes: tuple[str, list[str]], **values: Array) -> Any:
    """One line for each row and each entry of the other axes."""
    levels = [names, *(np.array(labels, dtype=object) for _, labels in axes)]
    grid = np.indices([len(level) for level in levels]).reshape(len(levels), -1)
    columns = ["row", *(name for name, _ in axes)]
    keys = {name: level[at] for name, level, at in zip(columns, levels, grid, strict=True)}
    return pd.DataFrame(keys | {name: value.ravel() for name, value in values.items()})


def _fitting(outputs: list[str], count: int) -> list[str]:
    # One-against-one scores, for example, are not one for each class.
    return outputs if len(outputs) == count else [f"score {j}" for j in range(count)]


def _coefficients(records: GivenRecords, table: Table, names: Array, outputs: list[str]) -> Any:
    if not records.job.follows_coefficients:
        return _long(names[:0], ("output", []), ("term", []), change=np.empty(0))
    terms = records.job.affine[0].design.terms
    moves = _mean_of_draws(records.moved.coefficients, len(names))
    moves = moves.reshape(len(names), -1, len(terms) + 1)
    if table._scaling:
        terms, moves = list(table._scaling.terms), table._scaling.own_units(moves)
    worked = ~np.isnan(moves).any(axis=(1, 2))
    terms, moves = [INTERCEPT, *terms], np.roll(moves[worked], 1, axis=-1)
    if not moves[..., 0].any():  # the model has no intercept
        terms, moves = terms[1:], moves[..., 1:]
    axes = ("output", _fitting(outputs, moves.shape[1])), ("term", terms)
    return _long(names[worked], *axes, change=moves)


def _predictions(
    records: GivenRecords, table: Table, names: Array, outputs: list[str], remarks: Remarks
) -> Any:
    failures = [(f"resample {k}", why) for r in records.resamples for k, why in r.failures.items()]
    remarks.on_failures(failures, "fits on resamples")
    full, worked = (
        records.full.predicted,
        [r for r in records.resamples if isinstance(r, Predicted)],
    )
    assert full
    values = np.full((3, *full.outputs.shape), np.nan)
    values[0], flips = full.outputs, np.full(len(names), np.nan)
    if worked:
        values[1:] = np.quantile([r.outputs for r in worked], [0.025, 0.975], axis=0)
        if full.labels is not None:
            flips = (np.array([r.labels for r in worked]) != full.labels).any(axis=2).mean(axis=0)
    if table._scaling:
        values = values * table._scaling.y_spread + table._scaling.y_centre
    columns = dict(zip(("prediction", "low", "high"), values, strict=True))
    axis = "output", _fitting(outputs, values.shape[2])
    return _long(names, axis, **columns, flip_rate=np.repeat(flips, values.shape[2]))

"""From the records of one given sample to distances, or to a ranking of its rows."""

from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Distances, Influence
from stabexp.data.table import Table
from stabexp.engine.single import SingleRecords
from stabexp.learners import intake, settings

INTERCEPT = "(intercept)"


def _on_fits(records: SingleRecords, names: Array | None, remarks: Remarks) -> None:
    job, compared = records.job, records.compared
    estimator, distance = job.learner.estimator, compared["distance"]
    remarks.note(records.ladder.note(bool(job.learner.task.classes)))
    at = job.changes.at if names is None else names[job.changes.at]
    remarks.on_failures([(f"for row {at[k]}", message) for k, message in compared["failures"]])
    remarks.on_warnings(records.warnings)
    remarks.on_distances(distance, compared["error"])
    remarks.on_constant(int(records.full["constant"]), 1)
    if records.full["interpolates"] and not records.full["constant"]:
        remarks.caution(
            "The model reproduces its training targets, and the norm is taken over those rows, so "
            "a distance sees little but the changed row. To see new points too, use measure."
        )
    remarks.on_repeats(records.audit["repeated"])
    tight = zip(records.picks, records.audit["tightened"], strict=False)
    remarks.on_tolerance(estimator, [(distance[k], d, np.nanmax(distance)) for k, d in tight])
    remarks.on_iterations(estimator, records.full["n_iter"], compared["n_iter"])


def _noise(records: SingleRecords) -> tuple[float, float]:
    def mean(name: str) -> float:
        values = [r[name] for r in records.noise if not np.isnan(r[name])]
        return float(np.mean(values)) if values else 0.0

    return mean("reseeded"), mean("reordered")


def distances(records: SingleRecords, remarks: Remarks) -> Distances:
    _on_fits(records, None, remarks)
    distance, error = records.compared["distance"], records.compared["error"]
    remarks.on_noise(distance, *_noise(records))
    distance.flags.writeable = error.flags.writeable = False
    return Distances(distance, error, records.job.norm.name, tuple(remarks.notes))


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
    records: SingleRecords, table: Table, info: dict[str, Any], remarks: Remarks
) -> Influence:
    job, compared = records.job, records.compared
    task, count = job.learner.task, len(job.shown)
    names = _names(table.row_names)
    _on_fits(records, names, remarks)
    names, outputs = names[job.shown], task.output_names(table._targets)
    # Predictions go back to the target's own units; coefficient norms stay as they were fitted.
    unit = table._scaling.y_spread if table._scaling and job.norm.kind == "predictions" else 1.0
    distance = unit * _mean_of_draws(compared["distance"], count)
    reseeded, reordered = (unit * noise for noise in _noise(records))
    rows = {
        "row": names,
        "distance": distance,
        "rank": pd.Series(distance).rank(method="first", ascending=False, na_option="bottom"),
        "position": job.shown,
        "distance_error": unit * _mean_of_draws(compared["error"], count),
        "failed": np.isnan(compared["distance"]).reshape(count, -1).sum(axis=1),
        "reseed_noise": reseeded,
        "reorder_noise": reordered,
        "within_noise": remarks.on_noise(distance, reseeded, reordered),
        "norm": job.norm.name,
    }
    coefficients = _coefficients(records, table, names, outputs)
    if records.no_coefficients:
        remarks.note(f"There are no effects on coefficients: {records.no_coefficients}.")
    predictions = _predictions(records, table, names, outputs, remarks)
    learner = {
        "estimator": settings.describe(job.learner.estimator),
        "norm": job.norm.name,
        "norm_description": job.norm.describe(bool(task.classes)),
        "outputs": records.full["kind"] if task.classes else "predictions",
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


def _coefficients(records: SingleRecords, table: Table, names: Array, outputs: list[str]) -> Any:
    if not records.job.coefficients:
        return _long(names[:0], ("output", []), ("term", []), change=np.empty(0))
    terms = records.full["terms"]
    moves = _mean_of_draws(records.compared["moves"], len(names))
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
    records: SingleRecords, table: Table, names: Array, outputs: list[str], remarks: Remarks
) -> Any:
    failures = [(f"resample {k}", why) for r in records.resamples for k, why in r["failures"]]
    remarks.on_failures(failures, "fits on resamples")
    full, worked = records.full, [r for r in records.resamples if not r["failures"]]
    values = np.full((3, *full["outputs"].shape), np.nan)
    values[0], flips = full["outputs"], np.full(len(names), np.nan)
    if worked:
        values[1:] = np.quantile([r["outputs"] for r in worked], [0.025, 0.975], axis=0)
        if full["labels"] is not None:
            flips = np.mean([(r["labels"] != full["labels"]).any(axis=1) for r in worked], axis=0)
    if table._scaling:
        values = values * table._scaling.y_spread + table._scaling.y_centre
    columns = dict(zip(("prediction", "low", "high"), values, strict=True))
    axis = "output", _fitting(outputs, values.shape[2])
    return _long(names, axis, **columns, flip_rate=np.repeat(flips, values.shape[2]))

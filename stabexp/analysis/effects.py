"""Beside a ranking: what each row does to the coefficients, and how its prediction varies."""

from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.analysis.remarks import Remarks
from stabexp.data.table import Table
from stabexp.engine.given_sample import GivenJob, GivenRecords, Predicted

INTERCEPT = "(intercept)"


def mean_of_draws(values: Array, count: int) -> Array:
    """For each row, the mean over the draws that worked."""
    draws = values.reshape(count, -1, *values.shape[1:])
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(draws, axis=1) / np.sum(~np.isnan(draws), axis=1))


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


def on_coefficients(records: GivenRecords, table: Table, names: Array, outputs: list[str]) -> Any:
    if not records.job.follows_coefficients:
        return _long(names[:0], ("output", []), ("term", []), change=np.empty(0))
    terms = records.job.affine[0].design.terms
    moves = mean_of_draws(records.moved.coefficients, len(names))
    moves = moves.reshape(len(names), -1, len(terms) + 1)
    if table._scaling:
        terms, moves = list(table._scaling.terms), table._scaling.own_units(moves)
    worked = ~np.isnan(moves).any(axis=(1, 2))
    terms, moves = [INTERCEPT, *terms], np.roll(moves[worked], 1, axis=-1)
    if not moves[..., 0].any():  # the model has no intercept
        terms, moves = terms[1:], moves[..., 1:]
    kept = [j for j, term in enumerate(terms) if term not in records.job.learner.terms_left_out]
    terms, moves = [terms[j] for j in kept], moves[..., kept]
    axes = ("output", _fitting(outputs, moves.shape[1])), ("term", terms)
    return _long(names[worked], *axes, change=moves)


def on_predictions(
    records: GivenRecords,
    table: Table,
    names: Array,
    outputs: list[str],
    threshold: float | None,
    remarks: Remarks,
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
            flips = _flips(full, worked, threshold)
            if threshold is None and has_one_probability(records.job):
                _on_rare_outcome(
                    records.job.learner.target.encode(table.y).mean(), full, worked, remarks
                )
    if table._scaling:
        values = values * table._scaling.y_spread + table._scaling.y_centre
    columns = dict(zip(("prediction", "low", "high"), values, strict=True))
    axis = "output", _fitting(outputs, values.shape[2])
    return _long(names, axis, **columns, flip_rate=np.repeat(flips, values.shape[2]))


def has_one_probability(job: GivenJob) -> bool:
    return job.learner.target.is_binary and job.output_kind == "probabilities"


def _flips(full: Predicted, refits: list[Predicted], threshold: float | None) -> Array:
    """For each row, the share of refits that give another label than the full fit."""
    labels = np.array(
        [r.labels if threshold is None else r.outputs > threshold for r in (full, *refits)]
    )
    return np.asarray((labels[1:] != labels[0]).any(axis=2).mean(axis=0))


def _on_rare_outcome(
    rate: float, full: Predicted, refits: list[Predicted], remarks: Remarks
) -> None:
    if not 0.2 <= rate <= 0.8:
        own, at_rate = (_flips(full, refits, threshold).mean() for threshold in (None, rate))
        remarks.caution(
            "One class is rare, so few rows come near the model's own threshold, usually 0.5: "
            f"there {100 * own:.2g}% of the labels change under resampling. At a threshold of "
            f"{rate:.2g}, the outcome's own rate, {100 * at_rate:.2g}% do. Pass the threshold that "
            "you decide at."
        )

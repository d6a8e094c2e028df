"""How each prediction varies when the model is fitted again on resamples."""

from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.tables import long_table, study_table
from stabexp.analysis.terms import fitting
from stabexp.data.table import Table
from stabexp.engine.given_job import GivenJob, Predicted
from stabexp.engine.given_sample import GivenRecords

_DOTS, _DOT_RESAMPLES, _CURVES, _BINS = 300, 20, 50, 10  # what the instability plots keep


def has_one_probability(job: GivenJob) -> bool:
    return job.learner.target.is_binary and job.output_kind == "probabilities"


def on_predictions(
    records: GivenRecords, table: Table, threshold: float | None, remarks: Remarks
) -> dict[str, Any]:
    """The tables `predictions` and `instability`."""
    failures = [(f"resample {k}", why) for r in records.resamples for k, why in r.failures.items()]
    remarks.on_failures(failures, "fits on resamples")
    if failures:
        remarks.note(
            "The resamples that fail are often the extreme ones, so the spread may be larger."
        )
    job, full = records.job, records.full.predicted
    assert full
    assert job.ranked
    worked = [r for r in records.resamples if isinstance(r, Predicted)]
    outputs = np.array([r.outputs for r in (full, *worked)])
    if table._scaling:
        outputs = outputs * table._scaling.y_spread + table._scaling.y_centre
    low, high, mape = np.full((3, *full.outputs.shape), np.nan)
    flips, plots = np.full(len(full.outputs), np.nan), []
    if worked:
        low, high = np.quantile(outputs[1:], [0.025, 0.975], axis=0)
        mape = np.abs(outputs[1:] - outputs[0]).mean(axis=0)
        if full.labels is not None:
            flips = _flips(full, worked, threshold)
            if threshold is None and has_one_probability(job):
                _on_rare_outcome(job.learner.target.encode(table.y).mean(), full, worked, remarks)
        if outputs.shape[2] == 1 and job.output_kind != "labels":
            plots = _plots(job, outputs[..., 0])
    names = fitting(job.learner.target.output_names(table._targets), outputs.shape[2])
    predictions = long_table(
        {"row": job.ranked.point_names, "output": names},
        prediction=outputs[0],
        low=low,
        high=high,
        flip_rate=np.repeat(flips, outputs.shape[2]),
        mape=mape,
    )
    return {"predictions": predictions, "instability": study_table("instability", plots)}


def _plots(job: GivenJob, outputs: Array) -> list[dict[str, Any]]:
    """The first row of `outputs` is the full fit's, which counts as resample −1."""
    assert job.ranked
    order = np.argsort(outputs[0], kind="stable")
    dots = order[np.unique(np.linspace(0, len(order) - 1, _DOTS).round().astype(int))]
    plots = [
        {"plot": "prediction", "resample": k, "x": outputs[0, dots], "y": own[dots]}
        for k, own in enumerate(outputs[1 : _DOT_RESAMPLES + 1])
    ]
    if (at := job.ranked.point_rows) is None or not has_one_probability(job) or len(at) < 2 * _BINS:
        return plots
    events = job.learner.target.encode(job.y[at])[:, 0]
    weights = np.ones(len(at)) if job.learner.weights is None else job.learner.weights[at]
    thresholds = np.linspace(0, min(np.quantile(outputs[0], 0.99), 0.95), 21)[1:]

    def net_benefit(risks: Array) -> Array:
        treated, odds = risks > thresholds[:, None], thresholds / (1 - thresholds)
        return np.asarray(
            (treated @ (weights * events) - odds * (treated @ (weights * (1 - events))))
            / weights.sum()
        )

    plots.append(
        {"plot": "treat_all", "resample": -1, "x": thresholds, "y": net_benefit(np.ones(len(at)))}
    )
    for k, risks in enumerate(outputs[: _CURVES + 1], -1):
        # Equal risks share a bin, so that the order of the rows cannot shape the curve.
        bins = np.searchsorted(np.quantile(risks, np.arange(1, _BINS) / _BINS), risks)
        mass, predicted, observed = (np.bincount(bins, weights * v) for v in (1, risks, events))
        x, y = predicted[mass > 0] / mass[mass > 0], observed[mass > 0] / mass[mass > 0]
        plots.append({"plot": "calibration", "resample": k, "x": x, "y": y})
        plots.append(
            {"plot": "net_benefit", "resample": k, "x": thresholds, "y": net_benefit(risks)}
        )
    return plots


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

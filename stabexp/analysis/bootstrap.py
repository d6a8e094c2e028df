"""How each prediction varies when the model is fitted again on bootstrap resamples."""

import numpy as np
import pandas as pd
from scipy import stats

from stabexp._types import Array
from stabexp.adapters import folds
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.tables import Row, build_table, long_table
from stabexp.analysis.terms import output_labels
from stabexp.data.table import Table
from stabexp.engine.given_job import GivenJob, Predicted
from stabexp.engine.given_sample import GivenRecords

PERCENTILE_LIMITS = [0.025, 0.975]
_BALANCED_RATES = (0.2, 0.8)  # outside this range, one of two classes counts as rare
LEAST_SHARE_WORKED = 0.5  # with no more resamples than this, those that worked say nothing
_FALSE_ALARM_RATE = 0.001  # of blaming any row for resamples that fail at random

# What the table `instability` keeps for its plots.
_FULL_FIT = -1  # the number that the fit on all rows has among the resamples
_SCATTER_POINTS = 300
_SCATTER_RESAMPLES = 20
_CURVE_RESAMPLES = 50
_CALIBRATION_BINS = 10
_FEWEST_CURVE_POINTS = 2 * _CALIBRATION_BINS
_DECISION_THRESHOLDS = 20


def has_one_probability(job: GivenJob) -> bool:
    """Whether the model's output is the probability of one of two classes."""
    return job.learner.target.is_binary and job.output_kind == "probabilities"


def prediction_tables(
    records: GivenRecords, table: Table, threshold: float | None, remarks: Remarks
) -> dict[str, pd.DataFrame]:
    """The tables `predictions` and `instability`.

    A label is positive if its probability is at least `threshold`, as in scikit-learn's
    `FixedThresholdClassifier`. With None, the labels are the model's own.
    """
    _on_failed_resamples(records, remarks)
    _on_copies_across_splits(records, remarks)
    _on_clusters(records, remarks)
    job = records.job
    full_fit = records.full.predicted
    assert full_fit
    assert job.ranked
    refits = [record for record in records.resamples if isinstance(record, Predicted)]
    # Shape (1 + refits, points, outputs), with the full fit first.
    outputs = np.array([fit.outputs for fit in (full_fit, *refits)])
    if table._scaling:
        outputs = outputs * table._scaling.y_spread + table._scaling.y_centre
    _, point_count, output_count = outputs.shape

    low, high, mean_absolute_change = np.full((3, point_count, output_count), np.nan)
    flip_rates = np.full(point_count, np.nan)
    plots = []
    if len(refits) > LEAST_SHARE_WORKED * len(records.resamples):
        low, high = np.quantile(outputs[1:], PERCENTILE_LIMITS, axis=0)
        mean_absolute_change = np.abs(outputs[1:] - outputs[0]).mean(axis=0)
        if full_fit.labels is not None:
            flip_rates = _flip_rates(full_fit, refits, threshold)
            if threshold is None and has_one_probability(job):
                outcome_rate = job.learner.target.encode(table.y).mean()
                _on_rare_outcome(outcome_rate, full_fit, refits, remarks)
        if output_count == 1 and job.output_kind != "labels":
            plots = _scatter_plot(outputs[..., 0]) + _probability_curves(job, outputs[..., 0])
        for values in (low, high, mean_absolute_change, flip_rates):
            values[_rows_that_fits_need(records)] = np.nan

    output_names = output_labels(job.learner.target.output_names(table._targets), output_count)
    predictions = long_table(
        {"row": job.ranked.point_names, "output": output_names},
        prediction=outputs[0],
        low=low,
        high=high,
        flip_rate=np.repeat(flip_rates, output_count),
        mape=mean_absolute_change,
    )
    return {"predictions": predictions, "instability": build_table("instability", plots)}


def _flip_rates(full_fit: Predicted, refits: list[Predicted], threshold: float | None) -> Array:
    """For each point, the share of refits that give another label than the full fit."""
    fits = [full_fit, *refits]
    if threshold is None:
        labels = np.array([fit.labels for fit in fits])
    else:
        labels = np.array([fit.outputs >= threshold for fit in fits])
    flipped = (labels[1:] != labels[0]).any(axis=2)
    return np.asarray(flipped.mean(axis=0))


def _on_clusters(records: GivenRecords, remarks: Remarks) -> None:
    ranked = records.job.ranked
    if records.resamples and ranked and ranked.clusters is not ranked.groups:
        remarks.note("The bootstrap draws whole clusters.")


def _on_failed_resamples(records: GivenRecords, remarks: Remarks) -> None:
    failures = []
    for record in records.resamples:
        failures += [(f"resample {number}", why) for number, why in record.failures.items()]
    remarks.on_failures(failures, "fits on resamples")
    if failures:
        remarks.note(
            "The resamples that fail are often the extreme ones, so the spread may be larger. "
            "It is left blank for a row whose absence goes with the failures, and for all rows "
            "unless most resamples worked."
        )


def _rows_that_fits_need(records: GivenRecords) -> Array:
    """The points that the failed resamples lack more often than chance allows.

    The resamples that worked have mostly seen such a row, so they make its prediction look steady.
    """
    job = records.job
    assert job.ranked
    has_failed = np.array([bool(record.failures) for record in records.resamples])
    if job.ranked.point_rows is None or not has_failed.any():
        return np.arange(0)
    lacks = np.ones((len(has_failed), len(job.y)), dtype=bool)  # (resamples, rows)
    for number in range(len(has_failed)):
        lacks[number, job.draw_resample(number).at[0]] = False
    # Fisher's exact test for each row, one-sided, with Bonferroni's correction.
    failed_without = lacks[has_failed].sum(axis=0)
    p_values = stats.hypergeom.sf(
        failed_without - 1, len(lacks), lacks.sum(axis=0), has_failed.sum()
    )
    return np.flatnonzero(p_values[job.ranked.point_rows] < _FALSE_ALARM_RATE / len(job.y))


def _on_copies_across_splits(records: GivenRecords, remarks: Remarks) -> None:
    """Say what becomes of the copies of a row if the learner holds back rows to tune itself."""
    if not records.resamples:
        return
    splits = folds.validation_splits(records.job.learner.estimator, len(records.job.y))
    if splits.adjustable:
        names = ", ".join(splits.adjustable)
        remarks.note(f"In a resample, the copies of a row are kept in one fold ({names}).")
    for name, unsupported in splits.fixed.items():
        remarks.caution(
            f"The learner tunes itself on held-back rows ({name}), and a resample repeats rows. "
            "Copies land on both sides of that split, which favours settings that memorise, so "
            f"the predictions may vary more than on new data: {unsupported.reason}."
        )


def _on_rare_outcome(
    outcome_rate: float, full_fit: Predicted, refits: list[Predicted], remarks: Remarks
) -> None:
    """Caution that labels look stable only because few probabilities come near 0.5."""
    lowest, highest = _BALANCED_RATES
    if lowest <= outcome_rate <= highest:
        return
    flips_by_default = _flip_rates(full_fit, refits, None).mean()
    flips_at_rate = _flip_rates(full_fit, refits, outcome_rate).mean()
    remarks.caution(
        "One class is rare, so few rows come near the model's own threshold, usually 0.5: there "
        f"{100 * flips_by_default:.2g}% of the labels change under resampling. At a threshold of "
        f"{outcome_rate:.2g}, the outcome's own rate, {100 * flips_at_rate:.2g}% do. Pass the "
        "threshold that you decide at."
    )


def _plot(name: str, resample: int, x: Array, y: Array) -> Row:
    return {"plot": name, "resample": resample, "x": x, "y": y}


def _scatter_plot(outputs: Array) -> list[Row]:
    """The refits' predictions against the full fit's, at points that are evenly spaced in rank.

    `outputs` has shape (1 + refits, points), with the full fit first.
    """
    order = np.argsort(outputs[0], kind="stable")
    ranks = np.linspace(0, len(order) - 1, _SCATTER_POINTS).round().astype(int)
    points = order[np.unique(ranks)]
    return [
        _plot("prediction", resample, outputs[0, points], refit[points])
        for resample, refit in enumerate(outputs[1 : _SCATTER_RESAMPLES + 1])
    ]


def _probability_curves(job: GivenJob, probabilities: Array) -> list[Row]:
    """The calibration and decision curves of each fit, for enough points with known outcomes.

    `probabilities` has shape (1 + refits, points), with the full fit first.
    """
    assert job.ranked
    positions = job.ranked.point_rows
    if positions is None or not has_one_probability(job) or len(positions) < _FEWEST_CURVE_POINTS:
        return []
    outcomes = job.learner.target.encode(job.y[positions])[:, 0]
    weights = np.ones(len(positions))
    if job.learner.weights is not None:
        weights = job.learner.weights[positions]
    # Beyond this threshold almost no row is treated, or the odds explode.
    largest_threshold = min(np.quantile(probabilities[0], 0.99), 0.95)
    thresholds = np.linspace(0, largest_threshold, _DECISION_THRESHOLDS + 1)[1:]

    treat_all = _net_benefit(np.ones(len(positions)), outcomes, weights, thresholds)
    plots = [_plot("treat_all", _FULL_FIT, thresholds, treat_all)]
    for resample, predicted in enumerate(probabilities[: _CURVE_RESAMPLES + 1], start=_FULL_FIT):
        plots.append(_plot("calibration", resample, *_calibration(predicted, outcomes, weights)))
        benefit = _net_benefit(predicted, outcomes, weights, thresholds)
        plots.append(_plot("net_benefit", resample, thresholds, benefit))
    return plots


def _calibration(predicted: Array, outcomes: Array, weights: Array) -> tuple[Array, Array]:
    """The mean predicted probability and the observed rate, in each quantile bin that has rows."""
    # Equal probabilities share a bin, so that the order of the rows cannot shape the curve.
    edges = np.quantile(predicted, np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS)
    bins = np.searchsorted(edges, predicted)
    bin_weights = np.bincount(bins, weights)
    has_rows = bin_weights > 0

    def bin_means(values: Array) -> Array:
        return np.asarray(np.bincount(bins, weights * values)[has_rows] / bin_weights[has_rows])

    return bin_means(predicted), bin_means(outcomes)


def _net_benefit(predicted: Array, outcomes: Array, weights: Array, thresholds: Array) -> Array:
    """At each threshold: the true positives less the false positives times the odds, per row."""
    treated = predicted >= thresholds[:, None]
    true_positives = treated @ (weights * outcomes)
    false_positives = treated @ (weights * (1 - outcomes))
    odds = thresholds / (1 - thresholds)
    return np.asarray((true_positives - odds * false_positives) / weights.sum())

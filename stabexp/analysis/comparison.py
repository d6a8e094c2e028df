"""Each learner's accuracy beside how much its predictions change from one training to the next."""

import numpy as np

from stabexp._types import Array
from stabexp.analysis import intervals
from stabexp.analysis.draws import Draws
from stabexp.analysis.intervals import Interval
from stabexp.analysis.tables import Row

# The power of the target's unit in which a loss is measured. Other losses have no unit.
UNIT_POWERS = {"squared": 2, "absolute": 1}


def comparison_row(draws: Draws) -> Row:
    """A row of `comparison`, in the target's own units even if the table was standardized."""
    cell = draws.cell
    is_classifier = bool(cell.learner.target.classes)
    unit = cell.source.target_unit
    distance = np.nanmean(draws.distance) if draws.has_distances else np.nan
    if cell.norm.kind == "predictions":
        distance = distance * unit
    row: Row = {
        **_held_out_risk(draws).columns("held_out_risk"),
        **_brier_score(draws).columns("brier"),
        "loss": cell.scoring.name,
        "outputs": cell.outputs if is_classifier else "predictions",
        "distance": distance,
        "failed_trials": draws.failed_trials,
    }

    # Each trial is in one pair only, so that the pairs are independent.
    predictions = [trial.watched for trial in draws.trials if trial.watched]
    pairs = list(zip(predictions[::2], predictions[1::2], strict=False))
    if not pairs:
        return row
    # Shape (pairs, points), with NaN at a point that either fit was trained on.
    moves = np.array([np.linalg.norm(a.outputs - b.outputs, axis=1) for a, b in pairs])
    row |= _mean_over_pairs_and_points(moves * unit).columns("instability")
    if is_classifier:
        changed = np.array([np.any(a.labels != b.labels, axis=1) for a, b in pairs])
        gaps = 0 * moves  # NaN where `moves` is NaN, and otherwise 0
        share = _mean_over_pairs_and_points(changed + gaps)
        row |= Interval(*np.minimum(share, 1)).columns("label_change")
    return row


def _held_out_risk(draws: Draws) -> Interval:
    # All trials share their test points and held-out rows, so these errors do not average out.
    shared_error = np.mean([t.risks.error + t.risks.held_out_error for t in draws.trials])
    risks = draws.held_out_risk[~np.isnan(draws.held_out_risk)]
    risk = intervals.mean_interval(risks).widened(intervals.Z * shared_error)
    power = UNIT_POWERS.get(draws.cell.scoring.name, 0)
    return Interval(*np.multiply(risk, draws.cell.source.target_unit**power))


def _brier_score(draws: Draws) -> Interval:
    scores = np.array([trial.risks.brier for trial in draws.trials])
    shared_error = np.mean([trial.risks.brier_error for trial in draws.trials])
    score = intervals.mean_interval(scores[~np.isnan(scores)])
    return score.widened(intervals.Z * shared_error).at_least(0)


def _mean_over_pairs_and_points(values: Array) -> Interval:
    """The mean of an array of shape (pairs, points) that may hold NaN.

    All pairs share the points, so the error from the choice of points is added.
    """
    point_means = _means_without_nan(values, axis=0)
    point_error = point_means.std() / np.sqrt(len(point_means)) if len(point_means) else 0.0
    mean = intervals.mean_interval(_means_without_nan(values, axis=1))
    return mean.widened(intervals.Z * point_error).at_least(0)


def _means_without_nan(values: Array, axis: int) -> Array:
    """Means along an axis that skip NaN. A slice with no number is left out."""
    counts = (~np.isnan(values)).sum(axis=axis)
    return np.asarray(np.nansum(values, axis=axis)[counts > 0] / counts[counts > 0])

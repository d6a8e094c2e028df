"""Each learner's accuracy beside how much its predictions change from one training to the next."""

from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.analysis import intervals
from stabexp.analysis.draws import Draws
from stabexp.analysis.intervals import Interval


def line(draws: Draws) -> dict[str, Any]:
    """In the target's own units, also where the table was standardized."""
    cell, known = draws.cell, ~np.isnan(draws.held_out_risk)
    shared = np.mean([trial.risks.error + trial.risks.held_out_error for trial in draws.trials])
    risk = intervals.mean_interval(draws.held_out_risk[known]).widened(intervals.Z * shared)
    is_classifier, unit = bool(cell.learner.target.classes), cell.source.target_unit
    power = {"squared": 2, "absolute": 1}.get(cell.scoring.name, 0)
    distance = np.nan if np.isnan(draws.distance).all() else np.nanmean(draws.distance)
    found = Interval(*np.multiply(risk, unit**power)).columns("held_out_risk") | {
        "loss": cell.scoring.name,
        "outputs": cell.outputs if is_classifier else "predictions",
        "distance": distance * (unit if cell.norm.kind == "predictions" else 1),
    }
    # Each trial is in one pair only, so that the pairs are independent.
    seen = [trial.watched for trial in draws.trials if trial.watched]
    pairs = list(zip(seen[::2], seen[1::2], strict=False))
    if not pairs:
        return found
    moves = np.array([np.linalg.norm(a.outputs - b.outputs, axis=1) for a, b in pairs])
    found |= _mean(moves * unit).columns("instability")
    if is_classifier:
        changed = np.array([np.any(a.labels != b.labels, axis=1) for a, b in pairs])
        found |= Interval(*np.minimum(_mean(changed + 0 * moves), 1)).columns("label_change")
    return found


def _mean(values: Array) -> Interval:
    """Of an array of pairs × points with gaps. All pairs share the points, whose error is added."""
    known = ~np.isnan(values)

    def means(axis: int) -> Array:
        counts = known.sum(axis=axis)
        return np.asarray(np.nansum(values, axis=axis)[counts > 0] / counts[counts > 0])

    by_point = means(0)
    error = by_point.std() / np.sqrt(len(by_point)) if len(by_point) else 0.0
    return intervals.mean_interval(means(1)).widened(intervals.Z * error).at_least(0)

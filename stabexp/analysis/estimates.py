"""The few estimates that figures need and `summary` does not hold."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.analysis import intervals
from stabexp.analysis.intervals import Interval
from stabexp.analysis.quantities import Gap
from stabexp.analysis.sweeps import Curve


def stored(curve: Curve, quantity: str, statistic: str) -> Array:
    """Rows: the statistic, its lower limit and its upper limit."""
    rows = curve.summary(quantity)
    return np.array([curve.along(rows, statistic + end) for end in ("", "_low", "_high")])


def _of_samples(curve: Curve, estimate: Callable[[int, Any], Interval], on_test: bool) -> Array:
    found = []
    for k, rows in enumerate(curve.samples()):
        # All trials share their test points, so the error of the risk does not average out.
        error = intervals.Z * rows["risk_error"].mean() if on_test and len(rows) else 0.0
        found.append(estimate(k, rows).widened(error))
    return np.array(found).T


def mean_risk(curve: Curve, column: str) -> Array:
    """As `stored`, for the mean of "risk" or of "empirical_risk"."""
    return _of_samples(
        curve,
        lambda _, rows: intervals.mean_interval(rows[column].dropna().to_numpy()),
        on_test=column == "risk",
    )


def gap_quantile(curve: Curve, quantity: Gap, level: float) -> Array:
    """As `stored`, at any level: the gap bounds fail with 2δ, and `summary` is for δ."""
    a = curve.parameter("a")

    def estimate(k: int, rows: Any) -> Interval:
        gaps = rows["risk"] - quantity.weight(a[k]) * rows["empirical_risk"]
        return intervals.quantile_interval(gaps.dropna().to_numpy(), level)

    return _of_samples(curve, estimate, on_test=True)


def overall_slope(x: Array, means: Array) -> float:
    """Log-log, with no interval: the learners of a sweep see the same samples."""
    return float(np.polyfit(np.log(x), np.log(means), 1)[0])

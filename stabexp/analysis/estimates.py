"""The few estimates that figures need and `summary` does not hold."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from stabexp._types import Array
from stabexp.analysis import intervals
from stabexp.analysis.intervals import Interval
from stabexp.analysis.measurands import Gap, Measurand
from stabexp.analysis.results import Study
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
    """As `stored`, for the mean of a column of `samples` that is a risk."""
    return _of_samples(
        curve,
        lambda _, rows: intervals.mean_interval(rows[column].dropna().to_numpy()),
        on_test=column == "risk",
    )


def quantile(curve: Curve, quantity: Measurand, level: float) -> Array:
    """As `stored`, at any level: some bounds fail with 2δ, and `summary` is for δ."""
    found = _of_samples(
        curve,
        lambda k, _: intervals.quantile_interval(curve.draws(quantity, k), level),
        on_test=isinstance(quantity, Gap),
    )
    in_summary = np.isclose(1 - curve.parameter("delta"), level, rtol=1e-12, atol=0)
    return np.where(in_summary, stored(curve, quantity.name, "quantile"), found)


def tail(values: Array, own_delta: float) -> tuple[Array, Array]:
    """A range of δ, and as `stored` the 1 − δ quantile at each."""
    deltas = np.union1d(np.geomspace(1 / len(values), 0.5, 40), [own_delta])
    found = np.array([intervals.quantile_interval(values, 1 - delta) for delta in deltas]).T
    # Further out than one trial in all, the sample says nothing about the quantile.
    found[:, deltas < 0.999 / len(values)] = np.nan
    return deltas, found


def overall_slope(x: Array, means: Array) -> float:
    """Log-log, with no interval: the learners of a sweep see the same samples."""
    return float(np.polyfit(np.log(x), np.log(means), 1)[0])


def root_mean_square(values: Any) -> Interval:
    """Of a column of `pairs` or `samples` that is indexed by the trial."""
    squares = intervals.mean_interval((values.dropna() ** 2).groupby(level=0).mean().to_numpy())
    return Interval(*np.sqrt(np.maximum(squares, 0)))


def rms_distance(curve: Curve) -> Array:
    """As `stored`."""
    pairs = curve.table("pairs")
    each = (
        pairs[pairs.index == k].set_index("trial")["distance"] for k in range(len(curve.points))
    )
    return np.array([root_mean_square(distances) for distances in each]).T


def forecast(curve: Curve, quantity: str, statistic: str) -> Array:
    rows = curve.table("forecast")
    return curve.along(rows[rows["quantity"] == quantity], statistic)


def forecast_quantile(curve: Curve, quantity: str, allowed: Any) -> Array:
    """The 1 − `allowed` quantile. A gap's law is normal; of others only one quantile is kept."""
    mean, rms, own = (forecast(curve, quantity, name) for name in ("mean", "rms", "quantile"))
    if isinstance(curve.quantities[quantity], Gap):
        return np.asarray(mean - special.ndtri(allowed) * np.sqrt(np.maximum(rms**2 - mean**2, 0)))
    return np.where(curve.parameter("delta") == allowed, own, np.nan)


def forecast_misses(study: Study) -> Any:
    """Each forecast of a positive quantity beside its measurement: the mean, or else the rms."""
    keys = ["learner", "n", "quantity"]
    rows = study.forecast[study.forecast["quantity"].isin(["distance", "deviation", "paired_gap"])]
    rows = rows[rows["mean"].notna() | rows["rms"].notna()]
    measured = study.summary.set_index(keys)[["mean", "mean_low", "mean_high"]]
    pairs = study.pairs.set_index("trial").groupby(["learner", "n"])["distance"]
    lines = []
    for row in rows.itertuples():
        if (key := (row.learner, row.n, row.quantity)) not in measured.index:
            continue
        if np.isnan(row.mean):
            lines.append([*key, "rms", row.rms, *root_mean_square(pairs.get_group(key[:2]))])
        else:
            lines.append([*key, "mean", row.mean, *measured.loc[key]])
    table = pd.DataFrame(lines, columns=[*keys, "statistic", "forecast", "measured", "low", "high"])
    return table.assign(miss=table["forecast"] / table["measured"].where(table["measured"] > 0) - 1)

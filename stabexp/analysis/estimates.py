"""The estimates that figures need and that the table `summary` does not hold.

A "band" is an array of shape (3, points): the estimates along a curve, their lower limits and their
upper limits.
"""

import numpy as np
import pandas as pd
from scipy import special

from stabexp._types import Array
from stabexp.analysis import intervals
from stabexp.analysis.intervals import Interval
from stabexp.analysis.measurands import Gap, Measurand
from stabexp.analysis.results import Study
from stabexp.analysis.sweeps import Curve

_TAIL_LEVELS = 40
_POSITIVE_FORECASTS = ["distance", "deviation", "paired_gap"]


def _band(estimates: list[Interval]) -> Array:
    return np.array(estimates).T


def _test_point_error(samples: pd.DataFrame) -> float:
    """The half-width of the risk's error. All trials share it, so it does not average out."""
    return float(intervals.Z * samples["risk_error"].mean()) if len(samples) else 0.0


def summary_band(curve: Curve, quantity: str, statistic: str) -> Array:
    """The band of a statistic that `summary` holds: "mean" or "quantile"."""
    rows = curve.summary(quantity)
    return np.array(
        [curve.values_by_point(rows, statistic + suffix) for suffix in ("", "_low", "_high")]
    )


def mean_risk(curve: Curve, column: str) -> Array:
    """The band of the mean of a column of `samples` that is a risk."""
    means = []
    for samples in curve.samples():
        mean = intervals.mean_interval(samples[column].dropna().to_numpy())
        shared_error = _test_point_error(samples) if column == "risk" else 0.0
        means.append(mean.widened(shared_error))
    return _band(means)


def quantile(curve: Curve, quantity: Measurand, level: float) -> Array:
    """The band of a quantile at any level. `summary` is for δ, but some bounds fail with 2δ."""
    quantiles = []
    for point, samples in enumerate(curve.samples()):
        estimate = intervals.quantile_interval(curve.draws(quantity, point), level)
        shared_error = _test_point_error(samples) if isinstance(quantity, Gap) else 0.0
        quantiles.append(estimate.widened(shared_error))
    is_in_summary = np.isclose(1 - curve.parameter("delta"), level, rtol=1e-12, atol=0)
    return np.where(is_in_summary, summary_band(curve, quantity.name, "quantile"), _band(quantiles))


def tail(values: Array, study_delta: float) -> tuple[Array, Array]:
    """A range of δ that includes the study's own, and the band of the 1 − δ quantile over it."""
    deltas = np.union1d(np.geomspace(1 / len(values), 0.5, _TAIL_LEVELS), [study_delta])
    band = _band([intervals.quantile_interval(values, 1 - delta) for delta in deltas])
    # Further out than one trial in all, the sample says nothing about the quantile. The factor
    # keeps δ = 1/m itself from being lost to rounding.
    band[:, deltas < 0.999 / len(values)] = np.nan
    return deltas, band


def overall_slope(x: Array, means: Array) -> float:
    """The log-log slope. It has no interval, since the learners of a sweep share their samples."""
    return float(np.polyfit(np.log(x), np.log(means), 1)[0])


def root_mean_square(values: pd.Series) -> Interval:
    """The root mean square of a column of `pairs` or `samples` whose index is the trial."""
    trial_means = (values.dropna() ** 2).groupby(level=0).mean()
    mean_square = intervals.mean_interval(trial_means.to_numpy())
    return Interval(*np.sqrt(np.maximum(mean_square, 0)))


def rms_distance(curve: Curve) -> Array:
    """The band of the root mean square distance."""
    pairs = curve.table("pairs")
    estimates = []
    for point in range(len(curve.points)):
        distances = pairs[pairs.index == point].set_index("trial")["distance"]
        estimates.append(root_mean_square(distances))
    return _band(estimates)


def forecast(curve: Curve, quantity: str, statistic: str) -> Array:
    """The forecast "mean", "rms" or "quantile" of a quantity at each point of the curve."""
    rows = curve.table("forecast")
    quantity = curve.quantities[quantity].forecast_as or quantity
    return curve.values_by_point(rows[rows["quantity"] == quantity], statistic)


def forecast_quantile(curve: Curve, quantity: str, allowed: float | Array) -> Array:
    """The forecast 1 − `allowed` quantile.

    A gap's forecast distribution is normal. Of other quantities only the 1 − δ quantile is kept.
    """
    if isinstance(curve.quantities[quantity], Gap):
        mean = forecast(curve, quantity, "mean")
        rms = forecast(curve, quantity, "rms")
        std = np.sqrt(np.maximum(rms**2 - mean**2, 0))
        return np.asarray(mean - special.ndtri(allowed) * std)
    is_kept = curve.parameter("delta") == allowed
    return np.where(is_kept, forecast(curve, quantity, "quantile"), np.nan)


def forecast_misses(study: Study) -> pd.DataFrame:
    """Each forecast of a positive quantity beside its measurement, with the relative `miss`.

    The statistic is the mean, or the root mean square where no mean is forecast.
    """
    key_columns = ["learner", "n", "quantity"]
    forecasts = study.forecast[study.forecast["quantity"].isin(_POSITIVE_FORECASTS)]
    forecasts = forecasts[forecasts["mean"].notna() | forecasts["rms"].notna()]
    measured_means = study.summary.set_index(key_columns)[["mean", "mean_low", "mean_high"]]
    distances = study.pairs.set_index("trial").groupby(["learner", "n"])["distance"]
    rows = []
    for row in forecasts.itertuples():
        key = (row.learner, row.n, row.quantity)
        if key not in measured_means.index:
            continue
        if np.isnan(row.mean):
            measured_rms = root_mean_square(distances.get_group((row.learner, row.n)))
            rows.append([*key, "rms", row.rms, *measured_rms, row.reason])
        else:
            rows.append([*key, "mean", row.mean, *measured_means.loc[key], row.reason])
    columns = [*key_columns, "statistic", "forecast", "measured", "low", "high", "reason"]
    table = pd.DataFrame(rows, columns=columns)
    positive_measurement = table["measured"].where(table["measured"] > 0)
    return table.assign(miss=table["forecast"] / positive_measurement - 1)

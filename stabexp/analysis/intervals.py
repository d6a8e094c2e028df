"""95% intervals over independent trials. A limit that the trials cannot support is NaN."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import stats

from stabexp._types import Array

Z = 1.959963984540054


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def widened(self, error: float, bias: float = 0.0) -> "Interval":
        """With an independent error of that half-width, and a possible upward bias."""
        below, above = self.value - self.low, self.high - self.value
        low = self.value - math.hypot(below, error) - max(bias, 0)
        return Interval(self.value, low, self.value + math.hypot(above, error))

    def padded(self, error: float) -> "Interval":
        """With an error of at most that size, which need not average out."""
        return Interval(self.value, self.low - error, self.high + error)

    def at_least(self, floor: float) -> "Interval":
        return self._replace(low=float(np.maximum(self.low, floor)))

    def columns(self, name: str) -> dict[str, float]:
        return dict(zip((name, f"{name}_low", f"{name}_high"), self, strict=True))


NOTHING = Interval(math.nan, math.nan, math.nan)


@lru_cache(maxsize=1024)
def _t(count: int) -> float:
    return float(stats.t.ppf(0.975, count - 1))


def mean_interval(values: Array) -> Interval:
    """Student's interval, stretched on the long side by Hall's (1992) correction for skewness."""
    m = len(values)
    if m < 2:
        return Interval(float(values[0]), math.nan, math.nan) if m else NOTHING
    mean, deviation = float(values.mean()), float(values.std(ddof=1))
    if not values.any():  # a learner that seldom moves may not have moved in any trial
        return Interval(0.0, math.nan, math.nan)
    if not deviation:
        return Interval(mean, mean, mean)
    skew, reach = float(np.mean(((values - mean) / deviation) ** 3)), _t(m) / math.sqrt(m)
    longer = reach
    if abs(skew) > 1e-6:
        g = abs(skew)
        longer = max(reach, 3 / g * (1 - float(np.cbrt(1 - g * (reach + g / (6 * m))))))
    below, above = (reach, longer) if skew > 0 else (longer, reach)
    return Interval(mean, mean - below * deviation, mean + above * deviation)


@lru_cache(maxsize=1024)
def quantile_ranks(m: int, level: float) -> tuple[int, int | None]:
    """Ranks of the order statistics around a quantile; 0 and None where there is no limit."""
    high = min(int(stats.binom.ppf(0.975, m, level)) + 1, m)
    above = float(stats.binom.sf(high - 1, m, level))
    if above >= 0.05:
        return int(stats.binom.ppf(0.025, m, level)), None
    # With few trials the maximum takes more than half of the 5%, and the lower rank less.
    return int(stats.binom.ppf(min(0.025, 0.05 - above), m, level)), high


def quantile_interval(values: Array, level: float) -> Interval:
    """From order statistics, so it holds for any distribution."""
    if not len(values):
        return NOTHING
    ordered = np.sort(values)
    low, high = quantile_ranks(len(values), level)
    return Interval(
        float(np.quantile(ordered, level)),
        float(ordered[low - 1]) if low else math.nan,
        float(ordered[high - 1]) if high else math.nan,
    )


def of_trials(values: Array, level: float) -> tuple[Interval, Interval]:
    """The mean and a quantile of values with one row a trial, NaN where a fit failed."""
    values = values[~np.isnan(values).all(axis=1)]
    # Pairs that share a sample are dependent, so each trial gives one to the quantile.
    one_each = values[np.arange(len(values)), np.isnan(values).argmin(axis=1)]
    return mean_interval(np.nanmean(values, axis=1)), quantile_interval(one_each, level)


def jackknife(estimates: Array) -> tuple[float, float]:
    """The half-width and the bias of estimates[0], given its values with one group left out."""
    groups = len(estimates) - 1
    if groups < 2:
        return math.nan, math.nan
    bias = float((groups - 1) * (estimates[1:].mean() - estimates[0]))
    return _t(groups) * jackknife_error(estimates), bias


def jackknife_error(estimates: Array) -> float:
    """The standard error of estimates[0]."""
    return math.sqrt((len(estimates) - 2) * np.var(estimates[1:]))


def ratio_interval(top: Array, bottom: Array, top_error: float) -> Interval:
    """mean(top)/mean(bottom) for paired trials, by the delta method on its logarithm."""
    ratio = float(top.mean() / bottom.mean())
    relative = mean_interval(top / top.mean() - bottom / bottom.mean())
    relative = relative.widened(top_error / top.mean())
    return Interval(ratio, ratio * math.exp(relative.low), ratio * math.exp(relative.high))


def slope_interval(sizes: Array, means: Array, lows: Array, highs: Array) -> Interval:
    """The least-squares slope of log mean on log n, with the means' errors carried through."""
    x = np.log(sizes) - np.log(sizes).mean()
    weights = x / (x @ x)
    slope = float(weights @ np.log(means))
    reach = float(np.linalg.norm(weights * np.log(highs / lows) / 2))
    return Interval(slope, slope - reach, slope + reach)

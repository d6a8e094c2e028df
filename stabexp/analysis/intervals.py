"""95% confidence intervals over independent trials.

A limit that the trials cannot support is NaN.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import stats

from stabexp._types import Array

Z = 1.959963984540054  # the 97.5% quantile of the standard normal distribution
MISS_PROBABILITY = 0.05  # how often an interval may miss the truth
_LOWER_TAIL = 0.025
_UPPER_TAIL = 0.975
_NEGLIGIBLE_SKEWNESS = 1e-6  # Hall's correction divides by the skewness
# The largest √m of m values from a distribution with an infinite mean give half of the total or
# more, whatever m is. So the share that counts as usual need not fall below this as m grows.
_LEAST_USUAL_SHARE = 0.28
# If so many values reach half of the largest, the distribution is sparse, but has no long tail.
_ENOUGH_LARGE_VALUES = 10


class Interval(NamedTuple):
    """An estimate with its lower and upper confidence limits."""

    value: float
    low: float
    high: float

    def widened(self, error: float, bias: float = 0.0) -> "Interval":
        """Add an independent error, whose 95% half-width is `error`, in quadrature.

        A positive `bias` means that the estimate may be too high, and lowers the lower limit.
        """
        below = math.hypot(self.value - self.low, error)
        above = math.hypot(self.high - self.value, error)
        return Interval(self.value, self.value - below - max(bias, 0), self.value + above)

    def padded(self, error: float) -> "Interval":
        """Add an error of at most this size in full, since it need not average out."""
        return Interval(self.value, self.low - error, self.high + error)

    def at_least(self, floor: float) -> "Interval":
        """Raise the lower limit to `floor`. A missing limit stays missing."""
        return self._replace(low=float(np.maximum(self.low, floor)))

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


NOTHING = Interval(math.nan, math.nan, math.nan)


@lru_cache(maxsize=1024)
def _t_critical_value(count: int) -> float:
    return float(stats.t.ppf(_UPPER_TAIL, count - 1))


def mean_interval(values: Array) -> Interval:
    """Student's interval, lengthened on the side of the skew by Hall's (1992) transformation."""
    m = len(values)
    if m == 0:
        return NOTHING
    if m == 1:
        return Interval(float(values[0]), math.nan, math.nan)
    mean = float(values.mean())
    std = float(values.std(ddof=1))
    if not values.any():  # a learner that seldom moves may not have moved in any trial
        return Interval(0.0, math.nan, math.nan)
    if std == 0:
        return Interval(mean, mean, mean)

    # Both sides are in standard deviations.
    skewness = float(np.mean(((values - mean) / std) ** 3))
    short_side = _t_critical_value(m) / math.sqrt(m)
    long_side = short_side
    if abs(skewness) > _NEGLIGIBLE_SKEWNESS:
        long_side = max(short_side, _hall_half_width(short_side, abs(skewness), m))
    if skewness > 0:
        return Interval(mean, mean - short_side * std, mean + long_side * std)
    return Interval(mean, mean - long_side * std, mean + short_side * std)


def _hall_half_width(student_half_width: float, skewness: float, m: int) -> float:
    """Invert Hall's cubic transformation at Student's limit, for a positive skewness."""
    cube = 1 - skewness * (student_half_width + skewness / (6 * m))
    return 3 / skewness * (1 - float(np.cbrt(cube)))


@lru_cache(maxsize=1024)
def quantile_ranks(m: int, level: float) -> tuple[int, int | None]:
    """The ranks, counted from 1, of the two order statistics of m values that enclose a quantile.

    The lower rank is 0, and the upper rank is None, where m values give no such limit.
    """
    high = min(int(stats.binom.ppf(_UPPER_TAIL, m, level)) + 1, m)
    miss_above = float(stats.binom.sf(high - 1, m, level))
    if miss_above >= MISS_PROBABILITY:
        return int(stats.binom.ppf(_LOWER_TAIL, m, level)), None
    # With few trials the maximum takes more than half of the 5%, and the lower rank gets the rest.
    miss_below = min(_LOWER_TAIL, MISS_PROBABILITY - miss_above)
    return int(stats.binom.ppf(miss_below, m, level)), high


def quantile_interval(values: Array, level: float) -> Interval:
    """The interval for a quantile from order statistics, which holds for any distribution."""
    if len(values) == 0:
        return NOTHING
    ordered = np.sort(values)
    low_rank, high_rank = quantile_ranks(len(values), level)
    return Interval(
        float(np.quantile(ordered, level)),
        float(ordered[low_rank - 1]) if low_rank else math.nan,
        float(ordered[high_rank - 1]) if high_rank else math.nan,
    )


def first_pair_of_each_trial(values: Array) -> tuple[Array, Array]:
    """The index of each trial's first value that is not NaN, in an array of shape (trials, pairs).

    Pairs that share a sample are dependent, so a method for independent values takes only these.
    """
    worked = ~np.isnan(values)
    trials = np.flatnonzero(worked.any(axis=1))
    return trials, worked.argmax(axis=1)[trials]


class Estimates(NamedTuple):
    mean: Interval
    quantile: Interval


def trial_means(values: Array) -> Array:
    """Each trial's mean over its pairs. A trial in which all of them are NaN is left out."""
    return np.asarray(np.nanmean(values[~np.isnan(values).all(axis=1)], axis=1))


def mean_and_quantile(values: Array, level: float) -> Estimates:
    """Intervals that count trials. `values` is (trials, pairs), with NaN where a fit failed."""
    one_per_trial = values[first_pair_of_each_trial(values)]
    return Estimates(mean_interval(trial_means(values)), quantile_interval(one_per_trial, level))


class Carriers(NamedTuple):
    """The `largest` few of some `trials` give this `share` of their total."""

    largest: int
    trials: int
    share: float


def few_carriers(values: Array, skew_allowed: float) -> Carriers | None:
    """The largest √m of m values, if they carry too much of the mean for its interval to hold.

    Too much is over `skew_allowed` times their share under an exponential distribution.
    """
    sizes = np.sort(np.abs(values))
    if not sizes.any() or np.count_nonzero(sizes >= sizes[-1] / 2) >= _ENOUGH_LARGE_VALUES:
        return None
    count = math.isqrt(len(sizes))
    fraction = count / len(sizes)
    usual_share = max(fraction * (1 - math.log(fraction)), _LEAST_USUAL_SHARE)
    largest = sizes[-count:]
    share = float(largest.sum() / sizes.sum())
    if share <= skew_allowed * usual_share:
        return None
    return Carriers(int(np.count_nonzero(largest)), len(sizes), share)


class Jackknife(NamedTuple):
    half_width: float  # of the 95% interval
    bias: float


def jackknife(estimates: Array) -> Jackknife:
    """The grouped jackknife.

    `estimates[0]` uses all groups, and each later entry leaves one group out.
    """
    groups = len(estimates) - 1
    if groups < 2:
        return Jackknife(math.nan, math.nan)
    bias = float((groups - 1) * (estimates[1:].mean() - estimates[0]))
    return Jackknife(_t_critical_value(groups) * jackknife_standard_error(estimates), bias)


def jackknife_standard_error(estimates: Array) -> float:
    """The standard error of `estimates[0]`. The array is laid out as for `jackknife`."""
    groups = len(estimates) - 1
    return math.sqrt((groups - 1) * np.var(estimates[1:]))


def ratio_interval(numerator: Array, denominator: Array, numerator_error: float) -> Interval:
    """The ratio of two means over paired trials, by the delta method on its logarithm.

    `numerator_error` is the half-width of a further error that all the numerator's values share.
    """
    ratio = float(numerator.mean() / denominator.mean())
    log_error = mean_interval(numerator / numerator.mean() - denominator / denominator.mean())
    log_error = log_error.widened(numerator_error / numerator.mean())
    return Interval(ratio, ratio * math.exp(log_error.low), ratio * math.exp(log_error.high))


def turn(lows: Array, highs: Array) -> str | None:
    """How a curve with these limits clearly turns, so that no one slope describes it, or None."""
    inner = range(1, len(lows) - 1)
    if any(lows[j] > max(highs[:j].min(), highs[j + 1 :].min()) for j in inner):
        return "rises and then falls"
    if any(highs[j] < min(lows[:j].max(), lows[j + 1 :].max()) for j in inner):
        return "falls and then rises"
    return None


def slope_interval(sizes: Array, means: Array, lows: Array, highs: Array) -> Interval:
    """The least-squares slope of log mean on log n, with the means' errors carried through."""
    x = np.log(sizes) - np.log(sizes).mean()
    weights = x / (x @ x)
    slope = float(weights @ np.log(means))
    half_width = float(np.linalg.norm(weights * np.log(highs / lows) / 2))
    return Interval(slope, slope - half_width, slope + half_width)

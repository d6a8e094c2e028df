"""One-sided p-values for claims, and the correction for testing many claims at once.

A test is exact where that leaves it any power, and otherwise approximate.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import special

from stabexp._types import Array

FAMILY_LEVEL = 0.01  # the chance of any false violation in a whole study
FEWEST_TRIALS = 20  # that an approximate test needs

_STAKES = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 0.95, 1.0])
_LARGEST_T = 1e6  # keeps the cube of the t statistic finite
# The grid, in standard errors, on which a p-value is averaged over a shared error.
_SHIFTS = np.concatenate([np.arange(-4, 10, 0.05), np.geomspace(10, 1000, 60)])


def betting_test(ratios: Array) -> float:
    """The exact p-value of "the mean is at most 1", for independent values of at least 0.

    Staking a share λ of one's wealth on each value multiplies the wealth by 1 + λ(value − 1). Under
    the claim the final wealth has a mean of at most 1 for every λ. So, by Markov's inequality, the
    inverse of its average over several λ is a p-value.
    """
    with np.errstate(divide="ignore"):
        log_wealth = np.log1p(_STAKES[:, None] * (ratios - 1)).sum(axis=1)
    log_p_value = np.log(len(_STAKES)) - special.logsumexp(log_wealth)
    return float(np.exp(min(log_p_value, 0.0)))


def skew_corrected_t_test(values: Array, limits: Array) -> Array:
    """The approximate p-value of "the mean is at most the limit", for each of `limits`.

    This is Student's test after Hall's (1992) transformation, which takes out the skewness.
    """
    m = len(values)
    mean = values.mean()
    std = values.std(ddof=1)
    if not std > 0:
        return np.asarray(mean <= limits, dtype=float)
    skewness = np.mean(((values - mean) / std) ** 3)
    a = skewness / (3 * math.sqrt(m))
    t = np.clip((mean - limits) / std * math.sqrt(m), -_LARGEST_T, _LARGEST_T)
    transformed = t + a * t**2 + a**2 * t**3 / 3 + a / 2
    return np.asarray(special.stdtr(m - 1, -transformed))


def binomial_test(values: Array, allowed: float, limits: Array) -> Array:
    """The exact p-value of "at most a share `allowed` exceeds the limit", for each of `limits`."""
    m = len(values)
    exceeding = m - np.searchsorted(np.sort(values), limits, side="right")
    at_least_so_many = special.bdtrc(np.maximum(exceeding - 1, 0), m, allowed)
    return np.where(exceeding > 0, at_least_so_many, 1.0)


def average_over_shared_error(test: Callable[[Array], Array], error: float, df: float) -> float:
    """The mean p-value over an unknown shift that all the values share.

    `test` gives the p-value for each of an array of shifts. The shift is `error` times a Student
    variable with `df` degrees of freedom.
    """
    if error == 0:
        return float(test(np.zeros(1))[0])
    # The p-value grows with the shift. So each cell of the grid counts at its upper end, and the
    # unbounded last cell counts as 1.
    p_values = np.append(test(error * _SHIFTS), 1)
    return min(float(p_values @ _shift_probabilities(df)), 1.0)


@cache
def _shift_probabilities(df: float) -> Array:
    """The probability of each cell into which `_SHIFTS` cuts the real line."""
    upper_tails = special.stdtr(df, -_SHIFTS)
    return np.asarray(-np.diff(upper_tails, prepend=1, append=0))


def holm(p_values: Array) -> Array:
    """Holm's adjusted p-values. A NaN stands for a check without a test, and stays NaN."""
    tests = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values, kind="stable")[:tests]  # NaN sorts last
    scaled = p_values[order] * np.arange(tests, 0, -1)
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted

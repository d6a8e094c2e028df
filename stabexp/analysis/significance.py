"""P-values for claims: exact where that leaves the test any power, and otherwise approximate."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import special

from stabexp._types import Array

FAMILY_LEVEL = 0.01
FEWEST_TRIALS = 20  # for an approximate test
_STAKES = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 0.95, 1.0])
_SHIFTS = np.concatenate([np.arange(-4, 10, 0.05), np.geomspace(10, 1000, 60)])


def mean_above_one(ratios: Array) -> float:
    """The exact p-value of "the mean is at most 1" for independent values of at least 0.

    Staking a share λ of one's wealth on each value multiplies it by 1 + λ(value − 1). Under the
    claim the wealth has mean at most 1 for every λ, so by Markov's inequality the inverse of its
    average over several λ is a p-value.
    """
    with np.errstate(divide="ignore"):
        log_wealth = np.log1p(_STAKES[:, None] * (ratios - 1)).sum(axis=1)
    return float(np.exp(min(np.log(len(_STAKES)) - special.logsumexp(log_wealth), 0.0)))


def mean_above(values: Array, limits: Array) -> Array:
    """The approximate p-value of "the mean is at most the limit", for each of `limits`.

    It is Student's test after Hall's (1992) transformation, which takes out the skewness.
    """
    m, mean, deviation = len(values), values.mean(), values.std(ddof=1)
    if not deviation > 0:
        return np.asarray(mean <= limits, dtype=float)
    bend = np.mean(((values - mean) / deviation) ** 3) / (3 * math.sqrt(m))
    t = np.clip((mean - limits) / deviation * math.sqrt(m), -1e6, 1e6)
    return np.asarray(special.stdtr(m - 1, -(t + bend * t**2 + bend**2 * t**3 / 3 + bend / 2)))


def too_frequent(excess: Array, allowed: float, limits: Array) -> Array:
    """The exact binomial p-value of "at most a share `allowed` is above the limit", for each."""
    above = len(excess) - np.searchsorted(np.sort(excess), limits, side="right")
    return np.where(above > 0, special.bdtrc(np.maximum(above - 1, 0), len(excess), allowed), 1.0)


def over_shared_error(p_at: Callable[[Array], Array], error: float, freedom: float) -> float:
    """The mean p-value over an unknown shift of all the values, whose standard error is `error`."""
    if not error:
        return float(p_at(np.zeros(1))[0])
    # The p-value grows with the shift, so each stretch counts at its upper end, and the last as 1.
    return min(float(np.append(p_at(error * _SHIFTS), 1) @ _chances(freedom)), 1.0)


@cache
def _chances(freedom: float) -> Array:
    return np.asarray(-np.diff(special.stdtr(freedom, -_SHIFTS), prepend=1, append=0))


def holm(p_values: Array) -> Array:
    """Holm's adjusted p-values. A NaN stands for no test, and stays."""
    adjusted = np.full(len(p_values), np.nan)
    order = np.argsort(p_values, kind="stable")[: np.count_nonzero(~np.isnan(p_values))]
    stepped = p_values[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(stepped), 1)
    return adjusted

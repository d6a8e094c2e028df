"""Tests that keep their level at any number of trials, however skewed the values."""

import numpy as np
from scipy import special, stats

from stabexp._types import Array

FAMILY_LEVEL = 0.01
_STAKES = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 0.95, 1.0])


def mean_above_one(ratios: Array) -> float:
    """The p-value of "the mean is at most 1" for independent values of at least 0.

    Staking a share λ of one's wealth on each value multiplies it by 1 + λ(value − 1). Under the
    claim the wealth has mean at most 1 for every λ, so by Markov's inequality the inverse of its
    average over several λ is a p-value.
    """
    with np.errstate(divide="ignore"):
        log_wealth = np.log1p(_STAKES[:, None] * (ratios - 1)).sum(axis=1)
    return float(np.exp(min(np.log(len(_STAKES)) - special.logsumexp(log_wealth), 0.0)))


def too_frequent(failures: int, trials: int, allowed: float) -> float:
    """The exact binomial p-value of "it fails with probability at most `allowed`"."""
    return float(stats.binom.sf(failures - 1, trials, allowed))


def holm(p_values: Array) -> Array:
    """Holm's adjusted p-values. A NaN stands for no test, and stays."""
    adjusted = np.full(len(p_values), np.nan)
    order = np.argsort(p_values, kind="stable")[: np.count_nonzero(~np.isnan(p_values))]
    stepped = p_values[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(stepped), 1)
    return adjusted

"""The hinge loss on a coin, where the binomial law gives every quantile exactly."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

import stabexp


def coin(noise: float) -> stabexp.SyntheticClassification:
    """x = ±1, and y = x unless it is flipped."""
    return stabexp.SyntheticClassification(1, noise=noise)


def outcomes(n: int, noise: float, lam: float) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """For each number of flipped labels: its chance, h, the risk and the empirical risk."""
    flips = np.arange(n + 1)
    agreement = 1 - 2 * flips / n
    h = np.clip(agreement / (2 * lam), -1, 1)
    return stats.binom.pmf(flips, n, noise), h, 1 - h * (1 - 2 * noise), 1 - h * agreement


def quantile(values: NDArray, chances: NDArray, level: float) -> float:
    order = np.argsort(values)
    return float(values[order][np.searchsorted(np.cumsum(chances[order]), level)])

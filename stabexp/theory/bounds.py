"""The bounds that follow from α: on the deviation, the complexity and the generalisation gap.

α bounds the distance ‖h_S − h_{S^i}‖, and β = LBα bounds the change of the loss. For a learner
with a bound α_i for each position i, the paper's formulas take √(Σα_i²/n) as α.
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from stabexp._types import Array
from stabexp.errors import Unsupported

# One number for all trials, or an array with one row for each trial.
TrialValues: TypeAlias = float | Array

# `theorem2_sharp` finds its least scale in so many steps, and then tries these multiples of it.
_SCALE_STEPS = 80
_SCALE_MULTIPLES = 2 ** (np.arange(113) / 8)


@dataclass(frozen=True)
class Geometry:
    """The space in which distances are measured, as far as Lemma 1 and Theorem 1 depend on it.

    The space is ℓq on the coefficients, or else a Hilbert space (q = 2) such as an RKHS or L2(P).
    """

    kind: str  # the kind of norm, such as "coefficients", "rkhs" or "predictions"
    q: float = 2.0
    dimension: int = 1

    def why_not_smooth(self) -> Unsupported | None:
        """Why the space is not (2, D)-smooth, or None if it is."""
        if 2 <= self.q < math.inf:
            return None
        return Unsupported(
            f"ℓ{self.q:g} is not (2, D)-smooth for any D; use a finite norm of at least 2"
        )

    @property
    def smoothness(self) -> float:
        """The constant D for which the space is (2, D)-smooth."""
        return math.sqrt(self.q - 1)

    @property
    def dual_exponent(self) -> float:
        """The exponent of the dual norm. For q ≥ 2 it is also the dual's type, with C_p = 1."""
        if self.q == math.inf:
            return 1.0
        if self.q == 1:
            return math.inf
        return self.q / (self.q - 1)

    def dual_bound(self, euclidean_bound: float) -> float:
        """Turn a bound on the Euclidean length of x into one on its dual norm, for q ≥ 2."""
        return float(euclidean_bound * self.dimension ** (1 / 2 - 1 / self.q))


def _tail_factor(delta: float) -> float:
    """k = √(2 log(2/δ)), the factor that the martingale's tail bound puts in every statement."""
    return math.sqrt(2 * math.log(2 / delta))


def lemma1(alpha: TrialValues, *, n: int, delta: float, D: float = 1.0) -> TrialValues:
    """Lemma 1: the radius of the ball around E h_S that holds h_S with probability 1 − δ."""
    return D * alpha * _tail_factor(delta) * math.sqrt(n)


def theorem1(
    alpha: TrialValues, *, n: int, delta: float, B: float, D: float = 1.0, p: float = 2.0
) -> TrialValues:
    """Theorem 1: a bound on the Rademacher complexity of Lemma 1's ball.

    B bounds the features in the dual norm, and p is the type of the dual space.
    """
    growth_in_n: float = n ** (1 / p - 1 / 2)
    return D * B * _tail_factor(delta) * alpha * growth_in_n


def corollary1(beta: TrialValues, *, n: int, delta: float, M: float) -> TrialValues:
    """Corollary 1: a bound on the gap R − R_S that holds with probability 1 − 2δ."""
    stability_term = 2 * _tail_factor(delta) * beta
    sampling_term = M * math.sqrt(math.log(1 / delta) / (2 * n))
    return stability_term + sampling_term


def theorem2(beta: TrialValues, *, n: int, delta: float, M: float, a: float) -> TrialValues:
    """Theorem 2: a bound on the deformed gap R − a/(a−1)·R_S that holds with probability 1 − 2δ.

    Theorems 3 and 4 are this bound with the α of Proposition 3 and of Proposition 4.
    """
    stability_term = 8 * _tail_factor(delta) * beta
    sampling_term = (6 * a + 8) * M * math.log(1 / delta) / (3 * n)
    return stability_term + sampling_term


def bousquet(
    mean: TrialValues, variance: TrialValues, largest: TrialValues, *, n: int, delta: float
) -> TrialValues:
    """Bousquet's inequality: a bound on a supremum V that holds with probability 1 − δ.

    V is the supremum, over a class, of the mean of n independent copies of a centred term. The
    arguments bound E V, the variance of a term, and the term itself.
    """
    t = math.log(1 / delta)
    root: TrialValues = np.sqrt(2 * t * (variance + 2 * largest * mean) / n)
    return mean + root + largest * t / (3 * n)


def theorem2_sharp(beta: TrialValues, *, n: int, delta: float, M: float, a: float) -> TrialValues:
    """Theorem 2 with the constants that its proof gives. It holds with probability 1 − 2δ.

    For a scale s, let T bound the gaps of the losses over M, each weighted by s/(s + its risk).
    If s/T is at least a, the deformed gap is at most M·sT/(s − T).
    """
    if M == 0:
        return np.zeros_like(beta, dtype=float)
    complexity = _tail_factor(delta) * np.asarray(beta, dtype=float)[..., None] / M

    def weighted_gap(largest_term: TrialValues) -> Array:
        mean = 2 * complexity + np.sqrt(largest_term / n) / 4
        return np.asarray(bousquet(mean, largest_term / 4, largest_term, n=n, delta=delta))

    def weighted_gap_at(scale: Array) -> Array:
        return weighted_gap(1 / (1 + 1 / scale))

    # T grows with s, so from an infinite scale these steps fall, and each keeps s/T at least a.
    least_scale = a * weighted_gap(1.0)
    for _ in range(_SCALE_STEPS):
        least_scale = a * weighted_gap_at(least_scale)

    scales = least_scale * _SCALE_MULTIPLES
    with np.errstate(divide="ignore"):  # an infinite β gives an infinite bound
        candidates = 1 / (1 / weighted_gap_at(scales) - 1 / scales)
    return np.asarray(M * candidates.min(axis=-1))


def mcdiarmid(alpha: TrialValues, *, n: int, delta: float) -> TrialValues:
    """A bound on ‖h_S − E h_S‖ that holds with probability 1 − δ, to compare with Lemma 1.

    It is not in the paper. The Efron–Stein inequality bounds the mean of the deviation, and
    McDiarmid's bounded-differences inequality bounds the excess over that mean.
    """
    bound_on_mean = alpha * math.sqrt(n / 2)
    return bound_on_mean * (1 + math.sqrt(math.log(1 / delta)))


def bousquet_elisseeff(beta: TrialValues, *, n: int, delta: float, M: float) -> TrialValues:
    """The classical bound on R − R_S in its replace-one form, to compare with Corollary 1.

    It holds with probability 1 − δ.
    """
    return beta + (2 * n * beta + M) * math.sqrt(math.log(1 / delta) / (2 * n))

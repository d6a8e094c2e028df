"""From α to the deviation, the complexity and the generalisation gap.

α may be an array, one value a trial. With a bound α_i for each position, pass √(Σα_i²/n).
"""

import math
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Geometry:
    """The space in which distances are measured: ℓq on coefficients, an RKHS, or L2(P)."""

    kind: str  # "coefficients", "rkhs" or "predictions"
    q: float = 2.0
    dimension: int = 1

    @property
    def not_smooth(self) -> str:
        """Why the space is not (2, D)-smooth, or an empty string if it is."""
        if 2 <= self.q < math.inf:
            return ""
        return f"ℓ{self.q:g} is not (2, D)-smooth for any D; use a finite norm of at least 2"

    @property
    def smoothness(self) -> float:
        """D."""
        return math.sqrt(self.q - 1)

    @property
    def dual_exponent(self) -> float:
        """The exponent of the dual norm. For q ≥ 2 it is also the dual's type, with C_p = 1."""
        if self.q == math.inf:
            return 1.0
        return math.inf if self.q == 1 else self.q / (self.q - 1)

    def dual_bound(self, euclidean: float) -> float:
        """A bound on ‖x‖ in the dual norm, from a Euclidean one, for q ≥ 2."""
        return float(euclidean * self.dimension ** (1 / 2 - 1 / self.q))


def _k(delta: float) -> float:
    return math.sqrt(2 * math.log(2 / delta))


def lemma1(alpha: Any, *, n: int, delta: float, D: float = 1.0) -> Any:
    """The radius r of the ball around E h_S that holds h_S with probability 1 − δ."""
    return D * alpha * _k(delta) * math.sqrt(n)


def theorem1(alpha: Any, *, n: int, delta: float, B: float, D: float = 1.0, p: float = 2.0) -> Any:
    """Bound on the Rademacher complexity of that ball. B is in the dual norm, of type p."""
    return D * B * _k(delta) * alpha * n ** (1 / p - 1 / 2)


def corollary1(beta: Any, *, n: int, delta: float, M: float) -> Any:
    """Bound on R − R_S with probability 1 − 2δ, where β = LBα."""
    return 2 * _k(delta) * beta + M * math.sqrt(math.log(1 / delta) / (2 * n))


def theorem2(beta: Any, *, n: int, delta: float, M: float, a: float) -> Any:
    """Bound on R − a/(a−1)·R_S with probability 1 − 2δ, where β = LBα."""
    return 8 * _k(delta) * beta + (6 * a + 8) * M * math.log(1 / delta) / (3 * n)


def mcdiarmid(alpha: Any, *, n: int, delta: float) -> Any:
    """Bound on the deviation with probability 1 − δ: Efron–Stein, then bounded differences."""
    return alpha * math.sqrt(n / 2) * (1 + math.sqrt(math.log(1 / delta)))


def bousquet_elisseeff(beta: Any, *, n: int, delta: float, M: float) -> Any:
    """The classical bound on R − R_S with probability 1 − δ, in its replace-one form."""
    return beta + (2 * n * beta + M) * math.sqrt(math.log(1 / delta) / (2 * n))

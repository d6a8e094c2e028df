"""Proposition 3: the stability of minimising (1/n) Σ loss + lam ‖h‖_p^p."""

import math
from functools import lru_cache

import numpy as np

from stabexp.theory.losses import Loss
from stabexp.theory.stability import PaperStability, Problem, Stability, missing_bounds


def radius(loss: Loss, *, lam: float, p: float, feature_bound: float, target_bound: float) -> float:
    """R, a bound on ‖h_S‖_p."""
    # Pairing the optimality condition with h gives p·lam·‖h‖_p^p = −(1/n) Σ u·slope(u).
    by_pull = float((loss.pull(target_bound) / (p * lam)) ** (1 / p))
    ratio = loss.lipschitz(0, target_bound) * feature_bound / (p * lam)
    # Compared before the power 1/(p − 1) is taken, which overflows near p = 1.
    return by_pull if ratio >= by_pull ** (p - 1) else float(ratio ** (1 / (p - 1)))


def corrected_alpha(*, L: float, B: float, R: float, lam: float, p: float, n: int) -> float:
    """Sure bound on ‖h_S − h_{S^i}‖_p; LB/(lam·n) at p = 2."""
    # The penalty is p(p−1)R^(p−2)-strongly convex on the ball; one example moves the gradient
    # by at most 2LB/n.
    return float(2 * L * B * R ** (2 - p) / (p * (p - 1) * lam * n))


@lru_cache(maxsize=256)
def gradient_spread(loss: Loss, U: float, Y: float) -> float:
    """ρ: at any one h, all examples' gradients lie in a ball of radius Bρ. It is at most L.

    The grids over V = B‖h‖ and over the cosine c between x and h are rounded upward.
    """
    V, c = np.linspace(0, U, 33)[:, None], np.linspace(-1, 1, 4001)
    scores = np.where(c[1:] > 0, V[1:], V[:-1]) * c[1:]  # the largest in each cell
    slopes = np.maximum(loss.slope(scores, np.full_like(scores, -1.0 if loss.margin else -Y)), 0)
    # Any centre is valid. The best lies level with the gradient that is furthest from h's line.
    widest = np.argmax(slopes**2 * (1 - c[1:] ** 2), axis=1)
    centre = np.maximum(c[1:] * slopes, 0)[np.arange(len(slopes)), widest, None]
    squares = centre**2 + np.maximum(slopes * (slopes - 2 * centre * c[:-1]), 0)
    return min(math.sqrt(squares.max()), loss.lipschitz(U, Y))


def printed_alpha(*, L: float, B: float, M: float, lam: float, p: float, n: int) -> float:
    """The α of the paper, whose constant C has the wrong exponent."""
    C = p * (p - 1) * (M / lam) ** ((p - 1) / p) / 4
    return float(L * B / (C * lam * n)) if C else math.inf


def rerm_stability(loss: Loss, problem: Problem, *, lam: float, p: float = 2.0) -> Stability:
    """The three versions of α, with every constant derived from the loss and the data's bounds."""
    if reason := missing_bounds(problem, loss):
        return no_rerm_bound(loss, reason)
    B, Y, n = problem.feature_bound, problem.target_bound, problem.n
    R = radius(loss, lam=lam, p=p, feature_bound=B, target_bound=Y)
    L, M = loss.lipschitz(B * R, Y), loss.largest(B * R, Y)
    rho = gradient_spread(loss, B * R, Y) if L < 1e150 and B * R < 1e150 else L
    return PaperStability(
        loss=loss,
        alpha=corrected_alpha(L=L, B=B, R=R, lam=lam, p=p, n=n),
        radius=R,
        exponent=p,
        constants={"lam": lam, "p": p, "B": B},
        family="rerm",
        sharp=corrected_alpha(L=rho, B=B, R=R, lam=lam, p=p, n=n),
        printed=printed_alpha(L=L, B=B, M=M, lam=lam, p=p, n=n),
    )


def no_rerm_bound(loss: Loss, reason: str) -> Stability:
    """The answer of a regularised learner that misses an assumption of Proposition 3."""
    return PaperStability(loss=loss, reason=reason, family="rerm")

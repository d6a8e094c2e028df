"""Proposition 3: the stability of regularised ERM, which minimises (1/n) Σ loss + lam ‖h‖_p^p.

L, M, B and R are the paper's bounds on the loss's slope, the loss, the features and the fit.
"""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from stabexp._types import Array
from stabexp.errors import Unsupported
from stabexp.theory.losses import Loss
from stabexp.theory.objective import Intercept, Objective
from stabexp.theory.stability import (
    PaperStability,
    Problem,
    Stability,
    loss_overflow,
    missing_bounds,
)


def radius(loss: Loss, *, lam: float, p: float, feature_bound: float, target_bound: float) -> float:
    """R, a bound on ‖h_S‖_p. It is the smaller of two that follow from optimality."""
    # Pairing the optimality condition with h gives p·lam·‖h‖_p^p = −(1/n) Σ u·slope(u).
    by_pull = float((loss.pull(target_bound) / (p * lam)) ** (1 / p))
    # The slope at the origin gives ‖h‖_p^(p−1) ≤ ratio.
    ratio = loss.lipschitz(0, target_bound) * feature_bound / (p * lam)
    # The two are compared before the power 1/(p − 1) is taken, which overflows near p = 1.
    if ratio >= by_pull ** (p - 1):
        return by_pull
    return float(ratio ** (1 / (p - 1)))


def corrected_alpha(*, L: float, B: float, R: float, lam: float, p: float, n: int) -> float:
    """A sure bound on ‖h_S − h_{S^i}‖_p. At p = 2 it is LB/(lam·n)."""
    # The penalty is p(p−1)R^(p−2)-strongly convex on the ball; one example moves the gradient
    # by at most 2LB/n.
    return float(2 * L * B * R ** (2 - p) / (p * (p - 1) * lam * n))


@lru_cache(maxsize=256)
def gradient_spread(loss: Loss, U: float, Y: float) -> float:
    """ρ: at any one h, all examples' gradients lie in a ball of radius Bρ. It is at most L.

    It is found on a grid of shape (32 sizes V = B‖h‖, 4,000 cosines between x and h). Each cell
    takes its worst corner, so the result is rounded upward.
    """
    if not loss.is_smooth:  # a row at the kink may take any subgradient, whatever its direction
        return loss.lipschitz(U, Y)
    V = np.linspace(0, U, 33)[:, None]
    cosines = np.linspace(-1, 1, 4001)
    lower_cosines = cosines[:-1]
    upper_cosines = cosines[1:]
    largest_scores = np.where(upper_cosines > 0, V[1:], V[:-1]) * upper_cosines
    slopes = _largest_slopes(loss, largest_scores, Y)
    # Any centre is valid. The best lies level with the gradient that is furthest from h's line.
    furthest = np.argmax(slopes**2 * (1 - upper_cosines**2), axis=1)
    centre = np.maximum(upper_cosines * slopes, 0)[np.arange(len(slopes)), furthest, None]
    squared_distances = centre**2 + np.maximum(slopes * (slopes - 2 * centre * lower_cosines), 0)
    return min(math.sqrt(squared_distances.max()), loss.lipschitz(U, Y))


def _largest_slopes(loss: Loss, scores: Array, Y: float) -> Array:
    """φ: the longest gradient in the direction of a unit vector x with this score, or 0.

    It comes from x itself with a positive slope, or from −x with a negative one. The two differ
    if the loss is not symmetric. Among the targets, one of the two extremes is the worst.
    """
    extreme = 1.0 if loss.margin else Y
    slopes = np.zeros_like(scores)
    for target in (-extreme, extreme):
        targets = np.full_like(scores, target)
        slopes = np.maximum(slopes, loss.slope(scores, targets))
        slopes = np.maximum(slopes, -loss.slope(-scores, targets))
    return slopes


def printed_alpha(*, L: float, B: float, M: float, lam: float, p: float, n: int) -> float:
    """The α of the paper, whose constant C has the wrong exponent."""
    C = p * (p - 1) * (M / lam) ** ((p - 1) / p) / 4
    return float(L * B / (C * lam * n)) if C else math.inf


def unmet_assumptions(objective: Objective) -> Unsupported | None:
    """Why Proposition 3 does not cover this objective, or None if it does."""
    reasons = []
    if objective.intercept is Intercept.FREE:
        reasons.append(
            "a free intercept voids the bounds: set fit_intercept=False and add a constant feature"
        )
    if objective.intercept is Intercept.PENALISED and objective.intercept_scaling != 1:
        reasons.append("the intercept is penalised on another scale: set intercept_scaling=1")
    if not objective.lam > 0:
        reasons.append(
            "there is no single positive penalty: set alpha or C to one finite number above 0"
        )
    if objective.class_weight is not None:
        reasons.append("class weights change the loss: set class_weight=None")
    if objective.features.has_scaler:
        reasons.append("the scaler changes with the sample: scale the table beforehand")
    return Unsupported("; ".join(reasons)) if reasons else None


def rerm_stability(objective: Objective, problem: Problem) -> Stability:
    """The printed, corrected and sharp α, with every constant derived from the loss and data."""
    loss = objective.loss
    unmet = unmet_assumptions(objective)
    if unmet:
        return no_rerm_bound(loss, unmet)
    problem = replace(problem, feature_bound=_feature_bound(objective, problem.feature_bound))
    missing = missing_bounds(problem, loss)
    if missing:
        return no_rerm_bound(loss, missing)
    n = problem.n
    lam = objective.at_size(n).lam
    p = objective.penalty.p
    B = problem.feature_bound
    Y = problem.target_bound
    R = radius(loss, lam=lam, p=p, feature_bound=B, target_bound=Y)
    overflow = loss_overflow(loss, B * R, Y)
    if overflow:
        return no_rerm_bound(loss, overflow)
    L = loss.lipschitz(B * R, Y)
    M = loss.largest(B * R, Y)
    would_overflow = not (L < 1e150 and B * R < 1e150)
    rho = L if would_overflow else gradient_spread(loss, B * R, Y)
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


def no_rerm_bound(loss: Loss, unmet: Unsupported) -> Stability:
    """The answer of a regularised learner that misses an assumption of Proposition 3."""
    return PaperStability(loss=loss, reason=unmet.reason, family="rerm")


def _feature_bound(objective: Objective, bound_on_x: float) -> float:
    """B in the space where the model is linear."""
    kernel = objective.features.kernel
    if kernel is not None:
        return kernel.feature_bound(bound_on_x)
    if objective.intercept is Intercept.PENALISED:
        return math.hypot(bound_on_x, objective.intercept_scaling)
    return bound_on_x

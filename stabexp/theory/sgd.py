"""Proposition 4: the stability of two SGD runs that share their start and their index stream."""

import math
from dataclasses import dataclass

import numpy as np

from stabexp._types import Array
from stabexp.theory.losses import Loss
from stabexp.theory.stability import PaperStability, Problem, Stability, missing_bounds

_SLACK = 1 + 1e-12  # a step exactly at its limit must not be lost to the rounding of B
_LARGEST_STRETCH = 1e100  # beyond it c_t is far above 2R, so the cap leaves a valid, finite bound


@dataclass(frozen=True, kw_only=True)
class Descent:
    """h ← Π(h − η_t·(∇loss + 2·lam·h)) from h = 0, with η = `steps`, on the rows `stream`."""

    loss: Loss
    steps: Array
    stream: Array
    schedule: str
    shuffled: bool
    lam: float
    radius: float

    @property
    def regime(self) -> str:
        if self.loss.max_curvature is None:
            return "non-smooth"
        if not self.loss.convex:
            return "non-convex"
        return "strongly convex" if self.lam else "convex"


def sgd_stability(run: Descent, problem: Problem) -> Stability:
    """The printed α, and the corrected α_i of this index stream."""
    B, Y, n, steps = problem.feature_bound, problem.target_bound, problem.n, run.steps
    gamma = 2 * run.lam
    s = (run.loss.max_curvature or 0) * B**2 + gamma
    constants: dict[str, float | str] = {"T": len(steps), "regime": run.regime}
    reason = missing_bounds(problem, run.loss) or _unmet(run, s)
    R = math.inf if reason else _radius(run, B, Y, s)
    if math.isinf(R):
        reason = reason or f"nothing bounds ‖h‖: set radius, or a step of at most 1/s = {1 / s:.4g}"
        return PaperStability(loss=run.loss, reason=reason, constants=constants, family="sgd")

    G = run.loss.lipschitz(B * R, Y) * B
    if run.regime == "non-smooth":
        squares = np.sum(steps**2)
        others = np.maximum(squares - np.bincount(run.stream, steps**2, n), 0)
        alpha = 2 * G * (np.sqrt(others) + np.bincount(run.stream, steps, n))
        mean, spread = 2 * G * (math.sqrt(squares) + steps.sum() / n), None
    else:
        c = _effects(run, G, s)
        alpha, mean = np.bincount(run.stream, c, n), c.sum() / n
        spread = float(n * mean**2 + np.sum((_with_swaps(c, n) if run.shuffled else c) ** 2))
        constants |= {"s": s, "gamma": gamma}
    printed, why_not = _printed_alpha(run, G, s, n)
    return PaperStability(
        loss=run.loss,
        alpha=alpha,
        radius=R,
        mean_alpha=float(mean),
        spread=spread,
        constants=constants,
        family="sgd",
        printed=printed,
        printed_reason=why_not,
    )


def _unmet(run: Descent, s: float) -> str:
    """The assumption on the step size that the run breaks, if any."""
    if run.regime == "non-convex":
        fine = run.schedule == "inverse"
        return "" if fine else "a non-convex loss needs steps c/t: set schedule='inverse'"
    # For a loss with a kink, s is the curvature of the penalty alone.
    limit = 2 if run.regime == "convex" else 1
    if run.steps[0] * s <= limit * _SLACK:
        return ""
    return (
        f"the step {run.steps[0]:g} is above {limit}/s = {limit / s:.4g}, "
        f"the limit of the {run.regime} regime"
    )


def _radius(run: Descent, B: float, Y: float, s: float) -> float:
    """The least of the bounds on ‖h_t‖ that apply."""
    G, gamma = run.loss.lipschitz(math.inf, Y) * B, 2 * run.lam
    first, total = run.steps[0], float(run.steps.sum())
    bounds = [run.radius]
    if first * gamma <= 2:
        bounds.append(G * total)
    if gamma and first * gamma <= _SLACK:
        bounds.append(G / gamma)
    if run.regime in ("convex", "strongly convex") and first * s <= _SLACK:
        bounds.append(math.sqrt(2 * run.loss.largest(0, Y) * total))
    return min(bounds)


def _effects(run: Descent, G: float, s: float) -> Array:
    """c_t: a step on the replaced row adds 2Gη_t, and each later step stretches that by ρ."""
    rho = 1 + s * run.steps if run.regime == "non-convex" else 1 - 2 * run.lam * run.steps
    with np.errstate(over="ignore"):
        later = np.append(np.cumprod(rho[:0:-1])[::-1], 1.0)
    return np.asarray(2 * G * run.steps * np.minimum(later, _LARGEST_STRETCH))


def _with_swaps(c: Array, n: int) -> Array:
    """In a shuffled epoch, changing one index swaps it with a later one, chosen uniformly."""
    parts = []
    for epoch in np.split(c, range(n, len(c), n)):
        later_sum = np.cumsum(epoch[::-1])[::-1] - epoch
        parts.append(epoch + later_sum / np.maximum(np.arange(len(epoch))[::-1], 1))
    return np.concatenate(parts)


def _printed_alpha(run: Descent, G: float, s: float, n: int) -> tuple[float | None, str]:
    if run.regime == "convex":
        return float(2 * G * run.steps.sum() / n), ""
    if run.regime == "strongly convex":
        if run.schedule != "constant":
            return None, "the paper's strongly convex case needs schedule='constant'"
        return G / (run.lam * n), ""
    if run.regime == "non-convex" and s > 0 and n > 1:
        c, T = float(run.steps[0]), len(run.steps)
        scale = (2 * c * G) ** (1 / (s * c + 1)) * T ** (s * c / (s * c + 1))
        return (1 + 1 / (s * c)) / (n - 1) * scale, ""
    return None, "the paper covers smooth losses only"

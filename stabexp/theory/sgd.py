"""Proposition 4: the stability of two SGD runs that share their start and their index stream."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

from stabexp._types import Array
from stabexp.theory.losses import Loss
from stabexp.theory.stability import PaperStability, Problem, Stability, missing_bounds

_SLACK = 1 + 1e-12  # a step exactly at its limit must not be lost to the rounding of B
_LARGEST_STRETCH = 1e100  # beyond it c_t is far above 2R, so the cap leaves a valid, finite bound
MOMENTUM = "with momentum a step can stretch a difference, and no sure bound is known"


@dataclass(frozen=True, kw_only=True)
class Descent:
    """v ← momentum·v + ∇loss + 2·lam·h, then h ← Π(h − η_t·v), from 0 and with η = `steps`.

    A step takes the mean loss of the next `batch` rows of the `stream`. The run gives the mean of
    the last share `average` of its iterates, or at 0 the last one.
    """

    loss: Loss
    steps: Array
    stream: Array
    schedule: str
    shuffled: bool
    lam: float
    radius: float
    batch: int = 1
    momentum: float = 0.0
    average: float = 0.0

    @property
    def regime(self) -> str:
        if self.loss.max_curvature is None:
            return "non-smooth"
        if not self.loss.convex:
            return "non-convex"
        return "strongly convex" if self.lam else "convex"

    @property
    def sizes(self) -> Array:
        """How many rows each step takes; the last may get fewer."""
        return np.minimum(len(self.stream) - self.batch * np.arange(len(self.steps)), self.batch)

    @property
    def shares(self) -> Array:
        """The weight of each iterate in what the run gives."""
        T = len(self.steps)
        before = self.window_starts(np.array(T))
        return np.asarray((np.arange(T) >= before) / (T - before))

    def window_starts(self, ends: Array) -> Array:
        """For a run that stops after `ends` steps, how many iterates it leaves out."""
        # 0.07·100 is a hair above 7.
        return np.asarray(ends - np.maximum(np.ceil(self.average * ends / _SLACK), 1).astype(int))

    def per_visit(self, values: Array) -> Array:
        """Each step's value, shared out among its visits."""
        if self.batch == 1:
            return values
        return np.repeat(values / self.sizes, self.batch)[: len(self.stream)]


def carried(gains: Array, factors: Array) -> Array:
    """out[t] = gains[t] + factors[t]·out[t + 1], which is a bidiagonal system."""
    band = np.empty((2, len(gains)), order="F")
    np.negative(factors[:-1], out=band[0, 1:])
    return np.asarray(blas.dtbsv(1, band, gains, diag=1))


@dataclass(frozen=True)
class Limits:
    """The smoothness s, the radius R and the largest gradient G; or a `reason` for no bound."""

    s: float
    R: float = math.inf
    G: float = math.inf
    reason: str = ""


def limits_of(run: Descent, problem: Problem) -> Limits:
    B, Y = problem.feature_bound, problem.target_bound
    s = (run.loss.max_curvature or 0) * B**2 + 2 * run.lam
    reason = MOMENTUM if run.momentum else missing_bounds(problem, run.loss) or _unmet(run, s)
    R = math.inf if reason else _radius(run, B, Y, s)
    if math.isinf(R):
        reason = reason or f"nothing bounds ‖h‖: set radius, or a step of at most 1/s = {1 / s:.4g}"
        return Limits(s, reason=reason)
    return Limits(s, R, run.loss.lipschitz(B * R, Y) * B)


def sgd_stability(run: Descent, problem: Problem) -> Stability:
    """The printed α, and the corrected α_i of this index stream."""
    n, steps, found = problem.n, run.steps, limits_of(run, problem)
    constants: dict[str, float | str] = {"T": len(steps), "regime": run.regime}
    if found.reason:
        return PaperStability(loss=run.loss, reason=found.reason, constants=constants, family="sgd")

    G, s = found.G, found.s
    if run.regime == "non-smooth":
        reach = _reach(run, s)
        squares, pushes = steps**2 * reach, steps * reach
        others = np.maximum(squares.sum() - np.bincount(run.stream, run.per_visit(squares), n), 0)
        alpha = 2 * G * (np.sqrt(others) + np.bincount(run.stream, run.per_visit(pushes), n))
        mean, spread = 2 * G * (math.sqrt(squares.sum()) + pushes.sum() / n), None
    else:
        c = run.per_visit(2 * G * steps * _reach(run, s))
        alpha, mean = np.bincount(run.stream, c, n), c.sum() / n
        spread = float(n * mean**2 + np.sum((_with_swaps(c, n) if run.shuffled else c) ** 2))
        constants |= {"s": s, "gamma": 2 * run.lam}
    printed, why_not = _printed_alpha(run, G, s, n)
    return PaperStability(
        loss=run.loss,
        alpha=alpha,
        radius=found.R,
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


def stretches(run: Descent, s: float) -> Array:
    """ρ_t, by which a step may stretch a difference. With a kink it adds to its square instead."""
    if run.regime == "non-convex":
        return np.asarray(1 + s * run.steps)
    return np.asarray(1 - 2 * run.lam * (run.regime != "non-smooth") * run.steps)


def capped(stretch: Array) -> Array:
    return np.asarray(np.fmin(stretch, _LARGEST_STRETCH))


def _reach(run: Descent, s: float) -> Array:
    """How much of a difference that step t makes is in what the run gives."""
    rho = stretches(run, s)
    if run.average:
        return capped(carried(run.shares, np.roll(rho, -1)))
    with np.errstate(over="ignore"):
        return capped(np.append(np.cumprod(rho[:0:-1])[::-1], 1.0))


def _with_swaps(c: Array, n: int) -> Array:
    """In a shuffled epoch, changing one index swaps it with a later one, chosen uniformly."""
    parts = []
    for epoch in np.split(c, range(n, len(c), n)):
        later_sum = np.cumsum(epoch[::-1])[::-1] - epoch
        parts.append(epoch + later_sum / np.maximum(np.arange(len(epoch))[::-1], 1))
    return np.concatenate(parts)


def _printed_alpha(run: Descent, G: float, s: float, n: int) -> tuple[float | None, str]:
    if run.batch > 1 or run.average:
        return None, "the paper covers steps on single examples, and the last iterate"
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

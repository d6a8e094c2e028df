"""Proposition 4, as printed and as corrected: the stability of stochastic gradient descent.

Two runs start at 0 and visit the same stream of row indices, on samples that differ in row i. A
step on a shared row multiplies their distance by at most the expansion factor ρ_t, and a step on
row i adds at most 2Gη_t to it. So a visit to row i at step t adds at most

    c_t = 2Gη_t·ρ_{t+1}⋯ρ_T

to the final distance, and the corrected α_i is the sum of c_t over the visits to row i. The paper
prints one α for all streams, which is at best a bound on the mean. docs/proofs.md has the proofs.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from stabexp._types import Array
from stabexp.errors import Unsupported
from stabexp.theory.losses import Loss
from stabexp.theory.stability import (
    PaperStability,
    Problem,
    Stability,
    loss_overflow,
    missing_bounds,
)

# A value that is exactly at a limit, such as a step of 1/s, must not pass it by rounding.
_ROUNDING_MARGIN = 1 + 1e-12

# Beyond this expansion c_t is far above the diameter 2R, so the cap leaves a valid, finite bound.
_LARGEST_EXPANSION = 1e100


@dataclass(frozen=True, kw_only=True)
class Descent:
    """Everything about a run of SGD except the data.

    From h = v = 0, step t takes the mean loss of the next `batch` rows of the `stream`, and sets

        v ← momentum·v + ∇loss + 2·lam·h,    h ← Π(h − η_t·v),

    where Π projects on the ball of the given `radius`.
    """

    loss: Loss
    steps: Array  # the step sizes η_1, …, η_T
    stream: Array  # the index of the row at each visit
    schedule: str  # the name of the rule that gave the step sizes
    shuffled: bool  # whether each epoch is a permutation, as opposed to draws with replacement
    lam: float
    radius: float  # infinite if there is no projection
    batch: int = 1
    momentum: float = 0.0
    average: float = 0.0  # the output is the mean of this last share of the iterates; at 0, h_T

    @property
    def regime(self) -> str:
        """The case of Proposition 4, or "non-smooth", which the paper does not treat.

        A loss whose curvature has no known bound counts as non-smooth.
        """
        if self.loss.max_curvature is None:
            return "non-smooth"
        if not self.loss.convex:
            return "non-convex"
        return "strongly convex" if self.lam else "convex"

    @property
    def batch_sizes(self) -> Array:
        """The size of each step's batch. The last batch may be smaller than the others."""
        visits_left = len(self.stream) - self.batch * np.arange(len(self.steps))
        return np.minimum(visits_left, self.batch)

    @property
    def iterate_weights(self) -> Array:
        """The weight of each iterate in the output of the run."""
        T = len(self.steps)
        window_start = self.window_starts(np.array(T))
        in_window = np.arange(T) >= window_start
        return np.asarray(in_window / (T - window_start))

    def window_starts(self, ends: Array) -> Array:
        """For runs that stop after `ends` steps, how many early iterates the average leaves out."""
        # Without the margin, 0.07·100 would come out just above 7 and be rounded up to 8.
        window_lengths = np.ceil(self.average * ends / _ROUNDING_MARGIN)
        return np.asarray(ends - np.maximum(window_lengths, 1).astype(int))

    def per_visit(self, per_step: Array) -> Array:
        """Divide each step's value equally among the visits of its batch."""
        if self.batch == 1:
            return per_step
        return np.repeat(per_step / self.batch_sizes, self.batch)[: len(self.stream)]

    def smoothness(self, B: float) -> float:
        """s, the smoothness in h of the penalised loss. With a kink, that of the penalty alone."""
        loss_curvature = 0 if self.loss.max_curvature is None else self.loss.max_curvature
        return loss_curvature * B**2 + 2 * self.lam


@dataclass(frozen=True)
class SgdConstants:
    """The constants that Proposition 4 needs."""

    s: float  # the smoothness
    R: float  # a bound on the norm of every iterate
    G: float  # a bound on the norm of the loss's gradient


class _CorrectedBound(NamedTuple):
    """The corrected Proposition 4, with the meanings of the same fields of `Stability`."""

    alpha: Array
    mean_alpha: float
    spread: float | None


def sgd_stability(run: Descent, problem: Problem) -> Stability:
    """Proposition 4 for one run: the printed α, and the corrected α_i of the run's index stream."""
    limits = sgd_constants(run, problem)
    constants: dict[str, float | str] = {"T": len(run.steps), "regime": run.regime}
    if isinstance(limits, Unsupported):
        return PaperStability(
            loss=run.loss, reason=limits.reason, constants=constants, family="sgd"
        )

    if run.regime == "non-smooth":
        corrected = _non_smooth_bound(run, limits, problem.n)
    else:
        corrected = _smooth_bound(run, limits, problem.n)
        constants |= {"s": limits.s, "gamma": 2 * run.lam}
    printed = _printed_alpha(run, limits, problem.n)
    return PaperStability(
        loss=run.loss,
        alpha=corrected.alpha,
        radius=limits.R,
        mean_alpha=corrected.mean_alpha,
        spread=corrected.spread,
        constants=constants,
        family="sgd",
        printed=None if isinstance(printed, Unsupported) else printed,
        printed_reason=printed.reason if isinstance(printed, Unsupported) else "",
    )


def sgd_constants(run: Descent, problem: Problem) -> SgdConstants | Unsupported:
    """Check the assumptions of Proposition 4, and derive its constants from the data's bounds."""
    B = problem.feature_bound
    Y = problem.target_bound
    s = run.smoothness(B)
    obstacle = _unmet_assumption(run, problem, s)
    if obstacle is not None:
        return obstacle
    R = _iterate_radius(run, B, Y, s)
    if math.isinf(R):
        if run.loss.max_curvature is None:
            return Unsupported("nothing bounds ‖h‖: set radius, or give the Loss a max_curvature")
        reason = f"nothing bounds ‖h‖: set radius, or a step of at most 1/s = {1 / s:.4g}"
        return Unsupported(reason)
    overflow = loss_overflow(run.loss, B * R, Y)
    if overflow:
        return overflow
    G = run.loss.lipschitz(B * R, Y) * B
    return SgdConstants(s, R, G)


def _unmet_assumption(run: Descent, problem: Problem, s: float) -> Unsupported | None:
    """The first assumption of Proposition 4 that the run or the data breaks, if there is one."""
    if run.momentum:
        return Unsupported(
            "with momentum a step can stretch a difference, and no sure bound is known"
        )
    undeclared = missing_bounds(problem, run.loss)
    if undeclared:
        return undeclared
    if run.regime == "non-convex":
        if run.schedule == "inverse":
            return None
        return Unsupported("a non-convex loss needs steps c/t: set schedule='inverse'")
    largest_step = run.steps[0]  # no schedule lets the steps grow
    limit = 2 if run.regime == "convex" else 1
    if largest_step * s <= limit * _ROUNDING_MARGIN:
        return None
    return Unsupported(
        f"the step {largest_step:g} is above {limit}/s = {limit / s:.4g}, "
        f"the limit of the {run.regime} regime"
    )


def _iterate_radius(run: Descent, B: float, Y: float, s: float) -> float:
    """R, the least of those bounds on ‖h_t‖ whose conditions hold. It may be infinite."""
    G = run.loss.lipschitz(math.inf, Y) * B  # over all scores, so infinite for the squared loss
    gamma = 2 * run.lam
    largest_step = run.steps[0]
    step_sum = float(run.steps.sum())

    radii = [run.radius]
    if largest_step * gamma <= 2:
        radii.append(G * step_sum)
    if gamma and largest_step * gamma <= _ROUNDING_MARGIN:
        radii.append(G / gamma)
    if run.regime in ("convex", "strongly convex") and largest_step * s <= _ROUNDING_MARGIN:
        largest_loss_at_origin = run.loss.largest(0, Y)
        radii.append(math.sqrt(2 * largest_loss_at_origin * step_sum))
    return min(radii)


def _smooth_bound(run: Descent, limits: SgdConstants, n: int) -> _CorrectedBound:
    """The corrected Proposition 4: α_i = Σc_t over the visits to row i.

    The spread A = nᾱ² + Σc_t² corrects Lemma 1, since the random stream moves the output too.
    """
    c = run.per_visit(2 * limits.G * run.steps * _effect_on_output(run, limits.s))
    alpha = np.bincount(run.stream, weights=c, minlength=n)
    mean_alpha = c.sum() / n
    index_effects = _shuffled_index_effects(c, n) if run.shuffled else c
    spread = n * mean_alpha**2 + np.sum(index_effects**2)
    return _CorrectedBound(alpha, float(mean_alpha), float(spread))


def _non_smooth_bound(run: Descent, limits: SgdConstants, n: int) -> _CorrectedBound:
    """The counterpart of Proposition 4 for a loss with a kink, which the paper does not treat.

    A step on a shared row adds at most (2Gη_t)² to the squared distance, so
    α_i = 2G√(Ση_t² over the visits to other rows) + 2G·(Ση_t over the visits to row i).
    """

    def sum_by_row(per_step: Array) -> Array:
        return np.bincount(run.stream, weights=run.per_visit(per_step), minlength=n)

    effects = _effect_on_output(run, limits.s)
    steps = run.steps * effects
    squared_steps = run.steps**2 * effects
    squares_of_other_rows = np.maximum(squared_steps.sum() - sum_by_row(squared_steps), 0)
    alpha = 2 * limits.G * (np.sqrt(squares_of_other_rows) + sum_by_row(steps))
    mean_alpha = 2 * limits.G * (math.sqrt(squared_steps.sum()) + steps.sum() / n)
    return _CorrectedBound(alpha, float(mean_alpha), spread=None)


def _printed_alpha(run: Descent, limits: SgdConstants, n: int) -> float | Unsupported:
    """Proposition 4 as printed.

    The two convex cases are true on average over the streams, and the non-convex case is false.
    """
    G = limits.G
    s = limits.s
    if run.batch > 1 or run.average:
        return Unsupported("the paper covers steps on single examples, and the last iterate")
    if run.regime == "convex":
        return float(2 * G * run.steps.sum() / n)
    if run.regime == "strongly convex":
        if run.schedule != "constant":
            return Unsupported("the paper's strongly convex case needs schedule='constant'")
        return G / (run.lam * n)  # 2G/(γn), with γ = 2·lam
    if run.regime == "non-convex":
        if n == 1:
            return Unsupported("the paper's non-convex formula divides by n − 1, and n is 1")
        if s == 0:
            return Unsupported("the paper's non-convex formula divides by the smoothness s = 0")
        c = float(run.steps[0])  # η_t = c/t
        T = len(run.steps)
        sc = s * c
        growth: float = (2 * c * G) ** (1 / (sc + 1)) * T ** (sc / (sc + 1))
        return (1 + 1 / sc) / (n - 1) * growth
    if run.loss.is_smooth:
        return Unsupported("the paper needs the smoothness s: give the Loss a max_curvature")
    return Unsupported("the paper covers smooth losses only")


def expansion_factors(run: Descent, s: float) -> Array:
    """ρ_t, the most by which step t on a shared row can multiply the distance between two runs."""
    if run.regime == "non-convex":
        return np.asarray(1 + s * run.steps)
    if run.regime == "non-smooth":  # a shared step adds to the squared distance instead
        return np.ones(len(run.steps))
    return np.asarray(1 - 2 * run.lam * run.steps)


def cap_expansion(expansion: Array) -> Array:
    """Replace products of the ρ_t that are huge, or have overflowed, by a finite cap."""
    return np.asarray(np.fmin(expansion, _LARGEST_EXPANSION))


def solve_backward_recursion(gains: Array, factors: Array) -> Array:
    """Solve the backward recursion out[t] = gains[t] + factors[t]·out[t + 1].

    The arrays are vectors of one length, and the last factor is not used. The recursion is an upper
    bidiagonal system with a unit diagonal, so BLAS's banded triangular solver runs it.
    """
    band = np.empty((2, len(gains)), order="F")  # row 1, the diagonal, is never read
    np.negative(factors[:-1], out=band[0, 1:])
    return np.asarray(blas.dtbsv(1, band, gains, diag=1))


def _effect_on_output(run: Descent, s: float) -> Array:
    """For each step t, the most that a distance of 1 after that step can move the run's output.

    This is ρ_{t+1}⋯ρ_T for the last iterate, and Σ_{k≥t} w_k·ρ_{t+1}⋯ρ_k for the average Σw_k·h_k.
    """
    rho = expansion_factors(run, s)
    if run.average:
        next_rho = np.roll(rho, -1)
        return cap_expansion(solve_backward_recursion(run.iterate_weights, next_rho))
    with np.errstate(over="ignore"):
        later_products = np.cumprod(rho[1:][::-1])[::-1]
        return cap_expansion(np.append(later_products, 1.0))


def _shuffled_index_effects(c: Array, n: int) -> Array:
    """For each visit of a shuffled run, a bound on the mean effect of choosing another index there.

    Another index trades places with a later one of the same epoch, whose place is uniform. So each
    c_t is increased by the mean of those that follow it in its epoch.
    """
    effects = []
    for epoch in np.split(c, range(n, len(c), n)):
        later_sums = np.cumsum(epoch[::-1])[::-1] - epoch
        later_counts = np.arange(len(epoch))[::-1]
        effects.append(epoch + later_sums / np.maximum(later_counts, 1))
    return np.concatenate(effects)

"""A working-set method for a loss with a kink in an RKHS.

A row that is clear of the kink has its dual variable θ at an end of its box, so only the rows near
the kink are free. A factor of their Gram matrix turns their problem into a linear one. Its answer
is certified on the whole sample, and any row that turns out to be on the wrong side is freed too.
"""

from dataclasses import dataclass, replace

import numpy as np

from stabexp._types import Array
from stabexp.learners.solvers import interior
from stabexp.learners.solvers.gram_factor import gram_factor
from stabexp.learners.solvers.kernel_newton import KernelNewton
from stabexp.learners.solvers.kernel_problem import Candidate, KernelProblem
from stabexp.theory.losses import Loss
from stabexp.theory.penalties import Penalty

_INSIDE_SHARE = 0.02  # a θ is inside its box if it is this share of the width from both ends
_ROUNDED_SHARE = 1e-7  # one that is nearer to an end than this is taken to lie at it
_SPARE_ROWS = 16
_FEW_ROWS = 64  # a sample of this size is solved whole
_SMOOTHINGS = (1e-1, 1e-2, 1e-3)  # barrier weights, as shares of the largest loss at a score of 0


@dataclass(frozen=True, kw_only=True)
class _Boxed(Loss):
    """The largest θ·(y − u) in a box that is fixed for each row, whatever its target."""

    low: Array
    high: Array

    def box(self, y: Array) -> tuple[Array, Array]:
        return np.broadcast_to(self.low, y.shape), np.broadcast_to(self.high, y.shape)

    def value(self, u: Array, y: Array) -> Array:
        return np.asarray(np.maximum(self.low * (y - u), self.high * (y - u)))


def minimise(problem: KernelProblem) -> Candidate:
    """Solve from nothing. Smoothed losses first show which rows lie near the kink."""
    n = len(problem.y)
    if n <= _FEW_ROWS:
        return minimise_from(problem, np.zeros(n), np.zeros(n), is_free=np.ones(n, dtype=bool))
    low, high = problem.loss.box(problem.y)
    scale = float(np.max((high - low) * np.abs(problem.y))) or 1.0
    coef = np.zeros(n)
    for smoothing in _SMOOTHINGS:
        smoothed = interior.Smoothed(loss=problem.loss, mu=smoothing * scale)
        rough = KernelNewton(replace(problem, loss=smoothed)).minimise(coef)
        coef = rough.coef
    theta = problem.dual_scale * coef
    return minimise_from(problem, theta, rough.scores, is_free=np.zeros(n, dtype=bool))


def minimise_from(problem: KernelProblem, theta: Array, scores: Array, is_free: Array) -> Candidate:
    """Solve from the dual variables and scores of a nearby function, and with some free rows."""
    low, high = problem.loss.box(problem.y)
    is_inside = _is_inside(problem, theta, _INSIDE_SHARE)
    is_free = is_free | is_inside
    theta_if_fixed = np.where(problem.y > scores, high, low)
    spare_count = np.count_nonzero(is_inside) // 2 + _SPARE_ROWS
    while True:
        distances_to_kink = np.where(is_free, np.inf, np.abs(problem.y - scores))
        is_free[np.argsort(distances_to_kink, kind="stable")[:spare_count]] = True
        theta = _with_free_rows_solved(problem, theta_if_fixed, np.flatnonzero(is_free))
        candidate = problem.certify(theta / problem.dual_scale)
        scores = candidate.scores
        wanted_theta = np.where(problem.y > scores, high, low)
        is_misplaced = ~is_free & (wanted_theta != theta_if_fixed)
        if not is_misplaced.any():
            return _polished(problem, candidate)
        is_free |= is_misplaced


def _is_inside(problem: KernelProblem, theta: Array, share: float) -> Array:
    """Which dual variables are further from both ends of their box than this share of its width."""
    low, high = problem.loss.box(problem.y)
    return np.asarray(np.minimum(theta - low, high - theta) > share * (high - low))


def _polished(problem: KernelProblem, candidate: Candidate) -> Candidate:
    """Put the rows at the kink exactly on it. A weak penalty magnifies the solver's error in θ."""
    if not 2 * candidate.least_error < candidate.error < np.inf:
        return candidate
    theta = problem.dual_scale * candidate.coef
    at_kink = np.flatnonzero(_is_inside(problem, theta, _ROUNDED_SHARE))
    residuals = (problem.y - candidate.scores)[at_kink]
    coef = candidate.coef.copy()
    coef[at_kink] += np.linalg.lstsq(problem.gram_of(at_kink), residuals, rcond=None)[0]
    return min(candidate, problem.certify(coef), key=lambda each: each.error)


def _with_free_rows_solved(problem: KernelProblem, theta_if_fixed: Array, free: Array) -> Array:
    """The best dual variables among those in which only the `free` rows may change."""
    theta = theta_if_fixed.copy()
    theta[free] = 0
    fixed_scores = problem.scores(theta / problem.dual_scale)
    low, high = problem.loss.box(problem.y)
    # A mean over the free rows alone gives each more weight, so the penalty grows to match.
    penalty = Penalty(problem.lam * len(theta) / len(free))
    solution = interior.minimise(
        gram_factor(problem.gram_of(free)).features,
        problem.y[free] - fixed_scores[free],
        _Boxed(low=low[free], high=high[free]),
        penalty,
    )
    theta[free] = solution.theta
    return theta

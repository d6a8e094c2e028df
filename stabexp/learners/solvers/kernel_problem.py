"""Regularised ERM in an RKHS, stated in the coefficients c of f = Σ c_j·k(x_j, ·).

The objective is the mean loss plus lam·‖f‖². Its certificate is that of the linear case, with each
length taken in the kernel's norm. It uses the kernel's values alone, however c was found.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import EPS, lengths
from stabexp.learners.solvers.interior import duality_gaps
from stabexp.learners.solvers.solution import is_small_error
from stabexp.theory.kernels import KernelMatrix
from stabexp.theory.losses import Loss
from stabexp.theory.penalties import Penalty


class Candidate(NamedTuple):
    """A function that lies within `error` of the minimiser, in the kernel's norm."""

    coef: Array  # one for each row of the sample
    scores: Array  # at those rows
    error: float
    least_error: float  # the part of `error` that only allows for rounding

    @property
    def norm(self) -> float:
        return math.sqrt(max(float(self.coef @ self.scores), 0))

    @property
    def has_converged(self) -> bool:
        return is_small_error(self.error, self.norm)


@dataclass(frozen=True, eq=False)
class KernelProblem:
    """The objective on one sample, whose rows are among the landmarks of `gram`.

    So a sample and its neighbours share one matrix, and none of them copies it.
    """

    gram: KernelMatrix
    landmarks: Array  # for each row of the sample, its position in `gram`
    y: Array
    loss: Loss
    lam: float

    @property
    def dual_scale(self) -> float:
        """At the minimiser, this times a row's coefficient is minus the slope of its loss."""
        return 2 * self.lam * len(self.y)

    @cached_property
    def row_lengths(self) -> Array:
        """√k(x, x) for each row."""
        return np.asarray(np.sqrt(np.maximum(self.gram.values.diagonal()[self.landmarks], 0)))

    def on_landmarks(self, coef: Array) -> Array:
        """The same function, with one coefficient for each landmark."""
        return np.bincount(self.landmarks, coef, minlength=len(self.gram.values))

    def scores(self, coef: Array) -> Array:
        return np.asarray((self.gram.values @ self.on_landmarks(coef))[self.landmarks])

    def gram_of(self, rows: Array | slice) -> Array:
        """A copy of the kernel's values between these rows of the sample."""
        landmarks = self.landmarks[rows]
        return np.asarray(self.gram.values[np.ix_(landmarks, landmarks)])

    def certify(self, coef: Array) -> Candidate:
        n = len(self.y)
        scores = self.scores(coef)
        typical_score_error = self.gram.rounding * lengths(self.on_landmarks(coef)) / math.sqrt(n)
        if self.loss.is_smooth:
            slopes, curvatures = self.loss.derivatives(scores, self.y)
            theta = -slopes
            gradient_rounding = curvatures.max() * typical_score_error * self.row_lengths.max()
            gap = 0.0
            gap_rounding = 0.0
        else:
            low, high = self.loss.box(self.y)
            theta = np.clip(self.dual_scale * coef, low, high)
            gradient_rounding = 0.0
            gap = float(self.gaps(theta, scores).mean())
            gap_rounding = float((high - low).max() * typical_score_error)
        gradient_rounding += 4 * EPS * np.mean(np.abs(theta) * self.row_lengths)
        gradient_norm = self._norm_of(2 * self.lam * coef - theta / n)

        def error_for(gradient_norm: float, gap: float) -> float:
            unused = np.zeros(1)  # an ℓ2 penalty is equally convex everywhere
            return float(Penalty(self.lam).error_bound(unused, unused, gradient_norm, gap))

        error = error_for(gradient_norm + gradient_rounding, gap + gap_rounding)
        if math.isnan(error):
            error = math.inf
        return Candidate(coef, scores, error, error_for(gradient_rounding, gap_rounding))

    def gaps(self, theta: Array, scores: Array) -> Array:
        """For a loss with a kink: each row's duality gap, for dual variables inside their box."""
        low, high = self.loss.box(self.y)
        return duality_gaps(self.y - scores, EPS * np.abs(self.y), theta - low, high - theta)

    def _norm_of(self, coef: Array) -> float:
        """The kernel's norm of the function with these coefficients, rounded upward."""
        coef = self.on_landmarks(coef)
        square = max(coef @ self.gram.values @ coef, 0)
        return math.sqrt(square + self.gram.rounding * (coef @ coef))

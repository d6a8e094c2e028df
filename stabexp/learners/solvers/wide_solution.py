"""The solver for ℓ2-penalised linear models on wide or sparse data. A fit needs no Hessian."""

import math
from functools import cached_property
from typing import Self

import numpy as np

from stabexp._types import Array
from stabexp.learners.solvers import conjugate
from stabexp.learners.solvers.conjugate import Point, without_common_part
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.scaled_design import ScaledDesign
from stabexp.learners.solvers.solution import (
    Neighbours,
    NoMinimiserError,
    Shape,
    Tolerance,
    TrainingProblem,
)
from stabexp.learners.solvers.wide_neighbours import BLOCK_VALUES, WideNeighbourSolver
from stabexp.theory.objective import Objective

MAX_INVERSE_SIZE = 12_000  # the fast path holds one matrix of size n × n or d × d

# An error of a larger share of the scores would hide the digits of one row's effect on them.
_ROUGH_SHARE = 1e-6


class WideSolution:
    """A `Solution` for the squared, logistic, Poisson and softmax losses, with Euclidean errors."""

    has_dual_form = True
    takes_sparse = True

    def __init__(self, problem: TrainingProblem) -> None:
        self.problem = problem
        self.score_count = problem.shape.scores
        with np.errstate(all="ignore"):  # values that overflow end up uncertified
            self.design = ScaledDesign(problem)
            self.point, error = conjugate.minimise(self._start())
        if not math.isfinite(error):
            raise NoMinimiserError(
                "No minimiser could be certified. Scale the columns, or raise the penalty."
            )
        coef, intercepts = self.design.to_parameters(self.point.v)
        stretch = self.design.euclidean_stretch(self.point.norm.reach)[0]
        rounding = self.design.centring_rounding(coef)
        self.error = float(error * stretch + rounding.sum())
        self.prediction_error = math.inf  # as in `LinearFits.own_prediction_error`
        self.error_axes: Array | None = None
        self.coef = coef
        self.intercept: float | Array = intercepts
        if self.score_count == 1:
            self.coef = coef[0]
            self.intercept = float(intercepts[0])
            self.prediction_error = self._prediction_error(error, rounding)

    @classmethod
    def handles(cls, objective: Objective, is_weighted: bool) -> bool:
        has_loss = objective.loss.is_self_concordant or objective.loss.has_several_scores
        has_penalty = objective.penalty.is_ridge and objective.lam > 0
        return has_loss and has_penalty and objective.features.kernel is None

    @classmethod
    def values_held(cls, objective: Objective, shape: Shape) -> float:
        # A refit is held beside the fit of the whole sample.
        for_fit = 2 * (6.0 * shape.stored + 12.0 * (shape.n + shape.d) * shape.scores)
        size = min(shape.n, shape.d)
        if shape.scores > 1 or size > MAX_INVERSE_SIZE:
            return for_fit
        in_block = min(BLOCK_VALUES, shape.n * max(shape.n, shape.d))
        return for_fit + size**2 + 20.0 * in_block

    @classmethod
    def solve(cls, problem: TrainingProblem) -> Self:
        return cls(problem)

    @property
    def euclidean_error(self) -> float:
        return self.error

    @property
    def is_rough(self) -> bool:
        """Whether the Euclidean error says little about the scores, as with unscaled columns."""
        squares = self.design.X * self.design.X
        typical_row = math.sqrt(1 + squares.sum() / self.design.n)
        typical_score = math.sqrt(np.mean(self.point.scores**2))
        return self.error * typical_row > _ROUGH_SHARE * typical_score

    def neighbours(self, edits: RowEdits, tolerance: Tolerance) -> Neighbours:
        count = len(edits)
        # Only the request decides, so that a neighbour does not depend on what was asked before.
        if self._inverse_pays(max(count, tolerance.total_edits), edits.width) and self._solver:
            return self._solver.solve(edits, tolerance)
        coef = np.zeros((count, *self.coef.shape))
        intercepts = np.zeros((count, *np.shape(self.intercept)))
        return Neighbours(coef, intercepts, np.full(count, np.inf))

    @cached_property
    def _solver(self) -> WideNeighbourSolver | None:
        try:
            return WideNeighbourSolver(self.point)
        except np.linalg.LinAlgError:
            return None

    def _inverse_pays(self, edit_count: int, width: int) -> bool:
        """Whether the inverse saves time, beside solving each edit from a warm start."""
        n, d, stored, scores = self.problem.shape
        size = min(n, d)
        if scores > 1 or size > MAX_INVERSE_SIZE:
            return False
        # The costs are rough, and in nanoseconds.
        is_dense = isinstance(self.problem.X, np.ndarray)
        per_entry = 0.25 if is_dense else 1.0
        refit = 2e6 + 100 * (per_entry * stored + n + d)
        inverse = 0.02 * size**3 + (0.02 * size * stored if is_dense else 15 * size**2)
        neighbour = 0.1 * size**2 + 3 * per_entry * stored + 20 * (n * width + d) + 0.1 * width**3
        return bool(edit_count * (refit - neighbour) > inverse)

    def _prediction_error(self, error: float, rounding: Array) -> float:
        design = self.design
        with np.errstate(all="ignore"):
            bound = self.point.norm.prediction_errors(
                np.array([error]),
                self.point.scores,
                design.weights[:, None],
                design.row_lengths[:, None],
                rounding,
            )
        return float(bound[0])

    def _start(self) -> Point:
        """The problem's guess, unless a model with no coefficients does better."""
        design = self.design
        v = np.zeros((len(design.is_penalised), self.score_count))
        if design.has_free_intercept:
            v[-1] = self._best_constant()
        point = Point(design, v)
        if self.problem.start is None:
            return point
        guess = design.from_parameters(np.atleast_2d(self.problem.start))
        guessed = Point(design, without_common_part(guess))
        return guessed if guessed.value < point.value else point

    def _best_constant(self) -> Array:
        """The scores that minimise the loss among constants. Raises if they are not finite."""
        design = self.design
        loss = design.loss
        if loss.has_several_scores:
            logarithms = np.log(np.bincount(design.y, design.weights))
            constant = logarithms - logarithms.mean()
        elif loss.margin:
            odds = design.weights[design.y > 0].sum() / design.weights[design.y < 0].sum()
            constant = np.log(odds)
        else:
            mean = design.y @ design.weights / design.total_weight
            constant = np.log(mean) if loss.log_link else mean
        if loss.is_quadratic or np.isfinite(constant).all():
            return np.asarray(constant)
        cause = "a class has no weight" if loss.has_several_scores else "all targets are the same"
        raise NoMinimiserError(
            f"There is no minimiser: {cause}, so the intercept grows without limit. Use a larger "
            "sample."
        )

"""The solver for multiclass logistic regression with an ℓ2 penalty or none, by a dense Hessian.

Like the solver for two classes, it handles weights, an intercept and a scaler in the units of X.
"""

import contextlib
import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import blocks, lengths
from stabexp.learners.solvers.collinearity import why_singular
from stabexp.learners.solvers.column_scaler import ColumnScaler, ScalerReach
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.multinomial import MultinomialDesign, MultinomialPoint, minimise
from stabexp.learners.solvers.multinomial_edits import MultinomialEdits, has_low_rank
from stabexp.learners.solvers.multinomial_neighbours import MultinomialNeighbourSolver
from stabexp.learners.solvers.solution import (
    Neighbours,
    NoMinimiserError,
    Shape,
    Tolerance,
    TrainingProblem,
)
from stabexp.learners.solvers.whitened import SingularError
from stabexp.theory.losses import Multinomial
from stabexp.theory.objective import Intercept, Objective

MAX_PARAMETERS = 3000  # K·(d + 1); it holds dense matrices of that size

# A pass over the data costs some fifty times as much as the expansion. So the expansion's answer
# stands if it misses a relative tolerance by at most this factor. A caller who then finds its error
# too large asks again with absolute goals, which are met in full.
_EXPANSION_SLACK = 4.0


class MultinomialSolution:
    """A `Solution` whose errors are lengths in the norm of the Hessian.

    Its own coordinates are the used columns, centred if there is an intercept or the scaler
    centres, and then a column of ones for an intercept.
    """

    has_dual_form = False
    takes_sparse = False

    def __init__(self, problem: TrainingProblem, reach: ScalerReach | None = None) -> None:
        """`reach` limits the objective's scaler to some of the used columns."""
        self.problem = problem
        self.objective = problem.objective
        n, d = problem.X.shape
        self.y = problem.y.astype(int)
        self.class_counts = np.bincount(self.y)
        self.weights = np.ones(n) if problem.weights is None else problem.weights
        self.total_weight = self.weights.sum()
        if not self.total_weight > 0:
            raise NoMinimiserError("Every weight of the sample is 0. Give more rows a weight.")
        self.has_intercept = self.objective.intercept is Intercept.FREE

        features = self.objective.features
        self.used = np.delete(np.arange(d), features.unused_columns)
        k = len(self.used)
        self.columns = np.ones((k + self.objective.has_offset, n))
        self.columns[:k] = problem.X.T[self.used]
        if reach is None:
            reach = ScalerReach(np.full(k, features.centres), np.full(k, features.scales))
        self.scaler = ColumnScaler(self.columns[:k], reach, centres_all=self.has_intercept)

        with np.errstate(all="ignore"):
            self.point = self._minimise(self._design(k + self.has_intercept))
        self.parameters = self._in_units_of_X(self.point.h)  # the intercept is last in each class
        self.coef = self.parameters[:, :-1]
        self.intercept = self.parameters[:, -1]
        self.error = self.point.error
        self.axes = self._axes_in_units_of_X(self.point)
        self.error_axes: Array | None = self.axes

    @classmethod
    def handles(cls, objective: Objective, is_weighted: bool) -> bool:
        if not isinstance(objective.loss, Multinomial) or objective.features.kernel is not None:
            return False
        has_l2_penalty = objective.penalty.p == 2 and not objective.penalty.l1
        return has_l2_penalty and objective.intercept is not Intercept.PENALISED

    @classmethod
    def values_held(cls, objective: Objective, shape: Shape) -> float:
        size = shape.scores * (shape.d + 1)
        if size > MAX_PARAMETERS or not shape.can_be_dense:
            return math.inf
        for_rows = shape.n * (5.0 * shape.d + 12.0 * shape.scores)
        for_cubic_form = 4.0 * min(size, 220) ** 3
        return for_rows + 14.0 * size**2 + for_cubic_form

    @classmethod
    def solve(cls, problem: TrainingProblem) -> Self:
        return cls(problem)

    @property
    def euclidean_error(self) -> float:
        return self.error * _longest_axis(self.axes)

    def neighbours(self, edits: RowEdits, tolerance: Tolerance) -> Neighbours:
        count = len(edits)
        axes = self._neighbour_axes
        parameters = np.tile(self.parameters, (count, 1, 1))
        errors = np.full(count, np.inf)

        has_firm_goal = tolerance.goals is not None or tolerance.is_euclidean
        slack = 1.0 if has_firm_goal else _EXPANSION_SLACK
        classes, width = self._neighbour_solver.curvature.shape
        touched_rows = edits.width + edits.X.shape[1]
        values_per_edit = classes * width * classes * touched_rows
        if not has_low_rank(touched_rows, width):
            values_per_edit = (classes * width) ** 2 + (classes + width) * touched_rows
        for block in blocks(np.arange(count), values_per_edit, 2**19):
            design_edits, is_valid = self._edits_of_design(edits[block])
            positions = block[is_valid]
            if not positions.size:
                continue
            allowed_error = partial(self._allowed_error, tolerance, positions)
            moves, errors[positions] = self._neighbour_solver.solve(
                design_edits[is_valid], allowed_error, count, slack
            )
            moves[np.isinf(errors[positions])] = 0
            parameters[positions] += (moves @ axes.T).reshape(len(moves), classes, -1)

        coef = parameters[..., :-1]
        intercepts = parameters[..., -1]
        if tolerance.is_euclidean:
            return Neighbours(coef, intercepts, errors * self._longest_neighbour_axis)
        return Neighbours(coef, intercepts, errors, axes)

    def _design(self, width: int) -> MultinomialDesign:
        """The objective on the first so many columns."""
        # The design sums its losses, and its penalty is given by the second derivative.
        curvature = 2 * self.objective.lam
        if not self.objective.sums_losses:
            curvature *= self.total_weight
        penalty_curvature = np.zeros(width)
        penalty_curvature[: len(self.used)] = curvature * self.scaler.penalty_factors
        columns = self.columns[:width]
        if not self.weights.all():  # an outlier with no weight must not weaken the certificate
            columns = columns * (self.weights > 0)
        return MultinomialDesign(columns, self.y, self.weights, penalty_curvature)

    def _minimise(self, design: MultinomialDesign) -> MultinomialPoint:
        if self.problem.start is not None:
            with contextlib.suppress(SingularError):
                point = minimise(MultinomialPoint(design, self._own_start(self.problem.start)))
                if math.isfinite(point.error):
                    return point
        try:
            point = MultinomialPoint(
                design, np.zeros((len(self.class_counts), len(design.columns)))
            )
        except SingularError as error:
            raise NoMinimiserError(self._why_singular(error.hessian)) from None
        with contextlib.suppress(SingularError):
            point = minimise(point)
            if math.isfinite(point.error):
                return point
        raise NoMinimiserError(self._why_unbounded())

    def _own_start(self, start: Array) -> Array:
        h = start[:, self.used]
        if self.has_intercept:
            h = np.column_stack([h, start[:, -1] + h @ self.scaler.centre])
        return np.asarray(h - h.mean(axis=0))

    def _in_units_of_X(self, h: Array) -> Array:
        """From this solver's parameters (..., D) to coefficients and an intercept (..., d + 1)."""
        k = len(self.used)
        parameters = np.zeros((*h.shape[:-1], self.problem.X.shape[1] + 1))
        parameters[..., self.used] = h[..., :k]
        parameters[..., -1] = h[..., k:].sum(axis=-1) - h[..., :k] @ self.scaler.centre
        return parameters

    def _axes_in_units_of_X(self, point: MultinomialPoint) -> Array:
        axes = point.curvature.axes.T
        converted = self._in_units_of_X(axes.reshape(len(axes), *point.curvature.shape))
        return np.asarray(converted.reshape(len(axes), -1).T)

    def _why_unbounded(self) -> str:
        """The message for a sample on which Newton's method found no minimiser."""
        if self.has_intercept and not np.bincount(self.y, self.weights).all():
            return (
                "There is no minimiser: every row of one class has the weight 0, so its intercept "
                "falls without limit. Drop those rows, or give them a weight."
            )
        if self.objective.lam:
            return "No minimiser could be certified. Scale the columns, or raise the penalty."
        return (
            "There is no minimiser: the classes are separable, at least in some rows such as a "
            "category that lacks a class, so coefficients grow without limit. Add a penalty."
        )

    def _why_singular(self, hessian: Array) -> str:
        """The message for a design that lacks rank. It names the columns involved."""
        if self.objective.lam:
            return self._why_unbounded()
        # At the start all classes are equally likely, so every contrast has the same block.
        width = len(self.used) + self.has_intercept
        return why_singular(hessian[:width, :width], self.problem.column_names, self.used)

    @property
    def _has_moving_origin(self) -> bool:
        """Whether every score is 0 at the sample's mean, which differs for each neighbour."""
        return self.objective.has_offset and not self.has_intercept

    @cached_property
    def _neighbour_solver(self) -> MultinomialNeighbourSolver:
        if not self._has_moving_origin:
            return MultinomialNeighbourSolver(self.point)
        # The neighbours get an intercept, which a constraint then ties to their own mean.
        h = np.column_stack([self.point.h, np.zeros(len(self.point.h))])
        return MultinomialNeighbourSolver(MultinomialPoint(self._design(len(self.columns)), h))

    @cached_property
    def _neighbour_axes(self) -> Array:
        if not self._has_moving_origin:
            return self.axes
        return self._axes_in_units_of_X(self._neighbour_solver.point)

    @cached_property
    def _longest_neighbour_axis(self) -> float:
        return _longest_axis(self._neighbour_axes)

    def _allowed_error(
        self, tolerance: Tolerance, positions: Array, moves: Array, which: Array
    ) -> Array:
        """The whitened error that is allowed to the `moves` of the edits at positions[which]."""
        if tolerance.goals is not None:
            allowed = tolerance.goals[positions[which]]
        elif tolerance.is_euclidean:
            allowed = 0.99 * tolerance.relative * lengths(moves @ self._neighbour_axes.T)
        else:
            allowed = tolerance.relative * lengths(moves)
        if tolerance.is_euclidean:
            allowed = allowed / self._longest_neighbour_axis
        return np.asarray(allowed)

    def _edits_of_design(self, edits: RowEdits) -> tuple[MultinomialEdits, Array]:
        """The edits as changes of the design, and which of them this describes correctly."""
        k = len(self.used)
        new_rows = np.ones((*edits.y.shape, len(self.columns)))
        new_rows[..., :k] = edits.X[..., self.used] - self.scaler.centre
        rows = np.concatenate([self.columns.T[edits.rows], new_rows], axis=1)
        y = np.hstack([self.y[edits.rows], edits.y.astype(int)])
        new_weights = np.ones(edits.y.shape) if edits.weights is None else edits.weights
        weights = np.hstack([-self.weights[edits.rows], new_weights])
        signs = np.where(np.arange(y.shape[1]) < edits.width, -1.0, 1.0)
        columns = (rows * (weights != 0)[..., None]).swapaxes(1, 2)

        # A sample with other classes has a model of another shape.
        is_of_class = y[..., None] == np.arange(len(self.class_counts))
        is_valid = is_of_class.any(axis=2).all(axis=1)
        is_valid &= (self.class_counts + signs @ is_of_class > 0).all(axis=1)

        penalty_ratio = np.ones((len(edits), len(self.columns)))
        if not self.objective.sums_losses:  # against a sum, a mean's penalty follows the weights
            penalty_ratio *= 1 + weights.sum(axis=1, keepdims=True) / self.total_weight
            is_valid &= penalty_ratio[:, 0] > 1e-6
        origin = None
        if self.objective.features.has_scaler:
            with np.errstate(all="ignore"):  # an edit that leaves no row is not valid
                scalers = self.scaler.after(rows[..., :k].transpose(1, 2, 0), signs, None)
            if scalers.penalty_ratios is not None and self.objective.lam:
                penalty_ratio[:, :k] *= scalers.penalty_ratios.T
            is_valid &= scalers.is_valid
            if self._has_moving_origin:
                origin = np.column_stack([scalers.centre_shifts.T, np.ones(len(edits))])

        design_edits = MultinomialEdits(edits.rows, columns, y, weights, origin=origin)
        if self.objective.lam and (penalty_ratio != 1).any():
            design_edits = replace(design_edits, penalty_ratio=penalty_ratio)
        return design_edits, is_valid


def _longest_axis(axes: Array) -> float:
    """The largest Euclidean length of a move whose whitened length is 1."""
    return float(np.sqrt(np.linalg.eigvalsh(axes.T @ axes)[-1]))

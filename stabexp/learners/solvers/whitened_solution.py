"""The solver for generalised linear models: any self-concordant loss, with an ℓ2 penalty or none.

It handles weights, an intercept and a scaler. It works in the units of X, where refitting the
scaler only changes each coefficient's penalty and the centre at which the intercept is taken.
"""

import math
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from stabexp._types import Array
from stabexp.learners.arrays import blocks, column_lengths, in_fast_order, transpose_into
from stabexp.learners.solvers import whitened
from stabexp.learners.solvers.collinearity import why_singular
from stabexp.learners.solvers.column_scaler import ColumnScaler, ScalerReach
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.fill_values import FillChanges
from stabexp.learners.solvers.solution import (
    Neighbours,
    NoMinimiserError,
    Shape,
    Tolerance,
    TrainingProblem,
)
from stabexp.learners.solvers.whitened import Design, SingularError, WhitenedProblem
from stabexp.learners.solvers.whitened_neighbours import FEW_ROWS, NeighbourSolver, WhitenedEdits
from stabexp.theory.objective import Intercept, Objective

MAX_FEATURES = 3000  # it holds dense d × d matrices

# For a quadratic loss further digits are cheap, so its neighbours get at least this accuracy.
_QUADRATIC_TOLERANCE = 1e-10


class WhitenedSolution:
    """A `Solution` whose errors are lengths in the norm of the Hessian.

    Its own coordinates are the used columns, centred if the intercept allows that, and then a
    column of ones if one is needed.
    """

    has_dual_form = False
    takes_sparse = False

    def __init__(self, problem: TrainingProblem, reach: ScalerReach | None = None) -> None:
        """`reach` limits the objective's scaler to some of the used columns."""
        self.problem = problem
        self.objective = problem.objective
        self.n, d = problem.X.shape
        self.weights = np.ones(self.n) if problem.weights is None else problem.weights
        self.total_weight = self.weights.sum()
        if not self.total_weight > 0:
            raise NoMinimiserError("Every weight of the sample is 0. Give more rows a weight.")
        self.used = np.delete(np.arange(d), self.objective.features.unused_columns)

        self.has_free_intercept = self.objective.intercept is Intercept.FREE
        self.has_ones = self.objective.has_offset
        self.centre = np.zeros(len(self.used))
        self.scaler: ColumnScaler | None = None
        self.point = self._minimise(self._design(self._columns(reach)))

        to_units_of_X = np.zeros((d + 1, len(self.point.h)))
        to_units_of_X[self.used, np.arange(len(self.used))] = 1
        if self.has_ones:
            to_units_of_X[d] = np.append(-self.centre, 1)
        self.parameters = to_units_of_X @ self.point.h  # the coefficients, then the intercept
        self.axes = to_units_of_X @ self.point.axes
        self.coef = self.parameters[:-1]
        self.intercept = float(self.parameters[-1])
        self.error = self.point.error
        self.error_axes: Array | None = self.axes

    @classmethod
    def handles(cls, objective: Objective, is_weighted: bool) -> bool:
        is_linear = objective.features.kernel is None
        return is_linear and objective.loss.is_self_concordant and objective.penalty.is_ridge

    @classmethod
    def values_held(cls, objective: Objective, shape: Shape) -> float:
        if shape.d > MAX_FEATURES or not shape.can_be_dense:
            return math.inf
        return 5.0 * shape.n * shape.d + 8.0 * shape.d**2

    @classmethod
    def solve(cls, problem: TrainingProblem) -> Self:
        return cls(problem)

    @property
    def euclidean_error(self) -> float:
        return self.error * self._longest_axis

    def relative_distance(self, parameters: Array) -> float:
        """How far other coefficients and their intercept lie from the minimiser.

        It is measured in the norm of the Hessian, as a share of the size of the coefficients or,
        if that is larger, of their sampling noise. An unused column must have the coefficient 0.
        """
        other = parameters[self.used]
        effects = self.point.h.copy()
        if self.has_ones:
            other = np.append(other, parameters[-1] + other @ self.centre)
            effects[-1] = 0
        both = np.column_stack([other - self.point.h, effects])
        distance, size = column_lengths(solve_triangular(self.point.axes, both))
        noise = np.linalg.norm(self.point.example_lengths * self.point.slopes)
        return float(distance / max(size, noise, 1e6 * self.error, 1e-300))

    def neighbours(
        self, edits: RowEdits, tolerance: Tolerance, fills: FillChanges | None = None
    ) -> Neighbours:
        """With `fills` each edit also refills the missing cells, as its new rows already are."""
        count = len(edits)
        parameters = np.empty((count, len(self.parameters)))
        errors = np.empty(count)
        touched_rows = edits.width + edits.X.shape[1]
        values_per_edit = len(self.parameters) * touched_rows
        if touched_rows > FEW_ROWS:  # each edit then has a Hessian of its own
            values_per_edit = max(values_per_edit, len(self.parameters) ** 2)

        for positions in blocks(np.arange(count), values_per_edit, 2**15):
            block = slice(positions[0], positions[-1] + 1)
            block_fills = None if fills is None else fills[block]
            whitened_edits, is_valid = self._whiten_edits(edits[block], block_fills)
            allowed_error = partial(self._allowed_error, tolerance, positions)
            moves, move_errors = self._neighbour_solver.solve(whitened_edits, allowed_error, count)
            errors[block] = np.where(is_valid, move_errors, np.inf)
            moves[:, ~np.isfinite(errors[block])] = 0
            np.add(moves.T @ self.axes.T, self.parameters, out=parameters[block])

        coef, intercepts = parameters[:, :-1], parameters[:, -1]
        if tolerance.is_euclidean:
            return Neighbours(coef, intercepts, errors * self._longest_axis)
        return Neighbours(coef, intercepts, errors, self.axes)

    def _columns(self, reach: ScalerReach | None) -> Array:
        """The features in this solver's coordinates, of shape (features, n)."""
        X = self.problem.X
        if len(self.used) < X.shape[1]:
            X = X[:, self.used]
        if not (self.has_ones or self.objective.features.scales):
            return in_fast_order(X).T
        k = len(self.used)
        columns = np.empty((k + 1 if self.has_ones else k, self.n))
        transpose_into(X, columns[:k])
        columns[k:] = 1
        if reach is None:
            features = self.objective.features
            reach = ScalerReach(np.full(k, features.centres), np.full(k, features.scales))
        # A free intercept absorbs any shift of the columns, and centred ones lose fewer digits.
        self.scaler = ColumnScaler(columns[:k], reach, centres_all=self.has_free_intercept)
        self.centre = self.scaler.centre
        return columns

    def _design(self, columns: Array) -> Design:
        objective = self.objective
        k = len(self.used)
        # The design sums its losses, and its penalty is given by the second derivative.
        curvature = 2 * objective.lam
        if not objective.sums_losses:
            curvature *= self.total_weight
        penalty_curvature = np.zeros(len(columns))
        penalty_curvature[:k] = curvature
        if self.scaler:
            penalty_curvature[:k] *= self.scaler.penalty_factors

        inverse_penalty = None
        if objective.intercept is Intercept.PENALISED:
            intercept_curvature = curvature / objective.intercept_scaling**2
            if objective.features.centres:
                inverse_penalty = 1 / intercept_curvature
            else:
                penalty_curvature[-1] = intercept_curvature
        elif objective.intercept is Intercept.NONE and objective.features.centres:
            inverse_penalty = 0.0
        y = self.problem.y
        return Design(columns, y, self.weights, objective.loss, penalty_curvature, inverse_penalty)

    def _start(self, design: Design) -> Array:
        """Where Newton's method starts, in this solver's coordinates."""
        start = np.zeros(len(design.columns))
        guess = self.problem.start
        if guess is not None:
            start[: len(self.used)] = guess[self.used]
            if self.objective.intercept is not Intercept.NONE:
                start[-1] = guess[-1] + guess[self.used] @ self.centre
        elif design.loss.log_link and self.has_free_intercept:
            mean = design.y @ self.weights / self.total_weight
            start[-1] = math.log(mean) if mean > 0 else 0.0
        return start

    def _minimise(self, design: Design) -> WhitenedProblem:
        with np.errstate(all="ignore"):
            try:
                point = WhitenedProblem(design, self._start(design))
            except SingularError as error:
                if self.objective.lam:
                    raise NoMinimiserError(self._why_unbounded(design)) from None
                message = why_singular(error.hessian, self.problem.column_names, self.used)
                raise NoMinimiserError(message) from None
            try:
                point = whitened.minimise(point)
            except SingularError:
                raise NoMinimiserError(self._why_unbounded(design)) from None
            if not math.isfinite(point.error):
                raise NoMinimiserError(self._why_unbounded(design))
        return point

    def _why_unbounded(self, design: Design) -> str:
        """The message for a sample on which Newton's method found no minimiser."""
        targets = np.unique(design.y[self.weights > 0])
        is_one_sided = len(targets) == 1 and (design.loss.margin or targets[0] == 0)
        if is_one_sided and self.has_free_intercept:
            return (
                "There is no minimiser: all targets are the same, so the intercept grows without "
                "limit. Use a larger sample."
            )
        if self.objective.lam or not np.isfinite(design.columns).all():
            return "No minimiser could be certified. Scale the columns, or raise the penalty."
        separable = "classes" if design.loss.margin else "zero counts"
        return (
            f"There is no minimiser: the {separable} are separable, at least in some rows such as "
            "a category with one outcome, so coefficients grow without limit. Add a penalty."
        )

    @cached_property
    def _neighbour_solver(self) -> NeighbourSolver:
        return NeighbourSolver(self.point)

    @cached_property
    def _longest_axis(self) -> float:
        """The largest Euclidean length of a move whose whitened length is 1."""
        return float(np.sqrt(np.linalg.eigvalsh(self.axes.T @ self.axes)[-1]))

    def _allowed_error(
        self, tolerance: Tolerance, positions: Array, moves: Array, which: Array
    ) -> Array:
        """The whitened error that is allowed to the `moves` of the edits at positions[which]."""
        relative = tolerance.relative
        if self.objective.loss.is_quadratic:
            relative = min(relative, _QUADRATIC_TOLERANCE)
        if tolerance.goals is not None:
            allowed = tolerance.goals[positions[which]]
        elif tolerance.is_euclidean:
            allowed = 0.99 * relative * column_lengths(self.axes @ moves)
        else:
            allowed = relative * column_lengths(moves)
        return np.asarray(allowed / self._longest_axis if tolerance.is_euclidean else allowed)

    def _whiten_edits(
        self, edits: RowEdits, fills: FillChanges | None = None
    ) -> tuple[WhitenedEdits, Array]:
        """The edits as changes of the design, and which of them this describes correctly."""
        point = self.point
        design = point.design
        k = len(self.used)
        positions = edits.rows.T
        rows = design.columns[:, positions].swapaxes(0, 1)
        scores = point.scores[positions]
        if fills:
            refills = fills.at_rows(positions)
            rows[:, fills.cells.columns] += refills
            scores = scores + fills.cells.coef @ refills
        y = design.y[positions]
        weights = -self.weights[positions]
        signs = -np.ones(edits.width)
        if not edits.is_removal:
            new_X = edits.X if k == edits.X.shape[2] else edits.X[..., self.used]
            new_rows = np.ones(rows.shape)
            np.subtract(new_X.transpose(1, 2, 0), self.centre[:, None], out=new_rows[:, :k])
            new_weights = np.ones(weights.shape) if edits.weights is None else edits.weights.T
            rows = np.concatenate([new_rows, rows])
            scores = np.vstack([point.h @ new_rows, scores])
            y = np.vstack([edits.y.T, y])
            weights = np.vstack([new_weights, weights])
            signs = np.append(-signs, signs)

        # Against a sum of losses, the penalty of a mean follows the sample's total weight.
        penalty_factor: Array = np.ones(1)
        if not self.objective.sums_losses:
            penalty_factor = 1 + weights.sum(axis=0) / self.total_weight
        is_valid = penalty_factor > 1e-6

        intercept_direction = None
        if self.scaler and (self.objective.features.scales or design.inverse_penalty is not None):
            scalers = self.scaler.after(rows[:, :k], signs, fills)
            is_valid = is_valid & scalers.is_valid
            if design.inverse_penalty is not None:
                intercept_direction = np.vstack([scalers.centre_shifts, np.ones(len(edits))])
            if scalers.penalty_ratios is not None:
                penalty_factor = penalty_factor * scalers.penalty_ratios

        penalty_change = None
        if self.objective.lam and (penalty_factor != 1).any():
            penalty_change = np.zeros(rows.shape[1:])
            penalty_change[:k] = design.penalty_curvature[:k, None] * (penalty_factor - 1)
        whitened_edits = WhitenedEdits(
            point.axes.T @ rows, scores, y, weights, penalty_change, intercept_direction, fills
        )
        return whitened_edits, is_valid

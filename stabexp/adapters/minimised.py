"""A linear model measured at the exact minimiser of its objective, by stabexp's own solvers."""

import contextlib
import copy
import math
import warnings
from dataclasses import replace
from typing import ClassVar, Literal, Self, TypeAlias

import numpy as np
from scipy import sparse

from stabexp._types import Array, Estimator, Features, Sample
from stabexp.adapters import recognition, seeding
from stabexp.adapters.fits import Fits, LinearFits, ModelFit, ToEstimator
from stabexp.adapters.learner import Batch, Learner, row_edits
from stabexp.adapters.recognised import Recognised
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.data.changes import Changes, Removals, Replacements
from stabexp.errors import Unsupported
from stabexp.learners.columns import Columns
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.solution import (
    NoMinimiserError,
    Shape,
    Solution,
    Tolerance,
    TrainingProblem,
)
from stabexp.learners.solvers.solve import has_converged, solve, solvers_for
from stabexp.learners.solvers.unpenalised import (
    ReducedSolution,
    solve_unpenalised,
    warn_of_lost_rank,
)
from stabexp.learners.solvers.whitened_solution import MAX_FEATURES
from stabexp.learners.solvers.wide_solution import WideSolution
from stabexp.theory.objective import Intercept, Objective

# The user's `exact`, or "converged" where a ranking chose the minimiser because the learner's own
# fit lies near it.
Exact: TypeAlias = bool | Literal["converged"] | None


class Minimised(Recognised):
    """It fits by `solve`, and gets its neighbours from the solution.

    A sample that lacks rank gets the solution that the estimator would choose. Unless `exact` is
    True, a sample that has no minimiser at all is left to the estimator's own solver.
    """

    batches: tuple[type[Changes], ...] = (Replacements, Removals)
    needs_global_seed = False
    is_exact = True
    can_vary = False

    # The first answer is accurate in the solver's norm. Those that miss `distance_tolerance` in
    # the measured norm are then solved again.
    solver_tolerance: ClassVar[Tolerance] = Tolerance(relative=1e-5)
    distance_tolerance: ClassVar[float] = 1e-4

    objective: Objective
    exact: Exact = True
    _as_it_runs: Learner
    _answers_lost_rank = True
    _usual_lost_rank = 0  # so many directions are undetermined on every sample, and need no warning

    def __init__(self, estimator: Estimator, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        self._population_shape = Shape.of(population[0][0], self.outputs)

    @classmethod
    def in_place_of(
        cls, learner: Learner, population: list[Sample], objective: Objective, exact: Exact
    ) -> Self:
        """The adapter that measures the minimiser of the objective that `learner` approaches."""
        minimised = cls(learner.estimator, learner.target, population)
        minimised.objective = objective
        minimised.exact = exact
        minimised.weights = learner.weights
        minimised.notes = learner.notes
        minimised.terms_left_out = learner.terms_left_out
        minimised._as_it_runs = learner
        if exact:
            minimised.notes += (
                "The exact minimiser is measured, wherever the learner’s own solver stops.",
            )
        # Balanced class weights change with every row, so a neighbour differs in all of them.
        if isinstance(objective.class_weight, str):
            minimised.batches = ()
        # On columns that are collinear throughout, an iterative solver has no one exact answer.
        X = population[0][0]
        is_direct = recognition.has_direct_solver(learner.estimator, is_sparse=sparse.issparse(X))
        if exact is True and not is_direct and not objective.is_penalised:
            columns = Columns(rows.join(population)[0], objective.has_offset)
            minimised._answers_lost_rank = not len(columns.aliased)
        return minimised

    def as_last_step(self, population: list[Sample]) -> Self:
        """The adapter for this model behind steps that give each sample columns of its own."""
        last_step = copy.copy(self)
        if not self.objective.is_penalised:
            # An encoder's indicators add up to the intercept, which leaves the predictions unique.
            columns = Columns(rows.join(population)[0], self.objective.has_offset)
            last_step.objective = self.objective.without_columns(columns.unused[:0])
            last_step._usual_lost_rank = len(columns.unused)
            last_step._answers_lost_rank = True
        return last_step

    def on_other_columns(self, d: int) -> Self:
        """The adapter for d columns. A kernel's default width depends on their number."""
        if self.objective.features.kernel is None:
            return self
        stated = recognition.stated_objective(self.estimator, d)
        assert isinstance(stated, Objective)
        adapted = copy.copy(self)
        adapted.objective = replace(self.objective, features=stated.features)
        return adapted

    def as_it_runs(self) -> Learner:
        return self if self.exact is True else self._as_it_runs

    def for_refits(self, seed: int, y: Array) -> Estimator:
        if self.exact:
            return self.tightened().tightened().seeded(seed)
        return self.seeded(seed)

    def solver_values(self, n: int) -> float:
        population = self._population_shape
        stored = n * population.d if self.densifies else population.stored * n // population.n
        shape = population._replace(n=n, stored=stored)
        solvers = solvers_for(self.objective, is_weighted=self.weights is not None, shape=shape)
        return solvers[0].values_held(self.objective, shape) if solvers else 0.0

    def neighbour_cost(self, n: int, d: int) -> float:
        if not self.batches:
            return math.inf
        if d > MAX_FEATURES:  # each neighbour takes products with an n × n matrix
            return 1e-9 * n * (n + d) * self.outputs + 1e-4
        if self.objective.penalty.l1 or self.objective.loss.has_several_scores:
            return 2e-8 * (d * self.outputs) ** 2 + 1e-4
        if self.objective.loss.is_quadratic:
            return 1e-7 * (d + 10)
        if not self.objective.loss.is_smooth:
            return 1e-8 * n * d + 1e-3
        return 2e-8 * d * d + 1e-5 + 2e-8 * min(n, 4e6 / n)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        if self.objective.loss.has_several_scores and 1 < len(np.unique(y)) < self.outputs:
            return self._fit_fewer_classes(X, y, seed)
        try:
            solution = self._solve(X, y)
        except NoMinimiserError as error:
            if self.exact is True:
                raise
            return self._fit_by_own_solver(X, y, seed, error)
        if isinstance(solution, ReducedSolution) and not recognition.drops_aliased_columns(
            self.estimator
        ):
            shortest, axes = self._minimum_norm(solution)
            if (shortest != solution.parameters).any():  # its neighbours are those of another point
                return self._as_fits(X, shortest[:-1], shortest[-1], solution.error, axes, None)
        is_euclidean = self.solver_tolerance.is_euclidean
        return self._as_fits(
            X,
            solution.coef,
            solution.intercept,
            solution.euclidean_error if is_euclidean else solution.error,
            None if is_euclidean else solution.error_axes,
            solution,
        )

    def neighbours(
        self, fit: LinearFits, X: Features, y: Array, changes: Changes, goals: Array | None = None
    ) -> Batch | None:
        solution: Solution | None = fit.model
        if solution is None:
            return None
        edits = self._edits(changes, X.shape[1])
        tolerance = replace(self.solver_tolerance, goals=goals, total_edits=changes.total)
        neighbours = solution.neighbours(edits, tolerance)
        intercepts = None
        if fit.intercept is not None and neighbours.intercepts is not None:
            intercepts = neighbours.intercepts.reshape(len(changes), -1)
        fits = replace(
            fit,
            coef=neighbours.coef.reshape(len(changes), *fit.coef.shape[1:]),
            intercept=intercepts,
            errors=neighbours.errors,
            axes=neighbours.error_axes,
            prediction_errors=neighbours.prediction_errors,
            model=None,
        )
        if recognition.split(self.estimator).scaler is not None:
            fits.to_estimator = None  # each neighbour has a scaler of its own

        def sharper(which: Array, goals: Array) -> Batch | None:
            return self.neighbours(fit, X, y, changes[which], goals)

        is_solved = np.isfinite(neighbours.errors)
        return Batch(fits, is_solved, tolerance=self.distance_tolerance, sharper=sharper)

    def _solve(self, X: Features, y: Array) -> Solution:
        if self.target.classes and (y == y[0]).all():  # scikit-learn refuses such a sample too
            raise NoMinimiserError(f"The sample holds only the class {y[0]}. Use a larger one.")
        problem = recognition.training_problem(
            self.objective, self.target, X, y, self.weights, keeps_sparse=True
        )
        try:
            solution = self._solve_from_nearby(problem)
        except NoMinimiserError:
            can_drop_columns = self._answers_lost_rank and self.outputs == 1
            if self.objective.is_penalised or not (can_drop_columns and problem.shape.can_be_dense):
                raise
            solution = solve_unpenalised(problem.as_dense(), allows_separation=False)
            if not 0 < solution.undetermined.shape[1] <= self._usual_lost_rank:
                warn_of_lost_rank()
        if solution.error_axes is None and not has_converged(solution):
            raise NoMinimiserError(
                "No minimiser could be certified. Scale the columns, or raise the penalty."
            )
        return solution

    def _solve_from_nearby(self, problem: TrainingProblem) -> Solution:
        """Start from a neighbouring fit if there is one, and from scratch if that fails."""
        nearby = self.nearby
        if nearby is not None and nearby.encoder is None and self.objective.is_penalised:
            parameters = nearby.parameters[0]
            start = parameters if len(parameters) > 1 else parameters[0]
            with contextlib.suppress(NoMinimiserError):
                return solve(replace(problem, start=start))
        return solve(problem)

    def _fit_fewer_classes(self, X: Features, y: Array, seed: int) -> ModelFit:
        """The exact fit on a sample that lacks a class. As in scikit-learn, it has fewer scores."""
        as_it_runs = Recognised(self.estimator, Target.classification(y), [(X, y)])
        as_it_runs.weights = self.weights
        stated = recognition.stated_objective(self.estimator, X.shape[1], as_it_runs.outputs)
        if isinstance(stated, Unsupported):
            return ModelFit(as_it_runs.fit(X, y, seed).model, self.target, X, y)
        objective = replace(self.objective, loss=stated.loss)
        fewer = Minimised.in_place_of(as_it_runs, [(X, y)], objective, self.exact)
        (model,) = fewer.fit(X, y, seed).estimators()
        return ModelFit(model, self.target, X, y)

    def _minimum_norm(self, solution: ReducedSolution) -> tuple[Array, Array]:
        """scikit-learn's solution and its error axes.

        It is the nearest to its solver's start, in the model's columns.
        """
        features = self.objective.features
        X = solution.problem.X
        units = np.ones(X.shape[1] + 1)
        if features.scales:
            units[:-1] = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
        # Gradient steps count the intercept too, but least squares centres the columns.
        if features.centres or self.objective.loss.is_quadratic:
            units[-1] = 0
        from_start = solution.parameters.copy()
        if self.objective.loss.log_link and self.objective.intercept is Intercept.FREE:
            from_start[-1] -= math.log(np.average(solution.problem.y, weights=self.weights))
        directions = solution.undetermined
        # The projection is linear, so the axes of the error go through it too.
        assert solution.error_axes is not None
        vectors = units[:, None] * np.column_stack([from_start, solution.error_axes])
        amounts = np.linalg.lstsq(units[:, None] * directions, vectors, rcond=None)[0]
        shifts = directions @ amounts
        return solution.parameters - shifts[:, 0], solution.error_axes - shifts[:, 1:]

    def _fit_by_own_solver(
        self, X: Features, y: Array, seed: int, error: NoMinimiserError
    ) -> LinearFits:
        with seeding.global_seed(seed):
            fitted = self._as_it_runs.weighted(self.weights).fit(X, y, seed).model
        if not recognition.has_direct_solver(self.estimator, is_sparse=sparse.issparse(X)):
            warnings.warn(
                f"{error.cause}. For such a sample the solver’s own fit counts.", stacklevel=2
            )
        parameters = recognition.parameters_of(fitted)
        return self._as_fits(X, parameters[..., :-1], parameters[..., -1], math.nan, None, None)

    def _as_fits(
        self,
        X: Features,
        coef: Array,
        intercept: float | Array,
        error: float,
        error_axes: Array | None,
        solution: Solution | None,
    ) -> LinearFits:
        return LinearFits(
            np.atleast_2d(coef)[None],
            np.array([error]),
            self.target,
            intercept=np.array(intercept).reshape(1, -1) if self.objective.has_offset else None,
            calibrated=self.objective.loss.calibrated,
            log_link=self.objective.loss.log_link,
            model=solution,
            to_estimator=self._to_estimator(X),
            axes=error_axes,
            own_prediction_error=solution.prediction_error
            if isinstance(solution, WideSolution)
            else math.inf,
        )

    def _to_estimator(self, X: Features) -> ToEstimator:
        def to_estimator(coef: Array, intercepts: Array | None, error: float) -> Estimator:
            if intercepts is None:
                intercepts = np.zeros(len(coef))
            return recognition.to_estimator(self.estimator, self.target, X, coef, intercepts)

        return to_estimator

    def _edits(self, changes: Changes, d: int) -> RowEdits:
        if not isinstance(changes, Replacements):
            return RowEdits.removing(changes.at, d)
        return replace(row_edits(changes, self.target), weights=self.new_weights(changes))

    def new_weights(self, changes: Replacements) -> Array | None:
        """The weights of the rows that enter, in the shape of `changes.at`. None stands for 1."""
        weights = None
        if self.weights is not None:
            # With weights, the new rows are picked from the sample itself, and bring theirs along.
            assert changes.picks is not None
            weights = self.weights[changes.picks.ravel()]
        if self.objective.class_weight is not None:
            weights = recognition.with_class_weights(self.objective, changes.incoming()[1], weights)
        return None if weights is None else weights.reshape(changes.at.shape)

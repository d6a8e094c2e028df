"""The adapters of our own linear learners. They skip scikit-learn's checks on every fit."""

import math
from dataclasses import replace

import numpy as np

from stabexp._types import Array, Estimator, Features, Sample
from stabexp.adapters import settings
from stabexp.adapters.fits import Fits, LinearFits, ToEstimator
from stabexp.adapters.kernel_fits import KernelColumns, KernelFits
from stabexp.adapters.learner import Batch, Learner, Paths, row_edits
from stabexp.adapters.minimised import Minimised
from stabexp.adapters.minimised_kernel import MinimisedKernel
from stabexp.adapters.recognition import training_problem
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.data.changes import Changes, Replacements
from stabexp.errors import InputError, Unsupported
from stabexp.learners.linear import two_classes
from stabexp.learners.rerm import warn_of_no_convergence
from stabexp.learners.sgd import VALUES_PER_VISIT
from stabexp.learners.sgd_run import Run
from stabexp.learners.solvers.kernel_rerm import KernelRERMSolution
from stabexp.learners.solvers.solution import Solution, Tolerance
from stabexp.learners.solvers.solve import has_converged, solve
from stabexp.learners.solvers.unpenalised import (
    solve_unpenalised,
    warn_of_lost_rank,
    warn_of_separation,
)
from stabexp.theory.running import running_bound
from stabexp.theory.sgd import Descent, sgd_constants
from stabexp.theory.stability import Problem


class BuiltInRERM(Minimised):
    """`RERMRegressor` and `RERMClassifier`, whose own solver is `solve`."""

    densifies = True
    # The bounds are about the Euclidean distance, and so is the estimators' `error_bound_`.
    solver_tolerance = Tolerance(relative=1e-6, is_euclidean=True)
    distance_tolerance = math.inf

    def __init__(self, estimator: Estimator, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        _check_data(estimator, target, population)

    @classmethod
    def suits(cls, estimator: Estimator, population: list[Sample]) -> bool:
        return True

    @classmethod
    def variant_for(cls, estimator: object) -> type[Learner]:
        is_linear = getattr(estimator, "kernel", None) in (None, "linear")
        return BuiltInRERM if is_linear else BuiltInKernelRERM

    def for_refits(self, seed: int, y: Array) -> Estimator:
        return _knowing_both_classes(self.seeded(seed), self.target, y)

    def neighbour_cost(self, n: int, d: int) -> float:
        loss = self.objective.loss
        if loss.is_quadratic and self.objective.penalty.p == 2:
            return 1e-7 * (d + 10)
        return 1e-8 * n * d + (2e-5 if loss.is_smooth else 1e-3)

    def _solve(self, X: Features, y: Array) -> Solution:
        solution = solve(training_problem(self.objective, self.target, X, y, None))
        if not has_converged(solution):
            warn_of_no_convergence()
        return solution

    def _to_estimator(self, X: Features) -> ToEstimator:
        return _estimator_maker(self.estimator, self.target, X)


class BuiltInKernelRERM(BuiltInRERM, MinimisedKernel):
    """The same with a kernel. The errors of its fits are in the kernel's norm."""

    @classmethod
    def extra_values(cls, estimator: Estimator, n: int) -> float:
        """A factor, a batch's own matrix and a second fit. All rows may also lie at a kink."""
        return n * (6.0 * n + 3000)

    def neighbour_cost(self, n: int, d: int) -> float:
        return 1e-3 + 3e-8 * n * n

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> KernelFits:
        objective = self.objective
        assert objective.features.kernel
        encoder = self._columns_on(X, objective.features.kernel)
        targets = self.target.for_loss(y)
        solution = KernelRERMSolution(encoder.gram, targets, objective.loss, objective.lam)
        if not solution.base.has_converged:
            warn_of_no_convergence()
        encoder.gains = solution.gains
        return self._as_kernel_fit(X, encoder, solution.coef, solution.error, solution)

    def neighbours(
        self, fit: LinearFits, X: Features, y: Array, changes: Changes, goals: Array | None = None
    ) -> Batch:
        solution: KernelRERMSolution = fit.model
        assert isinstance(fit.encoder, KernelColumns)
        edits, encoder = self._landmark_edits(changes, fit.encoder)
        with np.errstate(all="ignore"):  # a neighbour that overflows is refitted
            neighbours = solution.neighbours(edits, encoder.gram)
        fits = self._as_edited_fits(fit, X, edits, encoder, neighbours)
        return Batch(fits, np.isfinite(neighbours.errors))

    def _to_machine(self, X: Features, landmarks: Features, coef: Array, error: float) -> Estimator:
        fitted = {"X_fit_": landmarks, "dual_coef_": coef, "error_bound_": error}
        return settings.as_fitted(self.estimator, X, **fitted, **_class_attributes(self.target))


class BuiltInLogit(Minimised):
    """The preset `logit`, which has an answer for separated rows too."""

    densifies = True

    def __init__(self, estimator: Estimator, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        _check_data(estimator, target, population)
        columns = self._find_aliased_columns(population)
        self.objective = estimator._objective().without_columns(columns.unused)

    @classmethod
    def suits(cls, estimator: Estimator, population: list[Sample]) -> bool:
        return True

    def _solve(self, X: Features, y: Array) -> Solution:
        problem = training_problem(self.objective, self.target, X, y, self.weights)
        solution = solve_unpenalised(problem, allows_separation=True)
        if solution.is_separated.any():
            warn_of_separation()
        elif solution.undetermined.size:
            warn_of_lost_rank()
        return solution

    def _to_estimator(self, X: Features) -> ToEstimator:
        def to_estimator(coef: Array, intercepts: Array | None, error: float) -> Estimator:
            return settings.as_fitted(
                self.estimator,
                X,
                coef_=coef,
                intercept_=np.zeros(1) if intercepts is None else intercepts,
                classes_=self.target.classes[0].copy(),
            )

        return to_estimator


class BuiltInSGD(Learner):
    """`LinearSGDRegressor` and `LinearSGDClassifier`. Twin runs share the index stream."""

    batches = (Replacements,)  # a shorter sample has another index stream, so it shares nothing
    needs_global_seed = False
    is_exact = True
    minimises = False
    densifies = True
    cannot_snapshot = None

    def __init__(self, estimator: Estimator, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        self.calibrated = estimator._loss().calibrated
        _check_data(estimator, target, population)

    @classmethod
    def extra_values(cls, estimator: Estimator, n: int) -> float:
        return float(VALUES_PER_VISIT * estimator.epochs * n)

    def neighbour_cost(self, n: int, d: int) -> float:
        return float(1e-9 * self.estimator.epochs * n * (d + 10))

    def for_refits(self, seed: int, y: Array) -> Estimator:
        return _knowing_both_classes(self.seeded(seed), self.target, y)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        estimator = self.seeded(seed, reseed=reseed)
        dense = np.ascontiguousarray(rows.dense(X))
        run = Run(dense, self.target.signed(y), estimator._descent(len(y)), self.snapshots or 1)
        return LinearFits(
            run.coef[None, None],
            np.array([run.error]),
            self.target,
            calibrated=self.calibrated,
            model=run,
            to_estimator=_estimator_maker(estimator, self.target, X),
        )

    def neighbours(self, fit: LinearFits, X: Features, y: Array, changes: Changes) -> Batch:
        assert isinstance(changes, Replacements)
        run: Run = fit.model
        twin_paths = run.twin_paths(row_edits(changes, self.target))  # (twins, snapshots, d)

        def as_fits(coef: Array) -> LinearFits:
            return replace(fit, coef=coef[:, None], errors=np.zeros(len(coef)), model=None)

        batch = Batch(as_fits(twin_paths[:, -1].copy()), np.ones(len(changes), dtype=bool))
        if not self.snapshots:
            return batch
        descent = run.descent
        steps_before = run.first_visits[changes.at].min(axis=1)
        paths = Paths(
            base=as_fits(run.path),
            twins=as_fits(twin_paths.reshape(-1, len(run.coef))),
            steps=run.snapshot_steps,
            epochs=np.minimum(run.snapshot_steps * descent.batch, len(descent.stream)) / len(y),
            first_visit=np.where(steps_before < len(descent.steps), steps_before + 1, np.nan),
        )
        return batch._replace(paths=paths)

    def running_bound(self, fit: LinearFits, problem: Problem, at: Array) -> Array | Unsupported:
        run: Run = fit.model
        limits = sgd_constants(run.descent, problem)
        if isinstance(limits, Unsupported):
            return limits
        return running_bound(run.descent, limits, problem.n, at, run.snapshot_steps)

    def training_method(self, n: int) -> Descent | Unsupported:
        if self.estimator.random_state is not None:
            return Unsupported("it averages over index streams; set random_state=None")
        descent: Descent = self.seeded(0)._descent(n)
        return descent


def _check_data(estimator: Estimator, target: Target, population: list[Sample]) -> None:
    name = type(estimator).__name__
    if not all(rows.is_finite(X) for X, _ in population):
        raise InputError(
            f"{name} needs numbers, but X holds text, NaN or infinite values. Fix them, or use "
            "Table(X, y).standardized()."
        )
    y = population[0][1]
    if y.ndim > 1:
        raise InputError(
            f"{name} takes one target, but y has {y.shape[1]} columns. Choose one, or use a "
            "learner such as sklearn.linear_model.Ridge."
        )
    if target.classes:
        two_classes(target.classes[0])


def _knowing_both_classes(estimator: Estimator, target: Target, y: Array) -> Estimator:
    """Name both labels in the estimator's settings, if the sample y holds only one."""
    if target.classes and len(np.unique(y)) < 2:
        estimator.set_params(classes=tuple(target.classes[0].tolist()))
    return estimator


def _estimator_maker(estimator: Estimator, target: Target, X: Features) -> ToEstimator:
    def to_estimator(coef: Array, intercepts: Array | None, error: float) -> Estimator:
        labels = _class_attributes(target)
        return settings.as_fitted(estimator, X, coef_=coef[0], error_bound_=error, **labels)

    return to_estimator


def _class_attributes(target: Target) -> dict[str, Array]:
    return {"classes_": target.classes[0].copy()} if target.classes else {}

"""scikit-learn's `KernelRidge`, measured at its exact solution with a certificate."""

import copy
import math
import warnings
from dataclasses import replace

import numpy as np

from stabexp._types import Array, Estimator, Features, Sample
from stabexp.adapters import recognition, settings
from stabexp.adapters.fits import LinearFits, ToEstimator
from stabexp.adapters.kernel_fits import KernelColumns, KernelFits
from stabexp.adapters.kernel_machines import kernel_of
from stabexp.adapters.learner import Batch, Learner
from stabexp.adapters.minimised import Exact, Minimised
from stabexp.adapters.minimised_kernel import MinimisedKernel
from stabexp.data import rows
from stabexp.data.changes import Changes
from stabexp.errors import Unsupported
from stabexp.learners.solvers.kernel_ridge import KernelRidgeSolution
from stabexp.learners.solvers.solution import NoMinimiserError, Shape, Solution
from stabexp.learners.solvers.solve import solvers_for
from stabexp.theory.kernels import Kernel
from stabexp.theory.objective import FeatureMap, Objective
from stabexp.theory.sgd import Descent

_ROWS_TO_INVERT = 64  # a batch that edits fewer rows does not pay for the inverse
_LARGEST_EDIT = 1 / 3  # if an edit takes a larger share of the rows, a refit is quicker


def exact_kernel_ridge(learner: Learner, population: list[Sample], exact: Exact) -> Learner | None:
    """The exact adapter in place of `learner`, if that is a `KernelRidge` that one suits."""
    objective = learner.objective
    if isinstance(objective, Unsupported):
        return None
    kernel = objective.features.kernel
    if kernel is None or objective.features.has_scaler:
        return None
    if not all(rows.is_finite(X) for X, _ in population):
        return None
    if kernel.name != "linear":
        return MinimisedKernelRidge.in_place_of(learner, population, objective, exact)
    ridge = replace(objective, features=FeatureMap())
    shape = Shape.of(population[0][0])
    if not solvers_for(ridge, is_weighted=learner.weights is not None, shape=shape):
        return None
    return MinimisedLinearKernelRidge.in_place_of(learner, population, objective, exact)


class _ExactKernelRidge(Minimised):
    """What the adapters for the linear kernel and for the others share."""

    def training_method(self, n: int) -> Objective | Descent | Unsupported:
        return self._as_it_runs.training_method(n)

    def for_search(self) -> Learner:
        # The search only refits. Ties steer it, so other rounding would give a seed another result.
        return self._as_it_runs

    def _own_fit(self, X: Features, y: Array) -> Estimator:
        fitted: Estimator = self._as_it_runs.weighted(self.weights).fit(X, y, 0).model
        return fitted

    def _uncertified_coef(self, X: Features, y: Array, error: NoMinimiserError) -> Array:
        """The dual coefficients from scikit-learn's solver, with a warning that says why."""
        fitted = self._own_fit(X, y)
        warnings.warn(f"{error} Until then, scikit-learn’s own fit counts.", stacklevel=2)
        return np.asarray(recognition.split(fitted).model.dual_coef_)


class MinimisedKernelRidge(_ExactKernelRidge, MinimisedKernel):
    """For any kernel but the linear one."""

    def neighbour_cost(self, n: int, d: int) -> float:
        return 1e-5 + 5e-8 * n

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> KernelFits:
        # The default gamma depends on the number of columns, which preprocessing may change.
        kernel = kernel_of(recognition.split(self.estimator).model, X.shape[1])
        assert isinstance(kernel, Kernel)
        encoder = self._columns_on(X, kernel)
        try:
            solution = KernelRidgeSolution(
                encoder.gram, np.asarray(y, float), self.weights, self.objective.lam
            )
        except NoMinimiserError as error:
            if self.exact is True:
                raise
            coef = self._uncertified_coef(X, y, error)
            return self._as_kernel_fit(X, encoder, coef, math.nan, solution=None)
        encoder.gains = solution.gains
        return self._as_kernel_fit(X, encoder, solution.coef, solution.error, solution)

    def neighbours(
        self, fit: LinearFits, X: Features, y: Array, changes: Changes, goals: Array | None = None
    ) -> Batch | None:
        solution: KernelRidgeSolution | None = fit.model
        if solution is None or changes.at.shape[1] > _LARGEST_EDIT * len(y):
            return None
        assert isinstance(fit.encoder, KernelColumns)
        edits, encoder = self._landmark_edits(changes, fit.encoder)
        is_first_try = goals is None
        by_inverse = is_first_try and encoder is fit.encoder and changes.at.size >= _ROWS_TO_INVERT
        with np.errstate(all="ignore"):  # a neighbour that overflows is refitted
            neighbours = solution.neighbours(edits, encoder.gram, by_inverse=by_inverse)
        fits = self._as_edited_fits(fit, X, edits, encoder, neighbours)

        def sharper(which: Array, goals: Array) -> Batch | None:
            return self.neighbours(fit, X, y, changes[which], goals)

        return Batch(
            fits,
            np.isfinite(neighbours.errors),
            tolerance=self.distance_tolerance,
            sharper=sharper if by_inverse else None,
        )

    def _to_machine(self, X: Features, landmarks: Features, coef: Array, error: float) -> Estimator:
        fitted = settings.unfitted_copy(self.estimator)
        model = recognition.split(fitted).model
        vars(model).update(vars(settings.as_fitted(model, X, X_fit_=landmarks, dual_coef_=coef)))
        return fitted


class MinimisedLinearKernelRidge(_ExactKernelRidge):
    """With the linear kernel it is ridge regression with no intercept, and is solved as that.

    Its fits hold the coefficients of the columns, whose ℓ2 norm is the kernel's own.
    """

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> LinearFits:
        fit = super().fit(X, y, seed)
        assert isinstance(fit, LinearFits)
        return replace(fit, to_estimator=self._own_estimator(X, y))

    def neighbours(
        self, fit: LinearFits, X: Features, y: Array, changes: Changes, goals: Array | None = None
    ) -> Batch | None:
        return super().neighbours(replace(fit, to_estimator=None), X, y, changes, goals)

    def _solve(self, X: Features, y: Array) -> Solution:
        ridge = copy.copy(self)
        ridge.objective = replace(self.objective, features=FeatureMap())
        return Minimised._solve(ridge, X, y)

    def _own_estimator(self, X: Features, y: Array) -> ToEstimator:
        """The columns' coefficients do not give the dual ones accurately, so it fits those."""

        def to_estimator(coef: Array, intercepts: Array | None, error: float) -> Estimator:
            return self._own_fit(X, y)

        return to_estimator

    def _fit_by_own_solver(
        self, X: Features, y: Array, seed: int, error: NoMinimiserError
    ) -> LinearFits:
        coef = rows.matrix(X).T @ self._uncertified_coef(X, y, error)
        return self._as_fits(X, coef, 0.0, math.nan, None, None)

"""scikit-learn's `KernelRidge`, measured at its exact solution with a certificate."""

import copy
import math
import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from stabexp._types import Array, Estimator, Features, Sample
from stabexp.adapters import recognition, settings
from stabexp.adapters.fits import LinearFits, ToEstimator
from stabexp.adapters.kernel_fits import EditedKernelFits, KernelColumns, KernelFits
from stabexp.adapters.kernel_machines import kernel_of
from stabexp.adapters.learner import Batch, Learner
from stabexp.adapters.minimised import Exact, Minimised
from stabexp.data import rows
from stabexp.data.changes import Changes, Replacements
from stabexp.errors import Unsupported
from stabexp.learners.solvers.kernel_ridge import KernelRidgeSolution, LandmarkEdits
from stabexp.learners.solvers.solution import NoMinimiserError, Shape, Solution
from stabexp.learners.solvers.solve import solvers_for
from stabexp.theory.kernels import Kernel
from stabexp.theory.objective import FeatureMap, Objective
from stabexp.theory.sgd import Descent

# A batch edits at most so many rows in all. Each holds a few vectors of n values, and each new row
# is a landmark of the whole batch.
_ROWS_PER_BATCH = 256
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


class MinimisedKernelRidge(_ExactKernelRidge):
    """Its fits are linear in the kernel's values at the sample's rows."""

    holds_kernel = True
    needs_rkhs = True

    def neighbour_cost(self, n: int, d: int) -> float:
        return 1e-5 + 5e-8 * n

    def changes_per_batch(self, changes: Changes) -> int:
        return max(_ROWS_PER_BATCH // changes.at.shape[1], 1)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> KernelFits:
        landmarks = rows.matrix(X).copy()
        # The default gamma depends on the number of columns, which preprocessing may change.
        kernel = kernel_of(recognition.split(self.estimator).model, X.shape[1])
        assert isinstance(kernel, Kernel)
        gram = kernel.matrix(landmarks, landmarks)
        gram.values.flags.writeable = False
        encoder = KernelColumns(kernel, landmarks, gram)
        solution = None
        try:
            solution = KernelRidgeSolution(
                gram, np.asarray(y, float), self.weights, self.objective.lam
            )
            encoder.gains = solution.gains
            coef = solution.coef
        except NoMinimiserError as error:
            if self.exact is True:
                raise
            coef = self._uncertified_coef(X, y, error)

        def to_estimator(coef: Array, intercepts: Array | None, error: float) -> Estimator:
            return self._to_machine(X, landmarks.copy(), coef[0])

        return KernelFits(
            coef[None, None],
            np.array([math.nan if solution is None else solution.error]),
            self.target,
            model=solution,
            to_estimator=to_estimator,
            encoder=encoder,
        )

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
        fits = EditedKernelFits(
            neighbours.coef[:, None],
            neighbours.errors,
            self.target,
            encoder=encoder,
            origin=solution.coef,
            shifts=neighbours.shifts,
            shift_errors=neighbours.shift_errors,
            leaving=edits.leaving,
            entering=edits.entering,
            entering_coef=neighbours.entering_coef,
            to_machine=partial(self._to_machine, X),
        )

        def sharper(which: Array, goals: Array) -> Batch | None:
            return self.neighbours(fit, X, y, changes[which], goals)

        return Batch(
            fits,
            np.isfinite(neighbours.errors),
            tolerance=self.distance_tolerance,
            sharper=sharper if by_inverse else None,
        )

    def _landmark_edits(
        self, changes: Changes, encoder: KernelColumns
    ) -> tuple[LandmarkEdits, KernelColumns]:
        """The changes as edits, and an encoder that has a landmark for each row that enters."""
        shape = changes.at.shape
        if not isinstance(changes, Replacements):
            nothing = np.empty((len(changes), 0))
            return LandmarkEdits(changes.at, nothing.astype(int), nothing, nothing), encoder

        X_new, y_new = changes.incoming()
        weights = np.ones(shape)
        if self.weights is not None:
            # With weights, the new rows are picked from the sample itself, and bring theirs along.
            assert changes.picks is not None
            weights = self.weights[changes.picks]
        if changes.picks is not None and encoder.has_landmarks(rows.matrix(changes.X)):
            entering = changes.picks.copy()
        else:
            entering = encoder.landmarks.shape[0] + np.arange(changes.at.size).reshape(shape)
            encoder = encoder.with_landmarks(rows.matrix(X_new))
        targets = np.asarray(y_new, float).reshape(shape)
        return LandmarkEdits(changes.at, entering, targets, weights), encoder

    def _to_machine(self, X: Features, landmarks: Features, coef: Array) -> Estimator:
        """The estimator as a fit on the `landmarks` leaves it. X gives the names of the columns."""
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

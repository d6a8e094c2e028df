"""Least squares with no penalty, and its neighbours in closed form.

It does not go through `solve`, because it must treat aliased columns, small singular values and
several targets exactly as the estimator itself does.
"""

import copy
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import qr, solve_triangular

from stabexp._types import Array, Estimator, Features, Sample
from stabexp.adapters import settings
from stabexp.adapters.columns import Columns, standardise
from stabexp.adapters.fits import Fits, LinearFits
from stabexp.adapters.learner import Batch
from stabexp.adapters.recognised import Recognised
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.data.changes import Changes, Removals, Replacements
from stabexp.errors import Unsupported
from stabexp.learners.solvers.arrays import EPS
from stabexp.learners.solvers.ridge import low_rank_update, rank_two_update
from stabexp.theory.objective import Objective
from stabexp.theory.sgd import Descent

# A neighbour that keeps less of the normal matrix, such as one without a row of leverage near 1,
# is refitted plainly.
_LEAST_REMAINING = 1e-7


class _Moves(NamedTuple):
    """How least squares moves under each change."""

    coef: Array  # (changes, outputs, d)
    intercepts: Array  # (changes, outputs)
    remaining: Array  # (changes,): the share of the normal matrix that is sure to remain


class LeastSquares(Recognised):
    """The preset `ols`. As in R, an aliased column is left out."""

    batches = (Replacements, Removals)
    needs_global_seed = False
    is_exact = True
    takes_weights = False
    _effect_of_aliased = "As in R, the earlier ones take its effect and it has no coefficient"

    @classmethod
    def suits(cls, estimator: Estimator, population: list[Sample]) -> bool:
        is_dense = all(not sparse.issparse(X) and rows.is_finite(X) for X, _ in population)
        return is_dense and not estimator.positive

    def __init__(self, estimator: Estimator, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        self.columns = Columns(population, estimator.fit_intercept, drops_aliased=True)
        aliased = self.columns.aliased
        if len(aliased):
            self.terms_left_out = {self.columns.names[j] for j in aliased}
            self.notes = (
                f"Aliased, as a linear combination of earlier columns: "
                f"{self.columns.listed(aliased, 20)}. {self._effect_of_aliased}. Predictions for "
                "rows like these do not depend on that choice, but coefficients do.",
            )

    def training_method(self, n: int) -> Objective | Descent | Unsupported:
        if len(self.columns.aliased):
            return Unsupported("some columns are aliased")
        method = super().training_method(n)
        if isinstance(method, Objective):
            return method.without_columns(self.columns.unused)
        return method

    def neighbour_cost(self, n: int, d: int) -> float:
        return 1e-7 * (d + 10) * int(self.outputs)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        coef, intercepts = self.columns.solution(X, y)
        return self._as_fits(coef, intercepts, X, y)

    def neighbours(self, fit: LinearFits, X: Features, y: Array, changes: Changes) -> Batch | None:
        dense = rows.dense(X)
        used = self.columns.used
        new_rows = None
        if isinstance(changes, Replacements):
            X_new, y_new = changes.incoming()
            new_rows = rows.dense(X_new)[:, used], self.target.encode(y_new)
        moves = _moves(
            dense[:, used], self.target.encode(y), self.columns.has_intercept, changes.at, new_rows
        )
        coef = np.repeat(fit.coef, len(changes), axis=0)
        coef[..., used] += moves.coef
        errors = np.full(len(changes), np.nan)
        fits = replace(fit, coef=coef, errors=errors, intercept=fit.intercept + moves.intercepts)
        batch = Batch(fits, moves.remaining > _LEAST_REMAINING)
        return self._as_the_estimator_would_fit(batch, moves.remaining, dense, changes)

    def _as_the_estimator_would_fit(
        self, batch: Batch, remaining: Array, X: Array, changes: Changes
    ) -> Batch:
        return batch

    def _as_fits(
        self, coef: Array, intercepts: Array, X: Features, y: Array, model: Estimator | None = None
    ) -> LinearFits:
        def to_estimator(coef: Array, intercepts: Array | None, error: float) -> Estimator:
            assert intercepts is not None
            if y.ndim > 1:
                return settings.as_fitted(self.estimator, X, coef_=coef, intercept_=intercepts)
            return settings.as_fitted(self.estimator, X, coef_=coef[0], intercept_=intercepts[0])

        return LinearFits(
            coef[None],
            np.full(1, np.nan),
            self.target,
            intercept=intercepts[None],
            model=model,
            to_estimator=to_estimator,
        )


class ScikitLeastSquares(LeastSquares):
    """scikit-learn's `LinearRegression`: the minimum-norm solution, less small singular values.

    A fit keeps its `model` only if it is least squares, and only then has a fast path.
    """

    _effect_of_aliased = "The model shares the effect out among them"

    def __init__(self, estimator: Estimator, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        self.terms_left_out = set()

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        dense = rows.dense(X)
        rank = len(self.columns.used)
        model = copy.copy(self.estimator).fit(dense.copy(), y.astype(float))
        coef = np.atleast_2d(model.coef_)
        intercepts = np.broadcast_to(model.intercept_, len(coef))
        if model.rank_ > rank:  # it fitted the rounding in a constant or an aliased column
            coef, intercepts = self.columns.minimum_norm(*self.columns.solution(X, y), dense[0])
        elif model.rank_ < rank or not self._solves_normal_equations(coef, intercepts, dense, y):
            self.columns.check(X)
            warnings.warn(
                "LinearRegression dropped small singular values, so this is not least squares. "
                "Scale the columns or lower tol.",
                RuntimeWarning,
                stacklevel=2,
            )
            model = None
        elif model.singular_[:rank].min(initial=np.inf) < 1e-12 * model.singular_[0]:
            self.columns.check(X)  # its cut-off was too low to notice a loss of rank
        return self._as_fits(coef, intercepts, X, y, model)

    def neighbours(self, fit: LinearFits, X: Features, y: Array, changes: Changes) -> Batch | None:
        return None if fit.model is None else super().neighbours(fit, X, y, changes)

    def _solves_normal_equations(self, coef: Array, intercepts: Array, X: Array, y: Array) -> bool:
        """Whether the residuals are orthogonal to the columns, as they are for least squares."""
        targets = self.target.encode(y)
        residuals = targets - X @ coef.T - intercepts
        Z = standardise(X[:, self.columns.used], self.columns.has_intercept).Z
        projections = Z.T @ residuals
        if self.columns.has_intercept:
            projections = np.vstack([projections, residuals.sum(axis=0) / np.sqrt(len(y))])
        return bool((np.abs(projections) <= 1e-6 * np.linalg.norm(targets, axis=0)).all())

    def _as_the_estimator_would_fit(
        self, batch: Batch, remaining: Array, X: Array, changes: Changes
    ) -> Batch:
        """A neighbour whose singular values may reach the cut-off is left to a plain refit."""
        fits = batch.fits
        singular_values = fits.model.singular_[: len(self.columns.used)]
        # These two bound the squares of each neighbour's singular values.
        smallest = remaining * singular_values.min(initial=np.inf) ** 2
        largest = singular_values.max(initial=0) ** 2
        if isinstance(changes, Replacements):
            new_rows = rows.dense(changes.incoming()[0])
            if self.columns.has_intercept:
                new_rows = new_rows - X.mean(axis=0)
            largest = largest + np.square(new_rows).reshape(len(changes), -1).sum(axis=1)
        cutoff = max(getattr(self.estimator, "tol", 0), max(X.shape) * EPS)
        is_above_cutoff = smallest > 1.01 * cutoff**2 * largest
        assert fits.intercept is not None
        coef, intercepts = self.columns.minimum_norm(fits.coef, fits.intercept, X[0])
        return Batch(replace(fits, coef=coef, intercept=intercepts), batch.solved & is_above_cutoff)


class UnpenalisedRidge(Recognised):
    """`Ridge(alpha=0)`. It is least squares, so a sample may leave it with no single answer."""

    takes_weights = False

    @classmethod
    def suits(cls, estimator: Estimator, population: list[Sample]) -> bool:
        return not np.any(estimator.alpha) and all(rows.is_finite(X) for X, _ in population)

    def __init__(self, estimator: Estimator, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        self.columns = Columns(population, estimator.fit_intercept, drops_aliased=False)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        self.columns.check(X)
        return super().fit(X, y, seed, reseed=reseed)


def _moves(
    X: Array, y: Array, has_intercept: bool, at: Array, new_rows: tuple[Array, Array] | None
) -> _Moves:
    """Woodbury's formula in the basis of one QR factorisation, where the normal matrix is I.

    y has the shape (n, outputs), and `at` (changes, k). Without `new_rows`, the rows are removed.
    """
    n, d = X.shape
    Z, centre, scale = standardise(X, has_intercept)
    constant = np.full((n, 1 if has_intercept else 0), n**-0.5)
    Q, R = qr(np.hstack([Z, constant]), mode="economic", check_finite=False)
    fit_in_basis = Q.T @ y
    old = Q[at]
    old_residuals = (y - Q @ fit_in_basis)[at]
    # A removed row is replaced by a row of zeros.
    new = np.zeros_like(old)
    new_residuals = np.zeros_like(old_residuals)
    if new_rows is not None:
        X_new, y_new = new_rows
        Z_new = np.hstack([(X_new - centre) / scale, np.repeat(constant[:1], at.size, axis=0)])
        new = solve_triangular(R, Z_new.T, trans="T").T
        new_residuals = (y_new - new @ fit_in_basis).reshape(old_residuals.shape)
        new = new.reshape(old.shape)

    by_output = []
    for j in range(y.shape[1]):
        move, remaining = _move_in_basis(old, new, old_residuals[..., j], new_residuals[..., j])
        by_output.append(solve_triangular(R, move.T, check_finite=False).T)
    with np.errstate(invalid="ignore"):
        standardised = np.stack(by_output, axis=1)
        coef = standardised[..., :d] / scale
        intercepts = standardised[..., d:].sum(axis=-1) / np.sqrt(n) - coef @ centre
    return _Moves(coef, intercepts, remaining)


def _move_in_basis(
    old: Array, new: Array, old_residuals: Array, new_residuals: Array
) -> tuple[Array, Array]:
    """The move for one output, and `_Moves.remaining`. The rows have the shape (changes, k, d)."""
    if old.shape[1] > 1:
        touched = np.hstack([old, new])
        remaining = 1 - np.linalg.norm(old, 2, axis=(1, 2)) ** 2
        residuals = np.hstack([old_residuals, new_residuals])
        return low_rank_update(touched, touched, residuals), remaining
    old, new = old[:, 0], new[:, 0]
    new_factor, old_factor, remaining = rank_two_update(
        old, new, old, new, old_residuals[:, 0], new_residuals[:, 0]
    )
    with np.errstate(invalid="ignore"):
        return new_factor[:, None] * new - old_factor[:, None] * old, remaining

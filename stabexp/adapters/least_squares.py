"""Least squares with no penalty, and its neighbours in closed form.

It does not go through `solve`, because it must treat aliased columns, small singular values and
several targets exactly as the estimator itself does. A sample that lacks rank has many solutions,
and each adapter takes the one that its estimator gives.
"""

import copy
import math
import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from stabexp._types import Array, Estimator, Features, Sample
from stabexp.adapters import recognition, settings
from stabexp.adapters.fits import Fits, LinearFits
from stabexp.adapters.learner import Batch
from stabexp.adapters.recognised import Recognised
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.data.changes import Changes, Removals, Replacements
from stabexp.errors import Unsupported
from stabexp.learners.arrays import EPS
from stabexp.learners.columns import Columns, in_span_of_earlier, select, standardise
from stabexp.learners.least_squares_updates import LEAST_REMAINING, LeastSquaresUpdates
from stabexp.learners.solvers.unpenalised import warn_of_lost_rank
from stabexp.theory.objective import Objective
from stabexp.theory.sgd import Descent


@dataclass
class _SampleFit:
    """What the closed form needs to know of the fit on the whole sample."""

    columns: Columns  # those that this sample tells apart
    singular_values: Array | None = None  # of the centred X, if the estimator cuts small ones off
    updates: LeastSquaresUpdates | None = None  # made for the first batch, and kept for the others


class LeastSquares(Recognised):
    """The preset `ols`. As in R, a column that a sample cannot tell from earlier ones gets 0."""

    batches = (Replacements, Removals)
    needs_global_seed = False
    is_exact = True
    takes_weights = False

    @classmethod
    def suits(cls, estimator: Estimator, population: list[Sample]) -> bool:
        is_dense = all(not sparse.issparse(X) and rows.is_finite(X) for X, _ in population)
        return is_dense and not estimator.positive

    def __init__(self, estimator: Estimator, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        self.columns = self._find_aliased_columns(population)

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
        coef, intercepts, columns = self.columns.fit(X, y)
        return self._as_fits(coef, intercepts, X, y, _SampleFit(columns))

    def neighbours(self, fit: LinearFits, X: Features, y: Array, changes: Changes) -> Batch | None:
        sample: _SampleFit | None = fit.model
        if sample is None:
            return None
        if sample.updates is None:
            targets = self.target.encode(y)
            sample.updates = LeastSquaresUpdates(rows.dense(X), targets, sample.columns)
        updates = sample.updates
        new_rows = None
        if isinstance(changes, Replacements):
            X_new, y_new = changes.incoming()
            new_rows = rows.dense(X_new), self.target.encode(y_new)
        moves = updates.moves(changes.at, new_rows)
        with np.errstate(invalid="ignore"):
            coef, intercepts = self._choose_solution(
                sample.columns, fit.coef + moves.coef, fit.intercept + moves.intercepts
            )
        fits = replace(fit, coef=coef, intercept=intercepts, errors=np.full(len(changes), np.nan))

        remaining = moves.remaining
        if new_rows is None:
            remaining = self._solve_rank_losses(fit, fits, updates, changes.at, remaining)
        is_solved = remaining > LEAST_REMAINING
        if new_rows is not None and sample.columns is not self.columns:
            # A new row may bring back a column that this sample lacks.
            is_solved &= (
                sample.columns.determines(new_rows[0]).reshape(changes.at.shape).all(axis=1)
            )
        return Batch(fits, is_solved & self._is_above_cutoff(sample, updates, remaining, changes))

    def _solve_rank_losses(
        self,
        fit: LinearFits,
        fits: LinearFits,
        updates: LeastSquaresUpdates,
        at: Array,
        remaining: Array,
    ) -> Array:
        """Fill in the `fits` of the removals that take rank with them. Return what remains then."""
        assert fit.intercept is not None
        assert fits.intercept is not None
        remaining = remaining.copy()
        before = np.vstack([fit.coef[0].T, fit.intercept[0]])
        for j in np.flatnonzero(~(remaining > LEAST_REMAINING)):
            loss = updates.rank_loss(at[j])
            if loss is None:
                continue
            after = self._resolve(before + loss.move, loss.directions, updates)
            fits.coef[j] = after[:-1].T
            fits.intercept[j] = after[-1]
            remaining[j] = loss.remaining
            warn_of_lost_rank()
        return remaining

    def _choose_solution(
        self, columns: Columns, coef: Array, intercepts: Array
    ) -> tuple[Array, Array]:
        """The estimator's own solution, among those that differ by the columns' null space."""
        return coef, intercepts

    def _resolve(self, parameters: Array, directions: Array, updates: LeastSquaresUpdates) -> Array:
        """The same for `parameters` (d + 1, outputs), with further `directions` undetermined.

        The columns that become aliased are the last ones that those directions involve.
        """
        last_first = np.flatnonzero(directions[:-1].any(axis=1))[::-1]
        loadings = directions[last_first].T
        aliased = last_first[~in_span_of_earlier(loadings / np.linalg.norm(loadings, axis=0))]
        resolved = parameters - directions @ np.linalg.solve(
            directions[aliased], parameters[aliased]
        )
        resolved[aliased] = 0
        return np.asarray(resolved)

    def _is_above_cutoff(
        self, sample: _SampleFit, updates: LeastSquaresUpdates, remaining: Array, changes: Changes
    ) -> Array:
        """A neighbour whose singular values may reach the estimator's cut-off needs a refit."""
        if sample.singular_values is None:
            return np.ones(len(changes), dtype=bool)
        # These two bound the squares of each neighbour's singular values.
        smallest = remaining * sample.singular_values.min(initial=np.inf) ** 2
        largest = sample.singular_values.max(initial=0) ** 2
        if isinstance(changes, Replacements):
            new_rows = rows.dense(changes.incoming()[0])
            if self.columns.has_intercept:
                new_rows = new_rows - updates.column_means
            largest = largest + np.square(new_rows).reshape(len(changes), -1).sum(axis=1)
        cutoff = max(getattr(self.estimator, "tol", 0), max(updates.X.shape) * EPS)
        return np.asarray(smallest > 1.01 * cutoff**2 * largest)

    def _as_fits(
        self, coef: Array, intercepts: Array, X: Features, y: Array, sample: _SampleFit | None
    ) -> LinearFits:
        if sample is not None:
            has_too_few_rows = len(sample.columns.aliased) and len(y) <= sample.columns.rank
            if has_too_few_rows or sample.columns.rank < self.columns.rank:
                warn_of_lost_rank()

        def to_estimator(coef: Array, intercepts: Array | None, error: float) -> Estimator:
            assert intercepts is not None
            if y.ndim > 1:
                return settings.as_fitted(self.estimator, X, coef_=coef, intercept_=intercepts)
            return settings.as_fitted(self.estimator, X, coef_=coef[0], intercept_=intercepts[0])

        return LinearFits(
            coef[None],
            np.full(1, math.nan),
            self.target,
            intercept=intercepts[None],
            model=sample,
            to_estimator=to_estimator,
        )


class MinimumNormLeastSquares(LeastSquares):
    """`Ridge(alpha=0)`. Where a sample lacks rank, it takes the limit of a vanishing penalty."""

    @classmethod
    def suits(cls, estimator: Estimator, population: list[Sample]) -> bool:
        is_direct = recognition.has_direct_solver(estimator, is_sparse=False)
        return is_direct and not np.any(estimator.alpha) and super().suits(estimator, population)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        coef, intercepts, columns = self.columns.fit(X, y)
        return self._as_fits(*columns.minimum_norm(coef, intercepts), X, y, _SampleFit(columns))

    def _choose_solution(
        self, columns: Columns, coef: Array, intercepts: Array
    ) -> tuple[Array, Array]:
        return columns.minimum_norm(coef, intercepts)

    def _resolve(self, parameters: Array, directions: Array, updates: LeastSquaresUpdates) -> Array:
        basis = updates.columns.orthonormal_null_space
        parameters = parameters - basis @ (basis[:-1].T @ parameters[:-1])
        directions = directions - basis @ (basis[:-1].T @ directions[:-1])
        amounts = np.linalg.lstsq(directions[:-1], parameters[:-1], rcond=None)[0]
        return np.asarray(parameters - directions @ amounts)


class ScikitLeastSquares(MinimumNormLeastSquares):
    """scikit-learn's `LinearRegression`: the minimum-norm solution, less small singular values.

    A fit has a fast path only if it dropped none, so that it is least squares.
    """

    @classmethod
    def suits(cls, estimator: Estimator, population: list[Sample]) -> bool:
        return LeastSquares.suits(estimator, population)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        dense = rows.dense(X)
        model = copy.copy(self.estimator).fit(dense.copy(), y.astype(float))
        coef = np.atleast_2d(model.coef_)
        intercepts = np.broadcast_to(model.intercept_, len(coef))

        columns = self.columns
        expected = model.singular_[: len(columns.used)]
        is_near_singular = expected.min(initial=np.inf) < 1e-12 * model.singular_[0]
        if model.rank_ < len(columns.used) or is_near_singular:
            columns = Columns(dense, columns.has_intercept)
        rank = len(columns.used)
        sample: _SampleFit | None = _SampleFit(columns, model.singular_[:rank])
        if model.rank_ > rank:  # it fitted the rounding in a constant or an aliased column
            coef, intercepts, _ = columns.fit(X, y)
            coef, intercepts = columns.minimum_norm(coef, intercepts)
        elif model.rank_ < rank or not self._solves_normal_equations(coef, intercepts, dense, y):
            warnings.warn(
                "LinearRegression dropped small singular values, so this is not least squares. "
                "Scale the columns or lower tol.",
                RuntimeWarning,
                stacklevel=2,
            )
            sample = None
        return self._as_fits(coef, intercepts, X, y, sample)

    def _solves_normal_equations(self, coef: Array, intercepts: Array, X: Array, y: Array) -> bool:
        """Whether the residuals are orthogonal to the columns, as they are for least squares."""
        targets = self.target.encode(y)
        residuals = targets - X @ coef.T - intercepts
        Z = standardise(select(X, self.columns.used), self.columns.has_intercept).Z
        projections = Z.T @ residuals
        if self.columns.has_intercept:
            projections = np.vstack([projections, residuals.sum(axis=0) / np.sqrt(len(y))])
        return bool((np.abs(projections) <= 1e-6 * np.linalg.norm(targets, axis=0)).all())

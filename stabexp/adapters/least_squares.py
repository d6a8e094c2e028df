"""Least squares with no penalty, and its neighbours in closed form."""

import copy
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import qr, solve_triangular

from stabexp._types import Array, Features, Sample
from stabexp.adapters import settings
from stabexp.adapters.columns import Columns, scaled
from stabexp.adapters.fits import Fits, LinearFits
from stabexp.adapters.learner import Batch, Learner
from stabexp.adapters.linearised import Linearised
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.data.changes import Changes, Removals, Replacements
from stabexp.learners.first_order import NoForecastError, Objective
from stabexp.learners.solvers.objective import EPS
from stabexp.learners.solvers.ridge import low_rank_move, rank_two_weights
from stabexp.theory.losses import get_loss


class LeastSquares(Learner):
    """The preset `ols`. As in R, an aliased column is left out."""

    batches = (Replacements, Removals)
    needs_global_seed, is_exact, takes_weights = False, True, False
    _of_aliased = "As in R, the earlier ones take its effect and it has no coefficient"

    @classmethod
    def suits(cls, estimator: Any, population: list[Sample]) -> bool:
        plain = all(not sparse.issparse(X) and rows.is_finite(X) for X, _ in population)
        return plain and not estimator.positive

    def __init__(self, estimator: Any, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        self.columns = Columns(population, estimator.fit_intercept, drops_aliased=True)
        if len(aliased := self.columns.aliased):
            self.terms_left_out = {self.columns.names[j] for j in aliased}
            self.notes = (
                f"Aliased, as a linear combination of earlier columns: "
                f"{self.columns.listed(aliased, 20)}. {self._of_aliased}. Predictions for rows "
                "like these do not depend on that choice, but coefficients do.",
            )

    def linearised(self, n: int) -> Linearised:
        if len(self.columns.aliased):
            raise NoForecastError("some columns are aliased")
        idle = tuple(sorted(set(range(len(self.columns.names))) - set(self.columns.at.tolist())))
        intercept = bool(self.columns.intercept)
        return Linearised(Objective(get_loss("squared"), 0.0, 2.0, intercept), intercept, idle=idle)

    def neighbour_cost(self, n: int, d: int) -> float:
        return 1e-7 * (d + 10) * int(self.outputs)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        return self._as_fits(*self.columns.solution(X, y), X, y)

    def _as_fits(
        self, coef: Array, intercepts: Array, X: Features, y: Array, model: Any = None
    ) -> LinearFits:
        def dress(coef: Array, intercept: Any, _: float) -> Any:
            own = slice(None) if y.ndim > 1 else 0
            return settings.as_fitted(self.estimator, X, coef_=coef[own], intercept_=intercept[own])

        errors = np.full(1, np.nan)
        return LinearFits(coef[None], errors, self.target, intercepts[None], False, model, dress)

    def neighbours(self, fit: LinearFits, X: Features, y: Array, changes: Changes) -> Batch | None:
        Z, free, new = rows.dense(X), self.columns.at, None
        if isinstance(changes, Replacements):
            X_new, y_new = changes.incoming()
            new = rows.dense(X_new)[:, free], self.target.encode(y_new)
        slopes, offsets, kept = _moves(
            Z[:, free], self.target.encode(y), self.columns.intercept, changes.at, new
        )
        coef = np.repeat(fit.coef, len(changes), axis=0)
        coef[..., free] += slopes
        errors = np.full(len(changes), np.nan)
        fits = replace(fit, coef=coef, errors=errors, intercept=fit.intercept + offsets)
        return self._as_it_would_fit(Batch(fits, kept > 1e-7), kept, Z, changes)

    def _as_it_would_fit(self, batch: Batch, kept: Array, X: Array, changes: Changes) -> Batch:
        return batch


class ScikitLeastSquares(LeastSquares):
    """scikit-learn's `LinearRegression`, which takes the shortest solution and cuts off small
    singular values. Its fits keep the model only where that is least squares."""

    _of_aliased = "The model shares the effect out among them"

    def __init__(self, estimator: Any, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        self.terms_left_out = set()

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        Z, count = rows.dense(X), len(self.columns.at)
        model = copy.copy(self.estimator).fit(Z.copy(), y.astype(float))
        coef = np.atleast_2d(model.coef_)
        intercepts = np.broadcast_to(model.intercept_, len(coef))
        if model.rank_ > count:  # it fitted the rounding in a constant or an aliased column
            coef, intercepts = self.columns.shortest(*self.columns.solution(X, y), Z[0])
        elif model.rank_ < count or not self._is_solution(coef, intercepts, Z, y):
            self.columns.check(X)
            warnings.warn(
                "LinearRegression dropped small singular values, so this is not least squares. "
                "Scale the columns or lower tol.",
                RuntimeWarning,
                stacklevel=2,
            )
            model = None
        elif model.singular_[:count].min(initial=np.inf) < 1e-12 * model.singular_[0]:
            self.columns.check(X)  # the cut-off was too low to notice
        return self._as_fits(coef, intercepts, X, y, model)

    def _is_solution(self, coef: Array, intercepts: Array, X: Array, y: Array) -> bool:
        """Whether the residuals are orthogonal to the columns, as they are for least squares."""
        targets, has_intercept = self.target.encode(y), self.columns.intercept
        residuals = targets - X @ coef.T - intercepts
        along = scaled(X[:, self.columns.at], has_intercept)[0].T @ residuals
        along = np.vstack([along, residuals.sum(axis=0) * has_intercept / np.sqrt(len(y))])
        return bool((np.abs(along) <= 1e-6 * np.linalg.norm(targets, axis=0)).all())

    def neighbours(self, fit: LinearFits, X: Features, y: Array, changes: Changes) -> Batch | None:
        return None if fit.model is None else super().neighbours(fit, X, y, changes)

    def _as_it_would_fit(self, batch: Batch, kept: Array, X: Array, changes: Changes) -> Batch:
        """A neighbour whose singular values may reach the cut-off is left to a plain refit."""
        fits, singular = batch.fits, batch.fits.model.singular_[: len(self.columns.at)]
        largest = singular.max(initial=0) ** 2
        if isinstance(changes, Replacements):
            new = rows.dense(changes.incoming()[0]) - X.mean(axis=0) * self.columns.intercept
            largest = largest + np.square(new).reshape(len(changes), -1).sum(axis=1)
        cutoff = max(getattr(self.estimator, "tol", 0), max(X.shape) * EPS)
        is_clear = kept * singular.min(initial=np.inf) ** 2 > 1.01 * cutoff**2 * largest
        assert fits.intercept is not None
        coef, intercept = self.columns.shortest(fits.coef, fits.intercept, X[0])
        return Batch(replace(fits, coef=coef, intercept=intercept), batch.solved & is_clear)


def _moves(
    X: Array, y: Array, intercept: bool, at: Array, entering: Sample | None
) -> tuple[Array, Array, Array]:
    """How the coefficients (swaps, outputs, d) and the intercepts move, and `_move`'s share.

    With none `entering`, the rows are removed. y has one column for each output.
    """
    Z, centre, scale = scaled(X, intercept)
    ones = np.full((len(X), int(intercept)), len(X) ** -0.5)
    Q, R = qr(np.hstack([Z, ones]), mode="economic", check_finite=False)
    fitted = Q.T @ y
    # In the basis Q the normal matrix is the identity.
    old, r_old = Q[at], (y - Q @ fitted)[at]
    new, r_new = np.zeros_like(old), np.zeros_like(r_old)
    if entering is not None:
        X_new, y_new = entering
        Z_new = np.hstack([(X_new - centre) / scale, np.repeat(ones[:1], at.size, axis=0)])
        new = solve_triangular(R, Z_new.T, trans="T").T
        new, r_new = new.reshape(old.shape), (y_new - new @ fitted).reshape(r_old.shape)
    moves = []
    for j in range(y.shape[1]):
        move, kept = _move(old, new, r_old[..., j], r_new[..., j])
        moves.append(solve_triangular(R, move.T, check_finite=False).T)
    with np.errstate(invalid="ignore"):
        both = np.stack(moves, axis=1)
        slopes = both[..., : X.shape[1]] / scale
        offsets = both[..., X.shape[1] :].sum(axis=-1) / np.sqrt(len(X)) - slopes @ centre
    return slopes, offsets, kept


def _move(old: Array, new: Array, r_old: Array, r_new: Array) -> tuple[Array, Array]:
    """In an orthonormal basis, with the share of the normal matrix that is sure to survive."""
    if old.shape[1] > 1:
        touched = np.hstack([old, new])
        kept = 1 - np.linalg.norm(old, 2, axis=(1, 2)) ** 2
        return low_rank_move(touched, touched, np.hstack([r_old, r_new])), kept
    old, new = old[:, 0], new[:, 0]
    gain, loss, kept = rank_two_weights(old, new, old, new, r_old[:, 0], r_new[:, 0])
    with np.errstate(invalid="ignore"):
        return gain[:, None] * new - loss[:, None] * old, kept

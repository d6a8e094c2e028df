"""Least squares with no penalty: its neighbours in closed form, and when it has no answer."""

import copy
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import qr, solve_triangular

from stabexp._types import Array, Features, Sample
from stabexp.adapters import settings
from stabexp.adapters.fits import Fits, LinearFits
from stabexp.adapters.learner import Batch, Learner
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.data.changes import Changes, Removals, Replacements
from stabexp.learners.solvers.ridge import low_rank_move, rank_two_weights


class FreeColumns:
    """The columns that count. One that is constant in the population repeats the intercept."""

    def __init__(self, population: list[Sample], intercept: bool) -> None:
        Z, self.intercept = rows.dense(rows.join(population)[0]), intercept
        self.at = np.flatnonzero(np.ptp(Z, axis=0) if intercept else Z.any(axis=0))

    def check(self, X: Features) -> None:
        if rows.is_finite(X):
            names = [rows.column_names(X)[j] for j in self.at]
            _check_columns(rows.dense(X)[:, self.at], names, self.intercept)


class LeastSquares(Learner):
    """scikit-learn's `LinearRegression` on dense data."""

    batches = (Replacements, Removals)
    needs_global_seed, is_exact = False, True

    @classmethod
    def suits(cls, estimator: Any, population: list[Sample]) -> bool:
        plain = all(not sparse.issparse(X) and rows.is_finite(X) for X, _ in population)
        return plain and not estimator.positive

    def __init__(self, estimator: Any, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        self.free = FreeColumns(population, estimator.fit_intercept)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        model = copy.copy(self.estimator).fit(rows.dense(X).copy(), y.astype(float))
        if model.rank_ != len(self.free.at):
            self.free.check(X)
        if model.rank_ < len(self.free.at):
            warnings.warn(
                "LinearRegression dropped small singular values, so this is not least squares. "
                "Scale the columns or lower tol.",
                RuntimeWarning,
                stacklevel=2,
            )
        coef = np.atleast_2d(model.coef_)[None]
        intercept = np.broadcast_to(model.intercept_, coef.shape[:2])

        def dress(coef: Array, intercept: Any, _: float) -> Any:
            own = slice(None) if y.ndim > 1 else 0
            return settings.as_fitted(self.estimator, X, coef_=coef[own], intercept_=intercept[own])

        return LinearFits(coef, np.full(1, np.nan), self.target, intercept, False, model, dress)

    def neighbours(self, fit: LinearFits, X: Features, y: Array, changes: Changes) -> Batch | None:
        free, encode, new = self.free.at, self.target.encode, None
        if fit.model.rank_ != len(free):
            return None
        if isinstance(changes, Replacements):
            X_new, y_new = changes.incoming()
            new = rows.dense(X_new)[:, free], encode(y_new)
        slopes, offsets, trusted = _moves(
            rows.dense(X)[:, free], encode(y), self.free.intercept, changes.at, new
        )
        coef = np.repeat(fit.coef, len(changes), axis=0)
        coef[..., free] += slopes
        errors = np.full(len(changes), np.nan)
        return Batch(
            replace(fit, coef=coef, errors=errors, intercept=fit.intercept + offsets), trusted
        )


def _scaled(X: Array, intercept: bool) -> tuple[Array, Array, Array]:
    """Columns centred and of length 1: units and offsets then cost no digits."""
    centre = np.where(np.ptp(X, axis=0) > 0, X.mean(axis=0), X[0]) * intercept
    scale = np.linalg.norm(X - centre, axis=0)
    scale[scale == 0] = 1
    return (X - centre) / scale, centre, scale


def _check_columns(X: Array, names: list[str], intercept: bool) -> None:
    """Raise if the columns do not determine the coefficients."""
    if len(X) < X.shape[1] + intercept:
        raise ValueError(
            f"{len(X)} rows cannot determine {X.shape[1] + intercept} coefficients; "
            "use more rows, or a learner with a penalty"
        )
    _, singular, right = np.linalg.svd(_scaled(X, intercept)[0], full_matrices=False)
    involved = (np.abs(right[singular <= 1e-10]) > 1e-6).any(axis=0)
    if involved.any():
        listed = ", ".join(repr(name) for name, hit in zip(names, involved, strict=True) if hit)
        fault = "are collinear" if involved.sum() > 1 else "is constant but for a row of leverage 1"
        raise ValueError(
            f"least squares has no single answer: {listed} {fault}; "
            "drop a column, or use a learner with a penalty"
        )


def _moves(
    X: Array, y: Array, intercept: bool, at: Array, entering: Sample | None
) -> tuple[Array, Array, Array]:
    """How the coefficients (swaps, outputs, d) and the intercepts move, and which are trusted.

    With none `entering`, the rows are removed. y has one column for each output.
    """
    Z, centre, scale = _scaled(X, intercept)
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
    return slopes, offsets, kept > 1e-7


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

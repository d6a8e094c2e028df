"""Which columns a linear model with no penalty can tell apart, and least squares on those.

A vector of `parameters` holds the d coefficients in the units of X, and then the intercept.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from stabexp._types import Array, Features
from stabexp.data import rows
from stabexp.learners.arrays import column_lengths

# For columns of length 1: a singular value up to the first counts as 0, and a column that is
# within the second of the span of the earlier ones counts as aliased.
_SINGULAR = 1e-10
_ALIASED = 1e-9

# A sum that is below this share of the sizes of its terms counts as rounding.
CANCELLED = 1e-8

_FIRST_ROWS = 256


class Standardised(NamedTuple):
    """Columns Z = (X − centre)/scale of length 1, in which units and offsets cost no digits."""

    Z: Array
    centre: Array
    scale: Array

    def to_parameters(self, coef: Array, intercepts: Array) -> Array:
        """Directions in the units of X, as columns (d + 1, m), from `coef` (d, m) on Z.

        `intercepts` (m,) multiply a constant column of length 1. Entries that are only rounding
        become exactly 0, so that the others show which terms a direction involves.
        """
        largest = np.maximum(np.abs(coef).max(axis=0, initial=0), np.abs(intercepts))
        coef = np.where(np.abs(coef) > CANCELLED * largest, coef, 0) / self.scale[:, None]
        intercepts = np.where(np.abs(intercepts) > CANCELLED * largest, intercepts, 0)
        terms = np.vstack([intercepts / np.sqrt(len(self.Z)), -self.centre[:, None] * coef])
        return np.vstack([coef, without_rounding(terms.sum(axis=0), np.abs(terms).sum(axis=0))])


def standardise(X: Array, has_intercept: bool) -> Standardised:
    """The columns are centred only if there is an intercept."""
    centre = np.zeros(X.shape[1])
    if has_intercept:
        centre = np.where(_varies(X), X.mean(axis=0), X[0])
    Z = X - centre
    scale = column_lengths(Z)
    scale[scale == 0] = 1
    Z /= scale
    return Standardised(Z, centre, scale)


def _varies(X: Array) -> Array:
    """Which columns hold more than one value. The first rows usually settle that for most."""
    varies = (X[:_FIRST_ROWS] != X[0]).any(axis=0)
    undecided = np.flatnonzero(~varies)
    varies[undecided] = (X[:, undecided] != X[0, undecided]).any(axis=0)
    return np.asarray(varies)


def select(X: Array, columns: Array) -> Array:
    """The columns at these increasing positions. If they are all of X, it is not copied."""
    return X if len(columns) == X.shape[1] else X[:, columns]


def without_rounding(sums: Array, sizes_of_terms: Array) -> Array:
    return np.where(np.abs(sums) > CANCELLED * sizes_of_terms, sums, 0.0)


def scores_along(X: Array, directions: Array) -> Array:
    """How each of the `directions` (d + 1, m) changes each row's score, with rounding made 0."""
    scores = X @ directions[:-1] + directions[-1]
    return without_rounding(scores, np.abs(X) @ np.abs(directions[:-1]) + np.abs(directions[-1]))


class LeastSquaresFit(NamedTuple):
    coef: Array  # (outputs, d), and 0 for a column that is not used
    intercepts: Array  # (outputs,)
    columns: "Columns"  # those that the sample itself tells apart


class Columns:
    """The columns of some rows, sorted into those that are `used` and those that add nothing.

    A column adds nothing if it only repeats the intercept, or if it is `aliased`: a linear
    combination of earlier columns, as R defines it. Those are looked for only with `drops_aliased`.
    """

    def __init__(self, features: Features, has_intercept: bool, drops_aliased: bool = True) -> None:
        X = rows.dense(features)
        self.has_intercept = has_intercept
        self.names = rows.column_names(features)
        self._first_row = X[0].copy()
        self.used = np.flatnonzero(_varies(X) if has_intercept else X.any(axis=0))
        self.aliased = self.used[:0]
        self._aliased_directions = np.zeros((X.shape[1] + 1, 0))
        if drops_aliased:
            self._drop_aliased(X)

    @property
    def unused(self) -> Array:
        return np.setdiff1d(np.arange(len(self.names)), self.used)

    @property
    def rank(self) -> int:
        """The number of parameters that the rows determine, the intercept included."""
        return len(self.used) + int(self.has_intercept)

    @cached_property
    def null_space(self) -> Array:
        """The directions (d + 1, unused) that change no score on these rows.

        Direction k has the coefficient 1 on the k-th unused column, and 0 on the other unused ones.
        """
        unused = self.unused
        directions = np.zeros((len(self.names) + 1, len(unused)))
        directions[unused, np.arange(len(unused))] = 1
        directions[-1] = -self._first_row[unused]  # right for the constant columns
        directions[:, np.isin(unused, self.aliased)] = self._aliased_directions
        return directions

    def lost_since(self, unused_before: Array | tuple[int, ...]) -> Array:
        """The part of `null_space` for the columns that were still used before."""
        return self.null_space[:, ~np.isin(self.unused, unused_before)]

    def determines(self, X: Array) -> Array:
        """For each row of X, whether these rows determine its prediction."""
        return np.asarray(~scores_along(X, self.null_space).any(axis=1))

    def on_used_columns(self, parameters: Array) -> Array:
        """The parameters that give the same scores on these rows, with 0 for each unused column."""
        return np.asarray(parameters - self.null_space @ parameters[self.unused])

    def minimum_norm(self, coef: Array, intercepts: Array) -> tuple[Array, Array]:
        """The shortest coefficients (..., d) with the same scores, and their intercepts."""
        if not len(self.aliased):
            return coef, intercepts
        basis = self.orthonormal_null_space
        amounts = coef @ basis[:-1]
        return coef - amounts @ basis[:-1].T, intercepts - amounts @ basis[-1]

    @cached_property
    def orthonormal_null_space(self) -> Array:
        """The aliased columns' directions, in a basis whose coefficients are orthonormal."""
        Q, R = np.linalg.qr(self._aliased_directions[:-1])
        return np.vstack([Q, np.linalg.solve(R.T, self._aliased_directions[-1])])

    def listed(self, columns: Array, limit: int) -> str:
        """The names of these columns for a message, up to `limit` of them."""
        shown = ", ".join(repr(self.names[j][:40]) for j in columns[:limit])
        if len(columns) > limit:
            return f"{shown} and {len(columns) - limit:,} more"
        return shown

    def fit(self, features: Features, y: Array, weights: Array | None = None) -> LeastSquaresFit:
        """Least squares on a sample of such rows. Columns that it cannot tell apart get 0."""
        X = rows.dense(features)
        targets = y.reshape(len(y), -1).astype(float)
        columns = self
        used_coef, intercepts, rank = self._solve(select(X, self.used), targets, weights)
        if rank < len(self.used):
            counted = X if weights is None else X[np.asarray(weights) > 0]
            columns = Columns(counted, self.has_intercept)
            used_coef, intercepts, rank = self._solve(X[:, columns.used], targets, weights)
        if rank < len(columns.used):
            raise ValueError(
                "the columns are too nearly collinear for least squares; drop some, or use a "
                "learner with a penalty"
            )
        coef = np.zeros((len(used_coef), X.shape[1]))
        coef[:, columns.used] = used_coef
        return LeastSquaresFit(coef, intercepts, columns)

    def _drop_aliased(self, X: Array) -> None:
        varying = self.used
        standardised = standardise(select(X, varying), self.has_intercept)
        is_aliased = in_span_of_earlier(standardised.Z)
        if not is_aliased.any():
            return
        self.aliased = varying[is_aliased]
        self.used = varying[~is_aliased]
        Z = standardised.Z
        coef = np.zeros((len(varying), len(self.aliased)))
        coef[~is_aliased] = -np.linalg.lstsq(Z[:, ~is_aliased], Z[:, is_aliased], rcond=None)[0]
        coef[is_aliased, np.arange(len(self.aliased))] = 1
        directions = standardised.to_parameters(coef, np.zeros(len(self.aliased)))
        self._aliased_directions = np.zeros((X.shape[1] + 1, len(self.aliased)))
        self._aliased_directions[[*varying, -1]] = directions * standardised.scale[is_aliased]
        self._aliased_directions[self.aliased, np.arange(len(self.aliased))] = 1

    def _solve(self, X: Array, y: Array, weights: Array | None) -> tuple[Array, Array, int]:
        """Least squares by the SVD of the standardised columns: coefficients, intercepts, rank."""
        Z, centre, scale = standardise(X, self.has_intercept)
        target_means = y.mean(axis=0) if self.has_intercept else np.zeros(y.shape[1])
        targets = y - target_means
        if weights is not None:
            if not np.any(weights):
                raise ValueError("every weight of the sample is 0; give more rows a weight")
            if self.has_intercept:  # move both centres to the weighted means
                column_shifts = np.average(Z, 0, weights)
                target_shifts = np.average(targets, 0, weights)
                Z = Z - column_shifts
                targets = targets - target_shifts
                centre = centre + column_shifts * scale
                target_means = target_means + target_shifts
            root_weights = np.sqrt(weights / np.max(weights))[:, None]
            Z = Z * root_weights
            targets = targets * root_weights
        standardised_coef, _, _, singular_values = np.linalg.lstsq(Z, targets, rcond=_SINGULAR)
        # Against 1 too: weights of 0 can leave nothing but rounding of every column.
        rank = np.count_nonzero(singular_values > _SINGULAR * singular_values.max(initial=1))
        coef = standardised_coef.T / scale
        return coef, target_means - coef @ centre, int(rank)


def in_span_of_earlier(Z: Array) -> Array:
    """Which columns, each of length 1, lie in the span of those before them.

    The diagonal of a QR factorisation shows the first such column. The factorisation is then
    repeated on what is left of the later ones.
    """
    n, d = Z.shape
    is_in_span = np.zeros(d, dtype=bool)
    if not Z.size or (n > d and np.linalg.eigvalsh(Z.T @ Z)[0] > 1e-8):
        return is_in_span
    undecided = np.arange(d)
    remainders = Z
    while undecided.size:
        R = np.asarray(np.linalg.qr(remainders, mode="r"))
        is_independent = np.abs(R.diagonal()) > _ALIASED
        first = len(is_independent) if is_independent.all() else int(np.argmin(is_independent))
        remainders = R[first:, first:]
        is_left = np.linalg.norm(remainders, axis=0) > _ALIASED
        is_in_span[undecided[first:][~is_left]] = True
        undecided = undecided[first:][is_left]
        remainders = remainders[:, is_left]
    return is_in_span

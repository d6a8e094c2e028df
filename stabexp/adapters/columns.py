"""Which columns least squares can tell apart, and its solution on those, in any units."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from stabexp._types import Array, Features, Sample
from stabexp.data import rows

# For columns of length 1, a singular value up to this counts as 0.
_SINGULAR = 1e-10


class Standardised(NamedTuple):
    Z: Array
    centre: Array
    scale: Array


def standardise(X: Array, has_intercept: bool) -> Standardised:
    """Columns of length 1, centred if there is an intercept. Units then cost no digits."""
    centre = np.zeros(X.shape[1])
    if has_intercept:
        centre = np.where(np.ptp(X, axis=0) > 0, X.mean(axis=0), X[0])
    Z = X - centre
    scale = np.linalg.norm(Z, axis=0)
    scale[scale == 0] = 1
    Z /= scale
    return Standardised(Z, centre, scale)


class Columns:
    """The columns of a population, sorted into those that are `used` and those that add nothing.

    A column adds nothing if it only repeats the intercept, or if it is `aliased`: a linear
    combination of earlier columns. Aliased columns are looked for only with `drops_aliased`.
    """

    def __init__(self, population: list[Sample], has_intercept: bool, drops_aliased: bool) -> None:
        features = rows.join(population)[0]
        X = rows.dense(features)
        self.has_intercept = has_intercept
        self.names = rows.column_names(features)
        self.used = np.flatnonzero(np.ptp(X, axis=0) if has_intercept else X.any(axis=0))
        self.aliased = self.used[:0]
        self._combinations = np.empty((len(self.used), 0))  # the aliased in terms of the used
        if not drops_aliased:
            return
        is_aliased = _in_span_of_earlier(standardise(X[:, self.used], has_intercept).Z)
        # With no row to spare the fit would only interpolate, and `check` says so.
        has_spare_row = len(X) > np.count_nonzero(~is_aliased) + int(has_intercept)
        if is_aliased.any() and has_spare_row:
            self.aliased = self.used[is_aliased]
            self.used = self.used[~is_aliased]
            self._combinations = self._solve(X[:, self.used], X[:, self.aliased])[0].T

    @property
    def unused(self) -> Array:
        return np.setdiff1d(np.arange(len(self.names)), self.used)

    def check(self, features: Features) -> None:
        """Raise a ValueError if this sample does not determine the used coefficients."""
        if not rows.is_finite(features):
            return
        X = rows.dense(features)[:, self.used]
        coefficient_count = len(self.used) + int(self.has_intercept)
        if len(X) < coefficient_count:
            raise ValueError(
                f"{len(X)} rows cannot determine {coefficient_count} coefficients; "
                "use more rows, or a learner with a penalty"
            )
        Z = standardise(X, self.has_intercept).Z
        _, singular_values, right_vectors = np.linalg.svd(Z, full_matrices=False)
        null_vectors = right_vectors[singular_values <= _SINGULAR]
        involved = self.used[(np.abs(null_vectors) > 1e-6).any(axis=0)]
        if not len(involved):
            return
        fault = "is constant without the rows of leverage 1"
        if len(involved) > 1:
            fault = "are collinear"
        raise ValueError(
            f"least squares has no single answer: {self.listed(involved, 3)} {fault}; "
            "drop a column, or use a learner with a penalty"
        )

    def listed(self, columns: Array, limit: int) -> str:
        """The names of these columns for a message, up to `limit` of them."""
        shown = ", ".join(repr(self.names[j][:40]) for j in columns[:limit])
        if len(columns) > limit:
            return f"{shown} and {len(columns) - limit:,} more"
        return shown

    def solution(
        self, features: Features, y: Array, weights: Array | None = None
    ) -> tuple[Array, Array]:
        """The coefficients (outputs, d), which are 0 for an unused column, and the intercepts."""
        X = rows.dense(features)
        targets = y.reshape(len(y), -1).astype(float)
        used_coef, intercepts, rank = self._solve(X[:, self.used], targets, weights)
        if rank < len(self.used):
            self.check(features if weights is None else X[np.asarray(weights) > 0])
        coef = np.zeros((len(used_coef), X.shape[1]))
        coef[:, self.used] = used_coef
        return coef, intercepts

    def minimum_norm(self, coef: Array, intercepts: Array, row: Array) -> tuple[Array, Array]:
        """The shortest coefficients with the same predictions. `row` is any of the population."""
        if not len(self.aliased):
            return coef, intercepts
        without_effect = coef @ self._null_space @ self._null_space.T
        if self.has_intercept:
            intercepts = intercepts + without_effect @ row
        return coef - without_effect, intercepts

    def _solve(self, X: Array, y: Array, weights: Array | None = None) -> tuple[Array, Array, int]:
        """Least squares by the SVD of the standardised columns: coefficients, intercepts, rank."""
        Z, centre, scale = standardise(X, self.has_intercept)
        target_means = y.mean(axis=0) if self.has_intercept else np.zeros(y.shape[1])
        targets = y - target_means
        if weights is not None:
            if self.has_intercept:  # move both centres to the weighted means
                column_shifts = np.average(Z, 0, weights)
                target_shifts = np.average(targets, 0, weights)
                Z = Z - column_shifts
                targets = targets - target_shifts
                centre = centre + column_shifts * scale
                target_means = target_means + target_shifts
            root_weights = np.sqrt(weights)[:, None]
            Z = Z * root_weights
            targets = targets * root_weights
        standardised_coef, _, rank, _ = np.linalg.lstsq(Z, targets, rcond=_SINGULAR)
        coef = standardised_coef.T / scale
        return coef, target_means - coef @ centre, int(rank)

    @cached_property
    def _null_space(self) -> Array:
        """An orthonormal basis of the coefficients that change no prediction, as columns."""
        basis = np.zeros((len(self.names), len(self.aliased)))
        basis[self.used] = self._combinations
        basis[self.aliased] = -np.eye(len(self.aliased))
        return np.asarray(np.linalg.qr(basis)[0])


def _in_span_of_earlier(Z: Array) -> Array:
    """Which columns, each of length 1, lie in the span of those before them, by Gram–Schmidt."""
    n, d = Z.shape
    is_in_span = np.zeros(d, dtype=bool)
    if not Z.size or (n > d and np.linalg.eigvalsh(Z.T @ Z)[0] > 1e-8):
        return is_in_span
    R = np.asarray(np.linalg.qr(Z, mode="r"))
    basis = np.empty((len(R), len(R)))
    rank = 0
    for j, remainder in enumerate(R.T):
        for _ in range(2):  # the second pass removes the rounding of the first
            remainder = remainder - basis[:rank] @ remainder @ basis[:rank]
        length = np.linalg.norm(remainder)
        is_in_span[j] = length <= 10 * _SINGULAR or rank == len(R)
        if not is_in_span[j]:
            basis[rank] = remainder / length
            rank += 1
    return is_in_span

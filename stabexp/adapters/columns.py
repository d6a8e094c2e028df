"""Which columns least squares can tell apart, and its solution on those, in any units."""

from functools import cached_property

import numpy as np

from stabexp._types import Array, Features, Sample
from stabexp.data import rows

_SINGULAR = 1e-10  # for columns of length 1


def scaled(X: Array, intercept: bool) -> tuple[Array, Array, Array]:
    """Columns centred and of length 1: units and offsets then cost no digits."""
    centre = np.where(np.ptp(X, axis=0) > 0, X.mean(axis=0), X[0]) * intercept
    Z = X - centre
    scale = np.linalg.norm(Z, axis=0)
    scale[scale == 0] = 1
    return np.divide(Z, scale, out=Z), centre, scale


class Columns:
    """`at` are those that count. In the population the others repeat the intercept, or are
    `aliased`: combinations of earlier columns, which add nothing to the predictions."""

    def __init__(self, population: list[Sample], intercept: bool, drops_aliased: bool) -> None:
        X = rows.join(population)[0]
        Z, self.intercept, self.names = rows.dense(X), intercept, rows.column_names(X)
        self.at = np.flatnonzero(np.ptp(Z, axis=0) if intercept else Z.any(axis=0))
        self.aliased, self._weights = self.at[:0], np.empty((len(self.at), 0))
        repeats = _repeats(scaled(Z[:, self.at], intercept)[0]) & drops_aliased
        # With no row to spare the fit would only interpolate, and `check` says so.
        if repeats.any() and len(Z) > np.count_nonzero(~repeats) + intercept:
            self.at, self.aliased = self.at[~repeats], self.at[repeats]
            self._weights = self._solve(Z[:, self.at], Z[:, self.aliased])[0].T

    def check(self, X: Features) -> None:
        """Raise if this sample does not determine the coefficients that count."""
        if not rows.is_finite(X):
            return
        Z, count = rows.dense(X)[:, self.at], len(self.at) + self.intercept
        if len(Z) < count:
            raise ValueError(
                f"{len(Z)} rows cannot determine {count} coefficients; "
                "use more rows, or a learner with a penalty"
            )
        _, singular, right = np.linalg.svd(scaled(Z, self.intercept)[0], full_matrices=False)
        involved = self.at[(np.abs(right[singular <= _SINGULAR]) > 1e-6).any(axis=0)]
        if len(involved):
            fault = (
                "are collinear"
                if len(involved) > 1
                else "is constant without the rows of leverage 1"
            )
            raise ValueError(
                f"least squares has no single answer: {self.listed(involved, 3)} {fault}; "
                "drop a column, or use a learner with a penalty"
            )

    def listed(self, columns: Array, most: int) -> str:
        shown = ", ".join(repr(self.names[j][:40]) for j in columns[:most])
        return f"{shown} and {len(columns) - most:,} more" if len(columns) > most else shown

    def solution(self, X: Features, y: Array, weights: Array | None = None) -> tuple[Array, Array]:
        """The coefficients (outputs, d), 0 for a column that does not count, and the intercepts."""
        Z = rows.dense(X)
        slopes, intercepts, rank = self._solve(
            Z[:, self.at], y.reshape(len(y), -1).astype(float), weights
        )
        if rank < len(self.at):
            self.check(X if weights is None else Z[np.asarray(weights) > 0])
        coef = np.zeros((len(slopes), Z.shape[1]))
        coef[:, self.at] = slopes
        return coef, intercepts

    def _solve(self, X: Array, y: Array, weights: Array | None = None) -> tuple[Array, Array, int]:
        (Z, centre, scale), mean = scaled(X, self.intercept), y.mean(axis=0) * self.intercept
        targets = y - mean
        if weights is not None:
            shift, rise = (np.average(v, 0, weights) * self.intercept for v in (Z, targets))
            roots, centre, mean = np.sqrt(weights)[:, None], centre + shift * scale, mean + rise
            Z, targets = (Z - shift) * roots, (targets - rise) * roots
        solved, _, rank, _ = np.linalg.lstsq(Z, targets, rcond=_SINGULAR)
        return solved.T / scale, mean - solved.T / scale @ centre, int(rank)

    def shortest(self, coef: Array, intercepts: Array, row: Array) -> tuple[Array, Array]:
        """The least coefficients with the same predictions; `row` is any of the population."""
        if not len(self.aliased):
            return coef, intercepts
        idle = coef @ self._null_space @ self._null_space.T
        return coef - idle, intercepts + idle @ row * self.intercept

    @cached_property
    def _null_space(self) -> Array:
        basis = np.zeros((len(self.names), len(self.aliased)))
        basis[self.at], basis[self.aliased] = self._weights, -np.eye(len(self.aliased))
        return np.asarray(np.linalg.qr(basis)[0])


def _repeats(Z: Array) -> Array:
    """Which columns, each of length 1, lie in the span of those before them."""
    repeats = np.zeros(Z.shape[1], dtype=bool)
    if not Z.size or (len(Z) > Z.shape[1] and np.linalg.eigvalsh(Z.T @ Z)[0] > 1e-8):
        return repeats
    R = np.asarray(np.linalg.qr(Z, mode="r"))
    basis, rank = np.empty((len(R), len(R))), 0
    for j, rest in enumerate(R.T):
        for _ in range(2):  # the second pass removes the rounding of the first
            rest = rest - basis[:rank] @ rest @ basis[:rank]
        length = np.linalg.norm(rest)
        repeats[j] = length <= 10 * _SINGULAR or rank == len(R)
        if not repeats[j]:
            basis[rank], rank = rest / length, rank + 1
    return repeats

"""An ℓ2-penalised objective in the coordinates in which its penalty is ‖v‖²/2.

The losses are summed, and the last coordinate stands for the intercept. Sparse rows stay sparse.
Points have the shape (d + 1, k), where k counts the classes of one fit, or the edits of a batch.
"""

from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from stabexp._types import Array
from stabexp.learners.arrays import EPS, column_dots, column_lengths, dots, lengths
from stabexp.learners.solvers.solution import NoMinimiserError, TrainingProblem
from stabexp.theory.objective import Intercept

Matrix: TypeAlias = Array | sparse.csr_array

_MANY_POINTS = 8
_TRANSPOSED_AT_ONCE = 1024  # coordinates; blocks that fit in the cache halve the time


class ColumnMoments(NamedTuple):
    """What a StandardScaler learns from a sample."""

    means: Array
    variances: Array  # exactly 0 for a column that counts as constant

    @property
    def squared_scales(self) -> Array:
        """The scaler leaves a constant column as it is."""
        return np.where(self.variances > 0, self.variances, 1.0)

    def noise(self, n: int) -> Array:
        """The variances that rounding alone can give n rows. scikit-learn counts them as 0."""
        return np.asarray((n * self.means * EPS) ** 2)


def column_moments(X: Matrix) -> ColumnMoments:
    """The mean and the variance of each column. A sparse X must store no entry twice."""
    n, d = X.shape
    if isinstance(X, np.ndarray):
        # The first row is taken off, so that a constant column has exactly its value as its mean.
        deviations = X - X[0]
        offsets = deviations.mean(axis=0)
        deviations -= offsets
        means = X[0] + offsets
        variances = column_dots(deviations, deviations) / n
    else:
        means = np.bincount(X.indices, X.data, d) / n
        zero_counts = n - np.bincount(X.indices, minlength=d)
        stored_squares = np.bincount(X.indices, (X.data - means[X.indices]) ** 2, d)
        variances = (stored_squares + zero_counts * means**2) / n
    moments = ColumnMoments(means, variances)
    variances[variances <= moments.noise(n)] = 0
    return moments


class ScaledDesign:
    """The objective Σ weight·loss(⟨v, z⟩, y) + ‖v‖²/2, where a free intercept is left out of ‖v‖.

    Attributes
    ----------
    Z : the rows z = ((x − centre)·units, constant). The coefficients of x are units·v[:-1].
    units : 0 for an unused column.
    constant : 1 for a free intercept, and 0 if there is no intercept.
    is_penalised : of shape (d + 1, 1), 1 for each coordinate in the penalty and otherwise 0.
    moments : the scaler's, or None if there is no scaler.
    """

    def __init__(self, problem: TrainingProblem) -> None:
        objective = problem.objective
        self.objective = objective
        self.loss = objective.loss
        self.y = problem.y
        self.X = _canonical(problem.X)
        self.n, d = self.X.shape
        self.weights = np.ones(self.n) if problem.weights is None else problem.weights
        self.total_weight = float(self.weights.sum())
        if not self.total_weight > 0:
            raise NoMinimiserError("Every weight of the sample is 0. Give more rows a weight.")
        self.has_free_intercept = objective.intercept is Intercept.FREE
        self.moments = column_moments(self.X) if objective.features.has_scaler else None

        penalty_curvature = 2 * objective.lam
        if not objective.sums_losses:
            penalty_curvature *= self.total_weight
        self.units = np.full(d, penalty_curvature**-0.5)
        if self.moments is not None and objective.features.scales:
            self.units /= np.sqrt(self.moments.squared_scales)
        self.units[list(objective.features.unused_columns)] = 0

        self.constant = float(self.has_free_intercept)
        if objective.intercept is Intercept.PENALISED:
            self.constant = objective.intercept_scaling * penalty_curvature**-0.5
        self.is_penalised = np.ones((d + 1, 1))
        self.is_penalised[-1] = not self.has_free_intercept

        self.centre = self._centre()
        self.Z = self.scaled_rows(self.X)

    def _centre(self) -> Array:
        is_sparse = sparse.issparse(self.X)
        if self.has_free_intercept and not is_sparse:
            # The intercept absorbs any shift of the columns, and centred ones lose fewer digits.
            return np.asarray(self.weights @ self.X / self.total_weight)
        if self.has_free_intercept or not self.objective.features.centres:
            return np.zeros(len(self.units))
        if is_sparse:
            raise NoMinimiserError("Sparse rows cannot be centred. Pass with_mean=False.")
        assert self.moments is not None
        return self.moments.means

    def scaled_rows(self, X: Matrix) -> Matrix:
        """The rows z that stand for the rows of X."""
        count, d = X.shape
        if isinstance(X, np.ndarray):
            Z = np.empty((count, d + 1))
            np.subtract(X, self.centre, out=Z[:, :d])
            Z[:, :d] *= self.units
            Z[:, d] = self.constant
            return Z
        row_ends = X.indptr[1:]
        values = np.insert(X.data * self.units[X.indices], row_ends, self.constant)
        columns = np.insert(X.indices, row_ends, d)
        row_starts = X.indptr + np.arange(count + 1, dtype=X.indptr.dtype)
        return sparse.csr_array((values, columns, row_starts), shape=(count, d + 1))

    def given_rows(self, positions: Array) -> Array:
        """Some rows of X, as a dense array."""
        rows = self.X[positions]
        return rows if isinstance(rows, np.ndarray) else np.asarray(rows.toarray())

    def edited_columns(self, columns: Array, leaving: Array, entering: Array) -> Matrix:
        """Some columns of X, without the rows at the positions `leaving` and with new rows."""
        staying = np.delete(np.arange(self.n), leaving)
        if isinstance(self.X, np.ndarray):
            return np.vstack([self.X[np.ix_(staying, columns)], entering[:, columns]])
        kept = self._given_by_column[:, columns].tocsr()[staying]
        return sparse.vstack([kept, sparse.csr_array(entering[:, columns])], format="csr")

    def scores(self, v: Array) -> Array:
        """⟨v, z⟩ for each row and each point, of shape (n, k)."""
        return np.asarray(self._layouts(v)[0] @ v)

    def row_sums(self, amounts: Array) -> Array:
        """Σ amount·z over the rows, for amounts of shape (n, k)."""
        return np.asarray(self._layouts(amounts)[1] @ amounts)

    def row_squares(self, factors: Array) -> Array:
        """Σ factor·z² within each row, for factors of shape (d + 1, k)."""
        return np.asarray(self._squares @ factors)

    def column_squares(self, amounts: Array) -> Array:
        """Σ amount·z² in each coordinate, for amounts of shape (n,)."""
        return np.asarray(amounts @ self._squares)

    @cached_property
    def row_lengths(self) -> Array:
        """The length of each z in the penalised coordinates."""
        return np.asarray(np.sqrt(self.row_squares(self.is_penalised)[:, 0]))

    def to_parameters(self, v: Array) -> tuple[Array, Array]:
        """The coefficients (k, d) and the intercepts (k,) in the units of X."""
        coef = np.empty((v.shape[1], len(self.units)))
        for start in range(0, len(self.units), _TRANSPOSED_AT_ONCE):
            block = slice(start, start + _TRANSPOSED_AT_ONCE)
            coef[:, block] = v[:-1][block].T
        coef *= self.units
        return coef, self.constant * v[-1] - coef @ self.centre

    def from_parameters(self, parameters: Array) -> Array:
        """The points for coefficients followed by intercepts, of shape (k, d + 1)."""
        coef = parameters[:, :-1] * (self.units > 0)
        v = np.zeros(parameters.shape[::-1])
        v[:-1] = (coef / np.where(self.units > 0, self.units, 1)).T
        if self.constant:
            v[-1] = (parameters[:, -1] + coef @ self.centre) / self.constant
        return v

    def euclidean_stretch(self, intercept_reach: Array, penalty: Array | None = None) -> Array:
        """The most that a move of length 1 changes the coefficients and the intercept of X.

        Such a move changes a free intercept by at most `intercept_reach`, and the other
        coordinates by at most 1 once they are multiplied by √penalty. A `penalty` has the shape
        (d + 1, k), or (1, k) if it is the same in all coordinates.
        """
        shrinkage = np.ones((1, 1)) if penalty is None else penalty**-0.5
        if len(shrinkage) == 1:
            longest_unit = self.units.max() * shrinkage[0]
            through_centre = lengths(self.centre * self.units) * shrinkage[0]
        else:
            units = self.units[:, None] * shrinkage[:-1]
            longest_unit = units.max(axis=0)
            through_centre = column_lengths(self.centre[:, None] * units)
        in_intercept = intercept_reach if self.has_free_intercept else self.constant * shrinkage[-1]
        return np.asarray(np.hypot(longest_unit, in_intercept + through_centre))

    def centring_rounding(self, coef: Array) -> Array:
        """An allowance for rounding in the intercept of each row of `coef`."""
        if not self.centre.any():
            return np.zeros(len(coef))
        return 4 * EPS * dots(np.abs(coef), np.abs(self.centre))

    def _layouts(self, operand: Array) -> tuple[Matrix, Matrix]:
        """Z and its transpose, in the layout that multiplies this operand faster.

        With many points, jumping about in the longer of the two arrays would miss the cache.
        """
        if operand.shape[1] >= _MANY_POINTS and self.n < len(self.units):
            return self._by_column
        return self._by_row

    @cached_property
    def _by_row(self) -> tuple[Matrix, Matrix]:
        return self.Z, self.Z.T

    @cached_property
    def _by_column(self) -> tuple[Matrix, Matrix]:
        Z = self.Z if isinstance(self.Z, np.ndarray) else self.Z.tocsc()
        return Z, Z.T

    @cached_property
    def _given_by_column(self) -> sparse.csc_array:
        return sparse.csc_array(self.X)

    @cached_property
    def _squares(self) -> Matrix:
        Z = self.Z
        if isinstance(Z, np.ndarray):
            return Z * Z
        return sparse.csr_array((Z.data**2, Z.indices, Z.indptr), shape=Z.shape)


def _canonical(X: Matrix) -> Matrix:
    """X with float64 values. A sparse X is in CSR form, and stores no entry twice."""
    if not sparse.issparse(X):
        return np.asarray(X, dtype=float)
    canonical = sparse.csr_array(X, dtype=float, copy=True)
    canonical.sum_duplicates()
    return canonical

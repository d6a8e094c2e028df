"""The elastic net on one sample, in the coordinates in which it is solved.

Half the objective, times the total weight, is

    ½‖Zh − y‖² + ½·Σ ridge_j·h_j² + Σ threshold_j·|h_j|.

The rows of Z and y carry the roots of their weights. An intercept is a last column with no penalty.
A scaler only changes each column's `ridge` and `threshold`. Each column is divided by a power of 2,
which is exact, so that the Hessian's diagonal is at most 1. One allowance for rounding then serves
all the columns, however they are scaled.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from stabexp._types import Array
from stabexp.learners.arrays import EPS, blocks, lengths
from stabexp.learners.solvers.solution import NoMinimiserError, TrainingProblem
from stabexp.theory.objective import Intercept

# The columns of a sample, each as one row of a dense or a sparse matrix.
ColumnMatrix: TypeAlias = Array | sparse.csr_matrix

MAX_SUPPORT = 4096  # the most columns whose Hessian is factorised
FEW_COLUMNS = 100  # up to here, the products of all the columns cost less than choosing among them


class Scaler(NamedTuple):
    """What a StandardScaler learns. A mean is `centre` plus `remainder`, which keeps its digits."""

    centre: Array
    remainder: Array
    variances: Array
    is_constant: Array  # scikit-learn does not scale a column that varies by rounding alone

    @classmethod
    def fitted_to(cls, columns: ColumnMatrix) -> "Scaler":
        n = columns.shape[1]
        ones = np.ones(n)
        centred, centre = _centred(columns, ones)
        remainder = accurate_products(centred, ones) / n
        variances = accurate_products(_squared(centred), ones) / n - remainder**2
        is_constant = variances <= (n * EPS * (centre + remainder)) ** 2
        return cls(centre, remainder, variances, is_constant)


class Design:
    """`columns` holds Z transposed. A coefficient in the units of X is h_j / units[j]."""

    def __init__(self, problem: TrainingProblem) -> None:
        self.problem = problem
        objective = problem.objective
        features = objective.features
        self.n, d = problem.X.shape
        self.weights = np.ones(self.n) if problem.weights is None else problem.weights
        self.total_weight = float(self.weights.sum())
        if not self.total_weight > 0:
            raise NoMinimiserError("Every weight of the sample is 0. Give more rows a weight.")
        self.used = np.delete(np.arange(d), features.unused_columns)
        self.penalised = slice(0, len(self.used))

        # Without weights, centred columns are orthogonal to a column of ones. A model that has no
        # intercept then has the slopes of one that does, and lacks only the mean of the targets.
        has_intercept = objective.intercept is Intercept.FREE
        self.lacks_target_mean = features.centres and not has_intercept and problem.weights is None
        self.has_ones = has_intercept or self.lacks_target_mean

        columns = self._transposed()
        self.scaler = Scaler.fitted_to(columns) if features.has_scaler else None
        self.variances = np.ones(len(self.used))
        if self.scaler is not None and features.scales:
            self.variances = np.where(self.scaler.is_constant, 1, self.scaler.variances)
        self._normalise(self._shift(columns))

        # The relative rounding error of `accurate_products`, with room for forming its operands.
        self.precision = (64 + self.n / 4096) * EPS
        self._gram: Array | None = None
        if self.width <= FEW_COLUMNS:
            self.keep_gram()

    @property
    def width(self) -> int:
        return len(self.units)

    @property
    def has_ridge(self) -> bool:
        return self.problem.objective.lam > 0

    @property
    def has_gram(self) -> bool:
        return self._gram is not None

    def keep_gram(self) -> None:
        """Compute the products of all the columns once, for a caller that will need many."""
        if self._gram is None:
            self._gram = as_dense(self.columns @ self.columns.T)

    def gram(self, first: Array, second: Array) -> Array:
        """The inner products of two lists of columns."""
        if self._gram is not None:
            return np.asarray(self._gram[np.ix_(first, second)])
        return as_dense(self.columns[first] @ self.columns[second].T)

    def hessian(self, support: Array) -> Array:
        hessian = self.gram(support, support)
        hessian[np.diag_indices(len(support))] += self.ridge[support]
        return hessian

    def gram_times(self, support: Array, moves: Array) -> Array:
        """ZᵀZ times the moves (support, edits), which are 0 in all other columns."""
        if self._gram is not None:
            return np.asarray(self._gram[support].T @ moves)
        return np.asarray(self.columns @ (self.columns[support].T @ moves))

    def residuals(self, h: Array) -> Array:
        return np.asarray(self.columns.T @ h - self.y)

    def gradient(self, h: Array, residuals: Array | None = None) -> Array:
        """The gradient of the smooth part, computed from the rows."""
        if residuals is None:
            residuals = self.residuals(h)
        return np.asarray(accurate_products(self.columns, residuals) + self.ridge * h)

    def signs(self, h: Array) -> Array:
        """The signs of the coefficients. The intercept always counts as positive, so as active."""
        signs = np.sign(h)
        signs[self.penalised.stop :] = 1
        return np.asarray(signs)

    def residual_rounding(self, h: Array) -> float:
        """How far rounding can move the vector of residuals. It acts as a change of the targets."""
        return float((np.count_nonzero(h) + 8) * EPS * (lengths(self.y) + np.abs(h).sum()))

    def entry_rounding(self, h: Array, residuals: Array) -> float:
        """How far the other rounding can move an entry of `gradient`, or a threshold near it."""
        size = lengths(residuals) + np.abs(self.ridge * h).max(initial=0)
        return float(self.precision * size)

    def gradient_rounding(self, h: Array) -> float:
        """Both kinds of rounding in one entry, for a point that fits no worse than h = 0."""
        return self.residual_rounding(h) + self.entry_rounding(h, self.y)

    def hessian_rounding(self, size: int) -> float:
        """How far rounding can move an eigenvalue of a factorised Hessian of `size` columns."""
        return float(size * (self.n + size + 16) * EPS)

    def _transposed(self) -> ColumnMatrix:
        """A copy of the used columns."""
        X = self.problem.X
        if len(self.used) < X.shape[1]:
            X = X[:, self.used]
        if not sparse.issparse(X) or self.problem.objective.features.centres:
            return np.array(as_dense(X).T, dtype=float, order="C")
        columns = sparse.csr_matrix(X.T, dtype=float, copy=True)
        columns.sum_duplicates()
        return columns

    def _shift(self, columns: ColumnMatrix) -> ColumnMatrix:
        """Subtract `centre` from the columns, and add the column of ones if there is one."""
        self.centre = np.zeros(len(self.used))
        self.target_centre = 0.0
        if self.has_ones:
            # The intercept absorbs any shift, and centred columns lose fewer digits.
            columns, self.centre = _centred(columns, self.weights)
            self.target_centre = float(np.average(self.problem.y, weights=self.weights))
            ones = np.ones((1, self.n))
            if sparse.issparse(columns):
                return sparse.vstack([columns, sparse.csr_matrix(ones)], format="csr")
            return np.vstack([columns, ones])
        if self.scaler is not None and self.problem.objective.features.centres:
            self.centre = self.scaler.centre + self.scaler.remainder
            columns -= self.scaler.centre[:, None]
            columns -= self.scaler.remainder[:, None]
        return columns

    def _normalise(self, columns: ColumnMatrix) -> None:
        """Multiply the weights in, and choose each column's unit and its penalties in that unit."""
        objective = self.problem.objective
        scale = 1.0 if objective.sums_losses else self.total_weight
        ridge = np.zeros(columns.shape[0])
        ridge[self.penalised] = scale * objective.lam * self.variances
        thresholds = np.zeros(columns.shape[0])
        thresholds[self.penalised] = scale * objective.penalty.l1 / 2 * np.sqrt(self.variances)

        roots = np.sqrt(self.weights)
        self.y = (self.problem.y - self.target_centre) * roots
        diagonal = _squared(columns) @ self.weights + ridge
        if not (np.isfinite(diagonal).all() and np.isfinite(self.y @ self.y)):
            raise NoMinimiserError(
                "No minimiser could be computed, since the values overflow. Scale the columns."
            )
        diagonal[diagonal == 0] = self.total_weight
        self.units = np.ldexp(1.0, np.frexp(np.sqrt(diagonal))[1])
        self.ridge = ridge / self.units / self.units
        self.thresholds = thresholds / self.units
        if sparse.issparse(columns):
            columns = sparse.diags(1 / self.units) @ columns @ sparse.diags(roots)
            self.columns = sparse.csr_matrix(columns)
        else:
            columns *= 1 / self.units[:, None]
            if self.problem.weights is not None:
                columns *= roots
            self.columns = columns


def as_dense(matrix: ColumnMatrix) -> Array:
    if isinstance(matrix, np.ndarray):
        return matrix
    return np.asarray(matrix.toarray())


def accurate_products(columns: ColumnMatrix, vector: Array) -> Array:
    """columns @ vector by NumPy's pairwise summation, whose error hardly grows with the length."""
    count, n = columns.shape
    products = np.zeros(count)
    if isinstance(columns, np.ndarray):
        for block in blocks(np.arange(count), n, 2**16):
            products[block] = (columns[block[0] : block[-1] + 1] * vector).sum(axis=1)
        return products
    filled = np.flatnonzero(np.diff(columns.indptr))
    if len(filled):
        terms = columns.data * vector[columns.indices]
        products[filled] = np.add.reduceat(terms, columns.indptr[filled])
    return products


def _squared(columns: ColumnMatrix) -> ColumnMatrix:
    if isinstance(columns, np.ndarray):
        return columns * columns
    return columns.power(2)


def _centred(columns: ColumnMatrix, weights: Array) -> tuple[ColumnMatrix, Array]:
    """The columns minus their centres, and those centres.

    A sparse column is centred only if it is more than half full. That at most doubles the storage,
    and the mean of any other column is no larger than its standard deviation.
    """
    centre = columns @ weights / weights.sum()
    if isinstance(columns, np.ndarray):
        return columns - centre[:, None], centre
    n = columns.shape[1]
    centre[np.diff(columns.indptr) <= n / 2] = 0
    shifts = sparse.csr_matrix(centre[:, None]) @ sparse.csr_matrix(np.ones((1, n)))
    return sparse.csr_matrix(columns - shifts), centre

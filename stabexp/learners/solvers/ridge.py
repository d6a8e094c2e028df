"""Ridge regression in closed form, and its neighbours by low-rank updates of one factorisation.

The minimiser of (1/n)‖Xh − y‖² + lam‖h‖² solves the normal equations Ah = Xᵀy, where
A = XᵀX + shift·I and shift = n·lam. The certificate is the residual of those equations, divided
by a lower bound on the smallest eigenvalue of A.
"""

import math
from abc import abstractmethod
from typing import Self

import numpy as np
from scipy.linalg import lapack

from stabexp._types import Array
from stabexp.learners.arrays import (
    EPS,
    column_lengths,
    dots,
    lengths,
    scores,
    solve_each,
    weighted_sums,
)
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.solution import (
    NoMinimiserError,
    PlainSolution,
    Tolerance,
    TrainingProblem,
)
from stabexp.theory.losses import Squared
from stabexp.theory.objective import Objective

_RELATIVE_ERROR = 1e-10  # of the distance from h_S

# The normal equations square the condition number of X. Beyond this, that costs digits we need.
_MAX_CHOLESKY_CONDITION = 1e4

# An SVD loses the small columns' digits to the large ones. Where their sizes differ by more than
# this, the whitened solver does better, since it does not depend on units.
_MAX_UNIT_RATIO = 100


def rank_two_update(
    old: Array, new: Array, solved_old: Array, solved_new: Array, r_old: Array, r_new: Array
) -> tuple[Array, Array, Array]:
    """Woodbury's formula for least squares when the row `old` gives way to the row `new`.

    The rows have the shape (edits, d). `solved_*` are the rows times A⁻¹, and `r_*` are their
    residuals. The fit moves by new_factor·solved_new − old_factor·solved_old. Returns those two
    factors, and the share of A that is sure to remain, which is 1 − the old row's leverage.
    """
    remaining = 1 - dots(old, solved_old)
    grown = 1 + dots(new, solved_new)
    cross = dots(old, solved_new)
    with np.errstate(all="ignore"):  # the caller refits a row of leverage 1
        determinant = grown * remaining + cross * cross
        new_factor = (r_new * remaining + cross * r_old) / determinant
        old_factor = (r_old * grown - cross * r_new) / determinant
    return new_factor, old_factor, remaining


def low_rank_update(touched: Array, solved: Array, residuals: Array) -> Array:
    """Woodbury's formula for the move (edits, d) of least squares when k rows are replaced.

    `touched` (edits, 2k, d) holds the old rows and then the new ones, `solved` holds them times
    A⁻¹, and `residuals` has the shape (edits, 2k). The smaller of two equivalent systems is solved.
    """
    _, count, d = touched.shape
    solved_columns = solved.swapaxes(1, 2)
    signs = np.repeat([-1.0, 1.0], count // 2)
    if count <= d:
        system = np.diag(signs) + touched @ solved_columns
        return weighted_sums(solve_each(system, residuals), solved)
    system = np.eye(d) + (solved_columns * signs) @ touched
    return solve_each(system, weighted_sums(signs * residuals, solved))


class _Ridge(PlainSolution):
    """A subclass factorises A, and sets `coef` and the following three numbers."""

    largest_eigenvalue: float  # an upper bound
    smallest_eigenvalue: float  # a lower bound
    norm_of_X: float  # at least its Frobenius norm

    def __init__(self, problem: TrainingProblem) -> None:
        super().__init__(problem)
        X, y = self.X, self.y
        self.shift = len(X) * self.penalty.lam
        self._factorise()
        self.residuals = y - X @ self.coef
        rounding = 4 * EPS * self.norm_of_X * math.sqrt(y @ y)
        self.gradient_norm = np.linalg.norm(self.residuals @ X - self.shift * self.coef) + rounding
        self.error = float(self.gradient_norm / self.smallest_eigenvalue)

    @classmethod
    def handles(cls, objective: Objective, is_weighted: bool) -> bool:
        is_ridge = isinstance(objective.loss, Squared) and objective.penalty.p == 2
        return is_ridge and super().handles(objective, is_weighted)

    @abstractmethod
    def _factorise(self) -> None: ...

    @abstractmethod
    def _times_inverse(self, rows: Array) -> Array: ...

    @abstractmethod
    def _times_matrix(self, rows: Array) -> Array: ...

    def _inverse_error(self) -> float:
        """A bound on ‖A·_times_inverse(x) − x‖/‖x‖, with the rounding of a rank-two update."""
        return math.inf

    def replaced(self, edits: RowEdits, tolerance: Tolerance) -> tuple[Array, Array]:
        coef = np.empty((len(edits), len(self.coef)))
        errors = np.empty(len(edits))
        inverse_error = self._inverse_error()
        block_size = max(2**14 // edits.X[0].size, 64)  # a block stays in the processor's cache
        for start in range(0, len(edits), block_size):
            block = slice(start, start + block_size)
            if edits.width == 1:
                moves, errors[block] = self._replace_one_row(edits[block], inverse_error)
            else:
                moves, errors[block] = self._replace_several_rows(edits[block])
            np.add(moves, self.coef, out=coef[block])
        return coef, errors

    def _replace_one_row(self, edits: RowEdits, inverse_error: float) -> tuple[Array, Array]:
        """The moves of the fit, and their errors."""
        positions = edits.rows[:, 0]
        old = self.X.take(positions, axis=0)
        new = edits.X[:, 0]
        r_old = self.residuals[positions]
        r_new = edits.y[:, 0] - new @ self.coef
        solved_old = self._times_inverse(old)
        moves = self._times_inverse(new)
        new_factor, old_factor, remaining = rank_two_update(
            old, new, solved_old, moves, r_old, r_new
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            moves *= new_factor[:, None]
            solved_old *= old_factor[:, None]
            moves -= solved_old
            distances = lengths(moves)
            smallest = np.maximum(remaining * self.smallest_eigenvalue, self.shift)
            allowed = _RELATIVE_ERROR * distances * smallest
            # The residual of each neighbour's normal equations is first bounded, which is cheap.
            update_size = np.abs(new_factor) * lengths(new) + np.abs(old_factor) * lengths(old)
            residual_norm = inverse_error * update_size / np.abs(remaining)
            # Where that bound is too large, the residual is computed.
            k = np.flatnonzero(~(residual_norm <= allowed))
            if k.size:
                residual = self._times_matrix(moves[k])
                residual += (dots(new[k], moves[k]) - r_new[k])[:, None] * new[k]
                residual -= (dots(old[k], moves[k]) - r_old[k])[:, None] * old[k]
                rounding = 4 * EPS * self.largest_eigenvalue * distances[k]
                residual_norm[k] = lengths(residual) + rounding
        errors = (residual_norm + self.gradient_norm) / smallest
        return moves, np.where(residual_norm <= allowed, errors, np.inf)

    def _replace_several_rows(self, edits: RowEdits) -> tuple[Array, Array]:
        """The moves of the fit, and their errors."""
        k = edits.width
        touched = np.hstack([self.X[edits.rows], edits.X])
        residuals = np.hstack([self.residuals[edits.rows], edits.y - scores(edits.X, self.coef)])
        solved = self._times_inverse(touched)
        moves = low_rank_update(touched, solved, residuals)
        distances = lengths(moves)

        misfits = np.repeat([-1.0, 1.0], k) * (dots(touched, moves[:, None]) - residuals)
        residual = self._times_matrix(moves) + weighted_sums(misfits, touched)
        residual_norm = lengths(residual) + 4 * EPS * self.largest_eigenvalue * distances
        remaining = 1 - dots(touched[:, :k], solved[:, :k]).sum(axis=1)
        smallest = np.maximum(remaining * self.smallest_eigenvalue, self.shift)
        is_accurate = residual_norm <= _RELATIVE_ERROR * distances * smallest
        errors = (residual_norm + self.gradient_norm) / smallest
        return moves, np.where(is_accurate, errors, np.inf)


class CholeskyRidge(_Ridge):
    """Inverts A by Cholesky's method. It is the fastest solver, but needs a well-conditioned A."""

    has_dual_form = False

    @classmethod
    def solve(cls, problem: TrainingProblem) -> Self:
        solution = cls(problem)
        if not solution.is_well_conditioned:
            raise NoMinimiserError("The normal equations are ill-conditioned. Scale the columns.")
        return solution

    def _factorise(self) -> None:
        identity = np.eye(self.X.shape[1])
        self.matrix = self.X.T @ self.X + self.shift * identity
        _, inverse, failed = lapack.dposv(self.matrix, identity)
        self.inverse = (inverse + inverse.T) / 2
        # The largest absolute column sum of a symmetric matrix bounds its eigenvalues.
        self.largest_eigenvalue = float(np.abs(self.matrix).sum(axis=0).max())
        largest_of_inverse = float(np.abs(inverse).sum(axis=0).max())
        self.smallest_eigenvalue = max(self.shift, 0.999 / largest_of_inverse)
        largest_allowed = _MAX_CHOLESKY_CONDITION * self.smallest_eigenvalue
        self.is_well_conditioned = not failed and self.largest_eigenvalue < largest_allowed
        self.coef = self.inverse @ (self.y @ self.X)
        self.norm_of_X = math.sqrt(np.trace(self.matrix))

    def _times_inverse(self, rows: Array) -> Array:
        return np.asarray(rows @ self.inverse)

    def _times_matrix(self, rows: Array) -> Array:
        return np.asarray(rows @ self.matrix)

    def _inverse_error(self) -> float:
        d = len(self.matrix)
        miss = self.matrix @ self.inverse - np.eye(d)
        rounding = 4 * d * EPS * self.largest_eigenvalue / self.smallest_eigenvalue
        return float(np.linalg.norm(miss) + rounding)


class SvdRidge(_Ridge):
    """Works from the singular value decomposition of X. For d > n that takes n²d operations."""

    @classmethod
    def solve(cls, problem: TrainingProblem) -> Self:
        n, d = problem.X.shape
        norms = column_lengths(problem.X)
        if d <= n and norms.max() > _MAX_UNIT_RATIO * norms[norms > 0].min(initial=np.inf):
            raise NoMinimiserError("The columns differ widely in size. Scale them.")
        return cls(problem)

    def _factorise(self) -> None:
        left, singular_values, right = np.linalg.svd(self.X, full_matrices=False)
        self.squares = singular_values**2
        self.basis = right.T
        self.is_wide = self.X.shape[1] > len(self.X)
        self.largest_eigenvalue = self.squares[0] + self.shift
        from_data = 0 if self.is_wide else self.squares[-1] - 4 * EPS * self.largest_eigenvalue
        self.smallest_eigenvalue = max(from_data, 0) + self.shift
        self.coef = self.basis @ (singular_values * (self.y @ left) / (self.squares + self.shift))
        self.norm_of_X = math.sqrt(self.squares.sum())

    def _times_inverse(self, rows: Array) -> Array:
        coordinates = rows @ self.basis
        solved = (coordinates / (self.squares + self.shift)) @ self.basis.T
        if self.is_wide:  # outside the span of the sample, A is the shift alone
            solved += (rows - coordinates @ self.basis.T) / self.shift
        return np.asarray(solved)

    def _times_matrix(self, rows: Array) -> Array:
        return np.asarray((rows @ self.basis * self.squares) @ self.basis.T + self.shift * rows)

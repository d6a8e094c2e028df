"""Ridge regression, and its neighbours by an exact low-rank update of one factorisation."""

import math

import numpy as np
from scipy.linalg import lapack

from stabexp._types import Array
from stabexp.learners.solvers.objective import EPS, dots, lengths, scores, solve_each, weighted_sum
from stabexp.learners.solvers.swaps import Swaps

_RELATIVE_ERROR = 1e-10  # of the distance from h_S


def rank_two_weights(
    old: Array, new: Array, solved_old: Array, solved_new: Array, r_old: Array, r_new: Array
) -> tuple[Array, Array, Array]:
    """When row `old` gives way to `new`, least squares moves by gain·solved_new − loss·solved_old.

    `solved_*` are the rows times the inverse normal matrix, and `r_*` their residuals. Returns
    gain, loss, and the share of the normal matrix that is sure to survive: 1 − leverage.
    """
    kept, b, c = 1 - dots(old, solved_old), 1 + dots(new, solved_new), dots(old, solved_new)
    with np.errstate(all="ignore"):  # leverage 1; the caller refits those
        determinant = b * kept + c * c
        return (r_new * kept + c * r_old) / determinant, (r_old * b - c * r_new) / determinant, kept


def low_rank_move(touched: Array, solved: Array, residuals: Array) -> Array:
    """How least squares moves when the first half of each swap's rows gives way to the second.

    `solved` are the rows times the inverse normal matrix. The system is the smaller of two.
    """
    (count, d), across = touched.shape[1:], solved.swapaxes(1, 2)
    signs = np.repeat([-1.0, 1.0], count // 2)
    if count <= d:
        return weighted_sum(solve_each(np.diag(signs) + touched @ across, residuals), solved)
    system = np.eye(d) + (across * signs) @ touched
    return solve_each(system, weighted_sum(signs * residuals, solved))


class _ByCholesky:
    """A = XᵀX + shift, inverted. `largest` and `smallest` bound its eigenvalues."""

    def __init__(self, X: Array, y: Array, shift: float) -> None:
        identity = np.eye(X.shape[1])
        self.matrix = X.T @ X + shift * identity
        _, inverse, failed = lapack.dposv(self.matrix, identity)
        self.inverse = (inverse + inverse.T) / 2
        self.largest, reach = (float(np.abs(m).sum(axis=0).max()) for m in (self.matrix, inverse))
        self.smallest = max(shift, 0.999 / reach)
        # The normal equations square the condition number; past 1e4 that costs digits we need.
        self.suits = not failed and self.largest < 1e4 * self.smallest
        self.coef = self.inverse @ (y @ X)
        self.size = math.sqrt(np.trace(self.matrix))

    def solve(self, rows: Array) -> Array:
        return np.asarray(rows @ self.inverse)

    def multiply(self, rows: Array) -> Array:
        return np.asarray(rows @ self.matrix)

    def slack(self) -> float:
        """A bound on ‖A·solve(x) − x‖/‖x‖, with the rounding of a rank-two update."""
        miss = self.matrix @ self.inverse - np.eye(len(self.matrix))
        return float(np.linalg.norm(miss) + 4 * len(miss) * EPS * self.largest / self.smallest)


class _BySingularValues:
    """The same from the SVD of X. For d > n this is the dual form: n²d work, no d×d matrix."""

    def __init__(self, X: Array, y: Array, shift: float) -> None:
        left, singular, right = np.linalg.svd(X, full_matrices=False)
        self.squares, self.basis, self.shift = singular**2, right.T, shift
        self.is_wide = X.shape[1] > len(X)
        self.largest = self.squares[0] + shift
        seen = 0 if self.is_wide else self.squares[-1] - 4 * EPS * self.largest
        self.smallest = max(seen, 0) + shift
        self.coef = self.basis @ (singular * (y @ left) / (self.squares + shift))
        self.size = math.sqrt(self.squares.sum())

    def solve(self, rows: Array) -> Array:
        inside = rows @ self.basis
        solved = (inside / (self.squares + self.shift)) @ self.basis.T
        if self.is_wide:
            solved += (rows - inside @ self.basis.T) / self.shift
        return np.asarray(solved)

    def multiply(self, rows: Array) -> Array:
        return np.asarray((rows @ self.basis * self.squares) @ self.basis.T + self.shift * rows)

    def slack(self) -> float:
        return math.inf


class Ridge:
    """The minimiser of (1/n)‖Xh − y‖² + lam‖h‖², which solves (XᵀX + n·lam)h = Xᵀy."""

    def __init__(self, X: Array, y: Array, lam: float) -> None:
        self.X, self.shift = X, len(X) * lam
        quick = _ByCholesky(X, y, self.shift) if X.shape[1] <= len(X) else None
        self.normal = quick if quick and quick.suits else _BySingularValues(X, y, self.shift)
        self.coef = self.normal.coef
        self.residuals = y - X @ self.coef
        rounding = 4 * EPS * self.normal.size * math.sqrt(y @ y)
        self.defect = np.linalg.norm(self.residuals @ X - self.shift * self.coef) + rounding
        self.error = float(self.defect / self.normal.smallest)

    def neighbours(self, swaps: Swaps) -> tuple[Array, Array]:
        """The coefficients and the error bound for each swap; infinite where unsure."""
        coef, error = np.empty((len(swaps), len(self.coef))), np.empty(len(swaps))
        slack, size = self.normal.slack(), max(2**14 // swaps.X[0].size, 64)
        for start in range(0, len(swaps), size):  # blocks that stay in the cache
            part = slice(start, start + size)
            some = swaps[part]
            if swaps.width == 1:
                found = self._update(some.rows[:, 0], some.X[:, 0], some.y[:, 0], slack)
            else:
                found = self._update_several(some)
            change, error[part] = found
            np.add(change, self.coef, out=coef[part])
        return coef, error

    def _update_several(self, swaps: Swaps) -> tuple[Array, Array]:
        normal, k = self.normal, swaps.width
        touched = np.hstack([self.X[swaps.rows], swaps.X])
        residuals = np.hstack([self.residuals[swaps.rows], swaps.y - scores(swaps.X, self.coef)])
        solved = normal.solve(touched)
        change = low_rank_move(touched, solved, residuals)
        misfit = np.repeat([-1.0, 1.0], k) * (dots(touched, change[:, None]) - residuals)
        size, defect = lengths(change), normal.multiply(change) + weighted_sum(misfit, touched)
        own = lengths(defect) + 4 * EPS * normal.largest * size
        kept = 1 - dots(touched[:, :k], solved[:, :k]).sum(axis=1)
        smallest = np.maximum(kept * normal.smallest, self.shift)
        is_sure = own <= _RELATIVE_ERROR * size * smallest
        return change, np.where(is_sure, (own + self.defect) / smallest, np.inf)

    def _update(self, rows: Array, new: Array, y_new: Array, slack: float) -> tuple[Array, Array]:
        normal, old = self.normal, self.X.take(rows, axis=0)
        r_old, r_new = self.residuals[rows], y_new - new @ self.coef
        solved_old, change = normal.solve(old), normal.solve(new)
        gain, loss, kept = rank_two_weights(old, new, solved_old, change, r_old, r_new)
        with np.errstate(invalid="ignore", divide="ignore"):
            change *= gain[:, None]
            solved_old *= loss[:, None]
            change -= solved_old
            # The certificate is the residual of the neighbour's own normal equations: bounded
            # if that is enough, and otherwise computed.
            size, smallest = lengths(change), np.maximum(kept * normal.smallest, self.shift)
            allowed = _RELATIVE_ERROR * size * smallest
            own = slack * (np.abs(gain) * lengths(new) + np.abs(loss) * lengths(old)) / np.abs(kept)
            if (k := np.flatnonzero(~(own <= allowed))).size:
                defect = normal.multiply(change[k])
                defect += (dots(new[k], change[k]) - r_new[k])[:, None] * new[k]
                defect -= (dots(old[k], change[k]) - r_old[k])[:, None] * old[k]
                own[k] = lengths(defect) + 4 * EPS * normal.largest * size[k]
        return change, np.where(own <= allowed, (own + self.defect) / smallest, np.inf)

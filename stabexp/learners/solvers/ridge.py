"""Ridge regression, and its neighbours by an exact rank-two update of one factorisation."""

import numpy as np

from stabexp._types import Array
from stabexp.learners.solvers.objective import EPS, dots, lengths


def rank_two_update(
    old: Array, new: Array, solved_old: Array, solved_new: Array, r_old: Array, r_new: Array
) -> tuple[Array, Array]:
    """The change of a least-squares solution when row `old` gives way to row `new`.

    `solved_*` are the rows times the inverse normal matrix, and `r_*` their residuals. Also
    returns the share of the normal matrix that is sure to survive, 1 − leverage.
    """
    kept, b, c = 1 - dots(old, solved_old), 1 + dots(new, solved_new), dots(old, solved_new)
    with np.errstate(all="ignore"):  # leverage 1; the caller refits those
        determinant = b * kept + c * c
        gain = (r_new * kept + c * r_old) / determinant
        loss = (r_old * b - c * r_new) / determinant
        return gain[:, None] * solved_new - loss[:, None] * solved_old, kept


class Ridge:
    """The minimiser of (1/n)‖Xh − y‖² + lam‖h‖², which solves (XᵀX + n·lam)h = Xᵀy."""

    def __init__(self, X: Array, y: Array, lam: float) -> None:
        self.X, self.y, self.lam = X, y, lam
        n, d = X.shape
        self.shift = n * lam
        self.inverse: Array | None = None
        if d <= n:
            gram = X.T @ X
            self.squares, self.basis = np.linalg.eigh(gram)
        # The normal equations square the condition number; past 1e4 that costs digits we need.
        if d <= n and self.squares[-1] < 1e4 * (self.squares[0] + self.shift):
            self.inverse = (self.basis / (self.squares + self.shift)) @ self.basis.T
            self.normal = gram + self.shift * np.eye(d)
            self.coef = self.inverse @ (y @ X)
        else:
            # For d > n this is the dual form: the work is n²d and no d×d matrix is made.
            left, singular, right = np.linalg.svd(X, full_matrices=False)
            self.squares, self.basis = singular**2, right.T
            self.coef = self.basis @ (singular * (y @ left) / (self.squares + self.shift))
        self.residuals = y - X @ self.coef
        self.largest = self.squares.max() + self.shift
        seen = self.squares.min() - 4 * EPS * self.largest if d <= n else 0
        self.smallest = max(seen, 0) + self.shift
        rounding = 2 * EPS * np.sqrt(self.squares.sum()) * (lengths(y) + lengths(self.residuals))
        self.defect = lengths(self.residuals @ X - self.shift * self.coef) + rounding
        self.error = float(self.defect / self.smallest)

    def _solve(self, rows: Array) -> Array:
        if self.inverse is not None:
            return np.asarray((self.inverse @ rows.T).T)
        inside = rows @ self.basis
        solved = (inside / (self.squares + self.shift)) @ self.basis.T
        if self.basis.shape[1] < self.basis.shape[0]:
            solved += (rows - inside @ self.basis.T) / self.shift
        return np.asarray(solved)

    def _multiply(self, rows: Array) -> Array:
        """Each row times XᵀX + n·lam."""
        if self.inverse is not None:
            return np.asarray((self.normal @ rows.T).T)
        return np.asarray((rows @ self.basis * self.squares) @ self.basis.T + self.shift * rows)

    def neighbours(self, rows: Array, X_new: Array, y_new: Array) -> tuple[Array, Array]:
        """The coefficients and the error bound for each replacement; infinite where unsure."""
        coef, error = np.empty_like(X_new), np.empty(len(rows))
        for start in range(0, len(rows), 1024):  # blocks that stay in the cache
            part = slice(start, start + 1024)
            # Column-major, so that NumPy's inner loops run over the swaps and not over a short row.
            old, new = map(np.asfortranarray, (self.X.take(rows[part], axis=0), X_new[part]))
            r_old, r_new = self.residuals[rows[part]], y_new[part] - new @ self.coef
            change, kept = rank_two_update(
                old, new, self._solve(old), self._solve(new), r_old, r_new
            )
            # The certificate is the residual of the neighbour's own normal equations.
            defect = self._multiply(change)
            defect += (dots(new, change) - r_new)[:, None] * new
            defect -= (dots(old, change) - r_old)[:, None] * old
            size = lengths(change)
            own = lengths(defect) + 4 * EPS * self.largest * size
            smallest = np.maximum(kept * self.smallest, self.shift)
            sure = own <= 1e-10 * size * smallest
            coef[part] = self.coef + change
            error[part] = np.where(sure, (own + self.defect) / smallest, np.inf)
        return coef, error

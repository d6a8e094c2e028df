"""Logistic neighbours from a Taylor expansion of the gradient around h_S, with its remainder.

With u = ⟨Δ, x⟩ and σ the sigmoid, the gradient of the mean loss at h_S + Δ is
g + HΔ + mean(σ''u²/2·x) + mean(σ'''u³/6·x) + ... For many neighbours the quadratic term is a
tensor, built once, so its cost does not grow with n. The cubic term is bounded, or, where that
bound is too weak, computed. The two swapped rows are always treated exactly.
"""

import numpy as np

from stabexp._types import Array
from stabexp.learners.solvers.objective import Solution, dots, lengths
from stabexp.learners.solvers.swaps import Swaps, blocks
from stabexp.theory.losses import Logistic

_SECOND, _THIRD, _FOURTH = 0.0963, 0.125, 0.1277  # the largest |σ''|, |σ'''| and |σ''''|
_EPS32 = float(np.finfo(np.float32).eps)
_GOAL = 1e-6


def solve(
    X: Array, y: Array, lam: float, base: Solution, hessian: Array, swaps: Swaps, rounding: float
) -> tuple[Array, Array]:
    """Coefficients and certified errors for swaps of one row. The caller improves large ones."""
    model = _Model(X, y, lam, base, hessian, len(swaps))
    change, error = np.zeros_like(swaps.X[:, 0]), np.empty(len(swaps))
    for part in blocks(
        np.arange(len(swaps)), len(X) if model.tensor is None else model.tensor.shape[1]
    ):
        change[part], defect = model.solve(swaps[part])
        error[part] = (defect + rounding) / (2 * lam)
    # Far from h_S the expansion says nothing, and h_S itself is the better start.
    lost = ~(error < lengths(change))
    change[lost], error[lost] = 0, np.inf
    return base.h + change, error


class _Model:
    def __init__(
        self, X: Array, y: Array, lam: float, base: Solution, hessian: Array, swaps: int
    ) -> None:
        n, d = X.shape
        self.X, self.y, self.h, self.lam, self.loss = X, y, base.h, lam, Logistic()
        s: Array = (y > 0) - base.theta  # σ(⟨h, x⟩)
        first = s * (1 - s)
        self.gradient = base.v - base.theta @ X / n
        self.hessian = hessian + 2 * lam * np.eye(d)
        self.inverse = np.linalg.inv(self.hessian)
        self.columns = columns = np.ascontiguousarray(X.T)
        self.second = columns * (first * (1 - 2 * s) / (2 * n))
        # The tensor pays when it costs less than the passes over the data that it saves.
        self.tensor = self._tensor() if d <= 128 and swaps >= d * d / 8 else None
        # mean(|u|^m·|⟨x, e⟩|) ≤ moment·(B‖Δ‖)^(m−1)·‖Δ‖ for a unit vector e, by Cauchy–Schwarz.
        self.moment = float(np.linalg.eigvalsh(columns @ columns.T / n)[-1])
        self.longest = float(lengths(X).max())
        # The cubic term is about a millionth of the gradient, so single precision is enough.
        # Rows are scaled to length at most 1, which keeps it from overflowing.
        self.columns32 = np.empty(columns.shape, np.float32)
        np.multiply(columns, 1 / (self.longest or 1.0), out=self.columns32, casting="same_kind")
        self.third32 = (self.columns32 * (first * (1 - 6 * first)).astype(np.float32)).T

    def solve(self, swaps: Swaps) -> tuple[Array, Array]:
        """The change of h for each swap, and a bound on the true gradient there."""
        n, d = self.X.shape
        # Column-major, so that NumPy's inner loops run over the swaps and not over a short row.
        new, old = np.asfortranarray(swaps.X[:, 0]), self.columns.take(swaps.rows[:, 0], axis=1).T
        labels = np.stack([swaps.y, self.y[swaps.rows]])[..., 0]
        scores = np.stack([new @ self.h, old @ self.h])

        def gradient(change: Array) -> Array:
            moved = scores + np.stack([dots(new, change), dots(old, change)])
            gained, lost = self.loss.slope(moved, labels)[..., None] / n
            return np.asarray(
                (self.hessian @ change.T).T + self.gradient + gained * new - lost * old
            )

        def settle(change: Array, higher: Array | float, rounds: int) -> Array:
            for _ in range(rounds):
                change = change - (self.inverse @ (gradient(change) + higher).T).T
            return change

        with np.errstate(all="ignore"):  # a neighbour that runs away is dropped by the caller
            change = settle(np.zeros_like(new), 0.0, 2)
            change = settle(change, self._quadratic(change), 2)
            size = lengths(change)
            reach = self.longest * size
            rest, cubic = _THIRD / 6 * self.moment * reach**2 * size, np.zeros_like(change)
            far = np.flatnonzero(rest > _GOAL * self.lam * size)
            cubic[far] = self._cubic(change[far])
            anchor = change
            higher = self._quadratic(change) + cubic
            change = settle(change, higher, 2)

            size, drift = np.maximum(size, lengths(change)), lengths(change - anchor)
            reach = self.longest * size
            rest = _THIRD / 6 * self.moment * reach**2 * size
            # Where the cubic term was computed: the quartic remainder, the term's change since
            # it was computed, and the worst case of its rounding.
            sharper = self.moment * reach**2 * (_FOURTH / 24 * reach * size + _THIRD / 2 * drift)
            sharper += _THIRD / 6 * self.longest * reach**3 * (n + 3 * d + 16) * _EPS32
            rest[far] = sharper[far]
            rest += _SECOND * self.moment * reach * drift  # the quadratic term's change likewise
            return change, lengths(gradient(change) + higher) + rest

    def _tensor(self) -> Array:
        d = len(self.h)
        tensor = np.empty((d, d, d))
        for j in range(d):  # by symmetry, only the entries whose least index is j
            slab = (self.second[j:] * self.columns[j]) @ self.columns[j:].T
            tensor[j, j:, j:] = tensor[j:, j, j:] = tensor[j:, j:, j] = slab
        # One column for each unordered pair of coordinates.
        left, right = np.triu_indices(d)
        return np.asarray(tensor[:, left, right] * np.where(left == right, 1, 2))

    def _quadratic(self, change: Array) -> Array:
        """mean(σ''u²/2·x) for each change."""
        if self.tensor is None:
            return np.asarray(np.square(change @ self.columns) @ self.second.T)
        by_coordinate, start = np.ascontiguousarray(change.T), 0
        products = np.empty((self.tensor.shape[1], len(change)))
        for j, values in enumerate(by_coordinate):
            end = start + len(by_coordinate) - j
            np.multiply(by_coordinate[j:], values, out=products[start:end])
            start = end
        return np.asarray((self.tensor @ products).T)

    def _cubic(self, change: Array) -> Array:
        """mean(σ'''u³/6·x) for each change."""
        n, size = len(self.X), lengths(change)[:, None]
        directions, total = (change / size).astype(np.float32), np.empty_like(change)
        for part in blocks(np.arange(len(change)), n, 2**16):
            u = directions[part] @ self.columns32
            cube = u * u
            cube *= u
            total[part] = cube @ self.third32
        return np.asarray(total * (size**3 * self.longest**4 / (6 * n)))

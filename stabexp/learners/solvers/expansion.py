"""Logistic neighbours from a Taylor expansion of the gradient around h_S, with its remainder.

With u = ⟨Δ, x⟩ and σ the sigmoid, the gradient of the mean loss at h_S + Δ is
g + HΔ + mean(σ''u²/2·x) + mean(σ'''u³/6·x) + ... The quadratic term is a d×d×d tensor, built
once, so a neighbour costs nothing that grows with n. The cubic term is bounded, or, where that
bound is too weak, computed. The two swapped rows are always treated exactly.
"""

import numpy as np

from stabexp._types import Array
from stabexp.learners.solvers.objective import dots, lengths
from stabexp.learners.solvers.swaps import Swaps, blocks
from stabexp.theory.losses import Logistic, sigmoid

_THIRD, _FOURTH = 0.125, 0.1277  # the largest |σ'''| and |σ''''|
_EPS32 = float(np.finfo(np.float32).eps)
_GOAL = 1e-6


def pays(d: int, neighbours: int) -> bool:
    """Whether the tensor costs less than the passes over the data that it saves."""
    return d <= 128 and neighbours >= d * d / 8


def solve(
    X: Array, y: Array, lam: float, h: Array, hessian: Array, swaps: Swaps, rounding: float
) -> tuple[Array, Array]:
    """Coefficients and certified errors. The caller goes on with those that are too large."""
    model = _Model(X, y, lam, h, hessian)
    change, error = np.zeros_like(swaps.X), np.empty(len(swaps))
    for part in blocks(np.arange(len(swaps)), X.shape[1] ** 2):
        change[part], defect = model.solve(swaps[part])
        error[part] = (defect + rounding) / (2 * lam)
    # Far from h_S the expansion says nothing, and h_S itself is the better start.
    lost = ~(error < lengths(change))
    change[lost], error[lost] = 0, np.inf
    return h + change, error


class _Model:
    def __init__(self, X: Array, y: Array, lam: float, h: Array, hessian: Array) -> None:
        n, d = X.shape
        self.X, self.y, self.h, self.lam, self.loss = X, y, h, lam, Logistic()
        u = X @ h
        s = sigmoid(u)
        first = s * (1 - s)
        self.gradient = self.loss.slope(u, y) @ X / n + 2 * lam * h
        self.hessian = hessian + 2 * lam * np.eye(d)
        self.inverse = np.linalg.inv(self.hessian)
        columns = np.ascontiguousarray(X.T)
        weighted = columns * (first * (1 - 2 * s) / (2 * n))
        tensor = np.empty((d, d, d))
        for j in range(d):  # by symmetry, only the entries whose least index is j
            slab = (weighted[j:] * columns[j]) @ X[:, j:]
            tensor[j, j:, j:] = tensor[j:, j, j:] = tensor[j:, j:, j] = slab
        self.tensor = tensor.reshape(d, d * d)
        # mean(|u|^m·|⟨x, e⟩|) ≤ moment·(B‖Δ‖)^(m−1)·‖Δ‖ for a unit vector e, by Cauchy–Schwarz.
        self.moment = float(np.linalg.eigvalsh(columns @ X / n)[-1])
        self.longest = float(lengths(X).max())
        # The cubic term is about a millionth of the gradient, so single precision is enough.
        # Rows are scaled to length at most 1, which keeps it from overflowing.
        unit = columns / (self.longest or 1.0)
        self.columns32 = unit.astype(np.float32)
        self.third32 = (unit * (first * (1 - 6 * first))).T.astype(np.float32)

    def solve(self, swaps: Swaps) -> tuple[Array, Array]:
        """The change of h for each swap, and a bound on the true gradient there."""
        n, d = self.X.shape
        pair = np.stack([swaps.X, self.X[swaps.rows]])
        labels, scores = np.stack([swaps.y, self.y[swaps.rows]]), pair @ self.h

        def gradient(change: Array) -> Array:
            slopes = self.loss.slope(scores + dots(pair, change), labels) / n
            total = self.gradient + change @ self.hessian
            return np.asarray(total + slopes[0][:, None] * pair[0] - slopes[1][:, None] * pair[1])

        def quadratic(change: Array) -> Array:
            return np.asarray(
                ((change @ self.tensor).reshape(-1, d, d) @ change[..., None])[..., 0]
            )

        def settle(change: Array, higher: Array | float, rounds: int) -> Array:
            for _ in range(rounds):
                change = change - (gradient(change) + higher) @ self.inverse
            return change

        with np.errstate(all="ignore"):  # a neighbour that runs away is dropped by the caller
            change = settle(np.zeros_like(swaps.X), 0.0, 2)
            change = settle(change, quadratic(change), 2)
            size = lengths(change)
            reach = self.longest * size
            rest, cubic = _THIRD / 6 * self.moment * reach**2 * size, np.zeros_like(change)
            far = np.flatnonzero(rest > _GOAL * self.lam * size)
            cubic[far] = self._cubic(change[far])
            anchor = change
            change = settle(change, quadratic(change) + cubic, 2)

            size, drift = np.maximum(size, lengths(change)), lengths(change - anchor)
            reach = self.longest * size
            rest = _THIRD / 6 * self.moment * reach**2 * size
            # Where the cubic term was computed: the quartic remainder, the term's change since
            # it was computed, and the worst case of its rounding.
            sharper = self.moment * reach**2 * (_FOURTH / 24 * reach * size + _THIRD / 2 * drift)
            sharper += _THIRD / 6 * self.longest * reach**3 * (n + 3 * d + 16) * _EPS32
            rest[far] = sharper[far]
            return change, lengths(gradient(change) + quadratic(change) + cubic) + rest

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

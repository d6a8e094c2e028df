"""What the gradient has beyond its linear part, at a move c from a basin's centre.

With s = ⟨x, c⟩ that is Σ weight·(ℓ′(u + s) − ℓ′(u) − ℓ″(u)·s)·x. For many moves its quadratic term
is a tensor, built once, whose cost does not grow with n. The later terms are bounded, or computed.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from stabexp._types import Array
from stabexp.learners.solvers.basin import Basin, gram
from stabexp.learners.solvers.swaps import blocks

_EPS32 = float(np.finfo(np.float32).eps)


class Quadratic:
    """c → Σ weight·⟨x, c⟩²·x over the `columns` x. It is a small term, so in single precision."""

    def __init__(self, columns: Array, weights: Array) -> None:
        # Scaled to sizes near 1, which keeps it from overflowing.
        self.unit = float(max(columns.max(), -columns.min())) or 1.0
        top = float(np.abs(weights).max()) or 1.0
        self.columns = np.empty(columns.shape, np.float32)
        np.multiply(columns, 1 / self.unit, out=self.columns, casting="same_kind")
        self.weights, self.factor = (weights / top).astype(np.float32), top * self.unit
        # Relative to the term's bound.
        self.rounding = _EPS32 * (np.sqrt(columns.shape[1]) + len(columns))

    @staticmethod
    def tensor_pays(d: int, moves: int) -> bool:
        """Whether it costs less than the passes over the data that it saves."""
        return d <= 128 and moves >= max(d * d / 8, 48)

    @cached_property
    def _tensor(self) -> Array:
        weighted, d = self.columns * self.weights, len(self.columns)
        tensor = np.empty((d, d, d), np.float32)
        for j in range(d):  # by symmetry, only the entries whose least index is j
            slab = (weighted[j:] * self.columns[j]) @ self.columns[j:].T
            tensor[j, j:, j:] = tensor[j:, j, j:] = tensor[j:, j:, j] = slab
        left, right = np.triu_indices(d)  # one column for each unordered pair of coordinates
        return np.asarray(tensor[:, left, right] * np.where(left == right, 1, 2).astype(np.float32))

    def __call__(self, moves: Array, in_all: int) -> Array:
        scaled, start = (moves * self.unit).astype(np.float32), 0
        if not self.tensor_pays(len(moves), in_all):
            return self.through(moves, lambda s, at: s * s * self.weights[at]) * (
                self.factor / self.unit
            )
        products = np.empty((self._tensor.shape[1], moves.shape[1]), np.float32)
        for j, values in enumerate(scaled):
            end = start + len(scaled) - j
            np.multiply(scaled[j:], values, out=products[start:end])
            start = end
        return np.asarray(np.multiply(self._tensor @ products, self.factor, dtype=float))

    def through(self, moves: Array, term: Callable[[Array, slice], Array]) -> Array:
        """Σ term(⟨x, c⟩)·x in one pass. `term` also gets the places of its examples."""
        scaled = np.ascontiguousarray((moves * self.unit).T, np.float32)
        out, size = np.zeros(scaled.shape, np.float32), max(2**17 // len(scaled), 64)
        for start in range(0, len(self.weights), size):
            columns = self.columns[:, (at := slice(start, start + size))]
            out += term(scaled @ columns, at) @ columns.T
        return np.asarray(np.multiply(out.T, self.unit, dtype=float))


class Remainder:
    """Its terms at given moves, and bounds on them. A move's `size` is its length."""

    def __init__(self, basin: Basin) -> None:
        assert basin.bends
        self.basin, self.bends = basin, basin.bends
        # Σ weight·ℓ″·|⟨x, a⟩⟨x, b⟩⟨x, c⟩⟨x, e⟩| ≤ moment for unit vectors, by Cauchy–Schwarz.
        weights = basin.curvatures * basin.lengths**2
        self.moment = float(np.linalg.eigvalsh(gram(basin.rows, weights))[-1])

    @cached_property
    def quadratic(self) -> Quadratic:
        return Quadratic(self.basin.rows, self.basin.curvatures * self.bends[0] / 2)

    def slope(self, size: Array, *, beyond_quadratic: bool = False) -> Array:
        """How fast it can change among moves up to this size."""
        growth = np.exp(self.basin.reach * size)
        return np.asarray(
            growth * size * (self.moment * size / 2 if beyond_quadratic else np.sqrt(self.moment))
        )

    def after(self, degree: int, size: Array) -> Array:
        """A bound on the terms after those of this degree, 2 or more."""
        shift = self.basin.reach * size
        factorial = {2: 6, 3: 24, 4: 120}[degree]
        return np.asarray(np.exp(shift) * shift ** (degree - 2) * self.moment * size**3 / factorial)

    def polynomial(self, moves: Array, degree: int) -> Array:
        """The cubic term, and for the degree 4 the next too."""
        (cubic, quartic), top = self._coefficients

        def term(s: Array, at: slice) -> Array:
            found = s * (cubic[at] if degree < 4 else s * quartic[at] + cubic[at])
            found *= s
            found *= s
            return np.asarray(found)

        return self.quadratic.through(moves, term) * top

    @cached_property
    def _coefficients(self) -> tuple[Array, float]:
        top = float(self.basin.curvatures.max()) or 1.0
        both = np.array([self.bends[1] / 6, self.bends[2] / 24]) * (self.basin.curvatures / top)
        return both.astype(np.float32), top

    def whole(self, moves: Array) -> Array:
        basin, out = self.basin, np.empty(moves.shape[::-1])
        problem, across = basin.problem, np.ascontiguousarray(moves.T)
        for part in blocks(np.arange(len(across)), len(basin.scores), 2**18):
            scores = across[part] @ basin.rows
            scores += basin.scores
            out[part] = problem.loss.slope(scores, problem.y) @ self._weighted
        # Without the penalty, the linear part is the identity less the penalty's own.
        pull = basin.axes.T @ (problem.penalty[:, None] * (basin.h[:, None] + basin.axes @ moves))
        return np.asarray(out.T + pull - basin.gradient[:, None] - moves)

    @cached_property
    def _weighted(self) -> Array:
        return np.asarray((self.basin.rows * self.basin.problem.weights).T)

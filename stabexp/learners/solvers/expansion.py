"""The Taylor remainder of the gradient: what it has beyond its linear part, at a move c from h.

With s = ⟨x, c⟩ the remainder is Σ weight·(ℓ′(u + s) − ℓ′(u) − ℓ″(u)·s)·x. For many moves its
quadratic term comes from a tensor that is built once, so its cost does not grow with n. The later
terms are bounded, or computed where the bound is too large.

Examples have the shape (d, n) and moves (d, moves), both in whitened coordinates.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import blocks, column_dots, gram
from stabexp.learners.solvers.whitened import WhitenedProblem

_EPS32 = float(np.finfo(np.float32).eps)

# The tensor has d³ entries. Up to the first d it is cheap whatever the number of examples, and at
# the second it takes 130 MB.
_SMALL_TENSOR = 128
_LARGEST_TENSOR = 320

_EXAMPLES_PER_BLOCK = 2048  # of the tensor's sum, so that they stay in the cache
_EXAMPLES_PER_CUBIC_BLOCK = 512
_COORDINATES_PER_MATRIX = 5
_MOST_PAIR_PRODUCTS = 2**22  # that are held at once
_USUAL_BATCHES = 4

# `sharper_bound` takes |ℓ⁗|/ℓ″ as at least this, so that one matrix covers the later terms too.
_LEAST_CUBIC = 1 / 3


class QuadraticTerm:
    """The map c → Σ weight·⟨x, c⟩²·x. It is a small correction, so single precision will do."""

    def __init__(self, examples: Array, weights: Array) -> None:
        d, n = examples.shape
        # Both are scaled to sizes near 1, which keeps single precision from overflowing.
        self.example_scale = float(max(examples.max(), -examples.min())) or 1.0
        weight_scale = float(np.abs(weights).max()) or 1.0
        self.examples = np.empty(examples.shape, np.float32)
        np.multiply(examples, 1 / self.example_scale, out=self.examples, casting="same_kind")
        self.weights = (weights / weight_scale).astype(np.float32)
        self.scale = weight_scale * self.example_scale
        # It is relative to the bound on the term. Sums across blocks are in double precision.
        self.rounding = _EPS32 * (np.sqrt(min(n, _EXAMPLES_PER_BLOCK)) + d)

    @staticmethod
    def tensor_pays(d: int, move_count: int, n: int) -> bool:
        """Whether the tensor costs less than the passes over the n examples that it saves."""
        if d > _SMALL_TENSOR and (d > _LARGEST_TENSOR or n < d * d / 4):
            return False
        return move_count >= max(d * d / 8, 48)

    def __call__(self, moves: Array, total_moves: int) -> Array:
        """The term at these moves. They are among `total_moves`, which decides on the tensor."""
        if self.tensor_pays(len(moves), total_moves, len(self.weights)):
            return self.by_tensor(moves)
        summed = self.sum_over_examples(moves, lambda s, block: s * s * self.weights[block])
        return summed * (self.scale / self.example_scale)

    def by_tensor(self, moves: Array) -> Array:
        """The term at these moves, at a cost that does not grow with the number of examples."""
        move_count = moves.shape[1]
        most_moves = _MOST_PAIR_PRODUCTS // self._tensor.shape[1]
        if move_count > most_moves:
            parts = np.array_split(moves, move_count // most_moves + 1, axis=1)
            return np.hstack([self.by_tensor(part) for part in parts])
        pair_products = _pair_products((moves * self.example_scale).astype(np.float32))
        return np.asarray(np.multiply(self._tensor @ pair_products, self.scale, dtype=float))

    def sum_over_examples(self, moves: Array, factor: Callable[[Array, slice], Array]) -> Array:
        """Σ factor(⟨x, c⟩)·x in one pass. `factor` also gets the positions of its examples."""
        scaled = np.ascontiguousarray((moves * self.example_scale).T, np.float32)
        total = np.zeros(scaled.shape)
        block_size = min(max(2**17 // len(scaled), 64), _EXAMPLES_PER_BLOCK)
        for start in range(0, len(self.weights), block_size):
            block = slice(start, start + block_size)
            examples = self.examples[:, block]
            total += factor(scaled @ examples, block) @ examples.T
        return np.asarray(np.multiply(total.T, self.example_scale, dtype=float))

    @cached_property
    def _tensor(self) -> Array:
        """Σ weight·x⊗x⊗x, with one column for each unordered pair of coordinates."""
        d = len(self.examples)
        # By symmetry, slab j holds only the entries whose least index is j.
        slabs = [np.zeros((d - j, d - j)) for j in range(d)]
        for start in range(0, len(self.weights), _EXAMPLES_PER_BLOCK):
            block = slice(start, start + _EXAMPLES_PER_BLOCK)
            examples = np.ascontiguousarray(self.examples[:, block])
            weighted = examples * self.weights[block]
            for j, slab in enumerate(slabs):
                slab += (weighted[j:] * examples[j]) @ examples[j:].T
        tensor = np.empty((d, d, d), np.float32)
        for j, slab in enumerate(slabs):
            tensor[j, j:, j:] = slab
            tensor[j:, j, j:] = slab
            tensor[j:, j:, j] = slab
        left, right = np.triu_indices(d)
        multiplicity = np.where(left == right, 1, 2).astype(np.float32)
        return np.asarray(tensor[:, left, right] * multiplicity)


class CubicTensor:
    """The map c → Σ weight·⟨x, c⟩³·x, which is a quarter of the gradient of Σ weight·⟨x, c⟩⁴.

    That form has one coefficient for each i ≤ j ≤ k ≤ l. They are kept in a few matrices, each
    with the pairs (i, j) of some values of j down, and the pairs (k, l) that can follow across.
    It takes examples and weights in single precision, and scaled to sizes near 1.
    """

    def __init__(self, examples: Array, weights: Array) -> None:
        d, n = examples.shape
        first, second = np.triu_indices(d)  # the pairs, in the order of `_pair_products`
        self.places: list[tuple[Array, slice]] = []
        for start in range(0, d, _COORDINATES_PER_MATRIX):
            down = np.flatnonzero((start <= second) & (second < start + _COORDINATES_PER_MATRIX))
            self.places.append((down, slice(int(np.searchsorted(first, start)), None)))

        sums = [np.zeros((len(down), len(first[across]))) for down, across in self.places]
        for start in range(0, n, _EXAMPLES_PER_CUBIC_BLOCK):
            block = slice(start, start + _EXAMPLES_PER_CUBIC_BLOCK)
            pairs = _pair_products(examples[:, block])
            for total, (down, across) in zip(sums, self.places, strict=True):
                total += (pairs[down] * weights[block]) @ pairs[across].T

        self.matrices = []
        for total, (down, across) in zip(sums, self.places, strict=True):
            orders = _orders(first[down, None], second[down, None], first[across], second[across])
            self.matrices.append((total * orders / 4).astype(np.float32))
        self.squares = np.flatnonzero(first == second)
        self.pair_numbers = np.empty((d, d), dtype=int)
        self.pair_numbers[first, second] = np.arange(len(first))
        self.pair_numbers[second, first] = np.arange(len(first))

    @staticmethod
    def pays(d: int, move_count: float, n: int) -> bool:
        """Whether it costs less than so many passes over the n examples."""
        entries = (d * (d + 1) / 2) ** 2 / 3
        cost_of_pass = 2 * d + 60  # for each example, in multiplications within a matrix product
        return entries * (n + 2 * move_count) < cost_of_pass * n * move_count

    def __call__(self, moves: Array) -> Array:
        single = moves.astype(np.float32)
        pairs = _pair_products(single)
        by_pair = np.zeros(pairs.shape, np.float32)  # the form's derivative in each pair product
        for matrix, (down, across) in zip(self.matrices, self.places, strict=True):
            by_pair[down] += matrix @ pairs[across]
            by_pair[across] += matrix.T @ pairs[down]
        by_pair[self.squares] *= 2
        return column_dots(by_pair[self.pair_numbers], single).astype(float)


def _orders(first: Array, second: Array, third: Array, fourth: Array) -> Array:
    """In how many distinct orders four indices can stand, or 0 if they do not ascend."""
    run_at_second = 1 + (first == second)
    run_at_third = 1 + (second == third) * run_at_second
    run_at_fourth = 1 + (third == fourth) * run_at_third
    return np.where(second <= third, 24 / (run_at_second * run_at_third * run_at_fourth), 0)


def _pair_products(columns: Array) -> Array:
    """For each column, the product of each unordered pair of its coordinates."""
    d, count = columns.shape
    products = np.empty((d * (d + 1) // 2, count), np.float32)
    start = 0
    for j in range(d):
        end = start + d - j
        np.multiply(columns[j:], columns[j], out=products[start:end])
        start = end
    return products


class Remainder:
    """The remainder's terms at given moves, and bounds on them for moves of a given length."""

    def __init__(self, point: WhitenedProblem) -> None:
        self.point = point
        self.derivatives = point.design.loss.higher_derivatives(point.scores)
        # By Cauchy–Schwarz, this bounds Σ weight·ℓ″·|⟨x, a⟩⟨x, b⟩⟨x, c⟩⟨x, e⟩| for unit vectors.
        weights = point.curvatures * point.example_lengths**2
        self.fourth_moment = float(np.linalg.eigvalsh(gram(point.examples, weights))[-1])

    @cached_property
    def quadratic(self) -> QuadraticTerm:
        weights = self.point.curvatures * self.derivatives.third / 2
        return QuadraticTerm(self.point.examples, weights)

    def quadratic_rounding(self, length: Array) -> Array:
        """An allowance for the single precision of the quadratic term."""
        return np.asarray(self.quadratic.rounding * np.sqrt(self.fourth_moment) * length**2 / 2)

    def later_rounding(self, length: Array) -> Array:
        """The same for the later terms, whose sums are longer."""
        d = len(self.point.examples)
        return np.asarray(d * self.quadratic.rounding * self.bound_beyond(2, length))

    def lipschitz(self, length: Array) -> Array:
        """How fast the remainder can change, among moves up to this length."""
        growth = np.exp(self.point.score_shift * length)
        return np.asarray(growth * length * np.sqrt(self.fourth_moment))

    def lipschitz_beyond_quadratic(self, length: Array) -> Array:
        """The same for the remainder less its quadratic term."""
        growth = np.exp(self.point.score_shift * length)
        return np.asarray(growth * length * (self.fourth_moment * length / 2))

    def bound_beyond(self, degree: int, length: Array) -> Array:
        """A bound on the sum of the terms after this degree, which is 2, 3 or 4."""
        shift = self.point.score_shift * length
        factorial = {2: 6, 3: 24, 4: 120}[degree]
        growth = np.exp(shift) * shift ** (degree - 2)
        return np.asarray(growth * self.fourth_moment * length**3 / factorial)

    def sharper_bound(self, degree: int, moves: Array, length: Array) -> Array:
        """A bound like `bound_beyond` for the degree 2 or 3, which uses the moves' directions.

        It is much smaller if a few examples are long, as those of a rare category are, and the move
        leaves their scores alone. Since Σ weight·ℓ″·x·xᵀ is at most the identity, a sum
        Σ weight·ℓ″·r·x is no longer than the root of Σ weight·ℓ″·r². After the cubic term r is at
        most e^|s|·s⁴/24, and that term adds |ℓ⁗/ℓ″|·|s|³/6. All factors |s| but one are bounded by
        ‖x‖·‖c‖, which leaves a quadratic form in c.
        """
        shift = self.point.score_shift * length
        if degree == 2:
            moments = self._sixth_moments
            factor = (1 + np.exp(shift) * shift / (4 * _LEAST_CUBIC)) * length**2 / 6
        else:
            moments = self._eighth_moments
            factor = np.exp(shift) * length**3 / 24
        # The allowance is for rounding in a form whose terms may nearly cancel.
        allowance = 1e-12 * np.trace(moments) * length**2
        return np.asarray(factor * np.sqrt(column_dots(moves, moments @ moves) + allowance))

    def higher_terms(self, moves: Array, degree: int, total_moves: float = 0) -> Array:
        """The cubic term, and for the degree 4 the quartic term too.

        It takes one pass, unless about `total_moves` need the cubic term and a tensor pays.
        """
        cubic, quartic, scale = self._coefficients
        # A batch that large is usually one of several, which share the tensor.
        if degree == 3 and CubicTensor.pays(len(moves), _USUAL_BATCHES * total_moves, len(cubic)):
            example_scale = self.quadratic.example_scale
            return self._cubic_tensor(moves * example_scale) * (scale * example_scale)

        def polynomial(s: Array, block: slice) -> Array:
            values = s * (cubic[block] if degree == 3 else s * quartic[block] + cubic[block])
            values *= s
            values *= s
            return np.asarray(values)

        return self.quadratic.sum_over_examples(moves, polynomial) * scale

    def exact(self, moves: Array) -> Array:
        """The whole remainder in double precision, from the loss's own slopes."""
        point = self.point
        design = point.design
        move_rows = np.ascontiguousarray(moves.T)
        loss_gradient = np.empty(move_rows.shape)
        for block in blocks(np.arange(len(move_rows)), len(point.scores), 2**18):
            scores = move_rows[block] @ point.examples
            scores += point.scores
            loss_gradient[block] = design.loss.slope(scores, design.y) @ self._weighted_examples
        moved_h = point.h[:, None] + point.axes @ moves
        penalty_gradient = point.axes.T @ (design.penalty_curvature[:, None] * moved_h)
        # The Hessian is the identity, so the gradient's linear part is the move itself.
        return np.asarray(loss_gradient.T + penalty_gradient - point.gradient[:, None] - moves)

    @cached_property
    def _cubic_tensor(self) -> CubicTensor:
        return CubicTensor(self.quadratic.examples, self._coefficients[0])

    @cached_property
    def _sixth_moments(self) -> Array:
        point = self.point
        sizes = np.maximum(np.abs(self.derivatives.fourth), _LEAST_CUBIC)
        return gram(point.examples, point.curvatures * (sizes * point.example_lengths**2) ** 2)

    @cached_property
    def _eighth_moments(self) -> Array:
        point = self.point
        return gram(point.examples, point.curvatures * point.example_lengths**6)

    @cached_property
    def _coefficients(self) -> tuple[Array, Array, float]:
        """Each example's cubic and quartic coefficient, both divided by the scale that follows."""
        scale = float(self.point.curvatures.max()) or 1.0
        curvatures = self.point.curvatures / scale
        cubic = self.derivatives.fourth / 6 * curvatures
        quartic = self.derivatives.fifth / 24 * curvatures
        return cubic.astype(np.float32), quartic.astype(np.float32), scale

    @cached_property
    def _weighted_examples(self) -> Array:
        return np.asarray((self.point.examples * self.point.design.weights).T)

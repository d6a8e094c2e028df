"""The cubic term of a Taylor expansion of the softmax, and bounds on the terms after it.

Both are summed over the examples once, so that the cost of a move does not grow with their number.
Moves have the shape (moves, P), in the whitened coordinates of a `Curvature`.
"""

from functools import cached_property

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import EPS, column_dots, dots, lengths
from stabexp.learners.solvers.multinomial_moments import (
    Curvature,
    contrasts,
    example_blocks,
    largest_slopes,
    pair_moments,
)

_EPS32 = float(np.finfo(np.float32).eps)
_MOST_COLUMNS_FOR_QUARTIC = 48  # the fourth moments of D columns are D⁴/4 numbers


class CubicForm:
    """The map from a move c to the gradient of ⅓·Σ t[s, s, s], where s are an example's shifts.

    With s̃ the shifts less their mean, t[s, s, s] = Σ_k (cubes_k·s̃_k³ + mixed_k·s̃_k·Var(s)).
    """

    def __init__(self, curvature: Curvature, cubes: Array, mixed: Array | None = None) -> None:
        classes, width = curvature.shape
        size = curvature.axes.shape[1]
        triangle, axes = _balanced(curvature)

        triples, triple_places = _unordered(classes - 1, 3)
        pairs, pair_places = _unordered(width, 2)
        sums = np.zeros((triples.shape[1] * width, pairs.shape[1]))
        magnitude = 0.0
        for block in example_blocks(cubes.shape[1], max(*sums.shape, classes * triples.shape[1])):
            examples = triangle @ curvature.columns[:, block]
            tensors = _class_tensors(
                curvature.probabilities[:, block],
                cubes[:, block],
                None if mixed is None else mixed[:, block],
                triples,
            )
            weighted = (tensors[:, None] * examples).reshape(len(sums), -1)
            sums += weighted @ (examples[pairs[0]] * examples[pairs[1]]).T
            magnitude += np.abs(tensors).max(axis=0) @ column_dots(examples, examples) ** 1.5

        unpacked = sums.reshape(-1, width, pairs.shape[1])[..., pair_places][triple_places]
        tensor = unpacked.transpose(0, 3, 1, 4, 2, 5)
        for _ in range(3):  # each product whitens the first axis, and moves it to the end
            tensor = tensor.reshape(size, -1).T @ axes
        first, second = np.triu_indices(size)
        multiplicity = np.where(first == second, 1, 2)
        tensor = tensor.reshape(size, size, size)[:, first, second] * multiplicity

        # The term is a small correction, so single precision will do. It gets numbers near 1.
        self._scale = float(np.linalg.norm(tensor)) or 1.0
        self._tensor = np.ascontiguousarray(tensor / self._scale, np.float32)
        # An allowance for the error at a move of length 1.
        self.rounding = size * (8 * EPS * magnitude + _EPS32 * self._scale)

    @staticmethod
    def pays(classes: int, width: int, n: int, move_count: int) -> bool:
        """Whether it costs less than the passes over the n examples that it saves."""
        size = (classes - 1) * width
        # Costs are in floating-point operations, of which one exponential takes about 300.
        one_pass = n * classes * (4 * width + 400)
        building = n * classes**3 * (width**3 / 6 + 30 * classes) + 6 * size**4
        return size <= 220 and building + move_count * size**3 < move_count * one_pass

    def __call__(self, moves: Array) -> Array:
        size, pair_count = self._tensor.shape
        length = lengths(moves)[:, None]
        directions = moves / np.where(length > 0, length, 1)
        values = np.empty(moves.shape)
        for first_move in range(0, len(moves), 128):
            block = slice(first_move, first_move + 128)
            columns = np.ascontiguousarray(directions[block].T, np.float32)
            products = np.empty((pair_count, columns.shape[1]), np.float32)
            start = 0
            for j in range(size):
                end = start + size - j
                np.multiply(columns[j:], columns[j], out=products[start:end])
                start = end
            values[block] = (self._tensor @ products).T
        return np.asarray(values * (self._scale * length**2))


class FourthMoments:
    """Bounds on F(c, v) = Σ weight·spread(s)²·Var(u), where the moves c and v give the shifts s, u.

    One bound gives each example the largest spread that it can have. The other uses the fourth
    moments of the columns, with spread(s)² ≤ 2·‖s‖² and Var(u) ≤ λ·‖u‖² for the largest slope λ.
    That one is some D/3 times smaller where the classes are alike, and needs few columns.
    """

    def __init__(self, curvature: Curvature) -> None:
        self.curvature = curvature
        scaled = curvature.probabilities * (np.sqrt(curvature.weights) * curvature.spreads)
        self._matrix = curvature.axes.T @ pair_moments(curvature.columns, scaled) @ curvature.axes
        self._largest = float(np.linalg.eigvalsh(self._matrix)[-1])
        self._triangle, self._axes = _balanced(curvature)
        self._longest_axis = float(np.linalg.norm(self._axes, 2))

    def __call__(self, moves: Array) -> tuple[Array, Array]:
        """For each move c, a bound on F(c, c), and one on F(c, v) for every v of length 1."""
        squared_lengths = dots(moves, moves)
        along_move = squared_lengths * np.abs(dots(moves, moves @ self._matrix))
        along_any = squared_lengths * self._largest
        width = len(self._triangle)
        if width > _MOST_COLUMNS_FOR_QUARTIC:
            return along_move, along_any

        # With ‖s‖² = xᵀGx, both bounds come from N = Σ weight·λ·‖s‖²·x·xᵀ. These symmetric matrices
        # are stored as their upper triangles, scaled so that inner products are kept.
        first, second, scales = _upper_triangle(width)
        changes = (moves @ self._axes.T).reshape(len(moves), -1, width)
        G = (changes.swapaxes(1, 2) @ changes)[:, first, second] * scales
        N = G @ self._quartic
        is_diagonal = first == second
        mean_eigenvalue = N[:, is_diagonal].mean(axis=1)
        largest_eigenvalue = mean_eigenvalue + lengths(N - np.outer(mean_eigenvalue, is_diagonal))
        rounding = 8 * EPS * np.trace(self._quartic) * lengths(G)
        return (
            np.minimum(along_move, 2 * (dots(N, G) + rounding * lengths(G))),
            np.minimum(along_any, 2 * (largest_eigenvalue + rounding) * self._longest_axis**2),
        )

    @cached_property
    def _quartic(self) -> Array:
        curvature = self.curvature
        first, second, scales = _upper_triangle(len(self._triangle))
        roots = (curvature.weights * largest_slopes(curvature.probabilities)) ** 0.25
        quartic = np.zeros((len(scales), len(scales)))
        for block in example_blocks(len(roots), len(scales)):
            examples = self._triangle @ curvature.columns[:, block] * roots[block]
            products = examples[first] * examples[second]
            quartic += products @ products.T
        return np.asarray(quartic * np.outer(scales, scales))


def _balanced(curvature: Curvature) -> tuple[Array, Array]:
    """A map (D, D) to new columns, in which sums do not cancel even if the old ones are collinear.

    The second array (P, P) takes a move to the coefficients of the new columns in each contrast.
    """
    classes, width = curvature.shape
    size = curvature.axes.shape[1]
    in_contrasts = contrasts(classes).T @ curvature.axes.reshape(classes, -1)
    stacked = in_contrasts.reshape(-1, width, size).swapaxes(1, 2).reshape(-1, width)
    orthonormal, triangle = np.linalg.qr(stacked)
    return triangle, orthonormal.reshape(-1, size, width).swapaxes(1, 2).reshape(size, size)


def _upper_triangle(size: int) -> tuple[Array, Array, Array]:
    """The rows and columns of its entries, and the root of how often each occurs in the matrix."""
    first, second = np.triu_indices(size)
    return first, second, np.where(first == second, 1, np.sqrt(2))


def _unordered(size: int, order: int) -> tuple[Array, Array]:
    """The sorted tuples of indices (order, tuples), and the place among them of every tuple."""
    every = np.sort(np.indices((size,) * order).reshape(order, -1), axis=0)
    tuples, places = np.unique(every, axis=1, return_inverse=True)
    return tuples, places.reshape((size,) * order)


def _class_tensors(
    probabilities: Array, cubes: Array, mixed: Array | None, triples: Array
) -> Array:
    """The entries (triples, n) of each example's symmetric tensor t, in the contrasts."""
    basis = contrasts(len(probabilities))
    centred = basis.T[:, :, None] - (basis.T @ probabilities)[:, None]  # (K − 1, K, n)
    first, second, third = triples
    tensors = np.einsum(
        "tkn,tkn,tkn->tn", (centred * cubes)[first], centred[second], centred[third]
    )
    if mixed is not None:
        linear = column_dots(centred, mixed)
        covariance = np.einsum("akn,bkn->abn", centred * probabilities, centred)
        tensors += linear[first] * covariance[second, third] / 3
        tensors += linear[second] * covariance[first, third] / 3
        tensors += linear[third] * covariance[first, second] / 3
    return np.asarray(tensors)

"""The reproducing kernel Hilbert space of a kernel machine.

An intercept counts as one more coordinate, and several outputs are summed in squares.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from stabexp._types import Array, Features
from stabexp.adapters.fits import Fits, LinearFits, ModelFit
from stabexp.adapters.kernel_fits import KernelColumns, kernel_columns_of
from stabexp.adapters.kernel_machines import expansion_of
from stabexp.data import rows
from stabexp.learners.arrays import lengths
from stabexp.norms.kernel_neighbours import rkhs_distances, rkhs_error_factor, root_with_error
from stabexp.norms.space import (
    Centre,
    LocalExpansion,
    NormMismatchError,
    Packed,
    Space,
    centre_weights,
)
from stabexp.theory.kernels import Kernel

_KERNEL_VALUES_PER_BLOCK = 2**21

# An expansion must reproduce its model's scores on this many rows, within these tolerances.
_ROWS_TO_VERIFY = 4
_RELATIVE_TOLERANCE = 1e-5
_ABSOLUTE_TOLERANCE = 1e-12

# An eigenvalue below this share of the largest inner product is taken for rounding.
_NEGLIGIBLE_EIGENVALUE = 1e-12


class Expansion(NamedTuple):
    """The function Σ coef[i]·k(points[i], ·) + intercept."""

    points: Features  # shape (terms, d): a float array or a CSR matrix
    coef: Array  # shape (terms, outputs)
    intercept: Array  # shape (outputs,)
    squared_norm: float | None = None  # if it is already known


def _distinct_rows(points: Features) -> tuple[Features, Array]:
    """The distinct rows, and for each of the `points` its position among those."""
    if not sparse.issparse(points):
        # Adding 0.0 turns −0.0 into 0.0, so that the two count as equal.
        distinct, position = np.unique(points + 0.0, axis=0, return_inverse=True)
        return distinct, position.ravel()
    matrix = sparse.csr_matrix(points, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    position_of_row: dict[bytes, int] = {}
    positions = []
    for start, end in pairwise(matrix.indptr):
        row = matrix.indices[start:end].tobytes() + matrix.data[start:end].tobytes()
        positions.append(position_of_row.setdefault(row, len(position_of_row)))
    _, first_of_each = np.unique(positions, return_index=True)
    return matrix[first_of_each], np.array(positions)


def _merge_equal_points(points: Features, coef: Array, intercept: Array) -> Expansion:
    """The expansion with one term for each distinct point, and none whose coefficients are 0."""
    distinct_points, distinct_index = _distinct_rows(points)
    summed_coef = np.zeros((distinct_points.shape[0], coef.shape[1]))
    np.add.at(summed_coef, distinct_index, coef)
    is_used = summed_coef.any(axis=1)
    return Expansion(distinct_points[is_used], summed_coef[is_used], intercept)


def _sum(expansions: list[Expansion]) -> Expansion:
    points, coefs, intercepts, _ = zip(*expansions, strict=True)
    is_sparse = any(sparse.issparse(part) for part in points)
    stacked = sparse.vstack(points, format="csr") if is_sparse else np.vstack(points)
    return _merge_equal_points(stacked, np.vstack(coefs), np.sum(intercepts, axis=0))


def _difference(f: Expansion, g: Expansion) -> Expansion:
    """Subtracting the coefficients of equal points first keeps a small difference accurate.

    ‖f‖² − 2⟨f, g⟩ + ‖g‖² would cancel, and can even come out negative.
    """
    return _sum([f, Expansion(g.points, -g.coef, -g.intercept)])


class KernelSpace(Space):
    """The RKHS of one kernel. A point is an `Expansion`, so fits are embedded one at a time."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def embed(self, fits: Fits) -> Expansion:
        if isinstance(fits, LinearFits):
            return self._embed_coefficients(fits)
        classes = fits.target.classes
        if classes and len(fits.model.classes_) != len(classes[0]):
            raise NormMismatchError("a sample lacks a class, and its model has no score for it")
        expansion = Expansion(*expansion_of(fits.model))
        if fits.target.is_binary or not classes:
            self._verify(expansion, fits)
        return expansion

    def _embed_coefficients(self, fit: LinearFits) -> Expansion:
        (coef,) = fit.coef  # shape (outputs, columns)
        intercept = fit.parameters[0, :, -1]
        if fit.encoder is None and self.kernel.name == "linear":
            return Expansion(coef, np.eye(len(coef)), intercept)  # ⟨h, ·⟩ is the kernel at h
        columns = self.columns_of(fit)
        squared_norm = np.sum(coef * (coef @ columns.gram.values)) + intercept @ intercept
        return Expansion(columns.landmarks, coef.T, intercept, float(squared_norm))

    def columns_of(self, fits: LinearFits) -> KernelColumns:
        """The fits' encoder. Raises NormMismatchError unless it has this space's kernel."""
        columns = kernel_columns_of(fits)
        if columns is None or columns.kernel != self.kernel:
            raise NormMismatchError("its fits do not all have the same kernel")
        return columns

    def error_factor(self, fits: Fits) -> float:
        if isinstance(fits, LinearFits) and kernel_columns_of(fits):
            return rkhs_error_factor(fits)
        return super().error_factor(fits)

    def local_expansion(self, fit: Fits) -> LocalExpansion | None:
        return _AroundFit(self, fit) if isinstance(fit, LinearFits) else None

    def _verify(self, expansion: Expansion, fit: ModelFit) -> None:
        """Raise NormMismatchError unless the expansion gives the model's scores on a few rows.

        The kernel and the coefficients are read from attributes, whose meaning may change.
        """
        X = rows.take(fit.X, np.arange(min(len(fit.y), _ROWS_TO_VERIFY)))
        scores = expansion.intercept
        magnitudes = np.abs(expansion.intercept)
        if len(expansion.points):
            gram = self.kernel(rows.dense(X), expansion.points)
            scores = scores + gram @ expansion.coef
            magnitudes = magnitudes + np.abs(gram) @ np.abs(expansion.coef)
        errors = np.abs(fit.outputs(X, "scores")[0] - scores)
        tolerance = _RELATIVE_TOLERANCE * magnitudes.max() + _ABSOLUTE_TOLERANCE
        if (errors > tolerance).any():
            raise NormMismatchError("its kernel and dual coefficients do not give its outputs")

    def _inner_products(self, f: Expansion, g: Expansion) -> Array:
        """The inner product of each output of f with each output of g, as a matrix."""
        products = np.outer(f.intercept, g.intercept)
        if not len(g.coef):
            return products
        block_size = max(_KERNEL_VALUES_PER_BLOCK // len(g.coef), 1)
        for start in range(0, len(f.coef), block_size):
            block = slice(start, start + block_size)
            gram = self.kernel(f.points[block], g.points)
            products = products + f.coef[block].T @ (gram @ g.coef)
        return products

    def size(self, point: Expansion) -> float:
        squared_norm = point.squared_norm
        if squared_norm is None:
            squared_norm = float(np.trace(self._inner_products(point, point)))
        return math.sqrt(max(squared_norm, 0))

    def distances(self, base: Expansion, others: Expansion) -> Array:
        return np.array([self.size(_difference(base, others))])

    def total(self, points: list[Expansion]) -> Packed:
        total = _sum(points)
        return {
            "points": rows.dense(total.points),
            "coef": total.coef,
            "intercept": total.intercept,
        }

    def centre(self, totals: list[Packed], counts: Array) -> Centre:
        """Each mean is held as weights on the groups' sums, whose Gram matrix gives its norm."""
        group_count = len(totals)
        output_count = len(totals[0]["intercept"])
        # One expansion holds the sums of all the groups, each in columns of its own.
        group_sums = _merge_equal_points(
            np.vstack([total["points"] for total in totals]),
            block_diag(*(total["coef"] for total in totals)),
            np.concatenate([total["intercept"] for total in totals]),
        )
        by_output = self._inner_products(group_sums, group_sums)
        by_output = by_output.reshape(group_count, output_count, group_count, output_count)
        gram = np.einsum("acbc->ab", by_output)  # shape (groups, groups), summed over the outputs

        means = centre_weights(counts)
        offsets = means - means[0]
        directions = _principal_directions(offsets, gram)

        def locate(point: Expansion) -> tuple[Array, Array]:
            products = self._inner_products(point, group_sums)
            products = products.reshape(output_count, group_count, output_count)
            with_groups = np.einsum("cgc->g", products)
            squared_distances = (
                self.size(point) ** 2 - 2 * means @ with_groups + _squared_norms(means, gram)
            )
            distances = np.sqrt(np.maximum(squared_distances, 0))
            return distances, directions @ (with_groups - gram @ means[0])

        shifts = np.sqrt(np.maximum(_squared_norms(offsets, gram), 0))
        return Centre(locate, shifts)

    def has_intercept(self, point: Expansion) -> bool:
        return bool(point.intercept.any())

    def rademacher_sum(self, X: Features, signs: Array, intercept: bool) -> float:
        # Each row of signs gives one output of this expansion.
        intercepts = signs.sum(axis=1) if intercept else np.zeros(len(signs))
        sums = Expansion(rows.dense(X), signs.T, intercepts)
        squared_norms = np.diagonal(self._inner_products(sums, sums))
        return float(np.sqrt(np.maximum(squared_norms, 0)).mean())


class _AroundFit:
    """The `LocalExpansion` of a fit that is given by its coefficients and has no intercept."""

    def __init__(self, space: KernelSpace, fit: LinearFits) -> None:
        self.space = space
        self.fit = fit

    def distances(self, fits: LinearFits) -> tuple[Array, Array]:
        if self.fit.encoder is None:  # the linear kernel's norm is that of the coefficients
            moves = (fits.coef - self.fit.coef).reshape(len(fits), -1)
            return lengths(moves), fits.errors * self.error_factor(fits)
        if self.space.columns_of(fits).starts_with(self.space.columns_of(self.fit)):
            return rkhs_distances(self.fit, fits)

        # A refit has landmarks of its own.
        difference = _difference(self.space.embed(self.fit), self.space.embed(fits))
        coef = difference.coef[:, 0]
        errors = fits.errors * self.error_factor(fits)
        if not coef.size:
            return np.zeros(1), errors
        gram = self.space.kernel.matrix(difference.points, difference.points)
        distances, rounding = root_with_error(
            np.array([coef @ gram.values @ coef]), np.array([gram.rounding * (coef @ coef)])
        )
        return distances, errors + rounding

    def error_factor(self, fits: LinearFits) -> float:
        return self.space.error_factor(fits)


def _squared_norms(weights: Array, gram: Array) -> Array:
    """For each row of `weights`, the squared norm of that combination of the `gram`'s functions."""
    return np.asarray(np.einsum("ka,ab,kb->k", weights, gram, weights))


def _principal_directions(offsets: Array, gram: Array) -> Array:
    """The two unit directions in which the `offsets` vary most, by kernel PCA.

    The rows of `offsets` and of the result are weights on the functions of the `gram` matrix. A
    direction in which nothing varies comes out as 0.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(offsets @ gram @ offsets.T)
    is_real = eigenvalues > _NEGLIGIBLE_EIGENVALUE * np.abs(gram).max()
    normalised = eigenvectors / np.sqrt(np.where(is_real, eigenvalues, np.inf))
    largest_first = normalised.T[::-1]
    return np.asarray(largest_first[:2] @ offsets)

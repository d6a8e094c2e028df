"""The inverse Hessian of a `ScaledDesign` through one matrix, of size n × n or d × d.

The first uses Woodbury's formula. With the curvatures W and the inner products K of the rows,
everything follows from the system

    a/W + K·a − b = targets,   Σ a = total,

for dual coefficients a. Without a free intercept, b is 0 and the second equation is dropped.
The inverse only proposes steps, and no certificate relies on it, so it may be rough.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from stabexp._types import Array
from stabexp.learners.arrays import blocks, solve_each
from stabexp.learners.solvers.scaled_design import Matrix, ScaledDesign

# A sparse column with entries in more than this share of the rows is multiplied faster when dense.
_FREQUENT_SHARE = 0.03

# Up to this condition number, single precision leaves a step several correct digits.
_SINGLE_PRECISION_CONDITION = 1e3

_BLOCK_VALUES = 2**21


class DualInverse:
    """The inverse of that system, for the curvatures at a minimiser.

    It is kept for the coefficients a/√W, whose matrix I + √W·K·√W has no eigenvalue below 1.
    Raises LinAlgError if that matrix is singular up to rounding.
    """

    def __init__(self, design: ScaledDesign, curvatures: Array) -> None:
        self.design = design
        # A row with no curvature gets so little that it does not matter, to allow divisions.
        self.curvatures = np.maximum(curvatures, 1e-14 / (1 + design.row_lengths**2))[:, None]
        self.roots = np.sqrt(self.curvatures)
        rows = design.Z[:, :-1] if design.has_free_intercept else design.Z
        rows = sparse.diags_array(self.roots[:, 0]) @ rows
        self.matrix = _inverse_of_identity_plus_gram(rows)

        # The inverse's last row and its corner, which belong to b.
        self.border = np.zeros(design.n)
        self.corner = 0.0
        if design.has_free_intercept:
            solved = self.times(self.roots)[:, 0]
            self.corner = 1 / (self.roots[:, 0] @ solved)
            self.border = solved * self.corner
            for block in _slices(design.n, design.n):
                self.matrix[block] -= np.outer(solved[block], self.border)

    def times(self, columns: Array) -> Array:
        return _symmetric_product(self.matrix, columns)

    def precondition(self, gradients: Array, rows: Array) -> Array:
        """H⁻¹·gradient for each edit, where H lacks the edit's `rows`."""
        return InverseWithoutRows(self, rows).times_inverse_hessian(gradients)


class PrimalInverse:
    """The inverse of the Hessian itself, which is the smaller matrix if n > d.

    It treats a free intercept as penalised, and keeps the rows that an edit takes out. Both are
    errors of low rank, which conjugate gradients make up for in a few more steps.
    """

    def __init__(self, design: ScaledDesign, curvatures: Array) -> None:
        columns = design.Z.T @ sparse.diags_array(np.sqrt(curvatures))
        columns = columns.tocsr() if sparse.issparse(columns) else columns
        self.matrix = _inverse_of_identity_plus_gram(columns)

    def precondition(self, gradients: Array, rows: Array) -> Array:
        return _symmetric_product(self.matrix, gradients)


class InverseWithoutRows:
    """For each edit, the same system without the equations of its `rows`, of shape (edits, k).

    The coefficients of those rows are prescribed instead. Arrays have a last axis of edits.
    """

    def __init__(self, inverse: DualInverse, rows: Array) -> None:
        self.inverse = inverse
        self.rows = rows
        self.edit_numbers = np.arange(len(rows))[:, None]
        self.blocks = inverse.matrix[rows[:, :, None], rows[:, None, :]].astype(float)

    def solve(self, targets: Array | None, totals: Array, prescribed: Array) -> tuple[Array, Array]:
        """The coefficients a (n, edits) and the intercepts b (edits,). No `targets` means zeros."""
        inverse = self.inverse
        scaled = np.outer(inverse.border, totals)
        intercepts = inverse.corner * totals
        if targets is not None:
            right_sides = inverse.roots * targets
            right_sides[self.rows, self.edit_numbers] = 0
            scaled += inverse.times(right_sides)
            intercepts -= inverse.border @ right_sides

        # The dropped equations get the right sides that give their rows the prescribed values.
        wanted = prescribed / inverse.roots[self.rows, 0]
        amounts = solve_each(self.blocks, wanted - scaled[self.rows, self.edit_numbers])
        scaled += np.einsum("jr,jrn->nj", amounts, inverse.matrix[self.rows])
        scaled[self.rows, self.edit_numbers] = wanted
        intercepts -= (amounts * inverse.border[self.rows]).sum(axis=1)
        if inverse.design.has_free_intercept:
            # Rounding in the sum of n coefficients would be most of a step's error.
            excess = inverse.roots[:, 0] @ scaled - totals
            scaled -= np.outer(inverse.border, excess)
            intercepts -= inverse.corner * excess
        scaled *= inverse.roots
        return scaled, intercepts

    def times_inverse_hessian(self, gradients: Array) -> Array:
        """H⁻¹·gradient for each edit, where H lacks the edit's rows."""
        design = self.inverse.design
        penalised = gradients * design.is_penalised
        zeros = np.zeros(self.rows.shape)
        coefficients, intercepts = self.solve(design.scores(penalised), gradients[-1], zeros)
        penalised -= design.row_sums(coefficients)
        if design.has_free_intercept:
            penalised[-1] = intercepts
        return np.asarray(penalised)


def _symmetric_product(matrix: Array, columns: Array) -> Array:
    # Each column is scaled to a size of 1, which keeps it within the range of single precision.
    sizes = np.maximum(np.abs(columns).max(axis=0), 1e-300)
    scaled_rows = (columns / sizes).T.astype(matrix.dtype)
    return np.asarray((scaled_rows @ matrix).T * sizes)


def _inverse_of_identity_plus_gram(rows: Matrix) -> Array:
    """(I + rows·rowsᵀ)⁻¹, computed within one n × n array."""
    n = rows.shape[0]
    sizes = abs(rows)
    largest_eigenvalue = (sizes @ (np.ones(n) @ sizes)).max()  # Gershgorin's bound
    is_well_conditioned = largest_eigenvalue < _SINGLE_PRECISION_CONDITION
    matrix = _upper_gram(rows, np.float32 if is_well_conditioned else np.float64)
    matrix[np.diag_indices(n)] += 1
    factorise, invert = get_lapack_funcs(("potrf", "potri"), (matrix,))
    matrix, failed = factorise(matrix, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("the rows are dependent, and the penalty is lost in rounding")
    matrix, _ = invert(matrix, overwrite_c=True)
    for block in _slices(n, 8 * n):  # LAPACK fills the upper triangle alone
        matrix[block.stop :, block] = matrix[block, block.stop :].T
        matrix[block, block] += np.triu(matrix[block, block], 1).T
    return np.asarray(matrix.T)  # its rows are then contiguous


def _upper_gram(rows: Matrix, dtype: type[np.floating]) -> Array:
    """rows·rowsᵀ in Fortran order. Only its upper triangle is right."""
    n, d = rows.shape
    rows = rows.astype(dtype, copy=False)
    gram = np.zeros((n, n), dtype, order="F")
    frequent = np.arange(d)
    if not isinstance(rows, np.ndarray):
        is_frequent = np.bincount(rows.indices, minlength=d) > _FREQUENT_SHARE * n
        frequent = np.flatnonzero(is_frequent)
        rare = rows[:, ~is_frequent]
        for block in _slices(n, 2 * n):
            gram[: block.stop, block] = (rare[block] @ rare[: block.stop].T).toarray().T
    add_product = get_blas_funcs("syrk", (gram,))
    for columns in blocks(frequent, n, _BLOCK_VALUES):
        part = rows[:, columns]
        part = part if isinstance(part, np.ndarray) else part.toarray()
        gram = add_product(1.0, part, beta=1.0, c=gram, overwrite_c=True)
    return gram


def _slices(count: int, width: int) -> list[slice]:
    """`blocks` of consecutive positions, as slices, which index without a copy."""
    positions = blocks(np.arange(count), width, _BLOCK_VALUES)
    return [slice(block[0], block[-1] + 1) for block in positions]

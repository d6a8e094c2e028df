"""Newton steps for many neighbours at once, each with rows and active columns of its own.

All share one factorisation, that of the Hessian H on the sample's own active columns. A neighbour
borders it with one line for each column that enters, each column that leaves, and each row that
comes or goes:

    | H   B |      B holds an entering column's products with the active ones, a unit vector for a
    | Bᵀ  C |      leaving column, and a row's entries in the active columns.

Only the small Schur complement S = C − BᵀH⁻¹B is inverted for each neighbour. The inverse of the
neighbour's Hessian is H⁻¹ + U·S⁻¹·Uᵀ, where U is H⁻¹B with a further −1 for each entering column.
That bounds its norm, which the certificate needs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from stabexp._types import Array
from stabexp.learners.arrays import blocks, column_lengths, multiply_each
from stabexp.learners.solvers.elastic_net_certificate import norm_bound
from stabexp.learners.solvers.elastic_net_design import Design

# This is added to the diagonal of S. Where a neighbour's Hessian is singular, the step is then long
# and points downhill, so that the coefficient that has to leave changes its sign.
DAMPING = 1e-11

MOST_BORDERS = 512  # beyond this, a refit is cheaper


class ActiveHessian:
    """The factorised Hessian on the sample's active columns."""

    def __init__(self, design: Design, support: Array) -> None:
        self.design = design
        self.support = support
        self._factor = np.zeros((0, 0))
        if len(support):
            self._factor = cholesky(design.hessian(support), lower=True, check_finite=False)
        self.inverse_factor = self.whiten(np.eye(len(support)))
        self.inverse = self.inverse_factor.T @ self.inverse_factor
        self.inverse_norm = norm_bound(self.inverse)

    def whiten(self, vectors: Array) -> Array:
        """L⁻¹ times the vectors, for H = LLᵀ. Unlike a product with L⁻¹, it is backward stable."""
        if not vectors.size:
            return vectors
        return np.asarray(solve_triangular(self._factor, vectors, lower=True, check_finite=False))


class RowBorders(NamedTuple):
    """What the edits' rows contribute to S. The last axis runs over the edits."""

    whitened: Array  # L⁻¹B, of shape (rows, active, edits)
    solved: Array  # H⁻¹B, of the same shape
    corner: Array  # their own block of S, of shape (rows, rows, edits)
    lengths: Array  # (rows, edits), at least those of their columns of U

    @classmethod
    def of(cls, hessian: ActiveHessian, rows: Array, signs: Array) -> "RowBorders":
        count, _, edits = rows.shape
        size = len(hessian.support)
        stacked = rows[:, hessian.support].swapaxes(0, 1).reshape(size, count * edits)
        whitened = hessian.whiten(stacked).reshape(size, count, edits).swapaxes(0, 1)
        whitened = np.ascontiguousarray(whitened)
        solved = hessian.inverse_factor.T @ whitened
        by_edit = whitened.transpose(2, 0, 1)
        corner = np.diag(DAMPING - signs) - by_edit @ by_edit.swapaxes(1, 2)
        lengths = np.sqrt(1 + np.einsum("rje,rje->re", solved, solved))
        return cls(whitened, solved, corner.transpose(1, 2, 0), lengths)

    def of_edits(self, which: Array) -> "RowBorders":
        return RowBorders(*(np.take(values, which, axis=-1) for values in self))


class ColumnBorders:
    """What the columns that leave or enter in any of the edits contribute to S."""

    def __init__(self, hessian: ActiveHessian, leaving: Array, entering: Array) -> None:
        """`leaving` holds positions in the support, and `entering` columns of the design."""
        design = hessian.design
        self.columns = np.concatenate([hessian.support[leaving], entering])
        self.enters = slice(len(leaving), None)
        products = design.gram(hessian.support, entering)
        self.whitened = np.hstack([hessian.inverse_factor[:, leaving], hessian.whiten(products)])
        entering_solved = hessian.inverse_factor.T @ self.whitened[:, self.enters]
        self.solved = np.hstack([hessian.inverse[:, leaving], entering_solved])
        self.corner = -(self.whitened.T @ self.whitened)
        damping = DAMPING * np.eye(len(entering))
        self.corner[self.enters, self.enters] += design.hessian(entering) + damping
        self.lengths = np.hypot(1, column_lengths(self.solved))


def newton_steps(
    hessian: ActiveHessian,
    rows: Array,
    row_borders: RowBorders,
    h: Array,
    is_active: Array,
    slopes: Array,
) -> tuple[Array, Array]:
    """The new points, and a bound on the norm of the inverse of each Hessian that was used.

    The last three arguments have the shape (columns, edits). Each step cancels the `slopes` of the
    active columns, and brings the other coefficients to exactly 0. The ridge is the sample's own.
    """
    support = hessian.support
    is_changed = is_active.copy()
    is_changed[support] = ~is_active[support]
    changed = np.asarray(is_changed.any(axis=1))
    leaving = np.flatnonzero(changed[support])
    changed[support] = False
    borders = ColumnBorders(hessian, leaving, np.flatnonzero(changed))
    entering = borders.columns[borders.enters]

    active_slopes = slopes[support]
    row_sides = np.einsum("rje,je->re", row_borders.solved, active_slopes)
    column_sides = borders.solved.T @ active_slopes
    column_sides[: len(leaving)] -= h[support[leaving]]
    column_sides[borders.enters] -= slopes[entering]
    cross = -(borders.whitened.T @ row_borders.whitened)
    cross[:, borders.enters] += rows[:, entering]

    row_amounts = np.zeros(row_sides.shape)
    column_amounts = np.zeros(column_sides.shape)
    inverse_norms = np.full(h.shape[1], np.inf)
    for edits, chosen, is_real in _by_border_count(is_changed[borders.columns], len(rows)):
        pairs = (chosen, edits[:, None])
        complement = _complement(borders, row_borders, cross, edits, chosen, is_real)
        try:
            inverse = np.linalg.inv(complement)
        except np.linalg.LinAlgError:
            continue
        sides = np.hstack([row_sides[:, edits].T, column_sides[pairs] * is_real])
        amounts = multiply_each(inverse, sides)
        row_amounts[:, edits] = amounts[:, : len(rows)].T
        column_amounts[pairs] = amounts[:, len(rows) :]
        lengths = np.hstack([row_borders.lengths[:, edits].T, borders.lengths[chosen] * is_real])
        added_norms = np.einsum("ep,epq,eq->e", lengths, np.abs(inverse), lengths)
        inverse_norms[edits] = hessian.inverse_norm + added_norms

    retreat = hessian.inverse @ active_slopes
    retreat += np.einsum("rje,re->je", row_borders.solved, row_amounts)
    if len(borders.columns):
        retreat += borders.solved @ column_amounts
    new_h = h.copy()
    new_h[support] -= retreat
    new_h[entering] += column_amounts[borders.enters]
    np.copyto(new_h, 0.0, where=~is_active)
    return new_h, inverse_norms


def _by_border_count(is_changed: Array, row_count: int) -> Iterator[tuple[Array, Array, Array]]:
    """Batches of edits with about as many changed columns, which are padded to one number.

    Each is the edits, their borders (edits, number), and which of those are not padding. An edit
    with too many borders is in no batch.
    """
    counts = is_changed.sum(axis=0)
    size_classes = np.ceil(2 * np.log2(counts + 1))
    size_classes[counts + row_count > MOST_BORDERS] = -1
    for size_class in np.unique(size_classes[size_classes >= 0]):
        members = np.flatnonzero(size_classes == size_class)
        number = counts[members].max()
        for edits in blocks(members, (number + row_count) ** 2, 2**20):
            chosen = np.argsort(~is_changed[:, edits].T, axis=1, kind="stable")[:, :number]
            yield edits, chosen, np.arange(number) < counts[edits, None]


def _complement(
    borders: ColumnBorders,
    row_borders: RowBorders,
    cross: Array,
    edits: Array,
    chosen: Array,
    is_real: Array,
) -> Array:
    """S for each of the edits, with the rows first. Padding gets lines of the identity."""
    corner = row_borders.corner[..., edits].transpose(2, 0, 1)
    if not chosen.shape[1]:
        return corner
    mixed = (cross[:, chosen, edits[:, None]] * is_real).swapaxes(0, 1)
    both_real = is_real[:, :, None] & is_real[:, None]
    between_columns = borders.corner[chosen[:, :, None], chosen[:, None]]
    between_columns = np.where(both_real, between_columns, np.eye(chosen.shape[1]))
    return np.block([[corner, mixed], [mixed.swapaxes(1, 2), between_columns]])

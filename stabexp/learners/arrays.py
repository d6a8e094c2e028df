"""Small array operations that the solvers share, each in the form that NumPy runs fastest."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import qr

from stabexp._types import Array

EPS = float(np.finfo(float).eps)

# From this many features on, building the Hessian is most of the cost of a Newton step.
MANY_FEATURES = 32

# A long sample is worked through in blocks of so many rows, which saves a large temporary array.
_ROWS_IN_CACHE = 4096


def lengths(rows: Array) -> Array:
    """Euclidean lengths along the last axis."""
    squares = rows @ rows if rows.ndim == 1 else dots(rows, rows)
    return np.asarray(np.sqrt(squares))


def dots(a: Array, b: Array) -> Array:
    """Inner products along the last axis."""
    return np.asarray(np.einsum("...j,...j->...", a, b))


def column_lengths(columns: Array) -> Array:
    """The Euclidean length of each column."""
    return np.asarray(np.sqrt(column_dots(columns, columns)))


def column_dots(a: Array, b: Array) -> Array:
    """Inner products of matching columns: shapes (..., d, k) and (d, k) give (..., k)."""
    return np.asarray(np.einsum("...jk,jk->...k", a, b))


def scores(rows: Array, h: Array) -> Array:
    """⟨x, h⟩ for rows of shape (..., d), as one product, which is faster than a stack of them."""
    return np.asarray(rows.reshape(-1, len(h)) @ h).reshape(rows.shape[:-1])


def weighted_sums(weights: Array, rows: Array) -> Array:
    """Σ weight·x within each edit: shapes (edits, k) and (edits, k, d) give (edits, d)."""
    return np.asarray(np.einsum("jr,jrd->jd", weights, rows))


def gram(columns: Array, weights: Array) -> Array:
    """Σ weight·x·xᵀ over the columns x, for weights of at least 0, as a fast symmetric product."""
    roots = np.sqrt(weights)
    if columns.shape[1] <= _ROWS_IN_CACHE:
        scaled = columns * roots
        return np.asarray(scaled @ scaled.T)
    roots = np.broadcast_to(roots, columns.shape[1])
    total = np.zeros((len(columns), len(columns)))
    for start in range(0, len(roots), _ROWS_IN_CACHE):
        block = slice(start, start + _ROWS_IN_CACHE)
        scaled = columns[:, block] * roots[block]
        total += scaled @ scaled.T
    return total


def tall_qr(X: Array) -> tuple[Array, Array]:
    """The reduced QR factorisation. Many rows are factorised in blocks, which stay in the cache.

    The blocks' triangular factors are stacked and factorised once more, which is as stable as one
    Householder factorisation.
    """
    parts = _row_blocks(X)
    factors = [qr(part, mode="economic", check_finite=False) for part in parts]
    if len(factors) == 1:
        return np.asarray(factors[0][0]), np.asarray(factors[0][1])
    rotation, R = qr(np.vstack([R for _, R in factors]), mode="economic", check_finite=False)
    rotations = np.split(rotation, len(parts))
    return np.vstack([Q @ part for (Q, _), part in zip(factors, rotations, strict=True)]), R


def triangular_factor(X: Array) -> Array:
    """The factor R of `tall_qr` alone."""
    factors = [np.asarray(np.linalg.qr(part, mode="r")) for part in _row_blocks(X)]
    if len(factors) == 1:
        return factors[0]
    return np.asarray(np.linalg.qr(np.vstack(factors), mode="r"))


def _row_blocks(X: Array) -> list[Array]:
    """X in blocks of rows. If there are several, each has many more rows than columns."""
    least_rows = max(_ROWS_IN_CACHE // 2, 16 * X.shape[1])
    return np.array_split(X, max(len(X) // least_rows, 1))


def transpose_into(X: Array, out: Array) -> None:
    """Write Xᵀ into `out`. In blocks that stay in the cache, this takes a third of the time."""
    for start in range(0, len(X), _ROWS_IN_CACHE // 8):
        block = slice(start, start + _ROWS_IN_CACHE // 8)
        out[:, block] = X[block].T


def in_fast_order(X: Array) -> Array:
    """X in the memory order that suits `gram`. For short rows that pays for the copy."""
    return np.asfortranarray(X) if X.shape[1] < MANY_FEATURES else X


def multiply_each(matrices: Array, vectors: Array) -> Array:
    """Each matrix times its vector."""
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def multiply_each_transposed(matrices: Array, vectors: Array) -> Array:
    """Each matrix, transposed, times its vector."""
    return np.asarray((vectors[..., None, :] @ matrices)[..., 0, :])


def solve_each(matrices: Array, vectors: Array) -> Array:
    """Solve each system. A singular one gets a least-squares step, which a certificate judges."""
    try:
        return np.asarray(np.linalg.solve(matrices, vectors[..., None])[..., 0])
    except np.linalg.LinAlgError:
        return multiply_each(np.linalg.pinv(np.nan_to_num(matrices)), vectors)


def blocks(indices: Array, width: int, values: int = 2**17) -> Iterator[Array]:
    """Split `indices` so that a block with `width` values for each holds about `values`."""
    size = max(values // width, 1)
    for start in range(0, len(indices), size):
        yield indices[start : start + size]

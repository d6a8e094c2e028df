"""Small array operations that the solvers share, each in the form that NumPy runs fastest."""

from collections.abc import Iterator

import numpy as np

from stabexp._types import Array

EPS = float(np.finfo(float).eps)

# From this many features on, building the Hessian is most of the cost of a Newton step.
MANY_FEATURES = 32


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
    scaled = columns * np.sqrt(weights)
    return np.asarray(scaled @ scaled.T)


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

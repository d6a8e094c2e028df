"""A proved lower bound on how many removals it takes to flip a least-squares coefficient.

The approach is that of Rubinstein and Hopkins (ACRE). Whiten the weighted rows z_i so that the
Hessian is the identity. Write the coefficient as ⟨e, θ⟩ = b > 0, with the weighted residuals r_i
and w_i = ⟨e, z_i⟩. Removing the set T, with A = Σ_T z_i z_iᵀ, lowers b by exactly

    Σ_T r_i w_i + (Σ_T w_i z_i)ᵀ (I − A)⁻¹ (Σ_T r_i z_i).

For any k removals, the first sum is at most that of its k largest terms. The rest is bounded by
the longest sums of k of the vectors w_i z_i, r_i z_i and z_i ⊗ z_i. Rows are removed in groups
here, and a group has the sum of its rows' vectors. Without groups, each row is a group of its own.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from stabexp._types import Array
from stabexp.errors import Unsupported

MOST_ROWS = 10_000  # the time grows with the square of the rows
_MOST_OPERATIONS = 1e11  # rows² × coefficients
_VALUES_HELD = 2**22  # removals × groups; where the proof would need more, it stops early
_VALUES_PER_BLOCK = 2**20  # of a Gram matrix
_ROUNDING = 1e-8  # a bound counts as reached this share early


def fewest_to_flip(
    Z: Array, residuals: Array, direction: Array, coefficient: float, group_codes: Array
) -> int | Unsupported:
    """No removal of fewer groups than this flips the sign, or leaves the fit undetermined.

    `Z` (n, p) holds the z_i as rows, `direction` is e, and `coefficient` is b, of either sign.
    """
    n, p = Z.shape
    if n > MOST_ROWS or n * n * p > _MOST_OPERATIONS:
        return Unsupported(f"it would take too long for {n:,} rows and {p:,} coefficients")
    membership = sparse.csr_array((np.ones(n), (group_codes, np.arange(n))))
    group_count = membership.shape[0]
    loadings = np.sign(coefficient) * (Z @ direction)
    room = abs(coefficient) * (1 - _ROUNDING)

    # Entry k − 1 of each array below is about k removals. Each array ends where it alone already
    # stops the proof, which shortens the work on the next.
    first_order = np.cumsum(-np.sort(-(membership @ (residuals * loadings))))
    count = min(_count_below(first_order, room), _VALUES_HELD // group_count)
    leverage = _longest_sums(partial(_leverage_products, Z, membership), group_count, count)
    count = _count_below(leverage, 1 - _ROUNDING)
    by_loadings = _longest_sums_of(membership @ (loadings[:, None] * Z), count)
    by_residuals = _longest_sums_of(membership @ (residuals[:, None] * Z), count)
    largest_fall = first_order[:count] + by_loadings * by_residuals / (1 - leverage[:count])
    harmless = _count_below(largest_fall, room)

    if harmless == 0 and group_count == n:  # for one row, the exact fall is at hand
        remaining = 1 - np.square(Z).sum(axis=1)
        if ((remaining > _ROUNDING) & (residuals * loadings < room * remaining)).all():
            harmless = 1
    return harmless + 1


def _count_below(values: Array, limit: float) -> int:
    """How many of the leading values are below the limit."""
    return int(np.logical_and.accumulate(values < limit).sum())


def _longest_sums_of(vectors: Array, count: int) -> Array:
    return _longest_sums(lambda block: vectors[block] @ vectors.T, len(vectors), count)


def _longest_sums(gram_rows: Callable[[slice], Array], size: int, count: int) -> Array:
    """For k = 1, ..., `count`, a bound on the length of any sum of k of the `size` vectors.

    In the square of such a sum, a vector brings its own square and k − 1 other inner products.
    """
    if count == 0:
        return np.empty(0)
    contributions = np.empty((count, size))
    step = max(_VALUES_PER_BLOCK // size, 1)
    for start in range(0, size, step):
        block = slice(start, start + step)
        products = gram_rows(block)
        diagonal = (np.arange(len(products)), start + np.arange(len(products)))
        squares = products[diagonal]
        # This puts each vector's own entry first among its largest.
        products[diagonal] = np.inf
        products.partition(size - count, axis=1)
        largest = -np.sort(-products[:, size - count :], axis=1)
        largest[:, 0] = squares
        contributions[:, block] = np.cumsum(largest, axis=1).T
    totals = [np.partition(row, -k)[-k:].sum() for k, row in enumerate(contributions, 1)]
    return np.asarray(np.sqrt(np.maximum(totals, 0)))


def _leverage_products(Z: Array, membership: sparse.csr_array, block: slice) -> Array:
    """The inner products of the sums of z ⊗ z: of the groups in the block, with all groups."""
    block_membership = membership[block]
    members = block_membership.indices
    products = np.zeros((block_membership.shape[0], membership.shape[0]))
    step = max(_VALUES_PER_BLOCK // len(Z), 1)
    for start in range(0, len(members), step):
        rows = members[start : start + step]
        with_all_groups = membership @ np.square(Z @ Z[rows].T)
        products += block_membership[:, rows] @ with_all_groups.T
    return products

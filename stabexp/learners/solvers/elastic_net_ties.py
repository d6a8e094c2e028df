"""Choosing one of the Lasso's minimisers when it has many.

An inactive column is an alias if active columns reproduce it, and at the same cost in penalty.
Effect can then pass to it with no change in the objective. A duplicate column is one, and so is
the second column of a binary category beside an intercept, or a middle level of a one-hot category
with an even number of levels.

We choose the minimiser whose last coefficient is the smallest in size, then the one before it, and
so on. The earlier of two duplicates therefore takes the whole effect. The minimisers form a
polytope, and the simplex method finds that vertex: it has arrived when, along every edge, the last
coefficient to change grows.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from stabexp._types import Array
from stabexp.learners.arrays import EPS, blocks, column_lengths
from stabexp.learners.solvers.elastic_net_active_set import descend, slide
from stabexp.learners.solvers.elastic_net_design import Design, as_dense

_NEARLY_TIED = 1e-7  # a column is examined if its gradient is within this share of its threshold
_NEGLIGIBLE = 1e-8  # a smaller share in a combination of columns is taken for rounding
_MOST_ROUNDS = 200


class Aliases(NamedTuple):
    """Each alias has a row in the matrices, which have one column for each of the design's."""

    columns: Array
    edges: sparse.csr_matrix  # the move that passes effect to the alias; it changes no prediction
    growth: sparse.csr_matrix  # how fast each |h_j| grows along that move; 0 for the intercept
    tolerance: float  # the relative difference up to which two columns or costs count as equal

    def are_tied(self, thresholds: Array) -> Array:
        """Whether each edge leaves the penalty as it is, for each column of `thresholds`."""
        change = np.abs(self.growth @ thresholds)
        return np.asarray(change <= self.tolerance * (abs(self.growth) @ thresholds))

    def are_unseen(self, changes: Array) -> Array:
        """Whether changes in the predictions along the edges, (aliases, any), are only rounding."""
        sizes = np.asarray(abs(self.edges).sum(axis=1))
        return np.asarray(changes <= self.tolerance * sizes)

    def rest_on(self, is_doubtful: Array) -> Array:
        """Whether each alias is reproduced with the help of a doubtful column."""
        return np.asarray(abs(self.growth) @ is_doubtful.astype(float) > 0)


def prefer_earlier_columns(design: Design, h: Array) -> tuple[Array, Aliases | None]:
    """From any minimiser to the chosen one. Returns it, and its aliases if any."""
    for _ in range(_MOST_ROUNDS):
        aliases = _find_aliases(design, h)
        if aliases is None:
            return h, None
        moved = _follow_edges(design, h, aliases)
        if moved is None:
            return h, aliases
        h = descend(design, moved, design.signs(moved), design.gradient(moved))
    raise np.linalg.LinAlgError("the choice among the minimisers did not settle")


def _find_aliases(design: Design, h: Array) -> Aliases | None:
    if design.has_ridge:  # the minimiser is then unique
        return None
    signs = design.signs(h)
    gradient = design.gradient(h)
    lowest = (1 - _NEARLY_TIED) * design.thresholds - design.gradient_rounding(h)
    candidates = np.flatnonzero((signs == 0) & (np.abs(gradient) >= lowest))
    support = np.flatnonzero(signs)
    if not len(candidates) or not len(support):
        return None

    signs[candidates] = -np.sign(gradient[candidates])
    edges, misfits = _edges(design, support, candidates)
    edges = sparse.csr_matrix(sparse.diags(signs[candidates]) @ edges)
    signs[design.penalised.stop :] = 0
    growth = sparse.csr_matrix(edges @ sparse.diags(signs))
    growth.eliminate_zeros()
    # A scaler that ran before us summed n terms for each column, so it can be off by this much.
    tolerance = (design.n + 64) * EPS
    tried = Aliases(candidates, edges, growth, tolerance)
    is_alias = tried.are_unseen(misfits[:, None])[:, 0] & tried.are_tied(design.thresholds)
    if not is_alias.any():
        return None
    return Aliases(candidates[is_alias], edges[is_alias], growth[is_alias], tolerance)


def _edges(design: Design, support: Array, candidates: Array) -> tuple[sparse.csr_matrix, Array]:
    """Each candidate minus its projection on the support, as a move, and the length of the rest."""
    factor = cho_factor(design.hessian(support), check_finite=False)
    active = design.columns[support]
    is_penalised = support[:, None] < design.penalised.stop
    combinations = []
    misfits = []
    for block in blocks(candidates, design.n, 2**21):
        wanted = as_dense(design.columns[block]).T
        shares = cho_solve(factor, active @ wanted, check_finite=False)
        # The normal equations lose digits, which one step of refinement brings back.
        shares += cho_solve(factor, active @ (wanted - active.T @ shares), check_finite=False)
        shares[is_penalised & (np.abs(shares) < _NEGLIGIBLE)] = 0
        misfits.append(column_lengths(wanted - active.T @ shares))
        combinations.append(sparse.csr_matrix(shares.T))
    identity = sparse.identity(design.width, format="csr")
    edges = identity[candidates] - sparse.vstack(combinations) @ identity[support]
    return sparse.csr_matrix(edges), np.concatenate(misfits)


def _follow_edges(design: Design, h: Array, aliases: Aliases) -> Array | None:
    """Move along the edges on which the last coefficient to change shrinks. None if there is none.

    Edges that share no column do not disturb each other, so one round takes many of them.
    """
    is_touched = np.zeros(design.width, dtype=bool)
    growth = aliases.growth
    for alias in range(len(aliases.columns)):
        entries = slice(growth.indptr[alias], growth.indptr[alias + 1])
        changing = growth.indices[entries]
        if growth.data[entries][changing.argmax()] > 0 or is_touched[changing].any():
            continue
        is_touched[changing] = True
        edge = aliases.edges[alias]
        h = slide(design, h, edge.indices, edge.data)
    return h if is_touched.any() else None

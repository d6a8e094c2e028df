"""Separation in logistic regression: the rows that a linear score can classify with certainty.

If some direction gives no row a negative margin and some rows a positive one, the likelihood keeps
rising along it. In the limit those rows are predicted perfectly, and the other rows determine the
remaining coefficients. A category with only one outcome is the usual cause.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from stabexp._types import Array
from stabexp.learners.columns import Columns, standardise
from stabexp.learners.solvers.solution import TrainingProblem
from stabexp.learners.solvers.solve import solve
from stabexp.theory.losses import Logistic
from stabexp.theory.objective import Objective
from stabexp.theory.penalties import Penalty

# Under this penalty on columns of length 1, a separated category reaches a margin of about 15.
_SCREENING_PENALTY = 1e-8
_SCREENING_MARGIN = 8.0

_ZERO = 1e-9  # in the coordinates of those columns


class Separation(NamedTuple):
    is_separated: Array  # (n,)
    direction: Array  # (d + 1,): it gives those rows a margin of at least 1, and the others 0


def separations(X: Array, y: Array, has_intercept: bool) -> Iterator[Separation]:
    """The separated rows, first among likely candidates and then, which costs more, among all.

    The first answer is complete if the other rows have a minimiser.
    """
    # Copies of a row change nothing, so that a weight of 2 and a repeated row give one answer.
    distinct, owners = np.unique(np.column_stack([X, y]), axis=0, return_inverse=True)
    X, y = distinct[:, :-1], distinct[:, -1]
    used = Columns(X, has_intercept).used
    standardised = standardise(X[:, used], has_intercept)
    constant = np.full((len(X), int(has_intercept)), len(X) ** -0.5)
    signed_rows = np.hstack([standardised.Z, constant]) * y[:, None]

    screening = Objective(Logistic(), Penalty(_SCREENING_PENALTY), sums_losses=True)
    margins = signed_rows @ solve(TrainingProblem(screening, signed_rows, np.ones(len(y)))).coef
    for is_candidate in (margins > _SCREENING_MARGIN, np.ones(len(y), dtype=bool)):
        is_separated = _largest_separated_set(signed_rows, is_candidate)
        if not is_separated.any():
            continue
        on_design = _widest_margin(signed_rows, is_separated)[:, None]
        direction = np.zeros(X.shape[1] + 1)
        direction[[*used, -1]] = standardised.to_parameters(
            on_design[: len(used)], on_design[len(used) :].sum(axis=0)
        )[:, 0]
        yield Separation(is_separated[owners.ravel()], direction)


def _largest_separated_set(signed_rows: Array, is_candidate: Array) -> Array:
    """A linear programme: maximise Σ t over directions with margins ≥ t, for t between 0 and 1."""
    components = signed_rows[is_candidate] @ _null_space(signed_rows[~is_candidate])
    lengths = np.linalg.norm(components, axis=1)
    is_free = lengths > _ZERO  # the other rows hold the remaining candidates in place
    is_separated = np.zeros(len(signed_rows), dtype=bool)
    if not is_free.any():
        return is_separated
    unit_rows = np.round(components[is_free] / lengths[is_free, None], 10)
    distinct, owners = np.unique(unit_rows, axis=0, return_inverse=True)
    count, m = distinct.shape
    programme = optimize.linprog(
        np.append(np.zeros(m), -np.ones(count)),
        A_ub=sparse.hstack([sparse.csr_array(-distinct), sparse.eye(count)]),
        b_ub=np.zeros(count),
        bounds=[(None, None)] * m + [(0, 1)] * count,
    )
    if programme.success:
        positions = np.flatnonzero(is_candidate)[is_free]
        is_separated[positions] = (programme.x[m:] > 0.5)[owners.ravel()]
    return is_separated


def _widest_margin(signed_rows: Array, is_separated: Array) -> Array:
    """The shortest direction with margins of at least 1 there, and of 0 on the other rows.

    It is unique, so it does not depend on the order of the rows. This is least-distance
    programming, which Lawson and Hanson reduce to non-negative least squares.
    """
    basis = _null_space(signed_rows[~is_separated])
    components = signed_rows[is_separated] @ basis
    system = np.vstack([components.T, np.ones(len(components))])
    wanted = np.append(np.zeros(basis.shape[1]), 1.0)
    multipliers, _ = optimize.nnls(system, wanted, maxiter=100 * system.shape[1])
    direction = components.T @ multipliers
    return np.asarray(basis @ direction / (components @ direction).min())


def _null_space(rows: Array) -> Array:
    """An orthonormal basis, as columns, of the directions that give each of these rows 0."""
    if not len(rows):
        return np.eye(rows.shape[1])
    _, singular_values, right_vectors = np.linalg.svd(np.asarray(np.linalg.qr(rows, mode="r")))
    return np.asarray(right_vectors[np.count_nonzero(singular_values > _ZERO) :].T)

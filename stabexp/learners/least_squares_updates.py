"""How least squares moves when rows change, and what a removal leaves undetermined.

All of it comes from one QR factorisation of the used columns. In the basis Q the normal matrix is
the identity, and removing the rows T leaves I − Q_TᵀQ_T of it.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from stabexp._types import Array
from stabexp.learners.arrays import tall_qr
from stabexp.learners.columns import Columns, scores_along, select, standardise
from stabexp.learners.solvers.ridge import low_rank_update, rank_two_update

# Where less than this share of the normal matrix remains, the closed form loses too many digits.
LEAST_REMAINING = 1e-7


class Moves(NamedTuple):
    """How least squares moves under each change."""

    coef: Array  # (changes, outputs, d)
    intercepts: Array  # (changes, outputs)
    remaining: Array  # (changes,): the share of the normal matrix that is sure to remain


class RankLoss(NamedTuple):
    """A removal after which the other rows no longer determine every parameter."""

    directions: Array  # (d + 1, m): these change no score of the other rows
    move: Array  # (d + 1, outputs): to one of the many least-squares solutions
    remaining: float  # the least share of the normal matrix that remains in the other directions


class LeastSquaresUpdates:
    """For the sample X (n, d) with the targets y (n, outputs), which tells its `columns` apart."""

    def __init__(self, X: Array, y: Array, columns: Columns) -> None:
        self.X = X
        self.columns = columns
        self.standardised = standardise(select(X, columns.used), columns.has_intercept)
        self.constant = np.full((len(X), int(columns.has_intercept)), len(X) ** -0.5)
        design = np.hstack([self.standardised.Z, self.constant])
        self.Q, self.R = tall_qr(design)
        self.fit_in_basis = self.Q.T @ y
        self.residuals = y - self.Q @ self.fit_in_basis

    def moves(self, at: Array, new_rows: tuple[Array, Array] | None) -> Moves:
        """Woodbury's formula for replacing the rows `at` (changes, k), or else removing them."""
        old = self.Q[at]
        old_residuals = self.residuals[at]
        # A removed row is replaced by a row of zeros.
        new = np.zeros_like(old)
        new_residuals = np.zeros_like(old_residuals)
        if new_rows is not None:
            X_new, y_new = new_rows
            new = self._in_basis(X_new)
            new_residuals = (y_new - new @ self.fit_in_basis).reshape(old_residuals.shape)
            new = new.reshape(old.shape)

        by_output = []
        for j in range(self.residuals.shape[1]):
            move, remaining = _move(old, new, old_residuals[..., j], new_residuals[..., j])
            by_output.append(move)
        with np.errstate(invalid="ignore"):  # a move that is not finite has too little remaining
            coef, intercepts = self._in_units_of_X(np.stack(by_output, axis=1))
        return Moves(coef, intercepts, remaining)

    def rank_loss(self, removed: Array) -> RankLoss | None:
        """What removing these rows leaves undetermined, if they surely do take rank with them.

        A far outlier also has a leverage near 1, but the other rows still determine its
        coefficient. So the directions are checked on those rows.
        """
        leverages, vectors = self._leverages(removed)
        is_lost = 1 - leverages <= LEAST_REMAINING
        if not is_lost.any():
            return None
        lost = solve_triangular(self.R, vectors[:, is_lost], check_finite=False)
        k = len(self.columns.used)
        directions = np.zeros((self.X.shape[1] + 1, lost.shape[1]))
        directions[[*self.columns.used, -1]] = self.standardised.to_parameters(
            lost[:k], lost[k:].sum(axis=0)
        )
        involved = np.flatnonzero(directions[:-1].any(axis=1))
        others = np.delete(self.X[:, involved], removed, axis=0)
        if scores_along(others, directions[[*involved, -1]]).any():
            return None

        kept = vectors[:, ~is_lost]
        remaining = 1 - leverages[~is_lost]
        pull = kept.T @ self.Q[removed].T @ self.residuals[removed]
        coef, intercepts = self._in_units_of_X((-kept @ (pull / remaining[:, None])).T)
        return RankLoss(directions, np.vstack([coef.T, intercepts]), remaining.min(initial=1.0))

    def lost_directions(self, removed: Array) -> Array:
        """The directions (d + 1, m) that only these rows determine. Usually there is none."""
        leverages, _ = self._leverages(removed)
        if 1 - leverages.max() > LEAST_REMAINING:
            return np.zeros((self.X.shape[1] + 1, 0))
        loss = self.rank_loss(removed)
        if loss is not None:
            return loss.directions
        others = Columns(np.delete(self.X, removed, axis=0), self.columns.has_intercept)
        return others.lost_since(self.columns.unused)

    @cached_property
    def column_means(self) -> Array:
        return np.asarray(self.X.mean(axis=0))

    @cached_property
    def row_leverages(self) -> Array:
        return np.asarray(np.einsum("ij,ij->i", self.Q, self.Q))

    def _leverages(self, removed: Array) -> tuple[Array, Array]:
        """The eigenvalues and eigenvectors of Q_TᵀQ_T, without those that are surely 0."""
        rows = self.Q[removed]
        if len(rows) > rows.shape[1]:
            eigenvalues, eigenvectors = np.linalg.eigh(rows.T @ rows)
            return eigenvalues, eigenvectors
        _, singular_values, right_vectors = np.linalg.svd(rows, full_matrices=False)
        return singular_values**2, right_vectors.T

    def _in_basis(self, X_new: Array) -> Array:
        _, centre, scale = self.standardised
        Z = (X_new[:, self.columns.used] - centre) / scale
        design = np.hstack([Z, np.repeat(self.constant[:1], len(Z), axis=0)])
        return np.asarray(solve_triangular(self.R, design.T, trans="T").T)

    def _in_units_of_X(self, moves: Array) -> tuple[Array, Array]:
        """From moves (..., rank) in the basis Q to coefficients (..., d) and intercepts (...)."""
        _, centre, scale = self.standardised
        used = self.columns.used
        flat = moves.reshape(math.prod(moves.shape[:-1]), moves.shape[-1])
        standardised = solve_triangular(self.R, flat.T, check_finite=False).T.reshape(moves.shape)
        used_coef = standardised[..., : len(used)] / scale
        constants = standardised[..., len(used) :].sum(axis=-1)
        intercepts = constants / np.sqrt(len(self.X)) - used_coef @ centre
        if len(used) == self.X.shape[1]:
            return used_coef, intercepts
        coef = np.zeros((*moves.shape[:-1], self.X.shape[1]))
        coef[..., used] = used_coef
        return coef, intercepts


def _move(
    old: Array, new: Array, old_residuals: Array, new_residuals: Array
) -> tuple[Array, Array]:
    """The move for one output, and `Moves.remaining`. The rows have the shape (changes, k, d)."""
    if old.shape[1] > 1:
        touched = np.hstack([old, new])
        remaining = 1 - np.linalg.norm(old, 2, axis=(1, 2)) ** 2
        residuals = np.hstack([old_residuals, new_residuals])
        return low_rank_update(touched, touched, residuals), remaining
    old, new = old[:, 0], new[:, 0]
    new_factor, old_factor, remaining = rank_two_update(
        old, new, old, new, old_residuals[:, 0], new_residuals[:, 0]
    )
    with np.errstate(invalid="ignore"):
        return new_factor[:, None] * new - old_factor[:, None] * old, remaining

"""Edits of a multinomial design, and the Hessian that each one leaves before anything moves.

The first axis of every array counts the edits. Moves and gradients (edits, P) are in the whitened
coordinates of the whole sample, in which its own Hessian is the identity.
"""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import (
    EPS,
    dots,
    multiply_each,
    multiply_each_transposed,
    solve_each,
)
from stabexp.learners.solvers.multinomial import MultinomialPoint
from stabexp.learners.solvers.multinomial_moments import (
    Curvature,
    contrasts,
    log_softmax,
    pair_moments,
)

_LEAST_CONVEXITY = 1e-9


class _ByEdit:
    """A base for a dataclass whose fields, unless None, have one entry for each edit."""

    def __getitem__(self, which: Array) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]
        chosen = {name: value[which] for name, value in values.items() if value is not None}
        return replace(self, **chosen)  # type: ignore[type-var]


@dataclass(frozen=True)
class MultinomialEdits(_ByEdit):
    """The rows that leave come first, and have negative weights. Any new rows follow them."""

    leaving: Array  # (edits, k): their positions in the sample
    columns: Array  # (edits, D, touched rows)
    y: Array  # (edits, touched rows)
    weights: Array  # (edits, touched rows)
    penalty_ratio: Array | None = None  # (edits, D): the factor on the penalty's curvature
    origin: Array | None = None  # (edits, D): a point at which every score must stay 0

    @property
    def new_columns(self) -> Array:
        return self.columns[:, :, self.leaving.shape[1] :]

    def gradient(self, point: MultinomialPoint, h: Array) -> Array:
        """What the edits add to the gradient at the parameters h. Both are (edits, K, D)."""
        slopes = np.exp(log_softmax(h @ self.columns))
        slopes -= self.y[:, None] == np.arange(h.shape[1])[:, None]
        slopes *= self.weights[:, None]
        gradient = slopes @ self.columns.swapaxes(1, 2)
        if self.penalty_ratio is not None:
            gradient += ((self.penalty_ratio - 1) * point.design.penalty_curvature)[:, None] * h
        return np.asarray(gradient)


@dataclass(frozen=True)
class LowRankHessians(_ByEdit):
    """The Hessians I + Uᵀ·diag(signs)·U, which Woodbury's formula inverts."""

    factors: Array  # U, of the shape (edits, rank, P)
    signs: Array  # (edits, rank)
    core: Array  # (edits, rank, rank): the inverse of diag(signs) + U·Uᵀ
    convexity: Array  # a lower bound on each Hessian, or NaN if it may be singular

    @classmethod
    def after(cls, edits: MultinomialEdits, curvature: Curvature, probabilities: Array) -> Self:
        count, _, touched = edits.columns.shape
        classes = curvature.shape[0]
        # Var(s) is the sum over the classes of p_k·(s_k − mean)².
        by_row = probabilities.swapaxes(1, 2)
        roots = np.sqrt(np.abs(edits.weights)[..., None] * by_row)
        centring = roots[..., None] * (np.eye(classes) - by_row[:, :, None])
        factors = centring @ _score_gradients(curvature, edits.columns.swapaxes(1, 2))
        factors = factors.reshape(count, touched * classes, -1)
        products = factors @ factors.swapaxes(1, 2)

        # New rows only add curvature, so the bound counts the rows that leave.
        leaving = edits.leaving.shape[1] * classes
        signs = np.where(np.arange(touched * classes) < leaving, -1.0, 1.0)
        lost = products[:, :leaving, :leaving]
        convexity = 1 - np.sqrt(np.einsum("eab,eab->e", lost, lost))
        is_weak = convexity < 0.8
        convexity[is_weak] = 1 - np.linalg.eigvalsh(lost[is_weak])[:, -1]
        convexity = _trusted(convexity, curvature)
        products[np.isnan(convexity)] = 0
        core = np.linalg.inv(products + np.diag(signs))
        return cls(factors, np.tile(signs, (count, 1)), core, convexity)

    def solve(self, vectors: Array) -> Array:
        amounts = multiply_each(self.core, multiply_each(self.factors, vectors))
        return np.asarray(vectors - multiply_each_transposed(self.factors, amounts))

    def times(self, vectors: Array) -> Array:
        amounts = self.signs * multiply_each(self.factors, vectors)
        return np.asarray(vectors + multiply_each_transposed(self.factors, amounts))


@dataclass(frozen=True)
class DenseHessians(_ByEdit):
    """The same Hessians written out, for edits of so many rows that their rank is not low."""

    hessians: Array  # (edits, P, P)
    inverses: Array
    convexity: Array

    @classmethod
    def after(cls, edits: MultinomialEdits, curvature: Curvature, probabilities: Array) -> Self:
        axes = curvature.axes
        identity = np.eye(axes.shape[1])
        hessians = np.empty((len(probabilities), *identity.shape))
        for j, weights in enumerate(edits.weights):
            change = pair_moments(edits.columns[j], probabilities[j], weights * probabilities[j])
            hessians[j] = identity + axes.T @ change @ axes
        convexity = 1 - np.linalg.norm(hessians - identity, axis=(1, 2))
        is_weak = convexity < 0.5
        convexity[is_weak] = np.linalg.eigvalsh(hessians[is_weak])[:, 0]
        convexity = _trusted(convexity, curvature)
        hessians[np.isnan(convexity)] = identity
        return cls(hessians, np.linalg.inv(hessians), convexity)

    def solve(self, vectors: Array) -> Array:
        return multiply_each(self.inverses, vectors)

    def times(self, vectors: Array) -> Array:
        return multiply_each(self.hessians, vectors)


@dataclass(frozen=True)
class Constraints(_ByEdit):
    """Each edit's scores at its `origin` must be 0: normals·move + offsets = 0."""

    normals: Array  # (edits, K − 1, P)
    offsets: Array  # (edits, K − 1)
    solved_normals: Array  # the normals times the inverse Hessian

    def adjust(self, steps: Array, moves: Array) -> Array:
        """Turn free Newton steps from `moves` into those that end where the constraints hold."""
        violations = self.offsets + multiply_each(self.normals, moves + steps)
        amounts = solve_each(self.normals @ self.solved_normals.swapaxes(1, 2), violations)
        return np.asarray(steps - multiply_each_transposed(self.solved_normals, amounts))


@dataclass(frozen=True)
class EditedProblems(_ByEdit):
    """The edited objectives, each with the matrix B that its Newton steps use.

    B is the Hessian before any move, but for the change of the penalty and for rounding. The true
    Hessian there lies between `least`·B and `most`·B.
    """

    edits: MultinomialEdits
    hessians: LowRankHessians | DenseHessians
    constraints: Constraints | None
    least: Array
    most: Array
    spread: Array  # the largest spread that a move of length 1 can give a row's scores
    gradient_rounding: Array  # an allowance for the rounding of the edit's own gradient

    @classmethod
    def around(cls, point: MultinomialPoint, edits: MultinomialEdits, penalty_share: float) -> Self:
        """`penalty_share` is the penalty's largest share of the whole sample's Hessian."""
        curvature = point.curvature
        count, width, touched = edits.columns.shape
        probabilities = np.exp(log_softmax(point.h @ edits.columns))
        kind = LowRankHessians if has_low_rank(touched, width) else DenseHessians
        hessians = kind.after(edits, curvature, probabilities)

        spread = np.full(count, curvature.largest_spread)
        if edits.new_columns.size:
            new_spreads = curvature.spreads_of(edits.new_columns.swapaxes(0, 1).reshape(width, -1))
            spread = np.maximum(spread, new_spreads.reshape(count, -1).max(axis=1))

        # A heavy new row adds to the rounding, by as much as it adds to the Hessian.
        added = np.maximum(edits.weights, 0)[:, None] * np.square(edits.columns)
        added_rounding = 8 * EPS * added.sum(axis=2) @ curvature.sensitivity
        rounding = (curvature.rounding + added_rounding) / hessians.convexity
        least = 1 - rounding
        most = 1 + rounding
        if edits.penalty_ratio is not None:
            share = np.minimum(penalty_share / hessians.convexity, 1)  # of B, which includes it
            least += share * np.minimum(edits.penalty_ratio.min(axis=1) - 1, 0)
            most += share * np.maximum(edits.penalty_ratio.max(axis=1) - 1, 0)

        constraints = None
        if edits.origin is not None:
            basis = contrasts(len(point.h))
            normals = basis.T @ _score_gradients(curvature, edits.origin)
            solved = np.stack([hessians.solve(row) for row in normals.swapaxes(0, 1)], axis=1)
            constraints = Constraints(normals, edits.origin @ point.h.T @ basis, solved)
        row_sizes = np.sqrt(curvature.sensitivity) @ np.abs(edits.columns)
        gradient_rounding = 4 * EPS * dots(row_sizes, np.abs(edits.weights))
        return cls(edits, hessians, constraints, least, most, spread, gradient_rounding)

    def newton_steps(self, gradients: Array, moves: Array) -> tuple[Array, Array]:
        """The steps from `moves`, and their lengths in the norm of B."""
        steps = -self.hessians.solve(gradients)
        if self.constraints is None:
            return steps, np.sqrt(np.abs(dots(steps, gradients)))
        steps = self.constraints.adjust(steps, moves)
        return steps, np.sqrt(np.abs(dots(steps, self.hessians.times(steps))))


def has_low_rank(touched_rows: int, width: int) -> bool:
    """Whether Woodbury's formula is the cheaper way for edits that touch so many rows."""
    return touched_rows <= max(0.7 * width, 2)


def _score_gradients(curvature: Curvature, rows: Array) -> Array:
    """The gradients (..., K, P) of the scores of some rows (..., D) in the whitened coordinates."""
    classes, width = curvature.shape
    by_class = rows.reshape(-1, width) @ curvature.axes.reshape(classes, width, -1)
    return np.asarray(by_class.swapaxes(0, 1).reshape(*rows.shape[:-1], classes, -1))


def _trusted(convexity: Array, curvature: Curvature) -> Array:
    return np.where(convexity > max(_LEAST_CONVEXITY, 10 * curvature.rounding), convexity, np.nan)

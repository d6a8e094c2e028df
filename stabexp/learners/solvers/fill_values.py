"""Edits after which an imputer fills the missing cells with other values.

If the fill of column j changes by δ_j, the design changes by δ_j times the mask of that column's
missing cells. The model then equals one on the old design and the masks, in which mask j has the
coefficient δ_j·h_j. So one expansion in those extended columns serves every δ.

As in `whitened_neighbours.py`, the last axis counts the edits, and moves are whitened.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from stabexp._types import Array
from stabexp.learners.arrays import column_lengths, gram
from stabexp.learners.solvers.expansion import Remainder
from stabexp.learners.solvers.remainder_estimate import RemainderEstimate
from stabexp.learners.solvers.whitened import WhitenedProblem, Whitening


class MissingCells:
    """The filled cells of a design: masks[j] is 1 for the examples that lack feature columns[j]."""

    def __init__(self, point: WhitenedProblem, columns: Array, masks: Array) -> None:
        self.point = point
        self.columns = columns
        self.masks = masks
        self.coef = point.h[columns]
        self.coef_axes = point.axes[columns]  # from a move to the change of those coefficients
        # The gradient and the Hessian in the masks' coefficients, and between those and a move.
        self.mask_gradient = masks @ point.slopes
        self.mask_hessian = gram(masks, point.curvatures)
        self.cross_hessian = point.examples @ (masks * point.curvatures).T

    @cached_property
    def counts(self) -> Array:
        return np.asarray(self.masks.sum(axis=1))

    @cached_property
    def fills(self) -> Array:
        """The value that the design holds in the missing cells of each column."""
        return np.asarray(self.point.design.columns[self.columns, self.masks.argmax(axis=1)])

    @cached_property
    def mask_moves(self) -> Array:
        """For each mask, the whitened move in the extended design that raises its coefficient by 1.

        The first coordinates are those of the design itself.
        """
        cross = self.cross_hessian
        complement = self.mask_hessian + np.diag(self._mask_penalty) - cross.T @ cross
        return np.vstack([cross, np.linalg.cholesky(complement).T])

    @cached_property
    def remainder(self) -> Remainder:
        """That of the extended design. No penalty has a remainder, so the masks' does no harm."""
        point = self.point
        count = len(self.columns)
        design = replace(
            point.design,
            columns=np.vstack([point.design.columns, self.masks]),
            penalty_curvature=np.append(point.design.penalty_curvature, self._mask_penalty),
            inverse_penalty=None,
        )
        mask_axes = solve_triangular(self.mask_moves[-count:], np.eye(count))
        axes = np.block(
            [
                [point.axes, -point.axes @ self.cross_hessian @ mask_axes],
                [np.zeros((count, len(point.h))), mask_axes],
            ]
        )
        mask_diagonal = self.mask_hessian.diagonal() + self._mask_penalty
        diagonal = np.append(point.whitening.hessian_diagonal, mask_diagonal)
        whitening = Whitening(axes, diagonal, point.whitening.rounding)
        h = np.append(point.h, np.zeros(count))
        return Remainder(WhitenedProblem(design, h, point.scores, whitening))

    @cached_property
    def _mask_penalty(self) -> Array:
        """A mask may repeat another one or a column. This keeps the extended Hessian regular."""
        diagonal = self.mask_hessian.diagonal()
        return np.where(diagonal > 0, diagonal, 1.0)


@dataclass(frozen=True)
class FillChanges:
    """For each edit, what it adds to the fill of each column of `cells`: (columns, edits)."""

    cells: MissingCells
    deltas: Array

    def __getitem__(self, which: Array | slice) -> "FillChanges":
        return FillChanges(self.cells, self.deltas[:, which])

    def at_rows(self, positions: Array) -> Array:
        """How the rows at `positions` (rows, edits) change, in the shape (rows, columns, edits)."""
        return np.asarray(self.cells.masks[:, positions].swapaxes(0, 1) * self.deltas)

    @cached_property
    def added_length(self) -> Array:
        """The most that a whitened example grows."""
        return np.asarray(self._coef_lengths @ np.abs(self.deltas))

    @cached_property
    def convexity(self) -> Array:
        """A lower bound on the whole sample's Hessian with the new fills, before any move.

        At the old curvatures, the Hessian's square root changes by at most `root_change`. The new
        fills shift no score by more than `shift`, so no curvature falls by more than e to that.
        """
        cells = self.cells
        sizes = np.abs(self.deltas)
        root_change = (np.sqrt(cells.mask_hessian.diagonal()) * self._coef_lengths) @ sizes
        shift = 0.0 if cells.point.design.loss.is_quadratic else np.abs(cells.coef) @ sizes
        return np.asarray(np.maximum(1 - root_change, 0) ** 2 * np.exp(-shift))

    def gradient(self, moves: Array | None) -> Array:
        """What the new fills add to the whole sample's gradient, apart from the remainder."""
        cells = self.cells
        mask_coef = self._mask_coef(moves)
        of_masks = cells.mask_gradient[:, None] + cells.mask_hessian @ mask_coef
        if moves is not None:
            of_masks += cells.cross_hessian.T @ moves
        return np.asarray(cells.cross_hessian @ mask_coef + self._from_masks(of_masks))

    def extend(self, moves: Array | None) -> Array:
        """The moves in the extended design that give the same scores."""
        extended: Array = self.cells.mask_moves @ self._mask_coef(moves)
        if moves is not None:
            extended[: len(moves)] += moves
        return extended

    def restrict(self, gradient: Array) -> Array:
        """From a gradient in the extended design to that in the moves, by the chain rule."""
        of_masks = self.cells.mask_moves.T @ gradient
        return np.asarray(gradient[: len(self.cells.point.h)] + self._from_masks(of_masks))

    @cached_property
    def stretch(self) -> Array:
        """The most that `extend` lengthens a step, and `restrict` a gradient."""
        per_unit = column_lengths(self.cells.mask_moves) * self._coef_lengths
        return np.asarray(1 + per_unit @ np.abs(self.deltas))

    @property
    def _coef_lengths(self) -> Array:
        return column_lengths(self.cells.coef_axes.T)

    def _mask_coef(self, moves: Array | None) -> Array:
        coef = self.cells.coef[:, None]
        if moves is not None:
            coef = coef + self.cells.coef_axes @ moves
        return np.asarray(self.deltas * coef)

    def _from_masks(self, of_masks: Array) -> Array:
        return np.asarray(self.cells.coef_axes.T @ (self.deltas * of_masks))


class RefilledEstimate(RemainderEstimate):
    """The remainder under new fills. It is estimated in the extended design."""

    def __init__(self, fills: FillChanges, total_edits: int) -> None:
        shape = (len(fills.cells.mask_moves), fills.deltas.shape[1])
        super().__init__(fills.cells.remainder, shape, total_edits)
        self.fills = fills

    def keep(self, which: Array) -> None:
        super().keep(which)
        self.fills = self.fills[which]

    def at(self, moves: Array, length: Array, goal: Array | None) -> tuple[Array, Array]:
        stretch = self.fills.stretch
        extended = self.fills.extend(moves)
        extended_goal = None if goal is None else goal / stretch
        remainder, error = super().at(extended, column_lengths(extended), extended_goal)
        return self.fills.restrict(remainder), error * stretch

    def lipschitz(self, length: Array) -> Array:
        stretch = self.fills.stretch
        extended_length = column_lengths(self.fills.extend(None)) + stretch * length
        return np.asarray(stretch**2 * super().lipschitz(extended_length))

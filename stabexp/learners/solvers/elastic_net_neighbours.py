"""The elastic net's neighbours, by a primal-dual active-set method that runs on a whole batch.

Each neighbour starts with the sample's signs and takes a Newton step. A coefficient that changed
its sign then leaves. If none did, the columns that most break their KKT inequality enter. The step
is repeated until the signs stay. The certificate is that of `elastic_net_certificate`, with the
active columns as the set E. A neighbour that has a new tie, or that does not settle, gets an
infinite error, and so a refit.
"""

from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import EPS, column_lengths
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.elastic_net_certificate import proved_convexity
from stabexp.learners.solvers.elastic_net_design import MAX_SUPPORT, Design
from stabexp.learners.solvers.elastic_net_edits import DesignEdits, design_edits
from stabexp.learners.solvers.elastic_net_steps import (
    DAMPING,
    ActiveHessian,
    RowBorders,
    newton_steps,
)
from stabexp.learners.solvers.elastic_net_ties import Aliases

MAX_GRAM_COLUMNS = 2500  # with more columns, gradients come from the rows and not from ZᵀZ

# Correlated columns that enter together overshoot, and the signs then go round in circles. So only
# a few enter at once, and after the first steps only one.
_MOST_ENTERING = 4
_BOLD_STEPS = 30
_MOST_STEPS = 100


class _Iterate(NamedTuple):
    """Points after a step, and how they meet the KKT conditions. The last axis is the edits."""

    h: Array
    signs: Array  # those that the step assumed
    gradients: Array
    slopes: Array  # the gradient plus the penalty's slope, in the active columns
    slack: Array  # threshold − |gradient| in the inactive columns, and infinite in the others
    rounding: Array  # how far rounding can move one entry of `slopes` or `slack`
    move_lengths: Array  # the distances from the sample's solution
    inverse_norms: Array


class NeighbourSolver:
    """The neighbours of one certified solution h, in the coordinates of its design."""

    def __init__(self, design: Design, h: Array, aliases: Aliases | None) -> None:
        self.design = design
        self.h = h
        self.residuals = design.residuals(h)
        self.gradient = design.gradient(h, self.residuals)
        self.aliases = aliases
        self.signs = design.signs(h)
        if design.width <= MAX_GRAM_COLUMNS:
            design.keep_gram()
        self.hessian = ActiveHessian(design, np.flatnonzero(self.signs))

    def solve(self, row_edits: RowEdits, tolerance: float) -> tuple[Array, Array]:
        """The minimisers (columns, edits), and their certified errors.

        The steps end at the level of rounding, or at an error of `tolerance` times the move.
        """
        solutions = np.repeat(self.h[:, None], len(row_edits), axis=1)
        errors = np.full(len(row_edits), np.inf)
        edits = design_edits(self.design, self.h, self.residuals, self.gradient, row_edits)
        positions = np.flatnonzero(edits.is_valid)
        if not len(positions):
            return solutions, errors
        if len(positions) < len(row_edits):
            edits = edits[positions]
        borders = RowBorders.of(self.hessian, edits.rows, edits.signs)

        h = solutions[:, : len(positions)].copy()
        signs = np.repeat(self.signs[:, None], len(positions), axis=1)
        slopes = (edits.gradients + edits.thresholds * signs) * (signs != 0)
        # An edit that changes nothing, such as removing a row of weight 0, must not move the fit.
        slopes[:, np.abs(slopes).max(axis=0) <= edits.rounding] = 0
        for step in range(_MOST_STEPS):
            point = self._step(edits, borders, h, signs, slopes)
            h = point.h
            signs = self._next_signs(point, _MOST_ENTERING if step < _BOLD_STEPS else 1)
            is_settled = (signs == point.signs).all(axis=0)
            if is_settled.any():
                new_errors = self._errors(edits, point)
                is_close = new_errors <= tolerance * point.move_lengths
                is_settled &= is_close | (np.abs(point.slopes).max(axis=0) <= point.rounding)
                settled = np.flatnonzero(is_settled)
                solutions[:, positions[settled]] = np.take(h, settled, axis=1)
                errors[positions[settled]] = new_errors[settled]

            going = np.flatnonzero(~is_settled & self._can_go_on(point, signs))
            if not len(going):
                break
            gradients = point.gradients
            if len(going) < len(positions):
                positions = positions[going]
                edits = edits[going]
                borders = borders.of_edits(going)
                h, signs, gradients = (np.take(a, going, axis=1) for a in (h, signs, gradients))
            slopes = (gradients + edits.thresholds * signs) * (signs != 0)
        return solutions, errors

    def _step(
        self, edits: DesignEdits, borders: RowBorders, h: Array, signs: Array, slopes: Array
    ) -> _Iterate:
        """Take a Newton step, and compute the edited objective's own gradient where it ends."""
        design = self.design
        is_active = signs != 0
        h, inverse_norms = newton_steps(self.hessian, edits.rows, borders, h, is_active, slopes)

        moves = h - self.h[:, None]
        moved = np.flatnonzero(is_active.any(axis=1) | (self.signs != 0))
        gradients = design.gram_times(moved, moves[moved])
        gradients += edits.gradients
        score_changes = edits.signs[:, None] * np.einsum("rje,je->re", edits.rows, moves)
        gradients += np.einsum("rje,re->je", edits.rows, score_changes)
        if edits.ridge_changes is not None:
            gradients += (design.ridge[:, None] + edits.ridge_changes) * moves

        slopes = (gradients + edits.thresholds * signs) * is_active
        slack = edits.thresholds - np.abs(gradients)
        np.copyto(slack, np.inf, where=is_active)
        move_lengths = column_lengths(moves)
        counts = np.count_nonzero(is_active, axis=0) + len(self.hessian.support)
        rounding_per_move = edits.rounding_per_move + counts * EPS / 2 * edits.squared_lengths
        rounding = edits.rounding + rounding_per_move * np.abs(moves).sum(axis=0)
        return _Iterate(h, signs, gradients, slopes, slack, rounding, move_lengths, inverse_norms)

    def _next_signs(self, point: _Iterate, most_entering: int) -> Array:
        penalised = self.design.penalised
        signs = point.signs.copy()
        signs[penalised] *= point.h[penalised] * signs[penalised] > 0
        enters = point.slack < -point.rounding
        if self.aliases is not None:
            enters[self.aliases.columns] = False
        if not enters.any():
            return signs
        enters &= (signs == point.signs).all(axis=0)
        crowded = np.flatnonzero(enters.sum(axis=0) > most_entering)
        if len(crowded):
            slack = np.where(enters[:, crowded], point.slack[:, crowded], np.inf)
            limits = np.partition(slack, most_entering - 1, axis=0)[most_entering - 1]
            enters[:, crowded] = slack <= limits
        signs[enters] = -np.sign(point.gradients[enters])
        return signs

    def _can_go_on(self, point: _Iterate, signs: Array) -> Array:
        """Whether each edit took its step, and the next one's borders fit in memory."""
        can_go_on = np.isfinite(point.inverse_norms) & np.isfinite(point.rounding)
        if self.design.width > MAX_SUPPORT:
            is_changed = (signs != 0) != (self.signs != 0)[:, None]
            order = np.argsort(is_changed.sum(axis=0), kind="stable")
            needed = np.logical_or.accumulate(is_changed[:, order], axis=1).sum(axis=0)
            can_go_on[order[needed > MAX_SUPPORT]] = False
        return np.asarray(can_go_on)

    def _errors(self, edits: DesignEdits, point: _Iterate) -> Array:
        """The certified errors. They hold only where the coefficients have the assumed signs."""
        sizes = np.count_nonzero(point.signs, axis=0)
        involved = max(sizes.max(), len(self.hessian.support)) + len(edits.signs)
        hessian_rounding = self.design.hessian_rounding(involved) * edits.squared_lengths + DAMPING
        # The step used the sample's ridge, so the true Hessian is at least this share of its own.
        convexity = edits.ridge_shares * proved_convexity(point.inverse_norms, hessian_rounding)
        slope = column_lengths(point.slopes) + np.sqrt(sizes) * point.rounding
        fit_errors = slope / np.sqrt(convexity) + edits.residual_rounding
        errors = np.where(sizes > 0, fit_errors / np.sqrt(convexity), 0)
        margins = np.sqrt(edits.squared_lengths) * (fit_errors + edits.residual_rounding)
        margins += point.rounding
        has_slack = point.slack > margins
        if self.aliases is not None:
            has_slack[self.aliases.columns] |= self._stay_aliases(edits, point, errors)
        return np.where(has_slack.all(axis=0) & (convexity > 0), errors, np.inf)

    def _stay_aliases(self, edits: DesignEdits, point: _Iterate, errors: Array) -> Array:
        """Whether each of the sample's aliases is one in each neighbour, along the same edge."""
        aliases = self.aliases
        assert aliases is not None
        may_change_sign = (self.h != 0)[:, None] & ~(point.h * self.signs[:, None] > errors)
        squares = np.zeros((len(aliases.columns), len(errors)))
        for row in edits.rows[edits.signs > 0]:
            squares += np.square(aliases.edges @ row)
        stays = aliases.are_unseen(np.sqrt(squares)) & aliases.are_tied(edits.thresholds)
        return np.asarray(stays & ~aliases.rest_on(may_change_sign))

"""The minimisers of many edited multinomial samples, by Newton steps from the whole sample's.

A neighbour's gradient is that of the whole sample plus that of the edit, which is always exact.
The whole sample's comes from its Taylor expansion up to the quadratic term, with a bound on the
rest. Where that bound is too large, it comes from a pass over the data.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.learners.solvers.arrays import EPS, lengths
from stabexp.learners.solvers.multinomial import MultinomialPoint
from stabexp.learners.solvers.multinomial_edits import EditedProblems, MultinomialEdits
from stabexp.learners.solvers.multinomial_expansion import CubicForm, FourthMoments
from stabexp.learners.solvers.multinomial_moments import probability_changes
from stabexp.learners.solvers.whitened import certified_distance

_MAX_EXPANDED_STEPS = 4
_MAX_EXACT_STEPS = 40

# Given some moves and the positions of their edits, it returns the error that each may have.
AllowedError = Callable[[Array, Array], Array]


class Gradients(NamedTuple):
    """The whole sample's gradient after some moves."""

    values: Array  # (edits, P)
    errors: Array  # bounds on their errors, beyond the usual rounding
    spreads: Array  # bounds on the spread that each move gives any row of its edited sample


class MultinomialNeighbourSolver:
    """Solves batches of edits around one minimiser, and keeps what the batches share."""

    def __init__(self, point: MultinomialPoint) -> None:
        self.point = point
        self.curvature = point.curvature
        # Under a constraint the gradient is large, and the steps cancel it only up to rounding.
        cancelled = 8 * EPS * np.sqrt(self.curvature.condition) * point.gradient_norm
        self.gradient_rounding = point.gradient_rounding + cancelled

    def solve(
        self, edits: MultinomialEdits, allowed_error: AllowedError, total_edits: int, slack: float
    ) -> tuple[Array, Array]:
        """Each move and its certified error, which is infinite if the allowed one was not reached.

        These edits are among `total_edits`, which decides whether the expansion pays. The
        allowed error is multiplied by `slack` for a move that can then do without a pass.
        """
        point = self.point
        with np.errstate(all="ignore"):  # a neighbour that runs away ends up uncertified
            problems = EditedProblems.around(point, edits, self._penalty_share)
            unmoved = np.zeros((len(edits.y), len(point.gradient)))
            gradients = point.gradient + self._edit_gradients(edits, point.h[None])
            moves, _ = problems.newton_steps(gradients, unmoved)
            errors = np.full(len(moves), np.inf)
            is_solvable = (problems.least > 0) & np.isfinite(moves).all(axis=1)

            if CubicForm.pays(*self.curvature.shape, len(point.design.y), total_edits):
                is_near = problems.spread * lengths(moves) < 1
                active = np.flatnonzero(is_solvable & is_near)

                def with_slack(moves: Array, which: Array) -> Array:
                    return slack * allowed_error(moves, which)

                self._refine(problems, active, moves, errors, with_slack, expands=True)
            active = np.flatnonzero(is_solvable & np.isinf(errors))
            self._refine(problems, active, moves, errors, allowed_error, expands=False)
        return moves, errors

    def _refine(
        self,
        problems: EditedProblems,
        active: Array,
        all_moves: Array,
        all_errors: Array,
        allowed_error: AllowedError,
        *,
        expands: bool,
    ) -> None:
        """Step the `active` edits, in place, until each is certified or stops making progress."""
        if len(active) < len(all_moves):
            problems = problems[active]
        last_decrement = np.full(len(active), np.inf)
        for _ in range(_MAX_EXPANDED_STEPS if expands else _MAX_EXACT_STEPS):
            if not active.size:
                return
            moves = all_moves[active]
            changes = self.curvature.to_parameters(moves)
            if expands:
                whole = self._expanded_gradients(moves, problems.spread)
            else:
                whole = self._exact_gradients(changes, problems.edits)
            gradients = whole.values + self._edit_gradients(problems.edits, self.point.h + changes)
            steps, decrement = problems.newton_steps(gradients, moves)
            errors, floor = self._error_after(problems, whole, steps, decrement)

            is_converging = decrement < 0.9 * last_decrement
            goals = allowed_error(moves + steps, active) + 2 * floor
            is_done = np.isfinite(errors) & (errors <= goals)
            all_errors[active[is_done]] = errors[is_done]
            is_taken = is_done | is_converging
            all_moves[active[is_taken]] += steps[is_taken]

            can_reach_goal = whole.errors < 0.9 * goals * problems.hessians.convexity
            going_on = np.flatnonzero(~is_done & is_converging & can_reach_goal)
            last_decrement = decrement[going_on]
            if len(going_on) < len(active):
                active = active[going_on]
                problems = problems[going_on]

    def _error_after(
        self, problems: EditedProblems, whole: Gradients, steps: Array, decrement: Array
    ) -> tuple[Array, Array]:
        """The certified error after the steps, and the part of it that comes from rounding.

        Along a step, the Hessian lies between e^−spread·least·B and e^spread·most·B. The step
        would cancel the gradient if the Hessian were B, so only the difference is left.
        """
        to_whitened = 1 / np.sqrt(problems.hessians.convexity)  # from lengths in the norm of B
        growth = np.exp(whole.spreads + problems.spread * lengths(steps))
        convexity = problems.least / growth
        left_share = np.maximum(problems.most * growth - 1, 1 - convexity)
        rounding = self.gradient_rounding + problems.gradient_rounding
        gradient_errors = to_whitened * (whole.errors + rounding)
        gradient_norms = left_share * decrement + gradient_errors
        errors = certified_distance(gradient_norms, convexity, to_whitened * problems.spread)
        floor = to_whitened**2 * rounding / np.maximum(convexity, 0.1)
        return to_whitened * errors, floor

    def _edit_gradients(self, edits: MultinomialEdits, h: Array) -> Array:
        return self.curvature.whiten_gradients(edits.gradient(self.point, h))

    def _expanded_gradients(self, moves: Array, spread: Array) -> Gradients:
        """The Taylor expansion, whose rest is bounded by |D⁴f[s, s, s, v]| ≤ spread(s)²·σ(s)·σ(v).

        Here σ² is the variance Var, and the inequality of Cauchy and Schwarz bounds the sum.
        """
        length = lengths(moves)
        along_move, along_any = self._fourth_moments(moves)
        growth = np.exp(self.curvature.largest_spread * length)
        later_terms = growth * np.sqrt(along_move * along_any) / 6
        rounding = (self.curvature.rounding + self._quadratic_term.rounding * length) * length
        values = self.point.gradient + moves + self._quadratic_term(moves)
        return Gradients(values, later_terms + rounding, spread * length)

    def _exact_gradients(self, changes: Array, edits: MultinomialEdits) -> Gradients:
        """One pass over the data for each change of the parameters (edits, K, D)."""
        point = self.point
        count, classes, width = changes.shape
        gradients = point.design.penalty_curvature * changes
        spreads = np.zeros(count)
        for tile in probability_changes(
            point.design.columns, point.log_probabilities, point.probabilities, changes
        ):
            rows = self._weighted_rows[tile.examples]
            summed = tile.probability_changes.reshape(-1, len(rows)) @ rows
            gradients[tile.moves] += summed.reshape(-1, classes, width)

            # The rows that leave move most, but are no part of the edited Hessian.
            places = edits.leaving[tile.moves] - tile.examples.start
            is_in_tile = (places >= 0) & (places < len(rows))
            tile.spreads[is_in_tile.nonzero()[0], places[is_in_tile]] = 0
            spreads[tile.moves] = np.maximum(spreads[tile.moves], tile.spreads.max(axis=1))
        if edits.new_columns.size:
            spreads = np.maximum(spreads, np.ptp(changes @ edits.new_columns, axis=1).max(axis=1))
        values = point.gradient + self.curvature.whiten_gradients(gradients)
        return Gradients(values, np.zeros(count), spreads)

    @cached_property
    def _weighted_rows(self) -> Array:
        design = self.point.design
        return np.ascontiguousarray((design.columns * design.weights).T)

    @cached_property
    def _quadratic_term(self) -> CubicForm:
        """The loss's third derivative is the third central moment of the shifts."""
        return CubicForm(self.curvature, self.point.design.weights * self.point.probabilities / 2)

    @cached_property
    def _fourth_moments(self) -> FourthMoments:
        return FourthMoments(self.curvature)

    @cached_property
    def _penalty_share(self) -> float:
        """A bound on the share of the Hessian that comes from the penalty, in any direction."""
        return float(self.point.design.penalty_curvature @ self.curvature.sensitivity)

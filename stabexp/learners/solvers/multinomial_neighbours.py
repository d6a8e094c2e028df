"""The minimisers of many edited multinomial samples, by Newton steps from the whole sample's.

A neighbour's gradient is that of the whole sample plus that of the edit, which is always exact.
The whole sample's comes from its Taylor expansion up to the quadratic term, with a bound on the
rest, and from a pass over the few sensitive rows. Where that bound is too large, it comes from a
pass over all the rows.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import EPS, lengths
from stabexp.learners.solvers.multinomial import MultinomialPoint
from stabexp.learners.solvers.multinomial_edits import EditedProblems, MultinomialEdits
from stabexp.learners.solvers.multinomial_expansion import CubicForm, FourthMoments
from stabexp.learners.solvers.multinomial_moments import pair_moments
from stabexp.learners.solvers.multinomial_passes import Examples
from stabexp.learners.solvers.multinomial_secants import Secants
from stabexp.learners.solvers.whitened import certified_distance

_MAX_EXPANDED_STEPS = 4
_MAX_EXACT_STEPS = 80
_MAX_IDLE_STEPS = 10  # in a row, which do not shrink the gradient

# Given some moves and the positions of their edits, it returns the error that each may have.
AllowedError = Callable[[Array, Array], Array]


class Gradients(NamedTuple):
    """The whole sample's gradient after some moves."""

    values: Array  # (edits, P)
    errors: Array  # bounds on their errors, beyond the usual rounding
    spreads: Array  # bounds on the spread that each move gives any row that stays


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
                is_near = self.curvature.ordinary.largest_spread * lengths(moves) < 1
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
        if not active.size:
            return
        if len(active) < len(all_moves):
            problems = problems[active]
        secants = Secants()
        least_decrement = np.full(len(active), np.inf)
        idle_steps = np.zeros(len(active), int)
        for _ in range(_MAX_EXPANDED_STEPS if expands else _MAX_EXACT_STEPS):
            moves = all_moves[active]
            changes = self.curvature.to_parameters(moves)
            if expands:
                whole = self._expanded_gradients(moves, changes, problems.edits.leaving)
            else:
                whole = self._exact_gradients(changes, problems.edits.leaving)
            gradients = whole.values + self._edit_gradients(problems.edits, self.point.h + changes)
            steps, decrement = problems.newton_steps(gradients, moves)
            new_spreads = np.ptp(changes @ problems.edits.new_columns, axis=1)
            spreads = np.maximum(whole.spreads, new_spreads.max(axis=1, initial=0))
            errors, floor = self._error_after(problems, whole.errors, spreads, steps, decrement)

            goals = allowed_error(moves + steps, active) + 2 * floor
            is_done = np.isfinite(errors) & (errors <= goals)
            all_errors[active[is_done]] = errors[is_done]
            is_progress = decrement < 0.9 * least_decrement
            is_taken = is_done | is_progress
            all_moves[active[is_taken]] += steps[is_taken]
            least_decrement = np.where(is_progress, decrement, least_decrement)
            idle_steps = np.where(is_progress, 0, idle_steps + 1)

            can_reach_goal = whole.errors < 0.9 * goals * problems.hessians.convexity
            going_on = np.flatnonzero(~is_done & (idle_steps < _MAX_IDLE_STEPS) & can_reach_goal)
            if not going_on.size:
                return
            secants.record(moves, gradients)
            if len(going_on) < len(active):
                active = active[going_on]
                problems = problems[going_on]
                least_decrement = least_decrement[going_on]
                idle_steps = idle_steps[going_on]
                secants.keep(going_on)
            all_moves[active] = secants.next_moves(problems.newton_steps)

    def _error_after(
        self,
        problems: EditedProblems,
        gradient_errors: Array,
        spreads: Array,
        steps: Array,
        decrement: Array,
    ) -> tuple[Array, Array]:
        """The certified error after the steps, and the part of it that comes from rounding.

        Along a step, the Hessian lies between e^−spread·least·B and e^spread·most·B. The step
        would cancel the gradient if the Hessian were B, so only the difference is left. After a
        large spread, the error before the step plus the step's length is the smaller bound.
        """
        to_whitened = 1 / np.sqrt(problems.hessians.convexity)  # from lengths in the norm of B
        growth = np.exp(spreads + problems.spread * lengths(steps))
        convexity = problems.least / growth
        left_share = np.maximum(problems.most * growth - 1, 1 - convexity)
        rounding = self.gradient_rounding + problems.gradient_rounding
        unknown = to_whitened * (gradient_errors + rounding)
        spread = to_whitened * problems.spread
        errors = np.minimum(
            certified_distance(left_share * decrement + unknown, convexity, spread),
            certified_distance(decrement + unknown, convexity, spread) + decrement,
        )
        floor = to_whitened**2 * rounding / np.maximum(convexity, 0.1)
        return to_whitened * errors, floor

    def _edit_gradients(self, edits: MultinomialEdits, h: Array) -> Array:
        return self.curvature.whiten_gradients(edits.gradient(self.point, h))

    def _expanded_gradients(self, moves: Array, changes: Array, leaving: Array) -> Gradients:
        """The Taylor expansion, whose rest is bounded by |D⁴f[s, s, s, v]| ≤ spread(s)²·σ(s)·σ(v).

        Here σ² is the variance Var, and the inequality of Cauchy and Schwarz bounds the sum.
        """
        curvature = self.curvature
        length = lengths(moves)
        spreads = curvature.ordinary.largest_spread * length
        along_move, along_any = self._fourth_moments(moves)
        later_terms = np.exp(spreads) * np.sqrt(along_move * along_any) / 6
        rounding = (2 * curvature.rounding + self._quadratic_term.rounding * length) * length
        values = self.point.gradient + moves + self._quadratic_term(moves)
        if curvature.sensitive.size:
            exact, exact_spreads = self._sensitive_examples.gradient_changes(
                changes, curvature.weights, leaving
            )
            values += curvature.whiten_gradients(exact) - moves @ self._sensitive_hessian
            spreads = np.maximum(spreads, exact_spreads)
        return Gradients(values, later_terms + rounding, spreads)

    def _exact_gradients(self, changes: Array, leaving: Array) -> Gradients:
        """One pass over the data for each change of the parameters (edits, K, D)."""
        design = self.point.design
        gradients, spreads = self._examples.gradient_changes(changes, design.weights, leaving)
        gradients += design.penalty_curvature * changes
        values = self.point.gradient + self.curvature.whiten_gradients(gradients)
        return Gradients(values, np.zeros(len(changes)), spreads)

    @cached_property
    def _examples(self) -> Examples:
        return Examples(self.curvature.columns, self.point.log_probabilities)

    @cached_property
    def _sensitive_examples(self) -> Examples:
        curvature = self.curvature
        return Examples(curvature.columns, self.point.log_probabilities, curvature.sensitive)

    @cached_property
    def _sensitive_hessian(self) -> Array:
        """The part of the identity that comes from the sensitive rows."""
        examples = self._sensitive_examples
        scaled = examples.probabilities * np.sqrt(self.curvature.weights[examples.positions])
        axes = self.curvature.axes
        return np.asarray(axes.T @ pair_moments(examples.columns, scaled) @ axes)

    @cached_property
    def _quadratic_term(self) -> CubicForm:
        """The loss's third derivative is the third central moment of the shifts."""
        ordinary = self.curvature.ordinary
        return CubicForm(ordinary, ordinary.weights * ordinary.probabilities / 2)

    @cached_property
    def _fourth_moments(self) -> FourthMoments:
        return FourthMoments(self.curvature.ordinary)

    @cached_property
    def _penalty_share(self) -> float:
        """A bound on the share of the Hessian that comes from the penalty, in any direction."""
        return float(self.point.design.penalty_curvature @ self.curvature.sensitivity)

"""The minimisers of many edited samples, by Newton steps from the minimiser of the whole sample.

A neighbour's gradient has three parts: the edited rows, which are evaluated exactly; the linear
part of all the other rows, which is the move itself; and their Taylor remainder, which
`expansion.py` computes or bounds. So most steps need no pass over the data.

The last axis of every array counts the edits, and moves have the shape (d, edits).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import column_dots, column_lengths
from stabexp.learners.solvers.expansion import Remainder
from stabexp.learners.solvers.fill_values import FillChanges, RefilledEstimate
from stabexp.learners.solvers.remainder_estimate import RemainderEstimate
from stabexp.learners.solvers.whitened import InterceptTerm, WhitenedProblem, certified_distance

FEW_ROWS = 8  # for edits of up to so many rows, the Hessian is updated one row at a time
_MAX_STEPS = 30
_LEAST_CONVEXITY = 1e-9

# Given some moves and the positions of their edits, it returns the error that each may have.
AllowedError = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class WhitenedEdits:
    """Edits of a `Design`. New rows come first, and the rows that leave have negative weights."""

    rows: Array  # (touched rows, d, edits), in whitened coordinates
    scores: Array  # (touched rows, edits), at the whole sample's minimiser
    y: Array
    weights: Array
    penalty_change: Array | None = None  # (d, edits), added to the penalty's curvature
    intercept_direction: Array | None = None  # (d, edits): the penalised intercept is ⟨this, h⟩
    fills: FillChanges | None = None  # `rows` and `scores` already hold the new fills

    def __getitem__(self, which: Array) -> "WhitenedEdits":
        def chosen(values: Array | None) -> Array | None:
            return None if values is None else values[..., which]

        return WhitenedEdits(
            self.rows[..., which],
            self.scores[..., which],
            self.y[..., which],
            self.weights[..., which],
            chosen(self.penalty_change),
            chosen(self.intercept_direction),
            None if self.fills is None else self.fills[which],
        )


class NeighbourSolver:
    """Solves batches of edits around one minimiser, and keeps what the batches share."""

    def __init__(self, point: WhitenedProblem) -> None:
        self.point = point
        # No neighbour's gradient is known better than that of the whole sample.
        self.gradient_floor = 4 * point.gradient_rounding + 2 * point.gradient_norm

    @cached_property
    def remainder(self) -> Remainder:
        return Remainder(self.point)

    def solve(
        self, edits: WhitenedEdits, allowed_error: AllowedError, total_edits: int
    ) -> tuple[Array, Array]:
        """Each move and its certified error, which is infinite if the allowed one was not reached.

        These edits are among `total_edits`, which decides whether a tensor pays.
        """
        with np.errstate(all="ignore"):  # a neighbour that runs away ends up uncertified
            problems = EditedProblems(self.point, edits)
            moves = problems.newton_step(problems.gradient(None), None)
            estimate = self._estimate(edits, total_edits)
            return self._refine(problems, moves, allowed_error, estimate)

    def _estimate(self, edits: WhitenedEdits, total_edits: int) -> RemainderEstimate | None:
        if self.point.design.loss.is_quadratic:
            return None
        if edits.fills:
            return RefilledEstimate(edits.fills, total_edits)
        return RemainderEstimate(self.remainder, edits.rows.shape[1:], total_edits)

    def _refine(
        self,
        problems: "EditedProblems",
        moves: Array,
        allowed_error: AllowedError,
        estimate: RemainderEstimate | None,
    ) -> tuple[Array, Array]:
        """Take steps until each edit is certified, or has stopped making progress."""
        hessian_rounding = self.point.whitening.rounding
        all_moves = moves
        errors = np.full(moves.shape[1], np.inf)
        active = np.arange(len(errors))
        last_step_length = errors.copy()
        for step in range(_MAX_STEPS):
            length = column_lengths(moves)
            least_gradient = self.gradient_floor + 2 * hessian_rounding * length
            goal = allowed_error(moves, active) + least_gradient / np.abs(problems.convexity)

            gradient = problems.gradient(moves)
            gradient_error = hessian_rounding * length + self.gradient_floor / 2
            if estimate:
                gradient_goal = None if step == 0 else goal * problems.convexity_after(length)
                remainder, remainder_error = estimate.at(moves, length, gradient_goal)
                gradient = gradient + remainder
                gradient_error = gradient_error + remainder_error
            error = problems.error(gradient, gradient_error, moves, length)

            step_length = np.zeros(len(active))
            if estimate or not (error <= goal).all():
                # The point after the step is certified too, with the remainder from before it.
                before = moves
                moves = moves + problems.newton_step(gradient, moves)
                step_length = column_lengths(moves - before)
                length = length + step_length
                gradient = problems.gradient(moves)
                if estimate:
                    gradient += remainder
                    gradient_error = gradient_error + step_length * estimate.lipschitz(length)
                error_after = problems.error(gradient, gradient_error, moves, length)
                error = np.fmin(error + step_length, error_after)

            if len(active) == len(errors):
                all_moves = moves
            else:
                all_moves[:, active] = moves
            is_done = error <= goal
            errors[active[is_done]] = error[is_done]

            is_converging = (step_length < 0.8 * last_step_length) | (step < 2)
            going_on = np.flatnonzero(~is_done & is_converging & (problems.convexity > 0))
            if not going_on.size:
                break
            last_step_length = step_length[going_on]
            if len(going_on) < len(active):
                active = active[going_on]
                moves = moves[:, going_on]
                problems = EditedProblems(self.point, problems.edits[going_on])
                if estimate:
                    estimate.keep(going_on)
        return all_moves, errors


class EditedProblems:
    """The edited objectives, with the edited rows exact and all the others to second order.

    `convexity` is a lower bound on each one's Hessian before any move. It is −1 where the edit
    may make the Hessian singular.
    """

    def __init__(self, point: WhitenedProblem, edits: WhitenedEdits) -> None:
        self.point = point
        self.edits = edits
        curvatures = edits.weights * point.design.loss.curvature(edits.scores, edits.y)
        squared_lengths = np.einsum("rjk,rjk->rk", edits.rows, edits.rows)
        # A row that leaves takes at most its leverage away, and a new row only adds curvature.
        self.convexity = 1 + (np.minimum(curvatures, 0) * squared_lengths).sum(axis=0)
        self.score_shift: Array | float = 0.0
        if point.score_shift > 0:
            longest_example = point.score_shift + (edits.fills.added_length if edits.fills else 0)
            self.score_shift = np.maximum(np.sqrt(squared_lengths.max(axis=0)), longest_example)

        self.inverse_hessians: Array | None = None
        if len(edits.rows) <= FEW_ROWS:
            self._update_row_by_row(curvatures)
        else:
            self._invert_hessians(curvatures)

        if edits.penalty_change is not None:
            penalty_curvature = point.design.penalty_curvature
            divisor = np.where(penalty_curvature > 0, penalty_curvature, 1)
            relative = edits.penalty_change / divisor[:, None]
            self.convexity += np.minimum(relative, 0).min(axis=0) * point.penalty_share
        if edits.fills:
            self.convexity -= 1 - edits.fills.convexity
        self.convexity[~(self.convexity > _LEAST_CONVEXITY)] = -1.0

        if edits.intercept_direction is not None:
            self.intercept_direction = point.axes.T @ edits.intercept_direction
            self.intercept_value = point.h @ edits.intercept_direction

    def gradient(self, moves: Array | None) -> Array:
        """The gradient, without the remainder and any intercept term. None stands for no move."""
        point, edits = self.point, self.edits
        scores = edits.scores
        if moves is not None:
            scores = scores + column_dots(edits.rows, moves)
        slopes = edits.weights * point.design.loss.slope(scores, edits.y)
        gradient: Array = np.einsum("rk,rjk->jk", slopes, edits.rows)
        if moves is not None:
            gradient += moves
        if edits.penalty_change is not None:
            h = point.h[:, None]
            if moves is not None:
                h = h + point.axes @ moves
            gradient += point.axes.T @ (edits.penalty_change * h)
        if edits.fills:
            gradient += edits.fills.gradient(moves)
        # Without an intercept term to balance it, the whole sample's gradient is 0 up to rounding.
        if edits.intercept_direction is not None:
            gradient += point.gradient[:, None]
        return gradient

    def newton_step(self, gradient: Array, moves: Array | None) -> Array:
        step = -self._times_inverse_hessian(gradient)
        intercept_term = self._intercept_term(moves)
        if intercept_term is None:
            return step
        return intercept_term.adjust(step, self._times_inverse_hessian(intercept_term.direction))

    def error(self, gradient: Array, gradient_error: Array, moves: Array, length: Array) -> Array:
        """The certified distance to each minimiser from `moves`, of lengths up to `length`."""
        intercept_term = self._intercept_term(moves)
        if intercept_term is None:
            gradient_norm = column_lengths(gradient)
        else:
            step = intercept_term.adjust(-gradient, intercept_term.direction)
            gradient_norm = intercept_term.step_length(step)
        return certified_distance(
            gradient_norm + gradient_error, self.convexity_after(length), self.score_shift
        )

    def convexity_after(self, length: Array) -> Array:
        """A lower bound on each Hessian after a move of this length."""
        return np.asarray(self.convexity * np.exp(-self.score_shift * length))

    def _intercept_term(self, moves: Array | None) -> InterceptTerm | None:
        inverse_penalty = self.point.design.inverse_penalty
        if inverse_penalty is None:
            return None
        value = self.intercept_value
        if moves is not None:
            value = value + column_dots(self.intercept_direction, moves)
        return InterceptTerm(self.intercept_direction, value, inverse_penalty)

    def _update_row_by_row(self, curvatures: Array) -> None:
        """Sherman and Morrison's formula: the inverse is I − Σ factor·solved·solvedᵀ over rows."""
        self.solved_rows = self.edits.rows.copy()
        self.factors = curvatures.copy()
        for r, row in enumerate(self.edits.rows):
            if r:
                self.solved_rows[r] = self._times_inverse_hessian(row, rows_so_far=r)
            self.factors[r] /= 1 + curvatures[r] * column_dots(row, self.solved_rows[r])

    def _invert_hessians(self, curvatures: Array) -> None:
        """Form and invert each Hessian. Its smallest eigenvalue replaces a weak convexity bound."""
        identity = np.eye(self.edits.rows.shape[1])
        rows = self.edits.rows.transpose(2, 1, 0)
        hessians = identity + (rows * curvatures.T[:, None]) @ rows.swapaxes(1, 2)
        is_weak = ~(self.convexity > 0.5)
        self.convexity[is_weak] = np.linalg.eigvalsh(hessians[is_weak])[:, 0]
        hessians[self.convexity < _LEAST_CONVEXITY] = identity
        self.inverse_hessians = np.linalg.inv(hessians).transpose(1, 2, 0)

    def _times_inverse_hessian(self, vectors: Array, rows_so_far: int | None = None) -> Array:
        if self.inverse_hessians is not None:
            return column_dots(self.inverse_hessians, vectors)
        solved_rows = self.solved_rows[:rows_so_far]
        amounts = self.factors[:rows_so_far] * column_dots(solved_rows, vectors)
        return np.asarray(vectors - np.einsum("rk,rjk->jk", amounts, solved_rows))

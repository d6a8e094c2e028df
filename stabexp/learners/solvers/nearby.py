"""The minimisers of many changed problems, from the basin of one, with certified errors."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from stabexp._types import Array
from stabexp.learners.solvers.basin import Basin, certified, inner, sizes, tied, tied_size
from stabexp.learners.solvers.expansion import Remainder

_FEW_ROWS = 8  # up to here the Hessian is updated a row at a time
Allowed = Callable[[Array, Array], Array]  # the error that will do, given moves and their numbers


@dataclass(frozen=True)
class Edits:
    """Changes to the sum. The last axis counts them, and the first counts the rows of each.

    `rows` are in the basin's coordinates. Those that enter come first, and those that leave have
    negative `weights`. `penalty` is added to the penalty, and `tie` stands in for the last axis.
    """

    rows: Array
    scores: Array
    y: Array
    weights: Array
    penalty: Array | None = None
    tie: Array | None = None


class Nearby:
    def __init__(self, basin: Basin) -> None:
        self.basin = basin
        self.floor = 4 * basin.rounding + 2 * basin.defect  # no neighbour is known better

    @cached_property
    def remainder(self) -> Remainder:
        return Remainder(self.basin)

    def solve(self, edits: Edits, allowed: Allowed, in_all: int) -> tuple[Array, Array]:
        """Each move, and how far it can be from the true one; infinite where that is too far.

        These are some of `in_all` edits, which decides whether a tensor pays.
        """
        with np.errstate(all="ignore"):  # a neighbour that runs away ends up uncertified
            local = _Local(self.basin, edits)
            moves = local.step(local.gradient(None), None)
            if self.basin.bends is None:
                return self._iterate(local, moves, allowed, None)
            return self._iterate(local, moves, allowed, _Higher(self.remainder, moves, in_all))

    def _iterate(
        self, local: "_Local", moves: Array, allowed: Allowed, higher: "_Higher | None"
    ) -> tuple[Array, Array]:
        found, errors = moves, np.full(moves.shape[1], np.inf)
        live, last = np.arange(len(errors)), errors.copy()
        for turn in range(30):
            size = sizes(moves)
            least = (self.floor + 2 * self.basin.slack * size) / np.abs(local.convexity)
            goal = allowed(moves, live) + least
            gradient = local.gradient(moves)
            doubt, anchor = self.basin.slack * size + self.floor / 2, moves
            if higher:
                term, unsure = higher.at(moves, size, goal * local.convexity, turn)
                gradient, doubt = gradient + term, doubt + unsure
            error = local.error(gradient, moves, size, doubt)
            if higher or not (error <= goal).all():
                moves = moves + local.step(gradient, moves)
                drift, gradient = sizes(moves - anchor), local.gradient(moves)
                if higher:
                    gradient += term
                    doubt = doubt + drift * higher.remainder.slope(size + drift)
                error = np.fmin(error + drift, local.error(gradient, moves, size + drift, doubt))
            done = error <= goal
            if len(live) == len(errors):
                found = moves
            else:
                found[:, live] = moves
            errors[live[done]] = error[done]
            progress = sizes(moves - anchor)
            going = np.flatnonzero(
                ~done & ((progress < 0.8 * last) | (turn < 2)) & (local.convexity > 0)
            )
            if not going.size:
                break
            last = progress[going]
            if len(going) < len(live):
                live, moves, local = live[going], moves[:, going], local.of(going)
                if higher:
                    higher.keep(going)
        return found, errors


class _Higher:
    """The remainder at the moves: its quadratic term each time, and the rest only when needed."""

    def __init__(self, remainder: Remainder, moves: Array, in_all: int) -> None:
        self.remainder, self.in_all = remainder, in_all
        # The rest, the move at which it was computed, and its error there.
        self.rest, self.anchor, self.error = 0 * moves, 0 * moves, np.zeros(moves.shape[1])

    def keep(self, which: Array) -> None:
        self.rest, self.anchor, self.error = (
            self.rest[:, which],
            self.anchor[:, which],
            self.error[which],
        )

    def at(self, moves: Array, size: Array, goal: Array, turn: int) -> tuple[Array, Array]:
        remainder = self.remainder
        term, known = remainder.quadratic(moves, self.in_all), remainder.after(2, size)
        rounding = remainder.quadratic.rounding * np.sqrt(remainder.moment) * size**2 / 2
        if not turn:  # the first moves are too rough to spend a pass over the data on
            return term, known + rounding
        drift = sizes(moves - self.anchor)
        aged = self.error + drift * remainder.slope(size + drift, beyond_quadratic=True)
        doubt = np.where(self.anchor.any(axis=0), aged, known) + rounding
        left = ~(doubt <= 0.8 * goal)
        for degree in (3, 4, None):
            error = remainder.after(degree, size) + 2 * rounding if degree else 0 * size
            which = np.flatnonzero(left & (error <= 0.6 * goal) if degree else left)
            if which.size:
                at = moves[:, which]
                self.rest[:, which] = (
                    remainder.polynomial(at, degree)
                    if degree
                    else remainder.whole(at) - term[:, which]
                )
                self.anchor[:, which], self.error[which] = at, (error + rounding)[which]
                doubt[which], left[which] = error[which], False
        return term + self.rest, doubt


class _Local:
    """The changed problems, with the changed rows exact and the others to second order."""

    def __init__(self, basin: Basin, edits: Edits) -> None:
        self.basin, self.edits, problem = basin, edits, basin.problem
        rows, stiffness = edits.rows, edits.weights * problem.loss.curvature(edits.scores, edits.y)
        squares = np.einsum("rjk,rjk->rk", rows, rows)
        self.convexity = 1 + (np.minimum(stiffness, 0) * squares).sum(axis=0)
        self.reach = np.maximum(np.sqrt(squares.max(axis=0)), basin.reach) * (basin.reach > 0)
        self.inverse: Array | None = None
        if len(rows) <= _FEW_ROWS:  # Sherman and Morrison's formula, once for each row
            self.solved, self.factors = rows.copy(), stiffness.copy()
            for r, row in enumerate(rows):
                if r:
                    self.solved[r] = self._solve(row, r)
                self.factors[r] /= 1 + stiffness[r] * inner(row, self.solved[r])
        else:
            across = rows.transpose(2, 1, 0)
            hessian = np.eye(rows.shape[1]) + (across * stiffness.T[:, None]) @ across.swapaxes(
                1, 2
            )
            weak = ~(self.convexity > 0.5)
            self.convexity[weak] = np.linalg.eigvalsh(hessian[weak])[:, 0]
            hessian[self.convexity < 1e-9] = np.eye(rows.shape[1])
            self.inverse = np.linalg.inv(hessian).transpose(1, 2, 0)
        if edits.penalty is not None:
            scale = np.where(problem.penalty > 0, problem.penalty, 1)[:, None]
            self.convexity += np.minimum(edits.penalty / scale, 0).min(axis=0) * basin.penalty_share
        self.convexity[~(self.convexity > 1e-9)] = -1.0
        if edits.tie is not None:
            self.along, self.tied_at = basin.axes.T @ edits.tie, basin.h @ edits.tie

    def of(self, which: Array) -> "_Local":
        given = (getattr(self.edits, each.name) for each in fields(self.edits))
        return _Local(self.basin, Edits(*(v if v is None else v[..., which] for v in given)))  # type: ignore[arg-type]

    def _solve(self, vectors: Array, upto: int | None = None) -> Array:
        if self.inverse is not None:
            return inner(self.inverse, vectors)
        solved, factors = self.solved[:upto], self.factors[:upto]
        return np.asarray(
            vectors - np.einsum("rk,rjk->jk", factors * inner(solved, vectors), solved)
        )

    def gradient(self, moves: Array | None) -> Array:
        """Without the remainder and any tie. None stands for no move."""
        basin, edits = self.basin, self.edits
        scores = edits.scores if moves is None else edits.scores + inner(edits.rows, moves)
        slopes = edits.weights * basin.problem.loss.slope(scores, edits.y)
        found: Array = np.einsum("rk,rjk->jk", slopes, edits.rows)
        if moves is not None:
            found += moves
        if edits.penalty is not None:
            h = basin.h[:, None] + (0 if moves is None else basin.axes @ moves)
            found += basin.axes.T @ (edits.penalty * h)
        if edits.tie is not None:  # otherwise it is 0 but for the basin's defect
            found += basin.gradient[:, None]
        return found

    def _tie(self, moves: Array | None) -> tuple[Array, Array, float]:
        value = self.tied_at + (0 if moves is None else inner(self.along, moves))
        return self.along, value, self.basin.problem.give or 0.0

    def step(self, gradient: Array, moves: Array | None) -> Array:
        step = -self._solve(gradient)
        return (
            step
            if self.edits.tie is None
            else tied(step, self._solve(self.along), *self._tie(moves))
        )

    def error(self, gradient: Array, moves: Array, size: Array, doubt: Array) -> Array:
        if self.edits.tie is None:
            length = sizes(gradient)
        else:
            along, value, give = self._tie(moves)
            length = tied_size(tied(-gradient, along, along, value, give), along, give)
        return certified(length + doubt, self.convexity * np.exp(-self.reach * size), self.reach)

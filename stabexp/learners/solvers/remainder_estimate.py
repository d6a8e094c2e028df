"""How much of the Taylor remainder of `expansion.py` is computed for each of many moves."""

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import column_lengths
from stabexp.learners.solvers.expansion import Remainder


class RemainderEstimate:
    """The Taylor remainder at a batch of moves, as accurately as each needs it.

    The quadratic term is computed at every step. The later terms cost a pass over the data, so
    they are first only bounded, and once computed are kept while the move stays near.
    """

    def __init__(self, remainder: Remainder, shape: tuple[int, ...], total_edits: int) -> None:
        self.remainder = remainder
        self.total_edits = total_edits
        self.edits_per_move = total_edits / shape[1]  # for how many each move here stands
        self.later_terms = np.zeros(shape)
        self.computed_at = np.zeros(shape)  # the moves at which `later_terms` were computed
        self.later_error = np.zeros(shape[1])  # their error at those moves

    def keep(self, which: Array) -> None:
        self.later_terms = self.later_terms[:, which]
        self.computed_at = self.computed_at[:, which]
        self.later_error = self.later_error[which]

    def at(self, moves: Array, length: Array, goal: Array | None) -> tuple[Array, Array]:
        """The remainder and a bound on its error, which is made smaller than any `goal`.

        The first moves are too rough to spend a pass over the data on, so they come with no goal.
        """
        remainder = self.remainder
        quadratic = remainder.quadratic(moves, self.total_edits)
        rounding = remainder.quadratic_rounding(length)
        without_later_terms = remainder.bound_beyond(2, length)
        if goal is None:
            return quadratic, without_later_terms + rounding

        if not (without_later_terms + rounding <= 0.8 * goal).all():
            sharper = remainder.sharper_bound(2, moves, length)
            without_later_terms = np.fmin(without_later_terms, sharper)

        drift = column_lengths(moves - self.computed_at)
        aged = self.later_error + drift * remainder.lipschitz_beyond_quadratic(length + drift)
        errors = np.where(self.computed_at.any(axis=0), aged, without_later_terms) + rounding
        needs_more = ~(errors <= 0.8 * goal)

        def store(which: Array, later_terms: Array, error: Array) -> None:
            self.later_terms[:, which] = later_terms
            self.computed_at[:, which] = moves[:, which]
            self.later_error[which] = error + rounding[which]
            errors[which] = error
            needs_more[which] = False

        for degree in (3, 4):
            error = remainder.bound_beyond(degree, length)
            if degree == 3 and needs_more.any():
                error = np.fmin(error, remainder.sharper_bound(3, moves, length))
            error = error + rounding + remainder.later_rounding(length)
            which = np.flatnonzero(needs_more & (error <= 0.6 * goal))
            if which.size:
                total_moves = len(which) * self.edits_per_move
                later_terms = remainder.higher_terms(moves[:, which], degree, total_moves)
                store(which, later_terms, error[which])
        which = np.flatnonzero(needs_more)
        if which.size:
            exact = remainder.exact(moves[:, which])
            store(which, exact - quadratic[:, which], np.zeros(len(which)))
        return quadratic + self.later_terms, errors

    def lipschitz(self, length: Array) -> Array:
        """How fast the remainder can change, among moves up to this length."""
        return self.remainder.lipschitz(length)

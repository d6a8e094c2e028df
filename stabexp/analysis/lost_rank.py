"""What an unpenalised linear model leaves undetermined once some rows are gone.

Such a fit is no failure: it counts with the learner's own choice among its many solutions. But the
coefficients and predictions that depend on that choice say nothing about the data.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters import recognition
from stabexp.adapters.learner import Learner
from stabexp.data import rows
from stabexp.data.changes import Changes, Replacements
from stabexp.engine.given_sample import GivenRecords
from stabexp.errors import LostRankCaution, Unsupported
from stabexp.learners.columns import Columns, scores_along
from stabexp.learners.least_squares_updates import LeastSquaresUpdates
from stabexp.learners.solvers.whitened_solution import MAX_FEATURES


def without_lost_rank(warning_counts: Mapping[str, int]) -> dict[str, int]:
    """The fits' warnings without the general one on rank, for a caller that says more."""
    return {
        message: count
        for message, count in warning_counts.items()
        if not message.startswith(LostRankCaution.__name__)
    }


@dataclass(frozen=True)
class LostRank:
    """The changes and the resamples of one given sample that take rank with them."""

    # For each such change, by its position: the directions (d + 1, m) of the parameters in which
    # the learner's coefficients are then arbitrary.
    directions: dict[int, Array] = field(default_factory=dict)
    in_resamples: dict[int, Array] = field(default_factory=dict)  # the same, by their numbers
    # The positions of the points whose prediction some resample leaves undetermined.
    points: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.directions or self.in_resamples)

    @classmethod
    def of(cls, records: GivenRecords) -> "LostRank":
        job = records.job
        was_warned = any(counts != without_lost_rank(counts) for counts in records.warnings)
        if job.learner.is_exact and not was_warned:  # our own solvers warn of every loss
            return cls()
        check = RankCheck.of(job.learner, job.X)
        if check is None:
            return cls()
        directions = check.in_changes(job.changes)
        if not job.ranked or not records.resamples:
            return cls(directions)

        points = rows.dense(job.ranked.points)
        is_undetermined = np.zeros(len(points), dtype=bool)
        in_resamples = {}
        for number in range(len(records.resamples)):
            lost = check.in_resample(job.draw_resample(number).at[0])
            if lost.size:
                in_resamples[number] = check.with_shared_effects(lost)
                is_undetermined |= scores_along(points, lost).any(axis=1)
        return cls(directions, in_resamples, tuple(np.flatnonzero(is_undetermined)))


class RankCheck:
    """Finds the changes to one sample that take rank from the learner's design."""

    def __init__(self, X: Array, weights: Array | None, has_intercept: bool, drops: bool) -> None:
        self.counts = np.ones(len(X), dtype=bool) if weights is None else weights > 0
        self.position_among_counted = np.cumsum(self.counts) - 1
        self.X = X
        counted = X[self.counts]
        self.columns = Columns(counted, has_intercept)
        self.updates = LeastSquaresUpdates(counted, np.empty((len(counted), 0)), self.columns)
        self.drops_aliased = drops

    @classmethod
    def of(cls, learner: Learner, X: Features) -> "RankCheck | None":
        """None unless the learner is linear and unpenalised. Only such a one can lose rank."""
        objective = recognition.stated_objective(learner.estimator, X.shape[-1])
        if isinstance(objective, Unsupported) or objective.is_penalised:
            return None
        if not rows.is_finite(X) or (X.shape[1] > MAX_FEATURES and not learner.is_exact):
            return None
        drops_aliased = recognition.drops_aliased_columns(learner.estimator)
        return cls(rows.dense(X), learner.weights, objective.has_offset, drops_aliased)

    def in_changes(self, changes: Changes) -> dict[int, Array]:
        """For each change that takes rank, the directions in which coefficients are arbitrary."""
        lost = {}
        for positions, batch in changes.by_size():
            for j in self._suspects(batch.at):
                directions = self.lost_directions(batch.at[j])
                if isinstance(batch, Replacements):
                    directions = self._not_restored(directions, batch[[j]])
                if directions.size:
                    lost[int(positions[j])] = self.with_shared_effects(directions)
        return lost

    def in_resample(self, drawn: Array) -> Array:
        """The directions that the rows at the positions `drawn` leave undetermined."""
        is_absent = np.bincount(drawn, minlength=len(self.X)) == 0
        return self.lost_directions(np.flatnonzero(is_absent))

    def lost_directions(self, removed: Array) -> Array:
        """The directions (d + 1, m) of the parameters that only the `removed` rows determine."""
        removed = self.position_among_counted[removed[self.counts[removed]]]
        if not removed.size or not self.columns.rank:
            return np.zeros((self.X.shape[1] + 1, 0))
        if removed.size == np.count_nonzero(self.counts):
            return np.eye(self.X.shape[1] + 1)
        return self.updates.lost_directions(removed)

    @property
    def arbitrary(self) -> Array:
        """The directions in which the learner's coefficients are arbitrary on the whole sample.

        Leaving an aliased column out defines the others, unless there are simply too few rows.
        """
        has_spare_row = np.count_nonzero(self.counts) > self.columns.rank
        if not len(self.columns.aliased) or (self.drops_aliased and has_spare_row):
            return np.zeros((self.X.shape[1] + 1, 0))
        return self._aliased_direction

    def with_shared_effects(self, directions: Array) -> Array:
        """The directions in which the learner's own coefficients are arbitrary.

        The minimum norm shares an effect out among aliased columns, and so also its arbitrariness.
        """
        aliased = self._aliased_direction
        if self.drops_aliased or not (aliased[:-1] * directions[:-1]).any():
            return directions
        return np.hstack([directions, aliased])

    @cached_property
    def _aliased_direction(self) -> Array:
        """One direction (d + 1, 1) that involves every term of the aliased columns."""
        directions = self.columns.lost_since(
            np.setdiff1d(self.columns.unused, self.columns.aliased)
        )
        return np.asarray(np.abs(directions).sum(axis=1, keepdims=True))

    def _suspects(self, at: Array) -> list[int]:
        """The changes among `at` (changes, k) whose rows have enough leverage to take rank."""
        leverages = np.zeros(len(self.X))
        leverages[self.counts] = self.updates.row_leverages
        return [int(j) for j in np.flatnonzero(leverages[at].sum(axis=1) > 0.999)]

    def _not_restored(self, directions: Array, replacement: Replacements) -> Array:
        """One row takes one direction with it, which the new row may bring back."""
        # With weights, the new rows are picked from the sample itself.
        has_weight = self.counts.all() or self.counts[replacement.picks].all()
        X_new, _ = replacement.incoming()
        if has_weight and scores_along(rows.dense(X_new), directions).any():
            return directions[:, :0]
        return directions

"""The search for few rows whose removal changes the sign or the significance of a coefficient.

The search is greedy: it removes the row that brings the goal nearest, fits again, and repeats. A
smaller set than the one it finds may also reach the goal.

Rows are always removed in groups here. Without groups, each row is a group of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters.fits import Fits
from stabexp.adapters.learner import Learner
from stabexp.adapters.sandwich import Sandwich
from stabexp.adapters.sandwich_updates import ErrorUpdates
from stabexp.data import rows
from stabexp.data.groups import Groups
from stabexp.engine.fitted import FittedSample, fit_sample
from stabexp.engine.flip_goals import Reading, Target
from stabexp.engine.seeds import fit_seed
from stabexp.errors import RunError
from stabexp.execution.guard import Failure
from stabexp.norms.affine import CoefficientSpace

CONFIRMING_SEEDS = 5  # a random learner's flip counts only if it holds for this many seeds

# A solver that stops short of the minimiser may need this many more removals to show the flip.
_EXTRA_REMOVALS = 2

# Most steps try only a shortlist of the groups. It holds as many as the adapter's cost formula
# allows in `_SECONDS_PER_STEP`, and at least `_SHORTEST_SHORTLIST`.
_SECONDS_PER_STEP = 0.05
_SHORTEST_SHORTLIST = 16
_FEW_GROUPS = 4 * _SHORTEST_SHORTLIST  # up to this many, every step tries them all

_MANY_GROUPS = 5000  # beyond this many, a step that is far from the flip removes several

# The standard error is updated closely for so many of the most promising groups, and for so many
# with the highest leverage. For the others it is updated to first order.
_CLOSELY_UPDATED = 24


class Step(NamedTuple):
    """One removal, and the coefficient after it. That is NaN until the last of a batch."""

    group: int
    reading: Reading


@dataclass(frozen=True)
class FlipOutcome:
    is_found: bool
    before: Reading  # on all rows
    steps: tuple[Step, ...]  # the removals up to the end of the search
    noise: float  # how far the seed alone moves the coefficient
    is_confirmed: bool = True  # the learner's own solver shows the flip, not only the minimiser
    failures: tuple[str, ...] = ()  # why each refit that failed did so
    barred: tuple[int, ...] = ()  # the groups that stayed in, since the term depends on them

    @property
    def after(self) -> Reading:
        """The coefficient in the last fit that worked."""
        fitted = [step.reading for step in self.steps if not np.isnan(step.reading.estimate)]
        return fitted[-1] if fitted else self.before


class _State(NamedTuple):
    """The fit on the groups that are still present."""

    sample: FittedSample
    reading: Reading
    sandwich: Sandwich | None


@dataclass
class _Progress:
    """The state of a search. The arrays have one entry for each group."""

    target: Target
    present: Array  # False once the group is removed
    gains: Array  # how much nearer its removal, when last tried, brought the goal
    steps: list[Step] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    barred: list[int] = field(default_factory=list)
    next_full_scan: int = 0  # the number of removals at which every group is tried again

    def best_first(self, groups: Array) -> Array:
        return groups[np.argsort(-self.gains[groups], kind="stable")]

    def without(self, groups: list[int] | Array) -> Array:
        """Which groups would be present after these further removals."""
        present = self.present.copy()
        present[groups] = False
        return present

    def remove(self, groups: list[int], reading: Reading) -> None:
        self.steps += [Step(group, Reading()) for group in groups[:-1]]
        self.steps.append(Step(groups[-1], reading))
        self.present[groups] = False


@dataclass
class FlipSearch:
    """The search for one coefficient."""

    # Gives the learner for a sample of n rows, whose neighbours lack the given numbers of rows.
    learner_for: Callable[[int, set[int]], Learner]
    X: Features
    y: Array
    groups: Groups
    clusters: Groups | None  # for the standard errors
    space: CoefficientSpace
    read_coefficient: Callable[[Array], Array]  # from points of the `space`, one value for each
    # For a fit, what the coefficient's standard error follows from; None if it has none.
    read_sandwich: Callable[[FittedSample], Sandwich | None]
    rounding: float  # a coefficient up to this size is 0, and has no sign
    # Whether the other rows still determine the coefficient once these rows are removed.
    is_determined_without: Callable[[Array], bool]
    seed: int

    def run(self, goal: str, level: float) -> FlipOutcome:
        count = len(self.groups.names)
        everything = np.ones(count, dtype=bool)
        state = self._fit(everything)
        if isinstance(state, Failure):
            raise RunError(f"The fit on all rows failed ({state.message}). Check the learner.")
        progress = _Progress(Target.of(goal, level, state.reading), everything, np.zeros(count))
        noise = 0.0
        if state.sample.learner.can_vary:
            noise = float(np.ptp([reading.estimate for reading in self._confirming(progress)]))
        start = FlipOutcome(is_found=False, before=state.reading, steps=(), noise=noise)
        if abs(state.reading.estimate) <= self.rounding:
            return start
        outcome = self._remove_until_flip(state, progress, start)
        return replace(outcome, failures=tuple(progress.failures), barred=tuple(progress.barred))

    def _remove_until_flip(
        self, state: _State, progress: _Progress, start: FlipOutcome
    ) -> FlipOutcome:
        target = progress.target
        is_deterministic = not state.sample.learner.can_vary
        unconfirmed: FlipOutcome | None = None  # the first flip that the user's refit did not show
        while next_groups := self._next_removals(state, progress):
            following = self._fit(progress.without(next_groups))
            if isinstance(following, Failure):
                progress.failures.append(following.message)
                progress.remove(next_groups, Reading())
                return replace(start, steps=tuple(progress.steps))
            if target.needs_errors and np.isnan(following.reading.std_error):
                progress.barred.append(next_groups[0])
                continue
            state = following
            progress.remove(next_groups, state.reading)
            if not target.is_reached(state.reading, self.rounding):
                continue

            flip = replace(start, is_found=True, steps=tuple(progress.steps))
            confirming = self._confirming(progress)
            if all(target.is_reached(reading, self.rounding) for reading in confirming):
                return flip
            if unconfirmed is None:
                unconfirmed = replace(flip, is_confirmed=False)
            if is_deterministic and len(flip.steps) > len(unconfirmed.steps) + _EXTRA_REMOVALS:
                break
        if unconfirmed is not None and is_deterministic:
            return unconfirmed
        return replace(start, steps=tuple(progress.steps))

    def _next_removals(self, state: _State, progress: _Progress) -> list[int]:
        """The groups to remove next. There are none if no removal helps, or too few are left."""
        has_lost_half = 2 * len(state.sample.y) <= len(self.y)
        if has_lost_half or progress.present.sum() < 2:
            return []
        candidates = self._candidates(state.sample, progress)
        if not candidates.size:
            return []
        distance_to_flip = progress.target.distance(*state.reading)
        gains = distance_to_flip - self._distances_without(state, progress, candidates)
        progress.gains[candidates] = np.where(np.isnan(gains), -np.inf, gains)

        best_first = progress.best_first(candidates)
        while best_first.size and progress.gains[best_first[0]] > 0:
            if self._keeps_term(progress, best_first[:1]):
                break
            # Without that group the coefficient is an arbitrary number, whose sign means nothing.
            progress.barred.append(int(best_first[0]))
            best_first = best_first[1:]
        if not best_first.size or progress.gains[best_first[0]] <= 0:
            return []
        best_gain = progress.gains[best_first[0]]
        count = 1
        group_count = len(progress.present)
        if group_count > _MANY_GROUPS:
            # Take 1% of the removals that are still needed, but at most about 1% of the groups.
            still_needed = distance_to_flip / best_gain
            count = min(max(int(still_needed / 100), 1), group_count // 100 + 1)
        if count > 1 and not self._keeps_term(progress, best_first[:count]):
            count = 1
        return [int(group) for group in best_first[:count]]

    def _keeps_term(self, progress: _Progress, groups: Array) -> bool:
        removed_rows = self._rows_in(~progress.without(groups))
        return self.is_determined_without(removed_rows)

    def _candidates(self, base: FittedSample, progress: _Progress) -> Array:
        """The groups to try in this step: the best so far, and at doubling intervals all."""
        remaining = np.setdiff1d(np.flatnonzero(progress.present), progress.barred)
        if len(progress.steps) >= progress.next_full_scan:
            progress.next_full_scan = 2 * len(progress.steps) + 4
            return remaining
        if len(remaining) <= _FEW_GROUPS:
            return remaining
        affordable = int(_SECONDS_PER_STEP / base.learner.neighbour_cost(*base.X.shape))
        return progress.best_first(remaining)[: max(affordable, _SHORTEST_SHORTLIST)]

    def _distances_without(self, state: _State, progress: _Progress, candidates: Array) -> Array:
        """How far the goal is after removing each candidate alone; NaN where that fit fails."""
        kept = self._rows_in(progress.present)
        remaining = self.groups.among(kept)
        estimates = np.full(len(candidates), np.nan)

        def record(fits: Fits, which: Array, _: float) -> None:
            estimates[which] = self.read_coefficient(self.space.embed(fits))

        failures = state.sample.visit(remaining.removals(candidates), record)
        progress.failures += failures.values()
        target = progress.target
        if not target.needs_errors:
            return target.distance(estimates, np.zeros(len(candidates)))

        assert state.sandwich
        updates = ErrorUpdates(state.sandwich, remaining, self._clusters_among(kept))
        errors = updates.to_first_order()[candidates]
        nearest = np.argsort(target.distance(estimates, errors))[:_CLOSELY_UPDATED]
        most_leveraged = np.argsort(-updates.leverages[candidates])[:_CLOSELY_UPDATED]
        chosen = np.union1d(nearest, most_leveraged)
        errors[chosen] = updates.after_newton_step(candidates[chosen])
        return target.distance(estimates, errors)

    def _confirming(self, progress: _Progress) -> list[Reading]:
        """The coefficient as a user would find it, under several seeds if those may matter."""
        present = progress.present
        first = self._fit_as_user(present, self.seed)
        fits = [first]
        if not isinstance(first, Failure) and first.sample.learner.can_vary:
            for number in range(1, CONFIRMING_SEEDS):
                fits.append(self._fit_as_user(present, fit_seed(self.seed, "confirm", number)))
        progress.failures += [fit.message for fit in fits if isinstance(fit, Failure)]
        return [Reading() if isinstance(fit, Failure) else fit.reading for fit in fits]

    def _fit(self, present: Array) -> _State | Failure:
        """Fit the present groups, with a learner that is ready to lose any one of them."""
        kept = self._rows_in(present)
        group_sizes = np.bincount(self.groups.codes)[present]
        rows_lost = set(np.unique(group_sizes).tolist()) - {len(kept)}
        learner = self.learner_for(len(kept), rows_lost)
        return self._fit_rows(learner, learner.weights, kept, self.seed)

    def _fit_as_user(self, present: Array, seed: int) -> _State | Failure:
        """Fit the present groups with the learner's own solver, as a user's refit would."""
        kept = self._rows_in(present)
        learner = self.learner_for(len(kept), set())
        return self._fit_rows(learner.as_it_runs(), learner.weights, kept, seed)

    def _fit_rows(
        self, learner: Learner, weights: Array | None, kept: Array, seed: int
    ) -> _State | Failure:
        learner = learner.weighted(None if weights is None else weights[kept])
        sample = fit_sample(learner, self.space, rows.take(self.X, kept), self.y[kept], seed)
        if isinstance(sample, Failure):
            return sample
        estimate = float(self.read_coefficient(sample.point)[0])
        sandwich = self.read_sandwich(sample)
        std_error = np.nan
        if sandwich is not None:
            errors = sandwich.errors(self._clusters_among(kept))
            if errors.rests_on[0] < 0:
                std_error = float(errors.values[0])
        return _State(sample, Reading(estimate, std_error), sandwich)

    def _clusters_among(self, kept: Array) -> Groups | None:
        return None if self.clusters is None else self.clusters.among(kept)

    def _rows_in(self, present: Array) -> Array:
        return np.flatnonzero(present[self.groups.codes])

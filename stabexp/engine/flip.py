"""The search for few rows whose removal changes the sign of a coefficient.

The search is greedy: it removes the row that moves the coefficient furthest towards the other
sign, fits again, and repeats. A smaller set than the one it finds may also flip the sign.

Rows are always removed in groups here. Without groups, each row is a group of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters.fits import Fits
from stabexp.adapters.learner import Learner
from stabexp.data import rows
from stabexp.data.groups import Groups
from stabexp.engine.fitted import FittedSample, fit_sample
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


@dataclass(frozen=True)
class FlipOutcome:
    removed: Array | None  # the groups in the order of their removal; None if no flip was found
    before: float  # the coefficient on all rows
    after: float  # the coefficient at the end of the search
    searched: int  # how many groups were removed before the search ended
    noise: float  # how far the seed alone moves the coefficient
    is_confirmed: bool = True  # the learner's own solver shows the flip, not only the minimiser
    failures: tuple[str, ...] = ()  # why each refit that failed did so
    barred: tuple[int, ...] = ()  # the groups that stayed in, since the term depends on them


@dataclass
class _Progress:
    """The state of a search. The arrays have one entry for each group."""

    present: Array  # False once the group is removed
    gains: Array  # how far its removal, when last tried, took the coefficient towards the flip
    removed: list[int] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    barred: list[int] = field(default_factory=list)
    next_full_scan: int = 0  # the number of removals at which every group is tried again

    def best_first(self, groups: Array) -> Array:
        return groups[np.argsort(-self.gains[groups], kind="stable")]

    def remove(self, groups: list[int]) -> None:
        self.removed += groups
        self.present[groups] = False


@dataclass
class FlipSearch:
    """The sign-flip search for one coefficient."""

    # Gives the learner for a sample of n rows, whose neighbours lack the given numbers of rows.
    learner_for: Callable[[int, set[int]], Learner]
    X: Features
    y: Array
    groups: Groups
    space: CoefficientSpace
    read_coefficient: Callable[[Array], Array]  # from points of the `space`, one value for each
    rounding: float  # a coefficient up to this size is 0, and has no sign
    # Whether the other rows still determine the coefficient once these rows are removed.
    is_determined_without: Callable[[Array], bool]
    seed: int

    def run(self) -> FlipOutcome:
        count = len(self.groups.names)
        progress = _Progress(present=np.ones(count, dtype=bool), gains=np.zeros(count))
        full_fit = self._fit(progress.present)
        if isinstance(full_fit, Failure):
            raise RunError(f"The fit on all rows failed ({full_fit.message}). Check the learner.")
        before = self._coefficient(full_fit)
        noise = 0.0
        if full_fit.learner.can_vary:
            noise = float(np.ptp(self._confirming_coefficients(progress)))
        if abs(before) <= self.rounding:
            return FlipOutcome(None, before, before, 0, noise)
        outcome = self._remove_until_flip(progress, before, noise)
        return replace(outcome, failures=tuple(progress.failures), barred=tuple(progress.barred))

    def _remove_until_flip(self, progress: _Progress, before: float, noise: float) -> FlipOutcome:
        sign = np.sign(before)
        after = before
        unconfirmed: FlipOutcome | None = None  # the first flip that the user's refit did not show
        while True:
            base = self._fit(progress.present)
            searched = len(progress.removed)
            if isinstance(base, Failure):
                progress.failures.append(base.message)
                return FlipOutcome(None, before, after, searched, noise)
            after = self._coefficient(base)
            is_deterministic = not base.learner.can_vary

            if sign * after < -self.rounding:
                flip = FlipOutcome(np.array(progress.removed), before, after, searched, noise)
                confirming = self._confirming_coefficients(progress)
                if (sign * confirming < -self.rounding).all():
                    return flip
                if unconfirmed is None:
                    unconfirmed = replace(flip, is_confirmed=False)
                if is_deterministic and searched > unconfirmed.searched + _EXTRA_REMOVALS:
                    return unconfirmed

            next_groups = self._next_removals(base, progress, sign)
            if not next_groups:
                if unconfirmed is not None and is_deterministic:
                    return unconfirmed
                return FlipOutcome(None, before, after, searched, noise)
            progress.remove(next_groups)

    def _next_removals(self, base: FittedSample, progress: _Progress, sign: float) -> list[int]:
        """The groups to remove next. There are none if no removal helps, or too few are left."""
        has_lost_half = 2 * len(base.y) <= len(self.y)
        if has_lost_half or progress.present.sum() < 2:
            return []
        candidates = self._candidates(base, progress)
        if not candidates.size:
            return []
        distance_to_flip = sign * self._coefficient(base)
        coefficients = self._coefficients_without(base, progress, candidates)
        gains = distance_to_flip - sign * coefficients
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
        removed = np.array([*progress.removed, *groups])
        return self.is_determined_without(self.groups.rows_of(removed))

    def _candidates(self, base: FittedSample, progress: _Progress) -> Array:
        """The groups to try in this step: the best so far, and at doubling intervals all."""
        remaining = np.setdiff1d(np.flatnonzero(progress.present), progress.barred)
        if len(progress.removed) >= progress.next_full_scan:
            progress.next_full_scan = 2 * len(progress.removed) + 4
            return remaining
        if len(remaining) <= _FEW_GROUPS:
            return remaining
        affordable = int(_SECONDS_PER_STEP / base.learner.neighbour_cost(*base.X.shape))
        return progress.best_first(remaining)[: max(affordable, _SHORTEST_SHORTLIST)]

    def _coefficients_without(
        self, base: FittedSample, progress: _Progress, candidates: Array
    ) -> Array:
        """The coefficient after removing each candidate alone; NaN where that fit fails."""
        remaining = Groups(self.groups.names, self.groups.codes[self._rows_in(progress.present)])
        coefficients = np.full(len(candidates), np.nan)

        def record(fits: Fits, which: Array, _: float) -> None:
            coefficients[which] = self.read_coefficient(self.space.embed(fits))

        failures = base.visit(remaining.removals(candidates), record)
        progress.failures += failures.values()
        return coefficients

    def _confirming_coefficients(self, progress: _Progress) -> Array:
        """The coefficient as a user would find it, under several seeds if those may matter."""
        present = progress.present
        first = self._fit_as_user(present, self.seed)
        fits = [first]
        if not isinstance(first, Failure) and first.learner.can_vary:
            for number in range(1, CONFIRMING_SEEDS):
                fits.append(self._fit_as_user(present, fit_seed(self.seed, "confirm", number)))
        progress.failures += [fit.message for fit in fits if isinstance(fit, Failure)]
        return np.array([self._coefficient(fit) for fit in fits])

    def _coefficient(self, fit: FittedSample | Failure) -> float:
        if isinstance(fit, Failure):
            return np.nan
        return float(self.read_coefficient(fit.point)[0])

    def _fit(self, present: Array) -> FittedSample | Failure:
        """Fit the present groups, with a learner that is ready to lose any one of them."""
        kept = self._rows_in(present)
        group_sizes = np.bincount(self.groups.codes)[present]
        rows_lost = set(np.unique(group_sizes).tolist()) - {len(kept)}
        learner = self.learner_for(len(kept), rows_lost)
        return self._fit_rows(learner, learner.weights, kept, self.seed)

    def _fit_as_user(self, present: Array, seed: int) -> FittedSample | Failure:
        """Fit the present groups with the learner's own solver, as a user's refit would."""
        kept = self._rows_in(present)
        learner = self.learner_for(len(kept), set())
        return self._fit_rows(learner.as_it_runs(), learner.weights, kept, seed)

    def _fit_rows(
        self, learner: Learner, weights: Array | None, kept: Array, seed: int
    ) -> FittedSample | Failure:
        learner = learner.weighted(None if weights is None else weights[kept])
        return fit_sample(learner, self.space, rows.take(self.X, kept), self.y[kept], seed)

    def _rows_in(self, present: Array) -> Array:
        return np.flatnonzero(present[self.groups.codes])

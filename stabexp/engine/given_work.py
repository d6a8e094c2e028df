"""The units of work on one given sample, how long they take, and what would shorten them."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import numpy as np

from stabexp.data.changes import Changes
from stabexp.engine import projection
from stabexp.engine.bag_pool import BAGS_PER_UNIT
from stabexp.engine.given_job import GivenJob
from stabexp.engine.plan import FitTime
from stabexp.engine.projection import LARGE_SHARE, LONGEST_TIMED_SECONDS, WORTH_TIMING_SECONDS
from stabexp.execution.records import Record
from stabexp.execution.runner import Work

R = TypeVar("R", bound=Record)

_OVERHEAD_SECONDS = 1e-4  # of each fit
_BAG_OVERHEAD_SECONDS = 1e-3
_MOST_FITS_PER_BATCH = 50  # a guess for a whole batch, if the adapter has no formula
_REFITS_AT_ONCE = 16  # so many may be timed together
# A large batch is timed within both of these limits, even if it refits every change.
_LARGE_BATCH_SHARE = 0.02  # of the changes
_LARGE_BATCH_SECONDS = 10


class GivenWork:
    """Makes the `Work` of each step of a job.

    The time of a unit is first guessed from the full fit. With `may_time`, a step that might be
    long is timed instead, since the distances or a fast path can change its cost many times over.
    """

    def __init__(self, job: GivenJob, fit_time: FitTime, *, may_time: bool) -> None:
        self._job = job
        self._fit_seconds = fit_time.fitting + _OVERHEAD_SECONDS
        # Examining the full fit took its predictions, and more that no neighbour repeats.
        self._most_seconds = self._fit_seconds + fit_time.examining
        is_slow = self._most_seconds > LONGEST_TIMED_SECONDS
        self._may_time = may_time and not is_slow
        self._refit_seconds = self._most_seconds if is_slow else self._fit_seconds

    def of_refits(self, step: Callable[..., R], units: int, fits_per_unit: int) -> Work[R]:
        """Units that each take so many plain fits, and their predictions."""
        return self._work(step, units, self._refit_seconds * fits_per_unit)

    def of_changes(
        self, step: Callable[..., R], on_changes: Callable[[Changes], object], changes: Changes
    ) -> Work[R]:
        """The units of a step, each of which calls `on_changes` with some of the changes."""
        job = self._job
        unit_size = job.unit_size(changes)
        is_batched = unit_size > 1
        seconds = self._guess_for_batched(unit_size) if is_batched else self._refit_seconds
        if self._is_worth_timing(self._most_seconds * len(changes)):
            at_once = unit_size if is_batched else _REFITS_AT_ONCE
            timed = _seconds_in_large_batch(on_changes, changes, unit_size)
            if timed * len(changes) > WORTH_TIMING_SECONDS:
                timed = min(timed, projection.seconds_per_change(on_changes, changes, at_once))
            # A batch's short time may be mostly the fixed cost of a call.
            is_upper_limit = is_batched and timed * len(changes) < WORTH_TIMING_SECONDS
            seconds = min(seconds, timed) if is_upper_limit else timed
            if not is_batched and step is GivenJob.compare_step:
                self._refit_seconds = timed
        units = math.ceil(len(changes) / unit_size)
        return self._work(step, units, seconds * len(changes) / max(units, 1))

    def of_resamples(self, count: int) -> Work[Record]:
        seconds = self._refit_seconds
        if self._is_worth_timing(self._most_seconds * count):
            seconds = projection.seconds_of(partial(self._job.resample_step, 0, None))
        return self._work(GivenJob.resample_step, count, seconds)

    def of_bags(self) -> Work[Record]:
        pool = self._job.pool
        if pool is None:
            return self._work(GivenJob.bag_step, 0, 0.0)
        per_bag = self._most_seconds / pool.bagged.ensemble.n_estimators + _BAG_OVERHEAD_SECONDS
        seconds = BAGS_PER_UNIT * per_bag
        if self._is_worth_timing(seconds * pool.units):
            seconds = projection.seconds_of(partial(pool.grow, 0))
        return self._work(GivenJob.bag_step, pool.units, seconds)

    def _guess_for_batched(self, unit_size: int) -> float:
        job = self._job
        seconds = job.learner.neighbour_cost(len(job.y), job.X.shape[-1])
        if math.isinf(seconds):
            return self._fit_seconds * min(_MOST_FITS_PER_BATCH / unit_size, 1)
        return seconds

    def _is_worth_timing(self, seconds: float) -> bool:
        return self._may_time and seconds > WORTH_TIMING_SECONDS

    def _work(self, step: Callable[..., R], units: int, seconds_per_unit: float) -> Work[R]:
        job = self._job
        # The norms are in each unit's key, so that no unit is reused after a step down.
        subject = f"{job.norm.kind} {job.norm.outputs} {bool(job.coefficient_norm)}"
        return Work(step, subject, units, seconds_per_unit)


def _seconds_in_large_batch(
    on_changes: Callable[[Changes], object], changes: Changes, unit_size: int
) -> float:
    """The mean time of a change in one large batch, or infinity if no batch can be timed.

    A solver may switch to a far quicker method for a large batch, which small ones never show.
    """
    count = min(unit_size, int(_LARGE_BATCH_SHARE * len(changes)))
    if count < 2:
        return math.inf
    one_change = partial(on_changes, changes[:1])
    seconds_for_one = projection.seconds_of(one_change)
    if seconds_for_one * count > _LARGE_BATCH_SECONDS:  # the first call also prepares the solver
        seconds_for_one = projection.seconds_of(one_change)
        count = min(count, math.ceil(_LARGE_BATCH_SECONDS / seconds_for_one))
    spread_out = np.arange(count) * len(changes) // count
    batch = partial(on_changes, changes[spread_out])
    seconds = projection.seconds_of(batch)
    if seconds / count * len(changes) > WORTH_TIMING_SECONDS:  # it may have prepared that method
        seconds = min(seconds, projection.seconds_of(batch))
    return seconds / count


def remedies(job: GivenJob, suggested_bags: int | None, shares: Mapping[str, float]) -> list[str]:
    """What would shorten the run. `shares` maps the name of each step to its share of the time."""
    found = []
    if shares["compare_step"] + shares["hold_out_step"] >= LARGE_SHARE:
        found += _for_neighbours(job, suggested_bags)
    if shares["bag_step"] >= LARGE_SHARE:
        found.append("accept larger standard errors, with fewer bags (--bags N)")
    if shares["resample_step"] >= LARGE_SHARE:
        found.append("lower resamples (--resamples N)")
    return found


def _for_neighbours(job: GivenJob, suggested_bags: int | None) -> list[str]:
    found = []
    if projection.exactness_is_quicker(job.learner, [(job.X, job.y)]):
        found.append(projection.EXACT_REMEDY)
    is_replacement = bool(job.changes.donor_samples)
    if suggested_bags and not is_replacement:
        found.append(f"use a pool of bags, with bags={suggested_bags} (--bags {suggested_bags})")
    if job.ranked is None:
        return [*found, "list fewer rows in rows="]

    if is_replacement:
        how = "from one pool of bags" if suggested_bags else "instead"
        found.append(f"remove rows {how}, with perturbation='remove' (--perturbation remove)")
    if len(job.changes) > len(job.ranked.selected):
        found.append("lower draws (--draws N)")
    noun = "groups" if job.ranked.groups else "rows"
    return [*found, f"rank a random sample of the {noun}, with rows=N (--rows N)"]

"""How long the work of a study takes, and what would shorten it."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from stabexp.engine import projection
from stabexp.engine.plan import Cell, FitTime, Plan
from stabexp.engine.projection import LARGE_SHARE, LONGEST_TIMED_SECONDS, WORTH_TIMING_SECONDS
from stabexp.engine.study_job import StudyJob, TrialInput

_OVERHEAD_SECONDS = 5e-4  # of each fit
_BATCHED_NEIGHBOUR_COST = 0.1  # in plain fits
_STEEPEST_GROWTH = 3  # a trial's time is taken to grow with at most this power of n
_FEWEST_TRIALS_TO_DOUBT_BATCHES = 10  # with fewer, timing one would slow a quick study too much
_RETIMED_SECONDS = 2  # a cell's first trial also prepares its points, so a quick one is repeated


class CellTime(NamedTuple):
    """The seconds of one fit with its place in the norm, and of one whole trial."""

    fit: float
    trial: float


def cell_times(plan: Plan, job: StudyJob, trials: int, *, may_time: bool) -> list[CellTime]:
    """For each cell, a guess from the learner's first fit, or with `may_time` a timed trial."""
    times = [_guess(plan, job, cell) for cell in job.cells]
    if not may_time or _longest_seconds(plan, job, trials) < WORTH_TIMING_SECONDS:
        return times
    for name, first in plan.fit_times.items():
        smaller: list[tuple[int, CellTime]] = []
        for index, cell in enumerate(job.cells):  # a learner's sizes are in ascending order
            if cell.name != name:
                continue
            if smaller:
                times[index] = _extrapolated(smaller, first, cell.n)
            if times[index].trial < LONGEST_TIMED_SECONDS:
                times[index] = _timed(job, index, trials)
                smaller.append((cell.n, times[index]))
    return times


def _fits_per_trial(job: StudyJob, cell: Cell, neighbour_cost: float) -> float:
    fits = 2 + job.pairs * neighbour_cost
    if cell.learner.snapshots and not cell.learner.batches:
        fits *= 2  # each trajectory is a run of its own
    return fits


def _guess(plan: Plan, job: StudyJob, cell: Cell) -> CellTime:
    first = plan.fit_times[cell.name]
    fit_seconds = first.fitting * cell.n / first.n + _OVERHEAD_SECONDS
    neighbour_cost = 1.0
    if cell.learner.batches:
        by_formula = cell.learner.neighbour_cost(cell.n, cell.problem.d) / fit_seconds
        neighbour_cost = min(by_formula, _BATCHED_NEIGHBOUR_COST)
    return CellTime(fit_seconds, fit_seconds * _fits_per_trial(job, cell, neighbour_cost))


def _longest_seconds(plan: Plan, job: StudyJob, trials: int) -> float:
    """The study's time if every neighbour is refitted, at a cost that grows with n squared."""
    seconds = 0.0
    for cell in job.cells:
        if cell.learner.batches and trials < _FEWEST_TRIALS_TO_DOUBT_BATCHES:
            seconds += trials * _guess(plan, job, cell).trial
            continue
        first = plan.fit_times[cell.name]
        fit_seconds = (first.fitting + first.examining) * max(cell.n / first.n, 1) ** 2
        fits = trials * _fits_per_trial(job, cell, neighbour_cost=1) + job.pilot_size(cell)
        seconds += fit_seconds * fits
    return seconds


def _timed(job: StudyJob, index: int, trials: int) -> CellTime:
    trial = partial(job.trial_step, 0, TrialInput(index, pilot=[]))
    trial_seconds = projection.seconds_of(trial)
    matters = trial_seconds * trials * len(job.cells) > WORTH_TIMING_SECONDS / 2
    may_compile = bool(job.cells[index].learner.batches)
    if matters and (trial_seconds < _RETIMED_SECONDS or may_compile):
        trial_seconds = min(trial_seconds, projection.seconds_of(trial))
    fit_seconds = projection.seconds_of(partial(job._draw_and_fit, index, "trial", 0))
    return CellTime(min(fit_seconds, trial_seconds), trial_seconds)


def _extrapolated(smaller: list[tuple[int, CellTime]], first: FitTime, n: int) -> CellTime:
    """The time at size n, from those that were timed at smaller sizes."""
    last_n, last = smaller[-1]
    # Fitting grows at least in proportion to n. Predicting at fixed points need not grow at all.
    fitting_share = first.fitting / (first.fitting + first.examining)
    factor = 1 + fitting_share * (n / last_n - 1)
    if len(smaller) > 1:
        earlier_n, earlier = smaller[-2]
        slope = np.log(last.trial / earlier.trial) / np.log(last_n / earlier_n)
        factor = max(factor, float((n / last_n) ** min(slope, _STEEPEST_GROWTH)))
    return CellTime(last.fit * factor, last.trial * factor)


def remedies(job: StudyJob, shares: Mapping[str, float]) -> list[str]:
    """What would shorten the study. `shares` maps each step's name to its share of the time."""
    found = []
    if shares["trial_step"] >= LARGE_SHARE:
        found.append("lower trials (--trials N)")
        if job.pairs > 1:
            found.append("lower pairs (--pairs N)")
        if job.pairs > 1 and _could_be_exact(job):  # only the neighbours get quicker
            found.append(projection.EXACT_REMEDY)
    if shares["pilot_step"] >= LARGE_SHARE:
        found.append("lower pilot (--pilot N)")
    if shares["search_step"] >= LARGE_SHARE:
        found.append("lower search (--search N)")
    return [*found, "use smaller sizes (--sizes N)"]


def _could_be_exact(job: StudyJob) -> bool:
    """exact=True applies to all the learners, so it must suit each one that has no fast path."""
    one_for_each = {cell.name: cell for cell in job.cells if not cell.learner.batches}
    return bool(one_for_each) and all(
        projection.exactness_is_quicker(cell.learner, [cell.source.population])
        for cell in one_for_each.values()
    )

"""What the projections of a run's time share: timing some of the real work, and the remedies.

The work that is timed here is thrown away. So the clock decides what is printed and how units are
grouped into tasks, and never a number in a result.
"""

import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from stabexp._types import Sample
from stabexp.adapters.exactness import with_exactness
from stabexp.adapters.learner import Learner
from stabexp.data.changes import Changes
from stabexp.execution.guard import Failure, attempt, guarded
from stabexp.norms.space import NormMismatchError

WORTH_TIMING_SECONDS = 20  # work that cannot take longer than this keeps its first guess
LONGEST_TIMED_SECONDS = 30  # a unit that is slower would hold up the projection itself
LARGE_SHARE = 0.2  # a remedy is named if it shortens a step with this share of the time

EXACT_REMEDY = "measure the exact solution, with exact=True (--exact)"

_STEADY_SECONDS = 0.4  # a shorter timing says little on a busy machine
_LEAST_GROWTH = 4  # of the number of changes, from one timing to the next
# The first batch of this size may build what later ones reuse, such as the inverse of a kernel
# matrix, so it is timed again.
_LARGE_BATCH = 32
_MOST_TIMED_SHARE = 1 / 8  # of the changes, in one timing


def seconds_of(work: Callable[[], object]) -> float:
    """Time some work under the conditions of a run, whose own units report any trouble."""
    with guarded(), suppress(NormMismatchError):
        start = time.perf_counter()
        work()
    return time.perf_counter() - start


def seconds_per_change(step: Callable[[Changes], object], changes: Changes, most: int) -> float:
    """What one more change costs `step`, which is given at `most` so many at once.

    A call has a fixed cost, which for a fast path can be that of thousands of changes, and a fast
    path may still refit every one. So ever more changes are timed, until the time grows with them
    or even their average cost makes the run a short one.
    """
    most = max(min(most, int(_MOST_TIMED_SHARE * len(changes))), 1)

    def seconds_for(count: int) -> float:
        spread_out = ((np.arange(count) + 0.5) * len(changes) / count).astype(int)
        seconds = seconds_of(lambda: step(changes[spread_out]))
        if count >= _LARGE_BATCH and seconds > _STEADY_SECONDS / 2:
            seconds = min(seconds, seconds_of(lambda: step(changes[spread_out])))
        return seconds

    count = 1
    seconds = seconds_for(count)
    while count < most:
        projected = seconds / count * len(changes)
        if projected < WORTH_TIMING_SECONDS:
            break
        growth = min(_STEADY_SECONDS / seconds, 2 * projected / WORTH_TIMING_SECONDS)
        larger_count = min(int(count * max(growth, _LEAST_GROWTH)), most)
        larger_seconds = seconds_for(larger_count)
        if larger_seconds > max(2 * seconds, _STEADY_SECONDS / 2):
            return (larger_seconds - seconds) / (larger_count - count)
        count = larger_count
        seconds = larger_seconds
    return seconds / count


def exactness_is_quicker(learner: Learner, population: list[Sample]) -> bool:
    """Whether exact=True would give the learner a fast path, which it now lacks."""
    if learner.batches or learner.is_exact:
        return False
    with guarded():
        exact = attempt(lambda: with_exactness(learner, population, True), seed=0)
    return not isinstance(exact, Failure) and bool(exact.batches)

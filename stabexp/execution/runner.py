"""Runs units of work in this process, on local processes or on a cluster, and keeps the records."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar, cast

import joblib
import sklearn

from stabexp.errors import InputError
from stabexp.execution import cluster, workers
from stabexp.execution.checkpoints import Cache, Checkpoints
from stabexp.execution.progress import Progress
from stabexp.execution.records import Record, Unit
from stabexp.execution.workers import PickledJob, Task, TaskResults

if TYPE_CHECKING:  # Dask is optional
    from distributed import Future

R = TypeVar("R", bound=Record, covariant=True)

_TASK_SECONDS = 0.25  # long enough to hide the cost of sending a task, short enough to lose
_MIN_ANNOUNCED_SECONDS = 10  # a shorter run gets no estimate of its time
_LONG_SECONDS = 60  # a longer run gets its estimate anywhere, with what would shorten it
_LEAST_GAIN_FROM_CORES = 1.5
_WORKER_START_SECONDS = 4.0
_SURELY_WORTH_WORKERS_SECONDS = 15  # by the estimate, which may be a few times too high
_SECONDS_IN = {"years": 365 * 86_400, "days": 86_400, "hours": 3600, "minutes": 60}

# Given each step's share of a run's time, by the step's name, it says what would shorten the run.
Remedies = Callable[[Mapping[str, float]], list[str]]


@dataclass(frozen=True)
class Work(Generic[R]):
    """`count` units of one step. Unit k is the call `step(job, k, given)`, which gives a record."""

    step: Callable[[Any, int, Any], R]
    subject: str  # see `Unit.subject`
    count: int
    seconds_per_unit: float  # the estimated time of one unit
    step_input: object = None  # the input that all these units share, beyond the job

    @cached_property
    def units(self) -> list[Unit]:
        return [Unit(self.step.__name__, self.subject, number) for number in range(self.count)]


class _SentJob(NamedTuple):
    job: object
    for_workers: "PickledJob | Future"  # a Future if the workers are those of a cluster


class WorkersIfNeeded(int):
    """As `n_jobs`: so many processes, but none for a run that is over before they would pay."""


def worker_count(n_jobs: int | None) -> int:
    """How many processes on this machine will fit models at once."""
    if n_jobs is not None and (not hasattr(n_jobs, "__index__") or n_jobs == 0):
        raise InputError(
            f"n_jobs must be a whole number, or -1 for all cores, but it is {n_jobs!r}."
        )
    if cluster.active_client() is not None:
        return 1
    return int(joblib.effective_n_jobs(n_jobs))


class Runner:
    """Runs each unit of work once, and keeps its record.

    Call `announce` with all the work of a run, then `run` for each phase, and read the results with
    `records`. Units that the `checkpoints` hold are not run again. A unit's record depends on its
    key alone, so the way in which units are grouped into tasks changes no number.
    """

    def __init__(
        self,
        n_jobs: int | None,
        progress: bool | None,
        checkpoints: Checkpoints | Cache | None = None,
    ) -> None:
        self.workers = worker_count(n_jobs)
        self._client = cluster.active_client()
        self._sklearn_config = sklearn.get_config()
        self._checkpoints = checkpoints
        self._records: dict[Unit, Record] = {} if checkpoints is None else checkpoints.load()
        self._resumed_units = set(self._records)
        self._saved_subjects = sorted({unit.subject for unit in self._records})
        self._progress = Progress(progress)
        self._sent_job: _SentJob | None = None
        # For so much longer the work stays in this process, although there could be workers.
        self._seconds_alone = _WORKER_START_SECONDS if isinstance(n_jobs, WorkersIfNeeded) else 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: object, trace: TracebackType | None) -> None:
        self._sent_job = None
        self._progress.close()

    def say(self, message: str, *, even_if_hidden: bool = False) -> None:
        """Tell the user something, by default only if progress is shown."""
        self._progress.say(message, even_if_hidden=even_if_hidden)

    @property
    def shows_projection(self) -> bool:
        """Whether a long run would get its projected time. The speed of a cluster is not known."""
        return self._client is None and not self._progress.is_silenced

    def adopt(self, work: Work[Record], can_stand_in: Callable[[str, str, Record], bool]) -> None:
        """Finish units with the saved records of the same step and number under other subjects.

        `can_stand_in` is given the work's subject, and the subject and record of a saved unit.
        """
        for unit in self._unfinished_units(work):
            for subject in self._saved_subjects:
                saved = self._records.get(unit._replace(subject=subject))
                if saved is not None and can_stand_in(work.subject, subject, saved):
                    self._records[unit] = saved
                    self._resumed_units.add(unit)
                    break

    def announce(
        self,
        works: Sequence[Work[Record]],
        remedies: Remedies,
        closing_seconds: float = 0.0,
    ) -> None:
        """Announce all the work to come, so that the time left covers every phase.

        `closing_seconds` is what this process then needs alone. Raises InputError if the work
        would take this machine more than a year.
        """
        units = [unit for work in works for unit in work.units]
        reused = sum(unit in self._resumed_units for unit in units)
        if reused and self._checkpoints is not None:
            heading = self._checkpoints.heading
            message = f"{heading}: reused {reused:,} of {len(units):,} saved units of work."
            self._progress.say(message, even_if_hidden=True)

        unit_seconds = []
        seconds_by_step = dict.fromkeys((work.step.__name__ for work in works), 0.0)
        for work in works:
            count = len(self._unfinished_units(work))
            unit_seconds += [work.seconds_per_unit] * count
            seconds_by_step[work.step.__name__] += work.seconds_per_unit * count
        seconds_left = sum(seconds_by_step.values())
        if self._client is None and seconds_left:
            shares = {step: seconds / seconds_left for step, seconds in seconds_by_step.items()}
            self._project(unit_seconds, closing_seconds, partial(remedies, shares))
        if seconds_left > _SURELY_WORTH_WORKERS_SECONDS:
            self._seconds_alone = 0
        self._progress.start(seconds_left)

    def _project(
        self, unit_seconds: list[float], closing_seconds: float, remedies: Callable[[], list[str]]
    ) -> None:
        """Say how long the run will take, and if that is long, what would shorten it."""

        def wait_with(workers: int) -> float:
            return max(sum(unit_seconds) / workers, max(unit_seconds)) + closing_seconds

        if sum(unit_seconds) + closing_seconds <= _MIN_ANNOUNCED_SECONDS:
            return
        cores = joblib.cpu_count()
        wait = wait_with(min(self.workers, cores))
        if wait > _SECONDS_IN["years"]:
            raise InputError(f"This would take about {_duration(wait)}. Ask for less.")
        estimate = f"Estimated time: about {_duration(wait)}."
        if wait > _LONG_SECONDS and self.shows_projection:
            found = remedies()
            if wait > _LEAST_GAIN_FROM_CORES * wait_with(cores):
                found.append(f"use all {cores} cores, with n_jobs=-1 (--jobs -1)")
            if found:
                estimate += " To shorten it:" + "".join(f"\n- {remedy}" for remedy in found)
            self.say(estimate, even_if_hidden=True)
        elif wait > _MIN_ANNOUNCED_SECONDS:
            self.say(estimate)

    def run(self, job: object, works: Sequence[Work[Record]]) -> None:
        """Run the unfinished units of `works`, and save the records as each task ends."""
        tasks = [task for work in works for task in self._split_into_tasks(work)]
        if not tasks:
            return
        unit_seconds = {unit: work.seconds_per_unit for work in works for unit in work.units}
        with closing(self._execute(job, tasks)) as results:
            for records in results:
                self._records.update(records)
                if self._checkpoints is not None:
                    self._checkpoints.save(records)
                self._progress.advance(sum(unit_seconds[unit] for unit in records))

    def has_finished(self, work: Work[Record]) -> bool:
        return not self._unfinished_units(work)

    def records(self, work: Work[R]) -> list[R]:
        """The records of a work that has run, in the order of its units."""
        return [cast(R, self._records[unit]) for unit in work.units]

    def _unfinished_units(self, work: Work[Record]) -> list[Unit]:
        return [unit for unit in work.units if unit not in self._records]

    def _split_into_tasks(self, work: Work[Record]) -> list[Task]:
        """Tasks of about `_TASK_SECONDS`, and at least two of them if there are two units."""
        units = self._unfinished_units(work)
        affordable = int(_TASK_SECONDS / work.seconds_per_unit) if work.seconds_per_unit else 1
        half = math.ceil(len(units) / 2)
        size = max(min(affordable, half), 1)
        starts = range(0, len(units), size)
        return [Task(work.step, units[start : start + size], work.step_input) for start in starts]

    def _execute(self, job: object, tasks: list[Task]) -> TaskResults:
        if self._client is not None:
            return cluster.run(self._client, self._send_once(job), tasks)
        if self.workers == 1 or len(tasks) == 1:
            return self._run_in_this_process(job, tasks)
        return self._run_on_workers_if_needed(job, tasks)

    def _run_on_workers_if_needed(self, job: object, tasks: list[Task]) -> TaskResults:
        """The estimate may have been too low, so the clock decides when the workers start."""
        done = 0
        while done < len(tasks) and self._seconds_alone > 0:
            start = time.perf_counter()
            records = workers.run_task(job, self._sklearn_config, tasks[done])
            self._seconds_alone -= time.perf_counter() - start
            done += 1
            yield records
        if done < len(tasks):
            yield from workers.run_on_processes(self._send_once(job), tasks[done:], self.workers)

    def _send_once(self, job: object) -> "PickledJob | Future":
        """Pickle the job, and send it to the cluster if there is one. Later phases reuse that."""
        if self._sent_job is None or self._sent_job.job is not job:
            pickled_job = workers.pickle_job(job, self._sklearn_config)
            if self._client is None:
                self._sent_job = _SentJob(job, pickled_job)
            else:
                self._sent_job = _SentJob(job, cluster.send_job(self._client, pickled_job))
        return self._sent_job.for_workers

    def _run_in_this_process(self, job: object, tasks: list[Task]) -> TaskResults:
        for task in tasks:
            yield workers.run_task(job, self._sklearn_config, task)


def _duration(seconds: float) -> str:
    """A time in the largest unit of which it holds at least two, such as "90 minutes"."""
    for unit, unit_seconds in _SECONDS_IN.items():
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.0f} {unit}"
    return f"{seconds:,.0f} seconds"

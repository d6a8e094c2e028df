"""Running units of work here, on local processes or on a cluster, and keeping what is done."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from types import TracebackType
from typing import Any, Generic, Self, TypeVar, cast

import joblib
import sklearn
from tqdm import tqdm

from stabexp.errors import InputError
from stabexp.execution import cluster, workers
from stabexp.execution.checkpoints import Checkpoints
from stabexp.execution.records import Record, Unit
from stabexp.execution.workers import Task

_TASK_SECONDS = 0.25  # long enough to hide the cost of sending it, short enough to lose
_YEAR = 365 * 86_400
R = TypeVar("R", bound=Record, covariant=True)


@dataclass(frozen=True)
class Work(Generic[R]):
    """`count` units of one `step`, all `given` the same input; each takes about `seconds`."""

    step: Callable[[Any, int, Any], R]
    subject: str
    count: int
    seconds: float
    given: Any = None

    @cached_property
    def units(self) -> list[Unit]:
        return [Unit(self.step.__name__, self.subject, number) for number in range(self.count)]


def _duration(seconds: float) -> str:
    units = {"years": _YEAR, "days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
    unit = next((name for name, size in units.items() if seconds >= 2 * size), "seconds")
    return f"{seconds / units[unit]:,.0f} {unit}"


def worker_count(n_jobs: int | None) -> int:
    """How many processes on this machine will fit at once."""
    if n_jobs is not None and (not hasattr(n_jobs, "__index__") or n_jobs == 0):
        raise InputError(
            f"n_jobs must be a whole number, or -1 for all cores, but it is {n_jobs!r}."
        )
    return 1 if cluster.active_client() else int(joblib.effective_n_jobs(n_jobs))


class Runner:
    """A unit's record depends on its key alone, so how units are grouped changes no number."""

    def __init__(
        self, n_jobs: int | None, progress: bool | None, checkpoints: Checkpoints | None = None
    ) -> None:
        self.workers, self.client = worker_count(n_jobs), cluster.active_client()
        self.checkpoints, self.config = checkpoints, sklearn.get_config()
        self.done: dict[Unit, Record] = checkpoints.load() if checkpoints else {}
        self.saved = set(self.done)
        interactive = sys.stderr is not None and sys.stderr.isatty()
        self.shows = interactive or "ipykernel" in sys.modules if progress is None else progress
        self.interval = 0.2 if interactive else 5.0
        self.bar: Any = None
        self._sent: tuple[object, Any] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._sent = None
        if self.bar is not None:
            self.bar.close()

    def say(self, message: str) -> None:
        if self.shows:
            tqdm.write(message, file=sys.stderr)

    def expect(self, works: Sequence[Work[Record]]) -> None:
        """Announce all the work to come, so that the time left covers every phase."""
        total = sum(len(work.units) for work in works)
        if reused := sum(unit in self.saved for work in works for unit in work.units):
            message = f"Resuming: reused {reused:,} of {total:,} saved units of work."
            tqdm.write(message, file=sys.stderr)
        left = sum(work.seconds for work in works for unit in work.units if unit not in self.done)
        if left / self.workers > _YEAR and not self.client:
            raise InputError(
                f"This would take about {_duration(left / self.workers)}. Ask for less."
            )
        if left / self.workers > 10 and not self.client:
            self.say(f"Estimated time: about {_duration(left / self.workers)}.")
        if self.shows and left and self.bar is None:
            layout = "{percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left"
            self.bar = tqdm(
                total=left * (1 + 1e-9), bar_format=layout, mininterval=self.interval, leave=False
            )
        elif self.bar is not None:
            self.bar.reset(left * (1 + 1e-9))

    def run(self, job: object, works: Sequence[Work[Record]]) -> None:
        seconds = {unit: work.seconds for work in works for unit in work.units}
        if tasks := self._tasks(works):
            with closing(self._execute(job, tasks)) as results:
                for records in results:
                    self.done.update(records)
                    if self.checkpoints:
                        self.checkpoints.save(records)
                    if self.bar is not None:
                        gained = sum(seconds[unit] for unit in records)
                        self.bar.update(min(gained, self.bar.total - self.bar.n))

    def records(self, work: Work[R]) -> list[R]:
        """Those of a work that has run, in order."""
        return [cast(R, self.done[unit]) for unit in work.units]

    def _tasks(self, works: Sequence[Work[Record]]) -> list[Task]:
        tasks = []
        for work in works:
            left = [unit for unit in work.units if unit not in self.done]
            size = max(min(int(_TASK_SECONDS / (work.seconds or 1)), math.ceil(len(left) / 2)), 1)
            tasks += [
                Task(work.step, left[i : i + size], work.given) for i in range(0, len(left), size)
            ]
        return tasks

    def _execute(self, job: object, tasks: list[Task]) -> Any:
        if not self.client and (self.workers == 1 or len(tasks) == 1):
            return self._here(job, tasks)
        if self._sent is None or self._sent[0] is not job:
            parcel = workers.pack(job, self.config)
            self._sent = job, cluster.send(self.client, parcel) if self.client else parcel
        if self.client:
            return cluster.run(self.client, self._sent[1], tasks)
        return workers.run_locally(self._sent[1], tasks, self.workers)

    def _here(self, job: object, tasks: list[Task]) -> Iterator[dict[Unit, Record]]:
        for task in tasks:
            yield workers.perform(job, self.config, task)

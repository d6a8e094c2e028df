"""Runs tasks on the Dask cluster that joblib's configuration names.

The tasks go to that backend's client directly. Through `Parallel`, a table would be scattered
and lost with its worker, and a cluster without workers would hang or run tasks in the driver.
"""

import contextlib
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from itertools import islice
from typing import TYPE_CHECKING

import joblib
from joblib.parallel import get_active_backend

from stabexp._types import Array
from stabexp.errors import InputError, RunError, one_line
from stabexp.execution.generators import give_dask_its_own_generator
from stabexp.execution.records import Record, Unit
from stabexp.execution.workers import PickledJob, Task, TaskResults, run_task_in_worker

if TYPE_CHECKING:  # Dask is optional
    from distributed import Client, Future

# An adaptive cluster grows only if it sees seconds of queued work for each worker.
_QUEUED_TASKS_PER_THREAD = 64
_DEFAULT_WORKER_TIMEOUT_SECONDS = 60
_REMEDY = "Start workers and run the same command again; with an output folder it resumes."


def active_client() -> "Client | None":
    """The client of `joblib.parallel_config(backend="dask")`, if that is in force."""
    backend, _ = get_active_backend()
    return getattr(backend, "client", None)


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    """Send the work of the block to the Dask scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install distributed.") from None
    try:
        client = Client(address)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({one_line(error, 120)}). Check the address."
        ) from None
    with client, joblib.parallel_config(backend="dask"):
        yield


def _rebuild_job(token: str, content: Array) -> PickledJob:
    return PickledJob(token, content)


def send_job(client: "Client", pickled_job: PickledJob) -> "Future":
    """Submit a Dask task whose result is the job.

    Each worker then fetches the job once, and the scheduler can make it again if a worker is lost.
    """
    token, content = pickled_job
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_rebuild_job, token, content, key=f"stabexp-job-{token}")


class _OpaqueTask:
    """Hides a task from Dask, which would otherwise search its tuples for keys and calls."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def __call__(self, pickled_job: PickledJob) -> dict[Unit, Record]:
        give_dask_its_own_generator()
        return run_task_in_worker(pickled_job, self.task)


class _Watchdog:
    """Ends a run whose cluster has lost its scheduler, or has had no worker for too long."""

    def __init__(self, client: "Client") -> None:
        import dask.config
        from dask.utils import parse_timedelta

        self.client = client
        timeout = dask.config.get("stabexp.worker-timeout", _DEFAULT_WORKER_TIMEOUT_SECONDS)
        self.timeout_seconds = parse_timedelta(timeout)
        self.last_time_with_workers = time.monotonic()

    def checked_thread_count(self) -> int:
        """The number of threads on all workers. Raises RunError if the run cannot go on."""
        if self.client.status != "running":
            raise RunError(f"The connection to the Dask scheduler was lost. {_REMEDY}")
        thread_count: int = sum(self.client.nthreads().values())
        if thread_count > 0:
            self.last_time_with_workers = time.monotonic()
        elif time.monotonic() - self.last_time_with_workers > self.timeout_seconds:
            raise RunError(
                f"The Dask cluster has had no worker for {self.timeout_seconds:g} s. {_REMEDY}"
            )
        return thread_count


def run(client: "Client", job_future: "Future", tasks: list[Task]) -> TaskResults:
    """Run tasks of the job from `send_job`, with a limited number submitted at any one time."""
    from distributed import KilledWorker, wait

    watchdog = _Watchdog(client)
    unsubmitted = iter(tasks)
    submitted: set[Future] = set()
    try:
        while True:
            queue_length = _QUEUED_TASKS_PER_THREAD * (watchdog.checked_thread_count() + 1)
            free_places = max(queue_length - len(submitted), 0)
            for task in islice(unsubmitted, free_places):
                submitted.add(client.submit(_OpaqueTask(task), job_future, pure=False))
            if not submitted:
                return
            with contextlib.suppress(TimeoutError):
                for future in wait(submitted, timeout=1, return_when="FIRST_COMPLETED").done:
                    # If the task's worker has just died, this times out and the task runs again.
                    records = future.result(timeout=5)
                    submitted.remove(future)
                    yield records
    except KilledWorker:
        raise RunError(
            "One task killed every worker that tried it: it needs more memory than a worker has, "
            f"or the learner crashes. {_REMEDY}"
        ) from None
    except (OSError, CancelledError) as error:
        raise RunError(f"The Dask cluster went away ({one_line(error, 120)}). {_REMEDY}") from None
    finally:
        with contextlib.suppress(Exception):  # the cluster may be gone
            client.cancel(list(submitted))

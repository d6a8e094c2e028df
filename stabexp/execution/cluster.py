"""Running on the Dask cluster that joblib's configuration names.

The tasks go to that backend's client directly. Through `Parallel`, a table would be scattered
and lost with its worker, and a cluster without workers would hang or run tasks in the driver.
"""

import contextlib
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from itertools import islice
from typing import Any

import joblib
from joblib.parallel import get_active_backend

from stabexp.errors import InputError, RunError, one_line
from stabexp.execution.records import Record, Unit
from stabexp.execution.workers import Parcel, Task, perform_parcel

_QUEUED = 64
_RESUME = "Start workers and run the same command again; with an output folder it resumes."


def active_client() -> Any:
    """The client of `joblib.parallel_config(backend="dask")`, or None."""
    return getattr(get_active_backend()[0], "client", None)


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    """Run on the scheduler at `address`."""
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


def _hold(token: str, content: Any) -> Parcel:
    return Parcel(token, content)


def send(client: Any, parcel: Parcel) -> Any:
    """A task that yields the job: each worker fetches it once, and the scheduler can remake it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_hold, *parcel, key=f"stabexp-job-{parcel.token}")


class _Call:
    """Hides a task from Dask, which would otherwise search its tuples for keys and calls."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def __call__(self, parcel: Parcel) -> dict[Unit, Record]:
        return perform_parcel(parcel, self.task)


def run(client: Any, parcel: Any, tasks: list[Task]) -> Iterator[dict[Unit, Record]]:
    import dask.config
    from dask.utils import parse_timedelta
    from distributed import KilledWorker, wait

    patience = parse_timedelta(dask.config.get("stabexp.worker-timeout", 60))
    waiting, running, seen = iter(tasks), set[Any](), time.monotonic()
    try:
        while True:
            if client.status != "running":
                raise RunError(f"The connection to the Dask scheduler was lost. {_RESUME}")
            if count := sum(client.nthreads().values()):
                seen = time.monotonic()
            elif time.monotonic() - seen > patience:
                raise RunError(f"The Dask cluster has had no worker for {patience:g} s. {_RESUME}")
            # An adaptive cluster grows only if it sees seconds of queued work for each worker.
            for task in islice(waiting, max(_QUEUED * (count + 1) - len(running), 0)):
                running.add(client.submit(_Call(task), parcel, pure=False))
            if not running:
                return
            with contextlib.suppress(TimeoutError):
                for future in wait(running, timeout=1, return_when="FIRST_COMPLETED").done:
                    # If its worker has just died, this times out and the task runs again.
                    records = future.result(timeout=5)
                    running.remove(future)
                    yield records
    except KilledWorker:
        raise RunError(
            "One task killed every worker that tried it: it needs more memory than a worker has, "
            f"or the learner crashes. {_RESUME}"
        ) from None
    except (OSError, CancelledError) as error:
        raise RunError(f"The Dask cluster went away ({one_line(error, 120)}). {_RESUME}") from None
    finally:
        with contextlib.suppress(Exception):  # the cluster may be gone
            client.cancel(list(running))

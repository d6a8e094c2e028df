"""What runs in a worker, how a job gets there, and the pool of local processes."""

import contextlib
import os
import signal
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from typing import Any, NamedTuple

import cloudpickle
import joblib
import numpy as np
import psutil

from stabexp._types import Array
from stabexp.errors import InputError, RunError, one_line
from stabexp.execution.fingerprint import user_modules
from stabexp.execution.guard import guarded, take_warnings
from stabexp.execution.records import Record, Unit


class Task(NamedTuple):
    step: Callable[[Any, int, Any], Record]  # of the job, a unit's number and what is `given`
    units: list[Unit]
    given: Any


class Parcel(NamedTuple):
    """A pickled job. As an array, joblib shares a large one between processes by memory map."""

    token: str
    content: Array


_unpacked: dict[str, tuple[object, dict[str, Any]]] = {}
_unpacking = threading.Lock()


def perform(job: object, config: dict[str, Any], task: Task) -> dict[Unit, Record]:
    records = {}
    with guarded(config):
        for unit in task.units:
            records[unit] = task.step(job, unit.number, task.given)
            records[unit].warnings = take_warnings()
    return records


def perform_parcel(parcel: Parcel, task: Task) -> dict[Unit, Record]:
    """Unpack a job once in each worker. The worker gets its own copy, so no write can leak."""
    with _unpacking:
        if parcel.token not in _unpacked:
            _unpacked.clear()
            try:
                _unpacked[parcel.token] = cloudpickle.loads(parcel.content.tobytes())
            except Exception as error:
                raise RunError(
                    f"A worker cannot load the learner or the data ({one_line(error)}). "
                    "Install the same packages on every worker."
                ) from None
        job, config = _unpacked[parcel.token]
    return perform(job, config, task)


def pack(job: object, config: dict[str, Any]) -> Parcel:
    """Code that is not installed travels with the job, since a worker may not have its file."""
    registered = cloudpickle.list_registry_pickle_by_value()
    for by_value in (user_modules(job) - registered, set[str]()):
        modules = [sys.modules[name] for name in sorted(by_value)]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            content = np.frombuffer(cloudpickle.dumps((job, config)), dtype=np.uint8)
            return Parcel(uuid.uuid4().hex, content)
        except Exception as error:
            reason = one_line(error)
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
    raise InputError(
        f"The learner or the data cannot be sent to a worker ({reason}). Use n_jobs=1."
    )


def _follow(parent: int) -> None:
    """In a new worker: leave Ctrl-C to the parent, and end when the parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def run_locally(parcel: Parcel, tasks: list[Task], count: int) -> Iterator[dict[Unit, Record]]:
    """Always on processes, whatever joblib's default: threads share the global generators."""
    results = joblib.Parallel(
        count,
        backend="loky",
        return_as="generator_unordered",
        batch_size=1,
        initializer=_follow,
        initargs=(os.getpid(),),
    )(joblib.delayed(perform_parcel)(parcel, task) for task in tasks)
    try:
        for records in results:  # noqa: UP028  (`yield from` would close it outside the filter below)
            yield records
    except BrokenExecutor:
        raise RunError(
            "A worker died: it was killed, ran out of memory or crashed in the learner's code. "
            "Run the same command again, with fewer jobs if memory was short; "
            "with an output folder it resumes."
        ) from None
    finally:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # joblib's note on the tasks that it cancels
            results.close()

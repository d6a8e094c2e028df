"""What runs in a worker, how a job gets there, and the pool of local processes.

A job is the object that all units of a run share: it holds the learners, the data and the settings.
"""

import contextlib
import io
import os
import pkgutil
import signal
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Generator
from concurrent.futures import BrokenExecutor
from typing import Any, NamedTuple, TypeAlias

import cloudpickle
import joblib
import numpy as np
import psutil

from stabexp._types import Array
from stabexp.errors import InputError, RunError, one_line
from stabexp.execution.fingerprint import user_modules
from stabexp.execution.generators import global_draw_name
from stabexp.execution.guard import guarded, take_warnings
from stabexp.execution.records import Record, Unit

# The records of each task, as the tasks finish. Closing the generator cancels the remaining tasks.
TaskResults: TypeAlias = Generator[dict[Unit, Record], None, None]

_PARENT_POLL_SECONDS = 0.25


class Task(NamedTuple):
    """Some units of one step, which go to a worker together."""

    step: Callable[[Any, int, Any], Record]  # called as step(job, unit.number, step_input)
    units: list[Unit]
    step_input: object


class PickledJob(NamedTuple):
    """A job and scikit-learn's configuration, ready to be sent to workers."""

    token: str  # unique, so that a worker can tell whether it has unpickled this job already
    content: Array  # bytes; joblib shares a large array between processes by memory map


# A worker's latest job and its scikit-learn configuration, under the job's token.
_unpickled_jobs: dict[str, tuple[object, dict[str, Any]]] = {}
_unpickling_lock = threading.Lock()


def run_task(job: object, sklearn_config: dict[str, Any], task: Task) -> dict[Unit, Record]:
    records = {}
    with guarded(sklearn_config):
        for unit in task.units:
            record = task.step(job, unit.number, task.step_input)
            record.warnings = take_warnings()
            records[unit] = record
    return records


def run_task_in_worker(pickled_job: PickledJob, task: Task) -> dict[Unit, Record]:
    """Each worker unpickles a job once, into a copy of its own, so that no write can leak."""
    with _unpickling_lock:
        if pickled_job.token not in _unpickled_jobs:
            _unpickled_jobs.clear()
            _unpickled_jobs[pickled_job.token] = _unpickle_job(pickled_job)
        job, sklearn_config = _unpickled_jobs[pickled_job.token]
    return run_task(job, sklearn_config, task)


def _unpickle_job(pickled_job: PickledJob) -> tuple[object, dict[str, Any]]:
    try:
        job, sklearn_config = cloudpickle.loads(pickled_job.content.tobytes())
    except Exception as error:
        raise RunError(
            f"A worker cannot load the learner or the data ({one_line(error)}). "
            "Install the same packages on every worker."
        ) from None
    return job, sklearn_config


class _JobPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the functions of the global generators by name, as after `from random import choice`.

    Pickle would send them with a copy of the generator, which the worker's seeding never reaches.
    """

    def reducer_override(self, value: object) -> Any:
        name = global_draw_name(value)
        if name is None:
            return super().reducer_override(value)
        return pkgutil.resolve_name, (name,)


def pickle_job(job: object, sklearn_config: dict[str, Any]) -> PickledJob:
    """Pickle a job together with the user's own modules, since a worker may not have their files.

    If those modules cannot be pickled, the job refers to them by name instead.
    """
    unregistered_modules = user_modules(job) - cloudpickle.list_registry_pickle_by_value()
    for module_names in (sorted(unregistered_modules), []):
        modules = [sys.modules[name] for name in module_names]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            file = io.BytesIO()
            _JobPickler(file).dump((job, sklearn_config))
            content = np.frombuffer(file.getvalue(), dtype=np.uint8)
            return PickledJob(uuid.uuid4().hex, content)
        except Exception as error:
            reason = one_line(error)
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
    raise InputError(
        f"The learner or the data cannot be sent to a worker ({reason}). Use n_jobs=1."
    )


def _initialise_worker(parent_pid: int) -> None:
    """Make a new worker leave Ctrl-C to its parent, and end when the parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def run_on_processes(pickled_job: PickledJob, tasks: list[Task], count: int) -> TaskResults:
    """Run tasks on `count` local processes.

    Threads are never used, whatever joblib's default, since they share the global generators.
    """
    parallel = joblib.Parallel(
        count,
        backend="loky",
        return_as="generator_unordered",
        batch_size=1,
        initializer=_initialise_worker,
        initargs=(os.getpid(),),
    )
    results = parallel(joblib.delayed(run_task_in_worker)(pickled_job, task) for task in tasks)
    try:
        # `yield from` would close `results` outside the warning filter below.
        for records in results:  # noqa: UP028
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

"""The conditions under which fits run, the same in this process and in any worker.

`guarded` sets them up around many fits. Inside it, `attempt` runs one fit and turns an exception
into a `Failure`, and `take_warnings` collects what the fits warned of.
"""

import signal
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from types import FrameType
from typing import Any, TypeVar

import numpy as np
import sklearn
from threadpoolctl import ThreadpoolController

from stabexp.adapters import pytorch
from stabexp.adapters.seeding import global_seed
from stabexp.adapters.settings import is_swallowed_interrupt
from stabexp.errors import RunError, one_line
from stabexp.norms.space import NormMismatchError

T = TypeVar("T")

# Global generators, warning filters and liblinear's seed belong to the process, so threads (as in
# a Dask worker) take turns.
_process_lock = threading.RLock()

# The warnings that the innermost `guarded` block has recorded and nobody has taken yet.
_caught_warnings: list[warnings.WarningMessage] = []

# Set by Ctrl-C, so that the run stops even if a learner catches the KeyboardInterrupt.
_interrupted = threading.Event()

# glibc hands freed memory back to the system until it has seen a large block freed, and each fit's
# temporaries then cost page faults. This block is never touched, and so costs nothing.
np.empty(30 * 2**20, np.uint8)


@dataclass(frozen=True)
class Failure:
    """A fit that raised. It is counted and named, and never stands in as a number."""

    message: str
    error: BaseException


@lru_cache(maxsize=1)
def _thread_pools(module_count: int) -> ThreadpoolController:
    """Finding the pools takes milliseconds. Only a new import can add one, hence the cache key."""
    return ThreadpoolController()


def _note_interrupt(signal_number: int, frame: FrameType | None) -> None:
    _interrupted.set()
    raise KeyboardInterrupt


@contextmanager
def _noting_interrupts() -> Iterator[None]:
    """Record Ctrl-C in `_interrupted`, unless the program has a handler of its own for it."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, _note_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def guarded(sklearn_config: dict[str, Any] | None = None) -> Iterator[None]:
    """Run a block on one BLAS thread, record its warnings, and notice Ctrl-C.

    A worker passes the `sklearn_config` of the process that started the run.
    """
    global _caught_warnings
    if sklearn_config is None:
        sklearn_config = {}
    with _process_lock, ExitStack() as stack:
        # PyTorch comes first, while it still knows its own thread count.
        stack.enter_context(pytorch.on_one_thread())
        stack.enter_context(_thread_pools(len(sys.modules)).limit(limits=1))
        stack.enter_context(sklearn.config_context(**sklearn_config))
        outer_warnings = _caught_warnings
        _caught_warnings = stack.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always")
        stack.enter_context(_noting_interrupts())
        try:
            yield
        except SystemExit as error:
            # Left alone, a user's sys.exit(0) would end the run with no result and no complaint.
            raise RunError(
                f"Your code called sys.exit({error.code!r}) during the run. Make it raise or "
                "return instead."
            ) from error
        finally:
            _caught_warnings = outer_warnings
            _interrupted.clear()


def take_warnings() -> dict[str, int]:
    """The warnings since the last call, with their counts."""
    counts: Counter[str] = Counter()
    for warning in _caught_warnings:
        # These come once a process, or whenever garbage is collected, and say nothing of a fit.
        if issubclass(warning.category, ResourceWarning | ImportWarning):
            continue
        if isinstance(warning.message, Warning):
            counts[one_line(warning.message)] += 1
    _caught_warnings.clear()
    return dict(counts)


def attempt(work: Callable[[], T], seed: int | None) -> T | Failure:
    """Call `work`, which fits a model or evaluates one, and return its value or its `Failure`.

    The global generators are set to `seed`, if there is one. An error that concerns the whole run
    is raised, and so is a Ctrl-C that the learner caught.
    """
    first_warning = len(_caught_warnings)
    had_torch = pytorch.loaded()
    try:
        with nullcontext() if seed is None else global_seed(seed):
            result = work()
        if not had_torch and pytorch.loaded():
            # The fit itself imported PyTorch, whose generator was therefore not seeded.
            del _caught_warnings[first_warning:]
            return attempt(work, seed)
        return result
    except (RunError, NormMismatchError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        return Failure(one_line(error), error)
    finally:
        if _was_interrupted(_caught_warnings[first_warning:]):
            raise KeyboardInterrupt


def _was_interrupted(fit_warnings: list[warnings.WarningMessage]) -> bool:
    """Whether Ctrl-C reached our handler, or a learner warned that it had caught one."""
    if _interrupted.is_set():
        return True
    return any(is_swallowed_interrupt(warning.message) for warning in fit_warnings)

"""The conditions under which fits run, the same in this process and in any worker."""

import signal
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar

import numpy as np
import sklearn
from threadpoolctl import ThreadpoolController

from stabexp.adapters import pytorch
from stabexp.adapters.settings import global_seed, swallowed_interrupt
from stabexp.errors import RunError, one_line
from stabexp.norms.space import NormMismatchError

T = TypeVar("T")

# Global generators, warning filters and liblinear's seed belong to the process, so threads (as in
# a Dask worker) take turns.
_turn = threading.RLock()
_controller: tuple[int, Any] = (0, None)
_caught: list[warnings.WarningMessage] = []
_interrupted = threading.Event()

# glibc hands freed memory back to the system until it has seen a large block freed, and each fit's
# temporaries then cost page faults. This block is never touched, and so costs nothing.
np.empty(30 * 2**20, np.uint8)


@dataclass(frozen=True)
class Failure:
    """A fit that raised. It is counted and named, and never stands in as a number."""

    message: str
    error: BaseException


def _thread_pools() -> Any:
    # Finding the pools takes milliseconds; only a new import can have added one.
    global _controller
    if _controller[0] != len(sys.modules):
        _controller = (len(sys.modules), ThreadpoolController())
    return _controller[1]


def _note_interrupt(number: int, frame: FrameType | None) -> None:
    _interrupted.set()
    raise KeyboardInterrupt


@contextmanager
def guarded(config: dict[str, Any] | None = None) -> Iterator[None]:
    """One BLAS thread, the caller's scikit-learn `config`, warnings kept, and Ctrl-C noticed."""
    global _caught
    with _turn, ExitStack() as stack:
        stack.enter_context(pytorch.on_one_thread())  # first, while it still knows its own count
        stack.enter_context(_thread_pools().limit(limits=1))
        stack.enter_context(sklearn.config_context(**(config or {})))
        outer, _caught = _caught, stack.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always")
        in_main = threading.current_thread() is threading.main_thread()
        if in_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _note_interrupt)
            stack.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
        try:
            yield
        except SystemExit as error:
            raise exited(error) from error
        finally:
            _caught = outer
            _interrupted.clear()


def exited(error: SystemExit) -> RunError:
    """Left alone, a user's sys.exit(0) would end a run with no result and no sign of failure."""
    return RunError(
        f"Your code called sys.exit({error.code!r}) during the run. Make it raise or return "
        "instead."
    )


def take_warnings() -> dict[str, int]:
    """The warnings since the last call, with their counts."""
    # Resource and import warnings come once a process, or whenever garbage is collected.
    of_fits = [w for w in _caught if not issubclass(w.category, ResourceWarning | ImportWarning)]
    counts = Counter(one_line(w.message) for w in of_fits if isinstance(w.message, Warning))
    _caught.clear()
    return dict(counts)


def attempt(work: Callable[[], T], seed: int | None) -> T | Failure:
    """Run a fit and what looks at it, with the global generators at `seed` if there is one."""
    start, had_torch = len(_caught), pytorch.loaded()
    try:
        with nullcontext() if seed is None else global_seed(seed):
            found = work()
        if had_torch or not pytorch.loaded():
            return found
        del _caught[start:]  # the fit itself imported PyTorch, so that ran unseeded
        return attempt(work, seed)
    except (RunError, NormMismatchError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        return Failure(one_line(error), error)
    finally:
        if _interrupted.is_set() or any(swallowed_interrupt(w.message) for w in _caught[start:]):
            raise KeyboardInterrupt

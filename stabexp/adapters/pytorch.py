"""Control PyTorch's random generators and threads, and read its tensors.

PyTorch is not a dependency, so nothing here imports it. These functions act on it only if the
user's code has already loaded it.
"""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import numpy as np

from stabexp._types import Array
from stabexp.errors import InputError

# PyTorch's layers word this error in several ways, but each names both types.
_DOUBLE = re.compile(r"\bDouble\b|\(double\)|torch\.float64|DoubleTensor")
_FLOAT = re.compile(r"\bFloat\b|\(float\)|torch\.float32|FloatTensor")
# PyTorch's warning for a column of outputs against a vector of targets, unless there is one row.
_BROADCAST_TARGET = (
    r"Using a target size \(torch\.Size\(\[(?!1\])(\d+)\]\)\) that is different to the input size "
    r"\(torch\.Size\(\[\1, 1\]\)\)"
)


def loaded() -> ModuleType | None:
    """The torch module, or None if nothing has imported it."""
    return sys.modules.get("torch")


def as_array(values: object) -> Array:
    """A tensor of any precision and on any device, or an array, as an array of floats."""
    for method in ("detach", "cpu", "double", "numpy"):
        if hasattr(values, method):
            values = getattr(values, method)()
    return np.asarray(values, dtype=float)


@contextmanager
def on_one_thread() -> Iterator[None]:
    """Limit PyTorch to one thread, and restore its number of threads afterwards."""
    torch = loaded()
    if torch is None or torch.get_num_threads() == 1:
        yield
        return
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@contextmanager
def explaining_mismatches() -> Iterator[None]:
    """Raise InputError, with the remedy, if a network does not suit the types that we give it.

    A network that took the user's own float32 columns may not: we widen floats, and make one target
    a vector. Against that vector PyTorch only warns, and trains a column of outputs to the mean.
    """
    if loaded() is None:
        yield
        return
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", _BROADCAST_TARGET, UserWarning)
            yield
    except UserWarning as warning:
        if not re.match(_BROADCAST_TARGET, str(warning)):
            raise
        raise InputError(
            "The network gives a column of outputs, but a learner gets one target as a vector, so "
            "its loss would compare each output with every target. End its forward with "
            ".squeeze(-1)."
        ) from warning
    except (RuntimeError, ValueError) as error:
        if not (_DOUBLE.search(str(error)) and _FLOAT.search(str(error))):
            raise
        raise InputError(
            "The network mixes float32 with float64. A learner gets X and y as float64, and one "
            "target as a vector. Call self.double() at the end of the module's __init__, or "
            "X.float() in its forward. End a regressor's forward with .squeeze(-1)."
        ) from error


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed PyTorch's generators and limit it to one thread, and restore both afterwards."""
    torch = loaded()
    if torch is None:
        yield
        return
    cpu_state = torch.get_rng_state()
    uses_gpus = hasattr(torch, "cuda") and torch.cuda.is_initialized()
    gpu_states = torch.cuda.get_rng_state_all() if uses_gpus else None
    torch.manual_seed(seed)
    try:
        with on_one_thread():
            yield
    finally:
        torch.set_rng_state(cpu_state)
        if gpu_states is not None:
            torch.cuda.set_rng_state_all(gpu_states)

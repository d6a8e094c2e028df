"""Control PyTorch's random generators and threads, and read its tensors.

PyTorch is not a dependency, so nothing here imports it. These functions act on it only if the
user's code has already loaded it.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import numpy as np

from stabexp._types import Array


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

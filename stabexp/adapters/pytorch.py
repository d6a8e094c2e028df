"""PyTorch's generator and threads. It is no dependency, so this acts only where it is loaded."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from stabexp._types import Array


def loaded() -> Any:
    return sys.modules.get("torch")


def as_array(values: Any) -> Array:
    for method in ("detach", "cpu", "double", "numpy"):  # a tensor, of any precision
        values = getattr(values, method)() if hasattr(values, method) else values
    return np.asarray(values, dtype=float)


@contextmanager
def on_one_thread() -> Iterator[None]:
    threads = torch.get_num_threads() if (torch := loaded()) else 1
    if threads != 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if threads != 1:
            torch.set_num_threads(threads)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    if not (torch := loaded()):
        yield
        return
    cuda = getattr(torch, "cuda", None)
    state = torch.get_rng_state()
    on_devices = cuda.get_rng_state_all() if cuda and cuda.is_initialized() else None
    torch.manual_seed(seed)
    try:
        with on_one_thread():
            yield
    finally:
        torch.set_rng_state(state)
        if cuda and on_devices is not None:
            cuda.set_rng_state_all(on_devices)

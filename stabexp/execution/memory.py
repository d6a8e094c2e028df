"""Refusing, before anything is allocated, work that cannot fit in memory."""

import contextlib
from pathlib import Path

import psutil

from stabexp.errors import InputError

_INTERPRETER = 250e6


def capacity() -> float:
    """The machine's memory, or its container's limit."""
    total = float(psutil.virtual_memory().total)
    with contextlib.suppress(OSError, ValueError):
        total = min(total, float(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def check(values: float, workers: int, results: float, remedy: str) -> None:
    """Each worker holds `values` numbers, and the results take `results` bytes."""
    worker = _INTERPRETER + 8 * values
    needed, there = worker * workers + results, capacity()
    if needed > there:
        raise InputError(
            f"This needs about {needed / 1e9:,.1f} GB ({workers} × {worker / 1e9:,.1f} GB "
            f"for fits, {results / 1e9:,.1f} GB for results), but there is "
            f"{there / 1e9:,.1f} GB of memory. Use fewer or smaller {remedy}."
        )

"""Refuses work that cannot fit in memory, before anything is allocated."""

import contextlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

from stabexp.errors import InputError

_INTERPRETER_BYTES = 250e6  # what a worker needs before it holds any data
_BYTES_PER_VALUE = 8
_GB = 1e9


def check(values_per_worker: float, workers: int, result_bytes: float, remedy: str) -> None:
    """Raise InputError if the workers' numbers and the results cannot be in memory together.

    `remedy` completes the sentence "Use fewer or smaller ...".
    """
    worker_bytes = _INTERPRETER_BYTES + _BYTES_PER_VALUE * values_per_worker
    needed = worker_bytes * workers + result_bytes
    available = capacity()
    if needed > available:
        raise InputError(
            f"This needs about {needed / _GB:,.1f} GB ({workers} × {worker_bytes / _GB:,.1f} GB "
            f"for fits, {result_bytes / _GB:,.1f} GB for results), but there is "
            f"{available / _GB:,.1f} GB of memory. Use fewer or smaller {remedy}."
        )


@cache  # reading the limits would take a tenth of a quick call
def capacity(root: Path = Path("/")) -> float:
    """The machine's memory in bytes, or the lowest limit of the container or the batch job."""
    limits = [float(psutil.virtual_memory().total)]
    for file in _limit_files(root):
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(float(file.read_text()))
    return min(limits)


def _limit_files(root: Path) -> Iterator[Path]:
    """The files that may hold a memory limit for this process."""
    for group in _control_groups(root):
        folder = group.lstrip("/")
        yield root / "sys/fs/cgroup" / folder / "memory.max"  # cgroup version 2
        yield root / "sys/fs/cgroup/memory" / folder / "memory.limit_in_bytes"  # version 1


def _control_groups(root: Path) -> set[str]:
    """The Linux control group that limits this process's memory, and every group above it."""
    groups = {"/"}
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            is_version_2 = controllers == ""
            if is_version_2 or "memory" in controllers.split(","):
                groups.add(group)
                groups.update(str(parent) for parent in PurePosixPath(group).parents)
    return groups

"""Refusing, before anything is allocated, work that cannot fit in memory."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from stabexp.errors import InputError

_INTERPRETER = 250e6


def capacity(root: Path = Path("/")) -> float:
    """The machine's memory, or the least limit of its container or its batch job."""
    limits = [float(psutil.virtual_memory().total)]
    for file in _limit_files(root):
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(float(file.read_text()))
    return min(limits)


def _limit_files(root: Path) -> Iterator[Path]:
    """Those of this process's control group and of each group above it, in versions 2 and 1."""
    groups = {"/"}
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                groups |= {group, *map(str, PurePosixPath(group).parents)}
    for group in groups:
        yield root / "sys/fs/cgroup" / group.lstrip("/") / "memory.max"
        yield root / "sys/fs/cgroup/memory" / group.lstrip("/") / "memory.limit_in_bytes"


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

"""Timing, and the line that each benchmark reports."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Line:
    """`ratio` is baseline/stabexp for a target "≥", and stabexp/baseline for a target "≤"."""

    job: str
    size: str
    baseline: str
    baseline_seconds: float
    stabexp_seconds: float
    target: str = ""
    disagreement: float = float("nan")
    baseline_error: float = float("nan")  # its own `disagreement`, if it is an approximation

    @property
    def ratio(self) -> float:
        faster = self.baseline_seconds / self.stabexp_seconds
        return 1 / faster if self.target.startswith("≤") else faster

    @property
    def met(self) -> str:
        if len(self.target) < 2:
            return ""
        goal = float(self.target[1:])
        return (
            "yes" if (self.ratio <= goal if self.target[0] == "≤" else self.ratio >= goal) else "no"
        )


def best_of(repeats: int, work: Callable[[], Any]) -> tuple[float, Any]:
    """The shortest of several runs, and the last answer. Both sides are timed this way."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        answer = work()
        times.append(time.perf_counter() - start)
    return min(times), answer


def in_turns(repeats: int, *works: Callable[[], Any]) -> list[tuple[float, Any]]:
    """`best_of` for each, run alternately, so that a slow spell of the machine hits all alike."""
    rounds = [[best_of(1, work) for work in works] for _ in range(repeats)]
    return [min(runs, key=lambda run: run[0]) for runs in zip(*rounds, strict=True)]


def agree(job: str, ours: Any, theirs: Any, tolerance: float, scale: Any = None) -> float:
    """The largest relative difference. A speed is never reported for a different answer."""
    difference = float(np.max(np.abs(ours - theirs) / (theirs if scale is None else scale)))
    if not difference <= tolerance:
        raise SystemExit(f"{job}: the answers differ by {difference:.2g}, above {tolerance:g}.")
    return difference

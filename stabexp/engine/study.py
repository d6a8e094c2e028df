"""The phases of a study in order: pilot, trials, audit, and the search if one is asked for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stabexp.engine.pairs import Record
from stabexp.engine.plan import Cell, Plan
from stabexp.engine.running import Runner, Work
from stabexp.engine.source import Source
from stabexp.engine.trials import GROUPS, StudyJob
from stabexp.errors import RunError
from stabexp.norms.space import NormMismatchError


@dataclass(frozen=True)
class CellRecords:
    """Everything that was computed for one learner at one size."""

    cell: Cell
    pilot: list[Record]
    trials: list[Record]
    audit: Record
    witness: Record | None


def run_study(
    plan: Plan,
    source: Source,
    runner: Runner,
    *,
    trials: int,
    pairs: int,
    pilot: int | None,
    budget: int,
) -> list[CellRecords]:
    while True:
        try:
            return _run(plan, StudyJob(source, plan.cells, pairs, pilot, budget), runner, trials)
        except NormMismatchError as error:
            # Units carry their norm in their key, so only this learner's are computed again.
            reason, name = error.args
            plan.step_down(name, reason)


def _run(plan: Plan, job: StudyJob, runner: Runner, trials: int) -> list[CellRecords]:
    def work(phase: str, c: int, count: int, fits: float, given: Any = None) -> Work:
        cell = job.cells[c]
        units = [(phase, c, f"{cell.norm.kind} {cell.norm.outputs}", i) for i in range(count)]
        return Work(units, fits * (plan.seconds[cell.name] * cell.n + 5e-4), given)

    def phase(name: str, given: list[Any]) -> list[Work]:
        found = []
        for c, cell in enumerate(job.cells):
            size = job.pilot_size(cell)
            count, fits = {
                "pilot": (min(size, GROUPS), size / GROUPS),
                "trial": (trials, 2 + job.pairs * (0.1 if cell.learner.has_fast_path else 1)),
                "audit": (1, 12),
                "search": (int(job.budget > 0), 2 * job.budget + 1),
            }[name]
            found.append(work(name, c, count, fits, given[c]))
        return found

    nothing = [None] * len(job.cells)
    runner.expect(
        [w for name in ("pilot", "trial", "audit", "search") for w in phase(name, nothing)]
    )
    pilots = runner.run(job, phase("pilot", nothing))
    records = runner.run(job, phase("trial", [_centre(groups) for groups in pilots]))
    _require_some(job.cells, records)
    last = runner.run(job, phase("search", nothing) + phase("audit", [_picks(r) for r in records]))
    witnesses, audits = last[: len(job.cells)], last[len(job.cells) :]
    return [
        CellRecords(cell, pilots[c], records[c], audits[c][0], next(iter(witnesses[c]), None))
        for c, cell in enumerate(job.cells)
    ]


def _centre(groups: list[Record]) -> tuple[list[Any], Any] | None:
    usable = [group for group in groups if group["count"]]
    if len(usable) < 2:
        return None
    return [group["total"] for group in usable], np.array([group["count"] for group in usable])


def _picks(trials: list[Record]) -> list[tuple[int, int]]:
    """The pairs to audit: the one with the largest distance, and the first two others."""
    numbers = [t for t, record in enumerate(trials) if "distance" in record]
    distances = np.nan_to_num([trials[t]["distance"] for t in numbers], nan=-1.0)
    if not numbers or distances.max() < 0:
        return []
    largest = distances.max(axis=1)
    chosen = dict.fromkeys([largest.argmax(), *np.flatnonzero(largest >= 0)[:3]])
    return [(numbers[k], int(distances[k].argmax())) for k in chosen][:3]


def _require_some(cells: list[Cell], records: list[list[Record]]) -> None:
    for name in dict.fromkeys(cell.name for cell in cells):
        own = [
            r
            for cell, trials in zip(cells, records, strict=True)
            if cell.name == name
            for r in trials
        ]
        if not _picks(own):
            raise RunError(
                f"Every pair of fits of {name} failed ({own[0]['failures'][0][1]}). "
                "Check that its settings suit this data."
            )

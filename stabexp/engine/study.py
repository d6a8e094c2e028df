"""The phases of a study in order: pilot, trials, audit, and the search if one is asked for."""

from dataclasses import dataclass, replace

import numpy as np

from stabexp.engine.audit import Audit
from stabexp.engine.plan import Cell, Plan
from stabexp.engine.risks import BLOCK
from stabexp.engine.trials import GROUPS, PilotGroup, StudyJob, Trial
from stabexp.errors import InputError, RunError
from stabexp.execution.fingerprint import digest
from stabexp.execution.records import Record
from stabexp.execution.runner import Runner, Work
from stabexp.norms.choice import descend


@dataclass(frozen=True)
class CellRecords:
    """Everything that was computed for one learner at one size."""

    cell: Cell
    pilot: list[PilotGroup]
    trials: list[Record]
    audit: Audit
    witness: Trial | None


def run_study(plan: Plan, job: StudyJob, runner: Runner, trials: int) -> list[CellRecords]:
    # Units carry their norm in their key, so a step down repeats only that learner's.
    def run() -> list[CellRecords]:
        return _run(plan, replace(job, cells=plan.cells, _spaces={}), runner, trials)

    return descend(plan.ladders, run)


def rehearse_quantities(plan: Plan, job: StudyJob, names: list[str]) -> None:
    """Try each on one pair of each learner, so that a slip in a function costs nothing."""

    def run() -> None:
        cells = {cell.name: cell for cell in reversed(plan.cells)}.values()
        trying = replace(job, cells=list(cells), pairs=1, _spaces={})
        for c, cell in enumerate(cells):
            trials = (trying.trial(number, (c, [])) for number in range(8))
            worked = next((t for t in trials if isinstance(t, Trial) and not t.failures), None)
            for fault in (f for f in (worked.faults if worked else ()) if f.quantity in names):
                raise InputError(
                    f"The quantity {fault.quantity!r} failed for {cell.name} at n={cell.n} "
                    f"({fault.message}). Its function gets a pair, and must give one finite number."
                )

    descend(plan.ladders, run)


def _run(plan: Plan, job: StudyJob, runner: Runner, count: int) -> list[CellRecords]:
    pilots, trials, audits, searches = [], [], [], []
    for c, cell in enumerate(job.cells):
        subject, size = f"{c} {cell.norm.kind} {cell.norm.outputs}", job.pilot_size(cell)
        fit = plan.seconds[cell.name] * cell.n + 5e-4
        fits = 2 + job.pairs * (0.1 if cell.learner.batches else 1)
        fits *= 2 if cell.learner.snapshots and not cell.learner.batches else 1
        pilots.append(Work(StudyJob.pilot, subject, min(size, GROUPS), fit * size / GROUPS, c))
        trials.append(Work(StudyJob.trial, subject, count, fit * fits))
        audits.append(Work(StudyJob.audit, subject, 1, fit * 12))
        searches.append(Work(StudyJob.search, subject, min(job.budget, 1), fit * 2 * job.budget, c))
    runner.expect([*pilots, *trials, *audits, *searches])
    runner.run(job, pilots)
    usable = [[group for group in runner.records(work) if group.count] for work in pilots]
    runner.run(job, [replace(work, given=(c, usable[c])) for c, work in enumerate(trials)])
    found = [runner.records(work) for work in trials]
    _require_some(job.cells, found)
    for c, work in enumerate(trials):
        _find_risks(job, runner, c, work.subject, found[c])
    audits = [replace(work, given=(c, _picks(found[c]))) for c, work in enumerate(audits)]
    runner.run(job, [*searches, *audits])
    return [
        CellRecords(
            cell,
            runner.records(pilots[c]),
            found[c],
            runner.records(audits[c])[0],
            next(iter(runner.records(searches[c])), None),
        )
        for c, cell in enumerate(job.cells)
    ]


def _find_risks(job: StudyJob, runner: Runner, c: int, subject: str, trials: list[Record]) -> None:
    waiting = {
        k: t.risks
        for k, t in enumerate(trials)
        if isinstance(t, Trial) and t.risks.waiting is not None
    }
    # A trial that failed may work when the run resumes, and the blocks then hold other trials.
    subject, coef = (
        f"{subject} {digest(list(waiting))}",
        np.array([r.waiting for r in waiting.values()]),
    )
    work = Work(StudyJob.risks, subject, -(-len(waiting) // BLOCK), 0.05, (c, coef))
    runner.run(job, [work])
    blocks = runner.records(work)
    for k, risks in enumerate(waiting.values()):
        risks.take(blocks[k // BLOCK], k % BLOCK)


def _picks(trials: list[Record]) -> list[tuple[int, int, float]]:
    """(trial, pair, distance) to audit: the largest distance, and the first two others."""
    worked = {t: r.compared.distance for t, r in enumerate(trials) if isinstance(r, Trial)}
    numbers, distances = list(worked), np.nan_to_num(list(worked.values()), nan=-1.0)
    if not numbers or distances.max() < 0:
        return []
    largest = distances.max(axis=1)
    chosen = dict.fromkeys([largest.argmax(), *np.flatnonzero(largest >= 0)[:3]])
    return [(numbers[k], int(distances[k].argmax()), float(largest[k])) for k in chosen][:3]


def _require_some(cells: list[Cell], records: list[list[Record]]) -> None:
    for name in dict.fromkeys(cell.name for cell in cells):
        own = [r for c, cell in enumerate(cells) if cell.name == name for r in records[c]]
        if not _picks(own):
            raise RunError(
                f"Every pair of fits of {name} failed ({next(iter(own[0].failures.values()))}). "
                "Check that its settings suit this data."
            )

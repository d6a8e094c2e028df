"""The phases of a study in order: pilot, trials, audit, and the search if one is asked for."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from stabexp.engine import study_time
from stabexp.engine.audit import Audit
from stabexp.engine.plan import Cell, Plan
from stabexp.engine.risks import TRIALS_PER_BLOCK
from stabexp.engine.study_job import (
    PILOT_GROUPS,
    AuditedPair,
    AuditInput,
    RiskInput,
    StudyJob,
    TrialInput,
)
from stabexp.engine.study_time import CellTime
from stabexp.engine.trials import PilotGroup, Trial
from stabexp.errors import InputError, RunError
from stabexp.execution.fingerprint import digest
from stabexp.execution.records import Record
from stabexp.execution.runner import Runner, Work
from stabexp.norms.choice import descend

_AUDITED_PAIRS = 3  # in each cell
_REHEARSAL_TRIALS = 8  # the rehearsal looks among this many trials for one whose fits work

# For the estimate of the time.
_FITS_PER_AUDIT = 12
_SECONDS_PER_RISK_BLOCK = 0.05


@dataclass(frozen=True)
class CellRecords:
    """Everything that was computed for one learner at one size."""

    cell: Cell
    pilot: list[PilotGroup]
    trials: list[Record]  # a `Trial` for each sample whose own fit worked
    audit: Audit
    witness: Trial | None  # the worst pair that the search found, if there was a search


class _CellWork(NamedTuple):
    """The work of each phase in one cell. The trials and the audit get their input later."""

    pilot: Work[PilotGroup]
    trials: Work[Record]
    audit: Work[Audit]
    search: Work[Trial]


def run_study(plan: Plan, job: StudyJob, runner: Runner, trials: int) -> list[CellRecords]:
    """Run every phase, and start again whenever a learner must step down to another norm.

    Work units carry their norm in their key, so only that learner's units are repeated.
    """

    def run_in_present_norms() -> list[CellRecords]:
        return _run_phases(plan, replace(job, cells=plan.cells), runner, trials)

    return descend(plan.ladders, run_in_present_norms)


def rehearse_quantities(plan: Plan, job: StudyJob, names: list[str]) -> None:
    """Try these quantities on one pair of each learner, so that a mistake in one shows at once."""

    def try_bounds() -> None:
        smallest_cells = {cell.name: cell for cell in reversed(plan.cells)}
        rehearsal = replace(job, cells=list(smallest_cells.values()), pairs=1)
        for cell_index, cell in enumerate(rehearsal.cells):
            trial = _first_working_trial(rehearsal, cell_index)
            if trial is None:
                continue
            for fault in trial.faults:
                if fault.quantity in names:
                    raise InputError(
                        f"The quantity {fault.quantity!r} failed for {cell.name} at n={cell.n} "
                        f"({fault.message}). Its function gets a pair, and must give one finite "
                        "number."
                    )

    descend(plan.ladders, try_bounds)


def _first_working_trial(job: StudyJob, cell_index: int) -> Trial | None:
    for number in range(_REHEARSAL_TRIALS):
        record = job.trial_step(number, TrialInput(cell_index, pilot=[]))
        if isinstance(record, Trial) and not record.failures:
            return record
    return None


def _run_phases(plan: Plan, job: StudyJob, runner: Runner, trials: int) -> list[CellRecords]:
    times = study_time.cell_times(plan, job, trials, may_time=runner.shows_projection)
    works = [_work_in_cell(job, index, trials, time) for index, time in enumerate(times)]
    runner.announce([phase for work in works for phase in work], partial(study_time.remedies, job))

    runner.run(job, [work.pilot for work in works])
    pilots = [runner.records(work.pilot) for work in works]

    trial_works = []
    for index, work in enumerate(works):
        usable_groups = [group for group in pilots[index] if group.count]
        trial_works.append(replace(work.trials, step_input=TrialInput(index, usable_groups)))
    runner.run(job, trial_works)
    trials_by_cell = [runner.records(work.trials) for work in works]
    _require_one_pair_per_learner(job.cells, trials_by_cell)

    audit_works = []
    for index, work in enumerate(works):
        _fill_in_deferred_risks(job, runner, index, trials_by_cell[index])
        audited_pairs = _pairs_to_audit(trials_by_cell[index])
        audit_works.append(replace(work.audit, step_input=AuditInput(index, audited_pairs)))
    search_works = [work.search for work in works]
    runner.run(job, [*search_works, *audit_works])

    records = []
    for index, work in enumerate(works):
        audit = runner.records(work.audit)[0]
        witness = runner.records(work.search)[0] if job.search_budget else None
        records.append(
            CellRecords(job.cells[index], pilots[index], trials_by_cell[index], audit, witness)
        )
    return records


def _subject(job: StudyJob, cell_index: int) -> str:
    """The part of a work unit's key that names its cell and its norm."""
    norm = job.cells[cell_index].norm
    return f"{cell_index} {norm.kind} {norm.outputs}"


def _work_in_cell(job: StudyJob, cell_index: int, trials: int, time: CellTime) -> _CellWork:
    """The number of units in each phase, with a rough time for one unit."""
    cell = job.cells[cell_index]
    subject = _subject(job, cell_index)
    fit_seconds = time.fit

    pilot_size = job.pilot_size(cell)
    groups = min(pilot_size, PILOT_GROUPS)
    group_seconds = fit_seconds * pilot_size / max(groups, 1)

    searches = 1 if job.search_budget else 0
    search_seconds = fit_seconds * 2 * job.search_budget  # each pair takes two fits
    return _CellWork(
        pilot=Work(StudyJob.pilot_step, subject, groups, group_seconds, cell_index),
        trials=Work(StudyJob.trial_step, subject, trials, time.trial),
        audit=Work(StudyJob.audit_step, subject, 1, fit_seconds * _FITS_PER_AUDIT),
        search=Work(StudyJob.search_step, subject, searches, search_seconds, cell_index),
    )


def _fill_in_deferred_risks(
    job: StudyJob, runner: Runner, cell_index: int, trials: list[Record]
) -> None:
    deferred = {}
    for number, trial in enumerate(trials):
        if isinstance(trial, Trial) and trial.risks.deferred_coef is not None:
            deferred[number] = trial.risks
    # A trial that failed may work when the run resumes, and the blocks then hold other trials.
    # So the numbers of the trials are part of the key.
    subject = f"{_subject(job, cell_index)} {digest(list(deferred))}"
    coef = np.array([risks.deferred_coef for risks in deferred.values()])
    blocks = math.ceil(len(deferred) / TRIALS_PER_BLOCK)
    work = Work(
        StudyJob.risk_step, subject, blocks, _SECONDS_PER_RISK_BLOCK, RiskInput(cell_index, coef)
    )
    runner.run(job, [work])

    estimates = runner.records(work)
    for index, risks in enumerate(deferred.values()):
        block, index_in_block = divmod(index, TRIALS_PER_BLOCK)
        risks.fill_in(estimates[block], index_in_block)


def _largest_pairs(trials: list[Record]) -> list[AuditedPair]:
    """The pair with the largest distance in each trial that has a distance."""
    pairs = []
    for number, trial in enumerate(trials):
        if isinstance(trial, Trial) and not np.isnan(trial.compared.distance).all():
            pair = int(np.nanargmax(trial.compared.distance))
            pairs.append(AuditedPair(number, pair, float(trial.compared.distance[pair])))
    return pairs


def _pairs_to_audit(trials: list[Record]) -> list[AuditedPair]:
    """The pair with the largest distance of all, then the largest of the first other trials."""
    pairs = _largest_pairs(trials)
    if not pairs:
        return []
    largest = max(pairs, key=lambda pair: pair.distance)
    others = [pair for pair in pairs if pair is not largest]
    return [largest, *others][:_AUDITED_PAIRS]


def _require_one_pair_per_learner(cells: list[Cell], trials_by_cell: list[list[Record]]) -> None:
    """Raise RunError for a learner that has no distance at any size."""
    trials_by_learner: dict[str, list[Record]] = {}
    for cell, trials in zip(cells, trials_by_cell, strict=True):
        trials_by_learner.setdefault(cell.name, []).extend(trials)
    for name, trials in trials_by_learner.items():
        if not _largest_pairs(trials):
            first_message = next(iter(trials[0].failures.values()))
            raise RunError(
                f"Every pair of fits of {name} failed ({first_message}). "
                "Check that its settings suit this data."
            )

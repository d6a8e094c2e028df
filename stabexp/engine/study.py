"""The phases of a study in order: pilot, trials, audit, and the search if one is asked for."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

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
from stabexp.engine.work_keys import WorkKeys, can_stand_in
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

    def with_only(self, quantities: Collection[str], statistics: Collection[str]) -> Self:
        """The records with just these of their quantities and statistics, in this order."""

        def trimmed(trial: Trial) -> Trial:
            return replace(
                trial,
                values={name: trial.values[name] for name in quantities},
                statistics={name: trial.statistics[name] for name in statistics},
            )

        trials = [trimmed(trial) if isinstance(trial, Trial) else trial for trial in self.trials]
        return replace(self, trials=trials, witness=self.witness and trimmed(self.witness))


class _CellWork(NamedTuple):
    """The work of each phase in one cell. The trials and the audit get their input later."""

    pilot: Work[PilotGroup]
    trials: Work[Record]
    audit: Work[Audit]
    search: Work[Trial]


def run_study(
    plan: Plan, job: StudyJob, runner: Runner, trials: int, keys: WorkKeys
) -> list[CellRecords]:
    """Run every phase, and start again whenever a learner must step down to another norm.

    Work units carry their norm in their key, so only that learner's units are repeated.
    """

    def run_in_present_norms() -> list[CellRecords]:
        return _run_phases(plan, replace(job, cells=plan.cells), runner, trials, keys)

    return descend(plan.ladders, run_in_present_norms)


def rehearse(plan: Plan, job: StudyJob, names: list[str]) -> None:
    """Try these quantities and statistics on one trial of each learner, to show a mistake early."""

    def try_bounds() -> None:
        smallest_cells = {cell.name: cell for cell in reversed(plan.cells)}
        rehearsal = replace(job, cells=list(smallest_cells.values()), pairs=1)
        for cell_index, cell in enumerate(rehearsal.cells):
            trial = _first_working_trial(rehearsal, cell_index)
            if trial is None:
                continue
            for fault in trial.faults:
                if fault.quantity not in names:
                    continue
                is_statistic = fault.quantity in job.statistics
                noun = "statistic" if is_statistic else "quantity"
                given = "the fitted model, X and y" if is_statistic else "a pair"
                raise InputError(
                    f"The {noun} {fault.quantity!r} failed for {cell.name} at n={cell.n} "
                    f"({fault.message}). Its function gets {given}, and must give one finite "
                    "number."
                )

    descend(plan.ladders, try_bounds)


def _first_working_trial(job: StudyJob, cell_index: int) -> Trial | None:
    for number in range(_REHEARSAL_TRIALS):
        record = job.trial_step(number, TrialInput(cell_index, pilot=[]))
        if isinstance(record, Trial) and not record.failures:
            return record
    return None


def _run_phases(
    plan: Plan, job: StudyJob, runner: Runner, trials: int, keys: WorkKeys
) -> list[CellRecords]:
    def planned_work(*, may_time: bool) -> list[_CellWork]:
        times = study_time.cell_times(plan, job, trials, may_time=may_time)
        return [_work_in_cell(job, keys, index, trials, time) for index, time in enumerate(times)]

    works = planned_work(may_time=False)
    for work in works:
        runner.adopt(work.trials, can_stand_in)
        runner.adopt(work.search, can_stand_in)
    # Timing takes real fits, which a study whose trials are all saved can do without.
    if runner.shows_projection and not all(runner.has_finished(work.trials) for work in works):
        works = planned_work(may_time=True)
    runner.announce([phase for work in works for phase in work], partial(study_time.remedies, job))

    runner.run(job, [work.pilot for work in works])
    pilots = [runner.records(work.pilot) for work in works]

    trial_works = [
        _after_pilot(work.trials, keys, job, index, pilots[index])
        for index, work in enumerate(works)
    ]
    runner.run(job, trial_works)
    trials_by_cell = [runner.records(work) for work in trial_works]
    _require_one_pair_per_learner(job.cells, trials_by_cell)

    audit_works = []
    for index, work in enumerate(works):
        _fill_in_deferred_risks(job, keys, runner, index, trials_by_cell[index])
        audited = _pairs_to_audit(trials_by_cell[index])
        # Another number of trials may bring other pairs.
        subject = keys.of_cell(job.cells[index], [(pair.trial, pair.pair) for pair in audited])
        audit_works.append(
            replace(work.audit, subject=subject, step_input=AuditInput(index, audited))
        )
    search_works = [work.search for work in works]
    runner.run(job, [*search_works, *audit_works])

    records = []
    for index, cell in enumerate(job.cells):
        audit = runner.records(audit_works[index])[0]
        witness = runner.records(search_works[index])[0] if job.search_budget else None
        records.append(CellRecords(cell, pilots[index], trials_by_cell[index], audit, witness))
    return records


def _after_pilot(
    trials: Work[Record], keys: WorkKeys, job: StudyJob, cell_index: int, pilot: list[PilotGroup]
) -> Work[Record]:
    """The trials with their input, which is the pilot's groups."""
    failed_fits = [number for group in pilot for number in group.failures]
    if failed_fits:  # they may work in a later run, whose trials then have another centre
        trials = replace(trials, subject=keys.of_trials(job.cells[cell_index], failed_fits))
    usable_groups = [group for group in pilot if group.count]
    return replace(trials, step_input=TrialInput(cell_index, usable_groups))


def _work_in_cell(
    job: StudyJob, keys: WorkKeys, cell_index: int, trials: int, time: CellTime
) -> _CellWork:
    """The number of units in each phase, with a rough time for one unit."""
    cell = job.cells[cell_index]
    subject = keys.of_cell(cell)
    search_subject = keys.of_trials(cell, job.search_budget)
    fit_seconds = time.fit

    pilot_size = job.pilot_size(cell)
    groups = min(pilot_size, PILOT_GROUPS)
    group_seconds = fit_seconds * pilot_size / max(groups, 1)

    searches = 1 if job.search_budget else 0
    search_seconds = fit_seconds * 2 * job.search_budget  # each pair takes two fits
    return _CellWork(
        pilot=Work(StudyJob.pilot_step, subject, groups, group_seconds, cell_index),
        trials=Work(StudyJob.trial_step, keys.of_trials(cell), trials, time.trial),
        audit=Work(StudyJob.audit_step, subject, 1, fit_seconds * _FITS_PER_AUDIT),
        search=Work(StudyJob.search_step, search_subject, searches, search_seconds, cell_index),
    )


def _fill_in_deferred_risks(
    job: StudyJob, keys: WorkKeys, runner: Runner, cell_index: int, trials: list[Record]
) -> None:
    deferred = {}
    for number, trial in enumerate(trials):
        if isinstance(trial, Trial) and trial.risks.deferred_coef is not None:
            deferred[number] = trial.risks
    # A trial that failed may work when the run resumes, and the blocks then hold other trials.
    # So the numbers of the trials are part of the key.
    subject = keys.of_cell(job.cells[cell_index], digest(list(deferred)))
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

"""A run on one given sample: from a first fit to the records of every step of a `GivenJob`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from stabexp._types import Array, Features, Sample
from stabexp.adapters import intake
from stabexp.adapters.fits import Fits
from stabexp.adapters.learner import Learner
from stabexp.data import rows
from stabexp.data.changes import Changes
from stabexp.engine import audit
from stabexp.engine.audit import Audit
from stabexp.engine.bag_estimates import FEWEST_BAGS
from stabexp.engine.bag_pool import BagFailedError, BagPool, PoolEstimates
from stabexp.engine.fitted import Comparison, FittedSample
from stabexp.engine.given_job import (
    COEFFICIENT_LADDER,
    DISTANCE_LADDER,
    Effects,
    GivenJob,
    Predicted,
    RankingScope,
)
from stabexp.engine.given_work import GivenWork, remedies
from stabexp.engine.plan import all_failed, exactness_remedy, first_fit
from stabexp.engine.seeds import fit_seed
from stabexp.errors import InputError, RunError, check_count
from stabexp.execution import memory
from stabexp.execution.guard import Failure, guarded, take_warnings
from stabexp.execution.records import Record
from stabexp.execution.runner import Runner, Work
from stabexp.norms.choice import Norm, NormChoice, NormLadder, descend, ladder_for, ladder_for_terms

_NOISE_DRAWS = 5  # other seeds, and as many other orders of the rows, and as many nudges
# The tolerance is audited on so many of the largest distances, and of the first ones.
_AUDITED_LARGEST = 3
_AUDITED_FIRST = 2
_MOST_COEFFICIENT_CHANGES = 5e7  # changes × coefficients; beyond this many, none are recorded
_BYTES_PER_OUTPUT = 32.0
_FITS_PER_AUDIT = 2 + _AUDITED_LARGEST + _AUDITED_FIRST  # for the estimate of the time


@dataclass(frozen=True)
class FullFit:
    """What is reported about the fit on all rows."""

    predicted: Predicted | None  # only for a ranking
    is_constant: bool
    interpolates: bool


@dataclass(frozen=True)
class GivenRecords:
    """Everything that was computed on one given sample."""

    job: GivenJob
    ladders: dict[str, NormLadder]
    moved: Effects  # of all the changes, in order
    held_out_failures: dict[int, str]  # of removals made only for a held-out loss, by ranked row
    audit: Audit
    noise: list[Audit]
    resamples: list[Record]  # a `Predicted` for each one that worked
    full: FullFit
    warnings: list[dict[str, int]]
    pooled: PoolEstimates | None  # if the distances come from a pool of bags
    pool_failure: str  # why refits took the place of a pool; empty if they did not


def check_memory(
    learner: Learner,
    X: Features,
    point_count: int,
    outputs: int,
    workers: int,
    pool: BagPool | None = None,
) -> None:
    """Raise InputError unless the fits on X, that many `outputs` and any pool fit in memory."""
    n = X.shape[0]
    d = X.shape[-1] if X.ndim == 2 else 1
    values = intake.values_held(learner.estimator, n, d, max(point_count, n), sparse.issparse(X))
    result_bytes = _BYTES_PER_OUTPUT * outputs
    remedy = "rows, points, resamples or jobs"
    if learner.solver_values(n) > values:
        values = learner.solver_values(n)
        remedy = f"samples or jobs{exactness_remedy(learner)}"
    if pool:
        result_bytes += pool.bytes_needed(workers)
        remedy = f"bags, {remedy}"
    memory.check(values, workers, result_bytes, remedy)


def coefficient_count(learner: Learner, X: Features, changes: int) -> int:
    """Roughly how many changes of coefficients the ranking of an exact learner records."""
    count = changes * X.shape[-1] * learner.outputs
    return int(count) if learner.is_exact and count <= _MOST_COEFFICIENT_CHANGES else 0


def pool_of(X: Features, y: Array, changes: Changes) -> list[Sample]:
    """All the rows that a fit may meet: the sample, and any new rows that the changes bring."""
    check_count("The number of rows", len(y), 2)
    new_rows = [(X_new, y_new) for X_new, y_new in changes.donor_samples if X_new is not X]
    return [(X, y), *new_rows]


def coefficient_ladder(fit: Fits, learner: Learner, X: Features, changes: int = 0) -> NormLadder:
    """The norm in which to read coefficients. If they cannot be read, the ladder says why."""
    too_many = NormLadder(2.0, [], ["there would be too many; choose fewer rows"])
    if changes * X.shape[-1] > _MOST_COEFFICIENT_CHANGES:  # spares the test of a wide model
        return too_many
    try:
        ladder = ladder_for_terms(fit, learner.estimator, X)
    except InputError:
        return NormLadder(2.0, [], ["the model is not affine"])
    # Several outputs, or the categories of a column, give more coefficients than there are columns.
    if changes and changes * ladder.norm.space(X).embed(fit).size > _MOST_COEFFICIENT_CHANGES:
        return too_many
    return ladder


class GivenRun:
    """Measures the neighbours of one given sample.

    The constructor fits the learner once and chooses the norms, so that bad input shows before
    anything is written.
    """

    def __init__(
        self,
        learner: Learner,
        X: Features,
        y: Array,
        changes: Changes,
        *,
        norm: NormChoice,
        points: Features | None,
        seed: int,
        ranked: RankingScope | None = None,
        pool: BagPool | None = None,
        suggested_bags: int | None = None,
    ) -> None:
        """`suggested_bags` is the size of a pool that could answer removals, if one could."""
        self._suggested_bags = suggested_bags
        self.name = intake.name_of(learner.estimator)
        self.ladders = {COEFFICIENT_LADDER: NormLadder(2.0, [], [])}
        self._pool_failure = ""
        base_seed = fit_seed(seed, "single")

        def choose_norms(fit: Fits) -> FittedSample:
            ladder = ladder_for(norm, fit, learner.estimator, X, points)
            # Below scores come only labels. One neighbour that lacks a class must not force those
            # on all the others, so that neighbour fails instead.
            ladder.rungs = [replace(rung, fails_unaligned=True) for rung in ladder.rungs]
            self.ladders[DISTANCE_LADDER] = ladder
            if ranked:
                self.ladders[COEFFICIENT_LADDER] = coefficient_ladder(fit, learner, X, len(changes))
            if pool and self._coefficient_norm:
                self.ladders[COEFFICIENT_LADDER].step_down("a pool of bags gives only predictions")
            space = ladder.norm.space(X)
            return FittedSample(learner, space, X, y, base_seed, fit, space.embed(fit))

        with guarded():
            base, self.fit_time = first_fit(self.name, learner, [(X, y)], base_seed, choose_norms)
            self.warnings = take_warnings()
        self.job = GivenJob(
            learner, X, y, changes, seed, self._distance_norm, self._coefficient_norm, ranked, pool
        )
        self.job.base = base  # spares this process a second fit
        with guarded():
            explained = base.attempt(lambda: self.job.explained_outputs)
        if isinstance(explained, Failure):
            raise InputError(
                f"{self.name} cannot predict the points in explain ({explained.message}). Give "
                "rows like those that it is fitted on."
            )

    @property
    def _distance_norm(self) -> Norm:
        return self.ladders[DISTANCE_LADDER].norm

    @property
    def _coefficient_norm(self) -> Norm | None:
        rungs = self.ladders[COEFFICIENT_LADDER].rungs
        return rungs[0] if rungs else None

    def run(self, runner: Runner, *, resamples: int = 0, reseed: bool = False) -> GivenRecords:
        """Run every step. With `reseed`, also measure the effect of the seed and the row order."""
        run_steps = partial(self._run_in_present_norms, runner, resamples, reseed)
        try:
            return descend(self.ladders, run_steps)
        except BagFailedError as error:
            if self.job.pool is None or self.job.pool.is_required:
                raise
            self._pool_failure = error.reason
            self._suggested_bags = None
        self.job = replace(self.job, pool=None)
        return descend(self.ladders, run_steps)

    def _run_in_present_norms(self, runner: Runner, resamples: int, reseed: bool) -> GivenRecords:
        job = self._job_in_present_norms()
        removals = job.changes[:0]  # those that are needed only for their held-out losses
        if job.ranked and not job.ranks_by_removal:
            removals = job.ranked.removals
        # The infinite ensemble has no seed, and a pool has standard errors in place of the probes.
        refitted = job.changes[:0] if job.pool else job.changes
        noise_draws = _NOISE_DRAWS if reseed and job.learner.can_vary and not job.pool else 0
        nudges = _NOISE_DRAWS if len(refitted) and not job.learner.is_exact else 0

        planner = GivenWork(job, self.fit_time, may_time=runner.shows_projection)
        growing = planner.of_bags()
        comparing = planner.of_changes(GivenJob.compare_step, job.compare, refitted)
        holding_out = planner.of_changes(GivenJob.hold_out_step, job.hold_out, removals)
        measuring_noise = planner.of_refits(GivenJob.noise_step, noise_draws, fits_per_unit=2)
        nudging = planner.of_refits(GivenJob.nudge_step, nudges, fits_per_unit=2)
        resampling = planner.of_resamples(resamples)
        audits = 0 if job.learner.is_exact or job.pool else 1
        auditing = planner.of_refits(GivenJob.audit_step, audits, _FITS_PER_AUDIT)
        works = [growing, comparing, holding_out, measuring_noise, nudging, resampling]
        runner.announce(
            [*works, auditing],
            partial(remedies, job, self._suggested_bags),
            closing_seconds=job.pool.estimation_seconds if job.pool else 0.0,
        )
        runner.run(job, works)

        compared = runner.records(comparing)
        held_out = runner.records(holding_out)
        resampled = runner.records(resampling)
        moved = _joined(compared, job.unit_size(job.changes))
        if held_out:
            moved.held_out = np.concatenate([record.losses for record in held_out])
        self._require_one_distance(job, moved)
        bags = runner.records(growing)
        pooled = None
        if job.pool:
            with guarded():
                pooled = job.pool.estimate(bags, job.scoring)
            moved = _as_effects(pooled, job.pool)

        unit_warnings = [record.warnings for record in [*bags, *compared, *held_out, *resampled]]
        return GivenRecords(
            job=job,
            ladders=self.ladders,
            moved=moved,
            held_out_failures=_joined_failures(held_out, job.unit_size(removals)),
            audit=self._audit(runner, job, auditing, moved.compared.distance),
            noise=[*runner.records(measuring_noise), *runner.records(nudging)],
            resamples=resampled,
            full=self._describe_full_fit(job),
            warnings=[self.warnings, *unit_warnings],
            pooled=pooled,
            pool_failure=self._pool_failure,
        )

    def _job_in_present_norms(self) -> GivenJob:
        """The first job, which holds the full fit, unless a ladder has stepped down since."""
        norm = self._distance_norm
        coefficient_norm = self._coefficient_norm
        if self.job.norm is norm and self.job.coefficient_norm is coefficient_norm:
            return self.job
        return replace(self.job, norm=norm, coefficient_norm=coefficient_norm)

    def _require_one_distance(self, job: GivenJob, moved: Effects) -> None:
        """Raise an error if there are neighbours and all of them failed."""
        distance = moved.compared.distance
        if distance.size and np.isnan(distance).all():
            X, _ = rows.join(pool_of(job.X, job.y, job.changes))
            raise all_failed(self.name, "perturbed fit", moved.failures[0], X)

    def _audit(self, runner: Runner, job: GivenJob, work: Work[Audit], distance: Array) -> Audit:
        """Audit the changes with the largest distances, and the first ones that worked."""
        if work.count == 0:
            return Audit()
        worked = np.flatnonzero(~np.isnan(distance))
        largest_first = worked[np.argsort(-distance[worked], kind="stable")]
        # The replacements of one outlier must not take every place.
        _, first_of_each_row = np.unique(job.changes.at[largest_first, 0], return_index=True)
        largest_first = largest_first[np.sort(first_of_each_row)]
        picks = np.union1d(largest_first[:_AUDITED_LARGEST], worked[:_AUDITED_FIRST])
        work = replace(work, step_input=picks)
        runner.run(job, [work])
        (record,) = runner.records(work)
        return replace(record, untightened=list(distance[picks]))

    def _describe_full_fit(self, job: GivenJob) -> FullFit:
        def describe() -> FullFit:
            predicted = job.predict(job.base.fit) if job.ranked else None
            interpolates = job.norm.points is None and audit.interpolates(job.base)
            return FullFit(predicted, audit.is_constant(job.base.fit, job.X), interpolates)

        with guarded():
            outcome = job.base.attempt(describe)
        if isinstance(outcome, Failure):
            raise RunError(f"{self.name} cannot predict ({outcome.message}). Check the learner.")
        return outcome


def _as_effects(pooled: PoolEstimates, pool: BagPool) -> Effects:
    """A pool's estimates in the form that refits give. Raises InputError if it has none."""
    if np.isnan(pooled.distance).all():
        raise InputError(
            f"No distance can be estimated, since that takes {FEWEST_BAGS} bags that lack the "
            f"removed rows and {FEWEST_BAGS} that do not. Use many more than {pool.count:,} bags, "
            "or pass bags=0 (--bags 0) to refit."
        )
    count = len(pooled.distance)
    compared = Comparison(pooled.distance, np.full(count, np.nan), np.full(count, np.nan), {})
    return Effects(compared, np.empty((count, 0)), pooled.held_out, pooled.explained)


def _joined(units: list[Effects], unit_size: int) -> Effects:
    """The records of consecutive work units as one record of all the changes."""
    if not units:
        no_comparison = Comparison(np.empty(0), np.empty(0), np.empty(0), {})
        return Effects(no_comparison, np.empty((0, 0)), np.empty(0), np.empty((0, 0, 0)))

    parts = {}
    for name in units[0].compared.parts:
        parts[name] = np.concatenate([unit.compared.parts[name] for unit in units])
    compared = Comparison(
        distance=np.concatenate([unit.compared.distance for unit in units]),
        error=np.concatenate([unit.compared.error for unit in units]),
        n_iter=np.concatenate([unit.compared.n_iter for unit in units]),
        parts=parts,
    )
    return Effects(
        compared,
        coefficients=np.concatenate([unit.coefficients for unit in units]),
        held_out=np.concatenate([unit.held_out for unit in units]),
        explained=np.concatenate([unit.explained for unit in units]),
        failures=_joined_failures(units, unit_size),
    )


def _joined_failures(units: Sequence[Record], unit_size: int) -> dict[int, str]:
    """The failures of consecutive work units, by their positions among all the changes."""
    failures = {}
    for number, unit in enumerate(units):
        for position, message in unit.failures.items():
            failures[number * unit_size + position] = message
    return failures

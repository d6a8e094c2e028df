"""The engine on one given sample: from a first fit to the records of every step."""

from dataclasses import dataclass, replace
from typing import Any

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
from stabexp.engine.fitted import Comparison, FittedSample
from stabexp.engine.given_job import GivenJob, Moved, Predicted, Ranked
from stabexp.engine.plan import all_failed, first_fit
from stabexp.engine.seeds import fit_seed
from stabexp.errors import InputError, RunError, check_count
from stabexp.execution import memory
from stabexp.execution.guard import Failure, guarded, take_warnings
from stabexp.execution.records import Record
from stabexp.execution.runner import Runner, Work
from stabexp.norms.choice import Norm, NormChoice, NormLadder, descend, ladder_for

_NOISE_DRAWS = 5


@dataclass(frozen=True)
class FullFit:
    predicted: Predicted | None
    is_constant: bool
    interpolates: bool


@dataclass(frozen=True)
class GivenRecords:
    job: GivenJob
    ladders: dict[str, NormLadder]
    moved: Moved  # of all the changes, in order
    audit: Audit
    noise: list[Audit]
    resamples: list[Record]
    full: FullFit
    warnings: list[dict[str, int]]


def check_memory(estimator: Any, X: Features, outputs: int, workers: int) -> None:
    n, d = X.shape[0], X.shape[-1] if X.ndim == 2 else 1
    values = intake.values_held(estimator, n, d, n, sparse.issparse(X))
    memory.check(values, workers, 32.0 * outputs, "rows, resamples or jobs")


def pool_of(X: Features, y: Array, changes: Changes) -> list[Sample]:
    """All the rows that a fit may meet."""
    check_count("The number of rows", len(y), 2)
    return [(X, y), *(new for new in changes.newcomers if new[0] is not X)]


class GivenRun:
    """Making one fits the learner once, so that bad input shows before anything is written."""

    def __init__(
        self,
        learner: Learner,
        X: Features,
        y: Array,
        changes: Changes,
        *,
        norm: NormChoice,
        points: Features,
        seed: int,
        ranked: Ranked | None = None,
    ) -> None:
        self.name = intake.name_of(learner.estimator)
        self.ladders = {"coefficients": NormLadder(2.0, [], [])}

        def look(fit: Fits) -> FittedSample:
            self.ladders[""] = ladder_for(norm, fit, learner.estimator, X, points)
            if ranked:
                self.ladders["coefficients"] = of_coefficients(fit, learner, X, len(changes))
            # Below scores come only labels, which one neighbour must not force on all the others.
            rungs = self.ladders[""].rungs
            rungs[:] = [replace(rung, fails_unaligned=True) for rung in rungs]
            space = self.ladders[""].norm.space(X)
            return FittedSample(learner, space, X, y, base_seed, fit, space.embed(fit))

        base_seed = fit_seed(seed, "single")
        with guarded():
            base, self.seconds = first_fit(self.name, learner, [(X, y)], base_seed, look)
            self.warnings = take_warnings()
        self.job = GivenJob(learner, X, y, changes, seed, *self._rungs(), ranked)
        vars(self.job)["base"] = base

    def _rungs(self) -> tuple[Norm, Norm | None]:
        return self.ladders[""].norm, next(iter(self.ladders["coefficients"].rungs), None)

    def run(self, runner: Runner, *, resamples: int = 0, noise: bool = False) -> GivenRecords:
        return descend(self.ladders, lambda: self._run(runner, resamples, noise))

    def _run(self, runner: Runner, resamples: int, noise: bool) -> GivenRecords:
        job, (norm, follows) = self.job, self._rungs()
        if job.norm is not norm or job.coefficient_norm is not follows:
            job = replace(job, norm=norm, coefficient_norm=follows)
        subject, fit = f"{norm.kind} {norm.outputs} {bool(follows)}", self.seconds + 1e-4

        def in_blocks(step: Any, changes: Changes) -> Work[Any]:
            size = job.block(changes)
            return Work(step, subject, -(-len(changes) // size), fit * min(size, 50))

        compare = in_blocks(GivenJob.compare, job.changes)
        holding = job.ranked.removals if job.ranked and not job.removes else job.changes[:0]
        hold_out = in_blocks(GivenJob.hold_out, holding)
        draws = _NOISE_DRAWS if noise and job.learner.can_vary else 0
        noises = Work(GivenJob.noise, subject, draws, fit * 2)
        resample = Work(GivenJob.resample, subject, resamples, fit)
        works = [compare, hold_out, noises, resample]
        runner.expect(works)
        if compare.count * compare.seconds / runner.workers > 60 and job.ranked:
            runner.say("To rank a random sample of the rows instead, pass rows=N (--rows N).")
        runner.run(job, works)
        moved = _joined(runner.records(compare), job.block(job.changes))
        if held_out := runner.records(hold_out):
            moved.held_out = np.concatenate([each.losses for each in held_out])
        distance = moved.compared.distance
        picks = usable = np.flatnonzero(~np.isnan(distance))
        if usable.size:
            picks = np.unique([usable[np.argmax(distance[usable])], *usable[:2]])
        elif distance.size:
            pool = rows.join(pool_of(job.X, job.y, job.changes))[0]
            raise all_failed(self.name, "perturbed fit", moved.failures[0], pool)
        audits = Work(GivenJob.audit, subject, int(not job.learner.is_exact), fit * 5, picks)
        runner.run(job, [audits])
        audited = replace(next(iter(runner.records(audits)), Audit()), loose=list(distance[picks]))
        with guarded():
            full = job.base.attempt(lambda: _describe_full(job))
        if isinstance(full, Failure):
            raise RunError(f"{self.name} cannot predict ({full.message}). Check the learner.")
        resampled = runner.records(resample)
        warned = [r.warnings for r in [*runner.records(compare), *held_out, *resampled]]
        return GivenRecords(
            job,
            self.ladders,
            moved,
            audited,
            runner.records(noises),
            resampled,
            full,
            [self.warnings, *warned],
        )


def of_coefficients(fit: Fits, learner: Learner, X: Features, changes: int = 0) -> NormLadder:
    if changes * X.shape[-1] > 5e7:
        return NormLadder(2.0, [], ["there would be too many; choose fewer rows"])
    try:
        return ladder_for(2.0, fit, learner.estimator, X)
    except InputError:
        return NormLadder(2.0, [], ["the model is not affine"])


def _describe_full(job: GivenJob) -> FullFit:
    predicted = job.predict(job.base.fit) if job.ranked else None
    interpolates = job.norm.points is None and audit.interpolates(job.base)
    return FullFit(predicted, audit.is_constant(job.base.fit, job.X), interpolates)


def _joined(blocks: list[Moved], size: int) -> Moved:
    if not blocks:
        return Moved(
            Comparison(np.empty(0), np.empty(0), np.empty(0), {}), np.empty((0, 0)), np.empty(0)
        )
    each = [block.compared for block in blocks]
    distance, error, n_iter = np.concatenate(
        [(c.distance, c.error, c.n_iter) for c in each], axis=1
    )
    parts = {name: np.concatenate([c.parts[name] for c in each]) for name in each[0].parts}
    return Moved(
        Comparison(distance, error, n_iter, parts),
        np.concatenate([b.coefficients for b in blocks]),
        np.concatenate([b.held_out for b in blocks]),
        failures={k * size + j: why for k, b in enumerate(blocks) for j, why in b.failures.items()},
    )

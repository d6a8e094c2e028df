"""The engine on one given sample: its neighbours, its resamples, and its own noise."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from stabexp._types import Array, Features
from stabexp.adapters import intake
from stabexp.adapters.fits import OUTPUTS, Fits, UnalignedError
from stabexp.adapters.learner import Learner
from stabexp.data import rows
from stabexp.data.changes import Changes, Resamples
from stabexp.engine import audit
from stabexp.engine.audit import Audit
from stabexp.engine.fitted import Comparison, FittedSample, fit_sample
from stabexp.engine.plan import all_failed, first_fit
from stabexp.engine.seeds import fit_seed, stream
from stabexp.errors import InputError, RunError, check_count
from stabexp.execution import memory
from stabexp.execution.guard import Failure, attempt, guarded, take_warnings
from stabexp.execution.records import Record
from stabexp.execution.runner import Runner, Work
from stabexp.norms.affine import CoefficientSpace
from stabexp.norms.choice import Norm, NormChoice, NormLadder, descend, ladder_for, on_ladder
from stabexp.norms.space import NormMismatchError

_NOISE_DRAWS = 5


@dataclass
class Moved(Record):
    compared: Comparison
    coefficients: Array  # the full fit's minus each neighbour's; no columns unless followed


@dataclass
class Predicted(Record):
    outputs: Array
    labels: Array | None


@dataclass
class GivenJob:
    """`shown` are the rows whose predictions are resampled."""

    learner: Learner
    X: Features
    y: Array
    changes: Changes
    seed: int
    norm: Norm
    follows_coefficients: bool
    shown: Array

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("base", "affine")}

    @property
    def block(self) -> int:
        """Changes a unit. It is fixed, since a batch's size can move its last digits."""
        is_batched = type(self.changes) in self.learner.batches
        return max(2**21 // max(self.X.shape[-1], 128), 1) if is_batched else 1

    @cached_property
    def base(self) -> FittedSample:
        seed = fit_seed(self.seed, "single")
        base = fit_sample(self.learner, self.norm.space(self.X), self.X, self.y, seed)
        take_warnings()  # counted once, with the first fit, and not once in each worker
        if isinstance(base, Failure):
            raise RunError(f"The fit on all rows failed ({base.message}). Check the learner.")
        return base

    @cached_property
    def affine(self) -> tuple[CoefficientSpace, Array]:
        space = CoefficientSpace(self.X, 2.0)
        return space, space.embed(self.base.fit)

    @property
    def output_kind(self) -> str:
        return next(kind for kind in OUTPUTS if self.base.fit.offers(kind))

    def compare(self, number: int, _: None) -> Moved:
        changes = self.changes[number * self.block : (number + 1) * self.block]
        width = self.affine[1].shape[1] if self.follows_coefficients else 0
        moves = np.full((len(changes), width), np.nan)

        def look(fits: Fits, which: Array, _: Array) -> None:
            with on_ladder("coefficients"):
                try:
                    moves[which] = self.affine[1] - self.affine[0].embed(fits)
                except NormMismatchError as error:  # a missing class costs only that row's
                    if not isinstance(error.__cause__, UnalignedError):
                        raise

        compared = self.base.compare(changes, look if width else None, width)
        return Moved(compared, moves, failures=compared.failures)

    def noise(self, number: int, _: None) -> Audit:
        reseeded = audit.reseeded(self.base, number, fixed_too=True)
        return Audit(reseeded=[reseeded], reordered=[audit.reordered(self.base, number)])

    def audit(self, _: int, picks: Array) -> Audit:
        tightened = audit.tightened(self.base, self.changes[picks])
        return Audit(repeated=[audit.repeated(self.base)], tightened=tightened)

    def resample(self, number: int, _: None) -> Record:
        n, seed = len(self.base.y), fit_seed(self.seed, "resample", number)
        change = Resamples(stream(self.seed, "resample", number).integers(n, size=(1, n)))
        sample = change.apply(self.X, self.y, 0)
        found = attempt(lambda: self.predict(self.learner.fit(*sample, seed)), seed)
        return Record(failures={number: found.message}) if isinstance(found, Failure) else found

    def predict(self, fit: Fits) -> Predicted:
        X = rows.take(self.X, self.shown)
        labels = fit.outputs(X, "labels")[0] > 0 if self.learner.target.classes else None
        return Predicted(fit.outputs(X, self.output_kind)[0], labels)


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


class GivenRun:
    """Making one fits the learner once, so that bad input shows before anything is written."""

    def __init__(
        self,
        given: Any,
        X: Features,
        y: Array,
        changes: Changes,
        *,
        norm: NormChoice,
        points: Any,
        seed: int,
        shown: Array | None = None,
    ) -> None:
        """With `shown`, also follow the coefficients, and those rows' predictions."""
        n = check_count("The number of rows", len(y), 2)
        points = None if points is None else rows.as_points(points, X)
        self.pool = [(X, y), *(new for new in changes.newcomers if new[0] is not X)]
        learner = intake.adapt(intake.estimators_for(given, n, changes.rows_lost), self.pool)
        self.name = intake.name_of(learner.estimator)
        self.ladders = {"coefficients": NormLadder(2.0, [], [])}

        def look(fit: Fits) -> FittedSample:
            self.ladders[""] = ladder_for(norm, fit, learner.estimator, X, points)
            if shown is not None:
                self.ladders["coefficients"] = _of_coefficients(fit, learner, X, len(changes))
            # Below scores come only labels, which one neighbour must not force on all the others.
            rungs = self.ladders[""].rungs
            rungs[:] = [replace(rung, fails_unaligned=True) for rung in rungs]
            space = self.ladders[""].norm.space(X)
            return FittedSample(learner, space, X, y, base_seed, fit, space.embed(fit))

        base_seed = fit_seed(seed, "single")
        with guarded():
            base, self.seconds = first_fit(self.name, learner, [(X, y)], base_seed, look)
            self.warnings = take_warnings()
        rows_shown = np.arange(0) if shown is None else shown
        self.job = GivenJob(learner, X, y, changes, seed, *self._rungs(), rows_shown)
        vars(self.job)["base"] = base

    def _rungs(self) -> tuple[Norm, bool]:
        return self.ladders[""].norm, bool(self.ladders["coefficients"].rungs)

    def run(self, runner: Runner, *, resamples: int = 0, noise: bool = False) -> GivenRecords:
        return descend(self.ladders, lambda: self._run(runner, resamples, noise))

    def _run(self, runner: Runner, resamples: int, noise: bool) -> GivenRecords:
        job, (norm, follows) = self.job, self._rungs()
        if job.norm is not norm or job.follows_coefficients != follows:
            job = replace(job, norm=norm, follows_coefficients=follows)
        subject, fit = f"{norm.kind} {norm.outputs} {follows}", self.seconds + 1e-4
        blocks, draws = -(-len(job.changes) // job.block), _NOISE_DRAWS if noise else 0
        compare = Work(GivenJob.compare, subject, blocks, fit * min(job.block, 50))
        noises = Work(GivenJob.noise, subject, draws if job.learner.can_vary else 0, fit * 2)
        resample = Work(GivenJob.resample, subject, resamples, fit)
        works = [compare, noises, resample]
        runner.expect(works)
        if sum(w.count * w.seconds for w in works) / runner.workers > 60 and job.shown.size:
            runner.say("To rank a random sample of the rows instead, pass rows=N (--rows N).")
        runner.run(job, works)
        moved = _joined(runner.records(compare), job.block)
        distance = moved.compared.distance
        usable = np.flatnonzero(~np.isnan(distance))
        if not usable.size:
            raise all_failed(self.name, "perturbed fit", moved.failures[0], rows.join(self.pool)[0])
        picks = np.unique([usable[np.argmax(distance[usable])], *usable[:2]])
        audits = Work(GivenJob.audit, subject, int(not job.learner.is_exact), fit * 5, picks)
        runner.run(job, [audits])
        audited = replace(next(iter(runner.records(audits)), Audit()), loose=list(distance[picks]))
        with guarded():
            full = job.base.attempt(lambda: _describe_full(job))
        if isinstance(full, Failure):
            raise RunError(f"{self.name} cannot predict ({full.message}). Check the learner.")
        resampled = runner.records(resample)
        warned = [self.warnings, *(r.warnings for r in [*runner.records(compare), *resampled])]
        return GivenRecords(
            job, self.ladders, moved, audited, runner.records(noises), resampled, full, warned
        )


def _of_coefficients(fit: Fits, learner: Learner, X: Features, changes: int) -> NormLadder:
    if changes * X.shape[-1] > 5e7:
        return NormLadder(2.0, [], ["there would be too many; choose fewer rows"])
    try:
        return ladder_for(2.0, fit, learner.estimator, X)
    except InputError:
        return NormLadder(2.0, [], ["the model is not affine"])


def _describe_full(job: GivenJob) -> FullFit:
    predicted = job.predict(job.base.fit) if job.shown.size else None
    interpolates = job.norm.points is None and audit.interpolates(job.base)
    return FullFit(predicted, audit.is_constant(job.base.fit, job.X), interpolates)


def _joined(blocks: list[Moved], size: int) -> Moved:
    each = [block.compared for block in blocks]
    distance, error, n_iter = np.concatenate(
        [(c.distance, c.error, c.n_iter) for c in each], axis=1
    )
    parts = {name: np.concatenate([c.parts[name] for c in each]) for name in each[0].parts}
    compared = Comparison(distance, error, n_iter, parts)
    failures = {k * size + j: why for k, b in enumerate(blocks) for j, why in b.failures.items()}
    return Moved(compared, np.concatenate([b.coefficients for b in blocks]), failures=failures)

"""The engine on one given sample: its neighbours, its resamples, and its own noise."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from stabexp._types import Array, Features
from stabexp.data import rows
from stabexp.engine import audit
from stabexp.engine.guard import Failure, attempt, guarded, take_warnings
from stabexp.engine.pairs import Base, Changes, Record, fit_base
from stabexp.engine.plan import all_failed, first_fit
from stabexp.engine.running import Runner, Work
from stabexp.engine.seeds import fit_seed, stream
from stabexp.errors import InputError, RunError, check_count
from stabexp.learners import intake, settings
from stabexp.learners.adapter import Learner
from stabexp.learners.fits import Fits
from stabexp.norms.affine import CoefficientSpace
from stabexp.norms.choice import Norm, NormLadder
from stabexp.norms.space import NormMismatchError

_NOISE_DRAWS = 5


@dataclass
class SingleJob:
    """A unit is (phase, variant, index). `shown` are the rows whose predictions are resampled."""

    learner: Learner
    X: Features
    y: Array
    changes: Changes
    seed: int
    norm: Norm
    coefficients: bool
    shown: Array

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("base", "affine")}

    @property
    def block(self) -> int:
        """Changes a unit. It is fixed, since a batch's size can move its last digits."""
        return max(2**21 // max(self.X.shape[-1], 128), 1) if self.learner.has_fast_path else 1

    @cached_property
    def base(self) -> Base:
        seed = fit_seed(self.seed, "single")
        base = fit_base(self.learner, self.norm.space(self.X), self.X, self.y, seed)
        take_warnings()  # counted once, with the first fit, and not once in each worker
        if isinstance(base, Failure):
            raise RunError(f"The fit on all rows failed ({base.message}). Check the learner.")
        return base

    @cached_property
    def affine(self) -> tuple[CoefficientSpace, Array]:
        space = CoefficientSpace(self.X, 2.0)
        return space, space.embed(self.base.fit)

    def run(self, unit: tuple[Any, ...], given: Any) -> Record:
        phase, _, index = unit
        if phase == "changes":
            return self._compare(self.changes[index * self.block : (index + 1) * self.block])
        if phase == "resample":
            return self._resample(index)
        if phase == "noise":
            reseeded = audit.reseeded(self.base, index, fixed_too=True)
            return {
                "reseeded": reseeded,
                "reordered": audit.reordered(self.base, index),
                "failures": [],
            }
        tightened = audit.tightened(self.base, self.changes[given])
        return {"repeated": [audit.repeated(self.base)], "tightened": tightened, "failures": []}

    def _compare(self, changes: Changes) -> Record:
        if not self.coefficients:
            return self.base.compare(changes)
        space, full = self.affine
        moves = np.full((len(changes), full.shape[1]), np.nan)

        def look(fits: Fits, which: Array) -> None:
            try:
                moves[which] = full - space.embed(fits)
            except NormMismatchError as error:
                raise NormMismatchError(str(error), "coefficients") from None

        return self.base.compare(changes, look, full.shape[1]) | {"moves": moves}

    def predict(self, fit: Fits) -> Record:
        X = rows.take(self.X, self.shown)
        kind = next(k for k in ("probabilities", "scores", "labels") if self.base.fit.offers(k))
        labels = fit.outputs(X, "labels")[0] > 0 if self.learner.task.classes else None
        return {"outputs": fit.outputs(X, kind)[0], "labels": labels, "kind": kind, "failures": []}

    def _resample(self, index: int) -> Record:
        picks = stream(self.seed, "resample", index).integers(len(self.y), size=len(self.y))
        seed, _ = fit_seed(self.seed, "resample", index), self.base
        X, y = rows.take(self.X, picks), self.y[picks]
        found = attempt(lambda: self.predict(self.learner.fit(X, y, seed)), seed)
        return {"failures": [[index, found.message]]} if isinstance(found, Failure) else found


@dataclass(frozen=True)
class SingleRecords:
    job: SingleJob
    ladder: NormLadder
    compared: Record  # of all the changes, in order
    audit: Record
    picks: Array
    noise: list[Record]
    resamples: list[Record]
    full: Record  # the fit on all rows
    warnings: list[dict[str, int]]
    no_coefficients: str


class SingleRun:
    """Making one fits the learner once, so that bad input shows before anything is written."""

    def __init__(
        self,
        given: Any,
        X: Features,
        y: Array,
        changes: Changes,
        *,
        norm: str | float,
        seed: int,
        shown: Array | None = None,
    ) -> None:
        """With `shown`, also follow the coefficients, and those rows' predictions."""
        estimator = intake.estimator_for(given, check_count("The number of rows", len(y), 2))
        if changes.y is not None and intake.is_built_in(estimator) and rows.is_finite(changes.X):
            # It asks nothing more of the rows, and joining them costs a fifth of a ridge call.
            learner = intake.adapt(estimator, X, rows.stack(y, changes.y))
        else:
            learner = intake.adapt(estimator, *changes.pool(X, y))
        if changes.y is None and intake.is_function_of_n(given):
            learner.smaller = intake.adapt(intake.estimator_for(given, len(y) - 1), X, y)
        self.name, self.no_coefficients = intake.name_of(learner.estimator), ""

        def look(fit: Fits) -> Base:
            self.ladder = NormLadder(norm, fit, learner.estimator, X)
            if shown is not None:
                try:
                    NormLadder(2.0, fit, learner.estimator, X)
                except InputError:
                    self.no_coefficients = "the model is not affine"
            space = self.ladder.norm.space(X)
            return Base(learner, space, X, y, fit_seed(seed, "single"), fit, space.embed(fit))

        with guarded():
            base, self.seconds = first_fit(
                self.name, learner, [(X, y)], fit_seed(seed, "single"), look
            )
            self.warnings = take_warnings()
        if shown is not None and len(changes) * X.shape[-1] > 5e7:
            self.no_coefficients = "there would be too many; choose fewer rows"
        coefficients = shown is not None and not self.no_coefficients
        shown = np.arange(0) if shown is None else shown
        self.job = SingleJob(learner, X, y, changes, seed, self.ladder.norm, coefficients, shown)
        vars(self.job)["base"] = base

    def run(self, runner: Runner, *, resamples: int = 0, noise: bool = False) -> SingleRecords:
        while True:
            try:
                return self._run(runner, resamples, noise)
            except NormMismatchError as error:
                if error.args[1:] == ("coefficients",):
                    self.no_coefficients = error.args[0]
                    self.job = replace(self.job, coefficients=False)
                else:
                    self.ladder.step_down(error.args[0])
                    self.job = replace(self.job, norm=self.ladder.norm)

    def _run(self, runner: Runner, resamples: int, noise: bool) -> SingleRecords:
        job, fast = self.job, self.job.learner.has_fast_path
        variant = f"{job.norm.kind} {job.norm.outputs} {job.coefficients}"

        def work(phase: str, count: int, fits: float, given: Any = None) -> Work:
            return Work(
                [(phase, variant, i) for i in range(count)], fits * (self.seconds + 1e-4), given
            )

        # Our own learners repeat exactly, have no tol, and are random only through their seed.
        seeded = any(settings.has_seed(job.learner.estimator, fixed=f) for f in (True, False))
        works = [
            work("changes", -(-len(job.changes) // job.block), 50 if fast else 1),
            work("noise", _NOISE_DRAWS if noise and (seeded or not fast) else 0, 2),
            work("resample", resamples, 1),
        ]
        runner.expect(works)
        if sum(len(w.units) * w.seconds for w in works) / runner.workers > 60 and job.shown.size:
            runner.say("To rank a random sample of the rows instead, pass rows=N (--rows N).")
        blocks, noises, resampled = runner.run(job, works)
        compared = _joined(blocks, job.block)
        usable = np.flatnonzero(~np.isnan(compared["distance"]))
        if not usable.size:
            X, _ = job.changes.pool(job.X, job.y)
            raise all_failed(self.name, "perturbed fit", compared["failures"][0][1], X)
        picks = np.unique([usable[np.argmax(compared["distance"][usable])], *usable[:2]])
        audits = runner.run(job, [work("audit", 0 if fast else 1, 5, picks)])[0]
        with guarded():
            full = job.base.attempt(self._describe_full)
        if isinstance(full, Failure):
            raise RunError(f"{self.name} cannot predict ({full.message}). Check the learner.")
        warned = [self.warnings, *(r["warnings"] for r in blocks + resampled)]
        audited = audits[0] if audits else {"repeated": [], "tightened": []}
        return SingleRecords(
            job, self.ladder, compared, audited, picks, noises, resampled, full, warned,
            self.no_coefficients,
        )  # fmt: skip

    def _describe_full(self) -> Record:
        job = self.job
        record = job.predict(job.base.fit) if job.shown.size else {}
        if job.coefficients:
            record |= {"terms": job.affine[0].design.terms}
        constant = audit.is_constant(job.base.fit, job.X)
        record["interpolates"] = audit.interpolates(job.base)
        return record | {"constant": constant, "n_iter": settings.iterations(job.base.fit.model)}


def _joined(blocks: list[Record], size: int) -> Record:
    arrays = [name for name, value in blocks[0].items() if isinstance(value, np.ndarray)]
    joined: Record = {name: np.concatenate([block[name] for block in blocks]) for name in arrays}
    joined["failures"] = [
        [b * size + k, message]
        for b, block in enumerate(blocks)
        for k, message in block["failures"]
    ]
    return joined

"""The steps on one given sample: its neighbours, its resamples, and its own noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters.fits import OUTPUTS, Fits, LinearFits, UnalignedError
from stabexp.adapters.learner import Learner
from stabexp.adapters.scoring import Scoring, for_held_out
from stabexp.data import rows
from stabexp.data.changes import Changes, Resamples
from stabexp.data.groups import Groups
from stabexp.engine import audit
from stabexp.engine.audit import Audit
from stabexp.engine.fitted import Comparison, FittedSample, fit_sample
from stabexp.engine.seeds import fit_seed, stream
from stabexp.errors import RunError
from stabexp.execution.guard import Failure, attempt, take_warnings
from stabexp.execution.records import Record
from stabexp.norms.affine import CoefficientSpace
from stabexp.norms.choice import Norm, on_ladder
from stabexp.norms.space import NormMismatchError


@dataclass
class Moved(Record):
    compared: Comparison
    coefficients: Array  # the full fit's minus each neighbour's; no columns unless followed
    held_out: Array  # the neighbour's loss on the rows that it lacks, if that is asked for


@dataclass
class HeldOut(Record):
    losses: Array


@dataclass
class Predicted(Record):
    outputs: Array
    labels: Array | None


@dataclass(frozen=True)
class Ranked:
    """What a ranking needs beyond distances."""

    shown: Array  # the rows, or else the groups
    removals: Changes  # of those
    groups: Groups | None
    points: Features  # whose predictions are resampled
    point_names: Array
    point_rows: Array | None  # their places in the sample, unless they are new


@dataclass
class GivenJob:
    learner: Learner
    X: Features
    y: Array
    changes: Changes
    seed: int
    norm: Norm
    coefficient_norm: Norm | None  # if the coefficients are followed
    ranked: Ranked | None

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("base", "affine", "scoring")}

    def block(self, changes: Changes) -> int:
        """Changes a unit. It is fixed, since a batch's size can move its last digits."""
        is_batched = all(type(some) in self.learner.batches for _, some in changes[:1].uniform())
        return max(2**21 // max(self.X.shape[-1], 128), 1) if is_batched else 1

    def _unit(self, changes: Changes, number: int) -> Changes:
        size = self.block(changes)
        return changes[number * size : (number + 1) * size]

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
        assert self.coefficient_norm
        space = CoefficientSpace(self.X, 2.0, self.coefficient_norm.on_link)
        return space, space.embed(self.base.fit)

    @cached_property
    def scoring(self) -> Scoring:
        return for_held_out(self.learner.estimator, self.base.fit)

    @property
    def output_kind(self) -> str:
        return next(kind for kind in OUTPUTS if self.base.fit.offers(kind))

    @property
    def removes(self) -> bool:
        """Whether the ranking's own neighbours give the held-out losses."""
        return self.ranked is not None and not self.changes.newcomers

    def compare(self, number: int, _: None) -> Moved:
        changes = self._unit(self.changes, number)
        width = self.affine[1].shape[1] if self.coefficient_norm else 0
        moves, losses = np.full((len(changes), width), np.nan), np.full(len(changes), np.nan)

        def look(fits: Fits, which: Array, _: Array) -> None:
            with on_ladder("coefficients"):
                try:
                    moves[which] = self.affine[1] - self.affine[0].embed(fits) if width else 0
                except NormMismatchError as error:  # a missing class costs only that row's
                    if not isinstance(error.__cause__, UnalignedError):
                        raise
            if self.removes:
                losses[which] = self._losses(fits, changes[which])

        compared = self.base.compare(changes, look if self.ranked else None, width)
        return Moved(compared, moves, losses, failures=compared.failures)

    def hold_out(self, number: int, _: None) -> HeldOut:
        assert self.ranked
        changes = self._unit(self.ranked.removals, number)
        losses = np.full(len(changes), np.nan)

        def see(fits: Fits, which: Array, _: float) -> None:
            losses[which] = self._losses(fits, changes[which])

        return HeldOut(losses, failures=self.base.visit(changes, see))

    def _losses(self, fits: Fits, removals: Changes) -> Array:
        """The mean loss of each fit on the rows that it lacks, which are equally many."""
        at = next(removals.uniform())[1].at
        X, y = rows.take(self.X, at.ravel()), self.y[at.ravel()]
        try:
            if isinstance(fits, LinearFits):
                losses = self.scoring.own_losses(fits[np.arange(at.size) // at.shape[1]], X, y)
            else:
                losses = self.scoring.losses(fits, X, y)
        except ValueError:  # it may not know the row's category or class; its distance stands
            return np.full(len(at), np.nan)
        weights = np.ones(at.shape) if self.learner.weights is None else self.learner.weights[at]
        weights = np.where(weights.any(axis=1, keepdims=True), weights, 1)
        return np.asarray(np.average(losses.reshape(at.shape), 1, weights))

    def noise(self, number: int, _: None) -> Audit:
        reseeded = audit.reseeded(self.base, number, fixed_too=True)
        return Audit(reseeded=[reseeded], reordered=[audit.reordered(self.base, number)])

    def audit(self, _: int, picks: Array) -> Audit:
        tightened = audit.tightened(self.base, self.changes[picks]) if picks.size else []
        return Audit(repeated=[audit.repeated(self.base)], tightened=tightened)

    def resample(self, number: int, _: None) -> Record:
        assert self.ranked
        groups, seed = self.ranked.groups, fit_seed(self.seed, "resample", number)
        count = len(groups.names if groups else self.y)
        drawn = stream(self.seed, "resample", number).integers(count, size=count)
        change = Resamples((groups.rows_of(drawn) if groups else drawn)[None])
        learner, sample = self.learner.after(change, 0), change.apply(self.X, self.y, 0)
        found = attempt(lambda: self.predict(learner.fit(*sample, seed)), seed)
        return Record(failures={number: found.message}) if isinstance(found, Failure) else found

    def predict(self, fit: Fits) -> Predicted:
        assert self.ranked
        X = self.ranked.points
        labels = fit.outputs(X, "labels")[0] > 0 if self.learner.target.classes else None
        return Predicted(fit.outputs(X, self.output_kind)[0], labels)

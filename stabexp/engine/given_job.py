"""The steps of work on one given sample: its neighbours, its resamples, and its own noise."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters import folds
from stabexp.adapters.fits import OUTPUTS, Fits, LinearFits, UnalignedError
from stabexp.adapters.learner import Learner
from stabexp.adapters.scoring import Scoring, for_held_out
from stabexp.data import rows
from stabexp.data.changes import Changes, Resamples
from stabexp.data.groups import Groups
from stabexp.engine import audit
from stabexp.engine.audit import Audit
from stabexp.engine.bag_pool import BagPool
from stabexp.engine.fitted import Comparison, FittedSample, fit_sample
from stabexp.engine.nudges import JumpProbe
from stabexp.engine.seeds import fit_seed, stream
from stabexp.errors import RunError
from stabexp.execution.guard import Failure, attempt, take_warnings
from stabexp.execution.records import Record
from stabexp.norms.affine import CoefficientSpace
from stabexp.norms.choice import Norm, on_ladder
from stabexp.norms.space import NormMismatchError

# The names of the two ladders of norms: one for the distances, and one for the effects on the
# coefficients. A mismatch that names no ladder is about the first.
DISTANCE_LADDER = ""
COEFFICIENT_LADDER = "coefficients"

# A batched work unit holds about this many coefficients. Narrow tables count as `_LEAST_WIDTH`.
_VALUES_PER_UNIT = 2**21
_LEAST_WIDTH = 128


@dataclass
class Effects(Record):
    """How the fit moved under some changes. Every array has one entry for each change."""

    compared: Comparison
    coefficients: Array  # the full fit's minus the neighbour's; no columns if they are not recorded
    held_out: Array  # the neighbour's loss on the rows that it lacks; NaN if that is not recorded
    explained: Array  # the full fit's outputs minus the neighbour's: (changes, points, outputs)


@dataclass
class HeldOutLosses(Record):
    """For each of some removals, the neighbour's loss on the rows that it lacks."""

    losses: Array


@dataclass
class Predicted(Record):
    """What one fit predicts at `RankingScope.points`, in arrays of shape (points, columns)."""

    outputs: Array
    labels: Array | None  # for a classifier
    coefficients: Array | None = None  # the fit as a point of the coefficient space, if known


class NamedPoints(NamedTuple):
    features: Features
    names: Array


@dataclass(frozen=True)
class RankingScope:
    """What `influence` ranks, and where it records predictions."""

    selected: Array  # the positions of the ranked rows, or the numbers of the ranked groups
    removals: Changes  # one for each of `selected`
    groups: Groups | None
    clusters: Groups | None  # for the standard errors and the bootstrap; by default the groups
    points: Features  # the rows whose predictions the bootstrap records
    point_names: Array
    point_rows: Array | None  # the positions of the points in the sample; None if they are new
    explained: NamedPoints | None = None  # where each row's effect on the prediction is recorded


class Coefficients(NamedTuple):
    """The fit on all rows as a point of its coefficient space, with the shape (1, width)."""

    space: CoefficientSpace
    point: Array


@dataclass
class GivenJob:
    """All that a worker needs to measure one learner on one given sample.

    The methods that end in `_step` are the steps of a `Work`. Each takes the number of a work
    unit and the input that all its units share, and returns that unit's record.
    """

    learner: Learner
    X: Features
    y: Array
    changes: Changes
    seed: int
    norm: Norm
    coefficient_norm: Norm | None  # None unless the effects on the coefficients are recorded
    ranked: RankingScope | None  # None if only distances are wanted
    pool: BagPool | None = None  # if there is one, it answers the changes, and none is refitted

    def __getstate__(self) -> dict[str, object]:
        # A worker computes these again.
        cached = ("base", "affine", "scoring", "jump_probe", "explained_outputs")
        return {name: value for name, value in vars(self).items() if name not in cached}

    @cached_property
    def base(self) -> FittedSample:
        """The fit on all rows."""
        seed = fit_seed(self.seed, "single")
        base = fit_sample(self.learner, self.norm.space(self.X), self.X, self.y, seed)
        take_warnings()  # counted once, with the first fit, and not once in each worker
        if isinstance(base, Failure):
            raise RunError(f"The fit on all rows failed ({base.message}). Check the learner.")
        return base

    @cached_property
    def affine(self) -> Coefficients:
        assert self.coefficient_norm
        space = self.coefficient_norm.coefficient_space(self.X)
        return Coefficients(space, space.embed(self.base.fit))

    @cached_property
    def scoring(self) -> Scoring:
        """The loss for held-out rows."""
        return for_held_out(self.learner.estimator, self.base.fit)

    @cached_property
    def jump_probe(self) -> JumpProbe:
        return JumpProbe(self.base)

    @cached_property
    def explained_outputs(self) -> Array:
        """The full fit's outputs (points, outputs) at the points that are explained, if any."""
        if self.ranked is None or self.ranked.explained is None:
            return np.empty((0, 0))
        return np.array(self.base.fit.outputs(self.ranked.explained.features, self.output_kind)[0])

    @property
    def output_kind(self) -> str:
        """The most informative kind of output that the model offers."""
        return next(kind for kind in OUTPUTS if self.base.fit.offers(kind))

    @property
    def ranks_by_removal(self) -> bool:
        """Whether the ranking removes rows. Its neighbours then give the held-out losses too."""
        return self.ranked is not None and not self.changes.donor_samples

    def unit_size(self, changes: Changes) -> int:
        """The number of changes in one work unit.

        It does not depend on the workers, since the size of a batch can move its last digits.
        """
        kinds = [type(equal_sized) for _, equal_sized in changes[:1].by_size()]
        if not all(kind in self.learner.batches for kind in kinds):
            return 1
        width = max(self.X.shape[-1], _LEAST_WIDTH)
        return max(_VALUES_PER_UNIT // width, 1)

    def _changes_in_unit(self, changes: Changes, number: int) -> Changes:
        size = self.unit_size(changes)
        return changes[number * size : (number + 1) * size]

    def compare_step(self, number: int, _: None) -> Effects:
        return self.compare(self._changes_in_unit(self.changes, number))

    def compare(self, changes: Changes) -> Effects:
        """Measure the distances to the neighbours, and for a ranking their other effects."""
        width = self.affine.point.shape[1] if self.coefficient_norm else 0
        coefficient_changes = np.full((len(changes), width), np.nan)
        losses = np.full(len(changes), np.nan)
        explained = np.full((len(changes), *self.explained_outputs.shape), np.nan)

        def record_effects(fits: Fits, which: Array, _: Array) -> None:
            if explained.size:
                explained[which] = self._explained_changes(fits)
            if self.coefficient_norm:
                coefficient_changes[which] = self._coefficient_changes(fits)
            if self.ranks_by_removal:
                losses[which] = self._held_out_losses(fits, changes[which])

        observer = record_effects if self.ranked else None
        compared = self.base.compare(changes, observer, max(width, self.explained_outputs.size))
        return Effects(compared, coefficient_changes, losses, explained, failures=compared.failures)

    def _explained_changes(self, fits: Fits) -> Array:
        assert self.ranked
        assert self.ranked.explained
        try:
            outputs = fits.outputs(self.ranked.explained.features, self.output_kind)
        except ValueError:  # the fit may not know a point's category; its distance stands
            outputs = np.full((len(fits), 1, 1), np.nan)
        return np.asarray(self.explained_outputs - outputs)

    def _coefficient_changes(self, fits: Fits) -> Array | float:
        with on_ladder(COEFFICIENT_LADDER):
            try:
                return np.asarray(self.affine.point - self.affine.space.embed(fits))
            except NormMismatchError as error:
                # A neighbour that lacks a class loses its own coefficients, not everyone's.
                if isinstance(error.__cause__, UnalignedError):
                    return np.nan
                raise

    def hold_out_step(self, number: int, _: None) -> HeldOutLosses:
        """Find the held-out losses for a ranking whose own neighbours are replacements."""
        assert self.ranked
        return self.hold_out(self._changes_in_unit(self.ranked.removals, number))

    def hold_out(self, removals: Changes) -> HeldOutLosses:
        losses = np.full(len(removals), np.nan)

        def record_losses(fits: Fits, which: Array, _: float) -> None:
            losses[which] = self._held_out_losses(fits, removals[which])

        failures = self.base.visit(removals, record_losses)
        return HeldOutLosses(losses, failures=failures)

    def _held_out_losses(self, fits: Fits, removals: Changes) -> Array:
        """The weighted mean loss of each fit on the rows that it lacks. All lack equally many."""
        _, equal_sized = next(removals.by_size())
        removed = equal_sized.at  # the shape is (fits, rows that each lacks)
        X = rows.take(self.X, removed.ravel())
        y = self.y[removed.ravel()]
        try:
            if isinstance(fits, LinearFits):
                fit_of_row = np.arange(removed.size) // removed.shape[1]
                losses = self.scoring.paired_losses(fits[fit_of_row], X, y)
            else:
                losses = self.scoring.losses(fits, X, y)
        except ValueError:  # the fit may not know the row's category or class; its distance stands
            return np.full(len(removed), np.nan)

        weights = np.ones(removed.shape)
        if self.learner.weights is not None:
            weights = self.learner.weights[removed]
            has_weight = weights.any(axis=1, keepdims=True)
            weights = np.where(has_weight, weights, 1)  # rows with no weight at all count equally
        return np.asarray(np.average(losses.reshape(removed.shape), axis=1, weights=weights))

    def bag_step(self, number: int, _: None) -> Record:
        """Grow some bags of the pool."""
        assert self.pool
        return self.pool.grow(number)

    def noise_step(self, number: int, _: None) -> Audit:
        """Measure how far another seed, and another order of the rows, move the fit."""
        reseeded = audit.with_other_seed(self.base, number, fixed_too=True)
        reordered = audit.in_other_order(self.base, number)
        record = Audit(
            reseeded=[audit.distance_beyond_error(self.base, reseeded)],
            reordered=[audit.distance_beyond_error(self.base, reordered)],
        )
        for refit in (reseeded, reordered):
            if self.explained_outputs.size and not isinstance(refit, Failure):
                record.explained.append(self._explained_changes(refit.fit)[0])
        return record

    def nudge_step(self, number: int, _: None) -> Audit:
        """Measure how far the fit jumps after a change that is far smaller than one row."""
        return Audit(nudged=[self.jump_probe.jump(number)])

    def audit_step(self, _: int, picks: Array) -> Audit:
        """Repeat the fit, and measure the changes at the places `picks` with a lower tolerance."""
        tightened = audit.tightened(self.base, self.changes[picks]) if picks.size else []
        return Audit(repeated=[audit.repeated(self.base)], tightened=tightened)

    def resample_step(self, number: int, _: None) -> Record:
        """Fit one bootstrap resample. Returns a `Predicted`, or a plain record of the failure."""
        resample = self.draw_resample(number)
        X, y = resample.apply(self.X, self.y, 0)
        seed = fit_seed(self.seed, "resample", number)

        def fit_and_predict() -> Predicted:
            learner = folds.keeping_copies_together(self.learner.after(resample, 0), resample, y)
            fit = learner.fit(X, y, seed)
            return replace(self.predict(fit), coefficients=self._coefficients_of(fit))

        outcome = attempt(fit_and_predict, seed)
        if isinstance(outcome, Failure):
            return Record(failures={number: outcome.message})
        return outcome

    def _coefficients_of(self, fit: Fits) -> Array | None:
        if not self.coefficient_norm:
            return None
        try:
            point = self.affine.space.embed(fit)[0]
        except NormMismatchError:  # as when a resample lacks a class; its predictions stand
            return None
        return np.asarray(point) if point.size == self.affine.point.size else None

    def draw_resample(self, number: int) -> Resamples:
        """Draw rows with replacement, or whole clusters if there are any."""
        assert self.ranked
        clusters = self.ranked.clusters
        count = len(clusters.names) if clusters else len(self.y)
        drawn = stream(self.seed, "resample", number).integers(count, size=count)
        positions = clusters.rows_of(drawn) if clusters else drawn
        return Resamples(positions[None])

    def predict(self, fit: Fits) -> Predicted:
        assert self.ranked
        points = self.ranked.points
        labels = None
        if self.learner.target.classes:
            labels = fit.outputs(points, "labels")[0] > 0
        return Predicted(fit.outputs(points, self.output_kind)[0], labels)

"""From a sample S to its neighbours: fit S, then each neighbour, and measure how far it moved.

A learner may have a fast path, which solves many neighbours in one batch. Every neighbour that
the fast path does not solve accurately enough is refitted from the start.
"""

import math
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeGuard, TypeVar

import numpy as np

from stabexp._types import Array, Features, Sample
from stabexp.adapters import settings
from stabexp.adapters.fits import Fits, LinearFits, ModelFit, NeedsRefitError
from stabexp.adapters.learner import Batch, Learner
from stabexp.data import rows
from stabexp.data.changes import Changes, Replacements
from stabexp.errors import FastPathWarning, RunError
from stabexp.execution.guard import Failure, attempt
from stabexp.execution.records import Record
from stabexp.norms.space import LocalExpansion, Space

T = TypeVar("T")

# Is called with some neighbours' fits, their positions among the changes, and their distances.
DistanceObserver = Callable[[Fits, Array, Array], None]

# Is called with some neighbours' fits, their positions among the changes, and `Batch.tolerance`.
# It may return each fit's error divided by the error that the tolerance allows. A fit whose ratio
# is above 1 is solved again more accurately, and is then passed a second time.
NeighbourVisitor = Callable[[Fits, Array, float], Array | None]

# With this environment variable set, an error in a fast path stops the run. The tests set it.
STRICT_VARIABLE = "STABEXP_STRICT"


@dataclass
class Comparison(Record):
    """One entry for each change. The entries of the changes in `failures` are NaN."""

    distance: Array
    error: Array  # NaN also where nothing certifies the solver
    n_iter: Array
    parts: dict[str, Array]  # the distances within each named part of the norm


@dataclass(frozen=True)
class FittedSample:
    """A learner fitted on one sample. `point` is the fit as a point of the normed `space`."""

    learner: Learner
    space: Space
    X: Features
    y: Array
    seed: int
    fit: Fits
    point: Any  # its type depends on the space

    @cached_property
    def rounding(self) -> float:
        """Two fits closer than this may differ by rounding alone."""
        return 1e-10 * self.space.size(self.point)

    @cached_property
    def error(self) -> float:
        """The certified error of this fit, in the space's norm."""
        fit = self.fit
        if self._expansion and isinstance(fit, LinearFits):  # the space would build it again
            return float(fit.errors[0] * self._expansion.error_factor(fit))
        if isinstance(fit, LinearFits) and fit.encoder is None:
            fit = replace(fit, prediction_errors=np.array([fit.own_prediction_error]))
        return float(self.space.neighbour_errors(fit, self.X)[0])

    def attempt(self, work: Callable[[], T]) -> T | Failure:
        """Run `work` under this sample's seed, and return an error as a `Failure`."""
        return attempt(work, self.seed if self.learner.needs_global_seed else None)

    def gap_to(self, other: "FittedSample") -> tuple[float, float]:
        """The distance to another fit, and its certified error."""
        distance, error, _ = self._measure(other.fit, other.point)
        return float(distance[0]), float(error[0])

    def compare(
        self,
        changes: Changes,
        observer: DistanceObserver | None = None,
        width: int = 1,
        batch: Batch | None = None,
    ) -> Comparison:
        """Measure the distance to each neighbour.

        `width` is the number of values that the `observer` computes for each fit. It limits how
        many fits are passed at once. `batch` holds the neighbours if they are already solved.
        """
        unknown = partial(np.full, len(changes), np.nan)
        parts = {name: unknown() for name in self.space.parts(self.point, self.point)}
        comparison = Comparison(unknown(), unknown(), unknown(), parts)

        def record(fits: Fits, which: Array, tolerance: float) -> Array:
            distance, error, parts = self._measure(fits)
            excess = np.zeros(len(distance))
            if tolerance < 1:
                # No neighbour can be known much better than this fit is.
                excess = error / (tolerance * distance + 12 * self.error)
            is_accurate = ~(excess > 1)
            if not is_accurate.any():
                return excess
            if isinstance(fits, ModelFit):
                comparison.n_iter[which] = settings.iteration_count(fits.model)
            elif not is_accurate.all():
                fits = fits[is_accurate]
                which = which[is_accurate]
                distance = distance[is_accurate]
                error = error[is_accurate]
            # A learner that sums on several threads repeats itself only up to rounding.
            if len(which) == 1 and 0 < distance[0] <= self.rounding:
                distance[self._leaving_unchanged(changes[which])] = 0
            if observer:
                observer(fits, which, distance)
            comparison.distance[which] = distance
            comparison.error[which] = error
            for name, part in parts.items():
                comparison.parts[name][which] = np.where(distance == 0, 0, part[is_accurate])
            return excess

        if self._expansion:
            fits_at_once = 2**21 // max(width, 1024)
        else:
            fits_at_once = max(2**15 // max(width, self.space.width), 32)
        comparison.failures = self.visit(changes, record, fits_at_once, batch)
        return comparison

    def visit(
        self,
        changes: Changes,
        visitor: NeighbourVisitor,
        fits_at_once: int = 2048,
        batch: Batch | None = None,
    ) -> dict[int, str]:
        """Pass every neighbour's fit to the `visitor`. Return why each one that failed did so."""
        needs_refit = np.ones(len(changes), dtype=bool)
        rejected: list[tuple[Array, Failure]] = []  # batched fits on which the visitor raised

        def visit_batch(batch: Batch, positions: Array) -> Array:
            excess = np.zeros(len(positions))
            solved = np.flatnonzero(batch.solved)
            for start in range(0, len(solved), fits_at_once):
                which = solved[start : start + fits_at_once]
                work = partial(visitor, batch.fits[which], positions[which], batch.tolerance)
                outcome = self.attempt(work)
                if isinstance(outcome, Failure):
                    rejected.append((positions[which], outcome))
                    continue
                if outcome is not None:
                    excess[which] = outcome
                needs_refit[positions[which]] = excess[which] > 1
            return excess

        for positions, equal_sized in self._in_batches(changes):
            first = batch or self.batch(equal_sized)
            if first is None:
                continue
            excess = visit_batch(first, positions)
            too_rough = np.flatnonzero(excess > 1)
            if first.sharper and too_rough.size:
                goals = first.fits.errors[too_rough] / excess[too_rough] / 3
                second = self._try_fast_path(partial(first.sharper, too_rough, goals))
                if second is not None:
                    visit_batch(second, positions[too_rough])

        failures = self._visit_refits(changes, np.flatnonzero(needs_refit), visitor)
        for positions, failure in rejected:
            # If the visitor raises on plain refits too, the batch was not at fault.
            is_explained = any(position in failures for position in positions.tolist())
            if not is_explained and not isinstance(failure.error, NeedsRefitError):
                _report_failed_fast_path(failure)
        return failures

    def _in_batches(self, changes: Changes) -> Iterator[tuple[Array, Changes]]:
        """Batches that the learner's fast path can take, each after its changes' positions."""
        for positions, equal_sized in changes.by_size():
            size = self.learner.changes_per_batch(equal_sized)
            for start in range(0, len(positions), size):
                yield positions[start : start + size], equal_sized[start : start + size]

    def batch(self, changes: Changes) -> Batch | None:
        """The neighbours from the learner's fast path, or None if it has none for these changes."""
        learner = self.learner.without(changes.rows_removed(0))
        if type(changes) not in learner.batches or not isinstance(self.fit, LinearFits):
            return None
        return self._try_fast_path(partial(self._solve_batch, learner, changes))

    def _try_fast_path(self, work: Callable[[], Batch | None]) -> Batch | None:
        outcome = self.attempt(work)
        if isinstance(outcome, Failure):
            _report_failed_fast_path(outcome)
            return None
        return outcome

    def _solve_batch(self, learner: Learner, changes: Changes) -> Batch | None:
        assert isinstance(self.fit, LinearFits)
        start: Fits = self.fit
        if learner is not self.learner:  # a function of n gave the smaller samples other settings
            start = self._start_for(learner, changes.rows_removed(0))
        assert isinstance(start, LinearFits)
        batch = learner.neighbours(start, self.X, self.y, changes)
        if batch is None:
            return None
        # A row replaced by itself gives the same sample, so exactly the same fit.
        same = self._leaving_unchanged(changes)
        batch.solved[same] = True
        batch.fits.put(same, self.fit)
        return batch

    def _start_for(self, learner: Learner, rows_lost: int) -> Fits:
        """This sample fitted by the `learner` for smaller ones. The next batch may need it too."""
        if rows_lost not in self._last_start:
            self._last_start.clear()
            self._last_start[rows_lost] = learner.fit(self.X, self.y, self.seed)
        return self._last_start[rows_lost]

    @cached_property
    def _last_start(self) -> dict[int, Fits]:
        return {}

    def _visit_refits(
        self, changes: Changes, positions: Array, visitor: NeighbourVisitor
    ) -> dict[int, str]:
        """Refit the neighbours at these positions from the start, one at a time."""

        def refit(position: int) -> None:
            learner = self.learner.after(changes, position).near(self.fit)
            with self._changed_sample(changes, position) as (X, y):
                visitor(learner.fit(X, y, self.seed), np.array([position]), math.inf)

        failures = {}
        for position in positions.tolist():
            outcome = self.attempt(partial(refit, position))
            if isinstance(outcome, Failure):
                failures[position] = outcome.message
        return failures

    @cached_property
    def _expansion(self) -> LocalExpansion | None:
        return self.space.local_expansion(self.fit)

    def _shares_columns(self, fits: Fits) -> TypeGuard[LinearFits]:
        """Whether the fits are linear in the same columns as this one."""
        if not (isinstance(fits, LinearFits) and isinstance(self.fit, LinearFits)):
            return False
        return fits.can_expand_around(self.fit)

    def _measure(self, fits: Fits, points: Any = None) -> tuple[Array, Array, dict[str, Array]]:
        """The distances to `fits`, their errors, and the distances within each part of the norm."""
        parts: dict[str, Array] = {}
        if self._shares_columns(fits) and self._expansion:
            distance, error = self._expansion.distances(fits)
        else:
            if points is None:
                points = self.space.embed(fits)
            distance = self.space.distances(self.point, points)
            parts = self.space.parts(self.point, points)
            error = self.space.neighbour_errors(fits, self.X)
        if not np.isfinite(distance).all():
            raise ValueError("the fit holds NaN or infinite values")
        return distance, self.error + error, parts

    @cached_property
    def _scratch(self) -> Array:
        return np.array(self.X, order="C")

    @contextmanager
    def _changed_sample(self, changes: Changes, position: int) -> Iterator[Sample]:
        """The sample after one change. To save copies, a replacement is made and then undone."""
        is_float_array = isinstance(self.X, np.ndarray) and self.X.dtype == float
        if not (
            is_float_array and isinstance(changes, Replacements) and rows.is_numeric(changes.X)
        ):
            yield changes.apply(self.X, self.y, position)
            return
        at = changes.at[position]
        X_new, y_new = changes[[position]].incoming()
        self._scratch[at] = X_new
        try:
            yield self._scratch, rows.put(self.y, at, y_new)
        finally:
            self._scratch[at] = self.X[at]

    def _leaving_unchanged(self, changes: Changes) -> Array:
        """The positions of the changes that leave the rows and their weights as they are."""
        same_rows = changes.no_op_positions(self.X, self.y)
        weights = self.learner.weights
        if weights is None:
            return same_rows
        keeps_weights = [
            (weights[changes.source_rows(len(weights), position)] == weights).all()
            for position in same_rows
        ]
        return np.compress(keeps_weights, same_rows)


def fit_sample(
    learner: Learner, space: Space, X: Features, y: Array, seed: int, *, reseed: bool = False
) -> FittedSample | Failure:
    """Fit the sample S. Its neighbours will share its seed."""

    def work() -> FittedSample:
        fit = learner.fit(X, y, seed, reseed=reseed)
        point = space.embed(fit)
        if isinstance(point, np.ndarray) and not np.isfinite(point).all():
            raise ValueError("the fit holds NaN or infinite values")
        return FittedSample(learner, space, X, y, seed, fit, point)

    return attempt(work, seed if learner.needs_global_seed else None)


def _report_failed_fast_path(failure: Failure) -> None:
    """Plain refits hide such an error behind right numbers, so it must be said."""
    if os.environ.get(STRICT_VARIABLE):
        raise RunError(
            f"A fast path failed ({failure.message}), and {STRICT_VARIABLE} is set. Unset it to "
            "use plain refits instead."
        ) from failure.error
    warnings.warn(
        "A fast path failed, so its neighbours were refitted one by one. The numbers stand, but "
        f"the run was slower. Set {STRICT_VARIABLE}=1 for a traceback. The error was "
        f"{failure.message}",
        FastPathWarning,
        stacklevel=2,
    )

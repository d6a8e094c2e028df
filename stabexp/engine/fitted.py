"""From a sample S to its neighbours: fit S, then each neighbour, and measure how far it moved."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from stabexp._types import Array, Features, Sample
from stabexp.adapters import settings
from stabexp.adapters.fits import Fits, LinearFits, ModelFit
from stabexp.adapters.learner import Batch, Learner
from stabexp.data import rows
from stabexp.data.changes import Changes, Replacements
from stabexp.execution.guard import Failure, attempt
from stabexp.execution.records import Record
from stabexp.norms.linked import Linked
from stabexp.norms.space import Space

T = TypeVar("T")
Look = Callable[[Fits, Array, Array], None]  # sees some fits, their changes and their distances
# Sees some fits, their changes and a `Batch.tolerance`. It may give each one's error over what that
# allows; those above 1 count as not seen, and come again.
See = Callable[[Fits, Array, float], Array | None]


@dataclass
class Comparison(Record):
    """One entry for each change. Those among the `failures` are NaN."""

    distance: Array
    error: Array  # NaN also where nothing certifies the solver
    n_iter: Array
    parts: dict[str, Array]  # the distances within each named part of the norm


@dataclass(frozen=True)
class FittedSample:
    """A learner fitted on one sample, as a point of a space."""

    learner: Learner
    space: Space
    X: Features
    y: Array
    seed: int
    fit: Fits
    point: Any

    @cached_property
    def rounding(self) -> float:
        """Two fits closer than this may differ by rounding alone."""
        return 1e-10 * self.space.size(self.point)

    def attempt(self, work: Callable[[], T]) -> T | Failure:
        return attempt(work, self.seed if self.learner.needs_global_seed else None)

    @cached_property
    def error(self) -> float:
        """Of this fit, in the space's norm."""
        return float(self.fit.errors[0] * self.space.stretch(self.fit))

    @cached_property
    def _near(self) -> Linked | None:
        return self.space.near(self.fit)

    def gap_to(self, other: "FittedSample") -> tuple[float, float]:
        """The distance to another fit, and its certified error."""
        distance, error, _ = self._measure(other.fit, other.point)
        return float(distance[0]), float(error[0])

    def _measure(self, fits: Fits, points: Any = None) -> tuple[Array, Array, dict[str, Array]]:
        """The distances, their errors, and the distances within each part."""
        if self._near and isinstance(fits, LinearFits):
            (distance, error), parts = self._near.gaps(fits), {}
        else:
            points = self.space.embed(fits) if points is None else points
            distance, parts = (
                self.space.distances(self.point, points),
                self.space.parts(self.point, points),
            )
            error = fits.errors * self.space.stretch(fits)
        if not np.isfinite(distance).all():
            raise ValueError("the fit holds NaN or infinite values")
        return distance, self.error + error, parts

    def compare(
        self, changes: Changes, look: Look | None = None, width: int = 1, batch: Batch | None = None
    ) -> Comparison:
        """The distance to each neighbour. `look` needs `width` values for each fit that it sees."""
        blank = partial(np.full, len(changes), np.nan)
        parts = {name: blank() for name in self.space.parts(self.point, self.point)}
        found = Comparison(blank(), blank(), blank(), parts)

        def observe(fits: Fits, which: Array, tolerance: float) -> Array:
            distance, error, parts = self._measure(fits)
            # No neighbour can be known much better than this fit is.
            excess = (
                error / (tolerance * distance + 12 * self.error) if tolerance < 1 else 0 * distance
            )
            if (sure := ~(excess > 1)).any():
                if isinstance(fits, ModelFit):
                    found.n_iter[which] = settings.iterations(fits.model)
                elif not sure.all():
                    fits, which, distance, error = (
                        fits[sure],
                        which[sure],
                        distance[sure],
                        error[sure],
                    )
                # A learner that sums on several threads repeats itself only up to rounding.
                if len(which) == 1 and 0 < distance[0] <= self.rounding:
                    distance[self._idle(changes[which])] = 0
                if look:
                    look(fits, which, distance)
                found.distance[which], found.error[which] = distance, error
                for name, part in parts.items():
                    found.parts[name][which] = np.where(distance == 0, 0, part[sure])
            return excess

        size = (
            2**21 // max(width, 1024)
            if self._near
            else max(2**15 // max(width, self.space.width), 32)
        )
        found.failures = self.visit(changes, observe, size, batch)
        return found

    def visit(
        self, changes: Changes, see: See, size: int = 2048, batch: Batch | None = None
    ) -> dict[int, str]:
        """Let `see` have every neighbour, up to `size` at a time. Returns those that failed."""
        left, failures = np.ones(len(changes), dtype=bool), {}

        def show(batch: Batch, places: Array) -> Array:
            excess, solved = np.zeros(len(places)), np.flatnonzero(batch.solved)
            for start in range(0, len(solved), size):
                which = solved[start : start + size]
                seen = self.attempt(partial(see, batch.fits[which], places[which], batch.tolerance))
                if not isinstance(seen, Failure):
                    excess[which] = 0 if seen is None else seen
                    left[places[which]] = excess[which] > 1
            return excess

        for places, some in changes.uniform():
            if found := batch or self.batch(some):
                excess = show(found, places)
                if found.sharper and (again := np.flatnonzero(excess > 1)).size:
                    goals = found.fits.errors[again] / excess[again] / 3
                    if isinstance(
                        better := self.attempt(partial(found.sharper, again, goals)), Batch
                    ):
                        show(better, places[again])

        def refit(j: int) -> None:
            with self._changed(changes, j) as sample:
                see(self.learner.after(changes, j).fit(*sample, self.seed), np.array([j]), math.inf)

        for j in np.flatnonzero(left).tolist():
            if isinstance(outcome := self.attempt(partial(refit, j)), Failure):
                failures[j] = outcome.message
        return failures

    @cached_property
    def _scratch(self) -> Array:
        return np.array(self.X, order="C")

    @contextmanager
    def _changed(self, changes: Changes, j: int) -> Iterator[Sample]:
        """The sample after change j. A replacement is made in one copy of X, and then undone."""
        is_plain = isinstance(self.X, np.ndarray) and self.X.dtype == float
        if not (is_plain and isinstance(changes, Replacements) and rows.is_numeric(changes.X)):
            yield changes.apply(self.X, self.y, j)
            return
        at, (X_new, y_new) = changes.at[j], changes[[j]].incoming()
        self._scratch[at] = X_new
        try:
            yield self._scratch, rows.put(self.y, at, y_new)
        finally:
            self._scratch[at] = self.X[at]

    def _idle(self, changes: Changes) -> Array:
        """The changes that leave the sample as it is."""
        same, weights = changes.idle(self.X, self.y), self.learner.weights
        if weights is None:
            return same
        alike = [(weights[changes.sources(len(weights), j)] == weights).all() for j in same]
        return np.compress(alike, same)

    def batch(self, changes: Changes) -> Batch | None:
        """The neighbours all at once, if the learner has a way."""
        learner = self.learner.without(changes.lost(0))
        if type(changes) not in learner.batches or not isinstance(self.fit, LinearFits):
            return None
        found = self.attempt(partial(self._batch, learner, changes))
        return None if isinstance(found, Failure) else found

    def _batch(self, learner: Learner, changes: Changes) -> Batch | None:
        assert isinstance(self.fit, LinearFits)
        start = self.fit if learner is self.learner else learner.fit(self.X, self.y, self.seed)
        assert isinstance(start, LinearFits)
        if batch := learner.neighbours(start, self.X, self.y, changes):
            # A row replaced by itself gives the same sample, so exactly the same fit.
            same, fits = self._idle(changes), batch.fits
            fits.coef[same], fits.errors[same] = self.fit.coef, self.fit.errors
            batch.solved[same] = True
            if fits.intercept is not None:
                fits.intercept[same] = self.fit.intercept
        return batch


def fit_sample(
    learner: Learner, space: Space, X: Features, y: Array, seed: int, *, reseed: bool = False
) -> FittedSample | Failure:
    """Fit S. The neighbours will share its seed."""

    def work() -> FittedSample:
        fit = learner.fit(X, y, seed, reseed=reseed)
        point = space.embed(fit)
        if isinstance(point, np.ndarray) and not np.isfinite(point).all():
            raise ValueError("the fit holds NaN or infinite values")
        return FittedSample(learner, space, X, y, seed, fit, point)

    return attempt(work, seed if learner.needs_global_seed else None)

"""From a sample S to its neighbours: fit S, then each neighbour, and measure how far it moved."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters import settings
from stabexp.adapters.fits import Fits, LinearFits, ModelFit
from stabexp.adapters.learner import Batch, Learner
from stabexp.data.changes import Changes
from stabexp.execution.guard import Failure, attempt
from stabexp.execution.records import Record
from stabexp.norms.space import Space

T = TypeVar("T")
Look = Callable[[Fits, Array, Array], None]  # sees some fits, their changes and their distances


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

    def gap_to(self, other: "FittedSample") -> tuple[float, float]:
        """The distance to another fit, and its certified error."""
        distance, error = self._measure(other.fit, other.point)
        return float(distance[0]), float(error[0])

    def _measure(self, fits: Fits, points: Any) -> tuple[Array, Array]:
        distance = self.space.distances(self.point, points)
        if not np.isfinite(distance).all():
            raise ValueError("the fit holds NaN or infinite values")
        return distance, (self.fit.errors + fits.errors) * self.space.stretch(fits)

    def compare(
        self, changes: Changes, look: Look | None = None, width: int = 1, batch: Batch | None = None
    ) -> Comparison:
        """The distance to each neighbour. `look` needs `width` values for each fit that it sees."""
        blank = partial(np.full, len(changes), np.nan)
        found = Comparison(
            blank(),
            blank(),
            blank(),
            {name: blank() for name in self.space.parts(self.point, self.point)},
        )
        learner = self.learner.without(changes.rows_lost)
        left = np.ones(len(changes), dtype=bool)

        def observe(fits: Fits, which: Array) -> None:
            points = self.space.embed(fits)
            distance, error = self._measure(fits, points)
            if isinstance(fits, ModelFit):
                found.n_iter[which] = settings.iterations(fits.model)
            # A learner that sums on several threads repeats itself only up to rounding.
            if len(which) == 1 and 0 < distance[0] <= self.rounding:
                distance[changes[which].idle(self.X, self.y)] = 0
            if look:
                look(fits, which, distance)
            found.distance[which], found.error[which], left[which] = distance, error, False
            for name, part in self.space.parts(self.point, points).items():
                found.parts[name][which] = np.where(distance == 0, 0, part)

        def refit(j: int) -> None:
            observe(learner.fit(*changes.apply(self.X, self.y, j), self.seed), np.array([j]))

        if batch := batch or self.batch(changes):
            solved = np.flatnonzero(batch.solved)
            size = max(2**15 // max(width, self.space.width), 32)
            for start in range(0, len(solved), size):
                which = solved[start : start + size]
                self.attempt(partial(observe, batch.fits[which], which))
        for j in np.flatnonzero(left).tolist():
            if isinstance(outcome := self.attempt(partial(refit, j)), Failure):
                found.failures[j] = outcome.message
        return found

    def batch(self, changes: Changes) -> Batch | None:
        """The neighbours all at once, if the learner has a way."""
        learner = self.learner.without(changes.rows_lost)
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
            same, fits = changes.idle(self.X, self.y), batch.fits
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

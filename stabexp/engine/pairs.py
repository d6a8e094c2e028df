"""From a sample S to its neighbours: fit S, then each S^i, and measure how far apart they are."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from stabexp._types import Array, Features
from stabexp.data import rows
from stabexp.engine.guard import Failure, attempt
from stabexp.learners import settings
from stabexp.learners.adapter import Learner
from stabexp.learners.fits import Fits, LinearFits
from stabexp.norms.space import Space

Record = dict[str, Any]


@dataclass(frozen=True)
class Changes:
    """Change k puts row picks[k] of (X, y) at position at[k]. With no y, it removes that row."""

    at: Array
    X: Features = None
    y: Array | None = None
    picks: Array | None = None

    def __len__(self) -> int:
        return len(self.at)

    def __getitem__(self, which: Any) -> "Changes":
        if isinstance(which, slice) and len(self.at[which]) == len(self):
            return self  # no copy of the incoming rows
        picks = np.arange(len(self)) if self.picks is None else self.picks
        return replace(self, at=self.at[which], picks=picks[which])

    def incoming(self) -> tuple[Features, Array | None]:
        if self.y is None or self.picks is None:
            return self.X, self.y
        return rows.take(self.X, self.picks), self.y[self.picks]

    def pool(self, X: Features, y: Array) -> tuple[Features, Array]:
        """Every row that any of the samples holds."""
        if self.y is None or self.X is X:
            return X, y
        return rows.stack(X, self.X), rows.stack(y, self.y)

    def keeps(self, X: Features, y: Array, k: int) -> bool:
        """Whether change k replaces a row by itself."""
        (X_new, y_new), at = self[[k]].incoming(), self.at[[k]]
        same_y = y_new is not None and rows.equal(y[at], y_new)
        return same_y and rows.equal(rows.take(X, at), X_new)

    def apply(self, X: Features, y: Array, k: int) -> tuple[Features, Array]:
        """S^i. The new row takes the old one's place: order matters to many learners."""
        positions = np.arange(len(y))
        X_new, y_new = self[[k]].incoming()
        if y_new is None:
            positions = np.delete(positions, self.at[k])
            return rows.take(X, positions), y[positions]
        positions[self.at[k]] = len(y)
        return rows.take(rows.stack(X, X_new), positions), rows.stack(y, y_new)[positions]


@dataclass(frozen=True)
class Base:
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

    def attempt(self, work: Callable[[], Any]) -> Any:
        return attempt(work, None if self.learner.has_fast_path else self.seed)

    def gap_to(self, other: "Base") -> tuple[float, float]:
        """The distance to another fit, and its certified error."""
        distance, error = self._measure(other.fit, other.point)
        return float(distance[0]), float(error[0])

    def _measure(self, fits: Fits, points: Any) -> tuple[Array, Array]:
        distance = self.space.distances(self.point, points)
        if not np.isfinite(distance).all():
            raise ValueError("the fit holds NaN or infinite values")
        return distance, (self.fit.errors + fits.errors) * self.space.stretch(fits)

    def compare(
        self, changes: Changes, look: Callable[[Fits, Array], None] | None = None, width: int = 1
    ) -> Record:
        """The distance to each neighbour, NaN where its fit failed.

        `look` sees each batch of fits with their indices; it needs `width` values for a fit.
        """
        record: Record = {
            name: np.full(len(changes), np.nan) for name in ("distance", "error", "n_iter")
        }
        record["failures"] = []
        learner = (changes.y is None and self.learner.smaller) or self.learner

        def observe(fits: Fits, which: Array) -> None:
            distance, error = self._measure(fits, self.space.embed(fits))
            if look:
                look(fits, which)
            record["distance"][which], record["error"][which] = distance, error
            if not self.learner.has_fast_path:
                record["n_iter"][which] = settings.iterations(fits.model)

        def refit(k: int) -> None:
            observe(learner.fit(*changes.apply(self.X, self.y, k), self.seed), np.array([k]))
            # A learner that sums on several threads repeats itself only up to rounding.
            if 0 < record["distance"][k] <= self.rounding and changes.keeps(self.X, self.y, k):
                record["distance"][k] = 0

        fast = self._fast_fits(learner, changes)
        if fast is not None:
            sure = np.flatnonzero(~np.isinf(fast.errors))
            size = max(2**15 // max(width, self.space.width), 32)
            for start in range(0, len(sure), size):
                which = sure[start : start + size]
                self.attempt(partial(observe, fast[which], which))
        for k in np.flatnonzero(np.isnan(record["distance"])).tolist():
            if isinstance(outcome := self.attempt(partial(refit, k)), Failure):
                record["failures"].append([k, outcome.message])
        return record

    def _fast_fits(self, learner: Learner, changes: Changes) -> LinearFits | None:
        if not isinstance(self.fit, LinearFits):
            return None
        X_new, y_new = changes.incoming()

        def work() -> LinearFits | None:
            start = self.fit if learner is self.learner else learner.fit(self.X, self.y, self.seed)
            return learner.neighbours(start, self.X, self.y, changes.at, X_new, y_new)

        fast = self.attempt(work)
        if not isinstance(fast, LinearFits):
            return None
        if y_new is not None:
            # A row replaced by itself gives the same sample, so exactly the same fit.
            old, new = rows.dense(self.X), rows.dense(X_new)
            same = np.flatnonzero(old[changes.at, 0] == new[:, 0])
            equal_y = (self.y[changes.at[same]] == y_new[same]).reshape(len(same), self.y[0].size)
            same = same[(old[changes.at[same]] == new[same]).all(axis=1) & equal_y.all(axis=1)]
            fast.coef[same], fast.errors[same] = self.fit.coef, self.fit.errors
            if fast.intercept is not None:
                fast.intercept[same] = self.fit.intercept
        return fast


def fit_base(
    learner: Learner, space: Space, X: Features, y: Array, seed: int, *, reseed: bool = False
) -> Base | Failure:
    """Fit S. The neighbours will share its seed."""

    def work() -> Base:
        fit = learner.fit(X, y, seed, reseed=reseed)
        point = space.embed(fit)
        if isinstance(point, np.ndarray) and not np.isfinite(point).all():
            raise ValueError("the fit holds NaN or infinite values")
        return Base(learner, space, X, y, seed, fit, point)

    return attempt(work, None if learner.has_fast_path else seed)

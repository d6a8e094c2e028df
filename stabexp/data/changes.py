"""Batches of changes to one sample. Each change gives one neighbour."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stabexp._types import Array, Features, Sample
from stabexp.data import rows


@dataclass(frozen=True)
class Changes(ABC):
    """Change j is about the positions at[j] of the sample."""

    at: Array

    def __len__(self) -> int:
        return len(self.at)

    def __getitem__(self, which: Any) -> Self:
        return replace(self, at=self.at[which])

    @abstractmethod
    def apply(self, X: Features, y: Array, j: int) -> Sample:
        """The sample after change j."""

    @property
    def rows_lost(self) -> int:
        return 0

    @property
    def newcomers(self) -> list[Sample]:
        """The rows from outside the sample that the changes draw on."""
        return []

    def touched(self, X: Features, y: Array) -> Sample:
        """The examples that leave, change by change, then in the same order any that enter."""
        return rows.take(X, self.at.ravel()), y[self.at.ravel()]

    def idle(self, X: Features, y: Array) -> Array:
        """The changes that leave the sample as it is."""
        return np.arange(0)


class Removals(Changes):
    def apply(self, X: Features, y: Array, j: int) -> Sample:
        kept = np.delete(np.arange(len(y)), self.at[j])
        return rows.take(X, kept), y[kept]

    @property
    def rows_lost(self) -> int:
        return int(self.at.shape[1])


class Resamples(Changes):
    """The neighbour consists of the rows at[j], which may repeat."""

    def apply(self, X: Features, y: Array, j: int) -> Sample:
        return rows.take(X, self.at[j]), y[self.at[j]]


@dataclass(frozen=True)
class Replacements(Changes):
    """Rows picks[j] of (X, y) go to the positions at[j]; without `picks`, all rows in turn."""

    X: Features
    y: Array
    picks: Array | None = None

    def __getitem__(self, which: Any) -> Self:
        if isinstance(which, slice) and len(self.at[which]) == len(self):
            return self  # no copy of the incoming rows
        picks = np.arange(self.at.size).reshape(self.at.shape) if self.picks is None else self.picks
        return replace(self, at=self.at[which], picks=picks[which])

    def incoming(self) -> Sample:
        if self.picks is None:
            return self.X, self.y
        return rows.take(self.X, self.picks.ravel()), self.y[self.picks.ravel()]

    def apply(self, X: Features, y: Array, j: int) -> Sample:
        # The new row takes the old one's place: order matters to many learners.
        (X_new, y_new), positions = self[[j]].incoming(), np.arange(len(y))
        positions[self.at[j]] = len(y) + np.arange(len(y_new))
        return rows.take(rows.stack(X, X_new), positions), rows.stack(y, y_new)[positions]

    @property
    def newcomers(self) -> list[Sample]:
        return [(self.X, self.y)]

    def touched(self, X: Features, y: Array) -> Sample:
        return rows.join([super().touched(X, y), self.incoming()])

    def idle(self, X: Features, y: Array) -> Array:
        X_new, y_new = self.incoming()
        same = rows.matching(X, self.at.ravel(), X_new)
        if same.any():
            same &= rows.matching(y, self.at.ravel(), y_new)
        return np.flatnonzero(same.reshape(self.at.shape).all(axis=1))

"""Batches of changes to one sample. Each change gives one neighbour."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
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
    def sources(self, n: int, j: int) -> Array:
        """After change j, the place in the sample of `n` rows that each row came from."""

    def apply(self, X: Features, y: Array, j: int) -> Sample:
        """The sample after change j."""
        kept = self.sources(len(y), j)
        return rows.take(X, kept), y[kept]

    def lost(self, j: int) -> int:
        """How many rows change j leaves out, if it is a removal."""
        return 0

    def uniform(self) -> Iterator[tuple[Array, "Changes"]]:
        """In batches that each touch equally many rows, with their places among all."""
        yield np.arange(len(self)), self

    @property
    def losses(self) -> set[int]:
        return {batch.lost(0) for _, batch in self.uniform() if len(batch)} - {0}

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
    def sources(self, n: int, j: int) -> Array:
        return np.delete(np.arange(n), self.at[j])

    def lost(self, j: int) -> int:
        return int(self.at.shape[1])


@dataclass(frozen=True)
class GroupRemovals(Changes):
    """Change j leaves out the rows members[at[j, 0]]."""

    members: Sequence[Array]

    def sources(self, n: int, j: int) -> Array:
        return np.delete(np.arange(n), self.members[self.at[j, 0]])

    def lost(self, j: int) -> int:
        return len(self.members[self.at[j, 0]])

    def uniform(self) -> Iterator[tuple[Array, Changes]]:
        sizes = np.array([self.lost(j) for j in range(len(self))])
        for size in np.unique(sizes):
            which = np.flatnonzero(sizes == size)
            yield which, Removals(np.array([self.members[g] for g in self.at[which, 0]]))


class Resamples(Changes):
    """The neighbour consists of the rows at[j], which may repeat."""

    def sources(self, n: int, j: int) -> Array:
        return np.asarray(self.at[j])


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

    def sources(self, n: int, j: int) -> Array:
        """Only where the new rows are picked from the sample itself."""
        assert self.picks is not None
        positions = np.arange(n)
        positions[self.at[j]] = self.picks[j]
        return positions

    def apply(self, X: Features, y: Array, j: int) -> Sample:
        # The new row takes the old one's place: order matters to many learners.
        X_new, y_new = self[[j]].incoming()
        return rows.put(X, self.at[j], X_new), rows.put(y, self.at[j], y_new)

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

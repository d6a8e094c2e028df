"""Batches of changes to one sample. Each change turns the sample into one neighbouring sample."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

import numpy as np

from stabexp._types import Array, Features, Sample
from stabexp.data import rows

# What picks some changes out of a batch.
Selection: TypeAlias = slice | list[int] | Array


@dataclass(frozen=True)
class Changes(ABC):
    """A batch of changes of one kind.

    `at` has shape (changes, k). Change j concerns the rows at the positions at[j] of the sample.
    """

    at: Array
    picked_from: int = field(default=0, kw_only=True)  # the size of a larger batch that held these

    def __len__(self) -> int:
        return len(self.at)

    @property
    def total(self) -> int:
        """The number of changes in the whole run. A solver weighs the cost of a setup by it."""
        return max(len(self), self.picked_from)

    def __getitem__(self, selection: Selection) -> Self:
        return replace(self, at=self.at[selection], picked_from=self.total)

    @abstractmethod
    def source_rows(self, n: int, j: int) -> Array:
        """For each row after change j, its position in the original sample of `n` rows."""

    def apply(self, X: Features, y: Array, j: int) -> Sample:
        """The sample after change j."""
        positions = self.source_rows(len(y), j)
        return rows.take(X, positions), y[positions]

    def rows_removed(self, j: int) -> int:
        """The number of rows that change j removes, or 0 if the change is not a removal."""
        return 0

    def by_size(self) -> Iterator[tuple[Array, "Changes"]]:
        """Split into batches within which every change touches the same number of rows.

        Yields the positions of a batch's changes among all the changes, and the batch.
        """
        yield np.arange(len(self)), self

    @property
    def removal_sizes(self) -> set[int]:
        """The distinct numbers of rows that the changes remove, apart from 0."""
        return {batch.rows_removed(0) for _, batch in self.by_size() if len(batch)} - {0}

    @property
    def donor_samples(self) -> list[Sample]:
        """The samples from which the changes take their new rows."""
        return []

    def touched(self, X: Features, y: Array) -> Sample:
        """The examples that leave, change by change, then in the same order any that enter."""
        positions = self.at.ravel()
        return rows.take(X, positions), y[positions]

    def no_op_positions(self, X: Features, y: Array) -> Array:
        """The positions of the changes that leave the sample as it is."""
        return np.arange(0)


class Removals(Changes):
    """Change j removes the rows at[j]."""

    def source_rows(self, n: int, j: int) -> Array:
        return np.delete(np.arange(n), self.at[j])

    def rows_removed(self, j: int) -> int:
        return int(self.at.shape[1])


@dataclass(frozen=True)
class GroupRemovals(Changes):
    """Change j removes the group g = at[j, 0], whose rows are members[g]."""

    members: Sequence[Array]

    def source_rows(self, n: int, j: int) -> Array:
        return np.delete(np.arange(n), self.members[self.at[j, 0]])

    def rows_removed(self, j: int) -> int:
        return len(self.members[self.at[j, 0]])

    def by_size(self) -> Iterator[tuple[Array, Changes]]:
        sizes = np.array([self.rows_removed(j) for j in range(len(self))])
        for size in np.unique(sizes):
            positions = np.flatnonzero(sizes == size)
            removed_rows = [self.members[group] for group in self.at[positions, 0]]
            yield positions, Removals(np.array(removed_rows), picked_from=self.total)


class Resamples(Changes):
    """After change j the sample consists of the rows at[j], which may repeat."""

    def source_rows(self, n: int, j: int) -> Array:
        return np.asarray(self.at[j])


@dataclass(frozen=True)
class Replacements(Changes):
    """Change j puts the rows picks[j] of (X, y) at the positions at[j] of the sample.

    `picks` has the shape of `at`. Without it, the changes use the rows of (X, y) in turn.
    """

    X: Features
    y: Array
    picks: Array | None = None

    def __getitem__(self, selection: Selection) -> Self:
        if isinstance(selection, slice) and len(self.at[selection]) == len(self):
            return self  # saves a copy of the incoming rows
        picks = self.picks
        if picks is None:
            picks = np.arange(self.at.size).reshape(self.at.shape)
        return replace(self, at=self.at[selection], picks=picks[selection], picked_from=self.total)

    def incoming(self) -> Sample:
        """The new examples, change by change."""
        if self.picks is None:
            return self.X, self.y
        positions = self.picks.ravel()
        return rows.take(self.X, positions), self.y[positions]

    def source_rows(self, n: int, j: int) -> Array:
        """Defined only if the new rows are picked from the sample itself."""
        assert self.picks is not None
        positions = np.arange(n)
        positions[self.at[j]] = self.picks[j]
        return positions

    def apply(self, X: Features, y: Array, j: int) -> Sample:
        # The new row takes the old one's place, because many learners depend on row order.
        X_new, y_new = self[[j]].incoming()
        return rows.put(X, self.at[j], X_new), rows.put(y, self.at[j], y_new)

    @property
    def donor_samples(self) -> list[Sample]:
        return [(self.X, self.y)]

    def touched(self, X: Features, y: Array) -> Sample:
        return rows.join([super().touched(X, y), self.incoming()])

    def no_op_positions(self, X: Features, y: Array) -> Array:
        X_new, y_new = self.incoming()
        is_same_row = rows.matching(X, self.at.ravel(), X_new)
        if is_same_row.any():
            is_same_row &= rows.matching(y, self.at.ravel(), y_new)
        return np.flatnonzero(is_same_row.reshape(self.at.shape).all(axis=1))

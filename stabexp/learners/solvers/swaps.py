"""A batch of single-row replacements."""

from collections.abc import Iterator
from dataclasses import dataclass

from stabexp._types import Array


@dataclass(frozen=True)
class Swaps:
    """Swap k puts (X[k], y[k]) in the place of row rows[k]."""

    rows: Array
    X: Array
    y: Array

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Array) -> "Swaps":
        return Swaps(self.rows[which], self.X[which], self.y[which])

    def sample(self, X: Array, y: Array, k: int) -> tuple[Array, Array]:
        """A copy of the sample with swap k made."""
        X, y = X.copy(), y.copy()
        X[self.rows[k]], y[self.rows[k]] = self.X[k], self.y[k]
        return X, y


def blocks(indices: Array, width: int, values: int = 2**17) -> Iterator[Array]:
    """Split `indices` so that a block with `width` values for each holds about `values`."""
    size = max(values // width, 1)
    for start in range(0, len(indices), size):
        yield indices[start : start + size]

"""A batch of replacements, each of the same number of rows."""

from collections.abc import Iterator
from dataclasses import dataclass

from stabexp._types import Array


@dataclass(frozen=True)
class Swaps:
    """Swap j puts (X[j, r], y[j, r]) in the place of row rows[j, r], for each r."""

    rows: Array
    X: Array
    y: Array

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def width(self) -> int:
        return int(self.rows.shape[1])

    def __getitem__(self, which: Array | slice) -> "Swaps":
        return Swaps(self.rows[which], self.X[which], self.y[which])

    def sample(self, X: Array, y: Array, j: int) -> tuple[Array, Array]:
        """A copy of the sample with swap j made."""
        X, y = X.copy(), y.copy()
        X[self.rows[j]], y[self.rows[j]] = self.X[j], self.y[j]
        return X, y


def blocks(indices: Array, width: int, values: int = 2**17) -> Iterator[Array]:
    """Split `indices` so that a block with `width` values for each holds about `values`."""
    size = max(values // width, 1)
    for start in range(0, len(indices), size):
        yield indices[start : start + size]

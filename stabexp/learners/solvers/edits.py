"""A batch of changes to one sample, in the plain arrays that the solvers and SGD take."""

from dataclasses import dataclass

import numpy as np

from stabexp._types import Array


@dataclass(frozen=True)
class RowEdits:
    """Edit j takes the rows at the positions rows[j] out, and puts (X[j], y[j]) in their place.

    `rows` has the shape (edits, k). For replacements, X has the shape (edits, k, d), and y and
    `weights` have the shape (edits, k). For removals their second axis is empty.
    """

    rows: Array
    X: Array
    y: Array
    weights: Array | None = None  # of the new rows; None if each has the weight 1

    @classmethod
    def removing(cls, rows: Array, d: int) -> "RowEdits":
        return cls(rows, np.empty((len(rows), 0, d)), np.empty((len(rows), 0)))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def width(self) -> int:
        """k, the number of rows that each edit takes out."""
        return int(self.rows.shape[1])

    @property
    def is_removal(self) -> bool:
        return not self.X.shape[1]

    def __getitem__(self, which: Array | slice) -> "RowEdits":
        weights = None if self.weights is None else self.weights[which]
        return RowEdits(self.rows[which], self.X[which], self.y[which], weights)

    def replaced_sample(self, X: Array, y: Array, j: int) -> tuple[Array, Array]:
        """A copy of the sample (X, y) with replacement j made."""
        X = X.copy()
        y = y.copy()
        X[self.rows[j]] = self.X[j]
        y[self.rows[j]] = self.y[j]
        return X, y

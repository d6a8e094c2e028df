"""The examples of a population that is known exactly."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from stabexp._types import Array, Features
from stabexp.data import rows
from stabexp.engine.plan import Cell
from stabexp.errors import Unsupported

UNKNOWN_POPULATION = Unsupported(
    "the population is not known exactly: draw a Table from it, with "
    "stabexp.Table(*data.sample(10_000, rng))"
)


class Examples(NamedTuple):
    """Everything that a sample can hold. No probability is 0."""

    X: Features  # a float array or a CSR matrix
    y: Array  # as a loss takes them
    probabilities: Array

    def merged(self) -> "Examples":
        """The same distribution, with equal examples as one."""
        keys = zip(row_keys(self.X), self.y.tolist(), strict=True)
        first_places: dict[tuple[bytes, float], int] = {}
        places = [first_places.setdefault(key, place) for place, key in enumerate(keys)]
        kept = np.array(list(first_places.values()))
        probabilities = np.bincount(places, self.probabilities)[kept]
        return Examples(rows.take(self.X, kept), self.y[kept], probabilities)

    def with_constant_feature(self) -> "Examples":
        ones = np.ones((len(self.y), 1))
        if sparse.issparse(self.X):
            return self._replace(X=sparse.hstack([self.X, ones], format="csr"))
        return self._replace(X=np.hstack([self.X, ones]))


def examples_of(cell: Cell, *, merges: bool) -> Examples | Unsupported:
    """The population from which the cell's samples are drawn. It has no held-out rows."""
    source = cell.source
    if source.sampled_table is not None:
        X = source.sampled_table.X
        y = source.sampled_table.y
        probabilities = np.full(len(y), 1 / len(y))
    else:
        points = source.points(cell.n)
        if points.probabilities is None:
            return UNKNOWN_POPULATION
        possible = np.flatnonzero(points.probabilities > 0)
        all_X, all_y = points.risk
        X = rows.take(all_X, possible)
        y = all_y[possible]
        probabilities = points.probabilities[possible]
    if not rows.is_finite(X):
        return Unsupported("the table holds text or missing values: use Table.standardized()")
    examples = Examples(rows.matrix(X), cell.learner.target.signed(y), probabilities)
    return examples.merged() if merges else examples


def row_keys(X: Features) -> list[bytes]:
    """For each numeric row, bytes that are equal exactly if the rows are."""
    if not sparse.issparse(X):
        return [row.tobytes() for row in rows.dense(X) + 0.0]  # adding 0 turns −0 into 0
    matrix = sparse.csr_matrix(X, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    indices = matrix.indices.astype(np.int64)
    spans = map(slice, matrix.indptr[:-1], matrix.indptr[1:])
    return [indices[span].tobytes() + matrix.data[span].tobytes() for span in spans]

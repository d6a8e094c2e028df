"""A learner as a linear model in known features, which is what a forecast needs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters.kernel_machines import Kernel
from stabexp.data import rows
from stabexp.learners.first_order import Objective
from stabexp.theory.sgd import Descent

_LANDMARKS = 300


class Linearised(NamedTuple):
    """It minimises an `Objective`, or runs a `Descent`, on the rows in these features."""

    method: Objective | Descent
    has_intercept: bool = False
    kernel: Kernel | None = None
    idle: tuple[int, ...] = ()  # columns that get no coefficient

    def features(self, population: Features) -> Callable[[Features], Array]:
        """From rows to their features. A kernel's are cut off at a few hundred directions."""
        if (kernel := self.kernel) is None:
            return self._columns
        at = np.linspace(0, population.shape[0] - 1, min(population.shape[0], _LANDMARKS))
        landmarks = rows.dense(rows.take(population, at.astype(int)))
        values, vectors = np.linalg.eigh(kernel(landmarks, landmarks))
        kept = values > 1e-10 * values[-1]
        whitening = vectors[:, kept] / np.sqrt(values[kept])
        return lambda X: np.asarray(kernel(rows.dense(X), landmarks) @ whitening)

    def _columns(self, X: Features) -> Array:
        Z = rows.dense(X)
        if self.idle:
            Z = Z * ~np.isin(np.arange(Z.shape[1]), self.idle)
        return np.column_stack([Z, np.ones(len(Z))]) if self.has_intercept else Z

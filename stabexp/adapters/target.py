"""Regression or classification, and the population's classes on which every fit is aligned."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.data import rows
from stabexp.errors import InputError


@dataclass(frozen=True)
class Target:
    """`classes` holds the sorted labels of each target column, and is empty for regression."""

    classes: tuple[Array, ...] = ()

    @classmethod
    def regression(cls, y: Array) -> "Target":
        if not rows.is_numeric(y):
            raise InputError(
                f"The learner is a regressor but the target holds text ({str(y.flat[0])!r}). "
                "Use a classifier, or choose a numeric target."
            )
        return cls()

    @classmethod
    def classification(cls, y: Array, declared: Any = None) -> "Target":
        if y.dtype.kind == "f" and (y != np.round(y)).any():
            raise InputError(
                "The learner is a classifier but the target is continuous. "
                "Use a regressor, or choose a target with classes."
            )
        columns = _columns(y) if declared is None else [np.asarray(declared)]
        classes = tuple(np.unique(column) for column in columns)
        if all(len(labels) < 2 for labels in classes):
            raise InputError(
                f"The target has only one class ({classes[0][0]}). A classifier needs two or more."
            )
        return cls(classes)

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 1 and len(self.classes[0]) == 2

    def encode(self, y: Array) -> Array:
        """Targets as columns of numbers: themselves, or a 0/1 column for each class."""
        if not self.classes:
            return np.asarray(y, dtype=float).reshape(len(y), -1)
        blocks = []
        for column, labels in zip(_columns(y), self.classes, strict=True):
            hits = (labels[:, None] == column).T  # this way round, NumPy's inner loop is long
            if np.count_nonzero(hits) != len(column):
                raise ValueError(
                    f"{column[~hits.any(axis=1)][0]} is not one of the classes of the data; "
                    "if it is a rare class, list all of them in the data's `classes` attribute"
                )
            blocks.append(self.informative(hits))
        return np.concatenate(blocks, axis=1, dtype=float)

    def signed(self, y: Array) -> Array:
        """Targets for a loss of one score: the numbers, or −1 and +1 for the two classes."""
        if self.is_binary:
            signs = np.subtract(y == self.classes[0][1], y == self.classes[0][0], dtype=float)
            if signs.all():  # otherwise `encode` names the stranger
                return np.asarray(signs)
        return 2 * self.encode(y)[:, 0] - 1 if self.classes else np.asarray(y, dtype=float)

    @staticmethod
    def informative(per_class: Array) -> Array:
        """Of two classes keep the second alone, since the first is its complement."""
        return per_class[:, 1:] if per_class.shape[1] == 2 else per_class

    def output_names(self, targets: list[str]) -> list[str]:
        """A name for each column of `encode`."""
        if not self.classes:
            return targets
        return [
            f"{target}={label}" if len(targets) > 1 else str(label)
            for target, labels in zip(targets, self.classes, strict=True)
            for label in self.informative(labels[None])[0]
        ]


def _columns(y: Array) -> list[Array]:
    return list(np.asarray(y).reshape(len(y), -1).T)

"""The kind of a learner's target, and its encoding as numbers.

A sample may lack some classes, so every fit is aligned on the classes of the whole population.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stabexp._types import Array
from stabexp.data import rows
from stabexp.errors import InputError


@dataclass(frozen=True)
class Target:
    """Says whether the task is regression or classification, and with which classes."""

    classes: tuple[Array, ...] = ()  # the sorted labels of each target column; empty for regression

    @classmethod
    def regression(cls, y: Array) -> "Target":
        """The target of a regressor. Raises InputError if y holds text."""
        if not rows.is_numeric(y):
            raise InputError(
                f"The learner is a regressor but the target holds text ({str(y.flat[0])!r}). "
                "Use a classifier, or choose a numeric target."
            )
        return cls()

    @classmethod
    def classification(cls, y: Array, declared: ArrayLike | None = None) -> "Target":
        """The target of a classifier, with the `declared` classes or else those that occur in y."""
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
        """Whether there is one target column, with two classes."""
        return len(self.classes) == 1 and len(self.classes[0]) == 2

    def encode(self, y: Array) -> Array:
        """The targets as floats of shape (rows, outputs): as they are, or one-hot for classes.

        A column with two classes gives a single 0/1 output. An unknown class raises ValueError.
        """
        if not self.classes:
            return np.asarray(y, dtype=float).reshape(len(y), -1)
        blocks = []
        for column, labels in zip(_columns(y), self.classes, strict=True):
            # Comparing this way round and transposing gives NumPy a long inner loop.
            one_hot = (labels[:, None] == column).T
            if np.count_nonzero(one_hot) != len(column):
                unknown_labels = column[~one_hot.any(axis=1)]
                raise ValueError(
                    f"{unknown_labels[0]} is not one of the classes of the data; "
                    "if it is a rare class, list all of them in the data's `classes` attribute"
                )
            blocks.append(self.drop_complement(one_hot))
        return np.concatenate(blocks, axis=1, dtype=float)

    def signed(self, y: Array) -> Array:
        """The targets for a loss of one score: the numbers, or −1 and +1 for the two classes."""
        if not self.classes:
            return np.asarray(y, dtype=float)
        if self.is_binary:
            labels = self.classes[0]
            signs = np.subtract(y == labels[1], y == labels[0], dtype=float)
            if signs.all():  # a 0 is an unknown label, for which `encode` raises the error
                return np.asarray(signs)
        return np.asarray(2 * self.encode(y)[:, 0] - 1)

    def for_loss(self, y: Array) -> Array:
        """The targets as a loss takes them: `signed`, or beyond two classes their numbers."""
        if self.is_binary or not self.classes:
            return self.signed(y)
        return np.asarray(self.encode(y).argmax(axis=1))

    @staticmethod
    def drop_complement(per_class: Array) -> Array:
        """Of an array with a column for each class, drop the first column if there are just two.

        With two classes, the first column is the complement of the second.
        """
        return per_class[:, 1:] if per_class.shape[1] == 2 else per_class

    def output_names(self, target_names: list[str]) -> list[str]:
        """A name for each column that `encode` gives."""
        if not self.classes:
            return target_names
        has_several_targets = len(target_names) > 1
        names = []
        for target_name, labels in zip(target_names, self.classes, strict=True):
            encoded_labels = self.drop_complement(labels[None])[0]
            for label in encoded_labels:
                names.append(f"{target_name}={label}" if has_several_targets else str(label))
        return names


def _columns(y: Array) -> list[Array]:
    return list(np.asarray(y).reshape(len(y), -1).T)

"""From the outputs of a pool of bags to a distance for each removal, and its standard error.

Let m₀ and m₁ be the mean outputs of the bags that lack a row and of those that contain it, and p
the chance of containing it. Removing the row moves the infinite ensemble by p·(m₀ − m₁). The
squared distance between the two sample means is too large by their variances, which are taken out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from stabexp._types import Array
from stabexp.execution.records import Record

FEWEST_BAGS = 30  # on each side of a removal; with fewer, the standard error is itself unreliable
VALUES_PER_BLOCK = 2**21
_BAGS_FOR_SHAPE = 1000  # so many are enough to tell in how many directions the bags vary


@dataclass
class Outputs(Record):
    """The outputs of some bags, one row each: `mean + scale * deviations`.

    Single precision halves the memory. It is ample for deviations, unlike for the outputs.
    """

    mean: Array
    scale: float
    deviations: Array

    @classmethod
    def of(cls, outputs: Array) -> Self:
        mean = outputs.mean(axis=0)
        deviations = outputs - mean
        scale = float(np.abs(deviations).max())
        if scale:
            deviations /= scale
        return cls(mean, scale, deviations.astype(np.float32))


class Estimates(NamedTuple):
    distance: Array
    standard_error: Array


class Squares(NamedTuple):
    """Unbiased estimates of squared distances."""

    value: Array
    variance: Array
    least_variance: Array  # what the variance would be if the true square were 0
    variance_slope: Array  # how fast the variance grows with the true square


def signed_effects(outputs: Array, lacks: Array) -> tuple[Array, Array]:
    """For each removal, p·(m₁ − m₀) at each of a few outputs, and its standard error.

    `outputs` has the bags along its first axis, and `lacks` has the shape (removals, bags).
    """
    bags = len(outputs)
    centred = (outputs - outputs.mean(axis=0)).reshape(bags, -1)
    lacking = lacks.sum(axis=1, keepdims=True)
    # The effect is the mean of the pool less that of the bags that lack the row.
    effects = -(lacks @ centred) / lacking
    squares_lacking = lacks @ centred**2
    squares_containing = np.square(centred).sum(axis=0) - squares_lacking
    # Each bag's part in the effect gives its variance.
    deviations_lacking = squares_lacking - lacking * effects**2
    variances = (
        deviations_lacking * (1 / lacking - 1 / bags) ** 2
        + (squares_containing + lacking * effects**2) / bags**2
    )
    shape = (len(lacks), *outputs.shape[1:])
    return effects.reshape(shape), np.sqrt(np.maximum(variances, 0)).reshape(shape)


def prefers_gram(bags: int, width: int, removals: int) -> bool:
    """Whether the bags' Gram matrix takes fewer operations than forming each removal's change."""
    return bags * (width + 2 * removals) < 4 * removals * width


def operations(bags: int, width: int, removals: int) -> float:
    """The floating-point operations in the matrix products of all the estimates."""
    return float(bags * min(bags * (width + 2 * removals), 4 * removals * width))


class CentredPool:
    """The outputs of all the bags less their mean. Inside, lengths are in multiples of `unit`."""

    def __init__(self, parts: Sequence[Outputs], removals: int) -> None:
        self._parts = parts
        self.count = sum(len(part.deviations) for part in parts)
        totals = [part.mean * len(part.deviations) for part in parts]
        self._mean: Array = np.sum(totals, axis=0) / self.count
        self._width = len(parts[0].mean)
        self._uses_gram = prefers_gram(self.count, self._width, removals)
        # Variances of squares are fourth powers, which would overflow in extreme units.
        largest = max(part.scale + np.abs(part.mean - self._mean).max() for part in parts)
        self.unit = float(largest) if largest else 1.0

    @property
    def spread(self) -> float:
        """The root mean square distance of one bag from the infinite ensemble."""
        return self.unit * float(np.sqrt(self._squared_norms.sum() / (self.count - 1)))

    def estimate(self, lacks: Array) -> Estimates:
        """`lacks` has the shape (removals, bags), with `FEWEST_BAGS` or more on each side."""
        distance, standard_error = _root(self.squares(lacks))
        return Estimates(self.unit * distance, self.unit * standard_error)

    def squares(self, lacks: Array) -> Squares:
        bags = self.count
        lacking = lacks.sum(axis=1, keepdims=True)
        containing = bags - lacking
        side_size = np.where(lacks, lacking, containing)
        sign = np.where(lacks, 1.0, -1.0)
        contrasts = sign / side_size  # they turn the bags into the gap m₀ − m₁
        along_gap = self._products(contrasts)
        squared_gap = np.sum(contrasts * along_gap, axis=1, keepdims=True)

        # The pool is centred, so the mean of each side is a multiple of the gap.
        multiple = sign * (1 - side_size / bags)
        squared_residuals = self._squared_norms - multiple * (
            2 * along_gap - multiple * squared_gap
        )
        to_variance = 1 / (side_size * (side_size - 1.0))
        bias = np.sum(to_variance * squared_residuals, axis=1)
        corrected = squared_gap[:, 0] - bias

        # The jackknife: each bag's residual along the gap that the other bags give.
        effects = sign * (along_gap - multiple * squared_gap) - squared_residuals / (side_size - 1)
        lacking_mean = np.sum(effects, axis=1, where=lacks, keepdims=True) / lacking
        containing_mean = np.sum(effects, axis=1, where=~lacks, keepdims=True) / containing
        effects -= np.where(lacks, lacking_mean, containing_mean)
        jackknife = 4 * np.sum(to_variance * effects**2, axis=1)
        # The jackknife counts twice the variance that is there even if the true gap is 0.
        without_gap = 2 * self._concentration * bias**2
        variance = np.maximum(jackknife - without_gap, without_gap)

        share = containing[:, 0] / bags
        squared_share = share * (containing[:, 0] - 1) / (bags - 1)  # unbiased for p²
        square = squared_share * corrected
        relative_share_variance = 4 * (1 - share) / (share * bags)  # p is estimated too
        return Squares(
            value=square,
            variance=squared_share**2 * variance + relative_share_variance * square**2,
            least_variance=squared_share**2 * without_gap,
            variance_slope=4 * squared_share * self._concentration * np.maximum(bias, 0),
        )

    def _blocks(self) -> Iterator[Array]:
        """The centred outputs in double precision, some columns at a time."""
        step = max(VALUES_PER_BLOCK // self.count, 1)
        for start in range(0, self._width, step):
            columns = slice(start, start + step)
            pieces = []
            for part in self._parts:
                deviations = part.scale * part.deviations[:, columns].astype(float)
                pieces.append(deviations + (part.mean[columns] - self._mean[columns]))
            yield np.concatenate(pieces) / self.unit

    def _gram_of_first(self, count: int) -> Array:
        gram = np.zeros((count, count))
        for block in self._blocks():
            first = block[:count]
            gram += first @ first.T
        return gram

    @cached_property
    def _gram(self) -> Array:
        return self._gram_of_first(self.count)

    @cached_property
    def _squared_norms(self) -> Array:
        by_block = [np.einsum("bj,bj->b", block, block) for block in self._blocks()]
        return np.asarray(np.sum(by_block, axis=0))

    @cached_property
    def _concentration(self) -> float:
        """tr(C²)/tr(C)² for the bags' covariance C: 1 over the directions in which they vary."""
        count = min(self.count, _BAGS_FOR_SHAPE)
        gram = self._gram[:count, :count] if self._uses_gram else self._gram_of_first(count)
        diagonal = np.diag(gram)
        if not diagonal.any():
            return 1.0
        off_diagonal_squares = np.sum(gram**2) - np.sum(diagonal**2)
        return float(off_diagonal_squares / (count * (count - 1)) / diagonal.mean() ** 2)

    def _products(self, contrasts: Array) -> Array:
        """The inner product of each bag with each of these combinations of the bags."""
        if self._uses_gram:
            return np.asarray(contrasts @ self._gram)
        products = np.zeros(contrasts.shape)
        for block in self._blocks():
            products += (contrasts @ block) @ block.T
        return products


def _root(squares: Squares) -> Estimates:
    """The distances and their standard errors.

    A corrected square may be 0 or less by chance, and a distance of 0 would say that the row does
    not matter. So a square is kept at a quarter of its standard error or more.

    The root is far from linear near 0, and a square that is small by chance gets a small variance
    too. So we find all the true squares that are within two of their own standard errors of the
    estimate, and state the least standard error of which two cover the roots of those. Far from 0
    that is the delta method.
    """
    square = np.maximum(squares.value, np.sqrt(squares.variance) / 4)
    # These solve step² = 4·(variance ± slope·step).
    reach = np.sqrt(squares.variance_slope**2 + squares.variance)
    step_up = 2 * (reach + squares.variance_slope)
    step_down = 2 * np.maximum(reach - squares.variance_slope, np.sqrt(squares.least_variance))
    distance = np.sqrt(square)
    low = np.sqrt(np.maximum(square - step_down, 0))
    high = np.sqrt(square + step_up)
    return Estimates(distance, np.maximum(distance - low, high - distance) / 2)

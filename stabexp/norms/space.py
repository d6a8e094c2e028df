"""The interface of a normed space of fits, and the spaces whose points are plain vectors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters.fits import Fits, LinearFits

# One or more fits as points of a space. Each space has a type of its own for them, and callers
# only hand them back to the space that made them.
Points: TypeAlias = Any

# A sum of points as named arrays, the form in which a checkpoint can store it.
Packed = dict[str, Array]

_SMALLEST_SCALE = 1e-300  # keeps a zero vector from being divided by 0


class NormMismatchError(Exception):
    """A fit does not lie in the space, for example because it is not affine or lacks a class."""

    ladder = ""  # the name of the `NormLadder` that must fall back to its next norm


@dataclass(frozen=True)
class Centre:
    """The estimate of the mean fit E h_S from the pilot fits, which come in groups.

    There are 1 + groups means: that of all the pilot fits, and then, for the jackknife, those with
    one group left out. The two principal directions are those in which the means vary most.
    """

    # Gives a point's distance to each mean, and its offset from the first mean along the two
    # principal directions.
    locate: Callable[[Points], tuple[Array, Array]]
    shifts: Array  # each mean's distance to the first mean
    frame: Array | None = None  # for vectors, three rows: the first mean and the two directions


def centre_weights(counts: Array) -> Array:
    """The weights that turn the groups' sums into the means of a `Centre`.

    `counts` holds the number of fits in each group. The result has the shape (1 + groups, groups).
    """
    all_groups = np.ones(len(counts))
    leave_one_out = 1 - np.eye(len(counts))
    included = np.vstack([all_groups, leave_one_out])
    fit_counts = included @ counts
    return np.asarray(included / fit_counts[:, None])


def spectral_norm(matrix: Array) -> float:
    """The largest singular value. Squaring costs that one no digits, and is faster than an SVD."""
    scale = float(np.abs(matrix).max(initial=0))
    if not 0 < scale < math.inf:
        return scale
    scaled = matrix / scale
    return scale * math.sqrt(np.linalg.eigvalsh(scaled.T @ scaled)[-1])


class LocalExpansion(Protocol):
    """Measures the fits that are linear in the same columns as one fit, and near it."""

    def distances(self, fits: LinearFits) -> tuple[Array, Array]:
        """The distance to each of the `fits`, and its error from them and from the expansion."""

    def error_factor(self, fits: LinearFits) -> float:
        """The most that an error of 1 in the `fits` counts in the norm, at the fit itself."""


class Space(ABC):
    """A normed space in which fits are points, with the operations that the engine needs."""

    width = 1  # how many numbers a point holds, from which the size of a batch is chosen
    is_faithful = True  # whether two fits at a distance of 0 are the same function
    _last_axes: tuple[Array, float] | None = None  # with their `_stretch`

    @abstractmethod
    def embed(self, fits: Fits) -> Points:
        """The fits as points. Raises NormMismatchError if they do not lie in this space."""

    @abstractmethod
    def distances(self, base: Points, others: Points) -> Array:
        """The distance from the single point `base` to each of the `others`."""

    @abstractmethod
    def size(self, point: Points) -> float:
        """The norm of a single point."""

    @abstractmethod
    def total(self, points: list[Points]) -> Packed:
        """The sum of a list of single points."""

    @abstractmethod
    def centre(self, totals: list[Packed], counts: Array) -> Centre:
        """Estimate the mean fit from the sum and the number of the fits in each pilot group."""

    def parts(self, base: Points, others: Points) -> dict[str, Array]:
        """The `distances` within each named part of a point, such as a layer, if it has parts."""
        return {}

    def error_factor(self, fits: Fits) -> float:
        """The factor that turns the solver's error bounds, `fits.errors`, into this norm."""
        if isinstance(fits, LinearFits) and fits.axes is not None:
            # All the neighbours of a fit share its axes, and an SVD of wide ones takes seconds.
            if self._last_axes is None or self._last_axes[0] is not fits.axes:
                self._last_axes = (fits.axes, self._stretch(fits.axes))
            return self._last_axes[1]
        return 1.0

    def _stretch(self, axes: Array) -> float:
        """The largest norm of `axes` times a vector of length 1."""
        return spectral_norm(axes)

    def neighbour_errors(self, fits: Fits, X: Features) -> Array:
        """The errors, in this norm, of fits on neighbours of the sample X."""
        return fits.errors * self.error_factor(fits)

    def local_expansion(self, fit: Fits) -> LocalExpansion | None:
        """A quicker way to measure distances from this fit to its neighbours, if there is one."""
        return None

    def rademacher_sum(self, X: Features, signs: Array, intercept: bool) -> float:
        """The mean of ‖Σσ_i·x_i‖ in the dual norm, over the rows σ of `signs`.

        Divided by n, it estimates the Rademacher complexity of the unit ball. With `intercept`,
        each x_i gets a further feature of 1. The result is NaN if the space has no such features.
        """
        return math.nan

    def has_intercept(self, point: Points) -> bool:
        """Whether the point has an intercept that is not 0."""
        return False


class VectorSpace(Space):
    """A space under the ℓq norm, whose points are the rows of an array of shape (fits, width)."""

    q = 2.0

    def _norms(self, vectors: Array) -> Array:
        if self.q == 2:
            return np.asarray(np.sqrt(np.einsum("kj,kj->k", vectors, vectors)))
        # Each row is scaled first, since a large power of a small distance would underflow to 0.
        scale = np.maximum(np.abs(vectors).max(axis=1), _SMALLEST_SCALE)
        return np.asarray(scale * np.linalg.norm(vectors / scale[:, None], self.q, axis=1))

    def distances(self, base: Array, others: Array) -> Array:
        if base.shape[1] != others.shape[1]:
            raise NormMismatchError("two fits have different numbers of outputs")
        return self._norms(others - base)

    def size(self, point: Array) -> float:
        return float(self._norms(point)[0])

    def total(self, points: list[Array]) -> Packed:
        return {"sum": np.concatenate(points).sum(axis=0)}

    def centre(self, totals: list[Packed], counts: Array) -> Centre:
        group_sums = np.array([total["sum"] for total in totals])
        means = centre_weights(counts) @ group_sums
        mean = means[0]
        _, _, right_singular_vectors = np.linalg.svd(means - mean, full_matrices=False)
        directions = right_singular_vectors[:2]
        if self.q != 2:  # only in a Hilbert space does a ball project to a disc of the same radius
            directions = directions * np.nan

        # A space of one dimension has no second direction, so zeros stand in for it.
        def locate(point: Array) -> tuple[Array, Array]:
            distances = self.distances(point, means)
            offsets = directions @ (point[0] - mean)
            return distances, np.append(offsets, 0.0)[:2]

        frame = np.vstack([mean, directions, 0 * mean])[:3]
        return Centre(locate, self.distances(means[:1], means), frame)

"""The interface of a normed space of fits, and the spaces whose points are plain vectors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np
from scipy import sparse

from stabexp._types import Array, Features
from stabexp.adapters.fits import Encoder, Fits, LinearFits, UnalignedError
from stabexp.adapters.kernel_fits import kernel_columns_of
from stabexp.data import rows
from stabexp.learners.solvers.arrays import blocks, triangular_factor
from stabexp.learners.solvers.whitened_solution import MAX_FEATURES
from stabexp.norms.kernel_neighbours import KernelPredictions
from stabexp.norms.linked import Linked, with_intercept
from stabexp.norms.softmax import SoftmaxExpansion

# One or more fits as points of a space. Each space has a type of its own for them, and callers
# only hand them back to the space that made them.
Points: TypeAlias = Any

# A sum of points as named arrays, the form in which a checkpoint can store it.
Packed = dict[str, Array]

_MOST_FACTORED_SPARSE_COLUMNS = 128  # wider sparse points are not made dense
_SMALLEST_SCALE = 1e-300  # keeps a zero vector from being divided by 0
_MOST_EXPANDED_COLUMNS = 128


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
            return float(np.linalg.norm(fits.axes, 2))
        return 1.0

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


class PredictionSpace(VectorSpace):
    """L2(P): the root mean square of a model's outputs over fixed evaluation points.

    Several outputs at one point are summed in squares. `kind` is one of `fits.OUTPUTS`. A fit with
    no score for some class does not suit the space, or with `fails_unaligned` counts as failed.
    """

    is_faithful = False

    def __init__(self, points: Features, kind: str, fails_unaligned: bool = False) -> None:
        self.points = points
        self.kind = kind
        self.fails_unaligned = fails_unaligned
        self.width = points.shape[0]
        self._last_encoded: tuple[Encoder, PredictionSpace] | None = None

    @cached_property
    def _triangular_factor(self) -> Array:
        """R in Z/√m = QR, where Z holds the m evaluation points and a column of ones.

        The norm of an affine fit h is then ‖Rh‖, which costs d² operations instead of m·d.
        """
        Z = np.column_stack([rows.dense(self.points), np.ones(self.points.shape[0])])
        return triangular_factor(Z) / math.sqrt(len(Z))

    @cached_property
    def _longest_point(self) -> float:
        """The largest norm of an evaluation point, with a feature of 1 for the intercept."""
        return math.hypot(rows.largest_norm(self.points), 1)

    @cached_property
    def _typical_point(self) -> float:
        """The root mean square of the same norms."""
        return math.hypot(rows.root_mean_square_norm(self.points), 1)

    @cached_property
    def _points_for_batches(self) -> Features:
        """Wide sparse points multiply many fits faster if they are stored column by column."""
        point_count, d = self.points.shape
        if sparse.issparse(self.points) and d > point_count:
            return sparse.csc_array(self.points)
        return self.points

    @property
    def _factor_pays(self) -> bool:
        """Whether a product with R costs less than one with the points."""
        point_count, d = self.points.shape
        if sparse.issparse(self.points):
            return bool(d < point_count and d <= _MOST_FACTORED_SPARSE_COLUMNS)
        return bool(d < point_count and d <= MAX_FEATURES)

    def embed(self, fits: Fits) -> Array:
        if not fits.offers(self.kind):  # a search may pick another kind of model on each sample
            raise NormMismatchError(f"not every fit gives {self.kind}")
        point_count = self.points.shape[0]
        # Fits with different encoders have nothing in common but their outputs.
        if isinstance(fits, LinearFits) and fits.encoder is None:
            outputs_are_affine = self.kind == "scores" and not fits.log_link
            if outputs_are_affine and self._factor_pays:
                R = self._triangular_factor
                self.width = len(R)
                return np.asarray(with_intercept(fits) @ R.T).reshape(len(fits), -1)
        points = self.points
        if isinstance(fits, LinearFits) and fits.encoder is None and len(fits) > 1:
            points = self._points_for_batches
        if isinstance(fits, LinearFits) and fits.encoder:
            points = self._encoded_by(fits.encoder).points
            fits = replace(fits, encoder=None)
        try:
            scaled_outputs = fits.outputs(points, self.kind) / math.sqrt(point_count)
        except UnalignedError as error:
            if self.fails_unaligned:
                raise
            raise NormMismatchError(str(error)) from None
        return np.asarray(scaled_outputs).reshape(len(fits), -1)

    def local_expansion(self, fit: Fits) -> LocalExpansion | None:
        if not isinstance(fit, LinearFits):
            return None
        if kernel_columns_of(fit) and self.kind == "scores":
            return KernelPredictions(fit, self.points)
        if fit.encoder:
            return _InEncodedColumns(self._encoded_by(fit.encoder), fit)
        if fit.coef.shape[1] > 1:
            if fit.axes is None or self.kind != "probabilities":
                return None
            return SoftmaxExpansion(fit, rows.dense(self.points))
        # A Euclidean certificate suits the expansion too, if the points are few columns wide. A fit
        # with no error is compared exactly, since it may be meant to equal a refit bit for bit.
        is_narrow = fit.coef.shape[2] <= _MOST_EXPANDED_COLUMNS
        if fit.axes is None and not (is_narrow and fit.errors[0] > 0):
            return None
        if fit.log_link or self.kind == "probabilities":
            return Linked(fit, rows.dense(self.points))
        return None

    def error_factor(self, fits: Fits) -> float:
        if np.isnan(fits.errors).all() or self.kind == "labels":
            return math.nan
        if not isinstance(fits, LinearFits):
            return self._longest_point  # by the Cauchy–Schwarz inequality
        expansion = self.local_expansion(fits)
        if expansion is not None:
            return expansion.error_factor(fits)
        # The sigmoid and the softmax shrink a change of the scores, but exp may stretch it.
        stretch = 1.01 * fits.outputs(self.points, "scores").max() if fits.log_link else 1.0
        if fits.axes is None:
            if self.kind == "probabilities":
                stretch = 1 / 4 if fits.coef.shape[1] == 1 else 1 / 2
            return float(stretch * self._typical_point)
        R = self._triangular_factor
        axes_by_output = fits.axes.reshape(fits.coef.shape[1], R.shape[1], -1)
        return float(np.linalg.norm(np.concatenate(R @ axes_by_output), 2))

    def neighbour_errors(self, fits: Fits, X: Features) -> Array:
        errors = super().neighbour_errors(fits, X)
        if not isinstance(fits, LinearFits) or fits.prediction_errors is None:
            return errors
        predictions = "probabilities" if fits.calibrated else "scores"
        if self.points is X and self.kind == predictions:
            return np.minimum(errors, fits.prediction_errors)
        return errors

    def _encoded_by(self, encoder: Encoder) -> "PredictionSpace":
        """The same norm for fits that are given the encoder's columns as their input."""
        if self._last_encoded is None or self._last_encoded[0] is not encoder:
            self._last_encoded = (encoder, PredictionSpace(encoder(self.points), self.kind))
        return self._last_encoded[1]


class _InEncodedColumns:
    """The `LocalExpansion` of a fit with an encoder: in its columns, it is an ordinary fit."""

    def __init__(self, space: PredictionSpace, fit: LinearFits) -> None:
        self.space = space
        self.fit = replace(fit, encoder=None)

    @cached_property
    def _expansion(self) -> LocalExpansion | None:
        return self.space.local_expansion(self.fit)

    def distances(self, fits: LinearFits) -> tuple[Array, Array]:
        fits = replace(fits, encoder=None)
        if self._expansion:
            return self._expansion.distances(fits)
        point = self.space.embed(self.fit)
        distances = [
            self.space.distances(point, self.space.embed(fits[block]))
            for block in blocks(np.arange(len(fits)), point.size, 2**21)
        ]
        return np.concatenate(distances), fits.errors * self.space.error_factor(fits)

    def error_factor(self, fits: LinearFits) -> float:
        return self.space.error_factor(replace(fits, encoder=None))

"""What the engine needs of a normed space, and the spaces whose points are plain vectors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters.fits import Fits, LinearFits, UnalignedError
from stabexp.data import rows
from stabexp.norms.linked import Linked, with_intercept

Packed = dict[str, Array]


class NormMismatchError(Exception):
    """A fit does not lie in the space: it is not affine, or it lacks a class."""

    ladder = ""  # the name of the ladder that must step down


@dataclass(frozen=True)
class Centre:
    """The pilot's mean, then its means with one group left out, for the jackknife.

    `locate` gives a point's distance to each, and its offset along the two directions in which
    the pilot varies most. `shifts` are the means' distances to the first.
    """

    locate: Callable[[Any], tuple[Array, Array]]
    shifts: Array
    frame: Array | None = None  # the mean, then the two directions, where points are vectors


def centre_weights(counts: Array) -> Array:
    """Weights on the groups' sums that give the means of a `Centre`."""
    members = np.vstack([np.ones(len(counts)), 1 - np.eye(len(counts))])
    return np.asarray(members / (members @ counts)[:, None])


class Space(ABC):
    width = 1  # how many values a point holds, to size batches
    is_faithful = True  # two fits at a distance of 0 are the same function

    @abstractmethod
    def embed(self, fits: Fits) -> Any:
        """The fits as points."""

    @abstractmethod
    def distances(self, base: Any, others: Any) -> Array:
        """From one point to each of the others."""

    @abstractmethod
    def size(self, point: Any) -> float:
        """The norm of one point."""

    @abstractmethod
    def total(self, points: list[Any]) -> Packed:
        """The sum of single points, as arrays that can be stored."""

    @abstractmethod
    def centre(self, totals: list[Packed], counts: Array) -> Centre:
        """The centre from the sums of the pilot's groups."""

    def parts(self, base: Any, others: Any) -> dict[str, Array]:
        """The distances within each named part of a point, if it has any."""
        return {}

    def stretch(self, fits: Fits) -> float:
        """The most that an error of 1 in the fits can count in this norm."""
        axes = fits.axes if isinstance(fits, LinearFits) else None
        return 1.0 if axes is None else float(np.linalg.norm(axes, 2))

    def near(self, fit: Fits) -> Linked | None:
        """A quicker way to measure the neighbours of this fit, if there is one."""
        return None

    def signed_sum(self, X: Features, signs: Array, intercept: bool) -> float:
        """The mean of ‖Σ σ_i x_i‖ in the dual norm over the rows σ of `signs`, or NaN."""
        return math.nan

    def has_intercept(self, point: Any) -> bool:
        return False


class VectorSpace(Space):
    """Points are rows of an array, under the ℓq norm."""

    q = 2.0

    def _norms(self, vectors: Array) -> Array:
        if self.q == 2:
            return np.asarray(np.sqrt(np.einsum("kj,kj->k", vectors, vectors)))
        # Scaled first, since a large power of a small distance would underflow to 0.
        scale = np.maximum(np.abs(vectors).max(axis=1), 1e-300)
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
        means = centre_weights(counts) @ np.array([total["sum"] for total in totals])
        axes = np.linalg.svd(means - means[0], full_matrices=False)[2][:2]
        if self.q != 2:  # only in a Hilbert space is the shadow of a ball a disc of its radius
            axes = axes * np.nan

        def locate(point: Array) -> tuple[Array, Array]:
            return self.distances(point, means), np.append(axes @ (point[0] - means[0]), 0.0)[:2]

        frame = np.vstack([means[0], axes, 0 * means[0]])[:3]
        return Centre(locate, self.distances(means[:1], means), frame)


class PredictionSpace(VectorSpace):
    """L2(P): the root mean square over fixed points, with a model's outputs summed in squares."""

    is_faithful = False

    def __init__(self, points: Features, kind: str, fails_unaligned: bool = False) -> None:
        self.fails_unaligned = fails_unaligned
        self.points, self.kind, self.width = points, kind, points.shape[0]

    @cached_property
    def _root(self) -> Array:
        """With Z = QR, ‖Zh‖ = ‖Rh‖: an affine fit costs d² instead of d for each point."""
        Z = np.column_stack([rows.dense(self.points), np.ones(self.points.shape[0])])
        return np.asarray(np.linalg.qr(Z / math.sqrt(len(Z)), mode="r"))

    def embed(self, fits: Fits) -> Array:
        m = self.points.shape[0]
        if not fits.offers(self.kind):  # a search may pick another kind of model on each sample
            raise NormMismatchError(f"not every fit gives {self.kind}")
        is_affine = isinstance(fits, LinearFits) and self.kind == "scores" and not fits.log_link
        if is_affine and isinstance(fits, LinearFits) and fits.coef.shape[2] < m:
            self.width = len(self._root)
            return np.asarray(with_intercept(fits) @ self._root.T).reshape(len(fits), -1)
        try:
            return np.asarray(fits.outputs(self.points, self.kind) / math.sqrt(m)).reshape(
                len(fits), -1
            )
        except UnalignedError as error:
            if self.fails_unaligned:
                raise
            raise NormMismatchError(str(error)) from None

    def near(self, fit: Fits) -> Linked | None:
        if not isinstance(fit, LinearFits) or fit.axes is None:
            return None
        is_linked = fit.log_link or self.kind == "probabilities"
        return Linked(fit, rows.dense(self.points)) if is_linked else None

    def stretch(self, fits: Fits) -> float:
        if np.isnan(fits.errors).all() or self.kind == "labels":
            return math.nan
        if isinstance(fits, LinearFits) and fits.axes is not None:
            if linked := self.near(fits):
                return linked.stretch(fits)
            return float(np.linalg.norm(self._root @ fits.axes, 2))
        if not hasattr(self, "_longest"):
            self._longest = math.hypot(rows.largest_norm(self.points), 1)
        return self._longest

"""The norm of a model's predictions at fixed points."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from stabexp._types import Array, Features
from stabexp.adapters.fits import Encoder, Fits, LinearFits, UnalignedError
from stabexp.adapters.kernel_fits import kernel_columns_of
from stabexp.data import rows
from stabexp.learners.arrays import blocks, triangular_factor
from stabexp.learners.solvers.whitened_solution import MAX_FEATURES
from stabexp.norms.kernel_neighbours import KernelPredictions
from stabexp.norms.linked import Linked
from stabexp.norms.softmax import SoftmaxExpansion
from stabexp.norms.space import LocalExpansion, NormMismatchError, VectorSpace, spectral_norm

_MOST_FACTORED_SPARSE_COLUMNS = 128  # wider sparse points are not made dense
_MOST_EXPANDED_COLUMNS = 128
_LARGEST_EXPONENT = 700  # e to a larger one overflows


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
                return np.asarray(fits.parameters @ R.T).reshape(len(fits), -1)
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
        if kernel_columns_of(fit) and self.kind != "labels":
            return KernelPredictions(fit, self.points, self.kind)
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
        if fits.axes is not None:  # the sigmoid and the softmax only shrink a change of the scores
            return super().error_factor(fits)
        # A score errs by at most its point's length times the Euclidean error.
        return self._largest_slope(fits) * self._typical_point

    def _stretch(self, axes: Array) -> float:
        R = self._triangular_factor
        axes_by_output = axes.reshape(-1, R.shape[1], axes.shape[1])
        return spectral_norm(np.concatenate(R @ axes_by_output))

    def _largest_slope(self, fits: LinearFits) -> float:
        """The most that the link stretches a change of the scores, within the fits' errors."""
        if fits.log_link:
            largest_shift = min(self._longest_point * np.nanmax(fits.errors), _LARGEST_EXPONENT)
            return float(fits.outputs(self.points, "scores").max() * math.exp(largest_shift))
        if self.kind == "probabilities":
            return 1 / 4 if fits.coef.shape[1] == 1 else 1 / 2
        return 1.0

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

"""From coefficients in an encoder's columns to coefficients of the table's own terms."""

import math

import numpy as np
from scipy import sparse

from stabexp._types import Array
from stabexp.adapters.fits import Encoder, LinearFits
from stabexp.learners.columns import without_rounding
from stabexp.norms.probes import NOT_AFFINE, Probes, allowed_miss
from stabexp.norms.space import NormMismatchError


class EncoderMap:
    """An encoder whose columns are affine in the terms. Raises NormMismatchError for any other."""

    def __init__(self, probes: Probes, encoder: Encoder) -> None:
        at_checks = encoder(probes.check_input)
        slopes, intercepts = probes.differences(encoder)
        # One random mixture of the columns shows a curve in any of them.
        sizes = abs(sparse.csc_array(at_checks)).max(axis=0).toarray().ravel()
        mixture = np.random.default_rng(0).standard_normal(len(sizes))
        mixture /= np.where(sizes > 0, sizes, 1)
        tolerance = allowed_miss(at_checks @ mixture)

        def check(Z: Array, columns: Array) -> None:
            miss = Z @ (slopes @ mixture) + intercepts @ mixture - columns @ mixture
            if not np.abs(miss).max() <= tolerance:
                raise NormMismatchError(NOT_AFFINE)

        check(probes.check_rows, at_checks)
        check(probes.data, encoder(probes.data_input))  # it may treat single values differently

        # (terms + 1, columns + 1), with the intercept last on both sides.
        self.matrix = sparse.csr_array(
            sparse.bmat([[slopes, None], [sparse.csr_array(intercepts[None]), np.ones((1, 1))]])
        )

    def to_terms(self, parameters: Array) -> Array:
        """Convert parameters of shape (..., columns + 1) to (..., terms + 1)."""
        converted = self.matrix @ parameters.reshape(-1, parameters.shape[-1]).T
        return np.asarray(converted.T.reshape(*parameters.shape[:-1], -1))

    def directions_in_terms(self, directions: Array) -> Array:
        """Convert directions (columns + 1, m). A term that one leaves alone gets exactly 0."""
        return without_rounding(self.matrix @ directions, abs(self.matrix) @ np.abs(directions))

    def error_factor(self, fits: LinearFits) -> float:
        """The most that an error of 1 in the `fits` changes the terms, in Euclidean length."""
        if fits.axes is None:
            sizes = abs(self.matrix)
            return math.sqrt(sizes.sum(axis=0).max() * sizes.sum(axis=1).max())  # Schur's bound
        axes_by_output = np.split(fits.axes, fits.coef.shape[1])
        return float(np.linalg.norm(np.vstack([self.matrix @ axes for axes in axes_by_output]), 2))

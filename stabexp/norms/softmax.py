"""The root mean square change of the probabilities of K classes, near one linear fit.

For many neighbours it comes from a Taylor expansion in the move, whose cost does not grow with the
number of points. `multinomial_moments.py` explains the spread R and the variance σ² of a point's
shifts. If λ bounds the eigenvalues of the softmax's Jacobian, then the first three derivatives of
the probabilities along a move are at most √λ·σ times 1, R and R² in length.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.adapters.fits import LinearFits
from stabexp.learners.arrays import dots, lengths, triangular_factor
from stabexp.learners.solvers.multinomial_expansion import CubicForm, FourthMoments
from stabexp.learners.solvers.multinomial_moments import (
    Curvature,
    largest_slopes,
    log_softmax,
    pair_moments,
)
from stabexp.learners.solvers.multinomial_passes import Examples

_RELATIVE_ERROR = 6e-5  # where the expansion is worse, the points are evaluated one by one
_LARGEST_SLOPE = 0.5  # no eigenvalue of the softmax's Jacobian is larger


class _ErrorFactors(NamedTuple):
    """The most that an error of 1 changes the root mean square of two things."""

    probabilities: float  # to first order, at the fit itself
    scores: float


class SoftmaxExpansion:
    """The expansion around one `fit` of its probabilities at the `points` (m, d)."""

    def __init__(self, fit: LinearFits, points: Array) -> None:
        self.parameters = fit.parameters[0]
        self.point_count = len(points)
        self.centre = points.mean(axis=0)
        self.columns = np.vstack([(points - self.centre).T, np.ones(len(points))])
        self.log_probabilities = log_softmax(self._centred(self.parameters) @ self.columns)
        self.probabilities = np.exp(self.log_probabilities)
        self.largest_slopes = largest_slopes(self.probabilities)
        self._last_factors: tuple[Array | None, _ErrorFactors] | None = None

    def error_factor(self, fits: LinearFits) -> float:
        """The most that an error of 1 in the `fits` counts in this norm, at the fit itself."""
        return self._error_factors(fits.axes).probabilities

    def distances(self, fits: LinearFits) -> tuple[Array, Array]:
        """The distance to each of the `fits`, and its error from them and from the expansion."""
        changes = self._centred(fits.parameters - self.parameters)
        has_moved = changes.any(axis=(1, 2))
        distances = np.zeros(len(fits))
        errors = np.where(has_moved, np.inf, 0)
        spreads = np.zeros(len(fits))  # the largest at any point
        classes, width = self.parameters.shape
        with np.errstate(all="ignore"):
            if CubicForm.pays(classes, width, self.point_count, int(has_moved.sum())):
                distances[has_moved], errors[has_moved], spreads[has_moved] = self._expand(
                    changes[has_moved]
                )
            too_rough = np.flatnonzero(~(errors <= _RELATIVE_ERROR * distances))
            distances[too_rough], spreads[too_rough] = self._evaluate(changes[too_rough])
            errors[too_rough] = 0

            # Between a fit and the exact minimiser, the slopes are at most e^spread times ours.
            factors = self._error_factors(fits.axes)
            spreads += np.sqrt(2 * self.point_count) * factors.scores * fits.errors
            nearby = factors.probabilities * np.exp(spreads)
            anywhere = _LARGEST_SLOPE * factors.scores
            return distances, errors + fits.errors * np.fmin(nearby, anywhere)

    def _centred(self, parameters: Array) -> Array:
        """Coefficients and an intercept (..., d + 1), restated for the centred points."""
        centred = parameters.copy()
        centred[..., -1] += parameters[..., :-1] @ self.centre
        return centred

    def _evaluate(self, changes: Array) -> tuple[Array, Array]:
        """The distances from one pass over the points, and the largest spreads."""
        squares, spreads = self._examples.squared_changes(changes)
        return np.sqrt(squares / self.point_count), spreads

    def _expand(self, changes: Array) -> tuple[Array, Array, Array]:
        """The distances from the quadratic and cubic terms of their squares, errors and spreads."""
        curvature = self._curvature.ordinary
        cubic = self._cubic_term
        moves = curvature.to_moves(changes)
        length = lengths(moves)
        spreads = curvature.largest_spread * length
        squares = dots(moves, moves @ self._metric + cubic(moves))

        fourth_moments, _ = self._fourth_moments(moves)
        later_terms = np.where(spreads < 1, 7 / 12 * np.exp(2 * spreads) * fourth_moments, np.inf)
        rounding = (curvature.rounding + cubic.rounding * length) * length**2
        square_errors = later_terms + rounding

        sensitive_squares, sensitive_spreads = self._sensitive_examples.squared_changes(changes)
        squares += sensitive_squares / self.point_count
        spreads = np.maximum(spreads, sensitive_spreads)
        distances = np.sqrt(squares)
        least_distances = np.sqrt(np.maximum(squares - square_errors, 0))
        return distances, square_errors / (distances + least_distances), spreads

    def _error_factors(self, axes: Array | None) -> _ErrorFactors:
        """They cost a cube of the number of parameters, and batches share their axes."""
        if self._last_factors is None or self._last_factors[0] is not axes:
            size = self.parameters.size
            directions = np.eye(size) if axes is None else axes.T
            directions = self._centred(directions.reshape(-1, *self.parameters.shape))
            flat = directions.reshape(-1, size)
            largest = np.linalg.eigvalsh(flat @ self._slope_moments @ flat.T)[-1]
            # The sum over all directions bounds the largest one.
            scores = np.linalg.norm(directions.reshape(-1, len(self.columns)) @ self._root.T)
            factors = _ErrorFactors(1.01 * float(np.sqrt(max(largest, 0))), float(scores))
            self._last_factors = (axes, factors)
        return self._last_factors[1]

    @cached_property
    def _examples(self) -> Examples:
        return Examples(self.columns, self.log_probabilities)

    @cached_property
    def _sensitive_examples(self) -> Examples:
        return Examples(self.columns, self.log_probabilities, self._curvature.sensitive)

    @cached_property
    def _root(self) -> Array:
        """R such that ‖R·h‖ is the root mean square of ⟨h, x⟩ over the points."""
        return np.asarray(triangular_factor(self.columns.T) / np.sqrt(self.point_count))

    @cached_property
    def _slope_moments(self) -> Array:
        """The matrix of the mean of λ·σ², as a quadratic form in the change of the parameters."""
        scaled = self.probabilities * np.sqrt(self.largest_slopes / self.point_count)
        return pair_moments(self.columns, scaled)

    @cached_property
    def _curvature(self) -> Curvature:
        """Any coordinates are valid, but those that whiten that form make the bounds tight."""
        diagonal = self._slope_moments.diagonal().reshape(self.parameters.shape).sum(axis=0)
        ridge = 1e-7 * diagonal + 1e-100  # the points may be collinear
        weights = self.largest_slopes / self.point_count
        return Curvature(self.columns, self.probabilities, weights, ridge)

    @cached_property
    def _metric(self) -> Array:
        """The quadratic term. The Jacobian's square has the entries −p_k·p_l·(p_k + p_l − ‖p‖²)."""
        ordinary = self._curvature.ordinary
        p = ordinary.probabilities
        moments = pair_moments(ordinary.columns, p, p * (2 * p - np.square(p).sum(axis=0)))
        return np.asarray(ordinary.axes.T @ moments @ ordinary.axes / self.point_count)

    @cached_property
    def _cubic_term(self) -> CubicForm:
        """Twice the product of the first two terms of p_k, p_k·s̃_k and p_k·(s̃_k² − σ²)/2."""
        ordinary = self._curvature.ordinary
        squares = np.square(ordinary.probabilities) / self.point_count
        return CubicForm(ordinary, squares, -squares)

    @cached_property
    def _fourth_moments(self) -> FourthMoments:
        return FourthMoments(self._curvature.ordinary)

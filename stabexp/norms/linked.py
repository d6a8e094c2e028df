"""The root mean square change of probabilities or of expected counts, near one linear fit.

For many neighbours it comes from a Taylor expansion in the move, whose cost does not grow with the
number of points. The inverse link φ is the sigmoid or exp, so its second to fifth derivatives
are at most φ′ in size. If a score shifts by s, the square of its prediction's change is

    φ′²·(s² + a·s³ + b·s⁴ + rest), with |rest| ≤ e^(2|s|)·|s|⁵/4,

where a = φ″/φ′ and b = a²/4 + φ‴/(3φ′). The first two terms are computed, and the others bounded.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from stabexp._types import Array
from stabexp.adapters.fits import LinearFits
from stabexp.learners.arrays import (
    blocks,
    column_dots,
    column_lengths,
    dots,
    gram,
    lengths,
    transpose_into,
    triangular_factor,
)
from stabexp.learners.solvers.expansion import QuadraticTerm
from stabexp.theory.losses import sigmoid, sigmoid_slope

_RELATIVE_ERROR = 3e-5  # where the expansion is worse, the points are evaluated one by one
_POINTS_PER_BLOCK = 512  # of such a pass, so that several moves share them in the cache

# The bound takes |b| as at least this, so that the same matrix can cover the rest too.
_LEAST_QUARTIC = 1 / 8

# In the whitening, no slope counts as less than this share of the mean. A point that is predicted
# with certainty would otherwise be so long that the others vanish in single precision.
_LEAST_SLOPE = 1e-6


class Linked:
    """The expansion around one `fit` of its predictions at the `points` (m, d)."""

    def __init__(self, fit: LinearFits, points: Array) -> None:
        self.parameters = fit.parameters[0, 0]
        self.points = points
        self.log_link = fit.log_link
        self.inverse_link = np.exp if fit.log_link else sigmoid
        self.scores = points @ self.parameters[:-1] + self.parameters[-1]
        self.predictions = self.inverse_link(self.scores)

    def error_factor(self, fits: LinearFits) -> float:
        """The most that an error of 1 in the `fits` counts in this norm, at the fit itself."""
        if fits.axes is None:  # by the Cauchy–Schwarz inequality
            largest_slope = self.predictions.max() if self.log_link else 1 / 4
            return float(largest_slope * self._longest_point)
        axes = self._series.to_whitened @ fits.axes
        return float(np.sqrt(max(np.linalg.eigvalsh(axes.T @ self._series.metric @ axes)[-1], 0)))

    def distances(self, fits: LinearFits) -> tuple[Array, Array]:
        """The distance to each of the `fits`, and its error from them and from the expansion."""
        moves = (fits.parameters[:, 0] - self.parameters).T
        distances = np.zeros(len(fits))
        errors = np.where(moves.any(axis=0), np.inf, 0)
        largest_shifts = np.zeros(len(fits))  # of any point's score
        with np.errstate(all="ignore"):
            if self._series_pays(len(fits)):
                distances, errors, largest_shifts = self._series.at(moves)
            too_rough = np.flatnonzero(~(errors <= _RELATIVE_ERROR * distances))
            for block in blocks(too_rough, min(len(self.scores), _POINTS_PER_BLOCK), 2**15):
                distances[block], largest_shifts[block] = self._evaluate(moves[:, block])
                errors[block] = 0
            return distances, errors + fits.errors * self._error_factors(fits, largest_shifts)

    def _series_pays(self, count: int) -> bool:
        # The engine passes a long run of fits in batches of about 2,000, and the tensor serves all.
        expected_count = 8 * count if count >= 1024 else count
        return QuadraticTerm.tensor_pays(len(self.parameters), expected_count, len(self.scores))

    def _evaluate(self, moves: Array) -> tuple[Array, Array]:
        """The distances from a pass over the points, and the largest shift of a score."""
        squares = np.zeros(moves.shape[1])
        largest_shifts = np.zeros(moves.shape[1])
        for start in range(0, len(self.scores), _POINTS_PER_BLOCK):
            block = slice(start, start + _POINTS_PER_BLOCK)
            shifts = moves[:-1].T @ self.points[block].T
            shifts += moves[-1][:, None]
            largest_in_block = np.maximum(shifts.max(axis=1), -shifts.min(axis=1))
            largest_shifts = np.maximum(largest_shifts, largest_in_block)
            shifts += self.scores[block]
            changes = self.inverse_link(shifts)
            changes -= self.predictions[block]
            squares += dots(changes, changes)
        return np.sqrt(squares / len(self.scores)), largest_shifts

    def _error_factors(self, fits: LinearFits, largest_shifts: Array) -> Array | float:
        """The `error_factor` at each of the `fits`."""
        if fits.axes is None and not self.log_link:
            return self.error_factor(fits)
        # The link's slopes at a neighbour are at most e^shift times those here.
        slope_growth = np.exp(np.minimum(largest_shifts, 30) + 0.01)
        factors: Array = self.error_factor(fits) * slope_growth
        if fits.axes is not None and not self.log_link and largest_shifts.max() > 1:
            # The sigmoid's slope is at most 1/4, however far a separated row's score moves.
            factors = np.minimum(factors, np.linalg.norm(self._root_of_moments @ fits.axes, 2) / 4)
        return factors

    @cached_property
    def _series(self) -> "_Series":
        if self.log_link:
            ones = np.ones(len(self.scores))
            return _Series(self.points, self.predictions, ones, 7 / 12 * ones)
        cubic = 1 - 2 * self.predictions
        return _Series(self.points, sigmoid_slope(self.scores), cubic, 0.75 * cubic**2 - 1 / 6)

    @cached_property
    def _longest_point(self) -> float:
        return float(np.hypot(lengths(self.points).max(), 1))

    @cached_property
    def _root_of_moments(self) -> Array:
        design = np.column_stack([self.points, np.ones(len(self.scores))])
        return triangular_factor(design / np.sqrt(len(design)))


class _Series:
    """The series of the squared distance, from each point's φ′ and its coefficients a and b."""

    def __init__(self, points: Array, slopes: Array, cubic: Array, quartic: Array) -> None:
        self.cubic_coefficients = cubic
        self.quartic_coefficients = quartic
        self.weights = slopes**2 / len(points)

        columns = np.ones((points.shape[1] + 1, len(points)))
        transpose_into(points, columns[:-1])
        self.centre = columns[:-1].mean(axis=1)
        columns[:-1] -= self.centre[:, None]
        self.reach = np.maximum(columns[:-1].max(axis=1), -columns[:-1].min(axis=1))

        # Any coordinates are valid, but whitened ones make the bounds tight.
        moments = gram(columns, np.maximum(slopes, _LEAST_SLOPE * slopes.mean()))
        root = np.linalg.cholesky(moments + np.diag(1e-9 * moments.diagonal() + 1e-300)).T
        self.points = solve_triangular(root, np.eye(len(root)), check_finite=False).T @ columns
        self.point_lengths = column_lengths(self.points)
        self.longest_point = self.point_lengths.max()
        self.to_whitened = root.copy()  # from a change of the parameters to those coordinates
        self.to_whitened[:, :-1] += np.outer(root[:, -1], self.centre)
        self.metric = gram(self.points, self.weights)  # the quadratic term

    def at(self, parameter_moves: Array) -> tuple[Array, Array, Array]:
        """For each move: the distance, its error, and a bound on the shift of any score."""
        moves = self.to_whitened @ parameter_moves
        move_lengths = column_lengths(moves)
        # The second bound is the better one if some points are predicted with near certainty.
        largest_shifts = np.minimum(
            self.longest_point * move_lengths, self._largest_shifts_in_box(parameter_moves)
        )
        cubic = self._cubic_term
        squares = column_dots(moves, self.metric @ moves + cubic.by_tensor(moves))
        distances = np.sqrt(squares)

        quartic = move_lengths**2 * column_dots(moves, self._quartic_bound @ moves)
        rest_over_quartic = np.exp(2 * largest_shifts) * largest_shifts / (4 * _LEAST_QUARTIC)
        later_terms = quartic * (1 + rest_over_quartic)
        least_distances = np.sqrt(np.maximum(squares - later_terms, 0))
        truncation = later_terms / (distances + least_distances)
        rounding = cubic.rounding * largest_shifts * distances
        return distances, np.where(move_lengths, truncation + rounding, 0), largest_shifts

    def _largest_shifts_in_box(self, parameter_moves: Array) -> Array:
        """The most that each move shifts a score within the range of every column."""
        coef_moves = parameter_moves[:-1]
        at_centre = self.centre @ coef_moves + parameter_moves[-1]
        return np.asarray(np.abs(at_centre) + self.reach @ np.abs(coef_moves))

    @cached_property
    def _cubic_term(self) -> QuadraticTerm:
        return QuadraticTerm(self.points, self.weights * self.cubic_coefficients)

    @cached_property
    def _quartic_bound(self) -> Array:
        """A matrix B with Σ weight·|b|·⟨x, c⟩⁴ ≤ ‖c‖²·cᵀBc for every move c."""
        sizes = np.maximum(np.abs(self.quartic_coefficients), _LEAST_QUARTIC)
        return gram(self.points, self.weights * sizes * self.point_lengths**2)

"""The root mean square change of probabilities or of expected counts, near one linear fit.

For many neighbours it comes from a Taylor expansion in the move, whose cost does not grow with the
number of points. The inverse link φ is the sigmoid or exp, so |φ″| and |φ‴| are at most φ′.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from stabexp._types import Array
from stabexp.adapters.fits import LinearFits
from stabexp.learners.solvers.arrays import blocks, column_dots, column_lengths, gram
from stabexp.learners.solvers.expansion import QuadraticTerm
from stabexp.theory.losses import sigmoid, sigmoid_slope

_RELATIVE_ERROR = 3e-5  # where the expansion is worse, the points are evaluated one by one


class Linked:
    """The expansion around one `fit` of its predictions at the `points` (m, d)."""

    def __init__(self, fit: LinearFits, points: Array) -> None:
        self.parameters = with_intercept(fit)[0, 0]
        self._given_points = points
        self.inverse_link = np.exp if fit.log_link else sigmoid
        self.scores = points @ self.parameters[:-1] + self.parameters[-1]
        self.predictions = self.inverse_link(self.scores)
        slopes = self.predictions if fit.log_link else sigmoid_slope(self.scores)
        self.curvature_over_slope = 1.0 if fit.log_link else 1 - 2 * self.predictions

        # Any coordinates are valid, but whitened ones make the bounds tight.
        centre = points.mean(axis=0)
        columns = np.vstack([(points - centre).T, np.ones(len(points))])
        moments = gram(columns, slopes)
        root = np.linalg.cholesky(moments + np.diag(1e-9 * moments.diagonal() + 1e-300)).T
        self.points = solve_triangular(root, columns, trans="T", check_finite=False)
        self.point_lengths = column_lengths(self.points)
        self.to_whitened = root.copy()  # from a change of the parameters to those coordinates
        self.to_whitened[:, :-1] += np.outer(root[:, -1], centre)

        self.point_weights = slopes**2 / len(points)
        self.metric = gram(self.points, self.point_weights)  # the distance's quadratic term

    def error_factor(self, fits: LinearFits) -> float:
        """The most that an error of 1 in the `fits` counts in this norm, at the fit itself."""
        axes = self.to_whitened if fits.axes is None else self.to_whitened @ fits.axes
        return float(np.sqrt(max(np.linalg.eigvalsh(axes.T @ self.metric @ axes)[-1], 0)))

    def distances(self, fits: LinearFits) -> tuple[Array, Array]:
        """The distance to each of the `fits`, and its error from them and from the expansion."""
        moves = self.to_whitened @ (with_intercept(fits)[:, 0] - self.parameters).T
        move_lengths = column_lengths(moves)
        largest_shifts = self.point_lengths.max() * move_lengths  # of any point's score
        distances = np.zeros(len(fits))
        errors = np.where(move_lengths, np.inf, 0)
        with np.errstate(all="ignore"):
            if QuadraticTerm.tensor_pays(len(moves), len(fits)):
                distances, errors = self._expand(moves, move_lengths, largest_shifts)
            too_rough = np.flatnonzero(~(errors <= _RELATIVE_ERROR * distances))
            for block in blocks(too_rough, len(self.scores), 2**15):
                shifts = moves.T[block] @ self.points
                changes = self.inverse_link(self.scores + shifts) - self.predictions
                squares = np.einsum("ki,ki->k", changes, changes)
                distances[block] = np.sqrt(squares / len(self.scores))
                largest_shifts[block] = np.abs(shifts).max(axis=1)
                errors[block] = 0
            # The link's slopes at a neighbour are at most e^shift times those here.
            slope_growth = np.exp(np.minimum(largest_shifts, 30) + 0.01)
            factors = self.error_factor(fits) * slope_growth
            if not fits.log_link and largest_shifts.max() > 1:
                # The sigmoid's slope is at most 1/4, however far a separated row's score moves.
                factors = np.minimum(factors, self._score_error_factor(fits) / 4)
            return distances, errors + fits.errors * factors

    def _score_error_factor(self, fits: LinearFits) -> float:
        """The most that an error of 1 in the `fits` changes the root mean square score."""
        root = self._root_of_moments
        return float(np.linalg.norm(root if fits.axes is None else root @ fits.axes, 2))

    @cached_property
    def _root_of_moments(self) -> Array:
        design = np.column_stack([self._given_points, np.ones(len(self.scores))])
        return np.asarray(np.linalg.qr(design / np.sqrt(len(design)), mode="r"))

    def _expand(
        self, moves: Array, move_lengths: Array, largest_shifts: Array
    ) -> tuple[Array, Array]:
        """The distances from the quadratic and cubic terms of their squares, and error bounds."""
        cubic = self._cubic_term
        distances = np.sqrt(column_dots(moves, self.metric @ moves + cubic(moves, moves.shape[1])))
        fourth_moments = column_dots(moves, self._quartic_bound @ moves)
        later_terms = 7 / 12 * np.exp(2 * largest_shifts) * move_lengths**2 * fourth_moments
        rounding = cubic.rounding * largest_shifts * distances
        return distances, np.where(move_lengths, later_terms / distances + rounding, 0)

    @cached_property
    def _cubic_term(self) -> QuadraticTerm:
        return QuadraticTerm(self.points, self.point_weights * self.curvature_over_slope)

    @cached_property
    def _quartic_bound(self) -> Array:
        """A matrix B with Σ weight·⟨x, c⟩⁴ ≤ ‖c‖²·cᵀBc for every move c."""
        return gram(self.points, self.point_weights * self.point_lengths**2)


def with_intercept(fits: LinearFits) -> Array:
    """Coefficients of shape (fits, outputs, d + 1), the intercept last."""
    intercept = np.zeros(fits.coef.shape[:2]) if fits.intercept is None else fits.intercept
    return np.concatenate([fits.coef, intercept[..., None]], axis=-1)

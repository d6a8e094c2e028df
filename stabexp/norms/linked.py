"""The root mean square change of probabilities or of expected counts, near one linear fit.

For many neighbours it comes from an expansion in the move, whose cost does not grow with the
number of points. The inverse link φ is the sigmoid or exp, so |φ″| and |φ‴| are at most φ′.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from stabexp._types import Array
from stabexp.adapters.fits import LinearFits
from stabexp.learners.solvers.basin import gram, inner, sizes
from stabexp.learners.solvers.expansion import Quadratic
from stabexp.learners.solvers.swaps import blocks
from stabexp.theory.losses import sigmoid, sigmoid_slope

_RELATIVE_ERROR = 3e-5  # beyond it, the points are evaluated one by one


class Linked:
    def __init__(self, fit: LinearFits, points: Array) -> None:
        self.coef, self.link = with_intercept(fit)[0, 0], np.exp if fit.log_link else sigmoid
        centre = points.mean(axis=0)
        columns = np.vstack([(points - centre).T, np.ones(len(points))])
        self.scores = points @ self.coef[:-1] + self.coef[-1]
        self.values = self.link(self.scores)
        self.slopes = self.values if fit.log_link else sigmoid_slope(self.scores)
        self.bends = 1.0 if fit.log_link else 1 - 2 * self.values
        # Any coordinates are valid; these make the bounds tight.
        moments = gram(columns, self.slopes)
        root = np.linalg.cholesky(moments + np.diag(1e-9 * moments.diagonal() + 1e-300)).T
        self.columns = solve_triangular(root, columns, trans="T", check_finite=False)
        self.into = root.copy()
        self.into[:, :-1] += np.outer(root[:, -1], centre)
        self.squares = self.slopes**2 / len(points)
        self.metric, self.lengths = gram(self.columns, self.squares), sizes(self.columns)

    @cached_property
    def _expansion(self) -> tuple[Quadratic, Array]:
        """The cubic term of the squared distance, and a bound on the quartic one's form."""
        fourth = gram(self.columns, self.squares * self.lengths**2)
        return Quadratic(self.columns, self.squares * self.bends), fourth

    def stretch(self, fits: LinearFits) -> float:
        """What an error of 1 counts, at the fit itself."""
        axes = self.into if fits.axes is None else self.into @ fits.axes
        return float(np.sqrt(max(np.linalg.eigvalsh(axes.T @ self.metric @ axes)[-1], 0)))

    def gaps(self, fits: LinearFits) -> tuple[Array, Array]:
        """The distance to each, and the error that it has from them and from the expansion."""
        moves = self.into @ (with_intercept(fits)[:, 0] - self.coef).T
        size = sizes(moves)
        shift, distance, error = self.lengths.max() * size, 0 * size, np.where(size, np.inf, 0)
        with np.errstate(all="ignore"):
            if Quadratic.tensor_pays(len(moves), len(fits)):
                tensor, fourth = self._expansion
                distance = np.sqrt(inner(moves, self.metric @ moves + tensor(moves, len(fits))))
                rest = 7 / 12 * np.exp(2 * shift) * size**2 * inner(moves, fourth @ moves)
                error = np.where(size, rest / distance + tensor.rounding * shift * distance, 0)
            unsure = np.flatnonzero(~(error <= _RELATIVE_ERROR * distance))
            for part in blocks(unsure, len(self.scores), 2**15):
                shifts = moves.T[part] @ self.columns
                changes = self.link(self.scores + shifts) - self.values
                distance[part] = np.sqrt(np.einsum("ki,ki->k", changes, changes) / len(self.scores))
                shift[part], error[part] = np.abs(shifts).max(axis=1), 0
            # The slopes at a neighbour are at most e^shift times those here.
            return distance, error + fits.errors * self.stretch(fits) * np.exp(
                np.minimum(shift, 30) + 0.01
            )


def with_intercept(fits: LinearFits) -> Array:
    """Coefficients of shape (fits, outputs, d + 1), the intercept last."""
    intercept = np.zeros(fits.coef.shape[:2]) if fits.intercept is None else fits.intercept
    return np.concatenate([fits.coef, intercept[..., None]], axis=-1)

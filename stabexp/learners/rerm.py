"""Regularised empirical risk minimisation: (1/n) Σ loss + lam ‖h‖_p^p, with no intercept."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from stabexp._types import Array
from stabexp.errors import check_choice, check_number
from stabexp.learners.linear import LinearClassifier, LinearModel, LinearRegressor, Trained
from stabexp.learners.solvers import interior, kinked_neighbours, newton, smooth_neighbours
from stabexp.learners.solvers.objective import Penalty, lengths
from stabexp.learners.solvers.ridge import Ridge
from stabexp.learners.solvers.swaps import Swaps
from stabexp.theory.losses import LOSSES, Loss, Squared, get_loss
from stabexp.theory.rerm import rerm_stability
from stabexp.theory.stability import Problem, Stability


class Minimiser:
    """The minimiser on one sample, by the solver that suits the loss."""

    def __init__(self, X: Array, y: Array, loss: Loss, penalty: Penalty) -> None:
        self.X, self.y, self.loss, self.penalty = X, y, loss, penalty
        self.ridge = None
        if isinstance(loss, Squared) and penalty.p == 2:
            self.ridge = Ridge(X, y, penalty.lam)
            self.coef, self.error = self.ridge.coef, self.ridge.error
        else:
            solver = newton.minimise if loss.max_curvature else interior.minimise
            self.solution = solver(X, y, loss, penalty)
            self.coef, self.error = self.solution.h, float(self.solution.error)

    def replace(self, swaps: Swaps) -> tuple[Array, Array]:
        """Coefficients and error bounds. An infinite error asks for a plain refit."""
        if self.ridge is not None:
            return self.ridge.neighbours(swaps)
        solver = smooth_neighbours if self.loss.max_curvature else kinked_neighbours
        found: tuple[Array, Array] = solver.solve_neighbours(
            self.X, self.y, self.loss, self.penalty, self.solution, swaps
        )
        return found

    def remove(self, rows: Array) -> tuple[Array, Array]:
        # Times (n−k)/n, the objective without k rows is that with rows of zeros and a smaller lam.
        n, d = self.X.shape
        penalty = replace(self.penalty, lam=self.penalty.lam * (n - rows.shape[1]) / n)
        zeros = Swaps(rows, np.zeros((*rows.shape, d)), self.y[rows])
        return Minimiser(self.X, self.y, self.loss, penalty).replace(zeros)


class _RERM(LinearModel):
    def _loss(self) -> Loss:
        known = [k for k, loss in LOSSES.items() if loss.convex and loss.margin == self._margin]
        check_number("lam", self.lam)
        check_number("p", self.p, 1, 2, ends="(]")
        tau = check_number("tau", getattr(self, "tau", 1.0))
        return get_loss(check_choice("loss", self.loss, known), tau)

    def _train(self, X: Array, y: Array) -> Trained:
        found = Minimiser(X, y, self._loss(), Penalty(float(self.lam), float(self.p)))
        if not found.error <= 1e-3 * lengths(found.coef) + 1e-6:
            warnings.warn(
                "The solver did not converge: its certified error is above a thousandth of ‖h‖. "
                "Raise lam or p, or scale the features.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return found

    def stability(self, problem: Problem) -> Stability:
        """The loss, the radius and the α of Proposition 3."""
        return rerm_stability(self._loss(), problem, lam=float(self.lam), p=float(self.p))


class RERMRegressor(_RERM, LinearRegressor):
    """Minimises (1/n) Σ loss + lam ‖h‖_p^p for 1 < p ≤ 2, to a certified error.

    Parameters
    ----------
    loss : "squared", "absolute" or "huber", which is quadratic up to `tau`.
    lam, p : the weight and the exponent of the penalty.

    Examples
    --------
    >>> import stabexp
    >>> stabexp.RERMRegressor(lam=1).fit([[1.0]], [3.0]).coef_.round(6).tolist()
    [1.5]
    """

    def __init__(
        self, loss: str = "squared", lam: float = 0.1, p: float = 2.0, *, tau: float = 1.0
    ) -> None:
        self.loss, self.lam, self.p, self.tau = loss, lam, p, tau


class RERMClassifier(_RERM, LinearClassifier):
    """Minimises (1/n) Σ loss + lam ‖h‖_p^p for 1 < p ≤ 2, to a certified error.

    Parameters
    ----------
    loss : "logistic" or "hinge".
    lam, p : the weight and the exponent of the penalty.
    classes : both labels, for a sample that may hold only one.

    Examples
    --------
    >>> import stabexp
    >>> stabexp.RERMClassifier("hinge", lam=1).fit([[1], [-1]], ["b", "a"]).coef_.round(4).tolist()
    [0.5]
    """

    def __init__(
        self, loss: str = "logistic", lam: float = 0.1, p: float = 2.0, *, classes: Any = None
    ) -> None:
        self.loss, self.lam, self.p, self.classes = loss, lam, p, classes

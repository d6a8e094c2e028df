"""Regularised empirical risk minimisation: (1/n) Σ loss + lam ‖h‖_p^p, with no intercept."""

import warnings
from typing import NamedTuple

from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from stabexp._types import Array
from stabexp.errors import check_number
from stabexp.learners.linear import LinearClassifier, LinearModel, LinearRegressor
from stabexp.learners.solvers.solution import Solution, TrainingProblem
from stabexp.learners.solvers.solve import has_converged, solve
from stabexp.theory.losses import Loss, training_loss
from stabexp.theory.objective import Objective
from stabexp.theory.penalties import Penalty
from stabexp.theory.rerm import rerm_stability
from stabexp.theory.stability import Problem, Stability
from stabexp.theory.user_loss import LossLike


class _Fit(NamedTuple):
    coef: Array
    error: float


def warn_unless_converged(solution: Solution) -> None:
    if not has_converged(solution):
        warnings.warn(
            "The solver did not converge: its certified error is above a thousandth of ‖h‖. "
            "Raise lam or p, or scale the features.",
            ConvergenceWarning,
            stacklevel=5,
        )


class _RERM(LinearModel):
    def _loss(self) -> Loss:
        check_number("lam", self.lam)
        check_number("p", self.p, 1, 2, ends="(]")
        tau = check_number("tau", getattr(self, "tau", 1.0))
        return training_loss(self.loss, tau, of_margin=self._margin, must_be_convex=True)

    def _objective(self) -> Objective:
        loss = self._loss()
        return Objective(loss, Penalty(float(self.lam), float(self.p)))

    def _train(self, X: Array, y: Array) -> _Fit:
        solution = solve(TrainingProblem(self._objective(), X, y))
        warn_unless_converged(solution)
        return _Fit(solution.coef, solution.euclidean_error)

    def stability(self, problem: Problem) -> Stability:
        """The loss, the radius and the α of Proposition 3."""
        return rerm_stability(self._objective(), problem)


class RERMRegressor(_RERM, LinearRegressor):
    """Minimises (1/n) Σ loss + lam ‖h‖_p^p for 1 < p ≤ 2, to a certified error.

    Parameters
    ----------
    loss : "squared", "absolute", "huber", which is quadratic up to `tau`, or your own `Loss`.
    lam, p : the weight and the exponent of the penalty.

    Examples
    --------
    >>> import stabexp
    >>> stabexp.RERMRegressor(lam=1).fit([[1.0]], [3.0]).coef_.round(6).tolist()
    [1.5]
    """

    def __init__(
        self, loss: LossLike = "squared", lam: float = 0.1, p: float = 2.0, *, tau: float = 1.0
    ) -> None:
        self.loss = loss
        self.lam = lam
        self.p = p
        self.tau = tau


class RERMClassifier(_RERM, LinearClassifier):
    """Minimises (1/n) Σ loss + lam ‖h‖_p^p for 1 < p ≤ 2, to a certified error.

    Parameters
    ----------
    loss : "logistic", "hinge", or your own `Loss` of the margin.
    lam, p : the weight and the exponent of the penalty.
    classes : both labels, for a sample that may hold only one.

    Examples
    --------
    >>> import stabexp
    >>> stabexp.RERMClassifier("hinge", lam=1).fit([[1], [-1]], ["b", "a"]).coef_.round(4).tolist()
    [0.5]
    """

    def __init__(
        self,
        loss: LossLike = "logistic",
        lam: float = 0.1,
        p: float = 2.0,
        *,
        classes: ArrayLike | None = None,
    ) -> None:
        self.loss = loss
        self.lam = lam
        self.p = p
        self.classes = classes

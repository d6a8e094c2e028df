"""Regularised empirical risk minimisation: (1/n) Σ loss + lam ‖h‖_p^p, with no intercept."""

import warnings
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from stabexp._types import Array, Features
from stabexp.errors import InputError, check_choice, check_count, check_number
from stabexp.learners.linear import LinearClassifier, LinearModel, LinearRegressor
from stabexp.learners.solvers.kernel_rerm import KernelRERMSolution
from stabexp.learners.solvers.solution import TrainingProblem
from stabexp.learners.solvers.solve import has_converged, solve
from stabexp.theory.kernels import KERNEL_NAMES, Kernel, named_kernel
from stabexp.theory.losses import Loss, training_loss
from stabexp.theory.objective import FeatureMap, Objective
from stabexp.theory.penalties import Penalty
from stabexp.theory.rerm import rerm_stability
from stabexp.theory.stability import Problem, Stability
from stabexp.theory.user_loss import LossLike


class _Fit(NamedTuple):
    coef: Array
    error: float


def warn_of_no_convergence() -> None:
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
        self._kernel(n_features=1)  # only to check its settings, which any width will do
        tau = check_number("tau", getattr(self, "tau", 1.0))
        return training_loss(self.loss, tau, of_margin=self._margin, must_be_convex=True)

    def _kernel(self, n_features: int) -> Kernel | None:
        """The checked kernel, or None if the model is linear in x itself."""
        name = getattr(self, "kernel", None)  # a subclass may have a constructor of its own
        if name is None:
            return None
        check_choice("kernel", name, KERNEL_NAMES)
        if self.p != 2:
            raise InputError(f"A kernel needs p=2, but p is {self.p!r}. Leave out one of the two.")
        gamma = 1 / n_features if self.gamma is None else check_number("gamma", self.gamma)
        if name in ("poly", "polynomial"):
            check_count("degree", self.degree)
            check_number("coef0", self.coef0, ends="[)")
        kernel = named_kernel(name, gamma, self.degree, self.coef0)
        assert isinstance(kernel, Kernel)
        return None if name == "linear" else kernel

    def _objective(self, n_features: int) -> Objective:
        loss = self._loss()
        penalty = Penalty(float(self.lam), float(self.p))
        return Objective(loss, penalty, features=FeatureMap(kernel=self._kernel(n_features)))

    def _train(self, X: Array, y: Array) -> _Fit:
        solution = solve(TrainingProblem(self._objective(X.shape[1]), X, y))
        if not has_converged(solution):
            warn_of_no_convergence()
        return _Fit(solution.coef, solution.euclidean_error)

    def _fit_checked(self, X: Features, y: Array) -> Self:
        for name in ("coef_", "X_fit_", "dual_coef_"):  # an earlier fit may be of the other kind
            self.__dict__.pop(name, None)
        kernel = self._kernel(X.shape[1])
        if kernel is None:
            return super()._fit_checked(X, y)
        return self._fit_with_kernel(X, y, kernel)

    def _fit_with_kernel(self, X: Features, y: Array, kernel: Kernel) -> Self:
        self.X_fit_ = X.copy()
        gram = kernel.matrix(self.X_fit_, self.X_fit_)
        solution = KernelRERMSolution(gram, y.astype(float), self._loss(), float(self.lam))
        if not solution.base.has_converged:
            warn_of_no_convergence()
        self.dual_coef_ = solution.coef
        self.error_bound_ = solution.error
        return self

    def _scores_of_checked(self, features: Features) -> Array:
        kernel = self._kernel(features.shape[1])
        if kernel is None:
            return super()._scores_of_checked(features)
        return np.asarray(kernel(features, self.X_fit_) @ self.dual_coef_)

    def stability(self, problem: Problem) -> Stability:
        """State the learner's α.

        Parameters
        ----------
        problem : Problem
            The size of the sample, and the bounds on the data.

        Returns
        -------
        Stability
            The loss, the radius and the α of the corrected Proposition 3.
        """
        return rerm_stability(self._objective(problem.d), problem)


class RERMRegressor(_RERM, LinearRegressor):
    """Regularised empirical risk minimisation: (1/n) Σ loss + lam ‖h‖_p^p, with no intercept.

    With its defaults this is ridge regression.

    Parameters
    ----------
    loss : {"squared", "absolute", "huber"} or Loss, default "squared"
        The loss. Your own `Loss` must be of the residual.
    lam : float, default 0.1
        The weight λ of the penalty.
    p : float, default 2
        The exponent of the penalty, above 1 and at most 2.
    tau : float, default 1
        Huber's loss is quadratic up to this residual.
    kernel : {"rbf", "laplacian", "poly", "cosine", "linear"}, optional
        With a kernel, h lies in its RKHS, and p must be 2.
    gamma : float, optional
        The kernel's scale, as in scikit-learn's `KernelRidge`.
    degree : int, default 3
        The degree of the polynomial kernel.
    coef0 : float, default 1
        The constant of the polynomial kernel.

    Attributes
    ----------
    coef_ : ndarray
        The fitted h. With a kernel that is not linear, `X_fit_` and `dual_coef_` take its place.
    error_bound_ : float
        A proved bound on the distance of the fit from the exact solution.

    Examples
    --------
    >>> import stabexp
    >>> stabexp.RERMRegressor(lam=1).fit([[1.0]], [3.0]).coef_.round(6).tolist()
    [1.5]
    """

    def __init__(
        self,
        loss: LossLike = "squared",
        lam: float = 0.1,
        p: float = 2.0,
        *,
        tau: float = 1.0,
        kernel: str | None = None,
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1,
    ) -> None:
        self.loss = loss
        self.lam = lam
        self.p = p
        self.tau = tau
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0


class RERMClassifier(_RERM, LinearClassifier):
    """Regularised empirical risk minimisation for two classes: (1/n) Σ loss + lam ‖h‖_p^p.

    With its defaults this is logistic regression. It has no intercept.

    Parameters
    ----------
    loss : {"logistic", "hinge"} or Loss, default "logistic"
        The loss. Your own `Loss` must be of the margin.
    lam : float, default 0.1
        The weight λ of the penalty.
    p : float, default 2
        The exponent of the penalty, above 1 and at most 2.
    classes : array, optional
        Both labels, for a sample that may hold only one.
    kernel : {"rbf", "laplacian", "poly", "cosine", "linear"}, optional
        With a kernel, h lies in its RKHS, and p must be 2.
    gamma : float, optional
        The kernel's scale, as in scikit-learn's `KernelRidge`.
    degree : int, default 3
        The degree of the polynomial kernel.
    coef0 : float, default 1
        The constant of the polynomial kernel.

    Attributes
    ----------
    coef_ : ndarray
        The fitted h. With a kernel that is not linear, `X_fit_` and `dual_coef_` take its place.
    error_bound_ : float
        A proved bound on the distance of the fit from the exact solution.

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
        kernel: str | None = None,
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1,
    ) -> None:
        self.loss = loss
        self.lam = lam
        self.p = p
        self.classes = classes
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0

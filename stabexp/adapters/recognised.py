"""scikit-learn estimators that minimise (1/n) Σ loss + lam‖h‖², in the paper's terms."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

from stabexp._types import Array, Features, Sample
from stabexp.adapters import settings
from stabexp.adapters.fits import Fits
from stabexp.adapters.kernel_machines import kernel_of
from stabexp.adapters.learner import Learner
from stabexp.adapters.least_squares import FreeColumns
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.learners.rerm import Minimiser
from stabexp.learners.solvers.objective import Penalty
from stabexp.theory.losses import get_loss
from stabexp.theory.rerm import no_rerm_bound, rerm_stability
from stabexp.theory.stability import Problem, Stability

_LOSSES = {
    Ridge: "squared",
    KernelRidge: "squared",
    LogisticRegression: "logistic",
    LinearSVC: "hinge",
    LinearSVR: "absolute",
}
# Certifying a loss with a kink takes a dense solve, which wide sparse data could not afford.
_MOST_WORK = 1e9


class Recognised(Learner):
    """An estimator of one of those five types; `unmet` names the settings that void the bounds."""

    def __init__(self, estimator: Any, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        unmet = _unmet(estimator)
        if self.outputs > 1:
            unmet.insert(0, "the bounds cover one score: use two classes, or a single target")
        self.loss, self.unmet = get_loss(_LOSSES[type(estimator)]), "; ".join(unmet)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        fit = super().fit(X, y, seed, reseed=reseed)
        fit.errors[0] = self._error(fit.model, X, y)
        return fit

    @property
    def _has_intercept(self) -> bool:
        return bool(getattr(self.estimator, "fit_intercept", False))

    def _lam(self, n: int) -> float:
        if self.loss.name == "squared":
            return float(self.estimator.alpha) / n
        return 1 / (2 * n * float(self.estimator.C))

    def _feature_bound(self, problem: Problem) -> float | str:
        """B in the space where the estimator is linear, or why there is none."""
        # liblinear penalises its intercept, as the weight of a constant feature.
        return math.hypot(problem.feature_bound, self._has_intercept)

    def stability(self, problem: Problem, seed: int) -> Stability:
        B = self.unmet or self._feature_bound(problem)
        if isinstance(B, str):
            return no_rerm_bound(self.loss, B)
        return rerm_stability(
            self.loss, replace(problem, feature_bound=B), lam=self._lam(problem.n)
        )

    def _error(self, model: Any, X: Features, y: Array) -> float:
        """How far the solver stopped from the minimiser, so its `tol` cannot fake a violation."""
        if self.unmet or y.size != len(y):
            return math.nan
        Z, h, y, lam = (
            rows.matrix(X),
            np.ravel(model.coef_),
            self.target.signed(y),
            self._lam(len(y)),
        )
        b = float(np.ravel(model.intercept_)[0])
        if self.loss.max_curvature:
            slopes = self.loss.slope(Z @ h + b, y)
            on_intercept = slopes.mean() + 2 * lam * b if self._has_intercept else 0.0
            gradient = np.append(Z.T @ slopes / len(y) + 2 * lam * h, on_intercept)
            return float(np.linalg.norm(gradient)) / (2 * lam)
        if sum(X.shape) * X.shape[1] ** 2 > _MOST_WORK:
            return math.nan
        Z = np.column_stack([rows.dense(X), np.full(len(y), float(self._has_intercept))])
        exact = Minimiser(Z, y, self.loss, Penalty(lam, 2.0))
        return float(np.linalg.norm(np.append(h, b) - exact.coef)) + exact.error


class RecognisedRidge(Recognised):
    def __init__(self, estimator: Any, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        is_plain = not np.any(estimator.alpha) and all(rows.is_finite(X) for X, _ in population)
        self.free = FreeColumns(population, estimator.fit_intercept) if is_plain else None

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        if self.free:  # with no penalty it is least squares, which may have no single answer
            self.free.check(X)
        return super().fit(X, y, seed, reseed=reseed)


class RecognisedKernelRidge(Recognised):
    holds_kernel = True

    def __init__(self, estimator: Any, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        self.needs_rkhs = estimator.kernel != "linear"

    def _feature_bound(self, problem: Problem) -> float | str:
        kernel = kernel_of(self.estimator, problem.d)
        return kernel if isinstance(kernel, str) else kernel.feature_bound(problem.feature_bound)

    def _error(self, model: Any, X: Features, y: Array) -> float:
        return math.nan


def _unmet(estimator: Any) -> list[str]:
    given = estimator.get_params()
    kind = type(estimator)
    liblinear = kind in (LinearSVC, LinearSVR) or given.get("solver") == "liblinear"
    penalty = given.get("penalty", "l2")
    strength = given.get("alpha", given.get("C"))
    faults = {
        "a free intercept voids the bounds: set fit_intercept=False and add a constant feature": (
            given.get("fit_intercept") and not liblinear
        ),
        "the intercept is penalised on another scale: set intercept_scaling=1": (
            given.get("fit_intercept") and liblinear and given["intercept_scaling"] != 1
        ),
        "the penalty is not ℓ2: set penalty='l2'": penalty not in ("l2", "deprecated"),
        "the penalty is not ℓ2: set l1_ratio=0": penalty == "deprecated" and given["l1_ratio"],
        "there is no single positive penalty: set alpha or C to one finite number above 0": (
            np.ndim(strength) or not 0 < strength < math.inf
        ),
        "class weights change the loss: set class_weight=None": given.get("class_weight"),
        "the coefficients are constrained: set positive=False": given.get("positive"),
        "its loss is another one: leave multi_class at its default": (
            given.get("multi_class") in ("multinomial", "crammer_singer")
        ),
        "the squared hinge is not covered: set loss='hinge'": (
            kind is LinearSVC and given["loss"] != "hinge"
        ),
        "only the absolute loss is covered: set loss='epsilon_insensitive' and epsilon=0": (
            kind is LinearSVR and (given["loss"] != "epsilon_insensitive" or given["epsilon"])
        ),
    }
    return [fault for fault, found in faults.items() if found]


def summed_penalty(estimator: Any) -> tuple[str, str] | None:
    """The setting, with its value, that weighs a penalty against a sum of losses, not a mean."""
    for path, part in settings.parts(estimator):
        if isinstance(
            part, GridSearchCV | RandomizedSearchCV
        ):  # it may tune the penalty again on each sample
            return None
        if type(part) in (Ridge, RidgeClassifier, KernelRidge) and np.any(part.alpha):
            return f"{path}alpha", str(part.alpha)
        if type(part) in (LogisticRegression, SVC, SVR, LinearSVC, LinearSVR):
            penalised = math.inf > part.C and getattr(part, "penalty", "l2") is not None
            return (f"{path}C", str(part.C)) if penalised else None
    return None

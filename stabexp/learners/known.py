"""scikit-learn estimators that minimise (1/n) Σ loss + lam‖h‖², in the paper's terms."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

from stabexp._types import Array, Features
from stabexp.data import rows
from stabexp.learners import settings
from stabexp.learners.kernels import kernel_of
from stabexp.learners.rerm import Minimiser
from stabexp.learners.solvers.objective import Penalty
from stabexp.learners.task import Task
from stabexp.theory.losses import Loss, get_loss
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


@dataclass(frozen=True)
class Known:
    """An estimator of one of those five types; `unmet` names the settings that void the bounds."""

    estimator: Any
    task: Task
    loss: Loss
    unmet: str

    @property
    def needs_rkhs(self) -> bool:
        return isinstance(self.estimator, KernelRidge) and self.estimator.kernel != "linear"

    @property
    def _has_intercept(self) -> bool:
        return bool(getattr(self.estimator, "fit_intercept", False))

    def _lam(self, n: int) -> float:
        if self.loss.name == "squared":
            return float(self.estimator.alpha) / n
        return 1 / (2 * n * float(self.estimator.C))

    def stability(self, problem: Problem) -> Stability:
        if self.unmet:
            return no_rerm_bound(self.loss, self.unmet)
        B = problem.feature_bound
        if isinstance(self.estimator, KernelRidge):
            kernel = kernel_of(self.estimator, problem.d)
            if isinstance(kernel, str):
                return no_rerm_bound(self.loss, kernel)
            B = kernel.feature_bound(B)
        elif self._has_intercept:  # liblinear penalises it, as the weight of a constant feature
            B = math.hypot(B, 1)
        return rerm_stability(
            self.loss, replace(problem, feature_bound=B), lam=self._lam(problem.n)
        )

    def error(self, model: Any, X: Features, y: Array) -> float:
        """How far the solver stopped from the minimiser, so its `tol` cannot fake a violation."""
        if self.unmet or isinstance(model, KernelRidge) or y.size != len(y):
            return math.nan
        Z, h, y, lam = rows.matrix(X), np.ravel(model.coef_), self.task.signed(y), self._lam(len(y))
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


def recognise(estimator: Any, task: Task, outputs: int) -> Known | None:
    """Subclasses are not recognised: they may minimise something else."""
    if type(estimator) not in _LOSSES:
        return None
    unmet = _unmet(estimator)
    if outputs > 1 or (task.classes and not task.is_binary):
        unmet.insert(0, "the bounds cover one score: use two classes, or a single target")
    return Known(estimator, task, get_loss(_LOSSES[type(estimator)]), "; ".join(unmet))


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

"""What a scikit-learn estimator's settings say of its objective. A fit has the last word."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

from stabexp.adapters import settings

LOSS_OF = {
    Ridge: "squared",
    KernelRidge: "squared",
    LogisticRegression: "logistic",
    LinearSVC: "hinge",
    LinearSVR: "absolute",
}
FREE_INTERCEPT = (
    "a free intercept voids the bounds: set fit_intercept=False and add a constant feature"
)
_SUMMING = (Ridge, RidgeClassifier, KernelRidge, LogisticRegression, SVC, SVR, LinearSVC, LinearSVR)


class Strength(NamedTuple):
    """The setting that weighs a penalty against a sum of losses, and how it follows from λ."""

    name: str
    value: Any
    rule: str

    @property
    def is_usable(self) -> bool:
        return isinstance(self.value, numbers.Real) and 0 < float(self.value) < math.inf

    def lam(self, n: int) -> float:
        if self.name == "C":
            return 1 / (2 * n * float(self.value))
        return float(self.value) / (n if self.rule == "alpha=n*lam" else 2 * n)


def strength_of(estimator: Any) -> Strength:
    # From 1.10 on, LogisticRegression has alpha = 1/C, and C is a word unless it is set.
    if isinstance(C := getattr(estimator, "C", None), numbers.Real):
        return Strength("C", C, "C=1/(2*n*lam)")
    rule = "alpha=2*n*lam" if isinstance(estimator, LogisticRegression) else "alpha=n*lam"
    return Strength("alpha", getattr(estimator, "alpha", None), rule)


def logistic_at(n: int, lam: float, *, by_C: bool = False) -> dict[str, float]:
    """The setting of `LogisticRegression` for this λ, in the installed version's terms."""
    if by_C or strength_of(LogisticRegression()).name == "C":
        return {"C": 1 / (2 * n * lam)}
    return {"alpha": 2 * n * lam}


def settings_of(estimator: Any) -> dict[str, Any]:
    return {
        k: v for k, v in vars(estimator).items() if not (isinstance(v, str) and v == "deprecated")
    }


def is_l2(given: dict[str, Any]) -> bool:
    return bool(given["penalty"] == "l2" if "penalty" in given else not given.get("l1_ratio"))


def tune_for_trial(model: Any) -> Strength:
    """In place: a tight tolerance, and a strength at which it converges and the penalty shows."""
    strength = strength_of(model)
    if strength.is_usable:
        strength = strength._replace(value=min(max(strength.value, 0.1), 10))
    tight = {"tol": 1e-10, "max_iter": 20_000, "verbose": 0, strength.name: strength.value}
    vars(model).update({k: v for k, v in tight.items() if k in vars(model)})
    return strength


def unmet(estimator: Any) -> list[str]:
    """The settings that void the bounds, each with its remedy."""
    given = settings_of(estimator)
    kind = type(estimator)
    liblinear = kind in (LinearSVC, LinearSVR) or given.get("solver") == "liblinear"
    faults = {
        FREE_INTERCEPT: given.get("fit_intercept") and not liblinear,
        "the intercept is penalised on another scale: set intercept_scaling=1": (
            given.get("fit_intercept") and liblinear and given.get("intercept_scaling", 1) != 1
        ),
        "the penalty is not ℓ2: set penalty='l2'": given.get("penalty", "l2") != "l2",
        "the penalty is not ℓ2: set l1_ratio=0": "penalty" not in given and given.get("l1_ratio"),
        "there is no single positive penalty: set alpha or C to one finite number above 0": (
            not strength_of(estimator).is_usable
        ),
        "class weights change the loss: set class_weight=None": given.get("class_weight"),
        "the coefficients are constrained: set positive=False": given.get("positive"),
        "its loss is another one: leave multi_class at its default": (
            given.get("multi_class") in ("multinomial", "crammer_singer")
        ),
        "the squared hinge is not covered: set loss='hinge'": (
            kind is LinearSVC and given.get("loss") != "hinge"
        ),
        "only the absolute loss is covered: set loss='epsilon_insensitive' and epsilon=0": (
            kind is LinearSVR
            and (given.get("loss") != "epsilon_insensitive" or given.get("epsilon"))
        ),
    }
    return [fault for fault, found in faults.items() if found]


def summed_penalty(estimator: Any) -> Strength | None:
    """The first such setting inside the estimator, with its full name and its value as text."""
    for path, part in settings.parts(estimator):
        if isinstance(part, GridSearchCV | RandomizedSearchCV):  # it may tune it on each sample
            return None
        if type(part) in _SUMMING:
            name, value, rule = found = strength_of(part)
            penalises = found.is_usable or (np.ndim(value) and np.any(value))
            if penalises and getattr(part, "penalty", "l2") is not None:
                return Strength(path + name, str(value), rule)
    return None

"""How scikit-learn's `alpha` and `C` relate to the weight of the penalty."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

from stabexp._types import Estimator
from stabexp.adapters import settings

# These penalise by alpha·‖h‖². The other estimators penalise by alpha·‖h‖²/2 or ‖h‖²/(2C).
_RIDGES = (Ridge, RidgeClassifier, KernelRidge)
_SUMMING_LOSSES = (*_RIDGES, LogisticRegression, SVC, SVR, LinearSVC, LinearSVR)


class PenaltySetting(NamedTuple):
    """The setting of an estimator that weighs its penalty."""

    name: str
    value: Any  # as the user gave it, so it may be an array or None
    is_halved: bool  # the setting multiplies ‖h‖²/2

    @property
    def is_number(self) -> bool:
        return isinstance(self.value, numbers.Real)

    @property
    def is_positive_number(self) -> bool:
        return self.is_number and 0 < float(self.value) < math.inf

    @property
    def lam(self) -> float:
        """The factor on ‖h‖² in the estimator's objective."""
        weight = 1 / float(self.value) if self.name == "C" else float(self.value)
        return weight / 2 if self.is_halved else weight

    @property
    def rule(self) -> str:
        """How to set it for the paper's λ, if the estimator sums its losses."""
        if self.name == "C":
            return "C=1/(2*n*lam)"
        return "alpha=2*n*lam" if self.is_halved else "alpha=n*lam"


class SummedPenalty(NamedTuple):
    """A `PenaltySetting` as a caution quotes it, under its full name in a pipeline."""

    name: str
    value: str
    rule: str


def penalty_setting(model: Estimator) -> PenaltySetting:
    # From scikit-learn 1.10 on, LogisticRegression has alpha = 1/C, and C is a word unless set.
    C = getattr(model, "C", None)
    if isinstance(C, numbers.Real):
        return PenaltySetting("C", C, is_halved=True)
    alpha = getattr(model, "alpha", None)
    return PenaltySetting("alpha", alpha, is_halved=not isinstance(model, _RIDGES))


def logistic_at(n: int, lam: float, *, by_C: bool = False) -> dict[str, float]:
    """The setting of `LogisticRegression` for this λ, in the installed version's terms."""
    if by_C or penalty_setting(LogisticRegression()).name == "C":
        return {"C": 1 / (2 * n * lam)}
    return {"alpha": 2 * n * lam}


def summed_penalty(estimator: Estimator) -> SummedPenalty | None:
    """The first setting inside the estimator that weighs a penalty against a sum of losses."""
    for path, part in settings.parts(estimator):
        if isinstance(part, GridSearchCV | RandomizedSearchCV):  # it may tune it on each sample
            return None
        if type(part) not in _SUMMING_LOSSES or getattr(part, "penalty", "l2") is None:
            continue
        setting = penalty_setting(part)
        is_nonzero_array = np.ndim(setting.value) > 0 and np.any(setting.value)
        if setting.is_positive_number or is_nonzero_array:
            return SummedPenalty(path + setting.name, str(setting.value), setting.rule)
    return None

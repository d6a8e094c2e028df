"""The scikit-learn estimators that are recognised, and what the settings of each say it minimises.

To recognise another estimator, add its type and a `Reader` to `READERS`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import (
    GammaRegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    TweedieRegressor,
)
from sklearn.svm import LinearSVC, LinearSVR

from stabexp._types import Array, Estimator
from stabexp.adapters import ols, settings
from stabexp.adapters.kernel_machines import kernel_of
from stabexp.adapters.penalty_settings import penalty_setting
from stabexp.errors import Unsupported
from stabexp.theory import losses
from stabexp.theory.objective import FeatureMap, Intercept, Objective
from stabexp.theory.penalties import Penalty

Settings = dict[str, Any]


@dataclass(frozen=True)
class Reader:
    """Reads a linear model with this `loss` and an ℓ2 penalty. A subclass says what differs."""

    loss: losses.Loss

    sums_losses: ClassVar[bool] = True
    has_bounds: ClassVar[bool] = True  # Proposition 3 is about estimators like this one

    def objective(self, model: Estimator, n_features: int) -> Objective | Unsupported:
        """What the model's settings say that it minimises."""
        given = _settings_in_use(model)
        lam = self._lam(model, given)
        if isinstance(lam, Unsupported):
            return lam
        obstacles = list(self._obstacles(given, is_penalised=lam > 0))
        if obstacles:
            return Unsupported("; ".join(obstacles))
        intercept = Intercept.FREE if given.get("fit_intercept") else Intercept.NONE
        intercept_scaling = 1.0
        if intercept is Intercept.FREE and lam > 0 and self._uses_liblinear(given):
            intercept = Intercept.PENALISED
            intercept_scaling = given.get("intercept_scaling", 1.0)
        return Objective(
            self.loss,
            Penalty(lam),
            intercept,
            sums_losses=self.sums_losses,
            class_weight=given.get("class_weight") or None,
            intercept_scaling=intercept_scaling,
        )

    def has_direct_solver(self, model: Estimator, *, is_sparse: bool) -> bool:
        """Whether the model's solver has no tolerance, so that its answer is the minimiser."""
        return False

    def fitted_attributes(self, model: Estimator, coef: Array, intercept: float) -> Settings:
        """The attributes that the model needs to predict with these coefficients."""
        if self.loss.margin:
            return {"coef_": coef[None], "intercept_": np.array([intercept])}
        return {"coef_": coef, "intercept_": intercept}

    def _lam(self, model: Estimator, given: Settings) -> float | Unsupported:
        if given.get("penalty", "l2") is None:
            return 0.0
        setting = penalty_setting(model)
        if not setting.is_number:
            return Unsupported("there is no single penalty; set alpha to one number")
        return setting.lam

    def _obstacles(self, given: Settings, *, is_penalised: bool) -> Iterator[str]:
        """The settings with which the model minimises something else, each with its remedy."""
        if is_penalised and given.get("penalty", "l2") != "l2":
            yield "the penalty is not ℓ2: set penalty='l2'"
        if is_penalised and "penalty" not in given and given.get("l1_ratio"):
            yield "the penalty is not ℓ2: set l1_ratio=0"
        if given.get("positive"):
            yield "the coefficients are constrained; set positive=False"
        if given.get("multi_class") in ("multinomial", "crammer_singer"):
            yield "its loss is another one: leave multi_class at its default"

    def _uses_liblinear(self, given: Settings) -> bool:
        return bool(given.get("solver") == "liblinear")


class _RidgeReader(Reader):
    def has_direct_solver(self, model: Estimator, *, is_sparse: bool) -> bool:
        return model.solver in ("auto", "cholesky", "svd") and not (is_sparse or model.positive)

    def fitted_attributes(self, model: Estimator, coef: Array, intercept: float) -> Settings:
        solver = "cholesky" if model.solver == "auto" else model.solver
        by_products = {"n_iter_": None, "solver_": solver}
        return super().fitted_attributes(model, coef, intercept) | by_products


class _LeastSquaresReader(Reader):
    has_bounds = False

    def has_direct_solver(self, model: Estimator, *, is_sparse: bool) -> bool:
        return not (is_sparse or model.positive)

    def _lam(self, model: Estimator, given: Settings) -> float:
        return 0.0


class _GlmReader(Reader):
    """For scikit-learn's generalised linear regressors, which minimise half the mean deviance."""

    sums_losses = False
    has_bounds = False

    def fitted_attributes(self, model: Estimator, coef: Array, intercept: float) -> Settings:
        link_holder = {"_base_loss": model._get_loss()}
        return super().fitted_attributes(model, coef, intercept) | link_holder


class _LinearSvmReader(Reader):
    def _obstacles(self, given: Settings, *, is_penalised: bool) -> Iterator[str]:
        yield from super()._obstacles(given, is_penalised=is_penalised)
        if self.loss.margin:
            if given["loss"] != "hinge":
                yield "the squared hinge is not covered: set loss='hinge'"
        elif given["loss"] != "epsilon_insensitive" or given["epsilon"]:
            yield "only the absolute loss is covered: set loss='epsilon_insensitive' and epsilon=0"

    def _uses_liblinear(self, given: Settings) -> bool:
        return True


class _KernelRidgeReader(Reader):
    def objective(self, model: Estimator, n_features: int) -> Objective | Unsupported:
        objective = super().objective(model, n_features)
        if isinstance(objective, Unsupported):
            return objective
        if not objective.lam:
            return Unsupported("a kernel needs a penalty: set alpha to a number above 0")
        kernel = kernel_of(model, n_features)
        if isinstance(kernel, Unsupported):
            return kernel
        return replace(objective, features=FeatureMap(kernel=kernel))

    def has_direct_solver(self, model: Estimator, *, is_sparse: bool) -> bool:
        return True


# Exact types only: a subclass may minimise something else.
READERS: dict[type, Reader] = {
    Ridge: _RidgeReader(losses.Squared()),
    LogisticRegression: Reader(losses.Logistic()),
    PoissonRegressor: _GlmReader(losses.Poisson()),
    LinearRegression: _LeastSquaresReader(losses.Squared()),
    ols.LinearRegression: _LeastSquaresReader(losses.Squared()),
    LinearSVC: _LinearSvmReader(losses.Hinge()),
    LinearSVR: _LinearSvmReader(losses.Absolute()),
    KernelRidge: _KernelRidgeReader(losses.Squared()),
}


def has_log_link(estimator: Estimator) -> bool:
    """Whether the estimator holds a model, recognised or not, that predicts e to its score."""
    for _, part in settings.parts(estimator):
        if isinstance(part, PoissonRegressor | GammaRegressor):
            return True
        if isinstance(part, TweedieRegressor):
            chooses_log = part.link == "auto" and part.power > 0
            if chooses_log or part.link == "log":
                return True
    return False


def _settings_in_use(model: Estimator) -> Settings:
    """The model's settings, without those that scikit-learn has retired."""
    return {
        name: value
        for name, value in vars(model).items()
        if not (isinstance(value, str) and value == "deprecated")
    }

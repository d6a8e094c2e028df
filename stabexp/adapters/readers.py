"""The scikit-learn estimators that are recognised, and what the settings of each say it minimises.

To recognise another estimator, add its type and a `Reader` to `READERS`.
"""

import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import (
    ElasticNet,
    GammaRegressor,
    Lasso,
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

SEVERAL_SCORES = (
    "it has several scores, and only one score is covered; use two classes, or a single target"
)


@dataclass(frozen=True)
class Reader:
    """Reads a linear model with this `loss` and an ℓ2 penalty. A subclass says what differs."""

    loss: losses.Loss

    sums_losses: ClassVar[bool] = True
    has_bounds: ClassVar[bool] = True  # Proposition 3 is about estimators like this one
    # A test fit's penalty is strong, so that every solver converges and a misread weight shows.
    trial_strengths: ClassVar[Mapping[str, float]] = {"alpha": 5.0, "C": 0.2}

    def for_outputs(self, n_outputs: int) -> "Reader | Unsupported":
        """The reader for a model with so many scores."""
        if n_outputs > 1:
            return Unsupported(SEVERAL_SCORES)
        return self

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

    def fitted_attributes(self, model: Estimator, coef: Array, intercepts: Array) -> Settings:
        """What the model needs to predict with `coef` (outputs, d) and `intercepts` (outputs,)."""
        if self.loss.margin:
            return {"coef_": coef, "intercept_": intercepts}
        return {"coef_": coef[0], "intercept_": float(intercepts[0])}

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
        other_loss = "ovr" if self.loss.has_several_scores else "multinomial"
        if given.get("multi_class") in (other_loss, "crammer_singer"):
            yield "its loss is another one: leave multi_class at its default"

    def _uses_liblinear(self, given: Settings) -> bool:
        return bool(given.get("solver") == "liblinear")


class _LogisticReader(Reader):
    def for_outputs(self, n_outputs: int) -> Reader:
        return _LogisticReader(losses.Multinomial()) if n_outputs > 1 else self

    def _obstacles(self, given: Settings, *, is_penalised: bool) -> Iterator[str]:
        yield from super()._obstacles(given, is_penalised=is_penalised)
        if self.loss.has_several_scores and self._uses_liblinear(given):
            yield "liblinear fits each class against the rest: choose another solver"


class _ElasticNetReader(Reader):
    """For half the mean squared error + alpha·(l1_ratio·‖h‖₁ + (1 − l1_ratio)·‖h‖²/2)."""

    sums_losses = False
    has_bounds = False
    trial_strengths: ClassVar[Mapping[str, float]] = {"alpha": 0.2}  # more would leave only zeros

    def objective(self, model: Estimator, n_features: int) -> Objective | Unsupported:
        objective = super().objective(model, n_features)
        if isinstance(objective, Unsupported):
            return objective
        # Our squared loss is not halved, so both parts of the penalty are doubled.
        alpha = float(model.alpha)
        l1_ratio = float(model.l1_ratio)
        penalty = Penalty(alpha * (1 - l1_ratio), l1=2 * alpha * l1_ratio)
        return replace(objective, penalty=penalty)

    def _obstacles(self, given: Settings, *, is_penalised: bool) -> Iterator[str]:
        yield from super()._obstacles(given | {"l1_ratio": 0}, is_penalised=is_penalised)
        if not isinstance(given["l1_ratio"], numbers.Real):
            yield "there is no single penalty; set l1_ratio to one number"


class _RidgeReader(Reader):
    def has_direct_solver(self, model: Estimator, *, is_sparse: bool) -> bool:
        return model.solver in ("auto", "cholesky", "svd") and not (is_sparse or model.positive)

    def fitted_attributes(self, model: Estimator, coef: Array, intercepts: Array) -> Settings:
        solver = "cholesky" if model.solver == "auto" else model.solver
        by_products = {"n_iter_": None, "solver_": solver}
        return super().fitted_attributes(model, coef, intercepts) | by_products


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

    def fitted_attributes(self, model: Estimator, coef: Array, intercepts: Array) -> Settings:
        link_holder = {"_base_loss": model._get_loss()}
        return super().fitted_attributes(model, coef, intercepts) | link_holder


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
    LogisticRegression: _LogisticReader(losses.Logistic()),
    Lasso: _ElasticNetReader(losses.Squared()),
    ElasticNet: _ElasticNetReader(losses.Squared()),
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

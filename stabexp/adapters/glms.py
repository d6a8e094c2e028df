"""Which estimators are generalised linear models, and what they minimise. A fit must confirm it."""

import math
import numbers
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.linear_model import (
    GammaRegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    TweedieRegressor,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from stabexp._types import Array
from stabexp.adapters import objectives, ols, settings
from stabexp.learners.glm import Glm, Minimum
from stabexp.theory.losses import Logistic, Poisson, Squared

_LEAST_SQUARES = (LinearRegression, ols.LinearRegression)
KNOWN = (
    "Ridge, two-class LogisticRegression, PoissonRegressor and LinearRegression, bare or behind a "
    "StandardScaler"
)


def split(estimator: Any) -> tuple[Any, Any]:
    """The scaler, if that alone comes first, and the model."""
    if type(estimator) is Pipeline:
        *before, model = (step for _, step in estimator.steps if step not in (None, "passthrough"))
        if [type(step) for step in before] in ([], [StandardScaler]):
            return next(iter(before), None), model
    return None, estimator


def has_log_link(estimator: Any) -> bool:
    return any(
        isinstance(part, PoissonRegressor | GammaRegressor)
        or (
            isinstance(part, TweedieRegressor)
            and (part.link == "log" or (part.link == "auto" and part.power > 0))
        )
        for _, part in settings.parts(estimator)
    )


def is_direct(estimator: Any, is_sparse: bool) -> bool:
    """Whether its solver has no tolerance, so that its answer is the minimiser."""
    model = split(estimator)[1]
    is_ridge = type(model) is Ridge and model.solver in ("auto", "cholesky", "svd")
    return (is_ridge or type(model) in _LEAST_SQUARES) and not (is_sparse or model.positive)


def is_penalised(estimator: Any) -> bool:
    return isinstance(glm := glm_of(estimator), Glm) and glm.penalty > 0


def glm_of(estimator: Any) -> Glm | str:
    """What its settings say, or why they say nothing."""
    scaler, model = split(estimator)
    if type(model) not in (Ridge, LogisticRegression, PoissonRegressor, *_LEAST_SQUARES):
        return f"the minimiser is known for {KNOWN}"
    given = objectives.settings_of(model)
    strength = objectives.strength_of(model)
    is_free = type(model) in _LEAST_SQUARES or given.get("penalty", "l2") is None
    if not is_free and not isinstance(strength.value, numbers.Real):
        return "there is no single penalty; set alpha to one number"
    penalty = 0.0 if is_free else float(strength.value)
    penalty = 1 / penalty if penalty and strength.name == "C" else penalty
    if given.get("positive"):
        return "the coefficients are constrained; set positive=False"
    if penalty and not objectives.is_l2(given):
        return "the penalty is not ℓ2"
    on_intercept = 0.0 if model.fit_intercept else math.inf
    if model.fit_intercept and given.get("solver") == "liblinear":
        on_intercept = penalty / given.get("intercept_scaling", 1) ** 2
    glm = Glm(Squared(), 2 * penalty, on_intercept)
    if type(model) is LogisticRegression:
        glm = Glm(Logistic(), penalty, on_intercept)
    elif type(model) is PoissonRegressor:
        glm = Glm(Poisson(), penalty, on_intercept, per_weight=True)
    return glm if scaler is None else replace(glm, centres=scaler.with_mean, scales=scaler.with_std)


def weights_in(estimator: Any, y: Array, weights: Array | None) -> Array | None:
    """The rows' weights, with those of their classes."""
    if (by_class := getattr(split(estimator)[1], "class_weight", None)) is None:
        return weights
    return np.asarray(compute_sample_weight(by_class, y) * (1 if weights is None else weights))


def coefficients(fitted: Any) -> Array:
    """In the units of X, and then the intercept."""
    scaler, model = split(fitted)
    slopes, intercept = np.ravel(model.coef_), float(np.ravel(model.intercept_)[0])
    if scaler is not None:
        slopes = slopes / scaler.scale_ if scaler.with_std else slopes
        intercept -= slopes @ scaler.mean_ if scaler.with_mean else 0
    return np.append(slopes, intercept)


def as_fitted(estimator: Any, X: Any, coef: Array, **more: Any) -> Any:
    """The estimator as a fit on X leaves it, if that fit has these `coefficients`."""
    fitted = settings.fresh(estimator)
    (scaler, model), slopes, intercept = split(fitted), coef[:-1], coef[-1]
    if scaler is not None:
        X = scaler.fit_transform(X)
        intercept += slopes @ scaler.mean_ if scaler.with_mean else 0
        slopes = slopes * scaler.scale_ if scaler.with_std else slopes
    if type(model) is LogisticRegression:
        slopes, intercept = slopes[None], np.array([intercept])
    elif type(model) is PoissonRegressor:
        more["_base_loss"] = model._get_loss()
    else:
        more |= {
            "n_iter_": None,
            "solver_": "cholesky" if getattr(model, "solver", "auto") == "auto" else model.solver,
        }
    vars(model).update(
        vars(settings.as_fitted(model, X, coef_=slopes, intercept_=intercept, **more))
    )
    return fitted


def passes_trial(estimator: Any, glm: Glm, classes: Array | None, is_weighted: bool) -> bool:
    """Settings change their meaning between versions, so a tight fit must confirm them."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 3)) * [0.5, 1, 1.5] + [0.5, 0, -0.5]
    signed = y = X @ [1, -0.5, 0.3] + 0.5 + rng.standard_normal(60)
    if classes is not None:
        signed, y = np.where(y > 0, 1.0, -1.0), classes[(y > 0) * 1]
    elif isinstance(glm.loss, Poisson):
        signed = y = np.maximum(y.round(), 0)
    weights = rng.uniform(0.5, 3, 60) if is_weighted else None
    tight = settings.fresh(estimator)
    objectives.tune_for_trial(split(tight)[1])
    with warnings.catch_warnings(action="ignore"), settings.global_seed(0):
        try:
            own = coefficients(settings.fitted(tight, X.copy(), y, weights))
            stated = glm_of(tight)
            assert isinstance(stated, Glm)
            exact = Minimum(stated, X, signed, weights_in(tight, y, weights), [""] * 3).coef
        except Exception:
            return False
    return bool(np.linalg.norm(own - exact) < 0.005 * np.linalg.norm(exact))

"""`recognise`: what an estimator minimises, read from its settings and confirmed by a test fit.

This module also translates between such an estimator and its coefficients in the units of X.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from stabexp._types import Array, Estimator, Features
from stabexp.adapters import ols, seeding, settings
from stabexp.adapters.penalty_settings import penalty_setting
from stabexp.adapters.readers import READERS, SEVERAL_SCORES, Reader
from stabexp.adapters.target import Target
from stabexp.adapters.weights import weights_only_last_step
from stabexp.data import rows
from stabexp.errors import Unsupported, one_line
from stabexp.learners.logit import Logit
from stabexp.learners.rerm import RERMClassifier, RERMRegressor
from stabexp.learners.solvers.solution import NoMinimiserError, TrainingProblem
from stabexp.learners.solvers.solve import solve, solvers_for
from stabexp.theory.objective import ClassWeight, Objective

_OUR_ESTIMATORS = (RERMRegressor, RERMClassifier, Logit)  # their fit is a call of our solvers

# A test fit passes if its scores are within this share of those of the exact minimiser.
_TRIAL_TOLERANCE = 0.005

ROUTED_WEIGHTS = (
    "the minimiser is known only if the weights go to the model alone, and they are routed to the "
    "scaler or another step; give that step set_fit_request(sample_weight=False)"
)


class Steps(NamedTuple):
    scaler: StandardScaler | None
    model: Estimator


def split(estimator: Estimator) -> Steps:
    """A pipeline's scaler and model, if it has no other step. Anything else is its own model."""
    if type(estimator) is Pipeline:
        *before, model = (step for _, step in estimator.steps if step not in (None, "passthrough"))
        if not before:
            return Steps(None, model)
        if len(before) == 1 and type(before[0]) is StandardScaler:
            return Steps(before[0], model)
    return Steps(None, estimator)


def reader_for(estimator: Estimator) -> Reader | None:
    return READERS.get(type(split(estimator).model))


def has_direct_solver(estimator: Estimator, *, is_sparse: bool) -> bool:
    """Whether the estimator is recognised, and its solver has no tolerance."""
    reader = reader_for(estimator)
    if reader is None:
        return False
    return reader.has_direct_solver(split(estimator).model, is_sparse=is_sparse)


def drops_aliased_columns(estimator: Estimator) -> bool:
    """Whether it gives an aliased column 0, as R does. scikit-learn takes the minimum norm."""
    return type(split(estimator).model) in (ols.LinearRegression, Logit)


def stated_objective(
    estimator: Estimator, n_features: int, n_outputs: int = 1
) -> Objective | Unsupported:
    """The objective that the settings state, which no test fit has confirmed."""
    if type(estimator) is Logit:
        return estimator._objective()
    if type(estimator) in _OUR_ESTIMATORS:
        own_objective: Objective = estimator._objective(n_features)
        return own_objective
    scaler, model = split(estimator)
    if type(model) not in READERS:
        *names, last = dict.fromkeys(kind.__name__ for kind in READERS)
        return Unsupported(
            f"the minimiser is known for {', '.join(names)} and {last}, alone or at the end of a "
            "Pipeline"
        )
    reader = READERS[type(model)].for_outputs(n_outputs)
    if isinstance(reader, Unsupported):
        return reader
    objective = reader.objective(model, n_features)
    if isinstance(objective, Unsupported) or scaler is None:
        return objective
    features = replace(objective.features, centres=scaler.with_mean, scales=scaler.with_std)
    return replace(objective, features=features)


def recognise(
    estimator: Estimator, target: Target, *, n_features: int, n_outputs: int, is_weighted: bool
) -> Objective | Unsupported:
    """What the estimator minimises on data of this kind, or why that is not known."""
    if len(target.classes) > 1:
        return Unsupported(SEVERAL_SCORES)
    objective = stated_objective(estimator, n_features, n_outputs)
    if isinstance(objective, Unsupported) or type(estimator) in _OUR_ESTIMATORS:
        return objective
    if is_weighted and not weights_only_last_step(estimator):
        return Unsupported(ROUTED_WEIGHTS)
    return _confirm_by_trial(estimator, objective, target, is_weighted)


def training_problem(
    objective: Objective,
    target: Target,
    X: Features,
    y: Array,
    weights: Array | None,
    *,
    keeps_sparse: bool = False,
) -> TrainingProblem:
    """The objective on the user's rows, in the arrays that the solvers take."""
    stays_sparse = keeps_sparse and sparse.issparse(X)
    return TrainingProblem(
        objective,
        sparse.csr_array(X, dtype=float) if stays_sparse else np.ascontiguousarray(rows.dense(X)),
        target.for_loss(y),
        with_class_weights(objective, y, weights),
        rows.column_names(X),
    )


def with_class_weights(objective: Objective, y: Array, weights: Array | None) -> Array | None:
    """The rows' weights times those of their classes."""
    if objective.class_weight is None:
        return weights
    if objective.class_weight == "balanced_by_weight" and weights is not None:
        _, classes = np.unique(y, return_inverse=True)
        class_totals = np.bincount(classes, weights)
        return np.asarray(weights * class_totals.mean() / np.maximum(class_totals[classes], 1e-300))
    class_weights = np.asarray(compute_sample_weight(objective.class_weight, y))
    return class_weights if weights is None else class_weights * weights


def parameters_of(fitted: Estimator) -> Array:
    """A recognised linear model's coefficients in the units of X, and then its intercept.

    The shape is (d + 1,), or (classes, d + 1) if the model has several scores.
    """
    scaler, model = split(fitted)
    coef = np.atleast_2d(model.coef_)
    intercepts = np.broadcast_to(model.intercept_, len(coef))
    if scaler is not None and scaler.with_std:
        coef = coef / scaler.scale_
    if scaler is not None and scaler.with_mean:
        intercepts = intercepts - coef @ scaler.mean_
    parameters = np.column_stack([coef, intercepts])
    return parameters if len(parameters) > 1 else parameters[0]


def to_estimator(
    estimator: Estimator, target: Target, X: Features, coef: Array, intercepts: Array
) -> Estimator:
    """The estimator as a fit on X leaves it, if that fit has `coef` (outputs, d) in X's units."""
    fitted = settings.unfitted_copy(estimator)
    scaler, model = split(fitted)
    if scaler is not None:
        X = scaler.fit_transform(rows.copy(X))
        if scaler.with_mean:
            intercepts = intercepts + coef @ scaler.mean_
        if scaler.with_std:
            coef = coef * scaler.scale_
    attributes = READERS[type(model)].fitted_attributes(model, coef, intercepts)
    if target.classes:
        attributes["classes_"] = target.classes[0].copy()
    vars(model).update(vars(settings.as_fitted(model, X, **attributes)))
    return fitted


def _confirm_by_trial(
    estimator: Estimator, objective: Objective, target: Target, is_weighted: bool
) -> Objective | Unsupported:
    """Settings change their meaning between versions, so a tight fit must confirm the objective."""
    X, y, weights = _trial_sample(objective, target, is_weighted)
    tight = _tuned_for_trial(estimator)
    stated = stated_objective(tight, X.shape[1], target.encode(y).shape[1])
    assert isinstance(stated, Objective)
    linear, to_columns = stated.with_explicit_features(X)
    if not solvers_for(linear, is_weighted=is_weighted):
        return Unsupported(
            f"there is no exact solver for this {type(split(estimator).model).__name__} with a "
            "scaler or with weights"
        )
    with warnings.catch_warnings(action="ignore"), seeding.global_seed(0):
        try:
            scores = _scores(settings.fit_in_place(tight, X.copy(), y, weights), stated, X)
        except Exception as error:  # it is someone else's code
            return Unsupported(f"a test fit failed ({one_line(error, 120)})")

    class_weights: list[ClassWeight] = [objective.class_weight]
    if objective.class_weight == "balanced" and is_weighted:
        class_weights.append("balanced_by_weight")  # which of the two depends on the version
    for class_weight in class_weights:
        reading = replace(linear, class_weight=class_weight)
        if _are_exact(scores, training_problem(reading, target, to_columns(X), y, weights)):
            return replace(objective, class_weight=class_weight)
    return Unsupported(
        f"a test fit does not minimise the {objective.loss.name} loss as its settings suggest; "
        "use RERMRegressor or RERMClassifier"
    )


def _are_exact(scores: Array, problem: TrainingProblem) -> bool:
    """Whether these are the scores of the problem's minimiser on its own rows."""
    try:
        solution = solve(problem)
    except NoMinimiserError:
        return False
    exact = problem.X @ solution.coef.T + solution.intercept
    return bool(np.linalg.norm(scores - exact) < _TRIAL_TOLERANCE * np.linalg.norm(exact))


def _trial_sample(
    objective: Objective, target: Target, is_weighted: bool
) -> tuple[Array, Array, Array | None]:
    """A small fixed sample. Its columns differ in mean and spread, so that a scaler matters."""
    class_count = len(target.classes[0]) if target.classes else 0
    n = 20 * max(class_count, 3)
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 3)) * [0.5, 1, 1.5] + [0.5, 0, -0.5]
    y = X @ [1, -0.5, 0.3] + 0.5 + rng.standard_normal(n)
    # The weights follow the target and the columns, so that every use of them shows in the fit.
    weights = rng.uniform(0.5, 1.5, n) * np.exp(np.tanh(y) + X[:, 0]) if is_weighted else None
    if class_count > 2:
        # The classes are equally large, and so noisy that no line separates one from the others.
        ranks = np.argsort(np.argsort(y + 2 * rng.standard_normal(n)))
        y = target.classes[0][ranks * class_count // n]
    elif target.classes:
        y = target.classes[0][np.where(y > 0, 1, 0)]
    elif objective.loss.log_link:
        y = np.exp(y / 2)
    return X, y, weights


def _tuned_for_trial(estimator: Estimator) -> Estimator:
    tight = settings.unfitted_copy(estimator)
    model = split(tight).model
    changes = {"tol": 1e-10, "max_iter": 20_000, "verbose": 0}
    strength = penalty_setting(model)
    if strength.is_positive_number:
        changes[strength.name] = READERS[type(model)].trial_strengths[strength.name]
    vars(model).update({name: value for name, value in changes.items() if name in vars(model)})
    return tight


def _scores(fitted: Estimator, objective: Objective, X: Array) -> Array:
    if objective.loss.has_several_scores:
        scores = np.asarray(fitted.decision_function(X))
        return np.asarray(scores - scores.mean(axis=1, keepdims=True))
    if objective.loss.margin:
        return np.ravel(fitted.decision_function(X))
    predictions = np.ravel(fitted.predict(X))
    return np.log(predictions) if objective.loss.log_link else predictions

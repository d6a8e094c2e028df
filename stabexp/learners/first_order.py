"""Influence functions: how a fit depends on its sample, to first order around the population's fit.

The population is a set of equally likely rows. Nothing here sees a fit on a sample.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stabexp._types import Array, Features
from stabexp.data import rows
from stabexp.learners.arrays import dots, gram
from stabexp.learners.solvers.solution import NoMinimiserError, TrainingProblem
from stabexp.learners.solvers.solve import solve
from stabexp.theory.losses import Loss
from stabexp.theory.objective import Intercept, Objective
from stabexp.theory.user_loss import UserLoss

LANDMARKS = 300  # a kernel's features are cut off at so many directions


class NoForecastError(Exception):
    """Its text is the reason why there is no forecast."""


@dataclass(frozen=True)
class FirstOrder:
    """h_S ≈ h + the mean of `influence` over the rows of S + a term of covariance `noise`."""

    h: Array  # (d,)
    influence: Array  # (rows of the population, d)
    # (rows of the population,): n times each row's leverage in a sample of n, which is the share
    # of a change in its own target that the fit follows. The expansion needs small leverages.
    scaled_leverage: Array
    noise: Array | None = None  # (d, d), from SGD's index stream


def check_smooth(loss: Loss) -> None:
    if not loss.is_smooth:
        remedy = ": smooth it, and give its curvature" if isinstance(loss, UserLoss) else ""
        raise NoForecastError(f"the {loss.name} loss has a kink, and so no Hessian{remedy}")


def check_objective(objective: Objective) -> None:
    """Raise `NoForecastError` if the influence function here would not describe its minimiser."""
    check_smooth(objective.loss)
    if objective.features.has_scaler:
        raise NoForecastError("none is known behind a scaler that is refitted on each sample")
    if objective.loss.log_link:
        raise NoForecastError("none is known for a model with a log link")
    if objective.class_weight is not None:
        raise NoForecastError("class weights change the loss: set class_weight=None")
    if objective.intercept_scaling != 1:
        raise NoForecastError(
            "the intercept is penalised on another scale: set intercept_scaling=1"
        )
    if not objective.lam and not objective.loss.is_quadratic:
        raise NoForecastError(
            "without a penalty a sample may have no minimiser: set alpha or C to one finite "
            "number above 0"
        )


class Minimiser(NamedTuple):
    """The exact minimiser of a mean objective on some rows, as a linear model."""

    h: Array
    objective: Objective  # restated for the features
    # From rows to the features that h multiplies. With an intercept, the last is a constant.
    to_features: Callable[[Features], Array]


def minimise(objective: Objective, X: Features, y: Array, landmarks: int = LANDMARKS) -> Minimiser:
    """Raises `NoForecastError` if no single minimiser can be found."""
    n = X.shape[0]
    landmark_rows = np.linspace(0, n - 1, min(n, landmarks)).astype(int)
    linear, to_columns = objective.with_explicit_features(rows.dense(rows.take(X, landmark_rows)))
    has_free_intercept = linear.intercept is Intercept.FREE

    def to_features(X: Features) -> Array:
        columns = to_columns(rows.dense(X))
        if linear.features.unused_columns:
            is_unused = np.isin(np.arange(columns.shape[1]), linear.features.unused_columns)
            columns = np.where(is_unused, 0.0, columns)
        if has_free_intercept:
            columns = np.column_stack([columns, np.ones(len(columns))])
        return columns

    Z = to_features(X)
    try:
        solution = solve(TrainingProblem(linear, Z[:, :-1] if has_free_intercept else Z, y))
    except NoMinimiserError:
        raise NoForecastError(
            "the population's objective has no minimiser that could be found"
        ) from None
    h = np.append(solution.coef, solution.intercept) if has_free_intercept else solution.coef
    return Minimiser(h, linear, to_features)


def of_minimiser(minimiser: Minimiser, Z: Array, y: Array) -> FirstOrder:
    """The influence function −H⁻¹·gradient of the minimiser on the rows with the features Z."""
    h, linear, _ = minimiser
    slopes, curvatures = linear.loss.derivatives(Z @ h, y)
    responses = Z @ _inverse_hessian(linear, h, gram(Z.T, curvatures / len(y)))
    moves = responses * -slopes[:, None]
    return FirstOrder(h, moves - moves.mean(axis=0), np.abs(curvatures * dots(Z, responses)))


def _inverse_hessian(objective: Objective, h: Array, loss_hessian: Array) -> Array:
    d = len(h)
    if objective.penalty.p != 2:
        # The penalty's inverse curvature is finite where h_j = 0, and holds that coordinate still.
        inverse_curvature = np.diag(objective.penalty.inverse_curvature(h))
        system = np.eye(d) + inverse_curvature @ loss_hessian
        return np.asarray(np.linalg.solve(system, inverse_curvature))
    penalty_curvature = np.full(d, 2 * objective.lam)
    if objective.intercept is Intercept.FREE:
        penalty_curvature[-1] = 0
    hessian = loss_hessian + np.diag(penalty_curvature)
    # The pseudo-inverse passes over unused columns. Scaling first frees its cut-off from the units.
    scale = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1))
    units = np.outer(scale, scale)
    return np.asarray(np.linalg.pinv(hessian / units, 1e-13, hermitian=True) / units)

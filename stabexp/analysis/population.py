"""The influence function of one learner on one distribution, from which forecasts follow."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stabexp._types import Array, Features
from stabexp.data import rows
from stabexp.learners import first_order, sgd_first_order
from stabexp.learners.arrays import dots
from stabexp.learners.first_order import LANDMARKS, FirstOrder, NoForecastError
from stabexp.theory.kernels import Kernel
from stabexp.theory.objective import Objective
from stabexp.theory.sgd import Descent

_NEGLIGIBLE_TRUNCATION = 1e-8  # as a share of the kernel's trace


class Risk(NamedTuple):
    losses: Array  # each row's loss at the population's fit
    gradient: Array
    scaled_gap: float  # n times the mean generalisation gap


@dataclass
class Population:
    """Equally likely rows, and the learner's expansion on them. Several sizes may share it."""

    method: Objective | Descent
    raw_X: Features
    to_features: Callable[[Features], Array]
    X: Array  # in those features
    y: Array
    fit: FirstOrder

    def __post_init__(self) -> None:
        if not np.isfinite(np.square(self.fit.influence).sum()):
            raise NoForecastError("the examples' influence is not finite")

    @property
    def kernel(self) -> Kernel | None:
        return self.method.features.kernel if isinstance(self.method, Objective) else None

    @cached_property
    def _squares_outside(self) -> Array:
        """The squared length of each row's features outside the kernel's directions in X."""
        if self.kernel is None:
            return np.zeros(len(self.y))
        squares = self.kernel.diagonal(rows.dense(self.raw_X))
        return np.asarray(np.maximum(squares - dots(self.X, self.X), 0))

    @cached_property
    def truncated(self) -> Array:
        """The squared length of each row's influence there, where the penalty alone resists it."""
        if self.kernel is None:
            return np.zeros(len(self.y))
        slopes = self.method.loss.slope(self.X @ self.fit.h, self.y)
        return np.asarray(self._squares_outside * (slopes / (2 * self.method.lam)) ** 2)

    @cached_property
    def scaled_leverage(self) -> Array:
        """As in `FirstOrder`, with the part that lies outside the kernel's kept directions."""
        if self.kernel is None:
            return self.fit.scaled_leverage
        curvatures = self.method.loss.curvature(self.X @ self.fit.h, self.y)
        outside = curvatures * self._squares_outside / (2 * self.method.lam)
        return np.asarray(self.fit.scaled_leverage + outside)

    @cached_property
    def coarser(self) -> "Population | None":
        """The same with half of the kernel's directions, or None if none were cut off."""
        is_whole = self._squares_outside.sum() <= _NEGLIGIBLE_TRUNCATION * np.square(self.X).sum()
        if is_whole or not isinstance(self.method, Objective):
            return None
        return of_objective(self.method, self.raw_X, self.y, LANDMARKS // 2)

    def with_lam(self, lam: float) -> "Population":
        """The same rows and features under another weight of the penalty."""
        if lam == self.method.lam or not isinstance(self.method, Objective):
            return self
        objective = replace(self.method, penalty=replace(self.method.penalty, lam=lam))
        return of_objective(objective, self.raw_X, self.y)

    @cached_property
    def influence_covariance(self) -> Array:
        return np.asarray(self.fit.influence.T @ self.fit.influence / len(self.y))

    @cached_property
    def second_moments(self) -> Array:
        return np.asarray(self.X.T @ self.X / len(self.y))

    @cached_property
    def gap_shares(self) -> Array:
        """Each row's part in n times the mean gap: how far its own presence lowers its loss."""
        slopes = self.method.loss.slope(self.X @ self.fit.h, self.y)
        kept = -slopes * dots(self.X, self.fit.influence)
        return np.asarray(kept + 2 * self.method.lam * self.truncated)

    @cached_property
    def risk(self) -> Risk:
        loss = self.method.loss
        scores = self.X @ self.fit.h
        gradient = loss.slope(scores, self.y) @ self.X / len(self.y)
        return Risk(loss.value(scores, self.y), gradient, float(self.gap_shares.mean()))

    @cached_property
    def risk_hessian(self) -> Array:
        curvatures = self.method.loss.curvature(self.X @ self.fit.h, self.y)
        return np.asarray((self.X.T * curvatures) @ self.X / len(self.y))


def of_objective(
    objective: Objective, X: Features, y: Array, landmarks: int = LANDMARKS
) -> Population:
    minimiser = first_order.minimise(objective, X, y, landmarks)
    Z = minimiser.to_features(X)
    fit = first_order.of_minimiser(minimiser, Z, y)
    return Population(objective, X, minimiser.to_features, Z, y, fit)


def of_descent(run: Descent, n: int, X: Features, y: Array) -> Population:
    Z = rows.dense(X)
    return Population(run, X, rows.dense, Z, y, sgd_first_order.of_descent(run, n, Z, y))

"""scikit-learn estimators that minimise (1/n) Σ loss + lam‖h‖², in the paper's terms."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from stabexp._types import Array, Features, Sample
from stabexp.adapters import objectives, settings
from stabexp.adapters.columns import Columns
from stabexp.adapters.fits import Fits
from stabexp.adapters.kernel_machines import kernel_of
from stabexp.adapters.learner import Learner
from stabexp.adapters.linearised import Linearised
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.learners.first_order import NoForecastError, Objective
from stabexp.learners.rerm import Minimiser
from stabexp.learners.solvers.objective import Penalty
from stabexp.theory.losses import get_loss
from stabexp.theory.rerm import no_rerm_bound, rerm_stability
from stabexp.theory.stability import Problem, Stability

# Certifying a loss with a kink takes a dense solve, which wide sparse data could not afford.
_MOST_WORK = 1e9


class Recognised(Learner):
    """An estimator of one of those five types; `unmet` names the settings that void the bounds."""

    takes_weights = False

    def __init__(self, estimator: Any, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        unmet = objectives.unmet(estimator)
        if self.outputs > 1:
            unmet.insert(0, "the bounds cover one score: use two classes, or a single target")
        self.loss, self.unmet = get_loss(objectives.LOSS_OF[type(estimator)]), "; ".join(unmet)
        self.strength = objectives.strength_of(estimator)
        self.has_free_intercept = objectives.FREE_INTERCEPT in unmet
        # A forecast can do with a free intercept.
        self.no_objective = "; ".join(each for each in unmet if each != objectives.FREE_INTERCEPT)
        if not self.no_objective and not self._passes_trial():
            self.unmet = self.no_objective = (
                f"a test fit does not minimise the {self.loss.name} loss with an ℓ2 penalty, as "
                "its settings suggest; use RERMRegressor or RERMClassifier"
            )

    def linearised(self, n: int) -> Linearised:
        if self.no_objective:
            raise NoForecastError(self.no_objective)
        objective = Objective(self.loss, self.strength.lam(n), 2.0, self.has_free_intercept)
        return Linearised(objective, self._has_intercept)

    def _passes_trial(self) -> bool:
        """Settings change their meaning between versions, so a tight fit must confirm them."""
        rng = np.random.default_rng(0)
        X = rng.standard_normal((40, 4)) / 2
        y = X @ [2, -1, 0.5, 0] + 0.5 + rng.standard_normal(40) / 2
        y = np.where(y > 0, 1.0, -1.0) if self.loss.margin else y
        strength = objectives.tune_for_trial(model := self.seeded(0))
        with warnings.catch_warnings(), settings.global_seed(0):
            warnings.simplefilter("ignore")
            try:
                return bool(self._misfit(model.fit(X, y), X, y, strength.lam(len(y))) < 0.005)
            except Exception:
                return False

    def _misfit(self, model: Any, X: Array, y: Array, lam: float) -> float:
        """How far a fit is from the minimiser, relative to its size."""
        h = np.append(model.coef_, model.intercept_)
        return self._distance(model, X, y, lam) / float(np.linalg.norm(h))

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        fit = super().fit(X, y, seed, reseed=reseed)
        fit.errors[0] = self._error(fit.model, X, y)
        return fit

    @property
    def _has_intercept(self) -> bool:
        return bool(getattr(self.estimator, "fit_intercept", False))

    def _feature_bound(self, problem: Problem) -> float | str:
        """B in the space where the estimator is linear, or why there is none."""
        # liblinear penalises its intercept, as the weight of a constant feature.
        return math.hypot(problem.feature_bound, self._has_intercept)

    def stability(self, problem: Problem, seed: int) -> Stability:
        B = self.unmet or self._feature_bound(problem)
        if isinstance(B, str):
            return no_rerm_bound(self.loss, B)
        return rerm_stability(
            self.loss, replace(problem, feature_bound=B), lam=self.strength.lam(problem.n)
        )

    def _error(self, model: Any, X: Features, y: Array) -> float:
        """How far the solver stopped from the minimiser, so its `tol` cannot fake a violation."""
        if self.unmet or y.size != len(y):
            return math.nan
        return self._distance(model, X, self.target.signed(y), self.strength.lam(len(y)))

    def _distance(self, model: Any, X: Features, y: Array, lam: float) -> float:
        Z, h, b = rows.matrix(X), np.ravel(model.coef_), float(np.ravel(model.intercept_)[0])
        if self.loss.max_curvature:
            slopes = self.loss.slope(Z @ h + b, y)
            pull = 0.0 if self.has_free_intercept else 2 * lam * b
            on_intercept = slopes.mean() + pull if self._has_intercept else 0.0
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
        self.free = (
            Columns(population, estimator.fit_intercept, drops_aliased=False) if is_plain else None
        )

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        if self.free:  # with no penalty it is least squares, which may have no single answer
            self.free.check(X)
        return super().fit(X, y, seed, reseed=reseed)


class RecognisedKernelRidge(Recognised):
    holds_kernel = True

    def __init__(self, estimator: Any, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        self.needs_rkhs, self.d = estimator.kernel != "linear", population[0][0].shape[-1]

    def _feature_bound(self, problem: Problem) -> float | str:
        kernel = kernel_of(self.estimator, problem.d)
        return kernel if isinstance(kernel, str) else kernel.feature_bound(problem.feature_bound)

    def _error(self, model: Any, X: Features, y: Array) -> float:
        return math.nan

    def _misfit(self, model: Any, X: Array, y: Array, lam: float) -> float:
        """In the dual: the residuals are nλ times the coefficients, and the kernel is ours."""
        kernel = kernel_of(self.estimator, X.shape[1])
        if isinstance(kernel, str):
            return 0.0  # `stability` gives that as its reason
        scores = kernel(X, X) @ model.dual_coef_
        off = np.append(y - scores - len(y) * lam * model.dual_coef_, scores - model.predict(X))
        return float(np.linalg.norm(off) / np.linalg.norm(y))

    def linearised(self, n: int) -> Linearised:
        kernel = kernel_of(self.estimator, self.d)
        if isinstance(kernel, str):
            raise NoForecastError(kernel)
        return super().linearised(n)._replace(kernel=kernel if self.needs_rkhs else None)

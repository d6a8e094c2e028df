"""An estimator whose objective may be known, measured as its own solver runs.

The objective gives it the paper's bounds, a forecast, and a certificate for its solver's error.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from stabexp._types import Array, Estimator, Features, Sample
from stabexp.adapters.fits import Fits
from stabexp.adapters.learner import Learner
from stabexp.adapters.readers import READERS, SEVERAL_SCORES
from stabexp.adapters.recognition import (
    drops_aliased_columns,
    parameters_of,
    reader_for,
    training_problem,
)
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.errors import Unsupported
from stabexp.learners.columns import Columns
from stabexp.learners.solvers.solve import solve
from stabexp.theory.objective import FeatureMap, Intercept, Objective
from stabexp.theory.rerm import no_rerm_bound, rerm_stability, unmet_assumptions
from stabexp.theory.sgd import Descent
from stabexp.theory.stability import Problem, Stability

# Certifying a loss with a kink takes a dense solve, which wide sparse data could not afford.
_MAX_OPERATIONS = 1e9


class Recognised(Learner):
    """For the estimators in `READERS`, bare or behind a scaler."""

    @classmethod
    def suits(cls, estimator: Estimator, population: list[Sample]) -> bool:
        return reader_for(estimator) is not None

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        fit = super().fit(X, y, seed, reseed=reseed)
        if self._bounded_objective and self.weights is None and y.size == len(y):
            # With this error in hand, a loose `tol` cannot fake a violation of a bound.
            fit.errors[0] = _solver_error(self._bounded_objective, self.target, fit.model, X, y)
        return fit

    def stability(self, problem: Problem, seed: int) -> Stability | None:
        if not self._has_bounds:
            return super().stability(problem, seed)
        loss = READERS[type(self.estimator)].loss
        if self.outputs > 1:
            return no_rerm_bound(loss, Unsupported(SEVERAL_SCORES))
        if isinstance(self.objective, Unsupported):
            return no_rerm_bound(loss, self.objective)
        return rerm_stability(self.objective, problem)

    def training_method(self, n: int) -> Objective | Descent | Unsupported:
        if self.outputs > 1:
            return Unsupported(SEVERAL_SCORES)
        if isinstance(self.objective, Unsupported):
            return self.objective
        if self.objective.penalty.l1:
            return Unsupported("the ℓ1 penalty has a kink, and so no Hessian")
        return self.objective.at_size(n)

    def _find_aliased_columns(self, population: list[Sample]) -> Columns:
        """For a model with no penalty: the population's columns, with a note on aliased ones."""
        X, y = rows.join(population)
        columns = Columns(X, self.estimator.fit_intercept)
        if not len(columns.aliased):
            return columns
        treatment = "The model shares the effect out among them"
        if drops_aliased_columns(self.estimator):
            treatment = "As in R, the earlier ones take its effect and it has no coefficient"
            self.terms_left_out = {columns.names[j] for j in columns.aliased}
        note = (
            "Aliased, as a linear combination of earlier columns: "
            f"{columns.listed(columns.aliased, 20)}. {treatment}."
        )
        if len(y) > columns.rank:  # otherwise there are merely too few rows
            note += (
                " Predictions for rows like these do not depend on that choice, but coefficients "
                "do."
            )
        self.notes = (note,)
        return columns

    @property
    def _has_bounds(self) -> bool:
        """Whether it is held against Proposition 3, if only to say which assumption it misses."""
        reader = READERS.get(type(self.estimator))
        return reader is not None and reader.has_bounds

    @cached_property
    def _bounded_objective(self) -> Objective | None:
        """The objective, if the model has coefficients and meets the bounds' assumptions."""
        if not self._has_bounds or self.outputs > 1 or isinstance(self.objective, Unsupported):
            return None
        if unmet_assumptions(self.objective) or self.objective.features.kernel:
            return None
        return self.objective


class RecognisedKernelRidge(Recognised):
    holds_kernel = True

    def __init__(self, estimator: Estimator, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        self.needs_rkhs = estimator.kernel != "linear"

    @classmethod
    def extra_values(cls, estimator: Estimator, n: int) -> float:
        """The exact path also keeps an inverse, and a batch or a second fit beside the first."""
        return 0.0 if estimator.kernel == "linear" else n * (3.0 * n + 3000)

    def training_method(self, n: int) -> Objective | Descent | Unsupported:
        method = super().training_method(n)
        if isinstance(method, Objective) and not self.needs_rkhs:
            return replace(method, features=FeatureMap())  # a linear kernel's features are x itself
        return method


def _solver_error(
    objective: Objective, target: Target, fitted: Estimator, X: Features, y: Array
) -> float:
    """A bound on the distance from a fit to the minimiser, or NaN if that would cost too much."""
    parameters = parameters_of(fitted)
    coef, intercept = parameters[:-1], parameters[-1]
    has_intercept = objective.intercept is Intercept.PENALISED
    n, d = X.shape

    if objective.loss.is_smooth:
        # The objective is 2λ-strongly convex, so its gradient bounds the distance.
        lam = objective.at_size(n).lam
        matrix = rows.matrix(X)
        slopes = objective.loss.slope(matrix @ coef + intercept, target.signed(y))
        of_coef = matrix.T @ slopes / n + 2 * lam * coef
        of_intercept = slopes.mean() + 2 * lam * intercept if has_intercept else 0.0
        return float(np.linalg.norm(np.append(of_coef, of_intercept))) / (2 * lam)

    if (n + d) * d**2 > _MAX_OPERATIONS:
        return math.nan
    dense = rows.dense(X)
    linear, to_columns = objective.with_explicit_features(dense)
    exact = solve(training_problem(linear, target, to_columns(dense), y, None))
    compared = parameters if has_intercept else coef
    return float(np.linalg.norm(compared - exact.coef)) + exact.euclidean_error

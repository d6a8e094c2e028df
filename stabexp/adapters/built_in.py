"""Our own linear learners, used without scikit-learn's checks on every call."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from stabexp._types import Array, Features, Sample
from stabexp.adapters import settings
from stabexp.adapters.fits import Fits, LinearFits
from stabexp.adapters.learner import Batch, Learner, Paths
from stabexp.adapters.linearised import Linearised
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.data.changes import Changes, Removals, Replacements
from stabexp.errors import InputError, Unsupported
from stabexp.learners.first_order import NoForecastError, Objective
from stabexp.learners.glm import Glm
from stabexp.learners.linear import two_classes
from stabexp.learners.sgd import VALUES_A_STEP
from stabexp.learners.sgd_run import Run
from stabexp.learners.solvers.swaps import Swaps
from stabexp.theory.losses import Logistic, Squared
from stabexp.theory.running import running_bound
from stabexp.theory.sgd import limits_of
from stabexp.theory.stability import Problem


class BuiltIn(Learner):
    batches: tuple[type[Changes], ...] = (Replacements, Removals)
    needs_global_seed, is_exact, densifies = False, True, True

    def __init__(self, estimator: Any, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        self.calibrated, y = estimator._loss().calibrated, population[0][1]
        if not all(rows.is_finite(X) for X, _ in population):
            raise InputError(
                f"{type(estimator).__name__} needs numbers, but X holds text, NaN or infinite "
                "values. Fix them, or use Table(X, y).standardized()."
            )
        if y.ndim > 1:
            raise InputError(
                f"{type(estimator).__name__} takes one target, but y has {y.shape[1]} columns. "
                "Choose one, or use a learner such as sklearn.linear_model.Ridge."
            )
        if target.classes:
            two_classes(target.classes[0])
        if (
            isinstance(loss := estimator._loss(), Squared | Logistic)
            and getattr(estimator, "p", 0) == 2
        ):
            self.own_objective = Glm(loss, 2 * estimator.lam, math.inf, per_weight=True)

    def linearised(self, n: int) -> Linearised:
        given = self.estimator
        return Linearised(Objective(given._loss(), float(given.lam), float(given.p)))

    def for_refits(self, seed: int, y: Array) -> Any:
        estimator = super().for_refits(seed, y)
        if self.target.classes and len(np.unique(y)) < 2:
            estimator.classes = tuple(self.target.classes[0].tolist())
        return estimator

    def neighbour_cost(self, n: int, d: int) -> float:
        loss = self.estimator._loss()
        if isinstance(loss, Squared) and self.estimator.p == 2:
            return 1e-7 * (d + 10)
        return 1e-8 * n * d + (2e-5 if loss.max_curvature else 1e-3)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        estimator = self.estimator  # training leaves it as it is
        if hasattr(estimator, "random_state"):
            estimator = self.seeded(seed, reseed=reseed)
        found = self._train(estimator, np.ascontiguousarray(rows.dense(X)), self.target.signed(y))
        coef, errors = found.coef[None, None], np.array([found.error])

        def dress(coef: Array, _: Array | None, error: float) -> Any:
            labels = {"classes_": self.target.classes[0].copy()} if self.target.classes else {}
            return settings.as_fitted(estimator, X, coef_=coef[0], error_bound_=error, **labels)

        return LinearFits(coef, errors, self.target, None, self.calibrated, found, dress)

    def _train(self, estimator: Any, X: Array, y: Array) -> Any:
        return estimator._train(X, y)

    def _swaps(self, changes: Replacements) -> Swaps:
        (X, y), at = changes.incoming(), changes.at
        return Swaps(
            at, rows.dense(X).reshape(*at.shape, -1), self.target.signed(y).reshape(at.shape)
        )

    def neighbours(self, fit: LinearFits, X: Features, y: Array, changes: Changes) -> Batch:
        if isinstance(changes, Replacements):
            coef, errors = fit.model.replace(self._swaps(changes))
        else:
            coef, errors = fit.model.remove(changes.at)
        fits = replace(fit, coef=coef[:, None], errors=errors, model=None)
        return Batch(fits, np.isfinite(errors))


class BuiltInSGD(BuiltIn):
    batches = (Replacements,)  # a shorter sample has another index stream, so it shares nothing
    cannot_follow, is_minimiser = "", False

    @classmethod
    def more_values(cls, estimator: Any, n: int) -> float:
        return float(VALUES_A_STEP * estimator.epochs * n)

    def neighbour_cost(self, n: int, d: int) -> float:
        return float(1e-9 * self.estimator.epochs * n * (d + 10))

    def _train(self, estimator: Any, X: Array, y: Array) -> Run:
        return Run(X, y, estimator._descent(len(y)), self.snapshots or 1)

    def neighbours(self, fit: LinearFits, X: Features, y: Array, changes: Changes) -> Batch:
        assert isinstance(changes, Replacements)
        run: Run = fit.model
        paths, count = run.paths(self._swaps(changes)), len(changes)

        def fits(coef: Array) -> LinearFits:
            return replace(fit, coef=coef[:, None], errors=np.zeros(len(coef)), model=None)

        batch = Batch(fits(paths[:, -1].copy()), np.ones(count, dtype=bool))
        if not self.snapshots:
            return batch
        first, descent = run.first_visits[changes.at].min(axis=1), run.descent
        along = Paths(
            fits(run.path),
            fits(paths.reshape(-1, len(run.coef))),
            run.ends,
            np.minimum(run.ends * descent.batch, len(descent.stream)) / len(y),
            np.where(first < len(descent.steps), first + 1, np.nan),
        )
        return batch._replace(paths=along)

    def running_bound(self, fit: LinearFits, problem: Problem, at: Array) -> Array | Unsupported:
        run: Run = fit.model
        limits = limits_of(run.descent, problem)
        if limits.reason:
            return Unsupported(limits.reason)
        return running_bound(run.descent, limits, problem.n, at, run.ends)

    def linearised(self, n: int) -> Linearised:
        if self.estimator.random_state is not None:
            raise NoForecastError("it averages over index streams; set random_state=None")
        return Linearised(self.seeded(0)._descent(n))

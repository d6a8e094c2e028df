"""Any estimator as the engine sees it: fit it, ask for its neighbours, ask for its α."""

import copy
import warnings
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from stabexp._types import Array, Features
from stabexp.data import rows
from stabexp.errors import InputError, one_line
from stabexp.learners import least_squares, settings
from stabexp.learners.fits import Fits, LinearFits, ModelFit
from stabexp.learners.known import recognise
from stabexp.learners.linear import two_classes
from stabexp.learners.solvers.swaps import Swaps
from stabexp.learners.task import Task
from stabexp.theory.stability import Problem, Stability


class Learner:
    """An estimator that is only ever refitted. X and y stand for the population."""

    has_fast_path = False
    # For a function of n: its learner at n − 1, which fits the samples that lack a row.
    smaller: "Learner | None" = None

    def __init__(self, estimator: Any, task: Task, X: Features, y: Array) -> None:
        self.estimator, self.task = settings.fresh(estimator), task
        settings.forget_warm_starts(self.estimator)
        self.known = recognise(self.estimator, task, y[0].size)
        self.outputs = task.encode(y[:1]).shape[1]
        self.unpenalised = (
            type(estimator) is Ridge and not np.any(estimator.alpha) and rows.is_finite(X)
        )
        if self.unpenalised:
            self.free = self._free_columns(X)

    def seeded(self, seed: int, *, reseed: bool = False) -> Any:
        """An unfitted copy with its open seeds set; with `reseed`, its fixed ones too."""
        estimator = settings.fresh(self.estimator)
        settings.set_seeds(estimator, seed, fixed_too=reseed)
        return estimator

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        """Fit a fresh copy on copies of the data. The caller seeds the global generators."""
        if self.unpenalised:
            self._check_columns(X)
        model = settings.fitted(self.seeded(seed, reseed=reseed), rows.copy(X), y.copy())
        if not hasattr(model, "predict"):
            raise InputError(
                f"This {type(model).__name__} has no predict method with its present settings. "
                "End a pipeline with a regressor or a classifier, and let a search refit."
            )
        fit = ModelFit(model, self.task, X, y)
        if self.known:
            fit.errors[0] = self.known.error(model, X, y)
        return fit

    def neighbours(
        self, base: Fits, X: Features, y: Array, at: Array, X_new: Features, y_new: Array | None
    ) -> LinearFits | None:
        """The fits with each row `at` replaced (removed if `y_new` is None), if that is fast.

        A fit with an infinite error is left to plain refitting.
        """
        return None

    def tightened(self) -> "Learner":
        """The same learner with every `tol` ten thousand times smaller."""
        other = copy.copy(self)
        other.estimator = settings.fresh(self.estimator)
        for _, own, name in settings.tolerances(other.estimator):
            own[name] *= 1e-4
        other.smaller = self.smaller and self.smaller.tightened()
        return other

    def stability(self, problem: Problem, seed: int) -> Stability | None:
        """What the learner states about itself, if anything."""
        if self.known:
            return self.known.stability(problem)
        if not _states_stability(self.estimator):
            return None
        try:
            stated = self.seeded(seed).stability(problem)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The learner's stability method failed ({one_line(error)}). It is called on an "
                "unfitted copy, with a stabexp.Problem."
            ) from error
        if not isinstance(stated, Stability) or np.asarray(stated.alpha).shape not in (
            (),
            (problem.n,),
        ):
            raise InputError(
                "The learner's stability method must return a stabexp.Stability whose alpha is "
                "one number, or one for each of the n positions."
            )
        return stated

    def _free_columns(self, X: Features) -> Array:
        # A column that is constant in the population only repeats the intercept.
        Z = rows.dense(X)
        return np.flatnonzero(np.ptp(Z, axis=0) if self.estimator.fit_intercept else Z.any(axis=0))

    def _check_columns(self, X: Features) -> None:
        if rows.is_finite(X):
            names = [rows.column_names(X)[j] for j in self.free]
            Z = rows.dense(X)[:, self.free]
            least_squares.check_columns(Z, names, self.estimator.fit_intercept)


def _states_stability(estimator: Any) -> bool:
    """Whether there is a `stability` method that was written for the present `fit`."""
    for kind in type(estimator).__mro__:
        if callable(vars(kind).get("stability")):
            return True
        if "fit" in vars(kind):
            return False
    return False


class BuiltIn(Learner):
    """One of our own linear learners, used without scikit-learn's checks on every call."""

    has_fast_path = True

    def __init__(self, estimator: Any, task: Task, X: Features, y: Array) -> None:
        super().__init__(estimator, task, X, y)
        self.calibrated = estimator._loss().name == "logistic"
        if not rows.is_finite(X):
            raise InputError(
                f"{type(estimator).__name__} needs numbers, but X holds text, NaN or infinite "
                "values. Fix them, or use Table(X, y).standardized()."
            )
        if y.ndim > 1:
            raise InputError(
                f"{type(estimator).__name__} takes one target, but y has {y.shape[1]} columns. "
                "Choose one, or use a learner such as sklearn.linear_model.Ridge."
            )
        if task.classes:
            two_classes(task.classes[0])

    def seeded(self, seed: int, *, reseed: bool = False) -> Any:
        if hasattr(self.estimator, "random_state"):
            return super().seeded(seed, reseed=reseed)
        return self.estimator  # training leaves it as it is

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        estimator = self.seeded(seed, reseed=reseed)
        found = estimator._train(np.ascontiguousarray(rows.dense(X)), self.task.signed(y))
        coef, errors = found.coef[None, None], np.array([found.error])
        return LinearFits(coef, errors, self.task, None, self.calibrated, found)

    def neighbours(
        self, base: Fits, X: Features, y: Array, at: Array, X_new: Features, y_new: Array | None
    ) -> LinearFits | None:
        if y_new is None:
            coef, errors = base.model.remove(at)
        else:
            coef, errors = base.model.replace(Swaps(at, rows.dense(X_new), self.task.signed(y_new)))
        return LinearFits(coef[:, None], errors, self.task, None, self.calibrated)


class LeastSquares(Learner):
    """scikit-learn's `LinearRegression` on dense data, with its neighbours in closed form."""

    has_fast_path = True

    def __init__(self, estimator: Any, task: Task, X: Features, y: Array) -> None:
        super().__init__(estimator, task, X, y)
        self.free = self._free_columns(X)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        model = copy.copy(self.estimator).fit(rows.dense(X).copy(), y.astype(float))
        if model.rank_ != len(self.free):
            self._check_columns(X)
        if model.rank_ < len(self.free):
            warnings.warn(
                "LinearRegression dropped small singular values, so this is not least squares. "
                "Scale the columns or lower tol.",
                RuntimeWarning,
                stacklevel=2,
            )
        coef = np.atleast_2d(model.coef_)[None]
        intercept = np.broadcast_to(model.intercept_, coef.shape[:2])
        return LinearFits(coef, np.full(1, np.nan), self.task, intercept, model=model)

    def neighbours(
        self, base: Fits, X: Features, y: Array, at: Array, X_new: Features, y_new: Array | None
    ) -> LinearFits | None:
        if not isinstance(base, LinearFits) or base.model.rank_ != len(self.free):
            return None
        new = None if y_new is None else rows.dense(X_new)[:, self.free]
        slopes, offsets, trusted = least_squares.changes(
            rows.dense(X)[:, self.free],
            self.task.encode(y),
            self.estimator.fit_intercept,
            at,
            new,
            None if y_new is None else self.task.encode(y_new),
        )
        coef = np.repeat(base.coef, len(at), axis=0)
        coef[..., self.free] += slopes
        errors = np.where(trusted, np.nan, np.inf)
        return LinearFits(coef, errors, self.task, base.intercept + offsets)

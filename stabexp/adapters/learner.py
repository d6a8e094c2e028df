"""Any estimator as the engine sees it: fit it, ask for its neighbours, ask for its α."""

import copy
import inspect
import math
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from stabexp._types import Array, Features, Sample
from stabexp.adapters import settings
from stabexp.adapters.fits import Fits, LinearFits, ModelFit, is_scikit_linear
from stabexp.adapters.linearised import Linearised
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.data.changes import Changes
from stabexp.errors import InputError, Unsupported, one_line
from stabexp.learners.first_order import NoForecastError
from stabexp.learners.glm import Glm
from stabexp.theory.stability import Problem, Stability


class Paths(NamedTuple):
    """A run and its twins at each snapshot. `twins` holds those of one twin after another."""

    own: LinearFits
    twins: LinearFits
    steps: Array
    epochs: Array
    first_visit: Array  # the step that first meets a replaced row; NaN if none does


class Batch(NamedTuple):
    """The fits of many neighbours. Those that are not `solved` are left to plain refitting."""

    fits: LinearFits
    solved: Array
    paths: Paths | None = None
    # A distance whose error is a larger share of it must be solved again, to the given errors.
    tolerance: float = math.inf
    sharper: Callable[[Array, Array], "Batch"] | None = None


class Learner:
    """An estimator that is only ever refitted. A subclass knows more, and says so in its traits."""

    batches: tuple[type[Changes], ...] = ()  # the changes that `neighbours` takes
    needs_global_seed = True
    is_exact: ClassVar[bool] = False  # it has no tolerance, and repeats itself given its seed
    is_minimiser: ClassVar[bool] = True  # if it is exact: its fit minimises something
    takes_weights: ClassVar[bool] = True  # what it knows of a fit holds with weights too
    densifies: ClassVar[bool] = False  # it makes sparse rows dense
    holds_kernel: ClassVar[bool] = False  # it keeps n × n values
    needs_rkhs = False  # its α holds there, and not for coefficients
    notes: tuple[str, ...] = ()  # what a reader must know of how it treats this population
    terms_left_out: Container[str] = ()
    # For a function of n: its learners for the samples that lack so many rows.
    smaller: Mapping[int, "Learner"] = {}
    weights: Array | None = None  # of the rows that it is next fitted on
    own_objective: Glm | None = None  # where it is known without a trial
    snapshots = 0  # how often its training is looked at along the way

    def __init__(self, estimator: Any, target: Target, population: list[Sample]) -> None:
        self.estimator, self.target = settings.fresh(estimator), target
        settings.forget_warm_starts(self.estimator)
        self.outputs = target.encode(population[0][1][:1]).shape[1]
        # For these quick fits, a copy of X and the global seeds would add a fifth to the time.
        self._is_careful = is_scikit_linear(estimator) and hasattr(estimator, "fit_intercept")
        self.needs_global_seed &= not self._is_careful or hasattr(estimator, "cv")

    @classmethod
    def suits(cls, estimator: Any, population: list[Sample]) -> bool:
        """Whether this adapter can take the estimator with these settings, on these rows."""
        return True

    @classmethod
    def more_values(cls, estimator: Any, n: int) -> float:
        """How many numbers a fit holds beyond the sample and any kernel."""
        return 0.0

    def neighbour_cost(self, n: int, d: int) -> float:
        """Rough seconds for one of a batch. It is a formula, so no result rests on a clock."""
        return math.inf

    @property
    def can_vary(self) -> bool:
        """Whether two fits on the same rows might differ, by a seed or otherwise."""
        return not self.is_exact or hasattr(self.estimator, "random_state")

    def without(self, rows_lost: int) -> "Learner":
        return self.smaller[rows_lost].weighted(self.weights) if rows_lost in self.smaller else self

    def as_it_runs(self) -> "Learner":
        """What a user who refits gets, unless they asked for the minimiser."""
        return self

    def weighted(self, weights: Array | None) -> "Learner":
        if weights is self.weights:
            return self
        other = copy.copy(self)
        other.weights = weights
        return other

    def after(self, changes: Changes, j: int) -> "Learner":
        """For the sample after change j. The weights follow their rows."""
        weights = self.weights
        weights = None if weights is None else weights[changes.sources(len(weights), j)]
        return self.without(changes.lost(j)).weighted(weights)

    def seeded(self, seed: int, *, reseed: bool = False) -> Any:
        """An unfitted copy with its open seeds set; with `reseed`, its fixed ones too."""
        estimator = settings.fresh(self.estimator)
        settings.set_seeds(estimator, seed, fixed_too=reseed)
        return estimator

    def for_refits(self, seed: int, y: Array) -> Any:
        """An estimator with which a user can repeat a fit on the targets y."""
        return self.seeded(seed)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        """Fit a fresh copy on copies of the data. The caller seeds the global generators."""
        is_safe = self._is_careful and getattr(self.estimator, "copy_X", True)
        given = X if is_safe else rows.copy(X)
        model = settings.fitted(self.seeded(seed, reseed=reseed), given, y.copy(), self.weights)
        if not hasattr(model, "predict"):
            raise InputError(
                f"This {type(model).__name__} has no predict method with its present settings. "
                "End a pipeline with a regressor or a classifier, and let a search refit."
            )
        return ModelFit(model, self.target, X, y)

    def neighbours(self, fit: LinearFits, X: Features, y: Array, changes: Changes) -> Batch | None:
        """The fits after changes of a kind in `batches`, given the `fit` on (X, y)."""
        raise NotImplementedError

    @property
    def cannot_follow(self) -> str:
        """Why its training cannot be looked at along the way, if it cannot."""
        if hasattr(self.estimator, "partial_fit"):
            return ""
        return (
            f"{type(self.estimator).__name__} has no partial_fit with its present settings, so its "
            "training cannot be followed. Use one that has, or LinearSGDRegressor or "
            "LinearSGDClassifier."
        )

    def passes(self, X: Features, y: Array, seed: int) -> Iterator[Fits]:
        """One model after each of `snapshots` calls of partial_fit. The next call changes it."""
        model, more = self.seeded(seed), {}
        if self.target.classes and "classes" in inspect.signature(model.partial_fit).parameters:
            classes = self.target.classes
            more["classes"] = list(classes) if classes[1:] else classes[0]
        for _ in range(self.snapshots):
            model.partial_fit(rows.copy(X), y.copy(), **more)
            yield ModelFit(model, self.target, X, y)

    def running_bound(self, fit: LinearFits, problem: Problem, at: Array) -> Array | Unsupported:
        """Beside a batch's `paths`: the bound at each change and snapshot, or why there is none."""
        raise NotImplementedError

    def linearised(self, n: int) -> Linearised:
        """What a forecast at this size rests on."""
        raise NoForecastError("stabexp does not know what this learner minimises")

    def tightened(self) -> "Learner":
        """The same learner with every `tol` ten thousand times smaller."""
        other = copy.copy(self)
        other.estimator = settings.fresh(self.estimator)
        for _, own, name in settings.tolerances(other.estimator):
            own[name] *= 1e-4
        other.smaller = {lost: each.tightened() for lost, each in self.smaller.items()}
        return other

    def stability(self, problem: Problem, seed: int) -> Stability | None:
        """What the learner states about itself, if anything."""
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


def _states_stability(estimator: Any) -> bool:
    """Whether there is a `stability` method that was written for the present `fit`."""
    for kind in type(estimator).__mro__:
        if callable(vars(kind).get("stability")):
            return True
        if "fit" in vars(kind):
            return False
    return False

"""Any estimator as the engine sees it: fit it, ask for its neighbours, ask for its α."""

import copy
import math
from collections.abc import Callable, Container, Iterator, Mapping
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from stabexp._types import Array, Estimator, Features, Sample
from stabexp.adapters import seeding, settings
from stabexp.adapters.fits import Fits, LinearFits, ModelFit, is_scikit_linear
from stabexp.adapters.passes import train_in_passes
from stabexp.adapters.recognition import recognise
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.data.changes import Changes, Replacements
from stabexp.errors import InputError, Unsupported, one_line
from stabexp.learners.solvers.edits import RowEdits
from stabexp.theory.objective import Objective
from stabexp.theory.sgd import Descent
from stabexp.theory.stability import Problem, Stability


class Paths(NamedTuple):
    """A training run and its twins on the neighbouring samples, at each snapshot."""

    base: LinearFits
    twins: LinearFits  # all snapshots of the first twin, then those of the second, and so on
    steps: Array
    epochs: Array
    first_visit: Array  # for each twin, the step that first meets a replaced row; NaN if none does


class Batch(NamedTuple):
    """The fits of many neighbours. Those that are not `solved` are left to plain refitting."""

    fits: LinearFits
    solved: Array
    paths: Paths | None = None
    # A distance whose error is a larger share of it than this is not accurate enough.
    tolerance: float = math.inf
    # Given some positions and an error for each, it solves those neighbours again to those errors.
    sharper: Callable[[Array, Array], "Batch | None"] | None = None


class Learner:
    """The adapter of an estimator that is only ever refitted.

    A subclass knows more about its estimators, and says so in the attributes below. The engine
    reads those, and names no estimator itself.
    """

    batches: tuple[type[Changes], ...] = ()  # the kinds of change that `neighbours` takes
    needs_global_seed = True  # NumPy's and Python's generators must be seeded around a fit
    is_exact = False  # it has no tolerance, and repeats itself given its seed
    minimises: ClassVar[bool] = True  # if it is exact: its fit minimises something
    takes_weights: ClassVar[bool] = True  # the adapter's shortcuts hold with weights too
    densifies: ClassVar[bool] = False  # it makes sparse rows dense
    holds_kernel: ClassVar[bool] = False  # it keeps n × n values
    needs_rkhs = False  # its α holds in the kernel's norm, and not for coefficients

    notes: tuple[str, ...] = ()  # what a reader must know of how it treats this population
    terms_left_out: Container[str] = ()  # the names of columns that get no coefficient
    # If the learner is a function of n: its adapters for the samples that lack so many rows.
    smaller: Mapping[int, "Learner"] = {}
    weights: Array | None = None  # of the rows that it is next fitted on
    nearby: LinearFits | None = None  # its fit on almost the same rows, from which it may start
    snapshots = 0  # how many times its training is looked at along the way

    def __init__(self, estimator: Estimator, target: Target, population: list[Sample]) -> None:
        self.estimator = settings.unfitted_copy(estimator)
        settings.forget_warm_starts(self.estimator)
        self.target = target
        X, y = population[0]
        self.n_features = X.shape[-1]
        self.outputs: int = target.encode(y[:1]).shape[1]
        # scikit-learn's linear models leave X and the global generators alone. Their fits are so
        # quick that copying the one and seeding the others would add a fifth to the time.
        self._is_tidy = is_scikit_linear(estimator) and hasattr(estimator, "fit_intercept")
        if self._is_tidy and not hasattr(estimator, "cv"):
            self.needs_global_seed = False

    @classmethod
    def variant_for(cls, estimator: object) -> type["Learner"]:
        """The adapter for an estimator of this adapter's type, if its settings call for another."""
        return cls

    @classmethod
    def suits(cls, estimator: Estimator, population: list[Sample]) -> bool:
        """Whether this adapter can take the estimator with these settings, on these rows."""
        return True

    @classmethod
    def extra_values(cls, estimator: Estimator, n: int) -> float:
        """How many numbers a fit holds beyond the sample and any kernel."""
        return 0.0

    def solver_values(self, n: int) -> float:
        """The peak count of numbers that our own solver holds for n rows and their neighbours."""
        return 0.0

    @cached_property
    def objective(self) -> Objective | Unsupported:
        """What the estimator minimises. It is found on first use, since that takes a test fit."""
        return recognise(
            self.estimator,
            self.target,
            n_features=self.n_features,
            n_outputs=self.outputs,
            is_weighted=self.weights is not None,
        )

    def training_method(self, n: int) -> Objective | Descent | Unsupported:
        """What a forecast at this size follows from: the mean objective, or the run of SGD."""
        return Unsupported("stabexp does not know what this learner minimises")

    def neighbour_cost(self, n: int, d: int) -> float:
        """Rough seconds for one neighbour of a batch, by a formula: no result rests on a clock."""
        return math.inf

    def changes_per_batch(self, changes: Changes) -> int:
        """How many of these changes, which are equal in size, `neighbours` should get at once."""
        return max(len(changes), 1)

    @property
    def can_vary(self) -> bool:
        """Whether two fits on the same rows might differ, by a seed or otherwise."""
        return not self.is_exact or hasattr(self.estimator, "random_state")

    def without(self, rows_lost: int) -> "Learner":
        """The adapter for a sample with so many fewer rows."""
        if rows_lost in self.smaller:
            return self.smaller[rows_lost].weighted(self.weights)
        return self

    def as_it_runs(self) -> "Learner":
        """The adapter that gives what a user's own refit gives, unless they asked for exactness."""
        return self

    def for_search(self) -> "Learner":
        """The adapter with which the search for the worst case fits its samples."""
        return self

    def weighted(self, weights: Array | None) -> "Learner":
        if weights is self.weights:
            return self
        weighted = copy.copy(self)
        weighted.weights = weights
        return weighted

    def near(self, fit: Fits) -> "Learner":
        """The adapter for a neighbour of the sample that gave this fit."""
        if not isinstance(fit, LinearFits):
            return self
        learner = copy.copy(self)
        learner.nearby = fit
        return learner

    def after(self, changes: Changes, j: int) -> "Learner":
        """The adapter for the sample after change j. The weights follow their rows."""
        weights = self.weights
        if weights is not None:
            weights = weights[changes.source_rows(len(weights), j)]
        return self.without(changes.rows_removed(j)).weighted(weights)

    def tightened(self) -> "Learner":
        """The same learner with every `tol` ten thousand times smaller."""
        tight = copy.copy(self)
        tight.estimator = settings.unfitted_copy(self.estimator)
        for _, attributes, name in settings.tolerances(tight.estimator):
            attributes[name] *= 1e-4
        tight.smaller = {lost: learner.tightened() for lost, learner in self.smaller.items()}
        return tight

    def seeded(self, seed: int, *, reseed: bool = False) -> Estimator:
        """An unfitted copy whose unset seeds are set. With `reseed`, its fixed ones change too."""
        estimator = settings.unfitted_copy(self.estimator)
        seeding.set_seeds(estimator, seed, fixed_too=reseed)
        return estimator

    def for_refits(self, seed: int, y: Array) -> Estimator:
        """An estimator with which a user can repeat a fit on the targets y."""
        return self.seeded(seed)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        """Fit a fresh copy on copies of the data. The caller seeds the global generators."""
        leaves_X_alone = self._is_tidy and getattr(self.estimator, "copy_X", True)
        features = X if leaves_X_alone else rows.copy(X)
        model = settings.fit_in_place(
            self.seeded(seed, reseed=reseed), features, y.copy(), self.weights
        )
        if not hasattr(model, "predict"):
            raise InputError(
                f"This {type(model).__name__} has no predict method with its present settings. "
                "End a pipeline with a regressor or a classifier, and let a search refit."
            )
        return ModelFit(model, self.target, X, y)

    def neighbours(self, fit: LinearFits, X: Features, y: Array, changes: Changes) -> Batch | None:
        """The fast path: the fits after changes of a kind in `batches`, given the `fit` on (X, y).

        It returns None if it does not apply to this fit. It must not raise.
        """
        raise NotImplementedError

    @property
    def cannot_snapshot(self) -> Unsupported | None:
        """Why the training cannot be looked at along the way, or None if it can."""
        if hasattr(self.estimator, "partial_fit"):
            return None
        return Unsupported(
            f"{type(self.estimator).__name__} has no partial_fit with its present settings, so its "
            "training cannot be followed. Use one that has, or LinearSGDRegressor or "
            "LinearSGDClassifier."
        )

    def passes(self, X: Features, y: Array, seed: int) -> Iterator[Fits]:
        """The model after each of `snapshots` calls of partial_fit. The next call changes it."""
        open_seeds = seeding.open_seed_names(self.estimator)
        return train_in_passes(self.seeded(seed), self.target, X, y, self.snapshots, open_seeds)

    def running_bound(self, fit: LinearFits, problem: Problem, at: Array) -> Array | Unsupported:
        """For a batch with `paths`: the bound on the distance, for each change and snapshot."""
        raise NotImplementedError

    def stability(self, problem: Problem, seed: int) -> Stability | None:
        """What the learner states about its own stability, if anything."""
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
        allowed_shapes = ((), (problem.n,))
        if (
            not isinstance(stated, Stability)
            or np.asarray(stated.alpha).shape not in allowed_shapes
        ):
            raise InputError(
                "The learner's stability method must return a stabexp.Stability whose alpha is "
                "one number, or one for each of the n positions."
            )
        return stated


def row_edits(changes: Replacements, target: Target) -> RowEdits:
    """The replacements as dense arrays, with their targets as a loss takes them."""
    X_new, y_new = changes.incoming()
    shape = changes.at.shape
    return RowEdits(
        changes.at, rows.dense(X_new).reshape(*shape, -1), target.for_loss(y_new).reshape(shape)
    )


def _states_stability(estimator: Estimator) -> bool:
    """Whether there is a `stability` method that was written for the present `fit`."""
    for kind in type(estimator).__mro__:
        if callable(vars(kind).get("stability")):
            return True
        if "fit" in vars(kind):
            return False
    return False

"""From what the user passed as a learner to the adapter that suits it."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, Literal, NamedTuple, TypeAlias, TypeGuard

import numpy as np
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.utils import get_tags

from stabexp._types import Array, Estimator, Features, LearnerLike, Sample
from stabexp.adapters import ols, presets, seeding, settings
from stabexp.adapters.boosters import Booster, boosters_in
from stabexp.adapters.built_in import BuiltInLogit, BuiltInRERM, BuiltInSGD
from stabexp.adapters.estimator_checks import check_estimator
from stabexp.adapters.exactness import with_exactness
from stabexp.adapters.learner import Learner
from stabexp.adapters.least_squares import LeastSquares, MinimumNormLeastSquares, ScikitLeastSquares
from stabexp.adapters.minimised import Exact
from stabexp.adapters.recognised import Recognised, RecognisedKernelRidge
from stabexp.adapters.target import Target
from stabexp.adapters.weights import weight_keyword
from stabexp.data import rows
from stabexp.data.table import looks_like_classes
from stabexp.errors import InputError, RunError, one_line
from stabexp.learners.linear import LinearModel
from stabexp.learners.logit import Logit
from stabexp.learners.rerm import RERMClassifier, RERMRegressor
from stabexp.learners.sgd import LinearSGDClassifier, LinearSGDRegressor

Role: TypeAlias = Literal["classifier", "regressor"]


class _GaussianProcess(Learner):
    holds_kernel = True


# Exact types only: a subclass may fit in another way, which a shortcut would not follow. An
# estimator that is not listed here, or that its adapter does not suit, gets a general adapter.
ADAPTERS: dict[type, type[Learner]] = {
    RERMRegressor: BuiltInRERM,
    RERMClassifier: BuiltInRERM,
    LinearSGDRegressor: BuiltInSGD,
    LinearSGDClassifier: BuiltInSGD,
    Logit: BuiltInLogit,
    LinearRegression: ScikitLeastSquares,
    ols.LinearRegression: LeastSquares,
    Ridge: MinimumNormLeastSquares,
    KernelRidge: RecognisedKernelRidge,
    GaussianProcessRegressor: _GaussianProcess,
    GaussianProcessClassifier: _GaussianProcess,
}


class Estimators(NamedTuple):
    """A learner's estimator for a sample, and those for the sample's smaller neighbours.

    `smaller` maps a number of removed rows to an estimator. Only a function of n has any.
    """

    whole: Estimator
    smaller: Mapping[int, Estimator] = {}


def estimators_for(
    learner: LearnerLike, n: int, rows_lost: Iterable[int] = (), *, data: object = None
) -> Estimators:
    """The checked estimators for a sample of n rows, whose neighbours may lack so many of them.

    `data` is the targets or the data source, from which a preset chooses its loss.
    """
    if isinstance(learner, str):
        learner = presets.preset(learner, has_classes=presets.has_classes(data))
    whole = estimator_for(learner, n)
    if not is_function_of_n(learner):
        return Estimators(whole)
    return Estimators(whole, {k: estimator_for(learner, n - k) for k in sorted(rows_lost) if k})


def at_sizes(
    learners: LearnerLike | Mapping[str, LearnerLike],
    sizes: list[int],
    rows_lost: int,
    data: object = None,
) -> dict[str, dict[int, Estimators]]:
    """One learner or a dict of them, as the estimators for each name and each size."""

    def by_size(learner: LearnerLike) -> dict[int, Estimators]:
        return {n: estimators_for(learner, n, [rows_lost], data=data) for n in sizes}

    if not isinstance(learners, Mapping):
        estimators = by_size(learners)
        return {name_of(estimators[sizes[0]].whole): estimators}
    named = {str(name): learner for name, learner in learners.items()}
    if not learners or len(named) < len(learners) or "" in named:
        raise InputError("learners must hold at least one learner, each under a name of its own.")
    return {name: by_size(learner) for name, learner in named.items()}


def name_of(estimator: object) -> str:
    return type(estimator).__name__


def is_function_of_n(learner: object) -> TypeGuard[Callable[[int], Any]]:
    return callable(learner) and not isinstance(learner, type) and not hasattr(learner, "fit")


def estimator_for(learner: LearnerLike, n: int) -> Estimator:
    """A checked estimator, from an estimator, a class or a function of n."""
    estimator = _instantiate(learner, n)
    check_estimator(estimator)
    return estimator


def declared_role(estimator: Estimator) -> Role | None:
    """Whether the estimator is a classifier or a regressor, if its tags or methods say so."""
    role = getattr(estimator, "_estimator_type", None)
    with contextlib.suppress(AttributeError):  # a plain object has no tags
        role = get_tags(estimator).estimator_type or role
    if role == "regressor":
        return "regressor"
    has_class_scores = hasattr(estimator, "predict_proba") or hasattr(
        estimator, "decision_function"
    )
    return "classifier" if role == "classifier" or has_class_scores else None


def values_held(estimator: Estimator, n: int, d: int, points: int, is_sparse: bool) -> float:
    """The peak memory of a fit, in numbers: copies of the sample, the points, and any kernel."""
    adapted_parts: list[tuple[type[Learner], Any]] = [
        (adapter.variant_for(part), part)
        for _, part in settings.parts(estimator)
        for estimator_type, adapter in ADAPTERS.items()
        if isinstance(part, estimator_type)
    ]
    stays_sparse = is_sparse and not any(adapter.densifies for adapter, _ in adapted_parts)
    width = min(d, 100) if stays_sparse else d
    values = (3 * n + 2 * points) * (width + 4.0)
    if any(adapter.holds_kernel for adapter, _ in adapted_parts):
        values += 2.0 * n * (n + points)  # a second fit or a temporary copy doubles each matrix
    return values + sum(adapter.extra_values(part, n) for adapter, part in adapted_parts)


def adapt(
    estimators: Estimators,
    population: list[Sample],
    classes: Array | None = None,
    exact: Exact = None,
    weights: Array | None = None,
) -> Learner:
    """The adapter for these estimators. The samples in `population` hold the rows it may meet."""

    def adapter_for(estimator: Estimator) -> Learner:
        as_it_runs = _adapt(estimator, population, classes, weights)
        return with_exactness(as_it_runs, population, exact)

    learner = adapter_for(estimators.whole)
    learner.smaller = {k: adapter_for(estimator) for k, estimator in estimators.smaller.items()}
    return learner


def _instantiate(learner: LearnerLike, n: int) -> Estimator:
    if is_function_of_n(learner) and hasattr(learner, "named_parameters"):
        raise InputError(
            "A PyTorch module does not say how it is trained. Wrap it in a class with fit and "
            "predict, as docs/training.md shows."
        )
    made: Any = learner  # a function of n may itself return a class
    try:
        if is_function_of_n(made):
            made = made(n)
        if isinstance(made, type):
            made = made()
    except Exception as error:
        how = "without arguments" if isinstance(made, type) else f"with n={n}"
        raise InputError(
            f"Calling {getattr(made, '__name__', made)} {how} failed ({one_line(error)}). "
            "Pass a ready estimator, or a function from n to one."
        ) from error
    estimator: Estimator = made
    return estimator


def _adapt(
    estimator: Estimator, population: list[Sample], classes: Array | None, weights: Array | None
) -> Learner:
    """The adapter that measures the estimator as its own solver runs."""
    target = _target(estimator, population, classes)
    if weights is not None and not weight_keyword(estimator):
        raise InputError(
            f"The fit of this {name_of(estimator)} takes no sample_weight. Leave the weights out, "
            "or use a learner such as scikit-learn's Ridge or LogisticRegression."
        )
    general_adapter = _general_adapter(estimator, population)
    adapter = ADAPTERS.get(type(estimator), general_adapter).variant_for(estimator)
    try:
        if not adapter.suits(estimator, population):
            adapter = general_adapter
        learner = adapter(estimator, target, population)
    except (InputError, RunError):
        raise
    except Exception as error:
        raise InputError(
            f"{name_of(estimator)} cannot be copied ({one_line(error)}). Each fit needs a fresh "
            "copy: create files, locks and sessions in fit, not in __init__."
        ) from error
    if weights is not None and not adapter.takes_weights:
        unweighted = learner
        learner = general_adapter(estimator, target, population)
        learner.notes = unweighted.notes
        learner.terms_left_out = unweighted.terms_left_out
    return learner.weighted(weights)


def _general_adapter(estimator: Estimator, population: list[Sample]) -> type[Learner]:
    if Recognised.suits(estimator, population):
        return Recognised
    return Booster if boosters_in(estimator) else Learner


def _target(estimator: Estimator, population: list[Sample], classes: Array | None) -> Target:
    y = reduce(rows.stack, (y for _, y in population))
    role = declared_role(estimator) or _observed_role(estimator, *rows.join(population))
    if role == "regressor":
        return Target.regression(y)
    if classes is None and isinstance(estimator, LinearModel):
        classes = getattr(estimator, "classes", None)
    return Target.classification(y, classes)


def _observed_role(estimator: Estimator, X: Features, y: Array) -> Role:
    """A plain object is a classifier if the targets look like classes and it predicts those."""
    if y.dtype.kind not in "iufb":
        return "classifier"
    if not looks_like_classes(y):
        return "regressor"
    picked = np.random.default_rng(0).permutation(len(y))[:200]
    # Warnings and errors show in the real fits, where they are reported.
    with (
        warnings.catch_warnings(action="ignore"),
        seeding.global_seed(0),
        contextlib.suppress(Exception),
    ):
        model = settings.fit_in_place(
            settings.unfitted_copy(estimator), rows.take(X, picked), y[picked]
        )
        if np.isin(model.predict(rows.take(X, picked)), y).all() and len(np.unique(y)) > 1:
            return "classifier"
    return "regressor"

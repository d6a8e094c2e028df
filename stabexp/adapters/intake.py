"""From what the user passed as a learner to the adapter that suits it."""

import contextlib
import warnings
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.svm import LinearSVC, LinearSVR
from sklearn.utils import get_tags

from stabexp._types import Array, Features, Sample
from stabexp.adapters import ols, settings
from stabexp.adapters.boosters import Booster, boosters_in
from stabexp.adapters.built_in import BuiltIn, BuiltInSGD
from stabexp.adapters.learner import Learner
from stabexp.adapters.least_squares import LeastSquares, ScikitLeastSquares
from stabexp.adapters.minimised import Exact, as_asked
from stabexp.adapters.recognised import Recognised, RecognisedKernelRidge, RecognisedRidge
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.data.table import looks_like_classes
from stabexp.errors import InputError, RunError, one_line
from stabexp.learners.linear import LinearModel
from stabexp.learners.rerm import RERMClassifier, RERMRegressor
from stabexp.learners.sgd import LinearSGDClassifier, LinearSGDRegressor


class _GaussianProcess(Learner):
    holds_kernel = True


# Exact types only: a subclass may fit in another way, which a shortcut would not follow.
ADAPTERS: dict[type, type[Learner]] = {
    RERMRegressor: BuiltIn,
    RERMClassifier: BuiltIn,
    LinearSGDRegressor: BuiltInSGD,
    LinearSGDClassifier: BuiltInSGD,
    LinearRegression: ScikitLeastSquares,
    ols.LinearRegression: LeastSquares,
    Ridge: RecognisedRidge,
    KernelRidge: RecognisedKernelRidge,
    LogisticRegression: Recognised,
    LinearSVC: Recognised,
    LinearSVR: Recognised,
    GaussianProcessRegressor: _GaussianProcess,
    GaussianProcessClassifier: _GaussianProcess,
}


class Estimators(NamedTuple):
    """For a sample, and, from a function of n, for its neighbours that lack so many rows."""

    whole: Any
    smaller: Mapping[int, Any] = {}


def estimators_for(learner: Any, n: int, losses: Iterable[int] = ()) -> Estimators:
    differing = sorted(filter(None, losses)) if is_function_of_n(learner) else []
    return Estimators(
        estimator_for(learner, n), {k: estimator_for(learner, n - k) for k in differing}
    )


def at_sizes(learners: Any, sizes: list[int], rows_lost: int) -> dict[str, dict[int, Estimators]]:
    """One learner or a dict of them, as the estimators for each name and each size."""

    def by_size(learner: Any) -> dict[int, Estimators]:
        return {n: estimators_for(learner, n, [rows_lost]) for n in sizes}

    if not isinstance(learners, Mapping):
        only = by_size(learners)
        return {name_of(only[sizes[0]].whole): only}
    named = {str(name): learner for name, learner in learners.items()}
    if not learners or len(named) < len(learners) or "" in named:
        raise InputError("learners must hold at least one learner, each under a name of its own.")
    return {name: by_size(learner) for name, learner in named.items()}


def name_of(estimator: Any) -> str:
    return type(estimator).__name__


def is_function_of_n(learner: Any) -> bool:
    return callable(learner) and not isinstance(learner, type) and not hasattr(learner, "fit")


def estimator_for(learner: Any, n: int) -> Any:
    """A checked estimator, from an estimator, a class or a function of n."""
    estimator = learner
    if is_function_of_n(learner) and hasattr(learner, "named_parameters"):
        raise InputError(
            "A PyTorch module does not say how it is trained. Wrap it in a class with fit and "
            "predict, as docs/training.md shows."
        )
    try:
        if is_function_of_n(learner):
            estimator = learner(n)
        if isinstance(estimator, type):
            estimator = estimator()
    except Exception as error:
        how = "without arguments" if isinstance(estimator, type) else f"with n={n}"
        called = getattr(estimator, "__name__", estimator)
        raise InputError(
            f"Calling {called} {how} failed ({one_line(error)}). "
            "Pass a ready estimator, or a function from n to one."
        ) from error
    # A stack of estimators shows its predict only once fitted, so the class counts too.
    predicts = hasattr(estimator, "predict") or hasattr(type(estimator), "predict")
    if not hasattr(estimator, "fit") or not predicts:
        raise InputError(
            f"A learner needs the methods fit and predict, which this {name_of(estimator)} lacks. "
            "Pass an estimator, or a function from n to one."
        )
    for _, part in settings.parts(estimator):
        _check_part(part)
    _check_tags(estimator)
    return estimator


def _check_tags(estimator: Any) -> None:
    try:
        tags = get_tags(estimator)
    except AttributeError:  # a plain object has none
        return
    if tags.estimator_type in ("clusterer", "density_estimator", "outlier_detector"):
        raise InputError(
            f"{name_of(estimator)} is unsupervised: what it predicts is not the target, and its "
            "labels need not match between fits. Use a regressor or a classifier."
        )
    if tags.input_tags.pairwise:
        raise InputError(
            "With a precomputed kernel or metric an example is a column of X as well as a row, "
            "so it cannot be replaced. Pass the features, and the kernel or metric as a function."
        )


def _check_part(part: Any) -> None:
    if isinstance(part, FrozenEstimator) and hasattr(part, "predict"):  # fixed features are fine
        raise InputError(
            "A FrozenEstimator ignores its training data, so every distance would be 0. "
            "Pass the estimator inside it."
        )
    if isinstance(part, LinearModel):
        part._loss()
    elif hasattr(part, "_parameter_constraints") and type(part).__module__.startswith("sklearn."):
        try:
            part._validate_params()
        except ValueError as error:
            raise InputError(str(error)) from None


def declared_role(estimator: Any) -> str | None:
    """ "classifier" or "regressor" if the estimator says so."""
    role = getattr(estimator, "_estimator_type", None)
    with contextlib.suppress(AttributeError):  # a plain object has no tags
        role = get_tags(estimator).estimator_type or role
    if role in ("classifier", "regressor"):
        return str(role)
    scores = any(hasattr(estimator, name) for name in ("predict_proba", "decision_function"))
    return "classifier" if scores else None


def values_held(estimator: Any, n: int, d: int, points: int, is_sparse: bool) -> float:
    """A fit's peak, in numbers: a few copies of the sample, the fixed points, and any kernel."""
    parts = [part for _, part in settings.parts(estimator)]
    known = [(kind, p) for of, kind in ADAPTERS.items() for p in parts if isinstance(p, of)]
    width = min(d, 100) if is_sparse and not any(kind.densifies for kind, _ in known) else d
    kernel = n * (2.0 * n + points) if any(kind.holds_kernel for kind, _ in known) else 0
    more = sum(kind.more_values(part, n) for kind, part in known)
    return (3 * n + 2 * points) * (width + 4.0) + kernel + more


def adapt(
    estimators: Estimators,
    population: list[Sample],
    classes: Any = None,
    exact: Exact = None,
    weights: Array | None = None,
) -> Learner:
    """Wrap them for the rows, in one block or several, that stand for the population."""
    learner, *smaller = (
        as_asked(_adapt(each, population, classes, weights), population, exact)
        for each in (estimators.whole, *estimators.smaller.values())
    )
    learner.smaller = dict(zip(estimators.smaller, smaller, strict=True))
    return learner


def _adapt(
    estimator: Any, population: list[Sample], classes: Any, weights: Array | None
) -> Learner:
    y = reduce(rows.stack, (y for _, y in population))
    role = declared_role(estimator) or _observed_role(estimator, *rows.join(population))
    if classes is None and isinstance(estimator, LinearModel):
        classes = getattr(estimator, "classes", None)
    target = Target.classification(y, classes) if role == "classifier" else Target.regression(y)
    if weights is not None and not settings.weight_keyword(estimator):
        raise InputError(
            f"The fit of this {name_of(estimator)} takes no sample_weight. Leave the weights out, "
            "or use a learner such as scikit-learn's Ridge or LogisticRegression."
        )
    kind = ADAPTERS.get(type(estimator), Booster if boosters_in(estimator) else Learner)
    try:
        suits = kind.suits(estimator, population)
        learner = (kind if suits else Learner)(estimator, target, population)
    except (InputError, RunError):
        raise
    except Exception as error:
        raise InputError(
            f"{name_of(estimator)} cannot be copied ({one_line(error)}). Each fit needs a fresh "
            "copy: create files, locks and sessions in fit, not in __init__."
        ) from error
    if weights is not None and not kind.takes_weights:
        known, learner = learner, Learner(estimator, target, population)
        learner.notes, learner.terms_left_out = known.notes, known.terms_left_out
    return learner.weighted(weights)


def _observed_role(estimator: Any, X: Features, y: Array) -> str:
    """A plain object is a classifier if the targets look like classes and it predicts those."""
    if y.dtype.kind not in "iufb":
        return "classifier"
    if not looks_like_classes(y):
        return "regressor"
    some = np.random.default_rng(0).permutation(len(y))[:200]
    with warnings.catch_warnings(), settings.global_seed(0), contextlib.suppress(Exception):
        warnings.simplefilter("ignore")  # faults show in the real fits, where they are reported
        model = settings.fitted(settings.fresh(estimator), rows.take(X, some), y[some])
        if np.isin(model.predict(rows.take(X, some)), y).all() and len(np.unique(y)) > 1:
            return "classifier"
    return "regressor"

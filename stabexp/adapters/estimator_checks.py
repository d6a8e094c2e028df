"""The estimators that cannot be measured, refused with a reason before anything is fitted."""

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from stabexp._types import Estimator
from stabexp.adapters import settings
from stabexp.errors import InputError
from stabexp.learners.linear import LinearModel


def check_estimator(estimator: Estimator) -> None:
    _check_library(estimator)
    # A stack of estimators shows its predict only once fitted, so the class counts too.
    predicts = hasattr(estimator, "predict") or hasattr(type(estimator), "predict")
    if not hasattr(estimator, "fit") or not predicts:
        raise InputError(
            f"A learner needs the methods fit and predict, which this {type(estimator).__name__} "
            "lacks. Pass an estimator, or a function from n to one."
        )
    for _, part in settings.parts(estimator):
        _check_part(part)
    _check_tags(estimator)


def _check_library(estimator: Estimator) -> None:
    """statsmodels has the names fit and predict, but they take other arguments."""
    if isinstance(estimator, Pipeline) and estimator.steps:
        _, estimator = estimator.steps[-1]
    origin = getattr(estimator, "fit", type(estimator))  # a subclass may have a fit of its own
    if str(getattr(origin, "__module__", "")).startswith("statsmodels."):
        raise InputError(
            f"This {type(estimator).__name__} of statsmodels is bound to its data, so it cannot be "
            "fitted on other rows. For OLS or WLS pass 'ols' or LinearRegression(), for Logit "
            "'logit', and for Poisson scikit-learn's PoissonRegressor(alpha=0). For any other, "
            "pass an object whose fit(X, y) builds and fits the model, and whose predict(X) calls "
            "the result's."
        )


def _check_tags(estimator: Estimator) -> None:
    try:
        tags = get_tags(estimator)
    except AttributeError:  # a plain object has none
        return
    if tags.estimator_type in ("clusterer", "density_estimator", "outlier_detector"):
        raise InputError(
            f"{type(estimator).__name__} is unsupervised: what it predicts is not the target, "
            "and its labels need not match between fits. Use a regressor or a classifier."
        )
    if tags.input_tags.pairwise:
        raise InputError(
            "With a precomputed kernel or metric an example is a column of X as well as a row, "
            "so it cannot be replaced. Pass the features, and the kernel or metric as a function."
        )


def _check_part(part: Estimator) -> None:
    """Check the settings of one estimator inside the learner, before anything is fitted."""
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

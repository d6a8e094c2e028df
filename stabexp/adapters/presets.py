"""The learners that have a name of their own, on the command line and in Python."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from stabexp._types import Array, Estimator
from stabexp.adapters import ols
from stabexp.data import rows
from stabexp.data.table import Table, looks_like_classes
from stabexp.errors import check_choice
from stabexp.learners.logit import Logit
from stabexp.learners.rerm import RERMClassifier, RERMRegressor
from stabexp.learners.sgd import LinearSGDClassifier, LinearSGDRegressor
from stabexp.theory.losses import LOSSES


class _Family(NamedTuple):
    regressor: Callable[..., Estimator]
    classifier: Callable[..., Estimator]


class _Preset(NamedTuple):
    """One of the paper's learners. Its loss decides between the regressor and the classifier."""

    family: _Family
    loss_for_numbers: str
    loss_for_classes: str
    settings: Mapping[str, object]


_RERM = _Family(RERMRegressor, RERMClassifier)
_SGD = _Family(LinearSGDRegressor, LinearSGDClassifier)
_OF_THE_PAPER = {
    "ridge": _Preset(_RERM, "squared", "squared", {}),
    "logistic": _Preset(_RERM, "logistic", "logistic", {}),
    "lp": _Preset(_RERM, "squared", "logistic", {"p": 1.5}),
    "svm": _Preset(_RERM, "hinge", "hinge", {}),
    "sgd-convex": _Preset(_SGD, "huber", "logistic", {}),
    "sgd-strongly-convex": _Preset(_SGD, "huber", "logistic", {"lam": 0.05, "radius": 10.0}),
    "sgd-nonconvex": _Preset(_SGD, "sigmoid", "sigmoid", {"schedule": "inverse", "step": 4.0}),
}
_UNPENALISED: dict[str, Callable[[], Estimator]] = {"ols": ols.LinearRegression, "logit": Logit}

NAMES = (*_OF_THE_PAPER, *_UNPENALISED)


def holds_classes(y: Array) -> bool:
    """Whether the target is text, or one column of two numbers that look like labels."""
    if not rows.is_numeric(y):
        return True
    return y.ndim == 1 and len(np.unique(y)) == 2 and looks_like_classes(y)


def has_classes(data: object) -> bool | None:
    """The same for an array of targets or a data source, and None if there is no data."""
    if isinstance(data, np.ndarray):
        return holds_classes(data)
    if isinstance(data, Table):
        return holds_classes(data.y)
    if not hasattr(data, "sample"):
        return None
    _, y = data.sample(100, np.random.default_rng(0))
    return holds_classes(np.asarray(y))


def preset(name: str, *, has_classes: bool | None, loss: object = None) -> Estimator:
    """The estimator of that name. `has_classes` is None where there is no target to suit."""
    check_choice("learner", name, NAMES)
    if name in _UNPENALISED:
        return _UNPENALISED[name]()
    chosen = _OF_THE_PAPER[name]
    if loss is None:
        classifies = chosen.family is _SGD if has_classes is None else has_classes
        loss = chosen.loss_for_classes if classifies else chosen.loss_for_numbers
    loss_name = check_choice("loss", loss, LOSSES)
    is_classifier = LOSSES[loss_name].margin
    estimator_type = chosen.family.classifier if is_classifier else chosen.family.regressor
    return estimator_type(loss=loss_name, **chosen.settings)

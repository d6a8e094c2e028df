"""Copy, fit and inspect someone else's estimator.

An estimator may hold others, as a pipeline or a search does. These are its parts, and the functions
here find a setting such as `random_state` or `tol` in any of them.
"""

import contextlib
import copy
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from stabexp._types import Array, Estimator, Features
from stabexp.adapters.weights import weight_keyword
from stabexp.errors import InputError

T = TypeVar("T")

# An estimator, a transformer or a cross-validation splitter. They have no method in common.
Part: TypeAlias = Any

_PART_METHODS = ("fit", "get_params", "get_n_splits")  # a part has at least one of them
_MOST_NESTING = 20  # also ends the search in an object that refers to itself

_LONGEST_DESCRIPTION = 500


class Setting(NamedTuple):
    """A setting of some part. Assigning to `holder[name]` changes it in the part itself."""

    full_name: str  # in scikit-learn's `step__setting` notation
    holder: dict[str, Any]  # the attributes of the part
    name: str

    @property
    def value(self) -> Any:
        return self.holder[self.name]


# Copying and fitting.


def unfitted_copy(estimator: T) -> T:
    """An unfitted copy that shares nothing with `estimator`, so a warm start has no effect."""
    if hasattr(estimator, "get_params"):
        # clone refuses an __init__ that alters its arguments; then a deep copy must do.
        with contextlib.suppress(RuntimeError, TypeError, AttributeError):
            cloned: T = clone(estimator)
            if cloned is not estimator:
                return cloned
    return copy.deepcopy(estimator)


def fit_in_place(
    estimator: Estimator, X: Features, y: Array, weights: Array | None = None
) -> Estimator:
    """Fit the estimator in place, and return the fitted model.

    Its `fit` may return the estimator itself, nothing or a new object.
    """
    keywords = {}
    if weights is not None:
        keywords[weight_keyword(estimator)] = weights.copy()
    try:
        returned: Estimator = estimator.fit(X, y, **keywords)
    except UnsetMetadataPassedError as error:
        # scikit-learn's message ends with the call to make, so it is given whole.
        raise InputError(
            f"Metadata routing is on, so each part must say whether it takes the weights: {error}"
        ) from None
    return returned if hasattr(returned, "predict") else estimator


def as_fitted(estimator: T, X: Features, **attributes: object) -> T:
    """A shallow copy that looks fitted on X, with these fitted `attributes`, such as `coef_`.

    It also gets the number and the names of the features, as scikit-learn records them.
    """
    model = copy.copy(estimator)
    vars(model).update(attributes, n_features_in_=X.shape[1])
    columns = getattr(X, "columns", None)
    if columns is not None and all(isinstance(name, str) for name in columns):
        vars(model)["feature_names_in_"] = np.asarray(columns, dtype=object)
    return model


def forget_warm_starts(estimator: Estimator) -> None:
    """Drop what a deep copy kept of an earlier fit, where the next fit would start from it."""
    for _, part in parts(estimator):
        if vars(part).get("warm_start") and hasattr(part, "get_params"):
            part.__dict__ = dict(vars(unfitted_copy(part)))


# Finding the parts and their settings.


def parts(value: object, path: str = "", depth: int = 0) -> Iterator[tuple[str, Part]]:
    """The estimator, and each estimator or splitter in its steps, grids and other attributes.

    Each comes after its path, such as "ridge__", which is the prefix of its settings' full names.
    """
    if depth > _MOST_NESTING:
        return
    if isinstance(value, dict):
        children = [(f"{path}{key}__", item) for key, item in value.items()]
    elif isinstance(value, tuple) and len(value) > 1 and isinstance(value[0], str):
        step_name, step = value[:2]
        children = [(f"{path.removesuffix('steps__')}{step_name}__", step)]
    elif isinstance(value, list | tuple):
        children = [(path, item) for item in value]
    elif _is_part(value):
        yield path, value
        if isinstance(value, FrozenEstimator):  # a clone shares its content with the user's object
            return
        children = [(f"{path}{key}__", item) for key, item in vars(value).items()]
    else:
        return
    for child_path, child in children:
        if not isinstance(child, str | int | float | None):
            yield from parts(child, child_path, depth + 1)


def _is_part(value: object) -> bool:
    is_instance = hasattr(value, "__dict__") and not isinstance(value, type)
    return is_instance and any(hasattr(type(value), method) for method in _PART_METHODS)


def settings_named(estimator: Estimator, *names: str) -> list[Setting]:
    """The settings with one of these names, in all the parts of the estimator."""
    matches = []
    for path, part in parts(estimator):
        attributes = part.__dict__
        for name in names:
            if name in attributes:
                matches.append(Setting(path + name, attributes, name))
    return matches


# How the solver stops.


def is_swallowed_interrupt(warning: Warning | str) -> bool:
    """Whether a warning says that a fit caught Ctrl-C.

    scikit-learn's networks then return half-trained, and this warning is the only sign of it.
    """
    return "interrupted by user" in str(warning)


def tolerances(estimator: Estimator) -> list[Setting]:
    """The `tol` settings that can be tightened."""
    return [
        setting
        for setting in settings_named(estimator, "tol")
        if isinstance(setting.value, float) and setting.value > 0
    ]


def stops_early(estimator: Estimator) -> bool:
    """Whether the number of iterations depends on a validation score or on slow progress."""
    stopping_rules = settings_named(estimator, "early_stopping", "n_iter_no_change")
    return any(setting.value for setting in stopping_rules)


def validation_setting(estimator: Estimator) -> str:
    """The full name of a setting by which a fit holds back rows to validate on.

    The result is an empty string if there is no such setting.
    """
    splitters = settings_named(estimator, "cv")
    if splitters:
        return splitters[0].full_name
    for setting in settings_named(estimator, "early_stopping"):
        if setting.value is True:
            return setting.full_name
    return ""


def iteration_count(model: object) -> float:
    """The number of iterations of a fitted model, or of the one that predicts inside it, or NaN."""
    for inner_model in ("best_estimator_", "regressor_"):
        model = getattr(model, inner_model, model)
    if isinstance(model, Pipeline):
        _, last_step = model.steps[-1]
        return iteration_count(last_step)
    for name in ("n_iter_", "n_estimators_"):
        counts = np.asarray(getattr(model, name, None))
        if counts.size and counts.dtype.kind in "iuf":
            return float(counts.max())
    return np.nan


# What a result records of the estimator.


def plain_settings(estimator: Estimator) -> dict[str, str | float]:
    """The public settings whose values are plain numbers or text."""
    if hasattr(estimator, "get_params"):
        all_settings = estimator.get_params()
    else:
        all_settings = getattr(estimator, "__dict__", {})
    plain_settings: dict[str, str | float] = {}
    for name, value in all_settings.items():
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, str | int | float) and not name.startswith("_"):
            plain_settings[name] = value
    return plain_settings


def describe(value: object) -> str:
    """A short `repr` with no memory address, so that equal runs describe themselves alike."""
    text = " ".join(repr(value).split())
    text = re.sub(r" at 0x[0-9a-fA-F]+", "", text)
    if len(text) > _LONGEST_DESCRIPTION:
        return text[: _LONGEST_DESCRIPTION - len("...")] + "..."
    return text

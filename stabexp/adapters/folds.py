"""Keeps the copies of a row in one fold, when a learner that tunes itself is fitted on a resample.

Otherwise a row is validated on its own copy, and the learner picks settings that memorise.
"""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.model_selection import PredefinedSplit, check_cv
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import (
    ClassifierChain,
    MultiOutputClassifier,
    MultiOutputRegressor,
    RegressorChain,
)
from sklearn.pipeline import FeatureUnion, Pipeline

from stabexp._types import Array, Estimator
from stabexp.adapters import settings
from stabexp.adapters.learner import Learner
from stabexp.adapters.settings import Part
from stabexp.data.changes import Resamples
from stabexp.errors import Unsupported

# These pass every row on to their parts, in order, so positions mean the same inside them.
_PASS_ALL_ROWS = (
    Pipeline,
    FeatureUnion,
    ColumnTransformer,
    TransformedTargetRegressor,
    VotingClassifier,
    VotingRegressor,
    MultiOutputClassifier,
    MultiOutputRegressor,
    OneVsRestClassifier,
    SelectFromModel,
    RFE,
)
_AUTO_STOPPING_ROWS = 10_000  # above this, early_stopping="auto" holds back rows


class ValidationSplits(NamedTuple):
    """The settings by which an estimator holds back rows, by their full names."""

    adjustable: dict[str, Part]  # the parts whose `cv` can keep the copies of a row together
    fixed: dict[str, Unsupported]  # the others, each with the reason and the remedy


def validation_splits(estimator: Estimator, n: int) -> ValidationSplits:
    """Find every split that a fit on `n` rows makes."""
    splits = ValidationSplits({}, {})
    parts = list(settings.parts(estimator))
    for path, part in parts:
        for name in _internal_splits(part, n):
            splits.fixed[path + name] = Unsupported(f"to avoid that, turn {name} off")
        if not _cross_validates(part):
            continue
        holders = [other for prefix, other in parts if prefix != path and path.startswith(prefix)]
        obstacle = _obstacle(part, holders)
        if obstacle:
            splits.fixed[f"{path}cv"] = obstacle
        else:
            splits.adjustable[f"{path}cv"] = part
    return splits


def keeping_copies_together(learner: Learner, resample: Resamples, y: Array) -> Learner:
    """The learner for one resample, whose targets are y. The caller seeds the global generators."""
    if not validation_splits(learner.estimator, len(y)).adjustable:
        return learner
    adjusted = copy.copy(learner)
    adjusted.estimator = settings.unfitted_copy(learner.estimator)
    for part in validation_splits(adjusted.estimator, len(y)).adjustable.values():
        part.cv = _folds(part, resample.at[0], y, bool(learner.target.classes))
    return adjusted


def _folds(part: Part, origins: Array, y: Array, has_classes: bool) -> list[tuple[Array, Array]]:
    """Split the distinct rows as the part would, and send each copy after its row.

    `origins` gives, for each row of the resample, its position in the table.
    """
    # The distinct rows keep the table's order, which unshuffled folds and time series rely on.
    distinct, first_copies = np.unique(origins, return_index=True)
    if vars(part).get("shuffle"):  # it shuffles by itself, and the order of the draws is random
        first_copies = np.sort(first_copies)
        distinct = origins[first_copies]
    targets = y[first_copies]
    # A selector or an encoder is no classifier, but stratifies if the task has classes.
    stratifies = is_classifier(part) or (has_classes and hasattr(part, "transform"))
    splitter = check_cv(part.cv, targets, classifier=stratifies)

    def copies_of(chosen: Array) -> Array:
        return np.flatnonzero(np.isin(origins, distinct[chosen]))

    splits = splitter.split(distinct[:, None], targets)
    return [(copies_of(train), copies_of(test)) for train, test in splits]


def _cross_validates(part: Part) -> bool:
    if "cv" not in vars(part) or (isinstance(part.cv, str) and part.cv == "prefit"):
        return False
    return not (part.cv is None and isinstance(part, ClassifierChain | RegressorChain))


def _obstacle(part: Part, holders: list[Part]) -> Unsupported | None:
    """Why the part's folds cannot be chosen from outside. `holders` are the parts around it."""
    for holder in holders:
        if type(holder) not in _PASS_ALL_ROWS:
            return Unsupported(
                f"inside {type(holder).__name__} its folds cannot be set, so fix what it tunes"
            )
    # This is how scikit-learn declares that a setting takes a list of splits.
    if "cv_object" not in getattr(part, "_parameter_constraints", {}).get("cv", ()):
        return Unsupported("its cv is not known to take a list of splits, so fix what it tunes")
    if part.cv is None and isinstance(part, RidgeCV | RidgeClassifierCV):
        return Unsupported("it leaves out one row at a time, so set cv to a number of folds")
    is_scikit_splitter = type(part.cv).__module__.startswith("sklearn.")
    if part.cv is None or isinstance(part.cv, int | np.integer):
        return None
    if is_scikit_splitter and not isinstance(part.cv, PredefinedSplit):
        return None
    return Unsupported("its splits are your own, so set cv to a number of folds")


def _internal_splits(part: Part, n: int) -> Iterator[str]:
    """The settings that make the part hold back rows of its own choice."""
    attributes = vars(part)
    if attributes.get("probability") is True:  # an SVM calibrates itself by cross-validation
        yield "probability"
    if not attributes.get("validation_fraction"):
        return
    if "early_stopping" not in attributes:
        if attributes.get("n_iter_no_change"):
            yield "n_iter_no_change"
        return
    stops = attributes["early_stopping"]
    if stops is True or (stops == "auto" and n > _AUTO_STOPPING_ROWS):
        yield "early_stopping"

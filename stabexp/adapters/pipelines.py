"""A pipeline as two parts: the steps that prepare the columns, and the model at its end."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    RobustScaler,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)

from stabexp._types import Array, Estimator, Features
from stabexp.adapters import settings
from stabexp.adapters.settings import Part
from stabexp.data import rows

# These only restate each column, so the model behind them is an ordinary regression on the table.
_RESTATING = (
    Pipeline,
    ColumnTransformer,
    SimpleImputer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
    MinMaxScaler,
    MaxAbsScaler,
    RobustScaler,
)
# These have no seed and no tolerance, and ignore the order of the rows.
_REPEATABLE = (
    *_RESTATING,
    FeatureUnion,
    MissingIndicator,
    Normalizer,
    PolynomialFeatures,
    SplineTransformer,
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)


class Preprocessing:
    """The steps before a pipeline's model. Once they are fitted, it is an `Encoder`."""

    def __init__(self, steps: list[Part]) -> None:
        self.steps = steps

    def fit_transform(self, X: Features, y: Array) -> Features:
        """Fit the steps in place, as the pipeline would. Returns what its model would be given."""
        columns = rows.copy(X)
        y = y.copy()
        for step in self.steps:
            if hasattr(step, "fit_transform"):
                columns = step.fit_transform(columns, y)
            else:
                columns = step.fit(columns, y).transform(columns)
        numbers = _as_numbers(columns)
        if not rows.is_finite(numbers):
            raise ValueError("the steps before the model give it NaN or infinite values")
        return numbers

    def __call__(self, X: Features) -> Features:
        columns = rows.copy(X)
        for step in self.steps:
            columns = step.transform(columns)
        return rows.matrix(_as_numbers(columns))

    @cached_property
    def names(self) -> pd.Index | None:
        """The names of the fitted steps' columns, or None if they have no distinct ones."""
        names = None
        try:
            for step in self.steps:
                names = step.get_feature_names_out(names)
        except (AttributeError, TypeError, ValueError):  # a step need not name its columns
            return None
        index = pd.Index(names)
        return index if index.is_unique else None

    @property
    def parts(self) -> list[Part]:
        return [part for _, part in settings.parts(self.steps)]

    @property
    def is_repeatable(self) -> bool:
        return all(type(part) in _REPEATABLE for part in self.parts)

    @property
    def only_restates_columns(self) -> bool:
        """Whether the steps only fill, scale and encode the columns, each by itself."""
        return all(type(part) in _RESTATING or _is_passthrough(part) for part in self.parts)

    @property
    def shifts_columns(self) -> bool:
        """Whether a scaler subtracts an amount that it estimates."""
        for part in self.parts:
            is_centred = getattr(part, "with_mean", False) or getattr(part, "with_centering", False)
            if is_centred or isinstance(part, MinMaxScaler):
                return True
        return False

    def categorical_columns(self, X: Features) -> list[int]:
        """The positions of the columns that the fitted steps encode as categories."""
        positions = pd.Series(range(X.shape[1]), getattr(X, "columns", None))
        for step in self.steps:
            if isinstance(step, ColumnTransformer):
                chosen = [
                    _selected(positions, columns)
                    for _, transformer, columns in step.transformers_
                    if _encodes_categories(transformer)
                ]
                return sorted({position for part in chosen for position in part})
            if _encodes_categories(step):
                return list(positions)
            if not isinstance(step, SimpleImputer):  # any other step may move or mix the columns
                break
        return []


class Divided(NamedTuple):
    """Both parts hold the pipeline's own step objects, so fitting them fits the pipeline."""

    preprocessing: Preprocessing
    model: Estimator


def divide(estimator: Estimator) -> Divided | None:
    """The parts of a pipeline that has steps before its model, and otherwise None."""
    *before, model = _flattened(estimator)
    return Divided(Preprocessing(before), model) if before else None


def _flattened(estimator: Part) -> list[Part]:
    # Only the exact type counts, since a subclass may resample the rows between its steps.
    if type(estimator) is not Pipeline:
        return [estimator]
    steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
    return [inner for step in steps for inner in _flattened(step)]


def _is_passthrough(part: Part) -> bool:
    """A fitted `ColumnTransformer` holds such a step in place of "passthrough"."""
    return type(part) is FunctionTransformer and part.func is None


def _as_numbers(columns: object) -> Features:
    features = rows.as_features(columns, "The output of the pipeline's steps")
    return features if rows.is_numeric(features) else rows.dense(features)


def _encodes_categories(transformer: Part) -> bool:
    encoders = OneHotEncoder | OrdinalEncoder | TargetEncoder
    for step in _flattened(transformer):
        if not isinstance(step, SimpleImputer):
            return isinstance(step, encoders)
    return False


def _selected(positions: pd.Series, columns: Part) -> list[int]:
    """The positions that a `ColumnTransformer` picks by names, numbers, a mask or a slice."""
    keys = [columns.start, columns.stop] if isinstance(columns, slice) else np.ravel(columns)
    if not isinstance(columns, slice):
        columns = list(keys)
    is_by_name = any(isinstance(key, str) for key in keys)
    return list(positions.loc[columns] if is_by_name else positions.iloc[columns])

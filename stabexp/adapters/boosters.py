"""The adapter for the gradient boosters of XGBoost and LightGBM.

They refuse some column names, XGBoost takes only the labels 0, 1, 2 and so on, and both use every
core unless told otherwise.
"""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags

from stabexp._types import Array, Estimator, Features, Sample
from stabexp.adapters import settings
from stabexp.adapters.fits import Fits, ModelFit
from stabexp.adapters.learner import Learner
from stabexp.adapters.target import Target
from stabexp.data import rows

_THREAD_SETTINGS = ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads")
_REFUSED_CHARACTERS = re.compile(r"""[][{}<>:,"]""")

# Beside `fit` and `predict`, the methods that take X and so need its columns renamed.
_METHODS_OF_X = ("predict_proba", "predict_log_proba", "decision_function", "apply")


def boosters_in(
    estimator: Estimator, libraries: tuple[str, ...] = ("xgboost", "lightgbm")
) -> list[settings.Part]:
    """The parts of the estimator whose class is from one of the libraries, or inherits from one."""
    boosters = []
    for _, part in settings.parts(estimator):
        packages = {base.__module__.partition(".")[0] for base in type(part).__mro__}
        if packages.intersection(libraries):
            boosters.append(part)
    return boosters


def _accepted_column_names(estimator: Estimator, X: Features) -> list[Hashable] | None:
    """X's column names with those that a booster refuses replaced, or None to leave X as it is."""
    # A transformer may choose its columns by name, so then they must keep their names.
    has_transformer = any(hasattr(part, "transform") for _, part in settings.parts(estimator))
    if has_transformer or not isinstance(X, pd.DataFrame):
        return None
    # LightGBM turns spaces into underscores, which can make two names equal.
    as_read = pd.Index([re.sub(r"\s", "_", str(name)) for name in X.columns])
    is_refused = as_read.duplicated(keep=False) | as_read.str.contains(_REFUSED_CHARACTERS)
    unused_prefix = "column" + "_" * max(map(len, as_read))  # longer than any name in use
    if not is_refused.any():
        return None
    return [f"{unused_prefix}{j}" if is_refused[j] else name for j, name in enumerate(X.columns)]


class Translated(BaseEstimator):
    """Wraps a booster so that it takes and gives the user's own column names and labels.

    With `codes_labels`, the booster is fitted on the labels' positions among the sorted classes.
    Indexing and public attributes are passed on to the wrapped estimator.
    """

    def __init__(self, estimator: Estimator, codes_labels: bool) -> None:
        self.estimator = estimator
        self.codes_labels = codes_labels

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def fit(self, X: Features, y: Array, **weights: Array) -> "Translated":
        """Fit the wrapped estimator. Sample weights may come under any one keyword."""
        self.names_ = _accepted_column_names(self.estimator, X)
        if self.names_:
            self.feature_names_in_ = pd.DataFrame(X).columns.to_numpy(dtype=object)
        if self.codes_labels:
            self.classes_, y = np.unique(y, return_inverse=True)
        self.estimator = settings.fit_in_place(
            self.estimator, self._renamed(X), y, *weights.values()
        )
        return self

    def _renamed(self, X: Features) -> Features:
        if self.names_ and hasattr(X, "set_axis"):
            return X.set_axis(self.names_, axis=1)
        return X

    def predict(self, X: Features) -> Array:
        predictions: Array = self.estimator.predict(self._renamed(X))
        if self.codes_labels:
            predictions = self.classes_[np.asarray(predictions, dtype=int)]
        return predictions

    def __getitem__(self, step: int | str | slice) -> Estimator:
        pipeline: Pipeline = self.estimator
        selected: Estimator = pipeline[step]
        return selected

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("estimator", "names_"):
            raise AttributeError(name)
        attribute = getattr(self.estimator, name)
        if name in _METHODS_OF_X:
            return lambda X: attribute(self._renamed(X))
        return attribute


class Booster(Learner):
    """The adapter for an estimator that is a booster, or holds one anywhere inside it."""

    def __init__(self, estimator: Estimator, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        self._renames_columns = any(_accepted_column_names(estimator, X) for X, _ in population)

    def seeded(self, seed: int, *, reseed: bool = False) -> Estimator:
        """A seeded copy in which each booster uses one thread, unless the user chose a number."""
        estimator: Estimator = super().seeded(seed, reseed=reseed)
        for booster in boosters_in(estimator):
            parameters = booster.get_params(deep=False)
            if all(parameters.get(name) is None for name in _THREAD_SETTINGS):
                booster.n_jobs = 1
        return estimator

    def for_refits(self, seed: int, y: Array) -> Estimator:
        return self._translated_if_needed(self.seeded(seed), y)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        estimator = self._translated_if_needed(self.seeded(seed, reseed=reseed), y)
        model = settings.fit_in_place(estimator, rows.copy(X), y.copy(), self.weights)
        return ModelFit(model, self.target, X, y)

    def _translated_if_needed(self, estimator: Estimator, y: Array) -> Estimator:
        codes_labels = self._needs_label_codes(estimator, y)
        if codes_labels or self._renames_columns:
            return Translated(estimator, codes_labels)
        return estimator

    def _needs_label_codes(self, estimator: Estimator, y: Array) -> bool:
        """Whether an XGBoost classifier would get other labels than 0, 1, 2 and so on."""
        if not self.target.classes or y.ndim != 1 or not boosters_in(estimator, ("xgboost",)):
            return False
        labels: list[object] = np.unique(y).tolist()
        return labels != list(range(len(labels)))

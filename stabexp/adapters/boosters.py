"""XGBoost and LightGBM, which refuse some column names and labels, and take every core."""

import re
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

from stabexp._types import Array, Features, Sample
from stabexp.adapters import settings
from stabexp.adapters.fits import Fits, ModelFit
from stabexp.adapters.learner import Learner
from stabexp.adapters.target import Target
from stabexp.data import rows

_THREADS = ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads")
_REFUSED = re.compile(r"""[][{}<>:,"]""")


def boosters_in(estimator: Any, libraries: tuple[str, ...] = ("xgboost", "lightgbm")) -> list[Any]:
    return [
        part
        for _, part in settings.parts(estimator)
        if any(kind.__module__.partition(".")[0] in libraries for kind in type(part).__mro__)
    ]


def _safe_names(estimator: Any, X: Features) -> list[Any] | None:
    # A transformer may choose its columns by name.
    transforms = any(hasattr(part, "transform") for _, part in settings.parts(estimator))
    if transforms or not isinstance(X, pd.DataFrame):
        return None
    as_read = pd.Index([re.sub(r"\s", "_", str(name)) for name in X.columns])
    refused = as_read.duplicated(keep=False) | as_read.str.contains(_REFUSED)
    spare = "column" + "_" * max(map(len, as_read))  # longer than any name in use
    names = [f"{spare}{j}" if refused[j] else name for j, name in enumerate(X.columns)]
    return names if refused.any() else None


class Translated(BaseEstimator):
    """A booster that takes and gives the user's own column names and labels."""

    def __init__(self, estimator: Any, codes_labels: bool) -> None:
        self.estimator, self.codes_labels = estimator, codes_labels

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    def fit(self, X: Features, y: Array, **weights: Array) -> "Translated":
        self.names_ = _safe_names(self.estimator, X)
        if self.names_:
            self.feature_names_in_ = pd.DataFrame(X).columns.to_numpy(dtype=object)
        if self.codes_labels:
            self.classes_, y = np.unique(y, return_inverse=True)
        self.estimator = settings.fitted(self.estimator, self._renamed(X), y, *weights.values())
        return self

    def _renamed(self, X: Features) -> Features:
        return X.set_axis(self.names_, axis=1) if self.names_ and hasattr(X, "set_axis") else X

    def predict(self, X: Features) -> Any:
        found = self.estimator.predict(self._renamed(X))
        return self.classes_[np.asarray(found, dtype=int)] if self.codes_labels else found

    def __getitem__(self, step: Any) -> Any:
        return self.estimator[step]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("estimator", "names_"):
            raise AttributeError(name)
        found = getattr(self.estimator, name)
        if name in ("predict_proba", "predict_log_proba", "decision_function", "apply"):
            return lambda X: found(self._renamed(X))
        return found


class Booster(Learner):
    """An estimator that holds one, alone or anywhere inside it."""

    def __init__(self, estimator: Any, target: Target, population: list[Sample]) -> None:
        super().__init__(estimator, target, population)
        self.renames = any(_safe_names(estimator, X) for X, _ in population)

    def seeded(self, seed: int, *, reseed: bool = False) -> Any:
        estimator = super().seeded(seed, reseed=reseed)
        for booster in boosters_in(estimator):
            chosen = booster.get_params(deep=False)
            if all(chosen.get(name) is None for name in _THREADS):
                booster.n_jobs = 1
        return estimator

    def for_refits(self, seed: int, y: Array) -> Any:
        return self._translated(self.seeded(seed), y)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        model = self._translated(self.seeded(seed, reseed=reseed), y)
        return ModelFit(
            settings.fitted(model, rows.copy(X), y.copy(), self.weights), self.target, X, y
        )

    def _translated(self, estimator: Any, y: Array) -> Any:
        """XGBoost takes only the labels 0, 1, 2 and so on."""
        codes = bool(self.target.classes and y.ndim == 1 and boosters_in(estimator, ("xgboost",)))
        codes = codes and np.unique(y).tolist() != list(range(len(np.unique(y))))
        return Translated(estimator, codes) if codes or self.renames else estimator

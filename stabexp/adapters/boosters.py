"""XGBoost and LightGBM, which refuse some column names and labels, and take every core."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array, Features
from stabexp.adapters import settings
from stabexp.adapters.fits import Fits, ModelFit
from stabexp.adapters.learner import Learner

_THREADS = ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads")
_REFUSED = re.compile(r"""[][{}<>:,"]""")


def boosters_in(estimator: Any, libraries: tuple[str, ...] = ("xgboost", "lightgbm")) -> list[Any]:
    return [
        part
        for _, part in settings.parts(estimator)
        if any(kind.__module__.partition(".")[0] in libraries for kind in type(part).__mro__)
    ]


@dataclass
class _TranslatedFit(ModelFit):
    """Its model knows other column `names`, or the `labels` by their places, or both."""

    names: list[Any] | None = None
    labels: Array | None = None

    def _call(self, method: str, X: Features) -> Any:
        found = super()._call(method, X.set_axis(self.names, axis=1) if self.names else X)
        decodes = method == "predict" and self.labels is not None
        return np.asarray(self.labels)[np.asarray(found, dtype=int)] if decodes else found

    def _seen_classes(self) -> list[Array]:
        return super()._seen_classes() if self.labels is None else [self.labels]


class Booster(Learner):
    """An estimator that holds one, alone or anywhere inside it."""

    def seeded(self, seed: int, *, reseed: bool = False) -> Any:
        estimator = super().seeded(seed, reseed=reseed)
        for booster in boosters_in(estimator):
            chosen = booster.get_params(deep=False)
            if all(chosen.get(name) is None for name in _THREADS):
                booster.n_jobs = 1
        return estimator

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        names, labels, given = self._safe_names(X), None, y
        if self.target.classes and y.ndim == 1 and boosters_in(self.estimator, ("xgboost",)):
            labels, given = np.unique(y, return_inverse=True)
        fit = super().fit(X.set_axis(names, axis=1) if names else X, given, seed, reseed=reseed)
        return _TranslatedFit(fit.model, self.target, X, y, names=names, labels=labels)

    def _safe_names(self, X: Features) -> list[Any] | None:
        # A transformer may choose its columns by name.
        transforms = any(hasattr(part, "transform") for _, part in settings.parts(self.estimator))
        if transforms or not isinstance(X, pd.DataFrame):
            return None
        as_read = pd.Index([re.sub(r"\s", "_", str(name)) for name in X.columns])
        refused = as_read.duplicated(keep=False) | as_read.str.contains(_REFUSED)
        spare = "column" + "_" * max(map(len, as_read))  # longer than any name in use
        names = [f"{spare}{j}" if refused[j] else name for j, name in enumerate(X.columns)]
        return names if refused.any() else None

"""Your own learners.

Five learners on the same samples of the diabetes data, in the prediction norm: two linear ones,
one of them written in this script, nearest neighbours, and a single tree against bagged trees.
"""

from typing import Any, Self

import numpy as np
from common import JOBS, TIMES, publish
from sklearn.datasets import load_diabetes
from sklearn.ensemble import BaggingRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import stabexp


class Correlation:
    """h = mean(y·x). It needs no base class, and no more than these two methods."""

    def fit(self, X: Any, y: Any) -> Self:
        self.h = np.asarray(X).T @ y / len(y)
        return self

    def predict(self, X: Any) -> Any:
        return np.asarray(X) @ self.h


learners = {
    "ridge": lambda n: Ridge(alpha=0.01 * n, fit_intercept=False),  # a fixed λ
    "correlation": Correlation(),
    "10 neighbours": KNeighborsRegressor(10),
    "one tree": DecisionTreeRegressor(),
    "10 bagged trees": BaggingRegressor(DecisionTreeRegressor(), n_estimators=10),
}
data = stabexp.Table(*load_diabetes(return_X_y=True), name="diabetes").standardized()
study = stabexp.measure(
    learners,
    data,
    norm="predictions",
    sizes=[50, 100, 200],
    trials=60 * TIMES,
    pilot=30,
    n_jobs=JOBS,
)
publish(study, "plugins", __doc__, ["distance", "deviation", "risk"])

"""The preset `ols`: least squares whatever the columns' units."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import linear_model

from stabexp.adapters import settings
from stabexp.adapters.columns import Columns
from stabexp.data import rows


class LinearRegression(linear_model.LinearRegression):
    """scikit-learn's drops singular values that are small only because the units differ."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = rows.as_features(X), np.asarray(y)
        if self.positive or sparse.issparse(X) or not rows.is_finite(X):
            return super().fit(X, y, sample_weight)  # type: ignore[no-any-return]
        coef, intercepts = Columns([(X, y)], self.fit_intercept, True).solution(X, y, sample_weight)
        own = slice(None) if y.ndim > 1 else 0
        fitted = settings.as_fitted(self, X, coef_=coef[own], intercept_=intercepts[own])
        self.__dict__ = fitted.__dict__
        return self

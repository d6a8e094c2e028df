"""The preset `ols`: least squares whatever the columns' units."""

from typing import Self

import numpy as np
from scipy import sparse
from sklearn import linear_model

from stabexp._types import DataLike
from stabexp.adapters import settings
from stabexp.data import rows
from stabexp.data.groups import as_weights
from stabexp.learners.columns import Columns


class LinearRegression(linear_model.LinearRegression):
    """Unlike scikit-learn's, it keeps singular values that are small only because units differ."""

    def fit(self, X: DataLike, y: DataLike, sample_weight: DataLike | None = None) -> Self:
        features = rows.as_features(X)
        targets = np.asarray(y)
        if self.positive or sparse.issparse(features) or not rows.is_finite(features):
            super().fit(features, targets, sample_weight)
            return self
        columns = Columns(features, self.fit_intercept)
        coef, intercept, _ = columns.fit(features, targets, as_weights(sample_weight, len(targets)))
        if targets.ndim == 1:
            coef, intercept = coef[0], intercept[0]
        fitted = settings.as_fitted(self, features, coef_=coef, intercept_=intercept)
        self.__dict__ = fitted.__dict__
        return self

"""The preset `logit`: logistic regression with an intercept and no penalty, in any units."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from stabexp._types import Array, DataLike
from stabexp.data import rows
from stabexp.data.groups import as_weights
from stabexp.learners.linear import two_classes
from stabexp.learners.solvers.solution import TrainingProblem
from stabexp.learners.solvers.unpenalised import solve_unpenalised, warn_of_separation
from stabexp.theory.losses import Logistic, sigmoid
from stabexp.theory.objective import Intercept, Objective
from stabexp.theory.penalties import Penalty


class Logit(ClassifierMixin, BaseEstimator):
    """Maximum likelihood for two classes.

    As in R, an aliased column gets the coefficient 0. Rows that are separated, such as those of a
    category with one outcome, are predicted with certainty, and the other rows fit the rest.
    """

    def __init__(self, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    def fit(self, X: DataLike, y: DataLike, sample_weight: DataLike | None = None) -> Self:
        features, labels = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64)
        check_classification_targets(labels)
        self.classes_ = two_classes(labels)
        problem = TrainingProblem(
            self._objective(),
            rows.dense(features),
            np.where(labels == self.classes_[1], 1.0, -1.0),
            as_weights(sample_weight, len(labels)),
        )
        solution = solve_unpenalised(problem, allows_separation=True)
        if solution.is_separated.any():
            warn_of_separation()
        self.coef_ = solution.coef[None]
        self.intercept_ = np.array([solution.intercept])
        return self

    def decision_function(self, X: DataLike) -> Array:
        """The log odds of the second class."""
        check_is_fitted(self)
        features = validate_data(self, X, reset=False, accept_sparse="csr", dtype=np.float64)
        return np.asarray(features @ self.coef_[0] + self.intercept_[0])

    def predict_proba(self, X: DataLike) -> Array:
        scores = self.decision_function(X)
        return np.column_stack([sigmoid(-scores), sigmoid(scores)])

    def predict(self, X: DataLike) -> Array:
        is_second = self.decision_function(X) > 0
        return np.asarray(self.classes_[is_second.astype(int)])

    def _objective(self) -> Objective:
        intercept = Intercept.FREE if self.fit_intercept else Intercept.NONE
        return Objective(Logistic(), Penalty(0.0), intercept, sums_losses=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_class = False
        return tags

"""What the built-in learners share as scikit-learn estimators: a score ⟨h, x⟩ with no intercept."""

from typing import ClassVar, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from stabexp._types import Array, DataLike, Features
from stabexp.data import rows
from stabexp.errors import InputError
from stabexp.theory.losses import LOSSES, Loss, sigmoid


class Trained(Protocol):
    """The outcome of training: the coefficients, and their distance from the exact answer."""

    @property
    def coef(self) -> Array: ...

    @property
    def error(self) -> float: ...


def two_classes(labels: ArrayLike) -> Array:
    """The distinct labels, which must be two."""
    classes: Array = np.unique(labels)
    if len(classes) > 2:
        raise InputError(
            f"Only binary classification is supported, but there are {len(classes)} classes. "
            "Use a multiclass learner such as sklearn.linear_model.LogisticRegression."
        )
    if len(classes) < 2:
        raise InputError(f"y has one class only ({classes[0]}). Name both with classes=.")
    return classes


class LinearModel(BaseEstimator):
    """Subclasses give `_loss`, which also checks the settings, and `_train`."""

    _margin: ClassVar[bool]  # whether it takes the losses of a margin, as a classifier does

    def _loss(self) -> Loss:
        raise NotImplementedError

    def _train(self, X: Array, y: Array) -> Trained:
        """Solve checked float64 rows; a classifier's targets are −1 and +1."""
        raise NotImplementedError

    def _fit_checked(self, X: Features, y: Array) -> Self:
        trained = self._train(np.ascontiguousarray(rows.dense(X)), y.astype(float))
        self.coef_ = trained.coef
        self.error_bound_ = trained.error
        return self

    def _scores(self, X: DataLike) -> Array:
        check_is_fitted(self)
        features = validate_data(self, X, reset=False, accept_sparse="csr", dtype=np.float64)
        return self._scores_of_checked(features)

    def _scores_of_checked(self, features: Features) -> Array:
        return np.asarray(features @ self.coef_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearRegressor(RegressorMixin, LinearModel):
    _margin = False

    def fit(self, X: DataLike, y: DataLike) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame
            The rows.
        y : array
            Their targets.

        Returns
        -------
        self
            With `coef_`, and `error_bound_`, its certified distance from the exact solution.
        """
        self._loss()
        features, targets = validate_data(
            self, X, y, accept_sparse="csr", dtype=np.float64, y_numeric=True
        )
        return self._fit_checked(features, targets)

    def predict(self, X: DataLike) -> Array:
        """Predict the targets.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame
            The rows.

        Returns
        -------
        ndarray
            ⟨h, x⟩ for each row.
        """
        return self._scores(X)


class LinearClassifier(ClassifierMixin, LinearModel):
    _margin = True

    def fit(self, X: DataLike, y: DataLike, classes: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame
            The rows.
        y : array
            Their targets.
        classes : array, optional
            Both labels, for a sample that may hold only one.

        Returns
        -------
        self
            With `coef_`, and `error_bound_`, its certified distance from the exact solution.
        """
        self._loss()
        features, labels = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64)
        check_classification_targets(labels)
        if classes is None:
            classes = getattr(self, "classes", None)
        self.classes_ = two_classes(labels if classes is None else classes)
        if not np.isin(labels, self.classes_).all():
            raise InputError(f"y has labels outside classes={classes!r}. List both labels.")
        return self._fit_checked(features, np.where(labels == self.classes_[1], 1, -1))

    def decision_function(self, X: DataLike) -> Array:
        """Score the rows.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame
            The rows.

        Returns
        -------
        ndarray
            ⟨h, x⟩ for each row, which is positive for the second class.
        """
        return self._scores(X)

    def predict(self, X: DataLike) -> Array:
        """Predict the classes.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame
            The rows.

        Returns
        -------
        ndarray
            The class on the side of each row's score.
        """
        positive = self._scores(X) > 0
        return np.asarray(self.classes_[positive.astype(int)])

    @available_if(lambda self: self.loss in LOSSES and LOSSES[self.loss].calibrated)
    def predict_proba(self, X: DataLike) -> Array:
        """Predict the probabilities of the classes. Only the logistic loss gives them.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame
            The rows.

        Returns
        -------
        ndarray
            One column for each of `classes_`.
        """
        scores = self._scores(X)
        return np.column_stack([sigmoid(-scores), sigmoid(scores)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

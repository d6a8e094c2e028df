"""Forests and bagging: ensembles whose members are fitted on independent bootstrap samples.

Such a sample is called a bag. Its rows are drawn independently, so the bags that happen to lack a
row are distributed exactly as bags of the same size drawn without that row.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import joblib
import numpy as np
from sklearn import ensemble, preprocessing, tree
from sklearn.compose import ColumnTransformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import has_fit_parameter

from stabexp._types import Array, Estimator, Features
from stabexp.adapters import seeding, settings
from stabexp.adapters.fits import ModelFit
from stabexp.adapters.learner import Learner
from stabexp.adapters.pipelines import divide
from stabexp.adapters.weights import weights_only_last_step
from stabexp.data import rows
from stabexp.errors import Unsupported, one_line

# Exact types only: a subclass may draw its bags or combine its members in another way.
_FORESTS = (
    ensemble.RandomForestRegressor,
    ensemble.RandomForestClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.ExtraTreesClassifier,
)
_ENSEMBLES = (*_FORESTS, ensemble.BaggingRegressor, ensemble.BaggingClassifier)
_TREES = (
    tree.DecisionTreeRegressor,
    tree.DecisionTreeClassifier,
    tree.ExtraTreeRegressor,
    tree.ExtraTreeClassifier,
)

_CONTAINERS = (Pipeline, ColumnTransformer, FeatureUnion)
# One row changes little or nothing of what these steps hand to the other rows.
_STEADY_STEPS = (
    preprocessing.FunctionTransformer,
    preprocessing.Normalizer,
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
    preprocessing.PolynomialFeatures,
    MissingIndicator,
    SimpleImputer,
)
# An outlier can change these a lot, but a tree splits a rescaled column in the same places.
_SCALERS = (
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)


class Member(NamedTuple):
    """One member of an ensemble, as an ensemble of its own, and the rows of its bag."""

    fit: ModelFit
    drawn_rows: Array


def is_ensemble(estimator: Estimator) -> bool:
    """Whether this is a forest or a bagging ensemble, alone or at the end of a pipeline."""
    return type(_steps(estimator)[-1]) in _ENSEMBLES


def _steps(estimator: Estimator) -> list[Estimator]:
    """The steps of a pipeline, or the estimator alone."""
    divided = divide(estimator)
    if divided is not None:
        return [*divided.preprocessing.steps, divided.model]
    return _steps(estimator.steps[-1][1]) if type(estimator) is Pipeline else [estimator]


@dataclass(frozen=True)
class Bagged:
    """An unfitted ensemble, and the unfitted steps before it."""

    learner: Learner
    steps: list[Estimator]
    ensemble: Estimator
    seed: int

    @property
    def has_trees(self) -> bool:
        if type(self.ensemble) in _FORESTS:
            return True
        return self.ensemble.estimator is None or type(self.ensemble.estimator) in _TREES

    @property
    def held_fixed(self) -> list[str]:
        """What is computed from all the rows, and so does not change when a bag lacks one."""
        held = ["the size of a bag"]
        if self.steps:
            held.append("the preprocessing, as fitted on all rows")
        class_weights = settings.settings_named(self.ensemble, "class_weight")
        if any(setting.value == "balanced" for setting in class_weights):
            held.append("the balanced class weights")
        # Such a member is given every row, those outside its bag with the weight 0.
        if not self.has_trees and has_fit_parameter(self.ensemble.estimator, "sample_weight"):
            held.append("whatever a member takes from rows of weight 0, such as a kernel’s width")
        return held

    @property
    def sensitive_steps(self) -> list[str]:
        """The names of the preprocessing steps through which one row might move the model much."""
        types = [type(part) for _, part in settings.parts(self.steps) if hasattr(part, "fit")]
        harmless = [*_CONTAINERS, *_STEADY_STEPS]
        if self.has_trees and all(kind in (*harmless, *_SCALERS) for kind in types):
            return []
        return list(dict.fromkeys(kind.__name__ for kind in types if kind not in harmless))

    def preprocess(
        self, X: Features, y: Array | None, points: Features | None = None
    ) -> tuple[Features, Features | None]:
        """Fit the steps on (X, y), and give X and any points as the ensemble gets them."""
        X = rows.copy(X)
        if points is not None:
            points = rows.copy(points)
        with seeding.global_seed(self.seed):
            for unfitted in self.steps:
                step = settings.unfitted_copy(unfitted)
                if hasattr(step, "fit_transform"):
                    X = step.fit_transform(X, y)
                else:
                    X = step.fit(X, y).transform(X)
                if points is not None:
                    points = step.transform(points)
        return X, points

    def grow(self, features: Features, y: Array, count: int, seed: int) -> Iterator[Member]:
        """Fit `count` new members on the preprocessed rows.

        scikit-learn draws the bags and says which rows it drew. So they follow `max_samples`, the
        class weights and the sample weights as the installed version does.
        """
        model = self._fit(features, y, count, seed)
        for number, drawn_rows in enumerate(model.estimators_samples_):
            # The ensemble's own methods know a member's columns, its classes and its vote.
            alone = copy.copy(model)
            vars(alone).update(n_estimators=1, estimators_=[model.estimators_[number]])
            if type(model) not in _FORESTS:
                vars(alone).update(estimators_features_=[model.estimators_features_[number]])
            yield Member(ModelFit(alone, self.learner.target, features, y), drawn_rows)

    def draw_chances(self, features: Features, y: Array) -> tuple[Array, int]:
        """Each row's chance in one draw, and the draws in a bag. They only size the pool."""
        model = self._fit(features, y, 1, self.seed)
        # Older versions of scikit-learn draw uniformly, and pass the weights on to the members.
        weights = getattr(model, "_sample_weight", None)
        if weights is None:
            weights = np.ones(len(y))
        return weights / np.sum(weights), len(model.estimators_samples_[0])

    def _fit(self, features: Features, y: Array, count: int, seed: int) -> Estimator:
        model = settings.unfitted_copy(self.ensemble)
        vars(model).update(
            n_estimators=count, random_state=seed, n_jobs=None, oob_score=False, verbose=0
        )
        return settings.fit_in_place(model, rows.copy(features), y.copy(), self.learner.weights)


def as_bagged(learner: Learner, X: Features, y: Array, seed: int) -> Bagged | Unsupported:
    """The learner as an ensemble whose bags can stand in for refits. `seed` is the full fit's."""
    if not is_ensemble(learner.estimator):
        return Unsupported(
            "it is none of scikit-learn’s RandomForest, ExtraTrees and Bagging estimators, nor a "
            "Pipeline that ends in one"
        )
    *steps, model = _steps(learner.seeded(seed))
    if not model.bootstrap:
        return Unsupported("it draws no bootstrap samples (bootstrap=False)")
    if learner.smaller:
        return Unsupported("it is a function of n, so a smaller sample may get other settings")
    if learner.weights is not None and not weights_only_last_step(learner.estimator):
        return Unsupported("the weights are routed to other steps than the last")
    bagged = Bagged(learner, steps, model, seed)
    obstacle = _use_of_target(bagged, X, y) if steps else None
    return bagged if obstacle is None else obstacle


def _use_of_target(bagged: Bagged, X: Features, y: Array) -> Unsupported | None:
    """Steps that see the targets carry each row's target into the bags that lack the row.

    A step need not declare that it does, so the steps are fitted with and without the targets.
    """
    try:
        with_target, _ = bagged.preprocess(X, y.copy())
    except Exception as error:
        return Unsupported(f"its preprocessing failed ({one_line(error)})")
    uses_target = Unsupported("its preprocessing uses the target")
    try:
        without_target, _ = bagged.preprocess(X, None)
    except Exception:
        return uses_target
    return None if joblib.hash(with_target) == joblib.hash(without_target) else uses_target

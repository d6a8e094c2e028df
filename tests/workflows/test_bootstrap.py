"""The bootstrap of `influence`: learners that tune themselves, and the threshold."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    StackingRegressor,
)
from sklearn.feature_selection import RFECV, SelectFromModel
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge, RidgeCV, SGDRegressor
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    KFold,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stabexp import influence

N = 60
_rng = np.random.default_rng(0)
X = _rng.normal(size=(N, 3))
Y = _rng.normal(size=N)
NUMBERED = np.arange(float(N))[:, None]
RARE = np.arange(N) < 15  # sorted, so that only stratified folds hold both classes


class Spy(ClassifierMixin, BaseEstimator):
    """Records the numbers of the rows in each training set and its validation set."""

    splits = []  # noqa: RUF012

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.rows_ = X[:, 0]
        return self

    def predict(self, X):
        return X[:, 0] < 15

    def score(self, X, y):
        self.splits.append((self.rows_, X[:, 0]))
        return 0.0


def splits_in_resamples(cv, **settings):
    Spy.splits.clear()
    search = make_pipeline(make_pipeline(GridSearchCV(Spy(), {}, cv=cv)))
    result = influence(search, NUMBERED, RARE, draws=0, resamples=3, **settings)
    assert not any("held-back" in caution for caution in result.cautions)
    with_copies = [(a, b) for a, b in Spy.splits if len({*a, *b}) < len(a) + len(b)]
    assert len(with_copies) >= 9
    return with_copies


@pytest.mark.sweep
@pytest.mark.parametrize("groups", [None, np.arange(N) % 20], ids=["rows", "groups"])
@pytest.mark.parametrize("cv", [None, 3, KFold(3, shuffle=True), ShuffleSplit(3, test_size=0.3)])
def test_no_row_is_validated_on_its_own_copy(cv, groups):
    for train, test in splits_in_resamples(cv, groups=groups):
        assert not set(train) & set(test)


def test_folds_stay_stratified_and_in_time():
    for train, test in splits_in_resamples(3):
        assert len(train) + len(test) == N
        assert set(test < 15) == {True, False}
    for train, test in splits_in_resamples(TimeSeriesSplit(3)):
        assert train.max() < test.min()


@pytest.mark.thorough
def test_a_search_does_not_learn_to_memorise_the_resamples():
    """On pure noise 30 neighbours are best, and one neighbour wins if copies cross the folds."""
    search = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 30]})
    tuned, fixed = (
        influence(learner, X, Y, draws=0, resamples=10).predictions["mape"].mean()
        for learner in (search, KNeighborsRegressor(30))
    )
    assert tuned == pytest.approx(fixed)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("learner", "y"),
    [
        (make_pipeline(StandardScaler(), LassoCV(cv=3)), Y),
        (make_pipeline(SelectFromModel(LassoCV(cv=3), threshold=0), Ridge()), Y),
        (RidgeCV(cv=3), Y),
        (RFECV(LogisticRegression(), cv=3), RARE),
        (CalibratedClassifierCV(LogisticRegression(), cv=3), RARE),
        (SGDRegressor(), Y),
        (HistGradientBoostingRegressor(max_iter=2), Y),
    ],
    ids=["lasso", "selector", "ridge", "rfe", "calibrated", "sgd", "booster"],
)
def test_these_need_no_caution(learner, y):
    result = influence(learner, X, y, draws=0, resamples=2)
    assert result.info["failed_resamples"] == 0
    assert not any("held-back" in caution for caution in result.cautions)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("learner", "words"),
    [
        (RidgeCV(), "set cv to a number of folds"),
        (LassoCV(cv=list(KFold(3).split(X))), "splits are your own"),
        (SGDRegressor(early_stopping=True), "turn early_stopping off"),
        (GradientBoostingRegressor(n_estimators=3, n_iter_no_change=2), "n_iter_no_change"),
        (StackingRegressor([("a", RidgeCV(cv=2))], Ridge(), cv=2), "inside StackingRegressor"),
    ],
    ids=["one out", "own splits", "sgd", "booster", "nested"],
)
def test_splits_that_cannot_keep_copies_together_get_a_caution(learner, words):
    result = influence(learner, X, Y, draws=0, resamples=2)
    assert result.info["failed_resamples"] == 0
    assert sum(words in caution for caution in result.cautions) == 1


def test_without_resamples_no_split_gets_a_caution():
    assert not influence(RidgeCV(), X, Y, perturbation="remove", rows=2, resamples=0).cautions


def test_a_probability_at_the_threshold_is_positive_as_in_scikit_learn():
    neighbours = KNeighborsClassifier(5)  # its probabilities are fifths
    run = {"X": X, "y": Y > 0, "draws": 0, "resamples": 10}
    ours = influence(neighbours, threshold=0.4, **run).predictions
    theirs = influence(FixedThresholdClassifier(neighbours, threshold=0.4), **run).predictions
    assert (ours["prediction"] == 0.4).any()
    np.testing.assert_array_equal(ours["flip_rate"], theirs["flip_rate"])

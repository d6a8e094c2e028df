"""Noise is not ranked as influence, and a smooth learner is not called noise."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.datasets import load_breast_cancer, load_digits, make_classification, make_friedman1
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import stabexp
from stabexp.report.influence_text import headlines

X, Y = make_friedman1(300, noise=1, random_state=0)
FEATURES, LABELS = make_classification(300, 8, flip_y=0.2, random_state=0)  # two are collinear
BOOSTER = {"n_estimators": 50, "verbose": -1}


def ranking(learner, X, y, **settings):
    defaults = {"perturbation": "remove", "resamples": 0, "rows": range(12)}
    return stabexp.influence(learner, X, y, **defaults | settings)


class Unweighted(BaseEstimator):
    """Hides that the model takes weights."""

    def __init__(self, model):
        self.model = model

    def __sklearn_tags__(self):
        return self.model.__sklearn_tags__()

    def fit(self, X, y):
        self.fitted_ = clone(self.model).fit(X, y)
        return self

    def predict(self, X):
        return self.fitted_.predict(X)


class UnweightedClassifier(Unweighted):
    @property
    def classes_(self):
        return self.fitted_.classes_

    def predict_proba(self, X):
        return self.fitted_.predict_proba(X)


@pytest.mark.thorough
def test_a_boosters_jumps_are_noise_and_the_headline_names_no_row(tmp_path):
    X, y = make_classification(3000, 20, flip_y=0.1, random_state=0)
    booster = LGBMClassifier(verbose=-1, n_jobs=1)
    result = ranking(booster, X, y, rows=range(6), resamples=1, out=tmp_path, figures=["ranking"])
    weights = 1 + 1e-3 * np.random.default_rng(0).normal(size=3000)
    plain, nudged = (
        clone(booster).fit(X, y, sample_weight=w).predict_proba(X)[:, 1] for w in (None, weights)
    )
    jump = np.sqrt(np.mean((plain - nudged) ** 2))
    assert result.info["noise"]["nudged"] == pytest.approx(jump, rel=0.2)
    assert result.rows["within_noise"].all()

    first, *others = headlines(stabexp.load(tmp_path))
    assert first.startswith("The ranking is noise")
    assert "smoother model" in first
    assert not any(" row" in line for line in others)
    assert repr(result).startswith(first)
    assert "move the model most" not in repr(result)
    assert first in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.thorough
def test_a_gross_outlier_stands_out_from_a_boosters_jumps():
    result = ranking(LGBMRegressor(**BOOSTER), X, Y + 100 * (np.arange(300) == 3))
    assert not result.rows["within_noise"][3]
    assert headlines(result)[0].startswith("The ranking is mostly noise")
    assert headlines(result)[1].startswith("Removing row 3 ")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("learner", "X", "y"),
    [
        (Unweighted(LGBMRegressor(**BOOSTER)), X, Y),
        (UnweightedClassifier(LGBMClassifier(**BOOSTER)), FEATURES, LABELS),
        (UnweightedClassifier(LGBMClassifier(**BOOSTER)), pd.DataFrame(FEATURES), LABELS),
        (UnweightedClassifier(LGBMClassifier(**BOOSTER)), sparse.csr_matrix(FEATURES), LABELS),
    ],
    ids=["targets", "array", "frame", "sparse"],
)
def test_jumps_are_found_without_weights(learner, X, y):
    assert "smoother model" in headlines(ranking(learner, X, y))[0]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("learner", "X", "y"),
    [
        (Lasso(0.05, tol=1e-10), X, Y),
        (Lasso(0.05, tol=1e-10), X, Y + 1e4 * (np.arange(300) == 3)),
        (KernelRidge(kernel="rbf"), X, Y),
        (KNeighborsRegressor(), X, Y),
        (KNeighborsClassifier(25), FEATURES, LABELS),
        (KNeighborsClassifier(25), *make_classification(300, 40, flip_y=0.2, random_state=0)),
        (LinearDiscriminantAnalysis(), FEATURES, LABELS),
        (LogisticRegression(tol=1e-8), FEATURES, LABELS),
    ],
    ids=["lasso", "outlier", "kernel", "knn", "knn classes", "knn wide", "collinear", "logistic"],
)
def test_a_smooth_learner_is_not_called_noise(learner, X, y):
    result = ranking(learner, X, y, exact=False)
    assert result.info["noise"]["nudged"] == 0
    assert not result.rows.query("distance > 0")["within_noise"].any()
    assert not result.cautions
    assert headlines(result)[0].startswith("Removing row")


def test_support_vectors_are_a_ranking_although_the_other_rows_are_noise():
    X, y = make_classification(100, 5, class_sep=2, flip_y=0, random_state=0)
    result = ranking(SVC(gamma=0.05, C=10), X, y, rows=None)
    assert result.rows["within_noise"].mean() > 0.5
    assert not result.cautions
    assert headlines(result)[0].startswith("Removing row")


@pytest.mark.thorough
def test_the_error_of_a_loose_solver_is_noise():
    X, y = load_digits(n_class=4, return_X_y=True)
    loose, tight = (
        ranking(
            make_pipeline(StandardScaler(), LogisticRegression(tol=tol, max_iter=999)),
            X,
            y,
            exact=False,
        )
        for tol in (1e-3, 1e-9)
    )
    is_mostly_error = loose.rows["distance"] > 2 * tight.rows["distance"]
    assert is_mostly_error.sum() > 6
    assert loose.rows["within_noise"][is_mostly_error].all()
    assert "smaller tol" in headlines(loose)[0]
    assert loose.info["noise"]["tolerance"] > 0
    assert headlines(tight)[0].startswith("Removing row")


@pytest.mark.thorough
def test_the_remedy_for_a_solver_that_runs_out_of_iterations_is_more_of_them():
    X, y = load_breast_cancer(return_X_y=True)
    assert "larger max_iter" in headlines(ranking(LogisticRegression(), X, y))[0]


def test_the_remedy_for_a_forest_is_more_trees():
    result = ranking(RandomForestRegressor(5), X, Y, bags=0)
    assert "more trees" in headlines(result)[0]


def test_remove_one_and_replace_one_caution_about_jumps_but_not_about_a_shared_seed():
    def notes(learner):
        removed = stabexp.remove_one(learner, X, Y, range(5), norm="predictions")
        replaced = stabexp.replace_one(learner, X, Y, range(5), X[-5:], Y[-5:], norm="predictions")
        return ["within that noise" in " ".join(each.notes) for each in (removed, replaced)]

    assert notes(LGBMRegressor(**BOOSTER)) == [True, True]
    assert notes(KernelRidge()) == [False, False]
    assert notes(stabexp.LinearSGDRegressor()) == [True, False]


class NeedsItsOrder(KNeighborsRegressor):
    def fit(self, X, y):
        if (np.diff(X[:, 0]) < 0).any():
            raise ValueError("the rows are not sorted")
        return super().fit(X, y)


def test_a_noise_that_could_not_be_measured_is_not_taken_for_none():
    result = ranking(NeedsItsOrder(), np.sort(X, axis=0), Y)
    assert any("5 of the refits that measure the noise failed" in c for c in result.cautions)

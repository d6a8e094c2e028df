"""The prediction norm, and classes that are missing from a sample."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from stabexp import InputError, RERMClassifier, Table, measure, remove_one

_rng = np.random.default_rng(0)
X = _rng.normal(size=(30, 2))
TWO = np.where(X[:, 0] + 0.5 * _rng.normal(size=30) > 0, "x", "z")


def rms(difference):
    return np.sqrt(np.sum(np.square(difference)) / len(difference))


@pytest.mark.parametrize(
    ("learner", "target", "read", "named"),
    [
        (LinearRegression(), X[:, 0] ** 2, lambda m: m.predict(X), "the predictions"),
        (LogisticRegression(), TWO, lambda m: m.predict_proba(X)[:, 1], "probabilities"),
        (RERMClassifier(), TWO, lambda m: m.predict_proba(X)[:, 1], "probabilities"),
        (RERMClassifier("hinge"), TWO, lambda m: m.decision_function(X), "scores"),
        (RidgeClassifier(), TWO, lambda m: m.decision_function(X), "scores"),
    ],
)
def test_it_takes_the_richest_output_and_names_it(learner, target, read, named):
    found = remove_one(learner, X, target, range(4), norm="predictions")
    full = read(clone(learner).fit(X, target))
    fits = (clone(learner).fit(np.delete(X, i, 0), np.delete(target, i)) for i in range(4))
    np.testing.assert_allclose(found.distance, [rms(read(m) - full) for m in fits], atol=1e-6)
    assert named in found.notes[0]


@pytest.mark.sweep
@pytest.mark.parametrize("rare", ["a", "y", "zz"])
@pytest.mark.parametrize(
    "learner", [LogisticRegression(), KNeighborsClassifier(), RidgeClassifier(), SVC(gamma=1.0)]
)
def test_fits_are_aligned_on_the_classes_of_the_population(learner, rare):
    labels = np.array([rare, *TWO[1:]])
    classes = np.unique(labels)

    def read(keep):
        model = clone(learner).fit(X[keep], labels[keep])
        if not hasattr(model, "predict_proba"):
            return (
                model.decision_function(X) if len(model.classes_) == 3 else np.full((30, 3), np.nan)
            )
        values = np.zeros((30, 3))
        values[:, np.searchsorted(classes, model.classes_)] = model.predict_proba(X)
        return values

    expected = [rms(read(np.arange(30)) - read(np.arange(30) != i)) for i in (0, 1)]
    found = remove_one(learner, X, labels, [0, 1])
    assert found.norm == "predictions"
    np.testing.assert_allclose(found.distance, expected)


def test_coefficients_are_refused_when_a_class_is_missing():
    with pytest.raises(InputError, match="lacks a class"):
        remove_one(LogisticRegression(), X, ["a", *TWO[1:]], [0], norm=2)


@pytest.mark.parametrize("rare", ["a", "z"])
def test_a_sample_with_one_class_alone(rare):
    found = remove_one(KNeighborsClassifier(), X, [rare] + ["m"] * 29, [0])
    near = KNeighborsClassifier().fit(X, np.arange(30) == 0).predict_proba(X)[:, 1]
    assert found.distance[0] == pytest.approx(rms(near))


def test_a_study_keeps_the_samples_that_lack_a_class():
    table = Table(X, ["a", *TWO[1:]])
    study = measure(LogisticRegression(), table, sizes=[20], trials=6, pilot=3)
    assert (study.norm, len(study.pairs)) == ("predictions", 6)
    assert any("lacks a class" in note for note in study.notes)


def test_a_learner_that_picks_its_kind_of_model_is_measured_by_what_all_give():
    class Choosy:
        def fit(self, X, y):
            kind = DecisionTreeClassifier(max_depth=1) if len(y) == 30 else RidgeClassifier()
            self.inner = kind.fit(X, y)
            if len(y) == 30:
                self.predict_proba = self.inner.predict_proba

        def predict(self, X):
            return self.inner.predict(X)

    a, b = DecisionTreeClassifier(max_depth=1).fit(X, TWO), RidgeClassifier().fit(X[1:], TWO[1:])
    found = remove_one(Choosy, X, TWO, [0])
    assert found.distance[0] == pytest.approx(rms(1.0 * (a.predict(X) != b.predict(X))))


def test_a_study_takes_it_over_the_population():
    class Mean:
        def fit(self, X, y):
            self.level = y.mean()

        def predict(self, X):
            return self.level * X[:, 0] ** 2

    table = Table(X, np.resize([0.5, 1.5], 30))
    study = measure(Mean, table, sizes=[10], trials=12, pilot=3)
    moved = study.pairs.distance[study.pairs.distance > 1e-12]
    assert len(moved)
    np.testing.assert_allclose(moved, rms(X[:, 0] ** 2) / 10)

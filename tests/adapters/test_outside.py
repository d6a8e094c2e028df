"""Any learner, in any form, on any kind of table."""

import math
import threading

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from stabexp import (
    InputError,
    RERMRegressor,
    RunError,
    StabilityWarning,
    SyntheticRegression,
    Table,
    influence,
    measure,
    remove_one,
    replace_one,
    worst_case,
)

DATA = SyntheticRegression(3)
X, y = DATA.sample(40, np.random.default_rng(0))
ANIMALS = np.array(["cat", "dog", "eel"])[np.arange(40) % 3]
FRAME = pd.DataFrame({"size": X[:, 0], "animal": ANIMALS}, index=np.arange(40)[::-1] // 2)


def rms(difference):
    return math.sqrt(np.sum(np.square(difference)) / len(difference))


def refitted(learner, rows, target, at, new, method="predict"):
    """The prediction distance when row `new` takes the place of row `at`."""
    order = np.where(np.arange(len(target)) == at, new, np.arange(len(target)))
    other = rows.iloc[order] if hasattr(rows, "iloc") else rows[order]
    a, b = clone(learner).fit(rows, target), clone(learner).fit(other, target[order])
    return rms(getattr(a, method)(rows) - getattr(b, method)(rows))


class PlainRidge:
    def fit(self, X, y):
        self.w = np.linalg.solve(X.T @ X + np.eye(X.shape[1]), X.T @ y)

    def predict(self, X):
        return X @ self.w


class Vandal(PlainRidge):
    def fit(self, X, y):
        super().fit(X, y)
        X[:], y[:] = 0, 0

    def predict(self, X):
        found, X[:] = X @ self.w, 0
        return list(found)


class Functional:
    def fit(self, X, y):
        return Ridge(fit_intercept=False).fit(X, y)

    def predict(self, X):
        return np.zeros(len(X))


FORMS = {
    "estimator": Ridge(fit_intercept=False),
    "class": PlainRidge,
    "object": PlainRidge(),
    "function": lambda n: Ridge(fit_intercept=False),
    "function to a class": lambda n: PlainRidge,
    "pipeline": make_pipeline("passthrough", Ridge(fit_intercept=False)),
    "search": GridSearchCV(Ridge(fit_intercept=False), {"alpha": [1.0]}, cv=2),
    "writes to its input": Vandal(),
    "fit returns the model": Functional(),
}


@pytest.mark.sweep
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_one_learner_gives_its_numbers(form):
    learner, rows, target = FORMS[form], X.copy(), y.copy()
    state = None if form == "class" else repr(vars(learner))
    options = {"sizes": [20], "trials": 2, "pilot": 3, "loss": "squared"}
    found, expected = (
        measure(e, Table(rows, target), **options) for e in (learner, RERMRegressor(lam=1 / 20))
    )
    assert found.norm == "l2"
    for name in ("distance", "loss_change", "paired_gap"):
        np.testing.assert_allclose(found.pairs[name], expected.pairs[name], rtol=1e-8)
    for name in ("deviation", "risk", "empirical_risk"):
        np.testing.assert_allclose(found.samples[name], expected.samples[name], rtol=1e-8)
    full, less = (Ridge(fit_intercept=False).fit(X[k:], y[k:]).coef_ for k in (0, 1))
    removed = remove_one(learner, rows, target, [0])
    assert removed.distance[0] == pytest.approx(np.linalg.norm(full - less))
    assert form == "class" or repr(vars(learner)) == state
    np.testing.assert_array_equal(np.column_stack([rows, target]), np.column_stack([X, y]))


@pytest.mark.parametrize(
    "learner",
    [lambda n: Ridge(n * n / 400, fit_intercept=False), lambda n: RERMRegressor(lam=n / 400)],
    ids=["refitted", "fast"],
)
def test_a_function_of_n_is_asked_again_for_a_sample_that_lacks_a_row(learner):
    moves = learner(40).fit(X, y).coef_ - learner(39).fit(X[1:], y[1:]).coef_
    assert remove_one(learner, X, y, [0]).distance[0] == pytest.approx(np.linalg.norm(moves))
    found = influence(learner, X, y, perturbation="remove", rows=[0], resamples=0)
    np.testing.assert_allclose(found.coefficients.change, moves)


class Locked(PlainRidge):
    def __init__(self):
        self.lock = threading.Lock()


@pytest.mark.parametrize(
    ("learner", "target", "cause"),
    [
        ("rigde", y, "ridge"),
        (3.5, y, "fit and predict"),
        (StandardScaler(), y, "fit and predict"),
        (make_pipeline(StandardScaler()), y, "no predict"),
        (GridSearchCV(Ridge(), {}, refit=False), y, "no predict"),
        (GridSearchCV, y, "without arguments"),
        (lambda: Ridge(), y, "with n=40"),
        (Ridge(alpha=-1), y, "alpha"),
        (Locked(), y, "cannot be copied"),
        (KMeans(2), y, "unsupervised"),
        (SVC(kernel="precomputed"), y > 0, "precomputed"),
        (make_pipeline(KNeighborsRegressor(metric="precomputed")), y, "precomputed"),
        (LogisticRegression(), y, "continuous"),
        (LogisticRegression(), np.ones(40), "one class"),
        (Ridge(), ANIMALS, "holds text"),
    ],
)
def test_what_cannot_be_measured_is_refused_with_the_cause(learner, target, cause):
    with pytest.raises(InputError, match=cause):
        remove_one(learner, X, target, [0])


@pytest.mark.parametrize("column", [ANIMALS, np.nan, pd.date_range("2020", periods=40)])
def test_cells_that_a_learner_cannot_take_are_explained(column):
    with pytest.raises(InputError, match="standardized"):
        remove_one(Ridge(), FRAME.assign(animal=column), y, [0])


class Centroids:
    """A plain classifier with scores, whose classes are in an order of its own."""

    def __init__(self, step):
        self.step = step

    def fit(self, X, y):
        self.classes_ = np.unique(y)[:: self.step]
        self.means = np.array([X[y == label].mean(axis=0) for label in self.classes_])

    def decision_function(self, X):
        scores = X @ self.means.T
        return scores[:, 1] - scores[:, 0] if len(self.means) == 2 else scores

    def predict(self, X):
        return self.classes_[np.argmax(X @ self.means.T, axis=1)]


@pytest.mark.parametrize("labels", [ANIMALS, np.where(y > 0, "up", "down")], ids=["three", "two"])
def test_scores_follow_the_classes_in_any_order(labels):
    found, expected = (
        influence(Centroids(step), X, labels, rows=3, resamples=3) for step in (-1, 1)
    )
    assert len(expected.coefficients)
    pd.testing.assert_frame_equal(found.coefficients, expected.coefficients)
    pd.testing.assert_frame_equal(found.predictions, expected.predictions)


def test_a_plain_classifier_with_labels_alone():
    class Nearest:
        def fit(self, X, y):
            self.inner = KNeighborsClassifier(3).fit(X, y)

        def predict(self, X):
            return self.inner.predict(X)

    labels = np.where(y > 0, 7, 2)
    full = KNeighborsClassifier(3).fit(X, labels).predict(X)
    flipped = [
        np.mean(
            KNeighborsClassifier(3).fit(np.delete(X, i, 0), np.delete(labels, i)).predict(X) != full
        )
        for i in range(20)
    ]
    assert any(flipped)
    np.testing.assert_allclose(remove_one(Nearest, X, labels, range(20)).distance ** 2, flipped)


@pytest.mark.parametrize("learner", [Ridge(), LinearRegression(), KNeighborsRegressor()])
def test_several_outputs_add_in_squares(learner):
    Y = np.column_stack([y, X[:, 0] ** 2])
    found = replace_one(learner, X, Y, [0], X[9:10], Y[9:10], norm="predictions")
    assert found.distance[0] == pytest.approx(refitted(learner, X, Y, 0, 9))
    assert len(measure(learner, Table(X, Y), sizes=[20], trials=2, pilot=3).pairs) == 2


def test_several_targets_with_text_classes():
    Y = np.column_stack([ANIMALS, np.where(y > 0, "up", "down")])
    found = replace_one(KNeighborsClassifier(), X, Y, [0], X[10:11], Y[10:11])
    parts = [refitted(KNeighborsClassifier(), X, c, 0, 10, "predict_proba") for c in Y.T]
    assert found.distance[0] == pytest.approx(math.sqrt(parts[0] ** 2 + parts[1] ** 2 / 2))


def coded(last, **options):
    encoder = OneHotEncoder(**options)
    columns = make_column_transformer((encoder, ["animal"]), remainder="passthrough")
    return make_pipeline(columns, last)


@pytest.mark.parametrize("kind", [object, "string", "category"])
def test_frames_stay_frames_and_rows_are_taken_by_position(kind):
    frame = FRAME.astype({"animal": kind})
    before, new = frame.copy(), frame.iloc[[3, 10], ::-1]
    found = replace_one(coded(Ridge()), frame, pd.Series(y), [3, 3], new, y[[3, 10]])
    assert found.distance[0] == 0
    assert found.distance[1] == pytest.approx(refitted(coded(Ridge()), frame, y, 3, 10))
    pd.testing.assert_frame_equal(frame, before)


def test_a_learner_that_aligns_on_the_index_sees_the_same_rows():
    class GroupMeans:
        def fit(self, X, y):
            self.means = pd.Series(y).groupby(X["animal"]).mean()

        def predict(self, X):
            return X["animal"].map(self.means)

    frame = FRAME.set_axis(np.arange(40)[::-1] * 7 % 40)
    found = replace_one(GroupMeans, frame, y, [0, 0], frame.iloc[[0, 0]], y[0] + [0, 1])
    np.testing.assert_allclose(found.distance, [0, math.sqrt(14 / 40) / 14])


def test_a_new_row_is_not_cut_to_the_type_of_the_old():
    whole = np.arange(40).reshape(20, 2) ** 2 % 7
    found = replace_one(Ridge(), whole, whole[:, 0], [0], [[0.7, 1.7]], [0.7])
    expected = replace_one(Ridge(), whole * 1.0, whole[:, 0] * 1.0, [0], [[0.7, 1.7]], [0.7])
    assert found.distance[0] == pytest.approx(expected.distance[0])
    assert found.distance[0] > 0

    words = make_pipeline(CountVectorizer(), Ridge())
    other = clone(words).fit(["catfish", *ANIMALS[1:]], y)
    moved = rms(clone(words).fit(ANIMALS, y).predict(ANIMALS) - other.predict(ANIMALS))
    assert replace_one(words, ANIMALS, y, [0], ["catfish"], y[:1]).distance[0] == pytest.approx(
        moved
    )

    labels = ["catfish", *ANIMALS[1:]]
    a = np.insert(KNeighborsClassifier().fit(X, ANIMALS).predict_proba(X), 1, 0, axis=1)
    moved = rms(a - KNeighborsClassifier().fit(X, labels).predict_proba(X))
    found = replace_one(KNeighborsClassifier(), X, ANIMALS, [0], X[:1], ["catfish"])
    assert found.distance[0] == pytest.approx(moved)


@pytest.mark.parametrize("animal", ["cat", "ant"])
def test_categories_keep_their_codes(animal):
    class ByCode:
        def fit(self, X, y):
            assert X["animal"].cat.ordered
            self.slope = X["animal"].cat.codes[1:] @ y[1:]

        def predict(self, X):
            return self.slope * X["size"]

    frame = FRAME.astype({"animal": pd.CategoricalDtype(["eel", "cat", "dog"], ordered=True)})
    new = pd.DataFrame({"size": [0.0], "animal": [animal]})
    assert replace_one(ByCode, frame, y, [0], new, [0.0]).distance[0] == 0


def test_native_categories_and_missing_values():
    frame = FRAME.astype({"animal": "category"})
    frame.iloc[5, 0] = np.nan
    learner = HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=3)
    found = replace_one(learner, frame, y, [3], frame.iloc[[10]], y[[10]])
    assert found.distance[0] == pytest.approx(refitted(learner, frame, y, 3, 10))


def test_a_sample_that_lacks_a_category():
    frame = FRAME.assign(animal=["yak", *ANIMALS[1:]])
    tolerant = coded(Ridge(), handle_unknown="ignore")
    found = replace_one(tolerant, frame, y, [0], frame.iloc[[4]], y[[4]])
    assert found.distance[0] == pytest.approx(refitted(tolerant, frame, y, 0, 4))
    with pytest.warns(StabilityWarning, match="for row 0.*yak.*handle_unknown"):
        assert np.isnan(remove_one(coded(Ridge()), frame, y, [0, 1]).distance[0])
    with pytest.raises(RunError, match="handle_unknown"):
        remove_one(coded(Ridge()), frame, y, [0])


@pytest.mark.sweep
@pytest.mark.parametrize("hold", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize(
    "learner",
    [
        LogisticRegression(tol=1e-10),
        make_pipeline(StandardScaler(with_mean=False), LogisticRegression(tol=1e-10)),
        SVC(gamma=1.0, tol=1e-9),
        KNeighborsClassifier(algorithm="brute"),
    ],
    ids=["linear", "pipeline", "kernel", "neighbours"],
)
def test_sparse_rows_give_what_dense_rows_give(hold, learner):
    rows = np.where(np.abs(X) > 0.3, X, 0)
    found, expected = (
        replace_one(learner, each, ANIMALS, [0], X[1:2], ["dog"]) for each in (hold(rows), rows)
    )
    assert found.norm == expected.norm
    assert found.distance[0] == pytest.approx(expected.distance[0], rel=1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("learner", "rows"),
    [
        (coded(LogisticRegression(), handle_unknown="ignore"), FRAME),
        (make_pipeline(CountVectorizer(), LogisticRegression()), pd.Series(ANIMALS)),
        (LogisticRegression(), sparse.csr_array(X)),
        (SVC(gamma=1.0), sparse.csr_matrix(X)),
    ],
    ids=["frame", "texts", "sparse", "sparse kernel"],
)
def test_every_workflow_takes_every_kind_of_table(learner, rows):
    table = Table(rows, np.where(y > 0, "up", "down"))
    study = measure(learner, table, sizes=[25], trials=3, pilot=3)
    assert study.failures.empty
    assert (study.samples.deviation > 0).all()
    assert worst_case(learner, table, 25, budget=10).distance > 0
    assert (
        influence(learner, table, rows=6, draws=1, resamples=2).rows.distance.sum(skipna=False) > 0
    )


def test_a_model_that_interpolates_is_flagged():
    with pytest.warns(StabilityWarning, match="reproduces its training targets"):
        remove_one(DecisionTreeRegressor(), X, y, [0])
    notes = remove_one(DecisionTreeRegressor(max_depth=2), X, y, [0]).notes
    assert not any("reproduces" in note for note in notes)


def test_a_model_that_writes_to_many_points_cannot_spoil_them():
    class Tidy:
        def fit(self, X, y):
            self.h = y @ X / len(y)

        def predict(self, X):
            return X @ self.h

    class Careless(Tidy):
        def predict(self, X):
            scores = X @ self.h
            X[:] = 0
            return scores

    both = {"tidy": Tidy, "careless": Careless}
    risks = measure(both, sizes=[20], trials=3, pilot=3).samples["risk"].tolist()
    assert risks[:3] == risks[3:]

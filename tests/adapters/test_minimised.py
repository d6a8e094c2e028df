"""Exact neighbours of scikit-learn's linear models, against its solvers at a tight tolerance."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import (
    GammaRegressor,
    HuberRegressor,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stabexp
from stabexp import InputError, influence, remove_one, replace_one
from stabexp.adapters.minimised import Minimised
from stabexp.adapters.penalty_settings import PenaltySetting, logistic_at

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
TIGHT = {"tol": 1e-13, "solver": "newton-cholesky", "max_iter": 1000}
MODELS = {
    "ridge": lambda **more: Ridge(3.0, **more),
    "logistic": lambda **more: LogisticRegression(**TIGHT, **more),
    "free logistic": lambda **more: LogisticRegression(C=np.inf, **TIGHT, **more),
    "poisson": lambda **more: PoissonRegressor(alpha=0.1, **TIGHT, **more),
    "free poisson": lambda **more: PoissonRegressor(alpha=0, **TIGHT, **more),
}
SCALERS = [None, StandardScaler(), StandardScaler(with_mean=False), StandardScaler(with_std=False)]


def sample(name, n=120, d=3, seed=0):
    rng = np.random.default_rng(seed)
    Z = rng.standard_t(6, (n, d))
    u = Z @ np.linspace(0.6, -0.3, d) + 0.3
    y = u + rng.normal(size=n)
    if "logistic" in name:
        y = np.where(rng.random(n) < expit(u), "yes", "no")
    elif "poisson" in name:
        y = rng.poisson(np.exp(u / 2))
    return Z * np.geomspace(0.2, 8, d) + np.linspace(1, -2, d), y


def fitted(learner, X, y, weights=None):
    key = f"{learner.steps[-1][0]}__sample_weight" if hasattr(learner, "steps") else "sample_weight"
    return clone(learner).fit(X, y, **{key: weights})


def coefficients(learner, X, y, weights=None):
    """From the scores at 0 and on each axis."""
    model, probes = fitted(learner, X, y, weights), np.eye(X.shape[1] + 1, X.shape[1])
    scores = getattr(model, "decision_function", model.predict)(probes)
    scores = np.log(scores) if "Poisson" in repr(model) or "Gamma" in repr(model) else scores
    return np.append(scores[:-1] - scores[-1], scores[-1])


def without(j, *arrays):
    return [None if each is None else np.delete(each, j, axis=0) for each in arrays]


@pytest.fixture
def refits(monkeypatch):
    """The sizes of the samples that were solved from the start."""
    sizes, plain = [], Minimised.fit
    monkeypatch.setattr(
        Minimised, "fit", lambda s, X, y, *a, **k: sizes.append(len(y)) or plain(s, X, y, *a, **k)
    )
    return sizes


def assert_certified(found, expected, at=slice(None)):
    assert (np.abs(found.distance[at] - expected) <= found.error[at] + 1e-9).all()
    assert (found.error <= 1e-4 * found.distance + 1e-11).all()


@pytest.mark.sweep
@pytest.mark.parametrize("scaler", SCALERS, ids=str)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_removal_and_replacement_equal_tight_refits(name, intercept, scaler, refits):
    (X, y), (X_new, y_new) = sample(name), sample(name, 30, seed=1)
    learner = MODELS[name](fit_intercept=intercept)
    learner = learner if scaler is None else make_pipeline(scaler, learner)
    h, at = coefficients(learner, X, y), [0, 7, np.abs(X - X.mean(0))[:, 0].argmax()]
    expected = [np.linalg.norm(coefficients(learner, *without(j, X, y)) - h) for j in at]
    assert_certified(remove_one(learner, X, y, exact=True), expected, at)
    assert refits.count(119) <= 3
    expected = []
    for j in range(3):
        X_j, y_j = X.copy(), y.copy()
        X_j[j], y_j[j] = X_new[j], y_new[j]
        expected.append(np.linalg.norm(coefficients(learner, X_j, y_j) - h))
    assert_certified(
        replace_one(learner, X, y, range(30), X_new, y_new, exact=True), expected, slice(3)
    )
    assert refits.count(120) <= 7


@pytest.mark.parametrize(
    "learner",
    [
        LogisticRegression(solver="liblinear", intercept_scaling=0.5, tol=1e-12),
        make_pipeline(StandardScaler(), LogisticRegression(solver="liblinear", tol=1e-12)),
        LogisticRegression(class_weight={"yes": 3, "no": 1}, **TIGHT),
        LogisticRegression(class_weight="balanced", **TIGHT),
    ],
    ids=["liblinear", "scaled liblinear", "class weights", "balanced"],
)
def test_penalised_intercepts_and_class_weights(learner):
    X, y = sample("logistic")
    h = coefficients(learner, X, y)
    expected = [np.linalg.norm(coefficients(learner, *without(j, X, y)) - h) for j in range(4)]
    np.testing.assert_allclose(
        remove_one(learner, X, y, exact=True).distance[:4], expected, rtol=2e-4
    )


@pytest.mark.parametrize("n", [60, 3000])
@pytest.mark.parametrize("name", ["ridge", "logistic", "poisson"])
def test_predictions_and_weights(name, n):
    (X, y), weights = sample(name, n), np.random.default_rng(0).integers(0, 4, n) * 0.7
    learner = make_pipeline(StandardScaler(), MODELS[name]())
    rows = influence(learner, X, y, perturbation="remove", sample_weight=weights, resamples=0).rows

    def outputs(*given):
        model = fitted(learner, *given)
        return model.predict_proba(X)[:, 1] if name == "logistic" else model.predict(X)

    for j in [0, 1, 2, rows["distance"].idxmax()]:
        move = np.sqrt(np.mean((outputs(*without(j, X, y, weights)) - outputs(X, y, weights)) ** 2))
        assert abs(rows["distance"][j] - move) <= rows["distance_error"][j] + 1e-10
    assert (rows["distance_error"] <= 1e-4 * rows["distance"] + 1e-11).all()


@pytest.mark.thorough
@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(
    st.sampled_from(["logistic", "poisson"]),
    st.integers(25, 400),
    st.integers(0, 99),
    st.sampled_from([1, 30]),
)
def test_the_certificate_covers_the_true_error_beside_an_outlier(name, n, seed, stretch):
    X, y = sample(name, n, 2, seed)
    X[0] *= stretch
    learner = MODELS[name]()
    found, h = remove_one(learner, X, y, exact=True), coefficients(learner, X, y)
    at = [0, np.argmax(found.error / (found.distance + 1e-300)), found.distance.argmax()]
    assert_certified(
        found, [np.linalg.norm(coefficients(learner, *without(j, X, y)) - h) for j in at], at
    )


def test_a_column_that_one_row_makes_vary_is_rescaled_by_a_refit():
    X, y = sample("ridge", 40)
    X[:, 1], X[:, 2] = np.arange(40) == 3, 5.0
    learner = make_pipeline(StandardScaler(), Ridge(30.0))
    h = coefficients(learner, X, y)
    expected = [np.linalg.norm(coefficients(learner, *without(j, X, y)) - h) for j in range(6)]
    assert_certified(remove_one(learner, X, y), expected, slice(6))


def test_sparse_rows_and_a_norm_function():
    (X, y), learner = sample("logistic"), MODELS["logistic"]()
    dense = remove_one(learner, X, y, exact=True).distance
    np.testing.assert_allclose(
        remove_one(learner, sparse.csr_array(X), y, exact=True).distance, dense
    )
    pipe, read = make_pipeline(StandardScaler(), learner), lambda model: model[-1].coef_[0]
    found, plain = (
        remove_one(pipe, X, y, [1, 2], norm=read, exact=e).distance for e in (True, False)
    )
    np.testing.assert_allclose(found, plain, rtol=1e-7)


def test_only_influence_takes_the_minimiser_unasked():
    (X, y), loose = sample("logistic", 400), LogisticRegression(tol=1e-3)
    h = coefficients(loose, X, y)
    as_run = [np.linalg.norm(coefficients(loose, *without(j, X, y)) - h) for j in range(5)]
    exact = remove_one(MODELS["logistic"](), X, y, range(5), exact=False).distance
    assert np.abs(as_run / exact - 1).max() > 0.01
    np.testing.assert_allclose(remove_one(loose, X, y, range(5)).distance, as_run, rtol=1e-8)
    ranking = {"perturbation": "remove", "norm": 2, "rows": range(5), "resamples": 0}
    default, solver = (influence(loose, X, y, exact=e, **ranking) for e in (None, False))
    np.testing.assert_allclose(default.rows["distance"], exact, rtol=1e-4)
    np.testing.assert_allclose(solver.rows["distance"], as_run, rtol=1e-8)
    assert any("own fit converged" in note for note in default.notes)
    assert not any("minimiser is measured" in note for note in solver.notes)
    for unfinished in (LogisticRegression(max_iter=2), LogisticRegression(tol=0.3)):
        assert any(
            "has not converged" in c for c in influence(unfinished, X, y, **ranking).cautions
        )


def test_a_study_and_a_search_take_exact_too():
    data, small = (
        stabexp.SyntheticClassification(3, noise=0.2),
        {"sizes": [40], "trials": 6, "pilot": 3},
    )

    def learner(n, **more):
        return LogisticRegression(**logistic_at(n, 0.01), fit_intercept=False, **more)

    own = stabexp.measure(
        stabexp.RERMClassifier(lam=0.01), data, perturbation=stabexp.Remove(2), **small
    )
    theirs = stabexp.measure(
        lambda n: learner(n, tol=0.1), data, perturbation=stabexp.Remove(2), exact=True, **small
    )
    np.testing.assert_allclose(theirs.pairs["distance"], own.pairs["distance"], rtol=1e-4)
    assert theirs.checks["verdict"].tolist() == own.checks["verdict"].tolist()
    w = stabexp.worst_case(learner(20, tol=1e-3), data, 20, budget=40, exact=True)
    again = replace_one(w.learner, w.X, w.y, [w.row], [w.x_new], [w.y_new])
    assert again.distance[0] == pytest.approx(w.distance, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("free logistic", lambda X, y: (X, X[:, 0] > 1), "the classes are separable"),
        ("free logistic", lambda X, y: (np.c_[X, (y == "no") & (X[:, 0] > 1.2)], y), "separable"),
        (
            "free poisson",
            lambda X, y: (np.c_[X, (y == 0) & (X[:, 0] > 1)], y),
            "zero counts are separable",
        ),
        (
            "free logistic",
            lambda X, y: (np.c_[X, X[:, 0] * 2], y),
            "'x[03]', 'x[03]' are collinear",
        ),
        ("poisson", lambda X, y: (X, 0 * y), "all targets are the same"),
    ],
)
def test_where_there_is_no_minimiser(name, change, message):
    with pytest.raises(InputError, match=message):
        remove_one(MODELS[name](), *change(*sample(name)), exact=True)


def test_a_row_that_alone_prevents_separation_fails_and_influence_warns_of_separable_data():
    X = np.arange(12.0)[:, None]
    y = np.where(np.arange(12) == 9, 0, X[:, 0] > 5)
    found = remove_one(MODELS["free logistic"](), X, y, exact=True)
    assert np.flatnonzero(np.isnan(found.distance)).tolist() == [9]
    assert any("for row 9" in note and "separable" in note for note in found.notes)
    ranked = influence(LogisticRegression(C=np.inf), X, X[:, 0] > 5, rows=2, resamples=0)
    assert any("separable" in caution for caution in ranked.cautions)


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (HuberRegressor(), "the minimiser is known for Ridge"),
        (Ridge(positive=True), "constrained"),
        (stabexp.LinearSGDRegressor(), "the minimiser is known for"),
    ],
)
def test_exact_is_refused_where_it_cannot_be_kept(learner, message):
    with pytest.raises(InputError, match=f"exact=True does not suit .*{message}"):
        remove_one(learner, *sample("ridge"), exact=True)
    with pytest.raises(InputError, match="exact must be True, False or None"):
        remove_one(learner, *sample("ridge"), exact="yes")


def test_settings_that_mean_something_else_get_no_shortcut(monkeypatch, refits):
    X, y = sample("ridge")
    expected = remove_one(Ridge(3.0), X, y, [0], exact=False).distance
    monkeypatch.setattr(PenaltySetting, "lam", property(lambda setting: 2 * setting.value))
    assert remove_one(Ridge(3.0), X, y, [0]).distance == expected
    assert not refits
    with pytest.raises(InputError, match="a test fit does not minimise"):
        remove_one(Ridge(3.0, solver="lsqr"), X, y, exact=True)


@pytest.mark.sweep
@pytest.mark.parametrize("learner", [MODELS["poisson"](), GammaRegressor(**TIGHT)])
def test_coefficients_are_on_the_scale_of_the_link(learner):
    X, y = sample("poisson")
    frame, y = pd.DataFrame(X, columns=list("abc")), y + 0.5
    result = influence(learner, frame, y, perturbation="remove", rows=[4], resamples=0, exact=False)
    h = coefficients(learner, X, y)
    np.testing.assert_allclose(result.terms["estimate"], np.roll(h, 1), rtol=1e-8)
    change = h - coefficients(learner, *without(4, X, y))
    np.testing.assert_allclose(result.coefficients["change"], np.roll(change, 1), rtol=1e-6)
    assert remove_one(learner, X, y, [4], norm=2).distance[0] == pytest.approx(
        np.linalg.norm(change)
    )
    assert remove_one(learner, X, y, [4]).norm == "predictions"  # as in the first release

"""Solvers that stop early, remember, fail or have no answer must not give a plausible number."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

import stabexp
from stabexp import (
    InputError,
    RunError,
    StabilityWarning,
    SyntheticClassification,
    SyntheticRegression,
    influence,
    measure,
    remove_one,
    replace_one,
)

DATA = SyntheticRegression(3)
X, y = DATA.sample(60, np.random.default_rng(0))
X_new, y_new = DATA.sample(3, np.random.default_rng(1))


def about_tolerance(result):
    return [note for note in result.notes if "depend on the solver's tolerance" in note]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("wrap", "name"),
    [(lambda e: e, "with tol="), (make_pipeline, "with logisticregression__tol=")],
)
def test_a_loose_tolerance_is_named_and_a_tight_one_is_not(wrap, name):
    data = SyntheticClassification(10, noise=0.1, condition=100)
    S, new = data.sample(5000, np.random.default_rng(0)), data.sample(6, np.random.default_rng(1))
    loose, tight = (
        replace_one(wrap(LogisticRegression(tol=tol)), *S, range(6), *new) for tol in (1e-3, 1e-10)
    )
    assert np.abs(loose.distance / tight.distance - 1).max() > 0.1
    assert name in about_tolerance(loose)[0]
    assert not about_tolerance(tight)


def test_a_study_checks_the_tolerance_too():
    data = SyntheticClassification(10, noise=0.1, condition=100)
    assert about_tolerance(
        measure(LogisticRegression(tol=1e-3), data, sizes=[5000], trials=3, pilot=3)
    )


def test_the_true_zeros_of_a_hinge_raise_no_alarm():
    machine, labels = SVC(kernel="linear", C=10, tol=1e-6), X.sum(axis=1) > 0
    found = remove_one(machine, X, labels, range(20))
    idle = np.setdiff1d(range(20), clone(machine).fit(X, labels).support_)
    assert found.distance[idle].max() < 1e-3 * found.distance.max()
    assert not about_tolerance(found)


class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    def fit(self, X, y):
        self.inner.fit(X, y)

    def predict(self, X):
        return self.inner.predict(X)


@pytest.mark.parametrize("wrap", [lambda e: e, make_pipeline, Wrapper])
@pytest.mark.parametrize(
    "cold",
    [SGDRegressor(max_iter=3, tol=None, random_state=0), RandomForestRegressor(2, random_state=0)],
    ids=["sgd", "forest"],
)
def test_a_warm_start_from_an_earlier_fit_has_no_effect(wrap, cold):
    warm = clone(cold).set_params(warm_start=True).fit(X, y)
    before = warm.predict(X)
    found, expected = (replace_one(e, X, y, [0, 1, 2], X_new, y_new) for e in (wrap(warm), cold))
    np.testing.assert_allclose(found.distance, expected.distance, rtol=1e-9)
    assert expected.distance.any()
    np.testing.assert_array_equal(warm.predict(X), before)


@pytest.mark.parametrize("wrap", [lambda e: e, make_pipeline, Wrapper])
def test_a_frozen_model_is_refused(wrap):
    with pytest.raises(InputError, match="FrozenEstimator"):
        remove_one(wrap(FrozenEstimator(Ridge().fit(X, y))), X, y)


def test_frozen_features_are_part_of_the_learner():
    scaler = StandardScaler().fit(3 * X)
    learner = make_pipeline(FrozenEstimator(scaler), Ridge())
    found = remove_one(learner, X, y, [0, 1], norm="predictions")
    expected = remove_one(Ridge(), scaler.transform(X), y, [0, 1], norm="predictions")
    np.testing.assert_allclose(found.distance, expected.distance, rtol=1e-9)


@pytest.mark.parametrize("learner", [Lasso(), DecisionTreeRegressor(min_samples_split=100)])
def test_constant_fits_are_called_so(learner):
    with pytest.warns(StabilityWarning, match="4 of 4 fits are constant"):
        measure(learner, DATA, sizes=[30], trials=4, pilot=3)
    with pytest.warns(StabilityWarning, match="constant"):
        remove_one(learner, X, y, [0])


class Fragile(RegressorMixin, BaseEstimator):
    """Fails, in the way that `how` names, on a sample with a target above `limit`."""

    def __init__(self, how="fit", limit=2.0):
        self.how, self.limit = how, limit

    def fit(self, X, y):
        self.broken_, self.level_ = y.max() > self.limit, y.mean()
        if self.broken_ and self.how == "fit":
            raise ArithmeticError("too large")
        return self

    def predict(self, X):
        if self.broken_ and self.how == "predict":
            raise ArithmeticError("too large")
        return X[:, 0] + (float(self.how) if self.broken_ else self.level_)


@pytest.mark.parametrize("norm", ["auto", "predictions"])
@pytest.mark.parametrize("how", ["fit", "predict", "nan", "inf"])
def test_a_failed_fit_is_no_number(how, norm):
    with pytest.warns(StabilityWarning, match="1 fit failed.*for row 7"):
        found = replace_one(Fragile(how), X, y, [3, 7], X[:2], [0.5, 9], norm=norm)
    assert found.distance[0] == pytest.approx(abs(y[3] - 0.5) / 60)
    assert np.isnan(found.distance[1])


@pytest.mark.parametrize("how", ["fit", "predict", "nan"])
def test_a_study_counts_and_names_its_failures(how):
    study = measure(Fragile(how, 0.7), DATA, sizes=[10], trials=30, pilot=10)
    failed = study.failures.query("phase == 'trial'")
    assert 0 < len(failed) == 30 - len(study.pairs)
    assert (study.pairs.distance > 0).all()
    assert any(f"{len(study.failures)} fits failed" in text for text in study.cautions)


def test_it_is_an_error_when_all_fail():
    with pytest.raises(RunError, match="too large"):
        measure(Fragile(limit=-9), DATA, sizes=[10], trials=2)
    with pytest.raises(RunError, match="too large"):
        replace_one(Fragile(), X, y, [0], X[:1], [9.0])


@pytest.mark.parametrize("hold", [np.asarray, pd.DataFrame, sparse.csr_matrix])
def test_float32_is_fitted_as_float64(hold):
    short = [part.astype(np.float32) for part in (X, y, X_new, y_new)]
    wide = [part.astype(float) for part in short]
    found, expected = (
        replace_one(Ridge(), hold(a), b, [0, 1, 2], hold(c), d) for a, b, c, d in (short, wide)
    )
    np.testing.assert_array_equal(found.distance, expected.distance)


def ill_conditioned():
    rng = np.random.default_rng(0)
    year = np.arange(1947.0, 1967)
    noise = rng.normal(size=(3, 20))
    frame = pd.DataFrame({"year": year, "a": 900 * year + 99 * noise[0], "b": year / 7 + noise[1]})
    return frame, 30 * year + 50 * noise[2]


def exact_fit(table):
    """Least squares on fractions, the target last: the normal equations by elimination."""
    system = table[:, :-1].T @ table
    for j in range(len(system)):
        pivot = system[j] / system[j, j]
        system -= np.outer(system[:, j], pivot)
        system[j] = pivot
    return system[:, -1]


def test_ill_conditioned_least_squares_keeps_its_digits():
    frame, target = ill_conditioned()
    found = influence(LinearRegression(), frame, target, perturbation="remove", resamples=0)
    table = np.vectorize(Fraction, [object])(np.column_stack([np.ones(20), frame, target]))
    dfbeta = [exact_fit(table) - exact_fit(np.delete(table, i, 0)) for i in range(20)]
    np.testing.assert_allclose(found.coefficients.change, np.ravel(dfbeta).astype(float), rtol=1e-7)


def test_collinear_columns_without_a_penalty_get_the_minimum_norm():
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(total=lambda f: f.a + f.c)
    with pytest.warns(StabilityWarning, match="do not determine"):
        found = influence(Ridge(alpha=0), frame, y, rows=[0], resamples=0)
    expected = np.linalg.pinv(frame - frame.mean(), rcond=1e-10) @ (y - y.mean())
    np.testing.assert_allclose(found.terms.estimate[1:], expected, rtol=1e-8)


@pytest.mark.parametrize("learner", [LinearRegression(), Ridge(alpha=0)])
def test_a_row_of_leverage_one_is_named(learner):
    frame = pd.DataFrame(X, index=[f"r{i}" for i in range(60)], columns=["a", "b", "c"])
    frame["only"] = (np.arange(60) == 2) * 1.0
    with pytest.warns(StabilityWarning, match="Without row r2, the data do not determine 'only'"):
        found = influence(learner, frame, y, perturbation="remove", rows=[1, 2, 3], resamples=0)
    assert found.rows.distance.notna().all()


@pytest.mark.parametrize(
    ("n", "d", "scale", "lam"), [(10, 30, 1e5, 0.1), (2, 3, 1, 1e-12), (5, 8, 1e3, 1e-6)]
)
def test_the_hinge_certificate_covers_the_exact_hard_margin_solution(n, d, scale, lam):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        X, y = rng.standard_normal((n, d)), np.resize([1.0, -1.0], n)
        signed = y[:, None] * X
        # The least h with every margin at least 1, by Lawson and Hanson's reduction.
        weights = optimize.nnls(np.vstack([signed.T, np.ones(n)]), np.append(np.zeros(d), 1))[0]
        exact = (
            np.linalg.lstsq(signed[weights > 0], np.ones((weights > 0).sum()), rcond=None)[0]
            / scale
        )
        model = stabexp.RERMClassifier("hinge", lam=lam).fit(X * scale, y)
        assert np.linalg.norm(model.coef_ - exact) <= model.error_bound_ + 1e-14 * np.linalg.norm(
            exact
        )

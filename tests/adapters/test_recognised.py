"""The five scikit-learn estimators that get the paper's bounds, and λ in their terms."""

import math

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

from stabexp import (
    RERMClassifier,
    RERMRegressor,
    SyntheticClassification,
    SyntheticRegression,
    Table,
    measure,
    replace_one,
)
from stabexp.adapters.penalty_settings import logistic_at

N, LAM = 40, 0.1
C = 1 / (2 * N * LAM)
NUMBERS, CLASSES = SyntheticRegression(3), SyntheticClassification(3, noise=0.1)
EXACT = {"fit_intercept": False, "C": C, "tol": 1e-10, "max_iter": 100_000}
TWINS = {
    "Ridge": (Ridge(N * LAM, fit_intercept=False), RERMRegressor("squared", LAM), NUMBERS),
    "KernelRidge": (KernelRidge(N * LAM), RERMRegressor("squared", LAM), NUMBERS),
    "LogisticRegression": (LogisticRegression(**EXACT), RERMClassifier("logistic", LAM), CLASSES),
    "LinearSVC": (LinearSVC(loss="hinge", **EXACT), RERMClassifier("hinge", LAM), CLASSES),
    "LinearSVR": (LinearSVR(**EXACT), RERMRegressor("absolute", LAM), NUMBERS),
}


def study_of(learner, data, **more):
    return measure(learner, data, **{"sizes": [N], "trials": 3, "pilot": 3} | more)


def check(study, statement="prop3", version="corrected"):
    (row,) = study.checks.query("statement == @statement and version == @version").itertuples()
    return row


@pytest.mark.sweep
@pytest.mark.parametrize("name", TWINS)
def test_it_gets_the_distances_and_the_bounds_of_its_built_in_twin(name):
    outside, built_in, data = TWINS[name]
    found, expected = study_of(outside, data), study_of(built_in, data)
    np.testing.assert_allclose(found.pairs.distance, expected.pairs.distance, atol=1e-5)
    np.testing.assert_allclose(found.samples.risk, expected.samples.risk, atol=1e-5)
    np.testing.assert_allclose(found.checks.bound, expected.checks.bound, rtol=1e-12)
    assert found.checks.verdict.tolist() == expected.checks.verdict.tolist()
    assert check(found).verdict == "consistent"


def test_a_penalised_intercept_counts_as_a_feature():
    study = study_of(LinearSVC(loss="hinge", C=C), CLASSES)
    assert check(study).bound == pytest.approx(math.sqrt(2) / (LAM * N))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("settings", "B"),
    [({"kernel": "rbf", "gamma": 2.0}, 1), ({"kernel": "poly", "gamma": 1, "degree": 2}, 5)],
)
def test_a_kernel_gives_its_own_feature_bound(settings, B):
    learner, data = KernelRidge(N * LAM, **settings), SyntheticRegression(3, feature_bound=2)
    study = study_of(learner, data)
    R = math.sqrt(1 / (4 * LAM))
    assert study.norm == "rkhs"
    assert check(study).bound == pytest.approx(2 * (B * R + 1) * B / (LAM * N))
    assert "rkhs" in check(study_of(learner, data, norm="predictions")).reason


@pytest.mark.parametrize(
    ("learner", "data", "remedy"),
    [
        (Ridge(), NUMBERS, "fit_intercept=False"),
        (Ridge(0, fit_intercept=False), NUMBERS, "above 0"),
        (Ridge(fit_intercept=False, positive=True), NUMBERS, "positive=False"),
        (KernelRidge(kernel="sigmoid"), NUMBERS, "positive semidefinite"),
        (LogisticRegression(), CLASSES, "fit_intercept=False"),
        (LogisticRegression(C=np.inf, fit_intercept=False), CLASSES, "above 0"),
        (LogisticRegression(solver="liblinear", class_weight="balanced"), CLASSES, "class_weight"),
        (LinearSVC(), CLASSES, "loss='hinge'"),
        (LinearSVC(penalty="l1"), CLASSES, "penalty='l2'"),
        (LinearSVC(loss="hinge", intercept_scaling=3), CLASSES, "intercept_scaling=1"),
        (LinearSVR(epsilon=0.1), NUMBERS, "epsilon=0"),
    ],
)
def test_an_unmet_assumption_is_named_with_the_setting_to_change(learner, data, remedy):
    study = study_of(learner, data, trials=1)
    assert remedy in check(study).reason
    assert set(study.checks.query("version != 'plug_in'").verdict) == {"not_applicable"}
    assert check(study, "lemma1", "plug_in")


def test_a_sparse_penalty_is_not_taken_for_the_square_one():
    old = getattr(LogisticRegression(), "penalty", None) == "l2"  # before scikit-learn 1.8
    sparse_penalty = {"penalty": "l1"} if old else {"l1_ratio": 1}
    learner = LogisticRegression(solver="liblinear", **sparse_penalty)
    assert "not ℓ2" in check(study_of(learner, CLASSES, trials=1)).reason


def test_several_scores_get_no_bound():
    X, y = NUMBERS.sample(90, np.random.default_rng(0))
    for learner, target in [
        (Ridge(fit_intercept=False), np.column_stack([y, -y])),
        (LogisticRegression(fit_intercept=False), np.arange(90) % 3),
    ]:
        assert "one score" in check(study_of(learner, Table(X, target), trials=1)).reason


def test_a_subclass_is_not_recognised():
    class Doubled(Ridge):
        def fit(self, X, y):
            return super().fit(X, 2 * y)

    assert set(study_of(Doubled(fit_intercept=False), NUMBERS).checks.version) == {"plug_in"}


@pytest.mark.parametrize("name", ["LogisticRegression", "LinearSVC", "LinearSVR"])
@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_matrix])
def test_the_error_covers_a_loose_solver(name, hold):
    outside, built_in, data = TWINS[name]
    # With a strong penalty every example lies inside the hinge, where one step is exact.
    loose = clone(outside).set_params(tol=0.03, C=10 * C)
    built_in = clone(built_in).set_params(lam=LAM / 10)
    (X, y), new = data.sample(N, np.random.default_rng(0)), data.sample(5, np.random.default_rng(1))
    found, exact = (replace_one(e, hold(X), y, range(5), *new) for e in (loose, built_in))
    off = np.abs(found.distance - exact.distance)
    assert off.max() > exact.error.max()
    assert (off <= found.error + exact.error).all()


def test_wide_sparse_data_is_not_made_dense_for_a_certificate():
    X = sparse.random(30, 50_000, density=2e-4, format="csr", random_state=0)
    y = np.arange(30) % 2
    found = replace_one(LinearSVC(loss="hinge"), X, y, [0], X[1], y[1:2])
    assert found.distance[0] > 0
    assert np.isnan(found.error[0])


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("learner", "data", "setting"),
    [
        (Ridge(), NUMBERS, "alpha=1.0"),
        (KernelRidge(), NUMBERS, "alpha=1"),
        (SVR(), NUMBERS, "C=1.0"),
        (make_pipeline(SVC(kernel="linear")), CLASSES, "svc__C=1.0"),
        (lambda n: Ridge(n * LAM), NUMBERS, None),
        (GridSearchCV(Ridge(), {"alpha": [2]}, cv=2), NUMBERS, None),
        (LogisticRegression(C=np.inf), CLASSES, None),
        (LogisticRegressionCV(Cs=[1.0], cv=2), CLASSES, None),
    ],
)
def test_a_fixed_setting_is_said_to_make_lambda_fall(learner, data, setting):
    cautions = study_of(learner, data, sizes=[30, 40], trials=1).cautions
    said = [text.split()[2] for text in cautions if "λ fall as 1/n" in text]
    assert said == ([setting] if setting else [])


def test_the_bound_falls_only_for_a_function_of_n():
    learners = {
        "fixed": LogisticRegression(C=C, solver="liblinear"),
        "scaled": lambda n: LogisticRegression(C=1 / (2 * n * LAM), solver="liblinear"),
    }
    checks = study_of(learners, CLASSES, sizes=[N, 4 * N], trials=1).checks
    bounds = (
        checks.query("statement == 'prop3' and version == 'corrected'").groupby("learner").bound
    )
    ratios = bounds.last() / bounds.first()
    assert ratios["scaled"] == pytest.approx(1 / 4)
    assert ratios["fixed"] >= 1


@pytest.mark.parametrize("name", TWINS)
def test_no_bound_is_granted_to_a_fit_that_minimises_something_else(name, monkeypatch):
    outside, _, data = TWINS[name]
    fit, setting = type(outside).fit, "C" if "C" in vars(outside) else "alpha"

    def with_another_meaning(self, X, y):
        vars(self)[setting] *= 2
        return fit(self, X, y)

    monkeypatch.setattr(type(outside), "fit", with_another_meaning)
    row = check(study_of(outside, data))
    assert row.verdict == "not_applicable"
    assert "a test fit does not minimise" in row.reason


@pytest.mark.sweep
@pytest.mark.parametrize(
    "solver", ["lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"]
)
@pytest.mark.parametrize("lam", [1e-8, LAM, 1e4])
def test_every_solver_is_trusted_at_any_strength_in_the_installed_version(solver, lam):
    learner = LogisticRegression(**logistic_at(N, lam), solver=solver, fit_intercept=False)
    expected = check(study_of(RERMClassifier(lam=lam), CLASSES, trials=1)).bound
    assert check(study_of(learner, CLASSES, trials=1)).bound == pytest.approx(expected)

"""Forecasts for changes of many rows, and what is said where a forecast does not hold."""

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

import stabexp
from stabexp import (
    Remove,
    Replace,
    RERMClassifier,
    RERMRegressor,
    SyntheticClassification,
    SyntheticRegression,
    Table,
)
from stabexp.report import sections


class Gaussian:
    """y is the sum of standard normal columns plus noise. The columns then get their `units`."""

    def __init__(self, units, labels=False):
        self.units = np.array(units, dtype=float)
        self.labels = labels

    def sample(self, n, rng):
        X = rng.normal(size=(n, len(self.units)))
        y = X.sum(axis=1) + 2 * rng.normal(size=n)
        return X * self.units, (y > 0).astype(int) if self.labels else y


class RareColumn:
    def sample(self, n, rng):
        X = np.column_stack([rng.normal(size=(n, 3)), rng.random(n) < 0.01])
        return X, X.sum(axis=1) + rng.normal(size=n)


def distance(learner, data, n, **options):
    return stabexp.forecast(learner, data, [n], **options).set_index("quantity").loc["distance"]


@pytest.mark.parametrize("k", [1, 10, 31, 200, 360])
def test_a_shrunk_mean_has_the_closed_form_for_k_rows(k):
    # h = mean(y)/2 with y = ±1, so each row's influence has the variance 1/4.
    coin = Table([[1.0], [1.0]], [-1.0, 1.0])
    removed = distance(RERMRegressor(lam=1), coin, 400, perturbation=Remove(k))
    replaced = distance(RERMRegressor(lam=1), coin, 400, perturbation=Replace(k))
    assert removed["rms"] == pytest.approx(np.sqrt(k / (4 * 400 * (400 - k))), rel=0.025)
    assert replaced["rms"] == pytest.approx(np.sqrt(2 * k / 4) / 400, rel=0.025)


@pytest.mark.sweep
@pytest.mark.parametrize(("k", "alpha"), [(1, 300), (20, 1), (300, 1), (450, 300)])
def test_removals_from_ridge_meet_plain_refits_although_lam_changes(k, alpha):
    data = Gaussian([1, 1, 1])
    rng = np.random.default_rng(0)

    def ridge(X, y):
        return np.linalg.solve(X.T @ X + alpha * np.eye(3), X.T @ y)

    samples = (data.sample(600, rng) for _ in range(3000))
    moves = [np.linalg.norm(ridge(X, y) - ridge(X[k:], y[k:])) for X, y in samples]
    forecast = distance(Ridge(alpha, fit_intercept=False), data, 600, perturbation=Remove(k))
    assert forecast["mean"] == pytest.approx(np.mean(moves), rel=0.05)
    assert forecast["reason"] == ""


NARROW = KernelRidge(20, kernel="rbf", gamma=3)
WIDE_SGD = stabexp.LinearSGDRegressor(step=0.4, epochs=30, radius=1e3)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("learner", "data", "n", "options", "reason"),
    [
        (RERMRegressor(lam=1e-7), SyntheticRegression(50), 50, {}, "leverages"),
        (RERMRegressor(), SyntheticRegression(5), 999, {"perturbation": Remove(990)}, "leverages"),
        (RERMClassifier(lam=1e-5), SyntheticClassification(50, noise=0.1), 400, {}, "leverages"),
        (Ridge(0.01), RareColumn(), 150, {}, "leverages"),
        (WIDE_SGD, SyntheticRegression(30), 40, {}, "leverages"),
        (KernelRidge(0.1, kernel="rbf", gamma=2), Gaussian([1] * 4), 200, {}, "leverages"),
        (NARROW, Gaussian([1] * 4), 200, {"norm": "predictions"}, "directions"),
        (LogisticRegression(max_iter=3), Gaussian([1, 10, 0.1], True), 400, {}, "does not reach"),
        (LinearRegression(), Gaussian([1e9, 1, 1e-9]), 200, {}, "does not reach"),
    ],
)
def test_a_forecast_that_does_not_hold_keeps_its_number_and_says_why(
    learner, data, n, options, reason
):
    forecast = distance(learner, data, n, **options)
    assert forecast["reason"].startswith("unreliable: ")
    assert reason in forecast["reason"]
    assert forecast["rms"] > 0


@pytest.mark.parametrize(
    ("learner", "data", "n"),
    [
        (RERMRegressor(lam=1), SyntheticRegression(50), 50),  # the penalty keeps leverages small
        (LinearRegression(), Gaussian([100, 1, 0.01]), 200),
        (LinearRegression(), SyntheticRegression(3, noise=0), 200),
        (LogisticRegression(), Gaussian([1, 1, 1], True), 400),
        (LogisticRegression(solver="liblinear"), Gaussian([1, 1, 1], True), 400),
        (NARROW, Gaussian([1] * 4), 200),  # in its RKHS the part that is cut off is allowed for
    ],
)
def test_a_forecast_that_holds_has_no_doubt(learner, data, n):
    table = stabexp.forecast(learner, data, [n])
    assert table["mean"].notna().all()
    assert not table["reason"].str.contains("unreliable").any()


def test_the_units_of_the_columns_do_not_change_a_forecast_of_predictions():
    plain, scaled = (
        distance(LinearRegression(), Gaussian(units), 200, norm="predictions")["mean"]
        for units in ([1, 1, 1], [1e9, 1, 1e-9])
    )
    assert scaled == pytest.approx(plain, rel=0.01)


@pytest.mark.thorough
def test_a_study_cautions_at_the_sizes_where_its_forecast_is_far_off():
    data = SyntheticRegression(30, condition=100)
    learners = {"weak": RERMRegressor(lam=0.001), "strong": RERMRegressor(lam=1)}
    study = stabexp.measure(learners, data, sizes=[40, 400], trials=60, pairs=5, pilot=20)
    (caution,) = study.cautions
    assert caution.startswith("weak: The forecast is far off at n=40, so")
    assert "leverages" in caution
    (sentence,) = sections.missing_forecasts(study)
    assert "weak are unreliable at n = 40." in sentence

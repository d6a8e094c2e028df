"""Forecasts against closed forms and against plain measurement."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

import stabexp
from stabexp import LinearSGDClassifier, RERMClassifier, RERMRegressor, Table

pytestmark = pytest.mark.filterwarnings("ignore::stabexp.StabilityWarning")
NUMBERS, CLASSES = stabexp.SyntheticRegression(4), stabexp.SyntheticClassification(4, noise=0.1)


def test_a_shrunk_mean_has_its_closed_form():
    # h = mean(y)/(1 + λ) with y = ±1, and λ = 1.
    table = stabexp.forecast(RERMRegressor(lam=1), Table([[1.0], [1.0]], [-1.0, 1.0]), [100])
    found = table.set_index("quantity")
    assert found.loc["distance", "mean"] == pytest.approx(1 / 200, rel=0.03)
    assert found.loc["deviation", "rms"] == pytest.approx(1 / 20, rel=0.03)
    assert found.loc["deviation", "quantile"] == pytest.approx(1.96 / 20, rel=0.03)
    assert found.loc["gap", "mean"] == pytest.approx(1 / 100)


@pytest.mark.parametrize(
    ("learner", "data", "more"),
    [
        (RERMRegressor(lam=0.05), NUMBERS, {}),
        (RERMRegressor(lam=0.05), NUMBERS, {"norm": "predictions", "perturbation": "remove"}),
        (RERMClassifier(lam=0.02, p=1.5), CLASSES, {}),
        (Ridge(alpha=20), NUMBERS, {}),
        (LinearRegression(), NUMBERS, {}),
        (LogisticRegression(C=0.1, tol=1e-8), CLASSES, {}),
    ],
)
@pytest.mark.slow
def test_it_meets_the_measurement(learner, data, more):
    study = stabexp.measure(learner, data, sizes=[400], trials=150, pairs=4, pilot=40, **more)
    measured, forecast = (t.set_index("quantity") for t in (study.summary, study.forecast))
    for quantity in ("distance", "deviation"):
        low, high = measured.loc[quantity, ["mean_low", "mean_high"]]
        assert 0.95 * low < forecast.loc[quantity, "mean"] < 1.05 * high


@pytest.mark.parametrize("sampling", ["replacement", "shuffle"])
@pytest.mark.slow
def test_it_meets_the_root_mean_squares_of_sgd(sampling):
    learner = LinearSGDClassifier(step=0.05, epochs=2, lam=0.05, sampling=sampling)
    study = stabexp.measure(learner, CLASSES, sizes=[200], trials=400, pairs=32)
    forecast = study.forecast.set_index("quantity")["rms"]
    for quantity, table in (("distance", study.pairs), ("deviation", study.samples)):
        assert forecast[quantity] == pytest.approx(np.mean(table[quantity] ** 2) ** 0.5, rel=0.07)


def test_it_does_not_depend_on_the_fits():
    alone = stabexp.forecast(RERMRegressor(), NUMBERS, [50])
    for trials in (3, 9):
        study = stabexp.measure(RERMRegressor(), NUMBERS, sizes=[50], trials=trials, pilot=trials)
        assert study.forecast.equals(alone)


def test_it_is_too_low_where_d_is_near_n():
    data = stabexp.SyntheticRegression(30, condition=100)
    study = stabexp.measure(RERMRegressor(lam=0.001), data, sizes=[40], trials=60, pairs=5)
    measured, forecast = (t.set_index("quantity") for t in (study.summary, study.forecast))
    assert forecast.loc["distance", "mean"] < 0.85 * measured.loc["distance", "mean_low"]


@pytest.mark.parametrize(
    ("learner", "data", "reason"),
    [(RERMClassifier("hinge"), CLASSES, "hinge"), (DecisionTreeRegressor(), NUMBERS, "minimises")],
)
def test_where_there_is_none_the_reason_is_given(learner, data, reason):
    table = stabexp.forecast(learner, data, [50])
    assert table["mean"].isna().all()
    assert table["reason"].str.contains(reason).all()


@pytest.mark.sweep
@pytest.mark.parametrize("n", [400, 20_000])
def test_the_ellipsoid_holds_its_share_and_is_simpler_than_the_ball(n):
    study = stabexp.measure(RERMRegressor(), NUMBERS, sizes=[n], trials=400, delta=0.2)
    ellipsoid = study.ellipsoids.iloc[0]
    assert ellipsoid["held"] == pytest.approx(0.8, abs=0.06)  # three standard errors
    ball = study.checks.query("statement == 'thm1' and version == 'corrected'")["measured"].item()
    measured = study.summary.set_index("quantity").loc["rademacher", "mean"]
    assert ellipsoid["complexity"] == pytest.approx(measured, rel=0.15)  # nearly round here
    assert ellipsoid["complexity"] < ball


@pytest.mark.thorough
@pytest.mark.parametrize(
    "settings",
    [
        {"batch_size": 8, "step": 0.5},
        {"average": True},
        {"batch_size": 280, "step": 2.0, "sampling": "shuffle", "average": 0.5, "lam": 0.02},
    ],
)
def test_batches_and_averages_are_forecast(settings):
    learner, data = (
        stabexp.LinearSGDClassifier(**settings),
        stabexp.SyntheticClassification(5, noise=0.2),
    )
    study = stabexp.measure(learner, data, sizes=[400], trials=300, pairs=16, pilot=300)
    rms = study.forecast.set_index("quantity")["rms"]
    for name, values in {"distance": study.pairs, "deviation": study.samples}.items():
        assert rms[name] == pytest.approx(np.sqrt(np.mean(values[name] ** 2)), rel=0.07)


def test_momentum_has_no_forecast_and_no_bound():
    study = stabexp.measure(
        stabexp.LinearSGDClassifier(momentum=0.5), sizes=[30], trials=4, pilot=3
    )
    assert study.forecast["reason"].str.contains("momentum").all()
    own = study.checks[study.checks["version"] == "corrected"]
    assert set(own["verdict"]) == {"not_applicable"}
    assert own["reason"].str.contains("momentum").all()

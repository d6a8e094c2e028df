"""SGD and its twins against a plain NumPy loop."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.utils.estimator_checks import check_estimator

from stabexp import (
    InputError,
    LinearSGDClassifier,
    LinearSGDRegressor,
    RunError,
    SyntheticClassification,
    SyntheticRegression,
    measure,
    remove_one,
    replace_one,
)

TAU = 0.2
SLOPES = {
    "squared": lambda u, y: 2 * (u - y),
    "huber": lambda u, y: min(max(u - y, -TAU), TAU),
    "absolute": lambda u, y: np.sign(u - y),
    "logistic": lambda u, y: -y * expit(-y * u),
    "hinge": lambda u, y: -y * (y * u < 1),
    "sigmoid": lambda u, y: -y * expit(u) * expit(-u),
}
SETTINGS = [
    {"step": 0.5},
    {"step": 0.3, "lam": 0.1, "radius": 0.3, "sampling": "shuffle"},
    {"step": 0.9, "schedule": "inverse", "lam": 0.05},
    {"step": 0.8, "schedule": "inverse_sqrt", "sampling": "shuffle", "radius": 0.5},
]


def setting(loss, d=6, **settings):
    if loss in ("squared", "huber", "absolute"):
        learner = LinearSGDRegressor(loss, random_state=3, tau=TAU, **settings)
        return learner, SyntheticRegression(d)
    learner = LinearSGDClassifier(loss, random_state=3, **settings)
    return learner, SyntheticClassification(d, noise=0.1)


def by_loop(learner, X, y):
    h = np.zeros(X.shape[1])
    for t, i in enumerate(learner.index_stream(len(y)), 1):
        step = (
            learner.step / {"constant": 1, "inverse": t, "inverse_sqrt": t**0.5}[learner.schedule]
        )
        h = h - step * (SLOPES[learner.loss](X[i] @ h, y[i]) * X[i] + 2 * learner.lam * h)
        if learner.radius and np.linalg.norm(h) > learner.radius:
            h *= learner.radius / np.linalg.norm(h)
    return h


def twins_by_loop(learner, X, y, rows, X_new, y_new):
    ends = []
    for row, x, target in zip(rows, X_new, y_new, strict=True):
        X_i, y_i = X.copy(), y.copy()
        X_i[row], y_i[row] = x, target
        ends.append(by_loop(learner, X_i, y_i))
    return np.linalg.norm(ends - by_loop(learner, X, y), axis=1)


@pytest.mark.parametrize("loss", SLOPES)
@pytest.mark.parametrize("settings", SETTINGS, ids=lambda s: "-".join(map(str, s.values())))
def test_a_run_and_its_twins(loss, settings):
    learner, data = setting(loss, epochs=2.5, **settings)
    rng = np.random.default_rng(0)
    X, y = data.sample(20, rng)
    swaps = rng.integers(20, size=8), *data.sample(8, rng)
    np.testing.assert_allclose(learner.fit(X, y).coef_, by_loop(learner, X, y), atol=1e-11)
    found = replace_one(learner, X, y, *swaps).distance
    np.testing.assert_allclose(found, twins_by_loop(learner, X, y, *swaps), atol=1e-11)


@pytest.mark.parametrize("d", [1, 4, 9])
def test_many_twins_with_repeated_and_unvisited_rows(d):
    learner, data = setting("logistic", d, epochs=0.7, step=1.0)
    rng = np.random.default_rng(1)
    X, y = data.sample(30, rng)
    swaps = rng.integers(30, size=300), *data.sample(300, rng)
    found = replace_one(learner, X, y, *swaps).distance
    np.testing.assert_allclose(found, twins_by_loop(learner, X, y, *swaps), atol=1e-11)
    unvisited = ~np.isin(swaps[0], learner.index_stream(30))
    assert unvisited.any()
    assert not found[unvisited].any()


@pytest.mark.parametrize("loss", ["logistic", "sigmoid"])
def test_large_scores(loss):
    learner, data = setting(loss, step=0.05, epochs=1)
    X, y = data.sample(30, np.random.default_rng(2))
    np.testing.assert_allclose(learner.fit(40 * X, y).coef_, by_loop(learner, 40 * X, y), 1e-8)


def test_removing_a_row_runs_again_on_the_shorter_sample():
    learner, data = setting("squared")
    X, y = data.sample(12, np.random.default_rng(0))
    change = by_loop(learner, X[1:], y[1:]) - by_loop(learner, X, y)
    assert remove_one(learner, X, y, [0]).distance[0] == pytest.approx(np.linalg.norm(change))


def test_the_index_streams():
    shuffled = LinearSGDRegressor(epochs=2.5, sampling="shuffle", random_state=0).index_stream(20)
    assert len(shuffled) == 50
    assert sorted(shuffled[:20]) == sorted(shuffled[20:40]) == list(range(20))
    assert len(set(shuffled[40:])) == 10
    assert list(shuffled[:20]) != list(shuffled[20:40])
    drawn = LinearSGDRegressor(epochs=2000, random_state=0).index_stream(5)
    np.testing.assert_allclose(np.bincount(drawn), 2000, rtol=0.08)
    assert np.mean(drawn[1:] == drawn[:-1]) == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("step", [2.5, 1e3, 1e200])
def test_divergence_names_the_step(step):
    learner, data = setting("squared", 2, step=step)
    X, y = data.sample(50, np.random.default_rng(0))
    for run in (
        lambda: learner.fit(X, y),
        lambda: replace_one(learner, X, y, [0], X[1:2], y[1:2]),
        lambda: measure(learner, data, sizes=[50], trials=3),
    ):
        with pytest.raises(RunError, match="diverged with step=") as caught:
            run()
        assert f"step={step:g}" in str(caught.value)


def test_a_twin_that_diverges_alone_is_an_error_too():
    learner, data = setting("squared", 2, step=0.4, sampling="shuffle")
    X, y = data.sample(10, np.random.default_rng(0))
    with pytest.raises(RunError, match=r"step=0\.4"):
        replace_one(learner, X, y, [0], 1e3 * X[2:3], y[2:3])


@pytest.mark.parametrize(
    "settings",
    [
        {"step": 0},
        {"epochs": -1},
        {"epochs": 0.01},
        {"lam": -1},
        {"radius": 0},
        {"schedule": "cosine"},
        {"sampling": "cyclic"},
        {"loss": "hinge"},
        {"random_state": -1},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        LinearSGDRegressor(**settings).fit(np.eye(2), [0, 1])


# The checks' features are not scaled, so a constant step on the squared loss needs a projection.
@pytest.mark.parametrize(
    "learner",
    [LinearSGDClassifier(), LinearSGDRegressor(step=0.01, radius=2.0), LinearSGDRegressor("huber")],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_accepts_the_estimator(learner):
    check_estimator(learner)

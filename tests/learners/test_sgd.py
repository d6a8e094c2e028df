"""SGD and its twins against a plain NumPy loop."""

import math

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
    trajectory,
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
    {"step": 0.5, "batch_size": 7, "lam": 0.05, "sampling": "shuffle"},
    {"step": 0.2, "momentum": 0.8, "lam": 0.02, "radius": 0.6},
    {"step": 0.5, "average": True},
    {"step": 0.6, "schedule": "inverse_sqrt", "batch_size": 4, "momentum": 0.5, "average": 0.25},
]


def setting(loss, d=6, **settings):
    if loss in ("squared", "huber", "absolute"):
        learner = LinearSGDRegressor(loss, random_state=3, tau=TAU, **settings)
        return learner, SyntheticRegression(d)
    learner = LinearSGDClassifier(loss, random_state=3, **settings)
    return learner, SyntheticClassification(d, noise=0.1)


def by_loop(learner, X, y, stop=None):
    """What the learner gives after `stop` steps."""
    h, v, iterates = np.zeros(X.shape[1]), 0, []
    stream, size = learner.index_stream(len(y)), learner.batch_size
    for t, batch in enumerate(np.split(stream, range(size, len(stream), size))[:stop], 1):
        step = (
            learner.step / {"constant": 1, "inverse": t, "inverse_sqrt": t**0.5}[learner.schedule]
        )
        gradient = np.mean([SLOPES[learner.loss](X[i] @ h, y[i]) * X[i] for i in batch], axis=0)
        v = learner.momentum * v + gradient + 2 * learner.lam * h
        h = h - step * v
        if learner.radius and np.linalg.norm(h) > learner.radius:
            h *= learner.radius / np.linalg.norm(h)
        iterates.append(h)
    return np.mean(iterates[-max(math.ceil(learner.average * len(iterates)), 1) :], axis=0)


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


@pytest.mark.sweep
@pytest.mark.parametrize("loss", ["huber", "hinge", "sigmoid"])
@pytest.mark.parametrize("settings", SETTINGS)
def test_each_snapshot_is_a_run_that_stopped_there(loss, settings):
    learner, data = setting(loss, epochs=2.5, **settings)
    (X, y), (X_new, y_new), rows = data.sample(20, 0), data.sample(5, 1), [3, 3, 19, 0, 7]
    found = trajectory(learner, X, y, rows, X_new, y_new, snapshots=4)
    T = math.ceil(50 / learner.batch_size)
    assert found["step"].tolist() == [math.ceil(T * k / 4) for k in (1, 2, 3, 4)] * 5
    for line in found.itertuples():
        X_i, y_i = X.copy(), y.copy()
        X_i[rows[line.pair]], y_i[rows[line.pair]] = X_new[line.pair], y_new[line.pair]
        move = by_loop(learner, X, y, line.step) - by_loop(learner, X_i, y_i, line.step)
        assert line.distance == pytest.approx(np.linalg.norm(move), rel=1e-9, abs=1e-13)
    ends = replace_one(learner, X, y, rows, X_new, y_new).distance
    assert found["distance"][3::4].tolist() == ends.tolist()


def test_a_share_of_the_iterates_is_not_rounded_up_by_floating_point():
    X, y = SyntheticRegression(3).sample(100, 0)
    fits = (
        LinearSGDRegressor(epochs=1, average=a, random_state=0).fit(X, y) for a in (0.07, 0.065)
    )
    np.testing.assert_array_equal(*(fit.coef_ for fit in fits))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number of at least 1"),
        ({"batch_size": 2.5}, "batch_size must be a whole number"),
        ({"batch_size": 31}, "batch_size=31 is above the sample's 30 rows"),
        ({"momentum": 1}, r"momentum must be a number in \[0, 1\)"),
        ({"momentum": -0.1}, "momentum must be"),
        ({"average": 10}, "share of the last iterates"),
        ({"average": "yes"}, "average"),
    ],
)
def test_bad_variants_are_refused(settings, message):
    learner, (X, y) = LinearSGDRegressor(**settings), SyntheticRegression().sample(30, 0)
    for call in (
        lambda: learner.fit(X, y),
        lambda: measure(learner, sizes=[30, 60], trials=2),
        lambda: trajectory(learner, X, y, [0], X[:1], y[:1]),
    ):
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize("settings", [{"momentum": 0.99}, {"average": True}, {"batch_size": 3}])
def test_a_variant_that_diverges_says_so(settings):
    X, y = SyntheticRegression(2).sample(100, 0)
    with pytest.raises(RunError, match="SGD diverged with step=3"):
        trajectory(LinearSGDRegressor(step=3, **settings), X, y, [0], X[:1], -y[:1])


def test_momentum_that_swings_ever_wider_has_diverged():
    X, y = SyntheticRegression(3).sample(50, 0)
    with pytest.raises(RunError, match="lower the momentum"):
        LinearSGDRegressor(step=0.2, momentum=0.99, random_state=0).fit(X, y)
    assert LinearSGDRegressor(step=0.01, momentum=0.9, random_state=0).fit(X, y).score(X, y) > 0.5

"""Twins along their training, on one sample and in a study."""

import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge, SGDClassifier, SGDRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline

import stabexp
from stabexp import InputError, LinearSGDClassifier, LinearSGDRegressor, measure, trajectory
from stabexp.analysis.trajectories import against_bound, by_first_visit
from stabexp.cli import main
from stabexp.report.catalogue import TRAINING

X, Y = stabexp.SyntheticClassification(4, noise=0.2).sample(30, 0)
SMALL = {"sizes": [30], "trials": 8, "pairs": 5, "pilot": 3}


@pytest.mark.parametrize("average", [False, True, 0.5])
@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize(
    ("settings", "G", "stretch"),
    [
        ({"loss": "huber", "lam": 0.2, "tau": 0.1}, 0.1, lambda step: 1 - 0.4 * step),
        ({"loss": "sigmoid", "schedule": "inverse"}, 0.25, lambda step: 1 + step / 108**0.5),
    ],
)
def test_the_running_bound_is_the_recursion(settings, G, stretch, batch, average):
    kind = LinearSGDRegressor if "tau" in settings else LinearSGDClassifier
    learner = kind(
        step=0.5, epochs=3, batch_size=batch, average=average, random_state=1, **settings
    )
    found = trajectory(learner, X, Y, [2, 9, 2], X[:3], -Y[:3], snapshots=6)
    stream = learner.index_stream(30)
    for pair, row in enumerate([2, 9, 2]):
        d = [0.0]
        for t, rows in enumerate(np.split(stream, range(batch, 90, batch)), 1):
            step = 0.5 / t if "schedule" in settings else 0.5
            d.append(stretch(step) * d[-1] + 2 * G * step * np.mean(rows == row))
        own = found[found["pair"] == pair]
        expected = [np.mean(d[: t + 1][-max(math.ceil(average * t), 1) :]) for t in own["step"]]
        np.testing.assert_allclose(own["bound"], expected, rtol=1e-12)
        assert set(own["first_visit"]) == {np.argmax(stream == row) // batch + 1}


@pytest.mark.parametrize("settings", [{}, {"batch_size": 7}, {"batch_size": 3, "average": 0.4}])
def test_the_running_bound_is_attained_where_the_slope_never_changes(settings):
    learner = LinearSGDRegressor("huber", step=0.01, random_state=0, **settings)
    found = trajectory(learner, np.ones((20, 1)), np.full(20, 99.0), [4], [[1.0]], [-99.0])
    assert found["bound"].max() > 0
    np.testing.assert_allclose(found["distance"], found["bound"], rtol=1e-9, atol=1e-15)


def test_without_a_bound_the_notes_say_why():
    for learner, norm, why in (
        (LinearSGDClassifier(momentum=0.5), 2, "with momentum"),
        (LinearSGDClassifier(), 1, "does not bound this norm"),
        (LinearSGDClassifier(), "predictions", "does not bound this norm"),
    ):
        found = trajectory(learner, X, Y, [0], X[:1], -Y[:1], norm=norm)
        assert found["bound"].isna().all()
        assert why in " ".join(found.attrs["notes"])
        end = stabexp.replace_one(learner, X, Y, [0], X[:1], -Y[:1], norm=norm).distance[0]
        assert found["distance"].iloc[-1] == pytest.approx(end, rel=1e-12)
        assert not found.query("step < first_visit")["distance"].any()


def test_partial_fit_gets_a_snapshot_after_each_pass():
    learner, labels = (
        SGDClassifier("log_loss", alpha=0.1, random_state=0),
        np.where(Y > 0, "a", "b"),
    )
    found = trajectory(learner, X, labels, [5], X[:1], labels[:1], snapshots=4)
    X_i, y_i, one, other = X.copy(), labels.copy(), clone(learner), clone(learner)
    X_i[5], y_i[5] = X[0], labels[0]
    for model in (one, other):  # an integer would give every pass the same order
        model.random_state = np.random.RandomState(0)
    for line in found.itertuples():
        one.partial_fit(X, labels, classes=["a", "b"])
        other.partial_fit(X_i, y_i, classes=["a", "b"])
        move = np.append(one.coef_ - other.coef_, one.intercept_ - other.intercept_)
        assert line.distance == pytest.approx(np.linalg.norm(move), rel=1e-12)
    assert found["step"].tolist() == [1, 2, 3, 4]


def test_memory_does_not_grow_with_steps_times_pairs():
    def peak(epochs):
        learner, at = (
            LinearSGDClassifier(epochs=epochs, lam=0.01, random_state=0),
            np.arange(300) % 30,
        )
        tracemalloc.start()
        trajectory(learner, X, Y, at, X[at], -Y[at], snapshots=5)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1)
    assert peak(1000) - peak(10) < 30_000 * 8 * 20  # a few values a step, where 300 × 4 is one path


@pytest.mark.thorough
def test_a_study_ends_each_trajectory_at_its_pair_and_changes_no_other_number(tmp_path):
    learner = LinearSGDClassifier(batch_size=2, average=0.5)
    more = SMALL | {"perturbation": stabexp.Replace(2)}
    study = measure(learner, snapshots=4, out=tmp_path / "s", figures=list(TRAINING), **more)
    pd.testing.assert_frame_equal(study.pairs, measure(learner, **more).pairs, check_exact=True)
    assert study.trajectories["distance"][3::4].tolist() == study.pairs["distance"].tolist()
    pd.testing.assert_frame_equal(stabexp.load(tmp_path / "s").trajectories, study.trajectories)
    drawn = {path.stem for path in (tmp_path / "s/figures").glob("*.png")}
    assert drawn == {"trajectory", "running_bound", "first_visit"}
    assert "sure bound at none of 160 snapshots" in (tmp_path / "s/report.html").read_text()
    halved = study.trajectories.assign(bound=study.trajectories["distance"] / 2)
    assert against_bound(halved)["exceeded"].item() == (halved["distance"] > 0).sum() > 0
    early, late = by_first_visit(study.trajectories)
    assert early["first_visit"].max() < late["first_visit"].min()


def test_a_study_follows_a_network_by_layer_and_names_who_it_cannot_follow():
    learners = {
        "net": MLPRegressor(hidden_layer_sizes=(3,), max_iter=2),
        "still": make_pipeline(MLPRegressor(max_iter=2)),
    }
    study = measure(learners, norm="parameters", snapshots=3, **SMALL | {"pairs": 1})
    table = study.trajectories
    assert set(table["learner"]) == {"net"}
    np.testing.assert_allclose(
        np.hypot(table["part: layer 1"], table["part: layer 2"]), table["distance"]
    )
    assert table[["held_out_risk", "empirical_risk"]].notna().all(axis=None)
    assert any(note.startswith("still: Pipeline has no partial_fit") for note in study.notes)
    assert len(stabexp.plot(study, "layers").lines) == 3
    assert len(stabexp.plot(study, "training_gap").lines) == 1


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("learner", "settings", "message"),
    [
        (Ridge(), {}, "Ridge has no partial_fit"),
        (SGDRegressor(early_stopping=True), {}, "The first call of partial_fit failed"),
        (LinearSGDRegressor(), {"snapshots": -1}, "snapshots must be a whole number"),
    ],
)
def test_what_cannot_be_followed_is_refused(learner, settings, message):
    with pytest.raises(InputError, match=message):
        trajectory(learner, X, 0.5 * Y, [0], X[:1], Y[:1], **settings)
    with pytest.raises(InputError, match=message):
        measure(learner, **SMALL | {"snapshots": 3} | settings)


def test_the_command_line(tmp_path, capsys):
    words = f"measure --learner sgd-convex --set average=true --out {tmp_path}/o"
    words += " --sizes 20 --trials 4 --jobs 1"
    assert main([*words.split(), "--snapshots", "3", "--perturbation", "remove"]) == 2
    assert "only under replacement" in capsys.readouterr().err
    assert main([*words.split(), "--snapshots", "3", "--figures"]) == 0
    assert len(stabexp.load(tmp_path / "o").trajectories) == 12

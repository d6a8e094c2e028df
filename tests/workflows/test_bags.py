"""Removal from forests and bagging ensembles, answered from one pool of bags."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Perceptron, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import stabexp
from stabexp import InputError, RunError, StabilityWarning
from stabexp.adapters import intake
from stabexp.adapters.bagged import as_bagged
from stabexp.cli import main
from stabexp.engine.bag_pool import BagPool
from stabexp.execution import memory
from stabexp.workflows import bags as bag_choice
from stabexp.workflows import gates

N = 30
rng = np.random.default_rng(0)
X = rng.normal(size=(N, 3))
Y = 2 * X[:, 0] + rng.normal(size=N)
Y[4] += 12
CLASSES = np.digitize(X[:, 0], [-0.5, 0.5])
CLASSES[7] = 3  # a class of one row
BAGGED_MEAN = BaggingRegressor(DummyRegressor())
FOREST = RandomForestRegressor(5)


@pytest.fixture(autouse=True)
def small_default_pools(monkeypatch):
    monkeypatch.setattr(bag_choice, "_USUAL_POOLS", (200, 200))


def removal(learner, X=X, y=Y, **options):
    return stabexp.influence(learner, X, y, perturbation="remove", resamples=0, **options)


def says(result, text):
    return any(text in note for note in result.notes)


def assert_covers(distance, error, truth):
    assert (np.abs(distance - truth) <= 4 * error).all()
    largest = np.argmax(truth)
    assert np.asarray(error)[largest] < 0.25 * truth[largest]


@pytest.mark.thorough
def test_the_bagged_mean_has_its_closed_form():
    found = stabexp.remove_one(BAGGED_MEAN, X, Y, bags=1000)
    assert_covers(found.distance, found.monte_carlo_error, np.abs(Y - Y.mean()) / (N - 1))
    assert np.isnan(found.error).all()
    assert found.norm == "predictions"
    assert says(found, "infinite ensemble")
    assert (found.distance > 0).all()


@pytest.mark.thorough
def test_groups_and_their_held_out_losses_have_their_closed_form():
    groups = np.r_[np.arange(20) // 2, 10 + np.arange(10)]
    rows = removal(BAGGED_MEAN, groups=groups, bags=1000).rows
    others = np.array([Y[groups != group].mean() for group in range(20)])
    assert_covers(rows["distance"], rows["monte_carlo_error"], np.abs(others - Y.mean()))
    losses = [np.mean((Y[groups == group] - others[group]) ** 2) for group in range(20)]
    assert np.sqrt(rows["held_out_loss"].to_numpy()) == pytest.approx(np.sqrt(losses), abs=0.15)


@pytest.mark.thorough
def test_weights_have_their_closed_form():
    weights = np.where(X[:, 0] > 0, 2.0, 1.0)
    weights[9] = 0
    rows = removal(BAGGED_MEAN, sample_weight=weights, bags=1000).rows
    truth = weights * np.abs(Y - np.average(Y, weights=weights)) / (weights.sum() - weights)
    assert_covers(rows["distance"], rows["monte_carlo_error"], truth)
    assert not rows["failed"].any()


@pytest.mark.thorough
def test_class_shares_have_their_closed_form_although_bags_lack_a_class():
    rows = removal(BaggingClassifier(DummyClassifier()), y=CLASSES, bags=600).rows
    one_hot = np.eye(4)[CLASSES]
    truth = np.linalg.norm(one_hot - one_hot.mean(axis=0), axis=1) / (N - 1)
    assert_covers(rows["distance"], rows["monte_carlo_error"], truth)
    assert rows["held_out_loss"].idxmax() == 7


@pytest.mark.thorough
def test_a_forest_agrees_with_large_forests_that_are_refitted():
    def predictions(kept, seed):
        forest = RandomForestRegressor(700, max_samples=20, random_state=seed)
        return forest.fit(X[kept], Y[kept]).predict(points)

    points = X + 0.1
    change = predictions(np.arange(N), 0) - predictions(np.arange(N) != 4, 1)
    forest = RandomForestRegressor(max_samples=20)
    found = stabexp.remove_one(forest, X, Y, [4], points=points, bags=700)
    assert found.distance[0] == pytest.approx(np.sqrt(np.mean(change**2)), rel=0.15)


@pytest.mark.slow
def test_a_forest_agrees_with_an_independent_larger_pool():
    n = 100
    X, y = stabexp.SyntheticRegression(4).sample(n, 0)
    rng = np.random.default_rng(1)
    counts = rng.multinomial(n, np.full(n, 1 / n), size=20_000)
    trees = (DecisionTreeRegressor(random_state=seed) for seed in range(len(counts)))
    outputs = np.array(
        [tree.fit(X, y, bag).predict(X) for tree, bag in zip(trees, counts, strict=True)]
    )
    # The product of two independent halves has no Monte Carlo bias.
    changes = []
    for half in (slice(0, None, 2), slice(1, None, 2)):
        lacks = counts[half].T == 0
        changes.append(lacks @ outputs[half] / lacks.sum(axis=1)[:, None] - outputs[half].mean(0))
    truth = np.sqrt(np.maximum(np.mean(changes[0] * changes[1], axis=1), 0))

    found = stabexp.remove_one(RandomForestRegressor(), X, y, bags=1000)
    assert np.mean(found.distance**2) == pytest.approx(np.mean(truth**2), rel=0.05)
    assert stats.spearmanr(found.distance, truth)[0] > 0.9
    assert 0.6 < np.std((found.distance - truth) / found.monte_carlo_error) < 1.3


WITH_GAPS = np.where(rng.random(X.shape) < 0.1, np.nan, X)
TWO_TARGETS = np.column_stack([CLASSES, Y > 0])
ENSEMBLES = {
    "missing values": (FOREST, WITH_GAPS, Y),
    "sparse rows": (FOREST, sparse.csr_matrix(X), Y),
    "two numbers": (ExtraTreesRegressor(bootstrap=True), X, np.column_stack([Y, -Y])),
    "two labels": (RandomForestClassifier(), X, TWO_TARGETS),
    "class weights": (
        RandomForestClassifier(class_weight="balanced"),
        X,
        np.array(list("abcd"))[CLASSES],
    ),
    "some columns": (BaggingClassifier(max_features=2, max_samples=0.5), X, CLASSES),
    "votes": (BaggingClassifier(Perceptron()), X, Y > 0),
}


@pytest.mark.parametrize(("ensemble", "X", "y"), ENSEMBLES.values(), ids=ENSEMBLES)
def test_the_members_add_up_to_the_ensemble(ensemble, X, y):
    learner = intake.adapt(intake.estimators_for(ensemble, N), [(X, y)])
    bagged = as_bagged(learner, X, y, 0)
    kind = "probabilities" if learner.target.classes else "scores"
    members = [member.fit.outputs(X, kind) for member in bagged.grow(X, y, 6, seed=3)]
    learner.estimator.set_params(n_estimators=6, random_state=3)
    assert np.mean(members, axis=0) == pytest.approx(learner.fit(X, y, 0).outputs(X, kind))


@pytest.mark.parametrize("ensemble", [FOREST, BaggingRegressor(max_samples=0.5)], ids=str)
def test_a_member_saw_the_rows_of_its_bag_and_no_others(ensemble):
    weights = np.linspace(1, 3, N)
    learner = intake.adapt(intake.estimators_for(ensemble, N), [(X, Y)], weights=weights)
    for fit, drawn_rows in as_bagged(learner, X, Y, 0).grow(X, Y, 5, seed=0):
        memorised = np.isclose(fit.outputs(X, "scores").ravel(), Y)
        assert set(np.flatnonzero(memorised)) == set(drawn_rows)


@pytest.mark.thorough
def test_the_held_out_loss_of_several_labels_is_that_of_the_out_of_bag_vote():
    apart = np.repeat([[0.0], [1.0], [2.0]], 10, axis=0)
    labels = np.column_stack([apart[:, 0], apart[:, 0] > 0]).astype(int)
    labels[3, 0] = 2
    labels[25, 1] = 0
    rows = removal(RandomForestClassifier(5), apart, labels).rows
    assert np.flatnonzero(rows["held_out_loss"]).tolist() == [3, 25]
    assert set(rows.nlargest(2, "distance")["row"]) == {3, 25}


@pytest.mark.thorough
def test_a_pipeline_is_its_forest_on_the_encoded_rows():
    frame = pd.DataFrame({"x": X[:, 0], "kind": list("abc") * 10})
    steps = ColumnTransformer([("x", StandardScaler(), ["x"]), ("kind", OneHotEncoder(), ["kind"])])
    result = removal(make_pipeline(steps, FOREST), frame, points=frame[:9])
    encoded = steps.fit_transform(frame)
    pd.testing.assert_frame_equal(result.rows, removal(FOREST, encoded, points=encoded[:9]).rows)
    assert "the preprocessing, as fitted on all rows" in repr(result)
    assert not says(result, "misses whatever")


@pytest.mark.thorough
def test_what_is_held_fixed_is_said():
    with pytest.warns(StabilityWarning, match="holds PCA fixed"):
        removal(make_pipeline(PCA(2), FOREST))
    assert says(removal(RandomForestClassifier(5, class_weight="balanced"), y=Y > 0), "balanced")


class Leak(TransformerMixin, BaseEstimator):
    """It uses the target if it gets one, and does not declare that."""

    def fit(self, X, y=None):
        self.signs_ = 1.0 if y is None else X.T @ y
        return self

    def transform(self, X):
        return X * self.signs_


@pytest.mark.sweep
@pytest.mark.parametrize(
    "step", [SelectKBest(f_regression, k=2), Leak()], ids=["selection", "leak"]
)
def test_preprocessing_that_uses_the_target_is_refitted(step):
    pipeline = make_pipeline(step, FOREST)
    result = removal(pipeline, rows=3)
    assert says(result, "since its preprocessing uses the target")
    pd.testing.assert_frame_equal(result.rows, removal(pipeline, rows=3, bags=0).rows)
    with pytest.raises(InputError, match="uses the target"):
        removal(pipeline, bags=500)


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        (Ridge(), {}, "none of scikit-learn"),
        (ExtraTreesRegressor(), {}, "bootstrap=False"),
        (lambda n: RandomForestRegressor(max_samples=n // 2), {}, "function of n"),
        (BaggingRegressor(Ridge()), {"norm": 2}, "compares predictions"),
        (FOREST, {"perturbation": "replace"}, "not replacement"),
        (FOREST, {"draws": 0}, "no row is removed"),
        (FOREST, {"bags": 50}, "at least 120"),
        (FOREST, {"bags": 2.5}, "whole number"),
        (FOREST, {"groups": np.arange(N) // 15}, "No distance can be estimated"),
    ],
)
def test_a_pool_that_does_not_suit_is_an_error(learner, options, message):
    options = {"perturbation": "remove", "bags": 120, "resamples": 1} | options
    with pytest.raises(InputError, match=message):
        stabexp.influence(learner, X, Y, **options)


def test_refits_point_to_the_pool():
    refitted = stabexp.remove_one(FOREST, X, Y, [0, 4])
    assert refitted.monte_carlo_error is None
    assert says(refitted, "pass bags=200")
    asked = stabexp.remove_one(FOREST, X, Y, [0, 4], bags=0)
    assert (asked.distance == refitted.distance).all()
    assert not says(asked, "pool")
    replaced = stabexp.influence(FOREST, X, Y, rows=1, draws=1, resamples=0)
    assert says(replaced, "pass perturbation='remove'")


@pytest.mark.parametrize("bootstrap", [True, False])
def test_the_summary_of_a_noisy_replacement_points_to_the_pool_if_there_is_one(bootstrap):
    forest = RandomForestRegressor(2, max_features=1, max_depth=2, bootstrap=bootstrap)
    summary = repr(stabexp.influence(forest, X, Y, rows=5, draws=1, resamples=0))
    assert "own randomness" in summary
    assert ("--perturbation remove" in summary) == bootstrap


def test_a_group_that_too_few_bags_lack_is_unknown_and_first():
    groups = np.r_[np.arange(20), np.full(10, 20)]
    with pytest.warns(StabilityWarning, match="Fewer than 30 of the 200 bags lack group 20"):
        result = removal(BAGGED_MEAN, groups=groups, bags=200)
    large = result.rows.iloc[-1]
    assert large[["distance", "monte_carlo_error", "held_out_loss"]].isna().all()
    assert (large["rank"], large["within_noise"]) == (1, False)
    assert "Too few bags" in repr(result)
    with pytest.raises(InputError, match="too few bags"):
        gates.exceeded(result, [gates.Limit("distance", 1e6)])

    by_default = removal(FOREST, groups=groups, rows=[0, 20])
    assert says(by_default, "too few bags would lack the largest group")
    assert by_default.rows["distance"].notna().all()


@pytest.mark.thorough
def test_small_bags_get_a_larger_pool():
    small = BaggingRegressor(DummyRegressor(), max_samples=3)
    assert not removal(small).rows["failed"].any()
    with pytest.warns(StabilityWarning, match="bags contain rows"):
        assert removal(small, bags=300).rows["failed"].any()


class Noise(RegressorMixin, BaseEstimator):
    """It ignores its rows, so every true distance is 0."""

    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.random.default_rng(self.random_state).normal(size=len(X))


def test_pure_noise_neither_stands_out_nor_reassures():
    with pytest.warns(StabilityWarning, match=r"30 cannot be told from noise.*bags=\d+"):
        result = removal(BaggingRegressor(Noise()))
    rows = result.rows
    assert rows["within_noise"].all()
    assert (rows["distance"] > 0).all()
    assert "The ranking is noise" in repr(result)

    largest = rows["distance"].max()
    with pytest.raises(InputError, match=r"within 3 standard errors.*try --bags \d+"):
        gates.exceeded(result, [gates.Limit("distance", 1.01 * largest)])
    assert gates.exceeded(result, [gates.Limit("distance", 5 * largest)]) == []
    [line] = gates.exceeded(result, [gates.Limit("distance", 0.9 * largest)])
    assert "More bags may put it below" in line


class NeedsTheOutlier(Noise):
    def fit(self, X, y):
        if y.max() < Y[4] and self.random_state % 20 == 0:
            raise ValueError("no outlier")
        return self


def test_a_failed_bag_is_never_dropped():
    ensemble = BaggingRegressor(NeedsTheOutlier(), n_estimators=1)
    with pytest.raises(RunError, match=r"no outlier.*bags=0"):
        removal(ensemble, bags=200)
    with pytest.warns(StabilityWarning, match="so the ensemble is refitted"):
        result = removal(ensemble, rows=3)
    assert "pool" not in result.info
    pd.testing.assert_frame_equal(result.rows, removal(ensemble, rows=3, bags=0).rows)


@pytest.mark.thorough
def test_workers_and_resuming_change_no_digit(tmp_path, monkeypatch):
    expected = removal(FOREST, bags=130).rows
    pd.testing.assert_frame_equal(
        removal(FOREST, bags=130, n_jobs=2).rows, expected, rtol=0, atol=0
    )

    grown = []
    grow = BagPool.grow

    def interrupted_once(pool, number):
        grown.append(number)
        if grown.count(5) == 1 and number == 5:
            raise KeyboardInterrupt
        return grow(pool, number)

    monkeypatch.setattr(BagPool, "grow", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        removal(FOREST, bags=130, out=tmp_path, figures=[])
    resumed = removal(FOREST, bags=130, out=tmp_path, figures=[])
    assert grown.count(0) == 1
    pd.testing.assert_frame_equal(resumed.rows, expected, rtol=0, atol=0)


def test_a_pool_too_large_for_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda: 2e9)
    points = np.zeros((100_000, 3))
    for measure in (removal, stabexp.remove_one):
        with pytest.raises(InputError, match="fewer or smaller bags"):
            measure(FOREST, X, Y, points=points, bags=10_000)


@pytest.mark.thorough
def test_the_command_says_that_it_estimates(tmp_path, capsys):
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y}).to_csv(tmp_path / "t.csv", index=False)
    words = (
        f"influence {tmp_path / 't.csv'} --target y --perturbation remove --bags 150 --resamples 0 "
        f"--learner sklearn.ensemble:RandomForestRegressor --set n_estimators=5 --jobs 1 "
        f"--out {tmp_path / 'out'} --figures ranking --fail-above distance=0.01"
    )
    assert main(words.split()) == 3
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    for text in (capsys.readouterr().out, page):
        assert re.search("infinite ensemble, from one pool of 150 bags.*none is certified", text)
        assert "standard error" in text
    assert (stabexp.load(tmp_path / "out").rows["monte_carlo_error"] > 0).all()

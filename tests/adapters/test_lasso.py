"""The Lasso and the elastic net through the public functions, against scikit-learn's refits."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stabexp
from stabexp.cli import main
from stabexp.errors import InputError, StabilityWarning

ROWS = [0, 3, 17, 29]


def table(n=60, d=6):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d)) + 0.5 * rng.standard_normal((n, 1)) + rng.standard_normal(d)
    return X, X[:, :3] @ [1.0, -2.0, 0.5] + 2 + rng.standard_normal(n)


def tight(learner):
    learner = clone(learner)
    model = learner[-1] if isinstance(learner, Pipeline) else learner
    if isinstance(model, ElasticNet):
        model.set_params(tol=1e-14, max_iter=10**6)
    return learner


def predictions(learner, X, y, kept, weights=None):
    """At all the rows, after a tight fit on the kept ones."""
    keywords = {} if weights is None else {"sample_weight": weights[kept]}
    rows = X.iloc[kept] if isinstance(X, pd.DataFrame) else X[kept]
    return tight(learner).fit(rows, y[kept], **keywords).predict(X)


def refitted(learner, X, y, samples, weights=None):
    whole = predictions(learner, X, y, np.arange(len(y)), weights)
    changes = [predictions(learner, X, y, kept, weights) - whole for kept in samples]
    return np.sqrt(np.mean(np.square(changes), axis=1))


def without(rows, n):
    return [np.delete(np.arange(n), row) for row in rows]


def assert_certified(found, expected):
    assert (found.error <= 1e-4 * found.distance).all()
    assert (np.abs(found.distance - expected) <= found.error + 1e-8 * expected).all()


CASES = {
    "lasso": (Lasso(0.1), *table()),
    "elastic net": (ElasticNet(0.1), *table()),
    "only a ridge": (ElasticNet(0.1, l1_ratio=0), *table()),
    "no intercept": (Lasso(0.1, fit_intercept=False), *table()),
    "scaler": (make_pipeline(StandardScaler(), ElasticNet(0.1)), *table()),
    "scaler, no intercept": (
        make_pipeline(StandardScaler(), Lasso(0.1, fit_intercept=False)),
        *table(),
    ),
    "random order": (Lasso(0.1, selection="random", random_state=0), *table()),
    "sparse": (Lasso(0.1), sparse.csr_matrix(np.maximum(table()[0], 0)), table()[1]),
    "wide lasso": (Lasso(0.1), *table(30, 250)),
    "wide elastic net": (ElasticNet(0.2), *table(30, 350)),
    "all coefficients 0": (Lasso(100), *table()),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("learner", "X", "y"), CASES.values(), ids=CASES)
def test_removal_and_replacement(learner, X, y):
    n = len(y)
    found = stabexp.remove_one(learner, X, y, ROWS, norm="predictions", exact=True)
    assert_certified(found, refitted(learner, X, y, without(ROWS, n)))

    new = [5, 6, 7, 8]
    found = stabexp.replace_one(learner, X, y, ROWS, X[new], y[new], norm="predictions", exact=True)
    samples = [np.append(kept, row) for kept, row in zip(without(ROWS, n), new, strict=True)]
    assert_certified(found, refitted(learner, X, y, samples))


@pytest.mark.parametrize("learner", [Lasso(0.1), ElasticNet(0.1)])
def test_weights_and_groups(learner):
    X, y = table()
    weights = np.random.default_rng(1).uniform(0.2, 3, 60)
    weights[3] = 0
    given = {"perturbation": "remove", "resamples": 0, "sample_weight": weights}
    rows = stabexp.influence(learner, X, y, **given).rows
    expected = refitted(learner, X, y, without(ROWS, 60), weights)
    np.testing.assert_allclose(rows["distance"][ROWS], expected, rtol=1e-4, atol=1e-12)

    groups = np.minimum(np.arange(60) // 7, 5)
    rows = stabexp.influence(learner, X, y, groups=groups, **given).rows
    samples = [np.flatnonzero(groups != group) for group in range(6)]
    np.testing.assert_allclose(rows["distance"], refitted(learner, X, y, samples, weights), 1e-4)


@pytest.mark.parametrize("learner", [Lasso(0.1), make_pipeline(StandardScaler(), ElasticNet(0.1))])
def test_the_bootstrap_equals_that_of_tight_refits(learner):
    X, y = table()
    ours = stabexp.influence(learner, X, y, draws=0, resamples=8)
    theirs = stabexp.influence(tight(learner), X, y, draws=0, resamples=8, exact=False)
    assert any("exact minimiser is measured" in note for note in ours.notes)
    pd.testing.assert_frame_equal(ours.predictions, theirs.predictions, rtol=1e-8)


@pytest.mark.thorough
@pytest.mark.parametrize("perturbation", ["replace", "remove", stabexp.Replace(3)])
def test_a_study_equals_that_of_tight_refits(perturbation):
    given = {"sizes": [40], "trials": 4, "pairs": 2, "pilot": 3, "perturbation": perturbation}
    ours = stabexp.measure(Lasso(0.01), stabexp.SyntheticRegression(5), exact=True, **given)
    theirs = stabexp.measure(tight(Lasso(0.01)), stabexp.SyntheticRegression(5), **given)
    np.testing.assert_allclose(ours.pairs["distance"], theirs.pairs["distance"], rtol=1e-7)


def tied_columns(kind):
    X, y = table()
    if kind == "duplicate":
        return Lasso(0.02), np.column_stack([X, X[:, 1]]), y
    if kind == "multiple":
        learner = make_pipeline(StandardScaler(), Lasso(0.02))
        return learner, np.column_stack([X, 3 * X[:, 1] + 1]), y
    if kind == "mean of two":
        return Lasso(0.02), np.column_stack([X, (X[:, 0] - X[:, 1]) / 2]), y
    level = np.arange(60) % 4
    frame = pd.DataFrame({"x": X[:, 1], "level": np.array(list("abcd"))[level]})
    encoder = ColumnTransformer([("text", OneHotEncoder(), ["level"])], remainder=StandardScaler())
    return make_pipeline(encoder, Lasso(0.02)), frame, y + 3 * level


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["duplicate", "multiple", "mean of two", "one-hot"])
def test_the_user_is_told_of_many_minimisers(kind):
    learner, X, y = tied_columns(kind)
    with pytest.warns(StabilityWarning, match="many minimisers"):
        found = stabexp.remove_one(learner, X, y, ROWS, norm="predictions", exact=True)
    assert_certified(found, refitted(learner, X, y, without(ROWS, 60)))
    ranking = stabexp.influence(learner, X, y, perturbation="remove", rows=ROWS, resamples=0)
    assert any("many minimisers" in caution for caution in ranking.cautions)


def test_the_user_is_told_if_only_a_neighbour_has_many_minimisers():
    X, y = table()
    X = np.column_stack([X, X[:, 1]])
    X[0, -1] += 1
    with warnings.catch_warnings(action="error"):
        stabexp.remove_one(Lasso(0.02), X, y, [1], exact=True)
    with pytest.warns(StabilityWarning, match="many minimisers"):
        stabexp.remove_one(Lasso(0.02), X, y, [0], exact=True)


def test_collinear_columns_with_one_minimiser_need_no_warning():
    X, y = table()
    X = np.column_stack([X, 2 * X[:, 1], X[:, 0] + X[:, 2]])
    with warnings.catch_warnings(action="error"):
        found = stabexp.remove_one(Lasso(0.02), X, y, ROWS, norm="predictions", exact=True)
    assert_certified(found, refitted(Lasso(0.02), X, y, without(ROWS, 60)))


def test_without_a_penalty_it_is_least_squares():
    X, y = table()
    found = stabexp.remove_one(Lasso(0), X, y, ROWS, norm="predictions", exact=True)
    assert_certified(found, refitted(LinearRegression(), X, y, without(ROWS, 60)))


def test_positive_coefficients_are_measured_as_the_solver_runs():
    X, y = table()
    learner = tight(Lasso(0.1, positive=True))
    with pytest.raises(InputError, match="positive=False"):
        stabexp.remove_one(learner, X, y, ROWS, exact=True)
    ranking = stabexp.influence(learner, X, y, perturbation="remove", rows=ROWS, resamples=0)
    expected = refitted(learner, X, y, without(ROWS, 60))
    np.testing.assert_allclose(ranking.rows["distance"], expected, rtol=1e-7)


def test_several_targets_have_no_exact_path():
    X, y = table()
    with pytest.raises(InputError, match="target"):
        stabexp.remove_one(Lasso(0.1), X, np.column_stack([y, -y]), ROWS, exact=True)


@pytest.mark.thorough
def test_the_command_line(tmp_path):
    X, y = table()
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(tmp_path / "table.csv", index=False)
    options = ["--target", "y", "--learner", "sklearn.linear_model:Lasso", "--set", "alpha=0.1"]
    options += ["--perturbation", "remove", "--resamples", "0", "--out", str(tmp_path / "out")]
    assert not main(["influence", str(tmp_path / "table.csv"), *options])
    rows = stabexp.load(tmp_path / "out").rows
    expected = refitted(Lasso(0.1), X, y, without(ROWS, 60))
    np.testing.assert_allclose(rows["distance"][ROWS], expected, rtol=1e-7)

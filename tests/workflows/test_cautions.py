"""Numbers that would mislead come with a caution, or with the number that does not."""

import contextlib
import io
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import stabexp
from stabexp.report import influence_text

SMALL = {"sizes": [30], "trials": 5, "pilot": 3}


def said(result, words):
    return any(words in caution for caution in result.cautions)


@pytest.fixture(scope="module")
def coins():
    rng = np.random.default_rng(0)
    return stabexp.Table(rng.normal(size=(300, 3)), rng.integers(2, size=300))


def test_a_tree_that_memorises_noise_does_not_look_accurate(coins):
    trees = {f"depth {d}": DecisionTreeClassifier(max_depth=d) for d in (1, 50)}
    study = stabexp.measure(trees, coins, sizes=[600], trials=20, pilot=3)
    deep = study.samples.query("learner == 'depth 50'")
    assert deep["risk"].mean() < 0.1
    assert deep["held_out_risk"].mean() == pytest.approx(0.5, abs=0.08)
    assert said(study, "depth 50: The risk flatters")
    assert sum("larger than the table's 300 rows" in caution for caution in study.cautions) == 1
    assert f"{deep['held_out_risk'].mean():.3g}" in repr(study)
    curve = stabexp.plot(study, "tradeoff", x="max_depth", ax=Figure().add_subplot()).lines[0]
    assert curve.get_ydata()[-1] == pytest.approx(deep["held_out_risk"].mean())


@pytest.mark.parametrize("rows", [60, 5000])
@pytest.mark.parametrize("kind", [stabexp.Table, type("Mine", (stabexp.Table,), {})])
def test_the_held_out_risk_is_the_mean_over_the_rows_that_were_not_drawn(rows, kind):
    X, y = stabexp.SyntheticRegression(2).sample(rows, np.random.default_rng(0))

    def plainly(pair):
        unseen = ~np.isin(y, pair.y)
        return np.mean((pair.before(X[unseen]) - y[unseen]) ** 2)

    mine = stabexp.Quantity("plainly", plainly)
    study = stabexp.measure(stabexp.RERMRegressor(), kind(X, y), quantities=[mine], **SMALL)
    np.testing.assert_allclose(study.samples["held_out_risk"], study.pairs["plainly"])
    assert rows < 100 or not study.cautions


@pytest.mark.thorough
def test_risks_in_different_losses_are_not_compared_silently():
    bare, piped = LogisticRegression(), make_pipeline(LogisticRegression())
    both = {"bare": bare, "piped": piped}
    assert said(stabexp.measure(both, **SMALL), "different losses (logistic, zero_one)")
    assert not said(stabexp.measure(both, loss="zero_one", **SMALL), "different losses")
    apart = {name: stabexp.measure(learner, **SMALL) for name, learner in both.items()}
    assert said(stabexp.combine(apart), "different losses")


def test_indexes_in_different_orders_get_a_caution():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)))
    y = X[0] + X[1] ** 2
    for target, expected in [(y[::-1], True), (y, False), (y.set_axis(range(50, 70)), False)]:
        results = [
            stabexp.influence(Ridge(), X, target, rows=1, resamples=0),
            stabexp.measure(Ridge(), stabexp.Table(X, target).standardized(), **SMALL),
            stabexp.remove_one(Ridge(), X, target, [0]),
            stabexp.replace_one(Ridge(), X, y, range(20), X, target),
        ]
        assert [any("paired by position" in n for n in r.notes) for r in results] == [expected] * 4
        assert said(results[1], "paired by position") == expected


@pytest.mark.thorough
def test_only_the_row_of_a_rare_class_fails():
    y = np.repeat([0, 1, 2], [15, 15, 1])
    X = np.random.default_rng(0).normal(size=(31, 2)) + 5 * y[:, None]
    found = stabexp.influence(RidgeClassifier(), X, y, perturbation="remove", resamples=0)
    assert list(found.rows["failed"]) == [0] * 30 + [1]
    full, other = (RidgeClassifier().fit(X[k:], y[k:]).decision_function(X) for k in (0, 1))
    assert found.rows["distance"][0] == pytest.approx(np.linalg.norm(full - other) / np.sqrt(31))
    assert found.coefficients["row"].nunique() == 30
    assert list(np.isnan(stabexp.remove_one(RidgeClassifier(), X, y).distance)) == [False] * 30 + [
        True
    ]
    assert said(stabexp.measure(RidgeClassifier(), stabexp.Table(X, y), **SMALL), "Labels hide")


def test_distances_within_the_solvers_error_are_within_noise():
    X, y = np.repeat([[2.0, 1.0], [-2.0, 1.0]], 10, axis=0), np.repeat([1, -1], 10)
    found = stabexp.influence(
        stabexp.RERMClassifier("hinge", lam=1e-3), X, y, perturbation="remove"
    )
    assert found.rows["within_noise"].all()
    assert said(found, "noise") or said(found, "exactly 0")


@pytest.fixture(scope="module")
def skewed():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(100, 4))
    return X, X.sum(axis=1) + rng.normal(size=100)


@pytest.mark.parametrize("learner", [LinearRegression(), stabexp.RERMRegressor()])
def test_where_refits_are_cheap_the_seed_does_not_decide_the_ranking(skewed, learner):
    one, other = (
        stabexp.influence(learner, *skewed, rng=seed, resamples=0).rows for seed in (0, 1)
    )
    np.testing.assert_allclose(one["distance"], other["distance"])
    assert not one["replacement_error"].any()


@pytest.mark.thorough
def test_the_error_from_the_choice_of_replacements_is_their_spread_over_seeds(skewed):
    runs = [
        stabexp.influence(LinearRegression(), *skewed, draws=5, rng=k, rows=[3], resamples=0)
        for k in range(150)
    ]
    rows = pd.concat([run.rows for run in runs])
    assert np.sqrt((rows["replacement_error"] ** 2).mean()) == pytest.approx(
        rows["distance"].std(), rel=0.2
    )
    assert "standard error" in repr(runs[0])
    assert any("Each row met 5 of the 99" in note for note in runs[0].notes)


def test_flips_name_their_threshold():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2))
    y = rng.random(500) < 1 / (1 + np.exp(3.2 - 0.5 * X[:, 0]))
    run = {"perturbation": "remove", "resamples": 30}
    own, low = (
        stabexp.influence(
            stabexp.RERMClassifier(lam=1e-6), stabexp.Table(X, y).standardized(), threshold=t, **run
        )
        for t in (None, y.mean())
    )
    assert own.predictions["flip_rate"].mean() < 0.01 < 0.05 < low.predictions["flip_rate"].mean()
    assert said(own, f"{100 * low.predictions['flip_rate'].mean():.2g}% do")
    assert "0.5" in influence_text.headlines(own)[2]
    assert f"threshold of {y.mean():g}" in influence_text.headlines(low)[2]
    with pytest.raises(stabexp.InputError, match="predict_proba"):
        stabexp.influence(RidgeClassifier(), X, y, threshold=0.1)


class Rbf:
    """Kernel ridge at λ = 0.1, which stabexp cannot see through."""

    def __init__(self, states_features):
        self.bound = 1.0 if states_features else None

    def fit(self, X, y):
        self.model = KernelRidge(0.1 * len(y), kernel="rbf", gamma=400).fit(X, y)

    def predict(self, X):
        return self.model.predict(X)

    def stability(self, problem):
        R = (1 / 0.4) ** 0.5
        alpha = 2 * (R + 1) / (0.1 * problem.n)
        return stabexp.Stability(loss="squared", alpha=alpha, radius=R, feature_bound=self.bound)


def test_a_learner_in_its_own_space_needs_the_bound_on_its_own_features():
    data = stabexp.SyntheticRegression(2, feature_bound=0.05)
    silent, stating = (stabexp.measure(Rbf(each), data, **SMALL).checks for each in (False, True))
    assert set(silent["verdict"]) == {"not_applicable"}
    assert "feature_bound=" in silent.query("statement == 'uniform'")["reason"].item()
    assert not silent["reason"].str.contains("norm=2").any()
    known = stabexp.measure(KernelRidge(3, kernel="rbf", gamma=400), data, **SMALL).checks
    for name in ("uniform", "cor1"):
        mine, ours = (
            c[(c["statement"] == name) & (c["version"] != "printed")] for c in (stating, known)
        )
        assert mine["bound"].item() == pytest.approx(ours["bound"].item())
        assert mine["verdict"].item() != "violated"


def test_results_print_where_there_are_no_greek_letters():
    X, y = stabexp.SyntheticRegression().sample(20, np.random.default_rng(0))
    results = [
        stabexp.measure({"岭": Ridge()}, **SMALL | {"sizes": [20, 30]}),
        stabexp.remove_one(Ridge(), X, y),
    ]
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    with contextlib.redirect_stdout(stream):
        print(*results)
    assert b"makes lambda fall" in stream.buffer.getvalue()
    assert b"the l2 norm" in stream.buffer.getvalue()


def test_a_witness_of_one_class_can_be_refitted():
    witness = stabexp.worst_case(
        stabexp.RERMClassifier(), stabexp.Table([[1.0], [1.0]], ["a", "b"]), 2, budget=20
    )
    X, y = witness.X.copy(), witness.y.copy()
    before = witness.learner.fit(X, y).coef_
    X[witness.row], y[witness.row] = witness.x_new, witness.y_new
    assert 1 in (len(set(y)), len(set(witness.y)))
    assert np.linalg.norm(witness.learner.fit(X, y).coef_ - before) == pytest.approx(
        witness.distance
    )


class Quitter(Ridge):
    def fit(self, X, y):
        sys.exit(0)


@pytest.mark.parametrize("more", [{}, {"learners": Ridge(), "loss": lambda *_: sys.exit(0)}])
def test_code_that_exits_is_a_failure(more):
    with pytest.raises(stabexp.RunError, match=r"SystemExit|sys\.exit"):
        stabexp.measure(**{"learners": Quitter()} | more, **SMALL)


@pytest.mark.parametrize(
    "more",
    [{"pilot": 10**12}, {"search": 10**12}, {"learners": stabexp.LinearSGDRegressor(epochs=1e7)}],
)
def test_absurd_work_is_refused_with_its_estimate(more):
    with pytest.raises(stabexp.InputError, match=r"about [\d,.]+ GB"):
        stabexp.measure(**{"learners": stabexp.RERMRegressor(), "sizes": [20]} | more)


def test_the_smallest_delta():
    checks = stabexp.measure(stabexp.RERMRegressor(), delta=1e-300, **SMALL).checks
    needs_a_table = checks["version"] == "local"
    assert checks["bound"][~needs_a_table].notna().all()
    with pytest.raises(stabexp.InputError, match="delta must be"):
        stabexp.measure(stabexp.RERMRegressor(), delta=1e-320, **SMALL)

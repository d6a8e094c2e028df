"""Which learner is steadier, on rows that are held out."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import brier_score_loss
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import stabexp
from stabexp import InputError, Table, measure
from stabexp.cli import main
from stabexp.engine.seeds import stream

X, Y = stabexp.SyntheticClassification(3, noise=0.2).sample(200, 0)
SMALL = {"trials": 10, "pilot": 3}


@pytest.mark.thorough
def test_the_comparison_equals_plain_refits_on_the_other_rows():
    learners = {"knn": KNeighborsClassifier(), "logistic": LogisticRegression(tol=1e-10)}
    study = measure(learners, Table(X, Y), holdout=0.25, **SMALL)
    order = stream(0, "holdout").permutation(200)
    pool, held = np.sort(order[:150]), order[150:]
    samples = [pool[stream(0, "trial", 150, t).integers(150, size=150)] for t in range(10)]
    for line in study.comparison.itertuples():
        fits = [clone(learners[line.learner]).fit(X[at], Y[at]) for at in samples]
        labels = np.array([fit.predict(X[held]) for fit in fits])
        risks = np.array([fit.predict_proba(X[held])[:, 1] for fit in fits])
        assert (line.n, line.loss, line.norm) == (150, "zero_one", "predictions")
        assert line.held_out_risk == pytest.approx(np.mean(labels != Y[held]))
        assert line.brier == pytest.approx(np.mean((risks - (Y[held] > 0)) ** 2))
        assert line.label_change == pytest.approx(np.mean(labels[::2] != labels[1::2]))
        assert line.instability == pytest.approx(np.abs(risks[::2] - risks[1::2]).mean())
        assert line.held_out_risk_high - line.held_out_risk > 0.08  # 50 rows say no more
    assert "has the lowest held-out risk" in repr(study).splitlines()[0]
    assert len(stabexp.plot(study, "comparison").get_legend().get_texts()) == 3


@pytest.mark.thorough
def test_the_brier_score_tells_models_apart_where_an_outcome_is_rare():
    rng = np.random.default_rng(0)
    features = rng.uniform(-1, 1, (3000, 2))
    table = Table(features, rng.random(3000) < 0.3 * (features[:, 0] > 0.5))
    learners = {"blind": DummyClassifier(), "stump": DecisionTreeClassifier(max_depth=1)}
    study = measure(learners, table, holdout=0.5, **SMALL)
    assert study.comparison["held_out_risk"].nunique() == 1
    assert "blind and stump share the lowest held-out risk" in repr(study)
    assert "stump has the lowest Brier score" in repr(study)

    learners["no probabilities"] = RidgeClassifier()
    assert "Brier" not in repr(measure(learners, table, holdout=0.5, **SMALL))


def test_without_holdout_the_brier_score_is_of_undrawn_rows():
    study = measure(KNeighborsClassifier(), Table(X, Y), sizes=[100], **SMALL)
    scores = []
    for trial in range(10):
        drawn = stream(0, "trial", 100, trial).integers(200, size=100)
        rest = np.setdiff1d(np.arange(200), drawn)
        risks = KNeighborsClassifier().fit(X[drawn], Y[drawn]).predict_proba(X[rest])[:, 1]
        scores.append(brier_score_loss(Y[rest], risks))
    assert study.comparison["brier"][0] == pytest.approx(np.mean(scores))


def test_without_holdout_only_rows_that_neither_fit_saw_count():
    noise = np.random.default_rng(0).integers(2, size=200)
    line = measure(
        DecisionTreeClassifier(), Table(X, noise), sizes=[600], trials=60, pilot=3
    ).comparison.iloc[0]
    assert line["label_change"] > 0.1  # on all rows, which the trees mostly memorise, it is 0.04


def test_a_standardized_table_gives_the_same_comparison_in_the_targets_units():
    table, learner = (
        Table(X, 1000 * X[:, 0] + 5),
        DecisionTreeRegressor(max_depth=2, random_state=0),
    )
    raw, scaled = (
        measure(learner, t, holdout=0.3, **SMALL).comparison for t in (table, table.standardized())
    )
    columns = ["held_out_risk", "instability", "distance"]
    np.testing.assert_allclose(scaled[columns], raw[columns], rtol=1e-9)


def test_theorems_that_do_not_apply_take_one_line(tmp_path):
    study = measure(
        LogisticRegression(), Table(X, Y), sizes=[50], out=tmp_path / "o", figures=[], **SMALL
    )
    assert (study.checks["verdict"] == "not_applicable").sum() > 10
    page = (tmp_path / "o/report.html").read_text(encoding="utf-8")
    for text in (repr(study), page):
        assert text.count("a free intercept voids") <= 2  # the page has it among its notes too
        assert text.index("percentage points") < text.index("Not applicable")
    assert "not_applicable" not in repr(study)


@pytest.mark.parametrize(
    ("data", "holdout", "message"),
    [
        (None, 0.2, "rows of a Table"),
        (Table(X, Y), 1, r"in \(0, 1\)"),
        (Table(X, Y), 0, r"in \(0, 1\)"),
        (Table(X, Y), 0.001, "fewer than two"),
    ],
)
def test_bad_shares(data, holdout, message):
    with pytest.raises(InputError, match=message):
        measure(LogisticRegression(), data, holdout=holdout)


@pytest.mark.thorough
def test_a_build_can_fail_on_it(tmp_path, capsys):
    pd.DataFrame(X).add_prefix("x").assign(y=Y, z=X[:, 0] ** 2).to_csv(
        tmp_path / "t.csv", index=False
    )
    words = (
        f"measure {tmp_path}/t.csv --out {tmp_path}/o --overwrite --holdout 0.3 --jobs 1".split()
    )
    words += ["--trials", "8", "--pilot", "3", "--figures", "--quiet"]
    both = [
        *words,
        *[
            "--target",
            "y",
            "--learner",
            "logistic",
            "--learner",
            "sklearn.tree:DecisionTreeClassifier",
        ],
    ]
    assert main([*both, "--fail-above", "label_change=1"]) == 0
    steady, loose = stabexp.load(tmp_path / "o").comparison["label_change"]
    assert main([*both, "--fail-above", f"label_change={50 * (steady + loose)}%"]) == 3
    error = capsys.readouterr().err
    assert ("DecisionTreeClassifier: label_change is" in error, "logistic" in error) == (
        True,
        False,
    )
    assert main([*both, "--fail-above", "squared_distance=1e-9"]) == 3
    for gate, message in {
        "labels=1": "Unknown quantity",
        "distance": "QUANTITY=NUMBER",
        "label_change=1": "was not measured",
    }.items():
        assert main([*words, "--target", "z", "--fail-above", gate]) == 2
        assert message in capsys.readouterr().err

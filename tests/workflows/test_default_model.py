"""The command's default model is the unpenalised one, and a penalty that matters gets a caution."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit
from sklearn.datasets import dump_svmlight_file

import stabexp
from stabexp.cli import main
from stabexp.learners.logit import Logit


def patients(n=600):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "treat": rng.integers(2, size=n),
            "age": rng.normal(50, 10, n).round(),
            "sex": rng.choice(["f", "m"], n, p=[0.4, 0.6]),
        }
    )
    score = table["treat"] + 0.05 * (table["age"] - 50)
    return table.assign(
        y=1 * (rng.random(n) < expit(score)), cost=(100 * score + rng.normal(0, 80, n)).round(2)
    )


@pytest.fixture
def run(tmp_path):
    def run(table, *words, command="influence", target="y"):
        table.to_csv(tmp_path / "table.csv", index=False)
        quick = (
            "--rows 2 --draws 1 --resamples 0"
            if command == "influence"
            else "--sizes 30 --trials 2 --pilot 3"
        )
        fixed = [command, str(tmp_path / "table.csv"), "--target", target, *quick.split()]
        fixed += ["--out", str(tmp_path / "out"), "--overwrite", "--quiet", "--jobs", "1"]
        assert main([*fixed, *words, "--figures"]) == 0
        return stabexp.load(tmp_path / "out")

    return run


def assert_terms_equal(result, fit, names=("treat", "age")):
    terms = result.terms.set_index("term").loc[["(intercept)", *names]]
    np.testing.assert_allclose(terms["estimate"], fit.params[["Intercept", *names]], rtol=1e-7)
    np.testing.assert_allclose(terms["std_error"], fit.bse[["Intercept", *names]], rtol=1e-7)


def logit_of(table):
    formula = "y ~ treat + age + C(sex, Treatment('m'))"
    return smf.logit(formula, table).fit(cov_type="HC0", disp=False)


def cautions_on(result, words):
    return [caution for caution in result.cautions if words in caution]


def test_classes_get_the_estimates_and_errors_of_statsmodels(run):
    table = patients().drop(columns="cost")
    result = run(table)
    assert_terms_equal(result, logit_of(table))
    assert result.cautions == ()


@pytest.mark.parametrize("weighted", [False, True])
def test_numbers_get_the_estimates_and_errors_of_statsmodels(run, weighted):
    table = patients().drop(columns=["y", "sex"])
    weights = 1 + np.arange(600) % 3 if weighted else np.ones(600)
    words = ["--weight", "w"] if weighted else ["--drop", "w"]
    result = run(table.assign(w=weights), *words, target="cost")
    assert_terms_equal(
        result, smf.wls("cost ~ treat + age", table, weights=weights).fit(cov_type="HC0")
    )
    assert result.cautions == ()


def test_one_blank_cell_and_a_collinear_column_change_nothing_else(run):
    table = patients().drop(columns="cost")
    expected = logit_of(table.drop(index=7))
    table.loc[7, "sex"] = None
    result = run(table.assign(months=12 * table["age"]))
    assert_terms_equal(result, expected)
    assert np.isnan(result.terms.set_index("term")["std_error"]["sex=(missing)"])
    assert cautions_on(result, "separable")
    assert cautions_on(result, "finite value for 'sex=(missing)'")


def test_three_classes_are_not_shrunk(run):
    table = patients().drop(columns="sex")
    table["y"] = np.where(table.pop("cost") > 120, "c", np.where(table["y"], "b", "a"))
    table["lone"] = 1 * (np.arange(600) == 7)
    treat = run(table).terms.query("term == 'treat'")["estimate"].to_numpy()
    codes = table.assign(y=table["y"].astype("category").cat.codes).drop(index=7)
    expected = smf.mnlogit("y ~ treat + age", codes).fit(disp=False).params.loc["treat"]
    np.testing.assert_allclose(treat[1:] - treat[0], expected, rtol=1e-3)


def test_three_classes_get_a_caution_only_if_they_are_separable(run):
    table = patients().drop(columns="sex")
    table["y"] = np.where(table["cost"] > 120, "c", np.where(table["y"], "b", "a"))
    assert not cautions_on(run(table, "--drop", "cost"), "token penalty")
    (caution,) = cautions_on(run(table), "token penalty")
    assert "'cost'" in caution


def test_a_sparse_file_gets_the_same_model(tmp_path):
    table = patients()
    dump_svmlight_file(table[["treat", "age"]], table["y"], str(tmp_path / "table.svm"))
    words = ["influence", str(tmp_path / "table.svm"), "--target", "label", "--rows", "2"]
    assert main([*words, "--resamples", "0", "--out", str(tmp_path / "out"), "--figures"]) == 0
    expected = smf.logit("y ~ treat + age", table).fit(cov_type="HC0", disp=False)
    terms = stabexp.load(tmp_path / "out").terms
    np.testing.assert_allclose(terms["estimate"], expected.params, rtol=1e-7)
    np.testing.assert_allclose(terms["std_error"], expected.bse, rtol=1e-7)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda table: table.assign(y=1 * (table["age"] > 50)), "separates the classes"),
        (lambda table: table[:4].assign(y=[1.5, 2, 3, 5], z=[4.5, 1, 7, 2]), "4 rows cannot"),
    ],
)
def test_a_penalty_stands_in_only_where_no_model_exists_without_one(run, change, reason):
    result = run(change(patients()))
    assert cautions_on(result, reason)
    assert "RERM" in next(iter(result.info["learners"]))


def test_a_setting_still_asks_for_the_penalised_default(run):
    result = run(patients().drop(columns="cost"), "--set", "lam=0.1")
    assert list(result.info["learners"]) == ["RERMClassifier"]
    assert cautions_on(result, "The penalty (lam=0.1)")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("measure", []),
        ("measure", ["--learner", "logistic", "--learner", "logit"]),
        ("influence", ["--learner", "logistic"]),
        ("influence", ["--learner", "ridge"]),
        ("influence", ["--learner", "sgd-strongly-convex"]),
    ],
)
def test_a_heavy_penalty_gets_a_caution(run, command, words):
    result = run(patients().drop(columns="cost"), *words, command=command)
    assert len(cautions_on(result, "by over a tenth")) == 1
    assert not cautions_on(result, "sets the scale")


def test_the_caution_gives_the_shrinkage_that_the_terms_show(run):
    table = patients().drop(columns="cost")
    result = run(table, "--learner", "logistic", "--set", "lam=0.01")
    shares = result.terms.set_index("term")["estimate"] / logit_of(table).params
    (caution,) = cautions_on(result, "by over a tenth")
    assert any(f"'{term}' is {shares[term]:.0%} of" in caution for term in ("treat", "age"))


def test_a_light_penalty_gets_none(run):
    result = run(patients().drop(columns="cost"), "--learner", "logistic", "--set", "lam=1e-5")
    assert result.cautions == ()


def test_the_row_that_sets_the_scale_is_named(run):
    table = patients().drop(columns="cost")
    table.loc[7, "sex"] = None
    assert cautions_on(run(table, "--learner", "logistic"), "Row 8 sets the scale")
    assert not cautions_on(run(table, "--learner", "logit"), "sets the scale")


def test_presets_are_accepted_by_name_in_python():
    numbers, classes = stabexp.SyntheticRegression(2), stabexp.SyntheticClassification(2)
    small = {"sizes": [30], "trials": 2, "pilot": 3}
    assert list(stabexp.measure("lp", classes, **small).info["learners"]) == ["RERMClassifier"]
    assert list(stabexp.measure("lp", numbers, **small).info["learners"]) == ["RERMRegressor"]
    assert stabexp.forecast("lp", classes, sizes=[400])["mean"].notna().any()
    X, y = numbers.sample(30, 0)
    by_name, by_object = (stabexp.remove_one(e, X, y) for e in ("ridge", stabexp.RERMRegressor()))
    np.testing.assert_array_equal(by_name.distance, by_object.distance)
    assert stabexp.trajectory("sgd-convex", X, y, [0], X[1:2], y[1:2])["distance"].max() > 0
    with pytest.raises(stabexp.InputError, match="Did you mean 'logit'"):
        stabexp.remove_one("logitt", X, y)


def test_logit_separates_completely_by_the_widest_margin():
    X = np.array([[0.0], [1], [3], [7]])
    with pytest.warns(UserWarning, match="separable"):
        model = Logit().fit(X, [0, 0, 1, 1])
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], [0, 0, 1, 1], atol=1e-12)
    assert model.decision_function([[2.0]])[0] == pytest.approx(0, abs=1e-6)


@pytest.mark.filterwarnings("ignore::stabexp.errors.FitCaution")
@pytest.mark.parametrize("n", [8, 80], ids=["separable", "ordinary"])
def test_a_weight_in_logit_counts_as_copies_of_its_row(n):
    X, y = stabexp.SyntheticClassification(5, noise=0.3).sample(n, 0)
    copies = np.arange(n) % 3
    weighted = Logit().fit(X, y, copies)
    repeated = Logit().fit(X.repeat(copies, axis=0), y.repeat(copies))
    np.testing.assert_allclose(weighted.coef_, repeated.coef_, rtol=1e-8)

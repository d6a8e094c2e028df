"""A design that loses rank gets the learner's own answer, and says what is left undetermined."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stabexp

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def with_lone_rows(count, n=100):
    """Each of the first rows has a dummy of its own, with the effect 8."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(np.eye(n, count)).add_prefix("lone").assign(x=rng.normal(size=n))
    return X, X["x"] + 8 * (np.arange(n) < count) + 0.1 * rng.normal(size=n)


def cautions_on(result, words):
    return [caution for caution in result.cautions if words in caution]


@pytest.mark.sweep
@pytest.mark.parametrize("count", [1, 12])
def test_a_lone_category_is_the_least_steady_under_resampling(count):
    result = stabexp.influence(LinearRegression(), *with_lone_rows(count), draws=0, resamples=200)
    mape = result.predictions["mape"]
    # A resample lacks a given row with the probability 0.366, and then misses it by 8.
    np.testing.assert_allclose(mape[:count], 8 * 0.99**100, rtol=0.3)
    assert mape[count:].max() < 0.05
    (caution,) = cautions_on(result, "do not determine")
    assert "resamples" in caution
    assert "row 0" in caution or "rows 0, 1" in caution


@pytest.mark.parametrize("learner", ["ols", LinearRegression()])
@pytest.mark.parametrize("perturbation", ["remove", "replace"])
def test_only_the_lost_term_has_no_change(learner, perturbation):
    X, y = with_lone_rows(1)
    result = stabexp.influence(learner, X, y, perturbation=perturbation, draws=3, resamples=0)
    assert result.rows["rank"][0] == 1
    unknown = result.coefficients[result.coefficients["change"].isna()]
    assert unknown[["row", "term"]].to_numpy().tolist() == [[0, "lone0"]]
    (caution,) = cautions_on(result, "do not determine")
    assert "'lone0'" in caution
    assert "row 0" in caution


def test_the_page_says_that_the_top_row_takes_its_term_with_it(tmp_path):
    result = stabexp.influence("ols", *with_lone_rows(1), perturbation="remove", resamples=0)
    stabexp.save(result, tmp_path / "result", figures=["coefficients"])
    page = (tmp_path / "result" / "report.html").read_text(encoding="utf-8")
    assert re.search(r"It takes lone0 from \S+ to an undetermined value", page)


def test_groups_of_weight_0_do_not_count_as_groups():
    X, y, firm = panel(firms=40)
    options = {"groups": firm, "resamples": 0}
    assert not cautions_on(stabexp.influence("ols", X[["x"]], y, **options), "With only")
    few = stabexp.influence("ols", X[["x"]], y, sample_weight=1.0 * (firm < 12), **options)
    assert cautions_on(few, "With only 12 groups")


def test_a_standardized_table_loses_the_same_term():
    table = stabexp.Table(*with_lone_rows(1)).standardized()
    changes = stabexp.influence("ols", table, perturbation="remove", resamples=0).coefficients
    assert changes[changes["change"].isna()]["term"].tolist() == ["lone0"]


def test_a_design_that_keeps_its_rank_gets_no_caution():
    X, y = with_lone_rows(0)
    assert stabexp.influence("ols", X, y, resamples=20).cautions == ()


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50, 60)), rng.normal(size=50)
    full = np.linalg.pinv(X) @ y
    expected = [
        np.linalg.norm(np.linalg.pinv(np.delete(X, j, 0)) @ np.delete(y, j) - full)
        for j in range(50)
    ]
    with pytest.warns(stabexp.StabilityWarning, match="do not determine"):
        found = stabexp.remove_one(LinearRegression(fit_intercept=False), X, y)
    np.testing.assert_allclose(found.distance, expected, rtol=1e-8)


def test_a_study_counts_the_samples_that_lack_a_category():
    X, y = with_lone_rows(2, n=30)
    study = stabexp.measure("ols", stabexp.Table(X, y), sizes=[30], trials=40, pilot=5, pairs=5)
    assert study.failures.empty
    assert len(study.pairs) == 200
    # Bringing a lone row into a sample, or taking it out, moves its coefficient by 8.
    assert study.pairs["distance"].max() == pytest.approx(8, rel=0.05)
    assert cautions_on(study, "do not determine every coefficient")


@pytest.mark.sweep
@pytest.mark.parametrize("scaler", [False, True])
@pytest.mark.parametrize("level", ["dummy", "reference"])
def test_an_unpenalised_glm_takes_the_solution_of_its_own_solver(level, scaler):
    rng = np.random.default_rng(0)
    is_lone = np.arange(60) == 0
    X = np.column_stack([rng.normal(size=60), is_lone if level == "dummy" else ~is_lone])
    y = np.where(is_lone, 9, rng.poisson(2, 60))
    learner = PoissonRegressor(alpha=0, tol=1e-12, max_iter=10_000)
    learner = make_pipeline(StandardScaler(), learner) if scaler else learner
    found = stabexp.remove_one(learner, X, y, [0], norm="predictions", exact=True)
    full = learner.fit(X, y).predict(X)
    change = learner.fit(X[1:], y[1:]).predict(X) - full
    assert found.distance[0] == pytest.approx(np.sqrt(np.mean(change**2)), rel=1e-4)


def panel(seed=0, firms=20, years=5):
    rng = np.random.default_rng(seed)
    firm = np.repeat(np.arange(firms), years)
    X = pd.get_dummies(firm, prefix="firm", drop_first=True, dtype=float)
    X.insert(0, "x", rng.normal(size=len(firm)))
    return X, rng.normal(size=firms)[firm] + rng.normal(size=len(firm)), firm


def test_clustered_errors_with_fixed_effects():
    X, y, firm = panel()
    result = stabexp.influence("ols", X, y, groups=firm, resamples=0)
    options = {"groups": firm, "use_correction": False}
    expected = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds=options).bse["x"]
    errors = result.terms.set_index("term")["std_error"]
    assert errors["x"] == pytest.approx(expected, rel=1e-9)
    assert errors.drop("x").isna().all()


@pytest.mark.parametrize(
    "learner", ["ols", Ridge(1e-3), Ridge(1.0), stabexp.RERMRegressor(lam=1e-6)]
)
def test_one_treated_cluster_has_no_standard_error(learner):
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(60), 8)
    X = pd.DataFrame({"treated": 1.0 * (cluster == 7), "x": rng.normal(size=480)})
    y = rng.normal(size=60)[cluster] + rng.normal(size=480)
    result = stabexp.influence(learner, X, y, groups=cluster, resamples=0)
    errors = result.terms.set_index("term")["std_error"]
    assert errors.isna().tolist() == [term == "treated" for term in errors.index]
    assert cautions_on(result, "as 'treated' does on group 7")


@pytest.mark.parametrize("learner", ["ols", Ridge(1e-3), Ridge(1.0)])
def test_a_dummy_for_one_row_has_no_standard_error(learner):
    result = stabexp.influence(learner, *with_lone_rows(1), rows=[1], resamples=0)
    assert result.terms["std_error"].isna().tolist() == [False, True, False]
    assert cautions_on(result, "as 'lone0' does on row 0")


def test_a_treated_cluster_of_weight_0_is_no_second_one():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(40), 5)
    X, y = pd.DataFrame({"treated": 1.0 * (cluster < 3)}), rng.normal(size=200)

    def error(weights):
        result = stabexp.influence("ols", X, y, groups=cluster, sample_weight=weights, resamples=0)
        return result.terms["std_error"][1]

    assert error(np.ones(200)) > 0
    assert np.isnan(error(1.0 * (cluster >= 2)))


def test_aliased_columns_leave_the_other_standard_errors():
    X, y = with_lone_rows(0)
    X = X.assign(z=np.sin(np.arange(100)), twice=2 * np.sin(np.arange(100)))
    result = stabexp.influence(LinearRegression(), X, y, rows=[1], resamples=0)
    expected = sm.OLS(y, sm.add_constant(X[["x", "z"]])).fit(cov_type="HC0").bse
    np.testing.assert_allclose(result.terms["std_error"], [*expected[:2], np.nan, np.nan])


def test_balanced_class_weights_with_weights_follow_the_installed_version():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 2))
    y = X[:, 0] + rng.normal(size=80) > 0.7
    weights = np.where(y, 3.0, 1.0) * rng.uniform(0.5, 1.5, 80)
    learner = LogisticRegression(class_weight="balanced", solver="newton-cholesky", tol=1e-12)
    result = stabexp.influence(
        learner, X, y, sample_weight=weights, exact=True, perturbation="remove", resamples=0
    )
    full = learner.fit(X, y, weights).predict_proba(X)[:, 1]
    change = learner.fit(X[1:], y[1:], weights[1:]).predict_proba(X)[:, 1] - full
    assert result.rows["distance"][0] == pytest.approx(np.sqrt(np.mean(change**2)), rel=1e-6)
    assert result.terms["std_error"].notna().all()

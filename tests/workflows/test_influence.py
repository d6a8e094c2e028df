"""`influence` against statsmodels and plain refits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stabexp import InputError, RERMClassifier, RERMRegressor, Table, influence, read_table

N = 40
_rng = np.random.default_rng(0)
NAMES = [f"firm {k}" for k in range(N)]
X = pd.DataFrame(_rng.normal(size=(N, 2)) * [1, 50] + [10, 300], NAMES, ["age", "pay"])
y = (2 * X.age + 0.1 * X.pay + _rng.normal(size=N) + 9 * (X.index == "firm 7")).rename("sales")
OLS = sm.OLS(y, sm.add_constant(X)).fit()
QUICK = {"perturbation": "remove", "resamples": 0}


@pytest.mark.parametrize(
    ("learner", "table"),
    [
        (LinearRegression(), Table(X, y)),
        (make_pipeline(StandardScaler(), LinearRegression()), Table(X, y)),
        (LinearRegression(), Table(X, y).standardized()),
        (LinearRegression(fit_intercept=False), Table(X, y).standardized()),
        (Ridge(1e-12), Table(X, y).standardized().encoded().standardized()),
        (RERMRegressor(lam=1e-13), Table(X, y).standardized()),
    ],
    ids=["plain", "pipeline", "standardized", "constant feature", "twice", "built in"],
)
def test_removal_gives_dfbeta_and_cooks_distance_in_the_tables_own_units(learner, table):
    found, oracle = influence(learner, table, **QUICK), OLS.get_influence()
    terms = ["(intercept)", "age", "pay"]
    changes = found.coefficients.pivot(index="row", columns="term", values="change")
    np.testing.assert_allclose(changes.loc[NAMES, terms], oracle.dfbeta, rtol=1e-6)
    cooks = found.rows.distance**2 * N / (3 * OLS.scale)
    np.testing.assert_allclose(cooks, oracle.cooks_distance[0], rtol=1e-6)
    np.testing.assert_allclose(found.predictions.prediction, OLS.fittedvalues, rtol=1e-8)
    assert found.rows.row.tolist() == NAMES
    assert found.rows["rank"].tolist() == (-cooks).rank().tolist()
    assert set(found.coefficients.output) == {"sales"}
    assert found.norm == "predictions"


def test_categories_get_terms_of_their_own():
    frame = X.assign(town=np.resize(["Ulm", "Rom", "Rom", "Bern"], N))
    design = X.assign(**{f"town={t}": (frame.town == t) * 1.0 for t in ("Bern", "Ulm")})
    found = influence(LinearRegression(), Table(frame, y).standardized(), **QUICK).coefficients
    assert found.term[:5].tolist() == ["(intercept)", *design]
    dfbeta = sm.OLS(y, sm.add_constant(design)).fit().get_influence().dfbeta
    np.testing.assert_allclose(found.change, dfbeta.ravel(), rtol=1e-7)


@pytest.mark.parametrize("learner", [LinearRegression(), Ridge()])
def test_replacement_averages_over_other_rows(learner):
    rows, target = X.to_numpy()[:8], y.to_numpy()[:8]
    found = influence(learner, rows, target, draws=7, resamples=0)
    full = clone(learner).fit(rows, target)
    for i in range(8):
        orders = [np.where(np.arange(8) == i, j, np.arange(8)) for j in range(8) if j != i]
        fits = [clone(learner).fit(rows[order], target[order]) for order in orders]
        apart = [np.sqrt(np.mean((m.predict(rows) - full.predict(rows)) ** 2)) for m in fits]
        assert found.rows.distance[i] == pytest.approx(np.mean(apart))
        changes = found.coefficients.query("row == @i and term != '(intercept)'").change
        np.testing.assert_allclose(changes, full.coef_ - np.mean([m.coef_ for m in fits], axis=0))


@pytest.mark.parametrize("perturbation", ["replace", "remove"])
def test_a_planted_outlier_ranks_first(perturbation):
    found = influence(LinearRegression(), X, y, perturbation=perturbation, resamples=0)
    assert found.rows.sort_values("rank").row.iloc[0] == "firm 7"


def test_each_class_and_each_target_has_its_own_lines():
    rows, labels = StandardScaler().fit_transform(X), np.resize(["b", "c", "a"], N)
    found = influence(LogisticRegression(), rows, labels, rows=[0], exact=False, **QUICK)
    a, b = (LogisticRegression().fit(rows[k:], labels[k:]) for k in (0, 1))
    changes = found.coefficients.pivot(index="output", columns="term", values="change")
    assert changes.index.tolist() == found.predictions.output[:3].tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(changes, np.c_[a.intercept_ - b.intercept_, a.coef_ - b.coef_])
    np.testing.assert_allclose(found.predictions.prediction, a.predict_proba(rows).ravel())

    targets = pd.DataFrame({"sales": y, "costs": 5 - 3 * y})
    found = influence(LinearRegression(), Table(X, targets).standardized(), **QUICK)
    costs = found.coefficients.query("output == 'costs'").change
    np.testing.assert_allclose(costs, -3 * OLS.get_influence().dfbeta.ravel(), rtol=1e-7)
    costs = found.predictions.query("output == 'costs'").prediction
    np.testing.assert_allclose(costs, 5 - 3 * OLS.fittedvalues)


def test_a_model_that_is_not_affine_has_no_coefficients():
    found = influence(KNeighborsRegressor(), X, y, rows=3, **QUICK)
    assert found.coefficients.empty
    assert any("not affine" in note for note in found.notes)


def bootstrap(fit, count):
    draws = np.random.default_rng(1).integers(N, size=(count, N))
    return np.array([fit(picks) for picks in draws])


@pytest.mark.sweep
@pytest.mark.parametrize("table", [Table(X, y), Table(X, y).standardized()])
def test_the_spread_is_that_of_a_bootstrap(table):
    design, target = sm.add_constant(X).to_numpy(), y.to_numpy()
    fits = bootstrap(lambda k: design @ np.linalg.lstsq(design[k], target[k], rcond=None)[0], 4000)
    low, high = np.quantile(fits, [0.025, 0.975], axis=0)
    found = influence(LinearRegression(), table, resamples=600).predictions
    assert (np.abs([found.low - low, found.high - high]) < 0.15 * (high - low)).all()
    assert found.flip_rate.isna().all()


@pytest.mark.thorough
def test_the_flip_rate_is_that_of_a_bootstrap():
    rows = StandardScaler().fit_transform(X)
    labels = np.where(rows[:, 0] + np.random.default_rng(2).normal(size=N) > 0, "up", "down")
    full = RERMClassifier().fit(rows, labels).predict(rows)
    flips = bootstrap(lambda k: RERMClassifier().fit(rows[k], labels[k]).predict(rows) != full, 500)
    found = influence(RERMClassifier(), rows, labels, resamples=500).predictions
    assert flips.mean(axis=0).max() > 0.3
    np.testing.assert_allclose(found.flip_rate, flips.mean(axis=0), atol=0.12)  # 4 standard errors


@pytest.mark.parametrize("rows", [5, [31, 2, 2]])
def test_some_rows_get_the_numbers_that_they_get_among_all(rows):
    every = influence(RERMRegressor(), X, y, resamples=5)
    some = influence(RERMRegressor(), X, y, resamples=5, rows=rows)
    assert len(some.rows) == (5 if rows == 5 else 2)
    at = some.rows.position
    assert some.rows.row.tolist() == [NAMES[k] for k in at]
    np.testing.assert_allclose(some.rows.distance, every.rows.distance[at])
    pd.testing.assert_frame_equal(some.predictions, every.predictions)
    assert any("rows are ranked" in note for note in some.notes)


@pytest.mark.parametrize(
    ("index", "first"),
    [
        (pd.RangeIndex(100, 100 - N, -1), 100),
        (pd.Index(["same"] * N), "same"),
        (pd.date_range("2020-01-01", periods=N), "2020-01-01"),
        (pd.MultiIndex.from_product([["a", "b"], range(N // 2)]), "('a', 0)"),
    ],
)
def test_rows_keep_the_names_of_any_index(index, first):
    found = influence(LinearRegression(), X.set_axis(index), y, **QUICK)
    assert found.rows.row[0] == found.coefficients.row[0] == found.predictions.row[0] == first
    assert found.rows.query("rank == 1").position.item() == 7


def test_rows_keep_their_names_when_others_are_dropped(tmp_path):
    X.assign(sales=y.mask(y.index == "firm 2")).to_csv(tmp_path / "t.csv", index_label="firm")
    table = read_table(tmp_path / "t.csv", target="sales", id="firm").standardized()
    found = influence(LinearRegression(), table, **QUICK).rows
    assert found.row.tolist() == [name for name in NAMES if name != "firm 2"]
    assert found.query("rank == 1").row.item() == "firm 7"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"y": None}, "X and y, or a Table"),
        ({"perturbation": "delete"}, "perturbation"),
        ({"rows": 0}, "rows"),
        ({"rows": ["firm 1"]}, "positions"),
        ({"draws": -1}, "draws"),
        ({"resamples": -1}, "resamples"),
        ({"X": X[:1], "y": y[:1]}, "at least 2"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        influence(Ridge(), **{"X": X, "y": y} | arguments)

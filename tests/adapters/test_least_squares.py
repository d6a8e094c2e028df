"""Least squares in any units, with aliased columns, and where scikit-learn cuts corners."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression, Ridge

import stabexp
from stabexp.adapters import specs

OLS = specs.from_spec("ols", {}, has_classes=False)
LOW_TOL = {"tol": 1e-15} if "tol" in LinearRegression().get_params() else {}
PAY = pd.DataFrame(
    {
        "grade": ["basic"] * 2 + ["mid"] * 3 + ["high"] * 3,
        "years": [9, 9, 12, 12, 12, 16, 16, 16],
        "hours": [30, 41, 35, 44, 28, 40, 33, 50],
    }
)
NESTED = stabexp.Table(PAY, [21, 27, 33, 36, 25, 52, 44, 71]).encoded()


def by_cook(X, y):
    """The root mean square change of the predictions when each row is removed."""
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    fit = sm.OLS(y, sm.add_constant(X)).fit()
    return np.sqrt(fit.get_influence().cooks_distance[0] * (X.shape[1] + 1) * fit.scale / len(y))


def ranked(learner, *data, **more):
    return stabexp.influence(learner, *data, perturbation="remove", resamples=0, **more)


@pytest.mark.parametrize("units", [(1e13, 1e-3), (1e-12, 1e12), (1, 1)])
def test_ols_is_least_squares_in_any_units(units):
    rng = np.random.default_rng(0)
    Z = rng.uniform(0, 2, (12, 2))
    y = Z @ [0.1, 2] + rng.normal(size=12)
    np.testing.assert_allclose(ranked(OLS, Z * units, y).rows["distance"], by_cook(Z, y), rtol=1e-8)
    plain = sm.OLS(y, sm.add_constant(Z)).fit().fittedvalues
    np.testing.assert_allclose(type(OLS)().fit(Z * units, y).predict(Z * units), plain)


@pytest.mark.parametrize("learner", [OLS, LinearRegression(**LOW_TOL), LinearRegression()])
def test_a_constant_column_is_not_fitted_as_noise(learner):
    table = stabexp.Table(*load_diabetes(return_X_y=True)).standardized()
    bare = stabexp.Table(table.X.iloc[:, :-1], table.y)
    run = {"sizes": [1600], "trials": 20, "pilot": 3}
    found, expected = (
        stabexp.measure(learner, table, **run),
        stabexp.measure(LinearRegression(), bare, **run),
    )
    np.testing.assert_allclose(found.pairs["distance"], expected.pairs["distance"], rtol=1e-7)


@pytest.mark.parametrize("far", [1, 1e3, 1e6, 1e12])
def test_the_closed_form_equals_a_refit_that_drops_a_singular_value(far):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 2)) * [1e4, 1]
    y, new = X[:, 1] + 0.01 * rng.normal(size=50), np.array([[1e4 * far, 0.0]])
    other = LinearRegression().fit(np.vstack([new, X[1:]]), np.append(0, y[1:]))
    base = LinearRegression().fit(X, y)
    plain = np.linalg.norm(np.append(other.coef_ - base.coef_, other.intercept_ - base.intercept_))
    found = stabexp.replace_one(LinearRegression(), X, y, [0], new, [0.0])
    assert found.distance[0] == pytest.approx(plain, rel=1e-6)
    assert any("dropped small" in note for note in found.notes) == (other.rank_ < 2)


@pytest.mark.parametrize("learner", [OLS, LinearRegression(), LinearRegression(**LOW_TOL)])
def test_aliased_columns_leave_the_predictions_unique(learner):
    found = ranked(learner, NESTED)
    expected = by_cook(NESTED.X.drop(columns="years").to_numpy(), NESTED.y)
    np.testing.assert_allclose(found.rows["distance"], expected, rtol=1e-8)
    assert (found.rows["distance"].idxmax(), found.rows["distance"].max()) == pytest.approx(
        (7, 3.671), abs=1e-3
    )
    assert any("Aliased" in note and "'years'" in note for note in found.notes)
    assert ("years" in set(found.coefficients["term"])) == (learner is not OLS)


def test_with_aliased_columns_the_coefficients_are_those_of_a_refit():
    X, y = NESTED.X.to_numpy(), NESTED.y
    full, other = LinearRegression().fit(X, y), LinearRegression().fit(X[:-1], y[:-1])
    change = ranked(LinearRegression(), NESTED).coefficients.query("row == 7")["change"]
    np.testing.assert_allclose(
        change, [full.intercept_ - other.intercept_, *(full.coef_ - other.coef_)]
    )


def test_ridge_with_no_penalty_takes_collinear_columns():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 60))).add_prefix("column ")
    y = np.sin(np.arange(200))
    found = ranked(Ridge(0), X.assign(total=X.sum(axis=1)), y)
    np.testing.assert_allclose(found.rows["distance"], by_cook(X.to_numpy(), y), rtol=1e-8)


def test_a_shortcut_needs_a_fit_that_is_least_squares(monkeypatch):
    fit = LinearRegression.fit

    def shrunk(self, X, y):
        fit(self, X, y).coef_ *= 0.5
        return self

    monkeypatch.setattr(LinearRegression, "fit", shrunk)
    X, y = stabexp.SyntheticRegression(3).sample(30, np.random.default_rng(0))
    models = [LinearRegression(fit_intercept=False).fit(X[k:], y[k:]) for k in (0, 1)]
    found = stabexp.remove_one(LinearRegression(fit_intercept=False), X, y, [0])
    assert found.distance[0] == pytest.approx(np.linalg.norm(models[0].coef_ - models[1].coef_))


def test_an_exact_fit_gives_a_ranking_within_noise_and_no_rate():
    X = np.random.default_rng(0).normal(size=(40, 3))
    found = ranked(OLS, X, X @ [1, 2, 3] + 4)
    assert found.rows["within_noise"].all()
    assert any("within that noise" in caution for caution in found.cautions)
    run = {"sizes": [20, 40], "trials": 20, "pilot": 3}
    study = stabexp.measure(OLS, stabexp.SyntheticRegression(noise=0), **run)
    assert any("rounding" in caution for caution in study.cautions)
    assert study.rates.query("quantity == 'distance'")["slope"].isna().all()

"""Each training row's effect on chosen predictions, against plain refits."""

import html

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import BaggingRegressor, RandomForestRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import (
    Lasso,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
)
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler

import stabexp
from stabexp import InputError, influence
from stabexp.cli import main

RNG, N = np.random.default_rng(0), 40
X = pd.DataFrame(RNG.normal(size=(N, 3)), [f"r{k}" for k in range(N)], ["a", "b", "c"])
Y = (X["a"] - X["b"] + RNG.normal(size=N)).to_numpy()
THREE = np.array(["low", "mid", "top"])[np.digitize(Y, [-0.7, 0.7])]
POINTS = pd.DataFrame(RNG.normal(size=(2, 3)), ["new", "newer"], X.columns)
WITH_TEXT = X.assign(c=RNG.choice(["u", "v", "w"], N))
TIGHT = {"tol": 1e-11, "solver": "newton-cg", "max_iter": 1000}
REMOVAL = {"perturbation": "remove", "resamples": 0}


def encoded(model, unknown="ignore"):
    encoder = OneHotEncoder(handle_unknown=unknown)
    return make_pipeline(
        make_column_transformer((encoder, ["c"]), remainder=StandardScaler()), model
    )


def outputs(model, points):
    if not hasattr(model, "predict_proba"):
        return model.predict(points).reshape(len(points), -1)
    probabilities = model.predict_proba(points)
    return probabilities[:, 1:] if probabilities.shape[1] == 2 else probabilities


def by_refits(learner, features, y, points, removals):
    full = outputs(clone(learner).fit(features, y), points)
    refits = [outputs(clone(learner).fit(features[~out], y[~out]), points) for out in removals]
    return full, np.moveaxis(full - np.array(refits), 0, -1)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("learner", "features", "y"),
    [
        (LinearRegression(), X, np.c_[Y, Y**2]),
        (Ridge(), X, Y),
        (Lasso(0.1, tol=1e-12), X, Y),
        (KernelRidge(kernel="rbf"), X, Y),
        (PoissonRegressor(tol=1e-11, solver="newton-cholesky"), X, np.abs(Y)),
        (LogisticRegression(**TIGHT), X, Y > 0),
        (LogisticRegression(**TIGHT), X, THREE),
        (encoded(Ridge()), WITH_TEXT, Y),
        (encoded(LogisticRegression(**TIGHT)), WITH_TEXT, THREE),
        (make_pipeline(SplineTransformer(), Ridge()), X, Y),
        (KNeighborsRegressor(), X, Y),
        (KNeighborsClassifier(), X, THREE),
    ],
)
def test_changes_equal_plain_refits(learner, features, y):
    points = POINTS.assign(c=features["c"].to_numpy()[:2])
    table = influence(learner, features, y, explain=points, **REMOVAL).explanations
    full, expected = by_refits(learner, features, y, points, np.eye(N, dtype=bool))
    tolerance = 1e-3 * np.abs(expected).max()
    assert list(table["change"]) == pytest.approx(expected.ravel(), abs=tolerance)
    assert list(table["prediction"][::N]) == pytest.approx(full.ravel(), abs=1e-6)
    assert list(table["row"]) == list(X.index) * full.size
    assert list(table["point"].unique()) == ["new", "newer"]
    assert not table["within_noise"][np.abs(expected.ravel()) > tolerance].any()


def test_groups_are_explained():
    groups = np.arange(N) % 7
    table = influence(Ridge(), X, Y, groups=groups, explain=POINTS, resamples=0).explanations
    _, expected = by_refits(Ridge(), X, Y, POINTS, [groups == group for group in range(7)])
    assert list(table["change"]) == pytest.approx(expected.ravel())


@pytest.mark.thorough
def test_replacement_averages_over_the_draws():
    table = influence(DummyRegressor(), X, Y, explain=POINTS[:1], draws=N - 1).explanations
    mean_of_others = (Y.sum() - Y) / (N - 1)
    assert list(table["change"]) == pytest.approx((Y - mean_of_others) / N)


def test_a_standardized_table_is_explained_in_its_own_units():
    table = stabexp.Table(X, 100 + 30 * Y).standardized()
    found = influence("ols", table, explain=POINTS, **REMOVAL).explanations
    full, expected = by_refits(LinearRegression(), X, 100 + 30 * Y, POINTS, np.eye(N, dtype=bool))
    assert list(found["change"]) == pytest.approx(expected.ravel())
    assert list(found["prediction"][::N]) == pytest.approx(full.ravel())


@pytest.mark.thorough
def test_a_pool_of_bags_has_the_right_mean_and_standard_error():
    """The infinite bagged mean is the plain mean."""
    learner = BaggingRegressor(DummyRegressor())
    table = influence(learner, X, Y, explain=POINTS[:1], bags=2000, **REMOVAL).explanations
    z = (table["change"] - (Y - Y.mean()) / (N - 1)) / table["monte_carlo_error"]
    assert 0.7 < np.sqrt(np.mean(z**2)) < 1.3
    assert list(table["within_noise"]) == list(
        table["change"].abs() <= 4 * table["monte_carlo_error"]
    )
    assert 0 < table["within_noise"].sum() < N


@pytest.mark.thorough
def test_the_noise_of_a_refitted_forest_is_no_explanation():
    forest = RandomForestRegressor(5, random_state=0)
    result = influence(forest, X, Y, explain=POINTS, bags=0, **REMOVAL)
    moved = result.explanations.query("change != 0")
    assert moved["within_noise"].mean() > 0.9
    assert any("cannot be told from noise" in caution for caution in result.cautions)


@pytest.mark.parametrize("learner", ["ols", encoded(Ridge(), "error")])
def test_an_effect_that_the_other_rows_do_not_determine_is_unknown(learner):
    is_first = np.arange(N) == 0
    features = X.assign(c=1.0 * is_first)
    if learner != "ols":
        features = X.assign(c=np.where(is_first, "rare", "usual"))
    result = influence(learner, features, Y, explain=features[:1], **REMOVAL)
    assert list(result.explanations["change"].isna()) == list(is_first)
    assert "The effect of row r0 is unknown" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"explain": [0, 1, 2]}, "a table of points"),
        ({"explain": X.iloc[0]}, "a table of points"),
        ({"explain": "r1"}, "a table of points"),
        ({"explain": POINTS[["a", "b"]]}, "explain"),
        ({"explain": POINTS, "draws": 0}, "draws=0"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        influence(Ridge(), X, Y, **options)


def test_a_point_that_the_model_cannot_predict_is_refused():
    with pytest.raises(InputError, match="cannot predict the points in explain"):
        influence(encoded(Ridge(), "error"), WITH_TEXT, Y, explain=POINTS.assign(c="z"))


def test_from_a_file_to_the_rows_for_and_against(tmp_path, capsys):
    X.assign(y=Y).to_csv(tmp_path / "table.csv", index_label="name")
    words = ["influence", str(tmp_path / "table.csv"), "--target", "y", "--id", "name", "--figures"]
    words += ["--perturbation", "remove", "--resamples", "0", "--out", str(tmp_path / "out")]
    assert main([*words, "--explain", "nobody"]) == 2
    assert "no row has that name" in capsys.readouterr().err
    assert main([*words, "--explain", "r3"]) == 0

    _, expected = by_refits(LinearRegression(), X, Y, X.loc[["r3"]], np.eye(N, dtype=bool))
    stored = stabexp.load(tmp_path / "out").explanations
    assert list(stored["change"]) == pytest.approx(expected.ravel())
    page = html.unescape((tmp_path / "out" / "report.html").read_text(encoding="utf-8"))
    section = page.split('id="explanation-1"')[1].split("</section>")[0]
    order = np.argsort(-expected.ravel())
    for position in (*order[:5], *order[-5:]):
        assert f"<td>r{position}</td>" in section
        assert f"{X['b'].iloc[position]:.5g}" in section
    assert f"row r{order[0]} raises it most" in capsys.readouterr().out

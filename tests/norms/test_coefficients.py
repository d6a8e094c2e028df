"""ℓq is taken on the affine map in the input's coordinates, or not at all."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.neighbors import RadiusNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from stabexp import InputError, remove_one, replace_one

_rng = np.random.default_rng(0)
X = _rng.normal(size=(50, 3)) * [0.01, 1, 300] + [5, 0, -2000]
y = 100 + X @ [50, 1, 0.01] + _rng.normal(size=50)


def behind_scaler(model):
    scaler, last = model
    coef = last.coef_ / scaler.scale_
    return np.append(coef, last.intercept_ - coef @ scaler.mean_)


def behind_pca(model):
    pca, last = model
    coef = last.coef_ @ pca.components_
    return np.append(coef, last.intercept_ - coef @ pca.mean_)


def behind_target(model):
    last, scaler = model.regressor_, model.transformer_
    return np.append(last.coef_, last.intercept_ + scaler.mean_ / scaler.scale_) * scaler.scale_


class OwnUnits(Ridge):
    """Its coef_ is for half the input."""

    def fit(self, X, y):
        return super().fit(X / 2, y)

    def predict(self, X):
        return super().predict(X / 2)


AFFINE = {
    "bare": (Ridge(), lambda m: np.append(m.coef_, m.intercept_)),
    "scaler": (make_pipeline(StandardScaler(), Ridge()), behind_scaler),
    "pca": (make_pipeline(PCA(2), Ridge()), behind_pca),
    "target": (TransformedTargetRegressor(Ridge(), transformer=StandardScaler()), behind_target),
    "misleading coef_": (OwnUnits(), lambda m: np.append(m.coef_ / 2, m.intercept_)),
}


@pytest.mark.sweep
@pytest.mark.parametrize("q", ["auto", 1, 3.5, np.inf])
@pytest.mark.parametrize("name", AFFINE)
def test_the_map_is_in_the_coordinates_of_the_input(name, q):
    learner, read = AFFINE[name]
    moves = read(clone(learner).fit(X, y)) - read(clone(learner).fit(X[1:], y[1:]))
    found, q = remove_one(learner, X, y, [0], norm=q), 2 if q == "auto" else q
    assert found.norm == f"l{q:g}"
    assert found.distance[0] == pytest.approx(np.linalg.norm(moves, q), rel=1e-7)


@pytest.mark.parametrize(
    ("learner", "offset"),
    [
        (make_pipeline(MinMaxScaler(clip=True), Ridge()), 0),
        (make_pipeline(FunctionTransformer(lambda X: X.clip(-5000, 5000)), Ridge()), 0),
        (make_pipeline(FunctionTransformer(lambda X: X + 1e-8 * X**2), Ridge()), 0),
        (TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp), 0),
        (make_pipeline(MinMaxScaler(clip=True), PoissonRegressor(tol=1e-10)), 0),
        (DecisionTreeRegressor(max_depth=2, random_state=0), 0),
        (make_pipeline(StandardScaler(), RadiusNeighborsRegressor(2)), 1e11),
        (make_pipeline(MinMaxScaler(clip=True), Ridge()), 1e12),
    ],
)
def test_a_model_that_bends_is_measured_by_its_predictions(learner, offset):
    target = y + offset
    a, b = (clone(learner).fit(X[k:], target[k:]).predict(X) for k in (0, 1))
    found = remove_one(learner, X, target, [0])
    assert found.norm == "predictions"
    assert "since" in found.notes[0]
    assert not any("Warned" in note for note in found.notes)
    assert found.distance[0] == pytest.approx(
        np.sqrt(np.mean((a - b) ** 2)), abs=2 * np.spacing(target.max()), rel=1e-9
    )
    with pytest.raises(InputError, match="norm='predictions'"):
        remove_one(learner, X, target, [0], norm=2)


def test_one_neighbour_that_bends_changes_the_norm_of_all():
    stump = DecisionTreeRegressor(max_depth=1)
    found = replace_one(stump, X, np.zeros(50), [0, 1], X[:2], [0.0, 1.0])
    other = clone(stump).fit(X, np.arange(50) == 1).predict(X)
    assert found.norm == "predictions"
    np.testing.assert_allclose(found.distance, [0, np.sqrt(np.mean(other**2))])


def test_each_class_has_a_map_of_its_own():
    rows, labels = StandardScaler().fit_transform(X), np.arange(50) % 3
    a, b = (LogisticRegression().fit(rows[k:], labels[k:]) for k in (0, 1))
    expected = np.linalg.norm(np.column_stack([a.coef_ - b.coef_, a.intercept_ - b.intercept_]))
    assert remove_one(LogisticRegression(), rows, labels, [0]).distance[0] == pytest.approx(
        expected
    )


@pytest.mark.thorough
def test_a_text_column_is_coded_against_its_commonest_category():
    frame = pd.DataFrame({"x": X[:, 1], "kind": np.array(list("abbc"))[np.arange(50) % 4]})
    encoder = make_column_transformer(
        (OneHotEncoder(drop="first"), ["kind"]), remainder="passthrough"
    )
    learner = make_pipeline(encoder, LinearRegression())
    design = np.column_stack([frame.x, frame.kind == "a", frame.kind == "c", np.ones(50)])
    a, b = (np.linalg.lstsq(design[k:], y[k:], rcond=None)[0] for k in (0, 1))
    assert remove_one(learner, frame, y, [0]).norm == "predictions"
    found = remove_one(learner, frame, y, [0], norm=2)
    assert found.distance[0] == pytest.approx(np.linalg.norm(a - b))


@pytest.mark.parametrize("norm", ["l2", 0.5, None, True])
def test_an_unknown_norm_is_refused(norm):
    with pytest.raises(InputError, match="norm"):
        remove_one(Ridge(), X, y, [0], norm=norm)

"""A function as the norm, and the prediction norm at given points."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.tree import DecisionTreeRegressor

import stabexp
from stabexp import InputError

X, y = stabexp.SyntheticRegression(4).sample(30, np.random.default_rng(0))
SMALL = {"sizes": [30], "trials": 8, "pilot": 4}
LINEAR = [
    stabexp.RERMRegressor(),
    stabexp.LinearSGDRegressor(random_state=0),
    LinearRegression(),
    Ridge(),
]


def without(learner, row, X=X):
    kept = np.arange(len(y)) != row
    return clone(learner).fit(X[kept], y[kept])


@pytest.mark.parametrize("learner", LINEAR, ids=repr)
def test_the_function_gets_a_model_as_a_plain_fit_gives_it(learner):
    frame = pd.DataFrame(X, columns=list("abcd"))

    def read(model):
        return {"first": model.coef_[0], "predictions": model.predict(frame[:3])}

    found = stabexp.remove_one(learner, frame, y, [2, 5], norm=read)
    full = read(clone(learner).fit(frame, y))
    for j, row in enumerate([2, 5]):
        other = read(without(learner, row, frame))
        parts = {name: np.linalg.norm(full[name] - other[name]) for name in full}
        assert {name: each[j] for name, each in found.parts.items()} == pytest.approx(parts)
        assert found.distance[j] == pytest.approx(np.linalg.norm(list(parts.values())))
    assert not any("Warned" in note for note in found.notes)


def test_the_coefficients_by_a_function_equal_the_built_in_norm_but_get_no_bound():
    plain, by_function = (
        stabexp.measure(stabexp.RERMClassifier(), norm=norm, pairs=5, **SMALL)
        for norm in (2, lambda model: model.coef_)
    )
    np.testing.assert_allclose(by_function.pairs["distance"], plain.pairs["distance"])
    np.testing.assert_allclose(by_function.samples["deviation"], plain.samples["deviation"])
    assert set(by_function.checks.query("statement == 'prop3'")["verdict"]) == {"not_applicable"}
    assert by_function.parts.empty


@pytest.mark.thorough
def test_the_layers_of_a_network_add_in_squares_and_are_stored(tmp_path):
    def layers(model):
        return {f"layer {k}": weights for k, weights in enumerate(model.coefs_)}

    network = MLPRegressor(hidden_layer_sizes=(3,), max_iter=5)
    study = stabexp.measure(network, norm=layers, n_jobs=2, out=tmp_path, figures=[], **SMALL)
    squares = (study.parts["distance"] ** 2).groupby(study.parts["trial"]).sum()
    np.testing.assert_allclose(squares, study.pairs["distance"] ** 2)
    pd.testing.assert_frame_equal(stabexp.load(tmp_path).parts, study.parts)
    assert "layer 1" in (tmp_path / "report.html").read_text(encoding="utf-8")
    own = pd.DataFrame({"a": [1]})  # the name was free in the first release
    stabexp.save(study, tmp_path, overwrite=True, tables={"parts": own})
    pd.testing.assert_frame_equal(stabexp.load(tmp_path).parts, study.parts)
    pd.testing.assert_frame_equal(stabexp.load(tmp_path).extras["parts"], own)


def test_the_shape_may_depend_on_n():
    run = SMALL | {"sizes": [20, 30]}
    study = stabexp.measure(KernelRidge(), norm=lambda model: model.dual_coef_, **run)
    assert study.failures.empty
    assert len(study.pairs) == 16


def test_a_vector_that_changes_shape_or_holds_nan_is_a_failed_fit():
    run = SMALL | {"trials": 40}
    tree = DecisionTreeRegressor(max_depth=3)
    one, two = (
        stabexp.measure(tree, norm=lambda m: m.tree_.value, n_jobs=j, **run) for j in (1, 2)
    )
    pd.testing.assert_frame_equal(one.failures, two.failures)
    assert 0 < len(one.pairs) < 40
    assert one.failures["message"].str.contains("shape").all()
    study = stabexp.measure(Ridge(), norm=lambda m: np.sqrt(m.intercept_), **run)
    assert 0 < len(study.pairs) < 40
    assert study.failures["message"].str.contains("NaN").all()


@pytest.mark.parametrize(
    ("norm", "cause"),
    [
        (lambda model: model.weights, "AttributeError"),
        (lambda model: None, "no number"),
        (lambda model: {}, "no number"),
        (lambda model: ["1"], "no number"),
        (lambda model: [np.zeros(2), np.zeros(3)], "no array"),
        (lambda model: np.nan, "NaN"),
    ],
)
def test_a_function_that_gives_no_vector_is_refused(norm, cause):
    with pytest.raises(InputError, match=f"The norm's function.*{cause}"):
        stabexp.measure(Ridge(), norm=norm, **SMALL)


@pytest.mark.parametrize("learner", [*LINEAR, DecisionTreeRegressor(random_state=0)], ids=repr)
@pytest.mark.parametrize("count", [2, 50])
def test_predictions_are_compared_at_the_given_points(learner, count):
    points = np.random.default_rng(1).normal(size=(count, 4))
    full = clone(learner).fit(X, y).predict(points)
    plain = [
        np.sqrt(np.mean((full - without(learner, row).predict(points)) ** 2)) for row in (2, 5)
    ]
    assert stabexp.remove_one(learner, X, y, [2, 5], points=points).distance == pytest.approx(plain)
    ranked = stabexp.influence(
        learner, X, y, perturbation="remove", rows=[2, 5], points=points, resamples=0
    )
    assert list(ranked.rows["distance"]) == pytest.approx(plain)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": X[:, :2]}, "Match the columns"),
        ({"points": X * np.nan}, "points holds NaN"),
        ({"points": X, "norm": 2}, "Use norm='predictions'"),
    ],
)
def test_points_that_cannot_be_used_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        stabexp.remove_one(Ridge(), X, y, **arguments)
    with pytest.raises(InputError, match=message):
        stabexp.measure(Ridge(), stabexp.SyntheticRegression(4), **arguments, **SMALL)


@pytest.mark.thorough
def test_each_size_is_measured_in_its_own_kernel():
    def learner(n):
        return KernelRidge(kernel="rbf", gamma=n / 10)

    both = stabexp.measure(learner, **SMALL | {"sizes": [10, 30]}).pairs
    alone = stabexp.measure(learner(30), **SMALL).pairs
    assert list(both.query("n == 30")["distance"]) == list(alone["distance"])

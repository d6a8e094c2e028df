"""Every scikit-learn regressor and classifier, and LightGBM, against a plain seeded refit."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import all_estimators

from stabexp import Table, influence, measure, replace_one

pytestmark = pytest.mark.filterwarnings("ignore")

N = 60
_rng = np.random.default_rng(0)
X = _rng.uniform(0.1, 3, (N + 20, 3))
_signal = X @ [1, -1, 0.5] + 0.4 * _rng.normal(size=len(X))
TARGETS = {
    "number": _signal + 5,
    "two": np.where(_signal > 0.7, "yes", "no"),
    "three": np.array(["low", "middle", "high"])[np.digitize(_signal, [0, 1.4])],
    "numbers": np.column_stack([_signal, X[:, 0] * _signal]),
    "flags": np.column_stack([_signal > 0.7, X[:, 0] > 1.5]).astype(int),
}
CLASSIFIERS = dict(all_estimators("classifier"))
CLASSES = CLASSIFIERS | dict(all_estimators("regressor"))
DEFAULT = {
    "DecisionTreeClassifier-three",
    "KNeighborsRegressor-number",
    "LinearSVC-three",
    "PLSRegression-number",
    "StackingRegressor-number",
    "ClassifierChain-flags",
}
# Their predictions are NaN, or raise, at a point with no training rows around it.
PARTIAL = {"IsotonicRegression", "RadiusNeighborsClassifier", "RadiusNeighborsRegressor"}


def cases():
    for name in [*CLASSES, "LGBMClassifier", "LGBMRegressor"]:
        classifies = name in CLASSIFIERS or name == "LGBMClassifier"
        targets = ["two", "three"] if classifies else ["number"]
        if name.startswith(("MultiTask", "MultiOutput", "CCA", "PLSCanonical")) or name.endswith(
            "Chain"
        ):
            targets = ["flags" if classifies else "numbers"]
        elif "Threshold" in name:
            targets = ["two"]
        for target in targets:
            key = f"{name}-{target}"
            yield pytest.param(
                name, target, id=key, marks=[pytest.mark.slow] * (key not in DEFAULT)
            )


def build(name):
    """With its defaults; one that wraps others gets a linear model, or that and a tree."""
    if name.startswith("LGBM"):
        return getattr(pytest.importorskip("lightgbm"), name)(verbose=-1, n_jobs=1)
    linear, tree = Ridge(), DecisionTreeRegressor(max_depth=2)
    if name in CLASSIFIERS:
        linear, tree = LogisticRegression(), DecisionTreeClassifier(max_depth=2)
    if name.startswith(("Stacking", "Voting")):
        return CLASSES[name]([("linear", linear), ("tree", tree)])
    if name != "SelfTrainingClassifier":
        try:
            return CLASSES[name]()
        except TypeError:
            pass
    return CLASSES[name](linear)


def data(name, target):
    y = TARGETS[target]
    if name == "SelfTrainingClassifier":  # it takes text labels only as objects
        y = np.unique(y, return_inverse=True)[1]
    return X[:, :1] if name == "IsotonicRegression" else X, y


def point(model, norm, rows, labels):
    """The model as a vector whose Euclidean length is its norm."""
    d = rows.shape[1]
    if norm == "l2":
        scores = getattr(model, "decision_function", model.predict)
        at = scores(np.eye(d + 1, d)).reshape(d + 1, -1)
        return np.vstack([at[:-1] - at[-1], at[-1]])
    assert norm == "predictions"
    if hasattr(model, "predict_proba"):
        values = model.predict_proba(rows)
        if isinstance(values, list):
            values = np.column_stack([each[:, 1] for each in values])
        elif len(labels) == 2:
            values = values[:, 1]
    elif hasattr(model, "decision_function"):
        values = model.decision_function(rows)
    elif len(labels):
        values = (model.predict(rows)[:, None] == labels[len(labels) == 2 :]) * 1.0
    else:
        values = model.predict(rows)
    return values / np.sqrt(len(rows))


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "target"), list(cases()))
def test_distance_is_that_of_a_plain_seeded_refit(name, target):
    estimator, (rows, y) = build(name), data(name, target)
    estimator.set_params(**{k: 7 for k in estimator.get_params() if k.endswith("random_state")})
    labels = np.unique(y) if target in ("two", "three") else []
    at, new = [3, 11, 5], [N, N + 1, 5]
    found = replace_one(estimator, rows[:N], y[:N], at, rows[new], y[new])

    def refit(positions):
        model = clone(estimator).fit(rows[positions], y[positions])
        return point(model, found.norm, rows[:N], labels)

    base = refit(np.arange(N))
    expected = [
        np.linalg.norm(refit(np.where(np.arange(N) == i, j, np.arange(N))) - base)
        for i, j in zip(at, new, strict=True)
    ]
    np.testing.assert_allclose(found.distance, expected, rtol=1e-7, atol=1e-11)
    assert found.distance[2] == 0
    assert found.distance.any() or any("exactly 0" in note for note in found.notes)


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "target"), list(cases()))
def test_it_is_measured_with_its_seeds_open(name, target):
    table = Table(*data(name, target))
    study = measure(build(name), table, sizes=[50, 60], trials=2, pilot=3)
    assert np.isfinite(study.pairs.distance).all()
    assert study.pairs.distance.any() or any("exactly 0" in c for c in study.cautions)
    assert not any("not reproducible" in c for c in study.cautions)
    assert study.failures.empty or name in PARTIAL
    assert study.failures.message.str.contains("NaN|No neighbors").all()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "target"), list(cases()))
def test_its_rows_are_ranked(name, target):
    found = influence(build(name), *data(name, target), rows=[3, 11], draws=1, resamples=1)
    assert np.isfinite(found.rows.distance).all()
    assert np.isfinite(found.predictions.prediction).all()

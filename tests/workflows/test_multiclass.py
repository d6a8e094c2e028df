"""Multiclass logistic regression through the public functions, against tight refits."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stabexp

NAMES = np.array(["pear", "apple", "plum", "fig"])


def tight(**settings):
    return LogisticRegression(solver="newton-cholesky", tol=1e-13, **settings)


MODELS = {
    "plain": tight(),
    "scaler": make_pipeline(StandardScaler(), tight(C=0.1)),
    "no intercept": tight(fit_intercept=False),
    "no penalty": tight(C=np.inf),
    "class weights": tight(class_weight={"pear": 3.0, "plum": 0.5}),
    "balanced": tight(class_weight="balanced"),
}


def sample(n=90, d=3, classes=3):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    scores = X @ rng.standard_normal((d, classes)) / np.sqrt(d)
    return X * np.linspace(0.5, 3, d) + 1, NAMES[(scores + rng.gumbel(size=scores.shape)).argmax(1)]


def probabilities(model, X, y, points, weights=None):
    """One column for each of the `NAMES`. A class that the sample lacks has the probability 0."""
    key = "logisticregression__sample_weight" if hasattr(model, "steps") else "sample_weight"
    fitted = clone(model).fit(X, y, **{key: weights})
    return fitted.predict_proba(points) @ (fitted.classes_[:, None] == NAMES)


def distance(first, second):
    return np.linalg.norm(first - second) / np.sqrt(len(first))


def removal_distances(model, X, y, removed, weights=None):
    full = probabilities(model, X, y, X, weights)
    distances = []
    for rows in removed:
        stays = np.delete(np.arange(len(y)), rows)
        kept_weights = None if weights is None else weights[stays]
        distances.append(distance(full, probabilities(model, X[stays], y[stays], X, kept_weights)))
    return np.array(distances)


def assert_certified(found, expected):
    assert (np.abs(found.distance - expected) <= found.error + 1e-9).all()
    assert (found.error <= 1.01e-4 * found.distance).all()


@pytest.mark.sweep
@pytest.mark.parametrize("name", MODELS)
def test_removal_and_replacement(name):
    X, y = sample()
    model = MODELS[name]
    rows = [0, 1, 2]
    removed = stabexp.remove_one(model, X, y, rows, norm="predictions", exact=True)
    assert_certified(removed, removal_distances(model, X, y, rows))

    X_new, y_new = 2 * X[-3:], NAMES[:3]
    replaced = stabexp.replace_one(model, X, y, rows, X_new, y_new, norm="predictions", exact=True)
    full = probabilities(model, X, y, X)
    expected = []
    for row in rows:
        X_changed, y_changed = X.copy(), y.copy()
        X_changed[row], y_changed[row] = X_new[row], y_new[row]
        expected.append(distance(full, probabilities(model, X_changed, y_changed, X)))
    assert_certified(replaced, expected)


@pytest.mark.parametrize("name", ["scaler", "class weights", "balanced"])
def test_weighted_groups_of_several_sizes(name):
    X, y = sample()
    groups = np.repeat(np.arange(6), [1, 2, 7, 20, 30, 30])
    weights = np.random.default_rng(1).integers(4, size=len(y)) * 0.6
    weights[0] = 2
    result = stabexp.influence(
        MODELS[name], X, y, perturbation="remove", groups=groups, sample_weight=weights, resamples=0
    )
    members = [np.flatnonzero(groups == group) for group in range(6)]
    expected = removal_distances(MODELS[name], X, y, members, weights)
    np.testing.assert_allclose(result.rows["distance"], expected, rtol=1e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_class_with_one_row_vanishes(classes):
    X, y = sample(classes=classes)
    y[0] = "fig"
    found = stabexp.remove_one(tight(), X, y, [0, 1], norm="predictions", exact=True)
    expected = removal_distances(tight(), X, y, [0, 1])
    np.testing.assert_allclose(found.distance, expected, rtol=1e-4)


def test_sparse_input():
    X, y = sample(d=12)
    X[X < 2] = 0
    X = sparse.csr_array(X)
    found = stabexp.remove_one(tight(), X, y, [0, 1, 2], norm="predictions", exact=True)
    assert_certified(found, removal_distances(tight(), X, y, [0, 1, 2]))


def test_thousands_of_coefficients():
    X, y = sample(n=60, d=1500, classes=4)
    model = LogisticRegression(solver="newton-cg", tol=1e-10, C=0.01)
    found = stabexp.remove_one(model, X, y, [0, 1], norm="predictions", exact=True)
    assert_certified(found, removal_distances(model, X, y, [0, 1]))


class WithoutShortcut(LogisticRegression):
    """The same model under a `fit` of its own, so that it can only be refitted."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y, sample_weight)


def test_replacement_and_the_bootstrap_in_influence():
    X, y = sample()
    rough = LogisticRegression(tol=1e-2)
    settings = {"rows": [0, 1, 2], "draws": 2, "resamples": 10}
    ours = stabexp.influence(rough, X, y, exact=True, **settings)
    refits = stabexp.influence(WithoutShortcut(**tight().get_params()), X, y, **settings)
    np.testing.assert_allclose(ours.rows["distance"], refits.rows["distance"], rtol=1e-4)
    spreads = [result.predictions.select_dtypes(float) for result in (ours, refits)]
    assert spreads[0].notna().any(axis=None)
    np.testing.assert_allclose(*spreads, atol=1e-8)


@pytest.mark.parametrize("perturbation", ["replace", "remove"])
def test_measure(perturbation):
    table = stabexp.Table(*sample(300))
    settings = {"sizes": [60], "trials": 5, "pilot": 3, "perturbation": perturbation}
    ours = stabexp.measure(LogisticRegression(tol=1e-2), table, exact=True, **settings)
    refits = stabexp.measure(WithoutShortcut(**tight().get_params()), table, **settings)
    np.testing.assert_allclose(ours.pairs["distance"], refits.pairs["distance"], rtol=1e-4)


@pytest.mark.parametrize("steps", [[], [StandardScaler()], [SimpleImputer()]])
def test_the_terms_are_said_to_have_no_standard_errors(steps):
    model = make_pipeline(*steps, tight())
    result = stabexp.influence(model, *sample(), perturbation="remove", rows=3, resamples=0)
    assert result.terms["estimate"].notna().all()
    assert result.terms["std_error"].isna().all()
    sentence = "The terms have no standard errors: they are not computed for three or more classes."
    assert sentence in result.notes

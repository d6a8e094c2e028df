"""Weighted distances equal those of plain refits, for ensembles and under metadata routing."""

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stabexp import InputError, influence
from stabexp.adapters.weights import weights_only_last_step

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3)) * [1, 5, 0.2]
Y = X @ [1, 0.2, 3] + rng.normal(size=40)
WEIGHTS = rng.exponential(size=40) * np.exp(X[:, 0])
ROWS = [0, 1, 2]


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def measured(learner, y=Y, **options):
    options |= {"perturbation": "remove", "rows": ROWS, "resamples": 0, "norm": "predictions"}
    result = influence(learner, X, y, sample_weight=WEIGHTS, **options)
    return result.rows.sort_values("position")["distance"]


def refitted(learner, keyword="sample_weight", y=Y):
    def outputs(kept):
        model = clone(learner).fit(X[kept], y[kept], **{keyword: WEIGHTS[kept]})
        return model.predict_proba(X)[:, 1] if y.dtype == bool else model.predict(X)

    every = np.arange(len(y))
    return [np.sqrt(np.mean((outputs(every != i) - outputs(every)) ** 2)) for i in ROWS]


def wanting(part, request=True):
    return part.set_fit_request(sample_weight=request)


REGRESSORS = [("ridge", Ridge(20)), ("ols", LinearRegression()), ("none", "drop")]
CLASSIFIERS = [("logit", LogisticRegression()), ("bayes", GaussianNB())]
VOTE = VotingRegressor(REGRESSORS)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("learner", "keyword", "y"),
    [
        (VOTE, "sample_weight", Y),
        (StackingRegressor(REGRESSORS, cv=2), "sample_weight", Y),
        (VotingClassifier(CLASSIFIERS, voting="soft"), "sample_weight", Y > 0),
        (StackingClassifier(CLASSIFIERS, cv=2), "sample_weight", Y > 0),
        (StackingRegressor([("vote", VOTE)], VOTE, cv=2), "sample_weight", Y),
        (make_pipeline(StandardScaler(), VOTE), "votingregressor__sample_weight", Y),
        (TransformedTargetRegressor(VOTE), "sample_weight", Y),
        (TransformedTargetRegressor(), "sample_weight", Y),
    ],
)
def test_ensembles_take_weights(learner, keyword, y):
    np.testing.assert_allclose(measured(learner, y), refitted(learner, keyword, y), rtol=1e-6)


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (KNeighborsRegressor(), "'odd' of this VotingRegressor takes no sample_weight"),
        (make_pipeline(StandardScaler(), Ridge()), "'odd'.*enable_metadata_routing=True"),
    ],
)
def test_a_member_that_cannot_get_them_is_named(member, message):
    with pytest.raises(InputError, match=message):
        measured(VotingRegressor([("ridge", Ridge()), ("odd", member)]))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("scaler", "model", "keyword"),
    [
        (False, True, "sample_weight"),
        (True, True, "sample_weight"),
        (True, False, "sample_weight"),
        (None, "w", "w"),
        ("w", "w", "w"),
    ],
)
def test_a_routed_pipeline_is_weighted_where_it_asks(routing, scaler, model, keyword):
    learner = make_pipeline(wanting(StandardScaler(), scaler), wanting(Ridge(20), model))
    np.testing.assert_allclose(
        measured(learner, exact=False), refitted(learner, keyword), rtol=1e-6
    )
    assert weights_only_last_step(learner) == (not scaler)


@pytest.mark.thorough
def test_routing_reaches_nested_parts(routing):
    pipeline = make_pipeline(wanting(StandardScaler()), wanting(Ridge(20)))
    vote = VotingRegressor([("pipeline", pipeline), ("neighbours", KNeighborsRegressor())])
    ridge = wanting(Ridge()).set_score_request(sample_weight=True)
    for learner in (vote, GridSearchCV(ridge, {"alpha": [1, 100]}, cv=2), Ridge()):
        np.testing.assert_allclose(measured(learner), refitted(learner), rtol=1e-6)


@pytest.mark.parametrize(
    ("scaler", "model", "message"),
    [
        (None, None, "routing is on.*StandardScaler.set_fit_request"),
        (None, True, "routing is on.*StandardScaler.set_fit_request"),
        (False, False, "takes no sample_weight"),
        (True, "w", r"several names \(sample_weight, w\)"),
    ],
)
def test_requests_that_do_not_say_where_the_weights_go(routing, scaler, model, message):
    with pytest.raises(InputError, match=message):
        measured(make_pipeline(wanting(StandardScaler(), scaler), wanting(Ridge(), model)))


@pytest.mark.sweep
@pytest.mark.parametrize(("model", "y"), [(Ridge(200), Y), (LogisticRegression(C=0.02), Y > 0)])
def test_a_weighted_scaler_is_never_measured_as_an_unweighted_one(routing, model, y):
    learner = make_pipeline(wanting(StandardScaler()), wanting(clone(model)))
    np.testing.assert_allclose(measured(learner, y), refitted(learner, y=y), rtol=1e-6)


def test_exact_is_refused_for_a_weighted_scaler(routing):
    learner = make_pipeline(wanting(StandardScaler()), wanting(LogisticRegression(C=0.02)))
    with pytest.raises(InputError, match="routed to the scaler"):
        measured(learner, Y > 0, exact=True)


def test_an_unweighted_scaler_keeps_the_exact_path_under_routing(routing):
    model = wanting(LogisticRegression(C=0.02, tol=1e-12))
    learner = make_pipeline(wanting(StandardScaler(), False), model)
    np.testing.assert_allclose(
        measured(learner, Y > 0, exact=True), refitted(learner, y=Y > 0), rtol=1e-4
    )

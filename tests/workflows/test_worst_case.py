"""The search finds large witnesses, inside the data's bounds, that anyone can refit."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

import stabexp


def neighbour(witness):
    X, y = witness.X.copy(), witness.y.copy()
    X[witness.row], y[witness.row] = witness.x_new, witness.y_new
    return X, y


def refitted(witness, estimator, **keywords):
    samples = (witness.X, witness.y), neighbour(witness)
    first, second = (clone(estimator).fit(*sample, **keywords).coef_ for sample in samples)
    return np.linalg.norm(first - second)


def test_ridge_reaches_its_known_extreme_and_scikit_learn_confirms_the_witness():
    witness = stabexp.worst_case(
        stabexp.RERMRegressor(lam=0.01), stabexp.SyntheticRegression(5), 200
    )
    assert witness.distance >= 2.2
    assert refitted(witness, Ridge(alpha=2, fit_intercept=False)) == pytest.approx(witness.distance)
    for X, y in ((witness.X, witness.y), neighbour(witness)):
        assert X.shape == (200, 5)
        assert np.linalg.norm(X, axis=1).max() <= 1 + 1e-12
        assert np.abs(y).max() <= 1


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("loss", "least"), [("logistic", 0.35), pytest.param("hinge", 0.495, marks=pytest.mark.slow)]
)
def test_classifiers_come_close_to_the_bound_and_never_pass_it(loss, least):
    learner, data = stabexp.RERMClassifier(loss, lam=0.01), stabexp.SyntheticClassification(5)
    witness = stabexp.worst_case(learner, data, 200)
    assert least <= witness.distance <= 1 / (0.01 * 200) + witness.error
    assert refitted(witness, learner, classes=[-1, 1]) == pytest.approx(witness.distance)


def test_a_randomised_witness_carries_its_seed():
    learner = stabexp.LinearSGDRegressor("huber")
    witness = stabexp.worst_case(learner, stabexp.SyntheticRegression(2), 20, budget=60)
    assert refitted(witness, witness.learner) == pytest.approx(witness.distance, rel=1e-12)


def test_any_learner_on_a_table_is_searched_among_its_rows():
    X, y = stabexp.SyntheticRegression(2).sample(30, np.random.default_rng(0))
    learner, table = KNeighborsRegressor(1), stabexp.Table(X, y)
    witness = stabexp.worst_case(learner, table, 10, budget=150)
    known = {(*x, target) for x, target in zip(X, y, strict=True)}
    assert {(*x, target) for x, target in zip(*neighbour(witness), strict=True)} <= known
    before, after = (
        clone(learner).fit(*s).predict(X) for s in ((witness.X, witness.y), neighbour(witness))
    )
    assert witness.distance == pytest.approx(np.sqrt(np.mean((before - after) ** 2)))
    drawn = stabexp.measure(learner, table, sizes=[10], trials=50, pilot=3).pairs["distance"]
    assert witness.distance > drawn.max()


def test_a_search_within_a_study_refutes_a_printed_bound_that_random_pairs_leave_standing():
    def verdicts(search):
        learner, data = stabexp.RERMRegressor(lam=0.01), stabexp.SyntheticRegression(5)
        study = stabexp.measure(learner, data, sizes=[200], trials=30, pilot=3, search=search)
        return study.checks.query("statement == 'prop3' and version != 'sharp'")["verdict"].tolist()

    assert verdicts(0) == ["consistent", "consistent"]
    assert verdicts(200) == ["violated", "consistent"]

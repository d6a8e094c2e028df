"""The sharp α against a closed form, brute force and the worst-case search."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

import stabexp
from stabexp.theory.losses import get_loss
from stabexp.theory.rerm import gradient_spread


@pytest.mark.parametrize("U", [0.01, 0.5, 2, 30])
def test_the_squared_loss_has_its_closed_form_rounded_upward(U):
    c = (np.sqrt(1 + 8 * U**2) - 1) / (4 * U)
    exact = 2 * (1 + U * c) * np.sqrt(1 - c**2)
    assert exact <= gradient_spread(get_loss("squared"), U, 1.0) <= 1.005 * exact


@pytest.mark.parametrize("name", ["squared", "huber", "absolute", "logistic", "hinge"])
@pytest.mark.parametrize("U", [0.3, 4.0])
def test_no_two_gradients_are_further_apart_and_two_come_close(name, U):
    loss, angles = get_loss(name, 2.0), np.linspace(0, 2 * np.pi, 721)
    X = np.tile(np.column_stack([np.cos(angles), np.sin(angles)]), (2, 1))
    y = np.repeat([-1.0, 1.0], len(angles))
    widest = pdist(loss.slope(U * X[:, 0], y)[:, None] * X).max()
    assert 0.99 * 2 * gradient_spread(loss, U, 1.0) <= widest
    assert widest <= 2 * gradient_spread(loss, U, 1.0) * (1 + 1e-12)


def bracket(loss, lam, p, n, budget):
    classifies = loss in ("logistic", "hinge")
    learner = (stabexp.RERMClassifier if classifies else stabexp.RERMRegressor)(loss, lam=lam, p=p)
    data = (stabexp.SyntheticClassification if classifies else stabexp.SyntheticRegression)(3)
    stated = learner.stability(stabexp.Problem(n=n, d=3, feature_bound=1, target_bound=1))
    witness = stabexp.worst_case(learner, data, n, budget=budget, norm=p)
    return witness.distance - witness.error, stated.sharp, stated.alpha


@pytest.mark.thorough
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["squared", "huber", "logistic", "hinge", "absolute"]),
    st.floats(0.02, 3),
    st.sampled_from([1.3, 1.7, 2.0]),
    st.integers(2, 60),
)
def test_the_search_never_exceeds_it(loss, lam, p, n):
    witness, sharp, corrected = bracket(loss, lam, p, n, 40)
    assert witness <= sharp * (1 + 1e-9)
    assert sharp <= corrected


@pytest.mark.sweep
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_search_comes_within_a_tenth_of_it(loss):
    witness, sharp, _ = bracket(loss, 0.1, 2.0, 200, 1000)
    assert witness <= sharp <= 1.1 * witness

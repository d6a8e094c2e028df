"""No corrected sure bound is exceeded, on samples chosen to be hard."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from stabexp import (
    LinearSGDClassifier,
    LinearSGDRegressor,
    Problem,
    RERMClassifier,
    RERMRegressor,
    SyntheticClassification,
    SyntheticRegression,
    replace_one,
    trajectory,
    worst_case,
)
from stabexp.theory.losses import get_loss

REGRESSION = ["squared", "huber", "absolute"]
SLACK = 1 + 1e-9
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


@st.composite
def samples(draw):
    """Rows at the bounds, often along one line and with labels that nearly cancel."""
    n, d = draw(st.integers(2, 15)), draw(st.integers(1, 4))
    B, Y = draw(st.sampled_from([0.2, 1.0, 3.0])), draw(st.sampled_from([0.3, 1.0, 4.0]))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    X = rng.standard_normal((n, d)) + draw(st.sampled_from([0, 3, 100]))
    X *= B / np.linalg.norm(X, axis=1, keepdims=True)
    signs = rng.choice([-1.0, 1.0], n) if draw(st.booleans()) else np.ones(n)
    if draw(st.booleans()):
        signs = (-1.0) ** np.arange(n)
    return Problem(n=n, d=d, feature_bound=B, target_bound=Y), X, signs


def assert_within(learner, stated, problem, X, signs, q):
    """Flip each label in turn; then put in a long row that pulls across the fit."""
    loss, B = get_loss(stated.loss), problem.feature_bound
    Y = 1.0 if loss.margin else problem.target_bound
    y, rows = Y * signs, np.tile(np.arange(problem.n), 2)
    X_new = np.vstack([X, np.roll(X, 1, axis=0) * (-1.0) ** np.arange(problem.d)])
    found = replace_one(learner, X, y, rows, X_new, -y[rows], norm=q)
    alpha = np.broadcast_to(stated.alpha, problem.n)[rows]
    assert (found.distance - found.error <= SLACK * alpha).all()

    learner.fit(X, y, **({"classes": [-1, 1]} if loss.margin else {}))
    assert np.linalg.norm(learner.coef_, q) - learner.error_bound_ <= SLACK * stated.radius
    worst = loss.value(B * np.linalg.norm(learner.coef_) * np.ones(1), -Y * np.ones(1))
    assert worst[0] <= 1.0001 * loss.largest(B * stated.radius, Y)


@pytest.mark.thorough
@seeded
@given(
    samples(),
    st.sampled_from([*REGRESSION, "logistic", "hinge"]),
    st.sampled_from([1e-3, 0.03, 0.2, 1.0, 10.0]),
    st.sampled_from([1.1, 1.5, 1.9, 2.0]),
)
def test_regularised_minimisation(sample, loss, lam, p):
    learner = (RERMRegressor if loss in REGRESSION else RERMClassifier)(loss, lam, p)
    assert_within(learner, learner.stability(sample[0]), *sample, q=p)


@st.composite
def descents(draw, problem):
    loss = draw(st.sampled_from([*REGRESSION, "logistic", "hinge", "sigmoid"]))
    lam = draw(st.sampled_from([0.0, 0.02, 1.0]))
    s = (get_loss(loss).max_curvature or 1) * problem.feature_bound**2 + 2 * lam
    schedules = ["inverse"] if loss == "sigmoid" else ["constant", "inverse", "inverse_sqrt"]
    learner = (LinearSGDRegressor if loss in REGRESSION else LinearSGDClassifier)(
        loss,
        draw(st.sampled_from([0.05, 0.5, 1.0, 2.0])) / s,
        draw(st.sampled_from(schedules)),
        draw(st.sampled_from([0.5, 1.0, 3.5])),
        draw(st.sampled_from(["replacement", "shuffle"])),
        lam,
        draw(st.sampled_from([None, 0.3, 5.0])),
        draw(st.integers(0, 100)),
        batch_size=min(draw(st.sampled_from([1, 1, 2, 5, 15])), problem.n),
        average=draw(st.sampled_from([False, False, True, 0.3])),
    )
    assume(learner.stability(problem).alpha is not None)
    return learner


@pytest.mark.thorough
@settings(seeded, max_examples=300)
@given(samples(), st.data())
def test_sgd(sample, data):
    problem, X, signs = sample
    learner = data.draw(descents(problem))
    stated = learner.stability(problem)
    assert np.mean(stated.alpha) <= SLACK * stated.mean_alpha
    assert_within(learner, stated, *sample, q=2)
    y = signs * (1.0 if get_loss(learner.loss).margin else problem.target_bound)
    along = trajectory(learner, X, y, range(problem.n), X, -y, snapshots=7)
    assert (along["distance"] <= SLACK * along["bound"]).all()
    ends = along.groupby("pair")["bound"].last()
    np.testing.assert_allclose(ends, stated.alpha, rtol=1e-9, atol=1e-7 * stated.alpha.max())


@pytest.mark.thorough
@settings(seeded, max_examples=25)
@given(st.integers(3, 12), st.data())
def test_the_search_finds_no_pair_above_the_bound_of_sgd(n, data):
    problem = Problem(n=n, d=2, feature_bound=1, target_bound=1)
    learner = data.draw(descents(problem))
    source = (SyntheticRegression if learner.loss in REGRESSION else SyntheticClassification)(2)
    w = worst_case(learner, source, n, budget=120)
    assert w.distance <= SLACK * w.learner.stability(problem).alpha[w.row]
    along = trajectory(w.learner, w.X, w.y, [w.row], [w.x_new], [w.y_new])
    assert (along["distance"] <= SLACK * along["bound"]).all()

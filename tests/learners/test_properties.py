"""No corrected sure bound is exceeded, on samples chosen to be hard."""

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from stabexp import (
    LinearSGDClassifier,
    LinearSGDRegressor,
    Problem,
    RERMClassifier,
    RERMRegressor,
    replace_one,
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


@settings(seeded, max_examples=300)
@given(
    samples(),
    st.sampled_from([*REGRESSION, "logistic", "hinge", "sigmoid"]),
    st.sampled_from([0.05, 0.5, 1.0, 2.0]),
    st.sampled_from(["constant", "inverse", "inverse_sqrt"]),
    st.sampled_from([0.5, 1.0, 3.5]),
    st.sampled_from(["replacement", "shuffle"]),
    st.sampled_from([0.0, 0.02, 1.0]),
    st.sampled_from([None, 0.3, 5.0]),
    st.integers(0, 100),
)
def test_sgd(sample, loss, step_times_s, schedule, epochs, sampling, lam, radius, seed):
    problem = sample[0]
    s = (get_loss(loss).max_curvature or 1) * problem.feature_bound**2 + 2 * lam
    schedule = "inverse" if loss == "sigmoid" else schedule
    kind = LinearSGDRegressor if loss in REGRESSION else LinearSGDClassifier
    learner = kind(loss, step_times_s / s, schedule, epochs, sampling, lam, radius, seed)
    stated = learner.stability(problem)
    assume(stated.alpha is not None)
    assert np.mean(stated.alpha) <= SLACK * stated.mean_alpha
    assert_within(learner, stated, *sample, q=2)

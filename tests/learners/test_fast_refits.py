"""`replace_one` and `remove_one` against plain refits."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from stabexp import (
    RERMClassifier,
    RERMRegressor,
    SyntheticClassification,
    SyntheticRegression,
    remove_one,
    replace_one,
)
from stabexp.adapters.penalty_settings import logistic_at


def draw(data, n, count):
    """A sample, and `count` replacements for it."""
    rng = np.random.default_rng(0)
    return *data.sample(n, rng), rng.integers(n, size=count), *data.sample(count, rng)


def replaced(solve, X, y, rows, X_new, y_new):
    found = []
    for row, x, target in zip(rows, X_new, y_new, strict=True):
        X_i, y_i = X.copy(), y.copy()
        X_i[row], y_i[row] = x, target
        found.append(solve(X_i, y_i))
    return np.linalg.norm(found - solve(X, y), axis=1)


def removed(solve, X, y, rows):
    found = [solve(np.delete(X, row, axis=0), np.delete(y, row)) for row in rows]
    return np.linalg.norm(found - solve(X, y), axis=1)


def ridge(lam):
    def solve(X, y):
        n, d = X.shape
        stacked = np.vstack([X, np.sqrt(n * lam) * np.eye(d)])
        return np.linalg.lstsq(stacked, np.append(y, np.zeros(d)), rcond=None)[0]

    return solve


def logistic(lam):
    def solve(X, y):
        C = 1 / (2 * len(y) * lam)
        model = LogisticRegression(
            **logistic_at(1, 1 / (2 * C)), fit_intercept=False, solver="newton-cholesky", tol=1e-11
        )
        h = model.fit(X, y).coef_[0]
        # One more Newton step takes scikit-learn's answer to the last digits.
        miss = 1 / (1 + np.exp(y * (X @ h)))
        hessian = C * (X.T * miss * (1 - miss)) @ X + np.eye(len(h))
        return h + np.linalg.solve(hessian, C * (miss * y) @ X - h)

    return solve


def assert_agree(found, expected, relative):
    np.testing.assert_allclose(found.distance, expected, rtol=relative)
    # The last term is the rounding of the refits themselves.
    assert (np.abs(found.distance - expected) <= found.error + 1e-12 * expected).all()


@pytest.mark.parametrize(
    ("n", "d", "lam", "condition"),
    [
        (200, 5, 0.1, 1),
        (200, 20, 1e-8, 1),
        (100, 10, 1e-8, 1e6),
        (21, 20, 1e-6, 1),
        (20, 20, 1e-8, 1),
        (15, 40, 0.1, 1),
        (15, 40, 1e-8, 1),
        (2, 1, 0.1, 1),
    ],
)
def test_ridge(n, d, lam, condition):
    X, y, rows, *new = draw(SyntheticRegression(d, condition=condition), n, 20)
    learner = RERMRegressor(lam=lam)
    found = replace_one(learner, X, y, rows, *new)
    assert_agree(found, replaced(ridge(lam), X, y, rows, *new), 1e-9)
    assert_agree(remove_one(learner, X, y, rows), removed(ridge(lam), X, y, rows), 1e-9)


def test_ridge_where_one_row_alone_spans_a_direction():
    X, y, _, X_new, y_new = draw(SyntheticRegression(4), 30, 2)
    X[1:, 0] = X_new[:, 0] = 0
    learner, rows = RERMRegressor(lam=1e-10), [0, 1]
    found = replace_one(learner, X, y, rows, X_new, y_new)
    assert_agree(found, replaced(ridge(1e-10), X, y, rows, X_new, y_new), 1e-9)
    assert_agree(remove_one(learner, X, y, rows), removed(ridge(1e-10), X, y, rows), 1e-9)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("n", "d", "lam", "count"),
    [
        # Fewer than d²/8 replacements take batched steps.
        (300, 16, 0.01, 12),
        (60, 16, 1e-4, 12),
        (15, 40, 1e-3, 8),
        # More take the Taylor expansion: good at once, with its cubic term, and too weak.
        (3000, 6, 0.1, 15),
        (1500, 6, 0.01, 15),
        (400, 6, 0.01, 15),
        (30, 6, 1e-4, 15),
    ],
)
def test_logistic(n, d, lam, count):
    X, y, rows, *new = draw(SyntheticClassification(d, noise=0.1), n, count)
    learner = RERMClassifier(lam=lam)
    found = replace_one(learner, X, y, rows, *new)
    assert_agree(found, replaced(logistic(lam), X, y, rows, *new), 1e-6)
    assert_agree(remove_one(learner, X, y, rows), removed(logistic(lam), X, y, rows), 1e-6)


@pytest.mark.sweep
@pytest.mark.parametrize("loss", ["squared", "huber", "absolute", "logistic", "hinge"])
@pytest.mark.parametrize(
    ("n", "d", "lam", "p"),
    [(120, 4, 0.01, 2), (120, 4, 0.01, 1.5), (60, 4, 1e-4, 1.1), (10, 20, 0.01, 1.3)],
)
def test_every_loss_agrees_with_its_own_plain_fit_within_the_certificates(loss, n, d, lam, p):
    if loss in ("logistic", "hinge"):
        learner, data = RERMClassifier(loss, lam, p), SyntheticClassification(d, noise=0.1)
    else:
        learner, data = RERMRegressor(loss, lam, p, tau=0.2), SyntheticRegression(d)
    X, y, rows, *new = draw(data, n, 6)
    errors = []

    def solve(X, y):
        errors.append(learner.fit(X, y).error_bound_)
        return learner.coef_

    for found, expected in (
        (replace_one(learner, X, y, rows, *new), replaced(solve, X, y, rows, *new)),
        (remove_one(learner, X, y, rows), removed(solve, X, y, rows)),
    ):
        assert (np.abs(found.distance - expected) <= found.error + 2 * max(errors)).all()
        assert max(found.error.max(), *errors) <= 0.01 * expected.max()


@pytest.mark.parametrize("q", [1, 1.5, 4, np.inf])
def test_a_distance_in_another_norm(q):
    X, y, _, X_new, y_new = draw(SyntheticRegression(6), 30, 1)
    change = ridge(0.1)(np.vstack([X_new, X[1:]]), np.append(y_new, y[1:])) - ridge(0.1)(X, y)
    found = replace_one(RERMRegressor(), X, y, [0], X_new, y_new, norm=q)
    assert found.distance[0] == pytest.approx(np.linalg.norm(change, q), rel=1e-9)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_a_neighbour_may_hold_one_class(loss):
    X, y = SyntheticClassification(3).sample(5, np.random.default_rng(0))[0], np.ones(5)
    y[0] = -1

    def solve(X, y):
        return RERMClassifier(loss).fit(X, y, classes=[-1, 1]).coef_

    found = replace_one(RERMClassifier(loss), X, y, [0], X[:1], [1.0])
    np.testing.assert_allclose(found.distance, replaced(solve, X, y, [0], X[:1], [1]), rtol=1e-6)
    found = remove_one(RERMClassifier(loss), X, y, [0])
    np.testing.assert_allclose(found.distance, removed(solve, X, y, [0]), rtol=1e-6)

"""The regularised learners against cvxpy and exact arithmetic."""

import warnings
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from stabexp import (
    InputError,
    RERMClassifier,
    RERMRegressor,
    SyntheticClassification,
    SyntheticRegression,
)
from stabexp.theory.penalties import Penalty

TAU = 0.2
LOSSES = {
    "squared": lambda u, y: cp.square(u - y),
    "huber": lambda u, y: cp.huber(u - y, TAU) / 2,
    "absolute": lambda u, y: cp.abs(u - y),
    "logistic": lambda u, y: cp.logistic(-cp.multiply(y, u)),
    "hinge": lambda u, y: cp.pos(1 - cp.multiply(y, u)),
}


def problem(loss, n, d, lam, p):
    rng = np.random.default_rng(0)
    if loss in ("logistic", "hinge"):
        return RERMClassifier(loss, lam, p), *SyntheticClassification(d, noise=0.1).sample(n, rng)
    return RERMRegressor(loss, lam, p, tau=TAU), *SyntheticRegression(d).sample(n, rng)


def by_cvxpy(X, y, loss, lam, p):
    """The minimiser, and the objective as a function."""
    h = cp.Variable(X.shape[1])
    objective = cp.mean(LOSSES[loss](X @ h, y)) + lam * cp.sum(cp.power(cp.abs(h), p))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it may stop a little short of these tolerances
        cp.Problem(cp.Minimize(objective)).solve(
            cp.CLARABEL, tol_gap_abs=1e-13, tol_gap_rel=1e-13, tol_feas=1e-13
        )

    def value(point):
        h.value = point
        return objective.value

    return h.value.copy(), value


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("p", [1.1, 1.5, 2.0])
@pytest.mark.parametrize(("n", "d", "lam"), [(40, 5, 0.02), (40, 5, 1e-4), (12, 30, 1e-4)])
def test_the_fit_is_the_minimiser_that_cvxpy_finds(loss, p, n, d, lam):
    learner, X, y = problem(loss, n, d, lam, p)
    learner.fit(X, y)
    expected, objective = by_cvxpy(X, y, loss, lam, p)
    size = np.linalg.norm(expected)
    assert objective(learner.coef_) <= objective(expected) + 1e-12
    assert np.linalg.norm(learner.coef_ - expected) <= 1e-4 * size
    assert learner.error_bound_ <= 1e-4 * size


def exact_ridge(X, y, lam):
    """Gauss–Jordan elimination on the normal equations, in rational numbers."""
    X, y = (np.vectorize(Fraction)(a.astype(object)) for a in (X, y))
    n, d = X.shape
    rows = np.column_stack([X.T @ X + n * Fraction(lam) * np.eye(d, dtype=object), X.T @ y])
    for j in range(d):
        pivot = rows[j] / rows[j, j]
        rows = rows - np.outer(rows[:, j], pivot)
        rows[j] = pivot
    return rows[:, -1]


def true_error(coef, exact):
    return float(sum((Fraction(a) - b) ** 2 for a, b in zip(coef, exact, strict=True))) ** 0.5


@pytest.mark.parametrize(("n", "d"), [(30, 4), (4, 7)])
@pytest.mark.parametrize("lam", [1.0, 1e-4, 1e-9])
@pytest.mark.parametrize("condition", [1.0, 1e10])
def test_the_certificates_of_ridge_and_newton_cover_the_exact_error(n, d, lam, condition):
    X, y = SyntheticRegression(d, condition=condition).sample(n, np.random.default_rng(1))
    exact = exact_ridge(X, y, lam)
    # Huber's loss with an unreachable tau is half the squared loss, solved by Newton's method.
    for learner in (RERMRegressor(lam=lam), RERMRegressor("huber", lam / 2, tau=1e9)):
        learner.fit(X, y)
        assert true_error(learner.coef_, exact) <= learner.error_bound_


@pytest.mark.parametrize("p", [1.1, 1.5, 2.0])
@pytest.mark.parametrize("lam", [0.5, 0.1, 1e-4])
@pytest.mark.parametrize("loss", ["hinge", "absolute"])
def test_the_certificate_at_a_kink_covers_the_error_of_a_closed_form(loss, lam, p):
    # Each row is a basis vector with target 1, so each coordinate is a problem of its own: it
    # rises until the penalty's slope equals its share of the rows, or it meets the kink at 1.
    counts = np.array([1, 3, 16])
    X, y = np.repeat(np.eye(3), counts, axis=0), np.ones(20)
    exact = np.minimum((counts / 20 / (lam * p)) ** (1 / (p - 1)), 1)
    if loss == "hinge":
        fit = RERMClassifier(loss, lam, p).fit(X, y, classes=[-1, 1])
    else:
        fit = RERMRegressor(loss, lam, p).fit(X, y)
    assert np.linalg.norm(fit.coef_ - exact, p) <= fit.error_bound_ <= 1e-4


@pytest.mark.parametrize("p", [1.1, 1.5, 2.0])
@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_the_certificate_holds_far_from_the_minimiser(loss, p):
    lam, rng = 0.02, np.random.default_rng(2)
    _, X, y = problem(loss, 30, 3, lam, p)
    best, objective = by_cvxpy(X, y, loss, lam, p)
    for size in np.geomspace(1e-3, 30, 60):
        h = best + size * rng.standard_normal(3)
        margins = y * (X @ h)
        if loss == "logistic":
            share, gap = 1 / (1 + np.exp(margins)), 0.0
        else:  # any share in [0, 1] gives a subgradient up to this gap
            share = np.clip(0.5 + (1 - margins) / size, 0, 1)
            gap = np.mean(np.maximum(1 - margins, 0) - share * (1 - margins))
        residual = lam * p * np.sign(h) * np.abs(h) ** (p - 1) - (share * y) @ X / len(y)
        bound = Penalty(lam, p).error_bound(h, objective(h), np.linalg.norm(residual), gap)
        assert np.linalg.norm(h - best, p) <= bound


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_newton_does_not_cycle_where_a_full_step_flips_the_sign():
    data = SyntheticClassification(10, noise=0.3, condition=1e4, feature_bound=30)
    X, y = data.sample(2, np.random.default_rng(1442))
    fit = RERMClassifier(lam=1e-4, p=1.5).fit(X, y, classes=[-1, 1])
    np.testing.assert_allclose(fit.coef_, by_cvxpy(X, y, "logistic", 1e-4, 1.5)[0], atol=1e-5)


def test_a_fit_that_cannot_be_certified_says_so():
    learner, X, y = problem("squared", 12, 30, 1e-30, 2)
    with pytest.warns(ConvergenceWarning, match="Raise lam"):
        learner.fit(X, y)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "learner",
    [
        RERMRegressor(),
        RERMRegressor("huber", p=1.5),
        RERMRegressor("absolute"),
        RERMClassifier(),
        RERMClassifier("hinge"),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_accepts_the_estimator(learner):
    check_estimator(learner)


def test_labels_keep_their_names_and_the_second_is_positive():
    _, X, y = problem("logistic", 60, 3, 0.1, 2)
    signed = RERMClassifier().fit(X, y)
    named = RERMClassifier().fit(X, np.where(y > 0, "yes", "no"))
    np.testing.assert_array_equal(named.coef_, signed.coef_)
    np.testing.assert_array_equal(named.predict(X) == "yes", X @ signed.coef_ > 0)
    np.testing.assert_allclose(named.predict_proba(X)[:, 1], 1 / (1 + np.exp(-X @ signed.coef_)))


@pytest.mark.parametrize(
    ("learner", "word"),
    [
        (RERMRegressor(lam=0), "lam"),
        (RERMRegressor(lam=np.nan), "lam"),
        (RERMRegressor(p=1), "p must"),
        (RERMRegressor(p=2.5), "p must"),
        (RERMRegressor("huber", tau=0), "tau"),
        (RERMRegressor("hinge"), "loss"),
        (RERMClassifier("sigmoid"), "loss"),
    ],
)
def test_a_bad_setting_is_named(learner, word):
    with pytest.raises(InputError, match=word):
        learner.fit(np.eye(2), [0, 1])


def test_one_class_needs_both_names():
    with pytest.raises(InputError, match="classes="):
        RERMClassifier().fit(np.eye(2), [1, 1])
    assert (RERMClassifier().fit(np.eye(2), [0, 0], classes=[0, 1]).coef_ < 0).all()

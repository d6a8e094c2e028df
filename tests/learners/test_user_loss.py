"""A user's loss in RERM and SGD, against cvxpy, plain refits and the built-in losses."""

import math
import pickle

import cvxpy as cp
import numpy as np
import pytest
from example_losses import PINBALL, SMOOTHED_HINGE, pinball
from scipy.spatial.distance import pdist
from scipy.special import expit
from sklearn.base import clone

import stabexp
from stabexp import InputError, Loss, RERMClassifier, RERMRegressor
from stabexp import LinearSGDClassifier as SGDClassifier
from stabexp import LinearSGDRegressor as SGDRegressor
from stabexp.learners.solvers import interior, newton
from stabexp.learners.user_slope import callback_for
from stabexp.theory.losses import get_loss
from stabexp.theory.penalties import Penalty
from stabexp.theory.rerm import gradient_spread


def expectile(level):
    def weight(r):
        return np.where(r < 0, level, 1 - level)

    return Loss(
        "expectile",
        lambda r: weight(r) * r**2,
        lambda r: 2 * weight(r) * r,
        lambda r: 2 * weight(r),
    )


# It is steeper beyond the kink than before it, and is not 0 there.
STEEP_VALLEY = Loss(
    "valley",
    lambda m: 2 + np.maximum(0.5 * (1 - m), 300 * (m - 1)),
    lambda m: np.where(m <= 1, -0.5, 300.0),
    of="margin",
)
EXPONENTIAL = Loss(
    "exponential", lambda m: np.exp(-m), lambda m: -np.exp(-m), lambda m: np.exp(-m), of="margin"
)
LOG_COSH = Loss("log cosh", lambda r: np.log(np.cosh(r)), np.tanh, lambda r: np.cosh(r) ** -2)

IN_CVXPY = {
    PINBALL: lambda r: cp.maximum(-0.9 * r, 0.1 * r),
    SMOOTHED_HINGE: lambda m: cp.huber(cp.pos(1 - m), 1) / 2,
    STEEP_VALLEY: lambda m: cp.maximum(0.5 * (1 - m), 300 * (m - 1)),
    EXPONENTIAL: lambda m: cp.exp(-m),
}

COPIES = {
    "squared": Loss("squared", np.square, lambda r: 2 * r, lambda r: 2, max_curvature=2),
    "huber": Loss(
        "huber",
        lambda r: np.where(abs(r) < 1, r * r / 2, abs(r) - 0.5),
        lambda r: np.clip(r, -1, 1),
        lambda r: abs(r) <= 1,
        max_curvature=1,
    ),
    "absolute": Loss("absolute", np.abs, np.sign),
    "logistic": Loss(
        "logistic",
        lambda m: np.log1p(np.exp(-m)),
        lambda m: -expit(-m),
        lambda m: expit(m) * expit(-m),
        of="margin",
        max_curvature=0.25,
    ),
    "hinge": Loss("hinge", lambda m: np.maximum(1 - m, 0), lambda m: -1.0 * (m < 1), of="margin"),
}

UNIT_PROBLEM = stabexp.Problem(n=50, d=3, feature_bound=1, target_bound=1)


def rerm(loss, **settings):
    return (RERMClassifier if get_loss(loss).margin else RERMRegressor)(loss, **settings)


def sgd(loss, **settings):
    return (SGDClassifier if get_loss(loss).margin else SGDRegressor)(loss, **settings)


def awkward_sample(loss, n=40, d=4):
    """It has collinear columns, repeated rows, a row of zeros and an outlier."""
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, d))
    X[:, -1] = X[:, 0]
    y = X[:, 0] + rng.normal(size=n)
    X[1], y[1] = X[2], y[2]
    X[3] = 0
    y[4] = 30
    return X, np.sign(y) if get_loss(loss).margin else y


def by_cvxpy(loss, X, y, lam, p):
    h = cp.Variable(X.shape[1])
    argument = cp.multiply(y, X @ h) if loss.of == "margin" else X @ h - y
    objective = cp.sum(IN_CVXPY[loss](argument)) / len(y) + lam * cp.sum(cp.power(cp.abs(h), p))
    tolerances = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}
    cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL", **tolerances)
    return h.value


# Constants.


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_has_the_constants_of_the_built_in_loss(name):
    copy, built_in = get_loss(COPIES[name]), get_loss(name)
    for Y in (0.3, 1, 7):
        assert 0.9999 * built_in.pull(Y) <= copy.pull(Y) <= 1.005 * built_in.pull(Y)
        for U in (0, 0.4, 5, 2000, math.inf):
            assert copy.lipschitz(U, Y) == pytest.approx(built_in.lipschitz(U, Y), rel=1e-12)
            assert copy.largest(U, Y) == pytest.approx(built_in.largest(U, Y), rel=1e-12)
        assert gradient_spread(copy, 2, Y) == pytest.approx(gradient_spread(built_in, 2, Y))


OFF_CENTRE = Loss("off centre", lambda r: (r - 40) ** 2, lambda r: 2 * (r - 40), lambda r: 2)
SQUARED_MARGIN = Loss("bowl", lambda m: (m + 1) ** 2, lambda m: 2 * m + 2, lambda m: 2, of="margin")
ASYMMETRIC = [*IN_CVXPY, pinball(0.1), expectile(0.9), expectile(0.1), OFF_CENTRE, SQUARED_MARGIN]


@pytest.mark.parametrize("definition", ASYMMETRIC, ids=repr)
@pytest.mark.parametrize(("U", "Y"), [(0.3, 2.0), (4.0, 0.5)])
def test_the_constants_are_the_extremes_found_by_brute_force(definition, U, Y):
    loss = get_loss(definition)
    y = np.array([-1.0, 1.0] if loss.margin else np.linspace(-Y, Y, 21))[:, None]
    u = np.linspace(-U, U, 401)
    assert loss.lipschitz(U, Y) == pytest.approx(np.abs(loss.slope(u, y)).max(), rel=1e-12)
    assert loss.largest(U, Y) == pytest.approx(loss.value(u, y).max(), rel=1e-12)
    u = np.linspace(-50, 50, 20_001)
    pull = (-u * loss.slope(u, y)).max()
    assert pull * (1 - 1e-12) <= loss.pull(Y) <= 1.02 * pull

    angles = np.linspace(0, 2 * np.pi, 361)
    X = np.tile(np.column_stack([np.cos(angles), np.sin(angles)]), (2, 1))
    targets = np.repeat(y[[0, -1], 0], len(angles))
    widest = pdist(loss.slope(U * X[:, 0], targets)[:, None] * X).max()
    # By Jung's theorem, the least circle around a set may be 2/√3 times as wide as the set.
    assert widest * (1 - 1e-12) <= 2 * gradient_spread(loss, U, Y) <= 2 / 3**0.5 * widest


def test_an_overflow_far_out_never_lowers_a_constant():
    assert get_loss(LOG_COSH).largest(5000, 1) == pytest.approx(5001 - math.log(2))
    # Beyond 1e154 this slope comes out as 0.
    parts = (lambda r: np.hypot(1, r), lambda r: r / np.sqrt(1 + r * r))
    soft = get_loss(Loss("soft", *parts, lambda r: (1 + r * r) ** -1.5))
    assert soft.lipschitz(1e200, 1) == soft.lipschitz(math.inf, 1) == pytest.approx(1)
    stated = rerm(EXPONENTIAL, lam=1e-8).stability(UNIT_PROBLEM)
    assert stated.alpha is None
    assert "overflows" in stated.reason
    assert "raise lam" in stated.reason


def test_the_search_reaches_the_sharp_alpha_of_the_pinball_loss():
    learner = rerm(PINBALL, lam=1)
    sharp = learner.stability(UNIT_PROBLEM).sharp
    witness = stabexp.worst_case(learner, stabexp.SyntheticRegression(3), 50, budget=100)
    assert 0.95 * sharp <= witness.distance - witness.error <= sharp
    # A formula for symmetric losses sees only the slope 0.1 of positive residuals.
    assert witness.distance > 8 * 0.1 / 50


def test_the_search_reaches_the_sharp_alpha_of_a_smooth_asymmetric_loss():
    learner = rerm(expectile(0.9), lam=1)
    stated = learner.stability(UNIT_PROBLEM)
    witness = stabexp.worst_case(learner, stabexp.SyntheticRegression(3), 50, budget=400)
    assert 0.8 * stated.sharp <= witness.distance <= stated.sharp < stated.alpha


# Regularised ERM.


@pytest.mark.sweep
@pytest.mark.parametrize("loss", IN_CVXPY, ids=repr)
@pytest.mark.parametrize(("n", "d", "p"), [(40, 4, 2), (40, 4, 1.5), (12, 25, 2)])
def test_fits_equal_cvxpy_and_neighbours_equal_refits(loss, n, d, p):
    X, y = awkward_sample(loss, n, d)
    learner = rerm(loss, lam=0.05, p=p)
    model = clone(learner).fit(X, y)
    assert model.error_bound_ < 1e-4
    np.testing.assert_allclose(model.coef_, by_cvxpy(loss, X, y, 0.05, p), atol=3e-5)

    rows = np.arange(5)
    replaced = stabexp.replace_one(learner, X, y, rows, X[5:10] + 0.5, -y[5:10])
    removed = stabexp.remove_one(learner, X, y, rows)
    for i in rows:
        X_new, y_new = X.copy(), y.copy()
        X_new[i], y_new[i] = X[5 + i] + 0.5, -y[5 + i]
        samples = [(X_new, y_new), (np.delete(X, i, 0), np.delete(y, i))]
        for result, sample in zip((replaced, removed), samples, strict=True):
            refit = clone(learner).fit(*sample)
            distance = np.linalg.norm(refit.coef_ - model.coef_)
            assert result.distance[i] == pytest.approx(distance, abs=1e-5)


@pytest.mark.parametrize("loss", IN_CVXPY, ids=repr)
@pytest.mark.parametrize("steps", [1, 2, 4])
def test_certificates_hold_before_convergence(loss, steps, monkeypatch):
    X, y = awkward_sample(loss)
    exact = rerm(loss, lam=0.3).fit(X, y)
    penalty = Penalty(0.3)
    monkeypatch.setattr(newton, "_MAX_STEPS", steps)
    monkeypatch.setattr(interior, "_MAX_STEPS", steps)
    if loss.curvature:
        early = newton.minimise(X, y, get_loss(loss), penalty)
    else:
        zero = np.zeros((1, X.shape[1]))
        early = interior.minimise_batch(
            X[None], y[None], get_loss(loss), penalty, n=len(y), pull=zero, h=zero, v=zero
        )
    assert np.linalg.norm(early.h - exact.coef_) <= early.error + exact.error_bound_ < math.inf


def test_targets_at_which_the_value_overflows():
    X, y = awkward_sample(LOG_COSH)
    y = 1e4 * y
    model = rerm(LOG_COSH, lam=1e-5, p=1.5).fit(X, y)
    gradient = np.tanh(X @ model.coef_ - y) @ X / len(y)
    gradient += 1.5e-5 * np.sign(model.coef_) * np.sqrt(np.abs(model.coef_))
    assert np.linalg.norm(gradient) < 1e-9
    with pytest.raises(InputError, match=r"not finite at the residual.*Scale the data"):
        rerm(Loss("cosh", np.cosh, np.sinh, np.cosh)).fit(X, y)


@pytest.mark.sweep
@pytest.mark.parametrize("name", COPIES)
@pytest.mark.parametrize("make", [rerm, lambda loss: sgd(loss, lam=0.01, random_state=0)])
def test_a_copy_has_the_fit_and_the_alpha_of_the_built_in_loss(name, make):
    X, y = awkward_sample(name)
    copy, built_in = make(COPIES[name]), make(name)
    np.testing.assert_allclose(copy.fit(X / 3, y).coef_, built_in.fit(X / 3, y).coef_, atol=1e-9)
    stated, expected = copy.stability(UNIT_PROBLEM), built_in.stability(UNIT_PROBLEM)
    for field in ("alpha", "radius", "printed", "sharp"):
        wanted = getattr(expected, field)
        assert getattr(stated, field) == (None if wanted is None else pytest.approx(wanted, 3e-3))


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (RERMRegressor(SMOOTHED_HINGE), "of the margin.*Use a classifier"),
        (SGDRegressor(SMOOTHED_HINGE), "of the margin.*Use a classifier"),
        (RERMClassifier(PINBALL), "of the residual.*Use a regressor"),
        (RERMRegressor(np.abs), r"Give stabexp.Loss"),
    ],
)
def test_a_loss_of_the_wrong_kind(learner, message):
    with pytest.raises(InputError, match=message):
        learner.fit([[1.0], [2.0]], [1, -1])


def test_a_loss_whose_variable_has_changed_is_refused():
    scale = 1.0
    learner = rerm(Loss("scaled", lambda r: scale * abs(r), lambda r: scale * np.sign(r)))
    scale = 2.0
    with pytest.raises(InputError, match="have changed since it was made"):
        learner.fit([[1.0]], [1.0])


# SGD.


class Interpreted:
    """Numba cannot compile an object with a __call__ method."""

    def __init__(self, function):
        self.function = function
        self.error = None

    def __call__(self, points):
        if self.error and not np.isin(0.55, points):  # the loss's own checks must still pass
            raise self.error
        return self.function(points)


def interpreted(loss):
    return Loss(loss.name, loss.value, Interpreted(loss.slope), loss.curvature, of=loss.of)


def plain_sgd(loss, X, y, stream, step):
    h = np.zeros(X.shape[1])
    for i in stream:
        if loss.of == "margin":
            h = h - step * loss.slope(y[i] * X[i] @ h) * y[i] * X[i]
        else:
            h = h - step * loss.slope(X[i] @ h - y[i]) * X[i]
    return h


@pytest.mark.sweep
@pytest.mark.parametrize("compiles", [True, False])
@pytest.mark.parametrize("loss", [PINBALL, SMOOTHED_HINGE], ids=repr)
def test_runs_and_twins_equal_a_plain_loop(loss, compiles):
    loss = loss if compiles else interpreted(loss)
    assert hasattr(callback_for(get_loss(loss)), "py_func") == compiles
    X, y = awkward_sample(loss)
    learner = sgd(loss, step=0.05, epochs=3, random_state=1)
    stream = learner.index_stream(len(y))
    h = plain_sgd(loss, X, y, stream, 0.05)
    np.testing.assert_allclose(learner.fit(X, y).coef_, h, atol=1e-12)

    found = stabexp.replace_one(learner, X, y, range(8), X[10:18], -y[10:18])
    for i in range(8):
        X_new, y_new = X.copy(), y.copy()
        X_new[i], y_new[i] = X[10 + i], -y[10 + i]
        twin = plain_sgd(loss, X_new, y_new, stream, 0.05)
        assert found.distance[i] == pytest.approx(np.linalg.norm(twin - h), abs=1e-12)


def test_code_that_numba_reads_differently_is_not_compiled():
    def slope(r):
        # NumPy takes the sum of two booleans as their "or", and Numba as a number.
        return np.sign(r) * (True + np.bool_(len(r) > 0))

    loss = Loss("absolute", np.abs, slope)
    X, y = awkward_sample(loss)
    expected = sgd("absolute", random_state=0).fit(X, y).coef_
    np.testing.assert_array_equal(sgd(loss, random_state=0).fit(X, y).coef_, expected)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_in_the_slope_leaves_the_compiled_loop(error):
    loss = interpreted(PINBALL)
    loss.slope.error = error
    with pytest.raises(error) as caught:
        sgd(loss).fit(*awkward_sample(loss))
    assert "_descend" in [entry.name for entry in caught.traceback]


def test_without_max_curvature_the_reason_says_what_to_supply():
    loss = interpreted(EXPONENTIAL)
    assert (
        "set radius, or give the Loss a max_curvature" in sgd(loss).stability(UNIT_PROBLEM).reason
    )
    projected = sgd(loss, radius=1).stability(UNIT_PROBLEM)
    assert projected.constants["regime"] == "non-smooth"
    assert "give the Loss a max_curvature" in projected.printed_reason
    with pytest.raises(stabexp.RunError, match="Use a smaller step"):
        sgd(loss, step=50, random_state=0).fit(*awkward_sample(loss))


def test_a_step_across_a_steep_kink_is_no_divergence():
    model = sgd(interpreted(STEEP_VALLEY), step=3, epochs=2, random_state=0)
    assert model.fit([[1.0]], [1], classes=[-1, 1]).coef_ == pytest.approx(1.5 - 900)


def test_a_fitted_model_with_named_functions_can_be_pickled():
    X, y = awkward_sample("absolute")
    model = sgd(COPIES["absolute"], random_state=0).fit(X, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).fit(X, y).coef_, model.coef_)

"""RERM with a kernel, against cvxpy, `KernelRidge`, the linear learners and plain refits."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from example_losses import PINBALL, SMOOTHED_HINGE
from scipy import sparse
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils.estimator_checks import check_estimator

import stabexp
from stabexp import InputError, RERMClassifier, RERMRegressor
from stabexp.learners.solvers import kernel_working_set
from stabexp.learners.solvers.kernel_newton import KernelNewton
from stabexp.learners.solvers.kernel_rerm import KernelRERMSolution

# Each loss as cvxpy writes it, for the scores u and the targets y.
LOSSES = {
    "squared": lambda u, y: cp.square(u - y),
    "huber": lambda u, y: cp.huber(u - y, 1) / 2,
    "absolute": lambda u, y: cp.abs(u - y),
    PINBALL: lambda u, y: cp.maximum(-0.9 * (u - y), 0.1 * (u - y)),
    "logistic": lambda u, y: cp.logistic(-cp.multiply(y, u)),
    "hinge": lambda u, y: cp.pos(1 - cp.multiply(y, u)),
    SMOOTHED_HINGE: lambda u, y: cp.huber(cp.pos(1 - cp.multiply(y, u)), 1) / 2,
}
each_loss = pytest.mark.parametrize("loss", LOSSES, ids=str)


def case(loss, n, seed=0, **settings):
    """A learner and a sample, in which a few rows repeat, one of them with another target."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 3))
    y = 2 * np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.5 * rng.standard_normal(n)
    X[-3:] = X[:3]
    y[-3:] = y[:3] * [1, 1, -1]
    settings = {"kernel": "rbf", "lam": 0.003} | settings
    if loss in ("logistic", "hinge", SMOOTHED_HINGE):
        return RERMClassifier(loss, **settings), X, np.sign(y)
    return RERMRegressor(loss, **settings), X, y


def gram(model, left, right):
    settings = {"gamma": model.gamma, "degree": model.degree, "coef0": model.coef0}
    return pairwise_kernels(left, right, model.kernel, filter_params=True, **settings)


def root_of(K):
    eigenvalues, eigenvectors = np.linalg.eigh(K)
    return eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))


def rkhs_distance(one, other):
    X = np.vstack([one.X_fit_, other.X_fit_])
    distinct, places = np.unique(X, axis=0, return_inverse=True)
    coef = np.bincount(places.ravel(), np.r_[one.dual_coef_, -other.dual_coef_])
    return np.sqrt(max(coef @ gram(one, distinct, distinct) @ coef, 0))


@pytest.mark.sweep
@each_loss
@pytest.mark.parametrize(
    ("n", "settings"),
    [
        (40, {"kernel": "laplacian", "gamma": 2.0}),
        (120, {"kernel": "rbf"}),
        (120, {"kernel": "poly", "degree": 2, "lam": 0.05}),
        (70, {"kernel": "cosine"}),
    ],
)
def test_the_fit_is_that_of_an_independent_solver(loss, n, settings):
    model, X, y = case(loss, n, **settings)
    model.fit(X, y)
    Z = root_of(gram(model, X, X))
    h = cp.Variable(n)
    objective = cp.sum(LOSSES[loss](Z @ h, y)) / n + model.lam * cp.sum_squares(h)
    cp.Problem(cp.Minimize(objective)).solve(solver=cp.CLARABEL)
    theirs = objective.value
    their_h = h.value
    h.value = model.dual_coef_ @ Z
    assert objective.value <= theirs + 1e-10
    assert np.linalg.norm(h.value - their_h) < 2e-3 * np.linalg.norm(their_h)
    assert model.error_bound_ < 1e-4 * np.linalg.norm(their_h)


@pytest.mark.parametrize("kernel", ["rbf", "polynomial", "laplacian", "cosine", "linear"])
@pytest.mark.parametrize("lam", [1e-6, 0.1])
def test_the_squared_loss_gives_kernel_ridge(kernel, lam):
    model, X, y = case("squared", 150, kernel=kernel, lam=lam)
    theirs = KernelRidge(alpha=150 * lam, kernel=kernel).fit(X, y)
    np.testing.assert_allclose(model.fit(X, y).predict(X + 0.3), theirs.predict(X + 0.3), atol=1e-6)


@each_loss
def test_a_kernel_of_degree_one_gives_the_linear_learner(loss):
    model, X, y = case(loss, 90, kernel="poly", degree=1, gamma=1.0, coef0=0)
    linear = clone(model).set_params(kernel=None).fit(X, y)
    model.fit(X, y)
    distance = np.linalg.norm(model.dual_coef_ @ X - linear.coef_)
    assert distance <= model.error_bound_ + linear.error_bound_ < 1e-4


@each_loss
def test_the_certificate_holds_away_from_the_minimiser_and_is_not_idle(loss):
    model, X, y = case(loss, 30, lam=1.0)
    kernel = model._kernel(3)
    solution = KernelRERMSolution(kernel.matrix(X, X), y, model._loss(), model.lam)
    K = gram(model, X, X)
    rng = np.random.default_rng(1)
    ratios = []
    for size in np.geomspace(1e-5, 1, 30):
        move = size * rng.standard_normal(30)
        ratios.append(
            np.sqrt(move @ K @ move) / solution.problem.certify(solution.coef + move).error
        )
    assert 0.5 < max(ratios) <= 1 + 1e-6


@pytest.mark.thorough
@each_loss
@pytest.mark.parametrize("lam", [0.01, 1e-4])
def test_neighbours_are_the_plain_refits(loss, lam):
    model, X, y = case(loss, 130, lam=lam)
    _, X_new, y_new = case(loss, 7, seed=1)
    X_new[0], y_new[0] = X[50], y[50]  # a row that the sample already holds
    rows = [0, 1, 2, 40, 41, 128, 129]
    whole = clone(model).fit(X, y)

    replaced = stabexp.replace_one(model, X, y, rows, X_new, y_new)
    removed = stabexp.remove_one(model, X, y, rows)
    assert replaced.norm == removed.norm == "rkhs"
    for j, row in enumerate(rows):
        X_edited, y_edited = X.copy(), y.copy()
        X_edited[row], y_edited[row] = X_new[j], y_new[j]
        refits = [
            (replaced, clone(model).fit(X_edited, y_edited)),
            (removed, clone(model).fit(np.delete(X, row, 0), np.delete(y, row))),
        ]
        for found, refit in refits:
            allowed = found.error[j] + refit.error_bound_ + 1e-9
            assert abs(found.distance[j] - rkhs_distance(whole, refit)) <= allowed
            assert found.error[j] < 1e-3 * found.distance.max()


def test_a_smooth_neighbour_takes_fewer_steps_than_a_fit(monkeypatch):
    steps = []
    step = KernelNewton._step
    monkeypatch.setattr(KernelNewton, "_step", lambda *given: steps.append(1) or step(*given))
    model, X, y = case("logistic", 400, lam=1e-4)
    model.fit(X, y)
    steps_of_fit = len(steps)
    stabexp.remove_one(model, X, y, range(40))
    assert len(steps) < 0.8 * 40 * steps_of_fit


def test_a_neighbour_with_a_kink_frees_only_some_of_the_rows(monkeypatch):
    freed = []
    solve_free = kernel_working_set._with_free_rows_solved
    monkeypatch.setattr(
        kernel_working_set,
        "_with_free_rows_solved",
        lambda *given: freed.append(len(given[2])) or solve_free(*given),
    )
    stabexp.remove_one(*case("hinge", 400, lam=0.01), range(20))
    assert 0 < max(freed) < 100


@pytest.mark.sweep
@pytest.mark.parametrize("loss", ["logistic", "hinge", "huber"])
def test_a_ranking_compares_predictions_as_refits_do(loss):
    model, X, y = case(loss, 60)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    groups = np.arange(60) // 3

    def outputs(kept):
        fitted = clone(model).fit(frame[kept], y[kept])
        if loss == "logistic":
            return fitted.predict_proba(frame)[:, 1]
        return fitted.decision_function(frame) if loss == "hinge" else fitted.predict(frame)

    found = stabexp.influence(model, frame, y, perturbation="remove", groups=groups, resamples=3)
    changes = [outputs(groups != group) - outputs(groups >= 0) for group in range(20)]
    expected = np.sqrt(np.mean(np.square(changes), axis=1))
    np.testing.assert_allclose(found.rows["distance"], expected, rtol=1e-4)
    assert (found.rows["distance_error"] < 1e-2 * expected).all()


def test_a_norm_of_the_users_gets_each_neighbour_as_a_fitted_estimator():
    model, X, y = case("logistic", 40)
    found = stabexp.remove_one(model, X, y, [5], norm=lambda fit: fit.predict_proba(X[:4]))
    one, other = clone(model).fit(X, y), clone(model).fit(np.delete(X, 5, 0), np.delete(y, 5))
    expected = np.linalg.norm(one.predict_proba(X[:4]) - other.predict_proba(X[:4]))
    assert found.distance[0] == pytest.approx(expected, rel=1e-7)


@pytest.mark.thorough
def test_sparse_rows_give_the_distances_of_dense_ones():
    model, X, y = case("hinge", 50)
    X[np.abs(X) < 0.7] = 0
    dense = stabexp.remove_one(model, X, y)
    found = stabexp.remove_one(model, sparse.csr_matrix(X), y)
    np.testing.assert_allclose(found.distance, dense.distance, atol=1e-6)


@pytest.mark.sweep
@pytest.mark.parametrize("loss", ["logistic", "hinge", SMOOTHED_HINGE], ids=str)
def test_every_statement_is_checked_in_the_kernels_norm(loss):
    data = stabexp.Table(*stabexp.SyntheticClassification(3, noise=0.1).sample(150, 0))
    learner = RERMClassifier(loss, lam=0.1, kernel="rbf", gamma=3.0)
    study = stabexp.measure(learner, data, sizes=[60], trials=12, pairs=2, pilot=4, search=20)
    checks = study.checks.query("version != 'printed'").set_index("statement")
    assert set(study.summary["norm"]) == {"rkhs"}
    assert {"prop3", "lemma1", "thm1", "thm2_sharp", "local_radius", "local_gap"} < set(
        checks.index
    )
    assert set(checks["verdict"]) <= {"consistent", "vacuous"}
    assert study.failures.empty


@pytest.mark.parametrize("gamma", [0.01, 1.0, 100.0])
def test_alpha_does_not_depend_on_the_width(gamma):
    problem = stabexp.Problem(n=50, d=3, feature_bound=7.0, target_bound=1)
    stated = RERMClassifier("hinge", lam=0.1, kernel="rbf", gamma=gamma).stability(problem)
    assert stated.alpha == pytest.approx(1 / (0.1 * 50))


def test_a_kernel_attains_alpha():
    """All rows are equal, and one label tips the majority."""
    learner = RERMClassifier("hinge", lam=1 / 6, kernel="rbf")
    found = stabexp.replace_one(learner, np.ones((3, 1)), [1, 1, -1], [0], [[1.0]], [-1])
    stated = learner.stability(stabexp.Problem(n=3, d=1, feature_bound=1, target_bound=1))
    assert found.distance[0] == pytest.approx(stated.alpha, abs=1e-6)


def test_the_forecast_is_that_of_kernel_ridge():
    data = stabexp.SyntheticRegression(2)
    ours = stabexp.forecast(RERMRegressor(lam=0.1, kernel="rbf"), data, [200])
    theirs = stabexp.forecast(KernelRidge(alpha=20, kernel="rbf"), data, [200])
    assert ours["mean"].notna().any()
    np.testing.assert_allclose(ours["mean"], theirs["mean"], rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"kernel": "sigmoid"}, "Unknown kernel"),
        ({"kernel": np.dot}, "Unknown kernel"),
        ({"p": 1.5}, "A kernel needs p=2"),
        ({"gamma": "scale"}, "gamma must be a number above 0"),
        ({"kernel": "poly", "degree": 2.5}, "degree must be"),
        ({"kernel": "poly", "coef0": -1}, "coef0 must be a number of at least 0"),
    ],
)
def test_a_setting_that_gives_no_rkhs_is_refused(settings, words):
    model, X, y = case("squared", 10, **settings)
    with pytest.raises(InputError, match=words):
        model.fit(X, y)
    with pytest.raises(InputError, match=words):
        stabexp.measure(model, sizes=[10], trials=2)


def test_a_kernel_that_overflows_is_refused():
    model, X, y = case("squared", 10, kernel="poly", degree=400)
    with pytest.raises(InputError, match="overflow"), np.errstate(all="ignore"):
        model.fit(X * 1e3, y)


def test_a_matrix_too_large_for_memory_is_refused():
    with pytest.raises(InputError, match=r"about [\d,.]+ GB"):
        stabexp.measure(RERMRegressor(kernel="rbf"), sizes=[10**6], trials=2)


def test_a_refit_forgets_the_other_kind_of_model():
    model, X, y = case("squared", 10)
    assert not hasattr(pickle.loads(pickle.dumps(model.fit(X, y))), "coef_")
    assert not hasattr(model.set_params(kernel=None).fit(X, y), "dual_coef_")


@pytest.mark.sweep
@pytest.mark.parametrize(
    "model", [RERMRegressor(lam=1e-4, kernel="rbf"), RERMClassifier(lam=1e-3, kernel="rbf")]
)
def test_scikit_learn_accepts_the_estimator(model):
    results = check_estimator(model, on_fail=None, on_skip=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


@pytest.mark.parametrize("loss", ["hinge", "absolute"])
def test_rows_that_start_on_the_wrong_side_of_the_kink_are_freed(loss):
    model, X, y = case(loss, 150)
    solution = KernelRERMSolution(model._kernel(3).matrix(X, X), y, model._loss(), model.lam)
    low, _ = model._loss().box(y)
    none_free = np.zeros(150, dtype=bool)
    found = kernel_working_set.minimise_from(solution.problem, low, 3 * y, none_free)
    np.testing.assert_allclose(found.scores, solution.base.scores, atol=1e-6)

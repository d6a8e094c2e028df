"""The matrix-free solver against scikit-learn, and against Newton's method with a dense Hessian."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.preprocessing import StandardScaler

from stabexp.learners.solvers import conjugate
from stabexp.learners.solvers.conjugate import Point, without_common_part
from stabexp.learners.solvers.solution import NoMinimiserError, TrainingProblem
from stabexp.learners.solvers.wide_solution import WideSolution
from stabexp.theory.losses import Logistic, Multinomial, Poisson, Squared, softmax
from stabexp.theory.objective import FeatureMap, Intercept, Objective
from stabexp.theory.penalties import Penalty

LOSSES = [Squared(), Logistic(), Poisson(), Multinomial()]


def awkward_rows(n, d, rng):
    """Mostly zeros, with constant, collinear, rare and badly scaled columns and duplicate rows."""
    X = rng.standard_normal((n, d)) * (rng.random((n, d)) < 0.2)
    X[:, 0] = 0.3
    X[:, 1] = 0
    X[:, 2] = 2 * X[:, 3]
    X[:, 4] = np.arange(n) == 5
    X[:, 5] *= 30
    X[:, 6] *= 1e-3
    X[:, 7] += 10
    X[1] = X[0]
    return X


def targets(loss, n, rng):
    if loss.has_several_scores:
        return np.append(rng.integers(3, size=n - 1), 3)  # the last class has one row
    if loss.margin:
        return rng.choice([-1.0, 1.0], n)
    return rng.poisson(2.0, n).astype(float)


def reference(problem):
    """The parameters (classes, d + 1), by scikit-learn's scaler and a dense Newton's method."""
    objective = problem.objective
    loss = objective.loss
    features = objective.features
    X = problem.as_dense().X
    n, d = X.shape
    scaler = StandardScaler(with_mean=features.centres, with_std=features.scales).fit(X)
    Z = scaler.transform(X)
    Z[:, list(features.unused_columns)] = 0
    constant = {Intercept.NONE: 0, Intercept.FREE: 1}.get(objective.intercept)
    if constant is None:
        constant = objective.intercept_scaling
    Z = np.column_stack([Z, np.full(n, constant)])
    weights = np.ones(n) if problem.weights is None else problem.weights
    penalty = np.full(d + 1, 2 * objective.lam * (1 if objective.sums_losses else weights.sum()))
    penalty[-1] *= objective.intercept is not Intercept.FREE

    K = problem.shape.scores
    h = np.zeros((K, d + 1))
    for _ in range(200):
        scores = Z @ h.T
        if K > 1:
            p = softmax(scores)
            slopes = p - np.eye(K)[problem.y]
            curvatures = p[:, :, None] * (np.eye(K) - p[:, None])
        else:
            slopes = loss.slope(scores, problem.y[:, None])
            curvatures = loss.curvature(scores, problem.y[:, None])[..., None]
        gradient = (weights * slopes.T) @ Z + penalty * h
        weighted = weights[:, None, None] * curvatures
        hessian = np.block([[Z.T * weighted[:, j, k] @ Z for k in range(K)] for j in range(K)])
        hessian += np.diag(np.tile(penalty, K))
        if K > 1:  # this holds the intercepts' sum at 0
            hessian[d :: d + 1, d :: d + 1] += 1
        step = np.linalg.solve(hessian, gradient.ravel()).reshape(h.shape)
        shift = np.abs(Z @ step.T).max()
        h -= step / max(np.sqrt(shift), 1)
        if shift < 1e-10:
            break
    else:
        raise AssertionError("the reference did not converge")
    coef = h[:, :-1] / (scaler.scale_ if features.scales else 1)
    intercept = constant * h[:, -1] - (coef @ scaler.mean_ if features.centres else 0)
    return np.column_stack([coef, intercept])


def parameters_of(solution):
    return np.column_stack([np.atleast_2d(solution.coef), np.atleast_1d(solution.intercept)])


def problem_for(loss, intercept=Intercept.FREE, features=None, n=30, d=45, lam=0.5, **more):
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.5, 2, n)
    weights[3] = 0
    objective = Objective(
        loss, Penalty(lam), intercept, features or FeatureMap(), intercept_scaling=3.0, **more
    )
    return TrainingProblem(objective, awkward_rows(n, d, rng), targets(loss, n, rng), weights)


def as_sparse(problem):
    return replace(problem, X=sparse.csr_matrix(problem.X))


FEATURE_MAPS = [
    FeatureMap(),
    FeatureMap(scales=True),
    FeatureMap(centres=True, scales=True),
    FeatureMap(centres=True, unused_columns=(3, 9)),
]


@pytest.mark.sweep
@pytest.mark.parametrize("features", FEATURE_MAPS)
@pytest.mark.parametrize("intercept", Intercept)
@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.name)
def test_a_fit_is_within_its_tiny_error_of_the_minimiser(loss, intercept, features):
    problem = problem_for(loss, intercept, features, sums_losses=not loss.log_link)
    exact = reference(problem)
    for given in [problem] if features.centres else [problem, as_sparse(problem)]:
        solution = WideSolution(given)
        assert np.linalg.norm(parameters_of(solution) - exact) <= solution.error
        assert solution.error < 1e-7 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("loss", "model", "lam", "sums_losses"),
    [
        (Squared(), Ridge(2.0, solver="cholesky"), 2.0, True),
        (Logistic(), LogisticRegression(C=2, solver="newton-cg", tol=1e-12), 0.25, True),
        (Multinomial(), LogisticRegression(C=2, solver="newton-cg", tol=1e-12), 0.25, True),
        (Poisson(), PoissonRegressor(alpha=0.1, solver="newton-cholesky", tol=1e-12), 0.05, False),
    ],
)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("n", "d"), [(30, 45), (200, 12)])
def test_a_fit_agrees_with_scikit_learn(loss, model, lam, sums_losses, n, d):
    problem = problem_for(loss, n=n, d=d, lam=lam, sums_losses=sums_losses)
    model.fit(problem.X, problem.y, sample_weight=problem.weights)
    solution = WideSolution(as_sparse(problem))
    np.testing.assert_allclose(solution.coef, model.coef_.squeeze(), atol=1e-6)
    np.testing.assert_allclose(solution.intercept, np.squeeze(model.intercept_), atol=1e-5)


@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.name)
def test_a_start_saves_work_and_does_not_change_the_answer(loss, monkeypatch):
    problem = problem_for(loss, features=FeatureMap(scales=True), sums_losses=True)
    cold = WideSolution(problem)
    exact = parameters_of(cold).squeeze()
    for start in (exact + 0.01, 1e6 * exact, np.nan * exact):
        warm = WideSolution(replace(problem, start=start))
        assert np.linalg.norm(parameters_of(warm) - parameters_of(cold)) <= warm.error + cold.error
    monkeypatch.setattr(conjugate, "_MAX_NEWTON_STEPS", 2)
    WideSolution(replace(problem, start=exact))
    if not loss.is_quadratic:
        with pytest.raises(NoMinimiserError, match="could be certified"):
            WideSolution(problem)


@pytest.mark.parametrize("scale", [0.01, 1.0])
@pytest.mark.parametrize("intercept", [Intercept.NONE, Intercept.FREE])
@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.name)
def test_the_certificate_covers_points_that_have_not_converged(loss, intercept, scale):
    """Tiny weights leave a free intercept far less curvature than the penalty gives the rest."""
    problem = problem_for(loss, intercept, lam=scale / 2, sums_losses=True)
    X = np.clip(problem.X, -1, 1) / 10
    X[:, 0] = 2  # the intercept can stand in for this column
    problem = as_sparse(replace(problem, X=X, weights=problem.weights * scale))
    exact = reference(problem)
    design = WideSolution(problem).design
    rng = np.random.default_rng(1)
    ratios = []
    for in_columns, in_intercept in [([1], 0), ([], 1), ([0], -2), (slice(None), 1)]:
        amounts = 1e-7 * rng.standard_normal((len(exact), 1))
        move = np.zeros(exact.shape)
        move[:, in_columns] = amounts
        move[:, -1:] = amounts * in_intercept * design.constant
        move = without_common_part(move.T).T
        point = Point(design, design.from_parameters(exact + move))
        stretch = design.euclidean_stretch(point.norm.reach)[0]
        step = point.newton_step(3)
        for length in (point.dual_length(point.gradient), point.gradient_length_from(step.move)):
            ratios.append(np.linalg.norm(move) / (point.error(length) * stretch))
    assert 0.1 < max(ratios) <= 1


def test_the_certificate_allows_for_curvature_that_fades():
    """Above the minimiser of a Poisson loss, the curvature is larger than on the way there."""
    objective = Objective(Poisson(), Penalty(1.0), Intercept.FREE, sums_losses=True)
    solution = WideSolution(TrainingProblem(objective, np.zeros((4, 2)), np.ones(4)))
    point = Point(solution.design, np.array([[0], [0], [0.2]]))
    error = point.error(point.dual_length(point.gradient)) * point.norm.reach
    assert 0.2 <= error < 0.25


@pytest.mark.parametrize("loss", LOSSES[1:], ids=lambda loss: loss.name)
def test_an_intercept_that_grows_without_limit_is_refused(loss):
    problem = problem_for(loss)
    kept = problem.y < 3 if loss.has_several_scores else problem.y <= 0
    with pytest.raises(NoMinimiserError, match="There is no minimiser"):
        WideSolution(replace(problem, weights=1.0 * kept))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.name)
def test_values_that_overflow_are_refused(loss, value):
    problem = problem_for(loss)
    problem.X[0, 8] = value
    with pytest.raises(NoMinimiserError):
        WideSolution(as_sparse(problem))


def test_repeated_entries_and_integers_count_as_in_the_dense_matrix():
    X = sparse.csr_matrix(([1, 2, 5, 1, 4], [1, 1, 0, 2, 0], [0, 3, 3, 5]), shape=(3, 4))
    objective = Objective(Squared(), Penalty(1.0), Intercept.FREE, FeatureMap(scales=True))
    problem = TrainingProblem(objective, X, np.array([1.0, 2, 4]))
    np.testing.assert_allclose(parameters_of(WideSolution(problem)), reference(problem), atol=1e-12)
    assert X.nnz == 5


def test_a_sparse_matrix_stays_sparse():
    rng = np.random.default_rng(0)
    n, d = 2000, 20_000
    places = (np.repeat(np.arange(n), 5), rng.integers(d, size=5 * n))
    X = sparse.csr_matrix((np.ones(5 * n), places), shape=(n, d))
    objective = Objective(Multinomial(), Penalty(1e-3), Intercept.FREE, FeatureMap(scales=True))
    problem = TrainingProblem(objective, X, rng.integers(3, size=n))
    tracemalloc.start()
    WideSolution(problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * WideSolution.values_held(objective, problem.shape) < n * d

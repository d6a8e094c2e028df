"""Neighbours from one inverse, against refits by the solver that holds a d × d Hessian."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

from stabexp.learners.solvers import dual_inverse, wide_neighbours
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.solution import Tolerance, TrainingProblem
from stabexp.learners.solvers.whitened_solution import WhitenedSolution
from stabexp.learners.solvers.wide_solution import WideSolution
from stabexp.theory.losses import Logistic, Multinomial, Poisson, Squared
from stabexp.theory.objective import FeatureMap, Intercept, Objective
from stabexp.theory.penalties import Penalty

LOSSES = [Squared(), Logistic(), Poisson()]
FEATURE_MAPS = [
    FeatureMap(),
    FeatureMap(scales=True),
    FeatureMap(centres=True, scales=True, unused_columns=(9,)),
]
N, D = 24, 36


def draw(loss, shape, rng):
    """Rows that are mostly zeros, so that some columns rest on one row, and their targets."""
    X = rng.standard_normal((*shape, D)) * (rng.random((*shape, D)) < 0.15)
    X[..., 0] = 0.3
    X[..., 2] = 2 * X[..., 3]
    X[..., 4] *= 1e-3
    X[..., 5] += 3
    y = rng.choice([-1.0, 1.0], shape) if loss.margin else 1.0 * rng.poisson(2, shape)
    return X, y


def problem_for(loss, intercept=Intercept.FREE, features=FEATURE_MAPS[0], lam=0.5, n=N):
    rng = np.random.default_rng(0)
    X, y = draw(loss, (n,), rng)
    X[:, 6] = 0  # only new rows have this column
    X[1] = X[0]
    X[2, 7] = 40
    weights = rng.uniform(0.5, 2, n)
    weights[3] = 0
    sums_losses = not loss.log_link
    penalty = Penalty(lam if sums_losses else lam / n)
    objective = Objective(loss, penalty, intercept, features, sums_losses, intercept_scaling=3.0)
    return TrainingProblem(objective, X, y, weights)


def batches_for(loss):
    rng = np.random.default_rng(1)
    batches = []
    for rows in (np.arange(6)[:, None], np.arange(12).reshape(3, 4)):
        X, y = draw(loss, rows.shape, rng)
        batches.append(RowEdits.removing(rows, D))
        batches.append(RowEdits(rows, X, y, rng.uniform(0.5, 2, rows.shape)))
    return batches


def refit(problem, edits, j):
    """The exact parameters after edit j, and their error."""
    kept = np.delete(np.arange(len(problem.y)), edits.rows[j])
    new_weights = np.ones(len(edits.y[j])) if edits.weights is None else edits.weights[j]
    X = np.vstack([problem.X[kept], edits.X[j]])
    y = np.append(problem.y[kept], edits.y[j])
    weights = np.append(problem.weights[kept], new_weights)
    solution = WhitenedSolution(TrainingProblem(problem.objective, X, y, weights))
    return solution.parameters, solution.euclidean_error


def predictions(problem, parameters):
    scores = problem.X @ parameters[:-1] + parameters[-1]
    if problem.objective.loss.calibrated:
        return expit(scores)
    return np.exp(scores) if problem.objective.loss.log_link else scores


def solved(problem, edits, tolerance):
    given = problem
    if not problem.objective.features.centres:
        given = replace(problem, X=sparse.csr_matrix(problem.X))
    solution = WideSolution(given)
    return solution, solution.neighbours(edits, tolerance)


def error_shares(problem, edits, neighbours):
    """Each true error over its bound: in the parameters, and in the predictions."""
    shares = []
    for j in range(len(edits)):
        exact, exact_error = refit(problem, edits, j)
        ours = np.append(neighbours.coef[j], neighbours.intercepts[j])
        in_parameters = np.linalg.norm(ours - exact) / (neighbours.errors[j] + exact_error)
        misses = predictions(problem, ours) - predictions(problem, exact)
        in_predictions = np.sqrt(np.mean(misses**2)) / (neighbours.prediction_errors[j] + 1e-11)
        shares.append([in_parameters, in_predictions])
    return np.array(shares)


@pytest.mark.sweep
@pytest.mark.parametrize("features", FEATURE_MAPS)
@pytest.mark.parametrize("intercept", Intercept)
@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.name)
@pytest.mark.parametrize("n", [N, 4 * D])
def test_every_kind_of_edit_is_solved_to_the_tolerance(n, loss, intercept, features):
    problem = problem_for(loss, intercept, features, n=n)
    solved_count = 0
    for edits in batches_for(loss):
        solution, neighbours = solved(problem, edits, Tolerance(1e-5))
        is_solved = np.isfinite(neighbours.errors)
        # Where new rows reshape this small sample, many steps are needed and a refit is cheaper.
        if loss.is_quadratic or (edits.width == 1 and edits.is_removal):
            assert is_solved.all()
        solved_count += is_solved.sum()
        assert (error_shares(problem, edits, neighbours) <= 1).all()
        moves = np.hypot(
            np.linalg.norm(neighbours.coef - solution.coef, axis=1),
            neighbours.intercepts - solution.intercept,
        )
        assert (neighbours.errors <= 1e-5 * moves + 100 * solution.error)[is_solved].all()
    assert solved_count >= 12  # of 18


@pytest.mark.sweep
@pytest.mark.parametrize("features", FEATURE_MAPS)
@pytest.mark.parametrize("intercept", Intercept)
@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.name)
def test_the_certificates_cover_rough_answers(loss, intercept, features):
    problem = problem_for(loss, intercept, features, lam=20.0)
    for edits in batches_for(loss):
        _, neighbours = solved(problem, edits, Tolerance(0.0, goals=np.full(len(edits), 1e3)))
        assert (error_shares(problem, edits, neighbours) <= 1).all()


@pytest.mark.parametrize("features", FEATURE_MAPS[:2])
def test_the_certificate_is_nearly_tight_where_an_edit_weakens_the_penalty(features):
    """The edit takes half the rows and most of the variance, and the rough answer ignores that."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((12, 1)) / 10
    X[:6] *= 10
    objective = Objective(Squared(), Penalty(30.0), features=features)
    problem = TrainingProblem(objective, X, X[:, 0] + 1, np.ones(12))
    edits = RowEdits(np.arange(6)[None], X[None, 6:], np.ones((1, 6)), np.full((1, 6), 0.1))
    _, neighbours = solved(problem, edits, Tolerance(0.0, goals=np.full(1, 1e3)))
    assert 0.9 < error_shares(problem, edits, neighbours)[0, 0] <= 1


@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.name)
@pytest.mark.parametrize("weight", [0.0, 0.01])
def test_the_bound_on_predictions_is_nearly_tight(loss, weight):
    """The rough answer ignores the new row. Only row 0 shares its column, with this weight."""
    X = np.diag([1.0, 1, 1]) * (300 if weight else 0.3)
    weights = np.array([weight, 1, 1])
    objective = Objective(loss, Penalty(0.5), sums_losses=True)
    y = np.ones(3)
    X[1:] = 0
    if loss.margin:  # two opposite labels hold the score at 0
        X[1] = X[0]
        y[1] = -1
    weights[1] = weight
    problem = TrainingProblem(objective, X, y, weights)
    new_y = np.full((1, 1), 1.0 if loss.margin else 2.0)
    edits = RowEdits(np.array([[2]]), X[None, :1], new_y, np.full((1, 1), 1e-7))
    _, neighbours = solved(problem, edits, Tolerance(0.0, goals=np.full(1, 1e3)))
    assert 0.01 < error_shares(problem, edits, neighbours)[0, 1] <= 1


@pytest.mark.parametrize("loss", LOSSES[:2], ids=lambda loss: loss.name)
@pytest.mark.parametrize("intercept", Intercept)
def test_removals_need_no_step_on_the_data(loss, intercept, monkeypatch):
    """When the dual steps stop is a guess. Under the Poisson loss it is early on these rows."""
    monkeypatch.setattr(wide_neighbours, "_MAX_STEPS", 1)
    problem = problem_for(loss, intercept, lam=30.0)
    problem.X[2, 7] = 1
    for edits in batches_for(loss)[::2]:
        _, neighbours = solved(problem, edits, Tolerance(1e-4))
        assert np.isfinite(neighbours.errors).all()


@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.name)
def test_a_weak_penalty_and_small_blocks(loss, monkeypatch):
    monkeypatch.setattr(wide_neighbours, "BLOCK_VALUES", 5 * D)
    monkeypatch.setattr(dual_inverse, "_BLOCK_VALUES", 10 * N)
    monkeypatch.setattr(dual_inverse, "_FREQUENT_SHARE", 0.2)
    problem = problem_for(loss, lam=1e-3)
    edits = RowEdits.removing(np.arange(N)[:, None], D)
    solution, neighbours = solved(problem, edits, Tolerance(1e-6))
    assert np.isfinite(neighbours.errors).mean() > 0.9
    assert (error_shares(problem, edits, neighbours) <= 1).all()

    inverse = solution._solver.inverse
    Z = solution.design.Z.toarray()[1:]
    hessian = Z.T @ (inverse.curvatures[1:] * Z) + np.diag(np.append(np.ones(D), 0))
    system = dual_inverse.InverseWithoutRows(inverse, np.zeros((D + 1, 1), int))
    np.testing.assert_allclose(system.times_inverse_hessian(hessian), np.eye(D + 1), atol=1e-4)


@pytest.mark.parametrize("loss", LOSSES[1:], ids=lambda loss: loss.name)
def test_a_neighbour_with_no_minimiser_is_declined(loss):
    problem = problem_for(loss)
    problem.y[:] = -1 if loss.margin else 0
    problem.y[5] = 1
    _, neighbours = solved(problem, RowEdits.removing(np.array([[4], [5]]), D), Tolerance(1e-5))
    assert np.isfinite(neighbours.errors).tolist() == [True, False]
    assert np.isfinite(neighbours.coef).all()


@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.name)
@pytest.mark.parametrize("intercept", Intercept)
def test_removing_all_the_weight_is_declined(loss, intercept):
    problem = problem_for(loss, intercept)
    problem.weights[2:] = 0
    problem.y[:2] = (-1, 1) if loss.margin else (1, 2)
    _, neighbours = solved(problem, RowEdits.removing(np.array([[0, 1]]), D), Tolerance(1e-5))
    assert np.isinf(neighbours.errors).all()


def test_the_inverse_is_made_only_if_the_whole_run_pays_for_it():
    rng = np.random.default_rng(0)
    X = sparse.random(800, 2000, density=0.003, format="csr", random_state=0)
    objective = Objective(Logistic(), Penalty(0.5), Intercept.FREE, sums_losses=True)
    solution = WideSolution(TrainingProblem(objective, X, rng.choice([-1.0, 1.0], 800)))
    edits = RowEdits.removing(np.array([[0], [1]]), 2000)
    assert np.isinf(solution.neighbours(edits, Tolerance(1e-5)).errors).all()
    assert "_solver" not in vars(solution)
    assert np.isfinite(solution.neighbours(edits, Tolerance(1e-5, total_edits=800)).errors).all()
    # Having the inverse changes nothing, or an answer would depend on a worker's earlier work.
    assert np.isinf(solution.neighbours(edits, Tolerance(1e-5)).errors).all()


def test_several_scores_are_declined():
    problem = replace(problem_for(Multinomial()), y=np.arange(N) % 3)
    _, neighbours = solved(problem, RowEdits.removing(np.array([[0], [1]]), D), Tolerance(1e-5))
    assert neighbours.coef.shape == (2, 3, D)
    assert np.isinf(neighbours.errors).all()

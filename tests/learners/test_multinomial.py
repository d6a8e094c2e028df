"""The multinomial solver and its neighbours, against Newton's method written out plainly."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.preprocessing import StandardScaler

from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.multinomial import MultinomialPoint
from stabexp.learners.solvers.multinomial_expansion import CubicForm, FourthMoments
from stabexp.learners.solvers.multinomial_solution import MultinomialSolution
from stabexp.learners.solvers.solution import NoMinimiserError, Shape, Tolerance, TrainingProblem
from stabexp.theory.losses import Multinomial
from stabexp.theory.objective import FeatureMap, Intercept, Objective
from stabexp.theory.penalties import Penalty

STANDARD = FeatureMap(centres=True, scales=True)
OBJECTIVES = {
    "plain": {},
    "no penalty": {"lam": 0.0},
    "no intercept": {"intercept": Intercept.NONE},
    "mean loss": {"lam": 0.02, "sums_losses": False},
    "scaler": {"features": STANDARD},
    "scales only": {"features": FeatureMap(scales=True), "intercept": Intercept.NONE},
    "scaler and no intercept": {"features": STANDARD, "intercept": Intercept.NONE},
    "unused column": {"lam": 0.0, "features": FeatureMap(unused_columns=(1,))},
}


def objective_with(lam=0.5, **settings):
    settings = {"intercept": Intercept.FREE, "sums_losses": True} | settings
    return Objective(Multinomial(), Penalty(lam), **settings)


def sample(n, d=3, classes=4, seed=0, strength=1.0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    scores = strength * X @ rng.standard_normal((d, classes)) / np.sqrt(d)
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return X * np.linspace(0.5, 2, d) + 1, y


def reference(problem):
    """The coefficients and the intercept of each class, in the units of X."""
    objective = problem.objective
    features = objective.features
    n, d = problem.X.shape
    used = np.delete(np.arange(d), features.unused_columns)
    scaler = StandardScaler(with_mean=features.centres, with_std=features.scales)
    Z = scaler.fit_transform(problem.X[:, used])
    weights = np.ones(n) if problem.weights is None else problem.weights
    lam = objective.lam if objective.sums_losses else objective.lam * weights.sum()
    penalty = np.full(len(used), 2 * lam)
    if objective.intercept is Intercept.FREE:
        Z = np.column_stack([Z, np.ones(n)])
        penalty = np.append(penalty, 0)
    classes = problem.y.max() + 1
    targets = np.eye(classes)[problem.y]

    def value(h):
        losses = -(targets * log_softmax(Z @ h.T, axis=1)).sum(axis=1)
        return weights @ losses + (penalty * h**2).sum() / 2

    h = np.zeros((classes, Z.shape[1]))
    # The loss ignores a shift of all classes, which this term keeps at 0.
    pinning = np.kron(np.ones((classes, classes)), np.diag(weights @ Z**2 + 1))
    for _ in range(200):
        p = softmax(Z @ h.T, axis=1)
        gradient = ((p - targets) * weights[:, None]).T @ Z + penalty * h
        jacobians = weights[:, None, None] * p[:, :, None] * (np.eye(classes) - p[:, None])
        hessian = np.einsum("ikl,ia,ib->kalb", jacobians, Z, Z).reshape(h.size, h.size)
        hessian += np.diag(np.tile(penalty, classes)) + pinning
        step = -np.linalg.solve(hessian, gradient.ravel()).reshape(h.shape)
        decrement = -(step * gradient).sum()
        while decrement > 1e-9 and value(h + step) > value(h):
            step /= 2
        h += step - step.mean(axis=0)
        if decrement < 1e-20:
            break
    parameters = np.zeros((classes, d + 1))
    parameters[:, used] = h[:, : len(used)] / (scaler.scale_ if features.scales else 1)
    parameters[:, -1] = h[:, len(used) :].sum(axis=1)
    if features.centres:
        parameters[:, -1] -= parameters[:, used] @ scaler.mean_
    return parameters


def edited(problem, edits, j):
    weights = np.ones(len(problem.y)) if problem.weights is None else problem.weights
    new_weights = np.ones(edits.y.shape) if edits.weights is None else edits.weights
    stays = np.delete(np.arange(len(problem.y)), edits.rows[j])
    return replace(
        problem,
        X=np.vstack([problem.X[stays], edits.X[j]]),
        y=np.append(problem.y[stays], edits.y[j]).astype(int),
        weights=np.append(weights[stays], new_weights[j]),
    )


def whitened_length(axes, change):
    scale = np.linalg.norm(axes, axis=1) + 1e-300
    move = np.linalg.lstsq(axes / scale[:, None], change.ravel() / scale, rcond=None)[0]
    np.testing.assert_allclose(axes @ move, change.ravel(), rtol=1e-4, atol=1e-9)
    return np.linalg.norm(move)


def check_neighbours(problem, edits, checked=None, relative=1e-5):
    """Assert that each certificate holds. Returns them, and the true errors as shares of them."""
    solution = MultinomialSolution(problem)
    neighbours = solution.neighbours(edits, Tolerance(relative))
    parameters = np.concatenate([neighbours.coef, neighbours.intercepts[..., None]], axis=2)
    shares = []
    for j in range(len(edits)) if checked is None else checked:
        if math.isinf(neighbours.errors[j]):
            continue
        exact = reference(edited(problem, edits, j))
        error = whitened_length(neighbours.error_axes, parameters[j] - exact)
        distance = whitened_length(neighbours.error_axes, solution.parameters - exact)
        assert error <= neighbours.errors[j] + 1e-12
        assert neighbours.errors[j] <= 5 * relative * distance + 1e4 * solution.error
        shares.append(error / neighbours.errors[j])
    return neighbours.errors, np.array(shares)


def removals(rows, d):
    return RowEdits.removing(np.reshape(rows, (len(rows), -1)), d)


@pytest.mark.sweep
@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.parametrize("width", [1, 2, 12])
def test_neighbours_match_refits(name, width):
    X, y = sample(150, d=4)
    rng = np.random.default_rng(1)
    weights = rng.integers(4, size=150) * 0.7 if width != 2 else None
    problem = TrainingProblem(objective_with(**OBJECTIVES[name]), X, y, weights)
    np.testing.assert_allclose(
        MultinomialSolution(problem).parameters, reference(problem), atol=1e-11
    )

    rows = np.arange(4 * width).reshape(4, width)
    donors = rng.integers(150, size=rows.shape)
    new_weights = None if weights is None else weights[donors]
    for edits in (removals(rows, 4), RowEdits(rows, X[donors] + 0.3, y[donors], new_weights)):
        errors, _ = check_neighbours(problem, edits)
        assert np.isfinite(errors).all()


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["plain", "mean loss", "scaler and no intercept", "token penalty"])
def test_a_large_sample_needs_few_passes_over_the_data(name, monkeypatch):
    X, y = sample(3000, classes=3)
    if name == "token penalty":  # on a rare category that lacks a class
        X[:, 0] = np.arange(3000) < 12
        y[:12] = np.arange(12) % 2
    settings = OBJECTIVES.get(name, {"lam": 5e-5, "features": STANDARD})
    problem = TrainingProblem(objective_with(**settings), X, y)
    solver_type = type(MultinomialSolution(problem)._neighbour_solver)
    exact_gradients = solver_type._exact_gradients
    passes = []

    def counted(self, changes, leaving):
        passes.append(len(changes))
        return exact_gradients(self, changes, leaving)

    monkeypatch.setattr(solver_type, "_exact_gradients", counted)
    errors, _ = check_neighbours(problem, removals(np.arange(3000), 3), range(0, 3000, 400))
    assert np.isfinite(errors).all()
    assert sum(passes) < len(y) / 10


def awkward(kind):
    X, y = sample(90, d=4, classes=3, seed=2)
    weights = None
    if kind == "rare class":
        y[:2] = 3
    elif kind == "rare category":
        X[:, 0] = np.arange(90) < 2
    elif kind == "collinear":
        X[:, 0] = X[:, 1] - X[:, 2]
    elif kind == "constant":
        X[:, 0] = 0.1
    elif kind == "duplicates":
        X[1:5] = X[0]
    elif kind == "outlier":
        X[0] *= 30
    elif kind == "badly scaled":
        X = X * [1e-5, 1, 1e3, 1] + [0, 1e3, 0, 0]
    elif kind == "outlier with no weight":
        X[0] *= 1e3
        weights = np.minimum(np.arange(90.0), 1)
    elif kind == "wide":
        X, y = sample(14, d=20, classes=3, seed=1)
    return X, y, weights


@pytest.mark.parametrize("features", [FeatureMap(), STANDARD])
@pytest.mark.parametrize(
    "kind",
    [
        *("rare class", "rare category", "collinear", "constant", "duplicates", "outlier"),
        *("badly scaled", "outlier with no weight", "wide"),
    ],
)
def test_awkward_samples(kind, features):
    X, y, weights = awkward(kind)
    problem = TrainingProblem(objective_with(features=features), X, y, weights)
    errors, _ = check_neighbours(problem, removals(np.arange(8), X.shape[1]))
    assert np.isfinite(errors).sum() >= 6


@pytest.mark.parametrize("load", [load_iris, load_wine])
def test_a_token_penalty_on_separable_classes(load):
    X, y = load(return_X_y=True)
    problem = TrainingProblem(objective_with(5e-5, features=STANDARD), X, y)
    edits = removals(np.arange(len(y)), X.shape[1])
    errors, _ = check_neighbours(problem, edits, range(0, len(y), 12))
    assert np.isfinite(errors).mean() > 0.85


def test_rows_whose_removal_changes_the_hessian_much_need_no_refit():
    """Raw pixels separate the classes, and plain steps with the old Hessian diverge for some."""
    X, y = load_digits(n_class=4, return_X_y=True)
    problem = TrainingProblem(objective_with(), X[:200, 2::4], y[:200])
    solution = MultinomialSolution(problem)
    edits = removals(np.arange(200), 16)
    changes = solution.neighbours(edits, Tolerance(1e-5)).coef - solution.coef
    farthest = np.argsort(np.linalg.norm(changes, axis=(1, 2)))[-6:]
    errors, _ = check_neighbours(problem, edits, farthest)
    assert np.isfinite(errors).mean() >= 0.99


@pytest.mark.sweep
@pytest.mark.parametrize("relative", [3e-2, 1e-3])
@pytest.mark.parametrize("name", ["plain", "strong scaled penalty", "scaler and no intercept"])
def test_certificates_hold_before_convergence(name, relative):
    X, y = sample(40, d=1, classes=3, seed=3, strength=2)
    settings = OBJECTIVES.get(name, {"lam": 200.0, "features": STANDARD})
    problem = TrainingProblem(objective_with(**settings), X, y)
    rows = np.arange(40)[:, None]
    replacements = RowEdits(rows, 3 * X[::-1, None] - 2, y[:, None])
    shares = [
        check_neighbours(problem, edits, relative=relative)[1]
        for edits in (removals(rows, 1), replacements)
    ]
    assert all(len(of_edits) >= 30 for of_edits in shares)
    if name == "strong scaled penalty":  # the step's error is then nearly all from the penalty
        assert np.concatenate(shares).max() > 0.5


def test_the_certificate_of_a_point_is_nearly_tight():
    X, y = sample(200)
    solution = MultinomialSolution(TrainingProblem(objective_with(0.0), X, y))
    point = solution.point
    for direction in np.eye(len(point.gradient)):
        for length in (2e-4, -2e-4):
            change = point.curvature.to_parameters(length * direction[None])
            moved = MultinomialPoint(point.design, point.h + change[0])
            distance = np.linalg.norm(moved.curvature.to_moves(change))
            assert distance <= moved.error <= 1.001 * distance


@pytest.mark.parametrize("classes", [3, 5])
def test_the_expansion_and_its_bounds(classes):
    X, y = sample(300, classes=classes, strength=2)
    weights = np.linspace(0.1, 3, 300)
    solution = MultinomialSolution(TrainingProblem(objective_with(), X, y, weights))
    point = solution.point
    curvature = point.curvature
    p = point.probabilities
    size = len(point.gradient)
    unit_shifts = curvature.to_parameters(np.eye(size)) @ point.design.columns
    differences = unit_shifts[:, :, None] - unit_shifts[:, None]
    spreads = np.linalg.norm(differences, axis=0).max(axis=(0, 1))
    np.testing.assert_allclose(curvature.spreads, spreads)

    centred = unit_shifts - (p * unit_shifts).sum(axis=1, keepdims=True)
    moves = 0.1 * np.random.default_rng(0).standard_normal((30, size))
    along_move, along_any = FourthMoments(curvature)(moves)
    cubic = CubicForm(curvature, weights * p)
    shares = []
    for j, move in enumerate(moves):
        shifts = np.tensordot(move, centred, 1)
        third = np.einsum("ki,aki->a", weights * p * shifts**2, centred)
        assert np.linalg.norm(cubic(moves)[j] - third) <= cubic.rounding * move @ move < 1e-4
        weighted = weights * p * np.ptp(shifts, axis=0) ** 2
        moments = np.einsum("ki,aki,bki->ab", weighted, centred, centred)
        shares.append(move @ moments @ move / along_move[j])
        shares.append(np.linalg.eigvalsh(moments)[-1] / along_any[j])
    assert 0.15 < max(shares) <= 1

    # The bound on the gradient's later terms covers them.
    solver = solution._neighbour_solver
    changes = curvature.to_parameters(moves)
    expanded = solver._expanded_gradients(moves, changes, np.empty((len(moves), 0), int))
    for j, change in enumerate(changes):
        exact = MultinomialPoint(point.design, point.h + change, curvature).gradient
        assert np.linalg.norm(expanded.values[j] - exact) <= expanded.errors[j]
        assert np.ptp(change @ point.design.columns, axis=0).max() <= expanded.spreads[j] + 1e-15


def test_goals_and_euclidean_errors_are_met():
    X, y = sample(2000, classes=3)
    problem = TrainingProblem(objective_with(), X, y)
    solution = MultinomialSolution(problem)
    edits = removals(np.arange(200), 3)
    goals = np.geomspace(1e-10, 1e-6, 200)
    assert (solution.neighbours(edits, Tolerance(1, goals=goals)).errors <= goals + 1e-11).all()

    neighbours = solution.neighbours(edits, Tolerance(1e-5, is_euclidean=True))
    parameters = np.concatenate([neighbours.coef, neighbours.intercepts[..., None]], axis=2)
    distances = np.linalg.norm(parameters - solution.parameters, axis=(1, 2))
    assert neighbours.error_axes is None
    assert (neighbours.errors <= 1e-5 * distances).all()
    error = np.linalg.norm(parameters[0] - reference(edited(problem, edits, 0)))
    assert error <= neighbours.errors[0]


@pytest.mark.parametrize("intercept", [Intercept.FREE, Intercept.NONE])
def test_an_edit_that_changes_the_classes_is_declined(intercept):
    X, y = sample(60, classes=3)
    y[0] = 3
    solution = MultinomialSolution(TrainingProblem(objective_with(intercept=intercept), X, y))
    removed = solution.neighbours(removals([0, 1], 3), Tolerance(1e-5))
    assert np.isinf(removed.errors).tolist() == [True, False]
    rows = np.array([[0], [0], [1]])
    edits = RowEdits(rows, X[rows] + 0.1, np.array([[1], [3], [4]]))
    replaced = solution.neighbours(edits, Tolerance(1e-5))
    assert np.isinf(replaced.errors).tolist() == [True, False, True]


def test_an_edit_that_leaves_a_scaled_column_constant_is_declined():
    X, y = sample(60, classes=3)
    X[:, 0] = np.arange(60) == 0
    problem = TrainingProblem(objective_with(features=STANDARD), X, y)
    errors, _ = check_neighbours(problem, removals([0, 1], 3))
    assert np.isinf(errors).tolist() == [True, False]


def test_an_edit_that_leaves_no_minimiser_is_declined():
    X, y = sample(200, classes=3)
    X[:, 0] = np.arange(200) < 5
    y[:5] = [0, 1, 1, 2, 2]  # without row 0, the category lacks a class
    problem = TrainingProblem(objective_with(0.0), X, y)
    errors = MultinomialSolution(problem).neighbours(removals([0, 9], 3), Tolerance(1e-5)).errors
    assert np.isinf(errors).tolist() == [True, False]


def test_samples_with_no_minimiser_name_the_cause():
    def solve(X, y, weights=None, lam=0.0):
        return MultinomialSolution(TrainingProblem(objective_with(lam), X, y, weights, "abcd"))

    with pytest.raises(NoMinimiserError, match=r"separable.*Add a penalty"):
        solve(*load_iris(return_X_y=True))
    X, y = sample(200, d=4, classes=3)
    with pytest.raises(NoMinimiserError, match="separable"):
        solve(np.column_stack([X[:, :3], (y > 0) & (np.arange(200) < 20)]), y)
    with pytest.raises(NoMinimiserError, match=r"'[bd]', '[bd]' are collinear.*Drop a column"):
        solve(np.column_stack([X[:, :3], 2 * X[:, 1]]), y)
    with pytest.raises(NoMinimiserError, match="one class has the weight 0"):
        solve(X, y, 1.0 * (y > 0), lam=1.0)


@pytest.mark.parametrize("size", [0.01, 5.0, 1e4])
def test_a_start_does_not_change_the_answer(size):
    X, y = sample(100)
    problem = TrainingProblem(objective_with(features=STANDARD), X, y)
    exact = reference(problem)
    start = exact + size * np.random.default_rng(0).standard_normal(exact.shape)
    solution = MultinomialSolution(replace(problem, start=start))
    np.testing.assert_allclose(solution.parameters, exact, atol=1e-11)


def test_other_penalties_and_large_hessians_are_left_to_others():
    objective = objective_with()
    assert MultinomialSolution.handles(objective, True)
    assert not MultinomialSolution.handles(replace(objective, penalty=Penalty(1, l1=1)), True)
    assert MultinomialSolution.values_held(objective, Shape(1797, 64, 1797 * 64, 10)) < 1e8
    assert MultinomialSolution.values_held(objective, Shape(500, 999, 5000, 4)) == math.inf

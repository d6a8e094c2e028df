"""The elastic net's solver, against the KKT conditions solved in 60-digit arithmetic."""

import decimal
import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import ElasticNet, Lasso

from stabexp.errors import FitCaution
from stabexp.learners.solvers import elastic_net, elastic_net_active_set, elastic_net_certificate
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.elastic_net import ElasticNetSolution
from stabexp.learners.solvers.elastic_net_design import Design, accurate_products, as_dense
from stabexp.learners.solvers.solution import NoMinimiserError, Tolerance, TrainingProblem
from stabexp.theory.losses import Squared
from stabexp.theory.objective import FeatureMap, Intercept, Objective
from stabexp.theory.penalties import Penalty

TOLERANCE = Tolerance(1e-5)
STANDARD = FeatureMap(centres=True, scales=True)

to_decimal = np.vectorize(lambda value: decimal.Decimal(float(value)), otypes=[object])


def objective_of(alpha, l1_ratio=1.0, intercept=Intercept.FREE, features=None):
    penalty = Penalty(alpha * (1 - l1_ratio), l1=2 * alpha * l1_ratio)
    return Objective(Squared(), penalty, intercept, features or FeatureMap())


def eliminate(matrix, vector):
    """Gauss-Jordan elimination for a positive definite matrix of any kind of number."""
    system = np.column_stack([matrix, vector])
    for j in range(len(vector)):
        pivot_row = system[j] / system[j, j]
        system -= np.outer(system[:, j], pivot_row)
        system[j] = pivot_row
    return system[:, -1]


def true_error(problem, coef, intercept):
    """The answer minus the exact minimiser with its signs. It fails if no minimiser has them."""
    objective = problem.objective
    with decimal.localcontext(prec=60):
        X = to_decimal(as_dense(problem.X))
        y = to_decimal(problem.y)
        n, d = X.shape
        weights = to_decimal(np.ones(n) if problem.weights is None else problem.weights)
        means = X.sum(axis=0) / n
        scales = to_decimal(np.ones(d))
        if objective.features.scales:
            varies = np.ptp(as_dense(problem.X), axis=0) > 0
            scales[varies] = np.sqrt(((X - means) ** 2).sum(axis=0) / n)[varies]
        centre = means * int(objective.features.centres)
        Z = np.column_stack([X - centre, to_decimal(np.ones(n))])
        total = 1 if objective.sums_losses else weights.sum()
        ridge = np.append(total * decimal.Decimal(objective.lam) * scales**2, 0)
        thresholds = np.append(total * decimal.Decimal(objective.penalty.l1) / 2 * scales, 0)

        signs = np.append(np.sign(coef), objective.intercept is Intercept.FREE).astype(int)
        active = np.flatnonzero(signs)
        weighted = Z.T * weights
        hessian = weighted[active] @ Z[:, active] + np.diag(ridge[active])
        h = to_decimal(np.zeros(d + 1))
        h[active] = eliminate(hessian, weighted[active] @ y - (thresholds * signs)[active])
        gradient = weighted @ (Z @ h - y)
        is_free = ~np.isin(np.arange(d), objective.features.unused_columns)
        excess = (np.abs(gradient) / np.append(thresholds[:-1], 1) - 1)[:-1]
        assert (excess[(coef == 0) & is_free] < 1e-12).all()
        assert (h[:-1] * signs[:-1] > -1e-12).all()
        h[-1] -= centre @ h[:-1]
        return (to_decimal(np.append(coef, intercept)) - h).astype(float)


def assert_certified(problem, coef, intercept, error, axes):
    difference = true_error(problem, coef, intercept)
    if axes is not None:
        assert not difference[~axes.any(axis=1)].any()
        kept = axes.any(axis=1)
        difference = np.linalg.solve(axes[kept][:, axes.any(axis=0)], difference[kept])
    assert np.linalg.norm(difference) <= error


def edited(problem, edits, j):
    X = np.vstack([np.delete(as_dense(problem.X), edits.rows[j], axis=0), edits.X[j]])
    y = np.append(np.delete(problem.y, edits.rows[j]), edits.y[j])
    weights = np.ones(len(problem.y)) if problem.weights is None else problem.weights
    new_weights = np.ones(edits.y.shape[1]) if edits.weights is None else edits.weights[j]
    weights = np.append(np.delete(weights, edits.rows[j]), new_weights)
    if problem.weights is None and edits.weights is None:
        weights = None
    return replace(problem, X=X, y=y, weights=weights)


def check(problem, edits):
    """Check the fit and each certified neighbour. Return the fit and the neighbours."""
    solution = ElasticNetSolution(problem)
    assert_certified(
        problem, solution.coef, solution.intercept, solution.error, solution.error_axes
    )
    found = solution.neighbours(edits, TOLERANCE)
    for j in np.flatnonzero(np.isfinite(found.errors)):
        changed = edited(problem, edits, j)
        assert_certified(
            changed, found.coef[j], found.intercepts[j], found.errors[j], found.error_axes
        )
    return solution, found


def removals(problem, count=None, width=1):
    n, d = problem.X.shape
    return RowEdits.removing(np.arange((count or n) * width).reshape(-1, width), d)


def replacements(problem, count, width=1):
    """The first rows are replaced by the last ones, with their weights."""
    rows = removals(problem, count, width).rows
    weights = None if problem.weights is None else problem.weights[-1 - rows]
    return RowEdits(rows, as_dense(problem.X)[-1 - rows], problem.y[-1 - rows], weights)


def table(n, d, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d)) + 0.5 * rng.standard_normal((n, 1)) + rng.standard_normal(d)
    effects = rng.standard_normal(d) * (np.arange(d) < 4)
    return X, X @ effects + 2 + rng.standard_normal(n)


def categories(effects, n=90, seed=0):
    """One numeric column, and then a full set of one-hot columns with these effects."""
    rng = np.random.default_rng(seed)
    dummies = np.eye(len(effects))[rng.integers(len(effects), size=n)]
    X = np.column_stack([rng.standard_normal(n), dummies])
    return X, X @ np.append(1, effects) + 0.3 * rng.standard_normal(n)


def some_weights(n):
    """Uneven weights, of which the second is 0."""
    weights = np.random.default_rng(1).uniform(0.2, 3, n)
    weights[1] = 0
    return weights


def certified_share(found):
    return np.isfinite(found.errors).mean()


@pytest.mark.sweep
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("intercept", [Intercept.FREE, Intercept.NONE])
@pytest.mark.parametrize("features", [FeatureMap(), STANDARD, FeatureMap(scales=True)])
def test_every_kind_of_edit_is_certified(l1_ratio, is_weighted, intercept, features):
    X, y = table(30, 6)
    weights = some_weights(30) if is_weighted else None
    problem = TrainingProblem(objective_of(0.1, l1_ratio, intercept, features), X, y, weights)
    needs_refits = is_weighted and features.centres and intercept is Intercept.NONE
    for edits in (
        removals(problem, 6),
        replacements(problem, 4),
        removals(problem, 2, width=9),
        replacements(problem, 2, width=3),
    ):
        solution, found = check(problem, edits)
        assert solution.euclidean_error < 1e-9
        assert certified_share(found) == (0 if needs_refits else 1)


@pytest.mark.sweep
@pytest.mark.parametrize("l1_ratio", [1.0, 0.7])
@pytest.mark.parametrize("d", [60, 220])
def test_neighbours_of_a_wide_sample_change_their_active_columns(l1_ratio, d):
    problem = TrainingProblem(objective_of(0.1, l1_ratio), *table(25, d))
    solution, found = check(problem, removals(problem, 12))
    assert certified_share(found) == 1
    assert ((found.coef != 0) & (solution.coef == 0)).any()
    assert ((found.coef == 0) & (solution.coef != 0)).any()


def test_as_many_active_columns_as_rows():
    problem = TrainingProblem(objective_of(1e-3), *table(12, 40))
    solution, _ = check(problem, removals(problem))
    assert np.count_nonzero(solution.coef) == 11


@pytest.mark.sweep
@pytest.mark.parametrize("features", [FeatureMap(), FeatureMap(scales=True)])
@pytest.mark.parametrize("d", [8, 120])
def test_sparse_rows(features, d):
    X, y = table(40, d)
    X[:, 1:] *= np.random.default_rng(1).random((40, d - 1)) < 0.3
    objective = objective_of(0.1, features=features)
    problem = TrainingProblem(objective, sparse.csr_matrix(X), y, some_weights(40))
    for edits in (removals(problem, 5), replacements(problem, 3)):
        assert certified_share(check(problem, edits)[1]) == 1


@pytest.mark.parametrize("features", [FeatureMap(), STANDARD])
def test_awkward_units_an_outlier_and_rare_columns(features):
    X, y = table(40, 7)
    X[:, 0] = 1e6 * X[:, 0] + 1e9
    X[:, 1] *= 1e-6
    X[:, 5] = 3.0
    X[:, 6] = np.arange(40) == 2
    X[4, 2] = 1e4
    y[2] += 50
    problem = TrainingProblem(objective_of(0.05, features=features), X, y + 1e6)
    solution, found = check(problem, removals(problem))
    assert solution.coef[6] > 0
    assert certified_share(found) >= 0.9


def test_a_strong_penalty_leaves_only_the_mean():
    X, y = table(30, 5)
    problem = TrainingProblem(objective_of(100.0), X, y)
    _, found = check(problem, removals(problem))
    assert not found.coef.any()
    np.testing.assert_allclose(found.intercepts, (y.sum() - y) / 29, rtol=1e-13)


def test_the_first_column_enters_in_some_neighbours():
    X, y = table(30, 5)
    critical = np.abs((X - X.mean(axis=0)).T @ y).max() / 30
    problem = TrainingProblem(objective_of(1.001 * critical), X, y)
    solution, found = check(problem, removals(problem))
    assert not solution.coef.any()
    assert found.coef.any()
    assert certified_share(found) == 1


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("start", [None, np.array([0, 0, 0, 0, 5.0, 0])])
def test_the_earlier_of_two_duplicates_takes_the_effect(sign, start):
    X, y = table(40, 4)
    doubled = np.column_stack([X, sign * X[:, 1]])
    problem = TrainingProblem(objective_of(0.02), doubled, y, start=start)
    with pytest.warns(FitCaution, match="many minimisers"):
        solution, found = check(problem, removals(problem, 10))
    single = Lasso(0.02, tol=1e-14).fit(X, y)
    np.testing.assert_allclose(solution.coef, np.append(single.coef_, 0), atol=1e-10)
    assert certified_share(found) == 1
    assert not found.coef[:, -1].any()


def test_a_new_row_that_tells_duplicates_apart_is_not_taken_for_a_tie():
    X, y = table(40, 4)
    X = np.column_stack([X, X[:, 1]])
    problem = TrainingProblem(objective_of(0.02), X, y)
    edits = replacements(problem, 8)
    edits.X[:, :, -1] += 1
    with pytest.warns(FitCaution, match="many minimisers"):
        check(problem, edits)  # which fails on any certified neighbour that is no minimiser


def test_a_removal_that_makes_two_columns_equal_is_not_certified():
    X, y = table(40, 4)
    X = np.column_stack([X, X[:, 1]])
    X[0, -1] += 1
    problem = TrainingProblem(objective_of(0.02), X, y)
    _, found = check(problem, removals(problem, 5))
    assert np.isfinite(found.errors).tolist() == [False, True, True, True, True]


@pytest.mark.parametrize(
    ("effects", "l1_ratio", "is_unique"),
    [
        ([-1, 1], 1.0, False),
        ([-2, 0, 3], 1.0, True),
        ([-3, -1, 1, 3], 1.0, False),
        ([-3, -1, 1, 3], 0.9, True),
    ],
)
def test_one_hot_columns_warn_only_if_there_are_many_minimisers(effects, l1_ratio, is_unique):
    problem = TrainingProblem(objective_of(0.01, l1_ratio), *categories(effects))
    with warnings.catch_warnings(record=True, action="always") as caught:
        _, found = check(problem, removals(problem, 8))
    assert [warning.category for warning in caught] == ([] if is_unique else [FitCaution])
    assert certified_share(found) == 1


@pytest.mark.parametrize("gap", [1e-3, 1e-7, 1e-10])
def test_nearly_equal_columns_are_told_apart(gap):
    X, y = table(40, 4)
    twin = X[:, 1] + gap * np.random.default_rng(1).standard_normal(40)
    problem = TrainingProblem(objective_of(0.02), np.column_stack([X, twin]), y)
    with warnings.catch_warnings(action="error"):
        _, found = check(problem, removals(problem))
    assert certified_share(found) > 0.5


@pytest.mark.parametrize("fault", ["shifted", "missing column", "extra column"])
def test_the_certificate_covers_a_wrong_point(fault):
    design = Design(TrainingProblem(objective_of(0.1), *table(50, 8)))
    exact = elastic_net_active_set.minimise(design)
    wrong = exact.copy()
    if fault == "shifted":
        wrong *= 1.001
    elif fault == "extra column":
        wrong[np.flatnonzero(exact == 0)[0]] = 0.01
    else:  # the best point without that column, so that only its inequality shows the fault
        wrong[np.flatnonzero(exact)[0]] = 0
        signs = design.signs(wrong)
        wrong = elastic_net_active_set.descend(design, wrong, signs, design.gradient(wrong))
    error = elastic_net_certificate.certify(design, wrong, None).error
    assert 1e-4 < np.linalg.norm(wrong - exact) <= error < np.inf


def test_more_active_columns_than_a_hessian_is_held_for(monkeypatch):
    for module in (elastic_net, elastic_net_active_set, elastic_net_certificate):
        monkeypatch.setattr(module, "MAX_SUPPORT", 3)
    X, y = table(40, 12)
    problem = TrainingProblem(objective_of(0.1, 0.3), X, y)
    solution, found = check(problem, removals(problem, 2))
    expected = ElasticNet(0.1, l1_ratio=0.3, tol=1e-14).fit(X, y)
    np.testing.assert_allclose(solution.coef, expected.coef_, atol=1e-9)
    assert certified_share(found) == 0
    with pytest.raises(NoMinimiserError, match="Raise alpha"):
        ElasticNetSolution(TrainingProblem(objective_of(0.01), X, y))


def test_samples_without_an_answer_are_refused():
    X, y = table(10, 3)
    with pytest.raises(NoMinimiserError, match="Every weight"):
        ElasticNetSolution(TrainingProblem(objective_of(0.1), X, y, np.zeros(10)))
    with pytest.raises(NoMinimiserError, match="overflow"):
        ElasticNetSolution(TrainingProblem(objective_of(0.1), 1e200 * X, y))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
def test_long_sums_keep_their_digits(layout):
    n = 10**6
    total = accurate_products(layout(np.ones((1, n))), np.full(n, 0.1))
    assert total[0] == pytest.approx(n / 10, rel=64 * np.finfo(float).eps, abs=0)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("n", "d", "alpha", "l1_ratio"), [(20_000, 30, 0.01, 1.0), (60, 1500, 0.5, 0.1)]
)
def test_the_estimate_of_memory_covers_the_peak(n, d, alpha, l1_ratio):
    problem = TrainingProblem(objective_of(alpha, l1_ratio, features=STANDARD), *table(n, d))
    tracemalloc.start()
    ElasticNetSolution(problem).neighbours(removals(problem), TOLERANCE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 8 * ElasticNetSolution.values_held(problem.objective, problem.shape)


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::stabexp.errors.FitCaution")
@pytest.mark.parametrize("features", [FeatureMap(), STANDARD])
@pytest.mark.parametrize("seed", range(6))
def test_a_neighbour_makes_the_same_choice_among_minimisers_as_a_refit(features, seed):
    rng = np.random.default_rng(seed)
    X = np.hstack([np.eye(levels)[rng.integers(levels, size=30)] for levels in (2, 4, 7)])
    y = X @ rng.standard_normal(13) + rng.standard_normal(30)
    problem = TrainingProblem(objective_of(0.01, features=features), X, y)
    edits = removals(problem, 8)
    found = ElasticNetSolution(problem).neighbours(edits, TOLERANCE)
    assert certified_share(found) > 0
    for j in np.flatnonzero(np.isfinite(found.errors)):
        refit = ElasticNetSolution(edited(problem, edits, j))
        np.testing.assert_allclose(found.coef[j], refit.coef, atol=1e-9)


def test_a_removal_that_rescales_balanced_levels_breaks_their_tie():
    X = np.eye(4)[np.arange(40) % 4]
    y = X @ [-3, -1, 1, 3] + 0.3 * np.random.default_rng(0).standard_normal(40)
    problem = TrainingProblem(objective_of(0.05, features=STANDARD), X, y)
    with pytest.warns(FitCaution, match="many minimisers"):
        _, found = check(problem, removals(problem, 4))
    assert 0 < certified_share(found) < 1  # in the others, the effect passes to the other column

"""The elastic net's solver, against the KKT conditions solved in 60-digit arithmetic."""

import decimal
import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import ElasticNet, Lasso

from stabexp.errors import FitCaution
from stabexp.learners.solvers import elastic_net_active_set, elastic_net_certificate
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

"""The lower bound on the rows that flip a sign, against exhaustive search and its formula."""

import itertools
import tracemalloc

import numpy as np
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stabexp
from stabexp import flip_sign
from stabexp.theory import flip_bound


def small_problem(seed):
    """Few enough groups to try every set. Some problems have heavy tails, weights or a penalty."""
    rng = np.random.default_rng(seed)
    size = 1 + 2 * (seed % 3 == 0)
    n = 15 * size
    X = rng.standard_t(2, (n, 2)) if seed % 4 == 1 else rng.choice([-1.0, 1.0], (n, 1 + seed % 2))
    y = rng.choice([-1, 1]) * rng.uniform(0.2, 1) * X[:, 0] + rng.standard_t(3, n)
    weights = rng.uniform(0.5, 2, n) * (np.arange(n) != 3) if seed % 5 < 2 else np.ones(n)
    return X, y, weights, np.arange(n) // size, 2.0 * (seed % 7 == 0)


def some_set_flips(X, y, weights, groups, alpha, count):
    design = np.column_stack([X, np.ones(len(y))])
    sets = np.array(list(itertools.combinations(range(15), count)))
    kept = np.vstack([np.ones(len(y)), (sets[:, :, None] != groups).all(axis=1)]) * weights
    hessians = np.einsum("sn,ni,nj->sij", kept, design, design)
    hessians += alpha * np.diag([1.0] * X.shape[1] + [0.0])
    slopes = (np.linalg.pinv(hessians) @ ((kept * y) @ design)[..., None])[:, 0, 0]
    return bool((slopes[1:] * slopes[0] <= 0).any())


@pytest.mark.thorough
def test_no_smaller_set_flips_the_sign():
    bounds = []
    is_attained = []
    for seed in range(60):
        problem = X, y, weights, groups, alpha = small_problem(seed)
        learner = Ridge(alpha) if alpha else LinearRegression()
        flip = flip_sign(learner, X, y, 0, groups=groups, sample_weight=weights)
        assert not any(some_set_flips(*problem, count) for count in range(1, flip.at_least))
        bounds.append(flip.at_least)
        is_attained.append(some_set_flips(*problem, flip.at_least))
    # A bound of 1 would always pass, and one that is never attained could be too high unnoticed.
    assert sum(bound >= 3 for bound in bounds) >= 15
    assert sum(is_attained) >= 10


def by_the_formula(X, y):
    design = np.column_stack([X, np.ones(len(y))])
    Z, R = np.linalg.qr(design)
    b = np.linalg.solve(R, Z.T @ y)[0]
    r = y - Z @ (Z.T @ y)
    w = np.sign(b) * Z @ np.linalg.inv(R)[0]
    gram = Z @ Z.T

    def longest(G, k):
        rows = [G[i, i] + np.sort(np.delete(G[i], i))[::-1][: k - 1].sum() for i in range(len(G))]
        return np.sqrt(np.sort(rows)[-k:].sum())

    for k in itertools.count(1):
        leverage = longest(gram**2, k)
        second = longest(gram * np.outer(w, w), k) * longest(gram * np.outer(r, r), k)
        if leverage >= 1 or np.sort(r * w)[-k:].sum() + second / (1 - leverage) >= abs(b):
            return k


@pytest.mark.sweep
@pytest.mark.parametrize("block", [2**20, 2**11])
@pytest.mark.parametrize("slope", [0.3, -0.6, 5])
def test_the_bound_is_that_of_the_formula_in_blocks_of_any_size(slope, block, monkeypatch):
    monkeypatch.setattr(flip_bound, "_VALUES_PER_BLOCK", block)
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (200, 3)) * [1, 1e4, 1e-3]
    y = slope * X[:, 0] + rng.normal(size=200)
    assert flip_sign("ols", X, y, 0).at_least == by_the_formula(X, y) > 2


@pytest.mark.thorough
def test_memory_does_not_grow_with_the_square_of_the_rows():
    rng = np.random.default_rng(0)
    Z, _ = np.linalg.qr(rng.normal(size=(5000, 3)))
    tracemalloc.start()
    bound = flip_bound.fewest_to_flip(Z, rng.normal(size=5000), np.eye(3)[0], 9.0, np.arange(5000))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert bound > 50
    assert peak < 8 * 5000**2 / 2


X, Y = stabexp.SyntheticRegression(2).sample(60, 0)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("learner", "options", "reason"),
    [
        (Lasso(1e-3), {}, "only for least squares"),
        (stabexp.RERMRegressor(), {}, "only for least squares"),
        (make_pipeline(StandardScaler(), Ridge()), {}, "change with the rows"),
        (make_pipeline(SimpleImputer(), LinearRegression()), {}, "change with the rows"),
        (lambda n: Ridge(n / 100), {}, "changes with the number of rows"),
        (Ridge(solver="sag", tol=1e-2), {"exact": False}, "not the exact solution"),
        ("ols", {"goal": "significance"}, "only for a change of sign"),
    ],
)
def test_without_a_bound_there_is_a_reason(learner, options, reason):
    flip = flip_sign(learner, X[:24], Y[:24], 0, **options)
    assert flip.at_least is None
    assert any("no lower bound" in note and reason in note for note in flip.notes)


def test_too_many_rows_give_a_reason(monkeypatch):
    monkeypatch.setattr(flip_bound, "MOST_ROWS", 59)
    flip = flip_sign("ols", X, Y, 0)
    assert flip.at_least is None
    assert any("too long for 60 rows" in note for note in flip.notes)


def test_the_summary_gives_the_bracket():
    y = 0.3 * X[:, 0] + np.random.default_rng(0).normal(0, 0.3, 60)
    flip = flip_sign("ols", X, y, "x0")
    result = stabexp.influence("ols", X, y, flip="x0", draws=0, resamples=0)
    assert 1 < flip.at_least < len(flip.rows)
    assert f"between {flip.at_least} and {len(flip.rows)} rows" in repr(result)

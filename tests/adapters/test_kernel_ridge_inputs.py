"""KernelRidge on awkward input, through the public functions, against scikit-learn's refits."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stabexp
from stabexp.execution import memory

N = 24
RNG = np.random.default_rng(0)
X = RNG.standard_normal((N, 3))
Y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * RNG.standard_normal(N)
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": ["rare"] + ["u", "v"] * 11 + ["u"]})
WEIGHTS = np.append([0, 0], RNG.uniform(0.2, 3, N - 2))
SOME = [0, 1, 5]

RBF = KernelRidge(0.3, kernel="rbf")
ENCODER = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore"), ["kind"]), remainder=StandardScaler()
)
SPARSE_ENCODER = clone(ENCODER).set_params(sparse_threshold=1)


def cauchy_kernel(a, b):
    return 1 / (1 + np.sum((a - b) ** 2))


# Each case has the learner, its data, and whether its distances are certified.
CASES = {
    "scaler": (make_pipeline(StandardScaler(), RBF), X * [100, 1, 0.01] + 5, Y, True),
    "scaler, linear": (make_pipeline(StandardScaler(), KernelRidge()), X + 5, Y, True),
    "encoder": (make_pipeline(ENCODER, RBF), FRAME, Y, True),
    "sparse encoder": (make_pipeline(SPARSE_ENCODER, RBF), FRAME, Y, True),
    "duplicates": (RBF, np.repeat(X[:6], 4, axis=0), Y, True),
    "tiny alpha": (KernelRidge(1e-10, kernel="rbf"), X, Y, True),
    "integers": (RBF, np.round(2 * X).astype(int), np.round(Y).astype(int), True),
    "several targets": (RBF, X, np.c_[Y, Y**2], False),
    "an alpha for each target": (KernelRidge([0.1, 5], kernel="rbf"), X, np.c_[Y, Y**2], False),
    "sigmoid": (KernelRidge(2.0, kernel="sigmoid"), X, Y, False),
    "indefinite polynomial": (KernelRidge(50, kernel="poly", coef0=-1), X, Y, False),
    "callable": (KernelRidge(0.3, kernel=cauchy_kernel), X, Y, False),
}


def take(rows, positions):
    return rows.iloc[positions] if isinstance(rows, pd.DataFrame) else rows[positions]


def moved(full, refit, points):
    changes = (full.predict(points) - refit.predict(points)).reshape(len(points), -1)
    return np.sqrt(np.mean(np.sum(changes**2, axis=1)))


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore:Singular matrix")  # scikit-learn’s word for indefinite
@pytest.mark.parametrize("case", CASES)
def test_predictions_move_as_those_of_refits(case):
    learner, rows, y, is_certified = CASES[case]
    full = clone(learner).fit(rows, y)

    def refitted(positions):
        return moved(full, clone(learner).fit(take(rows, positions), y[positions]), rows)

    every_row = np.arange(N)
    removal = stabexp.remove_one(learner, rows, y, SOME, norm="predictions")
    expected = [refitted(np.delete(every_row, i)) for i in SOME]
    np.testing.assert_allclose(removal.distance, expected, rtol=1e-4)
    assert np.isfinite(removal.error).all() == is_certified

    donors = [20, 21, 22]
    new_rows = take(rows, donors)
    replacement = stabexp.replace_one(
        learner, rows, y, SOME, new_rows, y[donors], norm="predictions"
    )
    samples = [np.where(every_row == i, j, every_row) for i, j in zip(SOME, donors, strict=True)]
    np.testing.assert_allclose(replacement.distance, list(map(refitted, samples)), rtol=1e-4)


@pytest.mark.parametrize(("rows", "y"), [(X, np.c_[Y, Y**2]), (np.repeat(X[:6], 4, axis=0), Y)])
def test_weighted_groups_move_the_function_as_refits_do(rows, y):
    groups = np.arange(N) // 2  # the first has no weight
    found = stabexp.influence(
        RBF, rows, y, groups=groups, sample_weight=WEIGHTS, norm="rkhs", resamples=0
    )
    full = clone(RBF).fit(rows, y, WEIGHTS)
    expected = []
    for group in found.rows["row"]:
        stays = groups != group
        move = full.dual_coef_.copy()
        move[stays] -= clone(RBF).fit(rows[stays], y[stays], WEIGHTS[stays]).dual_coef_
        expected.append(np.sqrt(np.sum(move * (rbf_kernel(rows) @ move))))
    np.testing.assert_allclose(found.rows["distance"], expected, rtol=1e-6, atol=1e-12)


@pytest.mark.thorough
@pytest.mark.parametrize("case", ["scaler", "encoder"])
def test_the_bootstrap_of_a_pipeline_equals_plain_refits(case):
    learner, rows, y, _ = CASES[case]
    options = {"perturbation": "remove", "resamples": 4, "sample_weight": WEIGHTS}
    fast = stabexp.influence(learner, rows, y, **options)
    plain = stabexp.influence(learner, rows, y, exact=False, **options)
    pd.testing.assert_frame_equal(fast.predictions, plain.predictions, atol=1e-9)
    np.testing.assert_allclose(fast.rows["distance"], plain.rows["distance"], atol=1e-9)


@pytest.mark.parametrize("case", ["scaler", "sigmoid", "indefinite polynomial", "callable"])
def test_without_one_known_positive_semidefinite_kernel_there_is_no_rkhs_norm(case):
    learner, rows, y, _ = CASES[case]
    with pytest.raises(stabexp.InputError, match="rkhs"):
        stabexp.remove_one(learner, rows, y, SOME, norm="rkhs")


MANY = RNG.standard_normal((600, 3))
MANY_POINTS = RNG.standard_normal((9000, 3))
LARGE_CALLS = {
    "remove_one": lambda: stabexp.remove_one(RBF, MANY, MANY[:, 0]),
    "remove_one at points": lambda: stabexp.remove_one(RBF, MANY, MANY[:, 0], points=MANY_POINTS),
    "replace_one at points": lambda: stabexp.replace_one(
        RBF, MANY, MANY[:, 0], np.arange(600), MANY + 1, MANY[:, 1], points=MANY_POINTS
    ),
    "influence at points": lambda: stabexp.influence(
        RBF, MANY, MANY[:, 0], points=MANY_POINTS, draws=1, resamples=2, n_jobs=1
    ),
    "measure": lambda: stabexp.measure(
        RBF,
        stabexp.SyntheticRegression(3),
        norm="predictions",
        sizes=[600],
        trials=2,
        pairs=2,
        pilot=3,
        n_jobs=1,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("call", LARGE_CALLS)
def test_the_estimate_of_the_memory_is_near_the_peak(call, monkeypatch):
    estimates = []

    def record(values, workers, result_bytes, remedy):
        estimates.append(8 * values * workers + result_bytes)

    monkeypatch.setattr(memory, "check", record)
    tracemalloc.start()
    try:
        LARGE_CALLS[call]()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 2 / 3 * peak < max(estimates) < 3 * peak

"""KernelRidge's exact path, against scikit-learn's refits and against extended precision."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import pairwise_kernels

import stabexp
from stabexp.adapters import intake
from stabexp.adapters.kernel_ridge import MinimisedKernelRidge
from stabexp.learners.solvers.kernel_ridge import KernelRidgeSolution, LandmarkEdits
from stabexp.theory.kernels import Kernel

N = 70  # enough rows for the closed forms
RNG = np.random.default_rng(0)
X = RNG.standard_normal((N, 4)) * (RNG.random((N, 4)) < 0.8)
X[:, 3] = 0.5  # a constant column
X[5] = X[4]
X[6] *= 4
Y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * RNG.standard_normal(N)
X_NEW = RNG.standard_normal((N, 4))
Y_NEW = RNG.standard_normal(N)
POINTS = RNG.standard_normal((30, 4))
WEIGHTS = RNG.uniform(0.2, 3, N)
WEIGHTS[[0, 9]] = 0
WEIGHTS[3] = 1e-9

KERNELS = ["rbf", "laplacian", "cosine", "poly", "linear"]
RBF = KernelRidge(0.3, kernel="rbf")
SOME = [0, 4, 6, N - 1]


@pytest.fixture
def fitted_sizes(monkeypatch):
    """The number of rows in each fit that the adapter makes."""
    sizes = []
    fit = MinimisedKernelRidge.fit

    def counting_fit(self, X, y, seed, **options):
        sizes.append(len(y))
        return fit(self, X, y, seed, **options)

    monkeypatch.setattr(MinimisedKernelRidge, "fit", counting_fit)
    return sizes


def distance_between(a, b, norm):
    """`norm` is "rkhs", or the points at which predictions are compared."""
    if not isinstance(norm, str):
        return np.sqrt(np.mean((a.predict(norm) - b.predict(norm)) ** 2))
    landmarks = np.vstack([a.X_fit_, b.X_fit_])
    coef = np.append(a.dual_coef_, -b.dual_coef_)
    return np.sqrt(coef @ pairwise_kernels(landmarks, metric=a.kernel) @ coef)


def replaced(values, i, new):
    changed = values.copy()
    changed[i] = new
    return changed


@pytest.mark.sweep
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", KERNELS)
def test_removals_and_replacements_equal_refits_in_every_norm(kernel, container, fitted_sizes):
    learner = KernelRidge(0.3, kernel=kernel)
    full = clone(learner).fit(X, Y)
    without = [clone(learner).fit(np.delete(X, i, 0), np.delete(Y, i)) for i in SOME]
    swapped = [clone(learner).fit(replaced(X, i, X_NEW[i]), replaced(Y, i, Y_NEW[i])) for i in SOME]
    for options, norm in (
        ({"norm": "rkhs"}, "rkhs"),
        ({"norm": "predictions"}, X),
        ({"points": POINTS}, POINTS),
    ):
        removal = stabexp.remove_one(learner, container(X), Y, **options)
        replacement = stabexp.replace_one(
            learner, container(X), Y, np.arange(N), container(X_NEW), Y_NEW, **options
        )
        for found, refits in ((removal, without), (replacement, swapped)):
            expected = [distance_between(full, refit, norm) for refit in refits]
            np.testing.assert_allclose(found.distance[SOME], expected, rtol=1e-6)
            assert (found.error <= 1e-4 * found.distance).all()
    assert len(fitted_sizes) <= 7  # one for each call, and one that is only timed


@pytest.mark.sweep
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(
    "options",
    [
        {"perturbation": "remove"},
        {"draws": 2, "norm": "rkhs"},
        {"perturbation": "remove", "sample_weight": WEIGHTS},
        {"draws": 2, "sample_weight": WEIGHTS},
        {"groups": np.arange(N) // 4, "sample_weight": WEIGHTS, "norm": "rkhs"},
        {"groups": np.minimum(np.arange(N) // 10, 3), "points": POINTS},  # one is very large
    ],
)
def test_influence_gives_the_tables_of_plain_refits(kernel, options):
    learner = KernelRidge(0.3, kernel=kernel)
    fast = stabexp.influence(learner, X, Y, resamples=5, **options)
    plain = stabexp.influence(learner, X, Y, resamples=5, exact=False, **options)
    for table in ("predictions", "coefficients", "terms"):
        pd.testing.assert_frame_equal(getattr(fast, table), getattr(plain, table), atol=1e-9)
    for column in ("distance", "held_out_loss"):
        np.testing.assert_allclose(fast.rows[column], plain.rows[column], rtol=1e-6, atol=1e-9)
    assert fast.terms.empty == (kernel != "linear")


def test_the_default_norms_stay_and_exact_false_certifies_nothing():
    assert stabexp.remove_one(RBF, X, Y, [0]).norm == "rkhs"
    assert stabexp.remove_one(KernelRidge(), X, Y, [0]).norm == "l2"
    assert np.isnan(stabexp.remove_one(RBF, X, Y, [0], exact=False).error).all()
    assert np.isnan(stabexp.remove_one(RBF, X, np.c_[Y, Y**2], [0]).error).all()
    with pytest.raises(stabexp.InputError, match="not an affine function"):
        stabexp.remove_one(RBF, X, Y, [0], norm=2)


@pytest.mark.thorough
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_function_gets_the_estimator_of_a_plain_refit(kernel):
    frame = pd.DataFrame(X, columns=list("abcd"))
    learner = KernelRidge(0.3, kernel=kernel)

    def read(model):
        return {"dual": model.dual_coef_, "rows": model.X_fit_, "at": model.predict(frame[:3])}

    def distances(**options):
        X_new = np.vstack([X_NEW[:2], X[7]])
        y_new = [*Y_NEW[:2], Y[7]]
        with warnings.catch_warnings(action="error", category=UserWarning):
            warnings.simplefilter("ignore", stabexp.StabilityWarning)
            new = stabexp.replace_one(learner, frame, Y, [3, 1, 7], X_new, y_new, **options)
        own = stabexp.influence(learner, frame, Y, draws=1, resamples=0, **options)
        options["norm"] = lambda model: model.predict(frame[:3])
        removed = stabexp.remove_one(learner, frame, Y, SOME, **options)
        return np.concatenate([*new.parts.values(), own.rows["distance"], removed.distance])

    expected = distances(norm=read, exact=False)
    np.testing.assert_allclose(distances(norm=read), expected, rtol=1e-7, atol=1e-12)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("learner", "norm"),
    [
        (lambda n: KernelRidge(0.01 * n, kernel="rbf"), "rkhs"),
        (lambda n: KernelRidge(0.01 * n, kernel="rbf"), "predictions"),
        (lambda n: KernelRidge(kernel="rbf", gamma=n / 100), "auto"),
    ],
)
def test_settings_that_depend_on_n(learner, norm):
    fast = stabexp.remove_one(learner, X, Y, norm=norm)
    plain = stabexp.remove_one(learner, X, Y, SOME, norm=norm, exact=False)
    assert fast.norm == plain.norm
    np.testing.assert_allclose(fast.distance[SOME], plain.distance, rtol=1e-7)


def test_many_new_rows_are_solved_in_several_batches(fitted_sizes):
    positions = np.arange(600) % N
    X_new = np.random.default_rng(1).standard_normal((600, 4))
    fast = stabexp.replace_one(RBF, X, Y, positions, X_new, X_new[:, 0])
    some = [0, 255, 256, 599]
    plain = stabexp.replace_one(
        RBF, X, Y, positions[some], X_new[some], X_new[some, 0], exact=False
    )
    np.testing.assert_allclose(fast.distance[some], plain.distance, rtol=1e-8)
    assert len(fitted_sizes) <= 2


@pytest.mark.sweep
@pytest.mark.parametrize("perturbation", ["replace", "remove", stabexp.Replace(3)])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_study_gives_the_numbers_of_plain_refits(kernel, perturbation):
    run = {"sizes": [25], "trials": 4, "pairs": 3, "pilot": 4, "perturbation": perturbation}
    learner = KernelRidge(2.0, kernel=kernel)
    data = stabexp.Table(X, Y)
    fast = stabexp.measure(learner, data, **run)
    plain = stabexp.measure(learner, data, exact=False, **run)
    np.testing.assert_allclose(fast.summary["mean"], plain.summary["mean"], rtol=1e-7)
    columns = ["statement", "version", "bound", "verdict"]
    pd.testing.assert_frame_equal(fast.checks[columns], plain.checks[columns])
    pd.testing.assert_frame_equal(fast.forecast, plain.forecast)


@pytest.mark.thorough
def test_a_seed_keeps_its_worst_case():
    data = stabexp.SyntheticRegression(2)
    found = stabexp.worst_case(RBF, data, 8, budget=60)
    plain = stabexp.worst_case(RBF, data, 8, budget=60, exact=False)
    assert found.distance == plain.distance


def test_a_fit_stands_on_its_own_for_any_number_of_columns():
    adapter = intake.adapt(intake.Estimators(RBF), [(X, Y)])
    fit = adapter.fit(X[:, :2], Y, 0)
    (model,) = fit.estimators()
    expected = clone(RBF).fit(X[:, :2], Y).predict(POINTS[:, :2])
    np.testing.assert_allclose(model.predict(POINTS[:, :2]), expected, rtol=1e-9)
    np.testing.assert_allclose(fit.predictions(POINTS[:, :2])[0], expected, rtol=1e-9)


def test_a_singular_kernel_matrix_is_left_to_scikit_learn_with_a_caution():
    learner = KernelRidge(1e-30, kernel="cosine")
    found = stabexp.remove_one(learner, X, Y, [0, 1], norm="predictions")
    assert np.isnan(found.error).all()
    assert any("singular within rounding" in note for note in found.notes)
    with pytest.raises(stabexp.InputError, match="Raise alpha"):
        stabexp.remove_one(learner, X, Y, [0], exact=True)


# The certificates, against a reference in extended precision.

extended_precision = pytest.mark.skipif(
    np.finfo(np.longdouble).eps > 1e-18, reason="long double is no wider than double here"
)


def precise_kernel(kernel, rows):
    rows = rows.astype(np.longdouble)
    differences = rows[:, None] - rows
    if kernel == "rbf":
        return np.exp(-(differences**2).sum(axis=2) / 4)
    if kernel == "laplacian":
        return np.exp(-np.abs(differences).sum(axis=2) / 4)
    if kernel == "cosine":
        rows = rows / np.sqrt((rows**2).sum(axis=1, keepdims=True))
        return rows @ rows.T
    return (rows @ rows.T / 4 + 1) ** 3


def precise_coef(gram, y, weights, alpha):
    """Solve (W·K + α·I)·c = W·y by elimination."""
    system = np.column_stack([weights[:, None] * gram + alpha * np.eye(len(y)), weights * y])
    for j in range(len(y)):
        system[j] /= system[j, j]
        others = np.arange(len(y)) != j
        system[others] -= np.outer(system[others, j], system[j])
    return system[:, -1]


HARD_CASES = [
    ("rbf", 1e-9, X),
    ("rbf", 0.1, X + 1e4),  # scikit-learn's squared distances cancel
    ("rbf", 1e-6, np.repeat(X[:7], 10, axis=0)),
    ("rbf", 1e6, X),
    ("laplacian", 1e-8, X),
    ("cosine", 1e-6, X),
    ("poly", 1e-2, X * [30, 1, 0.01, 1]),
]


@pytest.mark.sweep
@extended_precision
@pytest.mark.parametrize(("kernel", "alpha", "rows"), HARD_CASES)
def test_errors_cover_the_true_errors_of_distances(kernel, alpha, rows):
    new_rows = rows[SOME] + 0.01 * X_NEW[SOME]
    gram = precise_kernel(kernel, np.vstack([rows, new_rows]))
    y = np.append(Y, Y_NEW[SOME])
    sample = np.append(np.ones(N), np.zeros(len(SOME)))
    full = precise_coef(gram, y, sample, alpha)
    without = [replaced(sample, i, 0) for i in SOME]
    swapped = [replaced(weights, N + j, 1) for j, weights in enumerate(without)]
    moves = np.array([precise_coef(gram, y, w, alpha) for w in without + swapped]) - full
    shifts = moves @ gram
    learner = KernelRidge(alpha, kernel=kernel)
    for options, expected in (
        ({"norm": "rkhs"}, np.sqrt((moves * shifts).sum(axis=1))),
        ({"norm": "predictions"}, np.sqrt((shifts[:, :N] ** 2).mean(axis=1))),
        ({"points": new_rows}, np.sqrt((shifts[:, N:] ** 2).mean(axis=1))),
    ):
        removal = stabexp.remove_one(learner, rows, Y, **options)
        replacement = stabexp.replace_one(learner, rows, Y, SOME, new_rows, y[N:], **options)
        distances = np.append(removal.distance[SOME], replacement.distance)
        errors = np.append(removal.error[SOME], replacement.error)
        assert (np.abs(distances - expected) <= errors).all()


@extended_precision
@pytest.mark.parametrize("by_inverse", [True, False])
@pytest.mark.parametrize("entering", [np.empty((2, 0), int), np.array([[8, 8], [3, 6]])])
@pytest.mark.parametrize(("kernel", "alpha", "rows"), HARD_CASES)
def test_errors_cover_the_true_errors_of_weighted_edits(kernel, alpha, rows, entering, by_inverse):
    gram = Kernel(kernel, 0.25, 3, 1).matrix(rows, rows)
    solution = KernelRidgeSolution(gram, Y, WEIGHTS, alpha)
    leaving = np.array([[4, 0], [6, 11]])
    edits = LandmarkEdits(leaving, entering, Y[entering], WEIGHTS[entering])
    found = solution.neighbours(edits, gram, by_inverse=by_inverse)
    precise = precise_kernel(kernel, rows)
    for j in range(2):
        weights = replaced(WEIGHTS, leaving[j], 0).astype(np.longdouble)
        np.add.at(weights, entering[j], WEIGHTS[entering[j]])
        miss = found.coef[j] - precise_coef(precise, Y, weights, alpha)
        assert np.linalg.norm(miss) <= found.errors[j]
        assert miss @ precise @ miss <= (found.errors[j] * solution.gains.in_rkhs) ** 2
        shifts = precise @ (found.coef[j] - solution.coef.astype(np.longdouble))
        stored = 1e-15 * np.linalg.norm(precise @ np.abs(solution.coef))
        assert np.linalg.norm(found.shifts[j] - shifts) <= found.shift_errors[j] + stored


@pytest.mark.parametrize("share", [1e-9, 1, 1e9])
def test_the_certificate_is_tight_for_a_wrong_solution(share, monkeypatch):
    """Along an eigenvector whose eigenvalue is far below, at or far above α, one bound is met."""
    gram = Kernel("rbf", 0.25, 3, 1).matrix(X, X)
    eigenvalues, eigenvectors = np.linalg.eigh(gram.values)
    alpha = 4 * eigenvalues[-1] / share if share <= 1 else 1e-3
    miss = 1e-3 * eigenvectors[:, -1]
    solve = KernelRidgeSolution._solve
    monkeypatch.setattr(KernelRidgeSolution, "_solve", lambda *given: solve(*given) + miss / 2)
    solution = KernelRidgeSolution(gram, Y, np.full(N, 4.0), alpha)
    shares_of_bounds = (
        np.linalg.norm(miss) / solution.error,
        np.sqrt(miss @ gram.values @ miss) / (solution.error * solution.gains.in_rkhs),
        np.linalg.norm(gram.values @ miss) / (solution.error * solution.gains.on_sample),
    )
    assert 0.999 < max(shares_of_bounds) <= 1


@pytest.mark.parametrize("norm", ["rkhs", "predictions"])
def test_a_wrong_step_is_caught_and_refitted(norm, monkeypatch, fitted_sizes):
    steps = KernelRidgeSolution._steps

    def wrong_steps(*given, **options):
        right = steps(*given, **options)
        return right._replace(of_sample=1.01 * right.of_sample)

    monkeypatch.setattr(KernelRidgeSolution, "_steps", wrong_steps)
    rows = sparse.csr_array(X)
    found = stabexp.remove_one(RBF, rows, Y, SOME, norm=norm)
    plain = stabexp.remove_one(RBF, rows, Y, SOME, norm=norm, exact=False)
    np.testing.assert_allclose(found.distance, plain.distance, rtol=1e-8)
    assert fitted_sizes.count(N - 1) == len(SOME)
    assert (found.error <= 1e-4 * found.distance).all()


@extended_precision
@pytest.mark.parametrize(("kernel", "alpha", "rows"), HARD_CASES)
def test_the_allowance_for_the_inverse_covers_its_residual(kernel, alpha, rows):
    gram = Kernel(kernel, 0.25, 3, 1).matrix(rows, rows)
    solution = KernelRidgeSolution(gram, Y, None, alpha)
    system = gram.values.astype(np.longdouble) + alpha * np.eye(N)
    residual = (system @ solution._inverse - np.eye(N)).astype(float)
    assert np.linalg.norm(residual, 2) <= solution._inverse_residual

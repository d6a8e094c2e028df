"""Wide and sparse linear models through the public functions, against scikit-learn's refits."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stabexp
from stabexp import InputError, influence, remove_one, replace_one
from stabexp.adapters import intake
from stabexp.adapters.minimised import Minimised
from stabexp.engine.fitted import fit_sample
from stabexp.execution import memory
from stabexp.learners.solvers import conjugate, solve, wide_solution
from stabexp.learners.solvers.solution import Tolerance, TrainingProblem
from stabexp.norms.predictions import PredictionSpace

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

MODELS = {
    "ridge": Ridge(2.0, solver="cholesky"),
    "logistic": LogisticRegression(C=2.0, solver="newton-cholesky", tol=1e-13),
    "poisson": PoissonRegressor(alpha=0.05, solver="newton-cholesky", tol=1e-13),
}
CHECKED = [0, 1, 2]


def sample(name, n=50, d=310, per_row=12, seed=0):
    """Sparse rows, of which the first two are equal and the third is an outlier."""
    rng = np.random.default_rng(seed)
    columns = rng.integers(d, size=(n, per_row))
    values = rng.exponential(0.3, (n, per_row))
    columns[1], values[1] = columns[0], values[0]
    values[2] *= 4
    places = (np.repeat(np.arange(n), per_row), columns.ravel())
    X = sparse.csr_matrix((values.ravel(), places), shape=(n, d))
    scores = X @ rng.standard_normal(d) / 2
    if name == "logistic":
        return X, rng.random(n) < expit(scores)
    return X, rng.poisson(np.exp(scores)) if name == "poisson" else scores + rng.normal(size=n)


def fitted(learner, X, y, weights=None):
    key = f"{learner.steps[-1][0]}__sample_weight" if hasattr(learner, "steps") else "sample_weight"
    return clone(learner).fit(X.toarray() if sparse.issparse(X) else X, y, **{key: weights})


def without(removed, learner, X, y, weights=None):
    kept = np.delete(np.arange(len(y)), removed)
    return fitted(learner, X[kept], y[kept], None if weights is None else weights[kept])


def predictions(model, X):
    return model.predict_proba(X)[:, 1] if hasattr(model, "predict_proba") else model.predict(X)


def distance(first, second, norm, points):
    if norm == "predictions":
        return np.sqrt(np.mean((predictions(first, points) - predictions(second, points)) ** 2))
    return np.linalg.norm(parameters(first) - parameters(second), norm)


def parameters(model):
    if hasattr(model, "steps"):
        return parameters(model[-1]) / np.append(model[0].scale_, 1)
    return np.append(model.coef_, model.intercept_)


def assert_certified(distances, errors, expected):
    """The reference has rounding errors of its own, which the last term allows for."""
    distances, errors, expected = map(np.asarray, (distances, errors, expected))
    assert (np.abs(distances - expected) <= errors + 1e-9 * expected).all()
    assert (errors <= 1e-4 * expected).all()


@pytest.fixture
def solved(monkeypatch):
    """The sizes of the samples that were solved from the start."""
    sizes = []
    plain = Minimised.fit

    def counting(self, X, y, *arguments, **keywords):
        sizes.append(len(y))
        return plain(self, X, y, *arguments, **keywords)

    monkeypatch.setattr(Minimised, "fit", counting)
    return sizes


@pytest.fixture
def stays_sparse(monkeypatch):
    def unchanged(problem):
        assert not sparse.issparse(problem.X), "X was made dense"
        return problem

    monkeypatch.setattr(TrainingProblem, "as_dense", unchanged)


@pytest.mark.thorough
@pytest.mark.parametrize("has_scaler", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_removals_and_replacements_in_each_norm(name, has_scaler, solved, stays_sparse):
    X, y = sample(name)
    X_new, y_new = sample(name, n=5, seed=1)
    learner = MODELS[name]
    if has_scaler:
        learner = make_pipeline(StandardScaler(with_mean=False), learner)
    whole = fitted(learner, X, y)
    removed = [without(row, learner, X, y) for row in CHECKED]
    X_both, y_both = sparse.vstack([X, X_new]).tocsr(), np.append(y, y_new)
    replaced = [
        without([k, *np.delete(50 + np.arange(5), k)], learner, X_both, y_both) for k in CHECKED
    ]
    for norm, points in [("predictions", None), ("predictions", X_new), (2, None), (1, None)]:
        options = {"norm": norm, "points": points, "exact": True}
        at = (X if points is None else points).toarray()
        for found, refits in [
            (remove_one(learner, X, y, CHECKED, **options), removed),
            (replace_one(learner, X, y, CHECKED, X_new[:3], y_new[:3], **options), replaced),
        ]:
            expected = [distance(whole, refit, norm, at) for refit in refits]
            assert_certified(found.distance, found.error, expected)
    assert 49 not in solved


@pytest.mark.sweep
@pytest.mark.parametrize("norm", ["predictions", 1, 2, np.inf])
@pytest.mark.parametrize("has_points", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_the_errors_cover_rough_answers(name, has_points, norm, monkeypatch):
    """The neighbours stop at their first certificate, so their true errors are large."""
    monkeypatch.setattr(Minimised, "solver_tolerance", Tolerance(relative=1e3))
    monkeypatch.setattr(Minimised, "distance_tolerance", np.inf)
    X, y = sample(name, n=20)
    X_new, y_new = X[3:6] / 10, y[3:6]
    points = 3 * X_new if has_points and norm == "predictions" else None
    learner = clone(MODELS[name]).set_params(fit_intercept=has_points)
    found = replace_one(learner, X, y, CHECKED, X_new, y_new, norm=norm, points=points, exact=True)
    used = np.unique(X.indices)  # the other coefficients are 0
    X_both, y_both = sparse.vstack([X, X_new]).tocsr()[:, used], np.append(y, y_new)
    whole = without([20, 21, 22], learner, X_both, y_both)
    refits = [without([k, *np.delete([20, 21, 22], k)], learner, X_both, y_both) for k in CHECKED]
    at = (X if points is None else points)[:, used].toarray()
    misses = np.abs(found.distance - [distance(whole, refit, norm, at) for refit in refits])
    assert 1e-3 < (misses / found.error).max() <= 1


@pytest.mark.sweep
@pytest.mark.parametrize("name", MODELS)
def test_weights_and_groups(name, solved):
    X, y = sample(name)
    weights = np.random.default_rng(0).uniform(0.5, 2, 50)
    weights[4] = 0
    groups = np.arange(50) % 12
    learner = MODELS[name]
    options = {"sample_weight": weights, "groups": groups, "resamples": 0, "exact": True}
    table = influence(learner, X, y, **options).rows[:3]
    whole = fitted(learner, X, y, weights)
    refits = [without(np.flatnonzero(groups == k), learner, X, y, weights) for k in CHECKED]
    expected = [distance(whole, refit, "predictions", X) for refit in refits]
    assert_certified(table["distance"], table["distance_error"], expected)
    assert set(solved) == {50}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_bootstrap_and_a_study_match_the_plain_solver(name):
    X, y = sample(name)
    tables, distances = [], []
    for rows, exact in [(X, True), (X.toarray(), False)]:
        found = influence(MODELS[name], rows, y, draws=0, resamples=4, exact=exact)
        tables.append(found.predictions.select_dtypes("number"))
        options = {"sizes": [30], "trials": 3, "pilot": 3, "norm": "predictions", "exact": exact}
        study = stabexp.measure(MODELS[name], stabexp.Table(rows, y), **options)
        distances.append(study.pairs["distance"])
    np.testing.assert_allclose(*tables, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(*distances, rtol=1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "hold", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.csr_matrix.toarray]
)
def test_every_format_gives_the_same_ranking(hold):
    X, y = sample("logistic")
    learner = MODELS["logistic"]
    table = influence(learner, hold(X), y, perturbation="remove", resamples=0).rows[:1]
    expected = distance(fitted(learner, X, y), without(0, learner, X, y), "predictions", X)
    assert_certified(table["distance"], table["distance_error"], [expected])


@pytest.mark.thorough
@pytest.mark.parametrize(
    "learner",
    [
        *MODELS.values(),
        LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-13),
        PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-13),
    ],
)
def test_many_dense_columns_and_more_rows(learner):
    name = {LogisticRegression: "logistic", PoissonRegressor: "poisson"}.get(type(learner), "ridge")
    X, y = sample(name, n=1200, d=310)
    X = X.toarray() + np.random.default_rng(1).normal(0, 0.1, X.shape)
    found = remove_one(learner, X, y, [0, 3], norm="predictions", exact=True)
    whole = fitted(learner, X, y)
    expected = [distance(whole, without(row, learner, X, y), "predictions", X) for row in (0, 3)]
    assert_certified(found.distance, found.error, expected)


@pytest.mark.slow
@pytest.mark.parametrize("has_inverse", [True, False])
def test_many_sparse_rows(has_inverse, solved, stays_sparse, monkeypatch):
    if not has_inverse:
        monkeypatch.setattr(wide_solution, "MAX_INVERSE_SIZE", 100)
    X, y = sample("logistic", n=50_000, d=500, per_row=4)
    table = influence(
        LogisticRegression(C=2.0, tol=1e-8), X, y, perturbation="remove", rows=CHECKED, resamples=0
    ).rows
    tight = LogisticRegression(C=2.0, solver="newton-cg", tol=1e-14)
    whole = clone(tight).fit(X, y)
    expected = distance(whole, clone(tight).fit(X[1:], y[1:]), "predictions", X)
    assert_certified(table["distance"][:1], table["distance_error"][:1], [expected])
    assert solved.count(49_999) == (0 if has_inverse else 3)


@pytest.mark.thorough
def test_texts_behind_a_vectoriser():
    rng = np.random.default_rng(0)
    texts = np.array([" ".join(f"w{k}" for k in rng.integers(600, size=20)) for _ in range(40)])
    y = np.arange(40) % 2
    learner = make_pipeline(TfidfVectorizer(), MODELS["logistic"])
    found = remove_one(learner, texts, y, CHECKED, exact=True)
    whole = fitted(learner, texts, y)
    refits = [without(row, learner, texts, y) for row in CHECKED]
    expected = [distance(whole, refit, "predictions", texts) for refit in refits]
    assert_certified(found.distance, found.error, expected)


def with_incomes(X):
    incomes = np.random.default_rng(0).normal(5e4, 1e4, (X.shape[0], 1))
    return sparse.hstack([X, incomes]).tocsr()


@pytest.mark.thorough
def test_columns_in_very_different_units_are_left_to_a_solver_with_a_hessian():
    X, y = sample("logistic")
    X = with_incomes(X)
    learner = MODELS["logistic"]
    found = remove_one(learner, X, y, CHECKED, norm="predictions", exact=True)
    whole = fitted(learner, X, y)
    expected = [distance(whole, without(row, learner, X, y), "predictions", X) for row in CHECKED]
    assert_certified(found.distance, found.error, expected)


def test_such_columns_get_a_caution_where_no_hessian_can_be_held():
    X, y = sample("logistic", d=4000)
    options = {"perturbation": "remove", "rows": CHECKED, "resamples": 0, "exact": True}
    found = influence(MODELS["logistic"], with_incomes(X), y, **options)
    assert any("certified error" in caution for caution in found.cautions)


@pytest.mark.parametrize("name", MODELS)
def test_the_bound_on_a_fits_own_predictions_covers_a_rough_fit(name, monkeypatch):
    X, y = sample(name)
    exact = predictions(fitted(MODELS[name], X, y), X)
    minimise = conjugate.minimise

    def minimise_roughly(start):
        point, _ = minimise(start)
        point = conjugate.Point(point.design, point.v * (1 + 1e-5))
        return point, point.error(point.gradient_length)

    estimators = intake.estimators_for(MODELS[name], 50, [], data=y)
    adapter = intake.adapt(estimators, [(X, y)], exact=True)
    monkeypatch.setattr(conjugate, "minimise", minimise_roughly)
    monkeypatch.setattr(solve, "_MOST_CELLS_FOR_SECOND_SOLVER", 0)
    kind = "probabilities" if name == "logistic" else "scores"
    base = fit_sample(adapter, PredictionSpace(X, kind), X, y, 0)
    miss = np.sqrt(np.mean((base.fit.outputs(X, kind).ravel() - exact) ** 2))
    assert miss <= base.error < 10 * miss
    elsewhere = fit_sample(adapter, PredictionSpace(X.copy(), kind), X, y, 0)
    assert elsewhere.error > base.error


@pytest.mark.slow
@pytest.mark.parametrize(("n", "d"), [(400, 3000), (20_000, 800)])
def test_the_estimate_of_memory_covers_the_peak(n, d, stays_sparse):
    X, y = sample("ridge", n, d)
    learner = make_pipeline(StandardScaler(with_mean=False), Ridge())
    adapter = intake.adapt(intake.estimators_for(learner, n, [], data=y), [(X, y)], exact=True)
    tracemalloc.start()
    remove_one(learner, X, y, np.arange(200), exact=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * adapter.solver_values(n) < 5 * peak


def test_an_inverse_that_cannot_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda: 1e9)
    X, y = sample("ridge", n=11_000, d=20_000, per_row=2)
    with pytest.raises(InputError, match="GB of memory"):
        influence(Ridge(), X, y, perturbation="remove", resamples=0, exact=True)
    with pytest.raises(InputError, match="GB of memory"):
        remove_one(Ridge(), X, y, exact=True)
    with pytest.raises(InputError, match="GB of memory"):
        stabexp.measure(Ridge(), stabexp.Table(X, y), sizes=[10_000], exact=True)

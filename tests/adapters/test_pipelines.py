"""A pipeline that ends in a recognised model is measured at that model's exact solution."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import (
    ElasticNet,
    Lasso,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    RobustScaler,
    SplineTransformer,
    StandardScaler,
)

import stabexp
from stabexp.adapters.penalty_settings import logistic_at
from stabexp.learners.solvers import solve as solving

pytestmark = pytest.mark.filterwarnings("ignore::stabexp.StabilityWarning")

N = 90
ROWS = [0, 3, 17, 40]  # row 3 is the only one of its region
NUMBERS = ["age", "income"]


def table(n=N, missing=False, lone=True):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.normal(40, 10, n),
            "income": rng.lognormal(10, 0.5, n),
            "region": rng.choice(["north", "south", "west"], n, p=[0.5, 0.3, 0.2]).astype(object),
        }
    )
    u = (X["age"] - 40) / 10 + np.log(X["income"]) - 10 + (X["region"] == "south")
    u = u.to_numpy()
    if lone:
        X.loc[3, "region"] = "island"
    if missing:
        X.loc[rng.choice(n, n // 8, replace=False), "income"] = np.nan
    noisy = u + rng.standard_normal(n)
    return X, {
        "numbers": noisy,
        "labels": (rng.random(n) < expit(u)).astype(int),
        "classes": np.array(["low", "mid", "high"])[np.digitize(noisy, [-0.3, 0.9])],
        "counts": rng.poisson(np.exp(u / 2)),
    }


def columns(numeric, **encoder):
    encoder = {"handle_unknown": "ignore"} | encoder
    return ColumnTransformer(
        [("numbers", numeric, NUMBERS), ("text", OneHotEncoder(**encoder), ["region"])]
    )


def tight(pipeline):
    pipeline = clone(pipeline)
    model = pipeline[-1]
    if isinstance(model, LogisticRegression):
        model.set_params(solver="newton-cg", tol=1e-13, max_iter=1000)
    elif isinstance(model, PoissonRegressor):
        model.set_params(solver="newton-cholesky", tol=1e-13)
    elif isinstance(model, ElasticNet):
        model.set_params(tol=1e-14, max_iter=10**6)
    elif isinstance(model, Ridge):
        model.set_params(tol=1e-14)
    return pipeline


def predictions(pipeline, X, y, points, weights=None):
    keywords = {} if weights is None else {f"{pipeline.steps[-1][0]}__sample_weight": weights}
    fitted = tight(pipeline).fit(X, y, **keywords)
    if not hasattr(fitted, "predict_proba"):
        return fitted.predict(points)[:, None]
    probabilities = fitted.predict_proba(points)
    return probabilities[:, 1:] if probabilities.shape[1] == 2 else probabilities


def take(X, positions):
    return X.iloc[positions] if isinstance(X, pd.DataFrame) else X[positions]


def refit_distances(pipeline, X, y, samples, weights=None):
    """The distance to a tight refit on each list of positions."""
    whole = predictions(pipeline, X, y, X, weights)
    distances = []
    for kept in samples:
        kept_weights = None if weights is None else weights[kept]
        change = predictions(pipeline, take(X, kept), y[kept], X, kept_weights) - whole
        distances.append(np.sqrt(np.square(change).sum(axis=1).mean()))
    return np.array(distances)


def without(rows, n=N):
    return [np.delete(np.arange(n), row) for row in rows]


STEPS = {
    "robust scaler": columns(RobustScaler()),
    "splines": columns(SplineTransformer(n_knots=4)),
    "components": columns(make_pipeline(StandardScaler(), PCA(1))),
    "unnamed function": columns(FunctionTransformer(np.log)),
}
MODELS = {
    "logistic": (LogisticRegression(), "labels"),
    "multiclass": (LogisticRegression(), "classes"),
    "ridge": (Ridge(), "numbers"),
    "poisson": (PoissonRegressor(alpha=0.1), "counts"),
    "lasso": (Lasso(0.02), "numbers"),
    "elastic net": (ElasticNet(0.05), "numbers"),
    "kernel": (KernelRidge(kernel="rbf"), "numbers"),
}


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:.*[Ll]ine search")
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("steps", STEPS)
def test_removal_equals_tight_refits_of_the_whole_pipeline(steps, model):
    X, targets = table()
    estimator, target = MODELS[model]
    pipeline = make_pipeline(STEPS[steps], estimator)
    y = targets[target]
    result = stabexp.remove_one(pipeline, X, y, ROWS, exact=True)
    assert result.distance == pytest.approx(refit_distances(pipeline, X, y, without(ROWS)), 1e-5)
    assert (result.error <= 1e-4 * result.distance).all()


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:.*[Ll]ine search")
@pytest.mark.parametrize("model", MODELS)
def test_groups_weights_and_replacements_equal_refits(model):
    X, targets = table()
    estimator, target = MODELS[model]
    pipeline = make_pipeline(STEPS["splines"], estimator)
    y = targets[target]
    weights = np.random.default_rng(1).uniform(0.2, 3, N)
    groups = np.arange(N) % 4
    ranking = stabexp.influence(
        pipeline, X, y, groups=groups, sample_weight=weights, exact=True, resamples=3
    )
    kept = [np.flatnonzero(groups != group) for group in range(4)]
    expected = refit_distances(pipeline, X, y, kept, weights)
    assert ranking.rows["distance"].to_numpy() == pytest.approx(expected, 1e-5)
    assert ranking.info["failed_resamples"] == 0

    replaced = stabexp.replace_one(pipeline, X, y, [3], X.iloc[[8]], y[[8]], exact=True)
    positions = np.where(np.arange(N) == 3, 8, np.arange(N))
    assert replaced.distance == pytest.approx(refit_distances(pipeline, X, y, [positions]), 1e-5)


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:.*[Ll]ine search")
@pytest.mark.parametrize("class_count", [2, 3])
def test_words_that_only_one_fit_knows(class_count):
    rng = np.random.default_rng(0)
    y = np.arange(60) % class_count
    words = rng.zipf(1.3, (60, 12)) + 3 * y[:, None]
    texts = np.array([" ".join(f"w{word}" for word in row) for row in words], dtype=object)
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    result = stabexp.remove_one(pipeline, texts, y, ROWS, exact=True)
    expected = refit_distances(pipeline, texts, y, without(ROWS, 60))
    assert result.distance == pytest.approx(expected, 1e-5)
    assert any("a category or a word occurs in one row only" in note for note in result.notes)


def test_no_note_on_columns_if_all_fits_share_them():
    X, targets = table(lone=False)
    pipeline = make_pipeline(STEPS["splines"], LogisticRegression())
    result = stabexp.remove_one(pipeline, X, targets["labels"], ROWS, exact=True)
    assert not any("other columns" in note for note in result.notes)


def test_a_fit_that_refuses_a_lost_category_fails_and_ranks_first():
    X, targets = table()
    pipeline = make_pipeline(columns(RobustScaler(), handle_unknown="error"), LogisticRegression())
    result = stabexp.influence(
        pipeline, X, targets["labels"], perturbation="remove", rows=ROWS, resamples=0
    )
    assert result.rows["failed"].tolist() == [0, 1, 0, 0]
    assert result.rows["rank"][1] == 1
    assert any("handle_unknown" in caution for caution in result.info["cautions"])


@pytest.mark.thorough
def test_a_ranking_takes_the_exact_solution_unless_the_solver_is_cut_short():
    X, targets = table()

    def rank(model):
        pipeline = make_pipeline(STEPS["splines"], model)
        return stabexp.influence(
            pipeline, X, targets["labels"], perturbation="remove", rows=ROWS, resamples=0
        )

    converged = rank(LogisticRegression(tol=1e-3)).rows
    assert (converged["distance_error"] <= 1e-4 * converged["distance"]).all()
    cut_short = rank(LogisticRegression(max_iter=1))
    assert cut_short.rows["distance_error"].isna().all()
    assert any("has not converged" in caution for caution in cut_short.info["cautions"])


def test_a_neighbour_starts_from_the_whole_fit_matched_by_name(monkeypatch):
    X, targets = table()
    starts = []
    solve = solving.solve

    def recording(problem):
        solution = solve(problem)
        if problem.start is not None:
            starts.append((problem.start[:-1], solution.coef))
        return solution

    monkeypatch.setattr("stabexp.adapters.minimised.solve", recording)
    pipeline = make_pipeline(STEPS["robust scaler"], Ridge())
    stabexp.remove_one(pipeline, X, targets["numbers"], [3], exact=True, n_jobs=1)
    whole = clone(pipeline).fit(X, targets["numbers"])[-1].coef_
    ((start, _),) = starts
    assert start == pytest.approx(np.delete(whole, 2))  # the column of the island is gone


@pytest.mark.thorough
def test_the_noise_of_a_random_step_is_still_measured():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((80, 40))
    pipeline = make_pipeline(TruncatedSVD(3, n_iter=0, n_oversamples=1), LogisticRegression())
    result = stabexp.influence(
        pipeline, X, X[:, 0] > 0, perturbation="remove", resamples=0, exact=True
    )
    assert result.info["noise"]["reseeded"] > result.rows["distance"].median()
    assert result.rows["within_noise"].mean() > 0.9


def test_a_function_of_the_model_gets_the_fitted_pipeline():
    X, targets = table(lone=False)
    y = targets["numbers"]
    pipeline = make_pipeline(STEPS["splines"], Ridge())
    result = stabexp.remove_one(
        pipeline, X, y, ROWS, norm=lambda model: model.predict(X) / np.sqrt(N), exact=True
    )
    assert result.distance == pytest.approx(refit_distances(pipeline, X, y, without(ROWS)), 1e-6)


def test_coefficients_are_compared_in_the_units_of_the_table():
    X, targets = table()
    X = X[NUMBERS].to_numpy()
    y = targets["numbers"]
    pipeline = make_pipeline(MinMaxScaler(), Ridge())

    def parameters(kept):
        fitted = clone(pipeline).fit(X[kept], y[kept])
        return np.append(fitted[1].coef_ * fitted[0].scale_, fitted.predict([[0, 0]]))

    result = stabexp.remove_one(pipeline, X, y, ROWS)
    expected = [
        np.linalg.norm(parameters(kept) - parameters(slice(None))) for kept in without(ROWS)
    ]
    assert result.norm == "l2"
    assert result.distance == pytest.approx(expected, 1e-8)
    assert (result.error <= 1e-4 * result.distance).all()


def test_a_step_that_treats_one_value_differently_is_not_called_affine():
    X, targets = table(400)
    X = X[NUMBERS].to_numpy(copy=True)
    X[1, 0] = -1  # no probe meets this value
    pipeline = make_pipeline(SimpleImputer(missing_values=-1), Ridge())
    assert stabexp.remove_one(pipeline, X, targets["numbers"], [0]).norm == "predictions"


def unpenalised():
    strength = {"C": np.inf} if "C" in logistic_at(1, 1.0) else {"alpha": 0.0}
    return LogisticRegression(**strength, max_iter=1000)


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore:.*penalty")
@pytest.mark.parametrize("exact", [None, False])
@pytest.mark.parametrize("drop", [None, "first"])
@pytest.mark.parametrize("kind", ["text", "codes", "array", "missing"])
def test_standard_errors_behind_an_encoder_equal_those_of_statsmodels(kind, drop, exact):
    X, targets = table(300, missing=kind == "missing", lone=False)
    y = targets["labels"]
    design = X[NUMBERS].fillna(X["income"].median())
    design = design.assign(south=X["region"] == "south", west=X["region"] == "west").astype(float)
    reference = sm.GLM(y, sm.add_constant(design), sm.families.Binomial()).fit(cov_type="HC0")

    if kind in ("codes", "array"):
        X["region"] = X["region"].map({"north": 1, "south": 2, "west": 7})
    if kind == "array":
        X = X.to_numpy()
    numeric = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    steps = ColumnTransformer([("a", numeric, [0, 1]), ("b", OneHotEncoder(drop=drop), [2])])
    result = stabexp.influence(
        make_pipeline(steps, unpenalised()),
        X,
        y,
        perturbation="remove",
        rows=[0],
        resamples=0,
        exact=exact,
    )
    if exact is None:  # otherwise the estimates are wherever the solver stopped
        assert result.terms["estimate"].to_numpy() == pytest.approx(reference.params, 1e-6)
    assert result.terms["std_error"].to_numpy() == pytest.approx(reference.bse, 1e-6)
    assert not any("do not determine" in caution for caution in result.info["cautions"])


def test_least_squares_behind_an_encoder_has_clustered_errors():
    X, targets = table(300, lone=False)
    y = targets["numbers"]
    groups = np.arange(300) % 40
    design = X[NUMBERS].assign(south=X["region"] == "south", west=X["region"] == "west")
    clustering = {"groups": groups, "use_correction": False}
    reference = sm.OLS(y, sm.add_constant(design.astype(float))).fit(
        cov_type="cluster", cov_kwds=clustering
    )
    pipeline = make_pipeline(columns(StandardScaler()), LinearRegression())
    result = stabexp.influence(pipeline, X, y, groups=groups, rows=[0], resamples=0)
    assert result.terms["std_error"].to_numpy() == pytest.approx(reference.bse, 1e-6)


@pytest.mark.sweep
@pytest.mark.parametrize("step", [PCA(1), SelectKBest(k=1)])
def test_no_standard_errors_behind_a_step_that_chooses_the_columns(step):
    X, targets = table()
    pipeline = make_pipeline(StandardScaler(), step, LogisticRegression())
    result = stabexp.influence(pipeline, X[NUMBERS], targets["labels"], rows=[0], resamples=0)
    assert result.terms["std_error"].isna().all()
    assert any("estimates more than a fill value" in note for note in result.info["notes"])


@pytest.mark.thorough
def test_a_sign_flips_behind_an_encoder_as_a_refit_confirms():
    X, targets = table(lone=False)
    y = targets["numbers"]
    pipeline = make_pipeline(STEPS["robust scaler"], Ridge())
    flip = stabexp.flip_sign(pipeline, X, y, "region=west")
    kept = np.delete(np.arange(N), flip.rows)
    _, _, north, _, west = clone(pipeline).fit(X.iloc[kept], y[kept])[-1].coef_
    assert flip.after == pytest.approx(west - north)
    assert flip.before * flip.after < 0

"""The public functions behind imputers, scalers and encoders, against refits of the pipeline."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stabexp
from stabexp.adapters import intake, traced_pipeline
from stabexp.adapters.preprocessed import Preprocessed
from stabexp.adapters.traced_pipeline import TracedPipeline
from stabexp.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

N = 120
LONE = 3  # the only row of its region
INCOMPLETE = 5  # it lacks every value that can be filled


def table(n=N, regions=3):
    rng = np.random.default_rng(0)
    codes = rng.integers(regions, size=n)
    X = pd.DataFrame(
        {
            "age": rng.normal(40, 10, n),
            "rooms": rng.integers(1, 5, n).astype(float),
            "region": np.array([f"region {code}" for code in codes], dtype=object),
            "height": rng.normal(2, 1, n),
        }
    )
    u = ((X["age"] - 40) / 10 + X["rooms"] / 4 + codes % 2 - 1).to_numpy() + rng.logistic(size=n)
    for column in ["age", "rooms", "region"]:
        X.loc[[INCOMPLETE, *rng.choice(np.arange(6, n), n // 8)], column] = np.nan
    X.loc[LONE, "region"] = "town"
    return X, {"numbers": u, "labels": (u > 0).astype(int), "classes": np.digitize(u, [-1, 1])}


def behind_steps(model, strategy="median", indicator=False, sparse_threshold=0, **encoder):
    imputer = SimpleImputer(strategy=strategy, add_indicator=indicator)
    text = make_pipeline(
        SimpleImputer(strategy="most_frequent"),
        OneHotEncoder(**{"handle_unknown": "ignore"} | encoder),
    )
    parts = [
        ("numbers", make_pipeline(imputer, StandardScaler()), ["age", "rooms"]),
        ("text", text, ["region"]),
    ]
    steps = ColumnTransformer(parts, remainder="passthrough", sparse_threshold=sparse_threshold)
    return make_pipeline(steps, model)


def predictions(pipeline, X, y, kept, weights=None):
    """At all the rows, from a tight fit on those at the positions `kept`."""
    pipeline = clone(pipeline).set_params(columntransformer__sparse_threshold=0)
    name, model = pipeline.steps[-1]
    if isinstance(model, LogisticRegression):
        model.set_params(solver="newton-cholesky", tol=1e-13)
    if isinstance(model, Lasso):
        model.set_params(tol=1e-14, max_iter=10**5)
    weighting = {} if weights is None else {f"{name}__sample_weight": weights[kept]}
    pipeline.fit(X.iloc[kept], y[kept], **weighting)
    if not is_classifier(model):
        return pipeline.predict(X)[:, None]
    probabilities = pipeline.predict_proba(X)
    return probabilities[:, 1:] if probabilities.shape[1] == 2 else probabilities


def check_distances(distances, errors, pipeline, X, y, samples, weights=None):
    whole = predictions(pipeline, X, y, np.arange(len(y)), weights)
    changes = [predictions(pipeline, X, y, kept, weights) - whole for kept in samples]
    expected = np.sqrt(np.square(changes).sum(axis=2).mean(axis=1))
    assert (np.abs(np.asarray(distances) - expected) <= np.asarray(errors) + 1e-9).all()
    assert (np.asarray(errors) <= 1e-4 * expected + 1e-12).all()


def check_removals(pipeline, X, y, checked=(0, 1, LONE, INCOMPLETE), rows=None):
    ranking = stabexp.influence(
        pipeline, X, y, perturbation="remove", rows=rows, resamples=0, exact=True
    )
    found = ranking.rows.iloc[list(checked)]
    samples = [np.delete(np.arange(len(y)), row) for row in found["position"]]
    check_distances(found["distance"], found["distance_error"], pipeline, X, y, samples)


@pytest.fixture
def refits(monkeypatch):
    """A list that gains the size of the sample whenever a neighbour is really refitted."""
    sizes = []
    real_fit = Preprocessed.fit

    def counted_fit(self, X, y, seed, reseed=False):
        if self.nearby is not None:
            sizes.append(len(y))
        return real_fit(self, X, y, seed, reseed=reseed)

    monkeypatch.setattr(Preprocessed, "fit", counted_fit)
    return sizes


MODELS = {"numbers": Ridge(), "labels": LogisticRegression(), "classes": LogisticRegression()}
FAST = [
    ("numbers", {"strategy": "mean", "indicator": True, "sparse_threshold": 1}),
    ("labels", {"strategy": "mean", "drop": "first"}),
    ("labels", {"strategy": "most_frequent", "sparse_threshold": 1}),
    ("classes", {"strategy": "constant", "indicator": True, "sparse_threshold": 1}),
]


@pytest.mark.sweep
@pytest.mark.parametrize(("target", "settings"), FAST)
def test_removals_need_no_refit(target, settings, refits):
    X, targets = table()
    check_removals(behind_steps(MODELS[target], **settings), X, targets[target])
    assert not refits


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("model", "target", "settings"),
    [
        (Ridge(), "numbers", {"min_frequency": 2}),
        (LogisticRegression(), "labels", {"max_categories": 3}),
        (LogisticRegression(), "classes", {"strategy": "mean"}),
        (LogisticRegression(fit_intercept=False), "classes", {}),
        (LogisticRegression(class_weight="balanced"), "labels", {}),
        (Lasso(0.02), "numbers", {"drop": "first"}),
    ],
)
def test_what_the_fast_path_lacks_is_refitted(model, target, settings, refits):
    X, targets = table()
    check_removals(behind_steps(model, **settings), X, targets[target], [0, 1], [0, LONE])
    assert refits


def test_a_sample_too_large_to_make_dense_is_refitted(monkeypatch, refits):
    monkeypatch.setattr(traced_pipeline, "_MOST_CELLS", 100)
    X, targets = table()
    check_removals(behind_steps(Ridge()), X, targets["numbers"], [0], [LONE])
    assert refits


@pytest.mark.thorough
def test_the_command_on_a_file_with_text_and_missing_cells(tmp_path, refits):
    X, targets = table()
    X.assign(y=targets["labels"]).to_csv(tmp_path / "rows.csv", index=False)
    pipeline = behind_steps(LogisticRegression(), "mean")
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(pipeline))
    (tmp_path / "model.py").write_text(
        "import pathlib, pickle\n"
        "model = pickle.loads(pathlib.Path(__file__).with_suffix('.pickle').read_bytes())\n"
    )
    options = "--target y --prepare none --perturbation remove --resamples 0 --jobs 1 --figures"
    paths = ["--learner", f"{tmp_path / 'model.py'}:model", "--out", str(tmp_path / "out")]
    assert not main(["influence", str(tmp_path / "rows.csv"), *paths, *options.split()])
    assert not refits

    found = stabexp.load(tmp_path / "out").rows.iloc[[0, LONE, INCOMPLETE]]
    samples = [np.delete(np.arange(N), row) for row in found["position"]]
    y = targets["labels"]
    check_distances(found["distance"], found["distance_error"], pipeline, X, y, samples)


def test_standard_errors_with_a_column_passed_through_equal_those_of_statsmodels():
    X, targets = table()
    X.loc[LONE, "region"] = "region 0"
    y = targets["labels"]
    pipeline = behind_steps(LogisticRegression(C=1e12, max_iter=1000), drop="first")
    terms = stabexp.influence(pipeline, X, y, rows=[0], draws=1, resamples=0, exact=True).terms

    filled = X.fillna(X.median(numeric_only=True)).fillna({"region": X["region"].mode()[0]})
    design = sm.add_constant(pd.get_dummies(filled, drop_first=True, dtype=float))
    expected = sm.GLM(y, design, sm.families.Binomial()).fit(cov_type="HC0").bse
    numbers = ["age", "rooms", "height"]
    found = terms.set_index("term")["std_error"]
    assert found[numbers].to_numpy() == pytest.approx(expected[numbers].to_numpy(), 1e-6)


def test_a_lost_category_without_a_penalty():
    X, targets = table()
    pipeline = behind_steps(LinearRegression(), "mean", drop="first")
    check_removals(pipeline, X, targets["numbers"])


def test_a_lost_category_that_the_encoder_refuses_is_a_failed_fit():
    X, targets = table()
    pipeline = behind_steps(Ridge(), handle_unknown="error")
    ranking = stabexp.influence(pipeline, X, targets["numbers"], perturbation="remove", resamples=0)
    assert np.flatnonzero(ranking.rows["failed"]).tolist() == [LONE]


@pytest.mark.thorough
@pytest.mark.parametrize("target", MODELS)
def test_weighted_groups_and_replacements(target):
    X, targets = table()
    y = targets[target]
    pipeline = behind_steps(MODELS[target], indicator=True)
    weights = np.random.default_rng(1).uniform(0.2, 3, N) * (np.arange(N) % 7 > 0)
    groups = np.arange(N) // 2
    ranking = stabexp.influence(
        pipeline, X, y, groups=groups, sample_weight=weights, resamples=0, exact=True
    )
    found = ranking.rows[:3]
    samples = [np.flatnonzero(groups != group) for group in range(3)]
    check_distances(found["distance"], found["distance_error"], pipeline, X, y, samples, weights)

    at = np.r_[LONE, 0, INCOMPLETE, 10:50]
    picks = np.r_[0, INCOMPLETE, LONE, 50:90]
    found = stabexp.replace_one(pipeline, X, y, at, X.iloc[picks], y[picks], exact=True)
    samples = [np.where(np.arange(N) == at[j], picks[j], np.arange(N)) for j in range(3)]
    check_distances(found.distance[:3], found.error[:3], pipeline, X, y, samples)


@pytest.mark.thorough
def test_multiclass_neighbours_whose_fills_jump(refits):
    X, targets = table()
    alternates = np.arange(N) % 2
    X["rooms"] = np.where(np.arange(N) < 80, 9.0 * alternates, np.nan)
    X["region"] = pd.Series(np.where(alternates, "north", "south"), dtype=object)[:100]
    check_removals(behind_steps(LogisticRegression()), X, targets["classes"], [0, 1, 90, 91, 110])
    assert len(refits) < N / 10


@pytest.mark.thorough
@pytest.mark.parametrize("target", ["numbers", pytest.param("labels", marks=pytest.mark.slow)])
def test_more_than_300_sparse_columns(target, refits):
    X, targets = table(500, regions=600)
    assert X["region"].nunique() > 300
    pipeline = behind_steps(MODELS[target], "mean", sparse_threshold=1)
    check_removals(pipeline, X, targets[target], [0, LONE, INCOMPLETE], range(40))
    assert not refits


@pytest.mark.slow
@pytest.mark.parametrize("target", ["labels", "classes"])
def test_the_bootstrap_and_a_study_equal_those_of_real_refits(target, monkeypatch):
    X, targets = table()
    y = targets[target]
    pipeline = behind_steps(MODELS[target])

    def results():
        ranking = stabexp.influence(pipeline, X, y, rows=2, draws=2, resamples=4, exact=True)
        study = stabexp.measure(
            pipeline, stabexp.Table(X, y), sizes=[60], trials=3, norm="predictions", exact=True
        )
        return [
            ranking.rows["distance"],
            ranking.predictions,
            ranking.terms,
            study.pairs["distance"],
        ]

    fast = results()
    monkeypatch.setattr(TracedPipeline, "suits_pipeline", lambda *_: False)
    for ours, refitted in zip(fast, results(), strict=True):
        frames = pd.DataFrame(ours), pd.DataFrame(refitted)
        pd.testing.assert_frame_equal(*frames, rtol=1e-4, atol=1e-8)


@pytest.mark.slow
def test_the_memory_estimate_covers_the_dense_copies_of_sparse_columns():
    X, targets = table(8000, regions=320)
    y = targets["labels"]
    pipeline = behind_steps(LogisticRegression(), sparse_threshold=1)
    learner = intake.adapt(intake.Estimators(pipeline), [(X, y)], exact=True)
    tracemalloc.start()
    try:
        stabexp.remove_one(pipeline, X, y, range(10), exact=True, n_jobs=1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak <= 8 * learner.solver_values(len(y)) <= 4 * peak

"""The fast path behind imputers, scalers and one-hot encoders, against refits by scikit-learn."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stabexp
from stabexp.adapters import intake
from stabexp.adapters.edited_variable import EditedValues
from stabexp.adapters.preprocessed import Preprocessed
from stabexp.adapters.traced_pipeline import TracedPipeline
from stabexp.data import rows
from stabexp.data.changes import Removals, Replacements

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

N = 80
NUMBERS = ["age", "income", "rooms"]
TEXT = ["region", "owner"]
LONE = 3  # the only row of its region


def table(n=N, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.normal(40, 10, n),
            "income": rng.lognormal(10, 1, n),
            "rooms": rng.integers(1, 5, n).astype(float),
            "region": rng.choice(["north", "south", "west"], n, p=[0.5, 0.3, 0.2]).astype(object),
            "owner": np.array(["no", "yes"], dtype=object)[np.arange(n) % 2],
            "height": rng.normal(2, 1, n),
        }
    )
    u = (X["age"] - 40) / 10 + np.log(X["income"]) - 10 + (X["region"] == "south") + X["rooms"] / 4
    u = u.to_numpy() - 1
    for column in ["age", "income", "rooms", "region"]:
        X.loc[rng.choice(np.arange(4, n), n // 6, replace=False), column] = np.nan
    X.loc[10:17, "owner"] = np.nan  # which leaves a tie between its two values
    X.loc[LONE, "region"] = "town"
    targets = {
        Ridge: u + rng.standard_normal(n),
        LogisticRegression: (rng.random(n) < expit(u)).astype(int),
        PoissonRegressor: rng.poisson(np.exp(u / 2)),
    }
    return X, targets


POINTS = table(40, seed=1)[0]


def columns(
    strategy="mean", category="most_frequent", scaler=None, remainder="passthrough", **encoder
):
    numeric = make_pipeline(SimpleImputer(strategy=strategy), scaler or StandardScaler())
    text = make_pipeline(
        SimpleImputer(strategy=category), OneHotEncoder(**{"handle_unknown": "ignore"} | encoder)
    )
    return ColumnTransformer([("n", numeric, NUMBERS), ("t", text, TEXT)], remainder=remainder)


def refit_scores(pipeline, X, y, points, weights=None):
    steps = clone(pipeline[:-1])
    model = clone(pipeline[-1])
    if not isinstance(model, Ridge):
        model.set_params(tol=1e-13, max_iter=1000)
        if model.solver != "liblinear":
            model.set_params(solver="newton-cholesky")
    with warnings.catch_warnings(action="ignore"):
        model.fit(rows.dense(steps.fit_transform(X)), y, sample_weight=weights)
    return rows.dense(steps.transform(points)) @ model.coef_.ravel() + model.intercept_


def adapted(pipeline, X, y, weights=None):
    return intake.adapt(intake.Estimators(pipeline), [(X, y)], exact=True, weights=weights)


def check_batch(pipeline, X, y, changes, points=POINTS, weights=None, slack=1e-9):
    """Each solved neighbour's scores must lie within its certificate. Returns which are solved."""
    learner = adapted(pipeline, X, y, weights)
    fit = learner.fit(X, y, 0)
    batch = learner.neighbours(fit, X, y, changes)
    design = np.column_stack([rows.dense(fit.columns(points)), np.ones(len(points))])
    reach = np.linalg.norm(design @ batch.fits.axes, axis=1)
    whole = design @ fit.parameters[0, 0]
    for j in np.flatnonzero(batch.solved):
        kept_weights = None if weights is None else weights[changes.source_rows(len(y), j)]
        expected = refit_scores(pipeline, *changes.apply(X, y, j), points, kept_weights)
        miss = np.abs(design @ batch.fits.parameters[j, 0] - expected)
        assert (miss <= batch.fits.errors[j] * reach + slack).all()
        assert np.linalg.norm(miss) <= 1e-4 * np.linalg.norm(expected - whole) + slack
    return batch.solved


def removals(positions):
    return Removals(np.reshape(positions, (len(positions), -1)))


@pytest.mark.sweep
@pytest.mark.parametrize("model", [Ridge(), LogisticRegression(), PoissonRegressor(alpha=0.1)])
@pytest.mark.parametrize("strategy", ["mean", "median", "most_frequent", "constant"])
def test_each_neighbour_has_its_own_fills_and_scales(strategy, model):
    X, targets = table()
    pipeline = make_pipeline(columns(strategy), model)
    lacks_age = np.flatnonzero(X["age"].isna())[0]
    changes = removals([0, 1, LONE, lacks_age, 12])
    assert check_batch(pipeline, X, targets[type(model)], changes).all()


def by_type():
    numeric = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    return ColumnTransformer(
        [
            ("n", numeric, make_column_selector(dtype_include="number")),
            ("t", OneHotEncoder(handle_unknown="ignore"), make_column_selector("region|owner")),
        ],
        sparse_threshold=1.0,
    )


def by_position():
    inner = ColumnTransformer(
        [("a", SimpleImputer(strategy="median"), [True, False, False]), ("b", "drop", [1])],
        remainder=make_pipeline(SimpleImputer(), "passthrough", StandardScaler(with_mean=False)),
    )
    twice = make_pipeline(SimpleImputer(), StandardScaler())
    return ColumnTransformer(
        [
            ("inner", inner, slice(0, 3)),
            ("none", StandardScaler(), []),
            ("twice", twice, [0]),
            ("last", "passthrough", [-1]),
        ]
    )


def imputed_last():
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = ColumnTransformer([("t", encoder, TEXT)], remainder="passthrough")
    return make_pipeline(steps, SimpleImputer(), StandardScaler())


LAYOUTS = {
    "selectors, indicators and NaN as a category": by_type(),
    "positions, masks and nesting": by_position(),
    "an imputer after the encoder": imputed_last(),
    "a second scaler": make_pipeline(columns("median", sparse_output=False), StandardScaler()),
    "a constant category": columns(category="constant", remainder="drop"),
    "the first level dropped": columns(drop="first"),
    "binary levels dropped": columns(drop="if_binary", handle_unknown="error"),
    "stated levels": columns(categories=[["far", "north", "south", "town", "west"], ["no", "yes"]]),
    "centred only": columns(scaler=StandardScaler(with_std=False), remainder=StandardScaler()),
    "pandas output": columns(sparse_output=False).set_output(transform="pandas"),
}


@pytest.mark.sweep
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    X, targets = table()
    pipeline = make_pipeline(LAYOUTS[layout], LogisticRegression())
    assert check_batch(pipeline, X, targets[LogisticRegression], removals([0, 1, 11])).all()


@pytest.mark.sweep
@pytest.mark.parametrize(
    "model",
    [
        Ridge(fit_intercept=False),
        LogisticRegression(fit_intercept=False),
        LogisticRegression(solver="liblinear", intercept_scaling=0.5),
        LogisticRegression(class_weight={0: 1, 1: 3}),
    ],
)
def test_a_moved_centre_counts_if_the_intercept_is_not_free(model):
    X, targets = table()
    y = targets[type(model)]
    changes = Replacements(np.array([[0], [1], [2]]), X, y, np.array([[12], [20], [21]]))
    pipeline = make_pipeline(columns(), model)
    slack = 1e-6 if model.solver == "liblinear" else 1e-9
    assert check_batch(pipeline, X, y, changes, slack=slack).all()
    assert check_batch(pipeline, X, y, removals([0, LONE]), slack=slack).all()


@pytest.mark.parametrize("strategy", ["mean", "median", "most_frequent"])
def test_an_array_with_another_mark_for_missing_values(strategy):
    frame, targets = table()
    X = frame[NUMBERS].fillna(-1).to_numpy()
    X = np.column_stack([X, X[:, 0], np.full(N, 5.0)])  # a repeated column, and a constant one
    imputer = SimpleImputer(missing_values=-1, strategy=strategy, add_indicator=True)
    pipeline = make_pipeline(imputer, StandardScaler(), LogisticRegression())
    assert check_batch(pipeline, X, targets[LogisticRegression], removals([0, 1, 2]), X).all()


@pytest.mark.sweep
@pytest.mark.parametrize("model", [Ridge(), LogisticRegression(), PoissonRegressor(alpha=0.1)])
@pytest.mark.parametrize("size", [3, 12])
def test_groups_and_weights(model, size):
    X, targets = table(300)
    y = targets[type(model)]
    weights = np.random.default_rng(0).uniform(0.2, 3, 300) * (np.arange(300) % 7 > 0)
    pipeline = make_pipeline(columns("median"), model)
    at = np.arange(2 * size).reshape(2, size)
    assert check_batch(pipeline, X, y, Removals(at), weights=weights).all()
    assert check_batch(pipeline, X, y, Replacements(at, X, y, at + 100), weights=weights).all()


def test_new_rows_with_new_categories_and_missing_values():
    X, targets = table()
    y = targets[LogisticRegression]
    new = rows.take(X, np.array([20, 20, 20, 20, 20, LONE]))
    new.loc[0, [*NUMBERS, *TEXT]] = np.nan
    new.loc[1, "region"] = "abroad"
    new.loc[2, "height"] = np.nan  # which nothing fills
    new.loc[3, "age"] = np.inf
    changes = Replacements(np.array([[0], [0], [0], [0], [LONE], [LONE]]), new, np.ones(6, int))
    solved = check_batch(make_pipeline(columns(), LogisticRegression()), X, y, changes)
    assert solved.tolist() == [True, False, False, False, True, True]


def test_a_first_missing_value_is_declined_only_if_it_adds_an_indicator():
    X, targets = table()
    y = targets[Ridge]
    points = POINTS.assign(height=np.nan)  # only a neighbour's own fill is right for these
    new = rows.take(X, np.array([0, 1])).assign(height=[np.nan, 7.0])
    changes = Replacements(np.array([[5], [5]]), new, y[:2])
    plain = make_pipeline(columns(remainder=SimpleImputer()), Ridge())
    assert check_batch(plain, X, y, changes, points).all()
    solved = check_batch(make_pipeline(by_type(), Ridge()), X, y, changes, points)
    assert solved.tolist() == [False, True]


def test_the_last_missing_value_takes_its_indicator_along():
    X, targets = table()
    X.loc[0, "height"] = np.nan
    steps = columns(remainder=SimpleImputer(add_indicator=True))
    pipeline = make_pipeline(steps, Ridge())
    assert check_batch(pipeline, X, targets[Ridge], removals([0]), X).all()


def test_the_last_value_of_a_column_is_left_to_a_refit():
    X, targets = table()
    X.loc[1:, "height"] = np.nan
    pipeline = make_pipeline(columns(remainder=SimpleImputer()), Ridge())
    assert check_batch(pipeline, X, targets[Ridge], removals([0, 1])).tolist() == [False, True]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("steps", "levels", "is_solved"),
    [
        (columns(drop="first"), ["north", "south", "west", "town"], True),
        (columns(drop="first"), ["north", "south", "west", "capital"], False),
        (columns(drop="if_binary"), ["north", "south", "south", "town"], False),
        (columns(drop="if_binary"), ["north", "north", "north", "town"], False),
        (columns(handle_unknown="error"), ["north", "south", "west", "town"], False),
        (LAYOUTS["a second scaler"], ["north", "south", "west", "town"], False),
    ],
)
def test_a_vanishing_category(steps, levels, is_solved):
    X, targets = table()
    X["region"] = X["region"].map(
        dict(zip(["north", "south", "west", "town"], levels, strict=True))
    )
    solved = check_batch(make_pipeline(steps, Ridge()), X, targets[Ridge], removals([0, LONE]), X)
    assert solved.tolist() == [True, is_solved]


@pytest.mark.sweep
@pytest.mark.parametrize("model", [Ridge(), LogisticRegression()])
def test_a_median_that_jumps_for_half_of_the_rows(model):
    X, targets = table(200)
    X["rooms"] = np.where(np.arange(200) < 140, 9.0 * (np.arange(200) % 2), np.nan)
    pipeline = make_pipeline(columns("median"), model)
    y = targets[type(model)]
    result = stabexp.remove_one(pipeline, X, y, exact=True, norm="predictions", points=POINTS)
    link = expit if isinstance(model, LogisticRegression) else np.asarray
    whole = link(refit_scores(pipeline, X, y, POINTS))
    for row in [0, 1, 150]:
        refit = link(refit_scores(pipeline, X.drop(row), np.delete(y, row), POINTS))
        miss = abs(result.distance[row] - np.sqrt(np.mean((refit - whole) ** 2)))
        assert miss <= result.error[row] + 1e-12
    assert (result.error <= 1e-4 * result.distance).all()


@pytest.mark.thorough
@pytest.mark.parametrize("model", [Ridge(), LogisticRegression(), PoissonRegressor(alpha=0.1)])
def test_a_ranking_equals_that_of_real_refits_and_needs_none(model, monkeypatch):
    X, targets = table()
    pipeline = make_pipeline(columns(), model)
    settings = {"perturbation": "remove", "resamples": 0, "exact": True}
    sizes = []
    real_fit = Preprocessed.fit

    def counted_fit(self, X, y, seed, reseed=False):
        sizes.append(len(y))
        return real_fit(self, X, y, seed, reseed=reseed)

    monkeypatch.setattr(Preprocessed, "fit", counted_fit)
    fast = stabexp.influence(pipeline, X, targets[type(model)], **settings)
    assert set(sizes) == {N}
    assert any("other columns" in note for note in fast.info["notes"])

    monkeypatch.setattr(TracedPipeline, "suits_pipeline", lambda *_: False)
    slow = stabexp.influence(pipeline, X, targets[type(model)], rows=range(8), **settings)
    for column in ["distance", "held_out_loss"]:
        assert fast.rows[column][:8].to_numpy() == pytest.approx(slow.rows[column], 1e-4)
    expected = slow.coefficients["change"].to_numpy()
    changes = fast.coefficients["change"].to_numpy()[: len(expected)]
    assert changes == pytest.approx(expected, rel=1e-3, abs=1e-6)


class OwnScaler(StandardScaler):
    pass


@pytest.mark.parametrize(
    "steps",
    [
        columns(min_frequency=5),
        columns(scaler=OwnScaler()),
        columns(strategy=np.max),
        columns().set_params(transformer_weights={"n": 2.0}),
        ColumnTransformer([("n", SimpleImputer(), lambda X: [X[NUMBERS].var().idxmax()])]),
        ColumnTransformer([("n", make_pipeline(StandardScaler(), SimpleImputer()), NUMBERS)]),
        ColumnTransformer([("n", make_pipeline(SimpleImputer(), OneHotEncoder()), ["rooms"])]),
    ],
)
def test_what_is_not_modelled_gets_real_refits(steps):
    X, targets = table()
    assert type(adapted(make_pipeline(steps, Ridge()), X, targets[Ridge])) is Preprocessed


def doubled(transform):
    return lambda self, X, copy=None: 2 * transform(self, X)


def refitted(fit, attribute):
    def changed_fit(self, *arguments):
        fit(self, *arguments)
        if getattr(self, attribute).dtype == float:
            setattr(self, attribute, getattr(self, attribute) * 1.001)
        return self

    return changed_fit


@pytest.mark.parametrize(
    ("kind", "name", "method"),
    [
        (StandardScaler, "transform", doubled(StandardScaler.transform)),
        (StandardScaler, "fit", refitted(StandardScaler.fit, "scale_")),
        (StandardScaler, "fit", refitted(StandardScaler.fit, "mean_")),
        (SimpleImputer, "fit", refitted(SimpleImputer.fit, "statistics_")),
    ],
)
def test_a_version_that_computes_something_else_gets_real_refits(kind, name, method, monkeypatch):
    monkeypatch.setattr(kind, name, method)
    X, targets = table()
    y = targets[Ridge]
    learner = adapted(make_pipeline(columns(), Ridge()), X, y)
    assert learner.neighbours(learner.fit(X, y, 0), X, y, removals([0])) is None


def test_a_column_that_varies_by_rounding_alone_gets_real_refits():
    X, targets = table()
    y = targets[Ridge]
    X["age"] = 1e9 + 1e-3 * (np.arange(N) == 0)
    learner = adapted(make_pipeline(columns(), Ridge()), X, y)
    assert learner.neighbours(learner.fit(X, y, 0), X, y, removals([0])) is None


def test_new_rows_that_change_which_columns_are_chosen_get_real_refits():
    X, targets = table()
    y = targets[Ridge]
    X["floor"] = np.arange(N) % 5
    steps = ColumnTransformer([("n", SimpleImputer(), make_column_selector(dtype_include=float))])
    learner = adapted(make_pipeline(steps, Ridge()), X, y)
    changes = Replacements(np.array([[0]]), X.iloc[[1]].assign(floor=0.5), y[:1])
    assert learner.neighbours(learner.fit(X, y, 0), X, y, changes) is None


@pytest.mark.parametrize("dtype", ["category", object])
def test_none_and_nan_are_told_apart_as_scikit_learn_does(dtype):
    X, targets = table()
    X["region"] = X["region"].astype(object)
    X.loc[30:35, "region"] = None
    X["region"] = X["region"].astype(dtype)
    X["rooms"] = X["rooms"].astype("Int64")
    for steps in [by_type(), columns(category="constant")]:
        pipeline = make_pipeline(steps, Ridge())
        assert check_batch(pipeline, X, targets[Ridge], removals([0, 30]), X).all()


@pytest.mark.parametrize("replaces", [False, True])
@pytest.mark.parametrize(("n", "k"), [(3, 1), (6, 4), (40, 1), (41, 2), (60, 7)])
def test_statistics_after_edits_equal_those_computed_afresh(n, k, replaces):
    rng = np.random.default_rng(n)

    def draw(shape):
        return np.where(rng.random(shape) < 0.2, np.nan, rng.integers(n // 2 + 2, size=shape))

    values = np.append(draw(n - 1), 1.0)
    at = np.array([rng.choice(n, k, replace=False) for _ in range(200)])
    entering = draw((200, k if replaces else 0)) - 1
    edited = EditedValues(values, at, entering)
    found = np.column_stack([edited.mean(np.nanmean(values)), edited.median(), edited.mode()])
    for j in np.flatnonzero(edited.observed_count):
        after = pd.Series(np.append(np.delete(values, at[j]), entering[j]))
        assert found[j] == pytest.approx([after.mean(), after.median(), after.mode().min()])

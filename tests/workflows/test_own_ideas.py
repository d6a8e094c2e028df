"""Users' own quantities, norms, points and learners must not lead to a plausible wrong number."""

import functools
import sys
import types

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.pipeline import make_pipeline

import stabexp
from stabexp import Claim, Quantity, RERMRegressor, Table
from stabexp.execution.fingerprint import digest
from stabexp.report import findings

pytestmark = pytest.mark.filterwarnings("ignore::stabexp.StabilityWarning")
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(40, 2)), columns=["a", "b"])
y = X["a"] + X["b"]
FEW = {"sizes": [20], "trials": 4, "pilot": 3}


def scaled(pair, scale):
    return scale * pair.distance


def wrapped_partial(scale, _):
    return functools.update_wrapper(functools.partial(scaled, scale=scale), scaled)


def with_attribute(scale, _):
    def function(pair):
        return function.scale

    function.scale = scale
    return function


def from_module(scale, monkeypatch):
    cfg = types.ModuleType("cfg")
    cfg.__file__, cfg.SCALE = "cfg.py", scale
    monkeypatch.setitem(sys.modules, "cfg", cfg)
    return lambda pair: cfg.SCALE


@pytest.mark.parametrize("make", [wrapped_partial, with_attribute, from_module])
def test_saved_work_is_not_reused_by_a_function_with_other_values(make, monkeypatch):
    one, again, two = (digest(make(scale, monkeypatch)) for scale in (1, 1, 2))
    assert one == again != two


@pytest.mark.thorough
def test_a_learner_that_tunes_itself_on_a_table_gets_a_caution():
    def warned(learner, data):
        return any("tunes itself" in c for c in stabexp.measure(learner, data, **FEW).cautions)

    assert warned(RidgeCV(cv=2), Table(X, y))
    assert not warned(RidgeCV(cv=2), stabexp.SyntheticRegression(2))
    assert not warned(LinearRegression(), Table(X, y))


def test_a_series_is_compared_by_its_labels():
    def ranked(model):
        return pd.Series(model.coef_, X.columns).sort_values()

    noisy = y + np.random.default_rng(1).normal(size=40) * 3
    by_label, plain = (
        stabexp.remove_one(LinearRegression(), X, noisy, norm=norm).distance
        for norm in (ranked, lambda model: model.coef_)
    )
    np.testing.assert_allclose(by_label, plain)

    def chosen(model):
        return pd.Series(model[-1].coef_, model[0].get_feature_names_out())

    learner = make_pipeline(SelectKBest(f_regression, k=1), LinearRegression())
    found = stabexp.remove_one(learner, X, y, norm=chosen).distance
    kept = [learner.fit(X.drop(i), y.drop(i))[0].get_support()[0] for i in range(40)]
    switched = np.array(kept) != learner.fit(X, y)[0].get_support()[0]
    assert switched.any()
    np.testing.assert_array_equal(np.isnan(found), switched)


def check(quantity, bound, kind="sure"):
    claim = Claim("c", Quantity("q", quantity), bound, kind=kind)
    study = stabexp.measure(RERMRegressor(), sizes=[40], trials=30, pilot=3, claims=[claim])
    return study.checks.query("statement == 'c'").iloc[0], study


def test_values_that_are_all_zero_do_not_refute_a_slightly_negative_mean():
    row, _ = check(lambda pair: 0.0, lambda c: -1 / c.n, "mean")
    assert row["verdict"] != "violated"
    assert row["inconclusive"]


@pytest.mark.parametrize("kind", ["sure", "mean"])
def test_an_infinite_value_violates_a_bound(kind):
    row, _ = check(lambda pair: np.inf if pair.rows[0] < 10 else 0.5, lambda c: 1, kind)
    assert row["verdict"] == "violated"


def test_a_check_on_only_some_of_the_pairs_is_inconclusive():
    row, study = check(lambda pair: np.nan if pair.rows[0] < 10 else 0.5, lambda c: 1)
    assert (row["verdict"], row["inconclusive"]) == ("consistent", True)
    assert "some pairs gave no number" in row["reason"]
    assert "some pairs gave no number" in " ".join(findings.of_study(study))


def test_a_claim_may_name_a_quantity_that_is_made_after_it():
    claims = [Claim("c", "made_later", lambda c: 2)]
    mine = Quantity("made_later", lambda pair: 1)
    study = stabexp.measure(RERMRegressor(), claims=claims, quantities=[mine], **FEW)
    assert study.checks.query("statement == 'c'")["measured"].item() == 1


@pytest.mark.parametrize(
    ("one", "other", "caution"),
    [
        ({"data": Table(X, y)}, {"data": Table(X, y).standardized()}, "scaled differently"),
        (
            {"loss": lambda y, u: abs(y - u)},
            {"loss": lambda y, u: (y - u) ** 4},
            "different losses",
        ),
        ({"norm": lambda m: m.coef_}, {"norm": lambda m: 100 * m.coef_}, "different norms"),
    ],
)
def test_combined_studies_in_different_units_get_a_caution(one, other, caution):
    a, b, c = (stabexp.measure(RERMRegressor(), **FEW, **each) for each in (one, other, one))
    assert caution in " ".join(stabexp.combine({"a": a, "b": b}).cautions)
    assert caution not in " ".join(stabexp.combine({"a": a, "c": c}).cautions)


def test_two_quantities_of_one_name_are_not_combined():
    mine = {label: [Quantity("q", lambda pair: 1, label=label)] for label in "ab"}
    studies = {k: stabexp.measure(RERMRegressor(), quantities=q, **FEW) for k, q in mine.items()}
    with pytest.raises(stabexp.InputError, match="Rename one"):
        stabexp.combine(studies)


class GroupMeans(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.means_ = pd.Series(y).groupby(X["g"].cat.codes.to_numpy()).mean().to_numpy()
        return self

    def predict(self, X):
        return self.means_[X["g"].cat.codes]


@pytest.mark.parametrize("column", [pd.Categorical(["c"]), pd.Categorical(["c"], [*"cba"]), ["c"]])
def test_points_get_the_categories_of_the_table(column):
    groups, targets = pd.DataFrame({"g": pd.Categorical([*"abc"] * 3)}), np.arange(9.0)
    found = stabexp.remove_one(
        GroupMeans(), groups, targets, [0, 1, 2], points=pd.DataFrame({"g": column})
    )
    np.testing.assert_allclose(found.distance, [0, 0, 1.5])


def test_replacements_stay_few_where_each_is_a_plain_refit():
    def draws(scales):
        found = stabexp.influence(LinearRegression(), X * scales, y, rows=[0], resamples=0)
        return found.info["settings"]["draws"]

    assert draws([1e15, 1e-3]) == 5 < draws([1, 1])


def test_many_learners_keep_the_units_of_the_target_at_the_largest_size():
    learners = {f"λ = {lam}": RERMRegressor(lam=lam) for lam in (1, 2, 3, 4)}
    study = stabexp.measure(
        learners,
        lambda n: Table(X, y * n).standardized(),
        quantities=["prediction_change"],
        **FEW | {"sizes": [10, 20]},
    )
    unit = study.info["learners"]["λ = 1"]["target_unit"]
    assert unit == pytest.approx(20 * abs(y - y.mean()).max())
    assert "in the target’s own units" in " ".join(findings.of_study(study))


def test_the_search_says_that_rows_are_paired_by_position():
    witness = stabexp.worst_case(LinearRegression(), Table(X, y[::-1]), 10, budget=3)
    assert "paired by position" in " ".join(witness.notes)


class Noisy:
    def __init__(self):
        self.rng = 3

    def fit(self, X, y):
        self.level = np.mean(y) + np.random.default_rng(self.rng).normal()

    def predict(self, X):
        return np.full(len(X), self.level)


def test_a_seed_named_rng_is_changed_for_the_noise():
    found = stabexp.influence(Noisy(), X, y, rows=[0], resamples=0)
    assert found.rows["reseed_noise"].iloc[0] > 0.1


def test_without_held_out_rows_the_tradeoff_says_what_it_shows():
    learners = {f"λ = {lam}": RERMRegressor(lam=lam) for lam in (1, 2)}
    study = stabexp.measure(learners, Table(X, y), **FEW | {"sizes": [2000]})
    figure = stabexp.plot(study, "tradeoff", x="lam")
    texts = [t.get_text() for t in figure.figure.findobj(lambda each: hasattr(each, "get_text"))]
    assert "counts drawn rows" in " ".join(" ".join(texts).split())
    assert "held-out risk  " not in repr(study)

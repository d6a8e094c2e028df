"""A distance must measure the data, never a seed that was left open."""

import itertools
import random

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingRegressor, RandomForestRegressor, StackingRegressor
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier, SGDRegressor
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV, ShuffleSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.tree import ExtraTreeRegressor

from stabexp import (
    StabilityWarning,
    SyntheticClassification,
    SyntheticRegression,
    influence,
    measure,
    remove_one,
    replace_one,
    worst_case,
)

DATA = SyntheticRegression(3)
X, y = DATA.sample(60, np.random.default_rng(0))


class Noisy:
    """The mean target plus one random number, from the source that `draw` names."""

    def __init__(self, draw):
        self.draw = draw

    def fit(self, X, y):
        self.level = y.mean() + self.draw()

    def predict(self, X):
        return self.level + X[:, 0]


class Spy:
    """Keeps the seed and the rows of each fit, on the class, which all copies share."""

    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y):
        self.seen.append((self.random_state, X.copy()))
        self.level = y.mean()

    def predict(self, X):
        return self.level + X[:, 0]


@pytest.fixture
def spy():
    return type("Spy", (Spy,), {"seen": []})


HIDDEN_SEEDS = {
    "pipeline": make_pipeline(RBFSampler(n_components=5), Ridge()),
    "splitter": GridSearchCV(Ridge(), {"alpha": [0.3, 0.5, 1]}, cv=ShuffleSplit(1, test_size=5)),
    "grid": GridSearchCV(Pipeline([("last", Ridge())]), {"last": [ExtraTreeRegressor()]}, cv=2),
    "sampler": RandomizedSearchCV(Ridge(), {"alpha": np.geomspace(0.1, 9, 50)}, n_iter=1, cv=2),
    "stack": StackingRegressor([("ridge", Ridge())], Ridge(), cv=KFold(2, shuffle=True)),
    "bag": BaggingRegressor(ExtraTreeRegressor(), n_estimators=2),
    "target": TransformedTargetRegressor(ExtraTreeRegressor(max_depth=3)),
    "calibrated": CalibratedClassifierCV(LogisticRegression(), cv=KFold(2, shuffle=True)),
    "numpy": Noisy(lambda: np.random.rand()),  # noqa: NPY002
    "python": Noisy(lambda: random.random()),
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", HIDDEN_SEEDS)
def test_a_row_replaced_by_itself_gives_exactly_zero(name):
    learner, target = HIDDEN_SEEDS[name], y > 0 if name == "calibrated" else y
    before, new = repr(learner), [4, 9, 30]
    found = replace_one(learner, X, target, [4, 9, 9], X[new], target[new])
    assert found.distance[:2].tolist() == [0, 0]
    assert found.distance[2] > 0
    assert not any("not reproducible" in note for note in found.notes)
    assert repr(learner) == before


@pytest.mark.parametrize("hold", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_rounding_that_varies_between_fits_still_gives_zero_and_hides_no_real_change(hold):
    class Threaded(Ridge):
        def fit(self, X, y):
            super().fit(X, y).intercept_ += 1e-15 * next(fits)

    fits = itertools.count()
    found = replace_one(Threaded(), hold(X), y, [4, 4], X[[4, 4]], y[4] + [0, 1e-10])
    assert found.distance[0] == 0 < found.distance[1]


def test_the_global_generators_are_left_as_they_were():
    states = np.random.get_state(), random.getstate()  # noqa: NPY002
    measure(HIDDEN_SEEDS["numpy"], DATA, sizes=[10], trials=2, pilot=3)
    influence(HIDDEN_SEEDS["python"], X, y, rows=2, resamples=2)
    np.testing.assert_equal(np.random.get_state(), states[0])  # noqa: NPY002
    assert random.getstate() == states[1]


@pytest.mark.parametrize(
    "run",
    [
        lambda learner: replace_one(learner, X, y, [0], X[:1], y[:1]),
        lambda learner: influence(learner, X, y, rows=2, resamples=0),
        lambda learner: measure(learner, DATA, sizes=[10], trials=2, pilot=3),
        lambda learner: worst_case(learner, DATA, 10, budget=5),
    ],
    ids=["replace_one", "influence", "measure", "worst_case"],
)
def test_randomness_that_no_seed_controls_is_reported(run):
    with pytest.warns(StabilityWarning, match="not reproducible"):
        run(Noisy(lambda: np.random.default_rng().random()))


def test_a_pair_shares_its_seed_and_its_order_and_each_trial_has_its_own(spy):
    study = measure(spy, DATA, sizes=[8], trials=20, pairs=2, pilot=3)
    by_seed = {}
    for seed, rows in spy.seen:
        by_seed.setdefault(seed, {}).setdefault(rows.tobytes(), rows)
    trials = [list(samples.values()) for samples in by_seed.values() if len(samples) == 3]
    assert len(trials) == 20
    assert len({base.tobytes() for base, *_ in trials}) == 20
    changed = [np.flatnonzero((base != S).any(axis=1)) for base, *rest in trials for S in rest]
    assert np.concatenate(changed).tolist() == study.pairs.row.tolist()


def test_a_seed_that_the_user_fixed_is_kept_and_named(spy):
    study = measure(spy(random_state=3), DATA, sizes=[8], trials=3, pilot=3)
    assert {seed for seed, _ in spy.seen} == {3}
    assert any("random_state is fixed" in note for note in study.notes)


def test_scikit_learns_sgd_falls_as_one_over_n():
    def learner(n):  # the steps add up to the same at each n, so the convex bound falls as 1/n
        return SGDRegressor(learning_rate="constant", eta0=2 / n, max_iter=1, tol=None)

    study = measure(learner, DATA, sizes=[50, 800], trials=40, pilot=3)
    rate = study.rates.set_index("quantity").loc["distance"]
    assert rate.slope_low < -1 < rate.slope_high < -0.75
    assert study.info["learners"]["SGDRegressor"]["randomised"]


def test_draws_do_not_depend_on_what_else_is_computed():
    tree = ExtraTreeRegressor(max_depth=3)
    alone = measure(tree, DATA, sizes=[30], trials=3, pilot=3).pairs
    among = measure(
        {"ridge": Ridge(), "tree": tree}, DATA, sizes=[20, 30], trials=5, pilot=4
    ).pairs.query("learner == 'tree' and n == 30 and trial < 3")
    assert alone.distance.tolist() == among.distance.tolist()
    assert alone.distance.any()


def test_the_witness_carries_the_seeds_that_reproduce_it():
    found = worst_case(SGDRegressor(max_iter=2, tol=None), DATA, 12, budget=10)
    X_i, y_i = found.X.copy(), found.y.copy()
    X_i[found.row], y_i[found.row] = found.x_new, found.y_new
    a, b = clone(found.learner).fit(found.X, found.y), clone(found.learner).fit(X_i, y_i)
    expected = np.linalg.norm(np.append(a.coef_ - b.coef_, a.intercept_ - b.intercept_))
    assert found.distance == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("seed", [None, 0, np.random.RandomState(0)], ids=["open", "int", "state"])
def test_removal_from_a_forest_is_shown_beside_its_noise(seed):
    forest = RandomForestRegressor(3, random_state=seed)
    with pytest.warns(StabilityWarning, match="within that noise"):
        found = influence(forest, X, y, perturbation="remove", rows=8, resamples=0, bags=0)
    fits = [RandomForestRegressor(3, random_state=k).fit(X, y).predict(X) for k in range(8)]
    reseeded = np.sqrt(np.mean(np.diff(fits, axis=0) ** 2))
    assert found.rows.reseed_noise[0] == pytest.approx(reseeded, rel=0.3)
    assert found.rows.reorder_noise[0] == pytest.approx(reseeded, rel=0.3)
    assert found.rows.within_noise.all()


def test_remove_one_says_what_chance_alone_does():
    with pytest.warns(StabilityWarning, match="within that noise"):
        remove_one(RandomForestRegressor(2, random_state=0), X, y, [0, 59])


def test_a_generator_under_any_name_counts_as_a_seed():
    class Holder(Noisy):
        def __init__(self):
            self.generator = np.random.default_rng(0)

        def draw(self):
            return self.generator.random()

    assert influence(Holder(), X, y, rows=2, resamples=0).rows.reseed_noise[0] > 0.01


def test_a_deterministic_learner_has_no_noise():
    found = influence(Ridge(), X, y, rows=3, resamples=0)
    assert not found.rows[["reseed_noise", "reorder_noise", "within_noise"]].any(axis=None)
    assert not found.cautions


@pytest.mark.parametrize("wrap", [lambda e: e, lambda e: make_pipeline(make_pipeline(e))])
def test_early_stopping_is_recorded_and_noted(wrap):
    learner = wrap(SGDClassifier(early_stopping=True, n_iter_no_change=2))
    data = SyntheticClassification(3, noise=0.2)
    study = measure(learner, data, sizes=[60], trials=12, pilot=3)
    differ = np.count_nonzero(study.pairs.n_iter != study.samples.n_iter)
    assert study.pairs.n_iter.notna().all()
    assert any(f"In {differ} of 12 pairs" in text for text in study.cautions)

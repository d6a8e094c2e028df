"""A seed that a constructor takes and its object does not show is reseeded like a fixed one."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stabexp import SyntheticRegression, influence
from stabexp.adapters import seeding

X, y = SyntheticRegression(3).sample(40, 0)


class Shifted:
    """The mean target, plus a number that follows from the seed alone."""

    def fit(self, X, y):
        self.level_ = y.mean() + np.random.default_rng(self.seed_in_use()).normal()
        return self

    def predict(self, X):
        return np.full(len(X), self.level_)


class LikeCatBoost(Shifted):
    """It stores only what was passed, defaults to the seed 0, and refuses two names for it."""

    def __init__(self, random_seed=None, random_state=None):
        given = {"random_seed": random_seed, "random_state": random_state}
        self._init_params = {name: value for name, value in given.items() if value is not None}

    def get_params(self, deep=True):
        return dict(self._init_params)

    def set_params(self, **params):
        self._init_params.update(params)
        return self

    def seed_in_use(self):
        (seed,) = self._init_params.values() or [0]
        return seed


class Subclass(LikeCatBoost):
    def __init__(self, **params):
        super().__init__(**params)


class OtherName(Shifted):
    def __init__(self, random_seed=None):
        self.random_seed = random_seed

    def seed_in_use(self):
        return self.random_seed or 0


class Private(Shifted):
    def __init__(self, random_state=None):
        self._random_state = random_state

    def seed_in_use(self):
        return self._random_state or 0


def ranked(learner):
    return influence(learner, X, y, perturbation="remove", rows=[0, 1, 2], resamples=0).rows


@pytest.mark.parametrize(
    "learner",
    [LikeCatBoost(), LikeCatBoost(random_state=0), Subclass(), OtherName(), Private(), Private(0)],
)
def test_an_unset_seed_is_reseeded_as_its_default_would_be(learner):
    ranking = ranked(learner).sort_values("position")
    plain = [abs(np.delete(y, i).mean() - y.mean()) for i in range(3)]
    np.testing.assert_allclose(ranking["distance"], plain)
    assert ranking["within_noise"].all()


def test_it_is_found_in_a_pipeline_and_changes_only_on_reseeding():
    pipeline = make_pipeline(StandardScaler(), LikeCatBoost())
    seeding.set_seeds(pipeline, 7, fixed_too=False)
    assert pipeline[-1].get_params() == {}
    seeding.set_seeds(pipeline, 7, fixed_too=True)
    assert pipeline[-1].seed_in_use() == 7


def test_a_seed_without_effect_adds_no_noise():
    class Unused(LikeCatBoost):
        def seed_in_use(self):
            return 0

    assert not ranked(Unused())["within_noise"].any()

"""XGBoost and LightGBM: their seeds under other names, their threads, and what they refuse."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stabexp

xgboost = pytest.importorskip("xgboost")
X, y = stabexp.SyntheticRegression(3).sample(90, np.random.default_rng(0))
XGB = {"n_estimators": 5, "subsample": 0.5}
LGBM = XGB | {"subsample_freq": 1, "min_child_samples": 3, "verbose": -1}
FEW = {"rows": [0, 1], "draws": 2, "resamples": 3}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("kind", "settings", "alias"),
    [
        (xgboost.XGBRegressor, XGB, "seed"),
        (LGBMRegressor, LGBM, "seed"),
        (LGBMRegressor, LGBM, "random_seed"),
    ],
)
def test_a_seed_under_another_name_acts_as_random_state(kind, settings, alias):
    named, plain = (
        stabexp.influence(kind(**settings, **{name: 3}), X, y, **FEW).rows
        for name in (alias, "random_state")
    )
    assert plain["reseed_noise"].iloc[0] > 0
    pd.testing.assert_frame_equal(named, plain)


def test_the_seed_of_one_part_is_changed_for_the_noise_too():
    found = stabexp.influence(LGBMRegressor(**LGBM, bagging_seed=3), X, y, **FEW)
    assert found.rows["reseed_noise"].iloc[0] > 0


@pytest.mark.sweep
@pytest.mark.parametrize(
    "learner",
    [
        xgboost.XGBClassifier(**XGB),
        LGBMClassifier(**LGBM),
        make_pipeline(StandardScaler(), xgboost.XGBClassifier(**XGB)),
    ],
    ids=["xgboost", "lightgbm", "pipeline"],
)
@pytest.mark.parametrize("labels", [("no", "yes"), (-1, 1), (1, 2, 5)])
def test_any_names_and_labels_give_the_numbers_of_plain_ones(learner, labels):
    codes = np.argsort(np.argsort(y)) * len(labels) // len(y)
    frame = pd.DataFrame(X, columns=["age=[20, 30)", "x<3", "time: {a}"])
    found = stabexp.influence(learner, frame, np.array(labels)[codes], **FEW)
    plain = stabexp.influence(learner, X, codes, **FEW)
    pd.testing.assert_frame_equal(found.rows, plain.rows)
    pd.testing.assert_frame_equal(*(r.predictions.drop(columns="output") for r in (found, plain)))
    assert set(found.predictions["output"]) == set(map(str, labels[len(labels) == 2 :]))


@pytest.mark.parametrize(
    ("chosen", "threads"), [({}, 1), ({"n_jobs": 2}, 2), ({"num_threads": 2}, None)]
)
def test_one_thread_unless_the_user_chose(chosen, threads):
    seen = set()
    stabexp.remove_one(
        LGBMRegressor(**LGBM, **chosen), X, y, [0], norm=lambda m: seen.add(m.n_jobs) or 1
    )
    assert seen == {threads}


def test_users_get_a_model_that_speaks_their_names_and_labels():
    frame, labels = pd.DataFrame(X, columns=["a[0]", "b", "c<1"]), np.where(y > 0, "u", "v")
    learner = xgboost.XGBClassifier(n_estimators=3)

    def by_name(model):
        return dict(zip(model.feature_names_in_, model.predict_proba(frame[:3]), strict=True))

    assert list(stabexp.remove_one(learner, frame, labels, [0], norm=by_name).parts) == [*frame]
    witness = stabexp.worst_case(learner, stabexp.Table(frame, labels), 20, budget=3)
    assert set(witness.learner.fit(witness.X, witness.y).predict(frame)) <= {"u", "v"}

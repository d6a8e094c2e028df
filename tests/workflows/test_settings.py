"""The settings that a result records, and the default number of replacements."""

import json

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

import stabexp
from stabexp.engine.fitted import STRICT_VARIABLE

X, y = stabexp.SyntheticRegression(3).sample(40, np.random.default_rng(0))
SMALL = {"sizes": [20], "trials": 2, "pilot": 3}


def test_a_study_records_its_settings_in_a_fixed_order_and_the_later_ones_only_if_used():
    always = (
        '{"sizes": [20], "trials": 2, "pairs": 1, "norm": "auto", "delta": 0.05, "a": 3.0, '
        '"pilot": 3, "search": 0, "perturbation": "replace", "k": 1'
    )
    learner = stabexp.LinearSGDRegressor()
    plain = stabexp.measure(learner, a=3, **SMALL)
    assert json.dumps(plain.info["settings"]) == always + "}"
    table = stabexp.Table(X, y)
    full = stabexp.measure(learner, table, a=3, snapshots=2, exact=False, holdout=0.25, **SMALL)
    later = ', "holdout": 0.25, "exact": false, "snapshots": 2}'
    assert json.dumps(full.info["settings"]) == always + later


def test_influence_records_its_settings_in_a_fixed_order():
    result = stabexp.influence(
        LogisticRegression(),
        X,
        y > 0,
        resamples=2,
        points=X[:3],
        sample_weight=np.ones(40),
        groups=np.arange(40) % 8,
        threshold=0.4,
    )
    assert json.dumps(result.info["settings"]) == (
        '{"perturbation": "remove", "norm": "predictions", "draws": 1, "resamples": 2, "n": 40, '
        '"rows": 8, "threshold": 0.4, "groups": 8, "weighted": true, "exact": "converged", '
        '"points": 3}'
    )


def test_a_numpy_boolean_for_exact_counts_as_the_boolean_that_is_recorded():
    plain = stabexp.measure(Ridge(), exact=False, **SMALL)
    from_numpy = stabexp.measure(Ridge(), exact=np.False_, **SMALL)
    assert from_numpy.pairs.equals(plain.pairs)


def test_a_fast_path_that_raises_gives_the_fewest_draws_and_is_reported(monkeypatch):
    def rank():
        return stabexp.influence(stabexp.RERMRegressor(), X, y, rows=2, resamples=0)

    assert rank().info["settings"]["draws"] == 39
    monkeypatch.delenv(STRICT_VARIABLE, raising=False)
    monkeypatch.setattr("stabexp.adapters.built_in.BuiltInRERM.neighbours", lambda *_: 1 / 0)
    result = rank()
    assert result.info["settings"]["draws"] == 5
    assert any("fast path failed" in note for note in result.notes)

"""A statement whose assumption fails is `not_applicable`, and says which."""

import numpy as np
import pytest

from stabexp import (
    Claim,
    LinearSGDClassifier,
    LinearSGDRegressor,
    RERMClassifier,
    RERMRegressor,
    SyntheticRegression,
    measure,
)


class Undeclared:
    def __init__(self, **bounds):
        vars(self).update(bounds)

    def sample(self, n, rng):
        return SyntheticRegression(3).sample(n, rng)


def checks(learner, **settings):
    return measure(learner, sizes=[20], trials=3, pilot=3, **settings).checks


@pytest.mark.parametrize(
    ("learner", "settings", "statement", "version", "reason"),
    [
        (RERMRegressor(), {"data": Undeclared()}, "prop3", "corrected", "no feature_bound"),
        (RERMRegressor(), {"data": Undeclared(feature_bound=1)}, "thm3", "printed", "target_bound"),
        (RERMRegressor(), {"norm": 1.5}, "prop3", "corrected", "q ≥ 2"),
        (RERMRegressor(p=1.5), {"norm": 1.5}, "lemma1", "corrected", "not (2, D)-smooth"),
        (RERMRegressor(), {"norm": np.inf}, "thm1", "corrected", "not (2, D)-smooth"),
        (RERMRegressor(), {"norm": 4}, "mcdiarmid", "corrected", "Hilbert"),
        (RERMRegressor(), {"norm": "predictions"}, "prop3", "corrected", "use norm=2"),
        (RERMRegressor(), {"delta": 0.5}, "thm2", "corrected", "δ < 0.5"),
        (RERMClassifier(), {"loss": "zero_one"}, "cor1", "corrected", "L is not known"),
        (LinearSGDClassifier(step=8.1), {}, "prop4", "corrected", "above 2/s = 8"),
        (LinearSGDClassifier(step=1, lam=0.5), {}, "thm4", "printed", "above 1/s = 0.8"),
        (LinearSGDClassifier("sigmoid"), {}, "prop4", "corrected", "schedule='inverse'"),
        (LinearSGDClassifier("hinge"), {}, "prop4", "printed", "smooth losses only"),
        (LinearSGDClassifier("hinge"), {}, "lemma1", "corrected", "randomised"),
        (LinearSGDClassifier(), {}, "mcdiarmid", "corrected", "randomised"),
        (LinearSGDClassifier(lam=0.1, schedule="inverse"), {}, "prop4", "printed", "'constant'"),
        (LinearSGDRegressor(step=0.8), {}, "prop4", "corrected", "set radius"),
    ],
)
def test_the_reason_names_the_assumption(learner, settings, statement, version, reason):
    found = checks(learner, **settings)
    found = found[(found.statement == statement) & (found.version == version)]
    assert set(found.verdict) == {"not_applicable"}
    assert all(reason in text for text in found.reason)
    assert found.bound.isna().all()


@pytest.mark.parametrize(
    ("learner", "settings", "statement"),
    [
        (RERMRegressor(p=1.5), {"norm": 1.5}, "prop3"),
        (RERMRegressor(), {"norm": np.inf}, "prop3"),
        (LinearSGDClassifier(step=8), {}, "prop4"),
        (LinearSGDClassifier("hinge"), {}, "thm4"),
        (LinearSGDClassifier(random_state=0), {}, "mcdiarmid"),
        (LinearSGDRegressor(step=0.8, radius=1), {}, "prop4"),
    ],
)
def test_the_statement_applies_up_to_the_edge_of_its_assumptions(learner, settings, statement):
    found = checks(learner, **settings)
    found = found[(found.statement == statement) & (found.version == "corrected")]
    assert len(found)
    assert set(found.verdict) <= {"consistent", "vacuous"}


def test_the_rademacher_complexity_takes_only_a_claim_on_average():
    claims = [Claim("mine", "rademacher", lambda c: 1, kind=kind) for kind in ("sure", "mean")]
    found = checks(RERMRegressor(), claims=claims).query("statement == 'mine'")
    assert found.verdict.tolist() == ["not_applicable", "consistent"]
    assert "kind='mean'" in found.reason.iloc[0]

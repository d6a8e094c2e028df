"""What a learner's stated constants, and a loss that is a function, may do to the bounds."""

import numpy as np
import pytest

import stabexp

DATA = stabexp.SyntheticRegression(3)  # B = Y = 1
ON_LOSSES = ["uniform", "cor1", "thm2", "bousquet_elisseeff"]


class Average:
    """h = mean(y·x)."""

    def __init__(self, constants, radius=1.0):
        self._constants = constants
        self._radius = radius

    def fit(self, X, y):
        self.h = X.T @ y / len(y)
        return self

    def predict(self, X):
        return X @ self.h

    def stability(self, problem):
        return stabexp.Stability(
            loss="squared", alpha=2 / problem.n, radius=self._radius, constants=self._constants
        )


class BoundedFeatures(Average):
    """The same on features of length at most 1 that are not affine in X."""

    def fit(self, X, y):
        return super().fit(np.sin(X), y)

    def predict(self, X):
        return super().predict(np.sin(X))

    stability = Average.stability  # a subclass with its own fit does not inherit it


def run(learner, data=DATA, **options):
    return stabexp.measure(learner, data, sizes=[30, 60], trials=10, pilot=5, **options)


def values(study):
    return study.parameters.query("n == 30").set_index("name")["value"]


def verdicts_on_losses(study):
    return set(study.checks.loc[study.checks["statement"].isin(ON_LOSSES), "verdict"])


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["B", "Y", "L", "M", "R", "d", "n", "delta", "alpha", "risk"])
def test_a_stated_constant_replaces_none_of_ours_and_gets_one_caution(name):
    study = run(Average({name: 0.01}))
    assert study.checks.equals(run(Average({})).checks)
    assert values(study)[f"learner_{name}"] == 0.01
    (caution,) = study.cautions
    assert f"states a constant {name}," in caution


@pytest.mark.thorough
def test_constants_that_are_new_or_agree_reach_claims_without_a_caution():
    claim = stabexp.Claim("mine", "distance", lambda c: c.kappa * c.B / c.n)
    study = run(Average({"kappa": 2, "B": 1, "regime": "easy"}), claims=[claim])
    assert list(study.checks.query("statement == 'mine'")["bound"]) == [2 / 30, 2 / 60]
    assert not study.cautions


def test_a_stated_constant_fills_a_gap():
    study = run(BoundedFeatures({"B": 1.0}))
    assert list(values(study)[["B", "L", "M"]]) == [1, 4, 4]  # 2(BR + Y) and (BR + Y)²
    assert "not_applicable" not in verdicts_on_losses(study)
    assert not study.cautions


def test_stated_constants_of_one_loss_do_not_bound_another():
    learner = Average({"L": 4.0, "M": 4.0}, radius=np.inf)
    assert "not_applicable" not in verdicts_on_losses(run(learner))
    assert verdicts_on_losses(run(learner, loss="huber")) == {"not_applicable"}


def test_no_bound_applies_to_a_function_but_claims_still_get_the_constants():
    claim = stabexp.Claim("mine", "loss_change", lambda c: c.L)
    study = run(Average({"L": 0.01, "M": 0.01}), loss=lambda y, u: (y - u) ** 2, claims=[claim])
    assert verdicts_on_losses(study) == {"not_applicable"}
    assert set(study.checks.query("statement == 'mine'")["bound"]) == {0.01}
    assert not any("labels" in note for note in study.notes)


def test_a_note_says_that_a_classifiers_loss_function_gets_labels():
    seen = set()

    def loss(y, predicted):
        seen.update(predicted.tolist())
        return np.logaddexp(0, -y * predicted)

    study = run(stabexp.RERMClassifier(), data=None, loss=loss, n_jobs=1)
    assert seen == {-1, 1}
    assert any("gets the predicted labels" in note for note in study.notes)


@pytest.mark.parametrize("constants", [{"B": "one"}, {"mine": None}, {"mine": [1, 2]}])
def test_a_constant_that_is_no_number_is_refused(constants):
    with pytest.raises(stabexp.InputError, match="must be a number"):
        stabexp.Stability(loss="squared", constants=constants)

"""What the theory offers an outside learner: its own α, `plug_in` rows, and a choice of loss."""

import math

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.svm import LinearSVC
from sklearn.tree import ExtraTreeRegressor

from stabexp import (
    InputError,
    Stability,
    SyntheticClassification,
    SyntheticRegression,
    Table,
    measure,
)

N, DATA = 30, SyntheticRegression(3)
K = math.sqrt(2 * math.log(2 / 0.05))
X, y = DATA.sample(50, np.random.default_rng(0))


def study_of(learner, data=DATA, **more):
    return measure(learner, data, **{"sizes": [N], "trials": 5, "pilot": 5} | more)


def checks_of(*args, **more):
    return study_of(*args, **more).checks.set_index("statement")


class Average:
    """h is the mean of y·x, so one example moves it by at most 2BY/n."""

    def __init__(self, share=1.0):
        self.share = share

    def fit(self, X, y):
        self.h = y @ X / len(y)

    def predict(self, X):
        return X @ self.h

    def stability(self, problem):
        radius = problem.feature_bound * problem.target_bound
        return Stability(loss="squared", alpha=self.share * 2 * radius / problem.n, radius=radius)


def test_a_learner_that_states_its_alpha_gets_every_theorem():
    checks, alpha, L, M = checks_of(Average()), 2 / N, 4, 4
    expected = {
        "alpha": alpha,
        "uniform": L * alpha,
        "lemma1": alpha * K * math.sqrt(N),
        "thm1": K * alpha,
        "cor1": 2 * L * K * alpha + M * math.sqrt(math.log(20) / (2 * N)),
        "thm2": 8 * L * K * alpha + 20 * M * math.log(20) / (3 * N),
    }
    np.testing.assert_allclose(checks.bound[list(expected)], list(expected.values()))
    assert set(checks.version) == {"user"}
    assert set(checks.verdict) <= {"consistent", "vacuous"}


@pytest.mark.parametrize("share", [0.01, np.full(N, 0.01)], ids=["one", "by position"])
def test_a_false_alpha_is_violated(share):
    assert checks_of(Average(share)).verdict["alpha"] == "violated"


def test_the_stated_alpha_is_not_held_against_another_norm():
    assert checks_of(Average(0.01), norm="predictions").verdict["alpha"] == "not_applicable"


def test_a_subclass_that_fits_otherwise_does_not_inherit_the_alpha():
    class Tenfold(Average):
        def fit(self, X, y):
            super().fit(X, 10 * y)

    assert set(checks_of(Tenfold()).version) == {"plug_in"}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda: 0.1, "must return a stabexp.Stability"),
        (lambda: Stability(loss="squared", alpha=np.ones(3)), "each of the n positions"),
        (lambda: Stability(loss="squared", alpha=-1), "at least 0"),
        (lambda: Stability(loss="sqared", alpha=1), "Did you mean"),
        (lambda: 1 / 0, "stability method failed"),
    ],
)
def test_a_wrong_answer_is_explained(answer, cause):
    class Wrong(Average):
        def stability(self, problem):
            return answer()

    with pytest.raises(InputError, match=cause):
        study_of(Wrong())


def test_plug_in_rows_use_the_largest_distance():
    study = study_of(Lasso(0.01, fit_intercept=False))
    checks, largest = study.checks.set_index("statement"), study.pairs.distance.max()
    assert set(checks.version) == {"plug_in"}
    assert {"lemma1", "mcdiarmid", "thm1", "cor1", "thm2"} == set(checks.index)
    assert checks.bound["lemma1"] == pytest.approx(largest * K * math.sqrt(N))
    assert checks.bound["thm1"] == pytest.approx(largest * K)


def test_plug_in_rows_keep_to_what_the_theory_allows():
    assert set(checks_of(KNeighborsRegressor()).index) == {"lemma1", "mcdiarmid"}
    assert set(checks_of(ExtraTreeRegressor()).verdict) == {"not_applicable"}


class Fixed(Table):
    """Its samples of N rows are all the same, so that a test can refit them."""

    def sample(self, n, rng):
        return (self.X[:N], self.y[:N]) if n == N else super().sample(n, rng)


def brier(model, X, y):
    errors = model.predict_proba(X) - (y[:, None] == model.classes_)
    return np.mean(errors[:, 1] ** 2 if len(model.classes_) == 2 else np.sum(errors**2, axis=1))


def wrong(model, X, y):
    return np.mean(model.predict(X) != y)


def entropy(model, X, y):
    return log_loss(y, model.predict_proba(X))


def hinge(model, X, y):
    return np.mean(np.maximum(1 - np.where(y == "up", 1, -1) * model.decision_function(X), 0))


TWO, THREE = np.where(y > 0, "up", "down"), np.array(list("cab"))[np.digitize(y, [-0.2, 0.2])]


@pytest.mark.parametrize(
    ("learner", "target", "loss", "oracle"),
    [
        (KNeighborsRegressor(), y, None, lambda m, X, y: np.mean((m.predict(X) - y) ** 2)),
        (Ridge(), y, "absolute", lambda m, X, y: np.mean(abs(m.predict(X) - y))),
        (Ridge(), y, lambda t, p: (t - p) ** 3, lambda m, X, y: np.mean((y - m.predict(X)) ** 3)),
        (KNeighborsClassifier(), THREE, None, wrong),
        (KNeighborsClassifier(), THREE, lambda t, p: t != p, wrong),
        (KNeighborsClassifier(), THREE, "brier", brier),
        (KNeighborsClassifier(), TWO, "brier", brier),
        (LogisticRegression(), THREE, "log_loss", entropy),
        (LogisticRegression(), TWO, "log_loss", entropy),
        (LogisticRegression(), TWO, None, entropy),
        (LinearSVC(), TWO, "hinge", hinge),
    ],
)
def test_risks_are_in_the_chosen_loss(learner, target, loss, oracle):
    samples = study_of(learner, Fixed(X, target), loss=loss, trials=1, pilot=3).samples
    expected = oracle(clone(learner).fit(X[:N], target[:N]), X[:N], target[:N])
    assert samples.empirical_risk[0] == pytest.approx(expected)


def test_the_constants_follow_the_chosen_loss():
    assert checks_of(Average(), loss="absolute").bound["uniform"] == pytest.approx(2 / N)
    own = checks_of(Average(), loss=lambda t, p: 1e6 * (t - p) ** 2).verdict
    assert (own["alpha"], own["uniform"], own["cor1"]) == ("consistent", *["not_applicable"] * 2)


@pytest.mark.parametrize(
    ("learner", "loss", "cause"),
    [
        (Ridge(), "zero_one", "needs a classifier"),
        (Ridge(), "hinge", "does not suit"),
        (Ridge(), "absolut", "Did you mean 'absolute'"),
        (Ridge(), lambda t, p: np.mean(t - p), "one finite number for each row"),
        (Ridge(), lambda t: t, "loss"),
        (LinearSVC(), "log_loss", "needs probabilities"),
        (KNeighborsClassifier(), "hinge", "needs scores"),
    ],
)
def test_a_loss_that_does_not_suit_is_refused(learner, loss, cause):
    data = DATA if isinstance(learner, Ridge) else SyntheticClassification(3)
    with pytest.raises(InputError, match=cause):
        study_of(learner, data, loss=loss)

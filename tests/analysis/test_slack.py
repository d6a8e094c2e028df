"""Where the slack goes, and the distributions on which the statements bite."""

import numpy as np
import pytest
from scipy import stats

import stabexp
from stabexp import LinearSGDClassifier, RERMClassifier, SyntheticClassification, SyntheticOneHot

pytestmark = pytest.mark.filterwarnings("ignore::stabexp.StabilityWarning")


def check(study, statement, version="corrected"):
    return study.checks.set_index(["statement", "version"]).loc[[(statement, version)]].iloc[-1]


@pytest.fixture(scope="module")
def ridge():
    return stabexp.measure(stabexp.RERMRegressor(), sizes=[200], trials=200, pairs=10)


def test_the_five_factors_multiply_to_the_slack_of_lemma_1(ridge):
    factors = ridge.slack.set_index("step")["factor"]
    assert len(factors) == 5
    assert factors.prod() == pytest.approx(1 / check(ridge, "lemma1")["ratio"], rel=1e-12)
    assert factors["proof"] == pytest.approx(0.2581 / 0.1562, rel=2e-3)
    assert factors["martingale"] == pytest.approx(2**0.5, rel=0.05)


def test_the_two_terms_are_those_of_corollary_1(ridge):
    terms = ridge.bound_terms.set_index("statement").loc["cor1"]
    known = ridge.parameters.set_index("name")["value"]
    beta = known["L"] * known["B"] * known["alpha"]
    assert terms["stability"] == pytest.approx(2 * np.sqrt(2 * np.log(40)) * beta)
    assert terms["sampling"] == pytest.approx(known["M"] * np.sqrt(np.log(20) / 400))
    assert terms["spread"] == pytest.approx(ridge.samples.eval("risk - empirical_risk").std())


@pytest.mark.parametrize("n", [50, 200])
@pytest.mark.slow
def test_the_gaps_on_a_coin_follow_the_binomial_law(n):
    noise, learner = 2 / n, RERMClassifier("hinge", lam=0.5)
    data = SyntheticClassification(1, noise=noise)
    study = stabexp.measure(learner, data, sizes=[n], trials=150, pilot=3)
    # h = 1 − 2·flips/n, so the empirical risk 1 − h² gives h, and with it the exact risk.
    h = np.sqrt(1 - study.samples["empirical_risk"])
    np.testing.assert_allclose(study.samples["risk"], 1 - h * (1 - 2 * noise), atol=1e-6)
    assert not study.samples["risk_error"].any()
    flips = np.rint((1 - h) * n / 2)
    assert stats.binomtest(int((flips == 0).sum()), 150, (1 - noise) ** n).pvalue > 0.001
    # A sample has no flip more often than once in ten, and then its deformed gap is 2ε.
    assert check(study, "thm2")["measured"] == pytest.approx(4 / n, rel=1e-4)
    assert check(study, "thm2")["verdict"] == "consistent"


def test_the_risk_on_one_hot_features_is_exact():
    data = SyntheticOneHot(6)
    study = stabexp.measure(RERMClassifier("hinge", lam=1e-3), data, sizes=[4], trials=30, pilot=3)
    fitted = study.samples[study.samples["empirical_risk"] < 1e-6]
    unseen = 6 * fitted["risk"]  # each feature that was not drawn costs 1/6
    np.testing.assert_allclose(unseen, np.rint(unseen), atol=1e-5)
    assert unseen.between(1.9, 5.1).all()
    assert len(fitted) == 30


def test_theorem_4_as_printed_fails_for_a_non_convex_loss():
    learner = LinearSGDClassifier("sigmoid", step=1.2e10, schedule="inverse")
    data = SyntheticOneHot(800, feature_bound=0.001)
    study = stabexp.measure(learner, data, sizes=[200], trials=20, pilot=3)
    printed = check(study, "thm4", "printed")
    assert (printed["verdict"], check(study, "thm4")["verdict"]) == ("violated", "vacuous")
    assert printed["bound"] == pytest.approx(0.127, abs=1e-3)


@pytest.mark.slow
def test_theorem_3_as_printed_fails_for_a_fit_that_memorises():
    learner, more = RERMClassifier("hinge", lam=1 / 1200), {"a": 1.1, "delta": 0.25}
    study = stabexp.measure(learner, SyntheticOneHot(1800), sizes=[600], trials=16, pilot=3, **more)
    assert (study.samples["risk"] >= 2 / 3).all()
    assert check(study, "thm3", "printed")["verdict"] == "violated"
    assert check(study, "thm3")["verdict"] == "vacuous"

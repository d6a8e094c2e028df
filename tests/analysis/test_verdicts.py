"""A false claim is caught, and a true one that is tight raises few false alarms."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

import stabexp
from stabexp import Context, InputError
from stabexp.analysis import significance
from stabexp.analysis.verdicts import Evidence, judge, settle
from stabexp.theory.claims import Assertion

CONTEXT = Context({"n": 10, "delta": 0.05, "a": 2.0})


def unsettled(values, bound, kind, allowed=None, **evidence):
    claim = Assertion("mine", "distance", lambda c: bound, kind, allowed)
    values = np.asarray(values, dtype=float)
    values = values.reshape(len(values), -1)
    return judge(claim, Evidence(values, **evidence), CONTEXT)


def judged(*arguments, **keywords):
    row = unsettled(*arguments, **keywords)
    settle([row])
    return row


def dependent_pairs(rng, trials=200):
    """Twenty pairs a trial, with a factor in common. Each is log-normal with shape 1."""
    return np.exp(0.8 * rng.standard_normal((trials, 1)) + 0.6 * rng.standard_normal((trials, 20)))


LAW = stats.lognorm(1)
TIGHT = {"mean": LAW.mean(), "probability": LAW.ppf(0.95)}


@pytest.mark.parametrize("kind", TIGHT)
@pytest.mark.parametrize("trials", [10, 200])
@pytest.mark.slow
def test_a_tight_true_claim_keeps_its_level(kind, trials):
    rng = np.random.default_rng(0)
    rows = [unsettled(dependent_pairs(rng, trials), TIGHT[kind], kind) for _ in range(1500)]
    for level in (0.01, 0.05):
        rate = np.mean([row["p_value"] <= level for row in rows])
        print(f"\n{kind}, {trials} trials: {rate:.2%} false alarms at {level}")
        assert rate <= level + 3 * np.sqrt(level / len(rows))


@pytest.mark.parametrize("kind", TIGHT)
def test_a_bound_that_is_half_of_the_truth_is_caught(kind):
    rng = np.random.default_rng(0)
    rows = [judged(dependent_pairs(rng), TIGHT[kind] / 2, kind) for _ in range(200)]
    assert np.mean([row["verdict"] == "violated" for row in rows]) > 0.95


@pytest.mark.parametrize("chance", [0.001, 0.05, 0.5, 0.99])
@pytest.mark.parametrize("trials", [1, 20, 200])
def test_the_exact_level_of_the_mean_test_on_two_point_values(chance, trials):
    hits = np.arange(trials + 1)
    p = np.array([significance.betting_test((hits[:-1] < k) / chance) for k in hits])
    for level in (0.001, 0.01, 0.05, 0.5):
        assert stats.binom.pmf(hits, trials, chance)[p <= level].sum() <= level


def test_a_probability_claim_takes_the_binomial_test_on_one_pair_a_trial():
    values = np.zeros((40, 3))
    values[:9, 0], values[:, 1:] = 2, 5
    for allowed in (None, 0.2):
        expected = stats.binomtest(9, 40, allowed or 0.05, alternative="greater").pvalue
        assert judged(values, 1, "probability", allowed)["p_value"] == pytest.approx(expected)


def test_one_certified_exceedance_refutes_a_sure_claim():
    values = np.append(np.full(999, 0.5), 1.01)
    row = judged(values, 1, "sure", errors=0.005)
    assert (row["verdict"], row["measured"], row["ratio"]) == ("violated", 1.01, 1.01)
    assert judged(values, 1, "sure", errors=0.02)["verdict"] == "consistent"


@pytest.mark.parametrize("kind", ["sure", "mean", "probability"])
def test_an_attained_bound_survives_rounding(kind):
    assert judged(np.full(500, 0.1 + 0.2), 0.3, kind)["verdict"] == "consistent"
    assert judged(np.zeros(500), 0, kind)["verdict"] == "consistent"
    assert judged(np.full(500, 0.31), 0.3, kind)["verdict"] == "violated"
    assert judged(np.full(500, 0.31), 0, kind)["verdict"] == "violated"


def test_each_trial_is_held_to_its_own_bound():
    assert judged([1, 5], np.array([2, 6]), "sure")["verdict"] == "consistent"
    row = judged([3, 5], np.array([2, 6]), "sure")
    assert (row["verdict"], row["measured"], row["bound"]) == ("violated", 3, 2)


def test_a_mean_with_a_sign_is_tested_with_or_without_a_floor():
    gaps = np.random.default_rng(0).uniform(-1, 1, 400)
    assert judged(gaps, 0, "mean", floor=-1)["verdict"] == "consistent"
    assert judged(gaps, -0.2, "mean", floor=-1)["verdict"] == "violated"
    assert judged(gaps, 0, "mean", floor=-np.inf)["verdict"] == "consistent"
    row = judged(gaps, -0.2, "mean", floor=-np.inf)
    assert (row["verdict"], row["test"]) == ("violated", "approximate")
    assert "approximate" in row["reason"]


@pytest.mark.parametrize("kind", ["sure", "mean", "probability"])
def test_vacuous_bounds_and_failed_fits(kind):
    values = [[0.5, np.nan], [np.nan, 0.5], [np.nan, np.nan]]
    assert judged(values, 3, kind, trivial_bound=2)["verdict"] == "vacuous"
    assert judged(values, np.inf, kind)["verdict"] == "vacuous"
    row = judged(values, 2, kind, trivial_bound=2)
    assert (row["verdict"], row["measured"]) == ("consistent", 0.5)
    assert judged([np.nan], 1, kind)["verdict"] == "not_applicable"
    assert judged(values, np.nan, kind)["verdict"] == "not_applicable"


def test_a_bound_of_the_wrong_shape_is_refused():
    with pytest.raises(InputError, match="one for each of the 3 trials"):
        judged([1, 2, 3], np.ones(2), "sure")


def test_holm_agrees_with_statsmodels():
    p = np.append(np.random.default_rng(0).random(40) ** 6, [0, 1, 0.002, 0.002])
    found = significance.holm(np.insert(p, [3, 20], np.nan))
    assert np.isnan(found[[3, 21]]).all()
    np.testing.assert_allclose(np.delete(found, [3, 21]), multipletests(p, method="holm")[1])


def test_a_verdict_allows_for_the_other_tests_of_the_study():
    def family(others):
        rows = [unsettled([2] * 5 + [0] * 15, 1, "probability")]  # p = 0.0026
        rows += [unsettled([0], 1, kind) for kind in others]
        settle(rows)
        return rows[0]["verdict"]

    assert family(["mean"] * 2 + ["sure"] * 9) == "violated"
    assert family(["mean"] * 3) == "consistent"


def test_rounding_beside_a_vanishing_bound_is_not_reported_as_the_closest_draw():
    # Strong convexity forgets early steps, so most α_i are far below the rounding of h.
    learner = stabexp.LinearSGDRegressor("huber", step=0.1, epochs=1, lam=0.5)
    data = stabexp.Table([[1.0], [1.0]], [-100.0, 100.0])
    checks = stabexp.measure(learner, data, sizes=[500], trials=50, pairs=64, pilot=3).checks
    sure = checks.query("statement == 'prop4' and version == 'corrected' and kind == 'sure'")
    assert sure["ratio"].item() == pytest.approx(1, rel=1e-6)

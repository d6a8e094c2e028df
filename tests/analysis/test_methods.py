"""The statistical methods on plain arrays, against closed forms and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from stabexp import Context
from stabexp.analysis import estimates, intervals, significance, trajectories
from stabexp.analysis.intervals import Interval
from stabexp.analysis.verdicts import Evidence, judge, settle
from stabexp.theory.claims import Assertion

SKEWED = np.random.default_rng(0).exponential(size=12)


def judged(values, bound, kind, **evidence):
    claim = Assertion("mine", "distance", lambda c: bound, kind)
    values = np.reshape(np.asarray(values, dtype=float), (len(values), -1))
    row = judge(claim, Evidence(values, **evidence), Context({"n": 10, "delta": 0.05}))
    settle([row])
    return row


def student_limits(values):
    return tuple(stats.ttest_1samp(values, 0).confidence_interval())


def leave_one_out(statistic, values):
    others = [statistic(np.delete(values, k)) for k in range(len(values))]
    return np.array([statistic(values), *others])


def test_the_long_limit_of_a_mean_solves_halls_equation():
    m = len(SKEWED)
    std = SKEWED.std(ddof=1)
    skewness = stats.moment(SKEWED, 3) / std**3
    s = (SKEWED.mean() - intervals.mean_interval(SKEWED).high) / std
    transformed = s + skewness * s**2 / 3 + skewness**2 * s**3 / 27 + skewness / (6 * m)
    assert np.sqrt(m) * transformed == pytest.approx(stats.t.ppf(0.025, m - 1))


def test_failed_fits_are_left_out_of_a_mean_and_a_quantile():
    values = np.array([[1, 3], [np.nan, 4], [np.nan, np.nan], [6, np.nan]])
    mean, median = intervals.mean_and_quantile(values, 0.5)
    assert mean == pytest.approx((4, *student_limits([2, 4, 6])))
    assert median.value == 4


def test_independent_errors_add_in_quadrature_and_an_upward_bias_in_full():
    assert Interval(10, 7, 13).widened(4, bias=1) == (10, 4, 15)
    assert Interval(10, 7, 13).widened(4, bias=-1) == (10, 5, 15)


def test_a_floor_does_not_fill_in_a_missing_limit():
    assert Interval(1, -1, 2).at_least(0) == (1, 0, 2)
    assert np.isnan(Interval(1, np.nan, 2).at_least(0).low)


def test_the_jackknife_of_a_mean_is_students_interval():
    means = leave_one_out(np.mean, SKEWED)
    low, high = student_limits(SKEWED)
    assert intervals.jackknife_standard_error(means) == pytest.approx(stats.sem(SKEWED))
    assert intervals.jackknife(means).half_width == pytest.approx((high - low) / 2)


def test_the_jackknife_finds_the_bias_of_the_plain_variance():
    bias = intervals.jackknife(leave_one_out(np.var, SKEWED)).bias
    assert bias == pytest.approx(SKEWED.var() - SKEWED.var(ddof=1))


def test_one_group_gives_no_jackknife():
    assert np.isnan(intervals.jackknife(np.ones(2))).all()


def test_a_ratio_carries_the_errors_of_both_its_means():
    denominator = np.linspace(0.9, 1.1, 9)
    half_width = np.hypot(student_limits(denominator)[1] - 1, 0.1)
    ratio = intervals.ratio_interval(np.full(9, 3.0), denominator, numerator_error=0.3)
    assert ratio == pytest.approx(3 * np.exp([0, -half_width, half_width]))


def test_the_t_test_is_students_on_symmetric_values():
    values = np.linspace(-1, 3, 25)
    expected = stats.ttest_1samp(values, 0.4, alternative="greater").pvalue
    assert significance.skew_corrected_t_test(values, np.array([0.4])) == pytest.approx(expected)


def test_the_t_test_keeps_its_level_where_low_values_are_rare():
    samples = -np.random.default_rng(0).exponential(size=(1500, 40))
    plain = stats.ttest_1samp(samples, -1, axis=1, alternative="greater").pvalue
    corrected = [significance.skew_corrected_t_test(values, -np.ones(1)) for values in samples]
    assert np.mean(np.array(corrected) <= 0.05) < 0.07 < np.mean(plain <= 0.05)


def test_equal_values_decide_the_t_test():
    p_values = significance.skew_corrected_t_test(np.ones(30), np.array([0.9, 1.0]))
    assert list(p_values) == [0, 1]


def test_a_shared_normal_error_adds_its_variance_to_a_z_test():
    p_value = significance.average_over_shared_error(lambda s: stats.norm.cdf(s - 3), 1.0, np.inf)
    exact = stats.norm.cdf(-3 / np.sqrt(2))
    assert exact <= p_value <= 1.1 * exact


def test_a_shared_error_that_is_itself_estimated_has_students_tails():
    p_value = significance.average_over_shared_error(lambda shifts: shifts > 6.02, 2.0, 4)
    assert p_value == pytest.approx(stats.t.sf(3, 4))


def test_a_study_is_judged_at_the_one_percent_level():
    # The binomial p-values are 0.016 for 4 of 20 trials, and 0.0086 for 4 of 17.
    assert judged([2] * 4 + [0] * 16, 1, "probability")["verdict"] == "consistent"
    assert judged([2] * 4 + [0] * 13, 1, "probability")["verdict"] == "violated"


@pytest.mark.parametrize("kind", ["sure", "mean", "probability"])
def test_the_allowance_for_rounding_hides_no_real_excess(kind):
    row = judged(np.full(30, 1 + 1e-7), 1, kind)
    assert row["verdict"] == "violated" or row["inconclusive"]


@pytest.mark.parametrize(("kind", "floor"), [("mean", 0), ("mean", -9), ("probability", 0)])
def test_a_test_does_not_count_what_the_solvers_error_explains(kind, floor):
    values = np.linspace(1.9, 2.1, 100)
    assert judged(values, 1, kind, floor=floor, errors=0.5)["verdict"] == "violated"
    row = judged(values, 1, kind, floor=floor, errors=1.1)
    assert (row["verdict"], row["inconclusive"]) == ("consistent", True)


def test_a_sure_claim_is_spared_four_standard_errors_of_a_shared_error():
    assert judged([1.39], 1, "sure", shared_error=0.1)["verdict"] == "consistent"
    assert judged([1.41], 1, "sure", shared_error=0.1)["verdict"] == "violated"


@pytest.mark.parametrize("kind", ["mean", "probability"])
def test_more_trials_do_not_outweigh_an_error_that_they_all_share(kind):
    # The excess is one standard error of the shared error.
    row = judged(np.full(5000, 1.1), 1, kind, shared_error=0.1)
    assert row["p_value"] == pytest.approx(stats.norm.sf(1), rel=0.1)
    assert row["test"] == "approximate"


def test_the_approximate_test_needs_twenty_trials():
    def check(trials, floor):
        return judged(np.linspace(1, 2, trials), 0.1, "mean", floor=floor)

    assert check(19, floor=-1)["test"] == "exact"
    assert check(20, floor=-1)["test"] == "approximate"
    assert check(20, floor=0)["test"] == "exact"
    without_floor = check(19, floor=-np.inf)
    assert "p_value" not in without_floor
    assert without_floor["inconclusive"]


def test_pairs_of_one_trial_count_once_in_a_test_of_the_mean():
    values = np.linspace(0.5, 2, 10)
    repeated = judged(np.repeat(values[:, None], 50, axis=1), 1, "mean")
    assert repeated["p_value"] == pytest.approx(judged(values, 1, "mean")["p_value"])


def test_a_bound_that_holds_in_each_trial_is_not_refuted_on_average():
    bounds = np.array([0.1] + [5.0] * 14)
    assert judged(bounds, bounds, "mean")["p_value"] == 1


def test_a_rare_low_value_that_was_not_drawn_raises_no_false_alarm():
    # One trial in 30 drops by 60, so the true mean is −1. This sample happens to have none.
    values = np.linspace(0.9, 1.1, 30)
    row = judged(values, -1, "mean", floor=-np.inf, rare_drop=60)
    assert row["p_value"] > 0.05
    # Even with no known drop, values of 1 may hide a rare 0.
    assert judged(np.ones(30), 0.97, "mean", floor=-np.inf)["p_value"] > 0.05


def test_a_bound_that_is_exceeded_too_often_is_inconclusive_even_if_the_quantile_is_within_it():
    row = judged([1.01] * 2 + [0] * 28, 1, "probability")
    assert row["measured"] < row["bound"]
    assert (row["verdict"], row["inconclusive"]) == ("consistent", True)


def test_a_tail_ends_at_one_trial_in_all():
    deltas, band = estimates.tail(np.arange(10.0), 0.05)
    assert list(deltas[np.isnan(band[0])]) == [0.05]


def test_a_root_mean_square_counts_trials():
    squares = np.array([9.0, 10, 11])
    pairs = pd.Series(np.repeat(np.sqrt(squares), 5), index=np.repeat([0, 1, 2], 5))
    expected = np.sqrt([10, *student_limits(squares)])
    assert estimates.root_mean_square(pairs) == pytest.approx(expected)


def test_a_snapshot_may_exceed_its_bound_only_by_rounding():
    rows = pd.DataFrame({"learner": "a", "distance": [1 + 1e-12, 1 + 1e-7], "bound": 1.0})
    assert trajectories.against_bound(rows)["exceeded"].item() == 1

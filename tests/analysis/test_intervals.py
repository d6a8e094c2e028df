"""How often each interval covers the truth. Run with -s to see the rates."""

import numpy as np
import pytest
from scipy import stats

from stabexp import RERMRegressor, measure
from stabexp.analysis import intervals
from stabexp.analysis.quantities import QUANTITIES
from stabexp.norms.space import centre_weights


def assert_covers(name, found, truth, nominal=0.95, most=0.99):
    """The coverage may fall three standard errors short. Near 1, the interval is too wide."""
    _, low, high = np.transpose(found)
    rate = np.mean((low <= truth) & (truth <= high))
    print(f"\n{name}: {rate:.1%} of {len(found)}")
    assert nominal - 3 * np.sqrt(nominal * (1 - nominal) / len(found)) <= rate <= most


@pytest.mark.parametrize(
    ("name", "m"), [("norm", 5), ("expon", 30), ("gibrat", 200), ("mostly 0", 200)]
)
def test_the_mean(name, m):
    rng = np.random.default_rng(0)
    if name == "mostly 0":
        values, truth = rng.exponential(size=(2000, m)) * (rng.random((2000, m)) < 0.1), 0.1
    else:
        law = getattr(stats, name)
        values, truth = law.rvs(size=(2000, m), random_state=rng), law.mean()
    assert_covers(f"mean, {name}", [intervals.mean_interval(v) for v in values], truth)


def test_the_mean_is_stretched_on_the_long_side_only():
    values = np.random.default_rng(0).exponential(size=30)
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    found, mirrored = intervals.mean_interval(values), intervals.mean_interval(-values)
    assert found.low == pytest.approx(low)
    assert found.high > high
    assert (-mirrored.high, -mirrored.low) == pytest.approx((found.low, found.high))


@pytest.mark.parametrize("values", [[0.3], [0.0] * 50])
def test_a_mean_that_the_trials_cannot_bound_has_no_limits(values):
    found = intervals.mean_interval(np.array(values))
    assert found.value == values[0]
    assert np.isnan([found.low, found.high]).all()


def test_the_ranks_around_the_95_percent_quantile():
    assert intervals.quantile_ranks(200, 0.95) == (184, 197)
    assert intervals.quantile_ranks(59, 0.95)[1] == 59
    assert intervals.quantile_ranks(58, 0.95)[1] is None
    values = np.random.default_rng(0).permutation(np.arange(1.0, 201))
    assert intervals.quantile_interval(values, 0.95)[1:] == (184, 197)
    assert np.isnan(intervals.quantile_interval(values[:58], 0.95).high)


@pytest.mark.parametrize("level", [0.05, 0.5, 0.9, 0.95, 0.99])
def test_the_exact_coverage_of_a_quantile_is_never_below_95_percent(level):
    for m in [*range(1, 130), 299, 300, 1000]:
        low, high = intervals.quantile_ranks(m, level)
        # The k-th of m uniform values has the law Beta(k, m + 1 − k).
        above = stats.beta.sf(level, low, m + 1 - low) if low else 0
        below = stats.beta.cdf(level, high, m + 1 - high) if high else 0
        assert above + below <= 0.05 + 1e-12, m


def test_the_slope():
    rng, sizes, found = np.random.default_rng(0), np.array([100, 200, 400, 1600]), []
    for _ in range(600):
        means = [intervals.mean_interval(rng.exponential(size=100) / n) for n in sizes]
        found.append(intervals.slope_interval(sizes, *np.transpose(means)))
    assert_covers("slope", found, -1)


@pytest.mark.parametrize(("d", "pilot"), [(1, 100), (30, 100), (30, 20)])
@pytest.mark.slow
def test_the_deviation_and_the_ratio_allow_for_the_estimated_centre(draws_of, d, pilot):
    rng, found = np.random.default_rng(0), []
    for _ in range(400):
        sums = rng.standard_normal((10, pilot // 10, d)).sum(axis=1)
        centres = centre_weights(np.full(10, pilot // 10)) @ sums
        # h is the sum of two examples, and one of them is replaced.
        kept, old, new = rng.standard_normal((3, 200, 1, d)) / np.sqrt(2)
        draws = draws_of(
            pilot,
            deviations=np.linalg.norm(kept + old - centres, axis=2),
            distance=np.linalg.norm(old - new, axis=2),
        )
        found.append([*QUANTITIES["deviation"].estimates(draws), draws.efron_stein()])
    law = stats.chi(d)
    for k, (name, truth) in enumerate({"mean": law.mean(), "q": law.ppf(0.95), "ratio": 1}.items()):
        assert_covers(f"deviation, {name}, d={d}", [f[k] for f in found], truth, most=0.998)


@pytest.mark.slow
def test_the_gap_allows_for_the_test_points_that_all_trials_share(draws_of):
    rng, found = np.random.default_rng(0), []
    for _ in range(2000):
        draws = draws_of(
            distance=np.ones((200, 1)),
            risk=np.full(200, 1 + 0.3 * rng.standard_normal()),
            risk_error=np.full(200, 0.3),
            empirical_risk=rng.standard_normal(200),
        )
        found.append(QUANTITIES["gap"].estimates(draws))
    assert_covers("gap, mean", [f[0] for f in found], 1)
    assert_covers("gap, quantile", [f[1] for f in found], 1 + stats.norm.ppf(0.95))


def test_pairs_that_share_a_sample_do_not_count_as_independent(draws_of):
    rng, found = np.random.default_rng(0), []
    for _ in range(600):
        distance = np.exp(
            0.5 * rng.standard_normal((100, 1)) + 0.2 * rng.standard_normal((100, 20))
        )
        found.append(QUANTITIES["distance"].estimates(draws_of(distance=distance)))
    law = stats.lognorm(np.hypot(0.5, 0.2))
    assert_covers("pairs, mean", [f[0] for f in found], law.mean())
    assert_covers("pairs, quantile", [f[1] for f in found], law.ppf(0.95), most=0.998)


class Gaussian:
    def sample(self, n, rng):
        return np.ones((n, 1)), 1 + rng.standard_normal(n)


@pytest.mark.slow
def test_every_interval_of_a_whole_study():
    # Ridge on a constant feature is the mean of y, divided by 1 + lam.
    n, lam, half = 200, 0.25, stats.halfnorm()
    scale, gap = 1 / (1 + lam), 2 / (n * (1 + lam))
    laws = {"distance": scale * np.sqrt(2) / n, "deviation": scale / np.sqrt(n)}
    truth = {(name, "mean"): size * half.mean() for name, size in laws.items()}
    truth |= {(name, "quantile"): size * half.ppf(0.95) for name, size in laws.items()}
    truth |= {("gap", "mean"): gap, ("paired_gap", "mean"): gap}
    signed_mean = stats.binom(n, 0.5).expect(lambda k: np.abs(2 * k - n)) / n
    truth["rademacher", "mean"] = truth["deviation", "quantile"] * signed_mean
    studies = [
        measure(RERMRegressor(lam=lam), Gaussian(), sizes=[n], trials=100, rng=seed)
        for seed in range(300)
    ]
    tables = [study.summary.set_index("quantity") for study in studies]
    for (quantity, what), value in truth.items():
        found = [t.loc[quantity, [what, f"{what}_low", f"{what}_high"]] for t in tables]
        assert_covers(f"study, {quantity}, {what}", found, value, most=1)
    found = [s.efron_stein[["ratio", "ratio_low", "ratio_high"]].iloc[0] for s in studies]
    assert_covers("study, ratio", found, 1)

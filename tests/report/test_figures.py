"""What is plotted is what the tables hold."""

import math
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import stabexp
from stabexp import InputError

SMALL = {"trials": 60, "pilot": 10, "n_jobs": 1}

# The constants of Proposition 3 for the study `logistic`.
PRINTED_ALPHA_TIMES_N = 10.08
CORRECTED_ALPHA_TIMES_N = 97.66


def draw(results, figure, **options):
    ax = Figure().add_subplot()
    assert stabexp.plot(results, figure, ax=ax, **options) is ax
    return ax


def line(ax, label):
    """The only line with this label."""
    (match,) = [line for line in ax.lines if line.get_label() == label]
    return match


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def band(ax):
    """The lower and the upper edge of the first band, each with one value for each x."""
    x, y = ax.collections[0].get_paths()[0].vertices.T
    lower = [y[x == position].min() for position in np.unique(x)]
    upper = [y[x == position].max() for position in np.unique(x)]
    return np.array([lower, upper])


def checks(study, statement, version, **column_values):
    """The rows of `checks` for one version of a statement, with these values in other columns."""
    rows = study.checks
    for column, value in {"statement": statement, "version": version, **column_values}.items():
        rows = rows[rows[column] == value]
    return rows


def summary(study, quantity):
    return study.summary[study.summary["quantity"] == quantity]


@pytest.fixture(scope="module")
def logistic():
    return stabexp.measure(stabexp.RERMClassifier(lam=0.01), sizes=[30, 60, 120], **SMALL)


def test_a_sure_bound_meets_the_maximum_and_its_violations_are_ringed(logistic):
    ax = draw(logistic, "prop3")
    rows = summary(logistic, "distance")
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert "ℓ2 norm" in ax.get_ylabel()
    np.testing.assert_array_equal(line(ax, "largest measured").get_data(), [rows["n"], rows["max"]])
    np.testing.assert_array_equal(line(ax, "measured mean").get_ydata(), rows["mean"])
    np.testing.assert_allclose(band(ax), [rows["mean_low"], rows["mean_high"]])
    printed = line(ax, "Proposition 3, as printed")
    corrected = line(ax, "Proposition 3, corrected")
    np.testing.assert_allclose(printed.get_ydata(), PRINTED_ALPHA_TIMES_N / rows["n"], rtol=1e-3)
    np.testing.assert_allclose(
        corrected.get_ydata(), CORRECTED_ALPHA_TIMES_N / rows["n"], rtol=1e-3
    )
    assert (printed.get_linestyle(), corrected.get_linestyle()) == ("--", "-")
    violated = checks(logistic, "prop3", "printed", verdict="violated")
    rings = line(ax, "violates Proposition 3, as printed")
    np.testing.assert_array_equal(rings.get_data(), [violated["n"], violated["measured"]])
    assert "violates Proposition 3, corrected" not in legend(ax)
    assert "95% confidence interval" in legend(ax)


def test_each_gap_bound_meets_the_quantile_of_its_own_level(logistic):
    ax = draw(logistic, "cor1")
    gaps = summary(logistic, "gap")
    assert ax.get_yscale() == "symlog"
    ninety = line(ax, "measured 90% quantile")
    ninety_five = line(ax, "measured 95% quantile")
    samples = logistic.samples
    by_n = (samples["risk"] - samples["empirical_risk"]).groupby(samples["n"])
    np.testing.assert_allclose(ninety.get_ydata(), by_n.quantile(0.9))
    np.testing.assert_allclose(band(ax), [gaps["quantile_low"], gaps["quantile_high"]])
    classical = line(ax, "Bousquet–Elisseeff, with the corrected α")
    assert line(ax, "Corollary 1, corrected").get_marker() == ninety.get_marker()
    assert classical.get_marker() == ninety_five.get_marker() != ninety.get_marker()


def test_a_negative_gap_stays_in_view_inside_its_band(logistic):
    ax = draw(logistic, "thm2")
    measured = line(ax, "measured 90% quantile").get_ydata()
    assert ax.get_ylim()[0] < measured.min() < 0
    low, high = band(ax)
    assert np.all((low < measured) & (measured < high))


def test_theorem_1_shows_both_balls(logistic):
    ax = draw(logistic, "thm1")
    measured_ball = line(ax, "measured, ball of the measured radius").get_ydata()
    corrected_ball = line(ax, "measured, ball of the corrected radius").get_ydata()
    np.testing.assert_array_equal(measured_ball, summary(logistic, "rademacher")["mean"])
    np.testing.assert_array_equal(corrected_ball, checks(logistic, "thm1", "corrected").measured)


def test_bounds_on_the_risk_add_their_own_multiple_of_the_empirical_risk(logistic):
    ax = draw(logistic, "risk_bounds")
    means = logistic.samples.groupby("n").mean(numeric_only=True)
    for label, statement, weight in (("Theorem 2", "thm2", 2), ("Corollary 1", "cor1", 1)):
        bound = checks(logistic, statement, "corrected")["bound"].to_numpy()
        drawn = line(ax, f"{label}, corrected (90% of samples)").get_ydata()
        np.testing.assert_allclose(drawn, bound + weight * means["empirical_risk"])
    np.testing.assert_allclose(line(ax, "measured mean risk").get_ydata(), means["risk"])


def test_the_tail_follows_the_formulas_at_every_delta(logistic):
    ax = draw(logistic, "tail")
    alpha = CORRECTED_ALPHA_TIMES_N / 120
    deltas, radius = line(ax, "Lemma 1, corrected").get_data()
    np.testing.assert_allclose(radius, alpha * np.sqrt(2 * 120 * np.log(2 / deltas)), rtol=1e-3)
    mcdiarmid = line(ax, "McDiarmid, with the corrected α").get_ydata()
    expected = alpha * np.sqrt(120 / 2) * (1 + np.sqrt(-np.log(deltas)))
    np.testing.assert_allclose(mcdiarmid, expected, rtol=1e-3)
    deviations = logistic.samples.query("n == 120")["deviation"]
    measured = line(ax, "measured 1 − δ quantile").get_ydata()
    np.testing.assert_allclose(measured, np.quantile(deviations, 1 - deltas))


def test_the_cloud_lies_in_a_round_ball_and_is_enlarged(logistic):
    ax = draw(logistic, "cloud")
    fits = logistic.samples.query("n == 120")
    np.testing.assert_array_equal(
        line(ax, "one fit, projected").get_data(), [fits["view_x"], fits["view_y"]]
    )
    radius = checks(logistic, "lemma1", "corrected", n=120)["bound"].item()
    np.testing.assert_allclose(np.hypot(*line(ax, "Lemma 1, corrected").get_data()), radius)
    assert ax.get_aspect() == 1
    assert fits["view_x"].abs().max() < ax.child_axes[0].get_xlim()[1] < radius / 4


def test_ratios_are_the_largest_over_the_sizes(logistic):
    ax = draw(logistic, "ratios")
    worst = checks(logistic, "prop3", "printed")["ratio"].max()
    assert list(line(ax, "sure α, as printed").get_xdata()) == [worst]
    assert list(line(ax, "violated").get_xdata()) == [worst]
    worst_of_lemma_1 = checks(logistic, "lemma1", "corrected")["ratio"].max()
    assert line(ax, "Lemma 1, corrected").get_xdata() == worst_of_lemma_1


def test_a_quantity_carries_its_rate(logistic):
    rate = logistic.rates.query("quantity == 'deviation'").iloc[0]
    text = f"slope {rate.slope:.2f} [{rate.slope_low:.2f}, {rate.slope_high:.2f}]"
    assert legend(draw(logistic, "deviation"))[0].endswith(text.replace("-", "−"))


def test_a_bound_that_varies_by_pair_is_drawn_at_its_largest():
    study = stabexp.measure(stabexp.LinearSGDClassifier(), sizes=[20, 40], **SMALL)
    rows = checks(study, "prop4", "corrected", kind="sure")
    assert (rows["bound"] < rows["bound_max"]).all()
    drawn = line(draw(study, "prop4"), "Proposition 4, corrected, surely (its maximum)")
    np.testing.assert_array_equal(drawn.get_ydata(), rows["bound_max"])


def test_a_violation_of_a_bound_that_varies_shows_the_bound_that_failed():
    claim = stabexp.Claim("odd", "distance", lambda c: np.resize([1e-9, 100.0], 60))
    study = stabexp.measure(stabexp.RERMRegressor(), sizes=[20], claims=[claim], **SMALL)
    ax = draw(study, "odd")
    assert line(ax, "the ringed draw’s own bound").get_ydata() == [1e-9]
    measured = checks(study, "odd", "user").measured.item()
    assert line(ax, "violates Claim “odd”").get_ydata() == measured


def test_the_bracket_runs_from_the_witness_to_the_sharp_bound():
    learners = {"weak": stabexp.RERMRegressor(lam=0.1), "strong": stabexp.RERMRegressor(lam=1.0)}
    study = stabexp.measure(learners, sizes=[20], trials=5, pilot=4, search=30, n_jobs=1)
    ax = draw(study, "bracket")
    assert [t.get_text() for t in ax.get_yticklabels()] == ["weak\nn = 20", "strong\nn = 20"]
    for place, name in enumerate(learners):
        witness = study.witnesses.set_index("learner")["distance"][name]
        bound = checks(study, "prop3", "sharp", learner=name)["bound"].item()
        star = line(ax, f"{name}: witness of the search")
        assert star.get_xydata().tolist() == [[witness, place]]
        (bar,) = [c for c in ax.collections if c.get_label() == f"_{name}: range of the true α"]
        assert bar.get_segments()[0].tolist() == [[witness, place], [bound, place]]


def test_a_zero_among_positive_values_stays_in_view(logistic):
    rows = logistic.summary.copy()
    rows.loc[rows["n"] == 60, ["mean", "mean_low", "mean_high"]] = 0.0, math.nan, math.nan
    ax = draw(replace(logistic, summary=rows), "distance")
    assert ax.get_yscale() == "symlog"
    assert ax.get_ylim()[0] < 0


@pytest.mark.parametrize(
    ("figure", "x", "message"),
    [
        ("lema1", "n", "Did you mean 'lemma1'"),
        ("ranking", "n", "Unknown figure 'ranking'.*prop3"),
        ("prop3", "lambda", "Unknown x 'lambda'.*lam"),
        ("prop3", "loss", "Unknown x 'loss'"),
        ("prop4", "n", "no data.*Choose from: prop3"),
        ("bracket", "n", "no data.*search"),
        ("tail", "lam", "no axis for 'lam'"),
    ],
)
def test_what_cannot_be_drawn_is_refused(logistic, figure, x, message):
    with pytest.raises(InputError, match=message):
        draw(logistic, figure, x=x)


@pytest.mark.parametrize("results", [[], "results/ridge", [1, 2], {}])
def test_only_results_are_plotted(results):
    with pytest.raises(InputError, match="result"):
        draw(results, "distance")

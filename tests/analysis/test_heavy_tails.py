"""Means that a few draws carry, and curves that no single slope describes."""

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression

import stabexp
from stabexp.analysis import intervals
from stabexp.report import headlines

LEAST_SQUARES = LinearRegression(fit_intercept=False)
DATA = stabexp.SyntheticRegression(10)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(4))
def test_an_infinite_mean_gets_a_caution_and_a_median(seed):
    study = stabexp.measure(LEAST_SQUARES, DATA, sizes=[10], pilot=10, rng=seed)
    assert any("A few draws carry the mean of distance" in text for text in study.cautions)
    assert any("the median is" in line for line in headlines.of_study(study))
    medians = study.summary.set_index("quantity")["median"]
    assert medians["distance"] == study.pairs["distance"].median()
    assert medians["deviation"] == study.samples["deviation"].median()


@pytest.mark.sweep
@pytest.mark.parametrize("trials", [3, 30, 200])
def test_an_ordinary_mean_gets_no_caution(trials):
    quantities = ["squared_distance", "prediction_change"]
    study = stabexp.measure(LEAST_SQUARES, DATA, sizes=[100], trials=trials, quantities=quantities)
    assert not study.cautions
    assert not any("median" in line for line in headlines.of_study(study))


@pytest.mark.parametrize("trials", [200, 2000])
def test_how_often_known_distributions_count_as_heavy(trials):
    rng = np.random.default_rng(0)

    def share_heavy(draws):
        return np.mean([intervals.few_carriers(values, 1.5) is not None for values in draws])

    shape = (300, trials)
    assert share_heavy(rng.standard_cauchy(shape)) > 0.95
    assert share_heavy(rng.exponential(size=shape)) == 0
    assert share_heavy(rng.lognormal(size=shape)) < 0.02


def test_rare_equal_values_carry_a_mean_only_while_they_are_few():
    assert intervals.few_carriers(np.repeat([0.0, 1.0], [197, 3]), 1.5) == (3, 200, 1.0)
    assert intervals.few_carriers(np.repeat([0.0, 1.0], [180, 20]), 1.5) is None


@pytest.mark.parametrize(
    ("means", "expected"),
    [
        ([1, 3, 1], "rises and then falls"),
        ([1, 2, 2.1, 2, 1], "rises and then falls"),
        ([3, 1, 3], "falls and then rises"),
        ([4, 2, 2.1, 1], None),  # the rise is within the intervals
        ([1, 2, 3], None),
        ([1, 2], None),
    ],
)
def test_a_curve_turns_only_beyond_its_intervals(means, expected):
    assert intervals.turn(np.array(means) - 0.1, np.array(means) + 0.1) == expected


def legend_of(ax):
    legend = ax.get_legend() or ax.figure.legends[0]
    return " ".join(text.get_text() for text in legend.get_texts())


def test_a_peak_in_n_has_no_rate():
    learner = stabexp.RERMRegressor(lam=1e-3)
    study = stabexp.measure(learner, stabexp.SyntheticRegression(30), sizes=[3, 30, 300], trials=40)
    rate = study.rates.set_index("quantity").loc["deviation"]
    assert np.isnan(rate["slope"])
    assert rate["reason"] == "the mean rises and then falls"


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("dimensions", "words"), [((3, 30, 300), "rises and then falls"), ((1, 4, 16), "overall slope")]
)
def test_a_peak_in_a_sweep_has_no_overall_slope(dimensions, words):
    learner = stabexp.RERMRegressor(lam=1e-4)
    studies = {
        f"d={d}": stabexp.measure(
            learner, stabexp.SyntheticRegression(d), sizes=[30], trials=40, pilot=5
        )
        for d in dimensions
    }
    assert words in legend_of(stabexp.plot(studies, "distance", x="d"))


def test_no_plug_in_bound_is_made_from_pairs_that_never_moved():
    data = stabexp.SyntheticClassification(2)
    learner = DummyClassifier(strategy="most_frequent")
    study = stabexp.measure(learner, data, sizes=[400], trials=5, pilot=10)
    assert not study.pairs["distance"].any()
    assert study.samples["deviation"].mean() > 0.3
    assert set(study.checks["verdict"]) == {"not_applicable"}
    assert study.checks["reason"].str.contains("no measured pair moved the fit").all()

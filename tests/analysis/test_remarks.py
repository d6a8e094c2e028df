"""Each caution appears just past its threshold, and not just before it."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

import stabexp
from stabexp.analysis import bootstrap, ranking_remarks, study_remarks
from stabexp.analysis.noise import Noise, NoiseFloor
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.row_statistics import RowStatistics, replacement_standard_error
from stabexp.engine.audit import Audit
from stabexp.engine.given_job import Predicted

X, Y = stabexp.SyntheticRegression(2).sample(30, np.random.default_rng(0))


@pytest.fixture
def remarks():
    return Remarks()


def assert_caution(remarks, words):
    """There is one caution, which has these words; or none if `words` is None."""
    assert [words in caution for caution in remarks.cautions] == ([True] if words else [])


@pytest.mark.parametrize(
    ("distance", "error", "words"),
    [
        (0.0, 0.0, "exactly 0"),
        (0.9e-12, 0.0, "as small as the rounding"),
        (1.1e-12, 0.0, None),
        (1.0, 0.049, None),
        (1.0, 0.051, "certified error is 5%"),
    ],
)
def test_distances_that_are_noise(remarks, distance, error, words):
    remarks.on_distances(np.array([distance, np.nan]), np.array([error, np.nan]), 1.0)
    assert_caution(remarks, words)


@pytest.mark.parametrize(
    ("loose", "tight", "words"),
    [
        (1.0, 0.971, None),
        (1.0, 0.969, "moved from 1 to 0.969"),
        (0.009, 0.0, None),  # it is small beside the largest distance, 1
        (0.011, 0.0, "moved from 0.011 to 0"),
    ],
)
def test_a_tolerance_that_matters(remarks, loose, tight, words):
    audit = Audit(untightened=[loose], tightened=[tight])
    remarks.on_audits(LogisticRegression(), [(audit, np.array([loose, 1.0]))])
    assert_caution(remarks, words)


def test_the_most_frequent_warnings_are_cautions_and_the_others_are_counted(remarks):
    remarks.on_warnings([{f"w{count}": count for count in range(1, 8)}])
    assert remarks.cautions == [f"Warned {count} times: w{count}" for count in (7, 6, 5, 4, 3)]
    assert remarks.notes[-1] == "2 other warnings came 3 times in all."


def test_a_quantile_without_an_upper_limit_is_explained(remarks):
    study_remarks.on_study({"summary": [{"quantile_high": 1.0}]}, {}, 0.05, remarks)
    assert remarks.notes == []
    study_remarks.on_study({"summary": [{"quantile_high": np.nan}]}, {}, 0.05, remarks)
    assert 0.95**59 < 0.05 < 0.95**58
    assert "fewer than 59 trials" in remarks.notes[0]


@pytest.mark.parametrize(
    ("held_out", "words"),
    [([1.049] * 3, None), ([1.051] * 3, "flatters"), ([1.0, 1.2, 1.4], None)],  # last: by chance
)
def test_a_risk_that_flatters(remarks, draws_of, held_out, words):
    study_remarks._on_optimistic_risk([draws_of(risk=[1.0] * 3, held_out_risk=held_out)], remarks)
    assert_caution(remarks, words)


def held_against(floor, distances):
    return Noise(floor, np.array(distances), np.zeros(len(distances)))


@pytest.mark.parametrize("source", ["reseeded", "reordered", "nudged", "tolerance"])
def test_a_row_stands_out_above_one_and_a_half_times_the_largest_noise(source):
    floor = NoiseFloor(1.0, 1.0, 1.0, 1.0)._replace(**{source: 2.0})
    assert list(held_against(floor, [2.99, 3.01, 9, 9, 9]).covered[:2]) == [True, False]


@pytest.mark.parametrize(
    ("floor", "median", "threshold"),
    [
        (NoiseFloor(reseeded=1.0), 1.4, 2.1),
        (NoiseFloor(reseeded=1.0), 1.6, 1.5),
        (NoiseFloor(nudged=1.0), 2.4, 3.6),
        (NoiseFloor(nudged=1.0), 2.6, 1.5),
    ],
)
def test_a_median_row_that_is_noise_raises_the_threshold(floor, median, threshold):
    assert held_against(floor, [1, median, 9]).threshold == pytest.approx(threshold)


@pytest.mark.parametrize(
    ("top", "dominates"),
    [([2] * 49, True), ([2] * 50, False), ([16] * 9, True), ([16] * 10, False), ([14] * 10, True)],
)
def test_noise_dominates_if_it_covers_most_rows_and_comes_near_the_top(top, dominates):
    distances = top + [0.1] * (100 - len(top))
    assert held_against(NoiseFloor(1.0), distances).dominates == dominates


@pytest.mark.parametrize(
    ("clear_rows", "words"), [(0, "No row stands out"), (89, "Only 89 of 100"), (90, None)]
)
def test_a_ranking_within_the_noise_of_the_seed(remarks, clear_rows, words):
    distances = np.where(np.arange(100) < clear_rows, 2.0, 1.0)
    ranking_remarks.on_noise(held_against(NoiseFloor(1.0), distances), remarks)
    assert_caution(remarks, words)


@pytest.mark.parametrize(("clear_rows", "words"), [(0, "No row"), (9, "Only 9"), (10, None)])
def test_a_ranking_within_the_error_of_the_solver(remarks, clear_rows, words):
    errors = np.where(np.arange(20) < clear_rows, 0.5, 2.0)
    ranking_remarks._on_solver_error(Noise(NoiseFloor(), np.ones(20), errors), remarks)
    assert_caution(remarks, words)


def test_a_row_is_within_noise_up_to_its_certified_error_plus_rounding():
    compared = SimpleNamespace(
        distance=np.array([0.99, 1.01, 0.9e-12, 1.1e-12]), error=np.array([1, 1, np.nan, np.nan])
    )
    job = SimpleNamespace(
        y=np.zeros(4),
        changes=SimpleNamespace(donor_samples=[]),
        norm=SimpleNamespace(kind="coefficients", name="l2"),
        base=SimpleNamespace(point=1.0, space=SimpleNamespace(size=abs)),
        ranked=SimpleNamespace(selected=np.arange(4), groups=None),
        pool=None,
        ranks_by_removal=True,
    )
    moved = SimpleNamespace(compared=compared, held_out=np.zeros(4))
    records = SimpleNamespace(
        job=job, moved=moved, noise=[], audit=Audit(), warnings=[], pooled=None
    )
    rows = RowStatistics(records, stabexp.Table(X, Y), np.arange(4)).to_frame()
    assert list(rows["within_noise"]) == [True, False, True, False]


def test_noise_and_errors_are_in_the_targets_own_units():
    def rows(scale):
        table = stabexp.Table(X, scale * Y).standardized()
        trees = ExtraTreesRegressor(1, max_depth=2)
        return stabexp.influence(trees, table, rows=2, draws=5, resamples=0).rows

    columns = ["distance", "reseed_noise", "replacement_error"]
    small = rows(1)[columns]
    assert small.any().all()
    np.testing.assert_allclose(rows(64)[columns], 64 * small)


def test_the_standard_error_from_replacements_is_unbiased_for_sampling_without_repetition():
    population = np.array([1.0, 2, 4, 8, 16])
    samples = np.array([np.delete(population, k) for k in range(5)])  # every sample of four
    errors = replacement_standard_error(samples, 5)
    assert np.mean(errors**2) == pytest.approx(samples.mean(axis=1).var())


@pytest.mark.parametrize(("groups", "warned"), [(29, True), (30, False)])
def test_few_groups(groups, warned):
    run = {"groups": np.arange(30) % groups, "resamples": 0}
    cautions = stabexp.influence(LinearRegression(), X, Y, **run).cautions
    assert any(f"only {groups} groups" in caution for caution in cautions) == warned


class NeedsTheLargestTarget(Ridge):
    def fit(self, X, y):
        if Y.max() not in y:
            raise ValueError("it is missing")
        return super().fit(X, y)


def test_failed_fits_rank_first_and_failed_resamples_are_said_to_hide_spread():
    result = stabexp.influence(NeedsTheLargestTarget(), X, Y, perturbation="remove", resamples=9)
    assert result.rows["rank"][Y.argmax()] == 1
    assert any("on resamples failed" in caution for caution in result.cautions)
    assert any("the spread may be larger" in note for note in result.notes)


@pytest.mark.parametrize(
    ("rate", "words"), [(0.19, "is rare"), (0.21, None), (0.79, None), (0.81, "is rare")]
)
def test_a_rare_outcome(remarks, rate, words):
    fit = Predicted(np.zeros((1, 1)), np.zeros((1, 1), dtype=bool))
    bootstrap._on_rare_outcome(rate, fit, [fit], remarks)
    assert_caution(remarks, words)


def test_equal_probabilities_share_a_bin_of_the_calibration_curve():
    outcomes = np.repeat([0.0, 1.0], 20)
    predicted, observed = bootstrap._calibration(np.full(40, 0.25), outcomes, np.ones(40))
    assert (list(predicted), list(observed)) == ([0.25], [0.5])

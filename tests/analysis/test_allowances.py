"""Each error that a quantity carries reaches its interval and its verdict, at its full size."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge, SGDRegressor

import stabexp
from stabexp import Claim, Context
from stabexp.analysis import checks, estimates, sweeps
from stabexp.analysis.comparison import comparison_row
from stabexp.analysis.measurands import Limits
from stabexp.analysis.quantities import QUANTITIES, user_measurand
from stabexp.analysis.verdicts import judge, settle
from stabexp.engine.pairs import UnseenPredictions
from stabexp.theory.claims import Assertion

Z = stats.norm.ppf(0.975)
LIMITS = Limits(diameter=50, M=100, lipschitz=3)
MEASURANDS = QUANTITIES | {"mine": user_measurand("mine", None, len)}
SMALL = {"sizes": [30], "trials": 5, "pilot": 3}
# Leaving out one of ten pilot groups moves an estimate by ±1/3, so its standard error is 1.
UNIT_JACKKNIFE = np.array([0, *[1, -1] * 5]) / 3
# Twenty groups of test points, whose mean has a standard error of 1.
UNIT_COLUMNS = np.array([1, -1] * 10) * np.sqrt(19)


def evidence_for(name, draws, kind):
    return MEASURANDS[name].evidence(draws, LIMITS, Assertion("c", name, len, kind))


def judged(name, draws, kind, bound):
    claim = Assertion("c", name, lambda c: bound, kind)
    row = judge(claim, evidence_for(name, draws, kind), Context({"n": 2, "delta": 0.05}))
    settle([row])
    return row


def assert_p_value(row, exact):
    """The average over a shared error is taken on a grid, which errs a little on the safe side."""
    assert exact - 1e-12 <= row["p_value"] <= 1.25 * exact


def assert_refutes_up_to(threshold, name, draws):
    """A sure bound just below the threshold is violated, and one just above it is not."""
    assert judged(name, draws, "sure", threshold - 1e-6)["verdict"] == "violated"
    assert judged(name, draws, "sure", threshold + 1e-6)["verdict"] == "consistent"


@pytest.mark.parametrize(
    ("name", "error", "allowance"),
    [
        ("distance", 0.1, 0.1),
        ("squared_distance", 0.1, 2 * 2 * 0.1),
        ("loss_change", 0.1, 3 * 0.1),
        ("mine", 1e-4, 2 * 1e-4),  # twice the distance's relative error
        ("mine", 0.1, 2 * 1e-3),  # but at most 0.1%
    ],
)
def test_a_value_of_a_pair_is_spared_the_solvers_error(draws_of, name, error, allowance):
    draws = draws_of(distance=[[2.0]], certified_error=[[error]], values=[{name: [[2.0]]}])
    assert_refutes_up_to(2 - allowance, name, draws)


@pytest.mark.parametrize("name", ["distance", "loss_change", "gap"])
def test_rounding_does_not_refute_a_bound_of_zero(draws_of, name):
    draws = draws_of(
        distance=[[1e-15]],
        values=[{"loss_change": [[1e-15]]}],
        fit_norm=[1.0 if name == "distance" else 0.0],
        risk=[1 + 1e-15],
        empirical_risk=[1.0],
    )
    assert judged(name, draws, "sure", 0)["verdict"] == "consistent"


def test_a_quantity_of_pairs_knows_its_range(draws_of):
    draws = draws_of(values=[{"paired_gap": [[value]]} for value in np.linspace(-2, 1, 50)])
    assert judged("paired_gap", draws, "mean", 0)["p_value"] > 0.5
    assert judged("distance", draws, "sure", 49)["verdict"] == "consistent"
    assert judged("distance", draws, "sure", 51)["verdict"] == "vacuous"


def test_a_mean_over_test_points_carries_their_error(draws_of):
    name = "mean_loss_change"
    draws = draws_of(values=[{name: [10 + UNIT_COLUMNS]}] * 500)
    mean, quantile = QUANTITIES[name].estimates(draws)
    assert mean == quantile == pytest.approx((10, 10 - Z, 10 + Z))
    assert_refutes_up_to(10 - 4, name, draws)
    assert_p_value(judged(name, draws, "mean", 8), stats.t.sf(2, 19))


@pytest.mark.parametrize(("shift", "centre_error"), [(0.0, 10 / np.sqrt(400)), (0.25, 0.75)])
def test_a_deviation_is_spared_the_error_of_its_centre(draws_of, shift, centre_error):
    # The larger of two estimates counts: the deviation over √pilot, and the jackknife's 3 × shift.
    draws = draws_of(
        pilot=400,
        deviations=[np.full(11, 10.0)],
        centre_shifts=[np.full(11, shift)],
        fit_error=[0.1],
    )
    assert_refutes_up_to(10 - 4 * centre_error - 2 * 0.1, "deviation", draws)


def test_a_mean_deviation_carries_the_pilots_error_and_bias(draws_of):
    # Each estimate without one group is 0.1 higher, which is a bias of 9 × 0.1.
    deviations = 10 + UNIT_JACKKNIFE + np.array([0] + [0.1] * 10)
    draws = draws_of(is_exact=True, deviations=[deviations] * 500, fit_error=[0.05] * 500)
    half_width = stats.t.ppf(0.975, 9) + 2 * 0.05
    for estimate in QUANTITIES["deviation"].estimates(draws):
        assert estimate == pytest.approx((10, 10 - half_width - 0.9, 10 + half_width))
    assert_p_value(judged("deviation", draws, "mean", 10 - 0.9 - 0.1 - 2), stats.t.sf(2, 9))


def test_a_probability_allows_for_the_pilots_error_in_the_largest_deviations(draws_of):
    # The centre's error moves the two halves in opposite directions, and so not their mean.
    deviations = [10 + UNIT_JACKKNIFE] * 100 + [5 - UNIT_JACKKNIFE] * 100
    draws = draws_of(deviations=deviations)
    assert_p_value(judged("deviation", draws, "probability", 8), stats.t.sf(2, 9))


def test_two_pilot_groups_are_too_few_for_a_jackknife_in_a_test(draws_of):
    # The two groups agree by chance, but the centre's error is still about 10/√2.
    draws = draws_of(pilot=2, deviations=[np.full(3, 10.0)] * 100)
    assert judged("deviation", draws, "mean", 5)["verdict"] == "consistent"


def test_the_rademacher_complexity_carries_the_error_of_its_radius(draws_of):
    deviations = 10 + UNIT_JACKKNIFE + np.array([0] + [0.1] * 10)
    draws = draws_of(deviations=[deviations] * 100, signed_mean=[0.5] * 100)
    half_width = stats.t.ppf(0.975, 9)
    mean = QUANTITIES["rademacher"].estimates(draws).mean
    assert mean == pytest.approx(0.5 * np.array([10, 10 - half_width - 0.9, 10 + half_width]))
    evidence = evidence_for("rademacher", draws, "mean")
    assert evidence.shared_error == pytest.approx(0.5 * (half_width + 0.9) / Z)
    assert evidence.errors == pytest.approx(0.5 * 0.9)


def test_a_gap_carries_the_error_of_the_test_points_and_of_the_solver(draws_of):
    trials = np.ones(500)
    draws = draws_of(risk=9 * trials, empirical_risk=trials, risk_error=trials)
    for estimate in QUANTITIES["gap"].estimates(draws):
        assert estimate == pytest.approx((8, 8 - Z, 8 + Z))
    assert_p_value(judged("gap", draws, "mean", 6), stats.norm.sf(2))
    # The solver's error moves each of the two risks by up to 3 times as much.
    draws = draws_of(risk=[9.0], empirical_risk=[1.0], risk_error=[1.0], fit_error=[0.1])
    assert_refutes_up_to(8 - 4 - 2 * 3 * 0.1, "gap", draws)


def test_a_gap_allows_for_one_rare_example_with_the_largest_loss(draws_of):
    # At n = 2, an example with a loss of 60 in one trial of 30 makes the true mean gap 0.
    draws = draws_of(risk=np.linspace(0.9, 1.1, 30), largest_loss=[60.0] * 30)
    assert judged("gap", draws, "mean", 0)["p_value"] > 0.05


@pytest.mark.parametrize(
    ("fields", "low"),
    [
        ({"is_exact": True, "certified_error": [[0.25]] * 3}, 0.75),
        ({"is_exact": False, "certified_error": [[0.25]] * 3}, 1),  # measured where it stops
        ({"fit_norm": [1e13] * 3}, 0),  # a distance of 1 is then rounding
    ],
)
def test_the_interval_of_a_distance_includes_the_solvers_noise(draws_of, fields, low):
    mean = QUANTITIES["distance"].estimates(draws_of(**fields)).mean
    assert mean == pytest.approx((1, low, 2 - low))


def test_a_distance_has_no_negative_limit(draws_of):
    assert QUANTITIES["distance"].estimates(draws_of(distance=[[0.1], [1.0]])).mean.low == 0


def test_the_efron_stein_ratio_takes_out_the_variance_of_the_centre(draws_of):
    deviations = [np.sqrt(10 + UNIT_JACKKNIFE)] * 3
    distances = [[1 - 1e-9], [1], [1 + 1e-9]]
    ratio = draws_of(pilot=4, deviations=deviations, distance=distances).efron_stein()
    relative_error = stats.t.ppf(0.975, 9) / 8
    assert ratio == pytest.approx(8 * np.exp([0, -relative_error, relative_error]))


@pytest.mark.parametrize(("error", "has_ratio"), [(0.99, True), (1.01, False)])
def test_distances_within_the_solvers_error_give_no_efron_stein_ratio(draws_of, error, has_ratio):
    draws = draws_of(is_exact=True, certified_error=[[error]] * 3)
    assert (draws.efron_stein() is not None) == has_ratio


def compared(draws):
    """The row of `comparison` for a classifier with these draws."""
    draws.cell.learner.target = SimpleNamespace(classes=[[0, 1]])
    draws.cell.source = SimpleNamespace(target_unit=1.0)
    draws.cell.scoring = SimpleNamespace(name="zero_one")
    draws.cell.norm = SimpleNamespace(kind="predictions")
    draws.cell.outputs = "scores"
    return comparison_row(draws)


def test_the_instability_carries_the_error_of_the_points(draws_of):
    # Every pair of trials differs by the same amounts. The last point was in one of the samples.
    moves = np.array([[1.0], [3.0], [1.0], [3.0], [np.nan]])
    pair = [
        UnseenPredictions(np.zeros((5, 1)), np.zeros((5, 1))),
        UnseenPredictions(moves, moves > 2),
    ]
    row = compared(draws_of(watched=pair * 3))
    assert row["instability_high"] == pytest.approx(2 + Z * 1 / np.sqrt(4))
    assert row["label_change"] == 0.5


def test_the_risk_in_a_figure_carries_the_error_of_the_test_points():
    study = stabexp.measure(stabexp.RERMRegressor(), **SMALL)
    study.samples["risk"] = 9.0
    study.samples["risk_error"] = 1.0
    (points,) = sweeps.sweeps(study, "n")
    band = estimates.mean_risk(sweeps.Curve(study, "", "n", points), "risk")
    assert band[:, 0] == pytest.approx((9, 9 - Z, 9 + Z))


def test_a_check_reports_the_witness_even_if_the_bound_holds():
    claims = [Claim("loose", "distance", lambda c: 1.0)]
    study = stabexp.measure(stabexp.RERMRegressor(), search=20, claims=claims, **SMALL)
    measured = study.checks.query("statement == 'loose'")["measured"].item()
    assert measured == study.witnesses["distance"].item() > study.pairs["distance"].max()


def test_a_witness_that_is_excused_by_its_error_does_not_undo_a_violation():
    drawn = {"bound": 1, "bound_max": 1, "measured": 2, "verdict": "violated", "reason": "drawn"}
    witness = drawn | {"measured": 3, "verdict": "consistent", "reason": ""}
    assert checks._worse_check(drawn, witness) == drawn


def test_one_bound_cannot_change_what_the_next_one_sees():
    def meddling(context):
        context.risk[:] = 0
        return 1

    with pytest.raises(stabexp.InputError, match="read-only"):
        stabexp.measure(stabexp.RERMRegressor(), claims=[Claim("c", "gap", meddling)], **SMALL)


def test_an_intercept_counts_as_a_feature_in_the_bound_on_features():
    def feature_bound(learner):
        study = stabexp.measure(learner, stabexp.SyntheticRegression(2, feature_bound=2), **SMALL)
        return study.parameters.query("name == 'B'")["value"].item()

    assert feature_bound(Ridge(fit_intercept=False)) == 2
    assert feature_bound(Ridge()) == pytest.approx(np.sqrt(2**2 + 1))


def test_the_efron_stein_ratio_needs_a_fixed_seed_a_hilbert_norm_and_one_replacement():
    def has_ratio(learner, **settings):
        return not stabexp.measure(learner, **settings, **SMALL).efron_stein.empty

    assert not has_ratio(stabexp.RERMRegressor(), norm=4)
    assert not has_ratio(stabexp.RERMRegressor(), perturbation="remove")
    assert has_ratio(SGDRegressor(max_iter=1, tol=None, random_state=0))
    assert not has_ratio(SGDRegressor(max_iter=1, tol=None))


def test_a_plug_in_bound_says_that_it_is_no_guarantee_and_needs_its_constants_in_that_norm():
    def plug_in_checks(norm):
        rows = stabexp.measure(Ridge(), norm=norm, **SMALL).checks
        return rows.query("version == 'plug_in'").set_index("statement")

    assert "no guarantee" in plug_in_checks(2).loc["cor1", "reason"]
    assert "cor1" not in plug_in_checks(4).index  # L rests on a radius in ℓ2

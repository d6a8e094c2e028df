"""Quantities of the user's own and optional ones, against plain computations."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import stabexp
from stabexp import Claim, InputError, Quantity
from stabexp.analysis.quantities import QUANTITIES
from stabexp.theory.statements import STATEMENTS

RUN = {"sizes": [30, 120], "trials": 25, "pairs": 2, "pilot": 10}
SMALL = {"sizes": [30], "trials": 6, "pilot": 3}
RIDGE = stabexp.RERMRegressor()
TABLE = stabexp.Table(*stabexp.SyntheticRegression().sample(5000, 0))  # it has a known h*
OPTIONAL = [name for name, quantity in QUANTITIES.items() if quantity.optional]


def by_hand(pair):
    basis = np.eye(pair.X.shape[1])
    return np.linalg.norm(pair.before(basis) - pair.after(basis))


@pytest.fixture(scope="module")
def study():
    mine = Quantity("mine", by_hand, label="my $distance$")
    claims = [
        Claim(f"{name} {verdict}", name, lambda c, bound=bound: bound, kind="mean")
        for name in (*QUANTITIES, "mine")
        for verdict, bound in (("true", 100.0), ("false", -1.0 if "gap" in name else 1e-9))
    ]
    return stabexp.measure(RIDGE, TABLE, quantities=[mine], claims=claims, **RUN)


def test_a_distance_by_hand_equals_the_built_in_one(study):
    np.testing.assert_allclose(study.pairs["mine"], study.pairs["distance"], rtol=1e-9)
    for table in (study.summary, study.rates):
        mine, ours = (
            table[table["quantity"] == q].select_dtypes("number") for q in ("mine", "distance")
        )
        np.testing.assert_allclose(mine, ours, rtol=1e-6)
    np.testing.assert_array_equal(study.pairs["squared_distance"], study.pairs["distance"] ** 2)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [*QUANTITIES, "mine"])
def test_each_has_intervals_a_rate_verdicts_and_figures(study, name):
    rows = study.summary.query("quantity == @name")
    assert list(rows["mean_low"] < rows["mean"]) == [True, True]
    assert len(study.rates.query("quantity == @name")) == 1
    verdicts = study.checks.groupby("statement")["verdict"].agg(set)
    assert verdicts[f"{name} false"] == {"violated"}
    assert "violated" not in verdicts[f"{name} true"]
    ax = stabexp.plot(study, name, ax=Figure().add_subplot())
    assert list(ax.lines[0].get_ydata()) == list(rows["mean"])
    if name == "mine" or not QUANTITIES[name].is_expectation:
        curve = stabexp.plot(study, "tail", quantity=name, ax=Figure().add_subplot()).lines[0]
        deltas, values = curve.get_data()
        assert values[deltas == 0.05] == pytest.approx(rows["quantile"].iloc[-1])


@pytest.mark.sweep
@pytest.mark.parametrize("name", STATEMENTS)
def test_each_statement_is_about_known_things_and_has_a_figure(name):
    statement = STATEMENTS[name]
    assert statement.quantity in QUANTITIES
    assert statement.companion in (None, *STATEMENTS)

    class Stated(stabexp.RERMRegressor):
        def stability(self, problem):
            return stabexp.Stability(loss="squared", alpha=100 / problem.n, radius=3)

    learners = {"sgd": stabexp.LinearSGDRegressor(), "user": Stated()}
    data = TABLE if "local" in statement.versions else None
    found = stabexp.measure(learners.get(statement.family, RIDGE), data, **SMALL)
    ax = stabexp.plot(found, name, ax=Figure().add_subplot())
    assert any(statement.title in line.get_label() for line in ax.lines)


@pytest.mark.thorough
def test_a_stored_study_keeps_them(study, tmp_path):
    stabexp.save(study, tmp_path, figures=["mine", {"figure": "tail", "quantity": "mine"}])
    loaded = stabexp.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.pairs, study.pairs)
    assert {p.name for p in tmp_path.glob("figures/*.png")} == {"mine.png", "tail-mine.png"}
    both = {"with": loaded, "without": stabexp.measure(RIDGE, **SMALL)}
    assert r"my \$distance\$" in stabexp.plot(both, "mine", ax=Figure().add_subplot()).get_ylabel()


@pytest.mark.thorough
def test_asking_for_more_changes_no_other_number():
    noisy = Quantity("noisy", lambda pair: np.random.rand())  # noqa: NPY002
    wrecker = Quantity("wrecker", lambda pair: (pair.X.fill(0), pair.y.fill(0), 1)[-1])
    plain = stabexp.measure(RIDGE, **SMALL)
    more = [
        stabexp.measure(RIDGE, quantities=[wrecker, noisy, *OPTIONAL], n_jobs=j, **SMALL)
        for j in (1, 2)
    ]
    pd.testing.assert_frame_equal(more[0].pairs, more[1].pairs)
    pd.testing.assert_frame_equal(more[0].pairs[plain.pairs.columns], plain.pairs)
    pd.testing.assert_frame_equal(more[0].samples, plain.samples)
    assert more[0].pairs["noisy"].nunique() == 6


def test_the_mean_change_of_loss_on_a_table_is_the_mean_over_its_rows():
    X, y = stabexp.SyntheticRegression(3).sample(77, np.random.default_rng(0))

    def plainly(pair):
        return np.abs((pair.after(X) - y) ** 2 - (pair.before(X) - y) ** 2).mean()

    wanted = ["mean_loss_change", Quantity("plainly", plainly)]
    pairs = stabexp.measure(RIDGE, stabexp.Table(X, y), quantities=wanted, pairs=3, **SMALL).pairs
    np.testing.assert_allclose(pairs["mean_loss_change"], pairs["plainly"], rtol=1e-9, atol=1e-15)
    assert (pairs["mean_loss_change"] <= pairs["loss_change"]).all()


@pytest.mark.thorough
def test_one_neighbour_loses_its_label_with_the_chance_of_a_coin_over_n():
    # The removed example is a point's nearest with chance 1/n, and the next differs in half.
    data = stabexp.SyntheticClassification(3, noise=0.5)
    claims = [
        Claim(f"{c}/n", "mean_loss_change", lambda x, c=c: c / x.n, kind="mean")
        for c in (0.5, 0.25)
    ]
    run = {"sizes": [30], "trials": 60, "pairs": 3, "pilot": 3, "perturbation": "remove"}
    found = stabexp.measure(KNeighborsClassifier(1), data, claims=claims, **run)
    row = found.summary.set_index("quantity").loc["mean_loss_change"]
    assert row["mean_low"] < 0.5 / 30 < row["mean_high"]
    assert list(found.checks.query("version == 'user'")["verdict"]) == ["consistent", "violated"]


@pytest.mark.parametrize("learner", [stabexp.RERMClassifier(), LogisticRegression()])
def test_at_one_given_point_the_change_of_prediction_is_the_distance(learner):
    point = np.full((1, 10), 0.3)
    found = stabexp.measure(learner, points=point, quantities="prediction_change", **SMALL)
    assert found.norm == "predictions"
    np.testing.assert_allclose(found.pairs["prediction_change"], found.pairs["distance"], rtol=1e-9)


def test_over_random_points_its_mean_square_is_that_of_the_prediction_norm():
    run = {"sizes": [50], "trials": 50, "pairs": 60, "pilot": 3, "norm": "predictions"}
    pairs = stabexp.measure(RIDGE, quantities="prediction_change", **run).pairs
    squares = (pairs[["prediction_change", "distance"]] ** 2).mean()
    assert squares["prediction_change"] == pytest.approx(squares["distance"], rel=0.15)


def test_a_bound_sees_the_risks_of_each_trial():
    claims = [
        Claim("equal", "gap", lambda c: c.risk - c.empirical_risk),
        Claim("below", "gap", lambda c: c.risk - 2 * c.empirical_risk),
        Claim("equal on average", "gap", lambda c: c.risk - c.empirical_risk, kind="mean"),
    ]
    table = stabexp.Table(*stabexp.SyntheticRegression().sample(500, np.random.default_rng(0)))
    checks = stabexp.measure(RIDGE, table, claims=claims, **RUN).checks.query("version == 'user'")
    assert list(checks["verdict"]) == ["consistent", "violated", "consistent"] * 2


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda pair: 1 / 0, "ZeroDivisionError"),
        (lambda pair: None, "it gave None"),
        (lambda pair: "3", "it gave '3'"),
        (lambda pair: np.nan, "it gave nan"),
        (lambda pair: pair.before(pair.X), "it gave 30 values"),
        (lambda pair: pair.after(pair.X[0]), "reshape"),
        (lambda: 1, "TypeError"),
    ],
)
def test_a_function_that_gives_no_number_stops_the_study_before_it_starts(
    function, cause, tmp_path
):
    with pytest.raises(InputError, match=f"'mine' failed for RERMRegressor at n=30.*{cause}"):
        stabexp.measure(
            RIDGE, quantities=[Quantity("mine", function)], out=tmp_path / "out", **SMALL
        )
    assert not (tmp_path / "out").exists()


def test_a_function_that_fails_later_costs_only_its_own_values():
    mine = Quantity("mine", lambda pair: 1 / (len(pair.y) - 120))
    found = stabexp.measure(RIDGE, quantities=[mine], **RUN)
    assert list(found.pairs.groupby("n")[["distance", "mine"]].count().to_numpy().ravel()) == [
        50,
        50,
        50,
        0,
    ]
    assert set(found.failures["phase"]) == {"quantity"}
    (caution,) = found.cautions
    assert "'mine' gave no number for 50 of the pairs" in caution


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: {"quantities": ["squared_distanse"]}, "Did you mean 'squared_distance'"),
        (lambda: {"quantities": [by_hand]}, "as a stabexp.Quantity"),
        (lambda: {"quantities": [Quantity("distance", by_hand)]}, "Rename yours"),
        (lambda: {"quantities": [Quantity("trial", by_hand)]}, "Rename yours"),
        (lambda: {"quantities": [Quantity("tail", by_hand)]}, "Rename yours"),
        (lambda: {"quantities": [Quantity("q", by_hand), Quantity("q", len)]}, "Two different"),
        (lambda: {"quantities": [Quantity("q", 3)]}, "needs a function"),
        (lambda: {"claims": [Claim("c", Quantity("q", by_hand).name, len)]}, "Unknown quantity"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        stabexp.measure(RIDGE, **SMALL, **arguments())


def test_a_claim_may_keep_the_name_of_a_quantity_that_is_not_measured():
    found = stabexp.measure(
        RIDGE, claims=[Claim("squared_distance", "distance", lambda c: 1)], **SMALL
    )
    assert "Claim" in stabexp.plot(found, "squared_distance", ax=Figure().add_subplot()).get_title()


def test_a_quantity_that_no_pair_moved_is_not_passed_off_as_zero():
    rare = Quantity("rare", lambda pair: float(pair.distance > 100))
    (caution,) = stabexp.measure(RIDGE, quantities=[rare, "squared_distance"], **SMALL).cautions
    assert "'rare' is exactly 0 for all 6 pairs" in caution

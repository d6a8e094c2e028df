"""Whole studies: a false claim fails, a true one with no slack does not, and doubt is said."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import stabexp
from stabexp import Claim
from stabexp.analysis.quantities import QUANTITIES
from stabexp.report import findings


def own(study):
    return study.checks.query("version == 'user'").set_index("statement")


@pytest.mark.parametrize(("bound", "pilot"), [(0.13, 100), (0.10, 100), (0.02, 20)])
def test_a_mean_deviation_above_its_bound_is_caught(bound, pilot):
    claims = [Claim("low", "deviation", lambda c: bound, kind="mean")]
    study = stabexp.measure(
        stabexp.RERMRegressor(lam=0.01), sizes=[100], pilot=pilot, claims=claims
    )
    assert own(study).loc["low", "measured"] == pytest.approx(0.162, rel=0.05)
    assert own(study).loc["low", "verdict"] == "violated"


def test_a_clearly_positive_mean_gap_is_caught():
    claims = [
        Claim(f"{name} {bound}", name, lambda c, bound=bound: bound, kind="mean")
        for name in ("gap", "paired_gap")
        for bound in (0, 0.06, 0.2)
    ]
    data = stabexp.SyntheticClassification(20, noise=0.2)
    study = stabexp.measure(stabexp.RERMClassifier(lam=0.01), data, sizes=[50], claims=claims)
    assert list(own(study)["verdict"] == "violated") == [True, True, False] * 2
    assert own(study).loc["gap 0", "test"] == "approximate"


@pytest.mark.thorough
def test_too_few_trials_are_inconclusive_everywhere(tmp_path):
    claims = [Claim("low", "deviation", lambda c: 0.02, kind="mean")]
    run = {"sizes": [100], "trials": 10, "pilot": 10, "out": tmp_path, "figures": []}
    study = stabexp.measure(stabexp.RERMRegressor(lam=0.01), claims=claims, **run)
    row = own(study).loc["low"]
    assert (row["verdict"], row["inconclusive"], row["ratio"] > 6) == ("consistent", True, True)
    (sentence,) = [text for text in findings.of_study(study) if "No stated claim" in text]
    legend = stabexp.plot(study, "low", ax=Figure().add_subplot()).get_legend().get_texts()
    in_figure = " ".join(text.get_text() for text in legend).replace("\n", " ")
    for text in (sentence, repr(study), in_figure, (tmp_path / "report.html").read_text("utf-8")):
        assert "inconclusive" in text
        assert "raise trials and pilot" in text
    checks = study.checks
    above = (checks["measured"] > checks["bound"]) & (checks["verdict"] != "violated")
    assert list(checks["inconclusive"]) == list(above)


def test_a_sure_claim_must_survive_the_witness():
    drawn = stabexp.measure(stabexp.RERMRegressor(), sizes=[50], quantities="squared_distance")
    largest = drawn.summary.set_index("quantity")["max"]
    claims = [
        Claim(name, name, lambda c, name=name: 1.05 * largest[name])
        for name in ("distance", "squared_distance", "loss_change")
    ]
    study = stabexp.measure(stabexp.RERMRegressor(), sizes=[50], search=300, claims=claims)
    assert set(own(study)["reason"]) == {"exceeded by the witness of the worst-case search"}
    assert own(study).loc["distance", "measured"] == study.witnesses["distance"].item()
    assert "violated" not in set(study.checks.query("version == 'corrected'")["verdict"])


def test_a_bound_on_a_gap_is_judged_by_the_risk_that_it_promises():
    study = stabexp.measure(stabexp.RERMClassifier(lam=0.01), sizes=[640, 8000], trials=10, pilot=3)
    rows = study.checks.query("statement == 'thm2' and version == 'corrected'")
    M = study.parameters.query("name == 'M'")["value"].iloc[0]
    implied = rows["bound"].to_numpy() + 2 * study.samples.groupby("n")["empirical_risk"].mean()
    assert rows["bound"].iloc[0] < M < implied[640]
    assert list(rows["verdict"]) == ["vacuous", "consistent"]
    np.testing.assert_allclose(rows["risk_bound"], implied)
    np.testing.assert_allclose(rows["risk_at_zero"], np.log(2))
    assert "does not beat h = 0" in rows["reason"].iloc[1]


def test_the_summary_of_theorem_1_leads_with_the_measured_radius():
    study = stabexp.measure(stabexp.RERMClassifier(lam=0.01), sizes=[640], trials=60, pilot=20)
    bound = study.checks.query("statement == 'thm1' and version == 'corrected'")["bound"].item()
    ratio = study.summary.query("quantity == 'rademacher'")["mean"].item() / bound
    (line,) = [
        w for w in map(str.split, repr(study).splitlines()) if w[:2] == ["thm1", "corrected"]
    ]
    assert float(line[3]) == pytest.approx(ratio, rel=0.01)
    assert ratio < 0.1


def rates(learner, data, n, truth, studies, share):
    """For each (quantity, kind): how often its true claim and its shrunken one are refuted."""
    claims = [
        Claim(
            f"{quantity} {kind} {times}",
            quantity,
            lambda c, v=value, t=times: v - (1 - t) * abs(v),
            kind=kind,
        )
        for (quantity, kind), value in truth.items()
        for times in (1, share(quantity))
    ]
    found = [
        own(stabexp.measure(learner, data, sizes=[n], claims=claims, rng=1 + k))
        for k in range(studies)
    ]
    # Each claim as if it stood alone beside the theory's own tests, of which there are 13.
    p = np.array([each["p_value"] for each in found])
    return zip(
        truth, (p[:, ::2] <= 0.01).mean(axis=0), (14 * p[:, 1::2] <= 0.01).mean(axis=0), strict=True
    )


@pytest.mark.slow
def test_power_and_false_alarms_of_each_quantity():
    learner, data, n = stabexp.RERMRegressor(lam=0.01), stabexp.SyntheticRegression(), 50
    optional = [name for name, quantity in QUANTITIES.items() if quantity.optional]
    # Many long studies, each with its own centre and test points, stand in for the truth.
    run = {"sizes": [n], "trials": 1000, "pilot": 1000, "quantities": optional}
    long = [stabexp.measure(learner, data, rng=10_000 + k, **run).summary for k in range(30)]
    means = sum(each.set_index("quantity")[["mean", "quantile"]] for each in long) / len(long)
    # The estimation error is measured only on a table.
    quantities = {name: q for name, q in QUANTITIES.items() if name != "estimation_error"}
    truth = {(name, "mean"): means.loc[name, "mean"] for name in quantities}
    truth |= {
        (k, "probability"): means.loc[k, "quantile"]
        for k, q in quantities.items()
        if not q.is_expectation
    }

    def share(quantity):
        return 0.5 if QUANTITIES[quantity].signed else 0.8

    powers = {}
    for (quantity, kind), alarms, power in rates(learner, data, n, truth, 300, share):
        print(f"{quantity:18} {kind:12} false alarms {alarms:.1%}, power {power:.0%}")
        assert alarms <= 0.01 + 3 * np.sqrt(0.01 / 300), (quantity, kind)
        powers[quantity, kind] = power
    assert min(powers[name, "mean"] for name in ("deviation", "gap", "paired_gap")) >= 0.9


class Rare:
    def sample(self, n, rng):
        return np.ones((n, 1)), 1.0 * (rng.random(n) < 0.002)


@pytest.mark.slow
def test_equal_deviations_on_the_bound_raise_few_false_alarms():
    # h is 0 in 96% of the samples, where its deviation is E h exactly.
    claims = [Claim("tight", "deviation", lambda c: 0.002 / 1.25, kind="probability")]
    learner = stabexp.RERMRegressor(lam=0.25)
    studies = (
        stabexp.measure(learner, Rare(), sizes=[20], claims=claims, rng=k) for k in range(150)
    )
    assert np.mean([own(study)["p_value"].item() <= 0.01 for study in studies]) <= 0.03

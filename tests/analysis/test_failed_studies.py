"""No part of a study takes the fits that worked for all of them."""

from pathlib import Path

import numpy as np
import pytest

import stabexp
from stabexp.report import findings, headlines

SAFE = stabexp.Claim("safe", "distance", lambda c: 100.0)
OLD_FOLDER = Path(__file__).parents[1] / "release" / "format-1" / "study-1.1"


class Average:
    """h = scale·mean(y·x). It raises if y[0] is above `highest`, or for a size in `bad_sizes`."""

    def __init__(self, scale=1.0, highest=np.inf, bad_sizes=()):
        self.scale = scale
        self.highest = highest
        self.bad_sizes = bad_sizes

    def fit(self, X, y):
        if y[0] > self.highest or len(y) in self.bad_sizes:
            raise ValueError("no fit")
        self.h = self.scale * X.T @ y / len(y)
        return self

    def predict(self, X):
        return X @ self.h


def run(learners, sizes=(20, 40), **options):
    data = stabexp.SyntheticRegression(3)
    return stabexp.measure(learners, data, sizes=sizes, trials=30, pilot=20, **options)


@pytest.mark.thorough
def test_failed_trials_come_first_and_mark_every_table(tmp_path):
    stabexp.save(run(Average(highest=0), claims=[SAFE]), tmp_path / "study", figures=[])
    study = stabexp.load(tmp_path / "study")
    failed = 30 - len(study.pairs.query("n == 40"))
    assert 5 < failed < 25

    for lines in (headlines.of_study(study), findings.of_study(study)):
        assert lines[0].startswith("Fits failed")
        assert f"in {failed} of 30 trials at n = 40" in lines[0]
    assert f"{failed}/30 at n = 40" in repr(study)
    assert set(study.summary.query("n == 40")["failed_trials"]) == {failed}
    assert study.comparison.query("n == 40")["failed_trials"].item() == failed
    assert "only the fits that worked" in study.rates.set_index("quantity")["reason"]["distance"]
    checks = study.checks.query("verdict != 'not_applicable'")
    assert checks["inconclusive"].all()
    assert checks["reason"].str.contains("some fits failed").all()


def test_a_value_that_was_measured_still_refutes_a_sure_claim():
    study = run(Average(highest=0), claims=[stabexp.Claim("bold", "distance", lambda c: 1e-9)])
    assert set(study.checks.query("statement == 'bold'")["verdict"]) == {"violated"}


@pytest.mark.sweep
@pytest.mark.parametrize(("bad_size", "perturbation"), [(80, "replace"), (79, "remove")])
def test_a_largest_size_without_any_pair_is_named(bad_size, perturbation):
    study = run(Average(bad_sizes=[bad_size]), [20, 40, 80], perturbation=perturbation)
    lines = headlines.of_study(study)
    assert lines[0].startswith("Fits failed in 30 of 30 trials at n = 80.")
    assert any(line.startswith("At n = 40, where the fits worked,") for line in lines)
    assert study.rates.set_index("quantity")["reason"]["distance"].endswith("n = 20 to 40")


@pytest.mark.thorough
@pytest.mark.parametrize("fault", [{"highest": 0}, {"bad_sizes": [40]}])
def test_a_learner_with_failed_fits_is_not_the_steadiest(fault):
    study = run({"frail": Average(0.01, **fault), "plain": Average(), "bold": Average(2.0)})
    assert study.comparison.sort_values("instability")["learner"].iloc[0] == "frail"
    lines = headlines.of_study(study)
    assert lines[1] == "Learners with failed fits are not ranked: frail."
    assert any(line.startswith("plain has the steadiest") for line in lines)


def test_without_failures_nothing_is_said_of_them():
    study = run(Average(), claims=[SAFE])
    assert "fail" not in " ".join([*headlines.of_study(study), repr(study)]).lower()
    assert not study.summary["failed_trials"].any()
    assert not study.checks.query("statement == 'safe'")["inconclusive"].any()
    assert study.rates.set_index("quantity")["reason"]["distance"] == ""


def test_an_old_folder_has_the_new_columns_empty_and_combines():
    old = stabexp.load(OLD_FOLDER)
    assert old.summary[["median", "failed_trials"]].isna().all(axis=None)
    both = stabexp.combine({"old": old, "new": run(Average(highest=0))})
    assert "trials of new at n = 40" in headlines.of_study(both)[0]
    assert both.summary.query("learner == 'new'")["median"].notna().all()

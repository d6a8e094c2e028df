"""The command line, as a user types it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import stabexp
from stabexp.cli import main
from stabexp.report import words

QUICK = "--jobs 1 --figures"
SMALL = f"--sizes 40 --trials 3 --pilot 3 {QUICK}"


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    rng = np.random.default_rng(0)
    size, year = rng.uniform(20, 200, 40).round(1), rng.integers(1950, 2020, 40)
    frame = pd.DataFrame({"house": [f"h{k}" for k in range(40)], "size": size, "year": year})
    frame["area"] = np.resize(["north", "north", "south", "east"], 40)
    frame["sold"] = np.where(rng.random(40) < size / 200, "yes", "no")
    frame["price"] = (3 * size + year + rng.normal(0, 30, 40)).round(2)
    frame.to_csv("houses.csv", sep=";", decimal=",", index=False)
    return frame


def run(line):
    return main(line.split())


@pytest.mark.thorough
def test_logistic_violates_the_printed_bound_and_no_corrected_one(capsys):
    assert run(f"measure --learner logistic --set lam=0.01 --out out {QUICK}") == 0
    checks = pd.read_csv("out/checks.csv")
    assert set(checks.query("statement == 'prop3' and version == 'printed'")["verdict"]) == {
        "violated"
    }
    assert "violated" not in set(checks.query("version == 'corrected'")["verdict"])
    assert "violated (5)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("preset", "statement"),
    [(name, "prop3") for name in ("ridge", "logistic", "lp", "svm")]
    + [(f"sgd-{name}", "prop4") for name in ("convex", "strongly-convex", "nonconvex")],
)
@pytest.mark.parametrize("source", ["", "houses.csv --target sold --id house"])
@pytest.mark.slow
def test_every_preset_gets_its_theory(preset, statement, source):
    if preset == "ridge":
        source = source.replace("sold", "price")
    assert run(f"measure {source} --learner {preset} --out out {SMALL}") == 0
    checks = stabexp.load("out").checks
    own = checks[(checks["statement"] == statement) & (checks["version"] == "corrected")]
    assert len(own) > 0
    assert set(own["verdict"]) <= {"consistent", "vacuous"}


def test_ols_influence_matches_statsmodels_in_the_files_own_units(frame):
    words = "influence houses.csv --target price --id house --drop area sold --learner ols"
    assert run(f"{words} --perturbation remove {QUICK}") == 0
    found = pd.read_csv("houses-price-influence/coefficients.csv")
    found = found.pivot(index="row", columns="term", values="change").loc[frame["house"]]
    oracle = sm.OLS(frame["price"], sm.add_constant(frame[["size", "year"]])).fit().get_influence()
    np.testing.assert_allclose(found[["(intercept)", "size", "year"]], oracle.dfbeta, rtol=1e-7)
    assert run(f"{words} {QUICK}") == 0  # a second run takes a new folder
    assert stabexp.load("houses-price-influence-2").info["settings"]["perturbation"] == "replace"


@pytest.mark.parametrize(
    ("target", "learner"),
    [("price", "LinearRegression"), ("sold", "Logit"), ("area", "Pipeline")],
)
def test_the_default_learner_suits_the_target(target, learner, capsys):
    assert (
        run(f"influence houses.csv --target {target} --rows 4 --resamples 3 --out out {QUICK}") == 0
    )
    assert list(stabexp.load("out").info["learners"]) == [learner]
    assert "Read 40 rows" in capsys.readouterr().out


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("spec", "described"),
    [
        ("sklearn.linear_model:Ridge --set alpha=2.5", "Ridge(alpha=2.5)"),
        ("mine.py:ready --set alpha=3", "Ridge(alpha=3)"),
        ("mine.py:of_n --set fit_intercept=false", "Ridge(alpha=40, fit_intercept=False)"),
    ],
)
def test_outside_learners_take_settings(tmp_path, spec, described):
    (tmp_path / "mine.py").write_text(
        "from sklearn.linear_model import Ridge\nready = Ridge()\nof_n = lambda n: Ridge(n)\n"
    )
    assert run(f"measure --learner {spec} --out out {SMALL}") == 0
    assert stabexp.load("out").info["learners"]["Ridge"]["estimator"] == described


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--set lam=0", 2, "lam must be a number above 0"),
        ("--set lamda=1", 2, "Did you mean 'lam'"),
        ("--set lam", 2, "NAME=VALUE"),
        ("--learner rige", 2, "Did you mean 'ridge'"),
        ("--learner nowhere:Thing", 2, "cannot be loaded"),
        ("--learner absent.py:Thing", 2, "cannot be loaded"),
        ("--learner sklearn.svm:SVX", 2, "Unknown name"),
        ("--learner sklearn.preprocessing:StandardScaler", 2, "fit and predict"),
        ("--delta 1", 2, "delta must be"),
        ("--a 1", 2, "a must be a number above 1"),
        ("--norm 0.5", 2, "norm must be"),
        ("--norm rkhs", 2, "does not suit"),
        ("--loss hinge", 2, "does not suit"),
        ("--jobs 0", 2, "n_jobs"),
        ("--figures prop9", 2, "prop9"),
        ("--target price", 2, "is about a file"),
        ("houses.csv", 2, "needs --target"),
        ("houses.csv --target prize", 2, "prize"),
        ("absent.csv --target price", 2, "absent.csv"),
        ("houses.csv --target area --learner logistic", 2, "3 classes"),
        ("houses.csv --target price --learner logistic", 2, "continuous"),
        ("houses.csv --target sold --learner ridge", 2, "holds text"),
        ("--learner broken.py:Broken", 1, "ZeroDivisionError"),
        ("--learner sgd-convex --set loss=squared --set step=50", 1, "step=50"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(tmp_path, capsys, words, status, message):
    (tmp_path / "broken.py").write_text(
        "class Broken:\n    def fit(self, X, y): 1 / 0\n    def predict(self, X): pass\n"
    )
    assert run(f"measure {words} --out out") == status
    shown = capsys.readouterr()
    assert message in shown.err
    assert (shown.out, shown.err.count("\n")) == ("", 1)
    assert not (tmp_path / "out").exists()


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from stabexp.cli import build_parser; build_parser().format_help(); "
        "print(sorted({'numpy', 'pandas', 'sklearn', 'matplotlib', 'numba'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_each_setting_goes_to_the_learner_before_it():
    typed = "--set lam=1 --learner ridge --learner ridge --set lam=2 --set p=1.5 --learner ols"
    assert run(f"measure houses.csv --target price --id house {typed} --out out {SMALL}") == 0
    learners = stabexp.load("out").info["learners"]
    assert {name: about["estimator"] for name, about in learners.items()} == {
        "ridge lam=1": "RERMRegressor(lam=1)",
        "ridge lam=2 p=1.5": "RERMRegressor(lam=2, p=1.5)",
        "ols": "LinearRegression()",
    }
    assert run(f"influence houses.csv --target price {typed}") == 2
    assert run(f"measure --learner ridge --learner ridge --out twice {SMALL}") == 2


def test_removal_and_further_quantities():
    assert (
        run(f"measure --perturbation remove --k 3 --quantities squared_distance --out out {SMALL}")
        == 0
    )
    more = {"perturbation": stabexp.Remove(3), "quantities": "squared_distance"}
    plain = stabexp.measure(stabexp.RERMRegressor(), sizes=[40], trials=3, pilot=3, **more)
    pd.testing.assert_frame_equal(stabexp.load("out").pairs, plain.pairs)


def test_scaling_an_outside_learner_is_cautioned_and_changes_come_in_the_targets_units(frame):
    learner = "sklearn.linear_model:LinearRegression"
    line = f"measure houses.csv --target price --id house --learner {learner} {SMALL}"
    assert run(f"{line} --out scaled") == run(f"{line} --prepare encode --out plain") == 0
    scaled, plain = stabexp.load("scaled"), stabexp.load("plain")
    assert any("--prepare encode" in caution for caution in scaled.cautions)
    assert not any("--prepare" in caution for caution in plain.cautions)
    change = words.number(plain.pairs["prediction_change"].mean())  # least squares ignores scale
    assert f"{change} (in the target’s own units)" in Path("scaled/report.html").read_text("utf-8")


def test_a_learner_that_exits_is_a_failure(capsys):
    Path("quits.py").write_text("import sys\ndef at(n):\n    sys.exit(0)\n")
    assert run(f"measure --learner quits.py:at --out out {SMALL}") == 1
    assert "sys.exit(0)" in capsys.readouterr().err

"""A sign-flip search that cannot run its course says so, and never that the sign survived."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

import stabexp
from stabexp.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


class NeedsEveryRow(Ridge):
    def fit(self, X, y):
        if len(y) < 30:
            raise ValueError("too few rows")
        return super().fit(X, y)


def trial(treated_successes, control_successes, treated=15, controls=55):
    X = pd.DataFrame({"treated": np.repeat([1.0, 0.0], [treated, controls])})
    y = np.append(np.arange(treated) < treated_successes, np.arange(controls) < control_successes)
    return X, 1.0 * y


@pytest.mark.parametrize(
    "learner", ["ols", LinearRegression(), "logit", LogisticRegression(C=np.inf, tol=1e-10)]
)
def test_equal_rates_are_no_flip(learner):
    """Without 4 treated successes the rates are 4/11 and 20/55, which are equal."""
    flip = stabexp.flip_sign(learner, *trial(8, 20), "treated")
    assert len(flip.rows) == 5
    assert flip.after < -0.05


@pytest.mark.parametrize("learner", ["ols", LinearRegression(), "logit"])
@pytest.mark.parametrize("unit", [1, 1e-8, 1e8])
def test_a_coefficient_of_0_has_no_sign(learner, unit):
    X, y = trial(4, 20, treated=11)
    with pytest.warns(stabexp.StabilityWarning, match="0 within rounding"):
        flip = stabexp.flip_sign(learner, X * unit, y, "treated")
    assert flip.rows is None


def test_a_tiny_coefficient_in_large_units_keeps_its_sign():
    X, y = trial(8, 20)
    assert len(stabexp.flip_sign("ols", X * 1e15, y + 1e6, "treated").rows) == 5


def test_refits_that_fail_are_reported(tmp_path):
    X, y = stabexp.SyntheticRegression(2).sample(30, 0)
    with pytest.warns(stabexp.StabilityWarning, match="could not run.*30 refits.*too few rows"):
        flip = stabexp.flip_sign(NeedsEveryRow(), X, y, "x0")
    assert flip.rows is None
    assert not any("No set" in note for note in flip.notes)

    result = stabexp.influence(NeedsEveryRow(), X, y, draws=0, resamples=3, flip="x0")
    stabexp.save(result, tmp_path / "result", figures=[])
    page = (tmp_path / "result" / "report.html").read_text(encoding="utf-8")
    for text in (page, repr(result), repr(stabexp.load(tmp_path / "result"))):
        assert "could not run" in text
        assert "survived" not in text
        assert "none found" not in text


def test_a_term_is_not_flipped_by_removing_all_that_determines_it():
    """Without row 0, the minimum norm gives the two dummies opposite signs."""
    level = np.append(0, 1 + np.arange(20) % 2)
    X = pd.DataFrame({"a": 1.0 * (level == 1), "b": 1.0 * (level == 2)})
    y = np.array([0, 5, 9])[level] + 0.1 * np.sin(np.arange(21))
    with pytest.warns(stabexp.StabilityWarning, match="rests on row 0"):
        assert stabexp.flip_sign(LinearRegression(), X, y, "a").rows is None


def test_fixed_effects_from_a_file(tmp_path, capsys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=100), "firm": np.repeat(list("abcdefghij"), 10)})
    table["y"] = rng.normal(size=100) + 6 * table["x"] * (table["firm"] == "c") - 0.3 * table["x"]
    table.assign(cluster=table["firm"]).to_csv(tmp_path / "panel.csv", index=False)
    words = ["influence", str(tmp_path / "panel.csv"), "--target", "y", "--group", "cluster"]
    assert (
        main([*words, "--flip", "x", "--out", str(tmp_path / "out"), "--figures", "--jobs", "1"])
        == 0
    )

    others = table[table["firm"] != "c"]
    within = others[["x", "y"]] - others.groupby("firm")[["x", "y"]].transform("mean")
    (flip,) = stabexp.load(tmp_path / "out").flips.itertuples()
    assert flip.row == "c"
    assert flip.after == pytest.approx(within["x"] @ within["y"] / (within["x"] @ within["x"]))
    assert "failed" not in capsys.readouterr().out

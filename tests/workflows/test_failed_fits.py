"""No headline, ranking, summary or gate takes a failed fit for a small change."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import Ridge

import stabexp
from stabexp.adapters.minimised import Minimised
from stabexp.cli import main
from stabexp.report import influence_tables
from stabexp.report.influence_text import headlines
from stabexp.workflows import gates

N = 40
_rng = np.random.default_rng(0)
X = np.c_[_rng.normal(size=N), np.arange(N) == 7]
Y = X @ [1, 8] + _rng.normal(size=N)


class NeedsVariation(Ridge):
    """It refuses a constant column, so it needs row 7."""

    def fit(self, X, y):
        if not np.ptp(np.asarray(X), axis=0).all():
            raise ValueError("a column is constant")
        return super().fit(X, y)


class RefusesTwins(Ridge):
    """It refuses two copies of row 7."""

    def fit(self, X, y):
        if X[:, 1].sum() > 1:
            raise ValueError("row 7 is there twice")
        return super().fit(X, y)


class RefusesSize(Ridge):
    def fit(self, X, y):
        if len(y) == 30 and y[0] > 0:
            raise ValueError("unlucky")
        return super().fit(X, y)


def judge(result, *limits):
    command = "measure" if isinstance(result, stabexp.Study) else "influence"
    return gates.exceeded(result, gates.parse(limits, command))


def labels_of(result, figure):
    ax = stabexp.plot(result, figure, ax=Figure().add_subplot())
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.fixture(scope="module")
def needy():
    return stabexp.influence(NeedsVariation(1e-6), X, Y, perturbation="remove")


@pytest.mark.thorough
def test_a_failed_row_comes_first_everywhere(needy):
    assert needy.rows["rank"][7] == 1
    assert sorted(needy.rows["rank"]) == list(range(1, N + 1))
    assert headlines(needy)[0].startswith("Every refit failed for row 7,")
    assert repr(needy).startswith(headlines(needy)[0])
    assert "failed fits" in repr(needy)
    assert influence_tables.ranking(needy).rows[0][:2] == ["1", "7"]
    assert labels_of(needy, "ranking")[0] == "7"
    top = needy.rows["distance"].idxmax()
    assert f"In the refits that worked, removing row {top} " in headlines(needy)[2]
    assert "It takes" in headlines(needy)[2]


def test_a_failed_row_that_an_earlier_release_ranked_last_is_shown_first(needy):
    last = needy.rows["distance"].rank(ascending=False, na_option="bottom").astype(int)
    old = replace(needy, rows=needy.rows.assign(rank=last))
    assert influence_tables.ranking(old).rows[0][:2] == ["1", "7"]


@pytest.mark.thorough
def test_the_spread_is_unknown_for_the_row_that_the_failed_resamples_lack(needy):
    failed = needy.info["failed_resamples"]
    assert failed == pytest.approx(100 * (1 - 1 / N) ** N, abs=15)  # three standard errors
    blank = needy.predictions[["low", "high", "mape"]].isna()
    assert blank.all(axis=1).equals(blank.any(axis=1))
    assert list(np.flatnonzero(blank["mape"])) == [7]
    assert f"{failed} of the 100 resamples, mostly those without row 7." in headlines(needy)[1]
    assert f"In the {100 - failed} resamples that worked" in repr(needy)
    assert labels_of(needy, "predictions")[0] == "7"


def test_no_spread_is_given_if_most_resamples_fail():
    result = stabexp.influence(NeedsVariation(), np.c_[X, np.eye(N)[:, :3]], Y, draws=0)
    assert 50 < result.info["failed_resamples"] < 100
    assert result.predictions["mape"].isna().all()
    assert headlines(result) == [repr(result).splitlines()[0]]
    assert "unknown" in headlines(result)[0]


def test_failures_by_chance_blame_no_row():
    y = np.arange(30.0) - 23  # a fifth of the rows make the fit fail if they are drawn first
    result = stabexp.influence(RefusesSize(), X[:30], y, draws=0)
    assert 0 < result.info["failed_resamples"] < 50
    assert result.predictions["mape"].notna().all()
    assert "may vary more than is shown" in headlines(result)[0]


def test_rows_with_some_failed_replacements_come_first():
    result = stabexp.influence(RefusesTwins(), X, Y, rows=[3, 7], draws=N, resamples=0)
    assert list(result.rows["failed"]) == [1, 0]
    assert result.rows["distance"][0] < result.rows["distance"][1]
    assert list(result.rows["rank"]) == [1, 2]
    assert headlines(result)[0].startswith("For row 3, 1 of the 39 refits failed.")
    with pytest.raises(stabexp.RunError, match="refits failed for 1 row"):
        judge(result, "distance=100")


def test_a_failed_fit_for_a_held_out_loss_is_reported():
    class NeedsAllRows(Ridge):
        def fit(self, X, y):
            return super().fit(X, y.reshape(N))

    result = stabexp.influence(NeedsAllRows(), X, Y, rows=2, resamples=0)
    assert any("2 fits for a held-out loss failed" in caution for caution in result.cautions)


@pytest.mark.parametrize("quantity", ["distance", "mape"])
def test_a_gate_on_failed_fits_is_exceeded_or_cannot_judge(needy, quantity):
    assert "above the limit" in judge(needy, f"{quantity}=1e-9")[0]
    with pytest.raises(stabexp.RunError, match=r"cannot be judged.*failed"):
        judge(needy, f"{quantity}=100")


def test_an_exceeded_limit_outweighs_one_that_cannot_be_judged(needy):
    above, doubt = judge(needy, "flip_rate=1", "distance=1e-9")
    assert "above the limit" in above
    assert "flip_rate cannot be judged" in doubt


@pytest.mark.thorough
def test_a_study_is_judged_at_its_largest_size_and_only_if_no_fit_failed_there():
    def study(*sizes):
        return stabexp.measure(RefusesSize(), sizes=sizes, trials=12, pilot=3)

    assert judge(study(30, 40), "distance=100") == []
    failing = study(20, 30)
    assert len(judge(failing, "distance=1e-9")) == 1
    with pytest.raises(stabexp.RunError, match="failed at n=30"):
        judge(failing, "distance=100")
    all_failed = replace(failing, summary=failing.summary.query("n == 20"))
    with pytest.raises(stabexp.RunError, match="failed at n=30"):
        judge(all_failed, "distance=100")


def test_a_smaller_size_does_not_stand_in_for_the_largest():
    study = stabexp.measure(Ridge(), stabexp.Table(X, Y), sizes=[20, 800], trials=6, pilot=3)
    assert list(study.comparison["instability"].isna()) == [False, True]
    with pytest.raises(stabexp.InputError, match=r"n=800.*--holdout"):
        judge(study, "instability=100")


@pytest.mark.thorough
def test_the_exit_status_of_a_partial_ranking(tmp_path, capsys):
    pd.DataFrame({"x": X[:, 0], "y": Y}).to_csv(tmp_path / "t.csv", index=False)
    command = ["influence", str(tmp_path / "t.csv"), "--target", "y", "--learner", "ols"]
    command += ["--out", str(tmp_path / "o"), "--overwrite", "--jobs", "1", "--figures"]

    def status(limit, *flags):
        return main([*command, "--resamples", "3", "--fail-above", limit, *flags])

    assert status("distance=100") == 0
    assert status("mape=100", "--rows", "5") == 0
    assert status("distance=1e-9", "--rows", "5") == 3
    assert status("distance=100", "--rows", "5") == 2
    assert "only 5 of the 40 rows were ranked" in capsys.readouterr().err


def test_fewer_default_draws_after_a_failed_test_are_explained(monkeypatch):
    neighbours = Minimised.neighbours

    def failing_alone(self, fit, X, y, changes, *goals):
        if len(changes) == 1:
            raise ValueError("no single one")
        return neighbours(self, fit, X, y, changes, *goals)

    assert not stabexp.influence(Ridge(), X[:, :1], Y, resamples=0).cautions
    monkeypatch.setattr(Minimised, "neighbours", failing_alone)
    (caution,) = stabexp.influence(Ridge(), X[:, :1], Y, resamples=0).cautions
    assert "no single one" in caution
    assert "only 5 replacements and not 39" in caution


def test_several_rows_to_check_are_named_in_the_plural(needy):
    assert "worth a check: rows " in headlines(needy)[-1]

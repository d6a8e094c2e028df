"""A cached study reuses every fit that it can, and equals a fresh one byte for byte."""

import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import SGDRegressor
from sklearn.tree import DecisionTreeRegressor

import stabexp
from stabexp import Claim, InputError, Quantity
from stabexp.cli import main
from stabexp.engine.study_job import StudyJob
from stabexp.execution.guard import attempt

DATA = stabexp.SyntheticRegression(3)
FIRST = {"learners": stabexp.RERMRegressor(), "data": DATA, "sizes": [20, 40], "trials": 6}
FIRST |= {"pilot": 4, "pairs": 2, "figures": []}
LARGEST = Quantity("largest", lambda pair: np.abs(pair.before(pair.X) - pair.after(pair.X)).max())
SIZE = {"size": lambda model, X, y: np.linalg.norm(model.coef_)}


@pytest.fixture
def drawn(monkeypatch):
    """The purpose and the size of each sample that this process fits."""
    calls = []
    draw_and_fit = StudyJob._draw_and_fit

    def counted(job, cell_index, purpose, number):
        calls.append((purpose, job.cells[cell_index].n))
        return draw_and_fit(job, cell_index, purpose, number)

    monkeypatch.setattr(StudyJob, "_draw_and_fit", counted)
    return calls


def files_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def refits(tmp_path, drawn, first, second):
    """What the second study fits after the first, once it is shown to equal a fresh one."""
    stabexp.measure(**FIRST | first, cache=tmp_path / "cache")
    drawn.clear()
    stabexp.measure(**FIRST | second, cache=tmp_path / "cache", out=tmp_path / "cached")
    fitted = drawn.copy()
    stabexp.measure(**FIRST | second, out=tmp_path / "fresh")
    assert files_of(tmp_path / "cached") == files_of(tmp_path / "fresh")
    assert len(files_of(tmp_path / "fresh")) > 10
    return fitted


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {}),
        ({}, {"claims": [Claim("new", "gap", lambda c: 1 / c.n, kind="mean")]}),
        ({}, {"claims": [Claim("new", "squared_distance", lambda c: 1 / c.n)]}),
        ({}, {"claims": [Claim("new", "mean_loss_change", lambda c: 1 / c.n)]}),
        ({"claims": [Claim("old", LARGEST, lambda c: 1)], "statistics": SIZE}, {}),
        ({}, {"delta": 0.2, "a": 5}),
        ({}, {"trials": 4}),
        ({}, {"sizes": [40]}),
        ({"n_jobs": 2}, {}),
        ({"search": 10, "quantities": [LARGEST]}, {"search": 10}),
    ],
)
def test_nothing_is_fitted_again(tmp_path, drawn, first, second):
    assert refits(tmp_path, drawn, first, second) == []


@pytest.mark.thorough
def test_only_the_new_trials_and_sizes_are_fitted(tmp_path, drawn):
    fitted = refits(tmp_path, drawn, {}, {"trials": 9, "sizes": [10, 40]})
    expected = [("pilot", 10)] * 4 + [("trial", 10)] * 9 + [("trial", 40)] * 3
    assert sorted(fitted) == expected


@pytest.mark.thorough
@pytest.mark.parametrize("new", [{"quantities": [LARGEST]}, {"statistics": SIZE}])
def test_a_new_function_needs_the_trials_but_not_the_pilot(tmp_path, drawn, new):
    assert {purpose for purpose, _ in refits(tmp_path, drawn, {}, new)} == {"trial"}


@pytest.mark.thorough
@pytest.mark.parametrize(
    "settings",
    [
        {"learners": SGDRegressor(max_iter=20, tol=None)},  # its audit depends on the trials
        {"learners": stabexp.LinearSGDRegressor(), "snapshots": 3},
        {"learners": stabexp.RERMRegressor(kernel="rbf")},
        {"data": stabexp.SyntheticRegression(70)},  # its risks are computed in blocks of trials
        {"data": stabexp.Table(*DATA.sample(60, 0)), "holdout": 0.3},
        {"data": lambda n: stabexp.SyntheticRegression(n // 10), "perturbation": "remove"},
    ],
)
@pytest.mark.parametrize("trials", [3, 12])
def test_other_kinds_of_study_equal_a_fresh_run(tmp_path, drawn, settings, trials):
    fitted = refits(tmp_path, drawn, settings, settings | {"trials": trials})
    assert ("pilot", 20) not in fitted


@pytest.mark.thorough
@pytest.mark.parametrize(
    "change",
    [
        {"learners": stabexp.RERMRegressor(lam=0.2)},
        {"learners": {"RERMRegressor": DecisionTreeRegressor()}},
        {"data": stabexp.SyntheticRegression(3, noise=0.5)},
        {"rng": 1},
        {"pairs": 3},
        {"pilot": 5},
        {"norm": 4},
        {"loss": "absolute"},
        {"perturbation": stabexp.Replace(2)},
        {"points": np.eye(3)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_whatever_changes_a_number_is_not_reused(tmp_path, drawn, change):
    assert refits(tmp_path, drawn, {}, change).count(("trial", 20)) >= 6


@pytest.mark.thorough
@pytest.mark.parametrize("keyword", ["statistics", "quantities"])
def test_a_function_that_changes_under_its_name_is_not_reused(tmp_path, drawn, keyword):
    def giving(value):
        if keyword == "statistics":
            return {keyword: {"mine": lambda model, X, y: value}}
        return {keyword: [Quantity("mine", lambda pair: value)]}

    assert refits(tmp_path, drawn, giving(1), giving(2)).count(("trial", 40)) == 6


@pytest.mark.thorough
def test_the_warnings_of_a_dropped_function_do_not_stay(tmp_path, drawn):
    noisy = {"noisy": lambda model, X, y: warnings.warn("my own", stacklevel=1) or 1}
    assert refits(tmp_path, drawn, {"statistics": noisy}, {}).count(("trial", 20)) == 6


def test_a_function_that_failed_is_tried_again(tmp_path):
    marker = str(tmp_path / "marker")
    fragile = {"fragile": lambda model, X, y: 1 if len(y) == 20 else os.stat(marker).st_size}
    settings = FIRST | {"statistics": fragile, "cache": tmp_path / "cache"}
    assert stabexp.measure(**settings).samples["fragile"].isna().sum() == 6
    Path(marker).write_text("four")
    assert set(stabexp.measure(**settings).samples["fragile"]) == {1, 4}


@pytest.mark.sweep
@pytest.mark.parametrize("damage", ["cut", "digit", "folder", "swapped"])
def test_a_damaged_cache_is_computed_again(tmp_path, drawn, damage):
    cache = tmp_path / "cache"
    fresh = stabexp.measure(**FIRST, cache=cache)
    if damage == "swapped":
        one, other = cache.iterdir()
        one.rename(cache / "spare")
        other.rename(one)
        (cache / "spare").rename(other)
    for path in [] if damage == "swapped" else list(cache.rglob("*.part")):
        content = path.read_bytes()
        path.unlink()
        if damage == "folder":
            path.mkdir()
        else:
            path.write_bytes(content[:-9] if damage == "cut" else content.replace(b"0.", b"1."))
    for expected_trials in (6, 0):  # and it is whole again afterwards
        drawn.clear()
        again = stabexp.measure(**FIRST, cache=cache)
        pd.testing.assert_frame_equal(again.samples, fresh.samples, check_exact=True)
        assert drawn.count(("trial", 40)) == expected_trials


def test_an_input_that_cannot_be_fingerprinted_gets_a_caution_and_no_cache(tmp_path):
    numbers = (k for k in range(100))
    counting = {"count": lambda model, X, y: next(numbers)}
    study = stabexp.measure(**FIRST, statistics=counting, cache=tmp_path / "cache")
    assert any("The cache is not used" in caution for caution in study.cautions)
    assert not (tmp_path / "cache").exists()


def test_a_path_that_cannot_be_a_cache_is_refused(tmp_path):
    (tmp_path / "file").write_text("mine")
    for words, paths in {
        "cannot be the cache's folder": {"cache": tmp_path / "file"},
        "lies in the output folder": {"cache": tmp_path / "out/cache", "out": tmp_path / "out"},
        "must be the path of a folder": {"cache": True},
    }.items():
        with pytest.raises(InputError, match=words):
            stabexp.measure(**FIRST, **paths)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.thorough
def test_the_command_line(tmp_path, capsys):
    words = f"measure --sizes 20 --trials 5 --pilot 3 --jobs 1 --cache {tmp_path}/cache --figures"
    assert main([*words.split(), "--out", str(tmp_path / "one")]) == 0
    assert main([*words.split(), "--delta", "0.1", "--out", str(tmp_path / "two")]) == 0
    assert "Cache: reused 8 of 9" in capsys.readouterr().err
    shutil.rmtree(tmp_path / "cache")
    assert stabexp.load(tmp_path / "two").info["settings"]["delta"] == 0.1


@pytest.mark.thorough
def test_editing_the_claims_of_a_script_keeps_its_own_learners_fits(tmp_path):
    script = """
import stabexp
claims = [CLAIMS]
class Average:
    def fit(self, X, y):
        self.h = y @ X / len(y)
    def predict(self, X):
        return X @ self.h
stabexp.measure(Average, sizes=[20], trials=5, pilot=3, claims=claims, cache="cache")
"""
    for claims in ("", '\n    stabexp.Claim("new", "distance", lambda c: 1 / c.n),\n'):
        (tmp_path / "study.py").write_text(script.replace("CLAIMS", claims))
        run = subprocess.run(
            [sys.executable, "study.py"], cwd=tmp_path, capture_output=True, text=True, check=True
        )
    assert "Cache: reused 8 of 9" in run.stderr


def test_the_audit_follows_the_pairs_that_more_trials_bring(tmp_path, monkeypatch):
    audited = []
    audit_step = StudyJob.audit_step

    def audit_step_and_note(job, number, audit_input):
        audited.append(len(audit_input.pairs))
        return audit_step(job, number, audit_input)

    monkeypatch.setattr(StudyJob, "audit_step", audit_step_and_note)
    for trials in (2, 6, 6):
        stabexp.measure(**FIRST | {"sizes": [20], "trials": trials}, cache=tmp_path)
    assert audited == [2, 3]


def test_trials_are_not_kept_around_a_centre_that_lacked_a_fit(tmp_path, monkeypatch):
    fresh = stabexp.measure(**FIRST)
    draw_and_fit = StudyJob._draw_and_fit

    def failing_once(job, cell_index, purpose, number):
        base, rng = draw_and_fit(job, cell_index, purpose, number)
        fails = (purpose, number) == ("pilot", 1)
        return attempt(lambda: 1 / 0, seed=None) if fails else base, rng

    with monkeypatch.context() as patch:
        patch.setattr(StudyJob, "_draw_and_fit", failing_once)
        assert len(stabexp.measure(**FIRST, cache=tmp_path).failures) == 2
    assert stabexp.measure(**FIRST, cache=tmp_path).samples.equals(fresh.samples)


def test_a_long_study_is_not_timed_when_all_its_trials_are_saved(tmp_path, drawn, monkeypatch):
    monkeypatch.setattr("stabexp.engine.study_time.WORTH_TIMING_SECONDS", 0)
    stabexp.measure(**FIRST, cache=tmp_path)
    assert drawn.count(("trial", 20)) > 6
    drawn.clear()
    stabexp.measure(**FIRST, cache=tmp_path)
    assert drawn == []

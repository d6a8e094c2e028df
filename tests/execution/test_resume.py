"""Saved work is reused by the same run, and by no other."""

import errno
import os
import signal
import warnings
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.neural_network import MLPRegressor

import stabexp
from stabexp.execution.fingerprint import digest

RUN = {"sizes": [20, 40], "trials": 8, "pilot": 4, "figures": []}


class Counted(RegressorMixin, BaseEstimator):
    """Counts its fits in the environment, which is no part of a run's identity."""

    def __init__(self, scale=1.0):
        self.scale = scale

    def fit(self, X, y):
        count = int(os.environ["FITS"]) + 1
        os.environ["FITS"] = str(count)
        if count == int(os.environ["STOP_AT"]):
            raise {"interrupt": KeyboardInterrupt, "fail": ValueError}[os.environ["HOW"]]
        if os.environ["HOW"] == "fail" and count > int(os.environ["STOP_AT"]) + 20:
            raise KeyboardInterrupt
        self.coef_ = self.scale * X.T @ y / len(y)
        return self

    def predict(self, X):
        return X @ self.coef_


@pytest.fixture
def run(monkeypatch):
    def run(out, stop_at=-1, how="interrupt", learner=None, **changed):
        for name, value in {"FITS": 0, "STOP_AT": stop_at, "HOW": how}.items():
            monkeypatch.setenv(name, str(value))
        if stop_at < 0:
            stabexp.measure(learner or Counted(), out=out, **RUN | changed)
        else:
            with pytest.raises(KeyboardInterrupt):
                stabexp.measure(Counted(), out=out, **RUN | changed)
        return int(os.environ["FITS"])

    return run


def tables(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.csv")}


def test_a_resumed_run_does_less_work_and_ends_with_identical_tables(run, tmp_path, capsys):
    whole = run(tmp_path / "whole")
    run(tmp_path / "cut", stop_at=35)
    with pytest.raises(stabexp.InputError, match="has not finished"):
        stabexp.load(tmp_path / "cut")
    assert run(tmp_path / "cut") <= whole - 20
    assert "reused" in capsys.readouterr().err
    assert tables(tmp_path / "cut") == tables(tmp_path / "whole") != {}
    assert not (tmp_path / "cut" / ".stabexp").exists()


@pytest.mark.parametrize(
    "changed",
    [
        {"rng": 1},
        {"pairs": 2},
        {"norm": 3},
        {"loss": "absolute"},
        {"learner": Counted(2.0)},
        {"data": stabexp.SyntheticRegression(noise=0.9)},
    ],
    ids=lambda changed: next(iter(changed)),
)
def test_work_is_not_reused_after_a_change(run, tmp_path, changed):
    run(tmp_path / "cut", stop_at=35)
    assert run(tmp_path / "cut", **changed) == run(tmp_path / "whole", **changed)
    assert tables(tmp_path / "cut") == tables(tmp_path / "whole")


def test_damaged_checkpoints_are_computed_again(run, tmp_path):
    run(tmp_path / "whole")
    run(tmp_path / "cut", stop_at=35)
    parts = sorted((tmp_path / "cut").rglob("*.part"))
    assert len(parts) > 3
    parts[0].write_bytes(b"")
    parts[1].write_bytes(parts[1].read_bytes()[:-40])
    for part in parts[2:]:  # still valid JSON, but other numbers
        part.write_bytes(part.read_bytes().replace(b'"risk": 0.', b'"risk": 1.'))
    run(tmp_path / "cut")
    assert tables(tmp_path / "cut") == tables(tmp_path / "whole")


def test_a_failure_is_not_saved(run, tmp_path):
    run(tmp_path / "whole")
    run(tmp_path / "cut", stop_at=15, how="fail")
    run(tmp_path / "cut")
    assert tables(tmp_path / "cut") == tables(tmp_path / "whole")


@pytest.mark.parametrize(("method", "allowed"), [("write_bytes", 5), ("write_text", 0)])
def test_a_full_disk_gives_a_clear_error_and_the_run_resumes(run, tmp_path, method, allowed):
    whole, real, calls = run(tmp_path / "whole"), getattr(Path, method), []

    def write(path, content, **keywords):
        calls.append(path)
        if len(calls) > allowed:
            real(path, content[:10], **keywords)
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, content, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, method, write)
        with pytest.raises(stabexp.RunError, match=r"No space left.*resumes"):
            run(tmp_path / "cut")
    assert run(tmp_path / "cut") < whole
    assert tables(tmp_path / "cut") == tables(tmp_path / "whole")


def test_influence_resumes_too(monkeypatch, tmp_path):
    X, y = stabexp.SyntheticRegression(3).sample(30, np.random.default_rng(0))

    def rank(folder, stop_at):
        for name, value in {"FITS": 0, "STOP_AT": stop_at, "HOW": "interrupt"}.items():
            monkeypatch.setenv(name, str(value))
        stabexp.influence(Counted(), X, y, resamples=10, out=tmp_path / folder, figures=[])
        return int(os.environ["FITS"])

    whole = rank("whole", -1)
    with pytest.raises(KeyboardInterrupt):
        rank("cut", 160)
    assert rank("cut", -1) < whole / 2
    assert tables(tmp_path / "cut") == tables(tmp_path / "whole")


def test_ctrl_c_that_a_learner_swallows_still_stops_the_run(monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(MLPRegressor, "_backprop", interrupted)
    X, y = stabexp.SyntheticRegression(3).sample(30, np.random.default_rng(0))
    with warnings.catch_warnings(action="ignore"):
        MLPRegressor().fit(X, y)  # returns as if nothing had happened
    with pytest.raises(KeyboardInterrupt):
        stabexp.remove_one(MLPRegressor(), X, y)

    class Deaf:
        def fit(self, X, y):
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                self.mean = 0.0

        def predict(self, X):
            return X[:, 0]

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            stabexp.remove_one(Deaf(), X, y)
    finally:
        signal.signal(signal.SIGINT, previous)


def define(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace["Learner"]()


def test_the_digest_follows_code_helpers_constants_and_closures_without_any_file():
    source = """
SCALE = 1
def helper(y): return SCALE * y.mean()
def make(shift):
    class Learner:
        power = 2
        def fit(self, X, y, extra=0): self.m = helper(y) + shift + extra
    return Learner
Learner = make(3)
"""
    edits = [("= 1", "= 2"), ("mean", "max"), ("(3)", "(4)"), ("r = 2", "r = 3"), ("=0", "=1")]
    variants = [source, *(source.replace(old, new) for old, new in edits)]
    assert len({digest(define(variant)) for variant in variants}) == len(variants)
    assert digest(define(source)) == digest(define("\n\n" + source))


def test_the_digest_follows_one_cell_of_a_table():
    X = np.zeros((5000, 3))
    before = digest(stabexp.Table(X, X[:, 0]))
    X[2500, 1] = 1e-300
    assert digest(stabexp.Table(X, X[:, 0])) != before


@pytest.mark.parametrize(
    "with_function",
    [
        lambda times: {"quantities": [stabexp.Quantity("q", lambda pair: times * pair.distance)]},
        lambda times: {"norm": lambda model: {"all": times * model.coef_}},
        lambda times: {"data": lambda n: stabexp.SyntheticRegression(3 * times)},
        lambda times: {"points": np.full((2, 10), times)},
        lambda times: {"perturbation": stabexp.Replace(times)},
    ],
)
@pytest.mark.slow
def test_work_is_reused_only_with_the_same_functions(run, tmp_path, capsys, with_function):
    for times, is_reused in ((1, True), (2, False)):
        run(tmp_path / f"whole{times}", **with_function(times))
        run(tmp_path / f"cut{times}", stop_at=35, **with_function(1))
        run(tmp_path / f"cut{times}", **with_function(times))
        assert ("reused" in capsys.readouterr().err) == is_reused
        assert tables(tmp_path / f"cut{times}") == tables(tmp_path / f"whole{times}")

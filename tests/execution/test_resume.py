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
NEVER = -1  # the number of the fit at which to stop, for a run that finishes


class Counted(RegressorMixin, BaseEstimator):
    """Counts its fits in the environment, which is no part of a run's identity.

    Fit number STOP_AT is interrupted. If HOW is "fail", that fit raises an ordinary error instead,
    and the run is interrupted 20 fits later.
    """

    def __init__(self, scale=1.0):
        self.scale = scale

    def fit(self, X, y):
        count = int(os.environ["FITS"]) + 1
        os.environ["FITS"] = str(count)
        stop_at = int(os.environ["STOP_AT"])
        fails_first = os.environ["HOW"] == "fail"
        if count == stop_at:
            raise ValueError if fails_first else KeyboardInterrupt
        if fails_first and count > stop_at + 20:
            raise KeyboardInterrupt
        self.coef_ = self.scale * X.T @ y / len(y)
        return self

    def predict(self, X):
        return X @ self.coef_


def reset_count(monkeypatch, stop_at, how="interrupt"):
    monkeypatch.setenv("FITS", "0")
    monkeypatch.setenv("STOP_AT", str(stop_at))
    monkeypatch.setenv("HOW", how)


@pytest.fixture
def run(monkeypatch):
    """A function that runs a study, to its end or up to fit `stop_at`, and counts its fits."""

    def run(out, stop_at=NEVER, how="interrupt", **changed):
        reset_count(monkeypatch, stop_at, how)
        options = RUN | changed
        learner = options.pop("learner", Counted())
        if stop_at == NEVER:
            stabexp.measure(learner, out=out, **options)
        else:
            with pytest.raises(KeyboardInterrupt):
                stabexp.measure(learner, out=out, **options)
        return int(os.environ["FITS"])

    return run


def tables(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.csv")}


@pytest.mark.thorough
def test_a_resumed_run_does_less_work_and_ends_with_identical_tables(run, tmp_path, capsys):
    all_fits = run(tmp_path / "whole")
    run(tmp_path / "cut", stop_at=35)
    with pytest.raises(stabexp.InputError, match="has not finished"):
        stabexp.load(tmp_path / "cut")
    assert run(tmp_path / "cut") <= all_fits - 20
    assert "reused" in capsys.readouterr().err
    assert tables(tmp_path / "cut") == tables(tmp_path / "whole") != {}
    assert not (tmp_path / "cut" / ".stabexp").exists()


@pytest.mark.sweep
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


@pytest.mark.thorough
@pytest.mark.parametrize(("method", "allowed"), [("write_bytes", 5), ("write_text", 0)])
def test_a_full_disk_gives_a_clear_error_and_the_run_resumes(run, tmp_path, method, allowed):
    all_fits = run(tmp_path / "whole")
    real_write = getattr(Path, method)
    calls = []

    def write(path, content, **keywords):
        calls.append(path)
        if len(calls) > allowed:
            real_write(path, content[:10], **keywords)
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_write(path, content, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, method, write)
        with pytest.raises(stabexp.RunError, match=r"No space left.*resumes"):
            run(tmp_path / "cut")
    assert run(tmp_path / "cut") < all_fits
    assert tables(tmp_path / "cut") == tables(tmp_path / "whole")


def test_influence_resumes_too(monkeypatch, tmp_path):
    X, y = stabexp.SyntheticRegression(3).sample(30, np.random.default_rng(0))

    def rank(folder, stop_at):
        reset_count(monkeypatch, stop_at)
        stabexp.influence(Counted(), X, y, resamples=10, out=tmp_path / folder, figures=[])
        return int(os.environ["FITS"])

    all_fits = rank("whole", NEVER)
    with pytest.raises(KeyboardInterrupt):
        rank("cut", 160)
    assert rank("cut", NEVER) < all_fits / 2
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
    """An instance of the class `Learner` that `source` defines, as a script or notebook would."""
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

"""The projected time of a long run, and its remedies. Only the learners advance the clock."""

import itertools
import re
import time

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression

import stabexp
from stabexp.adapters.learner import Learner
from stabexp.adapters.minimised import Minimised
from stabexp.cli import main
from stabexp.execution import memory, runner

X, Y = stabexp.SyntheticRegression(3).sample(200, 0)
FLAGS = "rows perturbation draws resamples n_jobs exact bags trials pairs pilot sizes search"


class Clock:
    now = 0.0

    @classmethod
    def read(cls):
        cls.now += 1e-6
        return cls.now


class Slow(RegressorMixin, BaseEstimator):
    """A fit on n rows takes fitting·(n/200)² seconds, and a call of predict takes `predicting`."""

    def __init__(self, fitting=1.0, predicting=0.0):
        self.fitting = fitting
        self.predicting = predicting

    def fit(self, X, y):
        Clock.now += self.fitting * (len(y) / 200) ** 2
        self.mean_ = y.mean()
        return self

    def predict(self, X):
        Clock.now += self.predicting
        return self.mean_ * np.cos(np.asarray(X)[:, 0])


@pytest.fixture(autouse=True)
def _four_cores_and_no_real_clock(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", Clock.read)
    monkeypatch.setattr(runner.joblib, "cpu_count", lambda: 4)


def slow_down(monkeypatch, owner, method, seconds):
    original = getattr(owner, method)

    def slower(*arguments, **keywords):
        Clock.now += seconds
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, method, slower)


def projected_over_taken(capsys, call):
    start = Clock.now
    call()
    number, unit = re.match(r"Estimated time: about (\d+) (\w+)", capsys.readouterr().err).groups()
    return int(number) * {"seconds": 1, "minutes": 60, "hours": 3600}[unit] / (Clock.now - start)


def remedies(capsys):
    message = capsys.readouterr().err
    return {flag for flag in FLAGS.split() if re.search(rf"\b{flag}=|--{flag}\b", message)}


CALLS = {
    "remove_one": lambda learner: stabexp.remove_one(learner, X, Y),
    "replace_one": lambda learner: stabexp.replace_one(learner, X, Y, range(200), X, -Y),
    "influence": lambda learner: stabexp.influence(learner, X, Y, rows=30, draws=3),
    "measure": lambda learner: stabexp.measure(learner, sizes=[20, 200], trials=40, pilot=10),
}


@pytest.mark.sweep
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("learner", [Slow(1, 0), Slow(0.001, 1), Slow(100, 0)], ids=str)
def test_a_pipe_gets_a_projection_that_counts_the_predictions(call, learner, capsys):
    assert 0.6 < projected_over_taken(capsys, lambda: call(learner)) < 1.5


def test_a_fast_path_that_declines_is_projected_as_refits(monkeypatch, capsys):
    slow_down(monkeypatch, Minimised, "fit", 2)
    monkeypatch.setattr(Minimised, "neighbours", lambda *_: None)
    ratio = projected_over_taken(capsys, lambda: stabexp.remove_one("ridge", X, Y))
    assert 0.8 < ratio < 1.2


def test_a_fast_path_after_a_slow_fit_is_no_long_run(monkeypatch, capsys):
    slow_down(monkeypatch, Minimised, "fit", 2)
    slow_down(monkeypatch, Minimised, "neighbours", 1)
    stabexp.remove_one("ridge", X, Y)
    assert capsys.readouterr().err == ""


def test_a_fast_path_that_is_quick_only_in_large_batches_is_no_long_run(monkeypatch, capsys):
    neighbours = Minimised.neighbours

    def quick_in_large_batches(learner, fit, X, y, changes):
        Clock.now += 0.05 * len(changes) if len(changes) < 60 else 0.1
        return neighbours(learner, fit, X, y, changes)

    slow_down(monkeypatch, Minimised, "fit", 0.1)
    monkeypatch.setattr(Minimised, "neighbours", quick_in_large_batches)
    stabexp.remove_one("ridge", *stabexp.SyntheticRegression(3).sample(5000, 0))
    assert capsys.readouterr().err == ""


def test_short_and_silenced_runs_say_nothing_and_the_numbers_are_the_same(capsys):
    stabexp.remove_one(Slow(0.2), X, Y)
    silent = stabexp.remove_one(Slow(), X, Y, progress=False)
    assert capsys.readouterr().err == ""
    assert (stabexp.remove_one(Slow(), X, Y).distance == silent.distance).all()


@pytest.mark.sweep
@pytest.mark.parametrize("call", ["influence", "measure"])
def test_the_work_that_is_timed_leaves_no_trace_in_the_results(call, monkeypatch, capsys):
    def tables():
        learner = RandomForestRegressor(2)
        if call == "measure":
            return [stabexp.measure(learner, sizes=[20], trials=3, pilot=3, pairs=2).pairs]
        pooled = stabexp.influence(learner, X, Y, perturbation="remove", bags=150, resamples=2)
        exact = stabexp.influence(LogisticRegression(), X, Y > 0, exact=True, resamples=2)
        return [pooled.rows, pooled.predictions, exact.rows, exact.predictions]

    untimed = tables()
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(time, "perf_counter", itertools.count(step=7.0).__next__)
    timed = tables()
    assert "Estimated time" in capsys.readouterr().err
    for one, other in zip(untimed, timed, strict=True):
        assert one.equals(other)


def test_only_the_remedies_that_apply_are_named(monkeypatch, capsys):
    stabexp.influence(Slow(), X, Y, rows=40, resamples=2)
    assert remedies(capsys) == {"rows", "perturbation", "draws", "n_jobs"}
    stabexp.influence(Slow(), X, Y, perturbation="remove", rows=2)
    assert remedies(capsys) == {"resamples", "n_jobs"}
    stabexp.measure(Slow(), sizes=[200], trials=30, pilot=3, pairs=2)
    assert remedies(capsys) == {"trials", "pairs", "sizes", "n_jobs"}

    monkeypatch.setattr(runner.joblib, "cpu_count", lambda: 1)
    slow_down(monkeypatch, Learner, "fit", 10)
    stabexp.remove_one(LogisticRegression(), X, Y > 0, range(10))
    assert remedies(capsys) == {"rows", "exact"}
    stabexp.remove_one(RandomForestRegressor(2), X, Y, range(10))
    assert remedies(capsys) == {"rows", "bags"}


@pytest.mark.sweep
@pytest.mark.parametrize("quiet", [False, True])
def test_the_command_projects_unless_it_is_quiet(quiet, tmp_path, monkeypatch, capsys):
    slow_down(monkeypatch, Learner, "fit", 10)
    np.savetxt(tmp_path / "t.csv", np.c_[X, Y], delimiter=",", header="a,b,c,y", comments="")
    words = (
        f"influence {tmp_path / 't.csv'} --target y --learner sklearn.svm:SVR --rows 3 --jobs 1 "
        f"--resamples 0 --out {tmp_path / 'out'} --figures"
    )
    assert main(words.split() + ["--quiet"] * quiet) == 0
    assert ("--perturbation remove" in capsys.readouterr().err) != quiet


@pytest.mark.parametrize(
    "call",
    [
        lambda model, X, y: stabexp.influence(model, X, y, exact=True),
        lambda model, X, y: stabexp.remove_one(model, X, y, exact=True),
        lambda model, X, y: stabexp.replace_one(model, X, y, [0], X[:1], y[:1], exact=True),
        lambda model, X, y: stabexp.measure(model, stabexp.Table(X, y), sizes=[50], exact=True),
    ],
    ids=["influence", "remove_one", "replace_one", "measure"],
)
def test_an_exact_solver_too_large_for_the_memory_is_refused(call, monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda: 1e9)
    monkeypatch.setattr(Minimised, "solver_values", lambda *_: 2e8)
    with pytest.raises(stabexp.InputError, match=r"about 1\.9 GB|about 1\.8 GB") as raised:
        call(LogisticRegression(), X, Y > 0)
    assert "exact=False" in str(raised.value)

"""A number depends on the seed and on its own learner, size and trial, and on nothing else."""

import subprocess
import sys
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
import threadpoolctl
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.svm import LinearSVC
from sklearn.tree import ExtraTreeClassifier

import stabexp

DATA = stabexp.SyntheticClassification(d=4, noise=0.1)
SMALL = {"sizes": [30, 60], "trials": 6, "pairs": 2, "pilot": 4}
LEARNERS = {
    "logistic": stabexp.RERMClassifier(),
    "sgd": stabexp.LinearSGDClassifier(),
    "liblinear": LinearSVC(loss="hinge"),
    "tree": ExtraTreeClassifier(),
}
TABLES = ("pairs", "samples", "summary", "rates", "checks", "parameters")


@pytest.fixture(scope="module")
def serial():
    return stabexp.measure(LEARNERS, DATA, **SMALL)


@pytest.mark.thorough
@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_any_number_of_workers_and_any_backend_give_the_same_tables(serial, backend):
    with joblib.parallel_config(backend=backend):
        parallel = stabexp.measure(LEARNERS, DATA, n_jobs=2, **SMALL)
    for name in TABLES:
        pd.testing.assert_frame_equal(
            getattr(parallel, name), getattr(serial, name), check_exact=True
        )
    assert parallel.notes == serial.notes


def test_more_sizes_trials_and_learners_leave_the_other_draws_unchanged(serial):
    fewer = stabexp.measure(
        {"tree": LEARNERS["tree"]}, DATA, **SMALL | {"sizes": [60], "trials": 4}
    )
    for name in ("pairs", "samples"):
        own = getattr(serial, name).query("learner == 'tree' and n == 60 and trial < 4")
        pd.testing.assert_frame_equal(
            own.drop(columns="deviation_error", errors="ignore").reset_index(drop=True),
            getattr(fewer, name).drop(columns="deviation_error", errors="ignore"),
            check_exact=True,
        )


def test_every_trial_draws_its_own_sample_and_the_seed_matters(serial):
    own = serial.samples.query("learner == 'logistic'")["empirical_risk"]
    other = stabexp.measure(LEARNERS["logistic"], DATA, rng=1, **SMALL).samples["empirical_risk"]
    assert len({*own, *other}) == 24


class Reporter(RegressorMixin, BaseEstimator):
    """Says, in a warning, under which conditions it was fitted."""

    def fit(self, X, y):
        threads = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        memory = sklearn.get_config()["working_memory"]
        warnings.warn(f"threads={threads} memory={memory}", UserWarning, stacklevel=1)
        self.mean_ = y.mean()
        return self

    def predict(self, X):
        return X[:, 0] * self.mean_


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_fits_get_one_thread_and_the_callers_config_and_their_warnings_are_counted(n_jobs):
    with sklearn.config_context(working_memory=77):
        study = stabexp.measure(Reporter(), sizes=[20], trials=5, pairs=2, pilot=3, n_jobs=n_jobs)
    warned = [note for note in study.notes if "threads=" in note]
    assert warned == [f"Warned {3 + 5 * 3} times: UserWarning: threads=1 memory=77"]


def test_a_study_too_large_for_memory_is_refused_with_the_estimate():
    with pytest.raises(stabexp.InputError, match=r"needs about [\d,.]+ GB"):
        stabexp.measure(stabexp.RERMRegressor(), stabexp.SyntheticRegression(1000), sizes=[10**10])


@pytest.mark.slow
def test_memory_is_linear_in_n_and_does_not_grow_with_pairs_times_n():
    script = """
import tracemalloc, numpy as np, stabexp as s
from sklearn.linear_model import LinearRegression
rng, data = np.random.default_rng(0), s.SyntheticClassification(3, noise=0.1)
(X, y), new = data.sample(100_000, rng), data.sample(1000, rng)
s.remove_one, s.replace_one, s.RERMClassifier
tracemalloc.start()
s.remove_one(LinearRegression(), X, y, norm="predictions")
s.replace_one(s.RERMClassifier(), X, y, np.arange(1000), *new)
print(tracemalloc.get_traced_memory()[1])
"""
    peak = int(subprocess.check_output([sys.executable, "-c", script]))
    assert peak < 100e6  # pairs × n would be 800 MB, and n × n 80 GB


def test_the_progress_bar_shows_the_time_left(capsys):
    stabexp.measure(stabexp.RERMRegressor(), sizes=[20], trials=3, pilot=3, progress=True)
    assert "left" in capsys.readouterr().err
    stabexp.measure(stabexp.RERMRegressor(), sizes=[20], trials=3, pilot=3)
    assert capsys.readouterr().err == ""


def test_a_source_that_breaks_its_declared_bound_is_refused():
    class Liar:
        feature_bound, target_bound = 1.0, 1.0

        def sample(self, n, rng):
            return 3 * rng.standard_normal((n, 2)), np.zeros(n)

    with pytest.raises(stabexp.InputError, match="feature_bound=1 but gave a row"):
        stabexp.measure(stabexp.RERMRegressor(), Liar())

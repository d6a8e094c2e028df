"""A real Dask cluster of worker processes on this machine."""

import logging
import os
import signal
import time

import dask
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import stabexp
from stabexp.cli import main

RUN = {"sizes": [30, 60], "trials": 10, "pairs": 2, "pilot": 4}
LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}


class Careless:
    """Writes to its input, records where it ran, and kills its worker once if asked to."""

    def __init__(self, folder):
        self.folder = folder

    def fit(self, X, y):
        (self.folder / f"pid-{os.getpid()}").touch()
        is_in_worker = os.getpid() != int((self.folder / "driver").read_text())
        if is_in_worker and len(y) == 60:
            try:
                (self.folder / "kill").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            except FileNotFoundError:
                pass
        self.h = X.T @ y / len(y)
        X[:] = 0

    def predict(self, X):
        scores = X @ self.h
        X[:] = 0
        return scores


class CountedTable:
    """A table that leaves a line in a file each time that a process unpacks it."""

    def __init__(self, folder):
        self.folder = folder
        X, y = stabexp.SyntheticRegression(3).sample(500, np.random.default_rng(0))
        self.table = stabexp.Table(X, y)

    def __setstate__(self, state):
        vars(self).update(state)
        with (self.folder / "unpacked").open("a") as file:
            file.write(f"{os.getpid()}\n")

    def sample(self, n, rng):
        return self.table.sample(n, rng)


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=2, **LOCAL) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.slow
def test_the_tables_equal_the_serial_run_even_if_a_worker_is_killed(client, tmp_path):
    (tmp_path / "driver").write_text(str(os.getpid()))
    learners = {"careless": Careless(tmp_path), "ridge": stabexp.RERMRegressor()}
    serial = stabexp.measure(learners, CountedTable(tmp_path), **RUN)
    (tmp_path / "kill").touch()
    with joblib.parallel_config(backend="dask"):
        remote = stabexp.measure(learners, CountedTable(tmp_path), **RUN)
    assert not (tmp_path / "kill").exists()
    assert len(list(tmp_path.glob("pid-*"))) >= 3
    for name in ("pairs", "samples", "summary", "checks"):
        pd.testing.assert_frame_equal(
            getattr(remote, name), getattr(serial, name), check_exact=True
        )
    unpacked = (tmp_path / "unpacked").read_text().split()
    assert len(unpacked) == len(set(unpacked)) >= 2  # once in each worker

    # The command line, with a learner's file that the workers cannot import.
    (tmp_path / "mine.py").write_text(
        "from sklearn.linear_model import Ridge\nclass Mine(Ridge):\n    pass\n"
    )
    argv = ["measure", "--learner", f"{tmp_path / 'mine.py'}:Mine", "--sizes", "30", "--figures"]
    argv += ["--trials", "5", "--pilot", "3", "--quiet"]
    address = client.scheduler.address
    assert main([*argv, "--out", str(tmp_path / "remote"), "--scheduler", address]) == 0
    assert main([*argv, "--out", str(tmp_path / "serial"), "--jobs", "1"]) == 0
    pairs = [(tmp_path / name / "pairs.csv").read_bytes() for name in ("remote", "serial")]
    assert pairs[0] == pairs[1]


def test_a_cluster_without_workers_fails_clearly_and_runs_nothing_in_the_driver():
    with (
        LocalCluster(n_workers=0, **LOCAL) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
        dask.config.set({"stabexp.worker-timeout": "0.5s"}),
        pytest.raises(stabexp.RunError, match="no worker"),
    ):
        stabexp.measure(stabexp.RERMRegressor(), **RUN)


@pytest.mark.thorough
def test_users_functions_run_on_the_cluster(client):
    options = {
        "quantities": [stabexp.Quantity("first", lambda pair: pair.after(pair.X)[0])],
        "norm": lambda model: {"head": model.coef_[:2], "rest": model.coef_[2:]},
        "data": lambda n: stabexp.SyntheticRegression(n // 10),
        "perturbation": stabexp.Remove(2),
    }
    serial = stabexp.measure(stabexp.RERMRegressor(), **options, **RUN)
    with joblib.parallel_config(backend="dask"):
        remote = stabexp.measure(stabexp.RERMRegressor(), **options, **RUN)
    for name in ("pairs", "parts"):
        pd.testing.assert_frame_equal(
            getattr(remote, name), getattr(serial, name), check_exact=True
        )


class Slow:
    def fit(self, X, y):
        time.sleep(0.1)
        self.h = y @ X / len(y)

    def predict(self, X):
        return X @ self.h


@pytest.mark.slow
def test_an_adaptive_cluster_grows():
    process = stabexp.Quantity("process", lambda pair: os.getpid())
    with LocalCluster(n_workers=1, threads_per_worker=1, **LOCAL) as cluster, Client(cluster):
        cluster.adapt(minimum=1, maximum=3)
        with joblib.parallel_config(backend="dask"):
            study = stabexp.measure(Slow(), sizes=[20], trials=250, pilot=3, quantities=[process])
    assert study.pairs["process"].nunique() > 1

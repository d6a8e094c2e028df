"""A learner that draws from the global generators gives the same numbers wherever it runs."""

import logging
import random
import threading
from random import randrange

import joblib
import numpy as np
import pytest
from dask.sizeof import sizeof
from distributed import Client, LocalCluster
from distributed.protocol.compression import byte_sample
from numpy.random import permutation

import stabexp

RUN = {"sizes": [30], "trials": 6, "pairs": 2, "pilot": 3}
LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}


class Subsampler:
    """Averages over random rows, which it chooses by functions that it imported by name."""

    def fit(self, X, y):
        rows = [randrange(len(y)) for _ in range(20)] + list(permutation(len(y))[:20])  # noqa: NPY002
        self.coef_ = y[rows] @ X[rows] / len(rows)
        return self

    def predict(self, X):
        return X @ self.coef_


class Interrupted(Subsampler):
    """In the middle of each fit, another thread does what the event loop of a Dask worker does."""

    def __init__(self, is_busy):
        self.is_busy = is_busy

    def fit(self, X, y):
        def housekeeping():
            sizeof(list(range(100)))
            byte_sample(memoryview(bytes(1000)), 10, 5)

        if self.is_busy:
            thread = threading.Thread(target=housekeeping)
            thread.start()
            thread.join()
        rows = [random.randrange(len(y)) for _ in range(40)]
        self.coef_ = y[rows] @ X[rows] / len(rows)
        return self


def distances(learner, **options):
    return stabexp.measure(learner, **RUN, **options).pairs["distance"].to_numpy()


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **LOCAL) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.thorough
def test_dasks_own_draws_leave_a_fit_alone(client):
    with joblib.parallel_config(backend="dask"):
        remote = distances(Interrupted(is_busy=True))
    np.testing.assert_array_equal(remote, distances(Interrupted(is_busy=False)))


@pytest.mark.thorough
def test_functions_imported_by_name_draw_from_the_workers_seeded_generator(client):
    serial = distances(Subsampler())
    assert serial.max() > 0
    np.testing.assert_array_equal(distances(Subsampler(), n_jobs=2), serial)
    with joblib.parallel_config(backend="dask"):
        np.testing.assert_array_equal(distances(Subsampler()), serial)

"""The running bound of averaged SGD at many snapshots, and the reasons for no printed α."""

import math
import tracemalloc

import numpy as np
import pytest

import stabexp

X, Y = stabexp.SyntheticClassification(2).sample(200, 0)


def test_memory_is_linear_in_the_snapshots():
    def peak(snapshots):
        learner = stabexp.LinearSGDClassifier(epochs=25, average=0.5)
        tracemalloc.start()
        stabexp.trajectory(learner, X, Y, [0], X[:1], -Y[:1], snapshots=snapshots)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)  # compiles
    assert peak(5000) < 1000 * 5000  # a table of snapshots by snapshots would take 200 MB


@pytest.mark.parametrize("average", [True, 0.5, 0.07, 0.001])
def test_a_bound_that_has_decayed_keeps_its_digits(average):
    learner = stabexp.LinearSGDRegressor(
        "huber", step=0.2, lam=1, epochs=2, sampling="shuffle", average=average, random_state=0
    )
    table = stabexp.trajectory(learner, X, 9 * Y, [0], X[:1], -Y[:1], snapshots=400)
    G = np.linalg.norm(X, axis=1).max()
    bounds = [0.0]
    for row in learner.index_stream(200):
        bounds.append(0.6 * bounds[-1] + 2 * G * 0.2 * (row == 0))
    expected = []
    for step in range(1, 401):
        window = math.ceil(round(average * step, 9))
        expected.append(np.mean(bounds[step + 1 - window : step + 1]))
    np.testing.assert_allclose(table["bound"], expected, rtol=1e-11)


@pytest.mark.parametrize(
    ("loss", "n", "B", "reason"),
    [
        ("sigmoid", 1, 1.0, "n is 1"),
        ("sigmoid", 9, 0.0, "s = 0"),
        ("hinge", 9, 1.0, "smooth losses only"),
    ],
)
def test_the_reason_for_no_printed_alpha_is_the_true_one(loss, n, B, reason):
    learner = stabexp.LinearSGDClassifier(loss, schedule="inverse", random_state=0)
    stated = learner.stability(stabexp.Problem(n=n, d=2, feature_bound=B, target_bound=1.0))
    assert stated.printed is None
    assert reason in stated.printed_reason

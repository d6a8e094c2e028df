"""The estimates from a pool of bags, on ensembles whose true distances have a closed form."""

import numpy as np
import pytest

from stabexp.engine import bag_estimates
from stabexp.engine.bag_estimates import CentredPool, Outputs

N = 40


def bagged_mean(values, bags, rng, noise=0.0, draws=N):
    """A pool whose members give the mean of their bag's `values`, plus noise of their own."""
    counts = rng.multinomial(draws, np.full(N, 1 / N), size=bags)
    outputs = counts @ values / draws + noise * rng.normal(size=(bags, values.shape[1]))
    parts = [Outputs.of(part) for part in np.array_split(outputs, 7)]
    return CentredPool(parts, N), counts.T == 0


def true_distances(values):
    return np.linalg.norm(values - values.mean(axis=0), axis=1) / (N - 1)


CASES = {
    "one direction": (1, 0.0, N),
    "one noisy direction": (1, 0.5, N),
    "many directions": (60, 0.0, N),
    "many noisy directions": (60, 0.3, N),
    "small bags": (10, 0.0, 6),
}


@pytest.mark.thorough
@pytest.mark.parametrize(("width", "noise", "draws"), CASES.values(), ids=CASES)
def test_the_square_is_unbiased_and_its_variance_calibrated(width, noise, draws):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(N, width))
    values[0] *= 8
    truth = true_distances(values)
    squares, variances, misses = [], [], []
    for _ in range(150):
        pool, lacks = bagged_mean(values, 500, rng, noise, draws)
        square, variance, _, _ = pool.squares(lacks)
        squares.append(pool.unit**2 * square)
        variances.append(pool.unit**4 * variance)
        distance, error = pool.estimate(lacks)
        assert (distance > 0).all()
        misses.append((distance - truth) / error)

    spread = np.std(squares, axis=0)
    assert (np.abs(np.mean(squares, axis=0) - truth**2) < 4 * spread / np.sqrt(150)).all()
    stated_over_seen = np.sqrt(np.mean(variances, axis=0)) / spread
    assert 0.9 < np.median(stated_over_seen) < 1.4
    assert 0.8 < stated_over_seen[0] < 1.25  # the outlier
    if not noise:  # far above the noise, the error is not overstated either
        assert 0.7 < np.std(misses, axis=0)[0] < 1.2
    assert np.mean(np.abs(misses) > 2) < 0.06
    assert np.mean(np.array(misses) < -3) < 0.005  # what a gate relies on


def test_the_gram_matrix_and_small_blocks_change_nothing(monkeypatch):
    values = np.random.default_rng(0).normal(size=(N, 30))
    estimates = []
    for uses_gram, block in [(False, 2**21), (True, 2**21), (False, 2000), (True, 2000)]:
        monkeypatch.setattr(bag_estimates, "prefers_gram", lambda *_, chosen=uses_gram: chosen)
        monkeypatch.setattr(bag_estimates, "VALUES_PER_BLOCK", block)
        pool, lacks = bagged_mean(values, 300, np.random.default_rng(1))
        estimates.append(np.array(pool.estimate(lacks)))
    for other in estimates[1:]:
        assert other == pytest.approx(estimates[0], rel=1e-9)


@pytest.mark.parametrize(("scale", "offset"), [(1e-100, 0), (1e100, 0), (1, 1e8)])
def test_the_units_and_the_origin_do_not_matter(scale, offset):
    values = np.random.default_rng(0).normal(size=(N, 3))
    pool, lacks = bagged_mean(values, 300, np.random.default_rng(1))
    moved, _ = bagged_mean(scale * values + offset, 300, np.random.default_rng(1))
    expected = np.array(pool.estimate(lacks))
    assert np.array(moved.estimate(lacks)) / scale == pytest.approx(expected, rel=1e-3)


def test_the_work_grows_linearly_with_the_rows():
    assert bag_estimates.prefers_gram(2000, 50_000, 50_000)
    assert not bag_estimates.prefers_gram(2000, 300, 300)
    assert bag_estimates.operations(2000, 50_000, 50_000) == 3 * 2000**2 * 50_000

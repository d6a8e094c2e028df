"""Hypothesis stability of nearest neighbours.

A bound from outside the paper, checked through the public interface alone. Removing an example
changes the 0/1 loss at a point only if it is among that point's k nearest, which has probability
k/n. So the mean change of loss is at most k/n, for any distribution.
"""

import numpy as np
import pandas as pd
from common import JOBS, TIMES, publish
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestRegressor
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeRegressor

import stabexp

data = stabexp.SyntheticClassification(d=5, noise=0.3)
study = stabexp.measure(
    {f"k={k}": KNeighborsClassifier(k) for k in (1, 5)},
    data,
    sizes=[50, 100, 200],
    trials=40 * TIMES,
    pairs=3,
    pilot=5,
    perturbation="remove",
    claims=[stabexp.Claim("k/n", "mean_loss_change", lambda c: c.n_neighbors / c.n, kind="mean")],
    n_jobs=JOBS,
)
publish(study, "hypothesis", __doc__, ["k/n", "mean_loss_change"])

N = 100
DRAWS = N // 2  # in each bag, with replacement
BAGS = 3000  # in the pool of each sample
SAMPLES = 2 * TIMES
BAGGING = """Bagging makes a tree stable.

How far removing one of {n} examples moves the predictions, as a root mean square over test points:
by more than ε in a share δ of the cases. Let the outputs be in [0, 1], and let a bag contain each
row with probability p, here {p:.2f}. For every sample, the mean of infinitely many bagged trees
then moves by a mean square of at most p/(4(1 − p)(n − 1)) (Soloff, Barber and Willett, 2024).
Markov’s inequality turns this into an ε for each δ. A single tree has no such guarantee, and is
held to the same values for comparison. Each trial removes a random row from one of {samples}
samples. The bagged distances are Monte Carlo estimates from one pool of {bags:,} bags for each
sample, and no certificate: their root mean square is {distance:.4f}, and the median standard error
of one is {error:.4f}. Refits could not show this, since a new seed alone moves {trees} bagged
trees by {reseeding:.3f}.
"""


def zeros_and_ones(n: int, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    X, y = data.sample(n, rng)
    return X, (y + 1) / 2


def bagged_trees(seed: int) -> RandomForestRegressor:
    """A forest that may split on every feature is plain bagging."""
    return RandomForestRegressor(max_features=1.0, max_samples=DRAWS, random_state=seed)


rng = np.random.default_rng(0)
points, _ = zeros_and_ones(300, rng)
samples = [zeros_and_ones(N, rng) for _ in range(SAMPLES)]

# One pool answers all the removals from a sample, so the trials share a few samples.
pools = [
    stabexp.remove_one(bagged_trees(0), X, y, points=points, bags=BAGS, rng=seed, n_jobs=JOBS)
    for seed, (X, y) in enumerate(samples)
]
bagged_distance_of_row = {
    row.tobytes(): distance
    for (X, _), pool in zip(samples, pools, strict=True)
    for row, distance in zip(X, pool.distance, strict=True)
}


class PooledSamples:
    """Draws one of `samples`, in a random order. Other sizes only serve as test data."""

    def sample(self, n: int, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        if n != N:
            return zeros_and_ones(n, rng)
        X, y = samples[rng.integers(SAMPLES)]
        order = rng.permutation(N)
        return X[order], y[order]


def bagged_distance(pair: stabexp.Pair) -> float:
    """How far the removal that moved the single tree moves the mean of infinitely many."""
    (position,) = pair.rows
    return bagged_distance_of_row[pair.X[position].tobytes()]


p = 1 - (1 - 1 / N) ** DRAWS
mean_square = p / (4 * (1 - p) * (N - 1))
bagged = stabexp.Quantity("bagged_distance", bagged_distance, label="distance after bagging")
claims = [
    stabexp.Claim(
        f"{name}, δ = {delta}",
        quantity,
        lambda c, delta=delta: (mean_square / delta) ** 0.5,
        kind="probability",
        failure_probability=delta,
    )
    for name, quantity in {"ε for one tree": "distance", "ε after bagging": bagged}.items()
    for delta in (0.02, 0.1, 0.4)
]
study = stabexp.measure(
    {"tree": DecisionTreeRegressor()},
    PooledSamples(),
    sizes=[N],
    trials=300 * TIMES,
    pilot=3,
    perturbation="remove",
    points=points,
    claims=claims,
    n_jobs=JOBS,
)

one, other = (bagged_trees(seed).fit(*samples[0]) for seed in (1, 2))
noise = {
    "distance": np.sqrt(np.mean([pool.distance**2 for pool in pools])),
    "error": np.median([pool.monte_carlo_error for pool in pools]),
    "reseeding": np.sqrt(np.mean((one.predict(points) - other.predict(points)) ** 2)),
}
publish(
    study,
    "bagging",
    BAGGING.format(n=N, p=p, samples=SAMPLES, bags=BAGS, trees=one.n_estimators, **noise),
    [{"figure": "tail", "quantity": name} for name in ("bagged_distance", "distance")],
    target="hypothesis",
    tables={"noise": pd.DataFrame([noise])},
)

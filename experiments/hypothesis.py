"""Hypothesis stability of nearest neighbours.

A bound from outside the paper, checked through the public interface alone. Removing an example
changes the 0/1 loss at a point only if it is among that point's k nearest, which has probability
k/n. So the mean change of loss is at most k/n, for any distribution.
"""

from typing import Self

import numpy as np
import pandas as pd
import sklearn
from common import JOBS, TIMES, publish
from numpy.typing import NDArray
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

N, BAGS = 100, 100
BAGGING = """Bagging makes a tree stable.

How far removing one of {n} examples moves the prediction at a test point: by more than ε in a
share δ of the cases. For outputs in [0, 1], averaging over all halves of the sample makes the mean
square of that change at most 1/(4(n − 1)) (Soloff, Barber and Willett, 2024), and using only {bags}
halves adds at most 1/{bags}. Markov's inequality turns this into an ε for each δ. A single tree has
no such guarantee, and is held to the same values for comparison. With the data unchanged, drawing
new bags alone gives {share:.0%} of the bagged curve's mean square (standard error {error:.0%}).
"""


class Bagged:
    """The mean of trees, each grown on half of the rows."""

    def __init__(self, random_state: int | None = None) -> None:
        self.random_state = random_state

    def fit(self, X: NDArray, y: NDArray) -> Self:
        rng, X = np.random.RandomState(self.random_state), X.astype(np.float32)
        halves = (rng.permutation(len(y))[: N // 2] for _ in range(BAGS))
        with sklearn.config_context(skip_parameter_validation=True):  # the checks cost the most
            self.trees = [
                DecisionTreeRegressor(random_state=rng).fit(X[half], y[half], check_input=False)
                for half in halves
            ]
        return self

    def predict(self, X: NDArray) -> NDArray:
        X = X.astype(np.float32)
        return np.mean([tree.predict(X, check_input=False) for tree in self.trees], axis=0)


class ZerosAndOnes:
    def sample(self, n: int, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        X, y = data.sample(n, rng)
        return X, (y + 1) / 2


points = data.sample(300, np.random.default_rng(0))[0]


def reseeding(pair: stabexp.Pair) -> float:
    """`squared_distance` with new bags in place of a removal. stabexp seeds np.random for us."""
    again = Bagged(np.random.randint(2**31)).fit(pair.X, pair.y)  # noqa: NPY002
    return np.mean((again.predict(points) - pair.before(points)) ** 2)


mean_square = 1 / (4 * (N - 1)) + 1 / BAGS
claims = [
    stabexp.Claim(
        f"bagging’s ε at δ = {delta}",
        "prediction_change",
        lambda c, delta=delta: (mean_square / delta) ** 0.5,
        kind="probability",
        failure_probability=delta,
    )
    for delta in (0.02, 0.1, 0.4)
]
run = {"sizes": [N], "pilot": 3, "perturbation": "remove", "points": points, "claims": claims}
noise = stabexp.Quantity("reseeding", reseeding, label="squared distance from new bags alone")
tree = stabexp.measure(
    DecisionTreeRegressor(), ZerosAndOnes(), trials=600 * TIMES, n_jobs=JOBS, **run
)
bagged = stabexp.measure(
    Bagged(),
    ZerosAndOnes(),
    trials=80 * TIMES,
    quantities=["squared_distance", noise],
    n_jobs=JOBS,
    **run,
)

both = bagged.pairs[["reseeding", "squared_distance"]]
share = both["reseeding"].mean() / both["squared_distance"].mean()
error = (both["reseeding"] - share * both["squared_distance"]).sem() / both[
    "squared_distance"
].mean()
publish(
    stabexp.combine({"one tree": tree, f"{BAGS} bagged trees": bagged}),
    "bagging",
    BAGGING.format(n=N, bags=BAGS, share=share, error=error),
    [{"figure": "tail", "quantity": "prediction_change"}],
    target="hypothesis",
    tables={"noise": pd.DataFrame([both.mean()]).assign(share=share, standard_error=error)},
)

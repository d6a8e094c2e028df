"""One layer of a network.

SGD trains the output layer over 64 frozen tanh units, on a checkerboard that no linear model of
the input can learn. The layer is linear in the units, which are bounded, so Theorem 4 applies.
Stopping early keeps it stable.
"""

import numpy as np
from common import JOBS, TIMES, publish
from numpy.typing import NDArray

import stabexp


class FrozenLayer:
    """Points of the square [−1, 1]², labelled by quadrant, as the hidden layer sees them."""

    feature_bound = 1.0  # each of the 64 units is at most 1/8

    def __init__(self) -> None:
        self.weights = 2 * np.random.default_rng(0).standard_normal((3, 64))

    def sample(self, n: int, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        points = rng.uniform(-1, 1, (n, 2))
        hidden = np.tanh(points @ self.weights[:2] + self.weights[2]) / 8
        return hidden, np.where(points[:, 0] * points[:, 1] > 0, 1, -1)


learners = {
    f"{steps} steps": lambda n, steps=steps: stabexp.LinearSGDClassifier(step=0.5, epochs=steps / n)
    for steps in (300, 3000)
}
study = stabexp.measure(
    learners, FrozenLayer(), sizes=[100, 400, 1600], trials=100 * TIMES, pairs=32, n_jobs=JOBS
)
publish(study, "layerwise", __doc__, ["prop4", "thm4", "risk"])

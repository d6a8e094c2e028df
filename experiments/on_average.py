"""On-average model stability of SGD.

A bound that needs the empirical risks along the path, checked through the public interface alone.
For a convex loss that is s-smooth and not negative, and a step η ≤ 2/s, the mean distance is at
most 2η√(2s)/n times the mean of Σ√R_S(h_t) over the steps. Lei and Ying (2020) introduced bounds of
this kind. This one was derived for stabexp, and is not quoted from them. It falls with the training
error, which Proposition 4 does not.
"""

import numpy as np
from common import JOBS, TIMES, publish
from numpy.typing import NDArray

import stabexp


def sum_of_root_risks(model: stabexp.LinearSGDClassifier, X: NDArray, y: NDArray) -> float:
    """Σ√R_S(h_t) over the points from which a step starts. The model holds its trial's seed."""
    stream = model.index_stream(len(y))
    twin = (stream[:1], X[stream[:1]], -y[stream[:1]])  # any twin will do
    path = stabexp.trajectory(model, X, y, *twin, snapshots=len(stream))
    risks = np.append(np.log(2), path["empirical_risk"][:-1])  # the run starts at h = 0
    return np.sqrt(risks).sum()


def on_average_bound(c: stabexp.Context) -> NDArray:
    smoothness = c.B**2 / 4  # of the logistic loss
    return 2 * c.step * np.sqrt(2 * smoothness) * c.root_risks / c.n


populations = {
    "separable": stabexp.SyntheticClassification(d=10, margin=0.5),
    "noisy": stabexp.SyntheticClassification(d=10, noise=0.2),
}
studies = {
    name: stabexp.measure(
        stabexp.LinearSGDClassifier(step=0.5, epochs=1),
        data,
        sizes=[25, 100, 400],
        trials=60 * TIMES,
        pairs=10,
        pilot=10,
        statistics={"root_risks": sum_of_root_risks},
        claims=[stabexp.Claim("path risks", "distance", on_average_bound, kind="mean")],
        n_jobs=JOBS,
    )
    for name, data in populations.items()
}
figures = [{"figure": ["path risks", "prop4"], "without": "printed"}]
publish(stabexp.combine(studies), "on-average", __doc__, figures)

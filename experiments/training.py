"""SGD along training.

Two runs differ in one example, and share their order of rows: the experiment of Hardt, Recht and
Singer (2016), in the three regimes of Theorem 4. Each epoch visits every row once.
"""

from common import JOBS, TIMES, publish
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import stabexp

VARIANTS = """Batches, averaging, weight decay and momentum.

Logistic SGD for ten shuffled epochs at a step of 0.1, with one setting changed at a time. A larger
batch makes fewer steps of the same size. Momentum has no bound.
"""
NETWORK = """A small network on the digits.

An MLP with two hidden layers of 32 units learns from 400 of scikit-learn's bundled digits. Twins
share their initial weights and their order of rows.
"""

data = stabexp.SyntheticClassification(d=10, noise=0.1)
shared = {"sizes": [200], "trials": 40 * TIMES, "pairs": 8, "pilot": 20, "snapshots": 40}


def sgd(**settings):
    return stabexp.LinearSGDClassifier(**{"epochs": 10, "sampling": "shuffle"} | settings)


regimes = {
    "convex": sgd(),
    "strongly convex": sgd(lam=0.02),
    "non-convex": sgd(loss="sigmoid", step=4.0, schedule="inverse"),
}
study = stabexp.measure(regimes, data, **shared)
publish(study, "training", __doc__, ["running_bound", "first_visit", "trajectory"])

variants = {
    "plain": sgd(),
    "batches of 4": sgd(batch_size=4),
    "batches of 20": sgd(batch_size=20),
    "averaged": sgd(average=True),
    "weight decay λ = 0.02": sgd(lam=0.02),
    "momentum 0.9": sgd(momentum=0.9),
}
study = stabexp.measure(variants, data, **shared)
figures = ["trajectory", "running_bound"]
publish(study, "training-variants", VARIANTS, figures, target="training")

X, y = load_digits(return_X_y=True)
study = stabexp.measure(
    MLPClassifier(
        (32, 32), solver="sgd", learning_rate_init=0.1, momentum=0, batch_size=40, max_iter=30
    ),
    stabexp.Table(X / 16, y, name="digits"),
    sizes=[400],
    trials=30 * TIMES,
    pilot=3,
    norm="parameters",
    snapshots=30,
    n_jobs=JOBS,
)
publish(study, "training-network", NETWORK, ["layers", "training_gap"], target="training")

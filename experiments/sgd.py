"""SGD against n.

One epoch in each regime of Theorem 4 and in the non-smooth case, with replacement and shuffled.
The printed α is a mean over index streams, not a sure bound, and where the steps do not shrink
with n, neither does the spread of h_S.
"""

from functools import partial

from common import JOBS, TIMES, publish

import stabexp

STEPS = """SGD against the number of steps.

The same regimes at n = 200, from half an epoch to 32. Only the strongly convex regime forgets.
"""


def regimes(n: int) -> dict[str, dict]:
    """Steps that add up to a constant keep the radius, and so M, from growing with n."""
    return {
        "convex": {"loss": "logistic", "step": 8 / n},
        "strongly convex": {"loss": "logistic", "step": 0.02, "lam": 0.1, "radius": 5.0},
        "non-convex": {"loss": "sigmoid", "step": 1.0, "schedule": "inverse"},
        "non-smooth": {"loss": "hinge", "step": 2 / n},
    }


def one_epoch(regime: str, sampling: str, n: int) -> stabexp.LinearSGDClassifier:
    return stabexp.LinearSGDClassifier(epochs=1, sampling=sampling, **regimes(n)[regime])


data = stabexp.SyntheticClassification(d=10, noise=0.1)

learners = {
    f"{regime}, {sampling}": partial(one_epoch, regime, sampling)
    for regime in regimes(1)
    for sampling in ("replacement", "shuffle")
}
study = stabexp.measure(
    learners, data, sizes=[400, 1000, 2500], trials=100 * TIMES, pairs=32, n_jobs=JOBS
)
publish(study, "sgd", __doc__, ["prop4", "lemma1", "deviation", "thm4"])

learners = {
    f"{regime}, {epochs} epochs": stabexp.LinearSGDClassifier(epochs=epochs, **settings)
    for regime, settings in regimes(200).items()
    for epochs in (0.5, 2, 8, 32)
}
study = stabexp.measure(learners, data, sizes=[200], trials=100 * TIMES, pairs=32, n_jobs=JOBS)
publish(study, "sgd-steps", STEPS, [("prop4", "T"), ("deviation", "T")], target="sgd")

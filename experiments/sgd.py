"""SGD against n.

One epoch in each regime of Theorem 4 and in the non-smooth case, with replacement and shuffled.
The printed α is a mean over index streams, not a sure bound, and with a constant step the spread
of h_S does not fall with n.
"""

from common import TIMES, publish

import stabexp

STEPS = """SGD against the number of steps.

The same regimes at n = 200, from half an epoch to 32. Only the strongly convex regime forgets.
"""
regimes = {
    "convex": {"loss": "logistic", "step": 0.1},
    "strongly convex": {"loss": "logistic", "step": 0.5, "lam": 0.5, "radius": 1.0},
    "non-convex": {"loss": "sigmoid", "step": 4.0, "schedule": "inverse"},
    "non-smooth": {"loss": "hinge", "step": 0.1, "schedule": "inverse_sqrt"},
}
data = stabexp.SyntheticClassification(d=10, noise=0.1)

learners = {
    f"{regime}, {sampling}": stabexp.LinearSGDClassifier(epochs=1, sampling=sampling, **settings)
    for regime, settings in regimes.items()
    for sampling in ("replacement", "shuffle")
}
study = stabexp.measure(
    learners, data, sizes=[100, 400, 1600], trials=100 * TIMES, pairs=32, n_jobs=-1
)
publish(study, "sgd", __doc__, ["prop4", "lemma1", "deviation", "thm4"])

learners = {
    f"{regime}, {epochs} epochs": stabexp.LinearSGDClassifier(epochs=epochs, **settings)
    for regime, settings in regimes.items()
    for epochs in (0.5, 2, 8, 32)
}
study = stabexp.measure(learners, data, sizes=[200], trials=100 * TIMES, pairs=32, n_jobs=-1)
publish(study, "sgd-steps", STEPS, [("prop4", "T"), ("deviation", "T")], target="sgd")

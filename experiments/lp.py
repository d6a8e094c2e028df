"""Penalties from p = 1.1 to 2.

Logistic regression with the penalty λ‖h‖_p^p at λ = 0.1, d = 3. Toward p = 1 the penalty loses its
curvature, and the corrected α grows much faster than the measured distance.
"""

from common import JOBS, TIMES, publish

import stabexp

learners = {f"p={p}": stabexp.RERMClassifier(lam=0.1, p=p) for p in (1.1, 1.25, 1.5, 1.75, 2.0)}
data = stabexp.SyntheticClassification(d=3, noise=0.1)
study = stabexp.measure(
    learners, data, sizes=[1600, 6400], trials=100 * TIMES, pairs=5, pilot=50, n_jobs=JOBS
)
publish(study, "lp", __doc__, [("prop3", "p"), ("lemma1", "p"), "distance", "slack"])

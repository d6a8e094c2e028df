"""Stability traded for risk.

Logistic regression at n = 400. A larger λ makes the fit more stable and, past a point, worse.
"""

from common import JOBS, TIMES, publish

import stabexp

DIMENSION = """The bounds do not depend on the dimension.

Logistic regression at n = 400 and λ = 0.05, with ‖x‖ = 1 in every dimension d.
"""
run = {"sizes": [400], "trials": 100 * TIMES, "pairs": 5, "n_jobs": JOBS}

lams = (1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0)
learners = {f"λ={lam:g}": stabexp.RERMClassifier(lam=lam) for lam in lams}
study = stabexp.measure(learners, stabexp.SyntheticClassification(d=50, noise=0.1), **run)
figures = [("tradeoff", "lam"), ("prop3", "lam"), ("risk", "lam")]
publish(study, "regularization", __doc__, figures)

learner = stabexp.RERMClassifier(lam=0.05)
studies = {
    f"d={d}": stabexp.measure(learner, stabexp.SyntheticClassification(d, noise=0.1), **run)
    for d in (2, 8, 32, 128)
}
figures = [("prop3", "d"), ("lemma1", "d")]
publish(stabexp.combine(studies), "dimension", DIMENSION, figures, target="regularization")

"""When the fast rate pays.

Theorem 2, Corollary 1 and Bousquet–Elisseeff as upper bounds on the risk, at λ = 0.1. Theorem 2
takes the lead where the empirical risk is near 0, as for the hinge loss with a wide margin. With a
narrower margin, or with the logistic loss, too much empirical risk remains and it does not.
"""

from common import JOBS, TIMES, publish

import stabexp

cases = {
    "hinge, margin 0.8": ("hinge", stabexp.SyntheticClassification(d=10, margin=0.8)),
    "hinge, margin 0.5": ("hinge", stabexp.SyntheticClassification(d=10, margin=0.5)),
    "logistic, no noise": ("logistic", stabexp.SyntheticClassification(d=10)),
}
studies = {
    name: stabexp.measure(
        stabexp.RERMClassifier(loss, lam=0.1),
        data,
        sizes=[500, 1500, 4000, 12000],
        trials=30 * TIMES,
        pilot=10 * TIMES,
        n_jobs=JOBS,
    )
    for name, (loss, data) in cases.items()
}
publish(stabexp.combine(studies), "margins", __doc__, ["risk_bounds", "thm2", "cor1"])

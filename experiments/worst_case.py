"""The worst case.

α is a supremum, which random pairs come nowhere near. A search finds a witness, and α lies between
the witness and the sharp bound. Here d = 5 and B = Y = 1. At p = 2 the two close in as λn grows.
"""

from common import JOBS, TIMES, publish

import stabexp

numbers, classes = stabexp.SyntheticRegression(d=5), stabexp.SyntheticClassification(d=5)
cases = {
    "ridge, λ=0.01": (stabexp.RERMRegressor(lam=0.01), numbers, 1500),
    "ridge, λ=0.1": (stabexp.RERMRegressor(lam=0.1), numbers, 1500),
    "logistic, λ=0.01": (stabexp.RERMClassifier(lam=0.01), classes, 1500),
    "logistic, λ=0.1": (stabexp.RERMClassifier(lam=0.1), classes, 1500),
    "Huber, λ=0.05": (stabexp.RERMRegressor("huber", lam=0.05, tau=2), numbers, 1500),
    "hinge, λ=0.01": (stabexp.RERMClassifier("hinge", lam=0.01), classes, 300),
    "logistic, λ=0.01, p=1.5": (stabexp.RERMClassifier(lam=0.01, p=1.5), classes, 1500),
    "SGD, shuffled": (stabexp.LinearSGDClassifier(sampling="shuffle"), classes, 600),
}
studies = {
    name: stabexp.measure(
        learner,
        data,
        sizes=[200, 400],
        trials=60 * TIMES,
        pilot=20,
        search=budget * TIMES,
        n_jobs=JOBS,
    )
    for name, (learner, data, budget) in cases.items()
}
publish(stabexp.combine(studies), "worst-case", __doc__, ["bracket"])

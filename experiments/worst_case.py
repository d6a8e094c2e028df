"""The worst case.

α is a supremum, which random pairs come nowhere near. A search finds a witness, and α lies between
the witness and the corrected bound. Here d = 5, B = Y = 1 and λ = 0.01.
"""

from common import TIMES, publish

import stabexp

numbers, classes = stabexp.SyntheticRegression(d=5), stabexp.SyntheticClassification(d=5)
cases = {
    "ridge": (stabexp.RERMRegressor(lam=0.01), numbers, 1500),
    "logistic": (stabexp.RERMClassifier(lam=0.01), classes, 600),
    "hinge": (stabexp.RERMClassifier("hinge", lam=0.01), classes, 300),
    "logistic, p=1.5": (stabexp.RERMClassifier(lam=0.01, p=1.5), classes, 400),
    "Huber": (stabexp.RERMRegressor("huber", lam=0.01, tau=0.5), numbers, 600),
    "SGD, shuffled": (stabexp.LinearSGDClassifier(sampling="shuffle"), classes, 600),
}
studies = {
    name: stabexp.measure(
        learner,
        data,
        sizes=[200, 800],
        trials=60 * TIMES,
        pilot=20,
        search=budget * TIMES,
        n_jobs=-1,
    )
    for name, (learner, data, budget) in cases.items()
}
publish(stabexp.combine(studies), "worst-case", __doc__, ["bracket"])

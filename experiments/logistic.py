"""Logistic regression.

Every statement from Lemma 1 to Theorem 3 against n, at λ = 0.01, on synthetic data and on the
breast-cancer data of Wolberg, Street and Mangasarian (1995) that scikit-learn bundles. Ordinary
random samples already exceed the printed α of Proposition 3.
"""

from common import JOBS, TIMES, publish
from sklearn.datasets import load_breast_cancer

import stabexp

learner = stabexp.RERMClassifier(loss="logistic", lam=0.01)
cancer = stabexp.Table(*load_breast_cancer(return_X_y=True), name="breast cancer")
populations = {
    "synthetic": stabexp.SyntheticClassification(d=10),
    "breast cancer": cancer.standardized(),
}
studies = {
    name: stabexp.measure(
        learner, data, sizes=[640, 1600, 4000, 10000], trials=200 * TIMES, pairs=5, n_jobs=JOBS
    )
    for name, data in populations.items()
}
publish(stabexp.combine(studies), "logistic", __doc__)

"""Ridge regression.

Every statement from Lemma 1 to Theorem 3 against n, at λ = 0.5, on synthetic data and on the
diabetes data of Efron, Hastie, Johnstone and Tibshirani (2004) that scikit-learn bundles.
"""

from common import JOBS, TIMES, publish
from sklearn.datasets import load_diabetes

import stabexp

learner = stabexp.RERMRegressor(loss="squared", lam=0.5)
populations = {
    "synthetic": stabexp.SyntheticRegression(d=10),
    "diabetes": stabexp.Table(*load_diabetes(return_X_y=True), name="diabetes").standardized(),
}
studies = {
    name: stabexp.measure(
        learner, data, sizes=[100, 250, 640, 1600, 4000], trials=200 * TIMES, pairs=10, n_jobs=JOBS
    )
    for name, data in populations.items()
}
publish(stabexp.combine(studies), "ridge", __doc__)

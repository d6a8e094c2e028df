"""Bounds that use the distribution.

Logistic regression at λ = 0.01 on the breast-cancer data of Wolberg, Street and Mangasarian (1995)
that scikit-learn bundles. The paper’s bounds hold for every distribution. The local bounds are
proved for this one, at every n, and lie close to the measurement and the forecast.
"""

from common import JOBS, TIMES, publish
from sklearn.datasets import load_breast_cancer

import stabexp

WEAKER = """The local bounds loosen as λ falls.

The same table at n = 1,600. The local bounds take all their convexity from the penalty, and ignore
the loss’s own curvature, which is what holds the fit in place under a weak penalty.
"""
FIGURES = ["local_radius", "local_gap"]

cancer = stabexp.Table(*load_breast_cancer(return_X_y=True), name="breast cancer").standardized()
run = {"trials": 300 * TIMES, "pilot": 30 * TIMES, "n_jobs": JOBS}

study = stabexp.measure(
    stabexp.RERMClassifier(lam=0.01), cancer, sizes=[160, 640, 2500, 10000], **run
)
publish(study, "local", __doc__, [{"figure": name, "without": "printed"} for name in FIGURES])

learners = {f"λ={lam:g}": stabexp.RERMClassifier(lam=lam) for lam in (1e-4, 1e-3, 1e-2, 0.1)}
study = stabexp.measure(learners, cancer, sizes=[1600], **run)
figures = [{"figure": name, "x": "lam", "without": "printed"} for name in FIGURES]
publish(study, "local-penalty", WEAKER, figures, target="local")

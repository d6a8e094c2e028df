"""Kernel SVM and kernel logistic regression.

The paper’s bounds hold in any Hilbert space. Here it is that of the Gaussian kernel, at λ = 0.03,
on a table of two noisy concentric circles. Distances are in the kernel’s norm.
"""

from common import FULL, JOBS, TIMES, publish
from sklearn.datasets import make_circles

import stabexp

WIDTH = """α does not depend on the kernel’s width.

The same learners at n = 200. A Gaussian kernel has k(x, x) = 1 whatever its γ, so B = 1 and α stays
as it is, while the risk and the measured distances change.
"""
LAM = 0.03
LOSSES = {"kernel SVM": "hinge", "kernel logistic": "logistic"}

X, y = make_circles(400, noise=0.15, factor=0.5, random_state=0)
circles = stabexp.Table(X, y, name="two circles")
run = {"pairs": 4 if FULL else 1, "pilot": 10 * TIMES, "n_jobs": JOBS}


def machine(loss: str, gamma: float) -> stabexp.RERMClassifier:
    return stabexp.RERMClassifier(loss, lam=LAM, kernel="rbf", gamma=gamma)


learners = {name: machine(loss, gamma=3.0) for name, loss in LOSSES.items()}
study = stabexp.measure(learners, circles, sizes=[50, 100, 200, 400], trials=60 * TIMES, **run)
publish(study, "kernels", __doc__, ["prop3", "lemma1", "local_radius", "thm2"])

learners = {
    f"{name}, γ={gamma:g}": machine(loss, gamma)
    for name, loss in LOSSES.items()
    for gamma in (0.3, 3, 30, 300)
}
study = stabexp.measure(learners, circles, sizes=[200], trials=600 if FULL else 20, **run)
publish(study, "kernel-width", WIDTH, [("prop3", "gamma"), ("risk", "gamma")], target="kernels")

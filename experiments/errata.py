"""Where the printed formulas fail.

Each counterexample, computed by stabexp's own learners. Most studies draw random labels at one
point x; those for Theorems 3 and 4 draw one-hot features, which a learner can only memorise. The
table of cases refits the exact pair of samples that each counterexample names.
"""

import numpy as np
import pandas as pd
from common import JOBS, TIMES, publish

import stabexp
from stabexp import LinearSGDClassifier, LinearSGDRegressor, RERMClassifier, Table

coin = Table([[1.0], [1.0]], [-1, 1], name="x = 1, random labels")
far = Table([[1.0], [1.0]], [-100.0, 100.0], name="x = 1, y = ±100")  # Huber stays linear
short = Table([[0.01], [0.01]], [-1, 1], name="x = 0.01, random labels")
c = 6 * 3**0.5 / 0.01**2  # 1/s for the sigmoid loss at B = 0.01

hinge = {
    "hinge, n=3": (RERMClassifier("hinge", lam=1 / 6), 3),
    "hinge, n=101": (RERMClassifier("hinge", lam=0.01), 101),
    "hinge, p=1.5": (RERMClassifier("hinge", lam=1 / (1.5 * 1001), p=1.5), 1001),
}
convex = LinearSGDRegressor("huber", step=0.1, epochs=1)
shuffled = LinearSGDRegressor("huber", step=0.1, epochs=1, sampling="shuffle")
strong = LinearSGDRegressor("huber", step=0.1, epochs=1, lam=0.5)
sigmoid = LinearSGDClassifier("sigmoid", step=c, schedule="inverse", epochs=0.01)

cases = {name: (learner, coin, n, 6) for name, (learner, n) in hinge.items()} | {
    "logistic": (RERMClassifier(lam=0.01), stabexp.SyntheticClassification(d=10), 400, 5),
    "SGD, convex": (convex, far, 100, 5),
    "SGD, convex, shuffled": (shuffled, far, 100, 5),
    "SGD, strongly convex": (strong, far, 2000, 5),
    "SGD, non-convex": (sigmoid, short, 100, 400),
}
studies = {
    name: stabexp.measure(learner, data, sizes=[n], trials=200 * TIMES, pairs=pairs, n_jobs=JOBS)
    for name, (learner, data, n, pairs) in cases.items()
}
studies["hinge, one-hot"] = stabexp.measure(
    RERMClassifier("hinge", lam=1 / 1200),
    stabexp.SyntheticOneHot(1800),
    sizes=[600],
    a=1.1,
    delta=0.25,
    trials=16 * TIMES,
    pilot=3,
    n_jobs=JOBS,
)
studies["SGD, non-convex, one-hot"] = stabexp.measure(
    LinearSGDClassifier("sigmoid", step=1.2e10, schedule="inverse", epochs=5),
    stabexp.SyntheticOneHot(800, feature_bound=0.001),
    sizes=[200],
    trials=40 * TIMES,
    pilot=3,
    n_jobs=JOBS,
)


def flipped(learner: object, data: Table, n: int, rows: list[int], seed: int = 0) -> np.ndarray:
    """The distances when one of the n//2 + 1 leading plus-labels, or a later label, is flipped."""
    picks = (np.arange(n) <= n // 2).astype(int)
    X, y = data.X[picks], data.y[picks]
    return stabexp.replace_one(learner, X, y, rows, X[rows], -y[rows], rng=seed).distance


exact = {name: flipped(learner, coin, n, [0]) for name, (learner, n) in hinge.items()}
for name in ("SGD, convex", "SGD, convex, shuffled", "SGD, non-convex"):
    learner, data, n, _ = cases[name]
    exact[name] = np.ravel([flipped(learner, data, n, list(range(n)), k) for k in range(100)])

lines = []
for name, distances in exact.items():
    checks = studies[name].checks.query("statement in ('prop3', 'prop4')")
    bounds = checks.groupby("version")["bound"].last()  # for SGD, the bound on the mean
    lines.append(
        {
            "case": name,
            "mean_distance": distances.mean(),
            "share_above_printed": np.mean(distances > bounds["printed"] * (1 + 1e-9)),
            "printed_alpha": bounds["printed"],
            "corrected_alpha": bounds["corrected"],
        }
    )
table = pd.DataFrame(lines)
study = stabexp.combine(studies)
gaps = study.checks.query("statement in ('thm3', 'thm4') and learner.str.contains('one-hot')")
gaps = gaps.dropna(subset="bound")[
    ["learner", "statement", "version", "measured", "bound", "verdict"]
]
publish(study, "errata", __doc__, ["ratios"], tables={"cases": table, "gaps": gaps})
print(table.to_string(index=False), gaps.to_string(index=False), sep="\n")

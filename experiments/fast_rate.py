"""The fast rate.

The paper’s headline, for the hinge loss at λ = ½ on coins with any share ε of flipped labels. The
worst gap falls as n^(−1/2), and comes at a fixed ε. The worst deformed gap falls as 1/n, and comes
where a sample may hold no flip at all. The tables give the exact binomial values over all ε too.
"""

import numpy as np
import pandas as pd
from coins import coin, outcomes, quantile
from common import JOBS, TIMES, publish

import stabexp

SIZES, WEIGHTS = [50, 200, 800, 3200], {"cor1": 1, "thm2": 2}  # of the empirical risk, at a = 2
family = {
    "ε = 0.15": lambda n: coin(0.15),
    "ε = 2/n": lambda n: coin(2 / n),
    "ε = 1.5/n": lambda n: coin(1.5 / n),
}
learner = stabexp.RERMClassifier("hinge", lam=0.5)
study = stabexp.combine(
    {
        name: stabexp.measure(learner, data, sizes=SIZES, trials=200 * TIMES, pilot=3, n_jobs=JOBS)
        for name, data in family.items()
    }
)


def exact_worst(n: int, weight: float) -> tuple[float, float]:
    """The largest 90% quantile over a fine grid of ε, and that ε."""
    found = []
    for noise in np.geomspace(0.2 / n, 0.5, 400):
        chances, _, risk, empirical = outcomes(n, noise, 0.5)
        found.append((quantile(risk - weight * empirical, chances, 0.9), noise))
    return max(found)


checks = study.checks.query("statement in @WEIGHTS and version == 'corrected'")
worst = checks.loc[checks.groupby(["statement", "n"])["measured"].idxmax()]
worst = worst[["statement", "n", "learner", "measured", "bound"]].reset_index(drop=True)
worst[["exact", "exact_noise"]] = [
    exact_worst(r.n, WEIGHTS[r.statement]) for r in worst.itertuples()
]
slopes = pd.DataFrame(
    {"statement": name}
    | {
        c: np.polyfit(np.log(own["n"]), np.log(own[c]), 1)[0]
        for c in ("measured", "exact", "bound")
    }
    for name, own in worst.groupby("statement")
)
figures = ["worst_gaps", {"figure": "thm2", "without": ["printed", "forecast"]}]
publish(study, "fast-rate", __doc__, figures, tables={"worst": worst, "slopes": slopes})
print(worst.to_string(index=False), slopes.to_string(index=False), sep="\n")

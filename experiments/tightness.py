"""How close a distribution can come to each bound.

Each statement on the hardest case found, with the corrected α, δ = 0.05 and a bound that is not
vacuous. For the hinge loss on coins, the exact binomial law searches λ, ε, n and a. For SGD, short
studies search the loss, the step and ε. The chosen case is then measured on fresh samples.
"""

from itertools import product

import numpy as np
import pandas as pd
from coins import coin, outcomes, quantile
from common import JOBS, TIMES, publish

import stabexp

DELTA = 0.05
K, T = np.sqrt(2 * np.log(2 / DELTA)), np.log(1 / DELTA)


def exact_ratios(lam: float, noise: float, n: int) -> list[dict]:
    problem = stabexp.Problem(n=n, d=1, feature_bound=1, target_bound=1)
    stated = stabexp.RERMClassifier("hinge", lam=lam).stability(problem)
    alpha, M = stated.alpha, 1 + stated.radius  # L = B = 1, so β = α
    chances, h, risk, empirical = outcomes(n, noise, lam)
    radius, found = K * alpha * n**0.5, []
    if radius <= 2 * stated.radius:
        found.append(("lemma1", 2, quantile(abs(h - chances @ h), chances, 1 - DELTA) / radius))
    gaps = [("cor1", 2, 1, 2 * K * alpha + M * (T / (2 * n)) ** 0.5)]
    gaps += [
        ("thm2", a, a / (a - 1), 8 * K * alpha + (2 * a + 8 / 3) * M * T / n)
        for a in (2, 5, 10, 20, 50)
    ]
    for name, a, weight, bound in gaps:
        if bound + weight * chances @ empirical <= M:
            found.append(
                (name, a, quantile(risk - weight * empirical, chances, 1 - 2 * DELTA) / bound)
            )
    case = {"lam": lam, "noise": noise, "n": n}
    return [case | {"statement": name, "a": a, "exact": ratio} for name, a, ratio in found]


grid = product(
    (0.1, 0.2, 0.3, 0.4, 0.5, 1), (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5), (25, 100, 400, 1600)
)
searched = pd.DataFrame(line for case in grid for line in exact_ratios(*case))
# Several cases tie exactly. Rounding makes the first of them win on every processor.
first_of_largest = searched["exact"].round(9).groupby(searched["statement"]).idxmax()
hardest = searched.loc[first_of_largest].set_index("statement")
run = {"trials": 600 * TIMES, "pilot": 200, "n_jobs": JOBS}
studies, names = {}, {}
for row in hardest.itertuples():
    names[row.Index] = f"hinge, λ = {row.lam:g}, ε = {row.noise:g}, a = {row.a:g}"
    learner = stabexp.RERMClassifier("hinge", lam=row.lam)
    studies[names[row.Index]] = stabexp.measure(
        learner, coin(row.noise), sizes=[row.n], a=row.a, **run
    )
names["thm3"] = names["thm2"]


def sgd_study(loss: str, step: float, noise: float, **more: int) -> stabexp.Study:
    """One shuffled epoch gives every position the same α."""
    learner = stabexp.LinearSGDClassifier(
        loss, step=step / 1600, epochs=1, sampling="shuffle", radius=2
    )
    return stabexp.measure(learner, coin(noise), sizes=[1600], a=50, **more)


def ratio_of(study: stabexp.Study) -> float:
    row = study.checks.query("statement == 'thm4' and version == 'corrected'").iloc[0]
    return row["ratio"] if row["verdict"] == "consistent" else -np.inf


loss, step, noise = max(
    product(("logistic",), (2, 4, 8, 16), (0.05, 0.1, 0.2)),
    key=lambda case: ratio_of(sgd_study(*case, trials=200, pilot=3, rng=1)),
)
names["thm4"] = f"{loss} SGD, step {step}/n, ε = {noise:g}, a = 50"
studies[names["thm4"]] = sgd_study(loss, step, noise, **run)

study = stabexp.combine(studies)
checks = study.checks.query("version == 'corrected'").set_index(["statement", "learner"])
best = checks.loc[list(names.items()), ["n", "measured", "bound", "ratio", "verdict"]].reset_index()
best["exact_ratio"] = best["statement"].replace("thm3", "thm2").map(hardest["exact"])
figures = [{"figure": name, "without": ["printed"]} for name in ("lemma1", "cor1", "thm2")]
publish(study, "tightness", __doc__, ["slack", *figures], tables={"best": best})
print(best.to_string(index=False))

"""Banach norms.

Lemma 1 and Theorem 1 for logistic regression at λ = 0.1, measured in ℓq. For q ≥ 2 the space is
(2, √(q−1))-smooth. Below 2 it is not (2, D)-smooth for any D, so neither statement applies: with
h = e₁ and h′ = εe₂, the norm grows like ε^q, and no multiple of ε² bounds that.
"""

from common import JOBS, TIMES, publish

import stabexp

learner = stabexp.RERMClassifier(lam=0.1)
data = stabexp.SyntheticClassification(d=10, noise=0.1)
studies = {
    f"q={q}": stabexp.measure(
        learner, data, norm=q, sizes=[100, 400, 1600], trials=100 * TIMES, n_jobs=JOBS
    )
    for q in (1.5, 2, 4, 8)
}
publish(stabexp.combine(studies), "banach", __doc__, ["lemma1", "thm1"])

"""What following the twins along their run costs, over their end point alone."""

from collections.abc import Iterator

from refits import Problem
from timing import Line, agree, best_of, in_turns

import stabexp


def snapshots(n: int, d: int) -> Iterator[Line]:
    data = stabexp.SyntheticClassification(d, noise=0.1)
    learner = stabexp.LinearSGDClassifier(lam=0.01, sampling="shuffle", random_state=0)
    for count in (1, 1000):
        p = Problem(data, n, count)
        given = (learner, p.X, p.y, p.rows, p.X_new, p.y_new)
        (end, found), (along, table) = in_turns(
            7, lambda g=given: stabexp.replace_one(*g), lambda g=given: stabexp.trajectory(*g)
        )
        gap = agree("trajectory", table["distance"][49::50], found.distance, 0)
        yield Line(
            f"50 snapshots of {count:,} twins", p.size, "replace_one", end, along, "≤1.5", gap
        )
    more = best_of(3, lambda: stabexp.trajectory(*given, snapshots=500))[0]
    yield Line("ten times the snapshots", p.size, "50 snapshots", along, more, "≤12")

    def study(count: int) -> stabexp.Study:
        return stabexp.measure(learner, data, sizes=[n], trials=100, pairs=8, snapshots=count)

    (end, _), (along, _) = in_turns(3, lambda: study(0), lambda: study(50))
    yield Line("a study with 50 snapshots", p.size, "the study without", end, along, "≤1.5")

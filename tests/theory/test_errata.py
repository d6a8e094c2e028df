"""Each counterexample to a printed formula, fitted by the library's own learners."""

import numpy as np
import pytest

from stabexp import (
    LinearSGDClassifier,
    LinearSGDRegressor,
    Problem,
    RERMClassifier,
    SyntheticClassification,
    measure,
    replace_one,
)
from stabexp.theory.losses import Hinge
from stabexp.theory.rerm import printed_alpha


class Coin:
    feature_bound, target_bound = 1, 100

    def sample(self, n, rng):
        return np.ones((n, 1)), rng.choice([-100.0, 100.0], n)


def stated(learner, n, B=1.0, Y=1.0):
    return learner.stability(Problem(n=n, d=1, feature_bound=B, target_bound=Y))


def verdicts(study):
    return study.checks.set_index(["statement", "version", "kind"]).sort_index()


@pytest.mark.parametrize(
    ("n", "lam", "p", "M", "distance", "printed", "with_M_2", "corrected"),
    [
        (3, 1 / 6, 2, 2.732, 2, 0.988, 1.155, 2),
        (101, 0.01, 2, 8.071, 0.990, 0.0697, 0.140, 0.990),
        (1001, 1 / (1.5 * 1001), 1.5, 101.07, 2, 0.150, 0.555, 40.0),
    ],
)
def test_a_hinge_majority_that_flips(n, lam, p, M, distance, printed, with_M_2, corrected):
    learner = RERMClassifier("hinge", lam, p)
    X, y = np.ones((n, 1)), np.where(np.arange(n) <= n // 2, 1, -1)
    found, theory = replace_one(learner, X, y, [0], X[:1], [-1]), stated(learner, n)
    kinder = printed_alpha(L=1, B=1, M=2, lam=lam, p=p, n=n)
    computed = Hinge().largest(theory.radius, 1), found.distance[0], theory.printed, kinder
    assert computed == pytest.approx((M, distance, printed, with_M_2), rel=3e-3)
    assert theory.alpha == pytest.approx(corrected, rel=1e-3)
    assert kinder < found.distance[0] - found.error[0] <= theory.alpha


def test_logistic_regression_exceeds_the_printed_alpha_on_random_data():
    data = SyntheticClassification(10, noise=0.5)
    study = measure(RERMClassifier(lam=0.01), data, sizes=[400], trials=60, pilot=10)
    constants = study.parameters.set_index("name")["value"]
    assert list(constants[["R", "L", "M"]]) == pytest.approx([3.7314, 0.9766, 3.7551], abs=1e-4)
    rows = verdicts(study)
    printed, corrected = (rows.loc["prop3", v, "sure"] for v in ("printed", "corrected"))
    assert (400 * printed.bound, 400 * corrected.bound) == pytest.approx((10.08, 97.66), abs=0.005)
    assert (printed.verdict, corrected.verdict) == ("violated", "consistent")
    assert 400 * study.pairs.distance.mean() == pytest.approx(15, abs=1)
    assert "violated" not in set(study.checks.query("version == 'corrected'").verdict)


@pytest.mark.parametrize("sampling", ["replacement", "shuffle"])
def test_convex_sgd_moves_once_for_each_visit(sampling):
    # Targets of ±100 keep Huber's loss in its linear range, where the slope is ±1.
    X, y, rows = np.ones((100, 1)), np.full(100, 100.0), np.arange(100)
    distances = []
    for seed in range(30):
        learner = LinearSGDRegressor("huber", 0.1, epochs=1, sampling=sampling, random_state=seed)
        theory = stated(learner, 100, Y=100)
        distances.append(replace_one(learner, X, y, rows, X, -y).distance)
        np.testing.assert_allclose(distances[-1], theory.alpha, atol=1e-12)
        assert (theory.printed, theory.mean_alpha) == pytest.approx((0.2, 0.2))
    assert np.mean(distances) == pytest.approx(0.2)
    twice = 1 - 0.99**100 - 0.99**99 if sampling == "replacement" else 0
    assert np.mean(np.array(distances) > 0.2001) == pytest.approx(twice, abs=0.02)


def test_the_spread_of_strongly_convex_sgd_exceeds_the_printed_radius():
    learner = LinearSGDRegressor("huber", 0.1, epochs=1, lam=0.5)
    study = measure(learner, Coin(), sizes=[2000], trials=200)
    rows = verdicts(study)
    printed = rows.loc["lemma1", "printed", "probability"]
    assert printed.bound == pytest.approx(0.121, abs=5e-4)
    assert printed.verdict == "violated"
    assert np.mean(study.samples.deviation > printed.bound) == pytest.approx(0.61, abs=0.1)
    assert rows.loc["prop4", "printed", "sure"].verdict == "violated"
    assert rows.loc["prop4", "printed", "mean"].verdict == "consistent"
    assert "violated" not in set(study.checks.query("version == 'corrected'").verdict)


def test_the_printed_non_convex_alpha_fails_on_average():
    B, y = 0.01, np.tile([1, -1], 50)
    step, X = 6 * np.sqrt(3) / B**2, np.full((100, 1), B)
    learner = LinearSGDClassifier("sigmoid", step, "inverse", epochs=0.01, random_state=0)
    mean = replace_one(learner, X, y, np.arange(100), X, -y).distance.mean()
    theory = stated(learner, 100, B)
    assert (mean, theory.printed) == pytest.approx((5.196, 0.461), abs=1e-3)
    assert theory.mean_alpha == pytest.approx(mean)

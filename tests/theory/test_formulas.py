"""The bounds in `checks`, against the formulas written out with plain numbers."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from sklearn.svm import LinearSVC

from stabexp import (
    LinearSGDClassifier,
    LinearSGDRegressor,
    Problem,
    RERMClassifier,
    RERMRegressor,
    SyntheticClassification,
    SyntheticRegression,
    measure,
)
from stabexp.theory import bounds
from stabexp.theory.losses import Huber
from stabexp.theory.sgd import Descent, sgd_stability

K, T = np.sqrt(2 * np.log(2 / 0.1)), np.log(1 / 0.1)


def rows(learner, data, version, **more):
    study = measure(learner, data, sizes=[50], trials=3, pilot=3, delta=0.1, a=3, **more)
    chosen = study.checks[study.checks.version == version]
    return chosen.drop_duplicates("statement").set_index("statement")


@pytest.mark.parametrize("version", ["printed", "corrected"])
def test_every_bound_of_ridge(version):
    n, B, Y, lam = 50, 2.0, 3.0, 0.25
    U = B * Y / (2 * np.sqrt(lam))
    L, M = 2 * (U + Y), (U + Y) ** 2
    alpha = L * B / (lam * n) / (1 if version == "corrected" else np.sqrt(M / lam) / 2)
    deformed = 8 * L * B * K * alpha + 26 * M * T / (3 * n)
    expected = {
        "prop3": alpha,
        "uniform": L * B * alpha,
        "lemma1": alpha * K * np.sqrt(n),
        "thm1": B * K * alpha,
        "cor1": 2 * L * B * K * alpha + M * np.sqrt(T / (2 * n)),
        "thm2": deformed,
        "thm3": deformed,
    }
    if version == "corrected":
        beta = L * B * alpha
        expected["mcdiarmid"] = np.sqrt(n * alpha**2 / 2) * (1 + np.sqrt(T))
        expected["bousquet_elisseeff"] = beta + (2 * n * beta + M) * np.sqrt(T / (2 * n))
    data = SyntheticRegression(3, feature_bound=B, target_bound=Y)
    found = rows(RERMRegressor(lam=lam), data, version)
    found = found.drop("thm2_sharp", errors="ignore")  # it has no closed form, and its own tests
    assert found.bound.to_dict() == pytest.approx(expected)
    assert found.allowed[["lemma1", "cor1", "thm2", "thm3"]].tolist() == [0.1, 0.2, 0.2, 0.2]


def test_a_banach_norm_changes_lemma_1_and_theorem_1_only():
    learner, data, alpha = RERMClassifier("hinge", 0.5), SyntheticClassification(16), 2 / 50
    euclidean, found = (rows(learner, data, "corrected", norm=q).bound for q in (2, 4))
    assert found["lemma1"] == pytest.approx(np.sqrt(3) * alpha * K * np.sqrt(50))
    assert found["thm1"] == pytest.approx(np.sqrt(3) * 2 * K * alpha * 50 ** (3 / 4 - 1 / 2))
    same = ["prop3", "uniform", "cor1", "thm2"]
    assert found[same].tolist() == euclidean[same].tolist()


def test_an_intercept_is_one_more_dimension_of_the_dual_norm():
    learner = LinearSVC(loss="hinge", C=0.02, random_state=0)  # lam = 0.5, and B = √2
    found = rows(learner, SyntheticClassification(1, noise=0.2), "corrected", norm=4).bound
    alpha, dual = np.sqrt(2) / 25, np.linalg.norm([1, 1], 4 / 3)
    assert found["thm1"] == pytest.approx(np.sqrt(3) * dual * K * alpha * 50**0.25)


def test_theorem_2_passes_corollary_1_only_at_large_n():
    # The hinge loss at lam = 0.1, if the empirical risk is 0.
    def lead(n):
        shared = {"n": n, "delta": 0.05, "M": 1 + np.sqrt(5)}
        return bounds.corollary1(10 / n, **shared) - bounds.theorem2(10 / n, a=2, **shared)

    assert lead(3250) < 0 < lead(3350)


@pytest.mark.parametrize(
    ("lam", "p", "radius"),
    [(0.02, 2, 5), (2, 2, 0.25), (1 / 12, 1.5, 4), (4 / 3, 1.5, 0.25), (1e-4, 1.001, 9899)],
)
def test_the_radius_is_the_lesser_of_two_bounds(lam, p, radius):
    problem = Problem(n=10, d=1, feature_bound=1, target_bound=1)
    found = RERMClassifier("hinge", lam, p).stability(problem).radius
    assert found == pytest.approx(radius, rel=1e-4)


@pytest.mark.parametrize(
    ("learner", "radius"),
    [
        (LinearSGDClassifier("hinge", 0.1, radius=0.7), 0.7),
        (LinearSGDClassifier("hinge", 0.1), 2 * 5),
        (LinearSGDClassifier("hinge", 0.1, lam=0.5), 2),
        (LinearSGDClassifier("logistic", 0.1), np.sqrt(2 * np.log(2) * 5)),
        (LinearSGDRegressor("squared", 0.1), np.sqrt(2 * 9 * 5)),
    ],
)
def test_the_radius_of_sgd_is_the_least_that_applies(learner, radius):
    problem = Problem(n=10, d=1, feature_bound=2, target_bound=3)
    assert learner.stability(problem).radius == pytest.approx(radius)


@pytest.mark.parametrize(
    ("learner", "G", "stretch"),
    [
        (LinearSGDRegressor("huber", 0.3, "inverse_sqrt"), 2, lambda step: 1),
        (LinearSGDRegressor("huber", 0.1, lam=0.5), 2, lambda step: 1 - step),
        (LinearSGDClassifier("sigmoid", 2, "inverse"), 0.5, lambda step: 1 + 0.3849002 * step),
    ],
)
def test_each_alpha_i_follows_the_recursion(learner, G, stretch):
    learner.set_params(random_state=0, epochs=3)
    power = {"constant": 0, "inverse": 1, "inverse_sqrt": 0.5}[learner.schedule]
    expected = np.zeros(7)
    for t, i in enumerate(learner.index_stream(7), 1):
        expected *= stretch(learner.step / t**power)
        expected[i] += 2 * G * learner.step / t**power
    found = learner.stability(Problem(n=7, d=1, feature_bound=2, target_bound=3))
    np.testing.assert_allclose(found.alpha, expected, rtol=1e-6)
    assert found.mean_alpha == pytest.approx(expected.mean())


def test_alpha_i_without_smoothness():
    learner = LinearSGDClassifier("hinge", 0.1, epochs=3, random_state=0)
    visits = np.bincount(learner.index_stream(7), minlength=7)
    found = learner.stability(Problem(n=7, d=1, feature_bound=2, target_bound=1))
    np.testing.assert_allclose(found.alpha, 0.4 * np.sqrt(21 - visits) + 0.4 * visits)


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_spread_covers_the_martingale_differences_of_the_stream(shuffled):
    # In Huber's linear range h is a weighted sum of the visited labels' signs, so every stream
    # of a small run can be listed, with the exact effect of learning each index in turn.
    n, steps, lam = 4, np.array([0.4, 0.3, 0.2, 0.1]), 0.5
    weights = steps * [np.prod(1 - steps[t + 1 :]) for t in range(4)]
    every = itertools.permutations(range(n)) if shuffled else itertools.product(range(n), repeat=4)
    streams, largest = np.array(list(every)), np.zeros(4)
    for signs in itertools.product([-1, 1], repeat=n):
        h = np.array(signs)[streams] @ weights
        for t in range(4):
            for prefix in np.unique(streams[:, : t + 1], axis=0):
                agrees = streams[:, : t + 1] == prefix
                step = h[agrees.all(axis=1)].mean() - h[agrees[:, :t].all(axis=1)].mean()
                largest[t] = max(largest[t], abs(step))
    run = Descent(
        loss=Huber(),
        steps=steps,
        stream=streams[0],
        schedule="inverse",
        shuffled=shuffled,
        lam=lam,
        radius=np.inf,
    )
    problem = Problem(n=n, d=1, feature_bound=1, target_bound=100)
    found, c = sgd_stability(run, problem), 2 * weights
    later = [c[t + 1 :].mean() if shuffled and t < 3 else 0 for t in range(4)]
    assert found.spread == pytest.approx(c.sum() ** 2 / n + np.sum((c + later) ** 2))
    assert found.spread >= n * found.mean_alpha**2 + np.sum(largest**2)
    assert sgd_stability(replace(run, stream=streams[-1]), problem).spread == found.spread


@pytest.mark.parametrize(
    ("learner", "data", "printed"),
    [
        (LinearSGDRegressor("huber", 0.1, epochs=2), SyntheticRegression(2), 2 * 0.1 * 100 / 50),
        (LinearSGDRegressor("huber", 0.1, lam=0.2), SyntheticRegression(2), 2 / (0.4 * 50)),
    ],
)
def test_theorem_4_as_printed(learner, data, printed):
    study = measure(learner, data, sizes=[50], trials=3, pilot=3, delta=0.1, a=3)
    M = study.parameters.set_index("name")["value"]["M"]
    found = rows(learner, data, "printed").bound
    assert found["prop4"] == pytest.approx(printed)
    assert found["thm4"] == pytest.approx(8 * K * printed + 26 * M * T / 150)

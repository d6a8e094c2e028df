"""`thm2_sharp`, `local_radius` and `local_gap`, against reference values and exact enumeration."""

import itertools
import math

import numpy as np
import pytest
from example_losses import PINBALL
from scipy.optimize import brentq, minimize_scalar
from scipy.stats import multinomial
from sklearn.datasets import load_breast_cancer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

import stabexp
from stabexp import Claim, RERMClassifier, RERMRegressor
from stabexp.learners.solvers import distribution
from stabexp.theory import bounds
from stabexp.theory.losses import get_loss

NEW = ["thm2_sharp", "local_radius", "local_gap"]


@pytest.mark.parametrize(
    ("beta", "M", "n", "a", "printed", "sharp"),
    [
        (0.02, 2, 100, 2, 0.8340, 0.456),
        (0.009537, 3.76, 10_000, 2, 0.2148, 0.0836),
        (1 / 480, 2.29, 1600, 50, 0.4855, 0.0837),
    ],
)
def test_reference_values_of_theorem_2(beta, M, n, a, printed, sharp):
    constants = {"n": n, "delta": 0.05, "M": M, "a": a}
    assert bounds.theorem2(beta, **constants) == pytest.approx(printed, rel=5e-4)
    assert bounds.theorem2_sharp(beta, **constants) == pytest.approx(sharp, rel=2e-3)


def by_root_finding(beta, n, delta, M, a):
    """Step 3 of the proof, for one a."""
    t = math.log(1 / delta)
    rho = math.sqrt(2 * math.log(2 / delta)) * beta / M

    def excess(s):
        b = s / (1 + s)
        m = 2 * rho + math.sqrt(b / n) / 4
        return m + math.sqrt(2 * t * (b / 4 + 2 * b * m) / n) + b * t / (3 * n) - s / a

    return M * brentq(excess, 1e-12, 1e12, xtol=1e-300) / (a - 1)


@pytest.mark.thorough
def test_the_sharp_bound_follows_its_proof_and_implies_the_printed_one():
    rng = np.random.default_rng(0)
    compared = 0
    for _ in range(300):
        beta, n, delta, a = 10 ** rng.uniform([-6, 1, -6, -2], [-1, 6, math.log10(0.49), 2])
        constants = {"n": int(n), "delta": delta, "M": 2.0, "a": 1 + a}
        sharp = bounds.theorem2_sharp(beta, **constants)
        larger_a = (1 + a) * np.geomspace(1, 1e5, 120)
        proved = [by_root_finding(beta, **constants | {"a": each}) for each in larger_a]
        assert 0.995 * min(proved) <= sharp <= proved[0] * (1 + 1e-9)
        printed = bounds.theorem2(beta, **constants)
        if printed < constants["M"]:
            assert sharp < printed
            compared += 1
    assert compared > 100


def coin_table():
    return stabexp.Table(np.ones((10, 1)), [1] * 8 + [-1] * 2)


@pytest.mark.parametrize(
    ("loss", "radius", "gap"), [("logistic", 0.553467, 0.155569), ("hinge", 0.830201, 0.420648)]
)
def test_reference_values_of_the_local_bounds(loss, radius, gap):
    study = stabexp.measure(RERMClassifier(loss), coin_table(), sizes=[200], trials=3, pilot=3)
    found = study.checks.set_index("statement")["bound"]
    assert found["local_radius"] == pytest.approx(radius, abs=3e-6)
    assert found["local_gap"] == pytest.approx(gap, abs=3e-6)


class Enumerated:
    """Every sample of n rows from a few examples in one dimension, each solved by a line search."""

    def __init__(self, loss, x, y, probabilities, lam, n):
        self.loss = get_loss(loss)
        self.x, self.y, self.probabilities = map(np.array, (x, y, probabilities))
        self.lam = lam
        self.n = n
        heads = itertools.product(range(n + 1), repeat=len(x) - 1)
        counts = np.array([(*head, n - sum(head)) for head in heads if sum(head) <= n])
        self.chances = multinomial.pmf(counts, n, probabilities)
        fits = np.array([self.minimiser(shares) for shares in counts / n])
        losses = self.loss.value(fits[:, None] * self.x, self.y)
        self.risk = losses @ self.probabilities
        self.empirical_risk = (losses * counts).sum(axis=1) / n
        self.estimation_error = np.abs(fits - self.minimiser(self.probabilities))
        is_margin = self.loss.margin
        learner = (RERMClassifier if is_margin else RERMRegressor)(loss, lam=lam)
        B, Y = np.abs(x).max(), np.abs(y).max()
        stated = learner.stability(stabexp.Problem(n=n, d=1, feature_bound=B, target_bound=Y))
        self.beta = self.loss.lipschitz(B * stated.radius, Y) * B * stated.alpha
        self.M = self.loss.largest(B * stated.radius, Y)

    def minimiser(self, weights):
        def objective(h):
            return weights @ self.loss.value(h * self.x, self.y) + self.lam * h * h

        return minimize_scalar(objective, bounds=(-30, 30), options={"xatol": 1e-10}).x

    def excess_of_failures(self, delta, a, scale=1.0):
        """For each bound times `scale`: how often it is exceeded, over how often it may be."""
        features = self.x[:, None] * 1.0
        minimum = distribution.minimise(features, self.y, self.probabilities, self.loss, self.lam)
        sharp = bounds.theorem2_sharp(self.beta, n=self.n, delta=delta, M=self.M, a=a)
        deformed_gap = self.risk - a / (a - 1) * self.empirical_risk
        gap = self.risk - self.empirical_risk
        cases = [
            (deformed_gap, sharp, 2 * delta),
            (self.estimation_error, minimum.radius(self.n, delta), delta),
            (gap, minimum.gap(self.loss, self.n, delta), 2 * delta),
        ]
        # The line search is accurate to about 1e-7.
        return np.array(
            [self.chances @ (value > scale * bound + 1e-6) / may for value, bound, may in cases]
        )


@pytest.mark.sweep
@pytest.mark.parametrize(
    "loss", ["logistic", "hinge", "squared", "absolute", "huber", PINBALL], ids=str
)
@pytest.mark.parametrize("seed", range(5))
def test_no_bound_fails_too_often_on_a_small_distribution(loss, seed):
    rng = np.random.default_rng(seed)
    size, n = [(2, 150), (3, 14), (3, 3), (4, 6), (2, 1)][seed]
    y = rng.choice([-1.0, 1.0], size) if get_loss(loss).margin else rng.uniform(-2, 2, size)
    x = rng.uniform(0.2, 1.5, size) * np.sign(y) * np.resize([1, -1], size)  # the examples disagree
    exact = Enumerated(loss, x, y, rng.dirichlet(np.ones(size)), 10 ** rng.uniform(-1.5, 0.5), n)
    assert exact.chances.sum() == pytest.approx(1)
    for delta, a in itertools.product([1e-4, 0.05, 0.3], [1.2, 2, 50]):
        assert (exact.excess_of_failures(delta, a) <= 1).all()


def test_each_bound_fails_on_a_coin_once_it_is_scaled_down():
    coin = Enumerated("hinge", [1, 1], [1.0, -1.0], [0.95, 0.05], lam=0.5, n=400)
    assert (coin.excess_of_failures(0.05, a=50) <= 1).all()
    assert (coin.excess_of_failures(0.05, a=50, scale=1 / 10) > 1).all()


@pytest.mark.thorough
def test_a_study_catches_each_bound_once_it_is_scaled_down():
    data = stabexp.Table(np.ones((20, 1)), [1] * 19 + [-1])
    settings = {"sizes": [400], "trials": 200, "pilot": 3, "a": 50}
    learner = RERMClassifier("logistic", lam=0.05)
    checks = stabexp.measure(learner, data, **settings).checks.set_index("statement").loc[NEW]
    assert list(checks["verdict"]) == ["consistent"] * 3
    claims = [
        Claim(
            f"{row.Index}/100",
            row.quantity,
            lambda c, bound=row.bound: bound / 100,
            kind="probability",
            failure_probability=row.allowed,
        )
        for row in checks.itertuples()
    ]
    scaled = stabexp.measure(learner, data, claims=claims, **settings).checks
    assert list(scaled.query("version == 'user'")["verdict"]) == ["violated"] * 3


def local_checks(learner, data, n=80, **settings):
    study = stabexp.measure(learner, data, sizes=[n], trials=5, pilot=3, **settings)
    return study, study.checks.query("version == 'local'").set_index("statement")


NUMBERS = stabexp.Table(*stabexp.SyntheticRegression(3).sample(60, 0))
LABELS = stabexp.Table(*stabexp.SyntheticClassification(3, noise=0.2).sample(60, 0))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("theirs", "ours", "data"),
    [
        (Ridge(8, fit_intercept=False), RERMRegressor(), NUMBERS),
        (KernelRidge(8, kernel="rbf"), RERMRegressor(kernel="rbf"), NUMBERS),
        (LogisticRegression(C=1 / 16, fit_intercept=False, tol=1e-10), RERMClassifier(), LABELS),
        (
            LinearSVC(C=1 / 16, loss="hinge", fit_intercept=False, tol=1e-8),
            RERMClassifier("hinge"),
            LABELS,
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_recognised_estimator_gets_the_bounds_of_its_objective(theirs, ours, data):
    _, expected = local_checks(ours, data)
    _, found = local_checks(theirs, data)
    assert expected["bound"].count() == 2
    np.testing.assert_allclose(found[["bound", "measured"]], expected[["bound", "measured"]], 1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize("kernel", [None, "rbf"])
@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_the_estimation_error_is_the_distance_to_a_fit_on_the_whole_table(loss, kernel):
    learner = RERMClassifier(loss, lam=0.02, kernel=kernel)
    whole = RERMClassifier(**learner.get_params()).fit(LABELS.X, LABELS.y)

    def distance(model, X, y):
        if kernel is None:
            return np.linalg.norm(model.coef_ - whole.coef_)
        scores = [one.decision_function(X) for one in (model, whole)]
        own = whole.dual_coef_ @ whole.decision_function(LABELS.X)
        return math.sqrt(model.dual_coef_ @ (scores[0] - 2 * scores[1]) + own)

    study, _ = local_checks(learner, LABELS, statistics={"by_refit": distance})
    np.testing.assert_allclose(study.samples["estimation_error"], study.samples["by_refit"], 1e-4)


@pytest.mark.parametrize(
    ("learner", "data", "words"),
    [
        (RERMRegressor(), stabexp.SyntheticRegression(3), "draw a Table"),
        (RERMRegressor(p=1.5), NUMBERS, "set p=2"),
        (Ridge(), NUMBERS, "a free intercept"),
        (stabexp.LinearSGDRegressor(), NUMBERS, "not for SGD"),
    ],
)
def test_the_reason_says_why_there_is_no_local_bound(learner, data, words):
    _, checks = local_checks(learner, data)
    assert list(checks["verdict"]) == ["not_applicable"] * 2
    assert checks["reason"].str.contains(words).all()


@pytest.mark.parametrize(
    ("statement", "settings", "words"),
    [
        ("local_radius", {"norm": 1}, "only for q ≥ 2"),
        ("local_gap", {"loss": "sigmoid"}, "not known to be convex"),
        ("local_gap", {"loss": "zero_one"}, "not known to be convex"),
    ],
)
def test_a_local_bound_is_not_held_against_another_measurement(statement, settings, words):
    _, checks = local_checks(RERMClassifier(), LABELS, **settings)
    assert checks.loc[statement, "verdict"] == "not_applicable"
    assert words in checks.loc[statement, "reason"]


def test_a_solver_with_no_certificate_gets_no_local_bound(monkeypatch):
    monkeypatch.setattr("stabexp.adapters.recognised._MAX_OPERATIONS", 0)
    _, checks = local_checks(LinearSVC(loss="hinge", fit_intercept=False), LABELS)
    assert checks["reason"].str.contains("use exact=True").all()


class Average:
    def fit(self, X, y):
        self.h = y @ X / len(y)

    def predict(self, X):
        return X @ self.h

    def stability(self, problem):
        return stabexp.Stability(loss="squared", alpha=2 / problem.n, radius=1)


@pytest.mark.parametrize("learner", [RERMRegressor(p=1.5), stabexp.LinearSGDRegressor(), Average])
def test_every_learner_with_an_alpha_gets_the_sharp_theorem_2(learner):
    checks = stabexp.measure(learner, sizes=[2000], trials=3, pilot=3).checks
    found = checks.query("version != 'printed'").set_index("statement")["bound"]
    assert 0 < found["thm2_sharp"] < found["thm2"]


@pytest.mark.slow
def test_on_breast_cancer_the_local_bounds_are_near_the_measurement():
    cancer = stabexp.Table(*load_breast_cancer(return_X_y=True)).standardized()
    study = stabexp.measure(RERMClassifier(lam=0.01), cancer, sizes=[10_000], trials=300)
    checks = study.checks.query("version != 'printed'").set_index("statement")
    ratios = checks["bound"] / checks["measured"]
    assert ratios["lemma1"] > 40
    assert 1 < ratios["local_radius"] < 2.5
    gaps = np.sort(study.samples["risk"] - study.samples["empirical_risk"])
    # With 95% confidence, the 90% quantile of 300 draws is below the 281st.
    assert 1 < ratios["local_gap"] < 2.5 * gaps[280] / checks.loc["local_gap", "measured"]

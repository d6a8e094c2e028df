"""Whole studies against closed forms and direct computation."""

import itertools

import numpy as np
import pytest
from scipy import stats

from stabexp import (
    Claim,
    LinearSGDClassifier,
    RERMClassifier,
    RERMRegressor,
    Stability,
    SyntheticClassification,
    SyntheticRegression,
    Table,
    measure,
)

N = 25


class Coin:
    feature_bound = target_bound = 1

    def sample(self, n, rng):
        return np.ones((n, 1)), rng.choice([-1.0, 1.0], n)


class Mean:
    """On `Coin`, a replaced example moves it by 2/n or not at all, with equal chances."""

    def fit(self, X, y):
        self.coef_ = y @ X / len(y)
        return self

    def predict(self, X):
        return X @ self.coef_

    def stability(self, problem):
        return Stability(loss="squared", alpha=2 / problem.n, radius=1)


# The deviation is |2k − n|/n for a binomial k. It exceeds 9/n with probability 0.043.
CLAIMS = {
    ("distance", "sure"): (2 / N, 1.99 / N),
    ("distance", "mean"): (1 / N, 0.8 / N),
    ("deviation", "probability"): (9 / N, 3 / N),
    ("paired_gap", "sure"): (8 / N, 4 / N),
}


@pytest.fixture(scope="module")
def mean_study():
    claims = [
        Claim(f"{truth} {quantity}", quantity, lambda c, bound=bound: bound, kind=kind)
        for (quantity, kind), both in CLAIMS.items()
        for truth, bound in zip(("true", "false"), both, strict=True)
    ]
    return measure(Mean(), Coin(), sizes=[N], trials=400, pairs=3, pilot=400, claims=claims)


@pytest.mark.thorough
def test_a_mean_has_its_closed_form_stability_and_deviation(mean_study):
    summary = mean_study.summary.set_index("quantity")
    assert set(np.round(N * mean_study.pairs.distance, 9)) == {0, 2}
    signed_mean = stats.binom(N, 0.5).expect(lambda k: np.abs(2 * k - N)) / N
    truth = {
        "distance": 1 / N,
        "deviation": signed_mean,
        "rademacher": summary.loc["deviation", "quantile"] * signed_mean,
        "gap": 2 / N,
        "paired_gap": 2 / N,
    }
    for quantity, value in truth.items():
        assert summary.loc[quantity, "mean"] == pytest.approx(value, rel=0.15), quantity
    assert summary.loc["deviation", "quantile"] == pytest.approx(9 / N, abs=2.5 / N)
    assert mean_study.efron_stein.ratio[0] == pytest.approx(1, abs=0.2)


def test_only_the_false_claims_about_a_mean_are_violated(mean_study):
    checks = mean_study.checks
    false = checks.statement.str.startswith("false")
    assert checks.verdict[false].tolist() == ["violated"] * len(CLAIMS)
    assert set(checks.verdict[~false]) <= {"consistent", "vacuous"}
    assert checks.set_index("statement").ratio["alpha"] == pytest.approx(1)


@pytest.mark.sweep
@pytest.mark.parametrize("learner", [RERMRegressor(), RERMClassifier()], ids=repr)
def test_the_distance_falls_as_1_over_n_and_the_deviation_as_its_root(learner):
    study = measure(learner, sizes=[50, 200, 800], trials=80, pilot=50)
    slopes = study.rates.set_index("quantity").slope
    assert slopes["distance"] == pytest.approx(-1, abs=0.1)
    assert slopes["deviation"] == pytest.approx(-0.5, abs=0.1)
    assert np.isnan(slopes["deformed_gap"])
    assert "violated" not in set(study.checks.query("version == 'corrected'").verdict)


@pytest.mark.thorough
def test_ridge_nearly_attains_the_efron_stein_inequality():
    data = SyntheticRegression(5)
    study = measure(RERMRegressor(), data, sizes=[100], trials=1000, pairs=10, pilot=500)
    ratio = study.efron_stein.iloc[0]
    assert ratio.ratio == pytest.approx(0.985, abs=0.06)
    assert ratio.ratio_high - ratio.ratio_low < 0.15


def test_every_record_matches_a_direct_computation():
    # Three rows and n = 3 give so few samples that each record can be looked up among them.
    X, y, lam = np.array([[1, 0], [0.3, 0.8], [-0.5, 0.6]]), np.array([0.9, -0.4, 0.2]), 0.1

    def fit(rows):
        return np.linalg.solve(X[rows].T @ X[rows] + 3 * lam * np.eye(2), y[rows] @ X[rows])

    samples = [list(rows) for rows in itertools.product(range(3), repeat=3)]
    centre, known = np.mean([fit(rows) for rows in samples], axis=0), []
    for rows, i, new in itertools.product(samples, range(3), range(3)):
        h, other = fit(rows), fit([*rows[:i], new, *rows[i + 1 :]])
        losses = (X @ h - y) ** 2
        rise = (X @ other - y) ** 2 - losses
        of_pair = [i, np.linalg.norm(h - other), np.abs(rise).max(), rise[rows[i]]]
        known.append([*of_pair, losses.mean(), losses[rows].mean(), np.linalg.norm(h - centre)])
    known = np.array(known)

    learner = RERMRegressor(lam=lam)
    study = measure(learner, Table(X, y), sizes=[3], trials=100, pairs=3, pilot=1000, a=3)
    found = study.pairs.merge(study.samples, on="trial")
    columns = ["row", "distance", "loss_change", "paired_gap", "risk", "empirical_risk"]
    misfit = np.abs(found[columns].to_numpy()[:, None] - known[:, :-1]).max(axis=2)
    assert misfit.min(axis=1).max() < 1e-12
    off = np.abs(found.deviation - known[misfit.argmin(axis=1), -1])
    assert (off < 3 * found.deviation_error).all()
    assert found.deviation_error.max() < 0.03

    means, risks = study.summary.set_index("quantity")["mean"], study.samples
    assert means["gap"] == pytest.approx((risks.risk - risks.empirical_risk).mean())
    assert means["deformed_gap"] == pytest.approx((risks.risk - 1.5 * risks.empirical_risk).mean())
    assert not risks.risk_error.any()


def test_the_risk_on_synthetic_data_carries_its_monte_carlo_error():
    # With pure noise and a huge penalty h is 0, so the loss is the square of a uniform variable.
    data = SyntheticRegression(noise=1)
    errors = []
    for seed in range(20):
        study = measure(RERMRegressor(lam=1e9), data, sizes=[5], trials=1, pilot=3, rng=seed)
        errors.append((study.samples.risk[0] - 1 / 3) / study.samples.risk_error[0])
    assert 0.6 < np.sqrt(np.mean(np.square(errors))) < 1.5


@pytest.mark.parametrize("q", [2, 4])
def test_the_rademacher_complexity_of_a_ball(q):
    rng, data, n = np.random.default_rng(0), SyntheticRegression(6, condition=30), 20
    X = data.sample(5000 * n, rng)[0].reshape(5000, n, 6)
    v = (rng.choice([-1, 1], (5000, n, 1)) * X).mean(axis=1)
    best = np.sign(v) * np.abs(v) ** (1 / (q - 1))  # where the supremum over the ball is reached
    of_unit_ball = np.mean((best * v).sum(axis=1) / np.linalg.norm(best, q, axis=1))
    study = measure(RERMRegressor(), data, sizes=[n], trials=200, pilot=20, norm=q)
    summary = study.summary.set_index("quantity")
    radius = summary.loc["deviation", "quantile"]
    assert summary.loc["rademacher", "mean"] == pytest.approx(radius * of_unit_ball, rel=0.05)
    checks = study.checks.query("version == 'corrected'").set_index("statement")
    assert checks.measured["thm1"] == pytest.approx(checks.bound["lemma1"] * of_unit_ball, rel=0.05)


@pytest.mark.parametrize(
    "learner", [RERMClassifier(), RERMClassifier("hinge"), LinearSGDClassifier()], ids=repr
)
def test_small_samples_with_one_class_do_not_stop_a_study(learner):
    study = measure(learner, SyntheticClassification(2), sizes=[2], trials=30, pilot=10)
    assert study.failures.empty
    assert len(study.pairs) == 30
    assert "violated" not in set(study.checks.query("version == 'corrected'").verdict)


def test_each_run_of_sgd_is_held_to_the_alpha_of_its_own_stream():
    # Under 1 epoch many rows are never visited, so another stream's α_i would often be 0.
    claims = [Claim("mixed", "distance", lambda c: np.minimum(c.alpha_i, c.alpha))]
    learner = LinearSGDClassifier(epochs=0.5)
    study = measure(learner, sizes=[30], trials=20, pairs=5, pilot=3, claims=claims)
    checks = study.checks.query("kind == 'sure'").set_index(["statement", "version"])
    assert checks.verdict["prop4", "printed"] == "violated"
    assert checks.verdict["prop4", "corrected"] == checks.verdict["mixed", "user"] == "consistent"
    assert checks.ratio["prop4", "corrected"] == checks.ratio["mixed", "user"]


def test_no_rate_is_fitted_to_the_noise_of_a_solver():
    # Every sample has the minimiser h = 1, so every true distance is 0.
    data = SyntheticClassification(1)
    study = measure(RERMClassifier("hinge", 1e-3), data, sizes=[40, 160], trials=30, pilot=5)
    slopes = study.rates.set_index("quantity").slope
    assert slopes[["distance", "loss_change", "deviation"]].isna().all()
    assert not (study.summary.query("quantity == 'distance'").mean_low > 0).any()
    assert study.efron_stein.empty


def test_a_bound_too_large_for_a_float_is_vacuous():
    learner = LinearSGDClassifier("sigmoid", 50, "inverse", sampling="shuffle")
    study = measure(learner, SyntheticClassification(feature_bound=30), sizes=[200], trials=3)
    checks = study.checks.query("version == 'corrected' and statement != 'mcdiarmid'")
    assert set(checks.verdict) == {"vacuous"}
    assert np.isfinite(checks[["bound", "measured"]]).all(axis=None)

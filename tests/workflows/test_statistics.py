"""Claims that depend on the fit: `statistics`, the models of a `Pair`, and SGD's risks."""

import numpy as np
import pytest
from matplotlib import pyplot as plt
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import stabexp
from stabexp import Claim, InputError, Quantity

DATA = stabexp.SyntheticRegression(3)
SMALL = {"sizes": [30], "trials": 8, "pilot": 3}
LEARNERS = {
    "rerm": stabexp.RERMRegressor(),
    "kernel": stabexp.RERMRegressor(kernel="rbf"),
    "sgd": stabexp.LinearSGDRegressor(),
    "ridge": Ridge(),
    "scaled": make_pipeline(StandardScaler(), Ridge()),
    "tree": DecisionTreeRegressor(max_depth=2),
}
each_learner = pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)


def training_error(model, X, y):
    return np.mean((model.predict(X) - y) ** 2)


@pytest.mark.sweep
@each_learner
def test_a_statistic_gets_the_fitted_model_and_its_sample(learner):
    def miss_of_a_refit(model, X, y):
        return np.abs(clone(model).fit(X, y).predict(X) - model.predict(X)).max()

    statistics = {"error": training_error, "miss": miss_of_a_refit}
    samples = stabexp.measure(learner, DATA, statistics=statistics, **SMALL).samples
    np.testing.assert_allclose(samples["error"], samples["empirical_risk"], rtol=1e-9)
    assert samples["miss"].max() < 1e-9


@pytest.mark.sweep
@each_learner
def test_a_pair_has_both_fitted_models(learner):
    def miss_of_a_refit(pair):
        kept = np.delete(np.arange(30), pair.rows)
        refit = clone(pair.model_before).fit(pair.X[kept], pair.y[kept])
        misses = [
            pair.model_before.predict(pair.X) - pair.before(pair.X),
            pair.model_after.predict(pair.X) - pair.after(pair.X),
            pair.model_after.predict(pair.X) - refit.predict(pair.X),
        ]
        return np.abs(misses).max()

    settings = SMALL | {"perturbation": "remove", "pairs": 3}
    study = stabexp.measure(
        learner, DATA, quantities=[Quantity("miss", miss_of_a_refit)], **settings
    )
    assert study.pairs["miss"].count() == 24
    assert study.pairs["miss"].max() < 1e-8
    assert study.pairs["distance"].equals(
        stabexp.measure(learner, DATA, **settings).pairs["distance"]
    )


def test_a_claim_reads_each_trials_own_value_and_a_false_one_is_caught():
    """For ridge, strong convexity bounds the move by the two rows' gradients at h_S."""
    size = {"size": lambda model, X, y: np.linalg.norm(model.coef_)}
    claims = [
        Claim("true", "distance", lambda c: 2 * c.B * (c.B * c.size + c.Y) / (c.lam * c.n)),
        Claim("false", "distance", lambda c: c.size / c.n**2),
    ]
    study = stabexp.measure(
        stabexp.RERMRegressor(), DATA, statistics=size, claims=claims, search=50, **SMALL
    )
    verdicts = study.checks.set_index("statement")["verdict"]
    assert (verdicts["true"], verdicts["false"]) == ("consistent", "violated")

    drawn = stabexp.measure(stabexp.RERMRegressor(), DATA, statistics=size, claims=claims, **SMALL)
    largest_bound = drawn.checks.set_index("statement").loc["false", "bound_max"]
    assert largest_bound == pytest.approx(drawn.samples["size"].max() / 900)


@pytest.mark.thorough
def test_a_statistic_is_stored_and_changes_no_other_number(tmp_path):
    def spoiling(model, X, y):
        X[:] = 0
        return np.random.random()  # noqa: NPY002

    plain = stabexp.measure(Ridge(), DATA, **SMALL)
    runs = [
        stabexp.measure(Ridge(), DATA, statistics={"luck": spoiling}, n_jobs=jobs, **SMALL)
        for jobs in (1, 2)
    ]
    assert runs[0].samples.drop(columns="luck").equals(plain.samples)
    assert runs[0].samples["luck"].nunique() == 8
    stabexp.save(stabexp.combine({"one": runs[1], "other": plain}), tmp_path, figures=[])
    stored = stabexp.load(tmp_path).samples["luck"]
    assert stored[:8].equals(runs[0].samples["luck"])
    assert stored[8:].isna().all()


def test_a_statistic_that_fails_later_leaves_its_claim_unjudged():
    fragile = {"fragile": lambda model, X, y: 1 if len(y) < 40 or y[0] > 0 else np.nan}
    claim = Claim("mine", "distance", lambda c: c.fragile)
    study = stabexp.measure(
        Ridge(), DATA, statistics=fragile, claims=[claim], **SMALL | {"sizes": [30, 50]}
    )
    assert list(study.checks.query("statement == 'mine'")["verdict"]) == [
        "consistent",
        "not_applicable",
    ]
    assert len(study.failures) == study.samples["fragile"].isna().sum() > 0
    assert any("The statistic 'fragile' gave no number" in text for text in study.cautions)


@pytest.mark.parametrize(
    ("statistics", "words"),
    [
        ([training_error], "must be a dict"),
        ({"error": 3}, "must be a dict"),
        ({"my error": training_error}, "could not read"),
        ({"lambda": training_error}, "could not read"),
        ({"risk": training_error}, "built-in column"),
        ({"gap": training_error}, "names a quantity"),
        ({"lam": training_error}, "already names a value"),
        ({"error": lambda model, X, y: model.coef_}, "statistic 'error' failed.*gave 3 values"),
        ({"error": lambda model: 1}, "the fitted model, X and y"),
    ],
)
def test_a_mistake_shows_before_any_work(statistics, words, tmp_path):
    with pytest.raises(InputError, match=words):
        stabexp.measure(stabexp.RERMRegressor(), DATA, statistics=statistics, out=tmp_path, **SMALL)
    assert not list(tmp_path.iterdir())


def risks_by_hand(model, X, y):
    h = np.zeros(X.shape[1])
    risks = []
    for i in model.index_stream(len(y)):
        h = h - model.step * 2 * (X[i] @ h - y[i]) * X[i]
        risks.append(np.mean((X @ h - y) ** 2))
    return np.array(risks)


def test_sgd_records_its_empirical_risk_along_the_run():
    learner = stabexp.LinearSGDRegressor(epochs=2, random_state=4)
    X, y = DATA.sample(30, 0)
    path = stabexp.trajectory(learner, X, y, [0, 1], X[2:4], y[2:4], snapshots=60)
    np.testing.assert_allclose(path["empirical_risk"], np.tile(risks_by_hand(learner, X, y), 2))

    halfway = {"halfway": lambda model, X, y: risks_by_hand(model, X, y)[29]}
    study = stabexp.measure(
        stabexp.LinearSGDRegressor(epochs=2), DATA, snapshots=2, statistics=halfway, **SMALL
    )
    risks = study.trajectories.pivot(index="trial", columns="step", values="empirical_risk")
    np.testing.assert_allclose(risks, study.samples[["halfway", "empirical_risk"]])


def test_risk_bounds_draws_the_users_claims_on_a_gap():
    claims = [
        Claim("$1", "gap", lambda c: 3 / c.n, kind="mean"),
        Claim("deformed", "deformed_gap", lambda c: 0.5, kind="probability"),
        Claim("false", "gap", lambda c: -1),
        Claim("no gap", "distance", lambda c: 1),
    ]
    study = stabexp.measure(DecisionTreeRegressor(max_depth=1), DATA, claims=claims, a=3, **SMALL)
    ax = stabexp.plot(study, "risk_bounds")
    lines = {line.get_label(): line.get_ydata() for line in ax.lines if "Claim" in line.get_label()}
    plt.close(ax.figure)
    training = study.samples["empirical_risk"].mean()
    assert lines == {
        "Claim “\\$1” (on average)": pytest.approx([training + 0.1]),
        "Claim “deformed” (95% of samples)": pytest.approx([1.5 * training + 0.5]),
        "Claim “false” (surely), violated": pytest.approx([training - 1]),
    }

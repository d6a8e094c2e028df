"""Several rows and removal: against plain refits, closed forms, and what the theory allows."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, SGDRegressor
from sklearn.neighbors import KNeighborsRegressor

import stabexp
from stabexp import Claim, InputError, Quantity, Remove, Replace
from stabexp.adapters import intake
from stabexp.data.perturbations import PERTURBATIONS
from stabexp.theory.losses import LOSSES

SMALL = {"sizes": [40], "trials": 6, "pilot": 3}


def of_loss(loss):
    rerm, sgd = stabexp.RERMRegressor, stabexp.LinearSGDRegressor
    if loss.margin:
        rerm, sgd = stabexp.RERMClassifier, stabexp.LinearSGDClassifier
    yield sgd(loss.name, random_state=1, radius=1.5)
    if loss.convex:
        yield from (rerm(loss.name, lam=0.05, p=p) for p in (2.0, 1.5))


LEARNERS = [learner for loss in LOSSES.values() for learner in of_loss(loss)]
LEARNERS += [LinearRegression(), LinearRegression(fit_intercept=False)]


def data_for(learner):
    is_classifier = intake.declared_role(learner) == "classifier"
    return (stabexp.SyntheticClassification if is_classifier else stabexp.SyntheticRegression)(
        5, noise=0.2
    )


@pytest.mark.sweep
@pytest.mark.parametrize("k", [1, 2, 9])
@pytest.mark.parametrize("name", PERTURBATIONS)
@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_a_fast_path_solves_what_it_declares_and_equals_plain_refits(learner, name, k):
    data, rng = data_for(learner), np.random.default_rng(0)
    X, y = data.sample(60, rng)
    changes = PERTURBATIONS[name](k)._draw(60, 5, data.sample, rng)
    adapter = intake.adapt(intake.Estimators(learner), [(X, y)])
    if type(changes) not in adapter.batches:
        assert isinstance(learner, stabexp.LinearSGDClassifier | stabexp.LinearSGDRegressor)
        return
    fits, solved, *_ = adapter.neighbours(adapter.fit(X, y, 0), X, y, changes)
    assert solved.all()
    for j, model in enumerate(fits.estimators()):
        plain = clone(learner).fit(*changes.apply(X, y, j))
        allowed = getattr(plain, "error_bound_", 0) + np.nan_to_num(fits.errors[j]) + 1e-12
        assert allowed < 1e-4
        assert np.linalg.norm(model.coef_ - plain.coef_) <= allowed
        assert getattr(model, "intercept_", 0) == pytest.approx(getattr(plain, "intercept_", 0))


@pytest.mark.parametrize("name", PERTURBATIONS)
def test_positions_are_distinct_and_uniform(name):
    rng = np.random.default_rng(0)
    at = PERTURBATIONS[name](3)._draw(5, 5000, stabexp.SyntheticRegression().sample, rng).at
    assert (np.diff(np.sort(at), axis=1) > 0).all()
    for column in at.T:
        np.testing.assert_allclose(np.bincount(column) / 5000, 0.2, atol=0.025)


@pytest.mark.thorough
def test_the_squared_distance_adds_over_rows_and_halves_under_removal():
    def mean_square(change):
        run = {"sizes": [200], "trials": 100, "pairs": 40, "pilot": 3, "perturbation": change}
        study = stabexp.measure(stabexp.RERMRegressor(), quantities="squared_distance", **run)
        return study.pairs["squared_distance"].mean()

    one = mean_square("replace")
    assert mean_square(Replace(4)) / one == pytest.approx(4, rel=0.1)
    assert mean_square("remove") / one == pytest.approx(0.5, rel=0.1)
    assert mean_square(Remove(4)) / one == pytest.approx(2, rel=0.1)


def test_removal_refits_a_function_of_n_at_the_smaller_size():
    def refit(pair):
        kept = np.delete(np.arange(40), pair.rows)
        model = stabexp.RERMRegressor(lam=1 / 37).fit(pair.X[kept], pair.y[kept])
        return np.abs(model.predict(pair.X) - pair.after(pair.X)).max()

    study = stabexp.measure(
        lambda n: stabexp.RERMRegressor(lam=1 / n),
        perturbation=Remove(3),
        quantities=[Quantity("misfit", refit)],
        **SMALL,
    )
    assert study.pairs["misfit"].max() < 1e-10


@pytest.mark.parametrize("learner", [stabexp.RERMClassifier(), stabexp.LinearSGDClassifier()])
def test_the_bounds_add_over_replaced_rows(learner):
    one, four = (
        stabexp.measure(learner, perturbation=Replace(k), pairs=5, **SMALL).checks for k in (1, 4)
    )
    on_pairs = one["quantity"].isin(["distance", "loss_change"])
    by_stream = (
        hasattr(learner, "epochs") & (one["version"] == "corrected") & (one["kind"] == "sure")
    )
    np.testing.assert_allclose(
        four["bound"][on_pairs & ~by_stream], 4 * one["bound"][on_pairs & ~by_stream]
    )
    np.testing.assert_array_equal(four["bound"][~on_pairs], one["bound"][~on_pairs])
    assert "violated" not in set(four.query("version == 'corrected'")["verdict"])


def test_four_flipped_labels_attain_four_times_alpha():
    coin, learner = stabexp.Table([[1.0], [1.0]], [-1, 1]), stabexp.RERMClassifier("hinge", lam=1)
    claims = [Claim("one row's", "distance", lambda c: c.alpha)]
    study = stabexp.measure(
        learner, coin, perturbation=Replace(4), pairs=300, claims=claims, **SMALL
    )
    checks = study.checks.set_index(["statement", "version"])
    assert checks.loc[("prop3", "corrected"), "ratio"] == pytest.approx(1, rel=1e-4)
    assert checks.loc[("prop3", "corrected"), "verdict"] == "consistent"
    assert checks.loc[("one row's", "user"), "verdict"] == "violated"


def test_under_removal_what_rests_on_replacement_is_not_applicable():
    claims = [
        Claim("paired", "paired_gap", lambda c: 1, kind="mean"),
        Claim("own", "distance", lambda c: c.alpha_i),
    ]
    study = stabexp.measure(stabexp.RERMRegressor(), perturbation="remove", claims=claims, **SMALL)
    # The local bounds do not apply to this data under any perturbation.
    unmet = study.checks.query("verdict == 'not_applicable' and version != 'local'")
    assert set(unmet["statement"]) == {"prop3", "uniform", "paired", "own"}
    assert unmet.query("statement != 'own'")["reason"].str.contains("removal changes n").all()
    assert study.pairs["paired_gap"].isna().all()
    assert "paired_gap" not in set(study.summary["quantity"])
    assert study.efron_stein.empty


@pytest.mark.parametrize("change", [Replace(2), Remove()])
def test_no_other_distance_stands_in_for_alpha(change):
    checks = stabexp.measure(KNeighborsRegressor(), perturbation=change, **SMALL).checks
    assert set(checks["verdict"]) == {"not_applicable"}


def test_a_learner_that_feels_the_order_of_rows_gets_a_caution_under_removal():
    def cautioned(learner):
        study = stabexp.measure(learner, perturbation="remove", **SMALL)
        return any("reordering alone" in caution for caution in study.cautions)

    assert cautioned(SGDRegressor(random_state=0, max_iter=5, tol=None))
    assert cautioned(stabexp.LinearSGDRegressor())
    assert not cautioned(KNeighborsRegressor())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: {"perturbation": "remvoe"}, "Did you mean 'remove'"),
        (lambda: {"perturbation": Replace(0)}, "k must be"),
        (lambda: {"perturbation": Replace(41)}, "too small"),
        (lambda: {"perturbation": Remove(40)}, "too small"),
        (lambda: {"perturbation": Replace(2), "search": 10}, "Leave search out"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        stabexp.measure(stabexp.RERMRegressor(), **SMALL, **arguments())


@pytest.mark.parametrize("name", PERTURBATIONS)
def test_each_names_itself_in_a_study_and_in_a_ranking(name, tmp_path):
    change, learner = PERTURBATIONS[name](), stabexp.RERMRegressor()
    stabexp.measure(learner, perturbation=name, out=tmp_path, figures=[], **SMALL)
    assert f"{change._phrase} moves the fit" in (tmp_path / "report.html").read_text("utf-8")
    X, y = stabexp.SyntheticRegression().sample(20, np.random.default_rng(0))
    assert change._participle in repr(
        stabexp.influence(learner, X, y, perturbation=change, resamples=0)
    )


def test_data_may_be_a_function_of_n():
    def data(n):
        return stabexp.SyntheticRegression(n // 10)

    run = {"trials": 5, "pilot": 3}
    study = stabexp.measure(stabexp.RERMRegressor(), data, sizes=[20, 50], n_jobs=2, **run)
    assert list(study.parameters.query("name == 'd'")["value"]) == [2, 5]
    for n in (20, 50):
        alone = stabexp.measure(stabexp.RERMRegressor(), data(n), sizes=[n], **run)
        assert list(study.pairs.query("n == @n")["distance"]) == list(alone.pairs["distance"])
    with pytest.raises(InputError, match="Calling data with n=20 failed"):
        stabexp.measure(stabexp.RERMRegressor(), lambda n: 1 / 0, sizes=[20])

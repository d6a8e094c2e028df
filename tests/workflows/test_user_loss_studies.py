"""A user's loss in whole studies: bounds, forecasts, names, workers and saved work."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import Ridge

import stabexp
from stabexp import InputError, Loss, RERMClassifier, RERMRegressor
from stabexp.execution import fingerprint

SMALL = {"sizes": [60], "trials": 8, "pairs": 4}


def pinball(level, name="pinball"):
    return Loss(
        name,
        lambda r: np.maximum(-level * r, (1 - level) * r),
        lambda r: np.where(r < 0, -level, 1 - level),
    )


def logistic():
    return Loss(
        "my logistic",
        lambda m: np.logaddexp(0, -m),
        lambda m: -expit(-m),
        lambda m: expit(m) * expit(-m),
        of="margin",
        max_curvature=0.25,
    )


def table(distribution, rows=150):
    return stabexp.Table(*distribution.sample(rows, 0))


REGRESSION = table(stabexp.SyntheticRegression(3))
CLASSIFICATION = table(stabexp.SyntheticClassification(3))


def parameter(study, name):
    rows = study.parameters[study.parameters["name"] == name]
    return rows["text" if name == "loss" else "value"].tolist()


@pytest.mark.parametrize("make", [RERMClassifier, stabexp.LinearSGDClassifier])
@pytest.mark.slow
def test_a_copy_gets_the_study_of_the_built_in_loss(make):
    copy = stabexp.measure(make(logistic()), CLASSIFICATION, **SMALL)
    built_in = stabexp.measure(make("logistic"), CLASSIFICATION, **SMALL)
    assert copy.forecast["mean"].notna().sum() >= 3
    assert copy.checks["bound"].notna().sum() >= 10
    pd.testing.assert_series_equal(copy.checks["verdict"], built_in.checks["verdict"])
    for name in ("checks", "forecast", "pairs", "samples"):
        numbers = [getattr(study, name).select_dtypes("number") for study in (copy, built_in)]
        pd.testing.assert_frame_equal(*numbers, rtol=3e-3, atol=1e-7)


@pytest.mark.thorough
def test_the_pinball_loss_gets_every_bound_and_is_told_what_a_forecast_needs():
    study = stabexp.measure(RERMRegressor(pinball(0.9), lam=0.5), REGRESSION, **SMALL)
    checks = study.checks[study.checks["version"] != "printed"]
    assert {"prop3", "uniform", "lemma1", "cor1", "thm3", "local_gap"} <= {*checks["statement"]}
    assert checks["bound"].notna().all()
    assert "violated" not in {*checks["verdict"]}
    [B], [Y] = parameter(study, "B"), parameter(study, "Y")
    R = min(0.9 * B, (0.9 * Y) ** 0.5)
    assert parameter(study, "L") == [0.9]
    assert parameter(study, "M") == pytest.approx([0.9 * (B * R + Y)])
    assert study.forecast["reason"].str.contains("give its curvature").all()


def test_measure_takes_it_as_the_loss_of_another_learner():
    def plain(y, predicted):
        return np.where(y > predicted, 0.9 * (y - predicted), 0.1 * (predicted - y))

    run = partial(stabexp.measure, Ridge(30, fit_intercept=False), REGRESSION, **SMALL)
    study, reference = run(loss=pinball(0.9)), run(loss=plain)
    np.testing.assert_allclose(study.samples["risk"], reference.samples["risk"])
    assert parameter(study, "L") == [0.9]
    with pytest.raises(InputError, match=r"function of the margin.*of='residual'"):
        run(loss=logistic())


def test_a_learner_can_state_it():
    class Stating(Ridge):
        def stability(self, problem):
            return stabexp.Stability(loss=pinball(0.2), alpha=1.0, radius=3)

    study = stabexp.measure(Stating(fit_intercept=False), REGRESSION, **SMALL)
    assert parameter(study, "loss") == ["pinball"]
    assert parameter(study, "M") == pytest.approx(
        [0.8 * (3 * REGRESSION.feature_bound + REGRESSION.target_bound)]
    )


@pytest.mark.thorough
def test_the_name_of_a_built_in_loss_is_not_that_loss():
    learner = RERMRegressor(pinball(0.9, "squared"))
    assert parameter(stabexp.measure(learner, REGRESSION, **SMALL), "loss") == ["custom squared"]
    named = stabexp.measure(learner, REGRESSION, loss="squared", **SMALL)
    assert parameter(named, "loss") == ["squared"]
    [B], [Y], [R] = (parameter(named, name) for name in "BYR")
    assert parameter(named, "L") == pytest.approx([2 * (B * R + Y)])


@pytest.mark.thorough
@pytest.mark.parametrize(("other_level", "shared"), [(0.9, "pinball"), (0.1, "squared")])
def test_learners_are_compared_in_their_loss_only_if_it_is_the_same(other_level, shared):
    learners = {"a": RERMRegressor(pinball(0.9)), "b": RERMRegressor(pinball(other_level))}
    study = stabexp.measure(learners, REGRESSION, sizes=[20], trials=4, pairs=1, holdout=0.2)
    assert parameter(study, "loss") == [shared, shared]


def test_the_fingerprint_follows_the_functions_and_not_their_use():
    def digest(loss):
        return fingerprint.digest(stabexp.LinearSGDRegressor(loss))

    loss = pinball(0.9)
    before = digest(loss)
    RERMRegressor(loss).fit([[1.0]], [1.0])
    assert digest(loss) == before == digest(pinball(0.9))
    assert digest(pinball(0.8)) != before
    # These two differ only at the kink.
    assert digest(Loss("l", abs, lambda r: np.where(r < 0, -1, 1))) != digest(
        Loss("l", abs, lambda r: np.where(r <= 0, -1, 1))
    )


def test_a_loss_that_is_flat_on_all_the_data():
    def excess(r):
        return r - np.clip(r, -9, 9)

    flat = Loss(
        "flat", lambda r: excess(r) ** 2, lambda r: 2 * excess(r), lambda r: 2 * (abs(r) > 9)
    )
    study = stabexp.measure(RERMRegressor(flat, p=1.5), REGRESSION, **SMALL)
    assert parameter(study, "alpha") == [0]
    assert (study.pairs["distance"] == 0).all()
    assert "violated" not in {*study.checks["verdict"]}


def test_a_risk_that_overflows_is_refused():
    steep = Loss(
        "steep",
        lambda r: np.cosh(2e3 * r),
        lambda r: 2e3 * np.sinh(2e3 * r),
        lambda r: 4e6 * np.cosh(2e3 * r),
    )
    with pytest.raises(InputError, match="overflows at a score"):
        stabexp.measure(RERMRegressor(), REGRESSION, loss=steep, **SMALL)


@pytest.mark.slow
@pytest.mark.parametrize(("level", "is_reused"), [(0.9, True), (0.8, False)])
def test_only_the_same_functions_resume_a_run(level, is_reused, tmp_path, monkeypatch, capsys):
    run = partial(stabexp.measure, data=REGRESSION, figures=[], **SMALL)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("stabexp.workflows.measure.analyse", interrupt)
        with pytest.raises(KeyboardInterrupt):
            run(RERMRegressor(pinball(0.9)), out=tmp_path)
    capsys.readouterr()
    resumed = run(RERMRegressor(pinball(level)), out=tmp_path)
    assert ("Resuming" in capsys.readouterr().err) == is_reused
    pd.testing.assert_frame_equal(resumed.pairs, run(RERMRegressor(pinball(level))).pairs)


@pytest.mark.slow
def test_workers_change_no_digit_and_the_folder_loads(tmp_path):
    loss = logistic()
    learners = {"erm": RERMClassifier(loss), "sgd": stabexp.LinearSGDClassifier(loss)}
    run = partial(stabexp.measure, learners, CLASSIFICATION, loss=loss, **SMALL)
    alone = run()
    run(n_jobs=2, out=tmp_path / "study", figures=[])
    loaded = stabexp.load(tmp_path / "study")
    assert parameter(loaded, "loss") == ["my logistic"] * 2
    assert "Loss('my logistic', of='margin')" in loaded.info["learners"]["erm"]["estimator"]
    for name in ("pairs", "samples", "checks"):
        numbers = [getattr(study, name).select_dtypes("number") for study in (alone, loaded)]
        pd.testing.assert_frame_equal(*numbers, check_exact=True)

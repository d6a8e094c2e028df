"""The checks between an estimator and its fast path, each on a case that needs it."""

import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import stabexp
from stabexp.adapters import intake, ols
from stabexp.adapters.fits import LinearFits
from stabexp.adapters.minimised import Minimised
from stabexp.adapters.penalty_settings import PenaltySetting
from stabexp.engine.fitted import STRICT_VARIABLE
from stabexp.errors import Unsupported
from stabexp.learners.solvers.solution import PlainSolution, Tolerance

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
NUMBERS = stabexp.SyntheticRegression(3).sample(60, 0)
CLASSES = stabexp.SyntheticClassification(3, noise=0.2).sample(60, 0)
RANKING = {"perturbation": "remove", "rows": 3, "resamples": 0}


def broken(*_):
    raise KeyError("a bug")


@pytest.mark.parametrize(
    ("owner", "name"),
    [(PlainSolution, "neighbours"), (LinearFits, "estimators")],
    ids=["solving", "measuring"],
)
def test_a_broken_fast_path_stops_the_tests_and_gives_users_a_note(owner, name, monkeypatch):
    def run():
        return stabexp.remove_one(stabexp.RERMRegressor(), *NUMBERS, norm=lambda m: m.coef_)

    expected = run()
    assert not any("fast path" in note for note in expected.notes)
    works = getattr(owner, name)
    # A single fit is a plain one, and has to work.
    monkeypatch.setattr(
        owner, name, lambda self, *rest: broken() if rest or len(self) > 1 else works(self)
    )
    with pytest.raises(stabexp.RunError, match=r"A fast path failed .*a bug"):
        run()
    monkeypatch.delenv(STRICT_VARIABLE)
    refitted = run()
    np.testing.assert_allclose(refitted.distance, expected.distance, rtol=1e-8)
    assert sum("A fast path failed" in note and "a bug" in note for note in refitted.notes) == 1


def test_a_penalty_that_is_misread_by_a_fifth_fails_the_test_fit(monkeypatch):
    def objective():
        return intake.adapt(intake.Estimators(Ridge()), [NUMBERS]).objective

    assert not isinstance(objective(), Unsupported)
    monkeypatch.setattr(PenaltySetting, "lam", property(lambda setting: 1.2 * setting.value))
    assert "a test fit does not minimise" in objective().reason


def test_a_free_intercept_leaves_the_solvers_error_unknown():
    """The penalty does not make that objective strongly convex, so its gradient bounds nothing."""
    assert np.isnan(stabexp.remove_one(LogisticRegression(), *CLASSES, [0]).error[0])


def test_a_minimiser_that_cannot_be_certified_is_refused():
    X, y = CLASSES
    learner = LogisticRegression(C=1e30, fit_intercept=False)
    with pytest.raises(stabexp.InputError, match="No minimiser could be certified"):
        stabexp.remove_one(learner, np.column_stack([X, X[:, 0]]), y, [0], exact=True)


def test_the_hinge_loss_of_scikit_learn_takes_the_path_of_ours():
    theirs = LinearSVC(C=1.0, loss="hinge", fit_intercept=False)
    ours = stabexp.RERMClassifier("hinge", lam=1 / 120)
    X, y = CLASSES
    changes = range(10), X[10:20], -y[10:20]
    found = stabexp.replace_one(theirs, X, y, *changes, exact=True)
    np.testing.assert_allclose(
        found.distance, stabexp.replace_one(ours, X, y, *changes).distance, atol=1e-6
    )
    with pytest.raises(stabexp.InputError, match="fit_intercept=False"):
        stabexp.remove_one(LinearSVC(loss="hinge"), X, y, exact=True)


def test_a_rough_first_answer_is_solved_again(monkeypatch):
    monkeypatch.setattr(Minimised, "solver_tolerance", Tolerance(relative=0.3))
    found = stabexp.remove_one(LogisticRegression(), *CLASSES, exact=True)
    assert (found.error <= 1e-4 * found.distance + 1e-10).all()


def test_the_error_of_a_distance_includes_that_of_the_first_fit(monkeypatch):
    fit = Minimised.fit

    def rough(self, X, y, *rest, **keywords):
        fits = fit(self, X, y, *rest, **keywords)
        fits.errors[0] = 0.5
        return fits

    monkeypatch.setattr(Minimised, "fit", rough)
    assert (stabexp.remove_one(stabexp.RERMRegressor(), *NUMBERS).error >= 0.5).all()


def test_a_solver_that_warns_is_not_taken_as_converged(monkeypatch):
    fit = LogisticRegression.fit

    def warns(self, X, y):
        fit(self, X, y)
        warnings.warn("stopped early", ConvergenceWarning, stacklevel=1)
        return self

    monkeypatch.setattr(LogisticRegression, "fit", warns)
    result = stabexp.influence(LogisticRegression(), *CLASSES, **RANKING)
    assert any("has not converged" in caution for caution in result.cautions)


@pytest.mark.parametrize(
    ("learner", "sample", "reason"),
    [
        (LogisticRegression(tol=0.3), CLASSES, "not at its minimiser"),
        (Ridge(), tuple(part[:4] for part in NUMBERS), "too few rows"),
        (make_pipeline(StandardScaler(), Ridge(fit_intercept=False)), NUMBERS, "estimated centre"),
    ],
)
def test_there_are_no_standard_errors_where_they_would_be_wrong(learner, sample, reason):
    result = stabexp.influence(learner, *sample, **RANKING)
    assert result.terms["std_error"].isna().all()
    assert any("no standard errors" in note and reason in note for note in result.notes)


def test_a_row_of_leverage_near_1_is_refitted():
    X, y = NUMBERS[0].copy(), NUMBERS[1]
    X[0, 0] = 3e6
    full, others = (np.linalg.lstsq(X[k:], y[k:], rcond=None)[0] for k in (0, 1))
    learner = ols.LinearRegression(fit_intercept=False)
    found = stabexp.remove_one(learner, X, y, [0])
    assert found.distance[0] == pytest.approx(np.linalg.norm(full - others), rel=1e-8)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"radius": 0.05}, "projection"), ({"step": 30.0, "radius": 1e3}, "step is too large")],
)
def test_sgd_has_no_forecast_where_it_cannot_be_linearised(settings, reason):
    table = stabexp.forecast(
        stabexp.LinearSGDRegressor("squared", **settings), stabexp.SyntheticRegression(3), [100]
    )
    assert table["rms"].isna().all()
    assert reason in table["reason"][0]

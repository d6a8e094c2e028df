"""Searches for a change of significance, and clustered errors, against statsmodels."""

import html

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from sandwich_reference import reference
from scipy import stats
from scipy.special import expit
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LinearRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline

import stabexp
from stabexp import InputError, flip_sign, influence
from stabexp.adapters import intake
from stabexp.adapters.sandwich import sandwich_at
from stabexp.adapters.sandwich_updates import ErrorUpdates
from stabexp.cli import main
from stabexp.data.groups import as_groups
from stabexp.engine.seeds import stream

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
RNG, N = np.random.default_rng(1), 240
FIRMS = np.array([f"firm {k}" for k in np.repeat(np.arange(40), 6)])
X = pd.DataFrame(
    {
        "strong": RNG.normal(size=N) + np.repeat(RNG.normal(size=40), 6),
        "idle": 50 + 20 * RNG.normal(size=N),
    }
)
SCORE = 0.7 * X["strong"].to_numpy() + 0.8 * np.repeat(RNG.normal(size=40), 6)
Y = SCORE + RNG.standard_t(4, size=N)
LABELS = 1 * (RNG.random(N) < expit(1.5 * SCORE))
COUNTS = RNG.poisson(np.exp(SCORE / 2))
WEIGHTS = RNG.uniform(0.2, 3, N)
CASES = {
    "ols": ("ols", Y, None),
    "imputed": (make_pipeline(SimpleImputer(), LinearRegression()), Y, None),
    "logit": ("logit", LABELS, sm.families.Binomial()),
    "poisson": (
        PoissonRegressor(alpha=0, tol=1e-12, solver="newton-cholesky"),
        COUNTS,
        sm.families.Poisson(),
    ),
}
SETUPS = {
    "plain": {},
    "clustered": {"cluster": FIRMS, "sample_weight": WEIGHTS},
    "groups": {"groups": FIRMS},
}
Z = stats.norm.ppf(0.975)


def t_without(removed, term, case="ols", setup="plain"):
    _, y, family = CASES[case]
    cluster = None if setup == "plain" else FIRMS
    weights = SETUPS[setup].get("sample_weight")
    estimate, error = reference(
        X, y, term, removed, cluster=cluster, weights=weights, family=family
    )
    return estimate / error


@pytest.mark.sweep
@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("case", CASES)
def test_significance_is_lost_at_the_last_step_and_not_before(case, setup):
    learner, y, _ = CASES[case]
    flip = flip_sign(learner, X, y, "strong", goal="significance", **SETUPS[setup])
    names = FIRMS if setup == "groups" else np.arange(N)
    removed = list(flip.path["row"][1:])
    expected = [
        t_without(np.flatnonzero(np.isin(names, removed[:k])), "strong", case, setup)
        for k in flip.path["step"]
    ]
    assert list(flip.path["estimate"] / flip.path["std_error"]) == pytest.approx(expected, rel=1e-5)
    assert list(flip.path["estimate"].iloc[[0, -1]]) == [flip.before, flip.after]
    assert min(expected[:-1]) > Z
    if flip.rows is None:  # the search may give up only at half of the rows
        assert (expected[-1] > Z, len(removed)) == (True, flip.total // 2)
    else:
        assert expected[-1] < Z
        assert sorted(flip.rows) == list(np.flatnonzero(np.isin(names, removed)))


@pytest.mark.parametrize("level", [0.05, 0.01])
@pytest.mark.parametrize(("goal", "sign"), [("significance", 1), ("opposite", -1)])
def test_an_idle_term_is_made_significant(goal, sign, level):
    flip = flip_sign("ols", X, Y, "idle", goal=goal, level=level)
    direction = sign * np.sign(flip.before)
    critical = stats.norm.ppf(1 - level / 2)
    assert direction * t_without(flip.rows, "idle") > critical
    assert direction * t_without(flip.rows[:-1], "idle") < critical


@pytest.mark.thorough
@pytest.mark.parametrize("setup", ["plain", "clustered"])
def test_the_first_step_is_the_best_single_removal(setup):
    flip = flip_sign("ols", X, Y, "strong", goal="significance", **SETUPS[setup])
    assert flip.rows[0] == np.argmin([t_without([i], "strong", "ols", setup) for i in range(N)])


def test_a_row_can_end_significance_through_the_standard_error_alone():
    """Row 0 lies on the line, so it does not move the estimate. It does hold the line in place."""
    rng = np.random.default_rng(0)
    x = np.append(12.0, rng.normal(size=59))
    noise = rng.normal(size=59)
    noise -= np.polyval(np.polyfit(x[1:], noise, 1), x[1:])
    frame, y = pd.DataFrame({"x": x}), 0.15 * x + np.append(0, noise)
    flip = flip_sign("ols", frame, y, "x", goal="significance")
    assert list(flip.rows) == [0]
    assert flip.after == pytest.approx(flip.before)
    assert np.divide(*reference(frame, y, "x", [0])) < Z < np.divide(*reference(frame, y, "x"))


@pytest.mark.sweep
@pytest.mark.parametrize("clusters", [None, FIRMS, np.arange(N) % 35])
@pytest.mark.parametrize("groups", [np.arange(N), FIRMS])
def test_updated_errors_equal_refits(groups, clusters):
    learner = intake.adapt(intake.estimators_for("ols", N, ()), [(X, Y)], None, None, WEIGHTS)
    parameters = learner.fit(X, Y, 0).parameters[0, 0]
    sandwich = sandwich_at(learner, X, Y, parameters, lambda points: points[:, :1])
    groups = as_groups(groups, N)
    updates = ErrorUpdates(sandwich, groups, as_groups(clusters, N))
    some = np.arange(25)
    _, before = reference(X, Y, "strong", cluster=clusters, weights=WEIGHTS)
    after = np.array(
        [
            reference(X, Y, "strong", groups.members[g], cluster=clusters, weights=WEIGHTS)[1]
            for g in some
        ]
    )
    assert updates.after_newton_step(some) == pytest.approx(after, rel=1e-8)
    missed = np.linalg.norm(updates.to_first_order()[some] - after)
    assert missed < np.linalg.norm(after - before) / 2


def test_firms_with_fixed_effects_are_removed():
    frame = pd.concat([X, pd.get_dummies(FIRMS, drop_first=True, dtype=float)], axis=1)
    flip = flip_sign("ols", frame, Y, "strong", goal="significance", groups=FIRMS)
    within = X.assign(y=Y) - X.assign(y=Y).groupby(FIRMS).transform("mean")
    expected = reference(within[list(X)], within["y"], "strong", flip.rows, cluster=FIRMS)
    assert list(flip.path.iloc[-1][["estimate", "std_error"]]) == pytest.approx(expected)
    assert np.divide(*expected) < Z


def test_no_search_ends_on_a_term_that_rests_on_one_row():
    """With one treated row left, its residual is 0, and the sandwich makes anything significant."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"treated": 1.0 * (np.arange(60) < 2)})
    y = np.append([3.0, -2.0], rng.normal(size=58))
    assert np.divide(*reference(frame, y, "treated", [1])) > 10
    flip = flip_sign("ols", frame, y, "treated", goal="significance")
    assert flip.rows is None or not {0, 1} & set(flip.rows)
    assert flip.rows is not None or "rests on row" in flip.reason


def test_a_lasso_term_that_falls_to_0_has_not_survived():
    result = influence(Lasso(alpha=0.3), X, Y, flip="strong", draws=0, resamples=0)
    assert result.flips["after"][0] == 0
    assert "the coefficient is 0, and no further row moves it" in repr(result)
    assert "survived" not in repr(result)


@pytest.mark.parametrize("case", CASES)
def test_clustered_errors_while_single_rows_are_ranked(case):
    learner, y, family = CASES[case]
    options = {"perturbation": "remove", "resamples": 0}
    clustered = influence(learner, X, y, cluster=FIRMS, **options)
    expected = [reference(X, y, term, cluster=FIRMS, family=family)[1] for term in ["const", *X]]
    assert list(clustered.terms["std_error"]) == pytest.approx(expected, rel=1e-5)
    pd.testing.assert_frame_equal(clustered.rows, influence(learner, X, y, **options).rows)


def test_the_bootstrap_draws_whole_clusters():
    result = influence("ols", X, Y, cluster=FIRMS, draws=0, resamples=20)
    slopes = []
    for number in range(20):
        firms = stream(0, "resample", number).integers(40, size=40)
        drawn = (6 * firms[:, None] + np.arange(6)).ravel()
        slopes.append(LinearRegression().fit(X.iloc[drawn], Y[drawn]).coef_[0])
    limits = result.terms.loc[1, ["low", "high"]]
    assert list(limits) == pytest.approx(np.quantile(slopes, [0.025, 0.975]))


def test_few_clusters_get_a_caution():
    few = np.arange(N) % 5
    for result in (
        influence("ols", X, Y, cluster=few, draws=0, flip="strong", flip_goal="significance"),
        flip_sign("ols", X, Y, "strong", cluster=few, goal="significance"),
    ):
        assert sum("only 5 clusters" in caution for caution in result.cautions) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: flip_sign("ols", X, Y, "idle", goal="p"), "Unknown goal 'p'"),
        (lambda: flip_sign("ols", X, Y, "idle", level=5), r"level must be a number in \(0, 1\)"),
        (lambda: flip_sign(Lasso(0.1), X, Y, "strong", goal="opposite"), "needs standard errors"),
        (lambda: flip_sign("ols", X, Y, "idle", cluster=FIRMS[1:]), "239 in cluster"),
        (lambda: influence("ols", X, Y, cluster=np.zeros(N)), "one cluster"),
        (lambda: influence("ols", X, Y, flip_goal="opposite"), "needs a term"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.thorough
def test_from_a_file_to_a_page_that_opens_with_the_rows(tmp_path, capsys):
    names = [f"<{k}> $x$" for k in range(N)]
    X.assign(y=Y, firm=FIRMS, name=names).to_csv(tmp_path / "panel.csv", index=False)
    words = ["influence", str(tmp_path / "panel.csv"), "--target", "y", "--id", "name"]
    words += ["--cluster", "firm", "--flip", "strong", "idle", "--flip-goal", "significance"]
    assert main([*words, "--draws", "0", "--resamples", "0", "--out", str(tmp_path / "out")]) == 0

    flip = flip_sign("ols", X, Y, "strong", cluster=FIRMS, goal="significance")
    result = stabexp.load(tmp_path / "out")
    assert list(result.terms["term"]) == ["(intercept)", "strong", "idle"]
    lines = result.flips.query("term == 'strong'")
    assert list(lines["row"]) == [names[row] for row in flip.rows]
    assert list(lines["estimate"]) == pytest.approx(list(flip.path["estimate"][1:]))
    assert list(lines["std_error"]) == pytest.approx(list(flip.path["std_error"][1:]))

    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    opening = html.unescape(page.split("<li>")[1])
    for text in (opening, capsys.readouterr().out.splitlines()[0]):
        assert "ends the significance of strong at the 5% level" in text
        assert names[flip.rows[0]] in text
    assert page.index('id="figure-') == page.index('id="figure-flip"')
    assert 'id="figure-flip-idle"' in page

    ax = stabexp.plot(result, "flip", ax=Figure().add_subplot())
    assert list(ax.lines[0].get_ydata()) == pytest.approx(list(flip.path["estimate"]))
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.min() == pytest.approx((flip.path["estimate"] - Z * flip.path["std_error"]).min())


def test_a_quantity_may_still_be_named_like_a_newer_figure():
    mine = stabexp.Quantity("flip", lambda pair: pair.distance)
    study = stabexp.measure(stabexp.RERMRegressor(), sizes=[20], trials=3, pilot=3, quantities=mine)
    assert list(study.pairs["flip"]) == pytest.approx(list(study.pairs["distance"]))

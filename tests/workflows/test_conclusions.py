"""Terms, groups, weights, held-out losses and flips, against statsmodels and plain refits."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import (
    Lasso,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import stabexp
from stabexp import InputError, flip_sign, influence
from stabexp.adapters import ols
from stabexp.cli import main
from stabexp.engine.seeds import stream

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
RNG, N = np.random.default_rng(0), 150
X = pd.DataFrame(RNG.normal(size=(N, 3)) * [1, 20, 0.1] + [0, 50, 1], columns=["a", "b", "c"])
SCORE = (0.25 * X["a"] + 0.02 * (X["b"] - 50)).to_numpy()
Y = SCORE + RNG.normal(size=N) * (1 + abs(X["a"].to_numpy()))
LABELS, COUNTS = (RNG.random(N) < expit(2 * SCORE)) * 1, RNG.poisson(np.exp(SCORE))
FIRMS = np.array([f"firm {k}" for k in np.r_[np.arange(12), RNG.geometric(0.15, N - 12) % 12]])
WEIGHTS = RNG.uniform(0.2, 3, N)
TIGHT = {"tol": 1e-12, "solver": "newton-cholesky"}
CASES = {
    "ols": (ols.LinearRegression(), Y, sm.families.Gaussian()),
    "least squares": (LinearRegression(), Y, sm.families.Gaussian()),
    "logistic": (
        make_pipeline(StandardScaler(), LogisticRegression(C=np.inf)),
        LABELS,
        sm.families.Binomial(),
    ),
    "poisson": (PoissonRegressor(alpha=0, **TIGHT), COUNTS, sm.families.Poisson()),
}


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("groups", [None, FIRMS], ids=["rows", "groups"])
@pytest.mark.parametrize("case", CASES)
def test_terms_equal_statsmodels(case, groups, weights):
    learner, y, family = CASES[case]
    terms = influence(
        learner, X, y, groups=groups, sample_weight=weights, rows=2, resamples=0
    ).terms
    clusters = {"groups": pd.factorize(FIRMS)[0], "use_correction": False}
    how = {"cov_type": "HC0"} if groups is None else {"cov_type": "cluster", "cov_kwds": clusters}
    fit = sm.GLM(y, sm.add_constant(X), family, var_weights=weights).fit(tol=1e-13, **how)
    assert terms["term"].tolist() == ["(intercept)", "a", "b", "c"]
    np.testing.assert_allclose(terms[["estimate", "std_error"]].T, [fit.params, fit.bse], rtol=1e-6)


def test_terms_are_in_the_tables_own_units_and_only_known_models_get_errors():
    table, fit = (
        stabexp.Table(X, Y).standardized(),
        sm.OLS(Y, sm.add_constant(X)).fit(cov_type="HC0"),
    )
    for learner in (stabexp.RERMRegressor(lam=1e-11), ols.LinearRegression()):
        terms = influence(learner, table, draws=0, resamples=1).terms
        np.testing.assert_allclose(
            terms[["estimate", "std_error"]].T, [fit.params, fit.bse], rtol=1e-6
        )
    lasso = influence(Lasso(0.01), X, Y, draws=0, resamples=1)
    np.testing.assert_allclose(lasso.terms["estimate"][1:], Lasso(0.01).fit(X, Y).coef_)
    assert lasso.terms["std_error"].isna().all()
    assert any("no standard errors" in note for note in lasso.notes)


@pytest.mark.parametrize(
    ("learner", "weights"),
    [
        (Ridge(5.0), WEIGHTS),
        (lambda n: Ridge(0.3 * n), None),
        (LinearRegression(), WEIGHTS),
        (LinearRegression(), None),
        (stabexp.RERMRegressor(), None),
        (PoissonRegressor(alpha=0.5, **TIGHT), WEIGHTS),
        (DecisionTreeRegressor(max_depth=2, random_state=0), WEIGHTS),
    ],
)
def test_a_group_leaves_as_a_whole(learner, weights):
    def predict(kept):
        model = clone(learner) if hasattr(learner, "fit") else learner(kept.sum())
        more = {} if weights is None else {"sample_weight": weights[kept]}
        return model.fit(X[kept], COUNTS[kept] + 0.5, **more).predict(X)

    result = influence(learner, X, COUNTS + 0.5, groups=FIRMS, sample_weight=weights, resamples=3)
    assert result.rows["row"].tolist() == [f"firm {k}" for k in range(12)]
    full = predict(np.ones(N, dtype=bool))
    for line in result.rows.itertuples():
        out, after = line.row == FIRMS, predict(line.row != FIRMS)
        assert line.distance == pytest.approx(np.sqrt(np.mean((after - full) ** 2)), rel=1e-4)
        assert line.size == out.sum()
        if not isinstance(learner, PoissonRegressor):
            squares = (after - COUNTS - 0.5)[out] ** 2
            loss = np.average(squares, weights=None if weights is None else weights[out])
            assert line.held_out_loss == pytest.approx(loss, rel=1e-4)


class Recording:
    """Its first feature is the row's number, so each fit can check what it was given."""

    seen = []  # noqa: RUF012

    def fit(self, X, y, sample_weight):
        self.seen.append(X[:, 0].astype(int))
        assert (sample_weight == WEIGHTS[self.seen[-1]]).all()
        self.mean = np.average(y, weights=sample_weight)

    def predict(self, X):
        return np.tanh(X[:, 0]) * self.mean


@pytest.mark.parametrize("settings", [{}, {"perturbation": "remove"}, {"groups": FIRMS}])
def test_weights_follow_their_rows_into_every_fit(settings):
    Recording.seen.clear()
    result = influence(
        Recording(),
        np.arange(1.0 * N)[:, None],
        Y,
        sample_weight=WEIGHTS,
        rows=4,
        resamples=5,
        **settings,
    )
    assert not any("failed" in caution for caution in result.cautions)
    assert result.rows["reorder_noise"].max() == 0
    if "groups" in settings:  # a resample holds every row of a group equally often
        counts = [np.bincount(rows, minlength=N) for rows in Recording.seen]
        assert all(pd.Series(c).groupby(FIRMS).nunique().max() == 1 for c in counts)
        assert sum(c.max() > 1 for c in counts) == 5


@pytest.mark.thorough
def test_a_replacement_brings_its_weight():
    twice = np.r_[X, X], np.r_[Y, Y]
    more = {
        "sample_weight": np.r_[WEIGHTS, 2 * WEIGHTS],
        "rows": [0, 1],
        "draws": 299,
        "resamples": 0,
    }
    exact, plain = (influence(Ridge(), *twice, exact=e, **more).rows for e in (True, False))
    np.testing.assert_allclose(exact["distance"], plain["distance"], rtol=1e-6)


@pytest.mark.parametrize("perturbation", ["replace", "remove"])
def test_held_out_loss_is_that_of_the_fit_without_the_row(perturbation):
    for learner, y, loss in (
        (KNeighborsRegressor(), Y, lambda m, j: (m.predict(X[j : j + 1])[0] - Y[j]) ** 2),
        (
            LogisticRegression(**TIGHT),
            LABELS,
            lambda m, j: -m.predict_log_proba(X[j : j + 1])[0, LABELS[j]],
        ),
    ):
        rows = influence(
            learner, X, y, perturbation=perturbation, rows=[3, 8], draws=2, resamples=0
        ).rows
        expected = [loss(clone(learner).fit(X.drop(j), np.delete(y, j)), j) for j in (3, 8)]
        np.testing.assert_allclose(rows["held_out_loss"], expected, rtol=1e-5)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("learner", "exact"),
    [
        (LinearRegression(), None),
        (Lasso(1e-9, tol=1e-10), None),
        (Lasso(1e-9, tol=1e-10), False),
        (lambda n: Ridge(1e-9 * n), None),
    ],
)
def test_each_removal_is_the_best_one_by_plain_refits(learner, exact):
    features, y = X[:60], Y[:60]
    flip, kept = flip_sign(learner, features, y, "a", exact=exact), list(range(60))

    def slope(at):
        return np.linalg.lstsq(sm.add_constant(features).iloc[at], y[at], rcond=None)[0][1]

    sign = np.sign(slope(kept))
    for row in flip.rows:
        assert sign * slope(kept) > 0
        assert row == min(kept, key=lambda j: sign * slope([k for k in kept if k != j]))
        kept.remove(row)
    assert [flip.before, flip.after] == pytest.approx(
        [slope(list(range(60))), slope(kept)], rel=1e-5
    )
    assert sign * flip.after < 0
    assert "upper limit" in flip.notes[-1]


def test_groups_flip_a_logistic_term_by_the_users_own_refit():
    learner = LogisticRegression(max_iter=1000, tol=1e-9)
    flip = flip_sign(learner, X, LABELS, 2, groups=FIRMS, sample_weight=WEIGHTS)
    kept = ~np.isin(FIRMS, flip.groups)
    assert sorted(flip.rows) == np.flatnonzero(~kept).tolist()
    assert flip.after == pytest.approx(
        learner.fit(X[kept], LABELS[kept], WEIGHTS[kept]).coef_[0, 2]
    )
    assert (flip.term, flip.before * flip.after < 0) == ("c", True)


def test_a_sign_that_no_set_flips():
    x = np.arange(8.0)
    y = x + [0.1, -0.1] * 4
    assert all(np.polyfit(x[[*s]], y[[*s]], 1)[0] > 0 for s in itertools.combinations(range(8), 2))
    flip = flip_sign(LinearRegression(), x[:, None], y, "x0")
    assert (flip.rows, flip.after > 0) == (None, True)
    assert "does not prove" in flip.notes[-1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: flip_sign(Ridge(), X, Y, "d"), "Unknown term 'd'"),
        (lambda: flip_sign(KNeighborsRegressor(), X, Y, "a"), "no coefficient with a sign"),
        (lambda: flip_sign(Ridge(), X, np.c_[Y, Y], "a"), "for each of y0, y1"),
        (lambda: flip_sign(ols.LinearRegression(), X.assign(d=X["a"]), Y, "d"), "aliased"),
        (lambda: influence(Ridge(), X, Y, groups=FIRMS[1:]), "150 rows but 149 in groups"),
        (lambda: influence(Ridge(), X, Y, groups="firm"), "one value for each row"),
        (lambda: influence(Ridge(), X, Y, groups=[None, *FIRMS[1:]]), "groups has 1 missing"),
        (lambda: influence(Ridge(), X, Y, groups=[1] * N), "in one group"),
        (lambda: influence(Ridge(), X, Y, groups=FIRMS, perturbation="replace"), "not replaced"),
        (lambda: influence(Ridge(), X, Y, sample_weight=-WEIGHTS), "at least 0"),
        (lambda: influence(Ridge(), X, Y, sample_weight=FIRMS), "finite numbers"),
        (lambda: influence(Ridge(), X, Y, sample_weight=0 * WEIGHTS), "Every sample_weight is 0"),
        (
            lambda: influence(KNeighborsRegressor(), X, Y, sample_weight=WEIGHTS),
            "takes no sample_weight",
        ),
        (lambda: influence(Ridge(), X, Y, draws=0, resamples=0), "nothing to do"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_bootstrap_alone_on_new_points(tmp_path):
    learner, points = (
        LogisticRegression(**TIGHT),
        X[:25].set_axis([f"p{k}" for k in range(25)]) * 1.1,
    )
    result = influence(
        learner, X, LABELS, draws=0, resamples=20, points=points, threshold=0.4, out=tmp_path / "o"
    )
    full = clone(learner).fit(X, LABELS).predict_proba(points)[:, 1]
    drawn = (stream(0, "resample", k).integers(N, size=N) for k in range(20))
    refits = np.array(
        [clone(learner).fit(X.iloc[at], LABELS[at]).predict_proba(points)[:, 1] for at in drawn]
    )
    assert (len(result.rows), result.predictions["row"].tolist()) == (0, points.index.tolist())
    np.testing.assert_allclose(
        result.predictions["mape"], np.abs(refits - full).mean(axis=0), rtol=1e-6
    )
    np.testing.assert_allclose(
        result.predictions["flip_rate"], ((refits > 0.4) != (full > 0.4)).mean(axis=0)
    )
    drawn = {path.stem for path in (tmp_path / "o/figures").glob("*.png")}
    assert drawn == {"prediction_instability", "mape", "classification_instability", "predictions"}
    assert "percentage points" in repr(stabexp.load(tmp_path / "o"))


def test_calibration_and_net_benefit_of_the_full_fit():
    learner = LogisticRegression(**TIGHT)
    curves = influence(learner, X, LABELS, draws=0, resamples=2).instability.query("resample < 0")
    risks = learner.fit(X, LABELS).predict_proba(X)[:, 1]
    observed = LABELS[np.argsort(risks)].reshape(10, -1).mean(axis=1)
    np.testing.assert_allclose(curves.query("plot == 'calibration'")["y"], observed)
    for line in curves.query("plot == 'net_benefit'").itertuples():
        acted = LABELS[risks > line.x]
        assert line.y == pytest.approx(
            (acted.sum() - (1 - acted).sum() * line.x / (1 - line.x)) / N
        )


@pytest.fixture
def file(tmp_path):
    X.assign(y=Y, firm=FIRMS, w=WEIGHTS, name=[f"<r{k}>" for k in range(N)]).to_csv(
        tmp_path / "t.csv", index=False
    )
    return [
        "influence",
        str(tmp_path / "t.csv"),
        "--target",
        "y",
        "--id",
        "name",
        "--jobs",
        "1",
        "--out",
        str(tmp_path / "o"),
    ]


@pytest.mark.thorough
def test_groups_weights_and_flips_from_a_file(file, tmp_path, capsys):
    assert (
        main(
            [
                *file,
                *[
                    "--learner",
                    "ols",
                    "--group",
                    "firm",
                    "--weight",
                    "w",
                    "--flip",
                    "c",
                    "--resamples",
                    "5",
                ],
            ]
        )
        == 0
    )
    result, flip = (
        stabexp.load(tmp_path / "o"),
        flip_sign(LinearRegression(), X, Y, "c", groups=FIRMS, sample_weight=WEIGHTS),
    )
    assert result.flips["row"].tolist() == flip.groups.tolist()
    assert result.terms["term"].tolist() == ["(intercept)", "a", "b", "c"]
    assert f"Removing {len(flip.groups)} of the 12 groups flips c from" in capsys.readouterr().out
    assert main([*file, "--overwrite", "--weight", "firm"]) == 2
    assert "'firm' does not hold numbers" in capsys.readouterr().err
    assert (
        main([*file, *["--overwrite", "--weight", "w", "--figures", "--fail-above", "mape=1e-3"]])
        == 3
    )


@pytest.mark.thorough
def test_the_page_shows_the_top_rows_and_their_effects(file, tmp_path):
    assert (
        main(
            [
                *file,
                *[
                    "--learner",
                    "ols",
                    "--drop",
                    "firm",
                    "w",
                    "--perturbation",
                    "remove",
                    "--resamples",
                    "0",
                ],
            ]
        )
        == 0
    )
    result, page = (
        stabexp.load(tmp_path / "o"),
        (tmp_path / "o/report.html").read_text(encoding="utf-8"),
    )
    top = result.rows["distance"].idxmax()
    own = result.examples[result.examples["position"] == top].set_index("column")["value"]
    fit = LinearRegression().fit(X, Y)
    expected = [Y[top], fit.predict(X)[top], *X.iloc[top]]
    np.testing.assert_allclose(
        own[["y", "predicted y", "a", "b", "c"]].astype(float), expected, rtol=1e-4
    )
    effect = stabexp.analysis.digest.largest_effects(result, 1).iloc[0]
    after = (
        LinearRegression().fit(X.drop(top), np.delete(Y, top)).coef_["abc".index(effect["term"])]
    )
    assert effect["after"] == pytest.approx(after)
    assert f"It takes {effect['term']} from" in page
    assert (f"&lt;r{top}&gt;" in page, "<r" in page) == (True, False)


def test_exact_flips_the_minimiser_however_early_the_solver_stops():
    tight = flip_sign(LogisticRegression(**TIGHT), X, LABELS, "a")
    early = influence(
        LogisticRegression(max_iter=2), X, LABELS, exact=True, draws=0, resamples=0, flip="a"
    )
    assert early.flips["row"].tolist() == [str(row) for row in tight.rows]
    assert early.flips["before"][0] == early.terms["estimate"][1] == pytest.approx(tight.before)


def test_a_flip_is_not_made_of_seed_noise():
    Z = np.random.default_rng(1).normal(size=(80, 2))
    y, learner = Z @ [1, 0.4] + 0.5 * Y[:80], stabexp.LinearSGDRegressor(step=0.05, epochs=2)
    with pytest.warns(stabexp.StabilityWarning, match="The seed alone moves"):
        flip = flip_sign(learner, Z, y, "x1")
    assert (
        flip.rows is None
        or len(flip.rows) >= len(flip_sign(LinearRegression(), Z, y, "x1").rows) / 2
    )


@pytest.mark.thorough
def test_by_default_a_sample_without_a_minimiser_is_left_to_the_solver():
    Z, y = np.c_[X["a"], np.arange(N) < 4], np.r_[0, 1, 1, 1, LABELS[4:]]
    more = {"perturbation": "remove", "resamples": 30}
    default, solver = (
        influence(LogisticRegression(C=np.inf), Z, y, exact=e, **more) for e in (None, False)
    )
    assert default.rows["rank"][0] == solver.rows["rank"][0] == 1
    assert default.predictions["mape"][0] == pytest.approx(solver.predictions["mape"][0], rel=0.02)
    assert any("the solver’s own fit counts" in caution for caution in default.cautions)


def test_weights_of_one_change_nothing():
    learner, Z = (
        make_pipeline(StandardScaler(), LinearRegression()),
        X.assign(one=np.arange(N) == 5),
    )
    plain, ones = (
        influence(learner, Z, Y, rows=[4, 5], draws=3, resamples=6, sample_weight=w)
        for w in (None, np.ones(N))
    )
    np.testing.assert_allclose(ones.rows["distance"], plain.rows["distance"], rtol=1e-7)
    np.testing.assert_allclose(ones.predictions["mape"], plain.predictions["mape"], rtol=1e-7)


def test_standard_errors_in_corners():
    def errors(learner, *given, **more):
        return influence(learner, *given, draws=0, resamples=1, **more).terms["std_error"]

    free = LogisticRegression(C=np.inf, tol=1e-8)
    scaled = errors(free, stabexp.Table(X, LABELS).standardized())
    np.testing.assert_allclose(
        scaled, sm.Logit(LABELS, sm.add_constant(X)).fit(cov_type="HC0", disp=0).bse, rtol=1e-5
    )
    assert (
        errors(make_pipeline(StandardScaler(), LinearRegression(fit_intercept=False)), X, Y)
        .isna()
        .all()
    )
    assert errors(Ridge(1e-9), X, Y, sample_weight=np.arange(N) < 4).isna().all()


def test_new_points_come_in_the_tables_original_columns():
    given = X.assign(firm=FIRMS, a=X["a"].mask(X.index == 2))
    for table in (stabexp.Table(given, Y).encoded(), stabexp.Table(given, Y).standardized()):
        own, new = (
            influence(Ridge(), table, draws=0, resamples=3, points=p).predictions
            for p in (None, given[:4])
        )
        pd.testing.assert_frame_equal(new, own[:4])
    with pytest.raises(InputError, match="'firm' holds 'new', which the table does not"):
        influence(Ridge(), table, points=given[:1].assign(firm="new"))


def test_one_group_in_several_spellings(tmp_path):
    lines = "firm,x,w,y Acme,1,1,2 ACME,2,1,3 Acme,4,1,3 Bolt,3,2,5 bolt.,5,-1,4 Bolt,7,1,1"
    (tmp_path / "t.csv").write_text(lines.replace(" ", "\n"))
    table = stabexp.read_table(tmp_path / "t.csv", target="y", group="firm", drop="w")
    assert influence(Ridge(), table, resamples=0).rows["row"].tolist() == ["Acme", "Bolt"]
    with pytest.raises(InputError, match="'-1' on line 6"):
        stabexp.read_table(tmp_path / "t.csv", target="y", weight="w")
    with pytest.raises(InputError, match="takes no group or weight"):
        stabexp.measure(Ridge(), table)

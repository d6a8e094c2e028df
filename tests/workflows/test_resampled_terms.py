"""The coefficients under the bootstrap, and the stability of a selection, against plain refits."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import (
    Lasso,
    LinearRegression,
    LogisticRegression,
    OrthogonalMatchingPursuit,
    Ridge,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stabexp
from stabexp import influence
from stabexp.analysis.resampled_terms import selection_stability
from stabexp.engine.seeds import stream

RNG, N, RESAMPLES = np.random.default_rng(0), 60, 40
X = pd.DataFrame(RNG.normal(size=(N, 8)) * RNG.uniform(0.5, 2, 8) + 3).add_prefix("x")
Y = (X["x0"] - 0.4 * X["x1"] + 0.2 * X["x2"] + RNG.normal(size=N)).to_numpy()
WIDE = pd.DataFrame(np.c_[X, RNG.normal(size=(N, 90))]).add_prefix("x")
DRAWN = [stream(0, "resample", number).integers(N, size=N) for number in range(RESAMPLES)]


def slopes(model):
    if not hasattr(model, "steps"):
        return model.coef_
    if isinstance(model[0], StandardScaler):
        return model[1].coef_ / model[0].scale_
    return model[0].inverse_transform(model[1].coef_[None])[0]


def nogueira(selections):
    variances = selections.var(axis=0, ddof=1)
    return 1 - variances.mean() / (selections.mean() * (1 - selections.mean()))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("learner", "features", "is_sparse"),
    [
        (LinearRegression(), X, False),
        (Ridge(), X, False),
        (Lasso(0.2, tol=1e-12), X, True),
        (Lasso(0.3, tol=1e-12, max_iter=100_000), WIDE, True),
        (make_pipeline(StandardScaler(), Lasso(0.2, tol=1e-12)), X, True),
        (make_pipeline(SelectKBest(f_regression, k=3), LinearRegression()), X, True),
        (OrthogonalMatchingPursuit(n_nonzero_coefs=3), X, True),
    ],
)
def test_intervals_shares_and_index_equal_plain_refits(learner, features, is_sparse):
    result = influence(learner, features, Y, draws=0, resamples=RESAMPLES)
    full = slopes(clone(learner).fit(features, Y))
    refits = np.array([slopes(clone(learner).fit(features.iloc[at], Y[at])) for at in DRAWN])
    terms = result.terms[1:]
    expected = np.quantile(refits, [0.025, 0.975], axis=0).T
    assert terms[["low", "high"]].to_numpy() == pytest.approx(expected, abs=1e-6)
    assert list(terms["selected"]) == list((refits != 0).mean(axis=0))
    same_sign = np.where(full == 0, np.nan, (refits * full > 0).mean(axis=0))
    np.testing.assert_array_equal(terms["same_sign"], same_sign)
    indices = [nogueira(refits != 0)] if is_sparse else []
    assert list(result.selection["stability"]) == pytest.approx(indices)


def test_the_index_of_three_overlapping_selections():
    selections = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1]], dtype=bool)
    assert selection_stability(selections).value == pytest.approx(-0.5)


def test_the_interval_of_the_index_covers_its_true_value():
    rng = np.random.default_rng(0)

    def draw(count):  # the features are selected together, so their number varies
        return rng.random((count, 12)) < np.linspace(0, 1, 12) ** rng.uniform(0.5, 4, (count, 1))

    truth = nogueira(draw(400_000))
    found = np.array([selection_stability(draw(100)) for _ in range(1000)])
    assert 0.93 < np.mean((found[:, 1] <= truth) & (truth <= found[:, 2])) < 0.97


def test_a_model_that_selects_nothing_has_no_index():
    result = influence(Lasso(100), X, Y, draws=0, resamples=5)
    assert result.selection["stability"].isna().all()
    assert any("selection is undefined" in note for note in result.notes)


RARE = X[["x0"]].assign(kind=np.where(np.arange(N) < 2, "rare", "usual"))


def behind_encoder(model):
    encoder = OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(
        make_column_transformer((encoder, ["kind"]), remainder="passthrough"), model
    )


@pytest.mark.sweep
@pytest.mark.parametrize("learner", ["ols", LinearRegression(), behind_encoder(LinearRegression())])
def test_a_resample_without_a_rare_category_says_nothing_of_its_term(learner):
    numbers = RARE.assign(kind=1.0 * (RARE["kind"] == "rare"))
    y = Y + 20 * numbers["kind"].to_numpy()
    features = RARE if hasattr(learner, "steps") else numbers
    result = influence(learner, features, y, draws=0, resamples=RESAMPLES)
    with_rare = [at for at in DRAWN if (at < 2).any()]
    assert len(with_rare) < RESAMPLES
    refits = [LinearRegression().fit(numbers.iloc[at], y[at]).coef_[1] for at in with_rare]
    term = result.terms.iloc[-1]
    assert [term["low"], term["high"]] == pytest.approx(np.quantile(refits, [0.025, 0.975]))
    assert (term["selected"], term["same_sign"]) == (1, 1)
    assert result.selection.empty


def test_a_constant_column_does_not_make_a_model_sparse():
    learner = make_pipeline(StandardScaler(), StandardScaler(), Ridge())
    result = influence(learner, X.assign(blank=0.0), Y, draws=0, resamples=5)
    assert result.terms["selected"].iloc[-1] == 0
    assert result.selection.empty


def test_a_term_that_most_resamples_do_not_determine_is_blank():
    features = X[["x0"]].join(
        pd.get_dummies(np.minimum(np.arange(N), 1), dtype=float).add_prefix("d")
    )
    features["d1"] = 1.0 * (np.arange(N) <= 1)  # the term of d0 then needs both of the first rows
    result = influence("ols", features, Y, draws=0, resamples=200)
    assert list(result.terms["low"].isna()) == [False, False, True, False]


def test_each_class_has_its_own_intervals():
    labels = np.digitize(Y, np.quantile(Y, [1 / 3, 2 / 3]))
    learner = LogisticRegression(tol=1e-10, solver="newton-cg")
    result = influence(learner, X, labels, draws=0, resamples=10)
    refits = [clone(learner).fit(X.iloc[at], labels[at]).coef_ for at in DRAWN[:10]]
    low = result.terms.query("term != '(intercept)'")["low"]
    assert list(low) == pytest.approx(np.quantile(refits, 0.025, axis=0).ravel(), abs=1e-5)


def test_the_figure_and_the_page_show_the_shares(tmp_path):
    result = influence(Lasso(0.2), X, Y, draws=0, out=tmp_path / "out", figures=["selection"])
    stored = stabexp.load(tmp_path / "out")
    ax = stabexp.plot(stored, "selection", ax=Figure().add_subplot())
    bars = {
        label.get_text(): bar.get_width()
        for label, bar in zip(ax.get_yticklabels(), ax.patches, strict=True)
    }
    assert bars == dict(result.terms[["term", "selected"]].to_numpy()[1:])
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert f"stability of the selection is {result.selection['stability'][0]:.2f}" in page

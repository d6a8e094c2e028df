"""What a reader sees first, in which units, and without rounding noise."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

import stabexp
from stabexp import Claim, RERMRegressor, Table, measure
from stabexp.report import display

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(90, 3)), columns=["a", "b", "idle"])
EXACT = 3.7 * X["a"] - 1.3 * X["b"]
Y = 5000 + 1000 * (EXACT + RNG.normal(size=90))
FEW = {"trials": 6, "pilot": 3}
TINY_NUMBER = re.compile(r"e-[123]\d|10⁻[¹²³][⁰¹²³⁴-⁹]")
BOLD = Claim("bold", "distance", lambda c: 1e-6 / c.n)


def page_of(result, folder):
    stabexp.save(result, folder, figures=[], overwrite=True)
    return html.unescape((folder / "report.html").read_text(encoding="utf-8"))


def unfolded(page):
    return page[page.index("<main>") : page.index("<h2>More</h2>")]


@pytest.mark.sweep
@pytest.mark.parametrize("options", [{"holdout": 0.3}, {"sizes": [30]}])
def test_a_comparison_of_models_leaves_the_theory_out(options, tmp_path):
    learners = {"ridge": RERMRegressor(), "tree": DecisionTreeRegressor(max_depth=2)}
    study = measure(learners, Table(X, Y).standardized(), claims=[BOLD], **options, **FEW)
    assert study.checks.query("verdict != 'not_applicable'")["statement"].nunique() > 5
    for text in (str(study), unfolded(page_of(study, tmp_path))):
        assert not re.search("lemma1|thm|cor1|Lemma|Theorem|Corollary", text)
        assert text.index("“bold”") < text.index("lowest held-out risk")
    assert "Corollary 1" in page_of(study, tmp_path)


def test_a_comparison_still_reports_a_violated_corrected_bound():
    study = measure(RERMRegressor(), Table(X, Y).standardized(), holdout=0.3, **FEW)
    assert "corrected bound" not in str(study)
    study.checks.loc[study.checks.eval("statement == 'cor1'"), "verdict"] = "violated"
    assert "A corrected bound is violated" in str(study)


def test_the_users_claim_comes_before_the_papers(tmp_path):
    study = measure(RERMRegressor(), sizes=[30], claims=[BOLD], **FEW)
    first_line, *_ = str(study).splitlines()
    assert first_line == "A stated claim is violated in 1 of 1 check: Claim “bold”."
    assert str(study).index("  bold") < str(study).index("  prop3")
    verdicts = page_of(study, tmp_path).partition("<h2>Verdicts")[2]
    assert verdicts.index("“bold”") < verdicts.index("Proposition 3")


def test_a_claim_that_cannot_be_judged_does_not_pass_for_one_that_holds():
    unknown = Claim("needs α", "distance", lambda c: c.alpha)
    loose = Claim("loose", "distance", lambda c: 1e6)
    text = str(measure(DecisionTreeRegressor(), sizes=[30], claims=[loose, unknown], **FEW))
    assert text.splitlines()[1] == "Not judged, since an assumption fails: Claim “needs α”."


def test_each_unmet_assumption_takes_one_line(tmp_path):
    study = measure({"ours": RERMRegressor(), "theirs": Ridge()}, sizes=[30, 60], **FEW)
    reasons = study.checks.query("verdict == 'not_applicable'")["reason"].value_counts()
    assert len(reasons) == 2
    assert reasons.max() > 30
    page = page_of(study, tmp_path).partition('id="notes"')[0]
    for text in (str(study), page):
        assert [text.count(reason) for reason in reasons.index] == [1, 1]
        assert "Not applicable to theirs: " in text
    assert "not_applicable" not in str(study)


@pytest.mark.sweep
@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_a_scaled_target_reads_as_the_plain_one_does(loss):
    """Least squares predicts the same whatever the scale, also of data that changes with n."""
    quantities = ["prediction_change", "squared_distance"]
    options = {"norm": "predictions", "loss": loss, "sizes": [20, 40], "quantities": quantities}
    plain = measure(LinearRegression(), lambda n: Table(X, n * Y), **options, **FEW)
    scaled = measure(LinearRegression(), lambda n: Table(X, n * Y).standardized(), **options, **FEW)
    assert scaled.summary["mean"].max() < 1
    shown = display.of_study(display.of_study(scaled))
    for table, column in [("summary", "mean"), ("summary", "max"), ("samples", "held_out_risk")]:
        assert list(getattr(shown, table)[column]) == pytest.approx(
            list(getattr(plain, table)[column]), rel=1e-6
        )
    mean = plain.summary.query("quantity == 'distance' and n == 40")["mean"].item()
    assert f"by {mean:,.0f} (in the target’s own units) on average" in str(scaled)
    assert "scaled target" in stabexp.plot(scaled, "distance", ax=Figure().gca()).get_ylabel()


def test_a_loss_that_cannot_be_converted_says_that_it_is_scaled():
    study = measure("ols", Table(X, Y).standardized(), loss="huber", sizes=[30], **FEW)
    assert "huber, of the scaled target" in str(study)


def test_rounding_noise_is_shown_as_0_and_stored_as_it_is(tmp_path):
    result = stabexp.influence("ols", X, EXACT, perturbation="remove", resamples=5, flip="idle")
    study = measure("ols", Table(X, EXACT), sizes=[30], holdout=0.3, **FEW)
    for found in (result, study):
        assert not TINY_NUMBER.search(str(found).partition("Caution")[0])
        assert not TINY_NUMBER.search(unfolded(page_of(found, tmp_path / found._kind)))
    assert 0 < stabexp.load(tmp_path / "influence").rows["distance"].max() < 1e-13
    assert 0 < stabexp.load(tmp_path / "study").summary["max"].max() < 1e-13
    drawn = stabexp.plot(study, "risk", ax=Figure().gca()).lines
    assert {value for line in drawn for value in line.get_ydata()} == {0}
    assert "The largest of 90 distances is 0 " in str(stabexp.remove_one("ols", X, EXACT))


@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e-4, 1e9)])
def test_a_small_but_real_number_is_never_shown_as_0(scale, offset):
    y = offset + scale * Y
    result = stabexp.influence("ols", X, y, perturbation="remove", resamples=5)
    shown = display.of_influence(result)
    assert shown.rows["distance"].median() == result.rows["distance"].median() > 0
    pd.testing.assert_frame_equal(shown.terms, result.terms)
    study = measure("ols", Table(X, y), sizes=[30], norm="predictions", **FEW)
    pd.testing.assert_frame_equal(display.of_study(study).summary, study.summary)


def test_every_result_shows_its_headline_then_its_cautions_then_a_table():
    tree = DecisionTreeRegressor(max_features=1)
    clusters = np.arange(90) % 4
    results = [
        measure(Ridge(fit_intercept=False), sizes=[20, 40], **FEW),
        stabexp.influence("ols", X, Y, cluster=clusters, resamples=0, draws=1),
        stabexp.flip_sign("ols", X, Y, "idle", goal="significance", cluster=clusters),
        stabexp.remove_one(tree, X, Y, [0, 1, 2], points=X + 1),
    ]
    for result in results:
        shown = html.unescape(result._repr_html_())
        headline = str(result).splitlines()[0]
        assert shown.index(headline) < shown.index(result.cautions[0]) < shown.index("<table")


def test_failed_changes_lead_the_text_of_distances():
    found = stabexp.Distances(np.array([0.1, np.nan, 0.3]), np.full(3, np.nan), "l2")
    first, second, *_ = str(found).splitlines()
    assert first.startswith("The distance is unknown for 1 of the 3 changes")
    assert second == "The largest of 2 distances is 0.3 in the ℓ2 norm, and the median is 0.2."


def test_a_large_table_of_coefficients_is_announced_with_its_size(tmp_path):
    wide = RNG.normal(size=(2600, 100))
    options = {"perturbation": "remove", "resamples": 0, "figures": []}
    result = stabexp.influence("ols", wide, wide[:, 0] + RNG.normal(size=2600), **options)
    stabexp.save(result, tmp_path)
    [note] = [note for note in result.notes if "coefficients.csv" in note]
    megabytes = (tmp_path / "coefficients.csv").stat().st_size / 1e6
    assert int(re.search(r"(\d+) MB", note)[1]) == pytest.approx(megabytes, abs=1)
    assert "coefficients.csv" not in " ".join(stabexp.influence("ols", X, Y, **options).notes)


class NeedsTheLargestTarget(Lasso):
    def fit(self, X, y):
        if y.max() < Y.max():
            raise ValueError("that row is missing")
        return super().fit(X, y)


def test_shares_of_the_resamples_say_that_some_failed(tmp_path):
    result = stabexp.influence(NeedsTheLargestTarget(200), X, Y, draws=0, resamples=30)
    worked = f"the {30 - result.info['failed_resamples']} resamples that worked"
    for text in (str(result), page_of(result, tmp_path)):
        assert f"in at least 90% of {worked}" in text
        assert f"intervals and shares cover only {worked}" in text
    legend = stabexp.plot(result, "selection", ax=Figure().gca()).get_legend()
    assert f"only {worked}" in [text.get_text() for text in legend.get_texts()]
    assert "that worked" not in str(stabexp.influence(Lasso(200), X, Y, draws=0, resamples=30))

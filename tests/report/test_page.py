"""What `save` writes for a reader: the figure files and `report.html`."""

import base64
import html
import re
import subprocess
import sys
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import stabexp
from stabexp.report import findings
from stabexp.report.figures import sheet
from stabexp.report.requests import requests

MARKUP = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def study():
    claims = [
        stabexp.Claim(name, "distance", lambda c: 1e-3 / c.n)
        for name in (f"../{MARKUP}", "Mine", "mine", "gap", "PROP3")
    ]
    learner = {MARKUP: stabexp.RERMRegressor()}
    return stabexp.measure(learner, sizes=[20, 80], trials=30, pilot=6, claims=claims, n_jobs=1)


def saved_page(result, folder, **options):
    stabexp.save(result, folder, **{"formats": ["png"], **options})
    return (folder / "report.html").read_text(encoding="utf-8")


def figure_files(folder):
    return sorted(path.name for path in folder.glob("figures/*"))


def test_the_answer_gives_the_numbers_of_the_tables(study):
    first, *rest = findings.of_study(study)
    distances = study.pairs.query("n == 80")["distance"]
    assert f"by {distances.mean():.3g} on average" in first
    assert f"the most in 30 trials was {distances.max():.3g}" in first
    means = study.pairs.groupby("n")["distance"].mean()
    assert f"This distance falls by {1 - (means[80] / means[20]) ** 0.5:.0%} each time" in first
    (failure,) = [text for text in rest if "“Mine”" in text]
    worst = (study.pairs["distance"] * study.pairs["n"] / 1e-3).max()
    assert "in 2 of 2 checks" in failure
    assert f"{worst:,.0f} times" in failure
    assert any(text.startswith("No corrected bound is violated") for text in rest)


def test_a_violated_corrected_bound_comes_right_after_the_users_claims(study):
    checks = study.checks.copy()
    is_uniform = checks.eval("statement == 'uniform' and version == 'corrected'")
    checks.loc[is_uniform, "verdict"] = "violated"
    answer = findings.of_study(replace(study, checks=checks))
    assert all(text.startswith("Claim “") for text in answer[1:6])
    assert answer[6].startswith("Uniform stability, corrected, is violated")
    assert not any("No corrected" in text for text in answer)


def test_the_page_is_one_offline_file_and_text_stays_text(study, tmp_path):
    failures = pd.DataFrame(
        [[MARKUP, 20, "trial", 0, -1, "it <broke>"]], columns=study.failures.columns
    )
    info = {**study.info, "notes": ["a <note>"], "cautions": ["a <caution>"]}
    page = saved_page(
        replace(study, failures=failures, info=info),
        tmp_path,
        title=MARKUP,
        description=MARKUP,
        command=MARKUP,
        figures=["lemma1", ("distance", "lam")],
        tables={"own": pd.DataFrame({MARKUP: ["a <cell>"]})},
    )
    assert "<script" not in page
    for text in ("it <broke>", "a <note>", "a <caution>", "a <cell>"):
        assert html.escape(text) in page
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(link.startswith(("data:", "#")) for link in links)
    assert not re.search(r"url\(|@import", page)
    assert all(f'id="{link[1:]}"' in page for link in links if link[0] == "#")
    embedded = [base64.b64decode(link.partition(",")[2]) for link in links if "image/png" in link]
    names = ("lemma1.png", "distance-by-lam.png")
    assert embedded == [(tmp_path / "figures" / name).read_bytes() for name in names]


@pytest.mark.thorough
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_by_default_every_figure_that_applies_gets_a_safe_file_of_its_own(study, tmp_path):
    page = saved_page(study, tmp_path)
    stems = {name.removesuffix(".png") for name in figure_files(tmp_path)}
    assert {"prop3", "thm3", "efron_stein", "gap", "risk", "tail", "cloud", "ratios"} < stems
    assert {"script-alert-1-script", "mine", "mine-2", "claim-gap", "claim-prop3"} < stems
    assert not {"prop4", "bracket"} & stems
    assert "is not drawn" not in page


def test_a_listed_figure_without_data_costs_one_line(study, tmp_path):
    page = saved_page(study, tmp_path, figures=["bracket", ("prop3", "T"), "risk"])
    assert figure_files(tmp_path) == ["risk.png"]
    assert "“bracket” is not drawn: it needs measure(search=...)" in page
    assert "“prop3” is not drawn: Unknown x" in page


def test_a_failure_to_draw_does_not_lose_the_result(study, tmp_path, monkeypatch):
    monkeypatch.setattr(sheet, "compose", lambda drawing: 1 / 0)
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        page = saved_page(study, tmp_path, figures=["risk"])
    assert "drawing failed" in page
    assert len(stabexp.load(tmp_path).pairs) == 60


@pytest.mark.slow
def test_equal_results_give_equal_files_whatever_the_users_settings(study, tmp_path, monkeypatch):
    def write(name, time):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", time)
        saved_page(study, tmp_path / name, figures=["prop3"], formats=["png", "pdf"])
        paths = ("report.html", "figures/prop3.png", "figures/prop3.pdf")
        return [(tmp_path / name / path).read_bytes() for path in paths]

    def settings():
        return dict.copy(matplotlib.rcParams)  # reading the backend would choose one

    plain = write("plain", "0")
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True, "savefig.bbox": "tight"}):
        before = settings()
        assert write("styled", "1000000000") == plain
        assert settings() == before


def test_a_combined_study_shows_each_part(study, tmp_path):
    page = saved_page(stabexp.combine({"first": study, "second": study}), tmp_path, figures=[])
    assert page.count(study.info["data"]["fingerprint"]) == 2
    assert not (tmp_path / "figures").exists()


def test_the_page_of_an_influence_names_the_top_row(tmp_path):
    X = np.arange(12.0)[:, None]
    y = X[:, 0].copy()
    y[11] += 9
    result = stabexp.influence(LinearRegression(), X, y, n_jobs=1, resamples=5)
    page = saved_page(result, tmp_path)
    top_row = result.rows.loc[result.rows["distance"].idxmax(), "row"]
    assert f"Replacing row {top_row} moves" in page
    assert figure_files(tmp_path) == [
        f"{name}.png"
        for name in ("coefficients", "mape", "prediction_instability", "predictions", "ranking")
    ]


@pytest.mark.parametrize("figures", [["lema1"], "theirs", [("tail", "lam")], [("prop3",)], [3], 3])
def test_figure_names_are_checked_before_any_work(figures):
    requests(["lemma1", ("mine", "lam"), "claim:gap", "ranking"], ["mine", "claim:gap"])
    with pytest.raises(stabexp.InputError):
        requests(figures, ["mine"])


@pytest.mark.thorough
def test_checking_names_does_not_import_matplotlib():
    code = (
        "import sys; from stabexp.report.requests import requests; "
        "requests(['prop3'], []); sys.exit('matplotlib' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

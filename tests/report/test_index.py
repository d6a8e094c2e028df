"""The page across several results."""

import base64
from dataclasses import replace

import pytest

import stabexp
from stabexp.report.index import write_index


@pytest.fixture(scope="module")
def study():
    return stabexp.measure(stabexp.RERMRegressor(), sizes=[20], trials=5, pilot=4, n_jobs=1)


def table_row(page, statement):
    (row,) = [row for row in page.split("<tr>") if f">{statement}</td>" in row]
    return row


@pytest.mark.thorough
def test_each_whole_result_is_listed_with_its_headline(study, tmp_path):
    figures = ["bracket", "risk", "distance"]  # the first has no data
    stabexp.save(study, tmp_path / "a #1", title="<One>", figures=figures, formats=["png"])
    stabexp.save(study, tmp_path / "damaged", title="Damaged", figures=[])
    (tmp_path / "damaged" / "pairs.csv").unlink()
    (tmp_path / "empty").mkdir()
    page = write_index(tmp_path).read_text(encoding="utf-8")
    assert '<a href="a%20%231/report.html">&lt;One&gt;</a>' in page
    assert "Damaged" not in page
    assert page.count("<img") == 1
    assert base64.b64encode((tmp_path / "a #1/figures/risk.png").read_bytes()).decode() in page
    check = study.checks.query("statement == 'prop3' and version == 'corrected'").iloc[0]
    assert f'<td class="number">{check["ratio"]:.3g}</td>' in page


@pytest.mark.thorough
def test_a_tour_sets_the_order_and_the_table_follows_the_results(study, tmp_path):
    checks = study.checks.copy()
    is_lemma1 = checks.eval("statement == 'lemma1' and version == 'corrected'")
    checks.loc[is_lemma1, "verdict"] = "violated"
    for name, result in {"a": study, "b": replace(study, checks=checks), "c": study}.items():
        stabexp.save(
            result, tmp_path / name, title=f"Title {name}", figures=["prop3"], formats=["png"]
        )
    stop = '[[stop]]\ntitle = "<{0}>"\ntext = "Text."\nresult = "{0}"\nfigure = "prop3"\n'
    stop += 'statements = ["{1}"]\n'
    stops = stop.format("b", "lemma1") + stop.format("gone", "thm1") + stop.format("a", "cor1")
    (tmp_path / "tour.toml").write_text(stops)
    page = write_index(tmp_path).read_text(encoding="utf-8")
    places = [page.index(text) for text in ('id="statements"', "&lt;b&gt;", "&lt;a&gt;", "Title c")]
    assert places == sorted(places)
    assert "gone" not in page
    assert ">1 violated<" in table_row(page, "Lemma 1")
    assert 'href="#stop-1"' in table_row(page, "Lemma 1")
    assert 'href="a/report.html#figure-prop3"' in table_row(page, "Proposition 3")
    assert "Text. A corrected bound is violated in 1 of 1 check: Lemma 1." in page
    (tmp_path / "tour.toml").write_text('[[stop]]\ntitle = "only"')
    with pytest.raises(stabexp.InputError, match=r"tour\.toml cannot be used"):
        write_index(tmp_path)


@pytest.mark.thorough
def test_the_index_replaces_its_own_page_and_no_other(study, tmp_path):
    stabexp.save(study, tmp_path / "one", figures=[])
    write_index(tmp_path)
    stabexp.save(study, tmp_path / "two", figures=[])
    assert "two/report.html" in write_index(tmp_path).read_text(encoding="utf-8")
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(stabexp.InputError, match="not written by stabexp"):
        write_index(tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


def test_the_index_needs_a_result(tmp_path):
    with pytest.raises(stabexp.InputError, match="holds a whole result"):
        write_index(tmp_path)
    with pytest.raises(stabexp.InputError, match="not a folder"):
        write_index(tmp_path / "missing")
    assert not list(tmp_path.iterdir())

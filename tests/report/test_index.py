"""The page across several results."""

import base64

import pytest

import stabexp
from stabexp.report.index import write_index


@pytest.fixture(scope="module")
def study():
    return stabexp.measure(stabexp.RERMRegressor(), sizes=[20], trials=5, pilot=4, n_jobs=1)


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
    consistent = study.checks.query("version == 'corrected' and verdict == 'consistent'")
    assert f">{len(consistent)} consistent<" in page


def test_it_replaces_its_own_page_and_no_other(study, tmp_path):
    stabexp.save(study, tmp_path / "one", figures=[])
    write_index(tmp_path)
    stabexp.save(study, tmp_path / "two", figures=[])
    assert "two/report.html" in write_index(tmp_path).read_text(encoding="utf-8")
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(stabexp.InputError, match="not written by stabexp"):
        write_index(tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


def test_it_needs_a_result(tmp_path):
    with pytest.raises(stabexp.InputError, match="holds a whole result"):
        write_index(tmp_path)
    with pytest.raises(stabexp.InputError, match="not a folder"):
        write_index(tmp_path / "missing")
    assert not list(tmp_path.iterdir())

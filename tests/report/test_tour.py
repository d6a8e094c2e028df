"""Mistakes in `tour.toml` are named, and a tour of results that have yet to run still works."""

import pytest

import stabexp
from stabexp.cli import main

STOP = '[[stop]]\ntitle = "First"\ntext = "Text."\nresult = "ridge"\nfigure = "distance"\n'


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    claim = stabexp.Claim("mine", "distance", lambda c: 1.0)
    study = stabexp.measure(stabexp.RERMRegressor(), sizes=[20], trials=5, pilot=4, claims=[claim])
    stabexp.save(study, folder / "ridge", figures=["distance"], formats=["png"])
    return folder


@pytest.fixture
def index(results, capsys):
    """Runs the command with this tour, and gives its status, its standard error and its page."""

    def index(tour):
        page = results / "index.html"
        page.unlink(missing_ok=True)
        (results / "tour.toml").write_text(tour)
        status = main(["index", str(results)])
        content = page.read_text(encoding="utf-8") if page.exists() else ""
        return status, capsys.readouterr().err, content

    return index


@pytest.mark.thorough
def test_a_correct_tour_is_quiet(index):
    status, messages, page = index(STOP + 'statements = ["prop3", "mine"]')
    assert (status, messages) == (0, "")
    assert "<h2>First</h2>" in page


def test_a_tour_may_have_only_a_title(index):
    status, messages, page = index('title = "Mine alone"')
    assert (status, messages) == (0, "")
    assert "Mine alone" in page
    assert "ridge/report.html" in page


@pytest.mark.parametrize(
    ("tour", "message"),
    [
        (STOP.replace("ridge", "rigde"), "'rigde', which holds no whole result"),
        (STOP.replace("ridge", "rigde"), "Did you mean 'ridge'?"),
        (STOP + STOP.replace("ridge", "ridge-2"), "Run it, or correct the name"),
        (STOP + 'more = ["lasso"]', "'lasso'"),
    ],
)
def test_a_missing_result_is_named_and_the_index_is_written(index, tour, message):
    status, messages, page = index(tour)
    assert status == 0
    assert message in messages
    assert "ridge/report.html" in page


@pytest.mark.parametrize(
    ("tour", "message"),
    [
        (STOP.replace("distance", "distnace"), "Did you mean 'distance'?"),
        (STOP + 'statements = ["prop33"]', "Did you mean 'prop3'?"),
        (STOP.replace("[[stop]]", "[[stops]]"), "Did you mean 'stop'?"),
        ('titel = "Mine"', "Did you mean 'title'?"),
        (STOP.replace("[[stop]]", "[stop]"), "Give each [[stop]] a title"),
    ],
)
def test_a_name_that_cannot_be_right_is_refused(index, tour, message):
    status, messages, _ = index(tour)
    assert status == 2
    assert "tour.toml" in messages
    assert message in messages

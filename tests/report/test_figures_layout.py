"""Saved figures keep their text apart, whole and literal."""

import itertools

import pytest
from matplotlib.font_manager import findfont, get_font
from matplotlib.text import Text
from sklearn.dummy import DummyRegressor

import stabexp
from stabexp.report import words
from stabexp.report.figures import sheet
from stabexp.report.figures.style import GOLD
from stabexp.report.plotting import choose
from stabexp.report.requests import request

TINY = {"trials": 6, "pilot": 4, "n_jobs": 1}
NAMES = [r"_hidden $\notacommand$", "a long name " * 30, *(f"ridge {k}" for k in range(8))]


@pytest.fixture(scope="module")
def ten_learners():
    learners = {name: stabexp.RERMRegressor(lam=2.0**-k) for k, name in enumerate(NAMES)}
    return stabexp.measure(learners, sizes=[20, 40], **TINY)


def is_inside(box, figure):
    return all(figure.bbox.contains(*corner) for corner in box.corners())


def composed(result, name, x="n"):
    """The figure, after checking that nothing is clipped and that no two parts overlap."""
    with sheet.default_style():
        figure = sheet.compose(choose(result, request((name, x))))
        figure.canvas.draw()
        boxes = [ax.get_tightbbox() for ax in figure.axes]
        boxes += [part.get_window_extent() for part in figure.texts + figure.legends]
        for ax in figure.axes:  # a tight box ignores how long titles and labels are
            for label in (ax.title, ax.xaxis.label, ax.yaxis.label):
                assert is_inside(label.get_window_extent(), figure)
    assert all(is_inside(box, figure) for box in boxes)
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    return figure


@pytest.mark.thorough
def test_ten_learners_get_ten_panels_and_one_legend(ten_learners):
    figure = composed(ten_learners, "lemma1")
    assert [ax.get_title() for ax in figure.axes][2:] == NAMES[2:]
    assert len(figure.legends) == 1
    assert len(sheet.png(figure)) < 120_000


def test_ten_learners_share_a_quantity_in_ten_colours(ten_learners):
    figure = composed(ten_learners, "distance")
    assert len({line.get_color() for line in figure.axes[0].lines} - {GOLD}) == 10
    first = figure.legends[0].get_texts()[0].get_text()
    assert r"_hidden \$\notacommand\$" in first


def test_long_names_fit_beside_a_chart(ten_learners):
    assert len(composed(ten_learners, "ratios").axes[0].get_yticklabels()) == 10


@pytest.mark.parametrize("name", ["distance", "deviation", "cloud"])
def test_zeros_at_a_single_size_are_in_view(name):
    study = stabexp.measure(DummyRegressor(strategy="constant", constant=0.0), sizes=[20], **TINY)
    figure = composed(study, name)
    ax = figure.axes[0]
    assert ax.get_ylim()[0] < 0 < ax.get_ylim()[1]
    single_points = [line for line in ax.lines if len(line.get_xdata()) == 1]
    assert all(point.get_marker() not in ("", "None") for point in single_points)
    assert not any("nan" in text.get_text() for text in figure.findobj(Text))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0, "0"),
        (0.012345, "0.0123"),
        (999.7, "1,000"),
        (-1600, "−1,600"),
        (1e-4, "10⁻⁴"),
        (9.999e-6, "10⁻⁵"),
        (-2.5e7, "−2.5×10⁷"),
        (float("inf"), "∞"),
        (float("nan"), "–"),
    ],
)
def test_numbers(value, text):
    assert words.number(value) == text


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["Zürich, λ = 10⁻⁵", "Москва"])
def test_a_pdf_embeds_truetype_fonts_that_have_every_character(name):
    study = stabexp.measure({name: stabexp.RERMRegressor()}, sizes=[20], **TINY)
    with sheet.default_style():
        figure = sheet.compose(choose(study, request("prop3")))
        content = sheet.pdf(figure)
    assert b"/FontFile2" in content
    assert b"/Type3" not in content
    title = figure.axes[0].title
    characters = get_font(findfont(title.get_fontproperties())).get_charmap()
    assert title.get_text() == name
    assert all(ord(character) in characters for character in name)
    assert (len(characters) < 300) == name.startswith("Z")  # the small copy, where it will do

"""Figures on a user's axes, as small as one column of a paper, and in a serif font."""

import io
from pathlib import Path

import matplotlib
import pytest
from matplotlib.figure import Figure

import stabexp

pytestmark = pytest.mark.filterwarnings("error:Glyph", "error:.*layout not applied")
STORED = Path(__file__).parents[1] / "release" / "format-1"


@pytest.fixture(scope="module")
def study():
    return stabexp.measure(stabexp.RERMClassifier(lam=0.01), sizes=[50, 200], trials=10, pilot=5)


def check(result, name, layout, font="serif", size=(3.3, 2.4)):
    with matplotlib.rc_context({"font.family": font, "text.usetex": layout == "usetex"}):
        figure = Figure(size, layout="constrained" if layout == "constrained" else None)
        ax = stabexp.plot(result, name, ax=figure.add_subplot())
        if layout == "tight":
            figure.tight_layout()
        figure.savefig(io.BytesIO(), format="png")
        legend = ax.get_legend().get_window_extent()
        labels = [label.get_window_extent() for label in (ax.xaxis.label, ax.yaxis.label)]
    for box in (legend, *labels):
        assert all(figure.bbox.padded(1).contains(*corner) for corner in box.corners())
    assert not any(legend.overlaps(box) for box in labels)
    for line in ax.lines:
        path = line.get_transform().transform_path(line.get_path())
        assert not (path.intersects_bbox(legend, filled=False) and legend.overlaps(ax.bbox))
    assert ax.bbox.width * ax.bbox.height > 0.25 * figure.bbox.width * figure.bbox.height
    return ax


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "layout", "font"),
    [
        ("prop3", None, "serif"),
        ("lemma1", "tight", "serif"),
        ("cor1", "constrained", "STIXGeneral"),
        ("distance", "usetex", "serif"),
    ],
)
def test_the_legend_covers_nothing_and_no_glyph_is_missing(study, name, layout, font):
    assert "ℓ2" in check(study, name, layout, font).get_ylabel()


def test_large_axes_keep_their_title_and_take_the_legend_in_a_free_corner():
    ax = check(stabexp.load(STORED / "influence"), "ranking", "constrained", size=(7, 5))
    assert ax.get_title()
    assert ax.bbox.overlaps(ax.get_legend().get_window_extent())


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["uniform", "thm1", "thm2", "thm3", "risk", "risk_bounds", "tail", "cor1_terms", "gap"]
)
def test_other_figures_fit_too(study, name):
    check(study, name, "constrained")

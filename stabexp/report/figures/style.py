"""The colours, markers and line styles that all figures share."""

from typing import Any, TypeAlias

from matplotlib import colormaps
from matplotlib.colors import to_hex

from stabexp._types import Array

# Keyword arguments for a Matplotlib artist, such as those of `Axes.plot`.
Style: TypeAlias = dict[str, Any]

# Okabe and Ito's colours, then three of Tol's. No meaning rests on colour alone.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
PURPLE = "#CC79A7"
ORANGE = "#E69F00"
SKY = "#56B4E9"
INK = "#1A1A1A"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, INK, "#882255", "#999933", "#332288")

GREY = "#777777"
RED = "#C00020"
GOLD = "#D4B400"

# Matplotlib's codes for the markers that tell several series apart.
MARKERS = "osD^vP<X>*h"

# A bound and the measurement that it limits share the marker of the bound's kind.
KIND_MARKERS = {"sure": "^", "mean": "o", "probability": "s"}

VERSION_STYLES: dict[str, Style] = {
    "printed": {"color": VERMILION, "linestyle": "--", "zorder": 2.6},
    "corrected": {"color": BLUE, "linestyle": "-", "zorder": 2.4},
    "sharp": {"color": SKY, "linestyle": (0, (7, 1.5, 1, 1.5, 1, 1.5)), "zorder": 2.45},
    "local": {"color": "#332288", "linestyle": "-", "zorder": 2.55},
    "user": {"color": PURPLE, "linestyle": "-.", "zorder": 2.5},
    "plug_in": {"color": GREY, "linestyle": ":", "zorder": 2.5},
}

LEGEND_STYLE: Style = {
    "frameon": False,
    "fontsize": 8.5,
    "handlelength": 2.8,
    "columnspacing": 1.4,
    "labelspacing": 0.55,
}

# A confidence interval around one point of a scatter plot.
ERROR_BAR: Style = {"alpha": 0.35, "linewidth": 2.5}


def series_colour(index: int, count: int) -> str:
    """The colour of one of `count` series. No two of them share a colour."""
    if count <= len(PALETTE):
        return PALETTE[index]
    return to_hex(colormaps["viridis"](0.92 * index / count))


def series_marker(index: int) -> str:
    return MARKERS[index % len(MARKERS)]


def bound_style(version: str, marker: str = "") -> Style:
    """Bounds have open markers, and measurements have filled ones."""
    return VERSION_STYLES[version] | {
        "marker": marker,
        "markerfacecolor": "white",
        "markersize": 5.5,
        "linewidth": 1.7,
    }


def measured_style(marker: str) -> Style:
    return {"color": INK, "marker": marker, "markersize": 4, "linewidth": 0.9, "zorder": 3}


def forecast_style(x: Array) -> Style:
    """A wide, pale stroke under the measured line, or a pale disc if `x` is a single point."""
    style = {"color": GOLD, "linewidth": 6, "alpha": 0.45, "zorder": 1.9, "solid_capstyle": "round"}
    if len(x) == 1:
        style |= {"marker": "o", "markersize": 13, "markeredgewidth": 0}
    return style

"""Turns a `Drawing` into a picture on a sheet, which is saved as PNG or PDF.

A sheet is a Matplotlib figure with a title, a grid of panels and one legend. It is laid out by
measuring its few labels, since Matplotlib's layout engines would double the time that it takes.
All lengths are in inches.
"""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from stabexp.report.figures.labels import literal
from stabexp.report.figures.panel import Drawing, Panel, legend_entries
from stabexp.report.figures.pdf_fonts import use_small_fonts
from stabexp.report.figures.style import LEGEND_STYLE

DPI = 150
MAX_PANELS = 12
_CHARACTERS_PER_INCH = 10  # in a sheet's title
_RC_PARAMS = {
    "font.size": 9.5,
    "axes.titlesize": 9.5,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "axes.titley": 1.0,  # a fixed place spares measuring the axes on each draw
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}


@contextlib.contextmanager
def default_style() -> Iterator[None]:
    """Set the user's Matplotlib settings aside, so that saved figures do not depend on them."""
    with style.context(["default", _RC_PARAMS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        yield


@dataclass(frozen=True)
class _Cell:
    """One cell of a sheet's grid: the size of the axes, and the margins that their text needs."""

    axes_width: float
    axes_height: float
    left: float
    right: float
    top: float
    bottom: float
    x_label_offset: float  # from the bottom edge of the axes
    y_label_offset: float  # from their left edge

    @property
    def width(self) -> float:
        return self.left + self.axes_width + self.right

    @property
    def height(self) -> float:
        return self.top + self.axes_height + self.bottom


def compose(drawing: Drawing) -> Figure:
    """Lay a drawing out on a sheet. Call this function, `png` and `pdf` inside `default_style`."""
    figure = Figure(dpi=DPI)
    renderer = FigureCanvasAgg(figure).get_renderer()  # type: ignore[no-untyped-call]
    panels = _draw_panels(figure, drawing)
    columns = _column_count(len(panels))
    rows = math.ceil(len(panels) / columns)
    cell = _measure_cell(panels, renderer, has_titles=drawing.panel_per_curve)
    sheet_width = columns * cell.width

    title = _add_title(figure, drawing, sheet_width)
    title_height = _height(title, renderer) + 0.14
    legend_height = _add_legend(figure, panels, renderer, sheet_width, max_columns=columns + 1)
    sheet_height = title_height + rows * cell.height + legend_height
    figure.set_size_inches(sheet_width, sheet_height)
    title.set_y(1 - 0.1 / sheet_height)

    for index, panel in enumerate(panels):
        row, column = divmod(index, columns)
        x = column * cell.width + cell.left
        y = sheet_height - title_height - (row + 1) * cell.height + cell.bottom
        relative_size = (cell.axes_width / sheet_width, cell.axes_height / sheet_height)
        panel.ax.set_position((x / sheet_width, y / sheet_height, *relative_size))
        if panel.ax.get_aspect() == "auto":  # axes with a fixed aspect may not fill their place
            panel.ax.yaxis.set_label_coords(-cell.y_label_offset / cell.axes_width, 0.5)
            panel.ax.xaxis.set_label_coords(0.5, -cell.x_label_offset / cell.axes_height)
    return figure


def _draw_panels(figure: Figure, drawing: Drawing) -> list[Panel]:
    """Draw every panel. Each covers the whole figure until `compose` moves it into place."""
    if not drawing.panel_per_curve:
        panel = Panel(figure.add_axes((0, 0, 1, 1)))
        drawing.draw(panel, drawing.curves)
        return [panel]

    curves = drawing.curves[:MAX_PANELS]
    title_width = 60 if len(curves) == 1 else 34
    panels = []
    for curve in curves:
        panel = Panel(figure.add_axes((0, 0, 1, 1)))
        drawing.draw(panel, [curve])
        panel.ax.set_title(literal(curve.label, title_width, 3))
        panels.append(panel)
    return panels


def _column_count(panel_count: int) -> int:
    if panel_count == 1:
        return 1
    return 2 if panel_count in (2, 4) else 3


def _measure_cell(panels: list[Panel], renderer: RendererBase, *, has_titles: bool) -> _Cell:
    """The one cell size that has room for the text of every panel."""
    all_axes = [panel.ax for panel in panels]
    y_ticks = [text for ax in all_axes for text in _visible_tick_labels(ax.yaxis)]
    x_ticks = _visible_tick_labels(all_axes[0].xaxis)
    y_tick_width = max(_width(text, renderer) for text in y_ticks)
    x_tick_height = max(_height(text, renderer) for text in x_ticks)
    y_label_width = max(_width(ax.yaxis.label, renderer) for ax in all_axes)

    x_label_offset = x_tick_height + 0.16
    left = y_tick_width + 0.3 + y_label_width
    right = 0.25
    top = 0.12
    if has_titles:
        top += max(_height(ax.title, renderer) for ax in all_axes)

    if len(panels) == 1:
        axes_width = max(6.4 - left - right, 4.4)
        axes_height = panels[0].height_in_inches(default=3.1)
    else:
        axes_width = 2.7
        axes_height = panels[0].height_in_inches(default=2.2)
    return _Cell(
        axes_width=axes_width,
        axes_height=axes_height,
        left=left,
        right=right,
        top=top,
        bottom=x_label_offset + 0.28,
        x_label_offset=x_label_offset,
        y_label_offset=y_tick_width + 0.17,
    )


def _visible_tick_labels(axis: Axis) -> list[Text]:
    """The tick labels within the limits. If there are none, the axis label stands in for them."""
    low, high = sorted(axis.get_view_interval())
    ticks = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=True)
    visible = [text for position, text in ticks if low <= position <= high]
    return visible if visible else [axis.label]


def _width(artist: Artist, renderer: RendererBase) -> float:
    return artist.get_window_extent(renderer).width / DPI


def _height(artist: Artist, renderer: RendererBase) -> float:
    return artist.get_window_extent(renderer).height / DPI


def _add_title(figure: Figure, drawing: Drawing, sheet_width: float) -> Text:
    title = drawing.title
    if drawing.panel_per_curve and len(drawing.curves) > MAX_PANELS:
        title += f" (the first {MAX_PANELS} of {len(drawing.curves)} learners)"
    wrapped = literal(title, int(sheet_width * _CHARACTERS_PER_INCH), 2)
    return figure.text(0.5, 1, wrapped, ha="center", va="top", fontsize=10.5, fontweight="bold")


def _add_legend(
    figure: Figure,
    panels: list[Panel],
    renderer: RendererBase,
    sheet_width: float,
    max_columns: int,
) -> float:
    """Add a legend at the bottom, in as many columns as fit, and return the height it needs."""
    entries = legend_entries(panels)
    if not entries:
        return 0.0
    padding = 0.08
    columns = min(max_columns, len(entries))
    while True:
        legend = figure.legend(
            list(entries.values()),
            list(entries),
            loc="lower center",
            ncols=columns,
            **LEGEND_STYLE,
        )
        box = legend.get_window_extent(renderer)
        if box.width / DPI + padding <= sheet_width or columns == 1:
            return box.height / DPI + padding
        legend.remove()
        columns -= 1


def png(figure: Figure) -> bytes:
    """Encode a sheet from `compose` with a palette, which makes the file about a third the size."""
    canvas: Any = figure.canvas  # a FigureCanvasAgg, for whose methods Matplotlib has no types
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[..., :3]

    # A palette holds averages, which would leave the background a shade off white. So the last of
    # its 256 entries is kept for pure white.
    colour_count = 255
    quantised = Image.fromarray(pixels).quantize(colour_count, Image.Quantize.FASTOCTREE)
    is_white = (pixels[..., 0] & pixels[..., 1] & pixels[..., 2]) == 255
    indices = np.where(is_white, np.uint8(colour_count), np.asarray(quantised))
    palette = quantised.getpalette()  # red, green and blue of each colour in turn
    assert palette is not None
    padded_palette = (palette + [0] * 3 * colour_count)[: 3 * colour_count]

    image = Image.fromarray(indices)
    image.putpalette([*padded_palette, 255, 255, 255])
    buffer = io.BytesIO()
    image.save(buffer, "png", dpi=(DPI, DPI))
    return buffer.getvalue()


def pdf(figure: Figure) -> bytes:
    """Encode a sheet with no date in it, so that equal figures give equal files."""
    use_small_fonts(figure)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="pdf", metadata={"CreationDate": None})
    return buffer.getvalue()

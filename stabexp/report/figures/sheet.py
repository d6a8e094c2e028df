"""Panels, a title and a legend on one sheet, and the sheet as a file.

Saved figures are laid out by measuring their few labels. Matplotlib's layout engines would
double the time that a figure takes.
"""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from stabexp.errors import InputError
from stabexp.report.figures.panel import Drawing, Panel, literal

DPI = 150
MOST_PANELS = 12
_STYLE = {
    "font.size": 9.5,
    "axes.titlesize": 9.5,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "axes.titley": 1.0,  # a fixed place spares measuring the axes on each draw
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}
_LEGEND: dict[str, Any] = {
    "frameon": False,
    "fontsize": 8.5,
    "handlelength": 2.8,
    "columnspacing": 1.4,
    "labelspacing": 0.55,
}


def _entries(panels: list[Panel]) -> dict[str, Any]:
    parts = [panel.legend for panel in panels] + [panel.keys for panel in panels]
    return {label: handle for part in parts for label, handle in part.items()}


def _row_height(rows: float) -> float:
    return max(0.23 * rows, 1.0)


def on_axes(drawing: Drawing, ax: Axes | None) -> Axes:
    """All curves on one set of axes, in the user's own Matplotlib style."""
    is_new = ax is None
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    elif not isinstance(ax, Axes):
        raise InputError(f"ax must be one Matplotlib Axes, but it is a {type(ax).__name__}.")
    panel = Panel(ax)
    drawing.draw(panel, drawing.curves)
    title = literal(drawing.title, 60, 2)
    if drawing.apart and len(drawing.curves) == 1:
        title += "\n" + literal(drawing.curves[0].label, 60, 2)
    ax.set_title(title, fontsize="medium")
    entries = _entries([panel])
    place: dict[str, Any] = {"frameon": True, "fontsize": "x-small"}
    if is_new:  # the sheet is ours, so there is room under the axes
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 5, "ncols": 2}
        lines = sum(label.count("\n") + 1 for label in entries) / 2
        height = _row_height(panel.rows) if panel.rows else 3.5
        sheet: Any = ax.figure
        sheet.set_size_inches(9 if panel.rows else 7.5, height + 1.4 + 0.2 * lines)
    if entries:
        ax.legend(list(entries.values()), list(entries), **(_LEGEND | place))
    return ax


@contextlib.contextmanager
def own_style() -> Iterator[None]:
    """Saved figures do not depend on the user's Matplotlib settings, which come back after."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        yield


def compose(drawing: Drawing) -> Figure:
    """Call it, and the functions that save its result, inside `own_style`."""
    figure = Figure(dpi=DPI)
    renderer = FigureCanvasAgg(figure).get_renderer()  # type: ignore[no-untyped-call]

    def inches(artist: Any) -> Any:
        return artist.get_window_extent(renderer).size / DPI

    groups = [[c] for c in drawing.curves[:MOST_PANELS]] if drawing.apart else [drawing.curves]
    columns = 1 if len(groups) == 1 else 2 if len(groups) in (2, 4) else 3
    panels = [Panel(figure.add_axes((0, 0, 1, 1))) for _ in groups]
    for panel, group in zip(panels, groups, strict=True):
        drawing.draw(panel, group)
        if drawing.apart:
            panel.ax.set_title(literal(group[0].label, 60 if columns == 1 else 34, 3))
    axes = [panel.ax for panel in panels]

    # All in inches: the margins around one panel, then the panel, then the sheet.
    ticks = max(inches(text)[0] for ax in axes for text in _ticks(ax.yaxis))
    under = max(inches(text)[1] for ax in axes for text in _ticks(axes[0].xaxis)) + 0.16
    left = ticks + 0.3 + max(inches(ax.yaxis.label)[0] for ax in axes)
    top = 0.12 + (max(inches(ax.title)[1] for ax in axes) if drawing.apart else 0)
    bottom, right = under + 0.28, 0.25
    width, height = (max(6.4 - left - right, 4.4), 3.1) if columns == 1 else (2.7, 2.2)
    height = _row_height(panels[0].rows) if panels[0].rows else height
    across, down = left + width + right, top + height + bottom
    total = columns * across

    title = drawing.title
    if drawing.apart and len(drawing.curves) > MOST_PANELS:
        title += f" (the first {MOST_PANELS} of {len(drawing.curves)} learners)"
    heading = figure.text(0.5, 1, literal(title, int(total * 10), 2), ha="center", va="top")
    heading.set(fontsize=10.5, fontweight="bold")
    head, foot = inches(heading)[1] + 0.14, 0.0
    if entries := _entries(panels):
        for count in range(min(columns + 1, len(entries)), 0, -1):
            legend = figure.legend(
                list(entries.values()), list(entries), loc="lower center", ncols=count, **_LEGEND
            )
            needed, foot = inches(legend) + 0.08
            if needed <= total or count == 1:
                break
            legend.remove()
    tall = head + math.ceil(len(axes) / columns) * down + foot
    figure.set_size_inches(total, tall)
    heading.set_y(1 - 0.1 / tall)
    for k, ax in enumerate(axes):
        x, y = k % columns * across + left, tall - head - (k // columns + 1) * down + bottom
        ax.set_position((x / total, y / tall, width / total, height / tall))
        if ax.get_aspect() == "auto":
            ax.yaxis.set_label_coords(-(ticks + 0.17) / width, 0.5)
            ax.xaxis.set_label_coords(0.5, -under / height)
    return figure


def _ticks(axis: Any) -> list[Any]:
    low, high = sorted(axis.get_view_interval())
    places, texts = axis.get_majorticklocs(), axis.get_majorticklabels()
    return [t for at, t in zip(places, texts, strict=True) if low <= at <= high] or [axis.label]


def png(figure: Figure) -> bytes:
    """With a palette, which makes the file about a third of the size."""
    canvas: Any = figure.canvas
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[..., :3]
    image = Image.fromarray(pixels).quantize(255, Image.Quantize.FASTOCTREE)
    # The palette holds averages, which would leave the paper a shade off white.
    indices = np.where(pixels.min(axis=2) == 255, np.uint8(255), np.asarray(image))
    result = Image.fromarray(indices)
    result.putpalette([*[*(image.getpalette() or ()), *[0] * 765][:765], 255, 255, 255])
    buffer = io.BytesIO()
    result.save(buffer, "png", dpi=(DPI, DPI))
    return buffer.getvalue()


def pdf(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="pdf", metadata={"CreationDate": None})
    return buffer.getvalue()

"""Turns a `Drawing` into a picture on a user's axes, in the user's own Matplotlib style.

The axes may be as small as one column of a paper. The legend never covers a curve: if it finds no
free corner, it goes under the axes, and the figure is laid out again to make room.
"""

from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.layout_engine import ConstrainedLayoutEngine, TightLayoutEngine
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.transforms import Bbox, offset_copy

from stabexp.errors import InputError
from stabexp.report.figures.labels import literal
from stabexp.report.figures.panel import Drawing, Panel, legend_entries
from stabexp.report.figures.style import LEGEND_STYLE, Style

# Matplotlib ships this font, and it has every symbol that we use. It fills the gaps of any other.
_FALLBACK_FONT = "DejaVu Sans"

# In a place that is narrower or lower than this, the type is small and there is no title.
_SMALL_WIDTH = 4.5  # inches
_SMALL_HEIGHT = 3.0
_SMALL_LABELS = 8.0  # font sizes, in points
_SMALL_TICKS = 7.0
_SMALL_NOTES = 6.0
_SMALLEST = 5.0
_SMALL_MARKS = 0.65  # the factor for markers and line widths
_CLEARANCE_POINTS = 6  # between the legend and a curve, whose markers reach beyond its points
_MARGIN_POINTS = 14  # what a layout may keep free beside the legend
# The columns and the share of its font size that a legend tries, until it fits.
_LEGEND_SHAPES = [(3, 1.0), (2, 1.0), (2, 0.9), (2, 0.8), (1, 1.0), (1, 0.8)]

_IN_A_CORNER: Style = LEGEND_STYLE | {"frameon": True, "fontsize": "x-small"}
_COMPACT: Style = {
    "fontsize": _SMALL_NOTES,
    "handlelength": 2.2,
    "handletextpad": 0.5,
    "columnspacing": 0.9,
    "labelspacing": 0.3,
    "borderpad": 0.2,
}


def draw(drawing: Drawing, ax: Axes | None) -> Axes:
    """Draw all curves on `ax`, or on a new pyplot figure."""
    is_ours = ax is None
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    elif not isinstance(ax, Axes):
        raise InputError(f"ax must be one Matplotlib Axes, but it is a {type(ax).__name__}.")

    panel = Panel(ax)
    drawing.draw(panel, drawing.curves)
    if is_ours:
        _size_our_figure(panel)
    width, height = _place_in_inches(ax)
    is_small = not is_ours and (width < _SMALL_WIDTH or height < _SMALL_HEIGHT)
    if is_small:
        _miniaturise(panel)
    else:
        _add_title(ax, drawing)
    for text in ax.findobj(Text):
        _make_printable(text)
    if is_small:
        _lay_out(ax)

    if legend_entries([panel]):
        style = _COMPACT if is_small else {}
        if is_ours or not _is_in_the_clear(_add_legend(panel, _IN_A_CORNER | style), ax):
            _add_legend_below(panel, width, LEGEND_STYLE | style)
            _lay_out(ax)
    if is_small:
        _fit_labels(panel)
    return ax


def _size_our_figure(panel: Panel) -> None:
    legend_rows = sum(label.count("\n") + 1 for label in legend_entries([panel])) / 2
    width = 9 if panel.height_in_lines else 7.5
    height = panel.height_in_inches(default=3.5) + 1.4 + 0.2 * legend_rows
    panel.ax.figure.figure.set_size_inches(width, height)


def _place_in_inches(ax: Axes) -> tuple[float, float]:
    """The width and the height that these axes may take, with their labels."""
    spec = ax.get_subplotspec()
    if spec is None or spec.get_topmost_subplotspec() is not spec:
        width, height = _extent(ax).size
    else:
        rows, columns = spec.get_gridspec().get_geometry()
        width = ax.figure.bbox.width * len(spec.colspan) / columns
        height = ax.figure.bbox.height * len(spec.rowspan) / rows
    return width / ax.figure.dpi, height / ax.figure.dpi


def _lay_out(ax: Axes) -> None:
    """Make room for the labels and the legend. Axes that were placed by hand stay in place."""
    figure = ax.figure.figure
    engine = figure.get_layout_engine()
    if isinstance(engine, ConstrainedLayoutEngine | TightLayoutEngine):
        engine.execute(figure)
    elif ax.figure is figure and all(axes.get_subplotspec() for axes in figure.axes):
        for _ in range(2):  # the ticks change with the size of the axes
            TightLayoutEngine(pad=0.4).execute(figure)


def _extent(ax: Axes) -> Bbox:
    """What the axes take with their text. Only the thickness of a label counts, not its length."""
    extent = ax.get_tightbbox(for_layout_only=True)
    return ax.bbox.frozen() if extent is None else extent


def _pixels(ax: Axes, points: float) -> float:
    return points * ax.figure.dpi / 72


def _add_title(ax: Axes, drawing: Drawing) -> None:
    title = literal(drawing.title, 60, 2)
    if drawing.panel_per_curve and len(drawing.curves) == 1:
        title += "\n" + literal(drawing.curves[0].label, 60, 2)
    ax.set_title(title, fontsize="medium")


def _make_printable(text: Text) -> None:
    """Our labels are Unicode, which many a font lacks in part, and which LaTeX cannot set."""
    text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), _FALLBACK_FONT])))
    text.set_usetex(False)


def _limit_size(text: Text, points: float) -> None:
    text.set_fontsize(min(float(text.get_fontsize()), max(points, _SMALLEST)))


def _miniaturise(panel: Panel) -> None:
    ax = panel.ax
    for text in ax.findobj(Text):
        _limit_size(text, _SMALL_LABELS)
    for axes in (ax, *ax.child_axes):
        for text in axes.texts:
            _limit_size(text, _SMALL_NOTES)
    for text in (*ax.get_xticklabels(), *ax.get_yticklabels()):
        _limit_size(text, _SMALL_TICKS)
    for line in (*panel.lines, *legend_entries([panel]).values()):
        if isinstance(line, Line2D):
            line.set_markersize(_SMALL_MARKS * line.get_markersize())
            line.set_markeredgewidth(_SMALL_MARKS * line.get_markeredgewidth())
            line.set_linewidth(_SMALL_MARKS * line.get_linewidth())


def _add_legend(panel: Panel, style: Style) -> Legend:
    entries = legend_entries([panel])
    legend = panel.ax.legend(list(entries.values()), list(entries), **style)
    for text in legend.get_texts():
        _make_printable(text)
    return legend


def _is_in_the_clear(legend: Legend, ax: Axes) -> bool:
    """Whether the legend lies within the axes, and on nothing that is drawn there."""
    box = legend.get_window_extent()
    if ax.child_axes or not all(ax.bbox.contains(x, y) for x, y in box.corners()):
        return False
    near = box.padded(_pixels(ax, _CLEARANCE_POINTS))
    for artist in (*ax.lines, *ax.patches, *ax.collections, *ax.texts):
        if isinstance(artist, Line2D | Patch):
            path = artist.get_transform().transform_path(artist.get_path())
            is_covered = path.intersects_bbox(near, filled=isinstance(artist, Patch))
        elif isinstance(artist, Collection):
            extent = artist.get_datalim(ax.transData).transformed(ax.transData)
            has_known_extent = extent.width >= 0
            is_covered = extent.overlaps(near) or not has_known_extent
        else:
            is_covered = artist.get_window_extent().overlaps(near)
        if is_covered:
            return False
    return True


def _add_legend_below(panel: Panel, width: float, style: Style) -> None:
    """Put the legend under the x label, in as many columns as fit in `width` inches."""
    ax = panel.ax
    labels = ax.xaxis.get_tightbbox(for_layout_only=True) or ax.bbox
    depth = (ax.bbox.y0 - labels.y0) / ax.figure.dpi
    style = style | {
        "loc": "upper right",
        "borderaxespad": 0,
        "bbox_to_anchor": (1, 0),
        "bbox_transform": offset_copy(ax.transAxes, ax.figure.figure, y=-depth - 0.05),
    }
    overhang = labels.x1 - ax.bbox.x1
    room = width * ax.figure.dpi - max(overhang, 0) - _pixels(ax, _MARGIN_POINTS)
    # Slightly smaller type is better than a legend of twice the height.
    for columns, shrinkage in _LEGEND_SHAPES:
        size = max(shrinkage * style["fontsize"], _SMALLEST)
        legend = _add_legend(panel, style | {"ncols": columns, "fontsize": size})
        if legend.get_window_extent().width <= room:
            return


def _fit_labels(panel: Panel) -> None:
    """Shrink the axis labels that would stick out, and the names of rows that would overlap."""
    ax = panel.ax
    room = _extent(ax).get_points()
    for direction, label in enumerate([ax.xaxis.label, ax.yaxis.label]):
        centre = ax.bbox.get_points()[:, direction].mean()
        reach = abs(room[:, direction] - centre).min()
        length = label.get_window_extent().size[direction]
        if length > 2 * reach:
            _limit_size(label, 0.97 * float(label.get_fontsize()) * 2 * reach / length)
    if panel.height_in_lines:
        for text in ax.get_yticklabels():
            _limit_size(text, ax.bbox.height / _pixels(ax, panel.height_in_lines))

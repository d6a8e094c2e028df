"""`Panel`, the set of axes on which a figure is drawn, and `Drawing`, a figure yet to be drawn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from stabexp._types import Array
from stabexp.analysis.sweeps import Curve
from stabexp.report import words
from stabexp.report.figures import scales
from stabexp.report.figures.labels import CONFIDENCE_INTERVAL, curve_labels, literal
from stabexp.report.figures.style import INK, ORANGE, RED, Style, forecast_style, series_colour

_BAND_OPACITY = 0.17
_OPEN_MARKER: Style = {
    "markerfacecolor": "none",
    "markeredgewidth": 1.5,
    "linestyle": "",
    "zorder": 4,
}


def are_single_points(curves: Sequence[Curve]) -> bool:
    """Whether these are several learners with one size each, which an axis for n would pile up."""
    if len(curves) < 2:
        return False
    return all(curve.x_name == "n" and len(curve.points) == 1 for curve in curves)


class Panel:
    """A Matplotlib `Axes` that remembers what is drawn on it, to choose its scales and its legend.

    A typical figure loops over `iterate(curves, ...)`, calls `line` and `band` for each curve, and
    ends with `finish_sweep`. With several curves on one panel, colour tells the curves apart, and
    the legend has one entry for each curve and one for each kind of line.

    Attributes
    ----------
    legend : the legend's artist for each curve and each kind of line, by label.
    annotations : likewise for bands, marks and notes, which the legend lists last.
    curve_colour : the colour of the curve now being drawn, or None if lines keep their own.
    height_in_lines : the lines of text in a chart with a named row for each item, or else 0.
    """

    def __init__(self, ax: Axes) -> None:
        self.ax = ax
        self.legend: dict[str, Artist] = {}
        self.annotations: dict[str, Artist] = {}
        self.curve_colour: str | None = None
        self.height_in_lines = 0.0
        self._label_prefix = ""  # names the current curve in the labels of its artists
        self._row_labels: list[str] = []  # empty unless each curve is one row of a chart
        self._earlier_lines = len(ax.lines)
        self._xs: list[Array] = []
        self._ys: list[Array] = []
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="0.92", linewidth=0.7)
        ax.set_axisbelow(True)
        ax.margins(0.06, 0.09)

    def iterate(
        self, curves: Sequence[Curve], quantity: str, *, allow_rows: bool = False
    ) -> Iterator[Curve]:
        """Yield the curves in turn. If there are several, each is drawn in a colour of its own.

        With `allow_rows`, learners that were measured at one size each become the rows of a chart
        instead. A curve's x is then the number of its row, and `line` and `band` swap the axes.
        """
        labels = curve_labels(curves, quantity)
        has_several = len(curves) > 1
        if allow_rows and are_single_points(curves):
            self._row_labels = [
                f"{literal(label, 38, 3)}\nn = {curve.points[0].n:,}"
                for curve, label in zip(curves, labels, strict=True)
            ]
        elif has_several:  # the legend lists the curves together, before the kinds of line
            for index, label in enumerate(labels):
                self.legend[literal(label, 44, 3)] = Patch(color=series_colour(index, len(curves)))
        for index, (curve, label) in enumerate(zip(curves, labels, strict=True)):
            self._label_prefix = f"{label}: " if has_several else ""
            if self._row_labels:
                yield replace(curve, chart_row=index)
                continue
            if has_several:
                self.curve_colour = series_colour(index, len(curves))
            yield curve

    def line(
        self, x: ArrayLike, y: ArrayLike, label: str, style: Style, *, is_annotation: bool = False
    ) -> None:
        """Draw a line that breaks where `y` is not finite, and list it in the legend.

        A line with no finite value is left out. An annotation keeps its colour whatever the curve.
        """
        x = np.asarray(x, dtype=float)
        y = np.where(np.isfinite(y), y, np.nan)
        if np.isnan(y).all():
            return
        self._xs.append(x)
        self._ys.append(y)
        if self._row_labels:
            x, y = y, x
            style = style | {"linestyle": ""}

        legend_style = style
        if self.curve_colour and not is_annotation:
            legend_style = style | {"color": INK}
            style = style | {"color": self.curve_colour}
        self.ax.plot(x, y, label=self._artist_label(label), **style)
        entries = self.annotations if is_annotation else self.legend
        entries.setdefault(literal(label, 60, 3), Line2D([], [], **legend_style))

    def band(
        self, x: Array, low: Array, high: Array, label: str = CONFIDENCE_INTERVAL, colour: str = INK
    ) -> None:
        """Shade from `low` to `high` where both are finite. An isolated point gets a bar."""
        is_known = np.isfinite(low) & np.isfinite(high)
        if not is_known.any():
            return
        next_is_known = np.append(is_known[1:], False)
        previous_is_known = np.append(False, is_known[:-1])
        is_isolated = is_known & ~next_is_known & ~previous_is_known

        style: Style = {
            "color": colour if self.curve_colour is None else self.curve_colour,
            "alpha": _BAND_OPACITY,
            "label": "_" + self._artist_label(label),
        }
        if (is_known & ~is_isolated).any():
            self.ax.fill_between(x, low, high, where=list(is_known), linewidth=0, **style)
        if is_isolated.any():
            draw_bars = self.ax.hlines if self._row_labels else self.ax.vlines
            draw_bars(x[is_isolated], low[is_isolated], high[is_isolated], linewidth=12, **style)
        self._ys.append(high[is_known])

        stands_for_several_colours = self.curve_colour is not None or label == CONFIDENCE_INTERVAL
        legend_colour = INK if stands_for_several_colours else colour
        self.annotations.setdefault(label, Patch(color=legend_colour, alpha=_BAND_OPACITY, lw=0))

    def forecast(self, x: Array, y: Array) -> None:
        self.line(x, y, "forecast, which is no bound", forecast_style(x), is_annotation=True)

    def mark_violated(self, x: ArrayLike, y: ArrayLike, label: str = "violated") -> None:
        """Draw a red ring around measurements that violate their bound."""
        style = _OPEN_MARKER | {"marker": "o", "markersize": 12, "color": RED}
        self.line(x, y, label, style, is_annotation=True)

    def mark_inconclusive(self, x: ArrayLike, y: ArrayLike, label: str) -> None:
        """Draw an orange diamond around measurements whose check is inconclusive."""
        style = _OPEN_MARKER | {"marker": "D", "markersize": 10, "color": ORANGE}
        self.line(x, y, label, style, is_annotation=True)

    def note(self, text: str) -> None:
        """Add text with no symbol to the legend."""
        self.annotations[literal(text, 48, 4)] = Patch(color="none")

    @property
    def lines(self) -> list[Line2D]:
        """The lines of this drawing, without any that the axes had before."""
        return list(self.ax.lines[self._earlier_lines :])

    def height_in_inches(self, default: float) -> float:
        """How high the axes should be. A chart with a named row for each item grows with those."""
        if self.height_in_lines:
            return max(0.23 * self.height_in_lines, 1.0)
        return default

    @property
    def x_values(self) -> Array:
        """The x of every point that `line` has drawn."""
        return np.concatenate([np.empty(0), *self._xs])

    def finish_sweep(self, x_name: str, quantity_label: str, *, signed: bool = False) -> None:
        """Scale and label both axes of a quantity drawn against the parameter `x_name`.

        The quantity's axis shows 0 in any case if it is `signed`.
        """
        if self._row_labels:
            self._finish_rows(quantity_label, signed)
        else:
            self.finish_x(x_name)
            self.finish_y(quantity_label, signed=signed)

    def finish_x(self, x_name: str) -> None:
        """Scale and label the x axis for the parameter `x_name`."""
        scales.set_sweep_axis(self.ax, x_name, self.x_values)
        self.ax.set_xlabel(literal(words.axis(x_name), 40))

    def finish_y(self, label: str, *, signed: bool = False) -> None:
        """Give the y axis its label, and a logarithmic scale that shows all that was drawn."""
        values = np.concatenate([np.empty(0), *self._ys])
        is_symlog = scales.set_log_scale(self.ax, "y", values, signed=signed)
        self.ax.set_ylabel(f"{label}, symlog" if is_symlog else label)
        self.ax.autoscale_view()

    def label_rows(self, labels: Sequence[str]) -> None:
        """Make the y axis a list of items, at y = 0, 1, ... from the top down."""
        extra_lines = max(label.count("\n") for label in labels)
        self.height_in_lines = len(labels) * (1 + 0.8 * extra_lines)
        self.ax.set_yticks(range(len(labels)), labels)
        self.ax.set_ylim(len(labels) - 0.4, -0.6)
        self.ax.tick_params(axis="y", length=0)

    def _finish_rows(self, quantity_label: str, signed: bool) -> None:
        """With one row for each curve, the quantity runs along the x axis."""
        is_symlog = scales.set_log_scale(self.ax, "x", np.concatenate(self._ys), signed=signed)
        label = quantity_label.replace("\n", ", ")
        self.ax.set_xlabel(f"{label}, symlog" if is_symlog else label)
        self.ax.autoscale_view()
        self.label_rows(self._row_labels)

    def _artist_label(self, label: str) -> str:
        """The label by which a user finds an artist on the axes. The legend has a shorter one."""
        return literal(self._label_prefix + label, 300)


def legend_entries(panels: list[Panel]) -> dict[str, Artist]:
    """The lines of all panels, then their annotations, with each label once."""
    entries: dict[str, Artist] = {}
    for panel in panels:
        entries |= panel.legend
    for panel in panels:
        entries |= panel.annotations
    return entries


DrawFunction: TypeAlias = Callable[[Panel, Sequence[Curve]], None]


@dataclass(frozen=True)
class Drawing:
    """A figure that is ready to be drawn, on a user's axes or on a sheet of its own."""

    draw: DrawFunction
    curves: Sequence[Curve] = ()  # an influence result has none
    panel_per_curve: bool = False  # whether a saved figure gives each curve a panel of its own
    left_out: str = ""  # names the learners that have no data for the figure, and says why
    title: str = ""

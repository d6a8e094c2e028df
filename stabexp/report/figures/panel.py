"""One set of axes, and the look that every figure shares."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from stabexp._types import Array
from stabexp.analysis.measurands import OfPair
from stabexp.analysis.sweeps import Curve
from stabexp.data.perturbations import Replace, recorded_in
from stabexp.report import words
from stabexp.report.figures import scales

# Okabe and Ito's colours, then three of Tol's. No meaning rests on colour alone.
BLUE, VERMILION, GREEN, PURPLE, ORANGE = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"
INK, GREY, RED = "#1A1A1A", "#777777", "#C00020"
SKY, GOLD = "#56B4E9", "#D4B400"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, INK, "#882255", "#999933", "#332288")
SHAPES = "osD^vP<X>*h"
LOOKS: dict[str, dict[str, Any]] = {
    "printed": {"color": VERMILION, "linestyle": "--", "zorder": 2.6},
    "corrected": {"color": BLUE, "linestyle": "-", "zorder": 2.4},
    "sharp": {"color": SKY, "linestyle": (0, (7, 1.5, 1, 1.5, 1, 1.5)), "zorder": 2.45},
    "user": {"color": PURPLE, "linestyle": "-.", "zorder": 2.5},
    "plug_in": {"color": GREY, "linestyle": ":", "zorder": 2.5},
}
MARKERS = {"sure": "^", "mean": "o", "probability": "s"}
_PLURALS = {"loss": "losses", "norm": "norms", "outputs": "outputs", "change": "changes"}
INTERVAL = "95% confidence interval"


def literal(text: Any, width: int = 60, lines: int = 1) -> str:
    """A user's text, so that Matplotlib sees no formula in it and no label to hide."""
    shown = words.fitted(text, width, lines).replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{shown}" if shown.startswith("_") else shown


def colour(k: int, count: int) -> str:
    """No two curves share one: past the palette, they come from an ordered scale."""
    return PALETTE[k] if count <= len(PALETTE) else to_hex(colormaps["viridis"](0.92 * k / count))


def are_points(curves: Sequence[Curve]) -> bool:
    """Whether these are several learners with one size each, which an axis for n would pile up."""
    return len(curves) > 1 and all(c.x_name == "n" and len(c.points) == 1 for c in curves)


def bound_look(version: str, marker: str = "") -> dict[str, Any]:
    """Bounds have open markers, and measurements filled ones."""
    return LOOKS[version] | {
        "marker": marker,
        "markerfacecolor": "white",
        "markersize": 5.5,
        "linewidth": 1.7,
    }


def measured_look(marker: str) -> dict[str, Any]:
    return {"color": INK, "marker": marker, "markersize": 4, "linewidth": 0.9, "zorder": 3}


FORECAST = "forecast, which is no bound"


def forecast_look(x: Array) -> dict[str, Any]:
    """A wide, pale stroke under the measurement, which it should nearly hide."""
    look = {"color": GOLD, "linewidth": 6, "alpha": 0.45, "zorder": 1.9, "solid_capstyle": "round"}
    return look | ({"marker": "o", "markersize": 13, "markeredgewidth": 0} if len(x) == 1 else {})


class Panel:
    """Collects what is drawn, for the scales and the legend.

    With several curves on one panel, colour tells the curves apart and the legend has one entry
    for each curve and one for each kind of line.
    """

    def __init__(self, ax: Axes) -> None:
        self.ax = ax
        self.legend: dict[str, Any] = {}
        self.keys: dict[str, Any] = {}  # the marks that are explained after the lines
        self.rows = 0.0  # the height, in lines, of a chart that names each item
        self.tint, self.subject = "", ""
        self._xs: list[Array] = []
        self._ys: list[Array] = []
        self._named: list[str] = []
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="0.92", linewidth=0.7)
        ax.set_axisbelow(True)
        ax.margins(0.06, 0.09)

    def each(
        self, curves: Sequence[Curve], quantity: str, *, as_rows: bool = False
    ) -> Iterator[Curve]:
        """Go through the curves, giving each its colour if there are several.

        With `as_rows`, learners measured at one size each get a line of a chart instead.
        """
        labels = names(curves, quantity)
        if as_rows and are_points(curves):
            sizes = (curve.points[0].n for curve in curves)
            self._named = [
                f"{literal(a, 38, 3)}\nn = {n:,}" for a, n in zip(labels, sizes, strict=True)
            ]
        for k, (curve, name) in enumerate(zip(curves, labels, strict=True)):
            self.subject = f"{name}: " if len(curves) > 1 else ""
            if self.subject and not self._named:
                self.tint = colour(k, len(curves))
                self.legend[literal(name, 44, 3)] = Patch(color=self.tint)
            yield replace(curve, place=k) if self._named else curve

    def line(self, x: Any, y: Any, label: str, look: dict[str, Any], *, key: bool = False) -> None:
        """A `key` keeps its colour whatever the curve."""
        x, y = np.asarray(x, dtype=float), np.where(np.isfinite(y), y, np.nan)
        if np.isnan(y).all():
            return
        self._xs.append(x)
        self._ys.append(y)
        if self._named:
            x, y, look = y, x, look | {"linestyle": ""}
        tinted = bool(self.tint) and not key
        drawn: dict[str, Any] = look | {"color": self.tint} if tinted else look
        shown: dict[str, Any] = look | {"color": INK} if tinted else look
        self.ax.plot(x, y, label=literal(self.subject + label, 300), **drawn)
        (self.keys if key else self.legend).setdefault(
            literal(label, 60, 3), Line2D([], [], **shown)
        )

    def band(
        self, x: Array, low: Array, high: Array, label: str = INTERVAL, shade: str = INK
    ) -> None:
        """Drawn only where both limits exist. A point with no neighbour gets a bar."""
        known = np.isfinite(low) & np.isfinite(high)
        if not known.any():
            return
        look: dict[str, Any] = {"color": self.tint or shade, "alpha": 0.17}
        look["label"] = "_" + literal(self.subject + label, 300)
        alone = known & ~np.append(known[1:], False) & ~np.append(False, known[:-1])
        if (known & ~alone).any():
            self.ax.fill_between(x, low, high, where=list(known), linewidth=0, **look)
        if alone.any():
            bars = self.ax.hlines if self._named else self.ax.vlines
            bars(x[alone], low[alone], high[alone], linewidth=12, **look)
        self._ys.append(high[known])
        self.keys.setdefault(
            label, Patch(color=INK if self.tint or label == INTERVAL else shade, alpha=0.17, lw=0)
        )

    def ring(self, x: Any, y: Any, label: str = "violated") -> None:
        look = {"marker": "o", "markersize": 12, "markerfacecolor": "none", "markeredgewidth": 1.5}
        self.line(x, y, label, look | {"color": RED, "linestyle": "", "zorder": 4}, key=True)

    def forecast(self, x: Array, y: Array) -> None:
        self.line(x, y, FORECAST, forecast_look(x), key=True)

    def query(self, x: Any, y: Any, label: str) -> None:
        """Around a measurement that is above its bound, but inconclusively."""
        look = {"marker": "D", "markersize": 10, "markerfacecolor": "none", "markeredgewidth": 1.5}
        self.line(x, y, label, look | {"color": ORANGE, "linestyle": "", "zorder": 4}, key=True)

    def remark(self, text: str) -> None:
        self.keys[literal(text, 48, 4)] = Patch(color="none")

    @property
    def xs(self) -> Array:
        return np.concatenate([np.empty(0), *self._xs])

    def finish(self, x_name: str, label: str, *, signed: bool = False) -> None:
        """Scale and label the axes of a sweep."""
        if self._named:
            is_symlog = scales.scale(self.ax, "x", np.concatenate(self._ys), signed=signed)
            self.ax.set_xlabel(label.replace("\n", ", ") + (", symlog" if is_symlog else ""))
            self.ax.autoscale_view()
            self.name_rows(self._named)
            return
        scales.along(self.ax, x_name, self.xs)
        self.ax.set_xlabel(literal(words.axis(x_name), 40))
        self.scale_y(label, signed=signed)

    def scale_y(self, label: str, *, signed: bool = False) -> None:
        values = np.concatenate([np.empty(0), *self._ys])
        is_symlog = scales.scale(self.ax, "y", values, signed=signed)
        self.ax.set_ylabel(f"{label}, symlog" if is_symlog else label)
        self.ax.autoscale_view()

    def name_rows(self, labels: Sequence[str]) -> None:
        """One line for each item, the first on top."""
        self.rows = len(labels) * (1 + 0.8 * max(label.count("\n") for label in labels))
        self.ax.set_yticks(range(len(labels)), labels)
        self.ax.set_ylim(len(labels) - 0.4, -0.6)
        self.ax.tick_params(axis="y", length=0)


Draw = Callable[[Panel, Sequence[Curve]], None]


@dataclass(frozen=True)
class Drawing:
    """`apart`: a saved figure gives each curve a panel. `left_out`: learners without data."""

    draw: Draw
    curves: Sequence[Curve] = ()
    apart: bool = False
    left_out: str = ""
    title: str = ""


def _units(curve: Curve, quantity: str) -> dict[str, str]:
    """What the size of a quantity depends on. One that is not measured, a risk, is in the loss."""
    about, known = curve.about, curve.quantities.get(quantity)
    words_for = {
        "loss": f"{about['loss']} loss",
        "norm": words.norm(about["norm"]),
        "outputs": about.get("outputs", "").replace("predictions", ""),
    }
    units = {name: words_for[name] for name in (known.units if known else ("loss", "norm"))}
    if isinstance(known, OfPair) and (change := recorded_in(about)) != Replace():
        units["change"] = change._phrase
    return units


def names(curves: Sequence[Curve], quantity: str) -> list[str]:
    """Each curve's label, with its norm or its loss where the curves differ in that."""
    units = [_units(curve, quantity).values() for curve in curves]
    found = []
    for curve, own in zip(curves, units, strict=True):
        differing = [u for u in own if u not in curve.label and any(u not in o for o in units)]
        found.append(f"{curve.label} ({', '.join(differing)})" if differing else curve.label)
    return found


def axis_label(curves: Sequence[Curve], quantity: str, prefix: str = "") -> str:
    """The quantity, and under it the norm and the loss."""
    units, shown = [_units(curve, quantity) for curve in curves], {}
    for name in dict.fromkeys(name for each in units for name in each):
        is_shared = len({each.get(name) for each in units}) == 1
        shown[name] = units[0][name] if is_shared else f"{_PLURALS[name]} differ"
    known, change = curves[0].quantities.get(quantity), shown.pop("change", "")
    name = f"{literal(known.label, 30, 2)} {known.formula}".strip() if known else quantity
    lines = [prefix + name, literal(", ".join(filter(None, shown.values())), 36), change]
    return "\n".join(filter(None, lines))

"""Measurements of all learners together, and the risk with its upper bounds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stabexp.report import words
from stabexp.report.figures import estimates, scales
from stabexp.report.figures.curves import Curve
from stabexp.report.figures.panel import (
    BLUE,
    GREEN,
    GREY,
    INK,
    INTERVAL,
    ORANGE,
    PALETTE,
    SHAPES,
    Panel,
    axis_label,
    bound_look,
    literal,
    measured_look,
    names,
)
from stabexp.report.figures.statements import bound_label

RISK_BOUNDS = {"thm2": (BLUE, "D"), "cor1": (ORANGE, "s"), "bousquet_elisseeff": (GREEN, "v")}


def _look(k: int) -> dict[str, Any]:
    look = measured_look(SHAPES[k % len(SHAPES)])
    return look | {"color": PALETTE[k % len(PALETTE)], "markersize": 5, "linewidth": 1.4}


def _band(panel: Panel, x: Any, low: Any, high: Any, colour: str) -> None:
    panel.tint = colour
    panel.band(x, low, high)
    panel.tint = ""


def quantity(panel: Panel, curves: Sequence[Curve], name: str) -> None:
    for k, (curve, label) in enumerate(zip(curves, names(curves, name), strict=True)):
        mean, low, high = estimates.stored(curve, name, "mean")
        panel.line(curve.x, mean, words.fitted(label, 120) + _slope(curve, name), _look(k))
        _band(panel, curve.x, low, high, _look(k)["color"])
    panel.finish(curves[0].x_name, axis_label(curves, name, "mean "), signed="gap" in name)


def _slope(curve: Curve, name: str) -> str:
    if curve.x_name == "n":
        rates = curve.study.rates
        own = rates[(rates["learner"] == curve.cells[0].learner) & (rates["quantity"] == name)]
        if own["slope"].isna().all():
            return ""
        slope, low, high = map(words.slope, own[["slope", "slope_low", "slope_high"]].iloc[0])
        return f": slope {slope} [{low}, {high}]"
    mean, lowest, _ = estimates.stored(curve, name, "mean")
    if len(mean) < 2 or not (lowest > 0).all() or not scales.is_logarithmic("", curve.x):
        return ""
    # The learners of a sweep see the same samples, so errors do not add up to an interval.
    return f": slope {words.slope(np.polyfit(np.log(curve.x), np.log(mean), 1)[0])}"


def efron_stein(panel: Panel, curves: Sequence[Curve]) -> None:
    for k, (curve, label) in enumerate(zip(curves, names(curves, "distance"), strict=True)):
        rows = curve.table("efron_stein")
        ratio, low, high = (curve.along(rows, c) for c in ("ratio", "ratio_low", "ratio_high"))
        panel.line(curve.x, ratio, label, _look(k))
        _band(panel, curve.x, low, high, _look(k)["color"])
    panel.legend["Efron–Stein limit"] = panel.ax.axhline(1, color=INK, linewidth=1.2)
    scales.along(panel.ax, curves[0].x_name, panel.xs)
    scales.linear(panel.ax.yaxis)
    panel.ax.set_ylim(0, max(1.1, 1.05 * panel.ax.dataLim.y1))
    panel.ax.set_xlabel(literal(words.axis(curves[0].x_name), 40))
    units = axis_label(curves, "distance").partition("\n")[2]
    panel.ax.set_ylabel(f"E deviation² / (n/2 · E distance²)\n{units}")


def risk(panel: Panel, curves: Sequence[Curve]) -> None:
    for curve in panel.each(curves, "risk"):
        for column, label, look in (
            ("risk", "mean risk", measured_look("o")),
            ("empirical_risk", "mean empirical risk", measured_look("x") | {"markersize": 6}),
        ):
            mean, low, high = estimates.mean_risk(curve, column)
            panel.line(curve.x, mean, label, look)
            panel.band(curve.x, low, high)
    panel.finish(curves[0].x_name, axis_label(curves, "risk"))


def risk_bounds(panel: Panel, curves: Sequence[Curve]) -> None:
    for curve in panel.each(curves, "risk"):
        empirical, a = estimates.mean_risk(curve, "empirical_risk")[0], curve.parameter("a")
        for (name, version), own in upper_bounds(curve).groupby(["statement", "version"]):
            weight = a / (a - 1) if name == "thm2" else 1.0
            colour, marker = RISK_BOUNDS[name]
            sure = words.listing(map(words.percent, 1 - own["allowed"].unique()))
            panel.line(
                curve.x,
                weight * empirical + curve.along(own, "bound"),
                f"{bound_label(name, version)}, holds with {sure}",
                bound_look(version, marker) | {"color": colour},
            )
        mean, low, high = estimates.mean_risk(curve, "risk")
        panel.line(curve.x, mean, "measured mean risk", measured_look("o"))
        panel.band(curve.x, low, high)
        look = {"color": GREY, "linewidth": 0.8, "marker": "_", "markersize": 8}
        panel.line(curve.x, curve.parameter("M"), "largest possible loss M", look)
    panel.finish(curves[0].x_name, axis_label(curves, "risk"))


def upper_bounds(curve: Curve) -> Any:
    """The printed α is false, so what follows from it is no guarantee to compare."""
    rows = curve.checks(*RISK_BOUNDS)
    return rows[(rows["version"] != "printed") & (rows["kind"] == "probability")]


def tradeoff(panel: Panel, curves: Sequence[Curve]) -> None:
    ax, points = panel.ax, []
    for k, (curve, label) in enumerate(zip(curves, names(curves, "risk"), strict=True)):
        distance = estimates.stored(curve, "distance", "mean")
        mean = estimates.mean_risk(curve, "risk")
        panel.line(distance[0], mean[0], label, _look(k))
        bars: dict[str, Any] = {"color": _look(k)["color"], "alpha": 0.35, "linewidth": 2.5}
        ax.hlines(mean[0], distance[1], distance[2], **bars)
        ax.vlines(distance[0], mean[1], mean[2], **bars)
        # The ends come first, since they give the direction.
        for at in dict.fromkeys([0, len(curve.x) - 1, *range(len(curve.x))]):
            text = f"{words.symbol(curve.x_name)} = {words.number(curve.x[at])}"
            points.append((at not in (0, len(curve.x) - 1), distance[0, at], mean[0, at], text, k))
    panel.keys[INTERVAL] = ax.plot([], [], color=INK, alpha=0.35, linewidth=2.5)[0]
    ax.margins(0.16, 0.1)
    scales.scale(ax, "x", panel.xs)
    ax.set_xlabel(axis_label(curves, "distance", "mean ").replace("\n", ", "))
    panel.scale_y(axis_label(curves, "risk", "mean "))
    taken: list[Any] = []
    for _, x, y, text, k in sorted(points, key=lambda point: point[0]):
        place = (ax.transScale + ax.transLimits).transform((x, y))
        if np.isfinite(place).all() and all((abs(place - p) > (0.15, 0.05)).any() for p in taken):
            taken.append(place)
            look: dict[str, Any] = {"fontsize": 8, "color": _look(k)["color"]}
            ax.annotate(literal(text, 20), (x, y), (4, 5), textcoords="offset points", **look)

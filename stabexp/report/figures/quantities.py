"""Measurements of all learners together, and the risk with its upper bounds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from stabexp._types import Array
from stabexp.analysis import estimates
from stabexp.analysis.measurands import Gap
from stabexp.analysis.quantities import QUANTITIES
from stabexp.analysis.sweeps import Curve
from stabexp.report import digest, words
from stabexp.report.figures import scales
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
    are_points,
    axis_label,
    bound_look,
    colour,
    literal,
    measured_look,
    names,
)
from stabexp.report.figures.statements import bound_label, is_signed
from stabexp.theory.statements import STATEMENTS

# A bound on a gap is one on the risk too. Those for one family only repeat a general one.
_RISK_BOUNDS = {
    name: gap
    for name, each in STATEMENTS.items()
    if isinstance(gap := QUANTITIES[each.quantity], Gap) and not each.family
}
_LOOKS = dict(
    zip(
        _RISK_BOUNDS,
        zip((ORANGE, BLUE, GREEN, *PALETTE[5:]), "sDvP<X>*", strict=True),
        strict=False,
    )
)


def _series(panel: Panel, k: int, count: int, x: Array, estimate: Array, label: str) -> None:
    look = measured_look(SHAPES[k % len(SHAPES)]) | {"markersize": 5, "linewidth": 1.4}
    panel.line(x, estimate[0], label, look | {"color": colour(k, count)})
    panel.band(x, estimate[1], estimate[2], shade=colour(k, count))


def quantity(panel: Panel, curves: Sequence[Curve], name: str) -> None:
    if are_points(curves):
        for curve in panel.each(curves, name, as_rows=True):
            mean, low, high = estimates.stored(curve, name, "mean")
            panel.line(curve.x, mean, "measured mean", measured_look("o"))
            panel.band(curve.x, low, high)
            panel.forecast(curve.x, estimates.forecast(curve, name, "mean"))
    else:
        for k, (curve, label) in enumerate(zip(curves, names(curves, name), strict=True)):
            label = words.fitted(label, 120) + _slope(curve, name)
            _series(panel, k, len(curves), curve.x, estimates.stored(curve, name, "mean"), label)
        for k, curve in enumerate(curves):
            mean, rms = (estimates.forecast(curve, name, each) for each in ("mean", "rms"))
            if name == "distance" and np.isnan(mean).all() and not np.isnan(rms).all():
                look: dict[str, Any] = {
                    "color": colour(k, len(curves)),
                    "linestyle": ":",
                    "linewidth": 1.2,
                    "marker": ".",
                }
                panel.ax.plot(curve.x, estimates.rms_distance(curve)[0], **look)
                look["color"] = INK
                panel.keys["measured root mean square"] = Line2D([], [], **look)
                mean = rms
            panel.forecast(curve.x, mean)
    panel.finish(
        curves[0].x_name, axis_label(curves, name, "mean "), signed=is_signed(curves[0], name)
    )


def _slope(curve: Curve, name: str) -> str:
    if curve.x_name == "n":
        rates = curve.study.rates
        own = rates[(rates["learner"] == curve.points[0].learner) & (rates["quantity"] == name)]
        if own["slope"].isna().all():
            return ""
        slope, low, high = map(words.slope, own[["slope", "slope_low", "slope_high"]].iloc[0])
        return f": slope {slope} [{low}, {high}]"
    mean, lowest, _ = estimates.stored(curve, name, "mean")
    if len(mean) < 2 or not (lowest > 0).all() or not scales.is_logarithmic("", curve.x):
        return ""
    return f": overall slope {words.slope(estimates.overall_slope(curve.x, mean))}"


def efron_stein(panel: Panel, curves: Sequence[Curve]) -> None:
    for k, (curve, label) in enumerate(zip(curves, names(curves, "distance"), strict=True)):
        rows = curve.table("efron_stein")
        ratio = np.array([curve.along(rows, c) for c in ("ratio", "ratio_low", "ratio_high")])
        _series(panel, k, len(curves), curve.x, ratio, label)
    panel.legend["Efron–Stein limit"] = panel.ax.axhline(1, color=INK, linewidth=1.2)
    scales.along(panel.ax, curves[0].x_name, panel.xs)
    scales.linear(panel.ax.yaxis)
    panel.ax.set_ylim(0, max(1.1, 1.05 * panel.ax.dataLim.y1))
    panel.ax.set_xlabel(literal(words.axis(curves[0].x_name), 40))
    units = axis_label(curves, "distance").partition("\n")[2]
    panel.ax.set_ylabel(f"E deviation² / (n/2 · E distance²)\n{units}")


def risk(panel: Panel, curves: Sequence[Curve]) -> None:
    for curve in panel.each(curves, "risk"):
        lines = {
            "held_out_risk": ("mean risk on rows that were not drawn", measured_look("o")),
            "risk": ("mean risk on all rows, drawn ones too", measured_look("v") | {"color": GREY}),
            "empirical_risk": (
                "mean empirical risk",
                measured_look("P") | {"color": GREEN, "markersize": 6},
            ),
        }
        if not curve.about["on_table"]:
            lines["risk"] = "mean risk", lines.pop("held_out_risk")[1]
        for column, (label, look) in lines.items():
            mean, low, high = estimates.mean_risk(curve, column)
            panel.line(curve.x, mean, label, look)
            panel.band(curve.x, low, high, shade=str(look["color"]))
    panel.finish(curves[0].x_name, axis_label(curves, "risk"))


def risk_bounds(panel: Panel, curves: Sequence[Curve]) -> None:
    for curve in panel.each(curves, "risk"):
        empirical, a = estimates.mean_risk(curve, "empirical_risk")[0], curve.parameter("a")
        for (name, version), own in upper_bounds(curve).groupby(["statement", "version"]):
            weight, (tint, marker) = _RISK_BOUNDS[name].weight(a), _LOOKS[name]
            sure = words.listing(map(words.percent, 1 - own["allowed"].unique()))
            panel.line(
                curve.x,
                weight * empirical + curve.along(own, "bound"),
                bound_label(name, version)
                + ("" if version == "plug_in" else f" ({sure} of samples)"),
                bound_look(version, marker) | {"color": tint},
            )
        mean, low, high = estimates.mean_risk(curve, "risk")
        on = " on all rows, drawn ones too" if curve.about["on_table"] else ""
        panel.line(curve.x, mean, f"measured mean risk{on}", measured_look("o"))
        panel.band(curve.x, low, high)
        look = {"color": GREY, "linewidth": 0.8, "marker": "_", "markersize": 8}
        panel.line(curve.x, curve.parameter("M"), "largest possible loss M", look)
        zero = curve.along(upper_bounds(curve), "risk_at_zero")
        panel.line(curve.x, zero, "risk of h = 0", look | {"linestyle": (0, (4, 2))})
    panel.finish(curves[0].x_name, axis_label(curves, "risk"))


def upper_bounds(curve: Curve) -> Any:
    """The printed α is false, so what follows from it is no guarantee to compare."""
    rows = curve.checks(*_RISK_BOUNDS)
    return rows[(rows["version"] != "printed") & (rows["kind"] == "probability")]


def tradeoff(panel: Panel, curves: Sequence[Curve]) -> None:
    """Markers tell the settings apart, since labels beside the points would cross other curves."""
    ax, values = panel.ax, np.unique(np.concatenate([curve.x for curve in curves]))
    named = values[np.unique(np.linspace(0, len(values) - 1, len(SHAPES)).round().astype(int))]
    points, tables = [], [curve.table("samples") for curve in curves if curve.about["on_table"]]
    held_out = bool(tables) and all(table["held_out_risk"].count() for table in tables)
    if tables and not held_out:
        panel.remark("no held-out risk: this counts drawn rows, and flatters a fit that memorises")
    for k, (curve, label) in enumerate(zip(curves, names(curves, "risk"), strict=True)):
        distance = estimates.stored(curve, "distance", "mean")
        mean = estimates.mean_risk(
            curve, "held_out_risk" if held_out and curve.about["on_table"] else "risk"
        )
        tint = colour(k, len(curves))
        panel.line(distance[0], mean[0], label, {"color": tint, "linewidth": 1.4, "marker": "."})
        ax.hlines(mean[0], distance[1], distance[2], color=tint, alpha=0.35, linewidth=2.5)
        ax.vlines(distance[0], mean[1], mean[2], color=tint, alpha=0.35, linewidth=2.5)
        points += [(*point, tint) for point in zip(curve.x, distance[0], mean[0], strict=True)]
    for value, shape in zip(named, SHAPES, strict=False):
        _, across, up, tints = zip(*(point for point in points if point[0] == value), strict=True)
        ax.scatter(across, up, s=36, c=list(tints), marker=shape, zorder=3, linewidths=0)
        label = literal(f"{words.symbol(curves[0].x_name)} = {words.number(value, 6)}")
        panel.keys[label] = Line2D([], [], color=INK, marker=shape, linestyle="")
    panel.keys[INTERVAL] = Line2D([], [], color=INK, alpha=0.35, linewidth=2.5)
    scales.scale(ax, "x", panel.xs)
    ax.set_xlabel(axis_label(curves, "distance", "mean ").replace("\n", ", "))
    panel.scale_y(axis_label(curves, "risk", "mean held-out " if held_out else "mean "))


def comparison(panel: Panel, curves: Sequence[Curve]) -> None:
    ax, needed = panel.ax, ["instability", "held_out_risk"]
    tables = [curve.table("comparison").dropna(subset=needed) for curve in curves]
    outputs = {kind for table in tables for kind in table["outputs"]}
    # Scores and probabilities do not compare, but all classifiers have labels.
    by_labels = outputs != {"probabilities"} and all(t["label_change"].count() for t in tables)
    x, factor = (
        "label_change" if by_labels else "instability",
        100 if by_labels or outputs == {"probabilities"} else 1,
    )
    for k, (curve, table) in enumerate(zip(curves, tables, strict=True)):
        across = factor * table[[x, f"{x}_low", f"{x}_high"]].to_numpy().T
        up = table[["held_out_risk", "held_out_risk_low", "held_out_risk_high"]].to_numpy().T
        tint, shape, last = colour(k, len(curves)), SHAPES[k % len(SHAPES)], table.iloc[-1]
        label = f"{words.fitted(curve.label, 60)}, n = {last['n']:,}"
        if not np.isnan(last["label_change"]):
            label += f": {digest.share(last['label_change'])} of labels change"
        ax.plot(across[0], up[0], color=tint, linewidth=1, marker=shape, markersize=3.5)
        look = {"color": tint, "marker": shape, "markersize": 8, "linestyle": "", "zorder": 3}
        panel.line(across[0, -1:], up[0, -1:], label, look)
        ax.hlines(up[0, -1], *across[1:, -1], color=tint, alpha=0.35, linewidth=2.5)
        ax.vlines(across[0, -1], *up[1:, -1], color=tint, alpha=0.35, linewidth=2.5)
    panel.keys[INTERVAL] = Line2D([], [], color=INK, alpha=0.35, linewidth=2.5)
    unit = (
        "percentage points"
        if factor == 100
        else "in the target’s units"
        if outputs == {"predictions"}
        else "units differ"
    )
    ax.set_xlabel(
        "share of the labels that change on retraining, %"
        if by_labels
        else f"mean change of a prediction on retraining, {unit}"
    )
    losses = {loss for table in tables for loss in table["loss"]}
    ax.set_ylabel(
        "held-out risk\n"
        + (literal(f"{losses.pop()} loss", 36) if len(losses) == 1 else "losses differ")
    )
    ax.update_datalim([(0, ax.dataLim.y0)])
    ax.autoscale_view()
    ax.set_xlim(left=0)
    for axis in (ax.xaxis, ax.yaxis):
        scales.linear(axis)

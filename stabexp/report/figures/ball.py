"""Two views at one size: the tail of a quantity, and the fits inside the ball of Lemma 1."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from stabexp.analysis import estimates
from stabexp.analysis.measurands import Measurand
from stabexp.analysis.sweeps import Curve
from stabexp.report import words
from stabexp.report.figures import scales
from stabexp.report.figures.panel import (
    GREEN,
    INK,
    RED,
    SHAPES,
    Panel,
    axis_label,
    bound_look,
    forecast_look,
)
from stabexp.report.figures.statements import bound_label, is_signed, mark
from stabexp.theory.statements import LEMMA_1, STATEMENTS

_FEWEST = 4  # trials that give a tail


def at_largest_n(curve: Curve) -> Curve:
    point = curve.points[-1]
    return Curve(curve.study, f"{curve.label}, n = {point.n:,}", "n", [point])


def has_tail(curve: Curve, quantity: Measurand) -> bool:
    return bool(len(curve.summary(quantity.name))) and len(curve.draws(quantity, 0)) >= _FEWEST


def has_cloud(curve: Curve) -> bool:
    return bool(len(curve.table("samples").dropna(subset=["view_x", "view_y"])))


def _tail_bounds(curve: Curve, quantity: str) -> Any:
    rows = curve.table("checks")
    return rows[np.isfinite(rows["bound"]) & (rows["quantity"] == quantity) & (rows["allowed"] > 0)]


def tail(panel: Panel, curves: Sequence[Curve], quantity: Measurand) -> None:
    """A separable bound is a line across δ. Any other is a marker at its own δ."""
    checks = curves[0].study.checks
    names = checks.loc[(checks["quantity"] == quantity.name) & (checks["allowed"] > 0), "statement"]
    shapes = dict(zip(names.unique(), cycle(SHAPES[1:])))
    for curve in panel.each(curves, quantity.name):
        deltas, found = estimates.tail(curve.draws(quantity, 0), curve.parameter("delta")[0])
        look = {"color": INK, "linewidth": 0.9, "zorder": 3, "marker": ".", "markersize": 3}
        panel.line(deltas, found[0], "measured 1 − δ quantile", look)
        panel.band(deltas, found[1], found[2])
        checks = _tail_bounds(curve, quantity.name)
        for k, row in enumerate(checks.itertuples()):
            label, look = bound_label(row.statement, row.version), bound_look(row.version)
            known = STATEMENTS.get(row.statement)
            if known and known.separable:
                look |= {} if known is LEMMA_1 else {"color": GREEN, "linewidth": 1.1}
                growth = np.array([known.growth(row.allowed, delta) for delta in deltas])
                panel.line(deltas, row.bound * growth, label, look)
            else:
                look |= {"marker": shapes[row.statement], "markersize": 7, "linestyle": ""}
                panel.line([row.allowed], [row.bound], label, look)
            mark(panel, curve, checks.iloc[[k]], [row.allowed])
    scales.scale(panel.ax, "x", panel.xs)
    panel.ax.set_xlabel("failure probability δ")
    panel.scale_y(axis_label(curves, quantity.name), signed=is_signed(curves[0], quantity.name))


def cloud(panel: Panel, curves: Sequence[Curve]) -> None:
    ax, turn = panel.ax, np.linspace(0, 2 * np.pi, 181)
    inner, outer, of_the_cloud = 0.0, 0.0, []

    def circle(radius: float, label: str, look: dict[str, Any]) -> None:
        panel.line(radius * np.cos(turn), radius * np.sin(turn), label, look)

    for curve in panel.each(curves, "deviation"):
        fits, before = curve.table("samples").dropna(subset=["view_x", "view_y"]), len(ax.lines)
        dots = {"color": INK, "linestyle": "", "marker": "o", "markersize": 2.5, "alpha": 0.5}
        dots |= {"markeredgewidth": 0}
        panel.line(fits["view_x"], fits["view_y"], "one fit, projected", dots)
        measured = curve.along(curve.summary("deviation"), "quantile")[0]
        share = words.percent(1 - curve.parameter("delta")[0])
        circle(
            measured, f"measured radius: holds {share} of fits", {"color": INK, "linewidth": 0.8}
        )
        for row in curve.table("ellipsoids").itertuples():
            ellipse = _ellipse(row, turn)
            panel.line(
                ellipse[0],
                ellipse[1],
                "forecast ellipsoid, projected",
                forecast_look(turn) | {"linewidth": 4, "alpha": 0.7},
                key=True,
            )
            inner = max(inner, np.hypot(*ellipse).max())
            if len(curves) == 1:
                text = f"holds {row.held:.0%} of fits\n"
                text += f"complexity {words.number(row.complexity)}"
                ax.text(
                    0.99, 0.01, text, transform=ax.transAxes, ha="right", va="bottom", fontsize=7.5
                )
            else:
                panel.remark(
                    f"{curve.label}: the ellipsoid holds {row.held:.0%} of fits; its complexity is "
                    f"{words.number(row.complexity)}"
                )
        radii = _tail_bounds(curve, LEMMA_1.quantity)
        radii = radii[radii["statement"] == LEMMA_1.id]
        for row in radii.itertuples():
            circle(row.bound, bound_label(LEMMA_1.id, row.version), bound_look(row.version))
        if len(radii):
            out = fits[fits["deviation"] > radii["bound"].min()]
            label = "outside the smallest of these balls, in the full space"
            look = {"color": RED, "linestyle": "", "marker": "x", "markersize": 4, "zorder": 3}
            panel.line(out["view_x"], out["view_y"], label, look, key=True)
        of_the_cloud += list(ax.lines)[before:]
        inner = np.nanmax([inner, measured, np.hypot(fits["view_x"], fits["view_y"]).max()])
        outer = max(outer, inner, *radii["bound"])
    reach = 1.08 * (outer or 1.0)
    is_small = 0 < 4 * inner < outer
    ax.set(xlim=(-reach, reach * (2.4 if is_small else 1)), ylim=(-reach, reach), aspect="equal")
    if is_small:
        _enlarged(panel, of_the_cloud, 1.1 * inner, reach)
    for axis in (ax.xaxis, ax.yaxis):
        scales.linear(axis, 4)
    ax.set_xticks([tick for tick in ax.get_yticks() if abs(tick) <= reach])
    ax.spines["bottom"].set_bounds(-reach, reach)
    units = axis_label(curves, "deviation").partition("\n")[2]
    ax.set_xlabel(r"$h_S - \mathrm{E}\,h_S$, first direction", x=1 / 3.4 if is_small else 0.5)
    ax.set_ylabel(f"second direction\n{units}")
    ax.grid(False)


def _ellipse(row: Any, turn: Any) -> Any:
    values, vectors = np.linalg.eigh([[row.shape_xx, row.shape_xy], [row.shape_xy, row.shape_yy]])
    around = vectors * np.sqrt(np.maximum(values, 0)) @ np.array([np.cos(turn), np.sin(turn)])
    return around + np.array([[row.view_x], [row.view_y]])


def _enlarged(panel: Panel, lines: list[Any], half: float, reach: float) -> None:
    """A bound far above the spread shrinks the cloud to a dot, so show it again beside the ball."""
    side = 1.3 * reach
    inset = panel.ax.inset_axes((1.07 * reach, -side / 2, side, side), transform=panel.ax.transData)
    for line in lines:
        copy = inset.plot(*line.get_data())[0]
        copy.update_from(line)
        copy.set(transform=inset.transData, clip_box=inset.bbox)
        copy.set_clip_path(inset.patch)
    inset.set(xlim=(-half, half), ylim=(-half, half), xticks=[], yticks=[])
    inset.set_title(f"enlarged {words.number(side / 2 / half, 2)}×", fontsize=8, pad=3)
    inset.spines[:].set_color("0.6")

"""Distances and gaps along training."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stabexp.analysis import trajectories
from stabexp.analysis.sweeps import Curve
from stabexp.report.figures import scales
from stabexp.report.figures.panel import BLUE, INK, Panel, axis_label, colour, literal, names

_DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)))


def rows_of(curve: Curve, *columns: str) -> Any:
    return curve.table("trajectories").dropna(subset=["distance", *columns])


def has(curve: Curve, columns: list[str]) -> bool:
    return bool(len(rows_of(curve, *columns)))


def _x(curves: Sequence[Curve]) -> str:
    """Steps, unless they take different numbers of rows, or are whole passes."""
    tops = [rows_of(curve)[["step", "epochs"]].max() for curve in curves]
    per_epoch = np.array([top["step"] / top["epochs"] for top in tops])
    return "step" if per_epoch.min() > 1 and np.ptp(per_epoch) < 0.1 * per_epoch.max() else "epochs"


def _mean(panel: Panel, rows: Any, column: str, x: str, label: str, k: int, tint: str) -> None:
    at, (mean, low, high) = trajectories.mean_along(rows, column, x)
    look = {"color": tint, "linewidth": 1.6, "linestyle": _DASHES[k % len(_DASHES)]}
    panel.line(at, mean, label, look | {"marker": "o" if len(at) == 1 else ""})
    if column in ("distance", "gap"):  # the parts' bands would hide each other
        panel.band(at, low if column == "gap" else np.maximum(low, 0), high, shade=tint)


def _finish(panel: Panel, x: str, label: str) -> None:
    panel.ax.set_xlabel({"step": "steps", "epochs": "passes over the sample"}[x])
    panel.ax.set_ylabel(label)
    for axis in (panel.ax.xaxis, panel.ax.yaxis):
        scales.linear(axis)
    panel.ax.update_datalim([(0, 0)])
    panel.ax.autoscale_view()
    panel.ax.set_xlim(left=0)


def trajectory(panel: Panel, curves: Sequence[Curve]) -> None:
    x = _x(curves)
    for k, (curve, label) in enumerate(zip(curves, names(curves, "distance"), strict=True)):
        _mean(panel, rows_of(curve), "distance", x, label, k, colour(k, len(curves)))
    _finish(panel, x, axis_label(curves, "distance", "mean "))


def running_bound(panel: Panel, curves: Sequence[Curve]) -> None:
    x = _x(curves)
    for curve in panel.each(curves, "distance"):
        rows = rows_of(curve, "bound")
        _mean(panel, rows, "distance", x, "measured mean", 0, INK)
        bound = rows.groupby(x)["bound"].mean()
        look = {"color": BLUE, "linewidth": 1.7, "linestyle": "--" if panel.tint else "-"}
        panel.line(
            bound.index, bound, "mean of the pairs’ sure bounds (corrected Proposition 4)", look
        )
    _finish(panel, x, axis_label(curves, "distance", "mean "))


def first_visit(panel: Panel, curves: Sequence[Curve]) -> None:
    x = _x(curves)
    for curve in panel.each(curves, "distance"):
        groups = trajectories.by_first_visit(rows_of(curve, "first_visit"))
        for k, rows in enumerate(groups):
            label = f"the {('earliest', 'latest')[k]} third of the first visits"
            _mean(panel, rows, "distance", x, label, k, colour(k, 2))
    _finish(panel, x, axis_label(curves, "distance", "mean "))


def layers(panel: Panel, curves: Sequence[Curve]) -> None:
    x = _x(curves)
    for curve in panel.each(curves, "distance"):
        parts = trajectories.parts_of(rows := rows_of(curve))
        _mean(panel, rows, "distance", x, "in total", 0, INK)
        for k, (name, column) in enumerate(parts.items()):
            _mean(panel, rows, column, x, name, k + 1, colour(k, len(parts)))
    _finish(panel, x, axis_label(curves, "distance", "mean "))


def gap(panel: Panel, curves: Sequence[Curve]) -> None:
    x = _x(curves)
    for k, (curve, label) in enumerate(zip(curves, names(curves, "gap"), strict=True)):
        rows = rows_of(curve, "held_out_risk")
        rows = rows.assign(gap=rows["held_out_risk"] - rows["empirical_risk"])
        _mean(panel, rows, "gap", x, label, k, colour(k, len(curves)))
    units = literal(", ".join({f"{curve.about['loss']} loss": 0 for curve in curves}), 36)
    _finish(panel, x, f"held-out risk − empirical risk\n{units}")

"""A claim's bounds beside the measurements that they limit."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from stabexp.analysis import estimates
from stabexp.analysis.quantities import QUANTITIES
from stabexp.analysis.sweeps import Curve
from stabexp.analysis.verdicts import doubt, is_above
from stabexp.report import words
from stabexp.report.figures.panel import (
    BLUE,
    GREEN,
    GREY,
    INK,
    LOOKS,
    MARKERS,
    PALETTE,
    RED,
    Panel,
    axis_label,
    bound_look,
    measured_look,
)
from stabexp.theory.claims import KINDS
from stabexp.theory.statements import STATEMENTS
from stabexp.theory.versions import VERSIONS

_COLOURS = [each for each in PALETTE if each != INK]
ALPHAS = [name for name, each in STATEMENTS.items() if each.quantity == "distance"]


def bound_label(name: str, version: str) -> str:
    known = STATEMENTS.get(name)
    if known is None or known.family == "user":
        return words.statement(name)
    if version == "corrected" and "printed" not in known.versions:  # it is not the paper's
        return f"{known.title}, with the corrected α"
    return f"{known.title}, {VERSIONS[version]}"


def claims(panel: Panel, curves: Sequence[Curve], names: Sequence[str]) -> None:
    """One claim comes with its companion, in green; several each get a colour."""
    quantities = list(dict.fromkeys(q for c in curves for q in c.checks(*names)["quantity"]))
    looks: dict[str, dict[str, Any]] = {}
    if names[1:]:
        looks = {name: {"color": _COLOURS[k % len(_COLOURS)]} for k, name in enumerate(names)}
    elif names[0] in STATEMENTS and (companion := STATEMENTS[names[0]].companion):
        looks = {companion: {"color": GREEN, "linewidth": 1.1, "zorder": 2.2}}
    for curve in panel.each(curves, quantities[0]):
        if panel.tint:  # colour is taken by the curves
            looks = {k: v | {"marker": m} for (k, v), m in zip(looks.items(), cycle("vP<X>h"))}
        for quantity, own in curve.checks(*names, *looks).groupby("quantity", sort=False):
            of = f" ({curve.quantities[quantity].label})" if len(quantities) > 1 else ""
            _measurements(panel, curve, own, of)
            _bounds(panel, curve, own, looks)
    label = axis_label(curves, quantities[0] if len(quantities) == 1 else "value")
    panel.finish(curves[0].x_name, label, signed=any(is_signed(curves[0], q) for q in quantities))


def is_signed(curve: Curve, quantity: str) -> bool:
    """Whether its axis shows 0 in any case. That of a user's quantity follows the values."""
    return curve.quantities[quantity].signed and quantity in QUANTITIES


def mark(panel: Panel, curve: Curve, checks: Any, x: Any) -> None:
    """Ring one claim's violated checks, and its inconclusive ones; `x` has the place of each."""
    first, measured = checks.iloc[0], checks["measured"].to_numpy()
    label, at = bound_label(first["statement"], first["version"]), np.asarray(x)
    violated, unsure = (
        (checks["verdict"] == "violated").to_numpy(),
        checks["inconclusive"].to_numpy(),
    )
    panel.ring(at[violated], measured[violated], f"violates {label}")
    why = doubt(first["kind"], curve.quantities[first["quantity"]].remedy, is_above(first))
    panel.query(at[unsure], measured[unsure], f"inconclusive: {why}")


def bracket(panel: Panel, curves: Sequence[Curve]) -> None:
    for curve in panel.each(curves, "distance", as_rows=True):
        rows = curve.checks(*ALPHAS)
        rows = rows[rows["kind"] == "sure"]
        if (rows["version"] == "sharp").any():  # it is never above the corrected α
            rows = rows[rows["version"] != "corrected"]
        largest = curve.along(curve.summary("distance"), "max")
        witness = curve.along(curve.table("witnesses"), "distance")
        _mean(panel, curve, "distance", "mean of random pairs")
        panel.line(curve.x, largest, "largest of random pairs", measured_look("^"))
        _witness(panel, curve)
        _bounds(panel, curve, rows, {})
        # A bound that depends on the seed limits only the seeds that were drawn.
        valid = rows[rows["version"] != "printed"]
        if not curve.about["randomised"]:
            upper = curve.along(valid[valid["verdict"] != "violated"], "bound_max")
            panel.band(curve.x, np.fmax(witness, largest), upper, "range of the true α", BLUE)
    panel.finish(curves[0].x_name, axis_label(curves, "distance"))


def _witness(panel: Panel, curve: Curve, values: Any = None) -> None:
    values = curve.along(curve.table("witnesses"), "distance") if values is None else values
    panel.line(curve.x, values, "witness of the search", measured_look("*") | {"markersize": 9})


def _mean(panel: Panel, curve: Curve, quantity: str, label: str) -> None:
    mean, low, high = estimates.stored(curve, quantity, "mean")
    panel.line(curve.x, mean, label, measured_look("o"))
    panel.band(curve.x, low, high)


def _is_ball(rows: Any) -> Any:
    return rows["statement"].isin([name for name, each in STATEMENTS.items() if each.ball])


def _measurements(panel: Panel, curve: Curve, rows: Any, of: str) -> None:
    quantity, kinds = rows["quantity"].iloc[0], set(rows["kind"])
    if "sure" in kinds:
        largest = curve.along(curve.summary(quantity), "max")
        panel.line(curve.x, largest, f"largest measured{of}", measured_look("^"))
        if quantity == "distance":
            _witness(panel, curve)
        else:  # a check reports the witness only where that came closest to the bound
            closest = curve.along(rows[rows["kind"] == "sure"].sort_values("measured"), "measured")
            _witness(panel, curve, np.where(closest > largest, closest, np.nan))
    if _is_ball(rows).any():
        _mean(panel, curve, quantity, "measured, ball of the measured radius")
    elif kinds & {"sure", "mean"}:
        _mean(panel, curve, quantity, f"measured mean{of}")
        panel.forecast(curve.x, estimates.forecast(curve, quantity, "mean"))
    for allowed, own in rows.groupby("allowed"):
        label = f"measured {words.percent(1 - allowed)} quantile{of}"
        measured = curve.along(own, "measured")
        panel.line(curve.x, measured, label, measured_look(_marker(curve, own)))
        panel.forecast(curve.x, estimates.forecast_quantile(curve, quantity, allowed))
        limits = estimates.quantile(curve, curve.quantities[quantity], 1 - allowed)
        panel.band(curve.x, *np.where(np.isnan(measured), np.nan, limits[1:]))


def _marker(curve: Curve, rows: Any) -> str:
    first = rows.iloc[0]
    if first["kind"] == "probability" and first["allowed"] != curve.parameter("delta")[first.name]:
        return "D"
    return MARKERS[first["kind"]]


def _bounds(panel: Panel, curve: Curve, rows: Any, looks: dict[str, dict[str, Any]]) -> None:
    several = rows["kind"].nunique() > 1
    for (name, version, kind), own in rows.groupby(["statement", "version", "kind"], sort=False):
        label = bound_label(name, version) + (f", {KINDS[kind]}" if several else "")
        look = bound_look(version, _marker(curve, own))
        look |= looks.get(name, {})
        if several and kind == "sure":  # it may coincide with the bound on the mean
            look["markersize"] = 9
        if version == "printed" and len(curve.points) == 1:  # a single point shows no dashes
            look |= {"fillstyle": "left", "markerfacecoloralt": look["color"]}
        bound, measured = curve.along(own, "bound"), curve.along(own, "measured")
        drawn = curve.along(own, "bound_max") if kind == "sure" else bound
        # Each draw may have its own bound. Only the largest limits the largest measurement.
        varies = ~np.isclose(drawn, bound, rtol=1e-9, atol=0, equal_nan=True)
        by_stream = (version, kind) == ("corrected", "sure") and curve.about["randomised"]
        if by_stream or varies.any():
            label += " (its maximum)"
        panel.line(curve.x, drawn, label, look)
        if np.isinf(drawn).any():
            panel.remark(f"{bound_label(name, version)}: not drawn where infinite")
        if _is_ball(own).any():
            cross = {"marker": "+", "markersize": 11, "linestyle": "", "zorder": 3}
            radius = {"user": "stated", "plug_in": "plug-in"}.get(version, version)
            label = f"measured, ball of the {radius} radius"
            panel.line(curve.x, measured, label, LOOKS[version] | cross)
        at = own.index[own["verdict"] == "vacuous"]
        crossed = {"marker": "x", "markersize": 9, "color": GREY, "linestyle": "", "zorder": 2.9}
        panel.line(curve.x[at], drawn[at], "vacuous: above the trivial bound", crossed, key=True)
        mark(panel, curve, own, curve.x[own.index])
        at = own.index[own["verdict"] == "violated"].to_numpy()
        at = at[varies[at]]
        dash = {"marker": "_", "markersize": 12, "markeredgewidth": 1.5, "linestyle": ""}
        label = "the ringed draw’s own bound"
        panel.line(curve.x[at], bound[at], label, dash | {"color": RED, "zorder": 4}, key=True)

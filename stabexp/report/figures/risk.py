"""The risk: beside the empirical risk, under its upper bounds, and traded for stability."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from stabexp.analysis import estimates
from stabexp.analysis.measurands import Gap
from stabexp.analysis.quantities import QUANTITIES
from stabexp.analysis.sweeps import Curve
from stabexp.report import words
from stabexp.report.figures import scales
from stabexp.report.figures.labels import (
    CONFIDENCE_INTERVAL,
    axis_label,
    bound_label,
    curve_labels,
    literal,
)
from stabexp.report.figures.panel import Panel
from stabexp.report.figures.style import (
    BLUE,
    ERROR_BAR,
    GREEN,
    GREY,
    INK,
    MARKERS,
    ORANGE,
    SKY,
    VERSION_STYLES,
    Style,
    bound_style,
    measured_style,
    series_colour,
)
from stabexp.theory.claims import KINDS
from stabexp.theory.statements import STATEMENTS


def _gaps_by_statement() -> dict[str, Gap]:
    """The statements that bound a gap, and so the risk too, each with its gap.

    A statement for one family of learners only repeats a general one, and is left out.
    """
    gaps = {}
    for name, statement in STATEMENTS.items():
        quantity = QUANTITIES[statement.quantity]
        if isinstance(quantity, Gap) and not statement.family:
            gaps[name] = quantity
    return gaps


_GAPS = _gaps_by_statement()
_GAP_BY_NAME = {gap.name: gap for gap in _GAPS.values()}
_CLAIM_MARKERS = "^hp8"
_COLOURS = (ORANGE, BLUE, GREEN, SKY, VERSION_STYLES["local"]["color"])
_BOUND_COLOURS = dict(zip(_GAPS, itertools.cycle(_COLOURS)))
_BOUND_MARKERS = dict(zip(_GAPS, "sDvP<X>*", strict=False))


def draw_risk(panel: Panel, curves: Sequence[Curve]) -> None:
    for curve in panel.iterate(curves, "risk"):
        if curve.learner_info["on_table"]:
            label = "mean risk on rows that were not drawn"
            _draw_mean_risk(panel, curve, "held_out_risk", label, measured_style("o"))
            label = "mean risk on all rows, drawn ones too"
            _draw_mean_risk(panel, curve, "risk", label, measured_style("v") | {"color": GREY})
        else:
            _draw_mean_risk(panel, curve, "risk", "mean risk", measured_style("o"))
        style = measured_style("P") | {"color": GREEN, "markersize": 6}
        _draw_mean_risk(panel, curve, "empirical_risk", "mean empirical risk", style)
    panel.finish_sweep(curves[0].x_name, axis_label(curves, "risk"))


def _draw_mean_risk(panel: Panel, curve: Curve, column: str, label: str, style: Style) -> None:
    mean, low, high = estimates.mean_risk(curve, column)
    panel.line(curve.x, mean, label, style)
    panel.band(curve.x, low, high, colour=style["color"])


def risk_bound_checks(curve: Curve) -> pd.DataFrame:
    """The checks of the theory's high-probability bounds on a gap, and of the user's claims on one.

    The printed α is false, so a bound that follows from it is no guarantee, and is left out.
    """
    checks = curve.table("checks").dropna(subset="bound")
    is_guarantee = (checks["version"] != "printed") & (checks["kind"] == "probability")
    is_statement = checks["statement"].isin(_GAPS) & is_guarantee
    is_claim = ~checks["statement"].isin(STATEMENTS) & checks["quantity"].isin(_GAP_BY_NAME)
    return checks[is_statement | is_claim]


def draw_risk_bounds(panel: Panel, curves: Sequence[Curve]) -> None:
    """Draw the upper bounds on the risk, the measured risk, and two trivial risks to judge by."""
    for curve in panel.iterate(curves, "risk"):
        checks = risk_bound_checks(curve)
        _draw_upper_bounds(panel, curve, checks)

        label = "measured mean risk"
        if curve.learner_info["on_table"]:
            label += " on all rows, drawn ones too"
        _draw_mean_risk(panel, curve, "risk", label, measured_style("o"))

        solid = {"color": GREY, "linewidth": 0.8, "marker": "_", "markersize": 8}
        dashed = solid | {"linestyle": (0, (4, 2))}
        panel.line(curve.x, curve.parameter("M"), "largest possible loss M", solid)
        panel.line(curve.x, curve.values_by_point(checks, "risk_at_zero"), "risk of h = 0", dashed)
    panel.finish_sweep(curves[0].x_name, axis_label(curves, "risk"))


def _draw_upper_bounds(panel: Panel, curve: Curve, checks: pd.DataFrame) -> None:
    """A gap is risk − weight × empirical risk, so the risk is at most its bound plus that term."""
    empirical_risk, _, _ = estimates.mean_risk(curve, "empirical_risk")
    claim_markers = itertools.cycle(_CLAIM_MARKERS)
    for (name, version, kind, gap), bound_checks in checks.groupby(
        ["statement", "version", "kind", "quantity"]
    ):
        weight = _GAP_BY_NAME[gap].weight(curve.parameter("a"))
        upper_bound = weight * empirical_risk + curve.values_by_point(bound_checks, "bound")
        label = bound_label(name, version)
        if kind != "probability":
            label += f" ({KINDS[kind]})"
        elif version != "plug_in":
            levels = 1 - bound_checks["allowed"].unique()
            label += f" ({words.listing(map(words.percent, levels))} of samples)"
        if (bound_checks["verdict"] == "violated").any():  # it must not pass for a guarantee
            label += ", violated"
        if name in _GAPS:
            style = bound_style(version, _BOUND_MARKERS[name]) | {"color": _BOUND_COLOURS[name]}
        else:
            style = bound_style(version, next(claim_markers))
        panel.line(curve.x, upper_bound, label, style)


class _TradeoffPoint(NamedTuple):
    setting: float  # the value of the parameter that varies along the curve
    distance: float
    risk: float
    colour: str


def draw_tradeoff(panel: Panel, curves: Sequence[Curve]) -> None:
    """Draw the mean risk against the mean distance, with one point for each setting."""
    ax = panel.ax
    table_samples = [curve.table("samples") for curve in curves if curve.learner_info["on_table"]]
    has_held_out = [samples["held_out_risk"].notna().any() for samples in table_samples]
    uses_held_out = len(table_samples) > 0 and all(has_held_out)
    if table_samples and not uses_held_out:
        panel.note("no held-out risk: this counts drawn rows, and flatters a fit that memorises")

    labels = curve_labels(curves, "risk")
    points = []
    for index, curve in enumerate(curves):
        risk_column = (
            "held_out_risk" if uses_held_out and curve.learner_info["on_table"] else "risk"
        )
        risk, risk_low, risk_high = estimates.mean_risk(curve, risk_column)
        distance, distance_low, distance_high = estimates.summary_band(curve, "distance", "mean")
        colour = series_colour(index, len(curves))
        style = {"color": colour, "linewidth": 1.4, "marker": "."}
        panel.line(distance, risk, labels[index], style)
        ax.hlines(risk, distance_low, distance_high, color=colour, **ERROR_BAR)
        ax.vlines(distance, risk_low, risk_high, color=colour, **ERROR_BAR)
        for k, setting in enumerate(curve.x):
            points.append(_TradeoffPoint(setting, distance[k], risk[k], colour))
    _mark_settings(panel, points, curves[0].x_name)
    panel.annotations[CONFIDENCE_INTERVAL] = Line2D([], [], color=INK, **ERROR_BAR)

    scales.set_log_scale(ax, "x", panel.x_values)
    ax.set_xlabel(axis_label(curves, "distance", "mean ").replace("\n", ", "))
    panel.finish_y(axis_label(curves, "risk", "mean held-out " if uses_held_out else "mean "))


def _mark_settings(panel: Panel, points: list[_TradeoffPoint], parameter: str) -> None:
    """Markers tell the settings apart, since labels beside the points would cross other curves.

    If there are more settings than markers, an evenly spread selection of them is marked.
    """
    settings = np.unique([point.setting for point in points])
    evenly_spread = np.linspace(0, len(settings) - 1, len(MARKERS)).round().astype(int)
    for setting, marker in zip(settings[np.unique(evenly_spread)], MARKERS, strict=False):
        marked = [point for point in points if point.setting == setting]
        panel.ax.scatter(
            [point.distance for point in marked],
            [point.risk for point in marked],
            c=[point.colour for point in marked],
            s=36,
            marker=marker,
            zorder=3,
            linewidths=0,
        )
        label = literal(f"{words.symbol(parameter)} = {words.number(setting, 6)}")
        panel.annotations[label] = Line2D([], [], color=INK, marker=marker, linestyle="")

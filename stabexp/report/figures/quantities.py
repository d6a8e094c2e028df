"""Measurements of all learners on one set of axes, with no bounds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from stabexp._types import Array
from stabexp.analysis import estimates, failures, intervals
from stabexp.analysis.sweeps import Curve
from stabexp.report import digest, words
from stabexp.report.figures import scales
from stabexp.report.figures.labels import (
    CONFIDENCE_INTERVAL,
    axis_label,
    curve_labels,
    literal,
    units_label,
)
from stabexp.report.figures.panel import Panel, are_single_points
from stabexp.report.figures.statements import is_signed
from stabexp.report.figures.style import (
    ERROR_BAR,
    INK,
    Style,
    measured_style,
    series_colour,
    series_marker,
)


def draw_quantity(panel: Panel, curves: Sequence[Curve], quantity: str) -> None:
    """Draw each learner's mean of a quantity, with its interval, its slope and its forecast."""
    if are_single_points(curves):
        for curve in panel.iterate(curves, quantity, allow_rows=True):
            mean, low, high = estimates.summary_band(curve, quantity, "mean")
            panel.line(curve.x, mean, "measured mean", measured_style("o"))
            panel.band(curve.x, low, high)
            panel.forecast(curve.x, estimates.forecast(curve, quantity, "mean"))
    else:
        labels = curve_labels(curves, quantity)
        for index, curve in enumerate(curves):
            label = words.wrap_and_shorten(labels[index], 120) + _slope_suffix(curve, quantity)
            label += _failure_suffix(curve)
            estimate = estimates.summary_band(curve, quantity, "mean")
            _draw_series(panel, index, len(curves), curve.x, estimate, label)
        for index, curve in enumerate(curves):
            _draw_forecast(panel, curve, quantity, series_colour(index, len(curves)))
    y_label = axis_label(curves, quantity, "mean ")
    panel.finish_sweep(curves[0].x_name, y_label, signed=is_signed(curves[0], quantity))


def _draw_series(
    panel: Panel, index: int, count: int, x: Array, estimate: Array, label: str
) -> None:
    """Draw one of `count` series. The rows of `estimate` are its value and its two limits."""
    value, low, high = estimate
    colour = series_colour(index, count)
    style = measured_style(series_marker(index))
    style |= {"color": colour, "markersize": 5, "linewidth": 1.4}
    panel.line(x, value, label, style)
    panel.band(x, low, high, colour=colour)


def _draw_forecast(panel: Panel, curve: Curve, quantity: str, colour: str) -> None:
    """Draw the forecast of the mean, or else that of the root mean square with its measurement."""
    mean = estimates.forecast(curve, quantity, "mean")
    rms = estimates.forecast(curve, quantity, "rms")
    has_only_rms = np.isnan(mean).all() and not np.isnan(rms).all()
    if quantity == "distance" and has_only_rms:
        measured_rms, _, _ = estimates.rms_distance(curve)
        style: Style = {"linestyle": ":", "linewidth": 1.2, "marker": "."}
        panel.ax.plot(curve.x, measured_rms, color=colour, **style)
        panel.annotations["measured root mean square"] = Line2D([], [], color=INK, **style)
        panel.forecast(curve.x, rms)
    else:
        panel.forecast(curve.x, mean)


def _slope_suffix(curve: Curve, quantity: str) -> str:
    """The end of a legend label that gives the log-log slope, or says how the curve turns."""
    mean, low, high = estimates.summary_band(curve, quantity, "mean")
    is_measured = ~np.isnan(mean)
    turn = intervals.turn(low[is_measured], high[is_measured])
    if turn:
        return f": {turn}"
    if curve.x_name == "n":
        rates = curve.study.rates
        learner = curve.points[0].learner
        rate = rates[(rates["learner"] == learner) & (rates["quantity"] == quantity)]
        if rate["slope"].isna().all():
            return ""
        slope, low, high = rate[["slope", "slope_low", "slope_high"]].iloc[0]
        return f": slope {words.slope(slope)} [{words.slope(low)}, {words.slope(high)}]"

    if len(mean) >= 2 and (low > 0).all() and scales.suits_log_scale(curve.x_name, curve.x):
        return f": overall slope {words.slope(estimates.overall_slope(curve.x, mean))}"
    return ""


def _failure_suffix(curve: Curve) -> str:
    """The end of a legend label that warns of failed fits. It is empty if none failed."""
    learners = {point.learner for point in curve.points}
    return " (only fits that worked)" if learners & failures.learners(curve.study) else ""


def draw_efron_stein(panel: Panel, curves: Sequence[Curve]) -> None:
    """Draw the ratio of the two sides of the Efron–Stein inequality, which is at most 1."""
    ax = panel.ax
    labels = curve_labels(curves, "distance")
    for index, curve in enumerate(curves):
        rows = curve.table("efron_stein")
        ratio = np.array([curve.values_by_point(rows, column) for column in _with_limits("ratio")])
        _draw_series(panel, index, len(curves), curve.x, ratio, labels[index])
    panel.legend["Efron–Stein limit"] = ax.axhline(1, color=INK, linewidth=1.2)
    panel.finish_x(curves[0].x_name)
    scales.set_linear_ticks(ax.yaxis)
    ax.set_ylim(0, max(1.1, 1.05 * ax.dataLim.y1))
    ax.set_ylabel(f"E deviation² / (n/2 · E distance²)\n{units_label(curves, 'distance')}")


def _with_limits(column: str) -> list[str]:
    """A column's name, and those of the lower and the upper limit of its confidence interval."""
    return [column, f"{column}_low", f"{column}_high"]


def comparison_rows(curve: Curve) -> pd.DataFrame:
    return curve.table("comparison").dropna(subset=["instability", "held_out_risk"])


def draw_comparison(panel: Panel, curves: Sequence[Curve]) -> None:
    """Draw each learner's held-out risk against the instability of its predictions.

    A thin line joins the sizes. The largest size gets a large marker and confidence intervals.
    """
    ax = panel.ax
    tables = [comparison_rows(curve) for curve in curves]
    x_column, x_factor, x_label = _instability_axis(tables)
    for index, (curve, table) in enumerate(zip(curves, tables, strict=True)):
        x, x_low, x_high = x_factor * table[_with_limits(x_column)].to_numpy().T
        y, y_low, y_high = table[_with_limits("held_out_risk")].to_numpy().T
        colour = series_colour(index, len(curves))
        marker = series_marker(index)
        ax.plot(x, y, color=colour, linewidth=1, marker=marker, markersize=3.5)

        last = table.iloc[-1]
        label = f"{words.wrap_and_shorten(curve.label, 60)}, n = {last['n']:,}"
        if not np.isnan(last["label_change"]):
            label += f": {digest.share(last['label_change'])} of labels change"
        label += _failure_suffix(curve)
        style = {"color": colour, "marker": marker, "markersize": 8, "linestyle": "", "zorder": 3}
        panel.line(x[-1:], y[-1:], label, style)
        ax.hlines(y[-1], x_low[-1], x_high[-1], color=colour, **ERROR_BAR)
        ax.vlines(x[-1], y_low[-1], y_high[-1], color=colour, **ERROR_BAR)
    panel.annotations[CONFIDENCE_INTERVAL] = Line2D([], [], color=INK, **ERROR_BAR)

    losses = _distinct_values(tables, "loss")
    loss_label = literal(f"{losses.pop()} loss", 36) if len(losses) == 1 else "losses differ"
    ax.set_xlabel(x_label)
    ax.set_ylabel(f"held-out risk\n{loss_label}")
    ax.update_datalim([(0, ax.dataLim.y0)])
    ax.autoscale_view()
    ax.set_xlim(left=0)
    scales.set_linear_ticks(ax.xaxis, ax.yaxis)


def _instability_axis(tables: list[pd.DataFrame]) -> tuple[str, int, str]:
    """The column on the comparison's x axis, the factor that it is drawn with, and its label."""
    outputs = _distinct_values(tables, "outputs")
    mean_change = "mean change of a prediction on retraining"
    if outputs == {"probabilities"}:
        return "instability", 100, f"{mean_change}, percentage points"
    # Scores and probabilities do not compare, but all classifiers have labels.
    if all(table["label_change"].notna().any() for table in tables):
        return "label_change", 100, "share of the labels that change on retraining, %"
    if outputs == {"predictions"}:
        return "instability", 1, f"{mean_change}, in the target’s units"
    return "instability", 1, f"{mean_change}, units differ"


def _distinct_values(tables: list[pd.DataFrame], column: str) -> set[str]:
    return {value for table in tables for value in table[column]}

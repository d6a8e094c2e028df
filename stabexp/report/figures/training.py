"""Distances and gaps along training, from the snapshots in a study's `trajectories`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stabexp.analysis import trajectories
from stabexp.analysis.sweeps import Curve
from stabexp.report.figures import scales
from stabexp.report.figures.labels import axis_label, curve_labels, literal
from stabexp.report.figures.panel import Panel
from stabexp.report.figures.style import BLUE, INK, series_colour

_LINE_STYLES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)))
_TIME_LABELS = {"step": "steps", "epochs": "passes over the sample"}


def snapshots(curve: Curve, *needed_columns: str) -> pd.DataFrame:
    """The rows of `trajectories` that have a distance, and a value in each needed column."""
    return curve.table("trajectories").dropna(subset=["distance", *needed_columns])


def draw_trajectory(panel: Panel, curves: Sequence[Curve]) -> None:
    time = _time_column(curves)
    labels = curve_labels(curves, "distance")
    for index, curve in enumerate(curves):
        colour = series_colour(index, len(curves))
        _draw_mean(panel, snapshots(curve), "distance", time, labels[index], colour, index)
    _finish(panel, time, axis_label(curves, "distance", "mean "))


def draw_running_bound(panel: Panel, curves: Sequence[Curve]) -> None:
    """Draw the mean distance and the mean of the pairs' sure bounds, step by step."""
    time = _time_column(curves)
    for curve in panel.iterate(curves, "distance"):
        rows = snapshots(curve, "bound")
        _draw_mean(panel, rows, "distance", time, "measured mean", INK)
        mean_bound = rows.groupby(time)["bound"].mean()
        label = "mean of the pairs’ sure bounds (corrected Proposition 4)"
        # Where both lines take the curve's colour, dashes tell them apart.
        style = {"color": BLUE, "linewidth": 1.7, "linestyle": "--" if panel.curve_colour else "-"}
        panel.line(mean_bound.index, mean_bound, label, style)
    _finish(panel, time, axis_label(curves, "distance", "mean "))


def draw_first_visit(panel: Panel, curves: Sequence[Curve]) -> None:
    """Compare the pairs that meet their replaced row early with those that meet it late."""
    time = _time_column(curves)
    third_names = ("earliest", "latest")
    for curve in panel.iterate(curves, "distance"):
        thirds = trajectories.by_first_visit(snapshots(curve, "first_visit"))
        for index, rows in enumerate(thirds):
            label = f"the {third_names[index]} third of the first visits"
            colour = series_colour(index, len(third_names))
            _draw_mean(panel, rows, "distance", time, label, colour, index)
    _finish(panel, time, axis_label(curves, "distance", "mean "))


def draw_layers(panel: Panel, curves: Sequence[Curve]) -> None:
    """Draw the distance in total and in each part of the norm, such as a network's layers."""
    time = _time_column(curves)
    for curve in panel.iterate(curves, "distance"):
        rows = snapshots(curve)
        _draw_mean(panel, rows, "distance", time, "in total", INK)
        parts = trajectories.parts_of(rows)
        for index, (name, column) in enumerate(parts.items()):
            colour = series_colour(index, len(parts))
            _draw_mean(panel, rows, column, time, name, colour, index + 1)
    _finish(panel, time, axis_label(curves, "distance", "mean "))


def draw_gap(panel: Panel, curves: Sequence[Curve]) -> None:
    time = _time_column(curves)
    labels = curve_labels(curves, "gap")
    for index, curve in enumerate(curves):
        rows = snapshots(curve, "held_out_risk")
        rows = rows.assign(gap=rows["held_out_risk"] - rows["empirical_risk"])
        colour = series_colour(index, len(curves))
        _draw_mean(panel, rows, "gap", time, labels[index], colour, index)
    distinct_losses = dict.fromkeys(f"{curve.learner_info['loss']} loss" for curve in curves)
    units = literal(", ".join(distinct_losses), 36)
    _finish(panel, time, f"held-out risk − empirical risk\n{units}")


def _time_column(curves: Sequence[Curve]) -> str:
    """The column for the x axis: "step" where steps compare between the learners, or "epochs".

    Steps do not compare if they take different numbers of rows, or if a step is a whole pass.
    """
    ends = [snapshots(curve)[["step", "epochs"]].max() for curve in curves]
    steps_per_epoch = np.array([end["step"] / end["epochs"] for end in ends])
    are_alike = np.ptp(steps_per_epoch) < 0.1 * steps_per_epoch.max()
    return "step" if are_alike and steps_per_epoch.min() > 1 else "epochs"


def _draw_mean(
    panel: Panel,
    rows: pd.DataFrame,
    column: str,
    time_column: str,
    label: str,
    colour: str,
    line_style_index: int = 0,
) -> None:
    """Draw the mean of `column` over the trials, at each time."""
    times, (mean, low, high) = trajectories.mean_along(rows, column, time_column)
    style = {
        "color": colour,
        "linewidth": 1.6,
        "linestyle": _LINE_STYLES[line_style_index % len(_LINE_STYLES)],
        "marker": "o" if len(times) == 1 else "",
    }
    panel.line(times, mean, label, style)
    # The parts of a norm get no bands, which would hide each other.
    if column == "distance":
        panel.band(times, np.maximum(low, 0), high, colour=colour)
    elif column == "gap":
        panel.band(times, low, high, colour=colour)


def _finish(panel: Panel, time_column: str, y_label: str) -> None:
    """Label the axes, and give them linear scales that include the origin."""
    ax = panel.ax
    ax.set_xlabel(_TIME_LABELS[time_column])
    ax.set_ylabel(y_label)
    scales.set_linear_ticks(ax.xaxis, ax.yaxis)
    ax.update_datalim([(0, 0)])
    ax.autoscale_view()
    ax.set_xlim(left=0)

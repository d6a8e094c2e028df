"""The instability plots of Riley and Collins: predictions, labels and curves under resampling."""

import math

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from stabexp.analysis.digest import failed_resamples
from stabexp.analysis.results import Influence
from stabexp.report import words
from stabexp.report.digest import prediction_in
from stabexp.report.figures import scales
from stabexp.report.figures.labels import literal
from stabexp.report.figures.panel import Panel
from stabexp.report.figures.style import BLUE, GREY, INK, VERMILION

_MAX_DOTS = 3000
_MAX_BINS = 12


def stored_points(result: Influence, plot: str) -> pd.DataFrame:
    """The points (x, y) that the result's `instability` table holds for one plot."""
    return result.instability[result.instability["plot"] == plot]


def sorted_predictions(result: Influence, needed_column: str) -> pd.DataFrame:
    """The rows of `predictions` that have the needed column, from the lowest prediction up.

    There are none unless the model gives one number for each row of the data.
    """
    table = result.predictions.dropna(subset=needed_column).sort_values("prediction")
    if table["output"].nunique() == 1 and output_kind(result) != "labels":
        return table
    return table.head(0)


def output_kind(result: Influence) -> str:
    """What the model's outputs are, such as "probabilities", "scores" or "labels"."""
    learner = next(iter(result.info["learners"].values()))
    return str(learner["outputs"])


def draw_predictions(panel: Panel, result: Influence) -> None:
    """Draw each row's prediction after each refit, against its prediction from all rows."""
    points = stored_points(result, "prediction")
    _draw_dots(panel, points["x"], points["y"], "one row after one refit")
    _draw_diagonal(panel, points["x"], "no change")

    intervals = sorted_predictions(result, "low")[["prediction", "low", "high"]].to_numpy()
    bins = np.array_split(intervals, min(_MAX_BINS, len(intervals)))
    prediction, low, high = np.array([rows.mean(axis=0) for rows in bins]).T
    label = "middle 95% of the refits, averaged over nearby rows"
    style = {"color": INK, "linewidth": 1.2, "linestyle": "--"}
    panel.line(prediction, low, label, style)
    panel.line(prediction, high, label, style)
    noun = _prediction_noun(result)
    _finish(panel, result, f"{noun} from all rows", f"{noun} after a refit")


def draw_mape(panel: Panel, result: Influence) -> None:
    """Draw each row's mean absolute prediction error: its mean change over the refits."""
    table = sorted_predictions(result, "mape")
    changes = table["mape"]
    y_label = "mean absolute change"
    if output_kind(result) == "probabilities":
        changes = 100 * changes
        y_label += ", percentage points"
    _draw_dots(panel, table["prediction"], changes, "one row")
    mean_line = panel.ax.axhline(changes.mean(), color=INK, linewidth=1.2)
    panel.legend[f"mean: {words.number(changes.mean())}"] = mean_line
    panel.ax.set_ylim(bottom=0)
    _finish(panel, result, f"{_prediction_noun(result)} from all rows", y_label)


def draw_classification(panel: Panel, result: Influence) -> None:
    """Draw the share of refits that change each row's label, against the row's prediction."""
    table = sorted_predictions(result, "flip_rate")
    label = f"one row, {words.threshold(result.info, True)}"
    _draw_dots(panel, table["prediction"], 100 * table["flip_rate"], label)
    threshold = result.info["settings"].get("threshold")
    if threshold:
        panel.legend["the threshold"] = panel.ax.axvline(threshold, color=INK, linewidth=1.2)
    _finish(
        panel,
        result,
        f"{_prediction_noun(result)} from all rows",
        "refits that change the label, %",
    )


def draw_calibration(panel: Panel, result: Influence) -> None:
    points = stored_points(result, "calibration")
    _draw_refit_curves(panel, points)
    _draw_diagonal(panel, points["x"], "perfect calibration")
    _finish(panel, result, "mean predicted probability", "observed share")


def draw_decision_curve(panel: Panel, result: Influence) -> None:
    """Draw the net benefit at each threshold, beside that of acting on every row or on none."""
    points = stored_points(result, "net_benefit")
    _draw_refit_curves(panel, points)
    treat_all = stored_points(result, "treat_all")
    thresholds = treat_all["x"]
    benefit = treat_all["y"]
    panel.line(thresholds, benefit, "act on every row", {"color": VERMILION, "linestyle": "--"})
    panel.line(thresholds, 0 * benefit, "act on none", {"color": GREY, "linestyle": ":"})
    largest = max(points["y"].max(), benefit.max())
    panel.ax.set_ylim(-0.25 * largest, 1.08 * largest if largest else 1)
    _finish(panel, result, "threshold", "net benefit")


def _prediction_noun(result: Influence) -> str:
    """What the model predicts, with no article, for the label of an axis."""
    return literal(prediction_in(result).removeprefix("the ").removeprefix("a "), 34)


def _draw_dots(panel: Panel, x: pd.Series, y: pd.Series, label: str) -> None:
    """Draw a scatter plot, thinned to `_MAX_DOTS`. The more dots there are, the paler each is."""
    stride = math.ceil(len(x) / _MAX_DOTS)
    dot_count = len(x) / stride
    opacity = float(np.clip(8 / np.sqrt(dot_count), 0.12, 0.8))
    panel.ax.scatter(x[::stride], y[::stride], s=7, color=BLUE, alpha=opacity, linewidths=0)
    panel.legend[label] = Line2D([], [], color=BLUE, marker=".", linestyle="")


def _draw_diagonal(panel: Panel, x: pd.Series, label: str) -> None:
    ends = [x.min(), x.max()]
    panel.line(ends, ends, label, {"color": GREY, "linewidth": 1.1, "linestyle": ":"})


def _draw_refit_curves(panel: Panel, points: pd.DataFrame) -> None:
    """Draw a pale curve for each resample, and a dark one for the fit on all rows."""
    is_full_fit = points["resample"] < 0
    resamples = points[~is_full_fit].groupby("resample")
    refits = [rows[["x", "y"]].to_numpy() for _, rows in resamples]
    panel.ax.add_collection(LineCollection(refits, color=BLUE, alpha=0.25, linewidth=0.8))
    panel.legend[f"{len(refits)} refits"] = Line2D([], [], color=BLUE, linewidth=0.8)

    full_fit = points[is_full_fit]
    style = {"color": INK, "linewidth": 1.7}
    panel.line(full_fit["x"], full_fit["y"], "the fit on all rows", style)
    panel.ax.autoscale_view()


def note_failures(panel: Panel, result: Influence) -> None:
    """Say in the legend that the figure leaves out failed resamples, if it does."""
    failed = failed_resamples(result)
    if failed:
        panel.note(f"not shown: {words.count(failed, 'resample')} whose fit failed")


def _finish(panel: Panel, result: Influence, x_label: str, y_label: str) -> None:
    note_failures(panel, result)
    ax = panel.ax
    ax.set(xlabel=x_label, ylabel=y_label)
    scales.set_linear_ticks(ax.xaxis, ax.yaxis)

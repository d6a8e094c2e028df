"""The instability plots of Riley and Collins: predictions, labels and curves under resampling."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from stabexp.analysis.results import Influence
from stabexp.report import words
from stabexp.report.digest import prediction_in
from stabexp.report.figures import scales
from stabexp.report.figures.panel import BLUE, GREY, INK, VERMILION, Panel, literal

_MOST_DOTS, _BINS = 3000, 12


def stored(result: Influence, plot: str) -> Any:
    return result.instability[result.instability["plot"] == plot]


def single_output(result: Influence, column: str) -> Any:
    """The predictions in order, if there is one for each row and the `column` is known."""
    table = result.predictions.dropna(subset=column).sort_values("prediction")
    return table if table["output"].nunique() == 1 and _outputs(result) != "labels" else table[:0]


def _outputs(result: Influence) -> str:
    return str(next(iter(result.info["learners"].values()))["outputs"])


def _noun(result: Influence) -> str:
    return literal(prediction_in(result).removeprefix("the ").removeprefix("a "), 34)


def _finish(panel: Panel, x: str, y: str) -> None:
    panel.ax.set(xlabel=x, ylabel=y)
    for axis in (panel.ax.xaxis, panel.ax.yaxis):
        scales.linear(axis)


def _dots(panel: Panel, x: Any, y: Any, label: str) -> None:
    every = -(-len(x) // _MOST_DOTS)
    shade = float(np.clip(8 / np.sqrt(len(x) / every), 0.12, 0.8))
    panel.ax.scatter(x[::every], y[::every], s=7, color=BLUE, alpha=shade, linewidths=0)
    panel.legend[label] = Line2D([], [], color=BLUE, marker=".", linestyle="")


def _diagonal(panel: Panel, x: Any, label: str) -> None:
    ends = [x.min(), x.max()]
    panel.line(ends, ends, label, {"color": GREY, "linewidth": 1.1, "linestyle": ":"})


def predictions(panel: Panel, result: Influence) -> None:
    dots, table = stored(result, "prediction"), single_output(result, "low")
    _dots(panel, dots["x"], dots["y"], "one row after one refit")
    _diagonal(panel, dots["x"], "no change")
    bins = np.array_split(table[["prediction", "low", "high"]].to_numpy(), min(_BINS, len(table)))
    x, *limits = np.array([each.mean(axis=0) for each in bins]).T
    for limit in limits:
        look = {"color": INK, "linewidth": 1.2, "linestyle": "--"}
        panel.line(x, limit, "middle 95% of the refits, averaged over nearby rows", look)
    _finish(panel, f"{_noun(result)} from all rows", f"{_noun(result)} after a refit")


def mape(panel: Panel, result: Influence) -> None:
    table, in_points = single_output(result, "mape"), _outputs(result) == "probabilities"
    changes = table["mape"] * (100 if in_points else 1)
    _dots(panel, table["prediction"], changes, "one row")
    line = panel.ax.axhline(changes.mean(), color=INK, linewidth=1.2)
    panel.legend[f"mean: {words.number(changes.mean())}"] = line
    panel.ax.set_ylim(bottom=0)
    unit = ", percentage points" if in_points else ""
    _finish(panel, f"{_noun(result)} from all rows", f"mean absolute change{unit}")


def classification(panel: Panel, result: Influence) -> None:
    table = single_output(result, "flip_rate")
    _dots(
        panel,
        table["prediction"],
        100 * table["flip_rate"],
        f"one row, {words.threshold(result.info, True)}",
    )
    if threshold := result.info["settings"].get("threshold"):
        panel.legend["the threshold"] = panel.ax.axvline(threshold, color=INK, linewidth=1.2)
    _finish(panel, f"{_noun(result)} from all rows", "refits that change the label, %")


def _curves(panel: Panel, table: Any) -> None:
    refits = [own[["x", "y"]].to_numpy() for k, own in table.groupby("resample") if k >= 0]
    panel.ax.add_collection(LineCollection(refits, color=BLUE, alpha=0.25, linewidth=0.8))
    panel.legend[f"{len(refits)} refits"] = Line2D([], [], color=BLUE, linewidth=0.8)
    full = table[table["resample"] < 0]
    panel.line(full["x"], full["y"], "the fit on all rows", {"color": INK, "linewidth": 1.7})
    panel.ax.autoscale_view()


def calibration(panel: Panel, result: Influence) -> None:
    _curves(panel, table := stored(result, "calibration"))
    _diagonal(panel, table["x"], "perfect calibration")
    _finish(panel, "mean predicted probability", "observed share")


def decision_curve(panel: Panel, result: Influence) -> None:
    _curves(panel, table := stored(result, "net_benefit"))
    everyone = stored(result, "treat_all")
    panel.line(
        everyone["x"], everyone["y"], "act on every row", {"color": VERMILION, "linestyle": "--"}
    )
    panel.line(everyone["x"], 0 * everyone["y"], "act on none", {"color": GREY, "linestyle": ":"})
    top = max(table["y"].max(), everyone["y"].max())
    panel.ax.set_ylim(-0.25 * top, 1.08 * top or 1)
    _finish(panel, "threshold", "net benefit")

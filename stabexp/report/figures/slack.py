"""Where a bound's slack goes, and how close the hardest of several cases comes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.patches import Patch

from stabexp.analysis import estimates
from stabexp.analysis.slack import STEPS
from stabexp.analysis.sweeps import Curve
from stabexp.report import words
from stabexp.report.figures import scales
from stabexp.report.figures.panel import (
    BLUE,
    GREEN,
    INK,
    ORANGE,
    PURPLE,
    SKY,
    Panel,
    axis_label,
    bound_look,
    literal,
    measured_look,
)
from stabexp.theory.statements import STATEMENTS

WITH_TERMS = [statement for statement in STATEMENTS.values() if statement.has_two_terms]
_TINTS = dict(zip(STEPS, (SKY, ORANGE, "#7FCFB9", "#E0AECA", "#CCCCCC"), strict=True))


def factors(panel: Panel, curves: Sequence[Curve]) -> None:
    """On a log axis the lengths add as the factors multiply."""
    ax, labels, bars = panel.ax, [], []
    for curve in curves:
        for at, own in curve.table("slack").groupby(level=0):
            size = f"n = {curve.points[at].n:,}"
            labels.append(f"{literal(curve.label, 34)}, {size}" if curves[1:] else size)
            bars.append(own.set_index("step")["factor"][list(STEPS)].to_numpy())
    ends = np.cumprod(np.column_stack([np.ones(len(bars)), bars]), axis=1)
    span = np.log(ends.max() / ends.min()) or 1.0
    for k, (step, (what, _)) in enumerate(STEPS.items()):
        ax.barh(range(len(bars)), ends[:, k + 1] - ends[:, k], 0.72, ends[:, k], color=_TINTS[step])
        panel.legend[literal(f"{step}: {what}", 70, 2)] = Patch(color=_TINTS[step])
        for line, (low, high) in enumerate(ends[:, k : k + 2]):
            if np.log(high / low) > 0.075 * span:
                text = words.number(high / low, 2)
                ax.text(np.sqrt(low * high), line, text, ha="center", va="center", fontsize=7)
    for line, row in enumerate(ends):
        ax.text(row.max(), line, f" {words.number(row[-1], 2)}×", va="center", fontsize=8)
    ax.set_xlim(ends.min(), ends.max() * np.exp(0.2 * span))
    scales.scale(ax, "x", ends.ravel())
    panel.name_rows(labels)
    ax.grid(False, axis="y")
    ax.set_xlabel("bound / measured")


def terms_of(curve: Curve, statement: str) -> Any:
    rows = curve.table("bound_terms")
    return rows[rows["statement"] == statement]


def terms(panel: Panel, curves: Sequence[Curve], statement: str) -> None:
    quantity = STATEMENTS[statement].quantity
    for curve in panel.each(curves, quantity):
        rows = terms_of(curve, statement)
        for column, label, look in (
            ("stability", "the bound’s term from α", bound_look("corrected", "o")),
            (
                "sampling",
                "its term from sampling",
                bound_look("corrected", "v") | {"color": ORANGE},
            ),
            ("spread", "measured standard deviation", measured_look("v") | {"color": GREEN}),
            ("mean", "measured mean", measured_look("o")),
        ):
            panel.line(curve.x, curve.along(rows, column), label, look)
    panel.finish(curves[0].x_name, axis_label(curves, quantity), signed=True)


def guarantees(curve: Curve) -> Any:
    rows = curve.checks(*(statement.id for statement in WITH_TERMS))
    return rows[rows["version"].isin(["corrected", "user"])]


def worst_gaps(panel: Panel, curves: Sequence[Curve]) -> None:
    """At each x the learner whose quantile is largest, with its own bound."""
    for statement, tint, marker in zip(WITH_TERMS, (ORANGE, BLUE, PURPLE), "sDo", strict=False):
        found = [
            (curve.x[row.Index], row.measured, row.bound)
            for curve in curves
            for row in guarantees(curve).itertuples()
            if row.statement == statement.id
        ]
        x, measured, bound = (
            np.array(list({each[0]: each for each in sorted(found)}.values())).reshape(-1, 3).T
        )
        label = f"worst {curves[0].quantities[statement.quantity].label}"
        if len(x) > 1 and measured.min() > 0 and x.min() > 0:
            label += f": slope {words.slope(estimates.overall_slope(x, measured))}"
        panel.line(x, bound, statement.title, bound_look("corrected", marker) | {"color": tint})
        look = measured_look(marker) | {"markerfacecolor": tint, "markersize": 6, "color": INK}
        panel.line(x, measured, label, look)
    panel.finish(curves[0].x_name, axis_label(curves, "quantile of the gap"))

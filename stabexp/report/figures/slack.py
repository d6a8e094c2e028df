"""Where a bound's slack goes, and how close the hardest of several cases comes to its bound."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.patches import Patch

from stabexp._types import Array
from stabexp.analysis import estimates, intervals
from stabexp.analysis.slack import STEPS
from stabexp.analysis.sweeps import Curve
from stabexp.report import words
from stabexp.report.figures import scales
from stabexp.report.figures.labels import axis_label, literal
from stabexp.report.figures.panel import Panel
from stabexp.report.figures.style import (
    BLUE,
    GREEN,
    ORANGE,
    PURPLE,
    SKY,
    bound_style,
    measured_style,
)
from stabexp.theory.statements import STATEMENTS

# The bounds on a gap that are the sum of a term from α and a term from sampling.
TWO_TERM_STATEMENTS = [statement for statement in STATEMENTS.values() if statement.has_two_terms]

_STEP_COLOURS = dict(zip(STEPS, (SKY, ORANGE, "#7FCFB9", "#E0AECA", "#CCCCCC"), strict=True))
_MIN_LABELLED_SHARE = 0.075  # of the bars' range; a shorter segment has no room for its number

_QUANTILE_NOISE = 0.1  # a worst quantile has no interval, so this share of it stands for one


def draw_factors(panel: Panel, curves: Sequence[Curve]) -> None:
    """Split bound / measured into the factors of `STEPS`, as one stacked bar for each size.

    On a log axis the lengths of the segments add as the factors multiply.
    """
    ax = panel.ax
    labels, factors = _factors_by_size(curves)
    # Shape (bars, steps + 1). Segment k of a bar runs from its edge k to its edge k + 1.
    edges = np.cumprod(np.column_stack([np.ones(len(factors)), factors]), axis=1)
    log_range = np.log(edges.max() / edges.min())
    if log_range == 0:
        log_range = 1.0

    for k, (step, (meaning, _)) in enumerate(STEPS.items()):
        starts = edges[:, k]
        ends = edges[:, k + 1]
        colour = _STEP_COLOURS[step]
        ax.barh(range(len(edges)), ends - starts, height=0.72, left=starts, color=colour)
        panel.legend[literal(f"{step}: {meaning}", 70, 2)] = Patch(color=colour)
        for row, (start, end) in enumerate(zip(starts, ends, strict=True)):
            if np.log(end / start) > _MIN_LABELLED_SHARE * log_range:
                middle = np.sqrt(start * end)
                text = words.number(end / start, 2)
                ax.text(middle, row, text, ha="center", va="center", fontsize=7)
    for row, bar_edges in enumerate(edges):
        product = words.number(bar_edges[-1], 2)
        ax.text(bar_edges.max(), row, f" {product}×", va="center", fontsize=8)

    ax.set_xlim(edges.min(), edges.max() * np.exp(0.2 * log_range))  # with room for the products
    scales.set_log_scale(ax, "x", edges.ravel())
    panel.label_rows(labels)
    ax.grid(False, axis="y")
    ax.set_xlabel("bound / measured")


def _factors_by_size(curves: Sequence[Curve]) -> tuple[list[str], Array]:
    """A label for each learner and size, and their factors in an array of shape (labels, steps)."""
    labels = []
    factors = []
    for curve in curves:
        for point, rows in curve.table("slack").groupby(level=0):
            size = f"n = {curve.points[point].n:,}"
            labels.append(f"{literal(curve.label, 34)}, {size}" if len(curves) > 1 else size)
            factor_by_step = rows.set_index("step")["factor"]
            factors.append(factor_by_step[list(STEPS)].to_numpy())
    return labels, np.array(factors)


def term_rows(curve: Curve, statement_id: str) -> pd.DataFrame:
    rows = curve.table("bound_terms")
    return rows[rows["statement"] == statement_id]


def draw_terms(panel: Panel, curves: Sequence[Curve], statement_id: str) -> None:
    """Draw a bound's two terms, beside the mean and the spread of the gap that they must cover."""
    quantity = STATEMENTS[statement_id].quantity
    lines = [
        ("stability", "the bound’s term from α", bound_style("corrected", "o")),
        ("sampling", "its term from sampling", bound_style("corrected", "v") | {"color": ORANGE}),
        ("spread", "measured standard deviation", measured_style("v") | {"color": GREEN}),
        ("mean", "measured mean", measured_style("o")),
    ]
    for curve in panel.iterate(curves, quantity):
        rows = term_rows(curve, statement_id)
        for column, label, style in lines:
            panel.line(curve.x, curve.values_by_point(rows, column), label, style)
    panel.finish_sweep(curves[0].x_name, axis_label(curves, quantity), signed=True)


def guarantee_checks(curve: Curve) -> pd.DataFrame:
    """The checks of the two-term bounds with a valid α: the corrected one, or the user's."""
    checks = curve.checks(*(statement.id for statement in TWO_TERM_STATEMENTS))
    return checks[checks["version"].isin(["corrected", "user"])]


def draw_worst_gaps(panel: Panel, curves: Sequence[Curve]) -> None:
    """At each x, draw the largest quantile of a gap over all learners, and that learner's bound."""
    colours = (ORANGE, BLUE, PURPLE)
    for statement, colour, marker in zip(TWO_TERM_STATEMENTS, colours, "sDo", strict=False):
        x, measured, bound = _worst_cases(curves, statement.id).T
        panel.line(x, bound, statement.title, bound_style("corrected", marker) | {"color": colour})

        label = f"worst {curves[0].quantities[statement.quantity].label}"
        margin = _QUANTILE_NOISE * np.abs(measured)
        turn = intervals.turn(measured - margin, measured + margin)
        if turn:
            label += f": {turn}"
        elif len(x) > 1 and measured.min() > 0 and x.min() > 0:
            label += f": slope {words.slope(estimates.overall_slope(x, measured))}"
        style = measured_style(marker) | {"markerfacecolor": colour, "markersize": 6}
        panel.line(x, measured, label, style)
    panel.finish_sweep(curves[0].x_name, axis_label(curves, "quantile of the gap"))


def _worst_cases(curves: Sequence[Curve], statement_id: str) -> Array:
    """One row (x, measured, bound) for each x in order, from the check that measured the most."""
    cases = []
    for curve in curves:
        for check in guarantee_checks(curve).itertuples():
            if check.statement == statement_id:
                cases.append((curve.x[check.Index], check.measured, check.bound))
    # After the sort, the last case at each x is the worst, and it overwrites the others.
    worst_by_x = {x: (x, measured, bound) for x, measured, bound in sorted(cases)}
    return np.array(list(worst_by_x.values())).reshape(-1, 3)

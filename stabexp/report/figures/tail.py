"""The tail of a quantity at one size: its 1 − δ quantile against δ, beside the bounds on it."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.analysis import estimates
from stabexp.analysis.measurands import Measurand
from stabexp.analysis.sweeps import Curve
from stabexp.report.figures import scales
from stabexp.report.figures.labels import axis_label, bound_label
from stabexp.report.figures.panel import Panel
from stabexp.report.figures.statements import is_signed, mark_verdicts
from stabexp.report.figures.style import GREEN, MARKERS, bound_style, measured_style
from stabexp.theory.statements import LEMMA_1, STATEMENTS

_MIN_TRIALS = 4


def tail_draws(curve: Curve, quantity: Measurand) -> Array:
    """The quantity's value in each trial, or no values if there are too few to give a tail."""
    if curve.summary(quantity.name).empty:
        return np.empty(0)
    draws = curve.draws(quantity, 0)
    return draws if len(draws) >= _MIN_TRIALS else np.empty(0)


def tail_checks(curve: Curve, quantity: str) -> pd.DataFrame:
    """The checks of finite bounds on `quantity` that may fail with some probability."""
    checks = curve.table("checks")
    is_tail_bound = (checks["quantity"] == quantity) & (checks["allowed"] > 0)
    return checks[is_tail_bound & np.isfinite(checks["bound"])]


def draw_tail(panel: Panel, curves: Sequence[Curve], quantity: Measurand) -> None:
    """Each curve has a single point, as `choice` keeps only the largest n."""
    markers = _markers_by_statement(curves[0].study.checks, quantity.name)
    for curve in panel.iterate(curves, quantity.name):
        study_delta = curve.parameter("delta")[0]
        deltas, (quantile, low, high) = estimates.tail(curve.draws(quantity, 0), study_delta)
        style = measured_style(".") | {"markersize": 3}
        panel.line(deltas, quantile, "measured 1 − δ quantile", style)
        panel.band(deltas, low, high)
        _draw_bounds(panel, curve, tail_checks(curve, quantity.name), deltas, markers)
    scales.set_log_scale(panel.ax, "x", panel.x_values)
    panel.ax.set_xlabel("failure probability δ")
    panel.finish_y(axis_label(curves, quantity.name), signed=is_signed(curves[0], quantity.name))


def _markers_by_statement(checks: pd.DataFrame, quantity: str) -> dict[str, str]:
    """Chosen from the checks of the whole study, so that all panels agree."""
    is_tail_bound = (checks["quantity"] == quantity) & (checks["allowed"] > 0)
    statement_ids = checks.loc[is_tail_bound, "statement"].unique()
    return dict(zip(statement_ids, cycle(MARKERS[1:])))


def _draw_bounds(
    panel: Panel, curve: Curve, checks: pd.DataFrame, deltas: Array, markers: dict[str, str]
) -> None:
    """A separable bound can be rescaled to any δ, and is a line. Any other is a single marker."""
    for position, check in enumerate(checks.itertuples()):
        label = bound_label(check.statement, check.version)
        style = bound_style(check.version)
        statement = STATEMENTS.get(check.statement)
        if statement is not None and statement.separable:
            if statement is not LEMMA_1:
                style |= {"color": GREEN, "linewidth": 1.1}
            growth = np.array([statement.growth(check.allowed, delta) for delta in deltas])
            panel.line(deltas, check.bound * growth, label, style)
        else:
            style |= {"marker": markers[check.statement], "markersize": 7, "linestyle": ""}
            panel.line([check.allowed], [check.bound], label, style)
        mark_verdicts(panel, curve, checks.iloc[[position]], np.array([check.allowed]))

"""The bounds of statements and of a user's claims, beside the measurements that they limit.

An argument named `checks` holds some of one curve's rows of the study's table of that name. Their
index is the position of their point on the curve.
"""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.analysis import estimates
from stabexp.analysis.quantities import QUANTITIES
from stabexp.analysis.sweeps import Curve
from stabexp.analysis.verdicts import inconclusive_reason, is_above
from stabexp.report import words
from stabexp.report.figures.labels import axis_label, bound_label
from stabexp.report.figures.panel import Panel
from stabexp.report.figures.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    KIND_MARKERS,
    PALETTE,
    RED,
    VERSION_STYLES,
    Style,
    bound_style,
    measured_style,
)
from stabexp.theory.claims import KINDS
from stabexp.theory.statements import STATEMENTS

# The statements that bound the distance, and so give a value of α.
ALPHA_STATEMENTS = [name for name in STATEMENTS if STATEMENTS[name].quantity == "distance"]
# The statements about the complexity of a ball around the mean fit.
_BALL_STATEMENTS = [name for name in STATEMENTS if STATEMENTS[name].ball]

_CLAIM_COLOURS = [colour for colour in PALETTE if colour != INK]
_CLAIM_MARKERS = "vP<X>h"
_RADIUS_NAMES = {"user": "stated", "plug_in": "plug-in"}  # other versions keep their name


def is_signed(curve: Curve, quantity: str) -> bool:
    """Whether the quantity's axis always shows 0. For a user's quantity, the values decide."""
    return curve.quantities[quantity].signed and quantity in QUANTITIES


def draw_claims(panel: Panel, curves: Sequence[Curve], names: Sequence[str]) -> None:
    """Draw the named statements or claims, and the measurements with which they are checked."""
    quantities = _bounded_quantities(curves, names)
    has_several_quantities = len(quantities) > 1
    claim_styles = _claim_styles(names)
    for curve in panel.iterate(curves, quantities[0]):
        if panel.curve_colour:  # colour tells the curves apart, so markers tell the claims apart
            for style, marker in zip(claim_styles.values(), cycle(_CLAIM_MARKERS)):
                style["marker"] = marker
        all_checks = curve.checks(*names, *claim_styles)
        for quantity, checks in all_checks.groupby("quantity", sort=False):
            suffix = f" ({curve.quantities[quantity].label})" if has_several_quantities else ""
            _draw_measurements(panel, curve, checks, suffix)
            _draw_bounds(panel, curve, checks, claim_styles)
    label = axis_label(curves, "value" if has_several_quantities else quantities[0])
    signed = any(is_signed(curves[0], quantity) for quantity in quantities)
    panel.finish_sweep(curves[0].x_name, label, signed=signed)


def _bounded_quantities(curves: Sequence[Curve], names: Sequence[str]) -> list[str]:
    quantities: list[str] = []
    for curve in curves:
        quantities.extend(curve.checks(*names)["quantity"])
    return list(dict.fromkeys(quantities))


def _claim_styles(names: Sequence[str]) -> dict[str, Style]:
    """How the claims differ from the usual style of a bound, by name.

    Several claims each get a colour. A single statement keeps the usual style, and brings its
    companion into the figure, in green.
    """
    if len(names) > 1:
        return {name: {"color": colour} for name, colour in zip(names, cycle(_CLAIM_COLOURS))}
    statement = STATEMENTS.get(names[0])
    if statement is not None and statement.companion:
        return {statement.companion: {"color": GREEN, "linewidth": 1.1, "zorder": 2.2}}
    return {}


def draw_bracket(panel: Panel, curves: Sequence[Curve]) -> None:
    """Show the range of the true α: above every measured distance, and below a sure bound."""
    for curve in panel.iterate(curves, "distance", allow_rows=True):
        checks = curve.checks(*ALPHA_STATEMENTS)
        checks = checks[checks["kind"] == "sure"]
        if (checks["version"] == "sharp").any():  # the sharp α is never above the corrected α
            checks = checks[checks["version"] != "corrected"]
        largest = curve.values_by_point(curve.summary("distance"), "max")
        witness = _witness_distances(curve)
        _draw_mean(panel, curve, "distance", "mean of random pairs")
        panel.line(curve.x, largest, "largest of random pairs", measured_style("^"))
        _draw_witness(panel, curve, witness)
        _draw_bounds(panel, curve, checks, claim_styles={})
        # A bound that depends on the seed limits only the seeds that were drawn.
        if not curve.learner_info["randomised"]:
            valid = checks[(checks["version"] != "printed") & (checks["verdict"] != "violated")]
            lower = np.fmax(witness, largest)
            upper = curve.values_by_point(valid, "bound_max")
            panel.band(curve.x, lower, upper, "range of the true α", BLUE)
    panel.finish_sweep(curves[0].x_name, axis_label(curves, "distance"))


def _witness_distances(curve: Curve) -> Array:
    return curve.values_by_point(curve.table("witnesses"), "distance")


def _draw_witness(panel: Panel, curve: Curve, values: Array) -> None:
    panel.line(curve.x, values, "witness of the search", measured_style("*") | {"markersize": 9})


def _draw_mean(panel: Panel, curve: Curve, quantity: str, label: str) -> None:
    mean, low, high = estimates.summary_band(curve, quantity, "mean")
    panel.line(curve.x, mean, label, measured_style("o"))
    panel.band(curve.x, low, high)


def _is_about_a_ball(checks: pd.DataFrame) -> bool:
    return bool(checks["statement"].isin(_BALL_STATEMENTS).any())


def _marker(curve: Curve, checks: pd.DataFrame) -> str:
    """The marker of a bound and its measurement. A level other than 1 − δ gets a diamond."""
    first = checks.iloc[0]
    point = checks.index[0]
    if first["kind"] == "probability" and first["allowed"] != curve.parameter("delta")[point]:
        return "D"
    return KIND_MARKERS[first["kind"]]


def _draw_measurements(panel: Panel, curve: Curve, checks: pd.DataFrame, suffix: str) -> None:
    """Draw the statistics of one quantity that `checks` limit: maximum, mean or quantiles.

    The `suffix` of the labels names the quantity, where the figure has several.
    """
    quantity = checks["quantity"].iloc[0]
    kinds = set(checks["kind"])
    if "sure" in kinds:
        _draw_maximum(panel, curve, checks[checks["kind"] == "sure"], suffix)
    if _is_about_a_ball(checks):
        _draw_mean(panel, curve, quantity, "measured, ball of the measured radius")
    elif "sure" in kinds or "mean" in kinds:
        _draw_mean(panel, curve, quantity, f"measured mean{suffix}")
        panel.forecast(curve.x, estimates.forecast(curve, quantity, "mean"))
    for failure_probability, checks_at_level in checks.groupby("allowed"):
        _draw_quantile(panel, curve, checks_at_level, failure_probability, suffix)


def _draw_maximum(panel: Panel, curve: Curve, checks: pd.DataFrame, suffix: str) -> None:
    """Draw the largest value among the random trials, and the witness of a search."""
    quantity = checks["quantity"].iloc[0]
    largest = curve.values_by_point(curve.summary(quantity), "max")
    panel.line(curve.x, largest, f"largest measured{suffix}", measured_style("^"))
    if quantity == "distance":
        witness = _witness_distances(curve)
    else:
        # A check reports the witness only where the witness came closest to the bound. After the
        # sort, `along` keeps the largest report at each point.
        reported = curve.values_by_point(checks.sort_values("measured"), "measured")
        witness = np.where(reported > largest, reported, np.nan)
    _draw_witness(panel, curve, witness)


def _draw_quantile(
    panel: Panel, curve: Curve, checks: pd.DataFrame, failure_probability: float, suffix: str
) -> None:
    quantity = checks["quantity"].iloc[0]
    level = 1 - failure_probability
    measured = curve.values_by_point(checks, "measured")
    label = f"measured {words.percent(level)} quantile{suffix}"
    panel.line(curve.x, measured, label, measured_style(_marker(curve, checks)))
    panel.forecast(curve.x, estimates.forecast_quantile(curve, quantity, failure_probability))

    estimate = estimates.quantile(curve, curve.quantities[quantity], level)
    _, low, high = np.where(np.isnan(measured), np.nan, estimate)
    panel.band(curve.x, low, high)


def _draw_bounds(
    panel: Panel, curve: Curve, checks: pd.DataFrame, claim_styles: Mapping[str, Style]
) -> None:
    """Draw one line for each statement, version and kind of bound in `checks`."""
    has_several_kinds = checks["kind"].nunique() > 1
    bounds = checks.groupby(["statement", "version", "kind"], sort=False)
    for (name, version, kind), bound_checks in bounds:
        label = bound_label(name, version)
        style = bound_style(version, _marker(curve, bound_checks)) | claim_styles.get(name, {})
        if has_several_kinds:
            label += f", {KINDS[kind]}"
            if kind == "sure":  # the sure bound may coincide with the bound on the mean
                style["markersize"] = 9
        if version == "printed" and len(curve.points) == 1:  # a single point shows no dashes
            style |= {"fillstyle": "left", "markerfacecoloralt": style["color"]}
        _draw_bound(panel, curve, bound_checks, label, style)


def _draw_bound(panel: Panel, curve: Curve, checks: pd.DataFrame, label: str, style: Style) -> None:
    """Draw one bound, and mark where it is vacuous, violated or inconclusive."""
    name, version, kind = checks.iloc[0][["statement", "version", "kind"]]
    # Each draw may have its own sure bound. Only the largest limits the largest measurement.
    checked_bound = curve.values_by_point(checks, "bound")
    drawn_bound = curve.values_by_point(checks, "bound_max") if kind == "sure" else checked_bound
    varies = ~np.isclose(drawn_bound, checked_bound, rtol=1e-9, atol=0, equal_nan=True)
    depends_on_seed = version == "corrected" and kind == "sure" and curve.learner_info["randomised"]
    if depends_on_seed or varies.any():
        label += " (its maximum)"
    panel.line(curve.x, drawn_bound, label, style)
    if np.isinf(drawn_bound).any():
        panel.note(f"{bound_label(name, version)}: not drawn where infinite")

    if _is_about_a_ball(checks):
        _draw_ball_measurement(panel, curve, checks, version)
    _mark_vacuous(panel, curve, drawn_bound, _points_with(checks, "vacuous"))
    mark_verdicts(panel, curve, checks, curve.x[checks.index])
    violated = _points_with(checks, "violated")
    _mark_exceeded_bound(panel, curve, checked_bound, violated[varies[violated]])


def _points_with(checks: pd.DataFrame, verdict: str) -> Array:
    """The positions on the curve at which the checks have this verdict."""
    return np.asarray(checks.index[checks["verdict"] == verdict])


def _draw_ball_measurement(panel: Panel, curve: Curve, checks: pd.DataFrame, version: str) -> None:
    """Each version of a bound on a ball has its own radius, and so its own measurement."""
    label = f"measured, ball of the {_RADIUS_NAMES.get(version, version)} radius"
    cross = {"marker": "+", "markersize": 11, "linestyle": "", "zorder": 3}
    panel.line(
        curve.x, curve.values_by_point(checks, "measured"), label, VERSION_STYLES[version] | cross
    )


def _mark_vacuous(panel: Panel, curve: Curve, bound: Array, points: Array) -> None:
    label = "vacuous: above the trivial bound"
    cross = {"marker": "x", "markersize": 9, "color": GREY, "linestyle": "", "zorder": 2.9}
    panel.line(curve.x[points], bound[points], label, cross, is_annotation=True)


def _mark_exceeded_bound(panel: Panel, curve: Curve, bound: Array, points: Array) -> None:
    """Where the line shows a maximum over draws, add the bound of the draw that violated it."""
    label = "the ringed draw’s own bound"
    dash = {"marker": "_", "markersize": 12, "markeredgewidth": 1.5, "linestyle": ""}
    style = dash | {"color": RED, "zorder": 4}
    panel.line(curve.x[points], bound[points], label, style, is_annotation=True)


def mark_verdicts(panel: Panel, curve: Curve, checks: pd.DataFrame, x: Array) -> None:
    """Mark the violated and the inconclusive `checks` of one bound. `x` has one value for each."""
    first = checks.iloc[0]
    measured = checks["measured"].to_numpy()

    is_violated = (checks["verdict"] == "violated").to_numpy()
    label = f"violates {bound_label(first['statement'], first['version'])}"
    panel.mark_violated(x[is_violated], measured[is_violated], label)

    is_inconclusive = checks["inconclusive"].to_numpy()
    remedy = curve.quantities[first["quantity"]].remedy
    any_above = is_above(checks[is_inconclusive]).any()
    label = f"inconclusive: {inconclusive_reason(first['kind'], remedy, any_above)}"
    panel.mark_inconclusive(x[is_inconclusive], measured[is_inconclusive], label)

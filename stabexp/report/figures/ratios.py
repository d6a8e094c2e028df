"""All learners on one chart: how close each comes to its printed and its corrected bounds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from stabexp.analysis.sweeps import Curve
from stabexp.report import words
from stabexp.report.figures import scales
from stabexp.report.figures.labels import literal
from stabexp.report.figures.panel import Panel
from stabexp.report.figures.statements import ALPHA_STATEMENTS
from stabexp.report.figures.style import INK, KIND_MARKERS, VERSION_STYLES
from stabexp.theory.statements import LEMMA_1
from stabexp.theory.versions import VERSIONS

# Each learner has one row of the chart, and the two versions sit above and below its middle.
_VERSION_OFFSETS = {"printed": -0.17, "corrected": 0.17}

# The bounds on the deformed gap count here as a kind of their own, "gap".
_KIND_LABELS = {
    "sure": "sure α",
    "mean": "α on average",
    "probability": LEMMA_1.title,
    "gap": "Theorem 3 or 4",
}
_MARKERS = KIND_MARKERS | {"gap": "P"}

# A vacuous bound with a smaller ratio would squeeze all the others into one end of the axis.
_MIN_VACUOUS_RATIO = 1e-6


class _Ratios(NamedTuple):
    """The largest ratios measured / bound, for one learner and one version and kind of bound."""

    version: str
    kind: str
    y: float
    largest: float
    largest_violated: float  # NaN if no check is violated
    largest_inconclusive: float  # NaN if no check is inconclusive


def ratio_checks(curve: Curve) -> pd.DataFrame:
    """The checks whose ratios the chart shows."""
    checks = curve.checks(*ALPHA_STATEMENTS, LEMMA_1.id, "thm3", "thm4")
    ratio = checks["ratio"]
    is_gap = checks["quantity"] == "deformed_gap"
    # The deformed gap is usually negative, and then has no place on a logarithmic axis.
    has_place = np.isfinite(ratio) & (~is_gap | (ratio > 0))
    is_far_off = (checks["verdict"] == "vacuous") & (ratio < _MIN_VACUOUS_RATIO)
    is_shown_version = checks["version"].isin(list(_VERSION_OFFSETS))
    checks = checks.assign(kind=checks["kind"].mask(is_gap, "gap"))
    return checks[is_shown_version & has_place & ~is_far_off]


def draw_ratios(panel: Panel, curves: Sequence[Curve]) -> None:
    ax = panel.ax
    labels = []
    ratios = []
    for row, curve in enumerate(curves):
        checks = ratio_checks(curve)
        labels.append(_row_label(curve, checks))
        ratios += _largest_ratios(checks, row)
    _draw_markers(panel, ratios)
    _mark_verdicts(panel, ratios)

    panel.annotations["measured = bound"] = ax.axvline(1, color=INK, linewidth=1.2)
    ax.update_datalim([(0.7, 0), (1.4, 0)])  # keeps some room on both sides of that line
    scales.set_log_scale(ax, "x", np.append(panel.x_values, 1))
    ax.autoscale_view()
    ax.set_xlabel("measured / bound, at its largest")
    panel.label_rows(labels)
    ax.grid(False, axis="y")
    for shaded_row in range(0, len(labels), 2):
        ax.axhspan(shaded_row - 0.5, shaded_row + 0.5, color="0.945", linewidth=0, zorder=0)


def _row_label(curve: Curve, checks: pd.DataFrame) -> str:
    smallest = checks["n"].min()
    largest = checks["n"].max()
    sizes = f"{smallest:,}" if smallest == largest else f"{smallest:,} to {largest:,}"
    return f"{literal(curve.label, 38, 3)}\nn = {sizes}, {words.norm(curve.learner_info['norm'])}"


def _largest_ratios(checks: pd.DataFrame, row: int) -> list[_Ratios]:
    return [
        _Ratios(
            version=version,
            kind=kind,
            y=row + _VERSION_OFFSETS[version],
            largest=group["ratio"].max(),
            largest_violated=group.loc[group["verdict"] == "violated", "ratio"].max(),
            largest_inconclusive=group.loc[group["inconclusive"], "ratio"].max(),
        )
        for (version, kind), group in checks.groupby(["version", "kind"])
    ]


def _draw_markers(panel: Panel, ratios: list[_Ratios]) -> None:
    for version in _VERSION_OFFSETS:
        colour = VERSION_STYLES[version]["color"]
        style = {"color": colour, "linestyle": "", "markersize": 6.5, "zorder": 3}
        style["markerfacecolor"] = "none" if version == "printed" else colour
        for kind, kind_label in _KIND_LABELS.items():
            points = [point for point in ratios if point.version == version and point.kind == kind]
            panel.line(
                [point.largest for point in points],
                [point.y for point in points],
                f"{kind_label}, {VERSIONS[version]}",
                style | {"marker": _MARKERS[kind]},
            )


def _mark_verdicts(panel: Panel, ratios: list[_Ratios]) -> None:
    violated = [point for point in ratios if not np.isnan(point.largest_violated)]
    panel.mark_violated(
        [point.largest_violated for point in violated],
        [point.y for point in violated],
    )
    inconclusive = [point for point in ratios if not np.isnan(point.largest_inconclusive)]
    panel.mark_inconclusive(
        [point.largest_inconclusive for point in inconclusive],
        [point.y for point in inconclusive],
        "inconclusive: neither refuted nor supported",
    )

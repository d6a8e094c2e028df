"""All learners on one chart: how close each comes to its printed and its corrected bounds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stabexp.analysis.sweeps import Curve
from stabexp.report import words
from stabexp.report.figures import scales
from stabexp.report.figures.panel import INK, LOOKS, MARKERS, Panel, literal
from stabexp.report.figures.statements import ALPHAS
from stabexp.theory.statements import LEMMA_1
from stabexp.theory.versions import VERSIONS

_OFFSETS = {"printed": -0.17, "corrected": 0.17}
_CLAIMS = {"sure": "sure α", "mean": "α on average", "probability": LEMMA_1.title}
_CLAIMS["gap"] = "Theorem 3 or 4"
_MARKERS = MARKERS | {"gap": "P"}


def compared(curve: Curve) -> Any:
    rows = curve.checks(*ALPHAS, LEMMA_1.id, "thm3", "thm4")
    on_gap = rows["quantity"] == "deformed_gap"  # it is usually negative, and then has no place
    rows = rows.assign(kind=rows["kind"].mask(on_gap, "gap"))[~on_gap | (rows["ratio"] > 0)]
    rows = rows[(rows["verdict"] != "vacuous") | ~(rows["ratio"] < 1e-6)]  # it would crush the rest
    return rows[rows["version"].isin(list(_OFFSETS)) & np.isfinite(rows["ratio"])]


def ratios(panel: Panel, curves: Sequence[Curve]) -> None:
    labels, points = [], []
    for k, curve in enumerate(curves):
        rows = compared(curve)
        sizes = " to ".join(dict.fromkeys(f"{n:,}" for n in (rows["n"].min(), rows["n"].max())))
        labels.append(
            f"{literal(curve.label, 38, 3)}\nn = {sizes}, {words.norm(curve.about['norm'])}"
        )
        for (version, kind), own in rows.groupby(["version", "kind"]):
            violated = own.loc[own["verdict"] == "violated", "ratio"].max()
            unsure = own.loc[own["inconclusive"], "ratio"].max()
            points.append(
                (version, kind, own["ratio"].max(), k + _OFFSETS[version], violated, unsure)
            )
    for version in _OFFSETS:
        colour = LOOKS[version]["color"]
        look = {"color": colour, "linestyle": "", "markersize": 6.5, "zorder": 3}
        look["markerfacecolor"] = "none" if version == "printed" else colour
        for kind, claim in _CLAIMS.items():
            chosen = np.array([p[2:4] for p in points if p[:2] == (version, kind)]).reshape(-1, 2)
            label = f"{claim}, {VERSIONS[version]}"
            panel.line(chosen[:, 0], chosen[:, 1], label, look | {"marker": _MARKERS[kind]})
    rings = np.array([(p[4], p[3]) for p in points if not np.isnan(p[4])]).reshape(-1, 2)
    panel.ring(rings[:, 0], rings[:, 1])
    open_ = np.array([(p[5], p[3]) for p in points if not np.isnan(p[5])]).reshape(-1, 2)
    panel.query(open_[:, 0], open_[:, 1], "inconclusive: above, but within chance or error")
    panel.keys["measured = bound"] = panel.ax.axvline(1, color=INK, linewidth=1.2)
    panel.ax.update_datalim([(0.7, 0), (1.4, 0)])
    scales.scale(panel.ax, "x", np.append(panel.xs, 1))
    panel.ax.autoscale_view()
    panel.ax.set_xlabel("measured / bound, at its largest")
    panel.name_rows(labels)
    panel.ax.grid(False, axis="y")
    for k in range(0, len(labels), 2):
        panel.ax.axhspan(k - 0.5, k + 0.5, color="0.945", linewidth=0, zorder=0)

"""The figures of one training set: its rows, the coefficients and the predictions."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Patch

from stabexp.analysis.results import Influence
from stabexp.data.perturbations import as_perturbation
from stabexp.report import catalogue, words
from stabexp.report.digest import unit_of
from stabexp.report.figures import instability, scales
from stabexp.report.figures.panel import BLUE, INK, VERMILION, Drawing, Panel, literal

_BARS, _COLUMNS, _TERMS = 20, 7, 15


def drawing(result: Influence, figure: str) -> Drawing:
    one, two = (
        "it needs resamples and one output",
        "it needs resamples of two-class probabilities on the table’s rows",
    )
    stored, single = partial(instability.stored, result), partial(instability.single_output, result)
    draw, has_data, why_not = {
        "ranking": (ranking, result.rows["distance"].count(), "no row was ranked"),
        "coefficients": (coefficients, len(result.coefficients), "no coefficients were compared"),
        "predictions": (predictions, result.predictions["low"].count(), "no resample was fitted"),
        "prediction_instability": (instability.predictions, len(stored("prediction")), one),
        "mape": (instability.mape, len(single("mape")), one),
        "classification_instability": (
            instability.classification,
            len(single("flip_rate")),
            "it needs resamples and two classes",
        ),
        "calibration_instability": (instability.calibration, len(stored("calibration")), two),
        "decision_curve": (instability.decision_curve, len(stored("net_benefit")), two),
    }[figure]
    if not has_data:
        raise catalogue.NoDataError(why_not)
    return Drawing(lambda panel, _: draw(panel, result))


def _ranked(result: Influence) -> Any:
    return result.rows.dropna(subset="distance").sort_values("rank")


def _verb(result: Influence) -> str:
    return as_perturbation(result.info["settings"]["perturbation"])._done


def _name_rows(panel: Panel, labels: Any, total: int, unit: str = "row") -> None:
    panel.name_rows([literal(label, 34) for label in labels])
    panel.ax.set_ylabel(f"{unit} (top {len(labels)} of {total:,})" if total > len(labels) else unit)
    panel.ax.grid(False, axis="y")
    scales.linear(panel.ax.xaxis, 4)


def ranking(panel: Panel, result: Influence) -> None:
    ax, ranked = panel.ax, _ranked(result)
    top = ranked.head(_BARS)
    within = top["within_noise"].to_numpy(dtype=bool)
    ax.barh(range(len(top)), top["distance"], 0.7, color=np.where(within, "0.75", BLUE))
    if (errors := top["replacement_error"].fillna(0)).any():
        ends = (top["distance"] - errors).clip(0), top["distance"] + errors
        label = "± one standard error, from the choice of replacements"
        panel.legend[label] = ax.hlines(range(len(top)), *ends, color=INK, linewidth=1.2)
    if within.any():
        if not within.all():
            panel.legend["stands out from the noise"] = Patch(color=BLUE)
        panel.legend["within the noise"] = Patch(color="0.75")
    for label, value, colour, style in (
        ("reseeding alone", top["reseed_noise"].iloc[0], VERMILION, (0, (6, 2))),
        ("reordering the rows alone", top["reorder_noise"].iloc[0], INK, (0, (1, 1.5))),
        (f"median {unit_of(result)}", ranked["distance"].median(), INK, "-"),
    ):
        if value > 0:
            line = ax.axvline(value, color=colour, linestyle=style, linewidth=1.2, label=label)
            panel.legend[f"{label}: {words.number(value)}"] = line
    _name_rows(panel, top["row"], len(ranked), unit_of(result))
    reach = max((top["distance"] + errors).max(), *top[["reseed_noise", "reorder_noise"]].max())
    ax.set_xlim(0, 1.05 * reach or 1)
    ax.set_xlabel(
        f"distance when the {unit_of(result)} is {_verb(result)}, {words.norm(result.norm)}"
    )


def coefficients(panel: Panel, result: Influence) -> None:
    ax, table = panel.ax, result.coefficients
    # By place, not by name: two rows or two terms may share a name.
    worked = result.rows[result.rows["row"].isin(table["row"]) & result.rows["distance"].notna()]
    changes = table["change"].to_numpy().reshape(len(worked), -1)
    terms = table.head(changes.shape[1])
    top = np.argsort(worked["rank"].to_numpy())[:_COLUMNS]
    largest = np.abs(changes).max(axis=0)
    relative = changes / np.where(largest > 0, largest, 1)
    # Terms differ in units, so take those in which the top rows stand out most from the rest.
    stands_out = np.abs(relative[top]).max(axis=0) / np.maximum(np.abs(relative).mean(axis=0), 1e-9)
    shown = np.sort(np.argsort(-stands_out, kind="stable")[:_TERMS])
    colours = LinearSegmentedColormap.from_list("", ["#5BA7D6", "white", "#EE9455"])
    edges = np.arange(len(top) + 1) - 0.5, np.arange(len(shown) + 1) - 0.5
    ax.pcolormesh(*edges, relative[top][:, shown].T, cmap=colours, vmin=-1, vmax=1, ec="white")
    for (i, j), change in np.ndenumerate(changes[top][:, shown]):
        ax.text(i, j, words.number(change, 2), ha="center", va="center", fontsize=6.8)
    several = terms["output"].nunique() > 1
    labels = [
        f"{t.term} → {t.output}" if several else t.term for t in terms.iloc[shown].itertuples()
    ]
    panel.name_rows([literal(label, 30) for label in labels])
    ax.set_ylabel(f"term ({len(shown)} of {len(terms):,})" if len(terms) > len(shown) else "term")
    names = [literal(row, 24) for row in worked["row"].iloc[top]]
    tilt: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(top)), names, fontsize=8, **(tilt if max(map(len, names)) > 8 else {}))
    ax.set_xlim(-0.5, len(top) - 0.5)
    ax.set_xlabel(f"{unit_of(result)} {_verb(result)}, by rank in the {words.norm(result.norm)}")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.grid(False)
    panel.legend[f"the {unit_of(result)} raises the coefficient"] = Patch(color=colours(1.0))
    panel.legend[f"the {unit_of(result)} lowers it"] = Patch(color=colours(0.0))
    panel.remark("full colour: the term’s largest change")


def least_stable(result: Influence) -> Any:
    """One line for each row, with its most variable output; the least stable row first."""
    table = result.predictions
    outputs = max(table["output"].nunique(), 1)
    table = table.assign(width=table["high"] - table["low"], place=np.arange(len(table)) // outputs)
    table = table.dropna(subset="width").sort_values(["flip_rate", "width"], ascending=False)
    return pd.DataFrame(table.drop_duplicates("place"))


def predictions(panel: Panel, result: Influence) -> None:
    ax, rows = panel.ax, least_stable(result)
    top = rows.head(_BARS)
    if (top["flip_rate"] > 0).any():
        top = top[top["flip_rate"] > 0]
        ax.barh(range(len(top)), top["flip_rate"], 0.7, color=BLUE)
        _name_rows(panel, top["row"], len(rows))
        ax.xaxis.set_major_formatter(lambda share, _: words.percent(share))
        ax.set_xlabel(
            f"share of resamples that change the label, {words.threshold(result.info, True)}"
        )
        return
    low, high = top["low"] - top["prediction"], top["high"] - top["prediction"]
    bars = ax.hlines(range(len(top)), low, high, color=BLUE, linewidth=5)
    panel.legend["middle 95% of the refits"] = bars
    panel.legend["the fit on all rows"] = ax.axvline(0, color=INK, linewidth=1.2)
    several = result.predictions["output"].nunique() > 1
    labels = [f"{r.row} → {r.output}" if several else r.row for r in top.itertuples()]
    _name_rows(panel, labels, len(rows))
    reach = 1.05 * max(-low.min(), high.max(), 0) or 1
    ax.set_xlim(-reach, reach)
    outputs = next(iter(result.info["learners"].values()))["outputs"]
    ax.set_xlabel(f"change in the {outputs} under resampling")

"""The figures of an influence result: its rows, the coefficients and the predictions.

A figure needs an entry in `_FIGURES`, and its title and caption in `report/catalogue.py`.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Patch

from stabexp._types import Array
from stabexp.analysis.digest import TableRow, ranked_rows, unknown_predictions
from stabexp.analysis.results import Influence
from stabexp.data.perturbations import as_perturbation
from stabexp.errors import InputError, check_choice
from stabexp.report import catalogue, flip_text, words
from stabexp.report.digest import unit_of
from stabexp.report.figures import conclusions, instability, scales
from stabexp.report.figures.labels import literal
from stabexp.report.figures.panel import Drawing, Panel
from stabexp.report.figures.style import BLUE, INK, VERMILION, Style
from stabexp.report.requests import Request

_MAX_BARS = 20
_MAX_HEATMAP_COLUMNS = 7
_MAX_HEATMAP_TERMS = 15
_MAX_UNTILTED_LENGTH = 8  # of a label under the heat map, in characters
_NOISE_GREY = "0.75"


def _perturbation_verb(result: Influence) -> str:
    """What was done to a row, such as "removed"."""
    return as_perturbation(result.info["settings"]["perturbation"])._participle


def _label_bars(panel: Panel, labels: Collection[object], total: int, unit: str = "row") -> None:
    """Name the bars of a chart that shows the top few of `total` rows or groups."""
    ax = panel.ax
    panel.label_rows([literal(label, 34) for label in labels])
    ax.set_ylabel(f"{unit} (top {len(labels)} of {total:,})" if total > len(labels) else unit)
    ax.grid(False, axis="y")
    scales.set_linear_ticks(ax.xaxis, max_intervals=4)


def _mark_failures(panel: Panel, texts: Iterable[str]) -> None:
    """Shade the first lines of a chart across its width, each with a text on what failed."""
    ax = panel.ax
    for y, text in enumerate(texts):
        ax.axhspan(y - 0.45, y + 0.45, color=VERMILION, alpha=0.18, linewidth=0, zorder=0)
        place = ax.get_yaxis_transform()
        ax.text(0.99, y, text, transform=place, ha="right", va="center", fontsize=7)


def _failure_text(row: TableRow, result: Influence) -> str:
    if "pool" in result.info:
        return "unknown: too few bags"
    draws = result.info["settings"]["draws"]
    if row.failed == draws:
        return "no refit worked"
    return f"{row.failed:,} of {draws:,} refits failed"


def draw_ranking(panel: Panel, result: Influence) -> None:
    """Draw a bar for each of the most influential rows, and lines for the noise to judge by."""
    ax = panel.ax
    unit = unit_of(result)
    ranked = ranked_rows(result)
    top = ranked.head(_MAX_BARS)
    distances = top["distance"].fillna(0)
    has_pool = "pool" in result.info
    errors = top["monte_carlo_error" if has_pool else "replacement_error"].fillna(0)
    is_noise = top["within_noise"].to_numpy(dtype=bool)

    ax.barh(range(len(top)), distances, height=0.7, color=np.where(is_noise, _NOISE_GREY, BLUE))
    if errors.any():
        low = (distances - errors).clip(0)
        error_bars = ax.hlines(range(len(top)), low, distances + errors, color=INK, linewidth=1.2)
        source = "the pool of bags" if has_pool else "the choice of replacements"
        panel.legend[f"± one standard error, from {source}"] = error_bars
    if is_noise.any():
        if not is_noise.all():
            panel.legend["stands out from the noise"] = Patch(color=BLUE)
        panel.legend["within the noise"] = Patch(color=_NOISE_GREY)
    failed = top[top["failed"] > 0].itertuples()
    _mark_failures(panel, [_failure_text(row, result) for row in failed])
    largest_reference = _draw_reference_lines(panel, result, unit)

    _label_bars(panel, top["row"], len(ranked), unit)
    largest = max((distances + errors).max(), largest_reference)
    ax.set_xlim(0, 1.05 * largest if largest else 1)
    verb = _perturbation_verb(result)
    ax.set_xlabel(f"distance when the {unit} is {verb}, {words.norm(result.norm)}")


def _draw_reference_lines(panel: Panel, result: Influence, unit: str) -> float:
    """Mark how far each kind of noise and the median row move the model. Return the furthest."""
    ranked = result.rows
    noise = result.info.get("noise", {})  # earlier releases did not record it
    references = [
        ("reseeding alone", ranked["reseed_noise"].iloc[0], VERMILION, (0, (6, 2))),
        ("reordering the rows alone", ranked["reorder_noise"].iloc[0], INK, (0, (1, 1.5))),
        ("a tiny change alone", noise.get("nudged", 0), VERMILION, (0, (3, 1, 1, 1))),
        ("the solver’s tolerance alone", noise.get("tolerance", 0), INK, (0, (6, 2))),
        (f"median {unit}", ranked["distance"].median(), INK, "-"),
    ]
    for label, distance, colour, dashes in references:
        if distance > 0:
            style: Style = {"color": colour, "linestyle": dashes, "linewidth": 1.2}
            line = panel.ax.axvline(distance, label=label, **style)
            panel.legend[f"{label}: {words.number(distance)}"] = line
    return float(np.nanmax([distance for _, distance, _, _ in references]))


def draw_coefficients(panel: Panel, result: Influence) -> None:
    """Draw a heat map of how each of the top rows (across) changes each coefficient (down)."""
    ax = panel.ax
    table = result.coefficients
    # The table has one block of terms for each compared row. Both are found by position, not by
    # name, since two rows or two terms may share a name.
    is_compared = result.rows["row"].isin(table["row"]) & result.rows["distance"].notna()
    compared_rows = result.rows[is_compared]
    changes = table["change"].to_numpy().reshape(len(compared_rows), -1)  # (rows, terms)
    terms = table.head(changes.shape[1])

    is_undetermined = np.isnan(changes)
    known_changes = np.where(is_undetermined, 0, changes)
    largest_changes = np.abs(known_changes).max(axis=0)
    relative_changes = known_changes / np.where(largest_changes > 0, largest_changes, 1)
    top_rows = np.argsort(compared_rows["rank"].to_numpy())[:_MAX_HEATMAP_COLUMNS]
    # To lose a term altogether counts as its largest change.
    shown_terms = _most_affected_terms(np.where(is_undetermined, 1, relative_changes), top_rows)
    cells = np.ix_(top_rows, shown_terms)

    colours = LinearSegmentedColormap.from_list("", ["#5BA7D6", "white", "#EE9455"])
    x_edges = np.arange(len(top_rows) + 1) - 0.5
    y_edges = np.arange(len(shown_terms) + 1) - 0.5
    shades = relative_changes[cells].T
    ax.pcolormesh(x_edges, y_edges, shades, cmap=colours, vmin=-1, vmax=1, ec="white")
    for (x, y), change in np.ndenumerate(changes[cells]):
        text = "?" if np.isnan(change) else words.number(change, 2)
        ax.text(x, y, text, ha="center", va="center", fontsize=6.8)

    unit = unit_of(result)
    _label_terms(panel, terms, shown_terms)
    _label_columns(panel, compared_rows["row"].iloc[top_rows])
    ax.set_xlabel(f"{unit} {_perturbation_verb(result)}, by rank in the {words.norm(result.norm)}")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.grid(False)
    panel.legend[f"the {unit} raises the coefficient"] = Patch(color=colours(1.0))
    panel.legend[f"the {unit} lowers it"] = Patch(color=colours(0.0))
    note = "full colour: the term’s largest change"
    if is_undetermined[cells].any():
        note += f"; ?: not determined without the {unit}"
    panel.note(note)


def _most_affected_terms(relative_changes: Array, top_rows: Array) -> Array:
    """The positions, in order, of the terms in which the top rows stand out most from the rest.

    Terms differ in units, so the sizes of their changes, of shape (rows, terms), do not compare.
    """
    sizes = np.abs(relative_changes)
    prominence = sizes[top_rows].max(axis=0) / np.maximum(sizes.mean(axis=0), 1e-9)
    most_prominent = np.argsort(-prominence, kind="stable")[:_MAX_HEATMAP_TERMS]
    return np.sort(most_prominent)


def _label_terms(panel: Panel, terms: pd.DataFrame, shown_terms: Array) -> None:
    has_several_outputs = terms["output"].nunique() > 1
    labels = []
    for row in terms.iloc[shown_terms].itertuples():
        label = f"{row.term} → {row.output}" if has_several_outputs else row.term
        labels.append(literal(label, 30))
    panel.label_rows(labels)
    shows_all = len(labels) == len(terms)
    panel.ax.set_ylabel("term" if shows_all else f"term ({len(labels)} of {len(terms):,})")


def _label_columns(panel: Panel, row_names: pd.Series) -> None:
    labels = [literal(name, 24) for name in row_names]
    style: Style = {"fontsize": 8}
    if max(len(label) for label in labels) > _MAX_UNTILTED_LENGTH:
        style |= {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    panel.ax.set_xticks(range(len(labels)), labels, **style)
    panel.ax.set_xlim(-0.5, len(labels) - 0.5)


def _least_stable_predictions(result: Influence) -> pd.DataFrame:
    """The most variable output of each row of the data, with the least stable row first."""
    table = result.predictions
    output_count = max(table["output"].nunique(), 1)
    table = table.assign(
        width=table["high"] - table["low"],
        row_position=np.arange(len(table)) // output_count,
    )
    table = table.dropna(subset="width").sort_values(["flip_rate", "width"], ascending=False)
    return table.drop_duplicates("row_position")


def draw_least_stable(panel: Panel, result: Influence) -> None:
    """Show the rows whose labels flip most under resampling, or else the widest intervals."""
    rows = _least_stable_predictions(result)
    # The rows without which the fit fails come first, with no bar.
    unknown = pd.DataFrame({"row": unknown_predictions(result)})
    total = len(unknown) + len(rows)
    unknown = unknown.head(_MAX_BARS // 2)
    top = rows.head(_MAX_BARS - len(unknown))
    flipping = top[top["flip_rate"] > 0]
    if flipping.empty:
        _draw_intervals(panel, result, pd.concat([unknown, top]), total)
    else:
        _draw_flip_rates(panel, result, pd.concat([unknown, flipping]), total)
    _mark_failures(panel, ["unknown: fits without it fail"] * len(unknown))
    instability.note_failures(panel, result)


def _draw_flip_rates(panel: Panel, result: Influence, top: pd.DataFrame, total: int) -> None:
    ax = panel.ax
    ax.barh(range(len(top)), top["flip_rate"], height=0.7, color=BLUE)
    _label_bars(panel, top["row"], total)
    ax.xaxis.set_major_formatter(lambda share, _: words.percent(share))
    ax.set_xlabel(f"share of resamples that change the label, {words.threshold(result.info, True)}")


def _draw_intervals(panel: Panel, result: Influence, top: pd.DataFrame, total: int) -> None:
    """Draw the range of each row's refitted predictions, around its prediction from all rows."""
    ax = panel.ax
    low = top["low"] - top["prediction"]
    high = top["high"] - top["prediction"]
    bars = ax.hlines(range(len(top)), low, high, color=BLUE, linewidth=5)
    panel.legend["middle 95% of the refits"] = bars
    panel.legend["the fit on all rows"] = ax.axvline(0, color=INK, linewidth=1.2)

    if result.predictions["output"].nunique() > 1:
        lines = top.itertuples()
        labels = [
            line.row if pd.isna(line.output) else f"{line.row} → {line.output}" for line in lines
        ]
    else:
        labels = list(top["row"])
    _label_bars(panel, labels, total)
    largest = max(-low.min(), high.max(), 0)
    limit = 1.05 * largest if largest else 1
    ax.set_xlim(-limit, limit)
    ax.set_xlabel(f"change in the {instability.output_kind(result)} under resampling")


@dataclass(frozen=True, kw_only=True)
class _InfluenceFigure:
    draw: Callable[[Panel, Influence], None]
    data: Callable[[Influence], pd.DataFrame]  # the rows to draw; with none there is no figure
    why_no_data: str


_NEEDS_ONE_OUTPUT = "it needs resamples and one output"
_NEEDS_PROBABILITIES = "it needs resamples of two-class probabilities on the table’s rows"
_FIGURES = {
    "selection": _InfluenceFigure(
        draw=conclusions.draw_selection,
        data=conclusions.selected_terms,
        why_no_data="it needs resamples of a sparse linear model",
    ),
    "ranking": _InfluenceFigure(
        draw=draw_ranking,
        data=ranked_rows,
        why_no_data="no row was ranked",
    ),
    "coefficients": _InfluenceFigure(
        draw=draw_coefficients,
        data=lambda result: result.coefficients,
        why_no_data="no coefficients were compared",
    ),
    "predictions": _InfluenceFigure(
        draw=draw_least_stable,
        data=lambda result: result.predictions.dropna(subset="low"),
        why_no_data="no resample was fitted",
    ),
    "prediction_instability": _InfluenceFigure(
        draw=instability.draw_predictions,
        data=lambda result: instability.stored_points(result, "prediction"),
        why_no_data=_NEEDS_ONE_OUTPUT,
    ),
    "mape": _InfluenceFigure(
        draw=instability.draw_mape,
        data=lambda result: instability.sorted_predictions(result, "mape"),
        why_no_data=_NEEDS_ONE_OUTPUT,
    ),
    "classification_instability": _InfluenceFigure(
        draw=instability.draw_classification,
        data=lambda result: instability.sorted_predictions(result, "flip_rate"),
        why_no_data="it needs resamples and two classes",
    ),
    "calibration_instability": _InfluenceFigure(
        draw=instability.draw_calibration,
        data=lambda result: instability.stored_points(result, "calibration"),
        why_no_data=_NEEDS_PROBABILITIES,
    ),
    "decision_curve": _InfluenceFigure(
        draw=instability.draw_decision_curve,
        data=lambda result: instability.stored_points(result, "net_benefit"),
        why_no_data=_NEEDS_PROBABILITIES,
    ),
}


def drawing(result: Influence, wanted: Request) -> Drawing:
    """Prepare a figure. Raises NoDataError if the result has nothing to show in it."""
    if wanted.x != "n":
        raise InputError(f"The figure {wanted.name!r} has no axis for {wanted.x!r}. Leave x out.")
    if wanted.name == "flip":
        return _flip_drawing(result, wanted.quantity)
    figure = _FIGURES[wanted.name]
    if figure.data(result).empty:
        raise catalogue.NoDataError(figure.why_no_data)
    return Drawing(lambda panel, _curves: figure.draw(panel, result))


def _flip_drawing(result: Influence, term: str | None) -> Drawing:
    stories = {
        story.term: story
        for story in flip_text.of_influence(result)
        if story.is_found and len(story.path) > 1
    }
    if not stories:
        raise catalogue.NoDataError("it holds the steps of no flip")
    story = stories[next(iter(stories)) if term is None else check_choice("term", term, stories)]
    return Drawing(lambda panel, _curves: conclusions.draw_flip(panel, story))

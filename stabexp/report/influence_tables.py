"""The tables of an influence result's page."""

from dataclasses import replace

import pandas as pd

from stabexp.analysis.digest import largest_effects, ranked_rows
from stabexp.analysis.effects import TOP_ROWS
from stabexp.analysis.results import Influence
from stabexp.report import digest, explanation_text, flip_text, shared_tables, words
from stabexp.report.digest import TYPESET
from stabexp.report.influence_text import worst_predicted
from stabexp.report.text_table import TextTable, of_frame
from stabexp.report.words import from_to

_MOST_STEPS = 1000


def ranking(result: Influence) -> TextTable:
    """The most influential rows, each with the term that it moves most."""
    rows = ranked_rows(result)
    headings = shared_tables.ranking_headings(result)
    frame = rows[list(headings)].rename(columns=headings)
    effects = largest_effects(result, TOP_ROWS)
    effect_at_position = {}
    for term, effect in zip(digest.term_names(result, effects), effects.itertuples(), strict=True):
        effect_at_position[effect.position] = f"{term}: {from_to(effect.before, effect.after)}"
    if effect_at_position:
        frame["largest effect"] = rows["position"].map(effect_at_position).fillna(words.DASH)
    return _with_data_values(result, frame, rows["position"])


def to_check(result: Influence) -> TextTable:
    """The rows that the model predicts worst when it is fitted without them."""
    rows = worst_predicted(result)
    headings = {
        "row": digest.unit_of(result),
        "held_out_loss": "held-out loss",
        "rank": "rank by distance",
    }
    frame = rows[list(headings)].rename(columns=headings)
    return _with_data_values(result, frame, rows["position"])


def _with_data_values(result: Influence, frame: pd.DataFrame, positions: pd.Series) -> TextTable:
    """The frame's columns, and then the target, prediction and features of each of its rows.

    `positions` gives the place in the data of each row of the frame.
    """
    values_by_column: dict[tuple[str, str], dict[int, str]] = {}
    for cell in result.examples.itertuples():
        values_by_column.setdefault((cell.role, cell.column), {})[cell.position] = cell.value
    headings = [f"{name} (target)" if role == "target" else name for role, name in values_by_column]

    table = of_frame(frame, "rows", most_rows=TOP_ROWS)
    rows = []
    for row, position in zip(table.rows, positions, strict=False):  # the table may be cut
        data_values = [values.get(position, "") for values in values_by_column.values()]
        rows.append([*row, *data_values])
    return replace(table, columns=[*table.columns, *headings], rows=rows)


def terms(result: Influence) -> TextTable:
    """The terms, each with the row that moves it most."""
    frame = shared_tables.terms(result, TYPESET)
    numeric = list(frame.columns[1:])
    if len(result.coefficients) and len(result.terms):
        frame[f"the {digest.unit_of(result)} that moves it most"] = _largest_move_of_terms(result)
    return replace(of_frame(frame, "terms"), numeric=numeric)


def _largest_move_of_terms(result: Influence) -> list[str]:
    shape = (-1, len(result.terms))  # (data rows, terms)
    changes = result.coefficients["change"].to_numpy().reshape(shape)
    row_names = result.coefficients["row"].to_numpy().reshape(shape)[:, 0]
    most_influential = abs(changes).argmax(axis=0)
    texts = []
    for j, estimate in enumerate(result.terms["estimate"]):
        i = most_influential[j]
        texts.append(f"{row_names[i]}: {from_to(estimate, estimate - changes[i, j])}")
    return texts


def flip_paths(result: Influence) -> dict[str, TextTable]:
    """For each term that was flipped, the rows that were removed, in that order."""
    tables = {}
    for story in flip_text.of_influence(result):
        if story.is_found:
            table = of_frame(shared_tables.flip_path(story, TYPESET), "flips", _MOST_STEPS)
            tables[story.term] = replace(table, numeric=table.columns[2:])
    return tables


def explanations(result: Influence) -> list[tuple[str, str, TextTable]]:
    """For each explained prediction: its name, the finding, and the rows for and against it."""
    sections = []
    for explanation in explanation_text.of_influence(result)[:TOP_ROWS]:
        frame = explanation.table(TYPESET)
        table = _with_data_values(result, frame, explanation.listed["position"])
        table = replace(table, numeric=list(frame.columns[2:]))
        sections.append((explanation.subject, explanation.sentences(), table))
    return sections

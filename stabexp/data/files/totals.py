"""Recognising rows that sum up the table instead of belonging to it."""

import re

import numpy as np
import pandas as pd

from stabexp.data.files.cells import Column, is_in, tidy
from stabexp.data.files.numbers import DECIMAL_MARKS, value_of
from stabexp.data.files.phrases import show, warn

_TOTAL = r"(grand |sub-?)?total[se]?|sum|summe|gesamt|insgesamt|totaal|合计|合計"
_SUMMARY_LABEL = re.compile(rf"({_TOTAL}|mean|average|avg|mittelwert|moyenne) ?:?", re.IGNORECASE)
_TOTAL_LABEL = re.compile(rf"^(?:(?:{_TOTAL})\b.*|.* total)$", re.IGNORECASE | re.MULTILINE)
_NOT_PART_OF_A_NUMBER = re.compile(r"[^\d\n.,eE+-]")
_ROUNDING_TOLERANCE = 2e-3  # the cells and their total may each have been rounded for display
# With fewer, a last row may equal the sum of the others by chance.
_MIN_ROWS_FOR_A_SUM = 4
_MIN_COLUMNS_FOR_A_SUM = 2


def last_row_is_summary(rows: list[list[str]], body: list[int]) -> bool:
    """Whether rows[body[-1]] is labelled as a total or a mean, and most of its numbers agree."""
    last_row = [tidy(cell) for cell in rows[body[-1]]]
    if not any(map(_SUMMARY_LABEL.fullmatch, last_row)):
        return False
    above = [rows[i] for i in body[:-1] if len(rows[i]) >= len(last_row)]
    for j, cell in enumerate(last_row):
        # A category such as 'average' recurs in its column; the label of a summary does not.
        if _SUMMARY_LABEL.fullmatch(cell) and any(tidy(row[j]) == cell for row in above):
            return False
    while above and any(_SUMMARY_LABEL.fullmatch(tidy(cell)) for cell in above[-1]):
        above.pop()  # another summary, such as the total above the mean
    agreements = []
    for j, cell in enumerate(last_row):
        if any(value_of(cell, mark) is not None for mark in DECIMAL_MARKS):
            agreements.append(_is_sum_or_mean(cell, [tidy(row[j]) for row in above]))
    return 2 * sum(agreements) > len(agreements)


def _is_sum_or_mean(summary: str, cells: list[str]) -> bool:
    """Whether `summary` is the sum or the mean of the cells, under either decimal mark."""
    for mark in DECIMAL_MARKS:
        stated = value_of(summary, mark)
        parsed = [value_of(cell, mark) for cell in cells]
        values = [value for value in parsed if value is not None]
        if stated is None or len(values) < 2:
            continue
        total = sum(values)
        for computed in (total, total / len(values)):
            if abs(stated - computed) <= _ROUNDING_TOLERANCE * abs(computed):
                return True
    return False


def warn_of_total_labels(first_column: Column, notes: list[str]) -> None:
    """Warn of rows that are labelled as totals. They are kept, as 'Total' may be a name."""
    joined = "\n".join(first_column.cells.tolist())
    if not _NOT_PART_OF_A_NUMBER.search(joined):
        return
    labels = {match[0] for match in _TOTAL_LABEL.finditer(joined)}
    if labels:
        example = first_column.cite(is_in(first_column.cells, labels))
        warn(
            notes,
            f"Column {show(first_column.name)} has {example}, which was "
            "read as data. If that row sums up others, delete it.",
        )


def warn_of_unlabelled_total(frame: pd.DataFrame, place: str, notes: list[str]) -> None:
    """Warn if the last row, which is at `place`, is the sum of the others. It is kept."""
    values = frame.select_dtypes("number").to_numpy(dtype=float)
    last_row = values[-1]
    is_filled = ~np.isnan(last_row) & (last_row != 0)
    if len(values) < _MIN_ROWS_FOR_A_SUM or is_filled.sum() < _MIN_COLUMNS_FOR_A_SUM:
        return
    with np.errstate(all="ignore"):
        is_sum = np.isclose(np.nansum(values[:-1], axis=0), last_row, rtol=1e-6, atol=0)
    if is_sum[is_filled].all():
        warn(notes, f"The last row ({place}) equals the sum of the others. If a total, delete it.")

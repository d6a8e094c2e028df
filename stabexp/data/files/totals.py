"""Rows that sum up the table instead of belonging to it."""

import re
from typing import Any

import numpy as np

from stabexp.data.files.cells import Column, among, tidy
from stabexp.data.files.numbers import value_of
from stabexp.data.files.phrases import show, warn

_TOTAL = r"(grand |sub-?)?total[se]?|sum|summe|gesamt|insgesamt|totaal|合计|合計"
_SUMMARY = re.compile(rf"({_TOTAL}|mean|average|avg|mittelwert|moyenne) ?:?", re.IGNORECASE)
_LABEL = re.compile(rf"^(?:(?:{_TOTAL})\b.*|.* total)$", re.IGNORECASE | re.MULTILINE)


def is_summary(rows: list[list[str]], body: list[int]) -> bool:
    """Whether the last row of `body` is labelled as a total or a mean, and really is one."""
    last = [tidy(cell) for cell in rows[body[-1]]]
    if not any(map(_SUMMARY.fullmatch, last)):
        return False
    above = [rows[i] for i in body[:-1] if len(rows[i]) >= len(last)]
    for j, label in enumerate(last):
        # A category such as 'average' recurs; a label does not.
        if _SUMMARY.fullmatch(label) and any(tidy(row[j]) == label for row in above):
            return False
    while above and any(_SUMMARY.fullmatch(tidy(cell)) for cell in above[-1]):
        above.pop()
    numeric = [j for j, cell in enumerate(last) if any(value_of(cell, m) is not None for m in ".,")]
    agreeing = sum(_agrees(last[j], [tidy(row[j]) for row in above]) for j in numeric)
    return 2 * agreeing > len(numeric)


def _agrees(cell: str, cells: list[str]) -> bool:
    for mark in ".,":
        stated = value_of(cell, mark)
        values = [value for text in cells if (value := value_of(text, mark)) is not None]
        if stated is not None and len(values) > 1:
            # Cells and total may each have been rounded for display.
            total = sum(values)
            if any(abs(stated - true) <= 2e-3 * abs(true) for true in (total, total / len(values))):
                return True
    return False


def warn_of_labels(first: Column, notes: list[str]) -> None:
    """Rows that only say 'total' are kept, as that may be a name."""
    joined = "\n".join(first.cells.tolist())
    if not re.search(r"[^\d\n.,eE+-]", joined):
        return
    if labels := {found[0] for found in _LABEL.finditer(joined)}:
        warn(
            notes,
            f"Column {show(first.name)} has {first.cite(among(first.cells, labels))}, which was "
            "read as data. If that row sums up others, delete it.",
        )


def warn_of_sums(frame: Any, place: str, notes: list[str]) -> None:
    """An unlabelled last row is kept too, even if it is the sum of the others."""
    values = frame.select_dtypes("number").to_numpy(dtype=float)
    last = values[-1]
    filled = ~np.isnan(last) & (last != 0)
    if len(values) < 4 or filled.sum() < 2:
        return
    with np.errstate(all="ignore"):
        equal = np.isclose(np.nansum(values[:-1], axis=0), last, rtol=1e-6, atol=0)
    if equal[filled].all():
        warn(notes, f"The last row ({place}) equals the sum of the others. If a total, delete it.")

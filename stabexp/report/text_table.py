"""A table as a page shows it. The macro `table` in `templates/parts.html` renders one."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pandas as pd

from stabexp.report import words

MOST_ROWS = 100
_MOST_COLUMNS = 30

# Text, or badges: a count for each verdict. A badge with the count 0 shows only its verdict.
Cell: TypeAlias = str | Mapping[str, int]


@dataclass(frozen=True)
class TextTable:
    """If the table `is_cut`, the page says that the file `source` holds all `total_rows` rows."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    numeric: Sequence[str] = ()  # the columns that are aligned to the right
    total_rows: int = 0
    source: str = ""
    is_cut: bool = False


def of_texts(frame: pd.DataFrame, left_aligned: Sequence[str]) -> TextTable:
    """The whole of a frame whose cells are formatted already."""
    numeric = [column for column in frame.columns if column not in left_aligned]
    return TextTable(list(frame.columns), frame.to_numpy().tolist(), numeric)


def of_frame(frame: pd.DataFrame, file_stem: str, most_rows: int = MOST_ROWS) -> TextTable:
    """The first rows and columns of any frame, whose values are stored in `file_stem`.csv."""
    shown = frame.iloc[:most_rows, :_MOST_COLUMNS]
    return TextTable(
        columns=[str(column) for column in shown.columns],
        rows=[list(map(_as_text, row)) for row in shown.itertuples(index=False, name=None)],
        numeric=[str(column) for column, dtype in shown.dtypes.items() if dtype.kind in "iuf"],
        total_rows=len(frame),
        source=f"{file_stem}.csv",
        is_cut=shown.shape != frame.shape,
    )


def _as_text(value: object) -> str:
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if isinstance(value, numbers.Integral):
        return str(value)
    if isinstance(value, numbers.Real):
        return words.number(float(value), 4)
    if value is None or value is pd.NA:
        return words.DASH
    return str(value)

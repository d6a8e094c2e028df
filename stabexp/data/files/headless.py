"""Telling a first row of data from a row of column names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from stabexp.data.files import dates
from stabexp.data.files.cells import Grid, tidy
from stabexp.data.files.missing import NO_VALUE
from stabexp.data.files.numbers import DECIMAL_MARKS, is_number, value_of
from stabexp.data.files.phrases import listed, show, warn
from stabexp.data.options import option
from stabexp.errors import InputError

_COMPARED_CELLS = 20_000
_MIN_COMPARED_ROWS = 20
_MIN_ROWS_TO_STAND_OUT = 4  # above fewer rows, any number may stand out by chance
_YEAR = re.compile(r"(1[6-9]|2[01])\d\d")


class _NumericColumn(NamedTuple):
    """A column of numbers whose supposed name is a number too."""

    name: str
    cells: list[str]


@dataclass
class _Evidence:
    """The ways in which a supposed header resembles the rows below it."""

    numeric_columns: list[_NumericColumn] = field(default_factory=list)
    # For each of the other columns, whether its supposed name is also one of its labels.
    name_recurs: list[bool] = field(default_factory=list)
    has_date_above_dates: bool = False

    def suggests_data(self) -> bool:
        if self.has_date_above_dates:
            return True
        if self.numeric_columns:
            return any(self.name_recurs) or not _numbers_are_names(self.numeric_columns)
        return 2 * sum(self.name_recurs) > len(self.name_recurs)

    def leaves_doubt(self) -> bool:
        are_years = all(_YEAR.fullmatch(column.name) for column in self.numeric_columns)
        return any(self.name_recurs) or not are_years


def check_header_is_not_data(grid: Grid, top: int, notes: list[str]) -> None:
    """Refuse the header at position `top` if its cells are like those below, or warn if unsure."""
    names = [tidy(cell) for cell in grid.rows[top]]
    width = len(names) if names[-1] else len(names) - 1  # a delimiter may end the line
    depth = max(_MIN_COMPARED_ROWS, _COMPARED_CELLS // len(names))
    rows_below = [
        row
        for row in grid.rows[top + 1 : top + 1 + depth]
        if len(row) >= width and row != grid.rows[top]
    ]
    evidence = _compare(names, rows_below)
    if evidence is None:
        return
    if evidence.suggests_data():
        raise InputError(
            f"The file seems to have no column names: {grid.place(top)} reads like data "
            f"({listed(map(show, names), limit=5)}). Pass {option('header_line', 0)} to read it as "
            f"data and name the columns 1 to {width}, or "
            f"{option('header_line', grid.lines[top])} if these are the names."
        )
    if evidence.leaves_doubt():
        warn(
            notes,
            f"The cells on {grid.place(top)} were taken as column names. If they are data, pass "
            f"{option('header_line', 0)}.",
        )


def _compare(names: list[str], rows_below: list[list[str]]) -> _Evidence | None:
    """Compare each supposed name with its column. Returns None if one is surely a name."""
    evidence = _Evidence()
    columns = zip(*rows_below, strict=False)
    for name, column in zip(names, columns, strict=False):
        cells = [cell for cell in map(tidy, column) if cell not in NO_VALUE]
        is_first = not evidence.numeric_columns and not evidence.name_recurs
        if is_first and _heads_row_names(name, cells):
            return None
        if name in NO_VALUE or not cells:
            continue
        numbers = list(filter(is_number, cells))
        if 2 * len(numbers) > len(cells) and is_number(name):
            evidence.numeric_columns.append(_NumericColumn(name, numbers))
        elif len(numbers) == len(cells):
            return None  # a word above numbers is a name
        else:
            # The column of a tick box repeats its own name, and holds nothing else.
            evidence.name_recurs.append(name in cells and len(set(cells)) > 1)
            if dates.parse(name) and dates.parse(cells[0]):
                evidence.has_date_above_dates = True
    return evidence


def _heads_row_names(name: str, cells: list[str]) -> bool:
    """Whether a cell stands above the rows' names: 'id', or the blank above pandas' index."""
    if not name:
        return len(cells) > 2 and cells == [str(i) for i in range(len(cells))]
    return name.casefold() in ("id", "name") and name not in cells


def _numbers_are_names(columns: Sequence[_NumericColumn]) -> bool:
    """Whether the numbers above these columns name them, as years, doses or pandas' 0, 1, 2 do."""
    names = [_value(column.name) for column in columns]
    if len(set(names)) < len(names):
        return False
    if all(_YEAR.fullmatch(column.name) for column in columns):
        return not all(_YEAR.fullmatch(cell) for column in columns for cell in column.cells)
    if len(names) > 3 and _is_evenly_spaced(names):
        next_row = [_value(column.cells[0]) for column in columns]
        return not _is_evenly_spaced(next_row)
    if len(names) == 1:
        return False
    resembling = sum(_name_resembles_cells(column) for column in columns)
    if names == list(range(len(names))):
        return resembling < len(names)
    if min(len(column.cells) for column in columns) < _MIN_ROWS_TO_STAND_OUT:
        return False
    return names == sorted(names) and 2 * resembling < len(names)


def _name_resembles_cells(column: _NumericColumn) -> bool:
    """Whether the name is written like the cells, and is at most their spread away from them."""
    if column.name.isdigit() and all(re.search("[.,]", cell) for cell in column.cells):
        return False
    values = [_value(cell) for cell in column.cells]
    spread = max(values) - min(values)
    if spread == 0:
        spread = 1
    return min(values) - spread <= _value(column.name) <= max(values) + spread


def _is_evenly_spaced(values: Sequence[float]) -> bool:
    steps = {round(after - before, 9) for before, after in pairwise(values)}
    return len(steps) == 1 and 0 not in steps


def _value(cell: str) -> float:
    """A cell's value under whichever decimal mark fits, as the file's mark is not yet known."""
    for mark in DECIMAL_MARKS:
        value = value_of(cell, mark)
        if value:
            return value
    return 0.0

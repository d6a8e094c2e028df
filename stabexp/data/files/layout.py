"""Turning a grid into named columns, without the titles, units, notes and totals around them."""

import re
from collections.abc import Sequence

import numpy as np

from stabexp.data.files import header, limits
from stabexp.data.files.cells import Column, Grid, filled_cells, name_key, tidy, tidy_all
from stabexp.data.files.footnotes import end_of_data
from stabexp.data.files.headless import check_header_is_not_data
from stabexp.data.files.missing import NO_VALUE
from stabexp.data.files.numbers import is_number
from stabexp.data.files.phrases import count, listed, plural, show
from stabexp.data.files.totals import last_row_is_summary, warn_of_total_labels
from stabexp.data.files.widths import ROW_NAMES, match_header_to_rows
from stabexp.data.options import option
from stabexp.errors import InputError

_NO_UNIT = {"-", "–", "—"}
# A digit that is not part of a unit, as those in m2, s^-1 and 1/s are.
_FREE_DIGIT = re.compile(r"(?<![\w^-])\d(?!/)")


def to_columns(
    grid: Grid, targets: Sequence[str], header_line: int | None, notes: list[str]
) -> list[Column]:
    """Find the header and the rows of data in a grid, and return the data column by column."""
    has_header = header_line != 0
    top = _top_of_table(grid, targets, header_line)
    top_row = grid.rows[top]
    place = grid.place(top)
    limits.check_columns(len(top_row))
    if header_line is None:
        check_header_is_not_data(grid, top, notes)
    if has_header:
        header.check_targets(top_row, targets, place)

    body = _data_positions(grid, top, has_header, notes)
    if not body:
        raise InputError(f"The file has no rows of data below {place}.")
    header_cells = top_row if has_header else _numbered_header(grid, top_row)
    header_cells = match_header_to_rows(grid, header_cells, body, place, notes)
    columns = _build_columns(grid, header_cells, body, place)
    if columns:
        warn_of_total_labels(columns[0], notes)
    return columns


def _top_of_table(grid: Grid, targets: Sequence[str], header_line: int | None) -> int:
    """The position of the header or, if there is none, of the first row of data."""
    if header_line:
        if header_line not in grid.lines:
            raise InputError(
                f"{option('header_line')} is {header_line}, but that {grid.line_word} is blank or "
                f"past the end of the file. Give the {grid.line_word} of the column names, "
                "counting from 1."
            )
        return grid.lines.index(header_line)
    if not grid.rows:
        raise InputError("The file is empty. It needs a row of column names and rows of data.")
    if header_line == 0:
        return header.count_titles(grid)
    top = header.find_header(grid, {name_key(target) for target in targets})
    header.check_no_data_above(grid, top)
    return top


def _data_positions(grid: Grid, top: int, has_header: bool, notes: list[str]) -> list[int]:
    """The positions in the grid of the rows of data. Every row that is skipped gets a note."""
    above = "text above the header" if has_header else "text above the table"
    _note_skipped(grid, above, range(top), notes)
    body = _without_comments_and_headers(grid, top, has_header, notes)

    end = end_of_data(grid, body)
    _note_skipped(grid, "text below the table", body[end:], notes)
    del body[end:]

    if has_header and _starts_with_units([grid.rows[i] for i in body[: header.SEARCHED_ROWS]]):
        units = body.pop(0)
        _note_skipped(grid, "units", [units], notes)

    totals: list[int] = []
    while len(body) > 2 and last_row_is_summary(grid.rows, body):
        totals.insert(0, body.pop())
    _note_skipped(grid, "totals", totals, notes)

    if grid.blank_rows:
        notes.append(f"Skipped {count(grid.blank_rows, f'blank {grid.line_word}')}.")
    return body


def _without_comments_and_headers(
    grid: Grid, top: int, has_header: bool, notes: list[str]
) -> list[int]:
    """The positions from `top` on of the rows that are neither a comment nor the header."""
    top_row = grid.rows[top]
    tidy_top_row = list(map(tidy, top_row))
    start = top + 1 if has_header else top
    body = []
    comments = []
    repeated_headers = []
    # The first half of each condition is a fast test that most rows fail.
    for i in range(start, len(grid.rows)):
        row = grid.rows[i]
        if row[0].startswith("#") and _is_comment(row, len(top_row)):
            comments.append(i)
        elif has_header and row[-1] == top_row[-1] and list(map(tidy, row)) == tidy_top_row:
            repeated_headers.append(i)
        else:
            body.append(i)
    _note_skipped(grid, "comments", comments, notes)
    _note_skipped(grid, "the repeated header", repeated_headers, notes)
    return body


def _note_skipped(grid: Grid, what: str, positions: Sequence[int], notes: list[str]) -> None:
    if not positions:
        return
    line_word = plural(grid.line_word, len(positions))
    lines = listed(grid.lines[i] for i in positions)
    first_row = " ".join(filled_cells(grid.rows[positions[0]]))
    notes.append(f"Skipped {what} on {line_word} {lines}: {show(first_row)}.")


def _is_comment(row: list[str], width: int) -> bool:
    """Whether a row that starts with # is a comment.

    '#12' may be a rank and '#N/A' a missing value, so a full row is never a comment.
    """
    if len(row) == 1:
        return True
    return row[0].startswith("# ") and (len(row) < width or not any(row[1:]))


def _starts_with_units(rows: list[list[str]]) -> bool:
    """Whether the first row has only words, and those only above numbers or in brackets."""
    if len(rows) < 2:
        return False
    units = {j: cell for j, cell in enumerate(map(tidy, rows[0])) if cell}
    if any(cell in NO_VALUE and cell not in _NO_UNIT for cell in units.values()):
        return False
    any_above_numbers = False
    for j, cell in units.items():
        if _FREE_DIGIT.search(cell) or is_number(cell):
            return False
        below = [tidy(row[j]) for row in rows[1:] if j < len(row)]
        values = [value for value in below if value not in NO_VALUE]
        is_bracketed = cell[0] + cell[-1] in ("()", "[]")
        if values and all(map(is_number, values)):
            any_above_numbers = True
        elif not (is_bracketed or cell in _NO_UNIT):
            return False
    return any_above_numbers


def _numbered_header(grid: Grid, first_row: list[str]) -> list[str]:
    """The names "1", "2", ... for a table that has no header."""
    width = len(first_row)
    if grid.delimiter == " " and not first_row[-1]:
        width -= 1  # spaces at the end of the line
    return [str(j) for j in range(1, width + 1)]


def _build_columns(
    grid: Grid, header_cells: list[str], body: list[int], place: str
) -> list[Column]:
    """The columns of the rows at the positions `body`, except those with no name and no cells."""
    names = header.column_names(header_cells, place)
    cells = np.array([grid.rows[i] for i in body], dtype=object)
    lines = np.array(grid.lines)[body]
    columns = [
        Column(
            name,
            tidy_all(cells[:, j]),
            lines,
            grid.line_word,
            is_named=header.is_name(header_cells[j]),
            is_index=name == ROW_NAMES,
        )
        for j, name in enumerate(names[: cells.shape[1]])
    ]
    return [column for column in columns if column.is_named or any(column.cells)]

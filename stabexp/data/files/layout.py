"""A grid to named columns, without the titles, units, notes and totals around the data."""

import re
from collections.abc import Sequence

import numpy as np

from stabexp.data.files import header, limits
from stabexp.data.files.cells import Column, Grid, name_key, tidy, tidy_all
from stabexp.data.files.footnotes import end_of_data
from stabexp.data.files.gaps import NO_VALUE
from stabexp.data.files.headless import check_not_data
from stabexp.data.files.numbers import is_number
from stabexp.data.files.options import option
from stabexp.data.files.phrases import count, listed, show
from stabexp.data.files.totals import is_summary, warn_of_labels
from stabexp.data.files.widths import ROW_NAMES, fit_header
from stabexp.errors import InputError

_DASHES = {"-", "–", "—"}


def to_columns(
    grid: Grid, targets: Sequence[str], header_line: int | None, notes: list[str]
) -> list[Column]:
    has_header = header_line != 0
    top = _top(grid, targets, header_line)
    head, place = grid.rows[top], f"{grid.unit} {grid.lines[top]}"
    limits.check_columns(len(head))
    if header_line is None:
        check_not_data(grid, top, notes)
    if has_header:
        header.check_targets(head, targets, place)

    def skip(what: str, positions: Sequence[int]) -> None:
        if positions:
            where = f"{grid.unit}{'s' * (len(positions) > 1)}"
            first = " ".join(filter(None, map(tidy, grid.rows[positions[0]])))
            lines = listed(grid.lines[i] for i in positions)
            notes.append(f"Skipped {what} on {where} {lines}: {show(first)}.")

    skip(f"text above the {'header' if has_header else 'table'}", range(top))
    body, comments, repeats = [], [], []
    for i in range(top + has_header, len(grid.rows)):
        row = grid.rows[i]
        if row[0].startswith("#") and _is_comment(row, len(head)):
            comments.append(i)
        elif has_header and row[-1] == head[-1] and list(map(tidy, row)) == list(map(tidy, head)):
            repeats.append(i)
        else:
            body.append(i)
    skip("comments", comments)
    skip("the repeated header", repeats)
    end = end_of_data(grid, body)
    skip("text below the table", body[end:])
    del body[end:]
    if has_header and _is_units([grid.rows[i] for i in body[: header.SEARCHED_ROWS]]):
        skip("units", [body.pop(0)])
    totals: list[int] = []
    while len(body) > 2 and is_summary(grid.rows, body):
        totals.insert(0, body.pop())
    skip("totals", totals)
    if grid.blank:
        notes.append(f"Skipped {count(grid.blank, f'blank {grid.unit}')}.")
    if not body:
        raise InputError(f"The file has no rows of data below {place}.")
    if not has_header:
        width = len(head) - (grid.delimiter == " " and not head[-1])
        head = [str(j) for j in range(1, width + 1)]
    head = fit_header(grid, head, body, place, notes)
    names = header.column_names(head, place)
    cells = np.array([grid.rows[i] for i in body], dtype=object)
    lines = np.array(grid.lines)[body]
    columns = [
        Column(
            name,
            tidy_all(cells[:, j]),
            lines,
            grid.unit,
            header.is_named(head[j]),
            is_index=name == ROW_NAMES,
        )
        for j, name in enumerate(names[: cells.shape[1]])
    ]
    columns = [column for column in columns if column.named or any(column.cells)]
    for first in columns[:1]:
        warn_of_labels(first, notes)
    return columns


def _top(grid: Grid, targets: Sequence[str], header_line: int | None) -> int:
    """The position of the header or, if there is none, of the first row of data."""
    if header_line:
        if header_line not in grid.lines:
            raise InputError(
                f"{option('header_line')} is {header_line}, but that {grid.unit} is blank or past "
                f"the end of the file. Give the {grid.unit} of the column names, counting from 1."
            )
        return grid.lines.index(header_line)
    if not grid.rows:
        raise InputError("The file is empty. It needs a row of column names and rows of data.")
    if header_line == 0:
        return header.count_titles(grid)
    top = header.find_header(grid, {name_key(target) for target in targets})
    header.check_above(grid, top)
    return top


def _is_comment(row: list[str], width: int) -> bool:
    """'#12' may be a rank and '#N/A' a missing value, so a full row is never a comment."""
    return len(row) == 1 or (row[0].startswith("# ") and (len(row) < width or not any(row[1:])))


def _is_units(rows: list[list[str]]) -> bool:
    """Whether the first row has only words, and those only above numbers or in brackets."""
    if len(rows) < 2:
        return False
    units = {j: cell for j, cell in enumerate(map(tidy, rows[0])) if cell}
    if any(cell in NO_VALUE and cell not in _DASHES for cell in units.values()):
        return False
    above_numbers = False
    for j, cell in units.items():
        below = [tidy(row[j]) for row in rows[1:] if j < len(row)]
        values = [value for value in below if value not in NO_VALUE]
        numeric = bool(values) and all(map(is_number, values))
        marked = cell in _DASHES or cell[0] + cell[-1] in ("()", "[]")
        if re.search(r"(?<![\w^-])\d(?!/)", cell) or is_number(cell) or not (numeric or marked):
            return False
        above_numbers |= numeric
    return above_numbers

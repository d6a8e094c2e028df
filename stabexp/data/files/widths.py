"""Matching the cells of each row to the column names."""

import re
from collections import Counter

from stabexp.data.files.cells import Grid, name_key, tidy
from stabexp.data.files.identifiers import named_like_id
from stabexp.data.files.numbers import is_number
from stabexp.data.files.phrases import count, show, warn
from stabexp.data.options import option
from stabexp.errors import InputError

ROW_NAMES = "(row names)"
_SEARCHED_ROWS = 200
_WITH_DECIMAL_POINT = re.compile(r"-?\d*\.\d+")
_WITH_DECIMAL_COMMA = re.compile(r"\W?\d+,\d+")
_WITH_THOUSANDS_COMMA = re.compile(r"\W?\d{1,3},\d{3}(\.\d+)?")


def match_header_to_rows(
    grid: Grid, header: list[str], body: list[int], place: str, notes: list[str]
) -> list[str]:
    """Check that the rows at the positions `body` have one length, and return their header.

    `place` says where the header is. Rows of another length are refused, as padding a short row or
    cutting a long one could put a value under the wrong name.
    """
    rows = [grid.rows[i] for i in body]
    if grid.delimiter == " ":
        if not header[-1]:
            header = header[:-1]
        _drop_trailing_spaces(rows, len(header))
    lengths = Counter(map(len, rows))
    width, _ = lengths.most_common(1)[0]
    has_unnamed_cells = width > len(header) and _any_filled_beyond(rows, len(header))
    if has_unnamed_cells and width == len(header) + 1 and _has_row_names(grid, header, rows):
        header = [ROW_NAMES, *header]
        has_unnamed_cells = False
        _note_row_names(grid, place, notes)
    # The widths may differ by blanks only: a delimiter may end the header alone, or every row.
    if has_unnamed_cells or _any_filled_beyond([header], width):
        width = len(header)
    if set(lengths) == {width}:
        return header
    position = next(i for i in body if len(grid.rows[i]) != width)
    row = grid.rows[position]
    raise InputError(
        f"The rows differ in length: line {grid.lines[position]} (starting {show(row[0])}) has "
        f"{count(len(row), 'cell')} where {width} are expected from {place}. Give every column a "
        "name and a cell in each row, and quote cells that hold the delimiter; or pass "
        f"{option('delimiter')} or {option('header_line')}."
    )


def _drop_trailing_spaces(rows: list[list[str]], width: int) -> None:
    """Remove, in place, the blank cell that a space at the end of a line gives.

    If only rows that lack their last value end in a space, the blank is that missing value.
    """
    if any(len(row) > width and not row[-1] for row in rows):
        for row in rows:
            if not row[-1]:
                row.pop()


def _any_filled_beyond(rows: list[list[str]], width: int) -> bool:
    return any(tidy(cell) for row in rows for cell in row[width:])


def _note_row_names(grid: Grid, place: str, notes: list[str]) -> None:
    note = f"The header on {place} is one name short, so each row begins with its name, as in R."
    if grid.is_quoted:
        notes.append(note)
    else:
        warn(notes, f"{note} If another name is lacking, add it.")


def _has_row_names(grid: Grid, header: list[str], rows: list[list[str]]) -> bool:
    """Whether the extra cell is a row's name, and not half of a number or an unnamed last cell."""
    first_cells = [tidy(row[0]) for row in rows]
    if len(set(first_cells)) < len(rows) or not all(first_cells) or not all(map(tidy, header)):
        return False
    if grid.is_quoted and all(map(str.isdigit, first_cells)):
        return True
    if grid.delimiter == "," and _may_split_numbers(rows):
        return False
    if grid.is_quoted:
        return True
    if named_like_id(header[0]) or name_key(header[0]) == "name":
        return False  # the header already names the first cells
    for start in (0, 1):
        if first_cells == [str(start + i) for i in range(len(rows))]:
            return True
    return not any(map(is_number, first_cells))


def _may_split_numbers(rows: list[list[str]]) -> bool:
    """Whether two neighbouring cells join to one number, such as 1,5, in every row."""
    cells = (cell for row in rows[:_SEARCHED_ROWS] for cell in row)
    has_decimal_points = any(map(_WITH_DECIMAL_POINT.fullmatch, cells))
    number = _WITH_THOUSANDS_COMMA if has_decimal_points else _WITH_DECIMAL_COMMA
    for j in range(len(rows[0]) - 1):
        if all(number.fullmatch(",".join(row[j : j + 2])) for row in rows):
            return True
    return False

"""Finding where the data end, and footnotes or a legend begin."""

import re
from itertools import islice

from stabexp.data.files.cells import Grid, tidy
from stabexp.data.files.missing import NO_VALUE
from stabexp.data.files.numbers import is_number

_FOOTNOTE_START = re.compile(
    r"```|[#*†©]|(sources?|notes?|quelle)\b.*:|\(\d+ rows?\b"
    r"|(legende?|key|symbols?|(foot)?notes?|(available )?flags|special values?) ?(:|$)",
    re.IGNORECASE,
)
_WORD_WITH_DIGIT = re.compile(r"\S*\d\S*")
# A column is judged numeric by its first few values, which are sought in the first rows.
_JUDGED_VALUES = 5
_SEARCHED_ROWS = 200


def end_of_data(grid: Grid, body: list[int]) -> int:
    """How many rows of `body` come before a last block that is set apart and holds no data.

    `body` holds positions in the grid. The search climbs from the last row until it meets data. Any
    other odd last line may be a truncated or mistyped row, and is left to be reported.
    """
    if not body:
        return 0
    width = len(grid.rows[body[0]])
    numeric_columns = _numeric_columns([grid.rows[i] for i in body[:_SEARCHED_ROWS]], width)
    end = len(body)
    for k in range(len(body) - 1, 0, -1):
        row = [tidy(cell) for cell in grid.rows[body[k]]]
        cells = [cell for cell in row if cell]
        first_cell = cells[0] if cells else ""
        is_short = len(row) < width
        is_marked = bool(_FOOTNOTE_START.match(first_cell)) and first_cell not in NO_VALUE
        follows_blank = _follows_blank(grid, body[k])

        is_lone_text = len(cells) <= 1 and not is_number(first_cell)
        is_marked_remark = len(cells) > 1 and is_marked and is_short

        # What this row has in the table's numeric columns.
        values = [row[j] for j in numeric_columns if j < len(row) and row[j] not in NO_VALUE]
        number_count = sum(map(_may_be_number, values))
        is_odd = number_count < len(values) or (is_short and number_count == 0)
        has_few_numbers = 2 * number_count < max(len(numeric_columns), 1)

        if is_lone_text or is_marked_remark:
            starts_block = is_marked or follows_blank
        elif is_odd and has_few_numbers:
            # A blank line sets nothing apart where every row has one.
            is_set_apart = follows_blank and not _follows_blank(grid, body[k - 1])
            starts_block = (is_marked or is_set_apart) and not any(map(is_number, cells))
        elif number_count == 0 and len(cells) == 2 and width > 2:
            starts_block = False  # a symbol and its meaning, if a heading stands above
        else:
            break
        if starts_block:
            end = k
    return end


def _may_be_number(cell: str) -> bool:
    # A single word with a digit is more likely a mistyped number than part of a legend.
    return is_number(cell) or bool(_WORD_WITH_DIGIT.fullmatch(cell))


def _follows_blank(grid: Grid, position: int) -> bool:
    return grid.lines[position] > grid.lines[position - 1] + 1


def _numeric_columns(rows: list[list[str]], width: int) -> list[int]:
    """The positions of the columns whose first values are mostly numbers."""
    positions = []
    for j in range(width):
        cells = (tidy(row[j]) for row in rows if j < len(row))
        values = (cell for cell in cells if cell not in NO_VALUE)
        first_values = list(islice(values, _JUDGED_VALUES))
        if 2 * sum(map(is_number, first_values)) > len(first_values):
            positions.append(j)
    return positions

"""Where the data end, and footnotes or a legend begin."""

import re

from stabexp.data.files.cells import Grid, tidy
from stabexp.data.files.gaps import NO_VALUE
from stabexp.data.files.numbers import is_number

_FOOTNOTE = re.compile(
    r"```|[#*†©]|(sources?|notes?|quelle)\b.*:|\(\d+ rows?\b"
    r"|(legende?|key|symbols?|(foot)?notes?|(available )?flags|special values?) ?(:|$)",
    re.IGNORECASE,
)
_MISTYPED = re.compile(r"\S*\d\S*")
_TYPICAL_ROWS = 5


def end_of_data(grid: Grid, body: list[int]) -> int:
    """How many rows of `body` come before a last block that is set apart and holds no data.

    Any other odd last line may be a truncated or mistyped row, and is left to be reported.
    """
    if not body:
        return 0
    width = len(grid.rows[body[0]])
    numeric = _numeric_columns([grid.rows[i] for i in body[:200]], width)
    end = len(body)
    for k in range(len(body) - 1, 0, -1):
        row = [tidy(cell) for cell in grid.rows[body[k]]]
        cells = [cell for cell in row if cell] or [""]
        says_so = bool(_FOOTNOTE.match(cells[0])) and cells[0] not in NO_VALUE
        is_remark = not is_number(cells[0]) if len(cells) == 1 else says_so and len(row) < width
        values = [row[j] for j in numeric if j < len(row) and row[j] not in NO_VALUE]
        # A digit in a single word is a mistyped number more likely than a legend.
        numbers = sum(is_number(value) or bool(_MISTYPED.fullmatch(value)) for value in values)
        is_odd = numbers < len(values) or (len(row) < width and not numbers)
        if is_remark:
            begins = says_so or _follows_blank(grid, body[k])
        elif is_odd and 2 * numbers < max(len(numeric), 1):
            # A blank line sets nothing apart where every row has one.
            is_apart = _follows_blank(grid, body[k]) and not _follows_blank(grid, body[k - 1])
            begins = (says_so or is_apart) and not any(map(is_number, cells))
        elif not numbers and len(cells) == 2 < width:
            begins = False  # a symbol and its meaning, if a heading stands above
        else:
            break
        if begins:
            end = k
    return end


def _follows_blank(grid: Grid, position: int) -> bool:
    return grid.lines[position] > grid.lines[position - 1] + 1


def _numeric_columns(rows: list[list[str]], width: int) -> list[int]:
    found = []
    for j in range(width):
        cells = (tidy(row[j]) for row in rows if j < len(row))
        values = (cell for cell in cells if cell not in NO_VALUE)
        kinds = [is_number(cell) for _, cell in zip(range(_TYPICAL_ROWS), values, strict=False)]
        if 2 * sum(kinds) > len(kinds):
            found.append(j)
    return found

"""Columns that name rows or describe them in prose, and the rows' names."""

import re
from collections import Counter

from stabexp._types import Array
from stabexp.data.files.cells import Column, name_key
from stabexp.data.files.gaps import NO_VALUE
from stabexp.data.files.phrases import count, show

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|identifier|row.?names?)$|^id[\W_])|[a-z]I[dD]$")
# These may be measurements as well (NO, a price index), so they must also count the rows.
_COUNTER_NAME = re.compile(r"#|index|idx|obs|observation|row|rownumber|no|nr|number|case|serialno")
_WHOLE = re.compile(r"-?[0-9]{1,18}(\.0+)?")
_PLAIN_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0)?")
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
_FEWEST_ROWS = 8  # in fewer, a category may well differ in every row


def named_like_id(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def is_identifier(column: Column) -> bool:
    """Whether the name says that the column is an identifier, and its cells agree."""
    is_counter = _COUNTER_NAME.fullmatch(name_key(column.name))
    if not (is_counter or named_like_id(column.name)):
        return False
    cells = [cell for cell in column.texts() if cell not in NO_VALUE]
    if not cells or len(set(cells)) < 0.75 * len(cells):
        return False
    if not is_counter:
        return not any(map(_FRACTION.fullmatch, cells))
    if not all(map(_WHOLE.fullmatch, cells)):
        return False
    numbers = {int(cell.split(".")[0]) for cell in cells}
    return max(numbers) - min(numbers) + 1 == len(numbers) == len(cells)


def text_role(name: str, labels: Array) -> str | None:
    """'identifier' or 'free text' for a text column whose values hardly repeat."""
    cells = [cell for cell in labels.tolist() if cell is not None]
    distinct = set(cells)
    if 2 * len(distinct) <= len(cells) or len(distinct) < 2:
        return None
    is_prose = sum(cell.count(" ") + 1 for cell in distinct) > 4 * len(distinct)
    if name_key(name) == "name" and len(distinct) == len(labels):
        return "identifier"
    if is_prose and len(distinct) > 2:
        return "free text"
    if len(distinct) >= max(0.9 * len(cells), _FEWEST_ROWS):
        return "identifier" if len(distinct) == len(labels) else "free text"
    return None


def tells_rows_apart(column: Column) -> bool:
    cells = set(column.texts().tolist())
    return len(cells) == len(column.lines) and "" not in cells


def row_names(column: Column, notes: list[str]) -> list[int] | list[str]:
    """The cells as written. Blank and repeated ones get the number of their data row."""
    cells = [str(cell) for cell in column.texts()]
    times = Counter(cells)
    unclear = [i for i, cell in enumerate(cells) if not cell or times[cell] > 1]
    if not unclear and all(map(_PLAIN_INTEGER.fullmatch, cells)):
        numbers = [int(cell.removesuffix(".0")) for cell in cells]
        if len(set(numbers)) == len(numbers):
            return numbers
    for i in unclear:
        name = f"{cells[i]} (row {i + 1})".lstrip()
        while name in times:
            name += "'"
        cells[i], times[name] = name, 1
    if unclear:
        notes.append(
            f"Column {show(column.name)} is blank or repeated in {count(len(unclear), 'row')}, "
            f"whose names got the number of the data row, as in {show(cells[unclear[0]])}."
        )
    return cells

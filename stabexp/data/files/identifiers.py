"""Columns that name rows or describe them in prose, and the rows' names."""

import re
from collections import Counter
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.data.files.cells import Column, name_key
from stabexp.data.files.gaps import NO_VALUE
from stabexp.data.files.phrases import count, show

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|identifier|row.?names?)$|^id[\W_])|[a-z]I[dD]$")
# These may be measurements as well (NO, a price index), so they must also count the rows.
_COUNTER_NAME = re.compile(
    r"#|index|level0|idx|obs|observation|row|rownumber|no|nr|number|case|serialno"
)
_WHOLE = re.compile(r"-?[0-9]{1,18}(\.0+)?")
_PLAIN_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0)?")
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
_R_COUNTER = re.compile(r"X(\.[0-9xy])*")
# Not a number with a word or a unit ('over 90', '12KG'), nor one with a letter for a digit ('1O5').
_CODE = re.compile(
    r"(?![\dOoIl.,]+$)(?=.*\d)([A-Z][^a-z]*|[A-Za-z][\w/-]*|\d+-?[A-Z]+-?\d[^a-z]*|\d{4,}[A-Z])"
)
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


def row_counters(columns: list[Column], targets: list[str]) -> list[str]:
    """The X, X.1, ... that R makes of saved row numbers when it reads a file again."""
    features = [column for column in columns if column.name not in targets]
    others = [column.name for column in features if not _R_COUNTER.fullmatch(column.name)]
    if not others or "Y" in others:  # X is then the feature, or a coordinate
        return []
    found: list[str] = []
    is_after_counter = False
    for column in features:
        if _R_COUNTER.fullmatch(column.name) and all(map(_WHOLE.fullmatch, column.texts())):
            numbers = sorted({int(cell.split(".")[0]) for cell in column.texts()})
            counts = numbers[0] in (0, 1) and numbers[-1] - numbers[0] + 1 == len(numbers)
            # Rows dropped between two saves leave gaps in the older counter.
            if len(numbers) == len(column.lines) and (counts or is_after_counter):
                found.append(column.name)
        is_after_counter = column.name in found or not column.named
    return found


def may_be_counter(name: str, values: Array) -> bool:
    """Whether a column that was kept looks like R's row numbers with some rows gone."""
    if not _R_COUNTER.fullmatch(name) or values.dtype.kind != "f":
        return False
    return bool((values == values.round()).all() and (values[1:] > values[:-1]).all())


def are_codes(numbers: list[str], strays: list[str]) -> bool:
    """Whether a column of numbers and other cells holds codes, such as 1001 and 'KT 17'.

    One or a few odd cells among measurements are faults, and must not cost the column.
    """
    codes = list(filter(_CODE.fullmatch, strays))
    return (
        len(set(codes)) > max(1, len(set(strays)) / 2)
        and 20 * len(codes) >= len(numbers)
        and all(map(str.isdigit, numbers))
        and 2 * len(set(numbers)) > len(numbers)
    )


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


def as_names(cells: list[str]) -> Array:
    """Whole numbers if they all are, and no two different cells would become one."""
    if all(map(_PLAIN_INTEGER.fullmatch, cells)):
        numbers = [int(cell.removesuffix(".0")) for cell in cells]
        if len(set(numbers)) == len(set(cells)):
            return np.array(numbers, dtype=object)
    return np.array(cells, dtype=object)


def row_names(column: Column, notes: list[str]) -> list[Any]:
    """The cells as written. Blank and repeated ones get the number of their data row."""
    cells = [str(cell) for cell in column.texts()]
    times = Counter(cells)
    unclear = [i for i, cell in enumerate(cells) if not cell or times[cell] > 1]
    if not unclear:
        return list(as_names(cells))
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

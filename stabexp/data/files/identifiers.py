"""Recognising columns that identify rows or describe them in prose, and naming the rows."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from stabexp._types import Array
from stabexp.data.files.cells import Column, name_key
from stabexp.data.files.missing import NO_VALUE
from stabexp.data.files.phrases import count, show

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|identifier|row.?names?)$|^id[\W_])|[a-z]I[dD]$")
# These names may belong to measurements (NO, a price index), so the cells must also count the rows.
_COUNTER_NAME = re.compile(
    r"#|index|level0|idx|obs|observation|row|rownumber|no|nr|number|case|serialno"
)
_R_COUNTER_NAME = re.compile(r"X(\.[0-9xy])*")
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}(\.0+)?")
_PLAIN_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0)?")
_FRACTIONAL_NUMBER = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
# A code such as 'KT 17'. A number with a word or a unit ('over 90', '12KG') is not a code, and
# neither is one with a letter for a digit ('1O5').
_CODE = re.compile(
    r"(?![\dOoIl.,]+$)(?=.*\d)([A-Z][^a-z]*|[A-Za-z][\w/-]*|\d+-?[A-Z]+-?\d[^a-z]*|\d{4,}[A-Z])"
)

_MIN_DISTINCT_SHARE_OF_ID = 0.75
_MIN_DISTINCT_SHARE_OF_TEXT = 0.9
_MIN_DISTINCT_TEXTS = 8  # in fewer rows, a category may well differ in every row
_MAX_WORDS_PER_LABEL = 4  # on average; longer texts are prose
_MAX_NUMBERS_PER_CODE = 20


def named_like_id(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def is_identifier(column: Column) -> bool:
    """Whether the name says that the column is an identifier, and its cells agree."""
    named_like_counter = _COUNTER_NAME.fullmatch(name_key(column.name))
    if not (named_like_counter or named_like_id(column.name)):
        return False
    cells = [cell for cell in column.texts() if cell not in NO_VALUE]
    if not cells or len(set(cells)) < _MIN_DISTINCT_SHARE_OF_ID * len(cells):
        return False
    if not named_like_counter:
        return not any(map(_FRACTIONAL_NUMBER.fullmatch, cells))
    numbers = _distinct_integers(cells)
    return numbers is not None and _are_consecutive(numbers)


def row_counters(columns: list[Column], targets: list[str]) -> list[str]:
    """The columns X, X.1, ... that R makes of saved row numbers when it reads a file again."""
    features = [column for column in columns if column.name not in targets]
    other_names = [column.name for column in features if not _R_COUNTER_NAME.fullmatch(column.name)]
    if not other_names or "Y" in other_names:  # X is then the only feature, or a coordinate
        return []
    counters: list[str] = []
    follows_counter = False
    for column in features:
        is_counter = _is_r_counter(column, follows_counter)
        if is_counter:
            counters.append(column.name)
        follows_counter = is_counter or not column.is_named
    return counters


def _is_r_counter(column: Column, follows_counter: bool) -> bool:
    if not _R_COUNTER_NAME.fullmatch(column.name):
        return False
    numbers = _distinct_integers(column.texts().tolist())
    if numbers is None:
        return False
    # Rows dropped between two saves leave gaps in the older counter, which follows the newer one.
    return follows_counter or (min(numbers) in (0, 1) and _are_consecutive(numbers))


def _distinct_integers(cells: list[str]) -> set[int] | None:
    """The cells as integers, or None unless they are whole numbers that all differ."""
    if not all(map(_WHOLE_NUMBER.fullmatch, cells)):
        return None
    numbers = {int(cell.split(".")[0]) for cell in cells}
    return numbers if len(numbers) == len(cells) else None


def _are_consecutive(numbers: set[int]) -> bool:
    return max(numbers) - min(numbers) + 1 == len(numbers)


def may_be_counter(name: str, values: Array) -> bool:
    """Whether a column that was kept looks like R's row numbers with some rows gone."""
    if not _R_COUNTER_NAME.fullmatch(name) or values.dtype.kind != "f":
        return False
    are_whole = (values == values.round()).all()
    are_increasing = (values[1:] > values[:-1]).all()
    return bool(are_whole and are_increasing)


def are_codes(numbers: list[str], strays: list[str]) -> bool:
    """Whether a column of numbers and other cells (`strays`) holds codes, as 1001 and 'KT 17'.

    One or a few odd cells among measurements are faults, and must not cost the column.
    """
    codes = list(filter(_CODE.fullmatch, strays))
    most_strays_are_codes = len(set(codes)) > max(1, len(set(strays)) / 2)
    codes_are_frequent = _MAX_NUMBERS_PER_CODE * len(codes) >= len(numbers)
    if not (most_strays_are_codes and codes_are_frequent):
        return False
    most_numbers_differ = 2 * len(set(numbers)) > len(numbers)
    return most_numbers_differ and all(map(str.isdigit, numbers))


def text_role(name: str, labels: Array) -> str | None:
    """'identifier' or 'free text' for a text column whose values hardly repeat, or else None."""
    present = [label for label in labels.tolist() if label is not None]
    distinct = set(present)
    if 2 * len(distinct) <= len(present) or len(distinct) < 2:
        return None
    differs_in_every_row = len(distinct) == len(labels)
    if name_key(name) == "name" and differs_in_every_row:
        return "identifier"
    if len(distinct) > 2 and _word_count(distinct) > _MAX_WORDS_PER_LABEL * len(distinct):
        return "free text"
    if len(distinct) >= max(_MIN_DISTINCT_SHARE_OF_TEXT * len(present), _MIN_DISTINCT_TEXTS):
        return "identifier" if differs_in_every_row else "free text"
    return None


def _word_count(texts: Iterable[str]) -> int:
    return sum(text.count(" ") + 1 for text in texts)


def tells_rows_apart(column: Column) -> bool:
    """Whether every row has a cell of its own, and none is blank."""
    cells = set(column.texts().tolist())
    return len(cells) == len(column.lines) and "" not in cells


def as_names(cells: list[str]) -> Array:
    """The cells as integers if they all are and no two would become one, or else as text."""
    if all(map(_PLAIN_INTEGER.fullmatch, cells)):
        numbers = [int(cell.removesuffix(".0")) for cell in cells]
        if len(set(numbers)) == len(set(cells)):
            return np.array(numbers, dtype=object)
    return np.array(cells, dtype=object)


def row_names(column: Column, notes: list[str]) -> list[Hashable]:
    """The cells as written. Blank and repeated ones get the number of their data row."""
    names = [str(cell) for cell in column.texts()]
    counts = Counter(names)
    ambiguous_rows = [i for i, name in enumerate(names) if not name or counts[name] > 1]
    if not ambiguous_rows:
        return list(as_names(names))
    taken = set(names)
    for i in ambiguous_rows:
        name = f"{names[i]} (row {i + 1})".lstrip()
        while name in taken:
            name += "'"
        names[i] = name
        taken.add(name)
    notes.append(
        f"Column {show(column.name)} is blank or repeated in {count(len(ambiguous_rows), 'row')}, "
        f"whose names got the number of the data row, as in {show(names[ambiguous_rows[0]])}."
    )
    return list(names)

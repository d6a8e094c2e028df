"""Which character separates the cells of a text, and how its cells are quoted."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import clevercsv

from stabexp.data.files.cells import name_key
from stabexp.data.files.numbers import is_number
from stabexp.data.options import option
from stabexp.errors import InputError

DELIMITER_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe", " ": "space"}
_DELIMITER_BY_NAME = {name: mark for mark, name in DELIMITER_NAMES.items()} | {"\\t": "\t"}

# How much of the text is looked at, so that detection is fast for a table of any size.
_SAMPLE_ROWS = 200
_ROWS_SEARCHED_FOR_TARGET = 50
_ROWS_SEARCHED_FOR_NUMBERS = 20
_CELLS_SEARCHED_FOR_NUMBERS = 50
_CLEVERCSV_CHARACTERS = 10_000


class _Score(NamedTuple):
    """How well a delimiter splits the first rows. Scores compare field by field, in this order."""

    names_target: bool  # some cell is the name of a target
    regular_rows: int  # the number of rows of the commonest length
    separates_numbers: bool  # in most rows, no cell still holds several numbers


def check_delimiter(delimiter: str) -> str:
    """The delimiter as one character. The user may have given its name."""
    character = _DELIMITER_BY_NAME.get(delimiter.lower(), delimiter)
    if len(character) != 1 or character in '"\r\n\0':
        raise InputError(
            f"{option('delimiter')} must be one character or 'tab', but it is {delimiter!r}."
        )
    return character


def normalise(text: str, delimiter: str) -> str:
    """Rewrite a text for the `csv` module: double quotes only, and no tabs if spaces delimit."""
    if delimiter == " ":
        text = text.replace("\t", " ")
    if "'" not in text or delimiter == "'":
        return text
    boundary = rf"[{re.escape(delimiter)}\r\n]"
    padding = "" if delimiter == " " else " *+"
    cell_start = rf"(?:\A|(?<={boundary})){padding}"
    cell_end = rf"{padding}(?={boundary}|\Z)"
    double_quoted = r'"(?:[^"]|"")*+"'
    # Only a pair around a whole cell quotes it, so '90s and O'Brien stay as they are.
    single_quoted = rf"'((?:\\.|''|[^'\r\n]|'(?!{cell_end})){{0,2000}}+)'{cell_end}"
    return re.sub(rf"{cell_start}(?:{double_quoted}|{single_quoted})", _in_double_quotes, text)


def _in_double_quotes(cell: re.Match[str]) -> str:
    single_quoted_text = cell[1]
    if single_quoted_text is None:
        return cell[0]
    unescaped = re.sub(r"[\\']'", "'", single_quoted_text)
    return '"' + unescaped.replace('"', '""') + '"'


def first_rows(sample: str, delimiter: str) -> list[list[str]]:
    """The first rows that are not blank, as `delimiter` splits them."""
    source = io.StringIO(normalise(sample, delimiter), newline="")
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
    filled_rows = (row for row in reader if "".join(row).strip())
    rows: list[list[str]] = []
    try:
        for row in islice(filled_rows, _SAMPLE_ROWS):
            if delimiter == " " and not row[-1]:
                row.pop()  # spaces at the end of a line
            rows.append(row)
    except csv.Error:
        pass  # a wrong delimiter may break the quotes; the full parse reports real faults
    return rows


def detect_delimiter(sample: str, targets: Sequence[str]) -> str:
    """The delimiter that sets a target's name apart and gives rows of one length."""
    target_keys = {name_key(target) for target in targets}
    rows = {}
    for delimiter in DELIMITER_NAMES:
        rows[delimiter] = [row for row in first_rows(sample, delimiter) if len(row) > 1]
    scores = {
        delimiter: _score(rows[delimiter], target_keys)
        for delimiter in DELIMITER_NAMES
        if delimiter != " "
    }
    best_score = max(scores.values())
    best = [delimiter for delimiter, score in scores.items() if score == best_score]
    if _spaces_delimit(rows[" "], best[0], rows[best[0]], target_keys):
        return " "
    if len(best) > 1 and best_score.regular_rows:
        return _break_tie(sample, best)
    return best[0]


def _break_tie(sample: str, delimiters: list[str]) -> str:
    try:
        dialect = clevercsv.Detector().detect(sample[:_CLEVERCSV_CHARACTERS], delimiters=delimiters)
    except clevercsv.Error:
        dialect = None
    if dialect is None or dialect.delimiter not in delimiters:
        choices = " or ".join(map(repr, delimiters))
        raise InputError(f"The delimiter may be {choices}. Pass {option('delimiter')}.")
    return str(dialect.delimiter)


def _score(rows: list[list[str]], target_keys: set[str]) -> _Score:
    names_target = any(
        not target_keys.isdisjoint(map(name_key, row)) for row in rows[:_ROWS_SEARCHED_FOR_TARGET]
    )
    regular_rows = _regular_rows(rows)
    searched_rows = regular_rows[:_ROWS_SEARCHED_FOR_NUMBERS]
    unseparated = 0
    for row in searched_rows:
        cells = row[:_CELLS_SEARCHED_FOR_NUMBERS]
        if any(_holds_several_numbers(cell, has_header=names_target) for cell in cells):
            unseparated += 1
    return _Score(names_target, len(regular_rows), 2 * unseparated < len(searched_rows))


def _regular_rows(rows: list[list[str]]) -> list[list[str]]:
    """The rows of the commonest length."""
    if not rows:
        return []
    commonest_length, _ = Counter(map(len, rows)).most_common(1)[0]
    return [row for row in rows if len(row) == commonest_length]


def _holds_several_numbers(cell: str, *, has_header: bool) -> bool:
    limit = _CELLS_SEARCHED_FOR_NUMBERS
    parts = re.split(r"[;|\s]+", cell.strip(), maxsplit=limit)[:limit]
    if len(parts) < 2 or is_number(cell):
        return False
    if has_header and re.fullmatch(r"\d+( \d+)+", cell):
        return False  # under a header, '555 1234' may be a code
    return all(map(is_number, parts))


def _spaces_delimit(
    space_rows: list[list[str]], rival: str, rival_rows: list[list[str]], target_keys: set[str]
) -> bool:
    """Whether spaces split the text better than `rival`, the best of the other delimiters.

    Any sentence has spaces, so they delimit only where they plainly do better.
    """
    space_score = _score(space_rows, target_keys)
    rival_score = _score(rival_rows, target_keys)
    if space_score <= rival_score or space_score.regular_rows < max(2, rival_score.regular_rows):
        return False
    if rival_score.regular_rows < 2 and not rival_score.names_target:
        return True
    middle_row = space_rows[len(space_rows) // 2]
    if any(cell.endswith((",", ";", "|")) for cell in middle_row):
        return False  # the spaces only follow the real delimiter
    if rival != "\t":
        # The rival may be a decimal comma, or a mark in a few texts.
        is_rare = 2 * rival_score.regular_rows <= space_score.regular_rows
        return not rival_score.names_target and (is_rare or not rival_score.separates_numbers)
    # Tabs may only align the columns.
    if space_score.names_target and not rival_score.names_target:
        return True
    if not rival_score.separates_numbers:
        return True
    # Only rows with numbers count, as a title splits at spaces too.
    return _count_rows_with_numbers(space_rows) > _count_rows_with_numbers(rival_rows)


def _count_rows_with_numbers(rows: list[list[str]]) -> int:
    return sum(any(map(is_number, row)) for row in _regular_rows(rows))

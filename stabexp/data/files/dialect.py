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
from stabexp.data.files.options import option
from stabexp.errors import InputError

NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe", " ": "space"}
SAMPLE_CHARACTERS = 1_000_000
_SPELLED = {name: mark for mark, name in NAMES.items()} | {"\\t": "\t"}
_SAMPLE_ROWS = 200
_SNIFFED_CHARACTERS = 10_000


class _Score(NamedTuple):
    """How well a delimiter splits the first rows, by the weightiest sign first."""

    names_target: bool
    agreeing: int  # rows of the commonest length
    parts_numbers: bool


def checked(delimiter: str) -> str:
    mark = _SPELLED.get(delimiter.lower(), delimiter)
    if len(mark) != 1 or mark in '"\r\n\0':
        raise InputError(
            f"{option('delimiter')} must be one character or 'tab', but it is {delimiter!r}."
        )
    return mark


def standard(text: str, delimiter: str) -> str:
    """The text as `csv` reads it: with double quotes, and no tabs if spaces delimit."""
    if delimiter == " ":
        text = text.replace("\t", " ")
    if "'" not in text or delimiter == "'":
        return text
    edge = rf"[{re.escape(delimiter)}\r\n]"
    padding = "" if delimiter == " " else " *+"
    end = rf"{padding}(?={edge}|\Z)"
    # Only a pair around a whole cell quotes it, so '90s and O'Brien stay as they are.
    single = rf"'((?:\\.|''|[^'\r\n]|'(?!{end})){{0,2000}}+)'{end}"
    return re.sub(rf'(?:\A|(?<={edge})){padding}(?:"(?:[^"]|"")*+"|{single})', _requoted, text)


def _requoted(cell: re.Match[str]) -> str:
    if cell[1] is None:
        return cell[0]
    return '"' + re.sub(r"[\\']'", "'", cell[1]).replace('"', '""') + '"'


def first_rows(sample: str, delimiter: str) -> list[list[str]]:
    source = io.StringIO(standard(sample, delimiter), newline="")
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
    rows: list[list[str]] = []
    try:
        for row in islice((row for row in reader if "".join(row).strip()), _SAMPLE_ROWS):
            rows.append(row[:-1] if delimiter == " " and not row[-1] else row)
    except csv.Error:
        pass  # a wrong delimiter may break the quotes; the full parse reports real faults
    return rows


def detect(sample: str, targets: Sequence[str]) -> str:
    """The delimiter that sets a target's name apart and gives rows of one length."""
    keys = {name_key(target) for target in targets}
    rows = {mark: [row for row in first_rows(sample, mark) if len(row) > 1] for mark in NAMES}
    scores = {mark: _score(rows[mark], keys) for mark in NAMES if mark != " "}
    best = [mark for mark, score in scores.items() if score == max(scores.values())]
    if _spaces_delimit(rows[" "], best[0], rows[best[0]], keys):
        return " "
    if len(best) > 1 and scores[best[0]].agreeing:
        try:
            dialect = clevercsv.Detector().detect(sample[:_SNIFFED_CHARACTERS], delimiters=best)
        except clevercsv.Error:
            dialect = None
        if dialect is None or dialect.delimiter not in best:
            raise InputError(
                f"The delimiter may be {' or '.join(map(repr, best))}. Pass {option('delimiter')}."
            )
        return str(dialect.delimiter)
    return best[0]


def _score(rows: list[list[str]], keys: set[str]) -> _Score:
    is_named = any(not keys.isdisjoint(map(name_key, row)) for row in rows[:50])
    usual = _usual(rows)
    joined = [any(_joins_numbers(cell, is_named) for cell in row[:50]) for row in usual[:20]]
    return _Score(is_named, len(usual), 2 * sum(joined) < len(joined))


def _usual(rows: list[list[str]]) -> list[list[str]]:
    lengths = Counter(map(len, rows)).most_common(1)
    return [row for row in rows if len(row) == lengths[0][0]]


def _joins_numbers(cell: str, is_named: bool) -> bool:
    """Whether the cell is several numbers. Under a header, '555 1234' may be a code."""
    parts = re.split(r"[;|\s]+", cell.strip(), maxsplit=50)[:50]
    if len(parts) < 2 or is_number(cell) or (is_named and re.fullmatch(r"\d+( \d+)+", cell)):
        return False
    return all(map(is_number, parts))


def _spaces_delimit(
    rows: list[list[str]], rival: str, rival_rows: list[list[str]], keys: set[str]
) -> bool:
    """Any sentence has spaces, so they delimit only where they plainly do better."""
    spaces, other = _score(rows, keys), _score(rival_rows, keys)
    if spaces <= other or spaces.agreeing < max(2, other.agreeing):
        return False
    if other.agreeing < 2 and not other.names_target:
        return True
    if any(cell.endswith((",", ";", "|")) for cell in rows[len(rows) // 2]):
        return False
    if rival != "\t":
        # The rival may be a decimal comma, or a mark in a few texts.
        is_rare = 2 * other.agreeing <= spaces.agreeing
        return not other.names_target and (is_rare or not other.parts_numbers)
    # Tabs may only align the columns. Rows with numbers count, as a title splits at spaces too.
    ours, theirs = (sum(any(map(is_number, r)) for r in _usual(s)) for s in (rows, rival_rows))
    return spaces.names_target > other.names_target or not other.parts_numbers or ours > theirs

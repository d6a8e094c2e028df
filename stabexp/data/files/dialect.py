"""Which character separates the cells of a text, and how its cells are quoted."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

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
    scores = {mark: _score(rows[mark], keys) for mark in NAMES}
    spaces = scores.pop(" ")
    best = [mark for mark, score in scores.items() if score == max(scores.values())]
    # Any sentence has spaces, so they delimit only where they plainly do better.
    if spaces > scores[best[0]] and _spaces_delimit(rows[" "], spaces, best[0], scores[best[0]]):
        return " "
    if len(best) > 1 and scores[best[0]][1]:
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


def _score(rows: list[list[str]], keys: set[str]) -> tuple[bool, int, bool]:
    """Whether a target is named, how many rows agree in length, and whether numbers stand apart."""
    is_named = any(not keys.isdisjoint(map(name_key, row)) for row in rows[:50])
    length, agreeing = next(iter(Counter(map(len, rows)).most_common(1)), (0, 0))
    some = [row[:50] for row in rows if len(row) == length][:20]
    joined = sum(any(_joins_numbers(cell, is_named) for cell in row) for row in some)
    return is_named, agreeing, 2 * joined < len(some)


def _joins_numbers(cell: str, is_named: bool) -> bool:
    """Whether the cell is several numbers. Under a header, '555 1234' may be a code."""
    parts = re.split(r"[;|\s]+", cell.strip(), maxsplit=50)[:50]
    if len(parts) < 2 or is_number(cell) or (is_named and re.fullmatch(r"\d+( \d+)+", cell)):
        return False
    return all(map(is_number, parts))


def _spaces_delimit(
    rows: list[list[str]], score: tuple[bool, int, bool], rival: str, other: tuple[bool, int, bool]
) -> bool:
    if score[1] < 2:
        return False
    if other[1] < 2 and not other[0]:
        return True
    if any(cell.endswith((",", ";", "|")) for cell in rows[len(rows) // 2]):
        return False
    # What is left: tabs that align the columns, and decimal commas.
    return score[1] >= other[1] and (rival == "\t" or not (other[0] or other[2]))

"""Text to a grid of cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

import clevercsv

from stabexp.data.files import limits
from stabexp.data.files.cells import Grid, name_key
from stabexp.data.files.options import option
from stabexp.data.files.phrases import count
from stabexp.errors import InputError

NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe", " ": "space"}
_SPELLED = {name: mark for mark, name in NAMES.items()} | {"\\t": "\t"}
_HINT = re.compile(r'"?sep=([^"\r\n])"?[,;\t ]*(?=[\r\n])', re.IGNORECASE)
_SAMPLE_CHARACTERS = 1_000_000
_SAMPLE_ROWS = 200
_SNIFFED_CHARACTERS = 10_000


def split(
    text: str,
    targets: Sequence[str],
    delimiter: str | None,
    header_line: int | None,
    notes: list[str],
) -> tuple[Grid, str]:
    """The grid and its delimiter."""
    if hint := _HINT.match(text):
        text, delimiter = text[hint.end() :], delimiter or hint[1]
    skipped = 0
    if header_line:
        # Cut unparsed: a title need not follow the rules for quotes.
        for end in islice(re.finditer(r"\r\n?|\n", text), header_line - 1):
            skipped, start = skipped + 1, end.end()
        if skipped:
            text = text[start:]
            notes.append(f"Skipped {count(skipped, 'line')} above the header.")
    sample = text[:_SAMPLE_CHARACTERS]
    delimiter = _detect(sample, targets) if delimiter is None else _checked(delimiter)
    limits.check_columns(max(map(len, _first_rows(sample, delimiter)), default=0))
    marks = 0 if delimiter == " " else text.count(delimiter)
    limits.check_cells(marks + max(text.count("\n"), text.count("\r")))
    try:
        return _parse(text, delimiter, skipped, notes), delimiter
    except _BadQuotes as first:
        try:
            return _parse(_mend_quotes(text, delimiter), delimiter, skipped, notes), delimiter
        except _BadQuotes:
            raise InputError(str(first)) from None


class _BadQuotes(InputError):
    pass


def _checked(delimiter: str) -> str:
    mark = _SPELLED.get(delimiter.lower(), delimiter)
    if len(mark) != 1 or mark in '"\r\n\0':
        raise InputError(
            f"{option('delimiter')} must be one character or 'tab', but it is {delimiter!r}."
        )
    return mark


def _first_rows(sample: str, delimiter: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows: list[list[str]] = []
    try:
        for row in islice((row for row in reader if "".join(row).strip()), _SAMPLE_ROWS):
            rows.append(row)
    except csv.Error:
        pass  # a wrong delimiter may break the quotes; the full parse reports real faults
    return rows


def _detect(sample: str, targets: Sequence[str]) -> str:
    """The delimiter that sets a target's name apart and gives rows of one length."""
    keys = {name_key(target) for target in targets}
    scores = {}
    for mark in NAMES:
        rows = [row for row in _first_rows(sample, mark) if len(row) > 1]
        named = [len(row) for row in rows[:50] if not keys.isdisjoint(map(name_key, row))]
        lengths = Counter(map(len, rows))
        if mark != " ":
            scores[mark] = (bool(named), max(lengths.values(), default=0))
        # Any sentence has spaces, so they delimit only when nothing else does.
        elif named and max(scores.values()) < (False, 2) and lengths[named[0]] > 1:
            return mark
    best = [mark for mark, score in scores.items() if score == max(scores.values())]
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


def _parse(text: str, delimiter: str, skipped: int, notes: list[str]) -> Grid:
    # StringIO would hold four bytes a character.
    source = io.TextIOWrapper(io.BytesIO(text.encode("utf-8", "replace")), "utf-8", newline="")
    # Strict, or an unclosed quote would swallow the rest of the file into one cell.
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, lines, spanning = [], [], []
    blank = cells = 0
    line = skipped + 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                rows.append(row)
                lines.append(line)
            else:
                blank += 1
            if (cells := cells + len(row)) > limits.MAX_CELLS:
                limits.check_cells(cells)
            if skipped + reader.line_num > line:
                spanning.append(line)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise _BadQuotes(
            f"The row on line {line} has a stray or unclosed quote, or a cell that is too long "
            f"({error}). Fix the line; if it is a title, pass {option('header_line')}."
        ) from None
    if spanning:
        notes.append(
            f"In {count(len(spanning), 'row')} a quoted cell runs over several lines (first: "
            f"line {spanning[0]})."
        )
    return Grid(rows, lines, blank)


def _mend_quotes(text: str, delimiter: str) -> str:
    """Without spaces after a closing quote, and with quotes escaped by doubling."""
    if delimiter != " ":
        text = re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|\Z)', '"', text)
    return text.replace('\\"', '""')

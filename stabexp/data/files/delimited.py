"""Text to a grid of cells."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice

from stabexp.data.files import dialect, limits
from stabexp.data.files.cells import Grid
from stabexp.data.files.options import option
from stabexp.data.files.phrases import count
from stabexp.errors import InputError

_HINT = re.compile(r'"?sep=([^"\r\n])"?[,;\t ]*(?=[\r\n])', re.IGNORECASE)


def split(
    text: str,
    targets: Sequence[str],
    delimiter: str | None,
    header_line: int | None,
    notes: list[str],
) -> Grid:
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
    sample = text[: dialect.SAMPLE_CHARACTERS]
    if delimiter is None:
        delimiter = dialect.detect(sample, () if header_line == 0 else targets)
    delimiter = dialect.checked(delimiter)
    limits.check_columns(max(map(len, dialect.first_rows(sample, delimiter)), default=0))
    text = dialect.standard(text, delimiter)
    marks = 0 if delimiter == " " else text.count(delimiter)
    limits.check_cells(marks + max(text.count("\n"), text.count("\r")))
    try:
        return _parse(text, delimiter, skipped, notes)
    except _BadQuotes as first:
        try:
            return _parse(_mend_quotes(text, delimiter), delimiter, skipped, notes)
        except _BadQuotes:
            raise InputError(str(first)) from None


class _BadQuotes(InputError):
    pass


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
            f"({error}). Fix the line, or pass {option('delimiter')}; if it is a title, pass "
            f"{option('header_line')}."
        ) from None
    if spanning:
        notes.append(
            f"In {count(len(spanning), 'row')} a quoted cell runs over several lines (first: "
            f"line {spanning[0]})."
        )
    last = text[-dialect.SAMPLE_CHARACTERS :].rstrip().rpartition("\n")[2]
    is_quoted = text.startswith('"') and last.startswith('"')
    return Grid(rows, lines, blank, "line", delimiter, is_quoted)


def _mend_quotes(text: str, delimiter: str) -> str:
    """Without spaces after a closing quote, and with quotes escaped by doubling."""
    if delimiter != " ":
        text = re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|\Z)', '"', text)
    return text.replace('\\"', '""')

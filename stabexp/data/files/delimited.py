"""Splitting delimited text, such as CSV, into a grid of cells."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice

from stabexp.data.files import dialect, limits
from stabexp.data.files.cells import Grid
from stabexp.data.files.phrases import count
from stabexp.data.options import option
from stabexp.errors import InputError

# Excel's first line "sep=;", which declares the delimiter.
_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t ]*(?=[\r\n])', re.IGNORECASE)
_LINE_BREAK = re.compile(r"\r\n?|\n")
_SAMPLE_CHARACTERS = 1_000_000


class _QuoteError(InputError):
    """The `csv` module could not parse a row."""


def read_grid(
    text: str,
    targets: Sequence[str],
    delimiter: str | None,
    header_line: int | None,
    notes: list[str],
) -> Grid:
    """Split a text into cells, at a delimiter that is detected unless the user gave one."""
    sep_line = _SEP_LINE.match(text)
    if sep_line:
        text = text[sep_line.end() :]
        if not delimiter:
            delimiter = sep_line[1]
    skipped_lines = 0
    if header_line:
        text, skipped_lines = _cut_above_header(text, header_line, notes)

    sample = text[:_SAMPLE_CHARACTERS]
    if delimiter is None:
        expected_names = () if header_line == 0 else targets
        delimiter = dialect.detect_delimiter(sample, expected_names)
    delimiter = dialect.check_delimiter(delimiter)
    limits.check_columns(max(map(len, dialect.first_rows(sample, delimiter)), default=0))
    text = dialect.normalise(text, delimiter)
    _check_cell_count(text, delimiter)

    try:
        return _parse(text, delimiter, skipped_lines, notes)
    except _QuoteError as original_error:
        try:
            return _parse(_repair_quotes(text, delimiter), delimiter, skipped_lines, notes)
        except _QuoteError:
            raise InputError(str(original_error)) from None


def _cut_above_header(text: str, header_line: int, notes: list[str]) -> tuple[str, int]:
    """The text from the header on, and the number of lines cut.

    The lines are cut without parsing them, as a title need not follow the rules for quotes.
    """
    line_ends = [match.end() for match in islice(_LINE_BREAK.finditer(text), header_line - 1)]
    if not line_ends:
        return text, 0
    notes.append(f"Skipped {count(len(line_ends), 'line')} above the header.")
    return text[line_ends[-1] :], len(line_ends)


def _check_cell_count(text: str, delimiter: str) -> None:
    """Refuse a text with too many cells, before any is built. A run of spaces is one delimiter."""
    delimiters = 0 if delimiter == " " else text.count(delimiter)
    lines = max(text.count("\n"), text.count("\r"))
    limits.check_cells(delimiters + lines)


def _parse(text: str, delimiter: str, skipped_lines: int, notes: list[str]) -> Grid:
    # StringIO would hold four bytes a character.
    source = io.TextIOWrapper(io.BytesIO(text.encode("utf-8", "replace")), "utf-8", newline="")
    # Strict, or an unclosed quote would swallow the rest of the file into one cell.
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    lines = []
    multiline_starts = []
    blank_rows = 0
    cell_count = 0
    first_line = skipped_lines + 1  # of the row that is being read
    try:
        for row in reader:
            if any(map(str.strip, row)):
                rows.append(row)
                lines.append(first_line)
            else:
                blank_rows += 1
            cell_count += len(row)
            if cell_count > limits.MAX_CELLS:
                limits.check_cells(cell_count)
            last_line = skipped_lines + reader.line_num
            if last_line > first_line:
                multiline_starts.append(first_line)
            first_line = last_line + 1
    except csv.Error as error:
        raise _QuoteError(
            f"The row on line {first_line} has a stray or unclosed quote, or a cell that is too "
            f"long ({error}). Fix the line, or pass {option('delimiter')}; if it is a title, pass "
            f"{option('header_line')}."
        ) from None
    if multiline_starts:
        notes.append(
            f"In {count(len(multiline_starts), 'row')} a quoted cell runs over several lines "
            f"(first: line {multiline_starts[0]})."
        )
    return Grid(rows, lines, blank_rows, "line", delimiter, _first_and_last_are_quoted(text))


def _first_and_last_are_quoted(text: str) -> bool:
    last_line = text[-_SAMPLE_CHARACTERS:].rstrip().rpartition("\n")[2]
    return text.startswith('"') and last_line.startswith('"')


def _repair_quotes(text: str, delimiter: str) -> str:
    """Remove spaces after a closing quote, and double the quotes that a backslash escapes."""
    if delimiter != " ":
        text = re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|\Z)', '"', text)
    return text.replace('\\"', '""')

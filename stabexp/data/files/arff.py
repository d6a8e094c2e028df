"""Reading the columns of an ARFF file.

SciPy guesses the quoting from the first row, holds labels as ASCII and ignores extra cells. So it
is given lines whose cells are counted, unquoted and escaped.
"""

import csv
import io
import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

import numpy as np
import pandas as pd
from scipy.io import arff

from stabexp._types import Array
from stabexp.data.files import limits
from stabexp.data.files.cells import Column, tidy
from stabexp.data.files.header import column_names
from stabexp.data.files.phrases import count, show
from stabexp.errors import InputError

_START = re.compile(r"(?:\s++|%[^\r\n]*+)*+@relation\b", re.IGNORECASE)
_QUOTED = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*+")
# A quoted or a bare cell, and the comma or tabs after it.
_CELL = re.compile(rf" *+(?:({_QUOTED}) *+|([^,\t]*+))(?:\t*+,\t*+|\t++)")
_PLAIN_ROW = re.compile(r"[\w.,+?-]*", re.ASCII)
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_DEFAULT_DATE = "yyyy-MM-ddTHH:mm:ss"
_DATE_FIELDS = ("yyyy", "yy", "MM", "dd", "HH", "mm", "ss")  # those that SciPy reads
_MAX_CAUSE_LENGTH = 200
_SAVE_AS_CSV = "which is not supported. Save the table as CSV"


@dataclass
class _Rewritten:
    """An ARFF file in the plain form that SciPy reads correctly."""

    names: list[str] = field(default_factory=list)  # of the attributes, as the file has them
    lines: dict[int, str] = field(default_factory=dict)  # for SciPy, by their number in the file
    data_line_numbers: list[int] = field(default_factory=list)


def is_arff(text: str) -> bool:
    return bool(_START.match(text))


def read_arff(text: str) -> list[Column]:
    """Numeric and date attributes keep their type, and nominal ones are categories."""
    rewritten = _rewrite(text)
    records = _load_with_scipy(rewritten.lines)
    names = column_names(rewritten.names, "the attributes")
    lines = np.array(rewritten.data_line_numbers)
    return [_to_column(name, records[f"a{j}"], lines) for j, name in enumerate(names, 1)]


def _load_with_scipy(lines: dict[int, str]) -> Array:
    """A structured array with one record for each row, and the fields a1, a2, ..."""
    source = io.StringIO("".join(f"{line}\n" for line in lines.values()))
    field_limit = csv.field_size_limit()
    try:
        records: Array = arff.loadarff(source)[0]
    except (arff.ArffError, ValueError, csv.Error) as error:
        lines_read = source.getvalue().count("\n", 0, source.tell())
        line_number = list(lines)[lines_read - 1]
        cause = " ".join(_unescape(str(error)).split())[:_MAX_CAUSE_LENGTH]
        raise InputError(
            f"The ARFF file has a fault on or above line {line_number}: {cause}. Fix it."
        ) from None
    finally:
        csv.field_size_limit(field_limit)  # SciPy lifts it for the whole process
    return records


def _to_column(name: str, values: Array, lines: Array) -> Column:
    if values.dtype.kind == "M":
        return Column(name, pd.Series(values.astype("datetime64[us]")), lines, "line")
    if values.dtype.kind != "S":
        return Column(name, pd.Series(values.astype(float)), lines, "line")
    escaped_labels, codes = np.unique(values, return_inverse=True)
    labels = ["" if label == b"?" else tidy(_unescape(label.decode())) for label in escaped_labels]
    cells = np.array(labels, dtype=object)[codes]
    return Column(name, cells, lines, "line", is_categorical=True)


def _rewrite(text: str) -> _Rewritten:
    """Check each line and rewrite it for SciPy. The attributes are renamed a1, a2, ..."""
    rewritten = _Rewritten()
    names = rewritten.names
    in_data = False
    bytes_per_row = 0
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if "%" in line:
            line = _BEFORE_COMMENT.findall(line)[0]
        line = line.strip()
        if not line:
            continue
        if in_data:
            rewritten.data_line_numbers.append(number)
            row_count = len(rewritten.data_line_numbers)
            limits.check_cells(row_count * len(names))
            limits.check_unpacked(row_count * bytes_per_row)
            rewritten.lines[number] = _rewrite_row(line, number, len(names))
            continue
        attribute = _ATTRIBUTE.fullmatch(line)
        if attribute:
            names.append(_unquote(attribute[1]))
            limits.check_columns(len(names))
            plain_type = _rewrite_type(names[-1], attribute[2])
            bytes_per_row += max(map(len, plain_type.split(",")))  # SciPy pads to the longest label
            rewritten.lines[number] = f"@attribute a{len(names)} {plain_type}"
        elif line.lower() == "@data":
            in_data = True
            rewritten.lines[number] = "@data"
        elif not is_arff(line):  # the line is not the @relation either
            raise InputError(f"Line {number} ({show(line)}) is no @attribute or @data. Fix it.")
    if not rewritten.data_line_numbers:
        raise InputError("The ARFF file has no rows of data. They belong under a line @data.")
    return rewritten


def _rewrite_type(name: str, declared: str) -> str:
    """An attribute's type as a set of escaped labels, a date with its format, or numeric."""
    if declared.startswith("{") and declared.endswith("}"):
        return "{" + ",".join(_escaped_cells(declared[1:-1])) + "}"
    keyword, *rest = declared.split(maxsplit=1)
    if keyword.lower() == "date":
        return f"date {_rewrite_date_format(name, ''.join(rest))}"
    if keyword.lower() not in ("numeric", "real", "integer"):
        raise InputError(f"Attribute {show(name)} has the type {show(declared)}, {_SAVE_AS_CSV}.")
    return "numeric"


def _rewrite_date_format(name: str, declared: str) -> str:
    """A Java date format without its quotes, and escaped as the cells are."""
    java_format = _unquote(declared)
    if not java_format:
        return _DEFAULT_DATE
    plain_format = java_format.replace("'", "")
    # Letters in single quotes stand for themselves, and so does the T of ISO 8601 without them.
    outside_quotes = re.sub(r"'[^']*'|T", " ", java_format)
    fields = [run[0] for run in re.finditer(r"([A-Za-z])\1*", outside_quotes)]
    # SciPy knows no quotes: it finds its fields anywhere, and takes any z for a time zone.
    scipy_fields = re.findall("|".join([*_DATE_FIELDS, "[zZ]"]), plain_format)
    is_supported = set(fields) <= set(_DATE_FIELDS) and fields == scipy_fields
    if not fields or not is_supported or len(set(fields)) < len(fields):
        raise InputError(
            f"Attribute {show(name)} has the date format {show(java_format)}, {_SAVE_AS_CSV}, or "
            f"write the dates with the fields {', '.join(_DATE_FIELDS)} alone."
        )
    return _escape(plain_format)


def _rewrite_row(line: str, number: int, width: int) -> str:
    if line.startswith("{") or re.search(r",\s*\{[\d.]+\}$", line):
        raise InputError(f"Line {number} is a sparse or weighted ARFF row, {_SAVE_AS_CSV}.")
    needs_no_escapes = _PLAIN_ROW.fullmatch(line) and "?" not in line
    cells = line.split(",") if needs_no_escapes else _escaped_cells(line)
    if len(cells) != width:
        raise InputError(
            f"Line {number} has {count(len(cells), 'cell')} for {count(width, 'attribute')}. Give "
            "each attribute one value, or ? if it is missing."
        )
    return ",".join(cells)


def _escaped_cells(line: str) -> list[str]:
    """Split a line into cells and escape them.

    Only a bare ? stays a question mark, as SciPy takes any number with one in it for missing.
    """
    cells = []
    for quoted, bare in _CELL.findall(line + ","):
        if quoted:
            cells.append(_escape(_unquote(quoted)))
        elif bare.strip() == "?":
            cells.append("?")
        else:
            cells.append(_escape(bare.strip()))
    return cells


def _escape(cell: str) -> str:
    """Percent-encode a cell with = for %, as SciPy skips a line that is blank or begins with %."""
    if not cell:
        return "=20"  # a space
    return quote(cell, safe=" +:/").replace("%", "=")


def _unescape(text: str) -> str:
    return unquote(text.replace("=", "%"))


def _unquote(word: str) -> str:
    """Remove ARFF's quotes and backslashes. An escaped line break or tab becomes a space."""
    if not word.startswith(("'", '"')):
        return word
    return re.sub(
        r"\\(.)", lambda match: " " if match[1] in "nrt" else match[1], word[1:-1]
    ).strip()

"""An ARFF file to columns.

SciPy guesses the quoting from the first row, holds labels as ASCII and ignores extra cells. So it
is given lines whose cells are counted, unquoted and escaped.
"""

import csv
import io
import re
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pandas as pd
from scipy.io import arff

from stabexp.data.files import limits
from stabexp.data.files.cells import Column, tidy
from stabexp.data.files.header import column_names
from stabexp.data.files.phrases import count, show
from stabexp.errors import InputError

_START = re.compile(r"(?:\s++|%[^\r\n]*+)*+@relation\b", re.IGNORECASE)
_QUOTED = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
_CODE = re.compile(rf"(?:{_QUOTED}|[^%])*+")
_CELL = re.compile(rf" *+(?:({_QUOTED}) *+|([^,\t]*+))(?:\t*+,\t*+|\t++)")
_PLAIN_ROW = re.compile(r"[\w.,+?-]*", re.ASCII)
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_DEFAULT_DATE = "yyyy-MM-ddTHH:mm:ss"
_SAVE_AS_CSV = "which is not supported. Save the table as CSV"


def is_arff(text: str) -> bool:
    return bool(_START.match(text))


def read_arff(text: str) -> list[Column]:
    """Numeric and date attributes keep their type, and nominal ones are categories."""
    names, lines, row_lines = _plain_lines(text)
    source = io.StringIO("".join(f"{line}\n" for line in lines.values()))
    field_limit = csv.field_size_limit()
    try:
        records, _ = arff.loadarff(source)
    except (arff.ArffError, ValueError, csv.Error) as error:
        at = list(lines)[source.getvalue().count("\n", 0, source.tell()) - 1]
        cause = " ".join(_unescaped(str(error)).split())[:200]
        raise InputError(
            f"The ARFF file has a fault on or above line {at}: {cause}. Fix it."
        ) from None
    finally:
        csv.field_size_limit(field_limit)  # SciPy lifts it for the whole process
    where = np.array(row_lines)
    return [
        _column(name, records[field], where)
        for name, field in zip(
            column_names(names, "the attributes"), records.dtype.names, strict=True
        )
    ]


def _column(name: str, values: Any, lines: Any) -> Column:
    if values.dtype.kind != "S":
        kind = "datetime64[us]" if values.dtype.kind == "M" else float
        return Column(name, pd.Series(values.astype(kind)), lines, "line")
    codes, positions = np.unique(values, return_inverse=True)
    labels = ["" if code == b"?" else tidy(_unescaped(code.decode())) for code in codes]
    cells = np.array(labels, dtype=object)[positions]
    return Column(name, cells, lines, "line", is_categorical=True)


def _plain_lines(text: str) -> tuple[list[str], dict[int, str], list[int]]:
    """The attributes' names, the lines for SciPy by their numbers, and those of the data rows."""
    names: list[str] = []
    lines: dict[int, str] = {}
    rows: list[int] = []
    in_data, row_bytes = False, 0
    for number, written in enumerate(io.StringIO(text, newline=None), 1):
        line = _CODE.findall(written)[0].strip() if "%" in written else written.strip()
        if not line:
            continue
        if in_data:
            rows.append(number)
            limits.check_cells(len(rows) * len(names))
            limits.check_unpacked(len(rows) * row_bytes)
            lines[number] = _row(line, number, len(names))
        elif found := _ATTRIBUTE.fullmatch(line):
            names.append(_unquoted(found[1]))
            limits.check_columns(len(names))
            kind = _kind(names[-1], found[2])
            row_bytes += max(map(len, kind.split(",")))  # SciPy pads labels to the longest
            lines[number] = f"@attribute a{len(names)} {kind}"
        elif line.lower() == "@data":
            in_data, lines[number] = True, "@data"
        elif not is_arff(line):
            raise InputError(f"Line {number} ({show(line)}) is no @attribute or @data. Fix it.")
    if not rows:
        raise InputError("The ARFF file has no rows of data. They belong under a line @data.")
    return names, lines, rows


def _kind(name: str, kind: str) -> str:
    if kind.startswith("{") and kind.endswith("}"):
        return "{" + ",".join(_cells(kind[1:-1])) + "}"
    word, *rest = kind.split(maxsplit=1)
    if word.lower() == "date":
        return "date " + (re.sub("['\"\\\\]", "", "".join(rest)) or _DEFAULT_DATE)
    if word.lower() not in ("numeric", "real", "integer"):
        raise InputError(f"Attribute {show(name)} has the type {show(kind)}, {_SAVE_AS_CSV}.")
    return "numeric"


def _row(line: str, number: int, width: int) -> str:
    if line.startswith("{") or re.search(r",\s*\{[\d.]+\}$", line):
        raise InputError(f"Line {number} is a sparse or weighted ARFF row, {_SAVE_AS_CSV}.")
    cells = line.split(",") if _PLAIN_ROW.fullmatch(line) and "?" not in line else _cells(line)
    if len(cells) != width:
        raise InputError(
            f"Line {number} has {count(len(cells), 'cell')} for {count(width, 'attribute')}. Give "
            "each attribute one value, or ? if it is missing."
        )
    return ",".join(cells)


def _cells(line: str) -> list[str]:
    """Only a bare ? stays one, as SciPy takes any number with a ? in it for missing."""
    return [
        "?" if bare.strip() == "?" else _escaped(_unquoted(quoted) or bare.strip())
        for quoted, bare in _CELL.findall(line + ",")
    ]


def _escaped(cell: str) -> str:
    """Percent-encoded with = for %, as SciPy skips a line that is blank or begins with %."""
    return quote(cell, safe=" +:/").replace("%", "=") or "=20"


def _unescaped(text: str) -> str:
    return unquote(text.replace("=", "%"))


def _unquoted(word: str) -> str:
    if not word.startswith(("'", '"')):
        return word
    return re.sub(r"\\(.)", lambda m: " " if m[1] in "nrt" else m[1], word[1:-1]).strip()

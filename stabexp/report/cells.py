"""Tables as CSV files that come back unchanged, and whose text no spreadsheet runs as a formula."""

import csv
import io
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.analysis.tables import TYPES

# What `study.json` says of one table. "rows" is their count, and "columns" maps each name to
# "integer", "float", "boolean" or "text". `extras.py` adds more keys for a user's table.
Entry: TypeAlias = dict[str, Any]

_TYPE_OF_DTYPE_KIND = {"i": "integer", "u": "integer", "f": "float", "b": "boolean"}
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
# The apostrophe is among them so that taking one off on reading is always right.
_FORMULA_STARTS = tuple("=+-@＝＋－＠'")


def to_csv(table: pd.DataFrame) -> tuple[bytes, Entry]:
    """Return the content of the file, and the entry that `from_csv` needs to read it."""
    column_types = {
        str(name): _TYPE_OF_DTYPE_KIND.get(dtype.kind, "text")
        for name, dtype in table.dtypes.items()
    }
    columns = [
        _text_cells(values) if column_type == "text" else _number_cells(values)
        for column_type, (_, values) in zip(column_types.values(), table.items(), strict=True)
    ]
    buffer = io.StringIO()
    # With CRLF as the line end, the writer quotes a cell that holds either character.
    writer = csv.writer(buffer, lineterminator="\r\n")
    writer.writerow(map(_escape, column_types))
    writer.writerows(zip(*columns, strict=True))
    content = buffer.getvalue().encode("utf-8", "replace")
    return content, {"rows": len(table), "columns": column_types}


def _number_cells(values: pd.Series) -> list[object]:
    is_single = values.dtype == np.float32  # as a Python float it would gain digits
    cells: list[object] = list(map(str, values.to_numpy())) if is_single else values.tolist()
    for position in np.flatnonzero(values.isna()):
        cells[position] = ""
    return cells


def _text_cells(values: pd.Series) -> list[object]:
    """A long table repeats a few labels, so each distinct text is escaped once."""
    if not isinstance(values.dtype, pd.StringDtype):
        values = values.astype(object).where(values.notna(), "").map(str)
    codes, texts = pd.factorize(values)
    escaped = np.array([*map(_escape, texts), ""], dtype=object)  # a missing value has the code −1
    return list(escaped[codes])


def _escape(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet could take for a formula."""
    if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r")):
        return f"'{text}"
    return text


def _unescape(text: str) -> str:
    return text.removeprefix("'")


def from_csv(content: bytes, entry: Entry) -> pd.DataFrame:
    """Read a table, or raise a `ValueError` that says how the file differs from its entry.

    In the columns that entry["gaps"] lists, a blank cell is a missing value.
    """
    column_types = entry["columns"]
    header, *lines = _split_into_cells(content.decode("utf-8-sig"))
    if [_unescape(name) for name in header] != list(column_types):
        raise ValueError("its columns are not those that were written")
    if len(lines) != entry["rows"]:
        raise ValueError(f"it has {len(lines)} rows, not {entry['rows']}")
    for number, line in enumerate(lines, 1):
        if len(line) != len(column_types):
            raise ValueError(f"row {number} has {len(line)} cells, not {len(column_types)}")

    cells = np.array(lines, dtype=object).reshape(len(lines), len(column_types))
    columns = {}
    for j, (name, column_type) in enumerate(column_types.items()):
        has_gaps = name in entry.get("gaps", ())
        columns[name] = _parse_column(cells[:, j], name, column_type, has_gaps)
    return pd.DataFrame(columns)


def _split_into_cells(text: str) -> list[list[str]]:
    if not text.endswith(("\n", "\r")):
        raise ValueError("it stops within a line; if that line is whole, add a line break")
    previous_limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
    try:
        # An empty line is one blank cell, in a table of one column.
        return [line if line else [""] for line in csv.reader(io.StringIO(text, newline=""))]
    finally:
        csv.field_size_limit(previous_limit)


def _parse_column(cells: Array, name: str, column_type: str, has_gaps: bool) -> pd.Series | Array:
    def parse(cell: str) -> float | int | bool | str | None:
        if column_type == "float":
            return float(cell) if cell else np.nan  # Python's own float() is exact
        if has_gaps and not cell:
            return None
        if column_type == "text":
            return _unescape(cell)
        if column_type == "integer":
            return int(cell)
        if cell.lower() not in _BOOLEANS:
            raise ValueError(f"{name} holds {cell!r}, which is neither true nor false")
        return _BOOLEANS[cell.lower()]

    values = [parse(cell) for cell in cells]
    if has_gaps:
        return pd.Series(values, dtype=object)
    initial = column_type[0]
    return np.array(values, dtype=TYPES[initial])

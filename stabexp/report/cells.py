"""Tables as CSV files that come back unchanged, and whose text no spreadsheet runs as a formula."""

import csv
import io
from typing import Any

import numpy as np
import pandas as pd

from stabexp.analysis.tables import TYPES

Entry = dict[str, Any]  # what `study.json` says of a table
_NAMES = {"i": "integer", "u": "integer", "f": "float", "b": "boolean"}
_TRUTHS = {"true": True, "false": False, "1": True, "0": False}
# The apostrophe is among them so that taking one off on reading is always right.
_RISKY = tuple("=+-@＝＋－＠'")


def _escape(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(_RISKY) or text[:1] in ("\t", "\r") else text


def to_csv(table: Any) -> tuple[bytes, Entry]:
    kinds = {str(name): _NAMES.get(dtype.kind, "text") for name, dtype in table.dtypes.items()}
    safe = {}
    for (name, kind), (_, values) in zip(kinds.items(), table.items(), strict=True):
        if kind == "text":
            texts = values.astype(object).where(values.notna(), "").map(str)
            values = texts.map({text: _escape(text) for text in texts.unique()})
        safe[_escape(name)] = values
    # With CRLF as the line end, the writer quotes a cell that holds either character.
    text = pd.DataFrame(safe).to_csv(index=False, lineterminator="\r\n")
    return text.encode("utf-8", "replace"), {"rows": len(table), "columns": kinds}


def from_csv(content: bytes, entry: Entry) -> Any:
    """Raises a `ValueError` that says what is wrong. Columns in entry["gaps"] may hold blanks."""
    kinds, text = entry["columns"], content.decode("utf-8-sig")
    if not text.endswith(("\n", "\r")):
        raise ValueError("it stops within a line; if that line is whole, add a line break")
    limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
    try:
        header, *lines = (line or [""] for line in csv.reader(io.StringIO(text, newline="")))
    finally:
        csv.field_size_limit(limit)
    if [name.removeprefix("'") for name in header] != list(kinds):
        raise ValueError("its columns are not those that were written")
    if len(lines) != entry["rows"]:
        raise ValueError(f"it has {len(lines)} rows, not {entry['rows']}")
    for number, line in enumerate(lines, 1):
        if len(line) != len(kinds):
            raise ValueError(f"row {number} has {len(line)} cells, not {len(kinds)}")
    cells = np.array(lines, dtype=object).reshape(len(lines), len(kinds))
    return pd.DataFrame(
        {
            name: _column(cells[:, j], name, kind, name in entry.get("gaps", ()))
            for j, (name, kind) in enumerate(kinds.items())
        }
    )


def _column(cells: Any, name: str, kind: str, has_gaps: bool) -> Any:
    def read(cell: str) -> Any:
        if kind == "float":  # Python's own float() is exact
            return float(cell or "nan")
        if has_gaps and not cell:
            return None
        if kind == "text":
            return cell.removeprefix("'")
        if kind == "integer":
            return int(cell)
        if cell.lower() not in _TRUTHS:
            raise ValueError(f"{name} holds {cell!r}, which is neither true nor false")
        return _TRUTHS[cell.lower()]

    values = [read(cell) for cell in cells]
    return pd.Series(values, dtype=object) if has_gaps else np.array(values, dtype=TYPES[kind[0]])

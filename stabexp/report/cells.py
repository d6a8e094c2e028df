"""Tables as CSV files that come back unchanged, and whose text no spreadsheet runs as a formula."""

from pathlib import Path
from typing import Any

import pandas as pd

from stabexp.analysis.tables import TYPES

_NAMES = {"i": "integer", "f": "float", "t": "text", "b": "boolean"}
# The apostrophe is among them so that taking one off on reading is always right.
_RISKY = tuple("=+-@＝＋－＠'")


def _escape(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(_RISKY) or text[:1] in ("\t", "\r") else text


def write_csv(table: Any, path: Path) -> dict[str, str]:
    """Write `table`, and return the type of each column."""
    kinds = {
        c: {"u": "i"}.get(t.kind, t.kind if t.kind in "ifb" else "t")
        for c, t in table.dtypes.items()
    }
    safe = {}
    for column, kind in kinds.items():
        values = table[column]
        if kind == "t":
            values = values.astype(object).where(values.notna(), "")
            values = values.map({text: _escape(str(text)) for text in values.unique()})
        safe[_escape(str(column))] = values
    # With CRLF as the line end, the writer quotes a cell that holds either character.
    pd.DataFrame(safe).to_csv(path, index=False, lineterminator="\r\n", encoding="utf-8")
    return {str(column): _NAMES[kind] for column, kind in kinds.items()}


def read_csv(path: Path, types: dict[str, str]) -> Any:
    # Read as text: Python's own float() is exact, and no cell is taken for a missing value.
    table = pd.read_csv(path, dtype=object, na_filter=False, skip_blank_lines=False)
    if [name.removeprefix("'") for name in table.columns] != list(types):
        raise ValueError("its columns are not those that were written")
    columns = {}
    for (name, kind), (_, cells) in zip(types.items(), table.items(), strict=True):
        if kind == "text":
            cells = cells.str.removeprefix("'")
        elif kind == "boolean":
            cells = cells == "True"
        else:
            cells = cells.where(cells != "", "nan")
        columns[name] = cells.to_numpy().astype(TYPES[kind[0]])
    return pd.DataFrame(columns)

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
    kinds = {column: name[0] for column, name in types.items()}
    table = pd.read_csv(
        path,
        header=0,
        names=list(kinds),
        dtype={column: TYPES[kind] for column, kind in kinds.items()},
        keep_default_na=False,
        na_values={column: [""] for column, kind in kinds.items() if kind == "f"},
        float_precision="round_trip",
        skip_blank_lines=False,
        encoding="utf-8",
    )
    columns = {column: table[column].to_numpy() for column in kinds}
    for column in (column for column, kind in kinds.items() if kind == "t"):
        columns[column] = table[column].str.removeprefix("'").to_numpy(dtype=object)
    return pd.DataFrame(columns)

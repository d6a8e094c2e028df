"""A user's own table in a result folder. What CSV cannot say of it is kept in `study.json`."""

import json
from typing import Any

import pandas as pd

from stabexp.errors import InputError, one_line
from stabexp.report import cells
from stabexp.report.cells import Entry


def flattened(table: Any) -> Any:
    """With its index as the first columns, unless that only counts the rows."""
    if table.index.name is None and table.index.equals(pd.RangeIndex(len(table))):
        return table
    return table.reset_index(allow_duplicates=True)


def to_csv(name: str, table: Any) -> tuple[bytes, Entry]:
    """Refuses a table that would not come back as it is."""
    try:
        content, entry = _written(table)
        if not _same(from_csv(content, entry), table):
            raise ValueError("it would come back changed")
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"Table {name!r} cannot be stored as CSV ({one_line(error, 120)}). Give its columns "
            "and its index distinct, plain names, and each of them one kind of plain value."
        ) from None
    return content, entry


def from_csv(content: bytes, entry: Entry) -> Any:
    table = cells.from_csv(content, entry)
    for name, dtype in entry.get("dtypes", {}).items():
        if isinstance(dtype, dict):
            by_text = {str(category): category for category in dtype["categories"]}
            table[name] = pd.Categorical(table[name].map(by_text), **dtype)
        else:
            table[name] = table[name].astype(dtype)
    if index := entry.get("index"):
        table = table.set_index(list(table.columns[: len(index)])).rename_axis(index)
    return table.set_axis(entry["labels"], axis=1) if "labels" in entry else table


def _written(table: Any) -> tuple[bytes, Entry]:
    flat = flattened(table)
    names = [str(name) for name in flat.columns]
    if len(set(names)) < len(names) or not names or table.columns.nlevels > 1:
        raise ValueError("its columns need one name each, and no two the same")
    flat = flat.set_axis(names, axis=1).infer_objects()
    content, entry = cells.to_csv(flat)
    plain = ("int64", "float64", "bool", "object", "str")
    more = {
        "gaps": [name for name in names if flat[name].hasnans and flat[name].dtype != "float64"],
        "dtypes": {name: _dtype(t) for name, t in flat.dtypes.items() if str(t) not in plain},
        "index": list(table.index.names) if flat.shape != table.shape else None,
        "labels": None if all(isinstance(c, str) for c in table) else table.columns.tolist(),
    }
    return content, json.loads(
        json.dumps(entry | {k: v for k, v in more.items() if v}, default=str)
    )


def _dtype(dtype: Any) -> Any:
    if isinstance(dtype, pd.CategoricalDtype):
        return {"categories": dtype.categories.tolist(), "ordered": bool(dtype.ordered)}
    return str(dtype)


def _same(back: Any, table: Any) -> bool:
    """Cells that are no numbers or dates are stored as their text, and need only read the same."""

    def texts(frame: Any) -> list[list[str | None]]:
        columns = (values.astype(object) for _, values in flattened(frame).infer_objects().items())
        return [c.map(str).astype(object).where(c.notna(), None).tolist() for c in columns]

    return texts(back) == texts(table)

"""A user's own table in a result folder.

CSV cannot record an index, exact dtypes or column labels that are not text. Those are kept in the
table's entry in `study.json`, under the keys "index", "dtypes" and "labels".
"""

import json

import pandas as pd

from stabexp.errors import InputError, one_line
from stabexp.report import cells
from stabexp.report.cells import Entry

# Columns of these dtypes come back from `cells.from_csv` without a conversion.
_PLAIN_DTYPES = ("int64", "float64", "bool", "object", "str")


def index_as_columns(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its index as the first columns, unless the index only counts the rows."""
    if table.index.name is None and table.index.equals(pd.RangeIndex(len(table))):
        return table
    return table.reset_index(allow_duplicates=True)


def to_csv(name: str, table: pd.DataFrame) -> tuple[bytes, Entry]:
    """Return the file's content and its entry. Refuse a table that would not come back as it is."""
    try:
        content, entry = _serialise(table)
        # Cells that are neither numbers nor dates are stored as text, and need only read the same.
        if _cell_texts(from_csv(content, entry)) != _cell_texts(table):
            raise ValueError("it would come back changed")
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"Table {name!r} cannot be stored as CSV ({one_line(error, 120)}). Give its columns "
            "and its index distinct, plain names, and each of them one kind of plain value."
        ) from None
    return content, entry


def from_csv(content: bytes, entry: Entry) -> pd.DataFrame:
    """Read a table, and restore the dtypes, the index and the labels that its entry records."""
    table = cells.from_csv(content, entry)
    for name, dtype in entry.get("dtypes", {}).items():
        if isinstance(dtype, dict):
            category_of_text = {str(category): category for category in dtype["categories"]}
            table[name] = pd.Categorical(table[name].map(category_of_text), **dtype)
        else:
            table[name] = table[name].astype(dtype)
    index_names = entry.get("index")
    if index_names:
        index_columns = list(table.columns[: len(index_names)])
        table = table.set_index(index_columns).rename_axis(index_names)
    if "labels" in entry:
        table = table.set_axis(entry["labels"], axis=1)
    return table


def _serialise(table: pd.DataFrame) -> tuple[bytes, Entry]:
    flat = index_as_columns(table)
    names = [str(name) for name in flat.columns]
    if len(set(names)) < len(names) or not names or table.columns.nlevels > 1:
        raise ValueError("its columns need one name each, and no two the same")
    flat = flat.set_axis(names, axis=1).infer_objects()
    content, entry = cells.to_csv(flat)

    with_gaps = [name for name in names if flat[name].hasnans and flat[name].dtype != "float64"]
    if with_gaps:
        entry["gaps"] = with_gaps
    special_dtypes = {
        name: _describe_dtype(dtype)
        for name, dtype in flat.dtypes.items()
        if str(dtype) not in _PLAIN_DTYPES
    }
    if special_dtypes:
        entry["dtypes"] = special_dtypes
    if flat.shape != table.shape:
        entry["index"] = list(table.index.names)
    if not all(isinstance(label, str) for label in table.columns):
        entry["labels"] = table.columns.tolist()
    # The trip through JSON gives the entry as `load` will see it.
    return content, json.loads(json.dumps(entry, default=str))


def _describe_dtype(dtype: object) -> str | dict[str, object]:
    if isinstance(dtype, pd.CategoricalDtype):
        return {"categories": dtype.categories.tolist(), "ordered": bool(dtype.ordered)}
    return str(dtype)


def _cell_texts(table: pd.DataFrame) -> list[list[str | None]]:
    """Each column's cells as text, with None for a missing value."""
    columns = []
    for _, column in index_as_columns(table).infer_objects().items():
        values = column.astype(object)
        texts = values.map(str).astype(object).where(values.notna(), None)
        columns.append(texts.tolist())
    return columns

"""A Parquet file to columns."""

import io
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.data.files import limits
from stabexp.data.files.cells import Column, Stored, tidy
from stabexp.data.files.damage import reading
from stabexp.data.files.header import column_names
from stabexp.data.files.identifiers import tells_rows_apart
from stabexp.data.files.numbers import is_number
from stabexp.data.files.phrases import show
from stabexp.errors import InputError


def read_parquet(data: bytes, notes: list[str]) -> list[Column]:
    """Numbers and dates keep their stored type; all else is read as the cells of a CSV file."""
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise InputError(
            "Reading Parquet needs the extra 'parquet': run `pip install pyarrow`, or save as CSV."
        ) from None
    with reading("readable as Parquet"):
        meta = pq.read_metadata(pa.BufferReader(data))
        limits.check_columns(meta.num_columns)
        groups = [meta.row_group(g) for g in range(meta.num_row_groups)]
        # Not from group.column(), where pyarrow aborts the process if the footer is damaged.
        limits.check_cells(sum(group.num_rows for group in groups) * meta.num_columns)
        limits.check_unpacked(sum(group.total_byte_size for group in groups))
        schema = meta.schema.to_arrow_schema()
        names = column_names(schema.names, "the schema")
        saved = schema.pandas_metadata or {}
        kinds = {c.get("field_name"): c for c in saved.get("columns", ())}
        spans = [name for name in schema.names if _is_span(kinds.get(name, {}))]
        flat = [
            field.name
            for field in schema
            if not pa.types.is_nested(getattr(field.type, "storage_type", field.type))
            and field.name not in spans
        ]
        # As dictionaries, so that a long text repeated in every row is held once.
        file = pq.ParquetFile(pa.BufferReader(data), read_dictionary=flat)
        table = file.read(columns=flat)
        lines = np.arange(1, meta.num_rows + 1)
        columns = []
        for field, name in zip(schema, names, strict=True):
            named = bool(tidy(field.name)) and not field.name.startswith("__index_level_")
            if field.name in spans:
                column = _span_column(data, field.name, Column(name, None, lines, "row", named))
            elif field.name in flat:
                column = Column(name, _cells(table[field.name]), lines, "row", named)
            else:
                notes.append(f"Column {show(name)} holds lists or records and was left out.")
                continue
            is_categorical = kinds.get(field.name, {}).get("pandas_type") == "categorical"
            columns.append(_as_categories(column) if is_categorical else column)
        return _with_index(columns, saved.get("index_columns", ()), lines)


def _is_span(kind: dict[str, Any]) -> bool:
    return str(kind.get("numpy_type")).startswith(("interval", "period"))


def _span_column(data: bytes, field: str, column: Column) -> Column:
    """pandas' intervals as categories, and its periods as the dates on which they start."""
    frame = pd.read_parquet(io.BytesIO(data), columns=[field])
    if frame.shape[1]:
        values = frame.iloc[:, 0]
    else:
        level = field if column.named else int(field.strip("_").rpartition("_")[2])
        values = frame.index.get_level_values(level).to_series()
    if isinstance(values.dtype, pd.PeriodDtype):
        return replace(column, cells=values.dt.to_timestamp().astype("datetime64[us]"))
    cells = np.array(["" if pd.isna(span) else str(span) for span in values], dtype=object)
    return replace(column, cells=cells, is_categorical=True)


def _as_categories(column: Column) -> Column:
    """Categories that are words need no help to be read as labels."""
    cells = column.texts()
    if not any(map(is_number, set(cells.tolist()))):
        return column
    return replace(column, cells=cells, is_categorical=True)


def _with_index(columns: list[Column], levels: Sequence[Any], lines: Array) -> list[Column]:
    """Mark a saved index that names the rows. A range is stored only in the metadata."""
    if len(levels) != 1:
        return columns
    if isinstance(levels[0], str):
        name = tidy(levels[0])
        return [
            replace(c, is_index=True) if c.name == name and c.named and tells_rows_apart(c) else c
            for c in columns
        ]
    numbers = range(levels[0]["start"], levels[0]["stop"], levels[0]["step"])
    name = "" if levels[0]["name"] is None else tidy(str(levels[0]["name"]))
    # The metadata outlives a filter by another program, and then fits no longer.
    if len(numbers) != len(lines) or (not name and numbers == range(len(lines))):
        return columns
    named = bool(name) and all(column.name != name for column in columns)
    name = name if named else "__index_level_0__"
    return [*columns, Column(name, pd.Series(numbers), lines, "row", named, is_index=named)]


def _cells(values: Any) -> Any:
    import pyarrow as pa

    kind = values.type
    if pa.types.is_floating(kind):
        return pd.Series(values.to_numpy().astype(float))
    if pa.types.is_integer(kind):
        # Through float64, long identifiers would lose their last digits.
        exact = pd.UInt64Dtype() if pa.types.is_unsigned_integer(kind) else pd.Int64Dtype()
        return values.to_pandas(types_mapper=lambda _: exact)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return pd.Series(values.to_numpy().astype("datetime64[us]"))  # stored in UTC
    parts = [np.empty(0, dtype=object)]
    size = 0
    for chunk in values.chunks:
        if not pa.types.is_dictionary(kind):
            parts.append(np.array([_text(v) for v in chunk.to_pylist()], dtype=object))
            continue
        words = [*(_text(v) for v in chunk.dictionary.to_pylist()), ""]
        codes = chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        size += int(np.array([len(word) for word in words])[codes].sum())
        limits.check_unpacked(size)
        parts.append(np.array(words, dtype=object)[codes])
    return np.concatenate(parts)


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bytes):
        return tidy(value.decode("utf-8", "backslashreplace"))
    if isinstance(value, Number) and not isinstance(value, bool):
        return Stored.of(value)
    if isinstance(value, timedelta):
        return Stored.of(value / timedelta(days=1))
    return tidy(str(value))

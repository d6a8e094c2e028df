"""A Parquet file to columns."""

from datetime import timedelta
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from stabexp.data.files import limits
from stabexp.data.files.cells import Column, Stored, tidy
from stabexp.data.files.header import column_names
from stabexp.data.files.phrases import show
from stabexp.errors import InputError, one_line


def read_parquet(data: bytes, notes: list[str]) -> list[Column]:
    """Numbers and dates keep their stored type; all else is read as the cells of a CSV file."""
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise InputError(
            "Reading Parquet needs the extra 'parquet': run `pip install pyarrow`, or save as CSV."
        ) from None
    try:
        meta = pq.read_metadata(pa.BufferReader(data))
        limits.check_columns(meta.num_columns)
        groups = [meta.row_group(g) for g in range(meta.num_row_groups)]
        # Not from group.column(), where pyarrow aborts the process if the footer is damaged.
        limits.check_cells(sum(group.num_rows for group in groups) * meta.num_columns)
        limits.check_unpacked(sum(group.total_byte_size for group in groups))
        schema = meta.schema.to_arrow_schema()
        names = column_names(schema.names, "the schema")
        flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
        # As dictionaries, so that a long text repeated in every row is held once.
        file = pq.ParquetFile(pa.BufferReader(data), read_dictionary=flat)
        table = file.read(columns=flat)
        lines = np.arange(1, table.num_rows + 1)
        columns = []
        for field, name in zip(schema, names, strict=True):
            if field.name not in flat:
                notes.append(f"Column {show(name)} holds lists or records and was left out.")
                continue
            named = bool(tidy(field.name)) and not field.name.startswith("__index_level_")
            columns.append(Column(name, _cells(table[field.name]), lines, "row", named))
        return columns
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"The file is not readable as Parquet ({one_line(error)}). Save it again."
        ) from None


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

"""Reading the columns of a Parquet file, with what pandas stored about them in its metadata."""

import io
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from numbers import Number
from typing import TYPE_CHECKING, TypedDict

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.data.files import limits
from stabexp.data.files.cells import Column, StoredNumber, tidy
from stabexp.data.files.damage import reporting_damage
from stabexp.data.files.header import column_names
from stabexp.data.files.identifiers import tells_rows_apart
from stabexp.data.files.missing import without_codes
from stabexp.data.files.numbers import is_number
from stabexp.data.files.phrases import show
from stabexp.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq


class _RangeIndex(TypedDict):
    """pandas stores a RangeIndex only in the metadata, and any other index as a column."""

    name: object
    start: int
    stop: int
    step: int


def is_parquet(data: bytes) -> bool:
    return data.startswith(b"PAR1") and b"\0" in data


def read_parquet(data: bytes, missing_codes: Sequence[float], notes: list[str]) -> list[Column]:
    """Numbers and dates keep their stored type; all else is read as the cells of a CSV file."""
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise InputError(
            "Reading Parquet needs the extra 'parquet': run `pip install pyarrow`, or save as CSV."
        ) from None
    with reporting_damage("readable as Parquet"):
        metadata = pq.read_metadata(pa.BufferReader(data))
        _check_size(metadata)
        schema = metadata.schema.to_arrow_schema()
        row_numbers = np.arange(1, metadata.num_rows + 1)
        pandas_metadata = schema.pandas_metadata
        if not pandas_metadata:
            pandas_metadata = {}
        pandas_columns = pandas_metadata.get("columns", ())
        columns = _read_fields(data, schema, pandas_columns, row_numbers, missing_codes, notes)
        return _with_index(columns, pandas_metadata.get("index_columns", ()), row_numbers)


def _check_size(metadata: "pq.FileMetaData") -> None:
    limits.check_columns(metadata.num_columns)
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    # Not from group.column(), where pyarrow aborts the process if the footer is damaged.
    limits.check_cells(sum(group.num_rows for group in groups) * metadata.num_columns)
    limits.check_unpacked(sum(group.total_byte_size for group in groups))


def _read_fields(
    data: bytes,
    schema: "pa.Schema",
    pandas_columns: Sequence[dict[str, object]],
    row_numbers: Array,
    missing_codes: Sequence[float],
    notes: list[str],
) -> list[Column]:
    """A column for each field that is not nested. `pandas_columns` describes their dtypes."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    names = column_names(schema.names, "the schema")
    descriptions = {entry.get("field_name"): entry for entry in pandas_columns}
    span_fields = [name for name in schema.names if _is_span(descriptions.get(name, {}))]
    flat_fields = [
        field.name
        for field in schema
        if not pa.types.is_nested(getattr(field.type, "storage_type", field.type))
        and field.name not in span_fields
    ]
    dictionary_fields = {field.name for field in schema if pa.types.is_dictionary(field.type)}
    file = pq.ParquetFile(
        pa.BufferReader(data),
        read_dictionary=flat_fields,  # so that a long text repeated in every row is held once
        coerce_int96_timestamp_unit="us",  # nanoseconds overflow before 1677 and after 2262
    )
    table = file.read(columns=flat_fields)
    columns = []
    for field, name in zip(schema.names, names, strict=True):
        is_named = bool(tidy(field)) and not field.startswith("__index_level_")
        if field in span_fields:
            cells = _read_spans(data, field, is_named)
            is_interval = isinstance(cells, np.ndarray)
            column = Column(name, cells, row_numbers, "row", is_named, is_categorical=is_interval)
        elif field in flat_fields:
            cells = _read_cells(table[field], missing_codes)
            column = Column(name, cells, row_numbers, "row", is_named)
        else:
            notes.append(f"Column {show(name)} holds lists or records and was left out.")
            continue
        pandas_type = descriptions.get(field, {}).get("pandas_type")
        if pandas_type == "categorical" or field in dictionary_fields:
            column = _as_categories(column)
        columns.append(column)
    return columns


def _is_span(description: dict[str, object]) -> bool:
    """Whether pandas saved a column of intervals or of periods."""
    return str(description.get("numpy_type")).startswith(("interval", "period"))


def _read_spans(data: bytes, field: str, is_named: bool) -> Array | pd.Series:
    """pandas' intervals as an array of labels, or its periods as the dates on which they start."""
    frame = pd.read_parquet(io.BytesIO(data), columns=[field])
    if frame.shape[1]:
        values = frame.iloc[:, 0]
    else:
        # The field is a level of the index. An unnamed level is stored as __index_level_0__.
        level = field if is_named else int(field.strip("_").rpartition("_")[2])
        values = frame.index.get_level_values(level).to_series()
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp().astype("datetime64[us]")
    return np.array(["" if pd.isna(span) else str(span) for span in values], dtype=object)


def _as_categories(column: Column) -> Column:
    """Mark a categorical column that has numbers. Words are read as labels in any case."""
    cells = column.texts()
    if not any(map(is_number, set(cells.tolist()))):
        return column
    return replace(column, cells=cells, is_categorical=True)


def _with_index(
    columns: list[Column], levels: Sequence[str | _RangeIndex], row_numbers: Array
) -> list[Column]:
    """The columns, with pandas' saved index marked or added if it has one level."""
    if len(levels) != 1:
        return columns
    level = levels[0]
    if not isinstance(level, str):
        return _with_range_index(columns, level, row_numbers)
    index_name = tidy(level)
    marked = []
    for column in columns:
        if column.name == index_name and column.is_named and tells_rows_apart(column):
            column = replace(column, is_index=True)
        marked.append(column)
    return marked


def _with_range_index(
    columns: list[Column], index: _RangeIndex, row_numbers: Array
) -> list[Column]:
    values = range(index["start"], index["stop"], index["step"])
    name = "" if index["name"] is None else tidy(str(index["name"]))
    # The metadata outlives a filter by another program, and then no longer fits the rows.
    is_stale = len(values) != len(row_numbers)
    is_default = not name and values == range(len(row_numbers))
    if is_stale or is_default:
        return columns
    is_named = bool(name) and all(column.name != name for column in columns)
    if not is_named:
        name = "__index_level_0__"
    index_column = Column(name, pd.Series(values), row_numbers, "row", is_named, is_index=is_named)
    return [*columns, index_column]


def _read_cells(values: "pa.ChunkedArray", missing_codes: Sequence[float]) -> Array | pd.Series:
    """Numbers and dates as a Series, and any other type as an array of text."""
    import pyarrow as pa

    arrow_type = values.type
    if pa.types.is_floating(arrow_type):
        return pd.Series(without_codes(values.to_numpy(), missing_codes))
    if pa.types.is_integer(arrow_type):
        # Through float64, long identifiers would lose their last digits.
        dtype = pd.UInt64Dtype() if pa.types.is_unsigned_integer(arrow_type) else pd.Int64Dtype()
        return values.to_pandas(types_mapper=lambda _: dtype)
    if pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type):
        return pd.Series(values.to_numpy().astype("datetime64[us]"))  # stored in UTC

    parts = [np.empty(0, dtype=object)]
    total_characters = 0
    for chunk in values.chunks:
        if not pa.types.is_dictionary(arrow_type):
            parts.append(np.array([_as_text(value) for value in chunk.to_pylist()], dtype=object))
            continue
        texts = [_as_text(value) for value in chunk.dictionary.to_pylist()]
        texts.append("")  # for the code −1, which stands for a missing value
        codes = chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        lengths = np.array([len(text) for text in texts])
        total_characters += int(lengths[codes].sum())
        limits.check_unpacked(total_characters)
        parts.append(np.array(texts, dtype=object)[codes])
    return np.concatenate(parts)


def _as_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bytes):
        return tidy(value.decode("utf-8", "backslashreplace"))
    if isinstance(value, Number) and not isinstance(value, bool):
        return StoredNumber.of(value)
    if isinstance(value, timedelta):
        return StoredNumber.of(value / timedelta(days=1))
    return tidy(str(value))

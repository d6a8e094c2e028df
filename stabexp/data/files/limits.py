"""The sizes past which a file is refused, before its cells are built."""

from stabexp.data.encoding import MAX_COLUMNS
from stabexp.errors import InputError

MAX_BYTES = 500_000_000
MAX_UNPACKED_BYTES = 1_000_000_000
MAX_CELLS = 50_000_000  # a cell of a text file takes over 100 bytes while it is read


def check_bytes(size: int) -> None:
    _check("The file has", size, MAX_BYTES, "bytes")


def check_decompressed(size: int) -> None:
    """Check the bytes that gzip, bzip2 or xz has produced so far."""
    _check("The file unpacks to at least", size, min(MAX_BYTES, MAX_UNPACKED_BYTES), "bytes")


def check_unpacked(size: int) -> None:
    """Check the bytes that a compact format, such as xlsx or Parquet, will take in memory."""
    _check("The file unpacks to", size, MAX_UNPACKED_BYTES, "bytes")


def check_columns(count: int) -> None:
    _check("The table has", count, MAX_COLUMNS, "columns")


def check_cells(count: int) -> None:
    _check("The table has at least", count, MAX_CELLS, "cells")


def check_shape(rows: int, columns: int) -> None:
    check_columns(columns)
    check_cells(rows * columns)


def _check(subject: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(
            f"{subject} {size:,} {unit}; the limit is {limit:,}. Save a part of it as a new file."
        )

"""Telling a file's format from its content, as exports often carry the wrong extension."""

from collections.abc import Sequence
from typing import NamedTuple

from stabexp.data.files import arff, delimited, dialect, libsvm, stata
from stabexp.data.files.cells import Column
from stabexp.data.files.excel import read_sheet
from stabexp.data.files.layout import to_columns
from stabexp.data.files.options import option
from stabexp.data.files.parquet import read_parquet
from stabexp.data.files.phrases import show
from stabexp.data.files.text import decode
from stabexp.errors import InputError


class Layout(NamedTuple):
    """The options that only some formats have."""

    delimiter: str | None
    encoding: str | None
    header_line: int | None
    sheet: str | None

    def allow(self, form: str, *keywords: str) -> None:
        for keyword, value in self._asdict().items():
            if value is not None and keyword not in keywords:
                raise InputError(
                    f"{option(keyword)} does not apply to this file, which is {form}. Omit it."
                )


def read_columns(
    data: bytes, targets: Sequence[str], layout: Layout, notes: list[str]
) -> tuple[list[Column], str, str | None]:
    """The columns, a description of the format, and the delimiter if it has one."""
    if data.startswith(b"PAR1") and b"\0" in data:
        layout.allow("Parquet")
        return read_parquet(data, notes), "Parquet", None
    if stata.is_stata(data):
        layout.allow("Stata")
        return stata.read_stata(data, notes), "Stata", None
    if data.startswith(b"PK\x03\x04"):
        layout.allow("xlsx", "header_line", "sheet")
        grid, title = read_sheet(data, targets, layout.sheet)
        return to_columns(grid, targets, layout.header_line, notes), f"sheet {show(title)}", None
    layout.allow("text", "delimiter", "encoding", "header_line")
    text, encoding = decode(data, layout.encoding, notes)
    if arff.is_arff(text):
        layout.allow("ARFF", "encoding")
        return arff.read_arff(text), f"ARFF, {encoding}", None
    if layout.delimiter is None and libsvm.is_libsvm(text):
        layout.allow("LIBSVM", "encoding")
        return libsvm.read_libsvm(text, targets, notes), "LIBSVM", None
    grid = delimited.split(text, targets, layout.delimiter, layout.header_line, notes)
    mark = dialect.NAMES.get(str(grid.delimiter), repr(grid.delimiter))
    columns = to_columns(grid, targets, layout.header_line, notes)
    return columns, f"{encoding}, delimiter {mark}", grid.delimiter

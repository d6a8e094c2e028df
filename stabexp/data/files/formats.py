"""Telling a file's format from its content, as exports often carry the wrong extension."""

from collections.abc import Sequence
from typing import NamedTuple

from stabexp.data.files import arff, delimited, dialect, excel, libsvm, parquet, stata
from stabexp.data.files.cells import Column
from stabexp.data.files.layout import to_columns
from stabexp.data.files.missing import Missing
from stabexp.data.files.phrases import show
from stabexp.data.files.text import decode
from stabexp.data.options import option
from stabexp.errors import InputError


class FormatOptions(NamedTuple):
    """The options of `read_table` that apply to some formats only."""

    delimiter: str | None
    encoding: str | None
    header_line: int | None
    sheet: str | None

    def check(self, format_name: str, allowed: Sequence[str] = ()) -> None:
        """Refuse any option that the user passed and that this format does not have."""
        for keyword, value in self._asdict().items():
            if value is not None and keyword not in allowed:
                raise InputError(
                    f"{option(keyword)} does not apply to this file, which is {format_name}. "
                    "Omit it."
                )


class FileContent(NamedTuple):
    columns: list[Column]
    description: str  # of the format, for the table's first note
    delimiter: str | None = None


def read_columns(
    data: bytes, targets: Sequence[str], options: FormatOptions, missing: Missing, notes: list[str]
) -> FileContent:
    """Read the bytes of a file in any supported format.

    Parquet and Stata apply `missing` here, while the precision and the codes of cells are known.
    """
    if parquet.is_parquet(data):
        options.check("Parquet")
        return FileContent(parquet.read_parquet(data, missing.codes, notes), "Parquet")
    if stata.is_stata(data):
        options.check("Stata")
        return FileContent(stata.read_stata(data, missing, notes), "Stata")
    if excel.is_zip_archive(data):
        options.check("xlsx", allowed=["header_line", "sheet"])
        grid, title = excel.read_sheet(data, targets, options.sheet)
        columns = to_columns(grid, targets, options.header_line, notes)
        return FileContent(columns, f"sheet {show(title)}")
    options.check("text", allowed=["delimiter", "encoding", "header_line"])
    return _read_text(data, targets, options, notes)


def _read_text(
    data: bytes, targets: Sequence[str], options: FormatOptions, notes: list[str]
) -> FileContent:
    text, encoding = decode(data, options.encoding, notes)
    if arff.is_arff(text):
        options.check("ARFF", allowed=["encoding"])
        return FileContent(arff.read_arff(text), f"ARFF, {encoding}")
    if options.delimiter is None and libsvm.is_libsvm(text):
        options.check("LIBSVM", allowed=["encoding"])
        return FileContent(libsvm.read_libsvm(text, targets, notes), "LIBSVM")
    grid = delimited.read_grid(text, targets, options.delimiter, options.header_line, notes)
    delimiter_name = dialect.DELIMITER_NAMES.get(str(grid.delimiter), repr(grid.delimiter))
    columns = to_columns(grid, targets, options.header_line, notes)
    return FileContent(columns, f"{encoding}, delimiter {delimiter_name}", grid.delimiter)

"""`read_table`: from a file and the user's options to a Table."""

import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from stabexp.data.files import dates, decimals, delimited, dialect, limits
from stabexp.data.files.assemble import Roles, assemble
from stabexp.data.files.cells import Column, tidy
from stabexp.data.files.excel import read_sheet
from stabexp.data.files.header import resolve
from stabexp.data.files.kinds import Conventions
from stabexp.data.files.layout import to_columns
from stabexp.data.files.options import option
from stabexp.data.files.parquet import read_parquet
from stabexp.data.files.phrases import count, listed, show
from stabexp.data.files.text import decode
from stabexp.data.table import Table
from stabexp.errors import InputError, check_choice, check_count

_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook. Save it as xlsx or CSV",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"%PDF-": "a PDF document. Save the table as CSV",
}


def read_table(
    path: str | os.PathLike[str],
    *,
    target: str | Sequence[str],
    id: str | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    missing: Sequence[str] = (),
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header_line: int | None = None,
    date_order: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read a CSV, TSV, xlsx or Parquet file. The table's `notes` say what was read and done.

    `target` names the column or columns to predict, `id` the one that names the rows, `drop`
    those to leave out and `categorical` those to keep as labels. `missing` adds spellings of a
    missing value. The rest is detected: `delimiter`, `decimal` ("." or ","), `encoding`,
    `header_line` (from 1), `date_order` ("dmy", "mdy" or "ymd") and `sheet`. A file that is
    faulty or ambiguous raises `InputError`, which names the place and the option that settles it.
    """
    targets = _texts(target)
    if not targets:
        raise InputError(f"Name the column to predict with {option('target')}.")
    if decimal is not None and decimal not in (".", ","):
        raise InputError(f"{option('decimal')} must be '.' or ',', but it is {decimal!r}.")
    if date_order is not None:
        check_choice(option("date_order"), date_order, dates.ORDERS)
    if header_line is not None:
        header_line = check_count(option("header_line"), header_line, least=0)
    data, name = _load(path)
    notes: list[str] = []
    text_options = {"delimiter": delimiter, "encoding": encoding}
    # By content, as exports often carry the wrong extension.
    if data.startswith(b"PAR1") and b"\0" in data:
        _refuse_options("Parquet", text_options | {"header_line": header_line, "sheet": sheet})
        columns, form = read_parquet(data, notes), "Parquet"
    elif data.startswith(b"PK\x03\x04"):
        _refuse_options("xlsx", text_options)
        grid, title = read_sheet(data, targets, None if sheet is None else str(sheet))
        columns, form = to_columns(grid, targets, header_line, notes), f"sheet {show(title)}"
    else:
        _refuse_options("text", {"sheet": sheet})
        text, encoding = decode(data, encoding, notes)
        grid = delimited.split(text, targets, delimiter, header_line, notes)
        delimiter = str(grid.delimiter)
        columns = to_columns(grid, targets, header_line, notes)
        form = f"{encoding}, delimiter {dialect.NAMES.get(delimiter, repr(delimiter))}"
    if not columns or not len(columns[0].lines):
        raise InputError("The file has no rows of data.")
    roles = _roles(columns, targets, id, _texts(drop), _texts(categorical), notes)
    given = Conventions(
        frozenset(map(tidy, _texts(missing))), decimal, date_order, delimiter == ","
    )
    parts = assemble(columns, roles, given, notes)
    if parts.decimal:
        form += f", decimal {decimals.NAMES[parts.decimal]}"
    summary = (
        f"Read {count(len(columns[0].lines), 'row')} and {count(len(columns), 'column')} from "
        f"{name} ({form}). Kept {count(len(parts.X), 'row')}, "
        f"{count(parts.X.shape[1], 'feature')} and the target {listed(map(show, roles.targets))}."
    )
    return Table(parts.X, parts.y, row_names=parts.row_names, name=name, notes=[summary, *notes])


def _texts(given: object) -> list[str]:
    if given is None:
        return []
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [str(item) for item in items]


def _load(path: str | os.PathLike[str]) -> tuple[bytes, str]:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the name of a file, but it is a {type(path).__name__}.")
    file = Path(os.path.expanduser(path))
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a directory" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            raise InputError(f"{str(file)!r} is {kind}. Give the path of a table file.")
        limits.check_bytes(status.st_size)
        data = file.read_bytes()
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {str(file)!r}: {cause}. Check the path.") from None
    for start, what in _UNREADABLE.items():
        if data.startswith(start):
            raise InputError(f"The file is {what}.")
    return data, file.name


def _refuse_options(form: str, options: Mapping[str, object]) -> None:
    for keyword, value in options.items():
        if value is not None:
            raise InputError(
                f"{option(keyword)} does not apply to this file, which is {form}. Omit it."
            )


def _roles(
    columns: list[Column],
    targets: list[str],
    id: str | None,
    drop: list[str],
    categorical: list[str],
    notes: list[str],
) -> Roles:
    names = [column.name for column in columns]
    wanted = {"target": targets, "id": _texts(id), "drop": drop, "categorical": categorical}
    found = {
        keyword: list(dict.fromkeys(resolve(name, names, keyword, notes) for name in given))
        for keyword, given in wanted.items()
    }
    for one, other in (("target", "drop"), ("target", "id"), ("categorical", "drop")):
        if both := [name for name in found[one] if name in found[other]]:
            raise InputError(
                f"Column {show(both[0])} is given to {option(one)} and to {option(other)}. Choose "
                "one."
            )
    return Roles(
        found["target"], next(iter(found["id"]), None), found["drop"], found["categorical"]
    )

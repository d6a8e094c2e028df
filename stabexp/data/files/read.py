"""`read_table`: from a file and the user's options to a Table."""

import os
from collections.abc import Iterable, Sequence

from stabexp.data.files import dates, decimals, source
from stabexp.data.files.assemble import Roles, assemble
from stabexp.data.files.cells import Column, tidy
from stabexp.data.files.formats import Layout, read_columns
from stabexp.data.files.header import resolve
from stabexp.data.files.kinds import Conventions
from stabexp.data.files.options import option
from stabexp.data.files.phrases import count, listed, show
from stabexp.data.table import Table
from stabexp.errors import InputError, check_choice, check_count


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
    """Read a table from a file. The table's `notes` say what was read and done.

    The file is delimited text, xlsx, Parquet, Stata, ARFF or LIBSVM (whose target is "label"),
    plain or compressed with gzip, bzip2 or xz.

    `target` names the column or columns to predict, `id` the one that names the rows, `drop`
    those to leave out and `categorical` those to keep as labels. `missing` adds spellings of a
    missing value. The rest is detected: `delimiter`, `decimal` ("." or ","), `encoding`,
    `header_line` (from 1; 0 if there is no header, which names the columns "1", "2", ...),
    `date_order` ("dmy", "mdy" or "ymd") and `sheet`. A file that is faulty or ambiguous raises
    `InputError`, which names the place and the option that settles it.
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
    data, name, packing = source.load(path)
    notes: list[str] = []
    layout = Layout(delimiter, encoding, header_line, None if sheet is None else str(sheet))
    columns, form, delimiter = read_columns(data, targets, layout, notes)
    form = f"{packing}, {form}" if packing else form
    if not columns or not len(columns[0].lines):
        raise InputError("The file has no rows of data.")
    roles = _roles(columns, targets, id, _texts(drop), _texts(categorical), notes)
    given = Conventions(
        frozenset(map(tidy, _texts(missing))), decimal, date_order, delimiter == ","
    )
    parts = assemble(columns, roles, given, notes)
    if parts.decimal:
        form += f", decimal {decimals.NAMES[parts.decimal]}"
    width = sum(not column.is_index for column in columns)
    summary = (
        f"Read {count(len(columns[0].lines), 'row')} and {count(width, 'column')} from "
        f"{name} ({form}). Kept {count(len(parts.X), 'row')}, "
        f"{count(parts.X.shape[1], 'feature')} and the target {listed(map(show, roles.targets))}."
    )
    return Table(parts.X, parts.y, row_names=parts.row_names, name=name, notes=[summary, *notes])


def _texts(given: object) -> list[str]:
    if given is None:
        return []
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [str(item) for item in items]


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

"""`read_table`: from a file and the user's options to a Table."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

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
    group: str | None = None,
    weight: str | None = None,
) -> Table:
    """Read a table from a file. The table's `notes` say what was read and done.

    The file is delimited text, xlsx, Parquet, Stata, ARFF or LIBSVM (whose target is "label"),
    plain or compressed with gzip, bzip2 or xz.

    Parameters
    ----------
    target : the column or columns to predict.
    id, drop, categorical : the column that names the rows, those to leave out, and those to keep
        as labels.
    group, weight : the columns that `influence` and `flip_sign` take as `groups` and
        `sample_weight`. They are no features, unless `categorical` names the group too.
    missing : further spellings of a missing value.
    delimiter, decimal, encoding, sheet : detected unless given.
    header_line : from 1; 0 if there is no header, which names the columns "1", "2", ...
    date_order : "dmy", "mdy" or "ymd".

    Returns
    -------
    A `Table`. A file that is faulty or ambiguous raises `InputError`, which names the place and
    the option that settles it.

    Examples
    --------
    >>> import pathlib, stabexp
    >>> _ = pathlib.Path("shops.csv").write_text("area;sales\\n12,5;30\\n20,0;41\\n31,5;70\\n")
    >>> stabexp.read_table("shops.csv", target="sales").X["area"].tolist()
    [12.5, 20.0, 31.5]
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
    wanted = {"target": targets, "id": id, "drop": drop, "categorical": categorical}
    roles = _roles(columns, wanted | {"group": group, "weight": weight}, notes)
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
    table = Table(parts.X, parts.y, row_names=parts.row_names, name=name, notes=[summary, *notes])
    table._groups, table._weights = parts.groups, parts.weights
    return table


def _texts(given: object) -> list[str]:
    if given is None:
        return []
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [str(item) for item in items]


def _roles(columns: list[Column], wanted: dict[str, Any], notes: list[str]) -> Roles:
    names = [column.name for column in columns]
    found = {
        keyword: list(dict.fromkeys(resolve(name, names, keyword, notes) for name in _texts(given)))
        for keyword, given in wanted.items()
    }
    apart = "target-drop target-id categorical-drop target-group target-weight group-weight "
    apart += "weight-drop weight-categorical"
    for one, other in (pair.split("-") for pair in apart.split()):
        if both := [name for name in found[one] if name in found[other]]:
            raise InputError(
                f"Column {show(both[0])} is given to {option(one)} and to {option(other)}. Choose "
                "one."
            )
    id, group, weight = (next(iter(found[k]), None) for k in ("id", "group", "weight"))
    return Roles(found["target"], id, found["drop"], found["categorical"], group, weight)

"""`read_table`: from a file and the user's options to a Table."""

import os
from collections.abc import Iterable, Sequence

from stabexp.data.files import dates, decimals, source
from stabexp.data.files.assemble import TableParts, assemble
from stabexp.data.files.cells import tidy
from stabexp.data.files.formats import FileContent, FormatOptions, read_columns
from stabexp.data.files.kinds import Conventions
from stabexp.data.files.missing import Missing, missing_codes
from stabexp.data.files.phrases import count, listed, show
from stabexp.data.files.roles import resolve_roles
from stabexp.data.options import option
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
    cluster: str | None = None,
) -> Table:
    """Read a table from a file. The table's `notes` say what was read and done.

    Parameters
    ----------
    path : path
        Delimited text, xlsx, Parquet, Stata, ARFF or LIBSVM, plain or compressed with gzip, bzip2
        or xz.
    target : str or list of str
        The column or columns to predict. In a LIBSVM file it is "label".
    id : str, optional
        The column that names the rows.
    drop : str or list of str, optional
        Columns to leave out.
    categorical : str or list of str, optional
        Columns to keep as labels, even if they hold numbers.
    missing : str or list of str, optional
        Further spellings of a missing value, such as "-999".
    delimiter : str, optional
        The character between cells, "tab" or "space". It is detected by default.
    decimal : {".", ","}, optional
        The decimal mark. It is detected by default.
    encoding : str, optional
        A Python codec. The UTFs and cp1252 are detected by default.
    header_line : int, optional
        The line of the column names, from 1. With 0 there is none, and the columns are named
        "1", "2", ...
    date_order : {"dmy", "mdy", "ymd"}, optional
        How to read a date such as 01/02/03.
    sheet : str, optional
        The sheet of a workbook; by default the one that has the target.
    group : str, optional
        The column that `influence` and `flip_sign` take as `groups`. It is no feature, unless
        `categorical` names it too.
    weight : str, optional
        The column that they take as `sample_weight`.
    cluster : str, optional
        The column that they take as `cluster`. It is no feature, unless `categorical` names it too.

    Returns
    -------
    Table
        The features and the target, with the names of the rows.

    Raises
    ------
    InputError
        If the file is faulty or ambiguous. The message names the place, and the option that
        settles it.

    Examples
    --------
    >>> import pathlib, stabexp
    >>> _ = pathlib.Path("shops.csv").write_text("area;sales\\n12,5;30\\n20,0;41\\n31,5;70\\n")
    >>> stabexp.read_table("shops.csv", target="sales").X["area"].tolist()
    [12.5, 20.0, 31.5]
    """
    targets = _as_strings(target)
    if not targets:
        raise InputError(f"Name the column to predict with {option('target')}.")
    if decimal is not None and decimal not in (".", ","):
        raise InputError(f"{option('decimal')} must be '.' or ',', but it is {decimal!r}.")
    if date_order is not None:
        check_choice(option("date_order"), date_order, dates.ORDERS)
    if header_line is not None:
        header_line = check_count(option("header_line"), header_line, least=0)
    if sheet is not None:
        sheet = str(sheet)

    file = source.load(path)
    notes: list[str] = []
    options = FormatOptions(delimiter, encoding, header_line, sheet)
    spellings = frozenset(map(tidy, _as_strings(missing)))
    codes = missing_codes(spellings, "." if decimal is None else decimal)
    content = read_columns(file.data, targets, options, Missing(spellings, codes), notes)
    columns = content.columns
    if not columns or not len(columns[0].lines):
        raise InputError("The file has no rows of data.")

    requested_names = {
        "target": targets,
        "id": _as_strings(id),
        "drop": _as_strings(drop),
        "categorical": _as_strings(categorical),
        "group": _as_strings(group),
        "cluster": _as_strings(cluster),
        "weight": _as_strings(weight),
    }
    roles = resolve_roles(columns, requested_names, notes)
    conventions = Conventions(
        missing=spellings,
        decimal=decimal,
        date_order=date_order,
        comma_separated=content.delimiter == ",",
    )
    parts = assemble(columns, roles, conventions, notes)

    notes.insert(0, _summary(file, content, parts, roles.targets))
    table = Table(parts.X, parts.y, row_names=parts.row_names, name=file.name, notes=notes)
    table._groups = parts.groups
    table._clusters = parts.clusters
    table._weights = parts.weights
    return table


def _as_strings(argument: object) -> list[str]:
    """An option that takes nothing, one value or several, as a list of strings."""
    if argument is None:
        return []
    if isinstance(argument, str) or not isinstance(argument, Iterable):
        return [str(argument)]
    return [str(item) for item in argument]


def _summary(
    file: source.LoadedFile, content: FileContent, parts: TableParts, targets: list[str]
) -> str:
    """The table's first note: what was read, in which format, and what was kept."""
    description = content.description
    if file.compression:
        description = f"{file.compression}, {description}"
    if parts.decimal:
        description += f", decimal {decimals.MARK_NAMES[parts.decimal]}"
    row_count = len(content.columns[0].lines)
    column_count = sum(not column.is_index for column in content.columns)
    return (
        f"Read {count(row_count, 'row')} and {count(column_count, 'column')} from "
        f"{file.name} ({description}). Kept {count(len(parts.X), 'row')}, "
        f"{count(parts.X.shape[1], 'feature')} and the target {listed(map(show, targets))}."
    )

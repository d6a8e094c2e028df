"""Deciding whether each column holds numbers, dates or labels, and converting it."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.data.files import dates, decimals
from stabexp.data.files.cells import Column, is_in
from stabexp.data.files.identifiers import are_codes
from stabexp.data.files.labels import read_labels
from stabexp.data.files.missing import NO_VALUE, missing_labels
from stabexp.data.files.numbers import Readings, is_number, read_numbers
from stabexp.data.files.phrases import count, show, warn
from stabexp.data.options import option

_DATE_NAME = re.compile(r"(?<![a-z])(date|datum)(?![a-z])", re.IGNORECASE)
_CELLS_SEARCHED_FOR_CODES = 1000


@dataclass(frozen=True)
class Conventions:
    """What the user's options say about the cells, and what the format implies."""

    missing: frozenset[str]  # further spellings of a missing value
    decimal: str | None
    date_order: str | None
    comma_separated: bool


def convert_columns(
    columns: list[Column],
    required: Collection[str],
    categorical: Collection[str],
    conventions: Conventions,
    notes: list[str],
) -> tuple[dict[str, Array], str | None]:
    """Each column as float64, datetime64 or text, and the decimal mark if one was needed.

    A column that mixes numbers with codes such as 'KT 17' is absent, unless it is `required`.
    """
    values: dict[str, Array] = {}
    numeric: list[tuple[Column, Readings]] = []
    for column in columns:
        if column.is_categorical or column.name in categorical:
            values[column.name] = _read_categorical(column, conventions, notes)
            continue
        is_required = column.name in required
        converted = _infer_and_read(column.packed(), conventions, notes, is_required=is_required)
        if isinstance(converted, Readings):
            numeric.append((column, converted))
        elif converted is not None:
            values[column.name] = converted

    # Numbers come last, because all the numeric columns together decide the decimal mark.
    mark = conventions.decimal
    if mark is None:
        mark = decimals.decide_mark(numeric, comma_separated=conventions.comma_separated)
    for column, readings in numeric:
        values[column.name] = decimals.values_under(
            "." if mark is None else mark,
            column,
            readings,
            user_chose_mark=conventions.decimal is not None,
            missing=conventions.missing,
            notes=notes,
        )
    in_file_order = {
        column.name: values[column.name] for column in columns if column.name in values
    }
    return in_file_order, mark


def _read_categorical(column: Column, conventions: Conventions, notes: list[str]) -> Array:
    """A column that the file or the user declares to hold labels, which keep their spelling."""
    cells = column.texts()
    if column.is_categorical:
        missing = is_in(cells, conventions.missing | {""})
    else:
        missing = missing_labels(cells, conventions.missing)
    return read_labels(column.name, cells, missing, notes, merge=False)


def _infer_and_read(
    column: Column, conventions: Conventions, notes: list[str], *, is_required: bool
) -> Array | Readings | None:
    """An array for dates or labels, `Readings` for numbers, or None for codes."""
    if column.is_typed:
        return _read_typed(column, conventions.missing)
    cells = column.cells
    missing = is_in(cells, NO_VALUE | conventions.missing)
    if missing.all():
        return _read_text(column, conventions, notes)  # 'None' beside blanks is a label
    first_value = cells[np.argmin(missing)]
    if not is_number(first_value):
        parsed_dates = dates.parse_all(cells[~missing])
        if parsed_dates:
            return dates.read_dates(column, parsed_dates, conventions.date_order, notes)
    readings = read_numbers(cells, missing)
    if (readings.is_number | missing).all():
        return _read_numeric(column, missing, readings, conventions, notes)
    return _read_mixed(
        column, missing, readings.is_number, conventions, notes, is_required=is_required
    )


def _read_typed(column: Column, missing_spellings: Collection[str]) -> Array | Readings:
    """A column of numbers or dates that the file stores as such."""
    series: pd.Series = column.cells
    if missing_spellings:
        missing = is_in(column.texts(), missing_spellings)
    else:
        missing = np.zeros(len(series), dtype=bool)
    if series.dtype.kind == "M":
        return np.asarray(series.mask(missing, pd.NaT).to_numpy())
    values = np.where(missing, np.nan, series.to_numpy(dtype=float, na_value=np.nan))
    return Readings({".": values, ",": values})


def _read_text(column: Column, conventions: Conventions, notes: list[str]) -> Array:
    missing = missing_labels(column.cells, conventions.missing)
    return read_labels(column.name, column.cells, missing, notes, merge=True)


def _read_mixed(
    column: Column,
    missing: Array,
    number_mask: Array,
    conventions: Conventions,
    notes: list[str],
    *,
    is_required: bool,
) -> Array | None:
    """Labels, or None for codes, from a column that is neither all numbers nor all dates.

    If dates or numbers prevail, the other cells are taken for faults and refused.
    """
    cells = column.cells
    words = set(cells[~missing & ~number_mask].tolist())
    date_mask = is_in(cells, set(filter(dates.parse, words)))
    for kind, fits in (("date", date_mask), ("number", number_mask)):
        strays = ~fits & ~missing
        # Distinct values count too: 'below limit' may fill most of a column of measurements.
        if fits.sum() >= strays.sum() or len(set(cells[fits])) > len(set(cells[strays])):
            if not is_required and are_codes(cells[fits].tolist(), cells[strays].tolist()):
                return None
            remedy = option("missing", cells[np.argmax(strays)])
            fault = f"that is not a {kind}" if strays.sum() == 1 else f"that are not {kind}s"
            raise column.error(strays, fault, remedy)
    not_text = number_mask | date_mask
    if not_text.any():
        notes.append(
            f"Column {show(column.name)} was read as text, though it has a number or a date in "
            f"{count(int(not_text.sum()), 'cell')} (first: {column.cite(not_text)})."
        )
    return _read_text(column, conventions, notes)


def _read_numeric(
    column: Column, missing: Array, readings: Readings, conventions: Conventions, notes: list[str]
) -> Array | Readings:
    """A column whose cells are all numbers. They may still be dates, as 20240131 is, or codes."""
    cells = column.cells[~missing]
    name = show(column.name)
    if _DATE_NAME.search(column.name):
        parsed_dates = dates.parse_all(cells)
        if parsed_dates:
            return dates.read_dates(column, parsed_dates, conventions.date_order, notes)
        # Day counts start in 1900, 1904, 1960 or 1970, depending on the program.
        warn(
            notes,
            f"Column {name} is named like a date but holds plain numbers (first: "
            f"{column.cite(~missing)}), and was read as numbers.",
        )
    if "(" in "".join(cells.tolist()):
        notes.append(f"In column {name}, numbers in brackets were read as negative.")
    first_cells = "\n".join(cells[:_CELLS_SEARCHED_FOR_CODES])
    leading_zero = re.search(r"^0\d+$", first_cells, re.MULTILINE)
    if leading_zero:
        notes.append(
            f"Column {name} was read as numbers, though {show(leading_zero[0])} looks like a code. "
            f"If it is one, pass {option('categorical', column.name)}."
        )
    return readings

"""Deciding the file's decimal mark, and the value of each numeric cell under it."""

import re
from collections.abc import Collection

import numpy as np

from stabexp._types import Array
from stabexp.data.files.cells import Column, StoredNumber, is_in
from stabexp.data.files.missing import missing_codes
from stabexp.data.files.numbers import DECIMAL_MARKS, OTHER_MARK, Readings
from stabexp.data.files.phrases import listed, show
from stabexp.data.options import option
from stabexp.errors import InputError

MARK_NAMES = {".": "point", ",": "comma"}
_USUAL_MISSING_CODES = (-999, -9999, -99999)
_COMPARED_UNITS = 20


def decide_mark(columns: list[tuple[Column, Readings]], *, comma_separated: bool) -> str | None:
    """The one decimal mark of all the numeric columns, or None if no cell has any."""
    cells_needing = {}
    for mark in DECIMAL_MARKS:
        cells_needing[mark] = sum(int(readings.needs(mark).sum()) for _, readings in columns)
    if cells_needing["."] and cells_needing[","]:
        rarer_mark = "." if cells_needing["."] <= cells_needing[","] else ","
        raise _mixed_marks_error(columns, rarer_mark)
    for mark in DECIMAL_MARKS:
        if cells_needing[mark]:
            return mark

    # Any mark that is left may separate either decimals or thousands, as in 1.234.
    assumed_mark = None
    for column, readings in columns:
        doubtful = readings.is_ambiguous
        if comma_separated and doubtful.any():
            # Where commas separate cells, 1.234 is not a thousand; a quoted 1,234 may be either.
            assumed_mark = "."
            doubtful = np.abs(readings.under["."]) > np.abs(readings.under[","])
        if doubtful.any():
            raise _ambiguity_error(column, readings, doubtful)
    return assumed_mark


def _mixed_marks_error(columns: list[tuple[Column, Readings]], rarer_mark: str) -> InputError:
    odd_column, odd_cells = _first_column_needing(columns, rarer_mark)
    usual_column, usual_cells = _first_column_needing(columns, OTHER_MARK[rarer_mark])
    return odd_column.error(
        odd_cells,
        f"with a decimal {MARK_NAMES[rarer_mark]}, though column {show(usual_column.name)} has "
        f"{usual_column.cite(usual_cells)}",
    )


def _first_column_needing(
    columns: list[tuple[Column, Readings]], mark: str
) -> tuple[Column, Array]:
    """The first column with cells that are numbers under `mark` alone, and the mask of those."""
    masks = ((column, readings.needs(mark)) for column, readings in columns)
    return next((column, mask) for column, mask in masks if mask.any())


def values_under(
    mark: str,
    column: Column,
    readings: Readings,
    *,
    user_chose_mark: bool,
    missing: Collection[str],
    notes: list[str],
) -> Array:
    """The column as float64 under a decimal mark. `missing` holds the user's missing codes."""
    name = show(column.name)
    other_mark = OTHER_MARK[mark]
    unreadable = readings.needs(other_mark)
    if unreadable.any():
        fault = f"that cannot be read with a decimal {MARK_NAMES[mark]}"
        raise column.error(unreadable, fault, option("decimal", other_mark))

    values = readings.under[mark].copy()
    values[np.isin(values, missing_codes(missing, mark))] = np.nan
    infinite = np.isinf(values)
    if infinite.any():
        remedy = option("missing", column.texts()[np.argmax(infinite)])
        raise column.error(infinite, "with an infinite value", remedy)

    if readings.units is not None:
        unit = _common_unit(column, readings.units, values)
        notes.append(f"Column {name} was read as numbers, as written but without {show(unit)}.")

    # The cells in which the other mark was read as a thousands separator.
    grouped = readings.is_ambiguous & (np.abs(values) > np.abs(readings.under[other_mark]))
    if grouped.any():
        if not user_chose_mark and _grouping_is_doubtful(column, values, grouped, mark):
            raise _ambiguity_error(column, readings, grouped)
        notes.append(
            f"In column {name} the {MARK_NAMES[other_mark]} was read as separating thousands "
            f"(first: {column.cite(grouped)})."
        )

    lowest = np.nanmin(values, initial=0)
    if lowest in _USUAL_MISSING_CODES:
        notes.append(
            f"Column {name} has {column.cite(values == lowest)}, which was read as a number. If "
            f"it marks a missing value, pass {option('missing', f'{lowest:.0f}')}."
        )
    return values


def _common_unit(column: Column, units: Array, values: Array) -> str:
    """The one unit in which a column's values are written. Several units are refused."""
    present = ~np.isnan(values)
    distinct = list(dict.fromkeys(units[present].tolist()))  # "" stands for no unit
    written = [unit for unit in distinct if unit]
    # A currency sign is often left off; 0.5 beside 50%, or 3 beside '2 million', is another scale.
    is_money = len(written) == 1 and re.search("[$€£¥₹]$", written[0])
    if len(distinct) > 1 and not is_money:
        commonest = max(
            distinct[:_COMPARED_UNITS], key=lambda unit: int(is_in(units[present], {unit}).sum())
        )
        unit_list = listed(show(unit) if unit else "none" for unit in distinct)
        differing = present & ~is_in(units, {commonest})
        raise column.error(differing, f"whose unit differs, among the units {unit_list}")
    return str(written[0]) if written else ""


def _grouping_is_doubtful(column: Column, values: Array, grouped: Array, mark: str) -> bool:
    """Whether 1.002, in a file of decimal commas, may be a slip for 1,002."""
    others = ~grouped & ~np.isnan(values)
    if not others.any():
        return False
    written = (cell for cell in column.cells[others] if not isinstance(cell, StoredNumber))
    if any(OTHER_MARK[mark] in cell for cell in written):
        return False  # a cell such as 1.234,5 shows that this column separates thousands
    sizes = np.abs(values[others])
    if sizes.max() >= 1000:
        return True  # other thousands are written without a separator
    has_fractions = (sizes != np.round(sizes)).any()
    is_far_larger = np.abs(values[grouped]).min() > 10 * sizes.max()
    return bool(has_fractions and is_far_larger)


def _ambiguity_error(column: Column, readings: Readings, mask: Array) -> InputError:
    first = np.argmax(mask)
    with_point = readings.under["."][first]
    with_comma = readings.under[","][first]
    return InputError(
        f"Column {show(column.name)} has {column.cite(mask)}, which is ambiguous: {with_point:g} "
        f"with a decimal point, {with_comma:g} with a decimal comma. Pass "
        f"{option('decimal', '.')} or {option('decimal', ',')}."
    )

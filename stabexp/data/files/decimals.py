"""Deciding the file's decimal mark, and the value of each numeric cell under it."""

import re
from collections.abc import Collection

import numpy as np

from stabexp._types import Array
from stabexp.data.files.cells import Column, Stored, among
from stabexp.data.files.numbers import OTHER, Readings, value_of
from stabexp.data.files.options import option
from stabexp.data.files.phrases import listed, show
from stabexp.errors import InputError

NAMES = {".": "point", ",": "comma"}
_SENTINELS = (-999, -9999, -99999)


def decide_mark(found: list[tuple[Column, Readings]], *, comma_separated: bool) -> str | None:
    """The one mark of the whole file, or None if no cell has any."""
    needed = {
        mark: next(((c, r.needs(mark)) for c, r in found if r.needs(mark).any()), None)
        for mark in OTHER
    }
    point, comma = needed["."], needed[","]
    if point and comma:
        rarer = min(OTHER, key=lambda mark: sum(int(r.needs(mark).sum()) for _, r in found))
        (odd, where), (usual, example) = (point, comma) if rarer == "." else (comma, point)
        raise odd.refuse(
            where,
            f"with a decimal {NAMES[rarer]}, though column {show(usual.name)} has "
            f"{usual.cite(example)}",
        )
    if point or comma:
        return "." if point else ","
    mark = None
    for column, readings in found:
        doubt = readings.ambiguous
        if comma_separated and doubt.any():
            # Where commas separate cells, 1.234 is not a thousand; a quoted 1,234 may be either.
            mark, doubt = ".", np.abs(readings.under["."]) > np.abs(readings.under[","])
        if doubt.any():
            raise _ambiguous(column, readings, doubt)
    return mark


def values_under(
    mark: str,
    column: Column,
    readings: Readings,
    *,
    is_given: bool,
    missing: Collection[str],
    notes: list[str],
) -> Array:
    """The column as float64."""
    values, name = readings.under[mark].copy(), show(column.name)
    if (wrong := readings.needs(OTHER[mark])).any():
        fault = f"that cannot be read with a decimal {NAMES[mark]}"
        raise column.refuse(wrong, fault, option("decimal", OTHER[mark]))
    # -999 stands for -999.0 too.
    codes = [code for text in missing if (code := value_of(text, mark)) is not None]
    values[np.isin(values, [code for code in codes if np.isfinite(code)])] = np.nan
    if (infinite := np.isinf(values)).any():
        remedy = option("missing", column.texts()[np.argmax(infinite)])
        raise column.refuse(infinite, "with an infinite value", remedy)
    if readings.units is not None:
        unit = _common_unit(column, readings.units, values)
        notes.append(f"Column {name} was read as numbers, as written but without {show(unit)}.")
    grouped = readings.ambiguous & (np.abs(values) > np.abs(readings.under[OTHER[mark]]))
    if grouped.any():
        if not is_given and _grouping_is_doubtful(column, values, grouped, mark):
            raise _ambiguous(column, readings, grouped)
        notes.append(
            f"In column {name} the {NAMES[OTHER[mark]]} was read as separating thousands "
            f"(first: {column.cite(grouped)})."
        )
    lowest = np.nanmin(values, initial=0)
    if lowest in _SENTINELS:
        notes.append(
            f"Column {name} has {column.cite(values == lowest)}, which was read as a number. If "
            f"it marks a missing value, pass {option('missing', f'{lowest:.0f}')}."
        )
    return values


def _common_unit(column: Column, units: Array, values: Array) -> str:
    present = ~np.isnan(values)
    found = list(dict.fromkeys(units[present].tolist()))
    written = [unit for unit in found if unit]
    # A currency sign is often left off; 0.5 beside 50%, or 3 beside '2 million', is another scale.
    is_money = len(written) == 1 and re.search("[$€£¥₹]$", written[0])
    if len(found) > 1 and not is_money:
        usual = max(found[:20], key=lambda unit: int(among(units[present], {unit}).sum()))
        kinds = listed(show(unit) if unit else "none" for unit in found)
        raise column.refuse(
            present & ~among(units, {usual}), f"whose unit differs, among the units {kinds}"
        )
    return str(written[0]) if written else ""


def _grouping_is_doubtful(column: Column, values: Array, grouped: Array, mark: str) -> bool:
    """Whether 1.002, in a file of decimal commas, may be a slip for 1,002."""
    others = ~grouped & ~np.isnan(values)
    typed = (cell for cell in column.cells[others] if not isinstance(cell, Stored))
    if not others.any() or any(OTHER[mark] in cell for cell in typed):
        return False
    sizes = np.abs(values[others])
    has_fractions = bool((sizes != np.round(sizes)).any())
    is_far = np.abs(values[grouped]).min() > 10 * sizes.max()
    return bool(sizes.max() >= 1000 or (has_fractions and is_far))


def _ambiguous(column: Column, readings: Readings, where: Array) -> InputError:
    point, comma = (readings.under[mark][np.argmax(where)] for mark in OTHER)
    return InputError(
        f"Column {show(column.name)} has {column.cite(where)}, which is ambiguous: {point:g} with "
        f"a decimal point, {comma:g} with a decimal comma. Pass "
        f"{option('decimal', '.')} or {option('decimal', ',')}"
    )

"""Deciding whether each column holds numbers, dates or labels, and converting it."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.data.files import dates, decimals
from stabexp.data.files.cells import Column, among
from stabexp.data.files.gaps import NO_VALUE, gaps_in_text
from stabexp.data.files.identifiers import are_codes
from stabexp.data.files.labels import read_labels
from stabexp.data.files.numbers import Readings, is_number, read_numbers
from stabexp.data.files.options import option
from stabexp.data.files.phrases import count, show, warn

_DATE_NAME = re.compile(r"(?<![a-z])(date|datum)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Conventions:
    """What the user said about the cells, and what the format implies."""

    missing: frozenset[str]
    decimal: str | None
    date_order: str | None
    comma_separated: bool


def convert(
    columns: list[Column],
    targets: Collection[str],
    categorical: Collection[str],
    given: Conventions,
    notes: list[str],
) -> tuple[dict[str, Array], str | None]:
    """Each column as float64, datetime64 or text, and the decimal mark if one was needed.

    Features that hold codes are absent.
    """
    values: dict[str, Array] = {}
    numeric: list[tuple[Column, Readings]] = []
    for column in columns:
        if column.is_categorical or column.name in categorical:
            cells = column.texts()
            gaps = (
                among(cells, given.missing | {""})
                if column.is_categorical
                else gaps_in_text(cells, given.missing)
            )
            values[column.name] = read_labels(column.name, cells, gaps, notes, merge=False)
            continue
        found = _read(column.packed(), given, notes, is_target=column.name in targets)
        if isinstance(found, Readings):
            numeric.append((column, found))
        elif found is not None:
            values[column.name] = found
    mark = given.decimal or decimals.decide_mark(numeric, comma_separated=given.comma_separated)
    for column, readings in numeric:
        values[column.name] = decimals.values_under(
            mark or ".",
            column,
            readings,
            is_given=given.decimal is not None,
            missing=given.missing,
            notes=notes,
        )
    return {c.name: values[c.name] for c in columns if c.name in values}, mark


def _read(
    column: Column, given: Conventions, notes: list[str], *, is_target: bool
) -> Array | Readings | None:
    if column.is_typed:
        return _read_typed(column, given.missing)
    cells, name = column.cells, show(column.name)
    gaps = among(cells, NO_VALUE | given.missing)
    if gaps.all():
        # 'None' beside blanks is a label.
        gaps = gaps_in_text(cells, given.missing)
        return read_labels(column.name, cells, gaps, notes, merge=True)
    if not is_number(cells[np.argmin(gaps)]) and (spelled := dates.spell_all(cells[~gaps])):
        return dates.read_dates(column, spelled, given.date_order, notes)
    readings = read_numbers(cells, gaps)
    if (readings.valid | gaps).all():
        return _read_numeric(column, gaps, readings, given, notes)
    words = set(cells[~gaps & ~readings.valid].tolist())
    is_date = among(cells, set(filter(dates.spell, words)))
    for kind, fits in (("date", is_date), ("number", readings.valid)):
        strays = ~fits & ~gaps
        # By distinct values too: 'below limit' may fill most of a column of measurements.
        if fits.sum() >= strays.sum() or len(set(cells[fits])) > len(set(cells[strays])):
            if not is_target and are_codes(cells[fits].tolist(), cells[strays].tolist()):
                return None
            remedy = option("missing", cells[np.argmax(strays)])
            fault = f"that is not a {kind}" if strays.sum() == 1 else f"that are not {kind}s"
            raise column.refuse(strays, fault, remedy)
    if (fits := readings.valid | is_date).any():
        notes.append(
            f"Column {name} was read as text, though it has a number or a date in "
            f"{count(int(fits.sum()), 'cell')} (first: {column.cite(fits)})."
        )
    return read_labels(column.name, cells, gaps_in_text(cells, given.missing), notes, merge=True)


def _read_typed(column: Column, missing: Collection[str]) -> Array | Readings:
    gaps = among(column.texts(), missing) if missing else np.zeros(len(column.cells), dtype=bool)
    if column.cells.dtype.kind == "M":
        return np.asarray(column.cells.mask(gaps, pd.NaT).to_numpy())
    values = np.where(gaps, np.nan, column.cells.to_numpy(dtype=float, na_value=np.nan))
    return Readings({".": values, ",": values})


def _read_numeric(
    column: Column, gaps: Array, readings: Readings, given: Conventions, notes: list[str]
) -> Array | Readings:
    """Cells that are all numbers may still be dates, as 20240131 is, or codes."""
    cells, name = column.cells[~gaps], show(column.name)
    if _DATE_NAME.search(column.name):
        if spelled := dates.spell_all(cells):
            return dates.read_dates(column, spelled, given.date_order, notes)
        # Day counts start in 1900, 1904, 1960 or 1970, depending on the program.
        warn(
            notes,
            f"Column {name} is named like a date but holds plain numbers (first: "
            f"{column.cite(~gaps)}), and was read as numbers.",
        )
    if "(" in "".join(cells.tolist()):
        notes.append(f"In column {name}, numbers in brackets were read as negative.")
    if code := re.search(r"\n(0\d+)\n", "\n".join(["", *cells[:1000], ""])):
        notes.append(
            f"Column {name} was read as numbers, though {show(code[1])} looks like a code. If it "
            f"is one, pass {option('categorical', column.name)}."
        )
    return readings

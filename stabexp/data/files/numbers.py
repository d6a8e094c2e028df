"""Parsing the spellings of a number, such as 1,234.5, 1.234,5, (5) and 12 kg.

A cell is read under both decimal marks, the point and the comma. `decimals.py` then decides which
mark the file uses.
"""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.data.files.cells import StoredNumber

DECIMAL_MARKS = (".", ",")
OTHER_MARK = {".": ",", ",": "."}

_CURRENCY = r"(?:US|R|A|C|NZ|HK)?[$€£¥₹₩₽₺₪￥]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD)\b"
# After a space any word is a unit; joined to the digits only these are, as 1a and 5G are labels.
_UNIT = r"[%‰]|°[CF]?|[kmµμ]?g|[kcmµμn]?m|m?s|min|h|m[lL]|lbs?|Hz|kWh?|[kKMG]B"
# Digits with a currency or a unit. The parts of the sign may stand in four places:
# before the currency, between it and the digits, after the digits, and at the end.
_NUMBER = re.compile(
    rf"(?P<before>[-+(]?) ?(?:(?P<currency>{_CURRENCY}) ?)?(?P<between>[-+(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,]|[ '’](?=\d))*(?:[eE][-+]?\d+)?)(?P<after>[-)]?)"
    rf"(?: ?(?P<unit>{_CURRENCY}|{_UNIT})| (?P<word>[^\W\d_]{{1,12}}(?:/[^\W\d_]+)?[23]?\.?))?"
    r"(?P<end>\)?)",
    re.ASCII,
)
_TOO_LONG_FOR_A_NUMBER = 400
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_TO_ASCII_MINUS = str.maketrans("−–‐‑", "----")
_INFINITY = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)


def _digits_pattern(mark: str) -> re.Pattern[str]:
    """The digits of a number under one decimal mark, with or without thousands separators."""
    whole_part = rf"\d*|[1-9]\d{{0,2}}([{OTHER_MARK[mark]} '’])\d{{3}}(?:\1\d{{3}})*"
    if mark == ".":
        whole_part += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # Indian grouping: 12,34,567
    return re.compile(rf"(?:{whole_part})(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?")


_VALID_DIGITS = {mark: _digits_pattern(mark) for mark in DECIMAL_MARKS}
# Turns the decimal mark into a point, and deletes the thousands separators.
_TO_FLOAT_SYNTAX = {
    mark: str.maketrans(mark, ".", OTHER_MARK[mark] + " '’") for mark in DECIMAL_MARKS
}
_PLAIN_CHARACTERS = {mark: b"0123456789eE+-\n" + mark.encode() for mark in DECIMAL_MARKS}
# A line whose mark cannot separate thousands: it is not after 1 to 3 digits and before exactly 3.
_SURELY_DECIMAL = {
    mark: re.compile(rf"^(?![-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$).*[{mark}]", re.MULTILINE)
    for mark in DECIMAL_MARKS
}


class ParsedNumber(NamedTuple):
    """One cell's value under each decimal mark, or NaN where it is not a number under that mark."""

    with_point: float
    with_comma: float
    unit: str = ""


_NOT_A_NUMBER = ParsedNumber(np.nan, np.nan)


def parse(cell: str) -> ParsedNumber:
    if isinstance(cell, StoredNumber):
        return ParsedNumber(float(cell), float(cell))
    if len(cell) >= _TOO_LONG_FOR_A_NUMBER:
        return _NOT_A_NUMBER
    if not cell.isascii():
        cell = cell.translate(_TO_ASCII_MINUS)
    match = _NUMBER.fullmatch(cell)
    if not match:
        # Infinity counts as a number so that it is reported as one, not taken for a label.
        return ParsedNumber(np.inf, np.inf) if _INFINITY.fullmatch(cell) else _NOT_A_NUMBER
    before, currency, between, digits, after, unit, word, end = match.groups("")
    sign = _SIGNS.get(before + between + after + end)
    if sign is None:
        return _NOT_A_NUMBER
    return ParsedNumber(
        _to_float(sign, digits, "."), _to_float(sign, digits, ","), currency + unit + word
    )


def _to_float(sign: str, digits: str, mark: str) -> float:
    if not _VALID_DIGITS[mark].fullmatch(digits):
        return np.nan
    return float(sign + digits.translate(_TO_FLOAT_SYNTAX[mark]))


def value_of(cell: str, mark: str) -> float | None:
    """A cell's value under one decimal mark, or None if it is not a number under that mark."""
    parsed = parse(cell)
    value = parsed.with_comma if mark == "," else parsed.with_point
    return None if math.isnan(value) else value


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    parsed = parse(cell)
    return not (math.isnan(parsed.with_point) and math.isnan(parsed.with_comma))


@dataclass(frozen=True)
class Readings:
    """A column read under each decimal mark."""

    under: dict[str, Array]  # for each mark, the cells' values, with NaN where there is none
    units: Array | None = None  # the unit written in each cell, or None if no cell has one

    @cached_property
    def is_number(self) -> Array:
        """A mask of the cells that are numbers under either mark."""
        return np.asarray(~np.isnan(self.under["."]) | ~np.isnan(self.under[","]))

    def needs(self, mark: str) -> Array:
        """A mask of the cells that are numbers under `mark` alone."""
        return np.asarray(self.is_number & np.isnan(self.under[OTHER_MARK[mark]]))

    @cached_property
    def is_ambiguous(self) -> Array:
        """A mask of the cells that, like 1.234, are a different number under each mark."""
        # Not !=, which is true of NaN.
        return np.asarray((self.under["."] < self.under[","]) | (self.under["."] > self.under[","]))


def read_numbers(cells: Array, missing: Array) -> Readings:
    """Read the cells under both decimal marks, except where the mask `missing` is set."""
    present = ~missing
    texts = cells[present].tolist()
    under = {mark: np.full(len(cells), np.nan) for mark in DECIMAL_MARKS}
    plain_values = _read_plain(texts)
    if plain_values:
        for mark in DECIMAL_MARKS:
            under[mark][present] = plain_values[mark]
        return Readings(under)
    # Each distinct text is parsed once. A StoredNumber equals its text but is parsed differently,
    # so the cache holds only plain strings.
    cache = {text: parse(text) for text in set(map(str.__str__, texts))}
    parsed = [parse(text) if isinstance(text, StoredNumber) else cache[text] for text in texts]
    with_point, with_comma, written_units = zip(*parsed, strict=True)
    under["."][present] = with_point
    under[","][present] = with_comma
    if not any(written_units):
        return Readings(under)
    units = np.full(len(cells), "", dtype=object)
    units[present] = written_units
    return Readings(under, units)


def _read_plain(texts: list[str]) -> dict[str, Array] | None:
    """The fast path, for bare digits with one mark that is surely the decimal one; else None.

    The column would be refused under the other mark, so there the cells with a mark get NaN.
    """
    joined = "\n".join(texts)
    mark = "," if "," in joined else "."
    if not joined.isascii():
        return None
    other_characters = joined.encode().translate(None, _PLAIN_CHARACTERS[mark])
    if other_characters:
        return None
    cell_types = set(map(type, texts))
    mark_matters = mark in joined and cell_types != {StoredNumber}
    if mark_matters and (StoredNumber in cell_types or not _SURELY_DECIMAL[mark].search(joined)):
        return None
    with_points = joined.replace(",", ".").split("\n") if mark == "," else texts
    try:
        values = np.fromiter(map(float, with_points), dtype=float, count=len(texts))
    except ValueError:
        return None
    if not mark_matters:
        return dict.fromkeys(DECIMAL_MARKS, values)
    has_mark = np.array([mark in text for text in texts])
    return {mark: values, OTHER_MARK[mark]: np.where(has_mark, np.nan, values)}

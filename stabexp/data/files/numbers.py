"""The spellings of a number. Each is reduced to digits that `float` reads."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.data.files.cells import Stored

_CURRENCY = r"(?:US|R|A|C|NZ|HK)?[$€£¥₹₩₽₺₪￥]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD)\b"
# After a space any word is a unit; joined to the digits only these are, as 1a and 5G are labels.
_UNIT = r"[%‰]|°[CF]?|[kmµμ]?g|[kcmµμn]?m|m?s|min|h|m[lL]|lbs?|Hz|kWh?|[kKMG]B"
_DRESSED = re.compile(
    rf"(?P<before>[-+(]?) ?(?:(?P<currency>{_CURRENCY}) ?)?(?P<between>[-+(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,]|[ '’](?=\d))*(?:[eE][-+]?\d+)?)(?P<after>[-)]?)"
    rf"(?: ?(?P<unit>{_CURRENCY}|{_UNIT})| (?P<word>[^\W\d_]{{1,12}}(?:/[^\W\d_]+)?[23]?\.?))?"
    r"(?P<end>\)?)",
    re.ASCII,
)
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_MINUS = str.maketrans("−–‐‑", "----")
_INFINITY = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)
OTHER = {".": ",", ",": "."}


def _grammar(mark: str) -> re.Pattern[str]:
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""
    whole = rf"\d*|[1-9]\d{{0,2}}([{OTHER[mark]} '’])\d{{3}}(?:\1\d{{3}})*{lakhs}"
    return re.compile(rf"(?:{whole})(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?")


_GRAMMAR = {mark: _grammar(mark) for mark in OTHER}
_UNGROUP = {m: str.maketrans(m, ".", OTHER[m] + " '’") for m in OTHER}
_PLAIN = {m: b"0123456789eE+-\n" + m.encode() for m in OTHER}
# A mark that cannot separate thousands: not after 1 to 3 digits and before exactly 3.
_SURE = {m: re.compile(rf"^(?![-+]?[1-9]\d{{0,2}}[{m}]\d{{3}}$).*[{m}]", re.M) for m in OTHER}


class Parsed(NamedTuple):
    """One cell, under each decimal mark; NaN where it is no number under that mark."""

    point: float
    comma: float
    unit: str = ""


_NO_NUMBER = Parsed(np.nan, np.nan)


def parse(cell: str) -> Parsed:
    if isinstance(cell, Stored):
        return Parsed(float(cell), float(cell))
    cell = cell if cell.isascii() else cell.translate(_MINUS)
    found = _DRESSED.fullmatch(cell) if len(cell) < 400 else None
    if not found:
        # Counted as a number so that it is reported as one, not as a label.
        return Parsed(np.inf, np.inf) if _INFINITY.fullmatch(cell) else _NO_NUMBER
    before, currency, between, digits, after, unit, word, end = found.groups("")
    sign = _SIGNS.get(before + between + after + end)
    if sign is None:
        return _NO_NUMBER
    point, comma = (
        float(sign + digits.translate(_UNGROUP[m])) if _GRAMMAR[m].fullmatch(digits) else np.nan
        for m in OTHER
    )
    return Parsed(point, comma, currency + unit + word)


def value_of(cell: str, mark: str) -> float | None:
    value = parse(cell)[mark == ","]
    return None if np.isnan(value) else float(value)


def is_number(cell: str) -> bool:
    point, comma, _ = parse(cell)
    return point == point or comma == comma


@dataclass(frozen=True)
class Readings:
    """A column under each decimal mark, and the units written in it."""

    under: dict[str, Array]
    units: Array | None = None

    @cached_property
    def valid(self) -> Array:
        return np.asarray(~np.isnan(self.under["."]) | ~np.isnan(self.under[","]))

    def needs(self, mark: str) -> Array:
        """Which cells are numbers under `mark` alone."""
        return np.asarray(self.valid & np.isnan(self.under[OTHER[mark]]))

    @cached_property
    def ambiguous(self) -> Array:
        """Which cells, like 1.234, are one number under each mark."""
        return np.asarray((self.under["."] < self.under[","]) | (self.under["."] > self.under[","]))


def read_numbers(cells: Array, gaps: Array) -> Readings:
    """Both readings of the cells that are not missing."""
    texts = cells[~gaps].tolist()
    under = {mark: np.full(len(cells), np.nan) for mark in OTHER}
    if plain := _read_plain(texts):
        for mark in OTHER:
            under[mark][~gaps] = plain[mark]
        return Readings(under)
    known = {text: parse(text) for text in set(map(str.__str__, texts))}
    parsed = [parse(text) if isinstance(text, Stored) else known[text] for text in texts]
    units = np.full(len(cells), "", dtype=object)
    under["."][~gaps], under[","][~gaps], units[~gaps] = zip(*parsed, strict=True)
    return Readings(under, units if any(units) else None)


def _read_plain(texts: list[str]) -> dict[str, Array] | None:
    """The fast path, for digits with one mark that is surely the decimal one.

    The column is then refused under the other mark, so the cells with a mark get NaN there.
    """
    joined = "\n".join(texts)
    mark = "," if "," in joined else "."
    if not joined.isascii() or joined.encode().translate(None, _PLAIN[mark]):
        return None
    kinds = set(map(type, texts))
    marked = mark in joined and kinds != {Stored}
    if marked and (Stored in kinds or not _SURE[mark].search(joined)):
        return None
    digits = joined.replace(",", ".").split("\n") if mark == "," else texts
    try:
        values = np.fromiter(map(float, digits), dtype=float, count=len(texts))
    except ValueError:
        return None
    if not marked:
        return dict.fromkeys(OTHER, values)
    has_mark = np.array([mark in text for text in texts])
    return {mark: values, OTHER[mark]: np.where(has_mark, np.nan, values)}

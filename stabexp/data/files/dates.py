"""Parsing the spellings of a date.

dateutil and pandas settle the order of day and month cell by cell, and fill in what is absent.
Here one order must fit the whole column.
"""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.data.files.cells import Column, is_in
from stabexp.data.files.phrases import show
from stabexp.data.options import option
from stabexp.errors import InputError

ORDERS = ("dmy", "mdy", "ymd")
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
# Each month by its first three letters, its first four (sept) and its full name.
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, 9)
}
_TIME = re.compile(
    r"(?:T|,? )(\d{1,2})(:\d\d(?::\d\d(?:[.,]\d+)?)?)(?: ?([AP])M)?"
    r" ?(?:UTC|GMT)?(Z|[-+]\d\d(?::?\d\d)?)?$",
    re.IGNORECASE | re.ASCII,
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?)?", re.ASCII)
_THREE_NUMBERS = re.compile(r"(\d{1,2}|\d{4})([-/.]) ?(\d{1,2})\2 ?(\d{1,2}|\d{4})\.?", re.ASCII)
# 2024-01, 2024/01 or 20240131.
_YEAR_FIRST = re.compile(r"((?:1[89]|2[01])\d\d)(?:[-/](0[1-9]|1[0-2])|(\d\d)(\d\d))", re.ASCII)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_ORDINAL_SUFFIX = re.compile(r"(?<=\d)(st|nd|rd|th)\b")
_MAX_DATE_LENGTH = 60
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_NOT_A_TIME = np.iinfo(np.int64).min  # NaT as an integer

# The key of a reading that holds whatever the order, as the cell leaves no choice.
_ANY_ORDER = "any"
# The key of 24-Jan-31 read with the year first. Spreadsheets write the day first, so this reading
# is used only if the user asks for "ymd".
_YMD_ON_REQUEST = "ymd on request"


class ParsedDate(NamedTuple):
    """A cell that has the shape of a date. It may still be 30 February."""

    iso: dict[str, str]  # the ISO 8601 text under each order that the shape allows
    has_short_year: bool = False


class _Fields(NamedTuple):
    year: str
    month: str
    day: str


def parse(cell: str) -> ParsedDate | None:
    """The possible readings of a cell, or None unless it has the shape of a date."""
    if _ISO.fullmatch(cell):
        return ParsedDate({_ANY_ORDER: cell})
    if len(cell) > _MAX_DATE_LENGTH:
        return None
    iso_time: str | None = ""
    time = _TIME.search(cell)
    if time:
        iso_time = _iso_time(time)
        cell = cell[: time.start()]
    if iso_time is None:
        return None
    iso = {}
    has_short_year = False
    for order, (year, month, day) in _fields_by_order(cell).items():
        if len(year) in (2, 4) and len(month) <= 2 and len(day) <= 2:
            iso[order] = f"{_full_year(year)}-{month:0>2}-{day:0>2}{iso_time}"
            has_short_year |= len(year) == 2
    return ParsedDate(iso, has_short_year) if iso else None


def parse_all(cells: Array) -> dict[str, ParsedDate] | None:
    """Parse the distinct cells, or return None as soon as one is not shaped like a date."""
    parsed = {}
    for cell in dict.fromkeys(cells.tolist()):
        date = parse(cell)
        if date is None:
            return None
        parsed[cell] = date
    return parsed


def _iso_time(time: re.Match[str]) -> str | None:
    """A match of `_TIME` as the end of an ISO date, or None for an hour such as 13 PM."""
    hour_digits, minutes_and_seconds, am_or_pm, zone = time.groups("")
    hour = int(hour_digits)
    if am_or_pm:
        if hour > 12:
            return None
        hour %= 12
        if am_or_pm.upper() == "P":
            hour += 12
    if not zone and time[0].upper().endswith(("UTC", "GMT")):
        zone = "Z"
    return f"T{hour:02}{minutes_and_seconds}{zone.upper()}"


def _fields_by_order(cell: str) -> dict[str, _Fields]:
    """The year, month and day of a date without a time, under each order that may apply."""
    match = _THREE_NUMBERS.fullmatch(cell)
    if match:
        first, _, second, third = match.groups()
        if len(first) == 4:
            return {_ANY_ORDER: _Fields(year=first, month=second, day=third)}
        return {
            "dmy": _Fields(day=first, month=second, year=third),
            "mdy": _Fields(month=first, day=second, year=third),
            "ymd": _Fields(year=first, month=second, day=third),
        }
    match = _YEAR_FIRST.fullmatch(cell)
    if match:
        year, month_without_day, month, day = match.groups()
        if month_without_day:
            return {_ANY_ORDER: _Fields(year, month_without_day, "1")}
        return {_ANY_ORDER: _Fields(year, month, day)}
    return _fields_with_month_name(cell)


def _fields_with_month_name(cell: str) -> dict[str, _Fields]:
    """As `_fields_by_order`, for dates such as 'Wed, 31st Jan 2024' and 'Jan 2024'."""
    text = _WEEKDAY.sub("", cell.lower())
    text = _ORDINAL_SUFFIX.sub("", text)
    words = re.findall(r"[0-9]+|[^-0-9 ,./]+", text)
    numbers = [word for word in words if word.isascii() and word.isdigit()]
    months = [str(_MONTHS[word]) for word in words if word in _MONTHS]
    if len(months) != 1 or len(words) != len(numbers) + 1:
        return {}
    month = months[0]
    if len(numbers) == 1 and len(numbers[0]) == 4:
        return {_ANY_ORDER: _Fields(numbers[0], month, "1")}
    if len(numbers) != 2:
        return {}
    first, second = numbers
    year_first = _Fields(year=first, month=month, day=second)
    day_first = _Fields(day=first, month=month, year=second)
    if len(first) == 4:
        return {_ANY_ORDER: year_first}
    if len(second) == 2 and words[1] in _MONTHS:
        return {"dmy": day_first, "mdy": day_first, _YMD_ON_REQUEST: year_first}
    return {_ANY_ORDER: day_first}


def _full_year(digits: str) -> str:
    """Two-digit years are taken as 1969 to 2068."""
    if len(digits) == 4:
        return digits
    century = "19" if digits >= "69" else "20"
    return century + digits


def read_dates(
    column: Column, parsed: dict[str, ParsedDate], user_order: str | None, notes: list[str]
) -> Array:
    """The column as datetime64, with NaT where a cell is not in `parsed`."""
    order_matters = any(_ANY_ORDER not in date.iso for date in parsed.values())
    order, datetimes = _choose_order(column, parsed, user_order, order_matters)
    without_zone = {cell for cell, value in datetimes.items() if not value.tzinfo}
    has_zones = len(without_zone) < len(datetimes)
    if has_zones and without_zone:
        fault = "without the time zone that the others have"
        raise column.error(is_in(column.cells, without_zone), fault)

    note = f"Column {show(column.name)} was read as dates"
    if order_matters:
        note += f" in the order {order}"
    if has_zones:
        note += ", converted to UTC"
    if any(date.has_short_year for date in parsed.values()):
        note += ", with two-digit years taken as 1969 to 2068"
    notes.append(f"{note}.")

    epoch = _EPOCH.replace(tzinfo=UTC) if has_zones else _EPOCH
    microseconds = {cell: (value - epoch) // _MICROSECOND for cell, value in datetimes.items()}
    values = [microseconds.get(cell, _NOT_A_TIME) for cell in column.cells.tolist()]
    return np.array(values, dtype=np.int64).view("datetime64[us]")


def _choose_order(
    column: Column, parsed: dict[str, ParsedDate], user_order: str | None, order_matters: bool
) -> tuple[str, dict[str, datetime]]:
    """The one order under which every cell is a valid date, and each cell's date under it."""
    if user_order:
        orders = [user_order]
    elif order_matters:
        orders = list(ORDERS)
    else:
        orders = [ORDERS[0]]
    valid = {order: _valid_dates(parsed, order, user_order) for order in orders}
    best = max(orders, key=lambda order: len(valid[order]))
    datetimes = valid[best]

    if len(datetimes) < len(parsed):
        invalid = is_in(column.cells, parsed.keys() - datetimes.keys())
        if order_matters:
            fault = f"with no valid date in the order {best}"
            raise column.error(invalid, fault, option("date_order"))
        raise column.error(invalid, "with no valid date", option("missing"))

    complete = [order for order in orders if len(valid[order]) == len(parsed)]
    rivals = [order for order in complete if valid[order] != datetimes]
    if rivals:
        ambiguous = {cell for cell in datetimes if valid[rivals[0]][cell] != datetimes[cell]}
        raise InputError(
            f"Column {show(column.name)} has {column.cite(is_in(column.cells, ambiguous))}, an "
            "ambiguous date: nothing in the column shows the order of day, month and year. Pass "
            f"{' or '.join(option('date_order', order) for order in [best, *rivals])}."
        )
    return best, datetimes


def _valid_dates(
    parsed: dict[str, ParsedDate], order: str, user_order: str | None
) -> dict[str, datetime]:
    """The date of each cell that is a valid date under `order`."""
    datetimes = {}
    for cell, date in parsed.items():
        if user_order == "ymd" and _YMD_ON_REQUEST in date.iso:
            iso = date.iso[_YMD_ON_REQUEST]
        elif _ANY_ORDER in date.iso:
            iso = date.iso[_ANY_ORDER]
        else:
            iso = date.iso.get(order, "")
        try:
            datetimes[cell] = datetime.fromisoformat(iso)
        except ValueError:
            continue
    return datetimes

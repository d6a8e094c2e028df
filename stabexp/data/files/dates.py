"""The spellings of a date.

dateutil and pandas settle the order of day and month cell by cell, and fill in what is absent.
Here one order must fit the whole column.
"""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.data.files.cells import Column, among
from stabexp.data.files.options import option
from stabexp.data.files.phrases import show
from stabexp.errors import InputError

ORDERS = ("dmy", "mdy", "ymd")
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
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
_DIGITS = re.compile(r"(\d{1,2}|\d{4})([-/.]) ?(\d{1,2})\2 ?(\d{1,2}|\d{4})\.?", re.ASCII)
_YEAR_FIRST = re.compile(r"((?:1[89]|2[01])\d\d)(?:[-/](0[1-9]|1[0-2])|(\d\d)(\d\d))", re.ASCII)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_EPOCH = datetime(1970, 1, 1)
_TICK = timedelta(microseconds=1)


class Spelled(NamedTuple):
    """A date as ISO text, for each order that its shape allows; under '' if it leaves no choice."""

    iso: dict[str, str]
    short_year: bool = False


def spell(cell: str) -> Spelled | None:
    """None unless the cell has the shape of a date. It may still be 30 February."""
    if _ISO.fullmatch(cell):
        return Spelled({"": cell})
    if len(cell) > 60:
        return None
    clock = ""
    if time := _TIME.search(cell):
        hour, rest, half, zone = time.groups("")
        if half and int(hour) > 12:
            return None
        hours = int(hour) % 12 + 12 * (half.upper() == "P") if half else int(hour)
        zone = zone.upper() or ("Z" if time[0].upper().endswith(("UTC", "GMT")) else "")
        cell, clock = cell[: time.start()], f"T{hours:02}{rest}{zone}"
    parts = {
        order: (year, month, day)
        for order, (year, month, day) in _parts(cell).items()
        if len(year) in (2, 4) and len(day) <= 2 and len(month) <= 2
    }
    iso = {order: f"{_year(y)}-{m:0>2}-{d:0>2}{clock}" for order, (y, m, d) in parts.items()}
    return Spelled(iso, any(len(year) == 2 for year, _, _ in parts.values())) if iso else None


def spell_all(cells: Array) -> dict[str, Spelled] | None:
    """The distinct cells, or None as soon as one is not shaped like a date."""
    spelled = {}
    for cell in dict.fromkeys(cells.tolist()):
        if not (date := spell(cell)):
            return None
        spelled[cell] = date
    return spelled


def _parts(cell: str) -> dict[str, tuple[str, str, str]]:
    if found := _DIGITS.fullmatch(cell):
        a, _, b, c = found.groups()
        if len(a) == 4:
            return {"": (a, b, c)}
        return {"dmy": (c, b, a), "mdy": (c, a, b), "ymd": (a, b, c)}
    if found := _YEAR_FIRST.fullmatch(cell):
        return {"": (found[1], found[2] or found[3], found[4] or "1")}
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", _WEEKDAY.sub("", cell.lower()))
    words = re.findall(r"[0-9]+|[^-0-9 ,./]+", text)
    digits = [word for word in words if word.isascii() and word.isdigit()]
    months = [str(_MONTHS[word]) for word in words if word in _MONTHS]
    if len(months) != 1 or len(words) != len(digits) + 1:
        return {}
    if len(digits) == 2:
        day, year = digits[::-1] if len(digits[0]) == 4 else digits
        if len(year) == 2 and words[1] in _MONTHS:
            day_first = (year, months[0], day)
            return {"dmy": day_first, "mdy": day_first, "named-ymd": (day, months[0], year)}
        return {"": (year, months[0], day)}
    return {"": (digits[0], months[0], "1")} if [len(d) for d in digits] == [4] else {}


def _year(digits: str) -> str:
    return digits if len(digits) == 4 else ("19" if digits >= "69" else "20") + digits


def read_dates(
    column: Column, spelled: dict[str, Spelled], order: str | None, notes: list[str]
) -> Array:
    """The column as datetime64, NaT where a cell is not in `spelled`."""
    is_open = any("" not in date.iso for date in spelled.values())
    tried = {
        name: {cell: _moment(date, name, name == order) for cell, date in spelled.items()}
        for name in ((order,) if order else ORDERS if is_open else ORDERS[:1])
    }
    failed = {
        name: {cell for cell, moment in moments.items() if moment is None}
        for name, moments in tried.items()
    }
    best = min(failed, key=lambda name: len(failed[name]))
    if failed[best]:
        fault = "with no valid date" + (f" in the order {best}" if is_open else "")
        raise column.refuse(
            among(column.cells, failed[best]), fault, option("date_order" if is_open else "missing")
        )
    moments = {cell: moment for cell, moment in tried[best].items() if moment}
    rivals = [name for name in tried if not failed[name] and tried[name] != moments]
    if rivals:
        doubt = {cell for cell in moments if tried[rivals[0]][cell] != moments[cell]}
        raise InputError(
            f"Column {show(column.name)} has {column.cite(among(column.cells, doubt))}, an "
            "ambiguous date: nothing in the column shows the order of day, month and year. Pass "
            f"{' or '.join(option('date_order', name) for name in [best, *rivals])}."
        )
    zoned = {cell for cell, moment in moments.items() if moment.tzinfo}
    if 0 < len(zoned) < len(moments):
        fault = "without the time zone that the others have"
        raise column.refuse(among(column.cells, moments.keys() - zoned), fault)
    details = [f" in the order {best}"] * is_open + [", converted to UTC"] * bool(zoned)
    if any(date.short_year for date in spelled.values()):
        details.append(", with two-digit years taken as 1969 to 2068")
    notes.append(f"Column {show(column.name)} was read as dates{''.join(details)}.")
    epoch = _EPOCH.replace(tzinfo=UTC) if zoned else _EPOCH
    ticks = {cell: (moment - epoch) // _TICK for cell, moment in moments.items()}
    never = np.iinfo(np.int64).min  # NaT
    values = [ticks.get(cell, never) for cell in column.cells.tolist()]
    return np.array(values, dtype=np.int64).view("datetime64[us]")


def _moment(date: Spelled, order: str, is_given: bool) -> datetime | None:
    # 24-Jan-31 is read year first only on request: spreadsheets write the day first.
    asked = date.iso.get(f"named-{order}") if is_given else None
    try:
        return datetime.fromisoformat(asked or date.iso.get("") or date.iso.get(order, ""))
    except ValueError:
        return None

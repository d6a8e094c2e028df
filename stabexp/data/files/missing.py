"""The spellings of a missing value."""

import re
from collections.abc import Collection
from itertools import product
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.data.files.cells import is_in
from stabexp.data.files.numbers import value_of


class Missing(NamedTuple):
    """The user's further spellings of a missing value, and the values of those that are numbers."""

    spellings: frozenset[str]
    codes: list[float]


def _in_any_case(words: str) -> frozenset[str]:
    """Every mix of upper and lower case of each of the space-separated words."""
    spellings: set[str] = set()
    for word in words.split():
        cases = [{character.lower(), character.upper()} for character in word]
        spellings.update("".join(characters) for characters in product(*cases))
    return frozenset(spellings)


_SPREADSHEET_ERRORS = "#N/A #NA #NV #DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL! #WERT! #ZAHL! #BEZUG!"
_DASHES = frozenset({"-", "--", "---", "–", "—", "−"})
_MISSING_IN_ANY_COLUMN = (
    _DASHES
    | {"", "NA", "NaT", "\\N", "?", ".", ":"}
    | (_in_any_case(f"{_SPREADSHEET_ERRORS} n/a n.a. nan null <na>") - {"Nan"})
)
# What is missing among numbers and dates. Among labels the added spellings can be real values:
# 'None' for no garage, 'Na' for sodium, 'Nan' for Nancy.
NO_VALUE = _MISSING_IN_ANY_COLUMN | _in_any_case(
    "na n.a nan -nan nat (null) none nil missing n.d. nd k.a. .. ... …"
)


def missing_labels(cells: Array, extra_spellings: Collection[str]) -> Array:
    """A mask of the missing cells in a column of labels."""
    spellings = set(_MISSING_IN_ANY_COLUMN)
    labels = set(cells.tolist()) - _MISSING_IN_ANY_COLUMN
    if "+" in labels:
        spellings -= _DASHES  # beside a plus, a dash is a minus
    if len(labels) > 2 and all(re.fullmatch("[A-Z]{2}", label) for label in labels):
        spellings.remove("NA")  # Namibia, or North America
    return is_in(cells, spellings | set(extra_spellings))


def missing_codes(spellings: Collection[str], mark: str) -> list[float]:
    """The spellings of a missing value that are numbers, so that -999 stands for -999.0 too."""
    values = [value_of(spelling, mark) for spelling in spellings]
    return [value for value in values if value is not None and np.isfinite(value)]


def without_codes(stored: Array, codes: Collection[float]) -> Array:
    """A file's stored numbers as float64, with NaN for the codes of a missing value.

    The codes are rounded as the file rounded them: -99.9 as a float32 is not -99.9 as a float64.
    """
    if stored.dtype.kind != "f":
        stored = stored.astype(float)
    with np.errstate(over="ignore"):
        rounded = np.array(list(codes), dtype=stored.dtype)
    rounded = rounded[np.isfinite(rounded)]  # a code too large for the type does not occur in it
    return np.where(np.isin(stored, rounded), np.nan, stored.astype(float))

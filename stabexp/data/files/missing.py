"""The spellings of a missing value."""

import re
from collections.abc import Collection
from itertools import product

from stabexp._types import Array
from stabexp.data.files.cells import among


def _in_any_case(words: str) -> frozenset[str]:
    choices = ([{mark.lower(), mark.upper()} for mark in word] for word in words.split())
    return frozenset("".join(marks) for word in choices for marks in product(*word))


_ERRORS = "#N/A #NA #NV #DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL! #WERT! #ZAHL! #BEZUG!"
_DASHES = frozenset({"-", "--", "---", "–", "—", "−"})
_ANYWHERE = (
    _DASHES
    | {"", "NA", "NaT", "\\N", "?", ".", ":"}
    | _in_any_case(f"{_ERRORS} n/a n.a. nan null <na>") - {"Nan"}
)
# Among labels these can be real values: 'None' for no garage, 'Na' for sodium, 'Nan' for Nancy.
NO_VALUE = _ANYWHERE | _in_any_case(
    "na n.a nan -nan nat (null) none nil missing n.d. nd k.a. .. ... …"
)


def gaps_in_text(cells: Array, extra: Collection[str]) -> Array:
    """Which cells of a column of labels are missing."""
    spellings = set(_ANYWHERE)
    labels = set(cells.tolist()) - _ANYWHERE
    if "+" in labels:
        spellings -= _DASHES
    if len(labels) > 2 and all(re.fullmatch("[A-Z]{2}", label) for label in labels):
        spellings.remove("NA")  # Namibia, or North America
    return among(cells, spellings | set(extra))

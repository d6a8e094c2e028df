"""The spellings of a missing value."""

import re
from collections.abc import Collection

from stabexp._types import Array
from stabexp.data.files.cells import among

_ERRORS = "#N/A #NA #NV #DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL! #WERT! #ZAHL! #BEZUG!"
_DASHES = frozenset({"-", "--", "---", "–", "—", "−"})
_ANYWHERE = _DASHES | frozenset(
    ["", *f"{_ERRORS} NA N/A n/a N.A. n.a. NaN nan NAN NaT NULL null <NA> \\N ? .".split()]
)
# Among labels these can be real values: 'None' for no garage, 'Na' for sodium.
_WORDS = "na n/a n.a nan -nan null (null) none nil missing n.d. nd k.a. .. ... …"
NO_VALUE = _ANYWHERE | {
    spell(word) for word in _WORDS.split() for spell in (str.lower, str.upper, str.title)
}


def gaps_in_text(cells: Array, extra: Collection[str]) -> Array:
    """Which cells of a column of labels are missing."""
    spellings = set(_ANYWHERE)
    labels = set(cells.tolist()) - _ANYWHERE
    if "+" in labels:
        spellings -= _DASHES
    if len(labels) > 2 and all(re.fullmatch("[A-Z]{2}", label) for label in labels):
        spellings.remove("NA")  # Namibia, or North America
    return among(cells, spellings | set(extra))

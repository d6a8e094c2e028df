"""Pieces of notes and messages, which stay short whatever the file holds."""

import warnings
from collections.abc import Iterable

from stabexp.data.options import MAX_SHOWN_CHARACTERS
from stabexp.errors import StabilityWarning


def show(text: str) -> str:
    """A cell or a name in quotes, shortened, with control characters made visible."""
    if len(text) > MAX_SHOWN_CHARACTERS:
        return repr(text[:MAX_SHOWN_CHARACTERS] + "...")
    return repr(str(text))


def plural(noun: str, number: int) -> str:
    return noun if number == 1 else f"{noun}s"


def count(number: int, noun: str) -> str:
    """A number with its noun, such as "1 row" or "1,200 rows"."""
    return f"{number:,} {plural(noun, number)}"


def listed(items: Iterable[object], limit: int = 12) -> str:
    """The first `limit` items between commas, and then how many are left."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - limit:,} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + rest


def warn(notes: list[str], text: str) -> None:
    """Add a note about a guess that may be wrong, and issue it as a warning too."""
    notes.append(text)
    warnings.warn(text, StabilityWarning, stacklevel=2)

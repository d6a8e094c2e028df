"""Pieces of notes and messages, which stay short whatever the file holds."""

import warnings
from collections.abc import Iterable

from stabexp.errors import StabilityWarning


def show(text: str) -> str:
    """A cell or a name in quotes, with control characters made visible."""
    return repr(text[:60] + ("..." if len(text) > 60 else ""))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Iterable[object], most: int = 12) -> str:
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def warn(notes: list[str], text: str) -> None:
    """A note about a guess that may be wrong, so it is a warning too."""
    notes.append(text)
    warnings.warn(text, StabilityWarning, stacklevel=2)

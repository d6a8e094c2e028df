"""A library's complaint about a damaged file, as one clear error."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from stabexp.errors import InputError, one_line


@contextmanager
def reading(what: str, remedy: str = "Save it again") -> Iterator[None]:
    """Damage surfaces as any exception. Warnings are about styles, leap seconds and the like."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"The file is not {what} ({one_line(error)}). {remedy}.") from None

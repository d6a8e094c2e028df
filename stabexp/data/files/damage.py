"""Turning a library's complaint about a damaged file into one clear error."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from stabexp.errors import InputError, one_line


@contextmanager
def reporting_damage(what: str, remedy: str = "Save it again") -> Iterator[None]:
    """Within this context, report an exception as "The file is not {what}".

    Damage can surface as any exception. Warnings are silenced, as they are about styles, leap
    seconds and the like.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"The file is not {what} ({one_line(error)}). {remedy}.") from None

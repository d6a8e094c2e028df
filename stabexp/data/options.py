"""The reader's options, spelled in messages as the caller would type them."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

MAX_SHOWN_CHARACTERS = 60  # of a user's text in a message

_AS_FLAGS = ContextVar("as_flags", default=False)
_LIST_OPTIONS = ("drop", "categorical", "missing")


@contextmanager
def as_flags() -> Iterator[None]:
    """Within this context, errors and notes name the flags of the command line."""
    token = _AS_FLAGS.set(True)
    try:
        yield
    finally:
        _AS_FLAGS.reset(token)


def option(keyword: str, value: str | int | None = None) -> str:
    """An option as `header_line=3` or `--header-line 3`, ready to paste.

    Only the option's name is given if there is no value, or the value is unfit to print.
    """
    text = str(value)
    name_only = value is None or len(text) > MAX_SHOWN_CHARACTERS or not text.isprintable()
    if _AS_FLAGS.get():
        flag = "--" + keyword.replace("_", "-")
        if name_only:
            return flag
        # After a space, a value that starts with a dash would be taken for another flag.
        separator = "=" if text.startswith("-") else " "
        return flag + separator + shlex.quote(text)
    if name_only:
        return f"`{keyword}`"
    if keyword in _LIST_OPTIONS:
        return f"{keyword}=[{value!r}]"
    return f"{keyword}={value!r}"

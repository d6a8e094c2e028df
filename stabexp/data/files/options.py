"""The reader's options, spelled in messages as the caller would type them."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_AS_FLAGS = ContextVar("as_flags", default=False)
_LISTS = ("drop", "categorical", "missing")


@contextmanager
def as_flags() -> Iterator[None]:
    """Within this, errors and notes name the flags of the command line."""
    token = _AS_FLAGS.set(True)
    try:
        yield
    finally:
        _AS_FLAGS.reset(token)


def option(keyword: str, value: str | int | None = None) -> str:
    """`header_line=3` or `--header-line 3`, ready to paste. Without a value, only the name."""
    text = str(value)
    is_bare = value is None or len(text) > 60 or not text.isprintable()
    if _AS_FLAGS.get():
        flag = "--" + keyword.replace("_", "-")
        return flag if is_bare else flag + ("=" if text[:1] == "-" else " ") + shlex.quote(text)
    return f"`{keyword}`" if is_bare else f"{keyword}={[value] if keyword in _LISTS else value!r}"

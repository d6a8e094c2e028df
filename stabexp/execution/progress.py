"""Messages and a progress bar on standard error, while a run works."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left"
_ROUNDING_ALLOWANCE = 1 + 1e-9  # the sum of the updates must not pass the bar's total

_shows_messages_anywhere = ContextVar("shows_messages_anywhere", default=False)


@contextmanager
def messages_anywhere() -> Iterator[None]:
    """Within the block, a run with `progress=None` writes its messages even to a pipe or a file.

    A command's log needs the estimated time and the early cautions, but not the redrawn bar.
    """
    token = _shows_messages_anywhere.set(True)
    try:
        yield
    finally:
        _shows_messages_anywhere.reset(token)


class Progress:
    """The bar counts estimated seconds, since units of work differ in cost.

    If `is_shown` is None, progress is shown in a terminal or a notebook, and nowhere else. The
    projection of a long run is shown unless `is_shown` is False.
    """

    def __init__(self, is_shown: bool | None) -> None:
        self.is_silenced = is_shown is False
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        if is_shown is None:
            self._shows_bar = is_terminal or "ipykernel" in sys.modules
            self._shows_messages = self._shows_bar or _shows_messages_anywhere.get()
        else:
            self._shows_bar = is_shown
            self._shows_messages = is_shown
        self._refresh_seconds = 0.2 if is_terminal else 5.0
        # A notebook keeps a red box for a bar, even one that was gone at once.
        self._delay_seconds = 1.0 if is_shown is None and not is_terminal else 0.0
        self._bar: tqdm | None = None

    def say(self, message: str, *, even_if_hidden: bool = False) -> None:
        if self._shows_messages or even_if_hidden:
            tqdm.write(message, file=sys.stderr)

    def start(self, seconds: float) -> None:
        """Show an empty bar for this much work, or reset the bar that is already there."""
        total = seconds * _ROUNDING_ALLOWANCE
        if self._bar is not None:
            self._bar.reset(total)
        elif self._shows_bar and seconds:
            self._bar = tqdm(
                total=total,
                bar_format=_BAR_FORMAT,
                mininterval=self._refresh_seconds,
                delay=self._delay_seconds,
                leave=False,
            )

    def advance(self, seconds: float) -> None:
        if self._bar is not None:
            remaining = self._bar.total - self._bar.n
            self._bar.update(min(seconds, remaining))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

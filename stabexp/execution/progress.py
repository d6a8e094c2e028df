"""Messages and a progress bar on standard error, while a run works."""

import sys

from tqdm import tqdm

_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left"
_ROUNDING_ALLOWANCE = 1 + 1e-9  # the sum of the updates must not pass the bar's total


class Progress:
    """The bar counts estimated seconds, since units of work differ in cost.

    If `is_shown` is None, progress is shown in a terminal or a notebook, and nowhere else.
    """

    def __init__(self, is_shown: bool | None) -> None:
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        if is_shown is None:
            is_shown = is_terminal or "ipykernel" in sys.modules
        self._is_shown = is_shown
        self._refresh_seconds = 0.2 if is_terminal else 5.0
        self._bar: tqdm | None = None

    def say(self, message: str, *, even_if_hidden: bool = False) -> None:
        if self._is_shown or even_if_hidden:
            tqdm.write(message, file=sys.stderr)

    def start(self, seconds: float) -> None:
        """Show an empty bar for this much work, or reset the bar that is already there."""
        total = seconds * _ROUNDING_ALLOWANCE
        if self._bar is not None:
            self._bar.reset(total)
        elif self._is_shown and seconds:
            self._bar = tqdm(
                total=total, bar_format=_BAR_FORMAT, mininterval=self._refresh_seconds, leave=False
            )

    def advance(self, seconds: float) -> None:
        if self._bar is not None:
            remaining = self._bar.total - self._bar.n
            self._bar.update(min(seconds, remaining))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

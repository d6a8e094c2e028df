"""What stabexp raises, and the checks on plain arguments that every layer shares."""

import difflib
import errno
import math
import numbers
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


class InputError(ValueError):
    """The arguments, the data or a file cannot be used. The command line exits with 2."""


class RunError(RuntimeError):
    """The input was accepted but the run could not finish. The command line exits with 1."""


class StabilityWarning(UserWarning):
    """The numbers of a result may mislead. The same text is in the result's notes."""


class FastPathWarning(UserWarning):
    """A fast path raised an error, and plain refits took its place. A result shows it as a note."""


class Caution(str):
    """A note of a table that a result repeats among its cautions."""


@dataclass(frozen=True)
class Unsupported:
    """What a function returns in place of a value that it cannot give for this learner or data.

    `reason` is a clause that fits after "because", with the remedy where there is one.
    """

    reason: str


def check_number(
    name: str, value: Any, low: float = 0.0, high: float = math.inf, *, ends: str = "()"
) -> float:
    """Return `value` if it lies between `low` and `high`; `ends` says which ends are allowed."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        above = number >= low if ends[0] == "[" else number > low
        below = number <= high if ends[1] == "]" else number < high
        if above and below:
            return number
    if high == math.inf:
        wanted = f"a number {'of at least' if ends[0] == '[' else 'above'} {low:g}"
    else:
        wanted = f"a number in {ends[0]}{low:g}, {high:g}{ends[1]}"
    raise InputError(f"{name} must be {wanted}, but it is {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> int:
    """Return `value` if it is a whole number of at least `least`."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least:
        return int(value)
    raise InputError(f"{name} must be a whole number of at least {least}, but it is {value!r}.")


def check_switch(name: str, value: Any) -> bool | None:
    """Return `value` if it is True, False or None."""
    if value is None or (type(value).__name__ in ("bool", "bool_")):
        return None if value is None else bool(value)
    raise InputError(f"{name} must be True, False or None, but it is {value!r}.")


def check_choice(name: str, value: Any, choices: Iterable[str]) -> str:
    """Return `value` if it is one of `choices`; otherwise suggest the nearest."""
    known = list(choices)
    if isinstance(value, str) and value in known:
        return value
    near = difflib.get_close_matches(str(value), known, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    listed = ", ".join(known[:30]) + (", ..." if len(known) > 30 else "")
    raise InputError(f"Unknown {name} {value!r}.{hint} Choose from: {listed}.")


def write_remedy(error: OSError) -> str:
    """What to do about a file that cannot be written."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "Free some space"
    file = os.path.basename(str(error.filename2 or error.filename or "")) or "a file"
    if isinstance(error, PermissionError):  # on Windows, also a file that a program has open
        return f"Close {file} if a program such as Excel has it open, or get the right to write it,"
    return f"Remove what stops the writing of {file}"


def one_line(error: BaseException | Warning, limit: int = 300) -> str:
    """Someone else's exception as a short phrase that fits in one of our messages."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text[:limit]}{'...' if len(text) > limit else ''}"

"""The exceptions and warnings of stabexp, and the argument checks that every layer shares."""

import difflib
import errno
import math
import numbers
import os
from collections.abc import Iterable
from dataclasses import dataclass

_MOST_LISTED_CHOICES = 30


class InputError(ValueError):
    """The arguments, the data or a file cannot be used. The command line exits with 2."""


class RunError(RuntimeError):
    """The input was accepted but the run could not finish. The command line exits with 1."""


class StabilityWarning(UserWarning):
    """The numbers of a result may mislead. The same text is in the result's notes."""


class FastPathWarning(UserWarning):
    """A fast path raised an error, and plain refits took its place. A result shows it as a note."""


class FitNote(UserWarning):
    """A remark of one of our own fits. A result shows its text, with a full stop, as a note."""


class FitCaution(UserWarning):
    """A warning of one of our own fits. A result repeats its text, a sentence with no full stop."""


class LostRankCaution(FitCaution):
    """A sample did not determine every coefficient. A ranking says which, in place of this."""


class Caution(str):
    """A note on a table that matters enough for a result to repeat it among its own cautions."""


@dataclass(frozen=True)
class Unsupported:
    """What a function returns in place of a value that it cannot give for this learner or data.

    `reason` is a clause that fits after "because", with the remedy where there is one.
    """

    reason: str


def check_number(
    name: str, value: object, low: float = 0.0, high: float = math.inf, *, ends: str = "()"
) -> float:
    """Return `value` as a float if it lies between `low` and `high`, or raise InputError.

    `ends` holds the brackets of the interval: "[)" allows `low` itself, but not `high`.
    """
    left_bracket = ends[0]
    right_bracket = ends[1]
    includes_low = left_bracket == "["
    includes_high = right_bracket == "]"
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        is_high_enough = number >= low if includes_low else number > low
        is_low_enough = number <= high if includes_high else number < high
        if is_high_enough and is_low_enough:
            return number

    if high != math.inf:
        wanted = f"a number in {left_bracket}{low:g}, {high:g}{right_bracket}"
    elif includes_low:
        wanted = f"a number of at least {low:g}"
    else:
        wanted = f"a number above {low:g}"
    raise InputError(f"{name} must be {wanted}, but it is {value!r}.")


def check_count(name: str, value: object, least: int = 1) -> int:
    """Return `value` if it is a whole number of at least `least`, or raise InputError."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least:
        return int(value)
    raise InputError(f"{name} must be a whole number of at least {least}, but it is {value!r}.")


def check_switch(name: str, value: object) -> bool | None:
    """Return `value` if it is True, False or None, or raise InputError."""
    if value is None:
        return None
    # NumPy's boolean is recognised by its name, so that `import stabexp` need not load NumPy.
    if type(value).__name__ in ("bool", "bool_"):
        return bool(value)
    raise InputError(f"{name} must be True, False or None, but it is {value!r}.")


def check_choice(name: str, value: object, choices: Iterable[str]) -> str:
    """Return `value` if it is one of `choices`, or raise InputError and suggest the nearest."""
    choices = list(choices)
    if isinstance(value, str) and value in choices:
        return value
    nearest = difflib.get_close_matches(str(value), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(choices[:_MOST_LISTED_CHOICES])
    if len(choices) > _MOST_LISTED_CHOICES:
        listed += ", ..."
    raise InputError(f"Unknown {name} {value!r}.{hint} Choose from: {listed}.")


def write_remedy(error: OSError) -> str:
    """Advice on a file that cannot be written, as the start of a sentence that the caller ends."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "Free some space"
    file = _unwritten_file(error)
    if isinstance(error, PermissionError):  # on Windows, also a file that a program has open
        return f"Close {file} if a program such as Excel has it open, or get the right to write it,"
    return f"Remove what stops the writing of {file}"


def _unwritten_file(error: OSError) -> str:
    """The name of the file in the error, without its folder. A move names its destination."""
    path = error.filename2 if error.filename2 else error.filename
    name = os.path.basename(str(path)) if path else ""
    return name if name else "a file"


def one_line(error: BaseException | Warning, limit: int = 300) -> str:
    """Someone else's exception as a short phrase that fits in one of our messages."""
    text = " ".join(str(error).split())
    if len(text) > limit:
        text = text[:limit] + "..."
    return f"{type(error).__name__}: {text}"

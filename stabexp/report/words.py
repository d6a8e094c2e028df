"""The names and number formats that the terminal, the figures and the pages share."""

import math
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from stabexp.data.files.phrases import count as count
from stabexp.theory.statements import STATEMENTS

DASH = "–"  # stands for a value that is missing

_MOST_DIGITS = 7  # in "from a to b"

_SYMBOLS = {"lam": "λ", "delta": "δ", "gamma": "γ", "alpha": "α"}
_AXIS_LABELS = {
    "n": "sample size n",
    "lam": "penalty weight λ",
    "d": "dimension d",
    "T": "number of steps T",
    "alpha": "stability bound α",
}
_NORM_NAMES = {
    "rkhs": "RKHS",
    "predictions": "prediction",
    "linf": "ℓ∞",
    "function": "custom",
    "parameters": "parameter",
}
_USUAL_THRESHOLDS = {"probabilities": "a probability of 0.5", "scores": "a score of 0"}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def printable(text: object) -> str:
    """A user's text with control characters shown as escapes, so a terminal does not obey them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def statement(name: str) -> str:
    """The title of a statement of the theory, or of a user's claim."""
    return STATEMENTS[name].title if name in STATEMENTS else f"Claim “{name}”"


def symbol(parameter: str) -> str:
    return _SYMBOLS.get(parameter, parameter)


def axis(parameter: str) -> str:
    return _AXIS_LABELS.get(parameter, symbol(parameter))


def norm(name: str) -> str:
    """The reader's name for a norm: "ℓ2 norm" for "l2"."""
    if name in _NORM_NAMES:
        return f"{_NORM_NAMES[name]} norm"
    exponent = name[1:]
    return f"ℓ{exponent} norm"


def number(value: float, digits: int = 3) -> str:
    """A typeset number, with `digits` significant digits or all those before the point.

    Very small and very large numbers get a power of ten, and NaN is a dash.
    """
    if math.isnan(value):
        return DASH
    sign = "−" if value < 0 else ""
    size = abs(float(value))
    if math.isinf(size):
        return f"{sign}∞"
    rounded = float(f"{size:.{digits}g}")
    if size != 0 and not 1e-3 <= rounded < 1e6:
        return sign + _with_power_of_ten(size, digits)
    if rounded >= 10**digits:
        return f"{sign}{size:,.0f}"
    return f"{sign}{rounded:,.{digits}g}"


def _with_power_of_ten(size: float, digits: int) -> str:
    mantissa, exponent = f"{size:.{digits - 1}e}".split("e")
    power = "10" + str(int(exponent)).translate(_SUPERSCRIPTS)
    return power if float(mantissa) == 1 else f"{float(mantissa):g}×{power}"


def plain_number(value: float, digits: int = 3) -> str:
    """A number as Python writes it, so that it can be pasted into code. NaN is a dash."""
    if math.isnan(value):
        return DASH
    if 10**digits <= abs(value) < 1e6:
        return f"{value:.0f}"
    return f"{value:.{digits}g}"


def ratio(value: float) -> str:
    return number(value, ratio_digits(value))


def ratio_digits(value: float) -> int:
    """Enough digits that a ratio just above 1 does not read as 1."""
    return 7 if 1 < value < 1.01 else 3


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def signed_percent(share: float) -> str:
    if math.isnan(share):
        return DASH
    return f"{_rounded(share, 3):+.1%}".replace("-", "−")


def slope(value: float) -> str:
    return plain_slope(value).replace("-", "−")


def plain_slope(value: float) -> str:
    return f"{_rounded(value, 2):.2f}"


def _rounded(value: float, decimals: int) -> float:
    return round(value, decimals) + 0.0  # adding 0 turns −0.0 into 0.0


def interval(
    low: float, high: float, show: Callable[[float], str] = number, missing: str = ""
) -> str:
    """The text "low to high", or `missing` if either end is unknown."""
    if math.isnan(low + high):
        return missing
    return f"{show(low)} to {show(high)}"


def value_range(texts: Iterable[str]) -> str:
    """Two formatted ends as "a to b", or as just "a" if they read the same."""
    return " to ".join(dict.fromkeys(texts))


def from_to(before: float, after: float) -> str:
    """The text "from a to b", with the fewest digits, at least two, that show the change well."""
    if math.isnan(after):
        return f"from {number(before, 2)} to an undetermined value"
    change = abs(after - before)
    digits = 2
    # Two digits are enough for a change of a quarter, and each further one for a tenth of that.
    while digits < _MOST_DIGITS and not change >= 10 ** (2 - digits) * abs(before) / 4:
        digits += 1
    return f"from {number(before, digits)} to {number(after, digits)}"


def named(unit: str, names: Collection[object]) -> str:
    """The text "row 3", or "rows 3, 5 and 8"."""
    noun = unit if len(names) == 1 else f"{unit}s"
    return f"{noun} {listing(names)}"


def threshold(info: Mapping[str, Any], short: bool = False) -> str:
    """The threshold at which the resamples of an influence result turn outputs into labels."""
    chosen = info["settings"].get("threshold")
    if chosen:
        return f"at a threshold of {chosen:g}"
    text = "at the model’s own threshold"
    outputs = next(iter(info["learners"].values()))["outputs"]
    if outputs in _USUAL_THRESHOLDS and not short:
        text += f" (for two classes, usually {_USUAL_THRESHOLDS[outputs]})"
    return text


def listing(items: Iterable[object], most: int = 4) -> str:
    """The text "a, b and c". Of more than `most` items, the last ones are only counted."""
    texts = [str(item) for item in items]
    if len(texts) > most:
        texts = [*texts[: most - 1], f"{len(texts) - most + 1:,} more"]
    if not texts:
        return ""
    separator = "; " if any("," in text for text in texts) else ", "
    halves = [separator.join(texts[:-1]), texts[-1]]
    return " and ".join(half for half in halves if half)


def wrap_and_shorten(text: object, width: int, lines: int = 1) -> str:
    """Wrap text to at most `lines` lines of `width` characters.

    What does not fit is cut from the middle, since names tend to differ at their ends.
    """
    whole = printable(text)
    if lines > 1:  # a word that is too long for a line is shortened, never split
        whole = " ".join(wrap_and_shorten(word, width) for word in whole.split(" "))
    for length in range(width * lines, 0, -2):
        wrapped = textwrap.wrap(_without_middle(whole, length), width, break_on_hyphens=False)
        if len(wrapped) <= lines:
            break
    return "\n".join(wrapped)


def _without_middle(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    half = length // 2
    return f"{text[:half]}…{text[1 - half :]}"

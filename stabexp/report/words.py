"""The words and number formats that the figures and the pages share."""

import math
import textwrap
from collections.abc import Iterable
from typing import Any

from stabexp.analysis.overview import printable
from stabexp.data.files.phrases import count as count
from stabexp.theory.statements import STATEMENTS

_SYMBOLS = {"lam": "λ", "delta": "δ", "gamma": "γ", "alpha": "α"}
_AXES = {
    "n": "sample size n",
    "lam": "penalty weight λ",
    "d": "dimension d",
    "T": "number of steps T",
    "alpha": "stability bound α",
}
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def statement(name: str) -> str:
    return STATEMENTS[name].title if name in STATEMENTS else f"Claim “{name}”"


def symbol(parameter: str) -> str:
    return _SYMBOLS.get(parameter, parameter)


def axis(parameter: str) -> str:
    return _AXES.get(parameter, symbol(parameter))


def norm(name: str) -> str:
    special = {
        "rkhs": "RKHS",
        "predictions": "prediction",
        "linf": "ℓ∞",
        "function": "custom",
        "parameters": "parameter",
    }
    return f"{special.get(name, 'ℓ' + name[1:])} norm"


def number(value: Any, digits: int = 3) -> str:
    """`digits` significant digits, or all those before the point. NaN is a dash."""
    if math.isnan(value):
        return "–"
    sign, size = "−" if value < 0 else "", abs(float(value))
    if math.isinf(size):
        return f"{sign}∞"
    rounded = float(f"{size:.{digits}g}")
    if size and not 1e-3 <= rounded < 1e6:
        mantissa, exponent = f"{size:.{digits - 1}e}".split("e")
        factor = f"{float(mantissa):g}×" if float(mantissa) != 1 else ""
        return f"{sign}{factor}10{str(int(exponent)).translate(_RAISED)}"
    return sign + (f"{size:,.0f}" if rounded >= 10**digits else f"{rounded:,.{digits}g}")


def ratio(value: float) -> str:
    """With enough digits that a ratio just above 1 does not read as 1."""
    return number(value, 7 if 1 < value < 1.01 else 3)


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def signed_percent(share: float) -> str:
    return "–" if math.isnan(share) else f"{round(share, 3) + 0.0:+.1%}".replace("-", "−")


def slope(value: float) -> str:
    return f"{round(value, 2) + 0.0:.2f}".replace("-", "−")


def threshold(info: Any, short: bool = False) -> str:
    """Where the labels of a ranking's resamples flip."""
    if chosen := info["settings"].get("threshold"):
        return f"at a threshold of {chosen:g}"
    usual = {"probabilities": "a probability of 0.5", "scores": "a score of 0"}
    rule = usual.get(next(iter(info["learners"].values()))["outputs"])
    text = "at the model’s own threshold"
    return f"{text} (for two classes, usually {rule})" if rule and not short else text


def listing(items: Iterable[Any], most: int = 4) -> str:
    texts = [str(item) for item in items]
    if len(texts) > most:
        texts = [*texts[: most - 1], f"{len(texts) - most + 1:,} more"]
    comma = "; " if any("," in text for text in texts) else ", "
    return " and ".join(filter(None, [comma.join(texts[:-1]), *texts[-1:]]))


def fitted(text: Any, width: int, lines: int = 1) -> str:
    """Text on a few lines. What must go is cut from the middle, since names differ at the ends."""
    whole = printable(text)
    if lines > 1:  # a word that is too long for a line is shortened, never split
        whole = " ".join(fitted(word, width) for word in whole.split(" "))
    for room in range(width * lines, 0, -2):
        cut = whole if len(whole) <= room else f"{whole[: room // 2]}…{whole[1 - room // 2 :]}"
        if len(wrapped := textwrap.wrap(cut, width, break_on_hyphens=False)) <= lines:
            break
    return "\n".join(wrapped)

"""The words and number formats that the figures and the pages share."""

import math
import textwrap
from collections.abc import Iterable
from typing import Any

from stabexp.analysis.overview import printable

# id: (name, what it bounds)
STATEMENTS = {
    "prop3": ("Proposition 3", "how far one example moves regularised ERM"),
    "prop4": ("Proposition 4", "how far one example moves SGD"),
    "alpha": ("Stated α", "how far one example moves the learner"),
    "uniform": ("Uniform stability", "how far one example moves the loss"),
    "lemma1": ("Lemma 1", "how far a fit lies from the mean fit"),
    "mcdiarmid": ("McDiarmid", "how far a fit lies from the mean fit"),
    "thm1": ("Theorem 1", "the Rademacher complexity of the ball"),
    "cor1": ("Corollary 1", "the generalisation gap"),
    "bousquet_elisseeff": ("Bousquet–Elisseeff", "the generalisation gap"),
    "thm2": ("Theorem 2", "the deformed gap"),
    "thm3": ("Theorem 3", "the deformed gap of regularised ERM"),
    "thm4": ("Theorem 4", "the deformed gap of SGD"),
}
QUANTITIES = {
    "distance": "distance",
    "loss_change": "change of loss",
    "deviation": "deviation",
    "rademacher": "Rademacher complexity",
    "gap": "gap",
    "paired_gap": "paired gap",
    "deformed_gap": "deformed gap",
}
VERSIONS = {
    "printed": "as printed",
    "corrected": "corrected",
    "user": "as stated",
    "plug_in": "plug-in (a guide, no guarantee)",
}
KINDS = {"sure": "surely", "mean": "on average", "probability": "with high probability"}
VERDICTS = ("violated", "consistent", "vacuous", "not_applicable")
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
    return STATEMENTS[name][0] if name in STATEMENTS else f"Claim “{name}”"


def symbol(parameter: str) -> str:
    return _SYMBOLS.get(parameter, parameter)


def axis(parameter: str) -> str:
    return _AXES.get(parameter, symbol(parameter))


def norm(name: str) -> str:
    special = {"rkhs": "RKHS", "predictions": "prediction", "linf": "ℓ∞"}
    return f"{special.get(name, 'ℓ' + name[1:])} norm"


def number(value: Any, digits: int = 3) -> str:
    """`digits` significant digits, or all those before the point. NaN is a dash."""
    if math.isnan(value):
        return "–"
    sign, size = "−" * bool(value < 0), abs(float(value))
    if math.isinf(size):
        return f"{sign}∞"
    rounded = float(f"{size:.{digits}g}")
    if size and not 1e-3 <= rounded < 1e6:
        mantissa, exponent = f"{size:.{digits - 1}e}".split("e")
        factor = f"{float(mantissa):g}×" * (float(mantissa) != 1)
        return f"{sign}{factor}10{str(int(exponent)).translate(_RAISED)}"
    return sign + (f"{size:,.0f}" if rounded >= 10**digits else f"{rounded:,.{digits}g}")


def ratio(value: float) -> str:
    """With enough digits that a ratio just above 1 does not read as 1."""
    return number(value, 7 if 1 < value < 1.01 else 3)


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def slope(value: float) -> str:
    return f"{round(value, 2) + 0.0:.2f}".replace("-", "−")


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def listing(items: Iterable[Any], most: int = 4) -> str:
    texts = [str(item) for item in items]
    if len(texts) > most:
        texts = [*texts[: most - 1], f"{len(texts) - most + 1:,} more"]
    comma = "; " if any("," in text for text in texts) else ", "
    return " and ".join(filter(None, [comma.join(texts[:-1]), *texts[-1:]]))


def fitted(text: Any, width: int, lines: int = 1) -> str:
    """Text on a few lines. What must go is cut from the middle, since names differ at the ends."""
    whole = printable(text)
    for room in range(width * lines, 0, -2):
        cut = whole if len(whole) <= room else f"{whole[: room // 2]}…{whole[1 - room // 2 :]}"
        if len(wrapped := textwrap.wrap(cut, width)) <= lines:
            break
    return "\n".join(wrapped)

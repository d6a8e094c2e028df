"""Every figure's public name, its title, and a line on how to read it. Imports no Matplotlib."""

import re
from collections.abc import Iterable
from typing import Any

from stabexp.analysis.quantities import QUANTITIES
from stabexp.errors import InputError, check_choice
from stabexp.report import words
from stabexp.theory.statements import STATEMENTS

# name: (title, how to read it)
OTHERS = {name: (quantity.title, quantity.reading) for name, quantity in QUANTITIES.items()} | {
    "risk": (
        "Risk and empirical risk",
        "The space between the two lines is the mean generalisation gap.",
    ),
    "tradeoff": (
        "Stability traded for risk",
        "Each point is one setting. Further left is more stable, and lower predicts better.",
    ),
    "risk_bounds": (
        "Upper bounds on the risk",
        "Each gap bound plus its multiple of the empirical risk, averaged over samples. The lowest "
        "line is the best guarantee; one above M says nothing.",
    ),
    "tail": (
        "The tail of the deviation, against Lemma 1",
        "At the largest n, the deviation that a share δ of the samples exceed. The verdict is for "
        "the study’s own δ only. The band leaves out the error of the estimated mean fit.",
    ),
    "cloud": (
        "The cloud of fits inside the ball of Lemma 1",
        "Each dot is one sample’s fit at the largest n, projected on a plane through the mean fit. "
        "Projection shortens distances, so a dot inside a circle may be outside that ball.",
    ),
    "efron_stein": (
        "Efron–Stein: the deviation against the distance",
        "The ratio cannot exceed 1, and is near 1 for a nearly linear learner. It is a self-test "
        "of the measurement, and gets no verdict.",
    ),
    "bracket": (
        "The worst case, between a witness and a bound",
        "α is a supremum. Random pairs fall far short of it; a searched witness limits it from "
        "below, and a valid bound from above.",
    ),
    "ratios": (
        "Measured over bound",
        "The largest ratio over the sizes, for each learner and claim. Right of 1, the measurement "
        "is above the bound; a ring marks a violation.",
    ),
}
INFLUENCE = {
    "ranking": (
        "The rows that move the model most",
        "A longer bar is a more influential row. Where reseeding or reordering alone moves the "
        "model, a line shows by how much.",
    ),
    "coefficients": (
        "What the top rows do to the coefficients",
        "The full fit minus the perturbed fit, in the data’s own units. Terms differ in units, so "
        "compare colours along a line only.",
    ),
    "predictions": (
        "The least stable predictions",
        "The model is refitted on resamples of the data. These rows’ predictions vary most.",
    ),
}
FIGURES = (
    {s.id: (f"{s.title}: {s.subject}", s.reading) for s in STATEMENTS.values()} | OTHERS | INFLUENCE
)
WITHOUT_X = ("tail", "cloud", "ratios", *INFLUENCE)
CLAIM = "claim:"  # before a claim's name where another figure has that name


class NoDataError(InputError):
    """The figure exists, but this result has nothing to show in it."""


def of_claim(name: str) -> str:
    taken = name in OTHERS or name in INFLUENCE or name.startswith(CLAIM)
    return CLAIM + name if taken else name


def describe(figure: str) -> tuple[str, str]:
    """The title, and how to read the figure."""
    reading = "Each bound has the marker of the measurement that it limits."
    return FIGURES.get(figure) or (words.statement(figure.removeprefix(CLAIM)), reading)


def check(figure: Any, x: Any, choices: Iterable[str]) -> None:
    check_choice("figure", figure, choices)
    if not isinstance(x, str):
        raise InputError(f"x must be 'n' or the name of a parameter, but it is {x!r}.")
    if x != "n" and figure in WITHOUT_X:
        raise InputError(f"The figure {figure!r} has no axis for {x!r}. Leave x out.")


def planned(listed: Any, names: Iterable[str]) -> dict[str, tuple[str, str]]:
    """File name (without its ending) → (figure, x), for those `listed`, or else all the `names`."""
    if listed is None:  # along n nothing is traded: both the risk and the distance fall
        listed = [(name, "n") for name in names if name != "tradeoff"]
    plan: dict[str, tuple[str, str]] = {}
    for figure, x in dict.fromkeys((str(figure), str(x)) for figure, x in listed):
        stem = _plain(figure) or "claim"
        if figure not in FIGURES and stem in FIGURES:
            stem = f"claim-{stem}"
        if x != "n":
            stem += f"-by-{_plain(x, lower=False)}"
        # Some file systems do not tell capitals from small letters.
        taken = {name.lower() for name in plan}
        options = (stem, *(f"{stem}-{k}" for k in range(2, len(plan) + 2)))
        plan[next(name for name in options if name.lower() not in taken)] = figure, x
    return plan


def _plain(text: str, lower: bool = True) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text.lower() if lower else text)[:50].strip("-")

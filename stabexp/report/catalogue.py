"""Every figure's public name, its title, and a line on how to read it. Imports no Matplotlib."""

import re
from collections.abc import Iterable
from typing import Any

from stabexp.analysis.results import Influence, Study
from stabexp.errors import InputError, check_choice
from stabexp.report import words

_SURE = (
    "Each bound has the marker of the measurement that it limits. The largest distance seen can "
    "refute α but never confirm it."
)
_QUANTILE = (
    "The measured quantile should lie below the bound with the same marker. It is ringed only "
    "where it lies above by more than chance explains."
)
_SIGNED = f"{_QUANTILE} The axis is linear around 0 and logarithmic further out."
_DEFORMED = f"{_SIGNED} The deformed gap is usually negative."
_READINGS = {
    "prop3": _SURE,
    "prop4": f"{_SURE} The corrected sure bound depends on the index stream; its line is the "
    "largest over the draws.",
    "alpha": _SURE,
    "uniform": "The largest change of loss at a test point, against β = LBα. Each bound has the "
    "marker of the measurement that it limits.",
    "lemma1": _QUANTILE,
    "mcdiarmid": _QUANTILE,
    "thm1": "The theorem bounds the ball of its own radius (plus signs), which is set by α and "
    "not by the fits. Only the ball of the measured radius describes the learner.",
    "cor1": _SIGNED,
    "bousquet_elisseeff": _SIGNED,
    "thm2": _DEFORMED,
    "thm3": _DEFORMED,
    "thm4": _DEFORMED,
}
STATEMENTS = {
    name: (f"{title}: {subject}", _READINGS[name])
    for name, (title, subject) in words.STATEMENTS.items()
}
# name: (title, how to read it)
OTHERS = {
    "distance": (
        "How far one replaced example moves the fit",
        "Lower is more stable. A log-log slope of −1 against n is the 1/n rate of a fixed penalty. "
        "Brackets hold the slope’s 95% interval.",
    ),
    "deviation": (
        "How far a fit lies from the mean fit",
        "The spread of the fit over samples. A distance that falls as 1/n gives a slope of −½.",
    ),
    "loss_change": (
        "How far one replaced example moves the loss",
        "The largest change of loss at a test point, averaged over the pairs.",
    ),
    "rademacher": (
        "Rademacher complexity of the ball of the measured radius",
        "The ball holds the fit in a share 1 − δ of the samples. Lower means a simpler class.",
    ),
    "gap": (
        "Generalisation gap",
        "Risk minus empirical risk. It is noisy; the paired gap has the same mean.",
    ),
    "paired_gap": (
        "Generalisation gap, from pairs of fits",
        "The rise in an example’s loss once it leaves the sample. Its mean is the mean gap.",
    ),
    "deformed_gap": (
        "Deformed generalisation gap",
        "Risk minus a/(a−1) times the empirical risk. It is negative unless the fit overfits.",
    ),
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
FIGURES = STATEMENTS | OTHERS | INFLUENCE
WITHOUT_X = ("tail", "cloud", "ratios", *INFLUENCE)
CLAIM = "claim:"  # before a claim's name where another figure has that name


def of_claim(name: str) -> str:
    taken = name in OTHERS or name in INFLUENCE or name.startswith(CLAIM)
    return CLAIM * taken + name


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


def names_for(result: Study | Influence) -> list[str]:
    """The figures that a result of this kind may have, the most telling first."""
    if isinstance(result, Influence):
        return list(INFLUENCE)
    claims = [of_claim(name) for name in result.checks["statement"].unique()]
    own = [name for name in claims if name not in STATEMENTS]
    first = ["distance"] * (len(result.info["learners"]) > 4)
    first += ["bracket", "prop3", "prop4", "alpha", *own, "distance"]
    return list(dict.fromkeys([*first, *STATEMENTS, *OTHERS]))


def planned(result: Study | Influence) -> dict[str, tuple[str, str]]:
    """File name (without its ending) → (figure, x), for the figures that a saved result wants."""
    listed = result.info.get("figures")
    if listed is None:  # along n nothing is traded: both the risk and the distance fall
        listed = [(name, "n") for name in names_for(result) if name != "tradeoff"]
    plan: dict[str, tuple[str, str]] = {}
    for figure, x in dict.fromkeys((str(figure), str(x)) for figure, x in listed):
        stem = _plain(figure) or "claim"
        if figure not in FIGURES and stem in FIGURES:
            stem = f"claim-{stem}"
        stem += f"-by-{_plain(x, lower=False)}" * (x != "n")
        # Some file systems do not tell capitals from small letters.
        taken = {name.lower() for name in plan}
        options = (stem, *(f"{stem}-{k}" for k in range(2, len(plan) + 2)))
        plan[next(name for name in options if name.lower() not in taken)] = figure, x
    return plan


def _plain(text: str, lower: bool = True) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text.lower() if lower else text)[:50].strip("-")

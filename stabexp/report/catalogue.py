"""Every figure's public name, its title, and a line on how to read it. Imports no Matplotlib."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from stabexp.analysis.quantities import QUANTITIES, measured_quantities
from stabexp.errors import InputError
from stabexp.report import words
from stabexp.report.digest import change_in
from stabexp.theory.statements import STATEMENTS


class Caption(NamedTuple):
    title: str
    reading: str  # how to read the figure


Catalogue: TypeAlias = dict[str, Caption]  # by the figure's public name

_IN_FIRST_RELEASE = {
    "risk": Caption(
        "Risk and empirical risk",
        "The space between the risk and the empirical risk is the mean generalisation gap. On a "
        "table the risk counts drawn rows too, so compare learners by the held-out risk.",
    ),
    "tradeoff": Caption(
        "Stability traded for risk",
        "Each point is one setting. Further left is more stable, and lower predicts better.",
    ),
    "risk_bounds": Caption(
        "Upper bounds on the risk",
        "Each gap bound plus its multiple of the empirical risk, averaged over samples. The lowest "
        "line of the theory is the best guarantee; one above M says nothing. A claim of your own "
        "is drawn as stated, and guarantees nothing.",
    ),
    "tail": Caption(
        "The tail of the {label}",
        "At the largest n, the value ε that a share δ of the samples exceed. A verdict is for one "
        "δ only. The band leaves out errors that all trials share, such as the mean fit’s.",
    ),
    "cloud": Caption(
        "The cloud of fits inside the ball of Lemma 1",
        "Each dot is one sample’s fit at the largest n, projected on a plane through the mean fit. "
        "Projection shortens distances, so a dot inside a circle may be outside that ball. The "
        "ellipsoid’s shape is a forecast; the text gives the share of fits in it, which "
        "should be 1 − δ, and its Rademacher complexity.",
    ),
    "efron_stein": Caption(
        "Efron–Stein: the deviation against the distance",
        "The ratio cannot exceed 1, and is near 1 for a nearly linear learner. It is a self-test "
        "of the measurement, and gets no verdict.",
    ),
    "bracket": Caption(
        "The worst case, between a witness and a bound",
        "α is a supremum. Random pairs fall far short of it; a searched witness limits it from "
        "below, and a valid bound from above.",
    ),
    "ratios": Caption(
        "Measured over bound",
        "The largest ratio over the sizes, for each learner and claim. Right of 1, the measurement "
        "is above the bound; a ring marks a violation. A vacuous bound over a million times the "
        "measurement is left out.",
    ),
}
_TERMS_OF_BOUNDS = {
    f"{statement.id}_terms": Caption(
        f"The two terms of {statement.title}",
        "The bound is their sum. The term from α should cover the mean, and the term from "
        "sampling the spread.",
    )
    for statement in STATEMENTS.values()
    if statement.has_two_terms
}
_SLACK_AND_COMPARISONS = {
    "slack": Caption(
        "Where the slack of Lemma 1 goes",
        "The five factors multiply to the bound over the measurement. The longest is where a "
        "better theory would gain most.",
    ),
    **_TERMS_OF_BOUNDS,
    "comparison": Caption(
        "Accuracy against instability",
        "Lower predicts better, and further left changes less when it is trained on another "
        "sample. Both are measured on rows that no fit saw. Small markers are smaller sizes.",
    ),
    "worst_gaps": Caption(
        "The worst gap and the worst deformed gap",
        "At each size, the largest quantile over all the study’s learners and distributions, under "
        "that case’s bound. A slope of −1 is the fast rate.",
    ),
}
TRAINING = {
    "trajectory": Caption(
        "The distance along training",
        "Two runs differ in one example, and share their start and their order of rows. The line "
        "is their mean distance, at the largest n.",
    ),
    "running_bound": Caption(
        "The distance along training, and its bound",
        "Each pair has a sure bound of its own at each step. Both lines are means over the pairs, "
        "at the largest n.",
    ),
    "first_visit": Caption(
        "Early against late replacement",
        "The pairs are split by the step at which the runs first meet the replaced row. Those that "
        "never meet it are left out.",
    ),
    "layers": Caption(
        "The distance along training, by layer",
        "For each pair, the squares of the parts add up to the square of the total.",
    ),
    "training_gap": Caption(
        "The generalisation gap along training",
        "The loss on rows that a run has not seen, minus that on its own sample.",
    ),
}
# These names were free for claims in the first release, so a claim of such a name keeps it.
_ADDED_LATER = _SLACK_AND_COMPARISONS | TRAINING
# The figures of a study that show neither one statement nor one quantity.
OTHER_FIGURES = _IN_FIRST_RELEASE | _ADDED_LATER
AT_LARGEST_N = ("tail", "cloud", *TRAINING)
LISTED_ONLY = ("tradeoff", "worst_gaps")  # not saved by default: they need a sweep or a family
_OF_TERMS = {
    "flip": Caption(
        "The coefficient as rows are removed",
        "Each point is a real refit without that row and all those before it. The coefficient is "
        "significant where the band does not cross 0.",
    ),
    "selection": Caption(
        "How often each term is selected",
        "The model is refitted on bootstrap resamples. A term that only some of them select may "
        "not be selected on new data.",
    ),
}
INFLUENCE = {
    "ranking": Caption(
        "The rows that move the model most",
        "A longer bar is a more influential row. Where reseeding or reordering alone moves the "
        "model, a line shows by how much.",
    ),
    "coefficients": Caption(
        "What the top rows do to the coefficients",
        "The full fit minus the perturbed fit, in the data’s own units. Terms differ in units, so "
        "compare colours along a line only.",
    ),
    # The next five are the plots of Riley and Collins (2023).
    "prediction_instability": Caption(
        "Each prediction under resampling",
        "A dot is one row’s prediction after one refit. The nearer the diagonal, the steadier.",
    ),
    "mape": Caption(
        "The mean absolute change of each prediction",
        "A dot is one row. It shows at which predictions the model is least sure of itself.",
    ),
    "classification_instability": Caption(
        "How often each label flips",
        "A dot is one row. Flips far from the threshold mean that decisions rest on the sample.",
    ),
    "calibration_instability": Caption(
        "Calibration under resampling",
        "Each refit is judged on the original rows, in tenths by its predicted risk. Those rows "
        "trained it in part, so read the spread, and not the closeness to the diagonal.",
    ),
    "decision_curve": Caption(
        "Net benefit under resampling",
        "True positives less false ones, weighted by the odds of the threshold, on the original "
        "rows. They trained the model, so read the spread, and not the height.",
    ),
    "predictions": Caption(
        "The least stable predictions",
        "The model is refitted on resamples of the data. These rows’ predictions vary most.",
    ),
}
# These were in the first release, so their names were never free for claims.
_FIRST_INFLUENCE_FIGURES = ("ranking", "coefficients", "predictions")
# A user's quantity may not take these names. Those of `_OF_TERMS` were free in release 1.1.
RESERVED_FIGURES = (*STATEMENTS, *QUANTITIES, *OTHER_FIGURES, *INFLUENCE)
FIGURES = (*RESERVED_FIGURES, *_OF_TERMS)
WITHOUT_X = (*AT_LARGEST_N, "slack", "ratios", "comparison", *INFLUENCE)
CLAIM = "claim:"  # goes before a claim's name where another figure has that name
_HOW_TO_READ_A_CLAIM = "Each bound has the marker of the measurement that it limits."


class NoDataError(InputError):
    """The figure exists, but this result has nothing to show in it."""


def of_study(info: Mapping[str, Any], claims: Iterable[str]) -> Catalogue:
    """The figures that a study may have, given its `info` and the names of what it checked."""
    change = change_in(info)
    figures = {}
    for statement in STATEMENTS.values():
        title = f"{statement.title}: {statement.subject}"
        figures[statement.id] = Caption(title.replace("{change}", change), statement.reading)
    for name, quantity in measured_quantities(info).items():
        figures[name] = Caption(quantity.title.replace("{change}", change), quantity.reading)
    figures |= OTHER_FIGURES

    reserved = (figures.keys() - _ADDED_LATER.keys()) | set(_FIRST_INFLUENCE_FIGURES)
    for claim in claims:
        if claim not in STATEMENTS:
            needs_prefix = claim in reserved or claim.startswith(CLAIM)
            name = CLAIM + claim if needs_prefix else claim
            figures[name] = Caption(words.statement(claim), _HOW_TO_READ_A_CLAIM)
    return figures


def of_influence(unit: str) -> Catalogue:
    """The figures that an influence result may have. It ranks each `unit`: "row" or "group"."""
    figures = _OF_TERMS | INFLUENCE
    for name in ("flip", "ranking", "coefficients"):
        title, reading = figures[name]
        figures[name] = Caption(title.replace("row", unit), reading.replace(" row", f" {unit}"))
    return figures


def of_claims(names: Iterable[str]) -> Caption:
    """The caption of several statements or claims on one set of axes."""
    titles = [words.statement(name.removeprefix(CLAIM)) for name in names]
    return Caption(words.listing(titles), _HOW_TO_READ_A_CLAIM)

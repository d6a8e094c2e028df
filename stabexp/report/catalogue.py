"""Every figure's public name, its title, and a line on how to read it. Imports no Matplotlib."""

from collections.abc import Iterable, Mapping
from typing import Any

from stabexp.analysis.digest import change_in
from stabexp.analysis.quantities import QUANTITIES, of_result
from stabexp.errors import InputError
from stabexp.report import words
from stabexp.theory.statements import STATEMENTS

# name: (title, how to read it)
OTHERS = {
    "risk": (
        "Risk and empirical risk",
        "The space between the risk and the empirical risk is the mean generalisation gap. On a "
        "table the risk counts drawn rows too, so compare learners by the held-out risk.",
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
        "The tail of the {label}",
        "At the largest n, the value ε that a share δ of the samples exceed. A verdict is for one "
        "δ only. The band leaves out errors that all trials share, such as the mean fit’s.",
    ),
    "cloud": (
        "The cloud of fits inside the ball of Lemma 1",
        "Each dot is one sample’s fit at the largest n, projected on a plane through the mean fit. "
        "Projection shortens distances, so a dot inside a circle may be outside that ball. The "
        "ellipsoid’s shape is a forecast; the text gives the share of fits in it, which "
        "should be 1 − δ, and its Rademacher complexity.",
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
        "is above the bound; a ring marks a violation. A vacuous bound over a million times the "
        "measurement is left out.",
    ),
}
# These names were free for claims in the first release, so a claim of such a name keeps it.
_LATER = {
    "slack": (
        "Where the slack of Lemma 1 goes",
        "The five factors multiply to the bound over the measurement. The longest is where a "
        "better theory would gain most.",
    ),
    **{
        f"{each.id}_terms": (
            f"The two terms of {each.title}",
            "The bound is their sum. The term from α should cover the mean, and the term from "
            "sampling the spread.",
        )
        for each in STATEMENTS.values()
        if each.has_two_terms
    },
    "comparison": (
        "Accuracy against instability",
        "Lower predicts better, and further left changes less when it is trained on another "
        "sample. Both are measured on rows that no fit saw. Small markers are smaller sizes.",
    ),
    "worst_gaps": (
        "The worst gap and the worst deformed gap",
        "At each size, the largest quantile over all the study’s learners and distributions, under "
        "that case’s bound. A slope of −1 is the fast rate.",
    ),
}
TRAINING = {
    "trajectory": (
        "The distance along training",
        "Two runs differ in one example, and share their start and their order of rows. The line "
        "is their mean distance, at the largest n.",
    ),
    "running_bound": (
        "The distance along training, and its bound",
        "Each pair has a sure bound of its own at each step. Both lines are means over the pairs, "
        "at the largest n.",
    ),
    "first_visit": (
        "Early against late replacement",
        "The pairs are split by the step at which the runs first meet the replaced row. Those that "
        "never meet it are left out.",
    ),
    "layers": (
        "The distance along training, by layer",
        "For each pair, the squares of the parts add up to the square of the total.",
    ),
    "training_gap": (
        "The generalisation gap along training",
        "The loss on rows that a run has not seen, minus that on its own sample.",
    ),
}
_LATER |= TRAINING
OTHERS |= _LATER
AT_LARGEST_N = ("tail", "cloud", *TRAINING)
LISTED_ONLY = ("tradeoff", "worst_gaps")  # they need a sweep or a family to say anything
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
    # The next five are the plots of Riley and Collins (2023).
    "prediction_instability": (
        "Each prediction under resampling",
        "A dot is one row’s prediction after one refit. The nearer the diagonal, the steadier.",
    ),
    "mape": (
        "The mean absolute change of each prediction",
        "A dot is one row. It shows at which predictions the model is least sure of itself.",
    ),
    "classification_instability": (
        "How often each label flips",
        "A dot is one row. Flips far from the threshold mean that decisions rest on the sample.",
    ),
    "calibration_instability": (
        "Calibration under resampling",
        "Each refit is judged on the original rows, in tenths by its predicted risk. Those rows "
        "trained it in part, so read the spread, and not the closeness to the diagonal.",
    ),
    "decision_curve": (
        "Net benefit under resampling",
        "True positives less false ones, weighted by the odds of the threshold, on the original "
        "rows. They trained the model, so read the spread, and not the height.",
    ),
    "predictions": (
        "The least stable predictions",
        "The model is refitted on resamples of the data. These rows’ predictions vary most.",
    ),
}
_FIRST_OF_INFLUENCE = ("ranking", "coefficients", "predictions")  # never free for claims
FIGURES = (*STATEMENTS, *QUANTITIES, *OTHERS, *INFLUENCE)
WITHOUT_X = (*AT_LARGEST_N, "slack", "ratios", "comparison", *INFLUENCE)
CLAIM = "claim:"  # before a claim's name where another figure has that name
_OF_A_CLAIM = "Each bound has the marker of the measurement that it limits."
Catalogue = dict[str, tuple[str, str]]


class NoDataError(InputError):
    """The figure exists, but this result has nothing to show in it."""


def of_study(info: Mapping[str, Any], claims: Iterable[str]) -> Catalogue:
    """The figures that a study with these quantities and claims may have."""
    change = change_in(info)

    def worded(text: str) -> str:
        return text.replace("{change}", change)

    found = {s.id: (worded(f"{s.title}: {s.subject}"), s.reading) for s in STATEMENTS.values()}
    found |= {name: (worded(q.title), q.reading) for name, q in of_result(info).items()} | OTHERS
    own = {}
    for name in (name for name in claims if name not in STATEMENTS):
        taken = (
            (name in found and name not in _LATER)
            or name in _FIRST_OF_INFLUENCE
            or name.startswith(CLAIM)
        )
        own[CLAIM + name if taken else name] = words.statement(name), _OF_A_CLAIM
    return found | own


def of_claims(names: Iterable[str]) -> tuple[str, str]:
    """The title and the reading of several on one set of axes."""
    return words.listing(words.statement(name.removeprefix(CLAIM)) for name in names), _OF_A_CLAIM

"""The words for the facts that the terminal, the page and the figures have in common.

`analysis/digest.py` computes those facts, and `shared_tables.py` has the tables in common. The
terminal and the page word a fact alike, and differ only in their `NumberStyle`.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import pandas as pd

from stabexp.analysis.digest import (
    ForecastError,
    TableRow,
    failed_resamples,
    is_claim,
    learner_info,
)
from stabexp.analysis.results import Influence, Study
from stabexp.data.perturbations import perturbation_from_record
from stabexp.report import words
from stabexp.theory.statements import STATEMENTS

RATIO_HEADING = "measured / bound"
IN_OWN_UNITS = " (in the target’s own units)"

_MOST_STATEMENTS_NAMED = 3
# One of these may fail to apply while the statement's other versions do.
_OPTIONAL_VERSIONS = {"printed": "as printed", "sharp": "sharp", "plug_in": "plug-in"}
_UNIT_OF_OUTPUTS = {
    "probabilities": " percentage points",
    "scores": " in the score",
    "labels": " in the labels",
}


class NumberFormat(Protocol):
    def __call__(self, value: float, digits: int = 3) -> str: ...


class NumberStyle(NamedTuple):
    """How one medium writes its numbers."""

    number: NumberFormat
    slope: Callable[[float], str]
    ratio: Callable[[float], str]


TYPESET = NumberStyle(words.number, words.slope, words.ratio)  # −7.3×10⁻⁵
PLAIN = NumberStyle(words.plain_number, words.plain_slope, words.plain_number)  # -7.3e-05


def share(value: float) -> str:
    """A share between 0 and 1, as a percentage with two significant digits."""
    return words.DASH if math.isnan(value) else f"{_percentage(value):g}%"


def _percentage(share: float) -> float:
    return float(f"{100 * share:.2g}")


def change_size(value: float, outputs: str, style: NumberStyle = TYPESET, digits: int = 3) -> str:
    """The number in `change_in_units`, without its unit."""
    if outputs == "probabilities":
        return style.number(_percentage(value))
    return style.number(value, digits)


def change_in_units(value: float, outputs: str, style: NumberStyle = TYPESET) -> str:
    """A change of a model's outputs as its user would say it, such as "2.7 percentage points".

    `outputs` is "probabilities", "scores", "labels" or "predictions".
    """
    if math.isnan(value):
        return words.DASH
    return change_size(value, outputs, style) + _UNIT_OF_OUTPUTS.get(outputs, "")


def mean_with_units(study: Study, row: TableRow, is_change_of_outputs: bool = False) -> str:
    """The mean in a row of `summary`. A change of probabilities is also in percentage points.

    A distance in the prediction norm is always a change of the outputs.
    """
    text = words.number(row.mean)
    if not is_change_of_outputs and (row.quantity, row.norm) != ("distance", "predictions"):
        return text
    entry = study.info["learners"][row.learner]
    if entry.get("outputs") == "probabilities":
        return f"{text} ({change_in_units(row.mean, 'probabilities')})"
    if entry.get("was_scaled"):
        return text + IN_OWN_UNITS
    return text


def change_in(info: Mapping[str, Any]) -> str:
    """The perturbation of a study, as in "replacing one example"."""
    phrases = {
        perturbation_from_record(entry)._phrase for entry in info.get("learners", {}).values()
    }
    return phrases.pop() if len(phrases) == 1 else "a change to the sample"


def shows_brier(comparison: pd.DataFrame) -> bool:
    """Whether all these rows of `comparison` have a Brier score, and it is not their loss."""
    return bool(comparison["brier"].notna().all() and comparison["loss"].ne("brier").any())


def largest_ratio(checks: pd.DataFrame, style: NumberStyle) -> str:
    """The largest measured/bound among some rows of `with_leading_ratio`."""
    # A ratio to a bound below 0 means nothing.
    leading, checked = checks.loc[checks["bound"] > 0, ["leading", "ratio"]].max()
    if math.isnan(checked):
        return words.DASH
    if checks["of_ball"].any():
        return f"{style.ratio(leading)} (own ball: {style.ratio(checked)})"
    return style.ratio(checked)


def unmet_assumptions(study: Study, checks: pd.DataFrame, most: int) -> list[str]:
    """A sentence for each reason that some of these checks do not apply, up to `most` of them."""
    unmet = checks[checks["verdict"] == "not_applicable"]
    by_reason = [lines for _, lines in unmet.groupby("reason", sort=False)]
    # The user's claims come first, and then the reasons that stop the most checks.
    by_reason.sort(key=lambda lines: (not is_claim(lines).any(), -len(lines)))
    sentences = [_unmet_assumption(study, lines) for lines in by_reason[:most]]
    if len(by_reason) > most:
        others = words.count(len(by_reason) - most, "more unmet assumption")
        sentences.append(f"See checks.reason for {others}.")
    return sentences


def _unmet_assumption(study: Study, checks: pd.DataFrame) -> str:
    names = sorted(checks["statement"].unique(), key=lambda name: name in STATEMENTS)
    what = words.listing(map(words.statement, names), most=_MOST_STATEMENTS_NAMED)
    versions = checks["version"].unique()
    if len(versions) == 1 and versions[0] in _OPTIONAL_VERSIONS:
        what += f" ({_OPTIONAL_VERSIONS[versions[0]]})"
    learners = checks["learner"].unique()
    whom = "" if len(learners) == len(study.info["learners"]) else f" to {words.listing(learners)}"
    return f"Not applicable{whom}: {what}, since {checks['reason'].iloc[0]}."


def on_scaled_target(study: Study) -> list[str]:
    """A remark for a study's verdicts, if they are not in the units of its other numbers."""
    if any(entry.get("was_scaled") for entry in study.info["learners"].values()):
        return ["Bounds and claims are about the scaled target, as the stored tables are."]
    return []


def none_violated(noun: str, checks: pd.DataFrame) -> str:
    """The clause "No corrected bound is violated in 20 checks"."""
    return f"No {noun} is violated in {words.count(len(checks), 'check')}"


def are_inconclusive(count: int) -> str:
    """The clause "3 are inconclusive"."""
    verb = "is" if count == 1 else "are"
    return f"{count:,} {verb} inconclusive"


def forecast_accuracy(error: ForecastError) -> str:
    """A sentence without its full stop, so that details of the worst error can follow."""
    return (
        "The forecast of the distance and the deviation, from the distribution alone, is typically "
        f"off by {error.typical:.1%}, and at worst by {words.signed_percent(error.worst.miss)}"
    )


def unit_of(result: Influence) -> str:
    """What the result ranks: "row" or "group"."""
    return "group" if result.info["settings"].get("groups") else "row"


def prediction_in(result: Influence) -> str:
    """What the model predicts, as in "the probability of “male”"."""
    learner = learner_info(result)
    noun = {"probabilities": "probability of", "scores": "score for"}.get(learner["outputs"])
    label = learner.get("positive_class")
    if noun is None or label is None:
        return "a prediction"
    return f"the {noun} “{label}”"


def under_resampling(result: Influence) -> str:
    """The words that open a statement about the bootstrap."""
    return f"In {the_resamples(result)}" if failed_resamples(result) else "Under resampling"


def the_resamples(result: Influence) -> str:
    """What a share of the bootstrap is taken of. The fits that failed may be those that differ."""
    failed = failed_resamples(result)
    if not failed:
        return "the resamples"
    worked = result.info["settings"]["resamples"] - failed
    return f"the {words.count(worked, 'resample')} that worked"


def on_terms_of_failed_resamples(result: Influence) -> str | None:
    """A warning to stand beside the terms' intervals and shares, if some fits are not in them."""
    if not failed_resamples(result) or not result.terms["low"].count():
        return None
    return (
        f"The terms’ intervals and shares cover only {the_resamples(result)}. A term may change "
        "its sign, or be left out, in those that failed."
    )


def direction_of_terms(result: Influence) -> str | None:
    """Which class a positive coefficient favours, if the model has two."""
    label = learner_info(result).get("positive_class")
    return None if label is None else f"towards “{label}”"


def term_names(result: Influence, terms: pd.DataFrame) -> list[str]:
    """The names of some rows of `terms`. They include the output if the model has several."""
    if result.terms["output"].nunique() > 1:
        return [f"{term.term} → {term.output}" for term in terms.itertuples()]
    return [str(name) for name in terms["term"]]

"""The sentences with which an influence result's page, and the command line's summary, open."""

import math
from collections.abc import Iterator

import pandas as pd

from stabexp.analysis.digest import largest_effects, learner_info, ranked_rows, resampling
from stabexp.analysis.results import Influence
from stabexp.data.perturbations import as_perturbation
from stabexp.report import digest, words
from stabexp.report.words import number

_ROWS_TO_CHECK = 10
_ROWS_TO_CHECK_IN_HEADLINE = 3
_MOST_DIGITS = 7


def headlines(result: Influence) -> list[str]:
    return [
        *_sign_flips(result),
        *_top_row(result),
        *_failed_rows(result),
        *_resampling(result),
        *_rows_to_check(result),
    ]


def from_to(before: float, after: float) -> str:
    """The text "from a to b", with the fewest digits, at least two, that show the change well."""
    change = abs(after - before)
    digits = 2
    # Two digits are enough for a change of a quarter, and each further one for a tenth of that.
    while digits < _MOST_DIGITS and not change >= 10 ** (2 - digits) * abs(before) / 4:
        digits += 1
    return f"from {number(before, digits)} to {number(after, digits)}"


def worst_predicted(result: Influence) -> pd.DataFrame:
    """The rows that the model predicts worst when it is fitted without them."""
    with_a_loss = result.rows[result.rows["held_out_loss"] > 0]
    return with_a_loss.nlargest(_ROWS_TO_CHECK, "held_out_loss")


def _sign_flips(result: Influence) -> Iterator[str]:
    for flip in digest.sign_flips(result):
        if math.isnan(flip.count):
            searched = words.count(flip.searched, digest.unit_of(result))
            yield (
                f"The sign of {flip.term} survived the removal of {searched} chosen against it. "
                "That does not prove that no set flips it."
            )
        else:
            yield (
                f"Removing {digest.removed_to_flip(result, flip)} flips {flip.term} "
                f"{from_to(flip.before, flip.after)}. {digest.SMALLER_SET_MAY_FLIP}"
            )


def _top_row(result: Influence) -> Iterator[str]:
    rows = ranked_rows(result)
    unit = digest.unit_of(result)
    perturbing = as_perturbation(result.info["settings"]["perturbation"])._gerund.capitalize()
    if rows.empty:
        return
    if not rows["distance"].any():
        yield (
            f"{perturbing} a {unit} did not move the model in any fit that worked, so there is no "
            "ranking."
        )
        return
    if rows["within_noise"].all():
        yield (
            f"No {unit} stands out from the noise of reseeding, reordering, the solver or "
            "rounding, so the ranking may be chance."
        )
    top = rows.iloc[0]
    amount = _against_the_median(result, top["distance"], rows["distance"].median())
    text = f"{perturbing} {unit} {top['row']} moves the model most: by {amount}."
    effects = largest_effects(result, 1)
    for term, effect in zip(digest.term_names(result, effects), effects.itertuples(), strict=True):
        if effect.position == top["position"]:
            text += f" It takes {term} {from_to(effect.before, effect.after)}."
    yield text


def _against_the_median(result: Influence, distance: float, median: float) -> str:
    norm_description = learner_info(result)["norm_description"]
    if result.norm == "predictions" and "predicted probabilities" in norm_description:
        size = f"{digest.change_in_units(distance, 'probabilities')} in root mean square"
        typical = digest.change_size(median, "probabilities")
    else:
        size = f"{number(distance)} in the {words.norm(result.norm)}"
        typical = number(median)
    return f"{size}, against a median of {typical}"


def _failed_rows(result: Influence) -> Iterator[str]:
    names = result.rows.loc[result.rows["distance"].isna(), "row"]
    if len(names):
        yield (
            f"No refit worked for {digest.unit_of(result)} {words.listing(names)}, so the model "
            "may depend on it entirely."
        )


def _resampling(result: Influence) -> Iterator[str]:
    summary = resampling(result)
    outputs = learner_info(result)["outputs"]
    if not math.isnan(summary.mean_change) and outputs != "labels":
        mean = digest.change_in_units(summary.mean_change, outputs)
        largest = digest.change_in_units(summary.largest_change, outputs)
        yield (
            f"Under resampling {digest.prediction_in(result)} moves by {mean} on average, and by "
            f"{largest} for row {summary.least_stable_row}."
        )
    if summary.mean_flip_rate > 0:
        yield (
            f"Under resampling, {digest.share(summary.mean_flip_rate)} of the predicted labels "
            f"change on average, {words.threshold(result.info)}."
        )
    elif summary.mean_flip_rate == 0:
        yield f"No predicted label changed under resampling, {words.threshold(result.info)}."


def _rows_to_check(result: Influence) -> Iterator[str]:
    if len(result.rows) <= _ROWS_TO_CHECK:
        return
    worst = worst_predicted(result).head(_ROWS_TO_CHECK_IN_HEADLINE)
    if len(worst):
        yield (
            f"Worst predicted when left out, and so worth a check: {digest.unit_of(result)} "
            f"{words.listing(worst['row'])}."
        )

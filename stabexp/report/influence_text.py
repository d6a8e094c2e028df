"""The sentences with which an influence result's page, and the command line's summary, open."""

import math
from collections.abc import Iterator

import pandas as pd

from stabexp.analysis.bag_remarks import describe_estimate
from stabexp.analysis.digest import (
    failed_resamples,
    failed_rows,
    is_mostly_noise,
    largest_effects,
    learner_info,
    ranked_rows,
    resampling,
    rows_to_name,
    unknown_predictions,
)
from stabexp.analysis.results import Influence
from stabexp.analysis.terms import INTERCEPT
from stabexp.data.perturbations import as_perturbation
from stabexp.report import digest, explanation_text, flip_text, words
from stabexp.report.words import from_to, number

_FIRMLY_SELECTED = 0.9
_ROWS_TO_CHECK = 10
_ROWS_TO_CHECK_IN_HEADLINE = 3


def headlines(result: Influence) -> list[str]:
    return [
        *alerts(result),
        *(story.sentences() for story in flip_text.of_influence(result)),
        *_explanations(result),
        *_top_row(result),
        *_selection(result),
        *_resampling(result),
        *_rows_to_check(result),
    ]


def alerts(result: Influence) -> list[str]:
    """What a reader must know before any number, such as that fits failed or noise dominates."""
    return [*_estimate(result), *_failed_rows(result), *_failed_resamples(result), *_noise(result)]


def worst_predicted(result: Influence) -> pd.DataFrame:
    """The rows that the model predicts worst when it is fitted without them."""
    rows = ranked_rows(result).sort_index()
    with_a_loss = rows[rows["held_out_loss"] > 0]
    return with_a_loss.nlargest(_ROWS_TO_CHECK, "held_out_loss")


def _explanations(result: Influence) -> Iterator[str]:
    for explanation in explanation_text.of_influence(result)[: explanation_text.MOST_IN_SUMMARY]:
        yield explanation.sentences()


def _selection(result: Influence) -> Iterator[str]:
    indices = result.selection.dropna(subset="stability")
    if indices.empty:
        return
    least = next(indices.nsmallest(1, "stability").itertuples())
    where = f" for {least.output}, the least stable output" if len(result.selection) > 1 else ""
    features = result.terms[
        (result.terms["output"] == least.output) & (result.terms["term"] != INTERCEPT)
    ]
    chosen = features.loc[features["estimate"] != 0, "selected"]
    yield (
        f"The model selects {len(chosen):,} of the {len(features):,} terms{where}, and "
        f"{(chosen >= _FIRMLY_SELECTED).sum():,} of those in at least "
        f"{words.percent(_FIRMLY_SELECTED)} of {digest.the_resamples(result)}. "
        "The stability of the selection is "
        f"{words.slope(least.stability)} ({words.interval(least.low, least.high, words.slope)}), "
        "where 1 means always the same terms, and 0 a choice at random."
    )


def _top_row(result: Influence) -> Iterator[str]:
    measured = ranked_rows(result).dropna(subset="distance")
    unit = digest.unit_of(result)
    perturbing = as_perturbation(result.info["settings"]["perturbation"])._gerund.capitalize()
    if measured.empty:
        return
    if not measured["distance"].any():
        yield (
            f"{perturbing} a {unit} did not move the model in any fit that worked, so there is no "
            "ranking."
        )
        return
    candidates = rows_to_name(result).dropna(subset="distance")
    if is_mostly_noise(result):  # a row with failed refits is listed, but may not stand out
        candidates = candidates[candidates["failed"] == 0]
    if candidates.empty:
        return
    top = candidates.loc[candidates["distance"].idxmax()]
    amount = _against_the_median(result, top["distance"], measured["distance"].median())
    if result.rows["failed"].any() and "pool" in result.info:
        perturbing = f"Where the distance is known, {perturbing.lower()}"
    elif result.rows["failed"].any():
        perturbing = f"In the refits that worked, {perturbing.lower()}"
    text = f"{perturbing} {unit} {top['row']} moves the model most: by {amount}."
    effects = largest_effects(result, int(top["rank"]))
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


def _estimate(result: Influence) -> Iterator[str]:
    if "pool" in result.info:
        pool = result.info["pool"]
        yield describe_estimate(pool["bags"], pool["held_fixed"])


def _failed_rows(result: Influence) -> Iterator[str]:
    rows = failed_rows(result)
    unit = digest.unit_of(result)
    if len(rows) and "pool" in result.info:
        yield (
            f"Too few bags lack or contain {words.named(unit, rows['row'])}, so the distance is "
            "unknown there. An unknown distance ranks first, and counts as failed."
        )
        return
    always = rows[rows["distance"].isna()]
    sometimes = rows[rows["distance"].notna()]
    if len(always):
        pronoun = "it" if len(always) == 1 else "them"
        yield (
            f"Every refit failed for {words.named(unit, always['row'])}, so the model may depend "
            f"on {pronoun} entirely. Failed refits rank first."
        )
    if len(sometimes):
        refits = len(sometimes) * result.info["settings"]["draws"]
        yield (
            f"For {words.named(unit, sometimes['row'])}, {sometimes['failed'].sum():,} of the "
            f"{refits:,} refits failed. Failed refits rank first, and a distance covers only the "
            "others."
        )


def _failed_resamples(result: Influence) -> Iterator[str]:
    failed = failed_resamples(result)
    if not failed:
        return
    text = f"The fit failed on {failed:,} of the {result.info['settings']['resamples']:,} resamples"
    unknown = unknown_predictions(result)
    if result.predictions["low"].isna().all():
        yield f"{text}, so how much the predictions vary is unknown."
    elif len(unknown):
        yield (
            f"{text}, mostly those without {words.named('row', unknown)}. How much the prediction "
            "varies there is unknown, and elsewhere it may vary more than is shown."
        )
    else:
        yield f"{text}, so the predictions may vary more than is shown."


def _noise(result: Influence) -> Iterator[str]:
    if not is_mostly_noise(result):
        return
    unit = digest.unit_of(result)
    clear = int(rows_to_name(result)["failed"].eq(0).sum())
    if clear == 0:
        text = f"The ranking is noise: no {unit} stands out from it."
    else:
        verb = "stands" if clear == 1 else "stand"
        text = (
            f"The ranking is mostly noise: only {clear:,} of the {len(result.rows):,} {unit}s "
            f"{verb} out from it."
        )
    if "noise" in result.info:  # earlier releases did not record its source
        text += f" {result.info['noise']['remedy']}"
    yield text


def _resampling(result: Influence) -> Iterator[str]:
    summary = resampling(result)
    outputs = learner_info(result)["outputs"]
    where = digest.under_resampling(result)
    if not math.isnan(summary.mean_change) and outputs != "labels":
        mean = digest.change_in_units(summary.mean_change, outputs)
        largest = digest.change_in_units(summary.largest_change, outputs)
        # Beside a ranking of noise, any row's name would be read as the most influential one.
        worst = "at most" if is_mostly_noise(result) else f"for row {summary.least_stable_row}"
        yield (
            f"{where} {digest.prediction_in(result)} moves by {mean} on average, and by "
            f"{largest} {worst}."
        )
    if summary.mean_flip_rate > 0:
        yield (
            f"{where}, {digest.share(summary.mean_flip_rate)} of the predicted labels "
            f"change on average, {words.threshold(result.info)}."
        )
    elif summary.mean_flip_rate == 0:
        yield f"No predicted label changed {where.lower()}, {words.threshold(result.info)}."


def _rows_to_check(result: Influence) -> Iterator[str]:
    if len(result.rows) <= _ROWS_TO_CHECK or is_mostly_noise(result):
        return
    worst = worst_predicted(result).head(_ROWS_TO_CHECK_IN_HEADLINE)
    if len(worst):
        yield (
            "Worst predicted when left out, and so worth a check: "
            f"{words.named(digest.unit_of(result), worst['row'])}."
        )

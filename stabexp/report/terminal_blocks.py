"""What the terminal and a notebook show of each kind of result: a headline, and a few tables.

The tables name statements, versions, quantities and norms as the result's DataFrames do, so that
the reader can look them up there.
"""

import math
from collections.abc import Iterator
from functools import partial, singledispatch
from typing import NamedTuple

import numpy as np
import pandas as pd

from stabexp.analysis.digest import (
    applicable_checks,
    compares_models,
    is_claim,
    leads_with_predictions,
    learner_info,
    resampling,
    rows_to_name,
    verdict_counts,
)
from stabexp.analysis.quantities import measured_quantities
from stabexp.analysis.results import Distances, Flip, Influence, Study, Witness
from stabexp.analysis.verdicts import inconclusive_reason, is_above
from stabexp.data.perturbations import as_perturbation
from stabexp.report import (
    digest,
    display,
    explanation_text,
    flip_text,
    headlines,
    influence_text,
    shared_tables,
    words,
)
from stabexp.report.digest import PLAIN
from stabexp.report.flip_text import FlipStory
from stabexp.report.words import plain_number

_MOST_ROWS = 10
_MOST_TERMS = 15
_MOST_STEPS = 12
_MOST_REASONS = 4

_four_digits = partial(plain_number, digits=4)


class Block(NamedTuple):
    """A table under its title, or a sentence by itself."""

    title: str
    table: pd.DataFrame | None = None


class Summary(NamedTuple):
    headline: list[str]
    blocks: list[Block]


@singledispatch
def summary_of(result: object) -> Summary:
    """What to show of a result. Each kind of result registers a function below."""
    raise NotImplementedError


@summary_of.register
def _of_study(study: Study) -> Summary:
    return Summary(headlines.of_study(study), list(_study_blocks(display.of_study(study))))


@summary_of.register
def _of_influence(result: Influence) -> Summary:
    shown = display.of_influence(result)
    return Summary(influence_text.headlines(shown), list(_influence_blocks(shown)))


@summary_of.register
def _of_flip(flip: Flip) -> Summary:
    if flip.path.empty:  # no search made it
        return Summary([repr(flip)], [])
    story = flip_text.of_flip(flip)
    return Summary([story.sentences()], [_flip_path(story)] if story.is_found else [])


@summary_of.register
def _of_witness(witness: Witness) -> Summary:
    headline = (
        f"Replacing row {witness.row} of this sample of {len(witness.y):,} moves the fit by "
        f"{words.number(witness.distance)} in the {words.norm(witness.norm)}. So α is at least "
        "that, and may be larger."
    )
    columns = {
        "row": [witness.row],
        "distance": [_four_digits(witness.distance)],
        "certified error": [plain_number(witness.error, 2)],
    }
    return Summary([headline], [Block("The worst pair that was found", pd.DataFrame(columns))])


@summary_of.register
def _of_distances(found: Distances) -> Summary:
    distances = display.of_distances(found).distance
    is_known = ~np.isnan(distances)
    headline = []
    if not is_known.all():
        headline.append(
            f"The distance is unknown for {(~is_known).sum():,} of the {len(distances):,} changes, "
            "and may be largest there."
        )
    if not is_known.any():
        return Summary(headline, [])
    top = np.argsort(-distances, kind="stable")[: min(_MOST_ROWS, is_known.sum())]
    median = words.number(np.nanmedian(distances))
    headline.append(
        f"The largest of {words.count(is_known.sum(), 'distance')} is "
        f"{words.number(distances[top[0]])} in the {words.norm(found.norm)}, and the median is "
        f"{median}."
    )
    if found.monte_carlo_error is not None:
        headline.append("They are estimates from a pool of bags, each with a standard error.")
    if found.noise_floor > 0:
        headline.append(f"Noise alone moves the fit by {words.number(found.noise_floor)}.")
    columns = {"index": top, "distance": list(map(_four_digits, distances[top]))}
    errors = {"certified error": found.error, "standard error": found.monte_carlo_error}
    for heading, values in errors.items():
        if values is not None and not np.isnan(values).all():
            columns[heading] = [plain_number(value, 2) for value in values[top]]
    return Summary(headline, [Block("The largest entries of distance", pd.DataFrame(columns))])


def _study_blocks(study: Study) -> Iterator[Block]:
    checks = study.checks
    applicable = applicable_checks(study)
    if compares_models(study):
        checks = checks[is_claim(checks)]
        applicable = applicable[is_claim(applicable)]
    of_claims = applicable[is_claim(applicable)]
    of_theory = applicable[~is_claim(applicable)]

    if len(of_claims):
        yield _claims(study, of_claims)
    if leads_with_predictions(study):
        title = "From one training to the next, on rows that neither saw"
        yield Block(title, shared_tables.comparison(study, PLAIN))
    yield _measurements(study)
    learners = study.info["learners"].values()
    if any(entry.get("on_table") and not entry.get("held_out_rows") for entry in learners):
        yield _risks(study)
    if len(of_theory):
        yield _verdicts(of_theory, "Verdicts")
    if len(applicable):
        yield from map(Block, digest.on_scaled_target(study))
    yield from map(Block, digest.unmet_assumptions(study, checks, _MOST_REASONS))
    if checks["inconclusive"].any():
        yield _inconclusive(study, checks[checks["inconclusive"]])


def _claims(study: Study, checks: pd.DataFrame) -> Block:
    """A few checks of the user's claims get a line each, and more are counted."""
    if len(checks) > _MOST_ROWS:
        return _verdicts(checks, "Your claims")
    table = pd.DataFrame(
        {
            "claim": checks["statement"],
            "learner": checks["learner"],
            "kind": checks["kind"],
            "n": checks["n"].map("{:,}".format),
            "measured": checks["measured"].map(plain_number),
            "bound": checks["bound"].map(plain_number),
            "verdict": checks["verdict"] + np.where(checks["inconclusive"], ", inconclusive", ""),
        }
    )
    if len(study.info["learners"]) == 1:
        table = table.drop(columns="learner")
    return Block("Your claims", table)


def _measurements(study: Study) -> Block:
    quantities = ["distance", "deviation", *study.info.get("quantities", ())]
    table = shared_tables.measurements(study, quantities, PLAIN)
    title = f"Measured at the largest n ({digest.change_in(study.info)})"
    return Block(title, table.drop(columns=shared_tables.INTERVAL))


def _risks(study: Study) -> Block:
    table = shared_tables.risks(study, PLAIN).drop(columns=shared_tables.INTERVAL)
    if study.samples["held_out_risk"].isna().all():
        title = "Risk (it counts drawn rows, so it flatters a learner that memorises)"
        return Block(title, table.drop(columns="held-out risk"))
    return Block("Risk (compare learners by the first)", table)


def _verdicts(checks: pd.DataFrame, title: str) -> Block:
    lines = []
    for statement, statement_checks in checks.groupby("statement", sort=False):
        claims = statement_checks.groupby(["kind", "version"], sort=False)
        for (kind, version), claim_checks in claims:
            ratio = digest.largest_ratio(claim_checks, PLAIN)
            lines.append([statement, version, kind, ratio, _counted_verdicts(claim_checks)])
    columns = ["statement", "version", "kind", digest.RATIO_HEADING, "verdict"]
    title += " (how many checks, over learners and sizes)"
    return Block(title, pd.DataFrame(lines, columns=columns))


def _counted_verdicts(checks: pd.DataFrame) -> str:
    counts = verdict_counts(checks)
    inconclusive = counts.pop("inconclusive", 0)
    text = ", ".join(f"{verdict} ({count})" for verdict, count in counts.items())
    if inconclusive:
        text += f"; inconclusive ({inconclusive})"
    return text


def _inconclusive(study: Study, inconclusive: pd.DataFrame) -> Block:
    quantities = measured_quantities(study.info)
    claims = inconclusive.groupby(["statement", "version", "kind", "quantity"], sort=False)
    lines = []
    for (statement, version, kind, quantity), checks in claims:
        reason = inconclusive_reason(kind, quantities[quantity].remedy, is_above(checks).any())
        lines.append([statement, version, len(checks), reason])
    table = pd.DataFrame(lines, columns=["statement", "version", "checks", "the measurement is"])
    return Block("Inconclusive: neither refuted nor supported", table)


def _influence_blocks(result: Influence) -> Iterator[Block]:
    for story in flip_text.of_influence(result):
        if story.is_found:
            yield _flip_path(story)
    for explanation in explanation_text.of_influence(result)[: explanation_text.MOST_IN_SUMMARY]:
        if len(explanation.listed):
            yield Block(f"For and against the {explanation.subject}", explanation.table(PLAIN))
    if len(rows_to_name(result)):
        yield _ranking(result)
    if len(result.terms):
        yield _terms(result)
    warning = digest.on_terms_of_failed_resamples(result)
    if warning:
        yield Block(warning)
    if result.predictions["mape"].count():
        yield _resampling(result)


def _ranking(result: Influence) -> Block:
    top = rows_to_name(result).head(_MOST_ROWS)
    cells = {
        "rank": top["rank"].astype(int),
        "row": top["row"].astype(str),
        "distance": top["distance"].map(_four_digits),
        "replacement_error": top["replacement_error"].map(partial(plain_number, digits=2)),
        "monte_carlo_error": top["monte_carlo_error"].map(partial(plain_number, digits=2)),
        "within_noise": top["within_noise"].map({True: "yes", False: "no"}),
        "failed": top["failed"],
    }
    headings = shared_tables.ranking_headings(result)
    table = pd.DataFrame({headings[name]: cells[name] for name in cells if name in headings})
    if top["held_out_loss"].count():
        table["held-out loss"] = top["held_out_loss"].map(plain_number)
    units = f"{digest.unit_of(result).capitalize()}s"
    perturbed = as_perturbation(result.info["settings"]["perturbation"])._participle
    return Block(f"{units} that move the model most when {perturbed} (norm: {result.norm})", table)


def _terms(result: Influence) -> Block:
    table = shared_tables.terms(result, PLAIN, _MOST_TERMS)
    title = "Terms"
    if len(result.terms) > len(table):
        title += f" (the first {len(table)})"
    direction = digest.direction_of_terms(result)
    if direction is not None:
        title += f", {direction}"
    return Block(title, table)


def _flip_path(story: FlipStory) -> Block:
    table = shared_tables.flip_path(story, PLAIN)
    title = f"{story.term} as the {story.unit}s are removed"
    if len(table) > _MOST_STEPS:
        title += " (the first and the last steps)"
        table = pd.concat([table.head(_MOST_STEPS // 2), table.tail(_MOST_STEPS // 2)])
    return Block(title, table)


def _resampling(result: Influence) -> Block:
    summary = resampling(result)
    outputs = learner_info(result)["outputs"]
    columns = {
        "": ["on average", "at most"],
        f"{digest.prediction_in(result)} moves by": [
            digest.change_in_units(summary.mean_change, outputs, PLAIN),
            digest.change_in_units(summary.largest_change, outputs, PLAIN),
        ],
    }
    if not math.isnan(summary.mean_flip_rate):
        columns["its label flips in"] = [
            digest.share(summary.mean_flip_rate),
            digest.share(summary.largest_flip_rate),
        ]
    return Block(digest.under_resampling(result), pd.DataFrame(columns))

"""A result as a few short tables, for a terminal or a notebook.

`repr(result)` and a notebook's display come here; see `_terminal` in `analysis/results.py`. So this
module must import neither Matplotlib nor the page. Its tables name statements, versions, quantities
and norms as the result's DataFrames do, so that the reader can look them up there.
"""

import html
import math
import sys
from collections.abc import Iterator
from functools import partial, singledispatch
from typing import NamedTuple

import pandas as pd

from stabexp.analysis.digest import (
    leads_with_predictions,
    learner_info,
    resampling,
    rows_to_name,
    split_by_applicability,
    verdict_counts,
)
from stabexp.analysis.quantities import measured_quantities
from stabexp.analysis.results import Influence, Result, Study
from stabexp.analysis.verdicts import inconclusive_reason, is_above
from stabexp.data.perturbations import as_perturbation
from stabexp.report import (
    digest,
    explanation_text,
    failure_text,
    flip_text,
    influence_text,
    shared_tables,
)
from stabexp.report.digest import PLAIN
from stabexp.report.flip_text import FlipStory
from stabexp.report.words import plain_number, printable

_MOST_ROWS = 10
_MOST_TERMS = 15
_MOST_STEPS = 12
_MOST_EXPLANATIONS = 3
_ASCII_SPELLINGS = str.maketrans(
    {"α": "alpha", "β": "beta", "δ": "delta", "ε": "epsilon", "λ": "lambda", "ℓ": "l"}
    | {"‖": "||", "−": "-", "≤": "<=", "≥": ">=", "→": "->"}
)

_four_digits = partial(plain_number, digits=4)


class Block(NamedTuple):
    """A table under its title, or a sentence by itself."""

    title: str
    table: pd.DataFrame | None = None


def as_text(result: Result) -> str:
    paragraphs = []
    for title, table in _blocks(result):
        lines = [printable(title)]
        if table is not None:
            lines += _aligned_lines(table)
        paragraphs.append("\n".join(lines))
    paragraphs += [f"Caution: {printable(caution)}" for caution in result.cautions]
    return encodable("\n\n".join(paragraphs))


def as_html(result: Result) -> str:
    elements = []
    for title, table in _blocks(result):
        elements.append(f"<p><b>{html.escape(title)}</b></p>")
        if table is not None:
            elements.append(table.to_html(index=False, border=0))
    elements += [f"<p><b>Caution:</b> {html.escape(caution)}</p>" for caution in result.cautions]
    # The classes keep MathJax from reading a user's dollar signs as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(elements)}</div>'


def encodable(text: str) -> str:
    """The text as standard output can print it. On Windows that may have no Greek letters."""
    encoding = getattr(sys.stdout, "encoding", None)
    if not encoding:
        encoding = "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        spelled_out = text.translate(_ASCII_SPELLINGS)
        return spelled_out.encode(encoding, "backslashreplace").decode(encoding)
    return text


def _aligned_lines(table: pd.DataFrame) -> list[str]:
    rows = [list(map(printable, row)) for row in [table.columns, *table.to_numpy()]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


@singledispatch
def _blocks(result: Result) -> Iterator[Block]:
    """What to show of a result. Each kind of result registers a function below."""
    raise NotImplementedError


@_blocks.register
def _study_blocks(study: Study) -> Iterator[Block]:
    for line in failure_text.of_study(study):
        yield Block(line)
    if leads_with_predictions(study):
        title = "From one training to the next, on rows that neither saw"
        yield Block(title, shared_tables.comparison(study, PLAIN))
    yield _measurements(study)
    learners = study.info["learners"].values()
    if any(entry.get("on_table") and not entry.get("held_out_rows") for entry in learners):
        yield _risks(study)
    listed, left_out = split_by_applicability(study)
    if len(listed):
        yield _verdicts(listed)
    not_applicable = digest.not_applicable(listed, left_out)
    if not_applicable is not None:
        yield Block(not_applicable)
    if study.checks["inconclusive"].any():
        yield _inconclusive(study)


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


def _verdicts(checks: pd.DataFrame) -> Block:
    lines = []
    for statement, statement_checks in checks.groupby("statement", sort=False):
        claims = statement_checks.groupby(["kind", "version"], sort=False)
        for (kind, version), claim_checks in claims:
            ratio = digest.largest_ratio(claim_checks, PLAIN)
            lines.append([statement, version, kind, ratio, _counted_verdicts(claim_checks)])
    columns = ["statement", "version", "kind", digest.RATIO_HEADING, "verdict"]
    title = "Verdicts (how many checks, over learners and sizes)"
    return Block(title, pd.DataFrame(lines, columns=columns))


def _counted_verdicts(checks: pd.DataFrame) -> str:
    counts = verdict_counts(checks)
    inconclusive = counts.pop("inconclusive", 0)
    text = ", ".join(f"{verdict} ({count})" for verdict, count in counts.items())
    if inconclusive:
        text += f"; inconclusive ({inconclusive})"
    return text


def _inconclusive(study: Study) -> Block:
    quantities = measured_quantities(study.info)
    inconclusive = study.checks[study.checks["inconclusive"]]
    claims = inconclusive.groupby(["statement", "version", "kind", "quantity"], sort=False)
    lines = []
    for (statement, version, kind, quantity), checks in claims:
        reason = inconclusive_reason(kind, quantities[quantity].remedy, is_above(checks).any())
        lines.append([statement, version, len(checks), reason])
    table = pd.DataFrame(lines, columns=["statement", "version", "checks", "the measurement is"])
    return Block("Inconclusive: neither refuted nor supported", table)


@_blocks.register
def _influence_blocks(result: Influence) -> Iterator[Block]:
    for line in influence_text.headlines(result):
        yield Block(line)
    for story in flip_text.of_influence(result):
        if story.is_found:
            yield _flip_path(story)
    for explanation in explanation_text.of_influence(result)[:_MOST_EXPLANATIONS]:
        if len(explanation.listed):
            yield Block(f"For and against the {explanation.subject}", explanation.table(PLAIN))
    if len(rows_to_name(result)):
        yield _ranking(result)
    if len(result.terms):
        yield _terms(result)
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

"""The few short lines with which a study's page, and the command line's summary, open."""

import math
from collections.abc import Iterator

import pandas as pd

from stabexp.analysis.digest import (
    at_largest_n,
    comparison_at_largest_n,
    forecast_error,
    leads_with_predictions,
    verdict_counts,
)
from stabexp.analysis.results import Study
from stabexp.report import digest, words
from stabexp.report.words import number
from stabexp.theory.statements import STATEMENTS

_ONE_OUTPUT = {"probabilities": "a predicted probability", "predictions": "a prediction"}


def of_study(study: Study) -> list[str]:
    lines = [*_distance(study), *_verdicts(study)]
    if leads_with_predictions(study):
        comparison = comparison_at_largest_n(study)
        return [*_most_accurate(comparison), _steadiest(comparison), *lines]
    error = forecast_error(study)
    if error is not None:
        lines.append(f"{digest.forecast_accuracy(error)}.")
    return lines


def _most_accurate(comparison: pd.DataFrame) -> Iterator[str]:
    share_a_loss = comparison["loss"].nunique() == 1
    if len(comparison) < 2 or not share_a_loss or not comparison["held_out_risk"].count():
        return
    best, second, *_ = comparison.sort_values("held_out_risk").itertuples()
    text = (
        f"{best.learner} has the lowest held-out risk, {number(best.held_out_risk)}; "
        f"{second.learner} has {number(second.held_out_risk)}"
    )
    is_clearly_worse = second.held_out_risk > best.held_out_risk_high
    if not is_clearly_worse:
        text += ", which is within its interval"
    yield f"{text}."


def _steadiest(comparison: pd.DataFrame) -> str:
    # Changes of different kinds of output do not compare, but changes of labels do.
    share_outputs = comparison["outputs"].nunique() == 1
    criterion = "instability" if share_outputs else "label_change"
    best = next(comparison.sort_values(criterion).itertuples())
    if len(comparison) == 1:
        subject = f"Retraining on {best.n:,} rows"
    else:
        outputs = best.outputs if share_outputs else "labels"
        subject = f"{best.learner} has the steadiest {outputs}: retraining"
    effects = []
    if best.outputs != "labels":
        output = _ONE_OUTPUT.get(best.outputs, "an output")
        change = digest.change_in_units(best.instability, best.outputs)
        effects.append(f"moves {output} by {change} on average")
    if not math.isnan(best.label_change):
        effects.append(f"changes {digest.share(best.label_change)} of the held-out labels")
    return f"{subject} {', and '.join(effects)}."


def _distance(study: Study) -> Iterator[str]:
    rows = at_largest_n(study, "distance")
    norms = {study.info["learners"][name]["norm_description"] for name in rows["learner"]}
    if len(norms) != 1:  # distances in two norms do not compare
        return
    change = digest.change_in(study.info)
    if not rows["max"].any():
        yield f"{change.capitalize()} never moved the fit. That does not show that it cannot."
        return
    extremes = rows.sort_values("mean").iloc[[0, -1]]
    means = words.value_range(digest.mean_with_units(study, row) for row in extremes.itertuples())
    size = f"n = {rows['n'].max():,}" if rows["n"].nunique() == 1 else "the largest n"
    text = f"At {size}, {change} moves the fit by {means} on average"
    if rows["slope"].notna().all():
        slopes = words.value_range(map(words.slope, rows["slope"].agg(["min", "max"])))
        text += f", with a log-log slope of {slopes}"
    yield f"{text}."


def _verdicts(study: Study) -> Iterator[str]:
    applicable = study.checks[study.checks["verdict"] != "not_applicable"]
    bounds = applicable[applicable["version"] != "plug_in"]
    if applicable.empty:
        yield "No bound applies here."
    elif bounds.empty:
        yield "No bound applies here; the plug-in checks are only a guide."
    is_users = ~bounds["statement"].isin(STATEMENTS) | (bounds["version"] == "user")
    checks_by_noun = {
        "corrected bound": bounds[bounds["version"].isin(["corrected", "sharp"])],
        "stated claim": bounds[is_users],
        "printed bound": bounds[bounds["version"] == "printed"],
    }
    for noun, checks in checks_by_noun.items():
        if len(checks):
            yield verdict_on(checks, noun)


def verdict_on(checks: pd.DataFrame, noun: str) -> str:
    """One line on some applicable checks, each of which is of a `noun`, such as "printed bound"."""
    counts = verdict_counts(checks)
    if "violated" in counts:
        violated = checks.loc[checks["verdict"] == "violated", "statement"].unique()
        titles = words.listing(map(words.statement, violated), most=3)
        total = words.count(len(checks), "check")
        text = f"A {noun} is violated in {counts['violated']:,} of {total}: {titles}."
        if "inconclusive" in counts:
            text += f" {digest.are_inconclusive(counts['inconclusive'])}."
        return text
    text = digest.none_violated(noun, checks)
    if "vacuous" in counts:
        text += f" ({counts['vacuous']:,} vacuous)"
    if "inconclusive" in counts:
        text += f", but {digest.are_inconclusive(counts['inconclusive'])}"
    return f"{text}."

"""The few short lines with which a study's page opens."""

import math
from collections.abc import Iterator
from typing import Any

from stabexp.analysis import digest, estimates
from stabexp.analysis.results import Study
from stabexp.report import findings, words
from stabexp.report.words import number
from stabexp.theory.statements import STATEMENTS

_WHO = {"probabilities": "a predicted probability", "predictions": "a prediction"}


def of_study(study: Study) -> list[str]:
    lines = [*_distance(study), *_verdicts(study)]
    if digest.leads_with_predictions(study):
        return [*_predictions(study), *lines]
    return [*lines, *_forecast(study)]


def _predictions(study: Study) -> Iterator[str]:
    rows = digest.compared(study)
    if len(rows) > 1 and rows["loss"].nunique() == 1 and rows["held_out_risk"].count():
        best, second, *_ = rows.sort_values("held_out_risk").itertuples()
        is_close = not second.held_out_risk > best.held_out_risk_high
        yield (
            f"{best.learner} has the lowest held-out risk, {number(best.held_out_risk)}; "
            f"{second.learner} has "
            f"{number(second.held_out_risk)}{', which is within its interval' if is_close else ''}."
        )
    by = "instability" if rows["outputs"].nunique() == 1 else "label_change"
    row = next(rows.sort_values(by).itertuples())
    steady = row.outputs if by == "instability" else "labels"
    text = (
        f"Retraining on {row.n:,} rows"
        if len(rows) == 1
        else f"{row.learner} has the steadiest {steady}: retraining"
    )
    effects = []
    if row.outputs != "labels":
        moved = digest.in_units(row.instability, row.outputs, number)
        effects.append(f"moves {_WHO.get(row.outputs, 'an output')} by {moved} on average")
    if not math.isnan(row.label_change):
        effects.append(f"changes {digest.share(row.label_change)} of the held-out labels")
    yield f"{text} {', and '.join(effects)}."


def _distance(study: Study) -> Iterator[str]:
    rows, change = findings.at_largest_n(study, "distance"), digest.change_in(study.info)
    about = study.info["learners"]
    if len({about[name]["norm_description"] for name in rows["learner"]}) != 1:
        return
    if not rows["max"].any():
        yield f"{change.capitalize()} never moved the fit. That does not show that it cannot."
        return
    ends = rows.sort_values("mean").iloc[[0, -1]].itertuples()
    size = " to ".join(dict.fromkeys(findings.in_units(study, row, ()) for row in ends))
    at = f"n = {rows['n'].max():,}" if rows["n"].nunique() == 1 else "the largest n"
    text = f"At {at}, {change} moves the fit by {size} on average"
    if rows["slope"].count() == len(rows):
        slopes = " to ".join(dict.fromkeys(map(words.slope, rows["slope"].agg(["min", "max"]))))
        text += f", with a log-log slope of {slopes}"
    yield f"{text}."


def _verdicts(study: Study) -> Iterator[str]:
    checks = study.checks
    judged = checks[(checks["verdict"] != "not_applicable") & (checks["version"] != "plug_in")]
    if not len(judged):
        guides = (checks["verdict"] != "not_applicable").any()
        yield f"No bound applies here{'; the plug-in checks are only a guide' if guides else ''}."
    is_own = ~judged["statement"].isin(STATEMENTS) | (judged["version"] == "user")
    for noun, rows in {
        "corrected bound": judged[judged["version"].isin(["corrected", "sharp"])],
        "stated claim": judged[is_own],
        "printed bound": judged[judged["version"] == "printed"],
    }.items():
        if len(rows):
            yield verdict_on(rows, noun)


def verdict_on(checks: Any, noun: str) -> str:
    """Of some checks that apply."""
    counts = findings.verdict_counts(checks)
    unsure = counts.get("inconclusive")
    doubt = f"{unsure:,} {'is' if unsure == 1 else 'are'} inconclusive" if unsure else ""
    if "violated" in counts:
        failed = checks.loc[checks["verdict"] == "violated", "statement"].unique()
        text = (
            f"A {noun} is violated in {counts['violated']:,} of {words.count(len(checks), 'check')}"
        )
        return f"{text}: {words.listing(map(words.statement, failed), 3)}.{doubt and f' {doubt}.'}"
    vacuous = f" ({counts['vacuous']:,} vacuous)" if "vacuous" in counts else ""
    return (
        f"No {noun} is violated in "
        f"{words.count(len(checks), 'check')}{vacuous}{doubt and f', but {doubt}'}."
    )


def _forecast(study: Study) -> Iterator[str]:
    misses = estimates.forecast_misses(study).dropna(subset="miss")
    if len(sizes := misses.loc[misses["quantity"] != "paired_gap", "miss"].abs()):
        yield (
            f"The forecast of these distances is typically off by {sizes.median():.1%}, and at "
            f"worst by {sizes.max():.0%}."
        )

"""The answer of a result, in plain sentences."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from stabexp.analysis.quantities import QUANTITIES
from stabexp.analysis.results import Influence, Study
from stabexp.analysis.verdicts import VERDICTS
from stabexp.data.perturbations import as_perturbation
from stabexp.report import words
from stabexp.report.words import number
from stabexp.theory.versions import VERSIONS

_ONE_BY_ONE = 3  # more learners than this get one sentence together
_MOST_FAILED = 8


def of_study(study: Study) -> list[str]:
    return [*_stability(study), *_claims(study)]


def verdict_counts(checks: Any) -> dict[str, int]:
    counts = checks["verdict"].value_counts()
    return {verdict: int(counts[verdict]) for verdict in VERDICTS if verdict in counts}


def at_largest_n(study: Study, quantity: str) -> Any:
    """For each learner, its summary at its largest n, with the rate."""
    rows = study.summary[study.summary["quantity"] == quantity]
    last = rows[rows["n"] == rows.groupby("learner")["n"].transform("max")]
    return pd.merge(last, study.rates.drop(columns="norm"), how="left", on=["learner", "quantity"])


def interval(low: float, high: float, show: Any = number) -> str:
    return "" if math.isnan(low + high) else f"{show(low)} to {show(high)}"


def _stability(study: Study) -> Iterator[str]:
    rows = at_largest_n(study, "distance")
    if len(rows) > _ONE_BY_ONE:
        yield from _of_many(study, rows)
        return
    deviations = {row.learner: row for row in at_largest_n(study, "deviation").itertuples()}
    for row in rows.itertuples():
        if row.max == 0:
            yield (
                f"At n = {row.n:,}, no replaced example moved {row.learner} at all in "
                f"{words.count(row.trials, 'trial')}. That does not show that none can."
            )
            continue
        span = interval(row.mean_low, row.mean_high)
        text = (
            f"{row.learner}: at n = {row.n:,}, replacing one example moves the fit by "
            f"{number(row.mean)} on average{f' (95% interval {span})' if span else ''}, in the "
            f"{words.norm(row.norm)}; the most in {words.count(row.trials, 'trial')} was "
            f"{number(row.max)}."
        )
        found = study.witnesses
        for distance in found["distance"][
            (found["learner"] == row.learner) & (found["n"] == row.n)
        ]:
            text += f" A search for the worst case reached {number(distance)}."
        if math.isnan(row.slope):
            yield f"{text} There is no rate in n: {row.reason}."
            continue
        text += f" This distance {_trend(row)}."
        if (spread := deviations.get(row.learner)) and not math.isnan(spread.slope):
            text += f" The spread of the fit over samples {_trend(spread)}."
        yield text


def _trend(row: Any) -> str:
    slopes = f"log-log slope {words.slope(row.slope)}"
    if span := interval(row.slope_low, row.slope_high, words.slope):
        slopes += f", 95% interval {span}"
    if row.slope_high < 0:
        return f"falls by {1 - 2**row.slope:.0%} each time n doubles ({slopes})"
    if row.slope_low > 0:
        return f"grows by {2**row.slope - 1:.0%} each time n doubles ({slopes})"
    return f"shows no clear change with n ({slopes})"


def _of_many(study: Study, rows: Any) -> Iterator[str]:
    # Distances in two norms do not compare, and the RKHS of each kernel has its own.
    norms = {name: about["norm_description"] for name, about in study.info["learners"].items()}
    for _, own in rows.groupby(rows["learner"].map(norms), sort=False):
        norm = own["norm"].iloc[0]
        ends = own.sort_values("mean").iloc[[0, -1][: len(own)]].itertuples()
        low, *high = (f"{number(r.mean)} ({r.learner}, n = {r.n:,})" for r in ends)
        who = "the fit by between" if high else "the fit by"
        yield (
            f"In the {words.norm(norm)}, replacing one example moves {who} "
            f"{' and '.join([low, *high])} on average, at the largest size measured."
        )
    rated = rows.dropna(subset="slope").sort_values("slope")
    if len(rated):
        ends = rated.iloc[[0, -1][: len(rated)]].itertuples()
        slopes = " to ".join(f"{words.slope(row.slope)} ({row.learner})" for row in ends)
        verb = "runs from" if len(rated) > 1 else "is"
        yield (
            f"The log-log slope of this distance against n {verb} "
            f"{slopes}. At −1 it halves each time n doubles."
        )


def _claims(study: Study) -> Iterator[str]:
    checks = study.checks
    judged = checks[checks["verdict"] != "not_applicable"]
    if not len(judged):
        yield "No claim applies here, so nothing is tested; the measurements stand alone."
        return
    groups = judged.groupby(["version", "statement", "kind"], sort=False)
    failed = [rows for _, rows in groups if (rows["verdict"] == "violated").any()]
    # A failure of a corrected bound is the greatest news, so it must not be cut off.
    order = ["corrected", "user", "printed", "plug_in"]
    failed.sort(key=lambda rows: order.index(rows["version"].iloc[0]))
    for rows in failed[:_MOST_FAILED]:
        yield _failure(rows, len(study.info["learners"]) > 1)
    if rest := failed[_MOST_FAILED:]:
        yield f"The verdicts show {words.count(len(rest), 'more violated claim')}."
    nouns = {"corrected": "corrected bound", "user": "stated claim", "printed": "printed bound"}
    for version, noun in nouns.items():
        counts = verdict_counts(judged[judged["version"] == version])
        if counts and "violated" not in counts:
            total, vacuous = sum(counts.values()), counts.get("vacuous", 0)
            some = "all" if vacuous == total else f"{vacuous:,}"
            empty = f" ({some} of them vacuous: the bound is too large to say anything)"
            empty = empty if vacuous else ""
            yield f"No {noun} is violated in {words.count(total, 'check')}{empty}."
    if len(guided := judged.loc[judged["version"] == "plug_in", "learner"].unique()):
        yield (
            f"No theory gives α for {words.listing(guided)}. The plug-in bounds use the largest "
            "measured distance instead, so they are a guide and no guarantee."
        )


def _failure(rows: Any, name_learner: bool) -> str:
    bad = rows[rows["verdict"] == "violated"]
    worst = next(bad.sort_values("ratio", ascending=False).itertuples())
    claim = words.statement(worst.statement)
    if worst.version != "user":
        claim += f", {VERSIONS[worst.version]},"
    what = {"sure": f"a {QUANTITIES[worst.quantity].label}", "mean": "the mean"}.get(worst.kind)
    what = what or f"the {words.percent(1 - worst.allowed)} quantile"
    size = f"{number(worst.measured)} against a bound of {number(worst.bound)}"
    if worst.bound > 0 and worst.measured > 0:
        size += f", {words.ratio(worst.ratio)} times as much"
    kind = {"sure": "a sure bound", "mean": "a bound on the mean"}.get(worst.kind, "a tail bound")
    where = f"{worst.learner}, n = {worst.n:,}" if name_learner else f"n = {worst.n:,}"
    return (
        f"{claim} is violated as {kind} in {len(bad):,} of {words.count(len(rows), 'check')}. "
        f"At worst ({where}), {what} is {size}."
    )


def of_influence(result: Influence) -> Iterator[str]:
    rows = result.rows.dropna(subset="distance").sort_values("rank")
    verb = as_perturbation(result.info["settings"]["perturbation"])._doing.capitalize()
    if not rows["distance"].any():
        yield f"{verb} a row did not move the model in any fit that worked, so there is no ranking."
    else:
        top, median = rows.iloc[0], rows["distance"].median()
        if rows["within_noise"].all():
            yield (
                "No row stands out: reseeding or reordering alone moves the model about as far, so "
                "the ranking may be chance."
            )
        typical = f"the median of the {words.count(len(rows), 'row')} ranked is {number(median)}"
        yield (
            f"{verb} row {top['row']} moves the model most: by {number(top['distance'])} in the "
            f"{words.norm(result.norm)}, where {typical}."
        )
        if len(others := rows[rows["distance"] > 0].iloc[1:4]):
            named = (f"row {r.row} ({number(r.distance)})" for r in others.itertuples())
            yield f"Next {'come' if len(others) > 1 else 'comes'} {words.listing(named)}."
    table = result.predictions.dropna(subset="low")
    if (flips := table["flip_rate"].dropna()).any():
        yield (
            f"Under resampling, {100 * flips.mean():.2g}% of the predicted labels change on "
            f"average; that of row {table['row'][flips.idxmax()]} changes in {flips.max():.0%} of "
            "the refits."
        )
    elif len(flips):
        yield "No predicted label changed when the data was resampled."
    elif len(table):
        width = table["high"] - table["low"]
        yield (
            f"When the data is resampled, the middle 95% of a row’s predictions typically span "
            f"{number(width.median())}, and {number(width.max())} for row "
            f"{table['row'][width.idxmax()]}."
        )

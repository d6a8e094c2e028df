"""The findings of a study in full, in plain sentences."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from stabexp.analysis import digest, estimates, trajectories
from stabexp.analysis.quantities import of_result
from stabexp.analysis.results import Study
from stabexp.analysis.verdicts import VERDICTS, doubt, is_above
from stabexp.data.perturbations import recorded_in
from stabexp.report import words
from stabexp.report.words import number
from stabexp.theory.statements import STATEMENTS
from stabexp.theory.versions import VERSIONS

_ONE_BY_ONE = 3  # more learners than this get one sentence together
_MOST_FAILED = 8


def of_study(study: Study) -> list[str]:
    return [
        *_stability(study),
        *_asked(study),
        *_accuracy(study),
        *_claims(study),
        *_along_training(study),
        *of_forecast(study),
    ]


def verdict_counts(checks: Any) -> dict[str, int]:
    counts = checks["verdict"].value_counts()
    found = {verdict: int(counts[verdict]) for verdict in VERDICTS if verdict in counts}
    unsure = int(checks["inconclusive"].sum())  # these have a verdict too
    return found | {"inconclusive": unsure} if unsure else found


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
        change = recorded_in(study.info["learners"][row.learner])
        if row.max == 0:
            yield (
                f"At n = {row.n:,}, no {change._done} example moved {row.learner} at all in "
                f"{words.count(row.trials, 'trial')}. That does not show that none can."
            )
            continue
        span = interval(row.mean_low, row.mean_high)
        text = (
            f"{row.learner}: at n = {row.n:,}, {change._phrase} moves the fit by "
            f"{in_units(study, row, ())} on average{f' (95% interval {span})' if span else ''}, "
            f"in the {words.norm(row.norm)}; the most in {words.count(row.trials, 'trial')} was "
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
    about = [study.info["learners"][name] for name in rows["learner"]]
    alike = rows.assign(
        measure=[each["norm_description"] for each in about],
        change=[recorded_in(each)._phrase for each in about],
    )
    for (_, change), own in alike.groupby(["measure", "change"], sort=False):
        norm = own["norm"].iloc[0]
        ends = own.sort_values("mean").iloc[[0, -1][: len(own)]].itertuples()
        low, *high = (f"{in_units(study, r, ())} ({r.learner}, n = {r.n:,})" for r in ends)
        who = "the fit by between" if high else "the fit by"
        yield (
            f"In the {words.norm(norm)}, {change} moves {who} "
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


def in_units(study: Study, row: Any, units: tuple[str, ...]) -> str:
    """A mean, and what it is in the user's terms if it is a change of the predictions."""
    about, text = study.info["learners"][row.learner], number(row.mean)
    if units != ("outputs",) and (row.quantity, row.norm) != ("distance", "predictions"):
        return text
    if about.get("outputs") == "probabilities":
        return f"{text} ({number(100 * row.mean)} percentage points)"
    unit = about.get("target_unit", 1.0)
    return text if unit == 1 else f"{text} ({number(unit * row.mean)} in the target’s own units)"


def _asked(study: Study) -> Iterator[str]:
    for quantity in (each for each in of_result(study.info).values() if each.optional):
        if len(rows := at_largest_n(study, quantity.name)):
            is_many = len(rows) > _ONE_BY_ONE
            rows = rows.sort_values("mean").iloc[[0, -1]] if is_many else rows
            means = (
                f"{in_units(study, r, quantity.units)} for {r.learner} (n = {r.n:,})"
                for r in rows.itertuples()
            )
            verb = "lies between" if is_many else "is"
            yield f"The mean of the {quantity.label} {verb} {words.listing(means)}."


def _along_training(study: Study) -> Iterator[str]:
    if len(found := trajectories.against_bound(study.trajectories)) and found["ratio"].count():
        yield (
            f"Along training, the distance exceeds its sure bound at "
            f"{found['exceeded'].sum() or 'none'} of "
            f"{words.count(found['snapshots'].sum(), 'snapshot')}, and reaches "
            f"{words.ratio(found['ratio'].max())} of it."
        )


def of_forecast(study: Study) -> Iterator[str]:
    misses = estimates.forecast_misses(study).dropna(subset="miss")
    if len(misses := misses[misses["quantity"] != "paired_gap"]):
        worst = next(misses.sort_values("miss", key=abs, ascending=False).itertuples())
        chance = "within" if worst.low <= worst.forecast <= worst.high else "outside"
        yield (
            "The forecast of the distance and the deviation, from the distribution alone, is "
            f"typically off by {misses['miss'].abs().median():.1%}. At worst it is off by "
            f"{words.signed_percent(worst.miss)} ({worst.learner}, n = {worst.n:,}), {chance} the "
            "measurement’s interval."
        )


def _accuracy(study: Study) -> Iterator[str]:
    """Only for a table, on which the plain risk flatters a model that memorises."""
    about = study.info["learners"]
    found = [r for r in digest.risks(study) if about[r.learner].get("on_table")]
    for loss in dict.fromkeys(r.loss for r in found):
        own = sorted(
            (r for r in found if r.loss == loss and not math.isnan(r.held_out.value)),
            key=lambda r: r.held_out.value,
        )
        if own:
            each = (f"{number(r.held_out.value)} for {r.learner} (n = {r.n:,})" for r in own)
            yield f"On rows that were not drawn, the mean loss ({loss}) is {words.listing(each)}."


def _claims(study: Study) -> Iterator[str]:
    checks = study.checks
    judged = checks[checks["verdict"] != "not_applicable"]
    if not len(judged):
        yield "No claim applies here, so nothing is tested; the measurements stand alone."
        return
    groups = judged.groupby(["version", "statement", "kind"], sort=False)
    failed = [rows for _, rows in groups if (rows["verdict"] == "violated").any()]
    # A failure of a corrected bound is the greatest news, so it must not be cut off.
    order = ["corrected", "sharp", "user", "printed", "plug_in"]
    failed.sort(key=lambda rows: order.index(rows["version"].iloc[0]))
    for rows in failed[:_MOST_FAILED]:
        yield _failure(study, rows)
    if rest := failed[_MOST_FAILED:]:
        yield f"The verdicts show {words.count(len(rest), 'more violated claim')}."
    nouns = {
        "corrected": "corrected bound",
        "sharp": "sharp α",
        "user": "stated claim",
        "printed": "printed bound",
    }
    for version, noun in nouns.items():
        own = judged[judged["version"] == version]
        counts = verdict_counts(own)
        if counts and "violated" not in counts:
            text = f"No {noun} is violated in {words.count(len(own), 'check')}"
            if vacuous := counts.get("vacuous"):
                some = "all" if vacuous == len(own) else f"{vacuous:,}"
                text += f" ({some} of them vacuous: the bound is too large to say anything)"
            yield f"{text}, but {_unsure(study, own)}" if "inconclusive" in counts else f"{text}."
        elif "inconclusive" in counts:
            yield f"Of the other checks of a {noun}, {_unsure(study, own)}"
    if (guides := judged[judged["version"] == "plug_in"])["inconclusive"].any():
        yield f"Of the checks of plug-in bounds, {_unsure(study, guides)}"
    yield from _against_zero(judged)
    if len(guided := judged.loc[judged["version"] == "plug_in", "learner"].unique()):
        yield (
            f"No theory gives α for {words.listing(guided)}. The plug-in bounds use the largest "
            "measured distance instead, so they are a guide and no guarantee."
        )


def _unsure(study: Study, checks: Any) -> str:
    unsure, measured = checks[checks["inconclusive"]], of_result(study.info)
    worst = next(unsure.sort_values("ratio", ascending=False).itertuples())
    why = doubt(worst.kind, measured[worst.quantity].remedy, is_above(worst._asdict()))
    return (
        f"{len(unsure):,} {'is' if len(unsure) == 1 else 'are'} inconclusive. For "
        f"{words.statement(worst.statement)} at n = {worst.n:,}, {number(worst.measured)} against "
        f"{number(worst.bound)} is {why}."
    )


def _against_zero(checks: Any) -> Iterator[str]:
    valid = checks["version"].isin(["corrected", "user"]) & checks["statement"].isin(STATEMENTS)
    rows = checks[valid & (checks["verdict"] != "violated")].dropna(subset="risk_at_zero")
    if len(rows):
        beats = int((rows["risk_bound"] < rows["risk_at_zero"]).sum())
        yield (
            "A bound on a gap promises a lower risk than that of h = 0, which needs no data, in "
            f"{f'{beats:,}' if beats else 'none'} of {words.count(len(rows), 'check')}."
        )


def _failure(study: Study, rows: Any) -> str:
    name_learner, measured = len(study.info["learners"]) > 1, of_result(study.info)
    bad = rows[rows["verdict"] == "violated"]
    worst = next(bad.sort_values("ratio", ascending=False).itertuples())
    claim = words.statement(worst.statement)
    if worst.version != "user":
        claim += f", {VERSIONS[worst.version]},"
    what = {"sure": f"the {measured[worst.quantity].label}", "mean": "the mean"}.get(worst.kind)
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

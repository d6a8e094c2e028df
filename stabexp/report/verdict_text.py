"""The part of a study's findings that is about its checks, in plain sentences."""

from collections.abc import Iterator

import pandas as pd

from stabexp.analysis.digest import TableRow, verdict_counts
from stabexp.analysis.quantities import measured_quantities
from stabexp.analysis.results import Study
from stabexp.analysis.verdicts import inconclusive_reason, is_above
from stabexp.report import digest, words
from stabexp.report.words import number
from stabexp.theory.statements import STATEMENTS
from stabexp.theory.versions import VERSIONS

_MOST_VIOLATIONS = 8
# A long list of violations is cut, so the user's own and the corrected bounds come first.
_VERSIONS_BY_IMPORTANCE = ("user", "corrected", "sharp", "local", "printed", "plug_in")
_NOUN_OF_VERSION = {
    "user": "stated claim",
    "corrected": "corrected bound",
    "sharp": "sharp α",
    "local": "local bound",
    "printed": "printed bound",
}


def of_study(study: Study) -> Iterator[str]:
    applicable = study.checks[study.checks["verdict"] != "not_applicable"]
    if applicable.empty:
        yield "No claim applies here, so nothing is tested; the measurements stand alone."
        return
    yield from _violations(study, applicable)
    for version, noun in _NOUN_OF_VERSION.items():
        yield from _not_violated(study, applicable[applicable["version"] == version], noun)
    plug_ins = applicable[applicable["version"] == "plug_in"]
    if plug_ins["inconclusive"].any():
        yield f"Of the checks of plug-in bounds, {_inconclusive(study, plug_ins)}"
    yield from _against_the_zero_model(applicable)
    if len(plug_ins):
        yield (
            f"No theory gives α for {words.listing(plug_ins['learner'].unique())}. The plug-in "
            "bounds use the largest measured distance instead, so they are a guide and no "
            "guarantee."
        )


def _violations(study: Study, applicable: pd.DataFrame) -> Iterator[str]:
    claims = applicable.groupby(["version", "statement", "kind"], sort=False)
    violated = [checks for _, checks in claims if (checks["verdict"] == "violated").any()]
    violated.sort(key=lambda checks: _VERSIONS_BY_IMPORTANCE.index(checks["version"].iloc[0]))
    for checks in violated[:_MOST_VIOLATIONS]:
        yield _violation(study, checks)
    remaining = len(violated) - _MOST_VIOLATIONS
    if remaining > 0:
        yield f"The verdicts show {words.count(remaining, 'more violated claim')}."


def _with_largest_ratio(checks: pd.DataFrame) -> TableRow:
    return next(checks.sort_values("ratio", ascending=False).itertuples())


def _violation(study: Study, checks: pd.DataFrame) -> str:
    """Describe the checks of one claim, at least one of which is violated."""
    violated = checks[checks["verdict"] == "violated"]
    worst = _with_largest_ratio(violated)
    claim = words.statement(worst.statement)
    if worst.version != "user":
        claim += f", {VERSIONS[worst.version]},"

    if worst.kind == "sure":
        kind = "a sure bound"
        statistic = f"the {measured_quantities(study.info)[worst.quantity].label}"
    elif worst.kind == "mean":
        kind = "a bound on the mean"
        statistic = "the mean"
    else:
        kind = "a tail bound"
        statistic = f"the {words.percent(1 - worst.allowed)} quantile"

    size = f"{number(worst.measured)} against a bound of {number(worst.bound)}"
    if worst.bound > 0 and worst.measured > 0:
        size += f", {words.ratio(worst.ratio)} times as much"
    where = f"n = {worst.n:,}"
    if len(study.info["learners"]) > 1:
        where = f"{worst.learner}, {where}"
    total = words.count(len(checks), "check")
    return (
        f"{claim} is violated as {kind} in {len(violated):,} of {total}. "
        f"At worst ({where}), {statistic} is {size}."
    )


def _not_violated(study: Study, checks: pd.DataFrame, noun: str) -> Iterator[str]:
    """What is left to say of one version's checks, once the violations have been described."""
    if checks.empty:
        return
    counts = verdict_counts(checks)
    if "violated" in counts:
        if "inconclusive" in counts:
            yield f"Of the other checks of a {noun}, {_inconclusive(study, checks)}"
        return
    text = digest.none_violated(noun, checks)
    if "vacuous" in counts:
        vacuous = "all" if counts["vacuous"] == len(checks) else f"{counts['vacuous']:,}"
        text += f" ({vacuous} of them vacuous: the bound is too large to say anything)"
    if "inconclusive" in counts:
        yield f"{text}, but {_inconclusive(study, checks)}"
    else:
        yield f"{text}."


def _inconclusive(study: Study, checks: pd.DataFrame) -> str:
    """A clause that counts the inconclusive checks, and then a sentence on the worst of them."""
    inconclusive = checks[checks["inconclusive"]]
    worst = _with_largest_ratio(inconclusive)
    remedy = measured_quantities(study.info)[worst.quantity].remedy
    reason = inconclusive_reason(worst.kind, remedy, is_above(worst._asdict()))
    return (
        f"{digest.are_inconclusive(len(inconclusive))}. For {words.statement(worst.statement)} at "
        f"n = {worst.n:,}, {number(worst.measured)} against {number(worst.bound)} is {reason}."
    )


def _against_the_zero_model(checks: pd.DataFrame) -> Iterator[str]:
    """How often a valid bound on a gap promises more than predicting 0 does."""
    is_valid = (
        checks["version"].isin(["corrected", "local", "user"])
        & checks["statement"].isin(STATEMENTS)
        & (checks["verdict"] != "violated")
    )
    gap_bounds = checks[is_valid].dropna(subset="risk_at_zero")
    if len(gap_bounds):
        better = int((gap_bounds["risk_bound"] < gap_bounds["risk_at_zero"]).sum())
        how_many = f"{better:,}" if better else "none"
        yield (
            "A bound on a gap promises a lower risk than that of h = 0, which needs no data, in "
            f"{how_many} of {words.count(len(gap_bounds), 'check')}."
        )

"""The few short lines with which a study's page and its text open."""

import math
from collections.abc import Iterator

import pandas as pd

from stabexp.analysis import failures, intervals
from stabexp.analysis.digest import (
    at_largest_n,
    compares_models,
    comparison_at_largest_n,
    forecast_error,
    is_claim,
    leads_with_predictions,
    verdict_counts,
)
from stabexp.analysis.quantities import QUANTITIES
from stabexp.analysis.results import Study
from stabexp.report import digest, display, failure_text, words
from stabexp.report.words import number
from stabexp.theory.statements import STATEMENTS

_ONE_OUTPUT = {"probabilities": "a predicted probability", "predictions": "a prediction"}
_IF_IT_WORKS = ", where the fits worked"


def of_study(study: Study) -> list[str]:
    study = display.of_study(study)
    lines = [*failure_text.of_study(study), *_users_claims(study)]
    if leads_with_predictions(study):
        return [*lines, *_comparison(study), *_distance(study), *_verdicts(study)]
    lines += [*_distance(study), *_verdicts(study)]
    error = forecast_error(study)
    if error is not None:
        lines.append(f"{digest.forecast_accuracy(error)}.")
    return lines


def _users_claims(study: Study) -> Iterator[str]:
    # The α that a user's learner states counts as a claim too.
    checks = study.checks[is_claim(study.checks) | study.checks["version"].eq("user")]
    applicable = checks[checks["verdict"] != "not_applicable"]
    if len(applicable):
        yield verdict_on(applicable, "stated claim")
    # A claim that was never judged must not pass for one that was not violated.
    never_judged = ~checks["statement"].isin([*STATEMENTS, *applicable["statement"]])
    if never_judged.any():
        titles = map(words.statement, checks.loc[never_judged, "statement"].unique())
        yield f"Not judged, since an assumption fails: {words.listing(titles)}."


def _comparison(study: Study) -> Iterator[str]:
    """The fits that worked may be the easy ones, so a learner with failed fits wins nothing."""
    comparison = comparison_at_largest_n(study)
    failing = failures.learners(study)
    if len(study.info["learners"]) == 1:
        yield f"{_steadiest(comparison)}{_IF_IT_WORKS if failing else ''}."
        return
    intact = comparison[~comparison["learner"].isin(failing)]
    if failing:
        names = words.listing(name for name in study.info["learners"] if name in failing)
        yield f"Learners with failed fits are not ranked: {names}."
    if len(intact):
        yield from _most_accurate(intact)
        yield f"{_steadiest(intact, names_learner=True)}."


def _most_accurate(comparison: pd.DataFrame) -> Iterator[str]:
    if len(comparison) < 2:
        return
    if comparison["loss"].nunique() == 1 and comparison["held_out_risk"].count():
        yield _lowest(comparison, "held_out_risk", "held-out risk")
    if digest.shows_brier(comparison):
        yield _lowest(comparison, "brier", "Brier score")


def _lowest(comparison: pd.DataFrame, column: str, noun: str) -> str:
    best, second, *_ = comparison.sort_values(column).to_dict("records")
    if number(best[column]) == number(second[column]):
        return (
            f"{best['learner']} and {second['learner']} share the lowest {noun}, "
            f"{number(best[column])}."
        )
    text = (
        f"{best['learner']} has the lowest {noun}, {number(best[column])}; "
        f"{second['learner']} has {number(second[column])}"
    )
    is_clearly_worse = second[column] > best[f"{column}_high"]
    if not is_clearly_worse:
        text += ", which is within its interval"
    return f"{text}."


def _steadiest(comparison: pd.DataFrame, names_learner: bool = False) -> str:
    """A sentence without its full stop."""
    # Changes of different kinds of output do not compare, but changes of labels do.
    share_outputs = comparison["outputs"].nunique() == 1
    criterion = "instability" if share_outputs else "label_change"
    best = next(comparison.sort_values(criterion).itertuples())
    if len(comparison) == 1:
        whom = f" {best.learner}" if names_learner else ""
        subject = f"Retraining{whom} on {best.n:,} rows"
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
    return f"{subject} {', and '.join(effects)}"


def _distance(study: Study) -> Iterator[str]:
    rows = at_largest_n(study, "distance")
    norms = {study.info["learners"][name]["norm_description"] for name in rows["learner"]}
    if len(norms) != 1:  # distances in two norms do not compare
        return
    change = digest.change_in(study.info)
    condition = _IF_IT_WORKS if failures.learners(study) else ""
    if not rows["max"].any():
        yield (
            f"{change.capitalize()} never moved the fit{condition}. That does not show that it "
            "cannot."
        )
        return
    extremes = rows.sort_values("mean").iloc[[0, -1]]
    means = words.value_range(digest.mean_with_units(study, row) for row in extremes.itertuples())
    if means.count(digest.IN_OWN_UNITS) == 2:
        means = means.replace(digest.IN_OWN_UNITS, "", 1)
    size = "n = " + words.value_range(f"{n:,}" for n in rows["n"].agg(["min", "max"]))
    if rows["n"].nunique() > 1 and not condition:
        size = "the largest n"
    text = f"At {size}{condition}, {change} moves the fit by {means} on average"
    if rows["slope"].notna().all():
        slopes = words.value_range(map(words.slope, rows["slope"].agg(["min", "max"])))
        text += f", with a log-log slope of {slopes}"
    yield f"{text}.{_on_heavy_tails(study, rows)}"


def _on_heavy_tails(study: Study, rows: pd.DataFrame) -> str:
    """A sentence to append if a few draws carry the mean distance in one of these rows."""
    pairs = study.pairs.merge(rows[["learner", "n"]])
    heavy = {}
    for learner, own_pairs in pairs.groupby("learner", sort=False):
        trial_means = own_pairs.groupby("trial")["distance"].mean().to_numpy()
        if intervals.few_carriers(trial_means, QUANTITIES["distance"].skew_allowed):
            heavy[learner] = number(own_pairs["distance"].median())
    if not heavy:
        return ""
    if len(rows) == 1:
        return f" A few draws carry that mean; the median is {words.listing(heavy.values())}."
    return f" A few draws carry the mean of {words.listing(heavy)}."


def _verdicts(study: Study) -> Iterator[str]:
    applicable = study.checks[study.checks["verdict"] != "not_applicable"]
    bounds = applicable[applicable["version"] != "plug_in"]
    is_comparison = compares_models(study)
    if applicable.empty and not is_comparison:
        yield "No bound applies here."
    elif bounds.empty and not is_comparison:
        yield "No bound applies here; the plug-in checks are only a guide."
    checks_by_noun = {
        "corrected bound": bounds[bounds["version"].isin(["corrected", "sharp"])],
        "local bound": bounds[bounds["version"] == "local"],
        "printed bound": bounds[bounds["version"] == "printed"],
    }
    for noun, checks in checks_by_noun.items():
        # A comparison of models leaves the theory out, unless a bound that we proved has failed.
        is_news = noun != "printed bound" and checks["verdict"].eq("violated").any()
        if len(checks) and (is_news or not is_comparison):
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

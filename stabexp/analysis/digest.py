"""The few numbers that summarise a stored result. `report/digest.py` puts them into words."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from stabexp.analysis import estimates, intervals
from stabexp.analysis.intervals import Interval
from stabexp.analysis.results import Influence, Study
from stabexp.analysis.row_statistics import ranks
from stabexp.analysis.terms import INTERCEPT
from stabexp.analysis.verdicts import VERDICTS
from stabexp.theory.statements import STATEMENTS

# One row of a DataFrame, as `itertuples` gives it: each column is an attribute.
TableRow: TypeAlias = Any

# A size has a held-out risk only if at least this share of its trials left some row undrawn.
_MIN_SHARE_WITH_HELD_OUT_ROWS = 0.5
# To lose a term counts as a change of this many standard errors. It is small, since every group
# loses its own fixed effect, and a real move of another term then says more.
_LOST_TERM_CHANGE = 0.1


class MeanRisks(NamedTuple):
    """One learner's risks at one size, averaged over the trials."""

    learner: str
    loss: str
    n: int
    held_out: Interval
    risk: float
    empirical: float


class ForecastError(NamedTuple):
    """How far the forecasts of the distance and the deviation are from their measurements."""

    typical: float  # the median of the absolute relative errors
    worst: TableRow  # the row of `estimates.forecast_misses` with the largest one


class Resampling(NamedTuple):
    """How much the predictions vary over the bootstrap refits. NaN stands for not measured.

    A point's change is its mean absolute change over the refits, and its flip rate is the share of
    refits that change its label. The means and the maxima are over the points.
    """

    mean_change: float
    largest_change: float
    least_stable_row: str | None
    mean_flip_rate: float
    largest_flip_rate: float


def largest_n_only(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of a study's table that are at their learner's largest size."""
    return table[table["n"] == table.groupby("learner")["n"].transform("max")]


def at_largest_n(study: Study, *quantities: str) -> pd.DataFrame:
    """For each learner and quantity, its row of `summary` at the largest n, joined with `rates`."""
    keys = ["learner", "quantity"]
    rows = study.summary[study.summary["quantity"].isin(quantities)].reset_index(drop=True)
    largest = rows.loc[rows.groupby(keys, sort=False)["n"].idxmax()]
    return pd.merge(largest, study.rates.drop(columns="norm"), how="left", on=keys)


def risks(study: Study) -> Iterator[MeanRisks]:
    """Each learner's risks, at the largest size at which most trials left rows to test on."""
    for learner, samples in study.samples.groupby("learner", sort=False):
        share_tested = samples["held_out_risk"].notna().groupby(samples["n"]).mean()
        tested_sizes = share_tested.index[share_tested >= _MIN_SHARE_WITH_HELD_OUT_ROWS]
        n = max(tested_sizes, default=share_tested.index.max())
        trials = samples[samples["n"] == n]
        held_out = intervals.mean_interval(trials["held_out_risk"].dropna().to_numpy())
        learner_info = study.info["learners"][learner]
        yield MeanRisks(
            learner=learner,
            loss=learner_info["loss"],
            n=n,
            held_out=held_out.widened(intervals.Z * trials["risk_error"].mean()),
            risk=trials["risk"].mean(),
            empirical=trials["empirical_risk"].mean(),
        )


def comparison_at_largest_n(study: Study) -> pd.DataFrame:
    """Each learner's row of `comparison`, at the largest size that left rows to test on."""
    return largest_n_only(study.comparison.dropna(subset="instability"))


def leads_with_predictions(study: Study) -> bool:
    """Whether a summary should open with the predictions, and not with the bounds.

    It should where rows were held out, where no bound applies, and on a table if some learner has
    no bound.
    """
    checks = study.checks
    learners = study.info["learners"]
    is_bound = checks["version"].ne("plug_in") & checks["verdict"].ne("not_applicable")
    if not len(comparison_at_largest_n(study)):
        return False
    if any(entry.get("held_out_rows") for entry in learners.values()) or not is_bound.any():
        return True
    is_from_theory = is_bound & ~is_claim(checks)
    without_bound = learners.keys() - set(checks.loc[is_from_theory, "learner"])
    return any(learners[name].get("on_table") for name in without_bound)


def compares_models(study: Study) -> bool:
    """Whether the study asks how good and how steady some models are, and not about the theory."""
    learners = study.info["learners"].values()
    holds_out_rows = any(entry.get("held_out_rows") for entry in learners)
    return leads_with_predictions(study) and (len(learners) > 1 or holds_out_rows)


def is_claim(checks: pd.DataFrame) -> pd.Series:
    """Which checks are of a user's `Claim`, and not of a statement of the theory."""
    return ~checks["statement"].isin(STATEMENTS)


def verdict_counts(checks: pd.DataFrame) -> dict[str, int]:
    """How many checks have each verdict that occurs, and how many are also "inconclusive"."""
    occurrences = checks["verdict"].value_counts()
    counts = {verdict: int(occurrences[verdict]) for verdict in VERDICTS if verdict in occurrences}
    inconclusive = int(checks["inconclusive"].sum())
    if inconclusive:
        counts["inconclusive"] = inconclusive
    return counts


def with_leading_ratio(study: Study) -> pd.DataFrame:
    """The checks with a column `leading`: the measured/bound that says most about the learner.

    That is `ratio`, except for a bound on the complexity, which the new column `of_ball` marks.
    Such a bound is checked on a ball of its own radius, which the fits do not set. Its leading
    ratio uses the complexity of the ball of the measured radius instead.
    """
    checks = study.checks
    keys = ["learner", "n", "quantity"]
    means = checks[keys].merge(study.summary[[*keys, "mean"]], how="left", on=keys)["mean"]
    about_a_ball = [name for name, statement in STATEMENTS.items() if statement.ball]
    of_ball = checks["statement"].isin(about_a_ball)
    leading = np.where(of_ball, means.to_numpy() / checks["bound"], checks["ratio"])
    return checks.assign(leading=leading, of_ball=of_ball)


def applicable_checks(study: Study) -> pd.DataFrame:
    """The rows of `with_leading_ratio` whose assumptions hold."""
    checks = with_leading_ratio(study)
    return checks[checks["verdict"] != "not_applicable"]


def forecast_error(study: Study) -> ForecastError | None:
    """None if the study has no forecast of the distance or the deviation to compare."""
    misses = estimates.forecast_misses(study).dropna(subset="miss")
    misses = misses[misses["quantity"] != "paired_gap"]
    if misses.empty:
        return None
    worst = next(misses.sort_values("miss", key=abs, ascending=False).itertuples())
    return ForecastError(typical=misses["miss"].abs().median(), worst=worst)


def learner_info(result: Influence) -> Mapping[str, Any]:
    """What an influence result records of its only learner."""
    entry: Mapping[str, Any] = next(iter(result.info["learners"].values()))
    return entry


def ranked_rows(result: Influence) -> pd.DataFrame:
    """All the rows in the order of their ranks, so that those with failed refits come first."""
    rows = result.rows
    # The ranks are found again, since earlier releases stored failed rows as the last.
    rank = ranks(rows["distance"].to_numpy(), rows["failed"].to_numpy())
    return rows.assign(rank=rank).sort_values("rank")


def failed_rows(result: Influence) -> pd.DataFrame:
    """The rows for which some refit or every refit failed, in the order of their ranks."""
    rows = ranked_rows(result)
    return rows[rows["failed"] > 0]


def failed_resamples(result: Influence) -> int:
    """How many resamples could not be fitted. Earlier releases say that only in a caution."""
    return int(result.info.get("failed_resamples", 0))


def is_mostly_noise(result: Influence) -> bool:
    if "noise" in result.info:
        return bool(result.info["noise"]["dominates"])
    moving = result.rows[result.rows["distance"] > 0]  # a result of an earlier release
    return bool(moving["within_noise"].mean() > 0.5)


def rows_to_name(result: Influence) -> pd.DataFrame:
    """The `ranked_rows` that a summary may name. Amid noise, only those that stand out from it."""
    rows = ranked_rows(result)
    return rows[~rows["within_noise"]] if is_mostly_noise(result) else rows


def unknown_predictions(result: Influence) -> pd.Series:
    """The names of the rows whose spread is blank, because the resamples without them failed."""
    table = result.predictions
    is_blank = table["low"].isna()
    if is_blank.all():
        return table["row"][:0]
    output_count = table["output"].nunique()
    return table["row"][is_blank][::output_count]


def resampling(result: Influence) -> Resampling:
    points = result.predictions.dropna(subset="low")
    mean_change = points["mape"].mean()
    has_changes = not math.isnan(mean_change)
    return Resampling(
        mean_change=mean_change,
        largest_change=points["mape"].max(),
        least_stable_row=points["row"][points["mape"].idxmax()] if has_changes else None,
        mean_flip_rate=points["flip_rate"].mean(),
        largest_flip_rate=points["flip_rate"].max(),
    )


def largest_effects(result: Influence, count: int) -> pd.DataFrame:
    """For each of the `count` top rows, the term that the row's removal or replacement moves most.

    Returns that term's row of `terms`, with the columns `row` and `position` of the data row and
    the estimates `before` and `after` the change. Terms differ in units, so a change is measured in
    standard errors, the bootstrap's if there are no others, or else relative to the estimate. The
    intercept counts only if it is alone.
    `after` is NaN for a term that the changed data do not determine.
    """
    terms = result.terms
    rows = result.rows.dropna(subset="distance")
    rows = rows[rows["row"].isin(result.coefficients["row"])]
    if terms.empty or len(result.coefficients) != len(rows) * len(terms):
        return terms[:0].assign(row="", position=0, before=0.0, after=0.0)

    top = np.argsort(rows["rank"].to_numpy())[:count]
    all_changes = result.coefficients["change"].to_numpy().reshape(len(rows), len(terms))
    changes = all_changes[top]  # (top rows, terms)
    bootstrap_error = (terms["high"] - terms["low"]) / (2 * intervals.Z)
    scale = terms["std_error"].fillna(bootstrap_error).fillna(terms["estimate"].abs()).to_numpy()
    is_ignored = (terms["term"] == INTERCEPT) & (terms["term"].nunique() > 1)
    relative_changes = np.abs(changes) / np.where(scale > 0, scale, np.inf)
    relative_changes[np.isnan(changes)] = _LOST_TERM_CHANGE
    most_moved = np.argmax(np.where(is_ignored, -1, relative_changes), axis=1)

    effects = terms.iloc[most_moved].reset_index(drop=True)
    return effects.assign(
        row=rows["row"].to_numpy()[top],
        position=rows["position"].to_numpy()[top],
        before=effects["estimate"],
        after=effects["estimate"] - changes[np.arange(len(top)), most_moved],
    )

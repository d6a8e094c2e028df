"""The few numbers that stand for a stored study, for the terminal and for its page alike."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stabexp.analysis import intervals
from stabexp.analysis.intervals import Interval
from stabexp.data.perturbations import recorded_in
from stabexp.theory.statements import STATEMENTS

if TYPE_CHECKING:
    from stabexp.analysis.results import Study

_FEWEST_HELD_OUT = 0.5  # the share of trials that must have left some row undrawn


class MeanRisks(NamedTuple):
    learner: str
    loss: str
    n: int
    held_out: Interval
    risk: float
    empirical: float


def change_in(info: Mapping[str, Any]) -> str:
    """The perturbation of a study, as in "replacing one example"."""
    phrases = {recorded_in(about)._phrase for about in info.get("learners", {}).values()}
    return phrases.pop() if len(phrases) == 1 else "a change to the sample"


def risks(study: "Study") -> Iterator[MeanRisks]:
    """For each learner, at the largest size at which most trials left rows to test on."""
    for learner, own in study.samples.groupby("learner", sort=False):
        tested = own.groupby("n")["held_out_risk"].agg(lambda values: values.notna().mean())
        n = max(tested.index[tested >= _FEWEST_HELD_OUT], default=tested.index.max())
        rows, loss = own[own["n"] == n], study.info["learners"][learner]["loss"]
        held_out = intervals.mean_interval(rows["held_out_risk"].dropna().to_numpy())
        held_out = held_out.widened(intervals.Z * rows["risk_error"].mean())
        yield MeanRisks(
            learner, loss, n, held_out, rows["risk"].mean(), rows["empirical_risk"].mean()
        )


def with_leading_ratio(study: "Study") -> Any:
    """The checks with a column `leading`: the ratio that says most about the learner.

    A bound on the complexity is checked on a ball of its own radius, which the fits do not set.
    The ball of the measured radius leads instead.
    """
    checks, keys = study.checks, ["learner", "n", "quantity"]
    means = checks[keys].merge(study.summary[[*keys, "mean"]], how="left", on=keys)["mean"]
    of_ball = checks["statement"].isin([name for name, s in STATEMENTS.items() if s.ball])
    leading = np.where(of_ball, means.to_numpy() / checks["bound"], checks["ratio"])
    return checks.assign(leading=leading, of_ball=of_ball)


def largest_ratio(rows: Any, show: Callable[[float], str]) -> str:
    """Over some rows of `with_leading_ratio`. A ratio to a bound below 0 means nothing."""
    leading, own = rows.loc[rows["bound"] > 0, ["leading", "ratio"]].max()
    if math.isnan(own):
        return ""
    return f"{show(leading)} (own ball: {show(own)})" if rows["of_ball"].any() else show(own)

"""The few numbers that stand for a stored result, for the terminal and for its page alike."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stabexp.analysis import intervals
from stabexp.analysis.intervals import Interval
from stabexp.analysis.terms import INTERCEPT
from stabexp.data.perturbations import recorded_in
from stabexp.theory.statements import STATEMENTS

if TYPE_CHECKING:
    from stabexp.analysis.results import Influence, Study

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
        if study.info["learners"][learner].get("target_unit", 1) != 1:
            loss += ", of the scaled target"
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


def in_units(value: float, outputs: str, show: Callable[[float], str] = "{:.3g}".format) -> str:
    """A change of a model's outputs, as its user would say it."""
    if math.isnan(value):
        return "–"
    if outputs == "probabilities":
        return f"{show(float(f'{100 * value:.2g}'))} percentage points"
    return show(value) + {"scores": " in the score", "labels": " in the labels"}.get(outputs, "")


def share(value: float) -> str:
    return "–" if math.isnan(value) else f"{float(f'{100 * value:.2g}'):g}%"


def compared(study: "Study") -> Any:
    """Each learner's line of `comparison` at the largest size that left rows to test on."""
    table = study.comparison.dropna(subset="instability")
    return table[table["n"] == table.groupby("learner")["n"].transform("max")]


def leads_with_predictions(study: "Study") -> bool:
    """Where rows were held out or no bound applies, the predictions are the news."""
    checks, about = study.checks, study.info["learners"].values()
    bounded = checks["version"].ne("plug_in") & checks["verdict"].ne("not_applicable")
    is_wanted = any(each.get("held_out_rows") for each in about) or not bounded.any()
    return is_wanted and bool(len(compared(study)))


def inapplicable(checks: Any) -> tuple[Any, str]:
    """The checks without the theory's claims that apply nowhere, and one line on those."""
    keys = [checks[key] for key in ("statement", "version", "kind")]
    idle = checks["verdict"].eq("not_applicable").groupby(keys).transform("all").astype(bool)
    idle &= checks["statement"].isin(STATEMENTS)
    if not idle.any():
        return checks, ""
    left, own = checks[~idle], checks[idle]
    titles = [STATEMENTS[name].title for name in own["statement"].unique()]
    reasons = own["reason"].value_counts().index
    some = " in some version" if own["statement"].isin(left["statement"]).any() else ""
    who = ", ".join(titles) if len(titles) < 4 else f"{len(titles)} statements"
    return (
        left,
        f"Not applicable{some}: {who}, {'mostly ' if len(reasons) > 1 else ''}since {reasons[0]}.",
    )


def largest_effects(result: "Influence", count: int) -> Any:
    """For the `count` top rows, the term that each moves most: `before`, and `after` its change.

    Terms differ in units, so a change counts against the standard error, or else the estimate.
    """
    terms, ranked = result.terms, result.rows.dropna(subset="distance")
    ranked = ranked[ranked["row"].isin(result.coefficients["row"])]
    if not len(terms) or len(result.coefficients) != len(ranked) * len(terms):
        return terms[:0].assign(row="", position=0, before=0.0, after=0.0)
    top = np.argsort(ranked["rank"].to_numpy())[:count]
    changes = result.coefficients["change"].to_numpy().reshape(len(ranked), len(terms))[top]
    scale = terms["std_error"].fillna(terms["estimate"].abs()).to_numpy()
    weights = np.where((terms["term"] == INTERCEPT) & (terms["term"].nunique() > 1), 0, 1)
    which = np.argmax(np.abs(changes) * weights / np.where(scale > 0, scale, np.inf), axis=1)
    found = terms.iloc[which].reset_index(drop=True)
    return found.assign(
        row=ranked["row"].to_numpy()[top],
        position=ranked["position"].to_numpy()[top],
        before=found["estimate"],
        after=found["estimate"] - changes[np.arange(len(top)), which],
    )


def unit_of(result: "Influence") -> str:
    return "group" if result.info["settings"].get("groups") else "row"


def prediction_in(result: "Influence") -> str:
    about = next(iter(result.info["learners"].values()))
    noun = {"probabilities": "probability of", "scores": "score for"}.get(about["outputs"])
    label = about.get("positive_class")
    return f"the {noun} “{label}”" if noun and label is not None else "a prediction"

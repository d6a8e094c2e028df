"""From the name of a study's figure to what draws it, and to the curves that have data for it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from stabexp.analysis import trajectories
from stabexp.analysis.quantities import of_result
from stabexp.analysis.results import Study
from stabexp.analysis.sweeps import Curve
from stabexp.report import catalogue, words
from stabexp.report.figures import ball, quantities, ratios, slack, statements, training
from stabexp.report.figures.panel import Draw, Drawing, are_points
from stabexp.report.requests import Request


def _rows_in(table: str) -> Callable[[Curve], bool]:
    return lambda curve: bool(len(curve.table(table)))


# name: (what draws it, which curves have data, whether each curve gets a panel, why one has none)
_OTHERS: dict[str, tuple[Draw, Callable[[Curve], Any], bool, str]] = {
    "risk": (quantities.risk, _rows_in("samples"), True, "no fit worked"),
    "tradeoff": (quantities.tradeoff, _rows_in("samples"), False, "no fit worked"),
    "risk_bounds": (
        quantities.risk_bounds,
        lambda curve: len(quantities.upper_bounds(curve)),
        True,
        "no bound on the gap applies",
    ),
    "efron_stein": (
        quantities.efron_stein,
        _rows_in("efron_stein"),
        False,
        "it needs a deterministic learner that moves, and a Hilbert space",
    ),
    "bracket": (statements.bracket, _rows_in("witnesses"), True, "it needs measure(search=...)"),
    "cloud": (ball.cloud, ball.has_cloud, True, "it needs a Hilbert space, such as norm=2"),
    "slack": (
        slack.factors,
        _rows_in("slack"),
        True,
        "it needs Lemma 1 with one α and one replacement, and a study from after release 1.0.0",
    ),
    **{
        f"{each.id}_terms": (
            partial(slack.terms, statement=each.id),
            partial(lambda curve, name: len(slack.terms_of(curve, name)), name=each.id),
            True,
            f"it needs {each.title} to apply, and a study from after release 1.0.0",
        )
        for each in slack.WITH_TERMS
    },
    "worst_gaps": (
        slack.worst_gaps,
        lambda curve: len(slack.guarantees(curve)),
        False,
        "no bound on the gap applies",
    ),
    **{
        name: (draw, partial(training.has, columns=columns), apart, f"it needs {needs}")
        for name, draw, columns, apart, needs in (
            ("trajectory", training.trajectory, [], False, "measure(snapshots=...)"),
            ("running_bound", training.running_bound, ["bound"], True, "snapshots, and a bound"),
            ("first_visit", training.first_visit, ["first_visit"], True, "snapshots of our SGD"),
            ("training_gap", training.gap, ["held_out_risk"], False, "snapshots of partial_fit"),
        )
    },
    "layers": (
        training.layers,
        lambda curve: trajectories.parts_of(training.rows_of(curve)),
        True,
        "it needs snapshots, and a norm with parts such as norm='parameters'",
    ),
    "comparison": (
        quantities.comparison,
        lambda curve: len(
            curve.table("comparison").dropna(subset=["instability", "held_out_risk"])
        ),
        False,
        "it needs two trials that left rows to test on",
    ),
    "ratios": (
        ratios.ratios,
        lambda curve: len(ratios.compared(curve)),
        False,
        "no printed or corrected bound applies",
    ),
}


def drawing(study: Study, found: list[Curve], wanted: Request, is_claim: bool) -> Drawing:
    figure, x, measured = wanted.name, wanted.x, of_result(study.info)
    names = [name.removeprefix(catalogue.CLAIM) for name in wanted.figure]
    if figure in catalogue.AT_LARGEST_N and not is_claim:
        found = [ball.at_largest_n(curve) for curve in found]
    if figure == "tail":
        quantity = measured[wanted.quantity or "deviation"]
        draw: Draw = partial(ball.tail, quantity=quantity)
        usable, apart = [curve for curve in found if ball.has_tail(curve, quantity)], True
        why_not = f"it needs the {quantity.label} of at least four single trials"
    elif figure in _OTHERS and not is_claim:
        draw, has_data, apart, why_not = _OTHERS[figure]
        usable = [curve for curve in found if has_data(curve)]
        apart = apart and not (figure == "bracket" and are_points(usable))
    elif figure in measured:
        draw, apart = partial(quantities.quantity, name=figure), False
        usable = [curve for curve in found if len(curve.summary(figure))]
        why_not = "it was not measured, for the reason in rates.csv"
    else:
        draw, apart = partial(statements.claims, names=names), True
        usable, why_not = [curve for curve in found if len(curve.checks(*names))], ""
    shown = {point.learner for curve in usable for point in curve.points}
    placed = {point.learner for curve in found for point in curve.points}
    reasons: dict[str, list[str]] = {}
    for learner in (learner for learner in study.info["learners"] if learner not in shown):
        why = why_not or _unmet(study, learner, names[0])
        if learner not in placed:
            why = "no fit worked" if x == "n" else f"it has no value of {x}"
        reasons.setdefault(why, []).append(learner)
    if not usable:
        raise catalogue.NoDataError("; ".join(reasons))
    left_out = "; ".join(f"{words.listing(names)} ({why})" for why, names in reasons.items())
    return Drawing(draw, usable, apart, left_out)


def _unmet(study: Study, learner: str, name: str) -> str:
    checks = study.checks
    own = checks.loc[(checks["learner"] == learner) & (checks["statement"] == name), "reason"]
    return str(own.iloc[-1]) if len(own) else "it is left out, or about another kind of learner"

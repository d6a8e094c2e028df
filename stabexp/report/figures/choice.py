"""Finds the function that draws a named figure of a study, and the curves that have data for it.

Every statement, claim and quantity has a figure without being listed here. Any other figure needs
an entry in `_FIGURES`, and its title and caption in `report/catalogue.py`.
"""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from functools import partial

from stabexp.analysis import trajectories
from stabexp.analysis.measurands import Measurand
from stabexp.analysis.quantities import measured_quantities
from stabexp.analysis.results import Study
from stabexp.analysis.sweeps import Curve
from stabexp.report import catalogue, words
from stabexp.report.figures import (
    cloud,
    quantities,
    ratios,
    risk,
    slack,
    statements,
    tail,
    training,
)
from stabexp.report.figures.panel import DrawFunction, Drawing, are_single_points
from stabexp.report.requests import Request
from stabexp.theory.statements import Statement


@dataclass(frozen=True, kw_only=True)
class _StudyFigure:
    draw: DrawFunction
    data: Callable[
        [Curve], Sized
    ]  # what is drawn of a curve; if it is empty, the curve is left out
    why_no_data: str | None  # None where the study's checks give each learner's reason
    panel_per_curve: bool = False  # on a saved sheet; a user's axes always get all the curves


def _terms_figure(statement: Statement) -> _StudyFigure:
    return _StudyFigure(
        draw=partial(slack.draw_terms, statement_id=statement.id),
        data=partial(slack.term_rows, statement_id=statement.id),
        why_no_data=f"it needs {statement.title} to apply, and a study from after release 1.0.0",
        panel_per_curve=True,
    )


_FIGURES = {
    "risk": _StudyFigure(
        draw=risk.draw_risk,
        data=lambda curve: curve.table("samples"),
        why_no_data="no fit worked",
        panel_per_curve=True,
    ),
    "tradeoff": _StudyFigure(
        draw=risk.draw_tradeoff,
        data=lambda curve: curve.table("samples"),
        why_no_data="no fit worked",
    ),
    "risk_bounds": _StudyFigure(
        draw=risk.draw_risk_bounds,
        data=risk.risk_bound_checks,
        why_no_data="no bound on the gap applies",
        panel_per_curve=True,
    ),
    "efron_stein": _StudyFigure(
        draw=quantities.draw_efron_stein,
        data=lambda curve: curve.table("efron_stein"),
        why_no_data="it needs a deterministic learner that moves, and a Hilbert space",
    ),
    "comparison": _StudyFigure(
        draw=quantities.draw_comparison,
        data=quantities.comparison_rows,
        why_no_data="it needs two trials that left rows to test on",
    ),
    "bracket": _StudyFigure(
        draw=statements.draw_bracket,
        data=lambda curve: curve.table("witnesses"),
        why_no_data="it needs measure(search=...)",
        panel_per_curve=True,
    ),
    "cloud": _StudyFigure(
        draw=cloud.draw_cloud,
        data=cloud.projected_fits,
        why_no_data="it needs a Hilbert space, such as norm=2",
        panel_per_curve=True,
    ),
    "ratios": _StudyFigure(
        draw=ratios.draw_ratios,
        data=ratios.ratio_checks,
        why_no_data="no printed or corrected bound applies",
    ),
    "slack": _StudyFigure(
        draw=slack.draw_factors,
        data=lambda curve: curve.table("slack"),
        why_no_data=(
            "it needs Lemma 1 with one α and one replacement, and a study from after release 1.0.0"
        ),
        panel_per_curve=True,
    ),
    "worst_gaps": _StudyFigure(
        draw=slack.draw_worst_gaps,
        data=slack.guarantee_checks,
        why_no_data="no bound on the gap applies",
    ),
    "trajectory": _StudyFigure(
        draw=training.draw_trajectory,
        data=training.snapshots,
        why_no_data="it needs measure(snapshots=...)",
    ),
    "running_bound": _StudyFigure(
        draw=training.draw_running_bound,
        data=lambda curve: training.snapshots(curve, "bound"),
        why_no_data="it needs snapshots, and a bound",
        panel_per_curve=True,
    ),
    "first_visit": _StudyFigure(
        draw=training.draw_first_visit,
        data=lambda curve: training.snapshots(curve, "first_visit"),
        why_no_data="it needs snapshots of our SGD",
        panel_per_curve=True,
    ),
    "layers": _StudyFigure(
        draw=training.draw_layers,
        data=lambda curve: trajectories.parts_of(training.snapshots(curve)),
        why_no_data="it needs snapshots, and a norm with parts such as norm='parameters'",
        panel_per_curve=True,
    ),
    "training_gap": _StudyFigure(
        draw=training.draw_gap,
        data=lambda curve: training.snapshots(curve, "held_out_risk"),
        why_no_data="it needs snapshots of partial_fit",
    ),
}
_FIGURES |= {
    f"{statement.id}_terms": _terms_figure(statement) for statement in slack.TWO_TERM_STATEMENTS
}


def _tail_figure(quantity: Measurand) -> _StudyFigure:
    return _StudyFigure(
        draw=partial(tail.draw_tail, quantity=quantity),
        data=partial(tail.tail_draws, quantity=quantity),
        why_no_data=f"it needs the {quantity.label} of at least four single trials",
        panel_per_curve=True,
    )


def _quantity_figure(quantity: str) -> _StudyFigure:
    return _StudyFigure(
        draw=partial(quantities.draw_quantity, quantity=quantity),
        data=lambda curve: curve.summary(quantity),
        why_no_data="it was not measured, for the reason in rates.csv",
    )


def _claims_figure(names: Sequence[str]) -> _StudyFigure:
    return _StudyFigure(
        draw=partial(statements.draw_claims, names=names),
        data=lambda curve: curve.checks(*names),
        why_no_data=None,
        panel_per_curve=True,
    )


def drawing(study: Study, curves: list[Curve], wanted: Request, is_claim: bool) -> Drawing:
    """Prepare the `wanted` figure from a study's curves. Raises NoDataError if none has data.

    `is_claim` says that the name is that of a statement or a claim. A user's claim may have the
    name of an entry of `_FIGURES`, and then takes its place.
    """
    if wanted.name in catalogue.AT_LARGEST_N and not is_claim:
        curves = [_at_largest_n(curve) for curve in curves]
    figure = _look_up(study, wanted, is_claim)
    drawable = [curve for curve in curves if len(figure.data(curve)) > 0]
    left_out = _left_out_by_reason(study, wanted, figure, curves, drawable)
    if not drawable:
        raise catalogue.NoDataError("; ".join(left_out))

    panel_per_curve = figure.panel_per_curve
    if figure is _FIGURES["bracket"] and are_single_points(drawable):
        panel_per_curve = False  # the learners become the rows of one chart
    notes = [f"{words.listing(learners)} ({reason})" for reason, learners in left_out.items()]
    return Drawing(
        figure.draw, drawable, panel_per_curve=panel_per_curve, left_out="; ".join(notes)
    )


def _look_up(study: Study, wanted: Request, is_claim: bool) -> _StudyFigure:
    measurands = measured_quantities(study.info)
    if wanted.name == "tail":
        quantity = wanted.quantity if wanted.quantity else "deviation"
        return _tail_figure(measurands[quantity])
    if wanted.name in _FIGURES and not is_claim:
        return _FIGURES[wanted.name]
    if wanted.name in measurands:
        return _quantity_figure(wanted.name)
    return _claims_figure([name.removeprefix(catalogue.CLAIM) for name in wanted.figure])


def _at_largest_n(curve: Curve) -> Curve:
    point = curve.points[-1]
    return Curve(curve.study, f"{curve.label}, n = {point.n:,}", "n", [point])


def _left_out_by_reason(
    study: Study, wanted: Request, figure: _StudyFigure, curves: list[Curve], drawable: list[Curve]
) -> dict[str, list[str]]:
    """The learners that are on none of the `drawable` curves, grouped by the reason."""
    on_a_curve = _learners_on(curves)
    drawn = _learners_on(drawable)
    left_out: dict[str, list[str]] = {}
    for learner in study.info["learners"]:
        if learner in drawn:
            continue
        if learner not in on_a_curve:
            reason = "no fit worked" if wanted.x == "n" else f"it has no value of {wanted.x}"
        elif figure.why_no_data is not None:
            reason = figure.why_no_data
        else:
            reason = _why_no_bound(study, learner, wanted.name.removeprefix(catalogue.CLAIM))
        left_out.setdefault(reason, []).append(learner)
    return left_out


def _learners_on(curves: list[Curve]) -> set[str]:
    return {point.learner for curve in curves for point in curve.points}


def _why_no_bound(study: Study, learner: str, claim: str) -> str:
    checks = study.checks
    reasons = checks.loc[(checks["learner"] == learner) & (checks["statement"] == claim), "reason"]
    if reasons.empty:
        return "it is left out, or about another kind of learner"
    return str(reasons.iloc[-1])

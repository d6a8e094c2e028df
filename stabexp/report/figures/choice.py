"""From a figure's name to what draws it, and to the curves that have data for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from stabexp.analysis.results import Influence, Study
from stabexp.errors import InputError
from stabexp.report import catalogue, words
from stabexp.report.figures import ball, influence, quantities, ratios, statements
from stabexp.report.figures.curves import Curve, curves
from stabexp.report.figures.panel import Panel, are_points

Draw = Callable[[Panel, Sequence[Curve]], None]


class NoDataError(InputError):
    """The figure exists, but this result has nothing to show in it."""


@dataclass(frozen=True)
class Drawing:
    """`apart`: a saved figure gives each curve a panel. `left_out`: learners without data."""

    title: str
    draw: Draw
    curves: Sequence[Curve] = ()
    apart: bool = False
    left_out: str = ""


def _rows_in(table: str) -> Callable[[Curve], bool]:
    return lambda curve: bool(len(curve.table(table)))


# name: (what draws it, which curves have data, whether each curve gets a panel, why one has none)
_OTHERS: dict[str, tuple[Draw, Callable[[Curve], Any], bool, str]] = {
    "risk": (quantities.risk, _rows_in("samples"), True, "no fit worked"),
    "tradeoff": (quantities.tradeoff, _rows_in("pairs"), False, "no fit worked"),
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
    "tail": (ball.tail, ball.has_tail, True, "it needs at least four measured deviations"),
    "cloud": (ball.cloud, ball.has_cloud, True, "it needs a Hilbert space, such as norm=2"),
    "ratios": (
        ratios.ratios,
        lambda curve: len(ratios.compared(curve)),
        False,
        "no printed or corrected bound applies",
    ),
}


class Chooser:
    """The drawings of one result. They share its curves."""

    def __init__(self, result: Study | Influence) -> None:
        self.result, self.names = result, catalogue.names_for(result)
        self._curves: dict[str, list[Curve]] = {}

    def drawing(self, figure: str, x: str) -> Drawing:
        catalogue.check(figure, x, self.names)
        if isinstance(self.result, Influence):
            return _of_influence(self.result, figure)
        if x not in self._curves:
            self._curves[x] = curves(self.result, x)
        return _of_study(self.result, self._curves[x], figure, x)

    def has(self, figure: str, x: str) -> bool:
        try:
            self.drawing(figure, x)
        except InputError:
            return False
        return True


def choose(result: Study | Influence, figure: str, x: str) -> Drawing:
    chooser = Chooser(result)
    try:
        return chooser.drawing(figure, x)
    except NoDataError as error:
        others = ", ".join(name for name in chooser.names if chooser.has(name, x))
        raise InputError(
            f"This result has no data for the figure {figure!r}: {error}. Choose from: {others}."
        ) from None


def _of_influence(result: Influence, figure: str) -> Drawing:
    has_data, why_not = {
        "ranking": (result.rows["distance"].notna().any(), "no fit worked"),
        "coefficients": (len(result.coefficients), "the model has no coefficients to compare"),
        "predictions": (result.predictions["low"].notna().any(), "no resample was fitted"),
    }[figure]
    if not has_data:
        raise NoDataError(why_not)
    draw = getattr(influence, figure)
    return Drawing(catalogue.describe(figure)[0], lambda panel, _: draw(panel, result))


def _of_study(study: Study, found: list[Curve], figure: str, x: str) -> Drawing:
    name = figure.removeprefix(catalogue.CLAIM)
    if figure in ("tail", "cloud"):
        found = [ball.at_largest_n(curve) for curve in found]
    if figure in _OTHERS:
        draw, has_data, apart, why_not = _OTHERS[figure]
        usable = [curve for curve in found if has_data(curve)]
        apart = apart and not (figure == "bracket" and are_points(usable))
    elif figure in words.QUANTITIES:
        draw, apart = partial(quantities.quantity, name=name), False
        usable = [curve for curve in found if len(curve.summary(name))]
        why_not = "it cannot be measured in this norm"
    else:
        draw, apart = partial(statements.statement, name=name), True
        usable, why_not = [curve for curve in found if len(curve.checks(name))], ""
    shown = {cell.learner for curve in usable for cell in curve.cells}
    placed = {cell.learner for curve in found for cell in curve.cells}
    reasons: dict[str, list[str]] = {}
    for learner in (learner for learner in study.info["learners"] if learner not in shown):
        why = why_not or _unmet(study, learner, name)
        if learner not in placed:
            why = "no fit worked" if x == "n" else f"it has no value of {x}"
        reasons.setdefault(why, []).append(learner)
    if not usable:
        raise NoDataError("; ".join(reasons))
    left_out = "; ".join(f"{words.listing(names)} ({why})" for why, names in reasons.items())
    return Drawing(catalogue.describe(figure)[0], draw, usable, apart, left_out)


def _unmet(study: Study, learner: str, name: str) -> str:
    checks = study.checks
    own = checks.loc[(checks["learner"] == learner) & (checks["statement"] == name), "reason"]
    return str(own.iloc[-1]) if len(own) else "it is about another kind of learner"

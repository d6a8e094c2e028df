"""The versions of a learner's α, and what the statements assert with each."""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, product

from stabexp.theory.claims import Assertion, Bound, Context
from stabexp.theory.stability import PaperStability, Stability
from stabexp.theory.statements import RANDOMISED, STATEMENTS, Situation, Statement

VERSIONS = {
    "printed": "as printed",
    "corrected": "corrected",
    "sharp": "sharp",
    "user": "as stated",
    "plug_in": "plug-in (a guide, no guarantee)",
}


@dataclass(frozen=True)
class Alpha:
    """One version of α, in the forms that the statements take."""

    version: str
    own: Bound  # summed over the replaced positions, by the triangle inequality
    largest: Bound  # over the positions
    rms: Bound  # √(Σα_i²/n), given the learner's seed
    overall: Bound  # √(A/n), with the seed's effect included
    mean: Bound | None = None  # the same, averaged over the learner's randomness
    unmet: str = ""


def _one_number(version: str, value: float | None, unmet: str) -> Alpha:
    def form(_: Context) -> float | None:
        return value

    return Alpha(version, form, form, form, form, unmet=unmet)


def _summed(each: float | None, situation: Situation) -> Bound:
    return lambda _: None if each is None else situation.replaced * each


def stated_assertions(stated: Stability, situation: Situation) -> Iterator[Assertion]:
    """For a learner that states its α, or states why it has none."""
    paper = stated if isinstance(stated, PaperStability) else None
    family = paper.family if paper else "user"
    unmet = (stated.reason or "the learner states no α") if stated.alpha is None else ""
    if paper:
        printed = _one_number("printed", paper.printed, unmet or paper.printed_reason)
        summed = _summed(paper.printed, situation)
        printed = replace(printed, own=summed, mean=summed if family == "sgd" else None)
        yield from _assertions(printed, replace(situation, has_spread=True), family)
    spread = stated.spread if situation.randomised else None
    own = Alpha(
        "corrected" if paper else "user",
        own=lambda c: c.alpha_i,
        largest=lambda c: c.alpha,
        rms=lambda c: c.alpha_rms,
        overall=lambda c: c.alpha_rms if spread is None else math.sqrt(spread / c.n),
        unmet=unmet,
    )
    if stated.mean_alpha is not None or family == "sgd":
        own = replace(own, mean=_summed(stated.mean_alpha, situation))
    yield from _assertions(own, replace(situation, has_spread=spread is not None), family)
    if paper:
        sharp = replace(
            _one_number("sharp", paper.sharp, unmet), own=_summed(paper.sharp, situation)
        )
        yield from _assertions(sharp, situation, family)


def plug_in_assertions(
    largest_observed: float, situation: Situation, known: Container[str]
) -> Iterator[Assertion]:
    """With the largest measured distance in place of α, where the constants are `known`."""
    unmet = RANDOMISED if situation.randomised else ""
    if situation.not_a_redraw or situation.replaced > 1:
        unmet = "only the distance after one replacement can stand in for α"
    alpha = _one_number("plug_in", largest_observed, unmet)
    for found in _assertions(alpha, situation, None):
        if all(name in known for name in STATEMENTS[found.name].plug_in_needs):
            yield found


def _assertions(alpha: Alpha, situation: Situation, family: str | None) -> Iterator[Assertion]:
    suited = [
        s for s in STATEMENTS.values() if alpha.version in s.versions and s.family in (None, family)
    ]
    for kinds, statements in groupby(suited, lambda statement: statement.kinds):
        for kind, statement in product(kinds, statements):
            # The α of one position has no mean; a bound on the mean distance takes its place.
            name = "mean" if (kind, statement.form) == ("mean", "own") else statement.form
            if form := getattr(alpha, name):
                yield _assertion(statement, kind, alpha, form, situation)


def _assertion(
    statement: Statement, kind: str, alpha: Alpha, form: Bound, situation: Situation
) -> Assertion:
    def bound(of: Statement) -> Bound:
        return lambda c: of.formula(c, form(c), situation.geometry)

    reasons = [alpha.unmet, *(assumption(situation) for assumption in statement.assumptions)]
    return Assertion(
        statement.id,
        statement.quantity,
        bound(statement),
        kind,
        statement.deltas * situation.delta,
        alpha.version,
        unmet=next(filter(None, reasons), ""),
        ball=bound(statement.ball) if statement.ball else None,
    )

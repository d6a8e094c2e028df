"""Put each version of a learner's α into the statements, which gives the assertions to check.

A learner of the paper has a printed and a corrected α, and regularised ERM also a sharp one. Any
other learner may state its own α. Without one, the largest measured distance is plugged in.
"""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, product

from stabexp.errors import Unsupported
from stabexp.theory.bounds import TrialValues
from stabexp.theory.claims import Assertion, Bound, Context
from stabexp.theory.stability import PaperStability, Stability
from stabexp.theory.statements import RANDOMISED, STATEMENTS, Formula, Situation, Statement

# Each version of α, with the words that a report uses for it.
VERSIONS = {
    "printed": "as printed",
    "corrected": "corrected",
    "sharp": "sharp",
    "local": "for this distribution",  # the local bounds take no α
    "user": "as stated",
    "plug_in": "plug-in (a guide, no guarantee)",
}


@dataclass(frozen=True, kw_only=True)
class Alpha:
    """One version of α, in each form that a statement may take.

    A form is a function of the context, since a randomised learner has other α_i in each trial.
    """

    version: str
    replaced_sum: Bound  # Σα_i over the replaced positions, by the triangle inequality
    largest: Bound  # the largest α_i
    rms: Bound  # √(Σα_i²/n), for the learner's seed in that trial
    rms_with_seed: Bound  # √(A/n), where A is `Stability.spread` and covers the seed's effect
    mean: Bound | None = None  # `replaced_sum`, averaged over the learner's randomness
    missing: Unsupported | None = None  # why this version has no value, if it has none


def stated_assertions(stated: Stability, situation: Situation) -> Iterator[Assertion]:
    """The assertions about a learner that states its α, or states why it has none."""
    if not isinstance(stated, PaperStability):
        yield from _assertions_with_stated_alpha(stated, situation, "user", family="user")
        return
    yield from _printed_assertions(stated, situation)
    yield from _assertions_with_stated_alpha(stated, situation, "corrected", family=stated.family)
    sharp = _constant_alpha("sharp", stated.sharp, situation, _why_no_alpha(stated))
    yield from _assertions(sharp, situation, stated.family)


def plug_in_assertions(
    largest_observed: float, situation: Situation, known: Container[str]
) -> Iterator[Assertion]:
    """The assertions with the largest measured distance in place of α.

    `known` holds the names of the known constants. A statement that needs another is left out.
    """
    missing = None
    if situation.not_a_redraw or situation.replaced > 1:
        missing = Unsupported("only the distance after one replacement can stand in for α")
    elif situation.randomised:
        missing = RANDOMISED
    elif largest_observed == 0:
        missing = Unsupported(
            "no measured pair moved the fit, so no distance can stand in for α; raise pairs"
        )
    alpha = _constant_alpha("plug_in", largest_observed, situation, missing)
    for assertion in _assertions(alpha, situation, family=None):
        needed = STATEMENTS[assertion.name].plug_in_needs
        if all(constant in known for constant in needed):
            yield assertion


def local_assertions(situation: Situation) -> Iterator[Assertion]:
    """The bounds that use the distribution. The context holds `minimum` and `measured_loss`."""
    unused_alpha = _constant_alpha("local", None, situation, missing=None)
    return _assertions(unused_alpha, situation, family=None)


def _why_no_alpha(stated: Stability) -> Unsupported | None:
    if stated.alpha is not None:
        return None
    if stated.reason:
        return Unsupported(stated.reason)
    return Unsupported("the learner states no α")


def _printed_assertions(stated: PaperStability, situation: Situation) -> Iterator[Assertion]:
    """The assertions with α as the paper prints it."""
    missing = _why_no_alpha(stated)
    if missing is None and stated.printed_reason:
        missing = Unsupported(stated.printed_reason)
    alpha = _constant_alpha("printed", stated.printed, situation, missing)
    if stated.family == "sgd":
        # Proposition 4 is printed as a sure bound, and is also checked as a bound on the mean.
        alpha = replace(alpha, mean=alpha.replaced_sum)
    # The paper applies Lemma 1 to SGD with this α alone, so the check does the same.
    return _assertions(alpha, replace(situation, seed_effect_bounded=True), stated.family)


def _assertions_with_stated_alpha(
    stated: Stability, situation: Situation, version: str, family: str
) -> Iterator[Assertion]:
    """The assertions with `stated.alpha`, whose values in each trial are in the context."""
    spread = stated.spread if situation.randomised else None

    def rms_with_seed(context: Context) -> TrialValues:
        if spread is None:
            rms: TrialValues = context.alpha_rms
            return rms
        return math.sqrt(spread / context.n)

    mean = None
    if stated.mean_alpha is not None or family == "sgd":
        mean = _summed_over_replaced(stated.mean_alpha, situation)
    alpha = Alpha(
        version=version,
        replaced_sum=lambda context: context.alpha_i,
        largest=lambda context: context.alpha,
        rms=lambda context: context.alpha_rms,
        rms_with_seed=rms_with_seed,
        mean=mean,
        missing=_why_no_alpha(stated),
    )
    return _assertions(alpha, replace(situation, seed_effect_bounded=spread is not None), family)


def _constant_alpha(
    version: str, value: float | None, situation: Situation, missing: Unsupported | None
) -> Alpha:
    """A version of α that is the same number at every position and in every trial."""

    def constant(_: Context) -> float | None:
        return value

    return Alpha(
        version=version,
        replaced_sum=_summed_over_replaced(value, situation),
        largest=constant,
        rms=constant,
        rms_with_seed=constant,
        missing=missing,
    )


def _summed_over_replaced(per_position: float | None, situation: Situation) -> Bound:
    total = None if per_position is None else situation.replaced * per_position
    return lambda _: total


def _assertions(alpha: Alpha, situation: Situation, family: str | None) -> Iterator[Assertion]:
    """An assertion for each kind of each statement that takes this version and this family."""
    statements = [
        statement
        for statement in STATEMENTS.values()
        if alpha.version in statement.versions and statement.family in (None, family)
    ]
    # Adjacent statements with the same kinds are listed by kind: all as sure bounds, then as means.
    for kinds, adjacent in groupby(statements, lambda statement: statement.kinds):
        for kind, statement in product(kinds, adjacent):
            form = _form_of_alpha(alpha, statement, kind)
            if form is not None:
                yield _assertion(statement, kind, alpha, form, situation)


def _form_of_alpha(alpha: Alpha, statement: Statement, kind: str) -> Bound | None:
    """The form of α that the statement takes, or None if this version of α lacks that form."""
    if kind == "mean" and statement.alpha_form == "replaced_sum":
        # The α_i hold for one seed, so a bound on the mean distance takes their place.
        return alpha.mean
    form: Bound = getattr(alpha, statement.alpha_form)
    return form


def _assertion(
    statement: Statement, kind: str, alpha: Alpha, form: Bound, situation: Situation
) -> Assertion:
    def with_alpha(formula: Formula) -> Bound:
        return lambda context: formula(context, form(context), situation.geometry)

    obstacle = _first_obstacle(statement, alpha, situation)
    return Assertion(
        name=statement.id,
        quantity=statement.quantity,
        bound=with_alpha(statement.formula),
        kind=kind,
        failure_probability=statement.delta_multiple * situation.delta,
        version=alpha.version,
        unmet=obstacle,
        ball=with_alpha(statement.ball.formula) if statement.ball else None,
    )


def _first_obstacle(statement: Statement, alpha: Alpha, situation: Situation) -> Unsupported | None:
    """Why the statement does not apply with this version of α, or None if it does."""
    if alpha.missing is not None:
        return alpha.missing
    for assumption in statement.assumptions:
        obstacle = assumption(situation)
        if obstacle is not None:
            return obstacle
    return None

"""From a call's `claims`, `quantities` and `statistics` to what its study measures and judges."""

import keyword
from collections.abc import Mapping

from stabexp.analysis.claims import Claim, assertion_of
from stabexp.analysis.quantities import QUANTITIES, Quantity, user_measurand
from stabexp.analysis.study import Questions
from stabexp.analysis.tables import columns_of
from stabexp.engine.statistics import Statistic
from stabexp.errors import InputError, check_choice
from stabexp.report.catalogue import RESERVED_FIGURES
from stabexp.theory.statements import STATEMENTS
from stabexp.workflows.arguments import as_list


def check_questions(claims: object, quantities: object, statistics: object) -> Questions:
    """The claims to judge, and the quantities to measure: the usual, the named and the user's."""
    checked_claims = _check_claims(claims)
    requested = [] if quantities is None else as_list(quantities)
    requested += [claim.quantity for claim in checked_claims]
    user_quantities = _by_name([item for item in requested if isinstance(item, Quantity)])
    names = [item for item in requested if not isinstance(item, Quantity)]
    choices = [*QUANTITIES, *user_quantities]
    for name in names:
        check_choice("quantity (pass your own as a stabexp.Quantity)", name, choices)

    measured = {
        name: quantity
        for name, quantity in QUANTITIES.items()
        if not quantity.optional or name in names
    }
    for name, quantity in user_quantities.items():
        measured[name] = user_measurand(name, quantity.label, quantity.function)
    assertions = [assertion_of(claim) for claim in checked_claims]
    return Questions(measured, assertions, _check_statistics(statistics, taken=choices))


def optional_labels(questions: Questions) -> dict[str, str | None]:
    """The optional quantities as a result records them. Only a user's own have a label."""
    labels = {}
    for quantity in questions.quantities.values():
        if quantity.optional:
            labels[quantity.name] = None if quantity.name in QUANTITIES else quantity.label
    return labels


def _by_name(quantities: list[Quantity]) -> dict[str, Quantity]:
    """A user's quantities by name. One may come twice, but no two may share a name."""
    by_name: dict[str, Quantity] = {}
    for quantity in quantities:
        if quantity.name in (*RESERVED_FIGURES, *columns_of("pairs")):
            raise InputError(
                f"{quantity.name!r} names a built-in quantity, column or figure. Rename yours."
            )
        first_of_that_name = by_name.setdefault(quantity.name, quantity)
        if first_of_that_name != quantity:
            raise InputError(f"Two different quantities are named {quantity.name!r}. Rename one.")
    return by_name


def _check_claims(claims: object) -> list[Claim]:
    if claims is None:
        return []
    checked = []
    for claim in as_list(claims):
        if not isinstance(claim, Claim):
            raise InputError("claims must be a list of stabexp.Claim.")
        checked.append(claim)
    if len({(claim.name, claim.kind) for claim in checked}) < len(checked):
        raise InputError("Two claims have the same name and kind. Rename one.")
    for claim in checked:
        if claim.name in STATEMENTS or claim.name == "efron_stein":
            raise InputError(f"{claim.name!r} names a built-in statement. Rename your claim.")
    return checked


def _check_statistics(statistics: object, taken: list[str]) -> dict[str, Statistic]:
    """`taken` holds the names of the quantities."""
    if statistics is None:
        return {}
    if not isinstance(statistics, Mapping) or not all(map(callable, statistics.values())):
        raise InputError(
            "statistics must be a dict of names to functions of (model, X, y), such as "
            "{'size': lambda model, X, y: np.linalg.norm(model.coef_)}."
        )
    for name in statistics:
        is_attribute = isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)
        if not is_attribute or name.startswith("_"):
            raise InputError(
                f"A claim could not read the statistic {name!r} as an attribute of its context. "
                "Start its name with a letter, and use only letters, digits and underscores."
            )
        if name in (*taken, *columns_of("samples"), "trajectory"):
            raise InputError(f"{name!r} names a quantity or a built-in column. Rename yours.")
    return dict(statistics)

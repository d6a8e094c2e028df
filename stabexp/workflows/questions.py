"""From the `claims` and `quantities` of a call to what the study measures and judges."""

from collections.abc import Iterable
from typing import Any

from stabexp.analysis.claims import Claim, assertion_of
from stabexp.analysis.quantities import QUANTITIES, Quantity, defined
from stabexp.analysis.study import Questions
from stabexp.analysis.tables import columns_of
from stabexp.errors import InputError, check_choice
from stabexp.report.catalogue import FIGURES
from stabexp.theory.statements import STATEMENTS


def questions(claims: Any, quantities: Any) -> Questions:
    listed = _claims(claims)
    wanted = [*_as_list(quantities), *(claim.quantity for claim in listed)]
    own: dict[str, Quantity] = {}
    for quantity in (each for each in wanted if isinstance(each, Quantity)):
        if quantity.name in (*FIGURES, *columns_of("pairs")):
            raise InputError(
                f"{quantity.name!r} names a built-in quantity, column or figure. Rename yours."
            )
        if own.setdefault(quantity.name, quantity) != quantity:
            raise InputError(f"Two different quantities are named {quantity.name!r}. Rename one.")
    names = [each for each in wanted if not isinstance(each, Quantity)]
    for name in names:
        check_choice("quantity (pass your own as a stabexp.Quantity)", name, [*QUANTITIES, *own])
    measured = {k: q for k, q in QUANTITIES.items() if not q.optional or k in names}
    measured |= {name: defined(name, q.label, q.function) for name, q in own.items()}
    return Questions(measured, [assertion_of(claim) for claim in listed])


def labels_of(asked: Questions) -> dict[str, str | None]:
    """The optional quantities as a result records them: a label marks a user's own."""
    optional = (quantity for quantity in asked.quantities.values() if quantity.optional)
    return {q.name: None if q.name in QUANTITIES else q.label for q in optional}


def _as_list(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _claims(claims: Any) -> list[Claim]:
    listed = _as_list(claims)
    if not all(isinstance(claim, Claim) for claim in listed):
        raise InputError("claims must be a list of stabexp.Claim.")
    if len({(claim.name, claim.kind) for claim in listed}) < len(listed):
        raise InputError("Two claims have the same name and kind. Rename one.")
    for claim in listed:
        if claim.name in STATEMENTS or claim.name == "efron_stein":
            raise InputError(f"{claim.name!r} names a built-in statement. Rename your claim.")
    return listed

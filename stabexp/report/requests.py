"""A user's wish for one figure: checked, kept in `study.json`, and given a file name."""

import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from stabexp.errors import InputError, check_choice
from stabexp.report.catalogue import FIGURES, WITHOUT_X


@dataclass(frozen=True)
class Request:
    """The arguments of `plot`. Several names are claims, to be drawn on one set of axes."""

    figure: tuple[str, ...]
    x: str = "n"
    quantity: str | None = None
    without: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.figure[0]

    def check(self, choices: Iterable[str], claims: Container[str] = ()) -> None:
        known = list(choices)
        for name in self.figure:
            check_choice("figure", name, known)
        if not isinstance(self.x, str):
            raise InputError(f"x must be 'n' or the name of a parameter, but it is {self.x!r}.")
        if self.x != "n" and self.name in WITHOUT_X and self.name not in claims:
            raise InputError(f"The figure {self.name!r} has no axis for {self.x!r}. Leave x out.")
        if self.quantity is not None:
            if self.figure != ("tail",):
                raise InputError("Only the figure 'tail' takes a quantity. Leave quantity out.")
            check_choice("quantity", self.quantity, known)

    @property
    def stored(self) -> Any:
        is_plain = self == Request((self.name,), self.x)
        return [self.name, self.x] if is_plain else asdict(self)

    @property
    def stem(self) -> str:
        stem = _plain("-".join([*self.figure, self.quantity or ""]).lower()) or "claim"
        if self.name not in FIGURES and stem in FIGURES:
            stem = f"claim-{stem}"
        return stem if self.x == "n" else f"{stem}-by-{_plain(self.x)}"


def request(entry: Any) -> Request:
    """From a name, a pair (name, x), or a dict of the arguments of `plot`."""
    if isinstance(entry, list | tuple) and len(entry) == 2:
        entry = {"figure": entry[0], "x": entry[1]}
    given = {"figure": entry} if isinstance(entry, str) else entry
    if not isinstance(given, Mapping) or not _names(given.get("figure", ())):
        raise InputError(
            "A figure is a name, a pair (name, x) or a dict of the arguments of plot, "
            f"but one is {entry!r}."
        )
    for key in given:
        check_choice("argument of a figure", key, ("figure", "x", "quantity", "without"))
    quantity = given.get("quantity")
    quantity = getattr(quantity, "name", quantity)
    figure, without = _names(given["figure"]), _names(given.get("without") or ())
    return Request(figure, given.get("x", "n"), quantity, without)


def requests(figures: Any, own_figures: Iterable[str]) -> list[Request]:
    """Refuse an unknown figure before any work starts."""
    if not isinstance(figures, Iterable):
        raise InputError(f"figures must be a list of names, but it is {figures!r}.")
    found = [request(f) for f in ([figures] if isinstance(figures, str | Mapping) else figures)]
    choices = dict.fromkeys([*own_figures, *FIGURES])
    for each in found:
        each.check(choices)
    return found


def by_file_name(wanted: Iterable[Request]) -> dict[str, Request]:
    """File name, without its ending, for each."""
    plan: dict[str, Request] = {}
    for each in dict.fromkeys(wanted):
        # Some file systems do not tell capitals from small letters.
        taken = {name.lower() for name in plan}
        options = (each.stem, *(f"{each.stem}-{k}" for k in range(2, len(plan) + 2)))
        plan[next(name for name in options if name.lower() not in taken)] = each
    return plan


def _names(given: Any) -> tuple[str, ...]:
    several = given if isinstance(given, list | tuple | set) else [given]
    return tuple(dict.fromkeys(str(getattr(each, "name", each)) for each in several))


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text)[:50].strip("-")

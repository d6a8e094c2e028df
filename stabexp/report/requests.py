"""A user's request for one figure: checked, kept in `study.json`, and given a file name."""

import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import asdict, dataclass

from stabexp.errors import InputError, check_choice
from stabexp.report.catalogue import FIGURES, RESERVED_FIGURES, WITHOUT_X

_LONGEST_STEM = 50


@dataclass(frozen=True)
class Request:
    """The arguments of `plot`. Several names in `figure` are claims to draw on one set of axes."""

    figure: tuple[str, ...]
    x: str = "n"
    quantity: str | None = None
    without: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.figure[0]

    @property
    def shares_axes(self) -> bool:
        return len(self.figure) > 1

    @property
    def tail_quantity(self) -> str:
        """The quantity that the figure "tail" shows."""
        return self.quantity if self.quantity else "deviation"

    def check(self, figures: Iterable[str], claims: Container[str] = ()) -> None:
        """Raise an `InputError` unless the request makes sense for a result with these figures."""
        choices = list(figures)
        for name in self.figure:
            check_choice("figure", name, choices)
        if not isinstance(self.x, str):
            raise InputError(f"x must be 'n' or the name of a parameter, but it is {self.x!r}.")
        if self.x != "n" and self.name in WITHOUT_X and self.name not in claims:
            raise InputError(f"The figure {self.name!r} has no axis for {self.x!r}. Leave x out.")
        if self.quantity is not None and self.figure != ("flip",):  # there it names the term
            if self.figure != ("tail",):
                raise InputError(
                    "Only the figure 'tail' takes a quantity, and 'flip' a term. Leave it out."
                )
            check_choice("quantity", self.quantity, choices)

    @property
    def stored(self) -> list[str] | dict[str, object]:
        """The request as `study.json` keeps it: [name, x] where that says everything."""
        if self == Request((self.name,), self.x):
            return [self.name, self.x]
        return asdict(self)

    @property
    def stem(self) -> str:
        """The file name without its ending. `by_file_name` tells equal ones apart."""
        names = list(self.figure)
        if self.quantity:
            names.append(self.quantity)
        stem = _safe_for_file_name("-".join(names).lower())
        if not stem:
            stem = "claim"
        # A claim must not pass for a built-in figure.
        if self.name not in RESERVED_FIGURES and stem in RESERVED_FIGURES:
            stem = f"claim-{stem}"
        if self.x != "n":
            stem += f"-by-{_safe_for_file_name(self.x)}"
        return stem


def request(entry: object) -> Request:
    """Make a request from a name, a pair (name, x), or a dict of the arguments of `plot`."""
    if isinstance(entry, list | tuple) and len(entry) == 2:
        entry = {"figure": entry[0], "x": entry[1]}
    arguments = {"figure": entry} if isinstance(entry, str) else entry
    if not isinstance(arguments, Mapping) or not _names(arguments.get("figure", ())):
        raise InputError(
            "A figure is a name, a pair (name, x) or a dict of the arguments of plot, "
            f"but one is {entry!r}."
        )
    for key in arguments:
        check_choice("argument of a figure", key, ("figure", "x", "quantity", "without"))
    quantity = arguments.get("quantity")
    without = arguments.get("without")
    return Request(
        figure=_names(arguments["figure"]),
        x=arguments.get("x", "n"),
        quantity=getattr(quantity, "name", quantity),
        without=_names(without) if without else (),
    )


def requests(figures: object, own_figures: Iterable[str]) -> list[Request]:
    """Check the argument `figures`, so that an unknown figure is refused before any work starts.

    `own_figures` names the figures that the user's quantities and claims add to the catalogue.
    """
    if not isinstance(figures, Iterable):
        raise InputError(f"figures must be a list of names, but it is {figures!r}.")
    entries = [figures] if isinstance(figures, str | Mapping) else figures
    parsed = [request(entry) for entry in entries]
    choices = dict.fromkeys([*own_figures, *FIGURES])
    for wanted in parsed:
        wanted.check(choices)
    return parsed


def by_file_name(figures: Iterable[Request]) -> dict[str, Request]:
    """Give each distinct request a file name of its own, without the ending."""
    request_of_stem: dict[str, Request] = {}
    taken = set()  # in small letters, since some file systems do not tell capitals from those
    for wanted in dict.fromkeys(figures):
        stem = wanted.stem
        copy_number = 1
        while stem.lower() in taken:
            copy_number += 1
            stem = f"{wanted.stem}-{copy_number}"
        taken.add(stem.lower())
        request_of_stem[stem] = wanted
    return request_of_stem


def _names(one_or_several: object) -> tuple[str, ...]:
    """The distinct names of some strings, claims or quantities."""
    items = one_or_several if isinstance(one_or_several, list | tuple | set) else [one_or_several]
    return tuple(dict.fromkeys(str(getattr(item, "name", item)) for item in items))


def _safe_for_file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text)[:_LONGEST_STEM].strip("-")

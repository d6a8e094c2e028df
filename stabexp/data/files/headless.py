"""Telling a first row of data from a row of column names."""

import re
from collections.abc import Sequence
from itertools import pairwise

from stabexp.data.files import dates
from stabexp.data.files.cells import Grid, tidy
from stabexp.data.files.gaps import NO_VALUE
from stabexp.data.files.numbers import is_number, value_of
from stabexp.data.files.options import option
from stabexp.data.files.phrases import listed, show, warn
from stabexp.errors import InputError

_COMPARED_CELLS = 20_000
_YEAR = re.compile(r"(1[6-9]|2[01])\d\d")


def check_not_data(grid: Grid, top: int, notes: list[str]) -> None:
    """Refuse a header whose cells are like the cells below them."""
    head = [tidy(cell) for cell in grid.rows[top]]
    depth = max(20, _COMPARED_CELLS // len(head))
    below = [
        row
        for row in grid.rows[top + 1 : top + 1 + depth]
        if len(row) >= len(head) - (not head[-1]) and row != grid.rows[top]
    ]
    numbered: list[tuple[str, list[str]]] = []
    labelled: list[bool] = []
    is_dated = False
    for name, column in zip(head, zip(*below, strict=False), strict=False):
        cells = [cell for cell in map(tidy, column) if cell not in NO_VALUE]
        if not numbered and not labelled and _names_rows(name, cells):
            return
        if name in NO_VALUE or not cells:
            continue
        numbers = list(filter(is_number, cells))
        if 2 * len(numbers) > len(cells) and is_number(name):
            numbered.append((name, numbers))
        elif len(numbers) == len(cells):
            return  # a word above numbers is a name
        else:
            # A tick box repeats its own name, and holds nothing else.
            labelled.append(name in cells and len(set(cells)) > 1)
            is_dated |= bool(dates.spell(name) and dates.spell(cells[0]))
    place = f"{grid.unit} {grid.lines[top]}"
    if numbered:
        is_data = any(labelled) or not _are_names(numbered)
    else:
        is_data = 2 * sum(labelled) > len(labelled)
    if is_data or is_dated:
        raise InputError(
            f"The file seems to have no column names: {place} reads like data "
            f"({listed(map(show, head), 5)}). Pass {option('header_line', 0)} to read it as data "
            f"and name the columns 1 to {len(head) - (not head[-1])}, or "
            f"{option('header_line', grid.lines[top])} if these are the names."
        )
    if any(labelled) or not all(_YEAR.fullmatch(name) for name, _ in numbered):
        warn(
            notes,
            f"The cells on {place} were taken as column names. If they are data, pass "
            f"{option('header_line', 0)}.",
        )


def _names_rows(name: str, cells: list[str]) -> bool:
    """Whether the cell heads the rows' names: 'id', or the blank above pandas' index."""
    if not name:
        return len(cells) > 2 and cells == [str(i) for i in range(len(cells))]
    return name.casefold() in ("id", "name") and name not in cells


def _are_names(numbered: Sequence[tuple[str, list[str]]]) -> bool:
    """Whether numbers head their columns, as years, doses or pandas' 0, 1, 2 do."""
    names = [_value(name) for name, _ in numbered]
    if len(set(names)) < len(names):
        return False
    if all(_YEAR.fullmatch(name) for name, _ in numbered):
        return not all(_YEAR.fullmatch(cell) for _, cells in numbered for cell in cells)
    if len(names) > 3 and _is_even(names):
        return not _is_even([_value(cells[0]) for _, cells in numbered])
    alike = sum(_is_like(name, cells) for name, cells in numbered)
    if names == list(range(len(names))) and len(names) > 1:
        return alike < len(names)
    # Under fewer rows, any number may stand out by chance.
    is_telling = min(len(cells) for _, cells in numbered) >= 4
    return is_telling and len(names) > 1 and names == sorted(names) and 2 * alike < len(names)


def _is_like(name: str, cells: list[str]) -> bool:
    values, value = [_value(cell) for cell in cells], _value(name)
    if name.isdigit() and all(re.search("[.,]", cell) for cell in cells):
        return False
    spread = max(values) - min(values) or 1
    return min(values) - spread <= value <= max(values) + spread


def _is_even(values: Sequence[float]) -> bool:
    steps = {round(b - a, 9) for a, b in pairwise(values)}
    return len(steps) == 1 and 0 not in steps


def _value(cell: str) -> float:
    return value_of(cell, ".") or value_of(cell, ",") or 0.0

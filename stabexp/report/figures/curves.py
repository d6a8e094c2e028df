"""Which (learner, n) cells form one curve along x, and what that curve is called."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.analysis.results import Study
from stabexp.errors import check_choice
from stabexp.report import words

# These follow from the settings, so they change along a curve without making it another one.
_DERIVED = ("R", "L", "M", "alpha", "T", "s")
_OF_THE_DATA = ("d", "B", "Y")


@dataclass(frozen=True, eq=False)
class Cell:
    learner: str
    n: int
    values: dict[str, Any]  # its rows of `parameters`, and n


@dataclass(frozen=True, eq=False)
class Curve:
    """Cells in the order of x. They share a norm and a loss."""

    study: Study
    label: str
    x_name: str
    cells: list[Cell]
    place: float | None = None  # stands in for x where each curve is one line of a chart
    _tables: dict[str, Any] = field(default_factory=dict)

    @property
    def about(self) -> dict[str, Any]:
        return dict(self.study.info["learners"][self.cells[0].learner])

    @property
    def x(self) -> Array:
        return self.parameter(self.x_name) if self.place is None else np.array([self.place])

    def parameter(self, name: str) -> Array:
        return np.array([cell.values.get(name, np.nan) for cell in self.cells], dtype=float)

    def table(self, name: str) -> Any:
        """The curve's rows of a table; the column `at` is the position of their cell."""
        if name not in self._tables:
            table = getattr(self.study, name)
            table = table[table["learner"].isin({cell.learner for cell in self.cells})]
            places = {(cell.learner, cell.n): k for k, cell in enumerate(self.cells)}
            keys = zip(table["learner"].tolist(), table["n"].tolist(), strict=True)
            at = np.array([places.get(key, -1) for key in keys], dtype=int)
            self._tables[name] = table.assign(at=at)[at >= 0]
        return self._tables[name]

    def along(self, rows: Any, column: str) -> Array:
        """One value for each cell, NaN where it has no row, so that a line breaks there."""
        values = np.full(len(self.cells), np.nan)
        values[rows["at"].to_numpy()] = rows[column].to_numpy(dtype=float)
        return values

    def summary(self, quantity: str) -> Any:
        table = self.table("summary")
        return table[table["quantity"] == quantity]

    def checks(self, *statements: str) -> Any:
        """The checks of these statements that have a bound."""
        table = self.table("checks")
        return table[table["statement"].isin(statements) & table["bound"].notna()]

    def samples(self) -> list[Any]:
        table = self.table("samples")
        return [table[table["at"] == k] for k in range(len(self.cells))]


def curves(study: Study, x: str) -> list[Curve]:
    found: dict[tuple[str, int], Cell] = {}
    numeric = {"n": None}
    columns = study.parameters[["learner", "n", "name", "value", "text"]]
    for learner, n, name, value, text in columns.itertuples(index=False):
        cell = found.setdefault((learner, n), Cell(learner, n, {"n": n}))
        cell.values[name] = text if np.isnan(value) else value
        if np.isfinite(value):
            numeric[name] = None
    check_choice("x", x, numeric)
    cells = [
        c for c in found.values() if not isinstance(v := c.values.get(x, ""), str) and v < np.inf
    ]
    if x == "n":
        groups = _split(cells, lambda cell: cell.learner)
        labels = [group[0].learner for group in groups]
    else:
        groups = _sweeps(study, cells, x)
        labels = _labels(study, groups, x)
    return [
        Curve(study, label, x, sorted(group, key=lambda cell: cell.values[x]))
        for label, group in zip(labels, groups, strict=True)
    ]


def _split(cells: list[Cell], key: Callable[[Cell], Hashable]) -> list[list[Cell]]:
    groups: dict[Hashable, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(key(cell), []).append(cell)
    return list(groups.values())


def _facts(study: Study, cell: Cell, x: str) -> dict[str, Any]:
    """What must be equal along a curve, even if it changes in step with x."""
    about = study.info["learners"][cell.learner]
    facts = {"learner": about["estimator"].partition("(")[0], "norm": about["norm"]}
    facts |= {name: value for name, value in cell.values.items() if isinstance(value, str)}
    return facts | {"n": cell.n, "data": "" if x in _OF_THE_DATA else about["data"]}


def _sweeps(study: Study, cells: list[Cell], x: str) -> list[list[Cell]]:
    groups = _split(cells, lambda cell: frozenset(_facts(study, cell, x).items()))
    settings = dict.fromkeys(name for cell in cells for name in cell.values if name not in _DERIVED)
    for name in settings:
        groups = [part for group in groups for part in _by_setting(group, name, x)]
    # Cells that still share an x differ in something unrecorded. Their names may tell what.
    keys: list[Callable[[Cell], Hashable]] = [
        lambda cell: cell.learner.partition(", ")[0],
        lambda cell: cell.learner.rpartition(", ")[2],
        lambda cell: cell.learner,
    ]
    parts = []
    for group in groups:
        options = [[group], *(_split(group, key) for key in keys)]
        clean = [option for option in options if all(_distinct(g, x) == len(g) for g in option)]
        parts.extend(sorted(clean, key=len)[0])
    return parts


def _distinct(cells: list[Cell], *names: str) -> int:
    return len({tuple(cell.values.get(name) for name in names) for cell in cells})


def _by_setting(cells: list[Cell], name: str, x: str) -> list[list[Cell]]:
    """A setting that moves one to one with x, as `epochs` does with T, is part of the sweep."""
    if _distinct(cells, name) == _distinct(cells, x) == _distinct(cells, name, x):
        return [cells]
    return _split(cells, lambda cell: cell.values.get(name))


def _labels(study: Study, groups: list[list[Cell]], x: str) -> list[str]:
    """What the learners' names share if that is enough, or else the settings that differ."""

    def shared(group: list[Cell]) -> list[str]:
        names = [cell.learner.split(", ") for cell in group]
        return [part for part in names[0] if all(part in name for name in names)]

    def size(group: list[Cell]) -> str:
        return f"n = {group[0].n:,}"

    named = [", ".join([*shared(group), size(group)]) for group in groups]
    if len(set(named)) == len(named) and all(map(shared, groups)):
        return named
    fixed = [
        _facts(study, group[0], x)
        | {k: v for k, v in group[0].values.items() if _distinct(group, k) == 1}
        for group in groups
    ]
    names = [k for k in dict.fromkeys(k for f in fixed for k in f) if k not in (*_DERIVED, "n", x)]
    telling: list[str] = []
    for name in sorted(names, key=lambda name: {"loss": 0, "learner": 2, "data": 3}.get(name, 1)):
        before, after = (
            {tuple(f.get(k) for k in ("n", *keys)) for f in fixed}
            for keys in (telling, [*telling, name])
        )
        telling += [name] * (len(after) > len(before))
    labels = [
        ", ".join([*(_phrase(k, facts[k]) for k in telling if k in facts), size(group)])
        if telling
        else f"{facts['learner']}, {size(group)}"
        for facts, group in zip(fixed, groups, strict=True)
    ]
    return [
        label if labels.count(label) == 1 else f"{label} ({group[0].learner})"
        for label, group in zip(labels, groups, strict=True)
    ]


def _phrase(name: str, value: Any) -> str:
    if not isinstance(value, str):
        return f"{words.symbol(name)} = {words.number(value, 6)}"
    if name in ("learner", "data"):
        return value
    return words.norm(value) if name == "norm" else f"{value} {name}"

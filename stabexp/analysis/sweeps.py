"""Which learners and sizes form one curve along x."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.analysis.measurands import Measurand
from stabexp.analysis.quantities import of_result
from stabexp.analysis.results import Study
from stabexp.data.perturbations import recorded_in
from stabexp.errors import check_choice

# These follow from the settings, so they change along a curve without making it another one.
DERIVED = ("R", "L", "M", "alpha", "T", "s")
_OF_THE_DATA = ("d", "B", "Y")


@dataclass(frozen=True, eq=False)
class Point:
    learner: str
    n: int
    about: dict[str, Any]  # what the study recorded of the learner
    values: dict[str, Any]  # its rows of `parameters`, and n


@dataclass(frozen=True, eq=False)
class Curve:
    """Points in the order of x. They share a norm and a loss."""

    study: Study
    label: str
    x_name: str
    points: list[Point]
    place: float | None = None  # stands in for x where each curve is one line of a chart
    _tables: dict[str, Any] = field(default_factory=dict)

    @property
    def about(self) -> dict[str, Any]:
        return self.points[0].about

    @property
    def x(self) -> Array:
        return self.parameter(self.x_name) if self.place is None else np.array([self.place])

    @cached_property
    def quantities(self) -> dict[str, Measurand]:
        return of_result(self.study.info)

    def draws(self, quantity: Measurand, at: int) -> Array:
        """One value for each trial of a point."""
        pairs, samples = (t[t.index == at] for t in map(self.table, ("pairs", "samples")))
        return quantity.stored(pairs, samples, self.parameter("a")[at])

    def parameter(self, name: str) -> Array:
        return np.array([point.values.get(name, np.nan) for point in self.points], dtype=float)

    def table(self, name: str) -> Any:
        """The curve's rows of a table; their index is the position of their point."""
        if name not in self._tables:
            table = getattr(self.study, name)
            table = table[table["learner"].isin({point.learner for point in self.points})]
            places = {(point.learner, point.n): k for k, point in enumerate(self.points)}
            keys = zip(table["learner"].tolist(), table["n"].tolist(), strict=True)
            at = np.array([places.get(key, -1) for key in keys], dtype=int)
            self._tables[name] = table.set_axis(at)[at >= 0]
        return self._tables[name]

    def along(self, rows: Any, column: str) -> Array:
        """One value for each point, NaN where it has no row, so that a line breaks there."""
        values = np.full(len(self.points), np.nan)
        values[rows.index] = rows[column].to_numpy(dtype=float)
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
        return [table[table.index == k] for k in range(len(self.points))]


def sweeps(study: Study, x: str) -> list[list[Point]]:
    found: dict[tuple[str, int], Point] = {}
    numeric = {"n": None}
    columns = study.parameters[["learner", "n", "name", "value", "text"]]
    for learner, n, name, value, text in columns.itertuples(index=False):
        point = found.setdefault(
            (learner, n), Point(learner, n, study.info["learners"][learner], {"n": n})
        )
        point.values[name] = text if np.isnan(value) else value
        if np.isfinite(value):
            numeric[name] = None
    check_choice("x", x, numeric)
    points = [
        c for c in found.values() if not isinstance(v := c.values.get(x, ""), str) and v < np.inf
    ]
    groups = _split(points, lambda point: point.learner) if x == "n" else _along(points, x)
    return [sorted(group, key=lambda point: point.values[x]) for group in groups]


def _split(points: list[Point], key: Callable[[Point], Hashable]) -> list[list[Point]]:
    groups: dict[Hashable, list[Point]] = {}
    for point in points:
        groups.setdefault(key(point), []).append(point)
    return list(groups.values())


def facts_of(point: Point, x: str) -> dict[str, Any]:
    """What must be equal along a curve, even if it changes in step with x."""
    about = point.about
    facts = {"learner": about["type"], "norm": about["norm"]}
    facts["change"] = recorded_in(about)._phrase
    facts |= {name: value for name, value in point.values.items() if isinstance(value, str)}
    return facts | {"n": point.n, "data": "" if x in _OF_THE_DATA else about["data"]}


def _along(points: list[Point], x: str) -> list[list[Point]]:
    groups = _split(points, lambda point: frozenset(facts_of(point, x).items()))
    settings = dict.fromkeys(
        name for point in points for name in point.values if name not in DERIVED
    )
    for name in settings:
        groups = [part for group in groups for part in _by_setting(group, name, x)]
    # Points that still share an x differ in something unrecorded. Their names may tell what.
    keys: list[Callable[[Point], Hashable]] = [
        lambda point: point.about["path"][0],
        lambda point: point.about["path"][-1],
        lambda point: point.learner,
    ]
    parts = []
    for group in groups:
        options = [[group], *(_split(group, key) for key in keys)]
        clean = [option for option in options if all(distinct(g, x) == len(g) for g in option)]
        parts.extend(sorted(clean, key=len)[0])
    return parts


def distinct(points: list[Point], *names: str) -> int:
    return len({tuple(point.values.get(name) for name in names) for point in points})


def _by_setting(points: list[Point], name: str, x: str) -> list[list[Point]]:
    """A setting that moves one to one with x, as `epochs` does with T, is part of the sweep."""
    if distinct(points, name) == distinct(points, x) == distinct(points, name, x):
        return [points]
    return _split(points, lambda point: point.values.get(name))

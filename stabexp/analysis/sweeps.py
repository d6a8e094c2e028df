"""Decides which learners and sizes of a study form one curve along a chosen parameter x."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.analysis.measurands import Measurand
from stabexp.analysis.quantities import measured_quantities
from stabexp.analysis.results import Study
from stabexp.data.perturbations import perturbation_from_record
from stabexp.errors import check_choice

# These follow from the settings, so they change along a curve without making it another one.
DERIVED = ("R", "L", "M", "alpha", "T", "s")
# A sweep over one of these changes the data, so the data's name may differ along the curve.
_DATA_PARAMETERS = ("d", "B", "Y")


@dataclass(frozen=True, eq=False)
class Point:
    """One learner at one size."""

    learner: str
    n: int
    learner_info: dict[str, Any]  # the learner's entry in the study's `info["learners"]`
    values: dict[str, Any]  # its rows of `parameters` by name, and n


@dataclass(frozen=True, eq=False)
class Curve:
    """Points in the order of x, with access to their rows. They share a norm and a loss."""

    study: Study
    label: str
    x_name: str
    points: list[Point]
    chart_row: float | None = None  # stands in for x where each curve is one line of a chart
    _tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def learner_info(self) -> dict[str, Any]:
        return self.points[0].learner_info

    @property
    def x(self) -> Array:
        return self.parameter(self.x_name) if self.chart_row is None else np.array([self.chart_row])

    @cached_property
    def quantities(self) -> dict[str, Measurand]:
        return measured_quantities(self.study.info)

    def draws(self, quantity: Measurand, at: int) -> Array:
        """The quantity's value in each trial of the point with index `at`."""
        pairs = self._rows_of_point("pairs", at)
        samples = self._rows_of_point("samples", at)
        return quantity.stored_values(pairs, samples, self.parameter("a")[at])

    def parameter(self, name: str) -> Array:
        """A numeric parameter at each point, with NaN where a point lacks it."""
        return np.array([point.values.get(name, np.nan) for point in self.points], dtype=float)

    def table(self, name: str) -> pd.DataFrame:
        """The curve's rows of one of the study's tables, indexed by the position of their point."""
        if name not in self._tables:
            table = getattr(self.study, name)
            table = table[table["learner"].isin({point.learner for point in self.points})]
            position_of = {(point.learner, point.n): k for k, point in enumerate(self.points)}
            keys = zip(table["learner"].tolist(), table["n"].tolist(), strict=True)
            positions = np.array([position_of.get(key, -1) for key in keys], dtype=int)
            self._tables[name] = table.set_axis(positions)[positions >= 0]
        return self._tables[name]

    def _rows_of_point(self, name: str, position: int) -> pd.DataFrame:
        table = self.table(name)
        return table[table.index == position]

    def values_by_point(self, rows: pd.DataFrame, column: str) -> Array:
        """A column's value at each point. A point with no row gets NaN, so a line breaks there."""
        values = np.full(len(self.points), np.nan)
        values[rows.index] = rows[column].to_numpy(dtype=float)
        return values

    def summary(self, quantity: str) -> pd.DataFrame:
        table = self.table("summary")
        return table[table["quantity"] == quantity]

    def checks(self, *statements: str) -> pd.DataFrame:
        """The checks of these statements that have a bound."""
        table = self.table("checks")
        return table[table["statement"].isin(statements) & table["bound"].notna()]

    def samples(self) -> list[pd.DataFrame]:
        """The rows of `samples` for each point."""
        return [self._rows_of_point("samples", k) for k in range(len(self.points))]


def sweeps(study: Study, x: str) -> list[list[Point]]:
    """Group the study's points into curves, each sorted by the parameter `x`.

    Raises InputError if no point has a numeric parameter of that name.
    """
    parameters = study.parameters
    numeric_names = parameters["name"][np.isfinite(parameters["value"].to_numpy(dtype=float))]
    check_choice("x", x, dict.fromkeys(["n", *numeric_names]))
    points = [point for point in _points_of(study) if _has_number(point, x)]
    groups = _split(points, lambda point: point.learner) if x == "n" else _group_along(points, x)
    return [sorted(group, key=lambda point: point.values[x]) for group in groups]


def _points_of(study: Study) -> list[Point]:
    points: dict[tuple[str, int], Point] = {}
    rows = study.parameters[["learner", "n", "name", "value", "text"]]
    for learner, n, name, value, text in rows.itertuples(index=False):
        if (learner, n) not in points:
            points[learner, n] = Point(learner, n, study.info["learners"][learner], {"n": n})
        points[learner, n].values[name] = text if np.isnan(value) else value
    return list(points.values())


def _has_number(point: Point, name: str) -> bool:
    value = point.values.get(name, "")
    return not isinstance(value, str) and bool(value < np.inf)


def _split(points: list[Point], key: Callable[[Point], Hashable]) -> list[list[Point]]:
    groups: dict[Hashable, list[Point]] = {}
    for point in points:
        groups.setdefault(key(point), []).append(point)
    return list(groups.values())


def facts_of(point: Point, x: str) -> dict[str, Any]:
    """What must be equal along a curve over `x`, even if it changes in step with `x`."""
    about = point.learner_info
    text_settings = {name: value for name, value in point.values.items() if isinstance(value, str)}
    return {
        "learner": about["type"],
        "norm": about["norm"],
        "change": perturbation_from_record(about)._phrase,
        **text_settings,
        "n": point.n,
        "data": "" if x in _DATA_PARAMETERS else about["data"],
    }


def distinct(points: list[Point], *names: str) -> int:
    """How many different combinations of these parameters the points have."""
    combinations = set()
    for point in points:
        combinations.add(tuple(point.values.get(name) for name in names))
    return len(combinations)


def _group_along(points: list[Point], x: str) -> list[list[Point]]:
    """Group points so that, within a group, only `x` and what follows from it differ."""
    groups = _split(points, lambda point: frozenset(facts_of(point, x).items()))
    names = dict.fromkeys(name for point in points for name in point.values)
    for name in names:
        if name not in DERIVED:
            groups = [part for group in groups for part in _split_by_setting(group, name, x)]
    return [part for group in groups for part in _split_by_learner_name(group, x)]


def _split_by_setting(points: list[Point], name: str, x: str) -> list[list[Point]]:
    """Split by a setting, unless it moves one to one with `x`, as `epochs` does with T."""
    if distinct(points, name) == distinct(points, x) == distinct(points, name, x):
        return [points]
    return _split(points, lambda point: point.values.get(name))


def _split_by_learner_name(points: list[Point], x: str) -> list[list[Point]]:
    """Split into the fewest groups in which no two points share a value of `x`.

    Points that still share one differ in something unrecorded. Their names may tell what.
    """
    candidates = [
        [points],
        _split(points, lambda point: point.learner_info["path"][0]),
        _split(points, lambda point: point.learner_info["path"][-1]),
        _split(points, lambda point: point.learner),
    ]

    def separates(groups: list[list[Point]]) -> bool:
        return all(distinct(group, x) == len(group) for group in groups)

    return min((groups for groups in candidates if separates(groups)), key=len)

"""The minimisers behind traced preprocessing that is refitted for each of many edits.

Each is stated in the columns of the whole sample's preprocessing, followed by one mask of missing
values for each variable with a learned fill. A mask's coefficient is the change of the score when
the neighbour's fill takes the place of the whole sample's.

The solver takes a small change of a fill along with the edit. A large one, such as another most
frequent category, is first made on the whole sample, once for all the edits that share it.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from stabexp._types import Array
from stabexp.adapters.traced_columns import Traced, Variable
from stabexp.adapters.traced_sample import EditedSamples, TracedSample, variables_of
from stabexp.learners.solvers.arrays import lengths
from stabexp.learners.solvers.column_scaler import ScalerReach
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.fill_values import FillChanges, MissingCells
from stabexp.learners.solvers.solution import (
    Neighbours,
    NoMinimiserError,
    Tolerance,
    TrainingProblem,
)
from stabexp.learners.solvers.whitened_solution import WhitenedSolution

# A numeric fill gets a solution of its own if it moves by a large share of its column's spread, or
# by a small one in many edits alike. Both happen to the median or mode of a column of few values.
_LARGE_CHANGE = 0.2
_SMALL_CHANGE = 0.01
_MANY_EDITS = 32

# A mask's error axis is that of a change of the fill by this share of its column's spread.
_USUAL_CHANGE = 0.1


def masked_variables(columns: Traced) -> list[Variable]:
    return [variable for variable in variables_of(columns) if variable.has_learned_fill]


class TracedSolution:
    """The `problem` holds the sample's design, and an objective that knows of no scaler."""

    def __init__(self, sample: TracedSample, problem: TrainingProblem) -> None:
        self.sample = sample
        self.masked = masked_variables(sample.columns)
        self.incomplete = [each for each in self.masked if np.isnan(sample.values[each]).any()]
        self.positions: dict[Variable, list[int]] = {each: [] for each in self.masked}
        for position, column in enumerate(sample.columns):
            if column.variable.has_learned_fill and not column.marks_missing:
                self.positions[column.variable].append(position)
        self.spreads = np.where(np.ptp(sample.design, axis=0) > 0, sample.design.std(axis=0), 1)

        self.reach = ScalerReach(
            np.array([column.is_centred for column in sample.columns]),
            np.array([column.is_scaled for column in sample.columns]),
        )
        features = replace(
            problem.objective.features,
            centres=bool(self.reach.centres.any()),
            scales=bool(self.reach.scales.any()),
        )
        self.problem = replace(problem, objective=replace(problem.objective, features=features))
        self.whole = _FilledSolution(self, sample.fills)

    def neighbours(
        self, edits: RowEdits, edited: EditedSamples, tolerance: Tolerance
    ) -> Neighbours:
        """The `edits` are those that `edited` describes, with its new rows."""
        fill_changes = [self._output_changes(each, edited.fills[each]) for each in self.masked]
        error_growth = self._error_growth(fill_changes, len(edits))

        parameters = np.tile(self.whole.solution.parameters, (len(edits), 1))
        errors = np.full(len(edits), np.inf)
        for which, start in self._starts(edited):
            growth = error_growth[which] * self._axes_ratio(start.solution)
            goals = None if tolerance.goals is None else tolerance.goals[which] / growth
            fills = {each: edited.fills[each][which] for each in self.incomplete}
            found = start.neighbours(edits[which], fills, replace(tolerance, goals=goals))
            parameters[which, :-1] = found.coef
            parameters[which, -1] = found.intercepts
            errors[which] = found.errors * growth

        coef = parameters[:, :-1]
        mask_coef = [
            np.einsum("kc,kc->k", coef[:, self.positions[variable]], changes)
            for variable, changes in zip(self.masked, fill_changes, strict=True)
        ]
        return Neighbours(np.column_stack([coef, *mask_coef]), parameters[:, -1], errors, self.axes)

    @cached_property
    def axes(self) -> Array:
        """The solver's error axes, and one more for each mask."""
        axes = block_diag(self.whole.solution.axes, np.diag(self._mask_axes))
        d = len(self.spreads)
        return np.vstack([axes[:d], axes[d + 1 :], axes[d]])  # the intercept stays last

    @cached_property
    def _coef_errors(self) -> Array:
        """The most that an error of length 1 changes each coefficient."""
        return lengths(self.whole.solution.axes[:-1])

    @cached_property
    def _mask_axes(self) -> Array:
        per_spread = self._coef_errors * self.spreads
        medians = [np.median(per_spread[self.positions[each]]) for each in self.masked]
        return _USUAL_CHANGE * np.array(medians)

    def _error_growth(self, fill_changes: list[Array], count: int) -> Array:
        """The length in `axes` of an error of length 1 with the errors that it gives the masks."""
        squared = np.ones(count)
        for variable, changes, axis in zip(self.masked, fill_changes, self._mask_axes, strict=True):
            mask_error = np.abs(changes) @ self._coef_errors[self.positions[variable]]
            squared += (mask_error / axis) ** 2
        return np.sqrt(squared)

    def _axes_ratio(self, other: WhitenedSolution) -> float:
        """The largest length in the whole sample's axes of an error of length 1 in the other's."""
        whole = self.whole.solution
        if other is whole:
            return 1.0
        # Without a column of ones the intercept is 0, and its row holds only zeros.
        count = whole.axes.shape[1]
        return float(np.linalg.norm(np.linalg.solve(whole.axes[:count], other.axes[:count]), 2))

    def _output_changes(self, variable: Variable, fills: Array) -> Array:
        """How these fills change the variable's columns at a missing value: (edits, columns)."""
        missing = np.array(np.nan)
        columns = [self.sample.columns[position] for position in self.positions[variable]]
        changes = [
            (column.raw(missing, fills) - column.raw(missing, variable.fill)) / column.scale
            for column in columns
        ]
        return np.column_stack(changes)

    def _starts(self, edited: EditedSamples) -> Iterator[tuple[Array, "_FilledSolution"]]:
        """The positions of some modelled edits, and the solution from which they start."""
        modelled = np.flatnonzero(edited.is_modelled)
        jumps = {}
        for variable in self.incomplete:
            fills = self._starting_fills(variable, edited.fills[variable][modelled])
            if (fills != variable.fill).any():
                jumps[variable] = fills
        if not jumps:
            yield modelled, self.whole
            return

        all_fills = np.column_stack(list(jumps.values()))
        distinct, groups = np.unique(all_fills, axis=0, return_inverse=True)
        for group, group_fills in enumerate(distinct):
            which = modelled[groups.ravel() == group]
            starting_fills = self.sample.fills | dict(zip(jumps, group_fills, strict=True))
            if all(starting_fills[variable] == variable.fill for variable in jumps):
                yield which, self.whole
                continue
            try:
                start = _FilledSolution(self, starting_fills)
            except NoMinimiserError:
                continue
            yield which, start

    def _starting_fills(self, variable: Variable, fills: Array) -> Array:
        """The edit's own fill where that is a large change, and the whole sample's elsewhere."""
        if variable.encoding:
            return fills
        (position,) = self.positions[variable]
        shares = np.abs(self._output_changes(variable, fills)[:, 0]) / self.spreads[position]
        _, groups, counts = np.unique(fills, return_inverse=True, return_counts=True)
        limits = np.where(counts[groups] >= _MANY_EDITS, _SMALL_CHANGE, _LARGE_CHANGE)
        return np.where(shares > limits, fills, variable.fill)


class _FilledSolution:
    """The minimiser on the whole sample, if its missing values had these `fills`."""

    def __init__(self, traced: TracedSolution, fills: dict[Variable, float]) -> None:
        sample = traced.sample
        problem = traced.problem
        if fills is not sample.fills:
            problem = replace(problem, X=sample.design_of(sample.values, fills))
        self.solution = WhitenedSolution(problem, traced.reach)
        self.numeric = [each for each in traced.incomplete if not each.encoding]
        self.fills = fills
        positions = [traced.positions[each][0] for each in self.numeric]
        self.scales = np.array([sample.columns[position].scale for position in positions])
        self.cells = None
        if self.numeric:
            masks = np.isnan([sample.values[each] for each in self.numeric]).astype(float)
            self.cells = MissingCells(self.solution.point, np.array(positions), masks)

    def neighbours(
        self, edits: RowEdits, fills: dict[Variable, Array], tolerance: Tolerance
    ) -> Neighbours:
        """The minimisers after edits with these `fills`, whose categories must be this one's."""
        changes = None
        if self.cells:
            deltas = np.array([fills[each] - self.fills[each] for each in self.numeric])
            if deltas.any():
                changes = FillChanges(self.cells, deltas / self.scales[:, None])
        return self.solution.neighbours(edits, tolerance, changes)

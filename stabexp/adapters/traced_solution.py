"""The minimisers behind traced preprocessing that is refitted for each of many edits.

Each is stated in the columns of the whole sample's preprocessing, followed by one mask of missing
values for each variable with a learned fill. A mask's coefficient is the change of the score when
the neighbour's fill takes the place of the whole sample's.

The solver for one score takes a small change of a fill along with the edit. A large one, such as
another most frequent category, is first made on the whole sample, once for all the edits that share
it. For the multiclass solver, every change is made in that way.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import solve_triangular

from stabexp._types import Array
from stabexp.adapters.mask_errors import Mask, with_mask_errors
from stabexp.adapters.traced_columns import Variable
from stabexp.adapters.traced_sample import EditedSamples, TracedSample
from stabexp.learners.solvers.column_scaler import ScalerReach
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.fill_values import FillChanges, MissingCells
from stabexp.learners.solvers.multinomial_solution import MultinomialSolution
from stabexp.learners.solvers.solution import (
    Neighbours,
    NoMinimiserError,
    Tolerance,
    TrainingProblem,
)
from stabexp.learners.solvers.whitened_solution import WhitenedSolution
from stabexp.theory.objective import Intercept, Objective

# A numeric fill gets a solution of its own if it moves by a large share of its column's spread, or
# by a small one in many edits alike. Both happen to the median or mode of a column of few values.
_LARGE_CHANGE = 0.2
_SMALL_CHANGE = 0.01
_MANY_EDITS = 32

# A multiclass solution costs as much as a few refits, so fewer edits with the same fills get none.
FEWEST_SHARING_EDITS = 4

_Solution: TypeAlias = WhitenedSolution | MultinomialSolution


def traced_solver(objective: Objective, *, is_weighted: bool) -> type[_Solution] | None:
    """The solver that takes this objective behind scalers of some of its columns, if any does."""
    if WhitenedSolution.handles(objective, is_weighted):
        return WhitenedSolution
    # Without an intercept, a multiclass fit and its neighbours may not have the same error axes.
    if (
        MultinomialSolution.handles(objective, is_weighted)
        and objective.intercept is Intercept.FREE
    ):
        return MultinomialSolution
    return None


class TracedSolution:
    """The `problem` holds the sample's design, and an objective that knows of no scaler."""

    def __init__(self, sample: TracedSample, problem: TrainingProblem) -> None:
        self.sample = sample
        self.problem = problem
        self.solution = _solve_behind_scalers(problem, sample.reach)
        self._takes_fill_changes = isinstance(self.solution, WhitenedSolution)
        self._whole = _Start.of(self.solution, sample, sample.fills)

    def neighbours(
        self, edits: RowEdits, edited: EditedSamples, tolerance: Tolerance
    ) -> Neighbours:
        """The `edits` are those that `edited` describes, with its new rows."""
        d = len(self.sample.columns)
        masks = [self._mask(variable, edited.fills[variable]) for variable in self.sample.masked]
        axes, growth = with_mask_errors(self.solution.axes, masks, d)
        if tolerance.goals is not None:
            tolerance = replace(tolerance, goals=tolerance.goals / growth)

        coef = np.repeat(self.solution.coef[None], len(edits), axis=0)
        intercepts = np.zeros(coef.shape[:-1])
        errors = np.full(len(edits), np.inf)  # an edit that no group solves is left to a refit
        for which, starting_fills in self._groups(edited):
            start = self._start(starting_fills, len(which))
            if start is None:
                continue
            ratio = _axes_ratio(self.solution, start.solution)
            fills = {variable: edited.fills[variable][which] for variable in start.fills}
            found = start.neighbours(edits[which], fills, _part(tolerance, which, ratio))
            coef[which] = found.coef
            intercepts[which] = found.intercepts
            errors[which] = ratio * found.errors

        mask_coef = [
            np.einsum("k...c,kc->k...", coef[..., mask.positions], mask.changes)[..., None]
            for mask in masks
        ]
        return Neighbours(np.concatenate([coef, *mask_coef], -1), intercepts, errors * growth, axes)

    def _mask(self, variable: Variable, fills: Array) -> Mask:
        sample = self.sample
        if variable.encoding:
            usual_fills = np.arange(len(variable.encoding.levels))
        else:
            usual_fills = np.array([variable.fill + _LARGE_CHANGE * sample.spreads[variable]])
        return Mask(
            sample.positions[variable],
            sample.output_changes(variable, fills),
            sample.output_changes(variable, usual_fills),
        )

    def _start(self, fills: dict[Variable, float], edit_count: int) -> "_Start | None":
        """The whole sample's minimiser with these fills, if it has one that is worth finding."""
        sample = self.sample
        if all(fills[variable] == variable.fill for variable in sample.incomplete):
            return self._whole
        if not self._takes_fill_changes and edit_count < FEWEST_SHARING_EDITS:
            return None
        refilled = replace(self.problem, X=sample.design_of(sample.values, fills))
        try:
            return _Start.of(_solve_behind_scalers(refilled, sample.reach), sample, fills)
        except NoMinimiserError:
            return None

    def _groups(self, edited: EditedSamples) -> Iterator[tuple[Array, dict[Variable, float]]]:
        """The positions of some modelled edits, and the fills from which they start."""
        modelled = np.flatnonzero(edited.is_modelled)
        if not modelled.size:
            return
        jumps = {}
        for variable in self.sample.incomplete:
            fills = self._starting_fills(variable, edited.fills[variable][modelled])
            if (fills != variable.fill).any():
                jumps[variable] = fills
        if not jumps:
            yield modelled, self.sample.fills
            return
        all_fills = np.column_stack(list(jumps.values()))
        distinct, groups = np.unique(all_fills, axis=0, return_inverse=True)
        for group, group_fills in enumerate(distinct):
            starting_fills = self.sample.fills | dict(zip(jumps, group_fills, strict=True))
            yield modelled[groups.ravel() == group], starting_fills

    def _starting_fills(self, variable: Variable, fills: Array) -> Array:
        """The edit's own fill where that is a large change, and the whole sample's elsewhere."""
        if variable.encoding or not self._takes_fill_changes:
            return fills
        shares = np.abs(fills - variable.fill) / self.sample.spreads[variable]
        _, groups, counts = np.unique(fills, return_inverse=True, return_counts=True)
        limits = np.where(counts[groups] >= _MANY_EDITS, _SMALL_CHANGE, _LARGE_CHANGE)
        return np.where(shares > limits, fills, variable.fill)


class _Start(NamedTuple):
    """A minimiser on the whole sample, and the numbers that its design holds for missing ones."""

    solution: _Solution
    fills: dict[Variable, float]
    scales: Array  # by which those variables are divided
    cells: MissingCells | None

    @classmethod
    def of(
        cls, solution: _Solution, sample: TracedSample, fills: dict[Variable, float]
    ) -> "_Start":
        numeric = [variable for variable in sample.incomplete if not variable.encoding]
        positions = [sample.positions[variable][0] for variable in numeric]
        scales = np.array([sample.columns[position].scale for position in positions])
        cells = None
        if numeric and isinstance(solution, WhitenedSolution):
            masks = np.isnan([sample.values[variable] for variable in numeric]).astype(float)
            cells = MissingCells(solution.point, np.array(positions), masks)
        return cls(solution, {variable: fills[variable] for variable in numeric}, scales, cells)

    def neighbours(
        self, edits: RowEdits, fills: dict[Variable, Array], tolerance: Tolerance
    ) -> Neighbours:
        """The minimisers after edits with these `fills`."""
        deltas = np.array([fills[variable] - fill for variable, fill in self.fills.items()])
        if not deltas.any():
            return self.solution.neighbours(edits, tolerance)
        assert self.cells
        assert isinstance(self.solution, WhitenedSolution)
        changes = FillChanges(self.cells, deltas / self.scales[:, None])
        return self.solution.neighbours(edits, tolerance, changes)


def _solve_behind_scalers(problem: TrainingProblem, reach: ScalerReach) -> _Solution:
    """Minimise with scalers that each neighbour refits, or raise `NoMinimiserError`."""
    objective = problem.objective
    solver = traced_solver(objective, is_weighted=problem.weights is not None)
    assert solver
    features = replace(
        objective.features, centres=bool(reach.centres.any()), scales=bool(reach.scales.any())
    )
    return solver(replace(problem, objective=replace(objective, features=features)), reach)


def _axes_ratio(whole: _Solution, other: _Solution) -> float:
    """The largest length in the axes of `whole` of an error of length 1 in those of `other`."""
    if other is whole:
        return 1.0
    # The axes may be fewer than the parameters, but both sets span the same directions.
    basis, triangle = np.linalg.qr(whole.axes)
    return float(np.linalg.norm(solve_triangular(triangle, basis.T @ other.axes), 2))


def _part(tolerance: Tolerance, which: Array, ratio: float) -> Tolerance:
    """The tolerance for some of the edits, whose errors will be multiplied by `ratio`."""
    if tolerance.goals is None:
        return tolerance
    return replace(tolerance, goals=tolerance.goals[which] / ratio)

"""The solver for the Lasso and the elastic net: the squared loss with an ℓ1 penalty.

It handles weights, a free intercept and a scaler, on dense or sparse rows. It factorises a Hessian
only on the active columns, so the number of features has no limit.
"""

import math
import warnings
from functools import cached_property
from typing import Self

import numpy as np

from stabexp._types import Array
from stabexp.errors import FitCaution
from stabexp.learners.arrays import EPS, blocks, lengths
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.elastic_net_active_set import minimise
from stabexp.learners.solvers.elastic_net_certificate import certify
from stabexp.learners.solvers.elastic_net_design import MAX_SUPPORT, Design
from stabexp.learners.solvers.elastic_net_neighbours import MAX_GRAM_COLUMNS, NeighbourSolver
from stabexp.learners.solvers.elastic_net_steps import MOST_BORDERS
from stabexp.learners.solvers.elastic_net_ties import prefer_earlier_columns
from stabexp.learners.solvers.solution import (
    Neighbours,
    NoMinimiserError,
    Shape,
    Tolerance,
    TrainingProblem,
)
from stabexp.theory.objective import Intercept, Objective

# Up to this many features an error has axes, which keep it tight however the columns are scaled.
_MOST_FEATURES_WITH_AXES = 200

# A block of edits holds this many values in each array. Small blocks stay in the cache, and large
# ones share the work on the columns that enter.
_SMALL_BLOCK = 2**15
_LARGE_BLOCK = 2**20
_LARGEST_EDIT = 2**23

_UNCERTIFIED = (
    "No single minimiser could be certified, since the columns that the fit may use are collinear "
    "or nearly so. Drop redundant columns, raise alpha, or lower the l1_ratio of an ElasticNet."
)


class ElasticNetSolution:
    """A `Solution` that is exact up to rounding, as are its neighbours."""

    has_dual_form = True
    takes_sparse = True

    def __init__(self, problem: TrainingProblem) -> None:
        self.problem = problem
        with np.errstate(all="ignore"):
            self.design = Design(problem)
            try:
                h = minimise(self.design)
                self.h, self.aliases = prefer_earlier_columns(self.design, h)
            except np.linalg.LinAlgError:
                raise NoMinimiserError(_UNCERTIFIED) from None
            certificate = certify(self.design, self.h, self.aliases)
        if not math.isfinite(certificate.error):
            raise NoMinimiserError(_UNCERTIFIED)
        if self.aliases is not None:
            _warn_of_ties()

        self._uncertain_columns = certificate.columns
        no_edit = RowEdits.removing(np.empty((1, 0), dtype=int), problem.X.shape[1])
        coef, intercepts, rounding = self._in_units_of_X(self.h[:, None], no_edit)
        self.coef = coef[0]
        self.intercept = float(intercepts[0])
        self.error = certificate.error + float(rounding[0])
        self._euclidean_error = self.error * self._longest_axis(certificate.columns)
        self.error_axes = self._axes(certificate.columns)
        if self.error_axes is None:
            self.error = self._euclidean_error

    @classmethod
    def handles(cls, objective: Objective, is_weighted: bool) -> bool:
        penalty = objective.penalty
        is_elastic_net = objective.loss.is_quadratic and penalty.l1 > 0 and penalty.p == 2
        is_linear = objective.features.kernel is None
        return is_elastic_net and is_linear and objective.intercept is not Intercept.PENALISED

    @classmethod
    def solve(cls, problem: TrainingProblem) -> Self:
        return cls(problem)

    @classmethod
    def values_held(cls, objective: Objective, shape: Shape) -> float:
        width = shape.d + 1
        stored = shape.n * shape.d if objective.features.centres else shape.stored
        # Without a ridge the active columns are independent, so there are at most n of them.
        active = min(width, MAX_SUPPORT, math.inf if objective.lam else 2 * shape.n)
        gram = width**2 if width <= MAX_GRAM_COLUMNS else 0
        block = min(max(_LARGE_BLOCK, width), shape.n * width)
        return 5 * (stored + shape.n) + gram + 6 * active**2 + 20 * block

    @property
    def euclidean_error(self) -> float:
        return self._euclidean_error

    def neighbours(self, edits: RowEdits, tolerance: Tolerance) -> Neighbours:
        count = len(edits)
        coef = np.tile(self.coef, (count, 1))
        intercepts = np.full(count, self.intercept)
        errors = np.full(count, np.inf)
        is_uncertain = np.zeros(self.design.width, dtype=bool)
        is_uncertain[self._uncertain_columns] = True

        # An error without axes can be loose in the measured norm, so it gets all the digits.
        has_axes = len(self.coef) <= _MOST_FEATURES_WITH_AXES and not tolerance.is_euclidean
        relative = tolerance.relative if has_axes and tolerance.goals is None else 0.0

        solver = self._neighbour_solver if self._suits_batches(edits) else None
        if solver is not None:
            for positions in self._blocks(edits):
                block = slice(positions[0], positions[-1] + 1)
                with np.errstate(all="ignore"):
                    h, block_errors = solver.solve(edits[block], relative)
                    coef[block], intercepts[block], rounding = self._in_units_of_X(h, edits[block])
                errors[block] = np.where(np.isfinite(rounding), block_errors + rounding, np.inf)
                is_uncertain |= h.any(axis=1)

        columns = np.flatnonzero(is_uncertain)
        axes = self._axes(columns) if has_axes else None
        if axes is None:
            np.multiply(errors, self._longest_axis(columns), out=errors, where=errors < np.inf)
        return Neighbours(coef, intercepts, errors, axes)

    @cached_property
    def _neighbour_solver(self) -> NeighbourSolver | None:
        if np.count_nonzero(self.h) > MAX_SUPPORT + 1:
            return None
        try:
            return NeighbourSolver(self.design, self.h, self.aliases)
        except np.linalg.LinAlgError:  # only the ridge proved this Hessian positive definite
            return None

    def _suits_batches(self, edits: RowEdits) -> bool:
        design = self.design
        objective = self.problem.objective
        if objective.features.centres and objective.intercept is Intercept.NONE:
            # With weights, the new centres would change every row of the design.
            has_weights = self.problem.weights is not None or edits.weights is not None
            if has_weights:
                return False
        groups = 1 if edits.is_removal else 2
        has_few_borders = groups * min(edits.width, design.width) <= MOST_BORDERS // 2
        return has_few_borders and 0 < groups * edits.width * design.width <= _LARGEST_EDIT

    def _blocks(self, edits: RowEdits) -> list[Array]:
        design = self.design
        values_per_edit = design.width * (edits.width + edits.X.shape[1])
        if not design.has_gram:
            values_per_edit = max(values_per_edit, design.n)
        values = min(max(_SMALL_BLOCK, 256 * values_per_edit), _LARGE_BLOCK)
        return list(blocks(np.arange(len(edits)), values_per_edit, values))

    def _target_means(self, edits: RowEdits) -> tuple[Array, Array]:
        """The mean of the design's targets after each edit, and the size of the terms it sums."""
        design = self.design
        going = design.y[edits.rows]
        coming = edits.y - design.target_centre
        new_n = design.n - edits.width + coming.shape[1]
        sums = design.y.sum() - going.sum(axis=1) + coming.sum(axis=1)
        sizes = 2 * np.abs(design.y).sum() + np.abs(coming).sum(axis=1)
        return sums / new_n, sizes / new_n

    def _in_units_of_X(self, h: Array, edits: RowEdits) -> tuple[Array, Array, Array]:
        """The coefficients (edits, d), the intercepts, and the error that their rounding adds."""
        design = self.design
        d = self.problem.X.shape[1]
        slopes = h[design.penalised] / design.units[design.penalised, None]
        coef = slopes.T
        if len(design.used) < d:
            coef = np.zeros((len(edits), d))
            coef[:, design.used] = slopes.T

        levels = np.zeros(len(edits))
        if design.has_ones:
            levels = h[-1] / design.units[-1]
        magnitudes = np.abs(design.centre) @ np.abs(slopes) + np.abs(levels)
        intercepts = levels - design.centre @ slopes
        rounding = (np.count_nonzero(h.any(axis=1)) + 4) * EPS * magnitudes
        if design.lacks_target_mean:
            means, sizes = self._target_means(edits)
            intercepts = np.where(slopes.any(axis=0), intercepts - means, 0)
            rounding += design.precision * sizes
        else:
            intercepts += design.target_centre
            rounding += EPS * np.abs(intercepts)
        return coef, intercepts, rounding / self._intercept_axis

    @property
    def _intercept_axis(self) -> float:
        """The change in the intercept that counts as an error of 1."""
        if self.design.has_ones:
            return float(1 / self.design.units[-1])
        return 1 / math.sqrt(self.design.total_weight)

    def _axes(self, columns: Array) -> Array | None:
        """From errors in these columns of the design to errors in the units of X."""
        design = self.design
        d = self.problem.X.shape[1]
        if d > _MOST_FEATURES_WITH_AXES:
            return None
        columns = columns[columns < design.penalised.stop]
        axes = np.zeros((d + 1, len(columns) + 1))
        axes[design.used[columns], np.arange(len(columns))] = 1 / design.units[columns]
        axes[d, :-1] = -design.centre[columns] / design.units[columns]
        if self.problem.objective.has_offset:
            axes[d, -1] = self._intercept_axis
        return axes

    def _longest_axis(self, columns: Array) -> float:
        """A bound on the norm of `_axes`, which is a diagonal with one further row."""
        design = self.design
        columns = columns[columns < design.penalised.stop]
        diagonal = 1 / design.units[columns]
        last_row = design.centre[columns] * diagonal
        if self.problem.objective.has_offset:
            last_row = np.append(last_row, self._intercept_axis)
        return math.hypot(diagonal.max(initial=0), float(lengths(last_row)))


def _warn_of_ties() -> None:
    warnings.warn(
        "Some columns can stand in for others, as duplicates or a full set of one-hot columns can, "
        "so the Lasso has many minimisers. The coefficients are one choice among equally good "
        "ones, in which the earlier columns take the effect, and distances and their errors refer "
        "to that choice. All give the same predictions on the training rows. Drop the redundant "
        "columns, or use ElasticNet, to have a single minimiser",
        FitCaution,
        stacklevel=2,
    )

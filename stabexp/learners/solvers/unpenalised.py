"""An unpenalised model on a sample that leaves it with no single minimiser.

A sample may lack rank, and for logistic regression it may have separated rows. Either way the
other columns and rows still have an ordinary minimiser, which the whitened solver finds.
"""

import warnings
from dataclasses import replace

import numpy as np

from stabexp._types import Array
from stabexp.errors import FitCaution, LostRankCaution
from stabexp.learners.columns import Columns, scores_along
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.separation import Separation, separations
from stabexp.learners.solvers.solution import (
    Neighbours,
    NoMinimiserError,
    Tolerance,
    TrainingProblem,
)
from stabexp.learners.solvers.whitened_solution import WhitenedSolution
from stabexp.theory.losses import Logistic

# An infinite coefficient is shown as one that gives its rows at least this margin. Their
# probabilities are then within 1e-13 of the limit.
_LEAST_MARGIN = 30.0
_FIRST_MULTIPLE = 50.0  # of the separating direction; it is doubled until that margin is reached

_NOT_SEPARATED = -1
_UNKNOWN = -2


def warn_of_lost_rank() -> None:
    warnings.warn(
        "Some samples do not determine every coefficient, as when they lack a rare category or "
        "have more columns than rows. Such a fit counts with the learner’s own choice among its "
        "solutions, which is arbitrary for any prediction that depends on those coefficients",
        LostRankCaution,
        stacklevel=2,
    )


def warn_of_separation() -> None:
    warnings.warn(
        "The classes are separable in some rows, as when a category has only one outcome. Those "
        "rows are predicted with certainty. The coefficients that do so are infinite, and are "
        "shown as large numbers whose size means nothing",
        FitCaution,
        stacklevel=2,
    )


def solve_unpenalised(problem: TrainingProblem, *, allows_separation: bool) -> "ReducedSolution":
    """Solve without the aliased columns and, if that is allowed, without the separated rows."""
    n, d = problem.X.shape
    counts = np.ones(n, dtype=bool) if problem.weights is None else problem.weights > 0
    if not counts.any():
        raise NoMinimiserError("Every weight of the sample is 0. Give more rows a weight.")
    try:
        return ReducedSolution(
            problem, counts, Separation(np.zeros(n, dtype=bool), np.zeros(d + 1))
        )
    except NoMinimiserError as error:
        failure = error
    if allows_separation and isinstance(problem.objective.loss, Logistic):
        has_intercept = problem.objective.has_offset
        for among_counted, direction in separations(
            problem.X[counts], problem.y[counts], has_intercept
        ):
            is_separated = np.zeros(n, dtype=bool)
            is_separated[counts] = among_counted
            try:
                return ReducedSolution(problem, counts, Separation(is_separated, direction))
            except NoMinimiserError:
                continue
    raise failure


class ReducedSolution:
    """A `Solution` with 0 for each aliased column, as in R, and certainty for separated rows.

    `finite` is the minimiser on the other rows, and `columns` are those that these tell apart. If
    every row is separated, both are None.
    """

    def __init__(self, problem: TrainingProblem, counts: Array, separation: Separation) -> None:
        self.problem = problem
        self.is_separated = separation.is_separated
        self.finite: WhitenedSolution | None = None
        self.columns: Columns | None = None
        self.error = 0.0
        self.error_axes: Array | None = None
        parameters = np.zeros(problem.X.shape[1] + 1)

        is_ordinary = counts & ~self.is_separated
        if is_ordinary.any():
            ordinary_rows = problem.X if is_ordinary.all() else problem.X[is_ordinary]
            self.columns = Columns(ordinary_rows, problem.objective.has_offset)
            self._stand_in = problem.X[np.argmax(is_ordinary)]
            self.finite = WhitenedSolution(self._finite_problem(self.columns))
            self.error = self.finite.error
            self.error_axes = self.finite.error_axes
            parameters = self.finite.parameters
        self._infinite_part = self._scaled_direction(parameters, separation.direction)
        self.parameters = parameters + self._infinite_part
        self.coef = self.parameters[:-1]
        self.intercept = float(self.parameters[-1])

    @property
    def euclidean_error(self) -> float:
        return 0.0 if self.finite is None else self.finite.euclidean_error

    @property
    def undetermined(self) -> Array:
        """The directions (d + 1, m) in which the sample leaves the parameters free or infinite."""
        unused = self.problem.objective.features.unused_columns
        if self.columns is None:
            return np.delete(np.eye(len(self.parameters)), unused, axis=1)
        return self.columns.lost_since(unused)

    def neighbours(self, edits: RowEdits, tolerance: Tolerance) -> Neighbours:
        count = len(edits)
        if self.finite is None:
            coef = np.tile(self.coef, (count, 1))
            return Neighbours(coef, np.full(count, self.intercept), np.full(count, np.inf))
        if not self.undetermined.size:
            return self.finite.neighbours(edits, tolerance)

        # An edit is covered if each separated row that leaves has a twin that stays, and each new
        # row is either ordinary or such a twin.
        leaving_kinds, new_kinds, sample_counts = self._kinds(edits)
        is_covered = (new_kinds != _UNKNOWN).all(axis=1)
        for j in np.flatnonzero((leaving_kinds >= 0).any(axis=1)):
            kinds, leaving = np.unique(leaving_kinds[j][leaving_kinds[j] >= 0], return_counts=True)
            is_covered[j] &= (leaving < sample_counts[kinds]).all()

        is_ordinary = new_kinds == _NOT_SEPARATED
        weights = np.ones(edits.y.shape) if edits.weights is None else edits.weights
        finite_edits = replace(
            edits,
            X=np.where(is_ordinary[..., None], edits.X, self._stand_in),
            weights=np.where(is_ordinary, weights, 0.0),
        )
        coef, intercepts, errors, axes, *_ = self.finite.neighbours(finite_edits, tolerance)
        return Neighbours(
            coef + self._infinite_part[:-1],
            intercepts + self._infinite_part[-1],
            np.where(is_covered, errors, np.inf),
            axes,
        )

    def _finite_problem(self, columns: Columns) -> TrainingProblem:
        """The problem in which a separated row keeps its place, but has no weight."""
        problem = replace(
            self.problem, objective=self.problem.objective.without_columns(columns.unused)
        )
        if not self.is_separated.any():
            return problem
        weights = np.ones(len(problem.y)) if problem.weights is None else problem.weights
        return replace(
            problem,
            X=np.where(self.is_separated[:, None], self._stand_in, problem.X),
            weights=np.where(self.is_separated, 0.0, weights),
        )

    def _scaled_direction(self, finite_parameters: Array, direction: Array) -> Array:
        if not self.is_separated.any():
            return direction
        X = self.problem.X[self.is_separated]
        y = self.problem.y[self.is_separated]
        margins = y * (X @ finite_parameters[:-1] + finite_parameters[-1])
        needed = ((_LEAST_MARGIN - margins) / (y * (X @ direction[:-1] + direction[-1]))).max()
        doublings = np.ceil(np.log2(max(needed / _FIRST_MULTIPLE, 1)))
        return np.asarray(_FIRST_MULTIPLE * 2**doublings * direction)

    def _kinds(self, edits: RowEdits) -> tuple[Array, Array, Array]:
        """Number the separated rows so that twins, which the same directions separate, are equal.

        Returns the kinds of the rows that leave and of the new rows, both (edits, k), and how many
        rows of each kind the sample has.
        """
        problem = self.problem
        X = np.vstack([problem.X[self.is_separated], edits.X.reshape(-1, problem.X.shape[1])])
        y = np.append(problem.y[self.is_separated], edits.y)
        along = scores_along(X, self.undetermined)
        is_ordinary = ~along.any(axis=1)
        margins = along[~is_ordinary] * np.sign(y[~is_ordinary, None])
        _, numbers = np.unique(margins + 0.0, axis=0, return_inverse=True)
        kinds = np.full(len(y), _NOT_SEPARATED)
        kinds[~is_ordinary] = numbers.ravel()

        separated_count = np.count_nonzero(self.is_separated)
        sample_kinds = np.full(len(problem.y), _NOT_SEPARATED)
        sample_kinds[self.is_separated] = kinds[:separated_count]
        sample_counts = np.bincount(sample_kinds[sample_kinds >= 0], minlength=len(y) + 1)
        new_kinds = kinds[separated_count:]
        new_kinds[(new_kinds >= 0) & (sample_counts[new_kinds] == 0)] = _UNKNOWN
        return sample_kinds[edits.rows], new_kinds.reshape(edits.y.shape), sample_counts

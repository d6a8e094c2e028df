"""What every solver takes and gives.

Each answer comes with a certificate: a proved bound on its distance from the exact minimiser,
with an allowance for rounding.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from stabexp._types import Array, Features
from stabexp.errors import InputError
from stabexp.learners.solvers.edits import RowEdits
from stabexp.theory.objective import Objective

FEW_FEATURES = 300  # a Hessian of this size is cheap, however few or sparse the rows

_MOST_DENSIFIED_CELLS = 2e8  # a sparse X with more cells is never made dense
_MOST_DENSIFIED_PRODUCTS = 1e10  # n·d², the cost of one dense Hessian
_SPARSE_SHARE = 0.1  # with more of its cells stored, X is multiplied as fast when it is dense


class NoMinimiserError(InputError):
    """The objective has no minimiser on this sample, or several, or none could be certified."""

    @property
    def cause(self) -> str:
        """The message's first sentence, without the remedy that follows it."""
        return str(self).partition(". ")[0]


def is_small_error(error: float, norm: float) -> bool:
    """Whether a certified error is small beside a solution of this norm, which may be 0."""
    return error <= 1e-3 * norm + 1e-6


class Shape(NamedTuple):
    """The size of a problem, from which a solver says whether it can hold it."""

    n: int
    d: int
    stored: int  # the entries of X that are stored; n·d if it is dense
    scores: int = 1  # of one row

    @classmethod
    def of(cls, X: Features, scores: int = 1) -> "Shape":
        n, d = X.shape
        stored = X.size  # of a sparse matrix, the entries that it stores
        return cls(n, d, stored, scores)

    @property
    def can_be_dense(self) -> bool:
        cells = self.n * self.d
        return self.stored == cells or cells <= _MOST_DENSIFIED_CELLS

    @property
    def is_better_sparse(self) -> bool:
        """Whether X is sparse, and would cost much more to solve if it were made dense."""
        n, d = self.n, self.d
        if d <= FEW_FEATURES or self.stored > _SPARSE_SHARE * n * d:
            return False
        return d > n or n * d**2 > _MOST_DENSIFIED_PRODUCTS


@dataclass(frozen=True)
class TrainingProblem:
    """An objective on one sample.

    X (n, d) is dense, or a CSR matrix for a solver that takes one. A margin loss takes y as −1 and
    +1, and a loss of several scores takes the numbers of the classes, all of which must occur.
    """

    objective: Objective
    X: Array
    y: Array
    weights: Array | None = None  # with the objective's class weights multiplied in
    column_names: Sequence[str] = ()  # for messages
    # A guess at the coefficients and then the intercept, (d + 1,) or (classes, d + 1). It may save
    # a solver some steps, and does not change its answer.
    start: Array | None = None

    @property
    def shape(self) -> Shape:
        has_several_scores = self.objective.loss.has_several_scores
        return Shape.of(self.X, int(self.y.max()) + 1 if has_several_scores else 1)

    def as_dense(self) -> "TrainingProblem":
        if isinstance(self.X, np.ndarray):
            return self
        return replace(self, X=np.ascontiguousarray(self.X.toarray()))


@dataclass(frozen=True)
class Tolerance:
    """How accurately neighbours are wanted. A solver that is exact up to rounding ignores it."""

    relative: float  # the error, as a share of the distance from the sample's own solution
    is_euclidean: bool = False  # if not, the solver measures both in the norm that suits it
    goals: Array | None = None  # an absolute error for each edit, in place of `relative`
    total_edits: int = 0  # in all the batches of the run, if that is known; they share any setup


class Neighbours(NamedTuple):
    """The minimisers after a batch of edits. An infinite error asks for a plain refit."""

    coef: Array  # (edits, d), or (edits, classes, d) for several scores
    intercepts: Array | None  # (edits,) or (edits, classes)
    errors: Array  # (edits,)
    error_axes: Array | None = None  # as in `Solution`
    # Bounds on the root mean square error of the predictions at the sample's rows. They can be far
    # tighter than those from a Euclidean error, which ignores the direction.
    prediction_errors: Array | None = None


class Solution(Protocol):
    """The minimiser on one sample.

    The coefficients, followed by the intercept, differ from the exact ones by `error_axes` times
    a vector whose length is at most `error`. Without axes, `error` is the Euclidean distance.
    With several scores, `coef` has a row for each class, and the axes take the classes in turn.
    """

    coef: Array
    error: float
    error_axes: Array | None

    @property
    def intercept(self) -> float | Array: ...

    @property
    def euclidean_error(self) -> float: ...

    def neighbours(self, edits: RowEdits, tolerance: Tolerance) -> Neighbours: ...


class Solver(Protocol):
    """A class of solutions, which declares the objectives that it handles."""

    @property
    def has_dual_form(self) -> bool:
        """Whether it needs no d × d matrix when there are more features than rows."""

    @property
    def takes_sparse(self) -> bool:
        """Whether a sparse X may stay so."""

    def handles(self, objective: Objective, is_weighted: bool) -> bool: ...

    def values_held(self, objective: Objective, shape: Shape) -> float:
        """The peak count of numbers for a fit and its neighbours; infinite if it declines."""

    def solve(self, problem: TrainingProblem) -> Solution:
        """Raise `NoMinimiserError` to leave the problem to the next solver."""


class PlainSolution(ABC):
    """A base for solvers of the paper's objective alone, with no weights, intercept or scaler.

    The penalty makes that objective strongly convex, so the errors are Euclidean. A subclass only
    has to handle replacements.
    """

    has_dual_form: ClassVar[bool] = True
    takes_sparse: ClassVar[bool] = False

    coef: Array
    error: float
    intercept = 0.0
    error_axes: Array | None = None

    def __init__(self, problem: TrainingProblem) -> None:
        self.problem = problem
        self.X = problem.X
        self.y = problem.y
        self.loss = problem.objective.loss
        self.penalty = problem.objective.at_size(len(problem.y)).penalty

    @classmethod
    def handles(cls, objective: Objective, is_weighted: bool) -> bool:
        return objective.is_plain and not is_weighted

    @classmethod
    def values_held(cls, objective: Objective, shape: Shape) -> float:
        if not shape.can_be_dense:
            return math.inf
        return 3.0 * shape.n * shape.d + 3.0 * min(shape.n, shape.d) ** 2

    @classmethod
    def solve(cls, problem: TrainingProblem) -> Self:
        return cls(problem)

    @property
    def euclidean_error(self) -> float:
        return self.error

    def neighbours(self, edits: RowEdits, tolerance: Tolerance) -> Neighbours:
        start = self
        if edits.is_removal:
            # A row of zeros has no effect on the fit, so it stands in for a removed row.
            zeros = np.zeros((*edits.rows.shape, len(self.coef)))
            edits = RowEdits(edits.rows, zeros, self.y[edits.rows])
            start = self._with_penalty_for_removal(edits.width)
        coef, errors = start.replaced(edits, tolerance)
        return Neighbours(coef, None, errors)

    @abstractmethod
    def replaced(self, edits: RowEdits, tolerance: Tolerance) -> tuple[Array, Array]:
        """The coefficients (edits, d) and the errors (edits,) after each replacement."""

    def _with_penalty_for_removal(self, k: int) -> Self:
        """A mean over n − k rows is a mean over n rows, k of them zeros, with a smaller lam."""
        objective = self.problem.objective
        if objective.sums_losses:
            return self
        n = len(self.y)
        penalty = replace(self.penalty, lam=self.penalty.lam * (n - k) / n)
        return type(self)(replace(self.problem, objective=replace(objective, penalty=penalty)))

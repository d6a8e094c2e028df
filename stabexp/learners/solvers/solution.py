"""What every solver takes and gives.

Each answer comes with a certificate: a proved bound on its distance from the exact minimiser,
with an allowance for rounding.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from stabexp._types import Array
from stabexp.errors import InputError
from stabexp.learners.solvers.edits import RowEdits
from stabexp.theory.objective import Objective


class NoMinimiserError(InputError):
    """The objective has no minimiser on this sample, or several, or none could be certified."""

    @property
    def cause(self) -> str:
        """The message's first sentence, without the remedy that follows it."""
        return str(self).partition(". ")[0]


@dataclass(frozen=True)
class TrainingProblem:
    """An objective on one sample. X (n, d) is dense, and a margin loss takes y as −1 and +1."""

    objective: Objective
    X: Array
    y: Array
    weights: Array | None = None  # with the objective's class weights multiplied in
    column_names: Sequence[str] = ()  # for messages


@dataclass(frozen=True)
class Tolerance:
    """How accurately neighbours are wanted. A solver that is exact up to rounding ignores it."""

    relative: float  # the error, as a share of the distance from the sample's own solution
    is_euclidean: bool = False  # if not, the solver measures both in the norm that suits it
    goals: Array | None = None  # an absolute error for each edit, in place of `relative`


class Neighbours(NamedTuple):
    """The minimisers after a batch of edits. An infinite error asks for a plain refit."""

    coef: Array  # (edits, d)
    intercepts: Array | None  # (edits,)
    errors: Array  # (edits,)
    error_axes: Array | None = None  # as in `Solution`


class Solution(Protocol):
    """The minimiser on one sample.

    The coefficients, followed by the intercept, differ from the exact ones by `error_axes` times
    a vector whose length is at most `error`. Without axes, `error` is the Euclidean distance.
    """

    coef: Array
    intercept: float
    error: float
    error_axes: Array | None

    @property
    def euclidean_error(self) -> float: ...

    def neighbours(self, edits: RowEdits, tolerance: Tolerance) -> Neighbours: ...


class Solver(Protocol):
    """A class of solutions, which declares the objectives that it handles."""

    @property
    def has_dual_form(self) -> bool:
        """Whether it needs no d × d matrix when there are more features than rows."""

    def handles(self, objective: Objective, is_weighted: bool) -> bool: ...

    def solve(self, problem: TrainingProblem) -> Solution:
        """Raise `NoMinimiserError` to leave the problem to the next solver."""


class PlainSolution(ABC):
    """A base for solvers of the paper's objective alone, with no weights, intercept or scaler.

    The penalty makes that objective strongly convex, so the errors are Euclidean. A subclass only
    has to handle replacements.
    """

    has_dual_form: ClassVar[bool] = True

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

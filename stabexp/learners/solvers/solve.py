"""The one way to minimise an objective, for our learners and for scikit-learn's alike."""

import math

import numpy as np

from stabexp.learners.solvers.elastic_net import ElasticNetSolution
from stabexp.learners.solvers.interior_solution import InteriorPointSolution
from stabexp.learners.solvers.multinomial_solution import MultinomialSolution
from stabexp.learners.solvers.newton_solution import DampedNewtonSolution
from stabexp.learners.solvers.ridge import CholeskyRidge, SvdRidge
from stabexp.learners.solvers.solution import (
    FEW_FEATURES,
    NoMinimiserError,
    Shape,
    Solution,
    Solver,
    TrainingProblem,
    is_small_error,
)
from stabexp.learners.solvers.whitened_solution import WhitenedSolution
from stabexp.learners.solvers.wide_solution import WideSolution
from stabexp.theory.objective import Objective

# In order of preference. A solver that cannot certify its answer leaves the problem to the next.
SOLVERS: tuple[Solver, ...] = (
    ElasticNetSolution,
    CholeskyRidge,
    SvdRidge,
    WhitenedSolution,
    MultinomialSolution,
    DampedNewtonSolution,
    InteriorPointSolution,
    WideSolution,
)

_MOST_CELLS_FOR_SECOND_SOLVER = 2e7


def solvers_for(
    objective: Objective, *, is_weighted: bool, shape: Shape | None = None
) -> list[Solver]:
    """The solvers of this objective. Given a shape, only those that can hold it, the best first."""
    solvers = [solver for solver in SOLVERS if solver.handles(objective, is_weighted)]
    if shape is None:
        return solvers
    solvers = [solver for solver in solvers if solver.values_held(objective, shape) < math.inf]
    if shape.d > shape.n:
        solvers.sort(key=lambda solver: not solver.has_dual_form)
    if shape.is_better_sparse:
        solvers.sort(key=lambda solver: not solver.takes_sparse)
    if shape.d <= FEW_FEATURES:  # a solver that holds the Hessian is indifferent to the units
        solvers.sort(key=lambda solver: solver is WideSolution)
    return solvers


def solve(problem: TrainingProblem) -> Solution:
    """Minimise the objective on the sample, or raise `NoMinimiserError`."""
    is_weighted = problem.weights is not None
    solvers = solvers_for(problem.objective, is_weighted=is_weighted, shape=problem.shape)
    failure = NoMinimiserError("No solver handles this objective. Measure the learner as it runs.")
    rough: Solution | None = None
    for solver in solvers:
        try:
            solution = solver.solve(problem if solver.takes_sparse else problem.as_dense())
        except NoMinimiserError as error:
            failure = error
            continue
        # A solver that holds the Hessian is indifferent to the units, and may do much better.
        is_small = problem.shape.n * problem.shape.d <= _MOST_CELLS_FOR_SECOND_SOLVER
        if not (isinstance(solution, WideSolution) and is_small and solution.is_rough):
            return solution
        rough = solution
    if rough is None:
        raise failure
    return rough


def has_converged(solution: Solution) -> bool:
    """Whether the certified error is small beside the solution, as a last solver's may not be."""
    return is_small_error(solution.euclidean_error, float(np.linalg.norm(solution.coef)))

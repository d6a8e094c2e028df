"""Sandwich standard errors (HC0), which assume no model for the noise, or their clustered form."""

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters.exactness import CONVERGED_WITHIN, solvable_objective
from stabexp.adapters.learner import Learner
from stabexp.adapters.recognition import training_problem
from stabexp.data.groups import Groups
from stabexp.errors import Unsupported
from stabexp.learners.solvers.solution import NoMinimiserError
from stabexp.learners.solvers.whitened_solution import WhitenedSolution
from stabexp.theory.objective import Objective


def sandwich_root(
    learner: Learner, X: Features, y: Array, parameters: Array, groups: Groups | None
) -> Array | Unsupported:
    """R such that RᵀR is the covariance of the fitted `parameters`, the intercept last.

    R has one row for each row of the sample, or for each group: its influence on the parameters.
    """
    stated = learner.objective
    if isinstance(stated, Objective) and not WhitenedSolution.handles(stated, is_weighted=True):
        return Unsupported("they need a linear model with a smooth Hessian, and no penalty but ℓ2")
    objective = solvable_objective(learner, [(X, y)])
    if isinstance(objective, Unsupported):
        return objective
    try:
        solution = WhitenedSolution(
            training_problem(objective, learner.target, X, y, learner.weights)
        )
    except NoMinimiserError as error:
        return Unsupported(error.cause.replace("There", "there", 1))
    if not solution.relative_distance(parameters) <= CONVERGED_WITHIN:
        return Unsupported("the fit is not at its minimiser")
    if np.count_nonzero(solution.weights) <= len(solution.point.h):
        return Unsupported("there are too few rows")
    if solution.point.design.inverse_penalty is not None:
        return Unsupported(
            "without a free intercept, the scaler’s estimated centre adds to their error"
        )
    influences = solution.row_influences()
    if groups is None:
        return influences
    group_sums = np.zeros((len(groups.names), influences.shape[1]))
    np.add.at(group_sums, groups.codes, influences)
    return group_sums

"""Standard errors that assume no model for the noise: HC0, or its sums within groups."""

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters.learner import Learner
from stabexp.adapters.minimised import NEAR, Minimised, objective_of
from stabexp.data.groups import Groups
from stabexp.errors import Unsupported
from stabexp.learners.glm import NoMinimiserError


def sandwich_root(
    learner: Learner, X: Features, y: Array, coef: Array, groups: Groups | None
) -> Array | Unsupported:
    """R such that RᵀR is the covariance of `coef`, or why there is none."""
    if not isinstance(learner, Minimised):
        if isinstance(glm := learner.own_objective or objective_of(learner, [(X, y)]), str):
            return Unsupported(glm)
        learner = Minimised(learner, glm)
    try:
        minimum = learner.minimum(X, y)
    except NoMinimiserError as error:
        return Unsupported(str(error).partition(". ")[0].replace("There", "there", 1))
    if not minimum.offset(coef) <= NEAR:
        return Unsupported("the fit is not at its minimiser")
    if np.count_nonzero(minimum.weights) <= len(minimum.basin.h):
        return Unsupported("there are too few rows")
    if minimum.basin.problem.give is not None:
        return Unsupported(
            "without a free intercept, the scaler’s estimated centre adds to their error"
        )
    root = minimum.influences()
    if groups is None:
        return root
    sums = np.zeros((len(groups.names), root.shape[1]))
    np.add.at(sums, groups.codes, root)
    return sums

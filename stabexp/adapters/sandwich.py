"""Sandwich standard errors (HC0), which assume no model for the noise, or their clustered form.

They estimate a term's variance from the residuals of the rows, or clusters, that determine it. A
row that the fit passes through has no residual, so the noise that it brings goes unseen. A term
that rests on such a row gets no standard error.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters.exactness import (
    CONVERGED_WITHIN,
    has_dense_hessian,
    minimiser_near,
    solvable_objective,
)
from stabexp.adapters.learner import Learner
from stabexp.data.groups import Groups
from stabexp.errors import Unsupported
from stabexp.learners.arrays import column_lengths
from stabexp.learners.solvers.solution import NoMinimiserError
from stabexp.learners.solvers.whitened import WhitenedProblem
from stabexp.learners.solvers.whitened_solution import WhitenedSolution
from stabexp.theory.objective import Objective

NEEDS_HESSIAN = "they need a linear model with a smooth Hessian, and no penalty but ℓ2"
ESTIMATED_CENTRE = "without a free intercept, the scaler’s estimated centre adds to their error"

# A term rests on single rows or clusters if one of them gives this share of its variance,
_DOMINANT_SHARE = 0.9
# or if those with at least this leverage give this smaller share between them.
_BLINDING_LEVERAGE = 0.9
_UNSEEN_SHARE = 0.1


class StandardErrors(NamedTuple):
    values: Array  # (terms,)
    # For each term, the row or group that it rests on most, or −1 if its value can be trusted.
    rests_on: Array


@dataclass(frozen=True)
class Sandwich:
    """A linear model at its minimiser, as far as the standard errors of its terms depend on it."""

    point: WhitenedProblem
    # In whitened coordinates the Hessian is the identity, and a term is the inner product with one
    # of these columns.
    term_directions: Array
    undetermined: Array  # (d + 1, m): the directions that the whole sample leaves free or infinite
    fit_distance: float  # how far the learner's own fit is from the minimiser, as a share

    def of_term(self, index: int) -> Self:
        """The same model with only this term."""
        return replace(self, term_directions=self.term_directions[:, [index]])

    def errors(self, clusters: Groups | None) -> StandardErrors:
        point = self.point
        # The shape is (terms, n), so that each sum runs along memory.
        loadings = self.term_directions.T @ point.examples
        errors = column_lengths(summed_by_group((loadings * point.slopes).T, clusters))
        row_variances = np.square(loadings, out=loadings)
        row_variances *= point.curvatures
        variances = summed_by_group(row_variances.T, clusters)
        rests_on = _resting_places(point, self.term_directions, variances, clusters)
        return StandardErrors(errors, rests_on)


def sandwich_at(
    learner: Learner,
    X: Features,
    y: Array,
    parameters: Array,
    to_terms: Callable[[Array], Array],
) -> Sandwich | Unsupported:
    """The model at the minimiser near the fitted `parameters`, in which the intercept comes last.

    `to_terms` is the linear map from parameters (k, d + 1) to the reported terms (k, terms).
    """
    stated = learner.objective
    if isinstance(stated, Objective) and stated.loss.has_several_scores:
        return Unsupported("they are not computed for three or more classes")
    if isinstance(stated, Objective) and not WhitenedSolution.handles(stated, is_weighted=True):
        return Unsupported(NEEDS_HESSIAN)
    objective = solvable_objective(learner, [(X, y)])
    if isinstance(objective, Unsupported):
        return objective
    if not has_dense_hessian(objective, X):
        return Unsupported(f"X is too large for a dense Hessian ({X.shape[0]:,} × {X.shape[1]:,})")
    try:
        solution, distance, undetermined = minimiser_near(
            learner, objective, X, y, parameters, allows_separation=True
        )
    except NoMinimiserError as error:
        return Unsupported(error.cause.replace("There", "there", 1))
    if not distance <= CONVERGED_WITHIN:
        return Unsupported("the fit is not at its minimiser")
    if np.count_nonzero(solution.weights) <= len(solution.point.h):
        return Unsupported("there are too few rows")
    if solution.point.design.inverse_penalty is not None:
        return Unsupported(ESTIMATED_CENTRE)
    return Sandwich(solution.point, to_terms(solution.axes.T), undetermined, distance)


def _resting_places(
    point: WhitenedProblem, term_directions: Array, variances: Array, groups: Groups | None
) -> Array:
    """For each term, the row or group that it rests on, or −1.

    `variances` (rows or groups, terms) are the parts of each term's variance, were the model true.
    """
    leverages = leverages_of(point, groups)
    suspects = np.flatnonzero(leverages >= _BLINDING_LEVERAGE)
    unseen = np.zeros((len(suspects), variances.shape[1]))
    for number, unit in enumerate(suspects):
        members = groups.members[unit] if groups else [unit]
        weighted_rows = (point.examples[:, members] * np.sqrt(point.curvatures[members])).T
        # A group has one leverage for each direction that its rows span.
        _, singular_values, directions = np.linalg.svd(weighted_rows, full_matrices=False)
        is_blind = singular_values**2 >= _BLINDING_LEVERAGE
        loadings = singular_values[is_blind, None] * (directions[is_blind] @ term_directions)
        unseen[number] = np.square(loadings).sum(axis=0)

    totals = variances.sum(axis=0)
    has_unseen_noise = unseen.sum(axis=0) > _UNSEEN_SHARE * totals
    has_dominant_unit = variances.max(axis=0) > _DOMINANT_SHARE * totals
    places = variances.argmax(axis=0)
    if has_unseen_noise.any():
        places = np.where(has_unseen_noise, suspects[unseen.argmax(axis=0)], places)
    return np.where(has_unseen_noise | has_dominant_unit, places, -1)


def leverages_of(point: WhitenedProblem, groups: Groups | None) -> Array:
    """The leverage of each row, or its sum over each group."""
    return summed_by_group(point.curvatures * point.example_lengths**2, groups)


def summed_by_group(values: Array, groups: Groups | None) -> Array:
    """Add up the rows of `values` within each group. Without groups, they stay as they are."""
    if groups is None:
        return values
    if values.ndim == 1:
        return np.bincount(groups.codes, values, len(groups.names))
    sums = np.zeros((len(groups.names), *values.shape[1:]))
    np.add.at(sums, groups.codes, values)
    return sums

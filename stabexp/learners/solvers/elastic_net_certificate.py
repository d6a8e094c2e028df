"""A bound on the distance from a point to the elastic net's minimiser, from the KKT conditions.

Take a set E of columns that holds all the active ones, on which the Hessian is at least κ > 0 times
the identity. With all other coefficients held at 0 the objective is strongly convex. So if v is a
subgradient on E, that problem's minimiser is within ‖v‖/κ of the point, and its fitted values are
within ‖v‖/√κ. The gradient of a column of length 1 then differs by at most ‖v‖/√κ. If every column
outside E has more slack than that in its inequality |gradient| ≤ threshold, the minimiser on E is
the only minimiser of the whole problem. A column with less slack joins E, so ties do no harm.

An alias has no slack, and cannot join E. But its inequality holds with equality for as long as the
columns that reproduce it keep their signs, so it is enough to prove that they do.

Rounding enters twice. An error of length ρ in the residuals acts as a change of the targets, which
moves the fitted values by at most ρ, and so the minimiser by ρ/√κ. The rest is added to v.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from stabexp._types import Array
from stabexp.learners.arrays import lengths
from stabexp.learners.solvers.elastic_net_design import MAX_SUPPORT, Design
from stabexp.learners.solvers.elastic_net_ties import Aliases


class Certificate(NamedTuple):
    error: float  # a Euclidean distance in the design's coordinates; infinite if nothing is proved
    columns: Array  # the set E. The other coefficients are exactly 0


def certify(design: Design, h: Array, aliases: Aliases | None) -> Certificate:
    residuals = design.residuals(h)
    gradient = design.gradient(h, residuals)
    is_included = design.signs(h) != 0
    slack = design.thresholds - np.abs(gradient)
    subgradient = np.where(
        is_included, np.abs(gradient + design.thresholds * np.sign(h)), np.maximum(-slack, 0)
    )
    if aliases is not None:
        slack[aliases.columns] = np.inf
    rounding = design.entry_rounding(h, residuals)
    residual_rounding = design.residual_rounding(h)

    while True:
        columns = np.flatnonzero(is_included)
        convexity = _convexity(design, columns)
        if not convexity > 0:
            return Certificate(math.inf, columns)
        slope = float(lengths(subgradient[columns] + rounding))
        fit_error = slope / math.sqrt(convexity) + residual_rounding
        is_doubtful = ~is_included & ~(slack > rounding + residual_rounding + fit_error)
        if not is_doubtful.any():
            break
        is_included |= is_doubtful

    error = fit_error / math.sqrt(convexity) if len(columns) else 0.0
    if aliases is not None and aliases.rest_on((h != 0) & (np.abs(h) <= error)).any():
        return Certificate(math.inf, columns)
    return Certificate(error, columns)


def norm_bound(inverse: Array) -> float:
    """An upper bound on the largest eigenvalue of a symmetric matrix."""
    largest_row_sum = np.abs(inverse).sum(axis=1).max(initial=0)
    return float(min(largest_row_sum, np.linalg.norm(inverse)))


def proved_convexity(inverse_norm: Array | float, rounding: Array | float) -> Array:
    """The least eigenvalue of a Hessian, from the norm of its computed inverse, or else 0."""
    with np.errstate(all="ignore"):
        computed = np.divide(1, inverse_norm)
    return np.where(computed > 4 * rounding, computed - 2 * rounding, 0)


def _convexity(design: Design, columns: Array) -> float:
    """A lower bound on the eigenvalues of the Hessian on these columns."""
    if not len(columns):
        return 1.0
    from_ridge = _ridge_convexity(design, columns)
    if len(columns) > MAX_SUPPORT + 1:
        return from_ridge
    factor, failure = lapack.dpotrf(design.hessian(columns))
    if failure:
        return from_ridge
    inverse = lapack.dpotri(factor, overwrite_c=True)[0]
    inverse += np.triu(inverse, 1).T
    rounding = design.hessian_rounding(len(columns))
    return max(from_ridge, float(proved_convexity(norm_bound(inverse), rounding)))


def _ridge_convexity(design: Design, columns: Array) -> float:
    """What the ridge penalty proves without the Hessian. Only the intercept needs the rows."""
    if not design.has_ridge:
        return 0.0
    penalised = columns[columns < design.penalised.stop]
    ridge = design.ridge[penalised]
    inverse_norm = 1 / ridge.min(initial=math.inf)
    if design.has_ones:
        # The Hessian is at least the ridge plus its part along the column of ones.
        products = design.gram(columns, columns[-1:])[:, 0]
        means = products[:-1] / products[-1]
        inverse_norm += 1 / products[-1] + (means**2 / ridge).sum()
    return float(0.99 / inverse_norm)  # the rest is left for rounding

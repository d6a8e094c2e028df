"""The risk of a fit on the fixed test points.

If the test points are many, the risks of linear fits are deferred, and are then computed for a
block of trials in one pass over the points.
"""

from dataclasses import dataclass

import numpy as np

from stabexp._types import Array
from stabexp.adapters.fits import Fits, LinearFits
from stabexp.engine.plan import Cell
from stabexp.execution.records import Record

# The number is fixed, since the size of a matrix product can move its last digits.
TRIALS_PER_BLOCK = 32

_MANY_VALUES = 2**18  # risks are deferred only if the test points hold more numbers than this
_ROWS_AT_ONCE = 2048


@dataclass
class RiskEstimates(Record):
    """Each array has one entry for each fit."""

    risk: Array
    error: Array  # the standard error from the choice of the test points
    largest_loss: Array  # in absolute value


def from_losses(losses: Array, cell: Cell) -> RiskEstimates:
    """The risk of one fit, from its loss at each test point."""
    probabilities = cell.source.points(cell.n).probabilities
    risk = losses.sum() / len(losses) if probabilities is None else probabilities @ losses
    mean_square = losses @ losses / len(losses)
    largest = np.abs(losses).max()
    # One array gives the three numbers a common type, whatever the type of the losses.
    moments = np.array([[risk], [mean_square], [largest]])
    return _from_moments(cell, *moments)


def can_defer(cell: Cell, fit: Fits) -> bool:
    """Whether `from_coefficients` suits this fit, and is worth the wait.

    It is worth it when reading the test points from memory costs more than the loss on them.
    """
    if not isinstance(fit, LinearFits) or fit.log_link or fit.encoder:
        return False
    if cell.scoring.theory is None or cell.learner.outputs != 1:
        return False
    points = cell.source.points(cell.n)
    if points.exact or cell.source.sampled_table is not None:
        return False
    X, _ = points.risk
    return isinstance(X, np.ndarray) and X.size > _MANY_VALUES


def from_coefficients(cell: Cell, coef: Array) -> RiskEstimates:
    """The risks of linear fits. `coef` has the shape (fits, d + 1), with the intercepts last."""
    loss = cell.scoring.theory
    assert loss
    X, y = cell.source.points(cell.n).risk
    y = cell.learner.target.signed(y)
    slopes = np.ascontiguousarray(coef[:, :-1])
    intercepts = coef[:, -1:]
    has_intercept = intercepts.any()

    total = np.zeros(len(coef))
    total_square = np.zeros(len(coef))
    largest = np.zeros(len(coef))
    for start in range(0, len(y), _ROWS_AT_ONCE):
        block = slice(start, start + _ROWS_AT_ONCE)
        scores = slopes @ X[block].T
        if has_intercept:
            scores = scores + intercepts
        losses = loss.value(scores, y[block])
        total += losses.sum(axis=1)
        total_square += np.einsum("ki,ki->k", losses, losses)
        largest = np.maximum(largest, losses.max(axis=1))
    return _from_moments(cell, total / len(y), total_square / len(y), largest)


def _from_moments(cell: Cell, risk: Array, mean_square: Array, largest: Array) -> RiskEstimates:
    points = cell.source.points(cell.n)
    _, y = points.risk
    variance = np.maximum(mean_square - risk**2, 0)
    error = np.sqrt(variance / len(y))
    if points.exact:
        error = 0 * error  # NaN stays NaN
    return RiskEstimates(risk, error, largest)

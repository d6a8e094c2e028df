"""The risk of a fit on the fixed test points; for linear fits, of many in one pass over them."""

from dataclasses import dataclass

import numpy as np

from stabexp._types import Array
from stabexp.adapters.fits import Fits, LinearFits
from stabexp.engine.plan import Cell
from stabexp.execution.records import Record

BLOCK = 32  # trials a pass. It is fixed, since a product's size can move its last digits
_MANY_VALUES, _ROWS_AT_ONCE = 2**18, 2048


@dataclass
class OnTest(Record):
    """One entry for each fit."""

    risk: Array
    error: Array  # the standard error from the test points
    largest_loss: Array  # in absolute value


def of_losses(losses: Array, cell: Cell) -> OnTest:
    points = cell.source.points(cell.n)
    risk = losses.sum() / len(losses) if points.chances is None else points.chances @ losses
    return _on_test(
        cell, *np.array([[risk], [losses @ losses / len(losses)], [np.abs(losses).max()]])
    )


def _on_test(cell: Cell, risk: Array, square: Array, largest: Array) -> OnTest:
    points = cell.source.points(cell.n)
    error = np.sqrt(np.maximum(square - risk**2, 0) / len(points.risk[1]))
    return OnTest(risk, 0 * error if points.exact else error, largest)


def can_wait(cell: Cell, fit: Fits) -> bool:
    """Whether reading the test points from memory would cost more than the loss on them."""
    points = cell.source.points(cell.n)
    is_plain = isinstance(fit, LinearFits) and cell.scoring.theory is not None and not fit.log_link
    is_large = isinstance(X := points.risk[0], np.ndarray) and X.size > _MANY_VALUES
    return (
        is_plain
        and is_large
        and not points.exact
        and cell.source.finite is None
        and cell.learner.outputs == 1
    )


def of_coefficients(cell: Cell, coef: Array) -> OnTest:
    """Each row of `coef` ends with its intercept."""
    (X, y), loss = cell.source.points(cell.n).risk, cell.scoring.theory
    assert loss
    y, (total, squares, largest) = cell.learner.target.signed(y), np.zeros((3, len(coef)))
    slopes, has_intercept = np.ascontiguousarray(coef[:, :-1]), coef[:, -1].any()
    for start in range(0, len(y), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        scores = slopes @ X[part].T
        losses = loss.value(scores + coef[:, -1:] if has_intercept else scores, y[part])
        total += losses.sum(axis=1)
        squares += np.einsum("ki,ki->k", losses, losses)
        largest = np.maximum(largest, losses.max(axis=1))
    return _on_test(cell, total / len(y), squares / len(y), largest)

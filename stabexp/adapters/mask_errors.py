"""A solver's certificate, extended to the coefficients of the masks of missing values.

A mask's coefficient is ⟨v, coef⟩, where v is the change of its variable's columns when a new fill
takes the place of the old one. So an error of the coefficients gives it an error too. Each mask
gets an error axis of its own, as long as its error is after a usual change of the fill.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from stabexp._types import Array


class Mask(NamedTuple):
    positions: list[int]  # of its variable's columns
    changes: Array  # v for each edit: (edits, positions)
    usual_changes: Array  # some values of v that set the length of its axis


def with_mask_errors(axes: Array, masks: list[Mask], d: int) -> tuple[Array, Array | float]:
    """The error axes with the masks after the d columns, and how much each edit's error grows."""
    if not masks:
        return axes, 1.0

    by_score = axes.reshape(-1, d + 1, axes.shape[1])
    squared_growth = np.ones(len(masks[0].changes))
    mask_axes = np.zeros(len(masks))
    for j, mask in enumerate(masks):
        of_variable = by_score[:, mask.positions]
        changed = np.flatnonzero(mask.changes.any(axis=1))
        errors = _largest_errors(mask.changes[changed], of_variable)
        usual_errors = _largest_errors(mask.usual_changes, of_variable)
        if usual_errors.any():  # if not, its fill cannot change, or no coefficient has an error
            mask_axes[j] = np.median(usual_errors[usual_errors > 0])
            squared_growth[changed] += (errors / mask_axes[j]) ** 2

    # In each score the masks come between the columns and the intercept.
    extended = block_diag(axes, np.diag(np.tile(mask_axes, len(by_score))))
    old_rows = np.arange(len(axes)).reshape(len(by_score), -1)
    mask_rows = np.arange(len(axes), len(extended)).reshape(len(by_score), -1)
    order = np.hstack([old_rows[:, :-1], mask_rows, old_rows[:, -1:]])
    return extended[order.ravel()], np.sqrt(squared_growth)


def _largest_errors(changes: Array, axes: Array) -> Array:
    """For each v, a bound on the length of its mask's errors, given an error of length 1."""
    # QR shortens the axes to one number for each column, and keeps every length.
    side_by_side = axes.transpose(1, 0, 2).reshape(axes.shape[1], -1)
    root = np.asarray(np.linalg.qr(side_by_side.T, mode="r"))
    return np.asarray(np.linalg.norm(changes @ root.T, axis=1))

"""Least squares with no penalty: its neighbours in closed form, and when it has no answer."""

import numpy as np
from scipy.linalg import qr, solve_triangular

from stabexp._types import Array
from stabexp.learners.solvers.ridge import rank_two_weights


def _scaled(X: Array, intercept: bool) -> tuple[Array, Array, Array]:
    """Columns centred and of length 1: units and offsets then cost no digits."""
    centre = np.where(np.ptp(X, axis=0) > 0, X.mean(axis=0), X[0]) * intercept
    scale = np.linalg.norm(X - centre, axis=0)
    scale[scale == 0] = 1
    return (X - centre) / scale, centre, scale


def check_columns(X: Array, names: list[str], intercept: bool) -> None:
    """Raise if the columns do not determine the coefficients."""
    if len(X) < X.shape[1] + intercept:
        raise ValueError(
            f"{len(X)} rows cannot determine {X.shape[1] + intercept} coefficients; "
            "use more rows, or a learner with a penalty"
        )
    _, singular, right = np.linalg.svd(_scaled(X, intercept)[0], full_matrices=False)
    involved = (np.abs(right[singular <= 1e-10]) > 1e-6).any(axis=0)
    if involved.any():
        listed = ", ".join(repr(name) for name, hit in zip(names, involved, strict=True) if hit)
        fault = "are collinear" if involved.sum() > 1 else "is constant but for a row of leverage 1"
        raise ValueError(
            f"least squares has no single answer: {listed} {fault}; "
            "drop a column, or use a learner with a penalty"
        )


def changes(
    X: Array, y: Array, intercept: bool, rows: Array, X_new: Array | None, y_new: Array | None
) -> tuple[Array, Array, Array]:
    """How the coefficients (swaps, outputs, d) and the intercepts move, and which are trusted.

    Without `X_new` the rows are removed. y has one column for each output.
    """
    Z, centre, scale = _scaled(X, intercept)
    ones = np.full((len(X), int(intercept)), len(X) ** -0.5)
    Q, R = qr(np.hstack([Z, ones]), mode="economic", check_finite=False)
    fitted = Q.T @ y
    # In the basis Q the normal matrix is the identity.
    old, r_old = Q[rows], (y - Q @ fitted)[rows]
    new, r_new = np.zeros_like(old), np.zeros_like(r_old)
    if X_new is not None and y_new is not None:
        Z_new = np.hstack([(X_new - centre) / scale, np.repeat(ones[:1], len(rows), axis=0)])
        new = solve_triangular(R, Z_new.T, trans="T").T
        r_new = y_new - new @ fitted
    moves = []
    for j in range(y.shape[1]):
        gain, loss, kept = rank_two_weights(old, new, old, new, r_old[:, j], r_new[:, j])
        with np.errstate(invalid="ignore"):
            move = gain[:, None] * new - loss[:, None] * old
        moves.append(solve_triangular(R, move.T, check_finite=False).T)
    with np.errstate(invalid="ignore"):
        both = np.stack(moves, axis=1)
        slopes = both[..., : X.shape[1]] / scale
        offsets = both[..., X.shape[1] :].sum(axis=-1) / np.sqrt(len(X)) - slopes @ centre
    return slopes, offsets, kept > 1e-7

"""A damped Newton method for a smooth mean loss with an ℓp penalty.

It serves what the whitened solver cannot: p < 2, Huber's loss, more features than rows, and the
smoothed losses of the interior-point method. Beside h it keeps v = ∇penalty(h), because near
p = 1 a coefficient can underflow to 0 while its v is still of ordinary size.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import (
    EPS,
    gram,
    in_fast_order,
    lengths,
    multiply_each,
    multiply_each_transposed,
    solve_each,
)
from stabexp.theory.losses import Loss
from stabexp.theory.penalties import Penalty

_MAX_STEPS = 500
_MAX_HALVINGS = 100
_MAX_STALLED_STEPS = 3


@dataclass(frozen=True)
class Iterate:
    """A point that is within `error` of the minimiser. Leading axes count several problems."""

    h: Array  # (..., d)
    v: Array  # (..., d), the penalty's gradient
    theta: Array  # (..., n), the dual variables; at the minimiser each is −slope
    error: Array  # (...)


class NewtonStep(NamedTuple):
    dh: Array
    dv: Array
    dtheta: Array
    loss_curvature: Array  # the diagonal of the loss's Hessian


def newton_step(
    X: Array, n: int, weights: Array, inverse_curvature: Array, a: Array, b: Array
) -> NewtonStep:
    """Solve dh = inverse_curvature·dv, dv − Xᵀdθ/n = a and dθ = weights·(b − X·dh).

    X has the shape (..., m, d). The linear system has the size of its shorter side.
    """
    m, d = X.shape[-2:]
    weighted = X * weights[..., None]
    if d <= m:
        hessian = np.swapaxes(X, -1, -2) @ weighted / n
        system = np.eye(d) + hessian * inverse_curvature[..., None, :]
        dv = solve_each(system, a + multiply_each_transposed(weighted, b) / n)
        dh = inverse_curvature * dv
        dtheta = weights * (b - multiply_each(X, dh))
        return NewtonStep(dh, dv, dtheta, np.diagonal(hessian, 0, -2, -1))
    system = np.eye(m) + (weighted * inverse_curvature[..., None, :]) @ np.swapaxes(X, -1, -2) / n
    dtheta = solve_each(system, weights * (b - multiply_each(X, inverse_curvature * a)))
    dv = a + multiply_each_transposed(X, dtheta) / n
    loss_curvature = np.einsum("...ij,...ij->...j", X, weighted) / n
    return NewtonStep(inverse_curvature * dv, dv, dtheta, loss_curvature)


def gradient_rounding(row_lengths: Array, slopes: Array, curvatures: Array, h: Array) -> float:
    """An allowance for rounding in a computed gradient: in its sum, and in the scores."""
    in_sum = row_lengths @ np.abs(slopes)
    in_scores = (row_lengths * curvatures) @ row_lengths * lengths(h)
    return 2 * EPS * float(in_sum + in_scores) / len(slopes)


def minimise(
    X: Array, y: Array, loss: Loss, penalty: Penalty, start: Iterate | None = None
) -> Iterate:
    """Take steps until the gradient is lost in rounding, and return the best iterate."""
    n, d = X.shape
    X = in_fast_order(X)
    row_lengths = lengths(X)
    h = np.zeros(d) if start is None else start.h
    v = np.zeros(d) if start is None else start.v
    scores = X @ h
    objective = loss.value(scores, y).mean() + penalty.value(h)
    # Where Huber's loss is flat in a coordinate, the curvature that it will meet stands in.
    least_curvature = 1e-3 * (row_lengths @ row_lengths) / (n * n * d)

    best = (h, v, np.zeros(n), objective)
    best_gradient_norm = np.inf
    stalled_steps = 0
    for _ in range(_MAX_STEPS):
        slopes, curvatures = loss.derivatives(scores, y)
        gradient = slopes @ X / n + v
        gradient_norm = lengths(gradient)
        rounding = gradient_rounding(row_lengths, slopes, curvatures, h)
        if gradient_norm + rounding < best_gradient_norm:
            best = (h, v, -slopes, objective)
            best_gradient_norm = float(gradient_norm + rounding)
        if gradient_norm <= 4 * rounding or stalled_steps > _MAX_STALLED_STEPS:
            break

        dh, dv, loss_curvature = _direction(X, curvatures, penalty.inverse_curvature(h), gradient)
        loss_curvature = np.maximum(loss_curvature, least_curvature)
        noise = 8 * EPS * (abs(objective) + np.abs(slopes) @ row_lengths / n * lengths(h))
        for halvings in range(_MAX_HALVINGS):
            t = 0.5**halvings
            new_h, new_v = penalty.project(h + t * dh, v + t * dv, loss_curvature)
            scores = X @ new_h
            new_objective = loss.value(scores, y).sum() / n + penalty.value(new_h)
            # On |h|^1.5 a full step goes from h to −h. A lax test of descent would let it cycle.
            if new_objective <= objective + 0.25 * min(gradient @ (new_h - h), 0) + noise:
                break
        else:
            break

        # The objective stops telling steps apart long before the gradient does.
        is_no_lower = new_objective > objective - noise
        if is_no_lower and gradient_norm + rounding > best_gradient_norm:
            stalled_steps += 1
        else:
            stalled_steps = 0
        h, v, objective = new_h, new_v, new_objective

    h, v, theta, objective = best
    return Iterate(h, v, theta, penalty.error_bound(h, objective, best_gradient_norm, 0.0))


def _direction(
    X: Array, curvatures: Array, inverse_curvature: Array, gradient: Array
) -> tuple[Array, Array, Array]:
    """Newton's step in h and in v, and the diagonal of the loss's Hessian."""
    n, d = X.shape
    if d > n:
        step = newton_step(X, n, curvatures, inverse_curvature, -gradient, np.zeros(n))
        return step.dh, step.dv, step.loss_curvature
    hessian = gram(X.T, curvatures / n)
    dv = solve_each(np.eye(d) + hessian * inverse_curvature, -gradient)
    return inverse_curvature * dv, dv, hessian.diagonal()

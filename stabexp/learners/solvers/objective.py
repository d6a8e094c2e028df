"""The penalty, the Newton system and the certificate that the solvers share.

Arrays may have leading batch axes. A solver keeps v = ∇penalty(h) beside h: near p = 1 a
coefficient can underflow to 0 while its v is still of ordinary size.
"""

from dataclasses import dataclass

import numpy as np

from stabexp._types import Array

EPS = float(np.finfo(float).eps)


def lengths(rows: Array) -> Array:
    """Euclidean lengths along the last axis."""
    return np.asarray(np.sqrt(rows @ rows if rows.ndim == 1 else dots(rows, rows)))


def dots(a: Array, b: Array) -> Array:
    """Inner products along the last axis."""
    return np.asarray(np.einsum("...j,...j->...", a, b))


def scores(rows: Array, h: Array) -> Array:
    """⟨x, h⟩ for rows under any leading axes, as one product, which is faster than a stack."""
    return np.asarray(rows.reshape(-1, len(h)) @ h).reshape(rows.shape[:-1])


def weighted_sum(weights: Array, rows: Array) -> Array:
    """Σ weight·x over the rows of each swap."""
    return np.asarray(np.einsum("jr,jrd->jd", weights, rows))


def mean_outer(X: Array, weights: Array) -> Array:
    """mean(weight·x·xᵀ) for weights of at least 0, as a symmetric product, which is faster."""
    scaled = X.T * np.sqrt(weights / len(X))
    return np.asarray(scaled @ scaled.T)


def apply(matrices: Array, vectors: Array) -> Array:
    """Each matrix times its vector."""
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def apply_transposed(matrices: Array, vectors: Array) -> Array:
    """Each matrix, transposed, times its vector."""
    return np.asarray((vectors[..., None, :] @ matrices)[..., 0, :])


@dataclass(frozen=True)
class Solution:
    """h is within `error` of the minimiser. θ holds the dual variables, −slope at the optimum."""

    h: Array
    v: Array
    theta: Array
    error: Array


@dataclass(frozen=True)
class Penalty:
    """lam·‖h‖_p^p for 1 < p ≤ 2."""

    lam: float
    p: float

    def value(self, h: Array) -> Array:
        return np.asarray(self.lam * (np.abs(h) ** self.p).sum(axis=-1))

    def compliance(self, h: Array) -> Array:
        """dh/dv, the inverse of the curvature. Unlike the curvature, it is finite at h = 0."""
        return np.asarray(np.abs(h) ** (2 - self.p) / (self.lam * self.p * (self.p - 1)))

    def project(self, h: Array, v: Array, stiffness: Array) -> tuple[Array, Array]:
        """The point with v = ∇penalty(h) that keeps stiffness·h + v.

        Newton's method in h alone overshoots across 0, and in v alone away from it. Moving along
        Minty's parametrisation of the curve, scaled by the loss's curvature, does neither.
        """
        if self.p == 2:
            return h, 2 * self.lam * h
        stiffness = np.maximum(stiffness, 1e-12 * self.lam)
        total = stiffness * h + v
        log_total = np.log(np.maximum(np.abs(total), 1e-300))
        a, b, power = np.log(stiffness), np.log(self.lam * self.p), self.p - 1
        # Solve log(e^(a+z) + e^(b+power·z)) = log|total| for z = log|h|. The left side is convex,
        # so Newton's method falls monotonically from this upper bound.
        z = np.minimum(log_total - a, (log_total - b) / power)
        for _ in range(50):
            linear, curved = np.exp(a + z - log_total), np.exp(b + power * z - log_total)
            both = linear + curved
            step = np.log(both) * both / (linear + power * curved)
            z = z - step
            if np.abs(step).max() < 1e-9:
                break
        sign = np.sign(total)
        return sign * np.exp(z), sign * np.exp(b + power * z)

    def certify(self, h: Array, objective: Array, residual: Array, gap: Array | float) -> Array:
        """A bound on ‖h − h*‖_p, and so on the Euclidean distance.

        `residual` is the length of ∇penalty(h) plus a `gap`-subgradient of the mean loss. Strong
        convexity gives μe² ≤ gap + residual·e. For a smooth loss the gap is 0 and e = ‖gradient‖/μ.
        """

        def solve(radius: Array | float) -> Array:
            mu = self.lam * self.p * (self.p - 1) * np.maximum(radius, 1e-300) ** (self.p - 2)
            half = residual / (2 * mu)
            return np.asarray(half + np.sqrt(half**2 + gap / mu))

        if self.p == 2:
            return solve(1.0)
        # μ depends on a radius that holds h and h*. First lam‖h*‖^p ≤ objective, then ‖h‖ + e.
        radius = (objective / self.lam) ** (1 / self.p)
        size = (self.value(h) / self.lam) ** (1 / self.p)
        return solve(np.minimum(radius, size + solve(radius)))


def newton_step(
    X: Array, n: int, weights: Array, compliance: Array, a: Array, b: Array
) -> tuple[Array, Array, Array, Array]:
    """Solve dh = compliance·dv, dv − Xᵀdθ/n = a and dθ = weights·(b − X·dh).

    Returns dh, dv, dθ and the diagonal of the loss's Hessian. The linear system has the size of
    the shorter side of X.
    """
    m, d = X.shape[-2:]
    weighted = X * weights[..., None]
    if d <= m:
        hessian = np.swapaxes(X, -1, -2) @ weighted / n
        system = np.eye(d) + hessian * compliance[..., None, :]
        dv = solve_each(system, a + apply_transposed(weighted, b) / n)
        dh = compliance * dv
        return dh, dv, weights * (b - apply(X, dh)), np.diagonal(hessian, 0, -2, -1)
    system = np.eye(m) + (weighted * compliance[..., None, :]) @ np.swapaxes(X, -1, -2) / n
    dtheta = solve_each(system, weights * (b - apply(X, compliance * a)))
    dv = a + apply_transposed(X, dtheta) / n
    return compliance * dv, dv, dtheta, np.einsum("...ij,...ij->...j", X, weighted) / n


def solve_each(matrices: Array, vectors: Array) -> Array:
    """Solve each system. A singular one gets a least-squares step, which the certificate judges."""
    try:
        return np.asarray(np.linalg.solve(matrices, vectors[..., None])[..., 0])
    except np.linalg.LinAlgError:
        return apply(np.linalg.pinv(np.nan_to_num(matrices)), vectors)

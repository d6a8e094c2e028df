"""The RKHS of a kernel machine. An intercept counts as one more coordinate."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from stabexp._types import Array, Features
from stabexp.adapters.fits import Fits, ModelFit
from stabexp.adapters.kernel_machines import expansion_of
from stabexp.data import rows
from stabexp.norms.space import Centre, NormMismatchError, Packed, Space, centre_weights
from stabexp.theory.kernels import Kernel


class Expansion(NamedTuple):
    """Σ coef[i]·k(points[i], ·) + intercept, with a column of `coef` for each output."""

    points: Array
    coef: Array
    intercept: Array


def _merged(points: Array, coef: Array, intercept: Array) -> Expansion:
    # Subtracting the coefficients of equal points first keeps a small difference accurate;
    # ‖f‖² − 2⟨f, g⟩ + ‖g‖² would cancel, and can even come out negative.
    distinct, position = np.unique(points + 0.0, axis=0, return_inverse=True)
    summed = np.zeros((len(distinct), coef.shape[1]))
    np.add.at(summed, position.ravel(), coef)
    used = summed.any(axis=1)
    return Expansion(distinct[used], summed[used], intercept)


class KernelSpace(Space):
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def embed(self, fits: Fits) -> Expansion:
        if fits.target.classes and len(fits.model.classes_) != len(fits.target.classes[0]):
            raise NormMismatchError("a sample lacks a class, and its model has no score for it")
        found = Expansion(*expansion_of(fits.model))
        if isinstance(fits, ModelFit) and (fits.target.is_binary or not fits.target.classes):
            self._confirm(found, fits)
        return found

    def _confirm(self, found: Expansion, fit: ModelFit) -> None:
        """The kernel and the coefficients are read from attributes, whose meaning may change."""
        some = rows.take(fit.X, np.arange(min(len(fit.y), 4)))
        scores, scale = found.intercept, np.abs(found.intercept)
        if len(found.points):
            gram = self.kernel(rows.dense(some), found.points)
            scores, scale = scores + gram @ found.coef, scale + np.abs(gram) @ np.abs(found.coef)
        if (np.abs(fit.outputs(some, "scores")[0] - scores) > 1e-5 * scale.max() + 1e-12).any():
            raise NormMismatchError("its kernel and dual coefficients do not give its outputs")

    def _inner(self, f: Expansion, g: Expansion) -> Array:
        """The inner product of each column of f with each column of g."""
        total = np.outer(f.intercept, g.intercept)
        if len(g.points):
            size = max(2**21 // len(g.points), 1)
            for start in range(0, len(f.points), size):
                block = self.kernel(f.points[start : start + size], g.points)
                total = total + f.coef[start : start + size].T @ (block @ g.coef)
        return total

    def size(self, point: Expansion) -> float:
        return float(np.sqrt(max(np.trace(self._inner(point, point)), 0)))

    def distances(self, base: Expansion, others: Expansion) -> Array:
        negated = Expansion(others.points, -others.coef, -others.intercept)
        return np.array([self.size(Expansion(**self.total([base, negated])))])

    def total(self, points: list[Expansion]) -> Packed:
        at, coef, intercepts = zip(*points, strict=True)
        return _merged(np.vstack(at), np.vstack(coef), np.sum(intercepts, axis=0))._asdict()

    def centre(self, totals: list[Packed], counts: Array) -> Centre:
        # One expansion holds all the groups, each in columns of its own.
        groups = _merged(
            np.vstack([total["points"] for total in totals]),
            block_diag(*(total["coef"] for total in totals)),
            np.concatenate([total["intercept"] for total in totals]),
        )
        weights, G, c = centre_weights(counts), len(totals), len(totals[0]["intercept"])
        gram = np.einsum("acbc->ab", self._inner(groups, groups).reshape(G, c, G, c))

        def squares(weights: Array) -> Array:
            return np.asarray(np.einsum("ka,ab,kb->k", weights, gram, weights))

        offsets = weights - weights[0]
        spreads, vectors = np.linalg.eigh(offsets @ gram @ offsets.T)
        spreads = np.where(spreads > 1e-12 * np.abs(gram).max(), spreads, np.inf)
        axes = (vectors / np.sqrt(spreads)).T[:-3:-1] @ offsets

        def locate(point: Expansion) -> tuple[Array, Array]:
            cross = np.einsum("cgc->g", self._inner(point, groups).reshape(c, G, c))
            expanded = self.size(point) ** 2 - 2 * weights @ cross + squares(weights)
            return np.sqrt(np.maximum(expanded, 0)), axes @ (cross - gram @ weights[0])

        return Centre(locate, np.sqrt(np.maximum(squares(offsets), 0)))

    def has_intercept(self, point: Expansion) -> bool:
        return bool(point.intercept.any())

    def signed_sum(self, X: Features, signs: Array, intercept: bool) -> float:
        sums = Expansion(rows.dense(X), signs.T, intercept * signs.sum(axis=1))
        return float(np.sqrt(np.maximum(np.diagonal(self._inner(sums, sums)), 0)).mean())

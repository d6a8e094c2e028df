"""Kernel ridge regression, and its neighbours from one factorisation.

The function Σ c_j·k(x_j, ·) minimises Σ w_j·(f(x_j) − y_j)² + α‖f‖² if c = S·u and B·u = S·y, where
S = diag(√w) and B = S·K·S + α·I. Any u is certified by its residual r = S·y − B·u. Since K is
positive semidefinite, the error of u is at most ‖r‖/α, that of the function in the kernel's norm at
most ‖r‖/(2√α), and that of its scores on the sample, each times √w, at most ‖r‖.

A landmark is a row x_j of an expansion. The first n are the sample's, and new rows follow them.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from stabexp._types import Array
from stabexp.learners.arrays import (
    EPS,
    blocks,
    lengths,
    multiply_each,
    solve_each,
    weighted_sums,
)
from stabexp.learners.solvers.solution import NoMinimiserError
from stabexp.theory.kernels import KernelMatrix

# A row with less than this share of the largest weight says too little about its own score.
_LIGHT_WEIGHT = 1e-4


class ErrorGains(NamedTuple):
    """The most that a certified error of 1 in the coefficients amounts to in other norms."""

    in_rkhs: float
    # The Euclidean norm of the scores on the fit's own sample, without its light rows.
    on_sample: float
    light_rows: Array  # their positions


class LandmarkEdits(NamedTuple):
    """Edit j takes out the rows leaving[j], and puts in the landmarks entering[j].

    All arrays have the shape (edits, k), but for removals the second axis of the last three is
    empty. No new weight exceeds the sample's largest, and a row of the sample keeps its own.
    """

    leaving: Array
    entering: Array
    y: Array
    weights: Array


class KernelNeighbours(NamedTuple):
    """The minimisers after a batch of edits. An error that is not finite asks for a refit."""

    coef: Array  # (edits, landmarks); a row that enters adds to its landmark's coefficient
    entering_coef: Array  # (edits, k): the part that each row that enters has in `coef`
    errors: Array  # (edits,)
    shifts: Array  # (edits, landmarks): the change of the score at each landmark
    shift_errors: Array  # (edits,), in the Euclidean norm


class _Steps(NamedTuple):
    """The change of u under each edit."""

    of_sample: Array  # (edits, n)
    of_entering: Array  # (edits, k)
    inverse_used: Array  # the sum of the sizes of the factors on columns of B⁻¹
    mismatch: Array  # by how much the solved u missed 0 on the rows that leave


class KernelRidgeSolution:
    """The minimiser on one sample. `error` bounds the Euclidean error of `coef`."""

    def __init__(self, gram: KernelMatrix, y: Array, weights: Array | None, alpha: float) -> None:
        self.gram = gram
        self.alpha = alpha
        self.roots = np.ones(len(y)) if weights is None else np.sqrt(weights)
        self.largest_root = float(self.roots.max())
        if not self.largest_root > 0:
            raise NoMinimiserError("Every row has the weight 0. Give some rows a positive weight.")
        self.factor = self._factorise(is_weighted=weights is not None)

        targets = self.roots * y
        self.scaled_coef = self._solve(targets[None])[0]
        self.coef = self.roots * self.scaled_coef
        self.scores = gram.values @ self.coef
        residual = targets - self.roots * self.scores - alpha * self.scaled_coef
        rounding = self.largest_root * gram.rounding * lengths(self.coef)
        rounding += 4 * EPS * (lengths(targets) + alpha * lengths(self.scaled_coef))
        self.residual = float(lengths(residual) + rounding)
        self.error = self.residual * self._error_per_residual
        if not math.isfinite(self.error):
            raise NoMinimiserError("The kernel’s values overflow. Scale the columns.")

    @cached_property
    def gains(self) -> ErrorGains:
        residual_per_error = self.alpha / self.largest_root
        is_light = self.roots**2 < _LIGHT_WEIGHT * self.largest_root**2
        return ErrorGains(
            in_rkhs=residual_per_error / (2 * math.sqrt(self.alpha)),
            on_sample=residual_per_error / float(self.roots[~is_light].min()),
            light_rows=np.flatnonzero(is_light),
        )

    def neighbours(
        self, edits: LandmarkEdits, gram: KernelMatrix, *, by_inverse: bool
    ) -> KernelNeighbours:
        """Solve the edits. `gram` is the kernel between all the landmarks, the new ones too.

        With `by_inverse`, which needs all landmarks to be rows of the sample, an edited row costs
        O(n) once B is inverted. Without it the row costs O(n²), and its certificate is sharper.
        """
        n = len(self.coef)
        each_edit = np.arange(len(edits.leaving))[:, None]
        entering_roots = np.sqrt(edits.weights)
        entering_kernel = gram.values[edits.entering]  # (edits, k, landmarks)
        scores = np.append(self.scores, gram.values[n:, :n] @ self.coef)
        misfits = entering_roots * (edits.y - scores[edits.entering])
        steps = self._steps(edits, entering_kernel, misfits, by_inverse=by_inverse)

        entering_coef = entering_roots * steps.of_entering
        moves = np.zeros((len(each_edit), len(scores)))
        np.multiply(steps.of_sample, self.roots, out=moves[:, :n])
        moves[each_edit, edits.leaving] = -self.coef[edits.leaving]
        np.add.at(moves, (each_edit, edits.entering), entering_coef)
        move_lengths = lengths(moves) + lengths(entering_coef)
        step_lengths = lengths(steps.of_sample) + lengths(steps.of_entering)
        shift_errors = gram.rounding * move_lengths
        rounding = self.largest_root * shift_errors + 4 * EPS * self.alpha * step_lengths

        if by_inverse:
            shifts = self._shifts_at_optimum(edits, steps, moves)
            of_kept = self._inverse_residual * steps.inverse_used + self._norm * steps.mismatch
            shift_errors += (of_kept + rounding) * self.gains.on_sample * self._error_per_residual
        else:
            shifts = moves @ gram.values
            residuals = self.roots * shifts[:, :n] + self.alpha * steps.of_sample
            residuals[each_edit, edits.leaving] = 0
            of_kept = lengths(residuals)
        residuals = misfits - entering_roots * multiply_each(entering_kernel, moves)
        of_entering = lengths(residuals - self.alpha * steps.of_entering)
        if edits.entering.size:
            rounding += self.largest_root * gram.rounding * lengths(self.coef)
            rounding += 2 * EPS * lengths(entering_roots * edits.y)

        # Up to k rows that enter may share a landmark with a row that stays, so their errors add.
        sharing = math.sqrt(1 + edits.entering.shape[1])
        residual = self.residual + of_kept + of_entering + rounding
        moves[:, :n] += self.coef
        errors = sharing * self._error_per_residual * residual
        return KernelNeighbours(moves, entering_coef, errors, shifts, shift_errors)

    def _steps(
        self, edits: LandmarkEdits, entering_kernel: Array, misfits: Array, *, by_inverse: bool
    ) -> _Steps:
        """Border B with the rows that enter, and hold u at 0 on those that leave.

        With C the border, v the entries of u for the rows that enter, and μ a Lagrange multiplier
        for each row that leaves, the step is B⁻¹(Σ μ_i·e_i − C·v). A small system gives μ and v.
        """
        n = len(self.coef)
        k = edits.leaving.shape[1]
        each_edit = np.arange(len(edits.leaving))[:, None]
        entering_roots = np.sqrt(edits.weights)[..., None]
        border = entering_roots * entering_kernel[..., :n] * self.roots
        if by_inverse:
            solved_units = self._inverse[edits.leaving]
            # The border of a row of the sample is that row of B − α·I.
            solved_border = -self.alpha * self._inverse[edits.entering]
            solved_border[each_edit, np.arange(border.shape[1]), edits.entering] += 1
        else:
            units = np.zeros((*edits.leaving.shape, n))
            units[each_edit, np.arange(k), edits.leaving] = 1
            solved_units = self._solve(units)
            solved_border = self._solve(border)

        corner = entering_roots * _at(entering_kernel, edits.entering)
        corner *= entering_roots.swapaxes(1, 2)
        corner += self.alpha * np.eye(border.shape[1])
        # Each edit has one of these directions for each unknown: first for μ, and then for v.
        directions = np.concatenate([solved_units, -solved_border], axis=1)
        at_leaving = _at(directions, edits.leaving).swapaxes(1, 2)
        at_entering = border @ directions.swapaxes(1, 2)
        at_entering[..., k:] += corner
        system = np.concatenate([at_leaving, at_entering], axis=1)
        to_zero = -self.scaled_coef[edits.leaving]
        unknowns = solve_each(system, np.hstack([to_zero, misfits]))
        multipliers, of_entering = np.hsplit(unknowns, [k])

        of_sample = weighted_sums(unknowns, directions)
        mismatch = lengths(of_sample[each_edit, edits.leaving] - to_zero)
        of_sample[each_edit, edits.leaving] = to_zero
        used = np.abs(multipliers).sum(axis=1) + self.alpha * np.abs(of_entering).sum(axis=1)
        return _Steps(of_sample, of_entering, used, mismatch)

    def _shifts_at_optimum(self, edits: LandmarkEdits, steps: _Steps, moves: Array) -> Array:
        """The changes of the scores. On a row that stays, √w·(y − score) is α·u before and after.

        The other rows, and the light ones, are evaluated with the kernel.
        """
        light_rows = self.gains.light_rows
        divisors = self.roots.copy()
        divisors[light_rows] = 1
        shifts = steps.of_sample * (-self.alpha / divisors)
        shifts[:, light_rows] = moves @ self.gram.values[light_rows].T
        at_leaving = multiply_each(self.gram.values[edits.leaving], moves)
        np.put_along_axis(shifts, edits.leaving, at_leaving, axis=1)
        return np.asarray(shifts)

    def _factorise(self, *, is_weighted: bool) -> Array:
        """The lower Cholesky factor of B."""
        matrix = self.gram.values.copy()
        if is_weighted:
            matrix *= self.roots
            matrix *= self.roots[:, None]
        matrix.flat[:: len(matrix) + 1] += self.alpha
        # The transpose is in Fortran's order, so LAPACK works in place.
        factor, failed_at = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if failed_at:
            raise NoMinimiserError(
                "The kernel matrix is singular within rounding, so no minimiser could be "
                "certified. Raise alpha, or scale the columns."
            )
        return np.asarray(factor)

    def _solve(self, vectors: Array) -> Array:
        """B⁻¹ times each vector along the last axis."""
        if not vectors.size:
            return vectors
        columns = vectors.reshape(-1, len(self.factor)).T
        solved, _ = lapack.dpotrs(self.factor, columns, lower=True)
        return np.asarray(solved.T.reshape(vectors.shape))

    @property
    def _error_per_residual(self) -> float:
        return self.largest_root / self.alpha

    @cached_property
    def _inverse(self) -> Array:
        lower, _ = lapack.dpotri(self.factor, lower=True)
        inverse = np.asarray(lower.T)
        # LAPACK fills one triangle. It is mirrored in strips, which spares a second matrix.
        for strip in blocks(np.arange(len(inverse)), width=1, values=128):
            start = strip[0]
            end = strip[-1] + 1
            inverse[end:, start:end] = inverse[start:end, end:].T
            inverse[start:end, start:end] += np.triu(inverse[start:end, start:end], 1).T
        return inverse

    @cached_property
    def _norm(self) -> float:
        """A bound on the spectral norm of B."""
        return float(self.roots**2 @ self.gram.values.diagonal() + self.alpha)

    @cached_property
    def _inverse_residual(self) -> float:
        """The allowance for ‖B·G − I‖, where G is the computed inverse.

        An inverse from Cholesky's factor leaves a residual of the order of eps·‖B‖·‖G‖.
        """
        inverse_norm = min(1 / self.alpha, float(np.linalg.norm(self._inverse)))
        return EPS * (math.sqrt(len(self.coef)) + 8) * self._norm * inverse_norm


def _at(vectors: Array, positions: Array) -> Array:
    """Each edit's vectors at that edit's positions: (edits, a, n), (edits, b) to (edits, a, b)."""
    return np.take_along_axis(vectors, positions[:, None, :], axis=2)

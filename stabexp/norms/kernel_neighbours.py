"""Distances from one kernel expansion to others, in the kernel's norm and in their predictions.

A neighbour that knows how the scores at the landmarks changed costs O(n) in the kernel's norm and
in the predictions on the training rows. Nothing here depends on the loss.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters.fits import LinearFits
from stabexp.adapters.kernel_fits import EditedKernelFits, KernelColumns, kernel_columns_of
from stabexp.data import rows
from stabexp.learners.arrays import EPS, dots, lengths
from stabexp.theory.kernels import KernelMatrix
from stabexp.theory.losses import sigmoid

_SIGMOID_SLOPE = 0.25  # its largest


class Shifts(NamedTuple):
    """How the scores at some points differ from those of one fit."""

    values: Array  # (fits, points)
    errors: Array  # (fits,), in the Euclidean norm


def columns_of(fits: LinearFits) -> KernelColumns:
    columns = kernel_columns_of(fits)
    assert columns
    return columns


def rkhs_error_factor(fits: LinearFits) -> float:
    """The most that an error of 1 in the `fits` counts in their kernel's norm."""
    gains = columns_of(fits).gains
    return math.nan if gains is None else gains.in_rkhs


def root_with_error(squares: Array, errors: Array) -> tuple[Array, Array]:
    """The roots of `squares` that are known to within `errors`, and the errors of those roots."""
    squares = np.maximum(squares, 0)
    roots = np.sqrt(squares)
    # |√a − √b| is at most |a − b|/√a, and at most √|a − b|.
    divisors = np.maximum(roots, np.sqrt(errors))
    return roots, errors / np.where(divisors > 0, divisors, 1)


def rkhs_distances(fit: LinearFits, others: LinearFits) -> tuple[Array, Array]:
    """The distances to `others`, whose columns start with those of `fit`, and their errors."""
    moves = _moves(fit, others)
    shifts = _known_shifts(fit, others)
    if shifts is None:
        shifts = _products(moves, columns_of(others).gram)
    # The stored coefficients are rounded, so the moves differ a little from those of the shifts.
    shift_lengths = lengths(shifts.values)
    rounding = 2 * EPS * lengths(others.coef[:, 0]) * shift_lengths
    rounding += EPS * math.sqrt(moves.shape[1]) * lengths(moves) * shift_lengths
    distances, errors = root_with_error(
        dots(moves, shifts.values), lengths(moves) * shifts.errors + rounding
    )
    return distances, errors + others.errors * rkhs_error_factor(others)


class KernelPredictions:
    """The `LocalExpansion` of a kernel `fit` for the root mean square output at the `points`.

    The `kind` of output is "scores" or "probabilities".
    """

    def __init__(self, fit: LinearFits, points: Features, kind: str) -> None:
        self.fit = fit
        self.has_sigmoid = kind == "probabilities"
        self.columns = columns_of(fit)
        self.points = points
        self.point_count = points.shape[0]

    def distances(self, fits: LinearFits) -> tuple[Array, Array]:
        shifts = self._shifts(fits)
        if self.has_sigmoid:
            shifts = self._through_sigmoid(shifts)
        root_of_count = math.sqrt(self.point_count)
        errors = shifts.errors / root_of_count + fits.errors * self.error_factor(fits)
        return lengths(shifts.values) / root_of_count, errors

    def error_factor(self, fits: LinearFits) -> float:
        columns = columns_of(fits)
        gains = columns.gains
        if gains is None:
            return math.nan
        # The error at a point x is at most √k(x, x) times the error in the kernel's norm.
        squared_gains = columns.kernel.diagonal(self._matrix) * gains.in_rkhs**2
        total = squared_gains.sum()
        if self._is_on_sample and columns.starts_with(self.columns):
            # That is needed only at the light rows and at those that the fit lacks. The sample's
            # own fit counts as lacking one, so that its neighbours are held to the same standard.
            lacking = fits.leaving.shape[1] if isinstance(fits, EditedKernelFits) else 1
            of_others = squared_gains[gains.light_rows].sum() + lacking * squared_gains.max()
            total = min(total, gains.on_sample**2 + of_others)
        slope = _SIGMOID_SLOPE if self.has_sigmoid else 1.0
        return slope * math.sqrt(total / self.point_count)

    def _through_sigmoid(self, shifts: Shifts) -> Shifts:
        before = self._scores
        changes = sigmoid(before.values + shifts.values) - sigmoid(before.values)
        rounding = 2 * EPS * math.sqrt(self.point_count)
        return Shifts(changes, _SIGMOID_SLOPE * (shifts.errors + 2 * before.errors) + rounding)

    def _shifts(self, fits: LinearFits) -> Shifts:
        columns = columns_of(fits)
        if not columns.starts_with(self.columns):
            scores = _products(fits.coef[:, 0], columns.at(self.points))
            return Shifts(scores.values - self._scores.values, scores.errors + self._scores.errors)
        known = _known_shifts(self.fit, fits)
        if known is not None and self._is_on_sample:
            return Shifts(known.values[:, : self.point_count], known.errors)
        return _products(_moves(self.fit, fits), columns.at(self.points))

    @cached_property
    def _matrix(self) -> Features:
        return rows.matrix(self.points)

    @cached_property
    def _is_on_sample(self) -> bool:
        return self.columns.has_landmarks(self._matrix)

    @cached_property
    def _scores(self) -> Shifts:
        return _products(self.fit.coef[:, 0], self.columns.at(self.points))


def _moves(fit: LinearFits, others: LinearFits) -> Array:
    """The change of the coefficients. Subtracting those first keeps a small distance accurate."""
    moves = others.coef[:, 0].copy()
    moves[:, : fit.coef.shape[2]] -= fit.coef[0, 0]
    return moves


def _known_shifts(fit: LinearFits, others: LinearFits) -> Shifts | None:
    """The shifts at the landmarks, if the `others` were solved as neighbours of this very fit."""
    if isinstance(others, EditedKernelFits) and np.array_equal(others.origin, fit.coef[0, 0]):
        return Shifts(others.shifts, others.shift_errors)
    return None


def _products(coef: Array, matrix: KernelMatrix) -> Shifts:
    return Shifts(coef @ matrix.values.T, matrix.rounding * lengths(coef))

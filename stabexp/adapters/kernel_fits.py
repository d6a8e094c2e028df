"""Fits of the form Σ c_j·k(x_j, ·), as linear fits in the columns k(·, x_j).

The rows x_j are called landmarks. Nothing here depends on the loss that the fits minimise.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
from scipy import sparse

from stabexp._types import Array, Estimator, Features
from stabexp.adapters.fits import LinearFits
from stabexp.data import rows
from stabexp.learners.solvers.kernel_ridge import ErrorGains
from stabexp.theory.kernels import Kernel, KernelMatrix

# From a sample's rows, one coefficient for each and the certified error, it makes the estimator
# that a plain fit gives.
ToMachine: TypeAlias = Callable[[Features, Array, float], Estimator]


@dataclass(eq=False)
class KernelColumns:
    """The encoder of fits on these `landmarks`, which are a float array or a CSR matrix."""

    kernel: Kernel
    landmarks: Features
    gram: KernelMatrix  # between the landmarks
    gains: ErrorGains | None = None  # None if nothing certifies the fits
    extends: "KernelColumns | None" = None  # the encoder whose landmarks are the first of these
    # The norm and the loss often ask for the same points one after the other.
    _last: tuple[Features, KernelMatrix] | None = field(default=None, init=False, repr=False)

    def __call__(self, X: Features) -> Array:
        return self.at(X).values

    def at(self, X: Features) -> KernelMatrix:
        """The kernel between the rows X and the landmarks. The caller must not change it."""
        if self._last is not None and self._last[0] is X:
            return self._last[1]
        points = rows.matrix(X)
        if self.has_landmarks(points):
            return self.gram
        if self.extends is not None:  # the other encoder keeps most of the values already
            old = self.extends.at(X)
            new = self.kernel.matrix(points, self.landmarks[old.values.shape[1] :])
            return KernelMatrix(np.hstack([old.values, new.values]), old.rounding + new.rounding)
        self._last = None  # its memory is freed before the next matrix is made
        matrix = self.kernel.matrix(points, self.landmarks)
        self._last = (X, matrix)
        return matrix

    def has_landmarks(self, points: Features) -> bool:
        """Whether these numeric rows are the landmarks, in the same order."""
        landmarks = self.landmarks
        if points.shape != landmarks.shape or sparse.issparse(points) != sparse.issparse(landmarks):
            return False
        return not (points != landmarks).sum()

    def starts_with(self, other: "KernelColumns") -> bool:
        """Whether the first of these columns are the `other` encoder's."""
        first = self.extends or self
        return first is other or (
            first.kernel == other.kernel and first.has_landmarks(other.landmarks)
        )

    def with_landmarks(self, new_rows: Features) -> "KernelColumns":
        """The encoder with further columns for these numeric rows."""
        n = self.landmarks.shape[0]
        landmarks = rows.stack(self.landmarks, new_rows)
        border = self.kernel.matrix(new_rows, landmarks)
        values = np.empty((landmarks.shape[0], landmarks.shape[0]))
        values[:n, :n] = self.gram.values
        values[n:] = border.values
        values[:n, n:] = border.values[:, :n].T
        gram = KernelMatrix(values, self.gram.rounding + 2 * border.rounding)
        return KernelColumns(self.kernel, landmarks, gram, self.gains, extends=self)


def kernel_columns_of(fits: object) -> KernelColumns | None:
    """The encoder of fits that are kernel expansions in the user's own columns, or else None."""
    if isinstance(fits, LinearFits) and isinstance(fits.encoder, KernelColumns):
        return fits.encoder
    return None


@dataclass
class KernelFits(LinearFits):
    """Fits whose encoder is a `KernelColumns`."""

    def can_expand_around(self, fit: LinearFits) -> bool:
        # The expansions for kernels take fits on any landmarks.
        if kernel_columns_of(self) and kernel_columns_of(fit):
            return True
        return super().can_expand_around(fit)


@dataclass(kw_only=True)
class EditedKernelFits(KernelFits):
    """Neighbours of one fit, which also know how its scores changed, and which rows they hold."""

    origin: Array  # the coefficients of that fit
    shifts: Array  # (fits, landmarks): the change of the score at each landmark
    shift_errors: Array  # (fits,), in the Euclidean norm
    leaving: Array  # (fits, k): the positions of the rows that each lacks
    # The landmarks that take those places, and their parts in `coef`. Removals have no columns.
    entering: Array
    entering_coef: Array
    to_machine: ToMachine

    def __getitem__(self, which: Array | list[int] | slice) -> "EditedKernelFits":
        return replace(
            self,
            coef=self.coef[which],
            errors=self.errors[which],
            shifts=self.shifts[which],
            shift_errors=self.shift_errors[which],
            leaving=self.leaving[which],
            entering=self.entering[which],
            entering_coef=self.entering_coef[which],
        )

    def put(self, positions: Array, fit: LinearFits) -> None:
        self.coef[positions] = 0
        self.coef[positions, :, : len(self.origin)] = fit.coef
        self.errors[positions] = fit.errors
        self.shifts[positions] = 0
        self.shift_errors[positions] = 0
        if self.entering.size:  # each row is replaced by itself
            self.entering[positions] = self.leaving[positions]
            self.entering_coef[positions] = self.origin[self.leaving[positions]]

    def estimators(self) -> Iterator[Estimator]:
        """Each fit as an estimator that holds the rows of its own sample, in their order."""
        assert isinstance(self.encoder, KernelColumns)
        for j, leaving in enumerate(self.leaving):
            coef = self.coef[j, 0].copy()
            np.subtract.at(coef, self.entering[j], self.entering_coef[j])
            landmark_of_row = np.arange(len(self.origin))
            if self.entering.size:
                landmark_of_row[leaving] = self.entering[j]
                coef = coef[: len(self.origin)]
                coef[leaving] = self.entering_coef[j]
            else:
                landmark_of_row = np.delete(landmark_of_row, leaving)
                coef = coef[landmark_of_row]
            own_rows = rows.take(self.encoder.landmarks, landmark_of_row)
            yield self.to_machine(own_rows, coef, float(self.errors[j]))

"""What the exact adapters of kernel machines share, whatever loss they minimise."""

from functools import partial

import numpy as np

from stabexp._types import Array, Estimator, Features
from stabexp.adapters.fits import LinearFits
from stabexp.adapters.kernel_fits import EditedKernelFits, KernelColumns, KernelFits
from stabexp.adapters.minimised import Minimised
from stabexp.data import rows
from stabexp.data.changes import Changes, Replacements
from stabexp.learners.solvers.kernel_ridge import KernelNeighbours, LandmarkEdits
from stabexp.theory.kernels import Kernel

# A batch edits at most so many rows in all. Each holds a few vectors of n values, and each new row
# is a landmark of the whole batch.
_ROWS_PER_BATCH = 256


class MinimisedKernel(Minimised):
    """Its fits are linear in the kernel's values at the sample's rows."""

    holds_kernel = True
    needs_rkhs = True

    def changes_per_batch(self, changes: Changes) -> int:
        return max(_ROWS_PER_BATCH // changes.at.shape[1], 1)

    def _to_machine(self, X: Features, landmarks: Features, coef: Array, error: float) -> Estimator:
        """The estimator as a fit on the `landmarks` leaves it. X gives the names of the columns."""
        raise NotImplementedError

    @staticmethod
    def _columns_on(X: Features, kernel: Kernel) -> KernelColumns:
        landmarks = rows.matrix(X).copy()
        gram = kernel.matrix(landmarks, landmarks)
        gram.values.flags.writeable = False
        return KernelColumns(kernel, landmarks, gram)

    def _as_kernel_fit(
        self, X: Features, encoder: KernelColumns, coef: Array, error: float, solution: object
    ) -> KernelFits:
        def to_estimator(coef: Array, intercepts: Array | None, error: float) -> Estimator:
            return self._to_machine(X, encoder.landmarks.copy(), coef[0], error)

        return KernelFits(
            coef[None, None],
            np.array([error]),
            self.target,
            calibrated=self.objective.loss.calibrated,
            model=solution,
            to_estimator=to_estimator,
            encoder=encoder,
        )

    def _as_edited_fits(
        self,
        fit: LinearFits,
        X: Features,
        edits: LandmarkEdits,
        encoder: KernelColumns,
        neighbours: KernelNeighbours,
    ) -> EditedKernelFits:
        return EditedKernelFits(
            neighbours.coef[:, None],
            neighbours.errors,
            self.target,
            calibrated=fit.calibrated,
            encoder=encoder,
            origin=fit.coef[0, 0],
            shifts=neighbours.shifts,
            shift_errors=neighbours.shift_errors,
            leaving=edits.leaving,
            entering=edits.entering,
            entering_coef=neighbours.entering_coef,
            to_machine=partial(self._to_machine, X),
        )

    def _landmark_edits(
        self, changes: Changes, encoder: KernelColumns
    ) -> tuple[LandmarkEdits, KernelColumns]:
        """The changes as edits, and an encoder that has a landmark for each row that enters."""
        shape = changes.at.shape
        if not isinstance(changes, Replacements):
            nothing = np.empty((len(changes), 0))
            return LandmarkEdits(changes.at, nothing.astype(int), nothing, nothing), encoder

        X_new, y_new = changes.incoming()
        weights = np.ones(shape)
        if self.weights is not None:
            # With weights, the new rows are picked from the sample itself, and bring theirs along.
            assert changes.picks is not None
            weights = self.weights[changes.picks]
        if changes.picks is not None and encoder.has_landmarks(rows.matrix(changes.X)):
            entering = changes.picks.copy()
        else:
            entering = encoder.landmarks.shape[0] + np.arange(changes.at.size).reshape(shape)
            encoder = encoder.with_landmarks(rows.matrix(X_new))
        targets = self.target.for_loss(y_new).reshape(shape)
        return LandmarkEdits(changes.at, entering, targets, weights), encoder

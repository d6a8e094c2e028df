"""One run of SGD on one sample, and its twins.

A twin is the same run, with the same index stream, on a sample in which some rows are replaced.
"""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from stabexp._types import Array
from stabexp.errors import RunError
from stabexp.learners.arrays import lengths
from stabexp.learners.solvers.edits import RowEdits
from stabexp.theory.losses import LOSSES
from stabexp.theory.sgd import Descent
from stabexp.theory.user_loss import UserLoss

# Fewer twins than this gain nothing from running side by side.
_FEWEST_SIDE_BY_SIDE = 4

# A run has diverged if ‖h‖ is this many times the most that stable steps could reach.
_DIVERGED_NORM_RATIO = 100

# So has a run whose root mean square score is this many times the largest target.
_DIVERGED_SCORE_RATIO = 10
_MOST_SCORED_ROWS = 256


class DivergenceError(RunError, ValueError):
    """SGD diverged. This is a ValueError too, as in scikit-learn."""


class Run:
    """Runs SGD on (X, y) when it is made, and raises DivergenceError if the run diverges.

    Attributes
    ----------
    ends : the number of steps at each snapshot. They are evenly spaced, and the last is T.
    path : the output that the run would give if it stopped at each snapshot; shape (snapshots, d).
    coef : the output of the whole run.
    largest : the largest ‖x‖ and the largest |y| in the sample.
    """

    error = 0.0  # the run is the algorithm itself, not an approximation to something else

    def __init__(self, X: Array, y: Array, descent: Descent, snapshots: int = 1) -> None:
        from stabexp.learners import sgd_loops  # importing numba takes half a second

        self.descent = descent
        self.snapshot_steps = _snapshot_ends(len(descent.steps), snapshots)
        checkpoints = self.snapshot_steps
        if descent.average:  # a window's sum is the difference of the running sums at its two ends
            checkpoints = np.union1d(
                self.snapshot_steps, descent.window_starts(self.snapshot_steps)
            )
        is_built_in = not isinstance(descent.loss, UserLoss)
        self._spec = sgd_loops.RunSpec(
            X=X,
            y=y,
            stream=descent.stream,
            steps=descent.steps,
            checkpoints=checkpoints,
            loss_index=list(LOSSES).index(descent.loss.name) if is_built_in else 0,
            tau=descent.loss.tau,
            lam=descent.lam,
            radius=descent.radius,
            batch=descent.batch,
            momentum=descent.momentum,
            sums_iterates=descent.average > 0,
        )
        self._records = self._descend(X, y)
        B = float(lengths(X).max())
        Y = float(np.abs(y).max())
        self.largest = (B, Y)
        self.path = self._path_from(self._records)
        self._check_not_diverged(self.path, B, Y)
        self.coef = self.path[-1].copy()

    @cached_property
    def first_visits(self) -> Array:
        """For each row, the number of steps before its first visit, or T if it is never visited."""
        stream = self.descent.stream
        never = len(self.descent.steps) * self.descent.batch
        first_positions = np.full(len(self._spec.y), never)
        np.minimum.at(first_positions, stream, np.arange(len(stream)))
        return np.asarray(first_positions // self.descent.batch)

    def twin_paths(self, edits: RowEdits) -> Array:
        """The `path` of the twin for each edit, with the shape (twins, snapshots, d)."""
        from numba import config

        # Under NUMBA_DISABLE_JIT the loops run as plain Python, which has no vector instructions.
        if len(edits) < _FEWEST_SIDE_BY_SIDE or config.DISABLE_JIT:
            records = self._run_twins_one_by_one(edits)
        else:
            records = self._run_twins_side_by_side(edits)
        paths = self._path_from(records)
        largest_of_new_rows = (lengths(edits.X).max(), np.abs(edits.y).max())
        B, Y = np.maximum(self.largest, largest_of_new_rows)
        self._check_not_diverged(paths, B, Y)
        return paths

    def _descend(self, X: Array, y: Array) -> Array:
        """The records of this run on the sample (X, y)."""
        from stabexp.learners.sgd_loops import descend

        # As plain Python, the loop would warn where h is 0 or huge.
        with np.errstate(all="ignore"), self._callback_id() as callback_id:
            return descend(self._spec._replace(X=X, y=y, callback_id=callback_id))

    @contextmanager
    def _callback_id(self) -> Iterator[int]:
        """The address at which the loops find a user's slope, or 0 for a built-in loss.

        It is valid only inside the block, so it is never stored: a run may be pickled.
        """
        loss = self.descent.loss
        if not isinstance(loss, UserLoss):
            yield 0
            return
        from stabexp.learners.user_slope import callback_for

        callback = callback_for(loss)
        yield id(callback)

    def _run_twins_one_by_one(self, edits: RowEdits) -> Array:
        records = []
        for j in range(len(edits)):
            X, y = edits.replaced_sample(self._spec.X, self._spec.y, j)
            records.append(self._descend(X, y))
        return np.array(records)

    def _run_twins_side_by_side(self, edits: RowEdits) -> Array:
        from stabexp.learners.sgd_loops import descend_twins

        shared_steps = self.first_visits[edits.rows].min(axis=1)
        order = np.argsort(shared_steps, kind="stable")
        ordered = edits[order]
        records = np.tile(self._records, (len(edits), 1, 1))
        with self._callback_id() as callback_id:
            spec = self._spec._replace(callback_id=callback_id)
            descend_twins(
                records, spec, order, ordered.rows, ordered.X, ordered.y, shared_steps[order]
            )
        return records

    def _path_from(self, records: Array) -> Array:
        """Turn records of shape (..., checkpoints, d) into outputs of shape (..., snapshots, d)."""
        if not self.descent.average:
            return records
        starts = self.descent.window_starts(self.snapshot_steps)
        at_end = np.searchsorted(self._spec.checkpoints, self.snapshot_steps)
        at_start = np.searchsorted(self._spec.checkpoints, starts)
        window_lengths = self.snapshot_steps - starts
        with np.errstate(all="ignore"):  # the sums of a run that diverged may be infinite
            window_sums = records[..., at_end, :] - records[..., at_start, :]
            return np.asarray(window_sums / window_lengths[:, None])

    def _check_not_diverged(self, path: Array, B: float, Y: float) -> None:
        """Raise DivergenceError if an output is far too large. B and Y bound ‖x‖ and |y|."""
        descent = self.descent
        outputs = path[..., -1, :]
        # With stable steps, each one adds at most η·‖gradient at 0‖ to ‖h‖. Any step may cross a
        # kink, so there the steeper side counts.
        slope = descent.loss.lipschitz(0 if descent.loss.is_smooth else math.inf, Y)
        limit = _DIVERGED_NORM_RATIO * descent.steps.sum() * B * slope
        limit = min(limit, sys.float_info.max)  # a user's slope may overflow
        limit /= 1 - descent.momentum
        with np.errstate(all="ignore"):
            is_within_limit = (lengths(outputs) <= limit).all()  # False for NaN too
            if is_within_limit and not self._scores_dwarf_targets(outputs, Y):
                return

        momentum_advice = ", lower the momentum" if descent.momentum else ""
        if isinstance(descent.loss, UserLoss) and descent.loss.is_smooth:
            is_step_known = descent.loss.max_curvature is not None
            if (
                not is_step_known
                or descent.steps[0] * descent.smoothness(B) <= 1 - descent.momentum
            ):
                raise DivergenceError(
                    f"SGD diverged with step={descent.steps[0]:g}, or the slope of the loss "
                    f"{descent.loss.name!r} overflowed. Use a smaller step{momentum_advice}, scale "
                    "the data, or set radius."
                )
        safe_step = (1 - descent.momentum) / descent.smoothness(B)
        raise DivergenceError(
            f"SGD diverged with step={descent.steps[0]:g}. Use a step size of at most "
            f"{safe_step:.3g}{momentum_advice}, scale the features, or set radius."
        )

    def _scores_dwarf_targets(self, outputs: Array, Y: float) -> bool:
        """A second test of divergence, for runs with momentum, averaging or batches.

        Those can diverge while ‖h‖ is still well below its limit, unless a projection or a bounded
        slope holds them back.
        """
        descent = self.descent
        if not (descent.momentum or descent.average or descent.batch > 1):
            return False
        if descent.radius < math.inf or descent.loss.lipschitz(math.inf, Y) < math.inf:
            return False
        stride = math.ceil(len(self._spec.y) / _MOST_SCORED_ROWS)
        scores = outputs @ self._spec.X[::stride].T
        mean_squares = np.square(scores).mean(axis=-1)
        return bool((mean_squares > (_DIVERGED_SCORE_RATIO * Y) ** 2).any())


def _snapshot_ends(T: int, snapshots: int) -> Array:
    """⌈kT/count⌉ for k = 1, …, count, with at most one snapshot for each of the T steps."""
    count = min(snapshots, T)
    return (T * np.arange(1, count + 1) + count - 1) // count

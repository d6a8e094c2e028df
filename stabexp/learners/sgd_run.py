"""One run of SGD on one sample, and its twins, which share its index stream."""

import math
from functools import cached_property

import numpy as np

from stabexp._types import Array
from stabexp.errors import RunError
from stabexp.learners.solvers.arrays import lengths
from stabexp.learners.solvers.edits import RowEdits
from stabexp.theory.losses import LOSSES
from stabexp.theory.sgd import Descent


class DivergenceError(RunError, ValueError):
    """SGD ran away. It is a ValueError too, as in scikit-learn."""


class Run:
    """`path` holds what it would give if it stopped after each of `ends` steps."""

    error = 0.0  # the run is the algorithm itself, not an approximation to something else

    def __init__(self, X: Array, y: Array, descent: Descent, snapshots: int = 1) -> None:
        from stabexp.learners import sgd_loops  # importing numba takes half a second

        self.descent, self.loops, T = descent, sgd_loops, len(descent.steps)
        count = min(snapshots, T)
        self.ends = marks = -(-T * np.arange(1, count + 1) // count)
        if descent.average:
            marks = np.union1d(self.ends, descent.window_starts(self.ends))
        self.course = sgd_loops.Course(
            X,
            y,
            descent.stream,
            descent.steps,
            marks,
            list(LOSSES).index(descent.loss.name),
            descent.loss.tau,
            descent.lam,
            descent.radius,
            descent.batch,
            descent.momentum,
            descent.average > 0,
        )
        self.records = sgd_loops.descend(self.course)
        self.largest = float(lengths(X).max()), float(np.abs(y).max())
        self.path = self._checked(self.records, *self.largest)
        self.coef = self.path[-1].copy()

    @cached_property
    def first_visits(self) -> Array:
        """For each row, how many steps come before its first visit; all, if there is none."""
        stream, run = self.descent.stream, self.descent
        first = np.full(len(self.course.y), len(run.steps) * run.batch)
        np.minimum.at(first, stream, np.arange(len(stream)))
        return np.asarray(first // run.batch)

    def paths(self, swaps: RowEdits) -> Array:
        """The `path` of each twin."""
        if len(swaps) < 4:  # too few to gain from running side by side
            samples = (swaps.replaced_sample(*self.course[:2], j) for j in range(len(swaps)))
            records = np.array(
                [self.loops.descend(self.course._replace(X=X, y=y)) for X, y in samples]
            )
        else:
            parting = self.first_visits[swaps.rows].min(axis=1)
            order = np.argsort(parting, kind="stable")
            twins, records = swaps[order], np.tile(self.records, (len(swaps), 1, 1))
            self.loops.descend_twins(
                records, self.course, order, twins.rows, twins.X, twins.y, parting[order]
            )
        entering = lengths(swaps.X).max(), np.abs(swaps.y).max()
        return self._checked(records, *np.maximum(self.largest, entering))

    def _swings(self, ends: Array, Y: float) -> bool:
        """Whether scores dwarf the targets. These variants can get there well below the limit."""
        run = self.descent
        is_variant = run.momentum or run.average or run.batch > 1
        if not is_variant or min(run.radius, run.loss.lipschitz(math.inf, Y)) < math.inf:
            return False
        some = self.course.X[:: -(-len(self.course.y) // 256)]
        return bool((np.square(ends @ some.T).mean(axis=-1) > (10 * Y) ** 2).any())

    def _checked(self, records: Array, B: float, Y: float) -> Array:
        """The path from the records, unless it ran away."""
        run, path = self.descent, records
        # With stable steps ‖h‖ grows by at most η·‖gradient at 0‖ a step.
        limit = 100 * run.steps.sum() * B * run.loss.lipschitz(0, Y) / (1 - run.momentum)
        with np.errstate(all="ignore"):
            if run.average:
                starts = run.window_starts(self.ends)
                late, early = np.searchsorted(self.course.marks, [self.ends, starts])
                path = (records[..., late, :] - records[..., early, :]) / (self.ends - starts)[
                    :, None
                ]
            if (lengths(path[..., -1, :]) <= limit).all() and not self._swings(path[..., -1, :], Y):
                return path
        s = (run.loss.max_curvature or 0) * B**2 + 2 * run.lam
        raise DivergenceError(
            f"SGD diverged with step={run.steps[0]:g}. Use a step size of at most "
            f"{(1 - run.momentum) / s:.3g}{', lower the momentum' if run.momentum else ''}, scale "
            "the features, or set radius."
        )

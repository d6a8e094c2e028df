"""The distance between twins along their training.

Twins are two runs of a learner that share every random choice, one on S and one on a neighbour.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from stabexp._types import Array
from stabexp.adapters.fits import Fits, LinearFits
from stabexp.adapters.learner import Paths
from stabexp.adapters.scoring import Scoring
from stabexp.data.changes import Changes
from stabexp.engine.fitted import FittedSample
from stabexp.errors import Unsupported
from stabexp.execution.guard import Failure
from stabexp.execution.records import Record
from stabexp.learners.arrays import blocks
from stabexp.norms.affine import CoefficientSpace
from stabexp.theory.stability import Problem

PART = "part: "  # before the name of a part of the norm, in a table's columns
PARTIAL_FIT_NOTE = (
    "Each step of the trajectory is one call of partial_fit on all rows. That is a run of its own, "
    "and need not end where fit does."
)

_VALUES_AT_ONCE = 2**16  # the twins' snapshots are measured in blocks of about this many numbers

# Gives named scores of one snapshot, such as its risks.
Scorer = Callable[[Fits], dict[str, float]]


@dataclass
class Trajectory(Record):
    """The columns of a table with a line for each pair of twins and each snapshot."""

    shared: dict[str, Array]  # the same for every pair, with the shape (snapshots,)
    pairs: dict[str, Array] = field(default_factory=dict)  # broadcast to (pairs, snapshots)
    no_bound: str = ""  # why there is no column "bound", if there is none

    def columns(self, first_pair: int = 0) -> dict[str, Array]:
        """All the columns as flat arrays. The pairs are numbered from `first_pair`."""
        count, snapshots = self.pairs["distance"].shape
        columns = {"pair": first_pair + np.arange(count)[:, None]} | self.shared | self.pairs
        return {
            name: np.broadcast_to(values, (count, snapshots)).ravel()
            for name, values in columns.items()
        }


def from_paths(base: FittedSample, changes: Changes, paths: Paths, problem: Problem) -> Trajectory:
    """The trajectory of twins that a fast path ran side by side, with its sure bound."""
    columns = _distances_along(base, paths, len(changes))
    columns["first_visit"] = paths.first_visit[:, None]
    trajectory = Trajectory({"step": paths.steps, "epochs": paths.epochs}, columns)
    bound = _running_bound(base, changes, problem)
    if isinstance(bound, Unsupported):
        trajectory.no_bound = bound.reason
    else:
        trajectory.pairs["bound"] = bound
    return trajectory


def empirical_risks(base: FittedSample, paths: Paths, scoring: Scoring) -> Array:
    """The mean loss on S of each snapshot of the run on S."""
    snapshots = np.arange(len(paths.steps))
    means = [
        scoring.losses(paths.base[block], base.X, base.y).mean(axis=1)
        for block in blocks(snapshots, len(base.y))
    ]
    return np.concatenate(means)


def _distances_along(base: FittedSample, paths: Paths, count: int) -> dict[str, Array]:
    """The distances of `count` twins, and those within each part, as (twins, snapshots)."""
    snapshots = len(paths.steps)
    base_points = base.space.embed(paths.base)  # the shape is (snapshots, width)
    twins_at_once = max(_VALUES_AT_ONCE // base_points.size, 1)
    by_block = []
    for start in range(0, count, twins_at_once):
        fits = paths.twins[start * snapshots : (start + twins_at_once) * snapshots]
        differences = base.space.embed(fits).reshape(-1, *base_points.shape) - base_points
        if not isinstance(base.space, CoefficientSpace):  # equal fits may round differently
            coef = fits.coef.reshape(len(differences), snapshots, -1)
            is_equal = (coef == paths.base.coef[:, 0]).all(axis=2)
            differences[is_equal] = 0
        by_block.append(_norms(base, differences.reshape(len(fits), -1)))

    columns = {}
    for name in by_block[0]:
        columns[name] = np.concatenate([block[name] for block in by_block]).reshape(
            count, snapshots
        )
    return columns


def _running_bound(base: FittedSample, changes: Changes, problem: Problem) -> Array | Unsupported:
    if isinstance(base.space, CoefficientSpace) and base.space.q >= 2:
        assert isinstance(base.fit, LinearFits)
        return base.learner.running_bound(base.fit, problem, changes.at)
    return Unsupported("α does not bound this norm; use norm=2")


def from_passes(base: FittedSample, changes: Changes, score: Scorer = lambda _: {}) -> Trajectory:
    """The trajectory from calls of `partial_fit`, in one run for S and one for each neighbour.

    `score` is applied to each snapshot of the run on S, and its results become columns.
    """
    steps = np.arange(1, base.learner.snapshots + 1)
    shape = (len(changes), len(steps))
    trajectory = Trajectory(
        shared={"step": steps, "epochs": steps.astype(float)},
        pairs={name: np.full(shape, np.nan) for name in _norms(base, base.point)},
        no_bound="the learner states none",
    )
    base_run = base.attempt(partial(_run_on_sample, base, score))
    if isinstance(base_run, Failure):
        trajectory.failures = dict.fromkeys(range(len(changes)), base_run.message)
        return trajectory
    base_points, scores = base_run
    for name in scores[0]:
        trajectory.shared[name] = np.array([snapshot[name] for snapshot in scores])

    for pair in range(len(changes)):
        distances = base.attempt(partial(_run_twin, base, changes, pair, base_points))
        if isinstance(distances, Failure):
            trajectory.failures[pair] = distances.message
            continue
        for name, values in trajectory.pairs.items():
            values[pair] = distances[name]
    return trajectory


def _run_on_sample(base: FittedSample, score: Scorer) -> tuple[list[Array], list[dict[str, float]]]:
    """The point and the scores of each snapshot of the run on S."""
    points = []
    scores = []
    for fit in base.learner.passes(base.X, base.y, base.seed):
        points.append(_finite_point(base, fit))
        # An attempt of its own keeps the scoring from using up random numbers that the twins get.
        outcome = base.attempt(partial(score, fit))
        if isinstance(outcome, Failure):
            raise outcome.error
        scores.append(outcome)
    return points, scores


def _run_twin(
    base: FittedSample, changes: Changes, pair: int, base_points: list[Array]
) -> dict[str, list[float]]:
    """One twin's distance to the run on S at each snapshot, by the name of the column."""
    X, y = changes.apply(base.X, base.y, pair)
    distances: dict[str, list[float]] = {}
    for fit, base_point in zip(base.learner.passes(X, y, base.seed), base_points, strict=True):
        difference = _finite_point(base, fit) - base_point
        for name, norms in _norms(base, difference).items():
            distances.setdefault(name, []).append(norms[0])
    return distances


def _finite_point(base: FittedSample, fit: Fits) -> Array:
    point: Array = base.space.embed(fit)
    if not np.isfinite(point).all():
        raise ValueError("the fit holds NaN or infinite values")
    return point


def _norms(base: FittedSample, vectors: Array) -> dict[str, Array]:
    """The norm of each row of `vectors`, and its norm within each part, by the column's name."""
    origin = np.zeros((1, vectors.shape[1]))
    parts = {PART + name: norms for name, norms in base.space.parts(origin, vectors).items()}
    return {"distance": base.space.distances(origin, vectors)} | parts

"""The distance between twins along their training."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.adapters.fits import Fits, LinearFits
from stabexp.adapters.learner import Paths
from stabexp.data.changes import Changes
from stabexp.engine.fitted import FittedSample
from stabexp.errors import Unsupported
from stabexp.execution.guard import Failure
from stabexp.execution.records import Record
from stabexp.norms.affine import CoefficientSpace
from stabexp.theory.stability import Problem

PART = "part: "  # before the name of a part of the norm, in a table's columns
IN_PASSES = (
    "Each step of the trajectory is one call of partial_fit on all rows. That is a run of its own, "
    "and need not end where fit does."
)


@dataclass
class Trajectory(Record):
    """`pairs` has a row for each change, and `shared` is the same for all; by column name."""

    shared: dict[str, Array]
    pairs: dict[str, Array] = field(default_factory=dict)
    no_bound: str = ""

    def columns(self, first_pair: int = 0) -> dict[str, Array]:
        """With a line for each pair and snapshot."""
        count, length = self.pairs["distance"].shape
        found = {"pair": first_pair + np.arange(count)[:, None]} | self.shared | self.pairs
        return {k: np.broadcast_to(v, (count, length)).ravel() for k, v in found.items()}


def of_paths(base: FittedSample, changes: Changes, paths: Paths, problem: Problem) -> Trajectory:
    """From twins that ran side by side."""
    space, count, length = base.space, len(changes), len(paths.steps)
    own, each = space.embed(paths.own), []
    size = max(2**16 // own.size, 1) * length
    for start in range(0, count * length, size):
        twins = paths.twins[start : start + size]
        moves = space.embed(twins).reshape(-1, *own.shape) - own
        if not isinstance(space, CoefficientSpace):  # equal fits may round differently
            moves[
                (twins.coef.reshape(len(moves), length, -1) == paths.own.coef[:, 0]).all(axis=2)
            ] = 0
        each.append(_sizes(base, moves.reshape(len(twins), -1)))
    pairs = {k: np.concatenate([e[k] for e in each]).reshape(count, length) for k in each[0]}
    found = Trajectory({"step": paths.steps, "epochs": paths.epochs}, pairs)
    pairs["first_visit"] = paths.first_visit[:, None]
    bound: Array | Unsupported = Unsupported("α does not bound this norm; use norm=2")
    if isinstance(space, CoefficientSpace) and space.q >= 2:
        assert isinstance(base.fit, LinearFits)
        bound = base.learner.running_bound(base.fit, problem, changes.at)
    if isinstance(bound, Unsupported):
        found.no_bound = bound.reason
    else:
        pairs["bound"] = bound
    return found


def of_passes(
    base: FittedSample, changes: Changes, score: Callable[[Fits], dict[str, float]] = lambda _: {}
) -> Trajectory:
    """From one run for S and one for each neighbour. `score` sees each snapshot of the first."""
    learner, steps = base.learner, np.arange(1, base.learner.snapshots + 1)

    def embedded(fit: Fits) -> Any:
        if not np.isfinite(point := base.space.embed(fit)).all():
            raise ValueError("the fit holds NaN or infinite values")
        return point

    def own_run() -> list[tuple[Any, dict[str, float]]]:
        # Looking must not use up random numbers that the twins still have.
        passes = learner.passes(base.X, base.y, base.seed)
        return [(embedded(fit), _aside(base, partial(score, fit))) for fit in passes]

    def twin_run(j: int, points: list[Any]) -> None:
        passes = learner.passes(*changes.apply(base.X, base.y, j), base.seed)
        each = [_sizes(base, embedded(fit) - own) for fit, own in zip(passes, points, strict=True)]
        for name, values in found.pairs.items():
            values[j] = [sizes[name][0] for sizes in each]

    names = _sizes(base, base.point)
    blank = {name: np.full((len(changes), len(steps)), np.nan) for name in names}
    found = Trajectory({"step": steps, "epochs": 1.0 * steps}, blank, "the learner states none")
    if isinstance(seen := base.attempt(own_run), Failure):
        found.failures = dict.fromkeys(range(len(changes)), seen.message)
        return found
    found.shared |= {name: np.array([scores[name] for _, scores in seen]) for name in seen[0][1]}
    for j in range(len(changes)):
        outcome = base.attempt(partial(twin_run, j, [point for point, _ in seen]))
        if isinstance(outcome, Failure):
            found.failures[j] = outcome.message
    return found


def _aside(base: FittedSample, work: Callable[[], dict[str, float]]) -> dict[str, float]:
    if isinstance(found := base.attempt(work), Failure):
        raise found.error
    return found


def _sizes(base: FittedSample, moves: Array) -> dict[str, Array]:
    origin = np.zeros((1, moves.shape[1]))
    parts = {PART + name: part for name, part in base.space.parts(origin, moves).items()}
    return {"distance": base.space.distances(origin, moves)} | parts

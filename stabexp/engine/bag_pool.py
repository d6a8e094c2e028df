"""One pool of bags that answers every removal from a forest or a bagging ensemble."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from stabexp._types import Array, Features
from stabexp.adapters.bagged import Bagged
from stabexp.adapters.scoring import Scoring
from stabexp.adapters.target import Target
from stabexp.data.changes import Changes
from stabexp.engine import bag_estimates
from stabexp.engine.bag_estimates import FEWEST_BAGS, VALUES_PER_BLOCK, CentredPool, Outputs
from stabexp.engine.seeds import fit_seed
from stabexp.errors import RunError
from stabexp.execution.guard import Failure, attempt
from stabexp.execution.records import Record

BAGS_PER_UNIT = 25

_BLOCKS_HELD = 16  # the most arrays of `VALUES_PER_BLOCK` numbers that an estimate holds at once
_BYTES_PER_NODE = 64  # of a tree, beside the node's outputs
_OPERATIONS_PER_SECOND = 2e10  # in a matrix product on one core
_SECONDS_PER_PAIR = 1e-7  # for the rest of the arithmetic on one removal and one bag


class BagFailedError(RunError):
    """A bag failed. Those that do tend to lack a rare row, so none may be dropped."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"A bag could not be fitted ({reason}), and a pool without it would mislead. Pass "
            "bags=0 (--bags 0) to refit instead."
        )
        self.reason = reason


@dataclass
class Bags(Record):
    """The bags of one work unit."""

    outputs: Outputs  # at the points, scaled so that the Euclidean norm is the root mean square
    lacks: Array  # (bags, removals) as packed bits: whether the bag lacks all the removed rows
    out_of_bag: Array  # for each removed row, its summed outputs in the bags that lack its removal
    explained: Array  # (bags, points, outputs), at the points that are explained


class PoolEstimates(NamedTuple):
    """The arrays have one entry for each removal. It is NaN if too few bags lack or contain it."""

    distance: Array
    standard_error: Array
    lacking: Array  # how many bags lack the removed rows
    held_out: Array
    reseeded: float  # how far a new seed moves an ensemble of the learner's own size
    explained: Array  # (removals, points, outputs): the whole pool minus the bags that lack it
    explained_error: Array  # its standard error


def removed_rows(removals: Changes, n: int) -> sparse.csr_array:
    """A matrix of the shape (removals, n), with a 1 for each row that a removal takes."""
    numbers = []
    positions = []
    for which, equal_sized in removals.by_size():
        numbers.append(np.repeat(which, equal_sized.at.shape[1]))
        positions.append(equal_sized.at.ravel())
    entries = (np.concatenate(numbers), np.concatenate(positions))
    return sparse.csr_array((np.ones(len(entries[0])), entries), shape=(len(removals), n))


def output_width(target: Target, y: Array, X: Features, points: Features | None) -> int:
    """How many numbers the outputs of one bag hold."""
    point_count = X.shape[0] if points is None else points.shape[0]
    return int(point_count * target.encode(y[:1]).shape[1])


@dataclass
class BagPool:
    """The plan of a pool of `count` bags. `points` is None for the rows of X."""

    bagged: Bagged
    X: Features
    y: Array
    points: Features | None
    removed: sparse.csr_array  # see `removed_rows`
    count: int
    seed: int
    is_required: bool  # the user asked for it, so refits may not take its place
    explained: Features | None = None  # points at which each removal's signed effect is wanted

    def __getstate__(self) -> dict[str, object]:
        cached = ("_preprocessed", "_preprocessed_explained")
        return {name: value for name, value in vars(self).items() if name not in cached}

    @property
    def units(self) -> int:
        return math.ceil(self.count / BAGS_PER_UNIT)

    @property
    def _shape(self) -> tuple[int, int, int]:
        """The bags, the numbers in the outputs of each, and the removals."""
        width = output_width(self.bagged.learner.target, self.y, self.X, self.points)
        return self.count, width, self.removed.shape[0]

    @property
    def estimation_seconds(self) -> float:
        """The rough time of `estimate`."""
        bags, _, removals = self._shape
        products = bag_estimates.operations(*self._shape) / _OPERATIONS_PER_SECOND
        return products + _SECONDS_PER_PAIR * bags * removals

    def bytes_needed(self, workers: int) -> float:
        """The peak memory of the records, of the estimates, and of the units that are growing."""
        bags, width, removals = self._shape
        n = len(self.y)
        columns = self.bagged.learner.outputs
        records = bags * (4 * width + removals / 4) + 8 * self.units * (width + n * columns)
        estimates = 8 * _BLOCKS_HELD * VALUES_PER_BLOCK
        if bag_estimates.prefers_gram(bags, width, removals):
            estimates += 2 * 8 * bags**2
        tree = 2 * n * (_BYTES_PER_NODE + 8 * (columns + 1))
        return float(records + estimates + workers * BAGS_PER_UNIT * (tree + 4 * 8 * width))

    @cached_property
    def _preprocessed(self) -> tuple[Features, Features | None]:
        return self.bagged.preprocess(self.X, None, self.points)

    @cached_property
    def _preprocessed_explained(self) -> Features | None:
        if self.explained is None:
            return None
        return self.bagged.preprocess(self.X, None, self.explained)[1]

    def grow(self, number: int) -> Record:
        """Grow the bags of one unit. Returns `Bags`, or a plain record of the failure."""
        seed = fit_seed(self.seed, "bags", number)
        count = min(BAGS_PER_UNIT, self.count - number * BAGS_PER_UNIT)
        outcome = attempt(partial(self._grow, count, seed), seed)
        if isinstance(outcome, Failure):
            return Record(failures={number: outcome.message})
        return outcome

    def _grow(self, count: int, seed: int) -> Bags:
        features, points = self._preprocessed
        learner = self.bagged.learner
        kind = "probabilities" if learner.target.classes else "scores"
        rows_per_removal = np.diff(self.removed.indptr)
        outputs = []
        lacks = []
        explained = []
        out_of_bag = np.zeros((self.removed.nnz, learner.outputs))
        for fit, drawn_rows in self.bagged.grow(features, self.y, count, seed):
            lacks_removal = self.removed @ np.bincount(drawn_rows, minlength=len(self.y)) == 0
            at_rows = fit.outputs(features, kind)[0]
            at_points = at_rows if points is None else fit.outputs(points, kind)[0]
            is_out_of_bag = np.repeat(lacks_removal, rows_per_removal)
            out_of_bag += is_out_of_bag[:, None] * at_rows[self.removed.indices]
            outputs.append(at_points.ravel() / math.sqrt(len(at_points)))
            lacks.append(lacks_removal)
            if self._preprocessed_explained is not None:
                explained.append(fit.outputs(self._preprocessed_explained, kind)[0])
        at_explained = np.array(explained) if explained else np.empty((count, 0, 0))
        packed = np.packbits(lacks, axis=1)
        return Bags(Outputs.of(np.array(outputs)), packed, out_of_bag, at_explained)

    def estimate(self, records: Sequence[Record], scoring: Scoring) -> PoolEstimates:
        """Answer every removal from the records of all the units."""
        units = []
        for record in records:
            if not isinstance(record, Bags):
                raise BagFailedError(next(iter(record.failures.values())))
            units.append(record)
        removals = self.removed.shape[0]
        pool = CentredPool([unit.outputs for unit in units], removals)
        packed = np.concatenate([unit.lacks for unit in units])

        distance = np.full(removals, np.nan)
        standard_error = np.full(removals, np.nan)
        lacking = np.zeros(removals, dtype=int)
        at_explained = np.concatenate([unit.explained for unit in units])
        explained, explained_error = np.full((2, removals, *at_explained.shape[1:]), np.nan)
        step = max(VALUES_PER_BLOCK // (8 * self.count), 1)  # in bytes, of eight removals each
        for start in range(0, packed.shape[1], step):
            which = np.arange(8 * start, min(8 * (start + step), removals))
            bits = np.unpackbits(packed[:, start : start + step], axis=1, count=len(which))
            lacks = np.ascontiguousarray(bits.T, dtype=bool)
            lacking[which] = lacks.sum(axis=1)
            has_enough = np.minimum(lacking[which], self.count - lacking[which]) >= FEWEST_BAGS
            estimates = pool.estimate(lacks[has_enough])
            distance[which[has_enough]] = estimates.distance
            standard_error[which[has_enough]] = estimates.standard_error
            if at_explained.size:
                effects, errors = bag_estimates.signed_effects(at_explained, lacks[has_enough])
                explained[which[has_enough]] = effects
                explained_error[which[has_enough]] = errors

        weights = self.bagged.learner.weights
        if weights is not None:  # a row that cannot be drawn changes no bag
            is_never_drawn = (self.removed @ weights == 0) & (lacking == self.count)
            distance[is_never_drawn] = 0
            standard_error[is_never_drawn] = 0
            explained[is_never_drawn] = 0
            explained_error[is_never_drawn] = 0
        held_out = self._held_out_losses(units, lacking, scoring)
        reseeded = pool.spread * math.sqrt(2 / self.bagged.ensemble.n_estimators)
        return PoolEstimates(
            distance, standard_error, lacking, held_out, reseeded, explained, explained_error
        )

    def _held_out_losses(self, units: list[Bags], lacking: Array, scoring: Scoring) -> Array:
        """For each removal, the weighted mean loss of the out-of-bag predictions of its rows."""
        learner = self.bagged.learner
        positions = self.removed.indices
        removal_of_row = np.repeat(np.arange(len(lacking)), np.diff(self.removed.indptr))
        totals = sum(unit.out_of_bag for unit in units)
        outputs = totals / np.maximum(lacking, 1)[removal_of_row, None]
        if scoring.kind == "labels":
            outputs = _likeliest_labels(outputs, learner.target)
        targets = learner.target.encode(self.y[positions])
        losses = scoring._of_outputs(outputs[None], targets[None])[0]

        weights = np.ones(len(positions))
        if learner.weights is not None:  # rows with no weight at all count equally
            has_weight = self.removed @ learner.weights > 0
            weights = np.where(has_weight[removal_of_row], learner.weights[positions], 1)
        means = np.bincount(removal_of_row, weights * losses) / np.bincount(removal_of_row, weights)
        return np.where(lacking >= FEWEST_BAGS, means, np.nan)


def _likeliest_labels(probabilities: Array, target: Target) -> Array:
    """The likeliest class of each target, encoded in the same columns as the probabilities."""
    blocks = []
    start = 0
    for classes in target.classes:
        width = 1 if len(classes) == 2 else len(classes)
        block = probabilities[:, start : start + width]
        start += width
        if width == 1:
            blocks.append(block > 0.5)
        else:
            blocks.append(block.argmax(axis=1)[:, None] == np.arange(width))
    return np.concatenate(blocks, axis=1, dtype=float)

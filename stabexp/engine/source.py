"""The user's data as the engine draws from it: checked, seeded by name, with fixed test points."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeAlias, TypeGuard

import numpy as np
from scipy import sparse

from stabexp._types import Array, DataLike, Features, Sample
from stabexp.adapters import seeding
from stabexp.data import rows
from stabexp.data.synthetic import (
    Support,
    SyntheticClassification,
    SyntheticOneHot,
    SyntheticRegression,
)
from stabexp.data.table import Table
from stabexp.engine.seeds import fit_seed, stream
from stabexp.errors import InputError, RunError, check_number, one_line

_FEWEST_POINTS = 4000  # on which a fit is evaluated
_MOST_POINTS = 200_000
_LOSS_POINTS = 1000  # at which the losses of two fits are compared

# Each trial keeps its outputs at this many rows.
_WATCHED_ROWS_OF_TABLE = 2000
_WATCHED_ROWS_OF_DISTRIBUTION = 500

_BOUND_TOLERANCE = 1e-9  # rounding may take a row this far beyond a declared bound, relatively

# The samples of exactly these types need no checks.
_BUILT_IN = (Table, SyntheticRegression, SyntheticClassification, SyntheticOneHot)


class Distribution(Protocol):
    """Anything that draws samples (X, y). It may declare a `feature_bound` and a `target_bound`."""

    def sample(self, n: int, rng: np.random.Generator, /) -> tuple[DataLike, DataLike]: ...


# What a public function takes as `data`: a distribution, or a function of n that returns one.
DistributionLike: TypeAlias = Distribution | Callable[[int], Distribution]


def evaluation_size(n: int) -> int:
    """How many points evaluate a fit on n rows.

    The number is well above n, since a local learner changes on about 1/n of the space.
    """
    return min(max(10 * n, _FEWEST_POINTS), _MOST_POINTS)


@dataclass(frozen=True)
class EvaluationPoints:
    """The fixed points on which all fits of one size are evaluated.

    Fields that hold the same rows hold the same object, so `is` tells when work can be shared.
    """

    risk: Sample  # for the risk: a whole table or a finite support, and otherwise `norm`
    norm: Sample  # for the prediction norm
    loss: Sample  # for the change of the loss between two fits: the first rows of `norm`
    exact: bool  # `risk` is the whole distribution, so the risk has no sampling error
    risk_rows: Array | slice  # for a table, the positions of the rows in `risk`
    norm_rows: Array  # for a table, the positions of the rows in `norm`
    probabilities: Array | None = None  # of the rows of `risk`, unless they are equal


class Source:
    """A checked distribution, with the seed from which a study's draws derive.

    Attributes
    ----------
    whole : the user's data.
    data : what samples are drawn from, which is `whole` without any held-out rows.
    held_out : the rows that `holdout` set aside, or None.
    table : `data` if its type is exactly `Table`, and otherwise None.
    finite : `data` if it draws its rows as a `Table` does, and otherwise None. A subclass of
        `Table` may do so, although it gets its evaluation points as any distribution does.
    """

    def __init__(self, data: object, seed: int, holdout: float | None = None) -> None:
        self.whole = _checked_distribution(data)
        self.seed = seed
        self.notes: list[str] = []

        self.data = self.whole
        self.held_out: Sample | None = None
        if holdout is not None:
            self.data, self.held_out = _split(_table_to_split(data), holdout, seed)
        self.table = self.data if type(self.data) is Table else None
        self.sampled_table: Table | None = None
        if isinstance(self.data, Table) and type(self.data).sample is Table.sample:
            self.sampled_table = self.data

        self.feature_bound = self._declared_bound("feature_bound")
        self.target_bound = self._declared_bound("target_bound")
        X, _ = self.draw(2, stream(seed, "shape"))
        self.d: int = X.shape[1] if X.ndim == 2 else 1
        self.is_sparse = sparse.issparse(X)

        # Each cache holds only its latest entry.
        self._watched_by_n: dict[int, Features] = {}
        self._points_by_size: dict[int, EvaluationPoints] = {}

    def __getstate__(self) -> dict[str, object]:
        # A worker draws the fixed points again from their seed.
        state: dict[str, object] = vars(self) | {"_watched_by_n": {}, "_points_by_size": {}}
        state.pop("population", None)
        return state

    @property
    def target_unit(self) -> float:
        """What a change of 1 in y is in the table's own units."""
        if isinstance(self.data, Table) and self.data._scaling:
            return float(self.data._scaling.y_spread)
        return 1.0

    def _declared_bound(self, name: str) -> float:
        bound = getattr(self.data, name, None)
        return math.inf if bound is None else check_number(name, bound, ends="[]")

    def draw(self, n: int, rng: np.random.Generator) -> Sample:
        """A sample of n rows. One from a user's distribution is checked and copied."""
        if isinstance(self.data, _BUILT_IN) and type(self.data) in _BUILT_IN:
            return self.data.sample(n, rng)
        try:
            raw_X, raw_y = self.data.sample(n, rng)
        except Exception as error:
            raise RunError(
                f"data.sample({n}, rng) failed ({one_line(error)}). It must return (X, y)."
            ) from error
        if not self.notes:
            self.notes = rows.index_order_cautions(raw_X, raw_y)
        # These are copies, in case the distribution fills the same arrays each time.
        X = rows.as_features(raw_X).copy()
        y = rows.as_targets(np.array(raw_y), X.shape[0])
        if len(y) != n:
            raise InputError(f"data.sample({n}, rng) gave {len(y)} rows. It must give {n}.")
        if self.feature_bound < math.inf:
            longest = rows.largest_norm(X) if rows.is_numeric(X) else math.nan
            _check_bound("feature_bound", self.feature_bound, longest)
        if self.target_bound < math.inf and rows.is_numeric(y):
            _check_bound("target_bound", self.target_bound, float(np.abs(y * 1.0).max()))
        return X, y

    def undrawn(self, n: int, purpose: str, *key: int) -> Array | None:
        """A mask of the table's rows that `draw` leaves out, given the stream of that name.

        It is None if there is no table, or if rows are held out, since those serve instead.
        """
        if self.sampled_table is None or self.held_out:
            return None
        drawn = self.sampled_table._drawn(n, stream(self.seed, purpose, *key))
        return np.asarray(np.bincount(drawn, minlength=len(self.sampled_table)) == 0)

    def unseen(self, n: int, undrawn: Array | None) -> Sample:
        """Some rows that a sample does not hold. For a table, they are among the `undrawn` ones."""
        if self.sampled_table is None or undrawn is None:
            return self._test_rows(n)
        positions = np.flatnonzero(undrawn)
        stride = max(math.ceil(len(positions) / _FEWEST_POINTS), 1)
        return _rows_at(self.sampled_table, positions[::stride])

    def watched(self, n: int) -> Features:
        """The rows on which the fits of different trials are compared."""
        if n not in self._watched_by_n:
            X, _ = self._test_rows(n)
            most = _WATCHED_ROWS_OF_DISTRIBUTION if self.table is None else _WATCHED_ROWS_OF_TABLE
            self._watched_by_n = {n: rows.take(X, np.arange(min(X.shape[0], most)))}
        return self._watched_by_n[n]

    def _test_rows(self, n: int) -> Sample:
        return self.points(n).norm if self.held_out is None else self.held_out

    @cached_property
    def population(self) -> Sample:
        """Rows that stand for the distribution, to learn its classes and its columns."""
        if type(self.whole) is Table:
            return self.whole.X, self.whole.y
        return self.draw(_FEWEST_POINTS, stream(self.seed, "population"))

    def checked_points(self, points: DataLike) -> Features:
        """The user's `points` in the columns of the samples. A table encodes and scales them."""
        if type(self.whole) is Table:
            return self.whole._points(points)
        X, _ = self.population
        return rows.as_points(points, X)

    def large_sample(self, size: int) -> Sample:
        """Rows that stand for the distribution in a forecast, and that no fit is made on."""
        rng = stream(self.seed, "forecast")
        if self.table is None:
            return self.draw(size, rng)
        positions = rng.permutation(len(self.table))[: 5 * size]
        return _rows_at(self.table, np.sort(positions))

    def points(self, n: int) -> EvaluationPoints:
        """The fixed points for fits on n rows."""
        size = evaluation_size(n)
        if size not in self._points_by_size:
            self._points_by_size = {}  # free the last ones before drawing more
            self._points_by_size = {size: self._draw_points(size)}
        return self._points_by_size[size]

    def _draw_points(self, size: int) -> EvaluationPoints:
        rng = stream(self.seed, "evaluation", size)
        if self.table is not None:
            return _points_of_table(self.table, size, rng)
        drawn = self.draw(size, rng)
        risk = drawn
        probabilities = None
        support = self._support()
        if support is not None:
            X, y, probabilities = support
            risk = (X, y)
        return EvaluationPoints(
            risk=risk,
            norm=drawn,
            loss=_loss_points(drawn),
            exact=support is not None,
            risk_rows=slice(None),
            norm_rows=np.arange(0),
            probabilities=probabilities,
        )

    def _support(self) -> Support | None:
        """Every possible example with its probability, if a built-in distribution lists them.

        A gap near 0 is as small as the error of test points, so it needs the exact risk.
        """
        if type(self.data) in _BUILT_IN and hasattr(self.data, "_support"):
            support: Support | None = self.data._support()
            return support
        return None


def _can_sample(data: object) -> TypeGuard[Distribution]:
    is_pandas = hasattr(data, "iloc")  # a DataFrame has a `sample` method with another meaning
    return callable(getattr(data, "sample", None)) and not is_pandas


def _checked_distribution(data: object) -> Distribution:
    if not _can_sample(data):
        raise InputError(
            f"data must have a method sample(n, rng) that returns (X, y), but it is a "
            f"{type(data).__name__}. For rows that you have, pass stabexp.Table(X, y)."
        )
    if isinstance(data, Table) and (data._groups is not None or data._weights is not None):
        raise InputError(
            "A study draws single rows with equal chances, so it takes no group or weight. "
            "Leave them out, or use influence."
        )
    return data


def _check_bound(name: str, declared: float, largest: float) -> None:
    if not largest <= declared * (1 + _BOUND_TOLERANCE):  # NaN fails too
        raise InputError(
            f"The data declares {name}={declared:g} but gave a row of size {largest:g}. "
            "The bound must cover every row that can be drawn: raise it, or remove it."
        )


def _rows_at(table: Table, positions: Array) -> Sample:
    return rows.take(table.X, positions), table.y[positions]


def _points_of_table(table: Table, size: int, rng: np.random.Generator) -> EvaluationPoints:
    """The risk is taken over the whole table, and the norm over at most `size` random rows."""
    norm_rows = rng.permutation(len(table))[:size]
    norm = _rows_at(table, norm_rows)
    holds_every_row = len(norm_rows) == len(table)
    return EvaluationPoints(
        risk=norm if holds_every_row else (table.X, table.y),
        norm=norm,
        loss=_loss_points(norm),
        exact=True,
        risk_rows=norm_rows if holds_every_row else slice(None),
        norm_rows=norm_rows,
    )


def _loss_points(norm_points: Sample) -> Sample:
    X, y = norm_points
    if len(y) <= _LOSS_POINTS:
        return norm_points
    first = np.arange(_LOSS_POINTS)
    return rows.take(X, first), y[first]


def _table_to_split(data: object) -> Table:
    if type(data) is not Table:
        raise InputError(
            "holdout sets rows of a Table aside. Other data is tested on new draws; leave it out."
        )
    return data


def size_after_holdout(data: object, holdout: float) -> int:
    """How many of a table's rows are left to draw from."""
    count = len(_table_to_split(data))
    size = count - round(check_number("holdout", holdout, 0, 1) * count)
    if not 2 <= size <= count - 2:
        raise InputError(
            f"holdout={holdout:g} of {count:,} rows leaves fewer than two on one side. Change it."
        )
    return size


def _split(table: Table, holdout: float, seed: int) -> tuple[Table, Sample]:
    """The table to draw from, and the held-out rows."""
    size = size_after_holdout(table, holdout)
    order = stream(seed, "holdout").permutation(len(table))
    return table._part(np.sort(order[:size])), _rows_at(table, order[size:])


def at_sizes(
    data: DistributionLike, sizes: list[int], seed: int, holdout: float | None = None
) -> dict[int, Source]:
    """The source for each size. All sizes share one, unless `data` is a function of n."""
    if not callable(data) or hasattr(data, "sample"):
        return dict.fromkeys(sizes, Source(data, seed, holdout))
    sources = {}
    for n in sizes:
        try:
            with seeding.global_seed(fit_seed(seed, "data", n)):
                distribution = data(n)
        except Exception as error:
            raise InputError(
                f"Calling data with n={n} failed ({one_line(error)}). "
                "Pass a distribution, or a function from n to one."
            ) from error
        sources[n] = Source(distribution, seed, holdout)
    return sources

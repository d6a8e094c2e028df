"""The user's data as the engine draws from it: checked, seeded by name, with fixed test points."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from stabexp._types import Array, Features, Sample
from stabexp.adapters import settings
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

_LOSS_POINTS = 1000
_WATCHED = {True: 2000, False: 500}  # on a table or not; each trial keeps its outputs there


def evaluation_size(n: int) -> int:
    """Well above n, since a local learner changes on about 1/n of the space."""
    return min(max(10 * n, 4000), 200_000)


@dataclass(frozen=True)
class EvaluationPoints:
    """The fixed points on which all fits of one size are evaluated."""

    risk: Sample  # a whole table or a finite support, else `norm`
    norm: Sample
    loss: Sample  # the first of `norm`
    exact: bool
    order: Array | slice  # of a table's rows in `risk`
    norm_rows: Array  # of a table, those in `norm`
    chances: Array | None = None  # of the rows of `risk`, unless they are equal


class Source:
    def __init__(self, data: Any, seed: int, holdout: float | None = None) -> None:
        if not callable(getattr(data, "sample", None)) or hasattr(data, "iloc"):
            raise InputError(
                f"data must have a method sample(n, rng) that returns (X, y), but it is a "
                f"{type(data).__name__}. For rows that you have, pass stabexp.Table(X, y)."
            )
        if isinstance(data, Table) and not (data._groups is None and data._weights is None):
            raise InputError(
                "A study draws single rows with equal chances, so it takes no group or weight. "
                "Leave them out, or use influence."
            )
        self.whole, self.held_out = data, None
        if holdout is not None:
            data, self.held_out = _split(data, holdout, seed)
        self.data, self.seed = data, seed
        self.notes: list[str] = []
        self.table = data if type(data) is Table else None
        # A subclass has evaluation points of its own, but may draw its rows as a table does.
        draws_rows = isinstance(data, Table) and type(data).sample is Table.sample
        self.finite: Table | None = data if draws_rows else None
        self.trusted = type(data) in (
            Table,
            SyntheticRegression,
            SyntheticClassification,
            SyntheticOneHot,
        )
        self.feature_bound = self._bound("feature_bound")
        self.target_bound = self._bound("target_bound")
        X, _ = self.draw(2, stream(seed, "shape"))
        self.d = X.shape[1] if X.ndim == 2 else 1
        self.is_sparse = sparse.issparse(X)
        self._watched: tuple[int, Features] | None = None
        self._points: tuple[int, EvaluationPoints] | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A worker draws the fixed points again from their seed.
        return {k: v for k, v in vars(self).items() if k != "population"} | {
            "_points": None,
            "_watched": None,
        }

    @property
    def target_unit(self) -> float:
        """What a change of 1 in y is in the table's own units."""
        scaling = self.data._scaling if isinstance(self.data, Table) else None
        return float(scaling.y_spread) if scaling else 1.0

    def _bound(self, name: str) -> float:
        bound = getattr(self.data, name, None)
        return math.inf if bound is None else check_number(name, bound, ends="[]")

    def draw(self, n: int, rng: np.random.Generator) -> Sample:
        if self.trusted:
            return self.data.sample(n, rng)  # type: ignore[no-any-return]
        try:
            X, y = self.data.sample(n, rng)
        except Exception as error:
            raise RunError(
                f"data.sample({n}, rng) failed ({one_line(error)}). It must return (X, y)."
            ) from error
        self.notes = self.notes or rows.on_pairing(X, y)
        # Copies, in case the source fills the same arrays each time.
        X, y = rows.as_features(X).copy(), np.array(y)
        y = rows.as_targets(y, X.shape[0])
        if len(y) != n:
            raise InputError(f"data.sample({n}, rng) gave {len(y)} rows. It must give {n}.")
        if self.feature_bound < math.inf:
            longest = rows.largest_norm(X) if rows.is_numeric(X) else math.nan
            self._check("feature_bound", self.feature_bound, longest)
        if self.target_bound < math.inf and rows.is_numeric(y):
            self._check("target_bound", self.target_bound, float(np.abs(y * 1.0).max()))
        return X, y

    def undrawn(self, n: int, purpose: str, *key: int) -> Array | None:
        """Which rows of a table `draw` leaves out, given the stream of that name."""
        if self.finite is None or self.held_out:
            return None
        drawn = self.finite._drawn(n, stream(self.seed, purpose, *key))
        return np.asarray(np.bincount(drawn, minlength=len(self.finite)) == 0)

    def unseen(self, n: int, undrawn: Array | None) -> Sample:
        """Some rows that a sample does not hold, given a table's `undrawn` ones."""
        if self.finite is None or undrawn is None:
            return self.held_out or self.points(n).norm
        at = np.flatnonzero(undrawn)
        at = at[:: -(-len(at) // evaluation_size(1)) or 1]
        return rows.take(self.finite.X, at), self.finite.y[at]

    def watched(self, n: int) -> Features:
        """The rows on which the fits of different trials are compared."""
        if self._watched is None or self._watched[0] != n:
            X = (self.held_out or self.points(n).norm)[0]
            self._watched = (
                n,
                rows.take(X, np.arange(min(X.shape[0], _WATCHED[self.table is not None]))),
            )
        return self._watched[1]

    @staticmethod
    def _check(name: str, declared: float, found: float) -> None:
        if not found <= declared * (1 + 1e-9):
            raise InputError(
                f"The data declares {name}={declared:g} but gave a row of size {found:g}. "
                "The bound must cover every row that can be drawn: raise it, or remove it."
            )

    @cached_property
    def population(self) -> Sample:
        """Rows that stand for the distribution, to learn its classes and its columns."""
        if self.table is not None:
            return self.whole.X, self.whole.y
        return self.draw(evaluation_size(1), stream(self.seed, "population"))

    def points(self, n: int) -> EvaluationPoints:
        size = evaluation_size(n)
        if self._points is None or self._points[0] != size:
            self._points = None  # free the last one first
            self._points = size, self._draw_points(size)
        return self._points[1]

    def _support(self) -> Support | None:
        """A gap near 0 is as small as the error of test points, so it needs the exact risk."""
        return self.data._support() if self.trusted and hasattr(self.data, "_support") else None

    def large_sample(self, size: int) -> Sample:
        """Rows that stand for the distribution in a forecast, and that no fit is made on."""
        rng = stream(self.seed, "forecast")
        if self.table is None:
            return self.draw(size, rng)
        at = np.sort(rng.permutation(len(self.table))[: 5 * size])
        return rows.take(self.table.X, at), self.table.y[at]

    def _draw_points(self, size: int) -> EvaluationPoints:
        rng = stream(self.seed, "evaluation", size)
        in_risk: Array | slice = slice(None)
        order = np.arange(0)
        if self.table is None:
            risk = norm = self.draw(size, rng)
        else:
            order = rng.permutation(len(self.table))[:size]
            norm = rows.take(self.table.X, order), self.table.y[order]
            risk, in_risk = (
                (norm, order)
                if len(order) == len(self.table)
                else ((self.table.X, self.table.y), in_risk)
            )
        first = np.arange(_LOSS_POINTS)
        loss = norm if len(norm[1]) <= _LOSS_POINTS else (rows.take(norm[0], first), norm[1][first])
        if support := self._support():
            return EvaluationPoints(support[:2], norm, loss, True, in_risk, order, support[2])
        return EvaluationPoints(risk, norm, loss, self.table is not None, in_risk, order)


def pool_size(data: Any, holdout: float) -> int:
    """How many of a table's rows are left to draw from."""
    if type(data) is not Table:
        raise InputError(
            "holdout sets rows of a Table aside. Other data is tested on new draws; leave it out."
        )
    size = len(data) - round(check_number("holdout", holdout, 0, 1) * len(data))
    if not 2 <= size <= len(data) - 2:
        raise InputError(
            f"holdout={holdout:g} of {len(data):,} rows leaves fewer than two on one side. Change "
            "it."
        )
    return size


def _split(table: Table, holdout: float, seed: int) -> tuple[Table, Sample]:
    size = pool_size(table, holdout)
    order = stream(seed, "holdout").permutation(len(table))
    return table._part(np.sort(order[:size])), (
        rows.take(table.X, order[size:]),
        table.y[order[size:]],
    )


def at_sizes(
    data: Any, sizes: list[int], seed: int, holdout: float | None = None
) -> dict[int, Source]:
    """From a distribution, or from a function that gives one for each n."""
    if not callable(data) or hasattr(data, "sample"):
        return dict.fromkeys(sizes, Source(data, seed, holdout))
    sources = {}
    for n in sizes:
        try:
            with settings.global_seed(fit_seed(seed, "data", n)):
                given = data(n)
        except Exception as error:
            raise InputError(
                f"Calling data with n={n} failed ({one_line(error)}). "
                "Pass a distribution, or a function from n to one."
            ) from error
        sources[n] = Source(given, seed, holdout)
    return sources

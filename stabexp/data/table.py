"""A table of rows as a population."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from stabexp._types import Array, Features
from stabexp.data import rows
from stabexp.data.encoding import MAX_CELLS, Encoding, Scaling, encoding_of
from stabexp.errors import InputError

_MOST_CLASSES = 20


class Table:
    """The rows of (X, y) as a population, drawn with replacement.

    Samples are then independent and identically distributed, and the risk is an exact mean.

    Parameters
    ----------
    X, y : an array, a DataFrame or a sparse matrix, and its targets.
    row_names : by default the frame's index, or else the positions.
    name, notes : what results call the table, and say of it.

    Examples
    --------
    >>> import stabexp
    >>> stabexp.Table([[3.0, 4.0], [0.0, 1.0]], [1, 0]).feature_bound
    5.0
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        row_names: Iterable[Any] | None = None,
        name: str = "table",
        notes: Iterable[str] = (),
    ) -> None:
        self.X: Features = rows.as_features(X)
        self.y: Array = rows.as_targets(y, self.X.shape[0])
        if row_names is None:
            row_names = X.index if isinstance(X, pd.DataFrame | pd.Series) else range(len(self.y))
        self.row_names: Array = pd.Index(list(row_names), tupleize_cols=False).to_numpy()
        if len(self.row_names) != len(self.y):
            raise InputError(
                f"There are {len(self.row_names)} row names for {len(self.y)} rows. Give one each."
            )
        self.name = name
        self.notes = (*notes, *rows.on_pairing(X, y))
        self._targets = _target_names(y, self.y)
        self._encoding: Encoding | None = None
        self._scaling: Scaling | None = None
        self._as_given = self.X, self.y  # before any encoding and scaling
        self._groups: Array | None = None  # these two are columns that `read_table` set aside
        self._weights: Array | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        return f"Table({self.name!r}, {len(self)} rows, {len(rows.column_names(self.X))} columns)"

    def sample(self, n: int, rng: np.random.Generator) -> tuple[Features, Array]:
        """Draw `n` rows with replacement."""
        positions = self._drawn(n, rng)
        return rows.take(self.X, positions), self.y[positions]

    def _drawn(self, n: int, rng: np.random.Generator) -> Array:
        return np.random.default_rng(rng).integers(len(self), size=n)

    @cached_property
    def feature_bound(self) -> float | None:
        """B: the length of the longest row, or None if a cell is missing or is not a number."""
        return rows.largest_norm(self.X) if rows.is_finite(self.X) else None

    @cached_property
    def target_bound(self) -> float | None:
        """Y: the largest absolute target, or None if the targets are not numbers."""
        return float(np.abs(self.y.astype(float)).max()) if rows.is_numeric(self.y) else None

    def encoded(self) -> "Table":
        """The table with numeric columns in their own units, and missing values filled."""
        if sparse.issparse(self.X) or self._scaling:
            return self
        encoding, notes = encoding_of(frame := _as_frame(self.X))
        table = self._derive(encoding(frame), self.y, notes)
        table._encoding = self._encoding or encoding
        return table

    def _points(self, given: Any) -> Features:
        """New rows in the columns of X. Those in the original columns are encoded and scaled."""
        points, original = rows.as_features(given, "points"), self._as_given[0]
        is_named = isinstance(points, pd.DataFrame)
        is_ready = points.shape[1:] == self.X.shape[1:] and (
            not is_named or set(rows.column_names(points)) == set(rows.column_names(self.X))
        )
        if not is_ready or not (rows.is_finite(points) or self.X is original):
            points = rows.like(original, points, "points")
            points = self._encoding(_as_frame(points)) if self._encoding else points
            points = self._scaling(rows.dense(points)) if self._scaling else points
        return rows.as_points(points, self.X)

    def standardized(self, *, scale_target: bool | None = None) -> "Table":
        """The table encoded, scaled and given a constant feature, so that ‖x‖ ≤ 1.

        With `scale_target` the target is centred and scaled to |y| ≤ 1. By default it is, unless
        it looks like class labels: text, or at most 20 distinct whole numbers.
        """
        if self._scaling:  # scaling twice would lose the way back to the table's own units
            if scale_target is not None:
                raise InputError("This table is standardized already. Start from the original.")
            return self
        table = self.encoded()
        if np.prod(table.X.shape, dtype=float) > MAX_CELLS:
            raise InputError(
                f"Centring this sparse table would fill more than {MAX_CELLS:,} cells. "
                "Use it without standardized()."
            )
        Z, terms = rows.dense(table.X), rows.column_names(table.X)
        varies = np.ptp(Z, axis=0) > 0
        centre, spread = np.where(varies, Z.mean(axis=0), Z[0]), np.where(varies, Z.std(axis=0), 1)
        X = np.column_stack([(Z - centre) / spread, np.ones(len(Z))])
        radius = rows.largest_norm(X)
        notes = [
            "The features were centred, scaled to unit variance, given a constant feature and "
            f"divided by {radius:.4g}, so that no row is longer than 1."
        ]
        y, y_centre, y_spread = self.y, np.zeros(()), 1.0
        if not looks_like_classes(y) if scale_target is None else scale_target:
            if not rows.is_numeric(y):
                raise InputError("The target holds text and cannot be scaled. Use a classifier.")
            y_centre = y.mean(axis=0)
            y_spread = float(np.abs(y - y_centre).max()) or 1.0
            y = (y - y_centre) / y_spread
            notes.append(f"The target was centred and divided by {y_spread:.4g}, so that |y| ≤ 1.")
        constant = "(constant)" + "'" * sum(t.startswith("(constant)") for t in terms)
        result = table._derive(pd.DataFrame(X / radius, columns=[*terms, constant]), y, notes)
        result._scaling = Scaling(tuple(terms), centre, spread, radius, y_centre, y_spread)
        return result

    def _part(self, at: Array) -> "Table":
        """Some of the rows, in the same units."""
        part = Table(
            rows.take(self.X, at),
            self.y[at],
            row_names=self.row_names[at],
            name=self.name,
            notes=self.notes,
        )
        part._targets, part._scaling = self._targets, self._scaling
        return part

    def _derive(self, X: Features, y: Array, notes: list[str]) -> "Table":
        table = Table(X, y, row_names=self.row_names, name=self.name, notes=[*self.notes, *notes])
        table._targets, table._as_given = self._targets, self._as_given
        table._groups, table._weights, table._encoding = self._groups, self._weights, self._encoding
        return table


def _as_frame(X: Features) -> Any:
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, columns=rows.column_names(X))
    return frame.infer_objects()


def looks_like_classes(y: Array) -> bool:
    """Whether targets are text, or a few distinct whole numbers."""
    if y.dtype.kind not in "iuf":
        return True
    return bool((y == np.round(y)).all()) and len(np.unique(y)) <= _MOST_CLASSES


def _target_names(given: Any, y: Array) -> list[str]:
    if isinstance(given, pd.DataFrame):
        return [str(name) for name in given.columns]
    if y.ndim == 2:
        return [f"y{j}" for j in range(y.shape[1])]
    name = getattr(given, "name", None)
    return ["y" if name is None else str(name)]

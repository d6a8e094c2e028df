"""`Table`: a finite set of rows that serves as the population from which samples are drawn."""

from collections.abc import Hashable, Iterable
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from stabexp._types import Array, DataLike, Features, SeedLike
from stabexp.data import rows
from stabexp.data.encoding import MAX_CELLS, Encoding, Scaling, fit_encoding
from stabexp.data.frames import to_pandas
from stabexp.errors import InputError

_MAX_CLASSES = 20


class Table:
    """The rows of (X, y) as a population, drawn with replacement.

    Samples are then independent and identically distributed, and the risk is an exact mean.

    Parameters
    ----------
    X : array, sparse matrix, or table of pandas, Polars or Arrow
        The features.
    y : array
        The targets.
    row_names : array, optional
        What results call the rows; by default the frame's index, or else the positions.
    name : str, optional
        What results call the table.
    notes : list of str, optional
        Notes that results repeat.

    Examples
    --------
    >>> import stabexp
    >>> stabexp.Table([[3.0, 4.0], [0.0, 1.0]], [1, 0]).feature_bound
    5.0
    """

    def __init__(
        self,
        X: DataLike,
        y: DataLike,
        *,
        row_names: Iterable[Hashable] | None = None,
        name: str = "table",
        notes: Iterable[str] = (),
    ) -> None:
        X = to_pandas(X, "X")
        y = to_pandas(y, "y")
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
        self.notes = (*notes, *rows.index_order_cautions(X, y))
        self._targets = _target_names(y, self.y)
        self._encoding: Encoding | None = None
        self._scaling: Scaling | None = None
        self._original = self.X, self.y  # before any encoding and scaling
        # The columns that `read_table` set aside for its options `group`, `cluster` and `weight`.
        self._groups: Array | None = None
        self._clusters: Array | None = None
        self._weights: Array | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        return f"Table({self.name!r}, {len(self)} rows, {len(rows.column_names(self.X))} columns)"

    def sample(self, n: int, rng: SeedLike) -> tuple[Features, Array]:
        """Draw rows with replacement.

        Parameters
        ----------
        n : int
            The number of examples.
        rng : int or Generator
            The source of the randomness.

        Returns
        -------
        X, y
            The features and the targets.
        """
        positions = self._drawn(n, rng)
        return rows.take(self.X, positions), self.y[positions]

    def _drawn(self, n: int, rng: SeedLike) -> Array:
        """The positions of `n` rows drawn with replacement."""
        return np.random.default_rng(rng).integers(len(self), size=n)

    @cached_property
    def feature_bound(self) -> float | None:
        """B: the length of the longest row, or None if a cell is missing or is not a number."""
        return rows.largest_norm(self.X) if rows.is_finite(self.X) else None

    @cached_property
    def target_bound(self) -> float | None:
        """Y: the largest absolute target, or None if the targets are not numbers."""
        if not rows.is_numeric(self.y):
            return None
        return float(np.abs(self.y.astype(float)).max())

    def encoded(self) -> "Table":
        """The table with numeric columns in their own units, and missing values filled."""
        if sparse.issparse(self.X) or self._scaling:
            return self
        frame = _as_frame(self.X)
        encoding, notes = fit_encoding(frame)
        table = self._derive(encoding(frame), self.y, notes)
        if self._encoding is None:  # otherwise keep the encoding of the original columns
            table._encoding = encoding
        return table

    def _points(self, values: object, name: str = "points") -> Features:
        """Convert the user's evaluation points to the columns of X.

        Points that come in the table's original columns are encoded and scaled as the table was.
        """
        points = rows.as_features(values, name)
        original_X = self._original[0]
        needs_no_imputation = self.X is original_X or rows.is_finite(points)
        if not (self._has_same_columns(points) and needs_no_imputation):
            points = rows.convert_like(original_X, points, name)
            if self._encoding:
                points = self._encoding(_as_frame(points))
            if self._scaling:
                points = self._scaling(rows.dense(points))
        return rows.as_points(points, self.X, name)

    def _has_same_columns(self, points: Features) -> bool:
        if points.shape[1:] != self.X.shape[1:]:
            return False
        if not isinstance(points, pd.DataFrame):
            return True
        return set(rows.column_names(points)) == set(rows.column_names(self.X))

    def standardized(self, *, scale_target: bool | None = None) -> "Table":
        """The table encoded, scaled and given a constant feature, so that ‖x‖ ≤ 1.

        Parameters
        ----------
        scale_target : bool, optional
            Whether to centre the target and scale it to |y| ≤ 1. By default it is, unless it looks
            like class labels: text, or at most 20 distinct whole numbers.

        Returns
        -------
        Table
            A new table, whose notes say what was done.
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
        if scale_target is None:
            scale_target = not looks_like_classes(self.y)
        return table._scaled(scale_target)

    def _scaled(self, scale_target: bool) -> "Table":
        """Standardize a table that is already encoded."""
        Z = rows.dense(self.X)
        terms = rows.column_names(self.X)
        varies = np.ptp(Z, axis=0) > 0
        centre = np.where(varies, Z.mean(axis=0), Z[0])
        spread = np.where(varies, Z.std(axis=0), 1)
        X = np.column_stack([(Z - centre) / spread, np.ones(len(Z))])
        radius = rows.largest_norm(X)
        notes = [
            "The features were centred, scaled to unit variance, given a constant feature and "
            f"divided by {radius:.4g}, so that no row is longer than 1."
        ]

        y = self.y
        y_centre = np.zeros(())
        y_spread = 1.0
        if scale_target:
            y_centre, y_spread = _centre_and_spread(y)
            y = (y - y_centre) / y_spread
            notes.append(f"The target was centred and divided by {y_spread:.4g}, so that |y| ≤ 1.")

        # Primes keep the constant feature's name distinct from the table's own names.
        clashes = sum(term.startswith("(constant)") for term in terms)
        constant_name = "(constant)" + "'" * clashes
        table = self._derive(pd.DataFrame(X / radius, columns=[*terms, constant_name]), y, notes)
        table._scaling = Scaling(tuple(terms), centre, spread, radius, y_centre, y_spread)
        return table

    def _part(self, positions: Array) -> "Table":
        """The rows at `positions` as a table in the same units."""
        part = Table(
            rows.take(self.X, positions),
            self.y[positions],
            row_names=self.row_names[positions],
            name=self.name,
            notes=self.notes,
        )
        part._targets = self._targets
        part._scaling = self._scaling
        return part

    def _derive(self, X: Features, y: Array, notes: list[str]) -> "Table":
        """The same rows with transformed values, and with `notes` added."""
        table = Table(X, y, row_names=self.row_names, name=self.name, notes=[*self.notes, *notes])
        table._targets = self._targets
        table._original = self._original
        table._groups = self._groups
        table._clusters = self._clusters
        table._weights = self._weights
        table._encoding = self._encoding
        return table


def _as_frame(X: Features) -> pd.DataFrame:
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, columns=rows.column_names(X))
    return frame.infer_objects()


def _centre_and_spread(y: Array) -> tuple[Array, float]:
    """The mean of the targets, and the largest deviation from it (1 if they are constant)."""
    if not rows.is_numeric(y):
        raise InputError("The target holds text and cannot be scaled. Use a classifier.")
    centre = y.mean(axis=0)
    spread = float(np.abs(y - centre).max())
    if spread == 0:
        spread = 1.0
    return centre, spread


def looks_like_classes(y: Array) -> bool:
    """Whether targets are text, or a few distinct whole numbers."""
    if y.dtype.kind not in "iuf":
        return True
    return bool((y == np.round(y)).all()) and len(np.unique(y)) <= _MAX_CLASSES


def _target_names(original: object, y: Array) -> list[str]:
    """The names that the user's `original` targets carry, or else y, or y0, y1, ..."""
    if isinstance(original, pd.DataFrame):
        return [str(name) for name in original.columns]
    if y.ndim == 2:
        return [f"y{j}" for j in range(y.shape[1])]
    name = getattr(original, "name", None)
    return ["y" if name is None else str(name)]

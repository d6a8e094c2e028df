"""Encoding a table's columns as numbers, scaling them, and undoing the scaling of coefficients."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.data.options import option
from stabexp.errors import InputError

MAX_COLUMNS = 10_000
MAX_CELLS = 500_000_000  # 4 GB of float64
MISSING = "(missing)"
_SECONDS_PER_DAY = 86_400
_LISTED_LEVELS = 20


@dataclass(frozen=True)
class Scaling:
    """The map from encoded features z and the target to a standardized table's x and y.

    x = [(z − centre) / spread, 1] / radius and y = (target − y_centre) / y_spread.
    `terms` names the d columns of z, and `centre` and `spread` have shape (d,).
    """

    terms: tuple[str, ...]
    centre: Array
    spread: Array
    radius: float
    y_centre: Array
    y_spread: float

    def __call__(self, Z: Array) -> Array:
        """Scale encoded rows of shape (n, d) to shape (n, d + 1)."""
        return np.column_stack([(Z - self.centre) / self.spread, np.ones(len(Z))]) / self.radius

    def to_original_units(self, change: Array) -> Array:
        """Convert changes of a linear model's coefficients to the table's original units.

        `change` has shape (..., d + 2): the scaled features, the constant feature, the intercept.
        The result has shape (..., d + 1): the features z and the intercept.
        """
        slopes = change[..., :-2] / (self.spread * self.radius)
        intercept = change[..., -1] + change[..., -2] / self.radius - slopes @ self.centre
        return np.concatenate([slopes, intercept[..., None]], axis=-1) * self.y_spread


def is_text(column: pd.Series) -> bool:
    """Whether a column holds categories, as opposed to numbers or times."""
    return bool(column.dtype.kind not in "biufmM")


def labels(column: pd.Series) -> pd.Series:
    """A text column as strings, with a level of its own for missing cells."""
    return column.astype(object).where(column.notna(), MISSING).astype(str)


def levels(column: pd.Series) -> list[str]:
    """The distinct labels, commonest first. The first is the reference level and gets no column."""
    counts = labels(column).value_counts()
    return sorted(counts.index, key=lambda level: (-counts[level], level))


@dataclass(frozen=True)
class Encoding:
    """The rules that make a frame numeric: dummy coding for text, and median imputation.

    `columns` maps a text column to its levels, with the reference level first, and any other
    column to the median that fills its missing values.
    """

    columns: dict[Hashable, list[str] | float]

    def __call__(self, frame: pd.DataFrame) -> pd.DataFrame:
        encoded: list[tuple[str, Array]] = []
        for name, rule in self.columns.items():
            if isinstance(rule, list):
                encoded += _dummy_columns(name, frame[name], rule)
            else:
                filled = np.nan_to_num(_as_numbers(frame[name]), nan=rule)
                encoded.append((str(name), filled))
        if not encoded:
            raise InputError("No column varies between rows. Give the table at least one feature.")
        matrix = np.array([values for _, values in encoded], dtype=float).T
        return pd.DataFrame(matrix, columns=[name for name, _ in encoded])


def _dummy_columns(
    name: Hashable, column: pd.Series, known_levels: list[str]
) -> list[tuple[str, Array]]:
    """The name and the 0/1 values of a column for each level but the first."""
    text = labels(column).to_numpy()
    unknown = set(text) - set(known_levels)
    if unknown:
        raise InputError(
            f"Column '{name}' holds {min(unknown)!r}, which the table does not. "
            f"Use one of: {', '.join(known_levels[:_LISTED_LEVELS])}."
        )
    return [(f"{name}={level}", text == level) for level in sorted(known_levels[1:])]


def fit_encoding(frame: pd.DataFrame) -> tuple[Encoding, list[str]]:
    """The encoding that makes a frame numeric in its own units, and notes on what it does."""
    levels_by_column = {name: levels(frame[name]) for name in frame if is_text(frame[name])}
    _check_encoded_size(frame, levels_by_column)
    rules: dict[Hashable, list[str] | float] = {}
    notes: list[str] = []
    for name in frame:
        if name in levels_by_column:
            column_levels = levels_by_column[name]
            rules[name] = column_levels
            notes.append(
                f"Column '{name}' has {len(column_levels)} categories: each but the commonest "
                f"('{column_levels[0]}') became a 0/1 column."
            )
        else:
            rules[name] = _median(name, frame[name], notes)
    return Encoding(rules), notes


def _median(name: Hashable, column: pd.Series, notes: list[str]) -> float:
    """The value that fills the missing cells of a column of numbers or times."""
    if column.dtype.kind == "M":
        notes.append(f"Column '{name}' holds dates, counted in days since 1970.")
    values = _as_numbers(column)
    missing = np.isnan(values)
    if missing.all():
        raise InputError(f"Column '{name}' has no values. Fix it or drop the column.")
    median = float(np.median(values[~missing]))
    if missing.any():
        notes.append(
            f"Column '{name}' has {missing.sum()} missing values, "
            f"filled with its median ({median:g})."
        )
    return median


def _as_numbers(column: pd.Series) -> Array:
    """A column as float64, NaN where missing. Durations become days, and dates days since 1970."""
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
    if column.dtype.kind == "m":
        column = column.dt.total_seconds() / _SECONDS_PER_DAY
    try:
        values: Array = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
    except (ValueError, TypeError):
        raise InputError(f"Column '{column.name}' must hold numbers, as in the table.") from None
    if np.isinf(values).any():
        raise InputError(f"Column '{column.name}' has infinite values. Fix it or drop the column.")
    return values


def _check_encoded_size(frame: pd.DataFrame, levels_by_column: dict[Hashable, list[str]]) -> None:
    # A text column with m levels gives way to m − 1 dummy columns.
    width = frame.shape[1] + sum(len(names) - 2 for names in levels_by_column.values())
    if width <= MAX_COLUMNS and width * len(frame) <= MAX_CELLS:
        return
    remedy = "Use fewer rows or columns."
    if levels_by_column:
        widest = max(levels_by_column, key=lambda name: len(levels_by_column[name]))
        remedy = (
            f"Column '{widest}' has {len(levels_by_column[widest]):,} categories: leave it out, as "
            f"{option('drop', str(widest))} does for a file."
        )
    raise InputError(
        f"Encoding would give {width:,} columns and {width * len(frame):,} cells; the limits are "
        f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. {remedy}"
    )

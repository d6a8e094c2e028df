"""Turning the columns of a population into numbers, once, and the way back to their units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.data.files.options import option
from stabexp.errors import InputError

MAX_COLUMNS = 10_000
MAX_CELLS = 500_000_000  # 4 GB of float64
MISSING = "(missing)"


@dataclass(frozen=True)
class Scaling:
    """x = [(z − centre) / spread, 1] / radius and y = (target − y_centre) / y_spread."""

    terms: tuple[str, ...]
    centre: Array
    spread: Array
    radius: float
    y_centre: Array
    y_spread: float

    def __call__(self, Z: Array) -> Array:
        return np.column_stack([(Z - self.centre) / self.spread, np.ones(len(Z))]) / self.radius

    def own_units(self, change: Array) -> Array:
        """Changes of the coefficients on x and the intercept, as those on z and the intercept."""
        slopes = change[..., :-2] / (self.spread * self.radius)
        intercept = change[..., -1] + change[..., -2] / self.radius - slopes @ self.centre
        return np.concatenate([slopes, intercept[..., None]], axis=-1) * self.y_spread


def is_text(column: Any) -> bool:
    """Whether a column holds categories, as opposed to numbers or times."""
    return bool(column.dtype.kind not in "biufmM")


def labels(column: Any) -> Any:
    """A text column as strings, with a level of its own for missing cells."""
    return column.astype(object).where(column.notna(), MISSING).astype(str)


def levels(column: Any) -> list[str]:
    """The distinct labels, commonest first. The first is the reference and gets no column."""
    counts = labels(column).value_counts()
    return sorted(counts.index, key=lambda level: (-counts[level], level))


@dataclass(frozen=True)
class Encoding:
    """For each column: its categories, the reference first, or else the median that fills gaps."""

    columns: dict[Any, list[str] | float]

    def __call__(self, frame: Any) -> Any:
        columns: list[tuple[str, Array]] = []
        for name, how in self.columns.items():
            if isinstance(how, list):
                text = labels(frame[name]).to_numpy()
                if unknown := set(text) - set(how):
                    raise InputError(
                        f"Column '{name}' holds {min(unknown)!r}, which the table does not. "
                        f"Use one of: {', '.join(how[:20])}."
                    )
                columns += [(f"{name}={level}", text == level) for level in sorted(how[1:])]
            else:
                columns.append((str(name), np.nan_to_num(_numbers(frame[name]), nan=how)))
        if not columns:
            raise InputError("No column varies between rows. Give the table at least one feature.")
        values = np.array([values for _, values in columns], dtype=float).T
        return pd.DataFrame(values, columns=[name for name, _ in columns])


def encoding_of(frame: Any) -> tuple[Encoding, list[str]]:
    """What makes its columns numbers in their own units, and notes on that."""
    found = {name: levels(frame[name]) for name in frame if is_text(frame[name])}
    _check_size(frame, found)
    columns: dict[Any, list[str] | float] = {}
    notes: list[str] = []
    for name in frame:
        if name in found:
            columns[name] = found[name]
            notes.append(
                f"Column '{name}' has {len(found[name])} categories: each but the commonest "
                f"('{found[name][0]}') became a 0/1 column."
            )
            continue
        if frame[name].dtype.kind == "M":
            notes.append(f"Column '{name}' holds dates, counted in days since 1970.")
        missing = np.isnan(values := _numbers(frame[name]))
        if missing.all():
            raise InputError(f"Column '{name}' has no values. Fix it or drop the column.")
        columns[name] = median = float(np.median(values[~missing]))
        if missing.any():
            notes.append(
                f"Column '{name}' has {missing.sum()} missing values, "
                f"filled with its median ({median:g})."
            )
    return Encoding(columns), notes


def _numbers(column: Any) -> Array:
    if column.dtype.kind in "mM":
        if column.dtype.kind == "M":
            column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
        column = column.dt.total_seconds() / 86_400
    try:
        values: Array = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
    except (ValueError, TypeError):
        raise InputError(f"Column '{column.name}' must hold numbers, as in the table.") from None
    if np.isinf(values).any():
        raise InputError(f"Column '{column.name}' has infinite values. Fix it or drop the column.")
    return values


def _check_size(frame: Any, found: dict[Any, list[str]]) -> None:
    width = frame.shape[1] + sum(len(names) - 2 for names in found.values())
    if width <= MAX_COLUMNS and width * len(frame) <= MAX_CELLS:
        return
    remedy = "Use fewer rows or columns."
    if found:
        widest = max(found, key=lambda name: len(found[name]))
        remedy = (
            f"Column '{widest}' has {len(found[widest]):,} categories: leave it out, as "
            f"{option('drop', str(widest))} does for a file."
        )
    raise InputError(
        f"Encoding would give {width:,} columns and {width * len(frame):,} cells; the limits are "
        f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. {remedy}"
    )

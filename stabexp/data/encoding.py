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


def encode(frame: Any) -> tuple[Any, list[str]]:
    """An all-numeric frame in the columns' own units, and notes on what was done."""
    frame = frame.infer_objects()
    found = {name: levels(frame[name]) for name in frame if is_text(frame[name])}
    _check_size(frame, found)
    columns: list[tuple[str, Array]] = []
    notes: list[str] = []
    for name in frame:
        if name in found:
            text, (reference, *others) = labels(frame[name]).to_numpy(), found[name]
            columns += [(f"{name}={level}", text == level) for level in sorted(others)]
            notes.append(
                f"Column '{name}' has {len(others) + 1} categories: each but the commonest "
                f"('{reference}') became a 0/1 column."
            )
        else:
            columns.append((str(name), _numbers(frame[name], notes)))
    names = [name for name, _ in columns]
    if not names:
        raise InputError("No column varies between rows. Give the table at least one feature.")
    return pd.DataFrame(np.array([v for _, v in columns], dtype=float).T, columns=names), notes


def _numbers(column: Any, notes: list[str]) -> Array:
    if column.dtype.kind in "mM":
        if column.dtype.kind == "M":
            notes.append(f"Column '{column.name}' holds dates, counted in days since 1970.")
            column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
        column = column.dt.total_seconds() / 86_400
    values: Array = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
    missing = np.isnan(values)
    if np.isinf(values).any() or missing.all():
        fault = "no values" if missing.all() else "infinite values"
        raise InputError(f"Column '{column.name}' has {fault}. Fix it or drop the column.")
    if missing.any():
        values[missing] = median = np.median(values[~missing])
        notes.append(
            f"Column '{column.name}' has {missing.sum()} missing values, "
            f"filled with its median ({median:g})."
        )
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

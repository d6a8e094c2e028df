"""Polars and Arrow tables as pandas objects, so that their names and their categories are kept.

Neither library is a dependency, so nothing here imports one that the user's code has not loaded.
"""

import sys
from typing import Any

import pandas as pd

from stabexp.errors import InputError


def to_pandas(values: Any, name: str) -> Any:
    """A Polars or Arrow table as a DataFrame, a column of one as a Series, and all else as it is.

    `name` is that of the user's argument.
    """
    polars = sys.modules.get("polars")
    if polars is not None:
        if isinstance(values, polars.LazyFrame):
            raise InputError(f"{name} is a LazyFrame, which has no rows yet. Call its collect().")
        if isinstance(values, polars.DataFrame):
            return pd.DataFrame({column.name: _from_polars(column) for column in values})
        if isinstance(values, polars.Series):
            return _from_polars(values)
    arrow = sys.modules.get("pyarrow")
    if arrow is None:
        return values
    if isinstance(values, arrow.Table | arrow.RecordBatch | arrow.ChunkedArray | arrow.Array):
        return values.to_pandas(date_as_object=False)
    return values


def _from_polars(column: Any) -> pd.Series:
    """Polars' own `to_pandas` needs pyarrow, which its users need not have."""
    polars = sys.modules["polars"]
    name = column.name if column.name else None
    if column.dtype == polars.Enum:
        labels = pd.Categorical(column.to_numpy(), column.dtype.categories.to_list(), ordered=True)
        return pd.Series(labels, name=name)
    if column.dtype == polars.Categorical:
        return pd.Series(column.to_numpy(), dtype="category", name=name)
    # NumPy would hold these numbers as objects, which count as text.
    if column.dtype == polars.Decimal or (column.dtype == polars.Boolean and column.null_count()):
        column = column.cast(polars.Float64)
    values = column.to_numpy()
    if values.ndim > 1:
        raise InputError(
            f"Column {column.name!r} holds several values in a row. Give each a column of its own."
        )
    return pd.Series(values, name=name, copy=True)

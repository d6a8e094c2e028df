"""The columns of the stored tables, and the functions that build a table from its rows.

A table's columns are written as "name:type", separated by spaces. `TYPES` has the type codes.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array

# One row of a table by column name. Values that are arrays or lists of one length make that many
# rows, along which the other values are repeated.
Row = dict[str, Any]
RowsByTable = dict[str, list[Row]]

TYPES: dict[str, type] = {"i": np.int64, "f": np.float64, "t": object, "b": bool}  # t is text

_CELL = "learner:t n:i"  # the key of one learner at one size
STUDY_TABLES = {
    "parameters": f"{_CELL} name:t value:f text:t",
    "pairs": f"{_CELL} trial:i pair:i row:i distance:f distance_error:f loss_change:f paired_gap:f "
    "n_iter:f norm:t",
    "samples": f"{_CELL} trial:i deviation:f risk:f empirical_risk:f risk_error:f "
    "deviation_error:f view_x:f view_y:f n_iter:f norm:t",
    "summary": f"{_CELL} quantity:t mean:f mean_low:f mean_high:f quantile:f quantile_low:f "
    "quantile_high:f max:f trials:i norm:t",
    "rates": "learner:t quantity:t slope:f slope_low:f slope_high:f reason:t norm:t",
    "checks": f"{_CELL} statement:t version:t kind:t quantity:t bound:f measured:f ratio:f "
    "p_value:f p_adjusted:f verdict:t reason:t bound_max:f exceeded:f allowed:f norm:t",
    "efron_stein": f"{_CELL} ratio:f ratio_low:f ratio_high:f norm:t",
    "witnesses": f"{_CELL} distance:f distance_error:f norm:t",
    "failures": f"{_CELL} phase:t trial:i pair:i message:t",
    "forecast": f"{_CELL} quantity:t mean:f rms:f quantile:f reason:t",
    "ellipsoids": f"{_CELL} held:f complexity:f view_x:f view_y:f shape_xx:f shape_xy:f shape_yy:f",
    "slack": f"{_CELL} statement:t step:t factor:f",
    "bound_terms": f"{_CELL} statement:t stability:f sampling:f mean:f spread:f",
    "parts": f"{_CELL} trial:i pair:i part:t distance:f norm:t",
    "trajectories": f"{_CELL} trial:i pair:i step:i distance:f bound:f epochs:f first_visit:f "
    "held_out_risk:f empirical_risk:f norm:t",
    "comparison": f"{_CELL} held_out_risk:f held_out_risk_low:f held_out_risk_high:f loss:t "
    "instability:f instability_low:f instability_high:f outputs:t label_change:f "
    "label_change_low:f label_change_high:f distance:f norm:t",
}
# The tables of `influence` that joined the format later.
INFLUENCE_TABLES = {
    "terms": "output:t term:t estimate:f std_error:f",
    "examples": "position:i role:t column:t value:t",
    "instability": "plot:t resample:i x:f y:f",
    "flips": "term:t before:f after:f count:f searched:i row:t",
    "selection": "output:t stability:f low:f high:f",
    "explanations": "point:t output:t row:t change:f position:i prediction:f "
    "monte_carlo_error:f within_noise:b",
}
_UNSTORED_TABLES = {"path": "step:i row:t estimate:f std_error:f"}
# These columns joined the format later, so a stored folder may lack them.
LATER_COLUMNS = {
    "samples": "held_out_risk:f estimation_error:f",
    "summary": "median:f failed_trials:f",
    "comparison": "failed_trials:f brier:f brier_low:f brier_high:f",
    "checks": "inconclusive:b test:t risk_bound:f risk_at_zero:f",
    "rows": "replacement_error:f held_out_loss:f monte_carlo_error:f",
    "predictions": "mape:f",
    "terms": "low:f high:f selected:f same_sign:f rounding:f",
    "flips": "reason:t goal:t level:f at_least:f step:f estimate:f std_error:f std_error_before:f",
}


def _with_later_columns(tables: dict[str, str]) -> dict[str, str]:
    return {name: f"{columns} {LATER_COLUMNS.get(name, '')}" for name, columns in tables.items()}


STUDY_TABLES = _with_later_columns(STUDY_TABLES)
INFLUENCE_TABLES = _with_later_columns(INFLUENCE_TABLES)


def columns_of(name: str) -> dict[str, str]:
    """Map each column of a table to its type code."""
    columns = (STUDY_TABLES | INFLUENCE_TABLES | _UNSTORED_TABLES)[name]
    return dict(column.split(":") for column in columns.split())


def _row_count(part: Mapping[str, Any]) -> int:
    """How many rows of a table a `Row` makes."""
    lengths = [
        len(value)
        for value in part.values()
        if isinstance(value, list) or getattr(value, "ndim", 0) > 0
    ]
    return max(lengths, default=1)


def build_table(name: str, parts: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Build the table `name` from parts, each a `Row`. A missing value becomes NaN or no text."""
    type_codes = columns_of(name)
    # Further columns are quantities. The learner and the norm come with the rows of every table,
    # and are dropped where the table has no such column.
    for part in parts:
        for column in part:
            if column not in ("learner", "norm"):
                type_codes.setdefault(column, "f")

    counts = [_row_count(part) for part in parts]
    columns = {}
    for column, code in type_codes.items():
        values: Array = np.empty(sum(counts), dtype=TYPES[code])
        blank = "" if code == "t" else np.nan
        start = 0
        for part, count in zip(parts, counts, strict=True):
            values[start : start + count] = part.get(column, blank)
            start += count
        columns[column] = values
    return pd.DataFrame(columns, copy=False)


def long_table(axes: Mapping[str, Array | Sequence[str]], **values: Array) -> pd.DataFrame:
    """A table with one row for each combination of the labels on the `axes`.

    Each of the `values` becomes a column. Its dimensions are in the order of the axes.
    """
    sizes = [len(labels) for labels in axes.values()]
    columns = {}
    for axis, (name, labels) in enumerate(axes.items()):
        if not isinstance(labels, np.ndarray):
            labels = np.array(labels, dtype=object)
        if labels.dtype.kind in "OU" and all(sizes):
            # pandas converts text cell by cell, so each label is converted before it is repeated.
            indices = _along_axis(np.arange(len(labels)), axis, sizes)
            columns[name] = pd.Series(pd.Series(labels).array.take(indices), copy=False)
        else:
            columns[name] = _along_axis(labels, axis, sizes)
    for name, array in values.items():
        columns[name] = array.flatten()
    return pd.DataFrame(columns, copy=False)


def _along_axis(values: Array, axis: int, sizes: Sequence[int]) -> Array:
    """For each cell of a grid of these sizes, in order, the value at its position on one axis."""
    shape = (math.prod(sizes[:axis]), len(values), math.prod(sizes[axis + 1 :]))
    return np.broadcast_to(values[:, None], shape).flatten()

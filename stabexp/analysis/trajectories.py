"""Means along training, with intervals that count trials."""

from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.analysis import intervals
from stabexp.engine.trajectory import PART

_ROUNDING = 1e-9


def mean_along(rows: Any, column: str, x: str) -> tuple[Array, Array]:
    """The places on `x`, and as rows the mean at each, its lower limit and its upper limit."""
    by_trial = rows.groupby([x, "trial"])[column].mean().unstack()
    found = [intervals.mean_interval(values[~np.isnan(values)]) for values in by_trial.to_numpy()]
    return by_trial.index.to_numpy(), np.array(found).T


def parts_of(rows: Any) -> dict[str, str]:
    """The columns that hold a part of the norm, by its name."""
    return {c.removeprefix(PART): c for c in rows if c.startswith(PART) and rows[c].count()}


def by_first_visit(rows: Any) -> list[Any]:
    """The third of the pairs that met their replaced row earliest, and the latest third."""
    first = rows["first_visit"]
    early, late = np.nanquantile(first, [1 / 3, 2 / 3], method="lower")
    return [own for own in (rows[first <= early], rows[first > late]) if len(own)]


def against_bound(table: Any) -> Any:
    """For each learner with a bound: the snapshots, how many exceed it, and the largest ratio."""
    known = table.dropna(subset=["distance", "bound"])
    found = pd.DataFrame(
        {
            "exceeded": known["distance"] > known["bound"] * (1 + _ROUNDING),
            "ratio": known["distance"] / known["bound"],
        }
    )
    return found.groupby(known["learner"], sort=False).agg(
        snapshots=("exceeded", "size"), exceeded=("exceeded", "sum"), ratio=("ratio", "max")
    )

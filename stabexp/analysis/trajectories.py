"""Summaries of the table `trajectories`, which follows pairs of fits along their training."""

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.analysis import intervals
from stabexp.engine.trajectory import PART

_ROUNDING = 1e-9  # relative; a bound that is attained must not fail in the last digit


def mean_along(rows: pd.DataFrame, column: str, x: str) -> tuple[Array, Array]:
    """The mean of `column` at each value of the column `x`, with an interval that counts trials.

    Returns the values of `x`, and an array whose three rows are the means and their limits.
    """
    trial_means = rows.groupby([x, "trial"])[column].mean().unstack()
    means = [intervals.mean_interval(at_x[~np.isnan(at_x)]) for at_x in trial_means.to_numpy()]
    return trial_means.index.to_numpy(), np.array(means).T


def parts_of(rows: pd.DataFrame) -> dict[str, str]:
    """Map the name of each part of the norm that has values to its column."""
    columns = [column for column in rows if column.startswith(PART) and rows[column].count()]
    return {column.removeprefix(PART): column for column in columns}


def by_first_visit(rows: pd.DataFrame) -> list[pd.DataFrame]:
    """The third of the pairs that met their replaced row earliest, and the latest third.

    An empty group is left out.
    """
    first_visit = rows["first_visit"]
    early, late = np.nanquantile(first_visit, [1 / 3, 2 / 3], method="lower")
    groups = [rows[first_visit <= early], rows[first_visit > late]]
    return [group for group in groups if len(group)]


def against_bound(table: pd.DataFrame) -> pd.DataFrame:
    """For each learner with a bound: the snapshots, how many exceed it, and the largest ratio."""
    bounded = table.dropna(subset=["distance", "bound"])
    snapshots = pd.DataFrame(
        {
            "exceeded": bounded["distance"] > bounded["bound"] * (1 + _ROUNDING),
            "ratio": bounded["distance"] / bounded["bound"],
        }
    )
    return snapshots.groupby(bounded["learner"], sort=False).agg(
        snapshots=("exceeded", "size"), exceeded=("exceeded", "sum"), ratio=("ratio", "max")
    )

"""The group, the cluster and the weight that each row of a table may carry beside X and y."""

from collections.abc import Sized
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.data.changes import Changes, GroupRemovals, Removals
from stabexp.data.frames import to_pandas
from stabexp.errors import InputError


@dataclass(frozen=True)
class Groups:
    """Row i is in the group names[codes[i]]. Groups are numbered in order of first appearance."""

    names: Array
    codes: Array

    @cached_property
    def members(self) -> list[Array]:
        """For each group, the positions of its rows in increasing order."""
        rows_by_group = np.argsort(self.codes, kind="stable")
        group_ends = np.cumsum(np.bincount(self.codes))
        return np.split(rows_by_group, group_ends[:-1])

    def removals(self, groups: Array) -> Changes:
        """One change for each of the numbered `groups`, which removes that group's rows."""
        sizes = np.bincount(self.codes)
        if (sizes[groups] > 1).any():
            return GroupRemovals(groups[:, None], self.members)
        row_of_group = np.empty(len(sizes), dtype=int)
        row_of_group[self.codes] = np.arange(len(self.codes))
        return Removals(row_of_group[groups, None])

    def rows_of(self, groups: Array) -> Array:
        """The positions of the rows in the numbered `groups`, group by group."""
        if len(groups) == 0:
            return np.arange(0)
        return np.concatenate([self.members[group] for group in groups])

    def among(self, positions: Array) -> "Groups":
        """The groups of the rows at these positions. They keep their numbers, even if empty."""
        return Groups(self.names, self.codes[positions])


def as_groups(labels: object, n: int) -> Groups | None:
    """Check the user's `groups` argument for a table of `n` rows."""
    return _by_label(labels, n, "groups", "All rows are in one group, so none can be removed")


def as_clusters(labels: object, n: int) -> Groups | None:
    """Check the user's `cluster` argument for a table of `n` rows."""
    return _by_label(labels, n, "cluster", "All rows are in one cluster, which shows no noise")


def _by_label(labels: object, n: int, name: str, if_only_one: str) -> Groups | None:
    if labels is None:
        return None
    codes, names = pd.factorize(_one_value_per_row(labels, n, name).infer_objects())
    if len(names) < 2:
        raise InputError(f"{if_only_one}. Give two or more.")
    return Groups(np.asarray(names), codes)


def as_weights(sample_weight: object, n: int) -> Array | None:
    """Check the user's `sample_weight` argument for a table of `n` rows."""
    if sample_weight is None:
        return None
    values = _one_value_per_row(sample_weight, n, "sample_weight").infer_objects()
    weights: Array
    if values.dtype.kind in "biuf":
        weights = values.to_numpy(float, copy=True)
    else:
        weights = np.full(n, np.nan)  # not numbers, so refused below
    invalid = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if invalid.size:
        raise InputError(
            f"sample_weight must hold finite numbers of at least 0, but at position {invalid[0]} "
            f"it is {values.iloc[invalid[0]]}. Fix it, or drop the row."
        )
    if not weights.any():
        raise InputError("Every sample_weight is 0. Give some rows a weight.")
    return weights


def _one_value_per_row(values: object, n: int, name: str) -> pd.Series:
    """The argument called `name` as a Series of `n` values, none of them missing."""
    values = to_pandas(values, name)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, str) or not isinstance(values, Sized) or getattr(values, "ndim", 1) != 1:
        raise InputError(f"{name} must hold one value for each row, such as a column of a frame.")
    if len(values) != n:
        raise InputError(
            f"The lengths differ: {n} rows but {len(values)} in {name}. Give one each."
        )
    if isinstance(values, list | tuple | range):
        values = list(values)
    series = pd.Series(values)
    missing = np.flatnonzero(series.isna())
    if missing.size:
        raise InputError(
            f"{name} has {len(missing):,} missing values (first at position {missing[0]}). "
            "Drop those rows or fill them in."
        )
    return series

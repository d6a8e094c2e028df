"""What a table's rows may carry beside X and y: a group, and a weight."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.data.changes import Changes, GroupRemovals, Removals
from stabexp.errors import InputError


@dataclass(frozen=True)
class Groups:
    """Row i is in the group names[codes[i]]. They are numbered as they first appear."""

    names: Array
    codes: Array

    @cached_property
    def members(self) -> list[Array]:
        return np.split(
            np.argsort(self.codes, kind="stable"), np.cumsum(np.bincount(self.codes))[:-1]
        )

    def removals(self, which: Array) -> Changes:
        sizes = np.bincount(self.codes)
        if (sizes[which] > 1).any():
            return GroupRemovals(which[:, None], self.members)
        row_of = np.empty(len(sizes), dtype=int)
        row_of[self.codes] = np.arange(len(self.codes))
        return Removals(row_of[which, None])

    def rows_of(self, which: Array) -> Array:
        return np.concatenate([np.arange(0), *(self.members[g] for g in which)])


def _one_each(given: Any, n: int, name: str) -> Any:
    if isinstance(given, pd.DataFrame) and given.shape[1] == 1:
        given = given.iloc[:, 0]
    if isinstance(given, str) or not hasattr(given, "__len__") or getattr(given, "ndim", 1) != 1:
        raise InputError(f"{name} must hold one value for each row, such as a column of a frame.")
    if len(given) != n:
        raise InputError(f"The lengths differ: {n} rows but {len(given)} in {name}. Give one each.")
    values = pd.Series(list(given) if isinstance(given, list | tuple | range) else given)
    if (gaps := np.flatnonzero(values.isna())).size:
        raise InputError(
            f"{name} has {len(gaps):,} missing values (first at position {gaps[0]}). "
            "Drop those rows or fill them in."
        )
    return values


def as_groups(given: Any, n: int) -> Groups | None:
    if given is None:
        return None
    codes, names = pd.factorize(_one_each(given, n, "groups").infer_objects())
    if len(names) < 2:
        raise InputError("All rows are in one group, so none can be removed. Give two or more.")
    return Groups(np.asarray(names), codes)


def as_weights(given: Any, n: int) -> Array | None:
    if given is None:
        return None
    values = _one_each(given, n, "sample_weight").infer_objects()
    weights: Array = (
        values.to_numpy(float, copy=True) if values.dtype.kind in "biuf" else np.full(n, np.nan)
    )
    if (bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))).size:
        raise InputError(
            f"sample_weight must hold finite numbers of at least 0, but at position {bad[0]} it is "
            f"{values.iloc[bad[0]]}. Fix it, or drop the row."
        )
    if not weights.any():
        raise InputError("Every sample_weight is 0. Give some rows a weight.")
    return weights

"""Checks and defaults for the arguments that several public functions share."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from stabexp._types import Array, DataLike, Features
from stabexp.adapters import intake
from stabexp.analysis.remarks import Remarks
from stabexp.data.changes import Replacements
from stabexp.data.rows import (
    as_features,
    as_targets,
    convert_like,
    index_order_cautions,
    is_numeric,
)
from stabexp.data.synthetic import SyntheticClassification, SyntheticRegression
from stabexp.engine.source import Distribution
from stabexp.errors import InputError, check_count, check_number

DEFAULT_SIZES = (100, 200, 400, 800, 1600)


def as_list(value: object) -> list[object]:
    """The items of a collection, or a list of the one value. A string is one value."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [value]


def check_delta(delta: object) -> float:
    return check_number("delta", delta, 1e-300, 1, ends="[)")


def check_sizes(sizes: object) -> list[int]:
    """The distinct sample sizes in ascending order, from several, one, or None for the default."""
    if sizes is None:
        return list(DEFAULT_SIZES)
    listed = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    if not listed:
        raise InputError("sizes is empty. Give at least one sample size.")
    return sorted({check_count("Each size", n, 2) for n in listed})


def default_data(estimators: dict[str, dict[int, intake.Estimators]]) -> Distribution:
    """Synthetic classes if any of the learners is a classifier, and otherwise numbers."""
    for by_size in estimators.values():
        for at_size in by_size.values():
            if intake.declared_role(at_size.whole) == "classifier":
                return SyntheticClassification()
    return SyntheticRegression()


def check_positions(rows: object, n: int) -> Array:
    """One or more positions in a sample of n rows, as an array of integers."""
    try:
        positions = np.atleast_1d(np.asarray(rows))
    except ValueError:  # lists of unequal lengths
        positions = np.empty(0)
    is_list_of_integers = positions.ndim == 1 and positions.dtype.kind in "iu"
    if not is_list_of_integers or not positions.size or positions.min() < 0 or positions.max() >= n:
        raise InputError(f"rows must be a list of positions: whole numbers from 0 to {n - 1}.")
    return positions.astype(np.int64)


def remarks_with(cautions: Iterable[str]) -> Remarks:
    remarks = Remarks()
    for caution in cautions:
        remarks.caution(caution)
    return remarks


class CheckedReplacements(NamedTuple):
    """A sample and single replacements in it, with any cautions about how their rows are paired."""

    X: Features
    y: Array
    changes: Replacements
    remarks: Remarks


def check_replacements(
    X: DataLike, y: DataLike, rows: object, X_new: DataLike, y_new: DataLike
) -> CheckedReplacements:
    """Check the arguments of `replace_one` that have these names."""
    remarks = remarks_with(
        [*index_order_cautions(X, y), *index_order_cautions(X_new, y_new, "X_new and y_new")]
    )
    features = as_features(X)
    targets = as_targets(y, features.shape[0])
    positions = check_positions(rows, features.shape[0])
    new_features = convert_like(features, as_features(X_new, "X_new"), "X_new")
    new_targets = as_targets(y_new, new_features.shape[0], "y_new")
    if len(positions) != len(new_targets):
        raise InputError(
            f"The lengths differ: {len(positions)} rows to replace but {len(new_targets)} new "
            "examples. Give one new example for each."
        )
    if new_targets.shape[1:] != targets.shape[1:] or is_numeric(new_targets) != is_numeric(targets):
        raise InputError("y_new must hold the same kind of targets as y, with as many columns.")
    changes = Replacements(positions[:, None], new_features, new_targets)
    return CheckedReplacements(features, targets, changes, remarks)

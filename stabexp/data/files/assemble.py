"""Building the parts of a table from a file's columns: features, targets and row names."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.data.files import identifiers
from stabexp.data.files.cells import Column
from stabexp.data.files.kinds import Conventions, convert_columns
from stabexp.data.files.labels import read_labels
from stabexp.data.files.missing import missing_labels
from stabexp.data.files.phrases import count, listed, plural, show
from stabexp.data.files.roles import Roles
from stabexp.data.files.totals import warn_of_unlabelled_total
from stabexp.data.options import option
from stabexp.errors import InputError

# The names of the columns that are left out, under a reason that completes "Left out as ...".
_LeftOut: TypeAlias = defaultdict[str, list[str]]

_MAX_EXACT_INTEGER = 2**53  # past this, a float is whole whatever was written


@dataclass(frozen=True)
class TableParts:
    X: pd.DataFrame
    y: pd.Series | pd.DataFrame
    row_names: list[Hashable]
    decimal: str | None  # the file's decimal mark, if any number needed one
    groups: Array | None
    clusters: Array | None
    weights: Array | None


def assemble(
    columns: list[Column], roles: Roles, conventions: Conventions, notes: list[str]
) -> TableParts:
    """Convert the useful columns, and keep the rows that have a target.

    Throughout this module, `kept` is the mask of those rows.
    """
    by_name = {column.name: column for column in columns}
    left_out: _LeftOut = defaultdict(list)
    selected = _select_columns(columns, roles, left_out)
    values, decimal = convert_columns(
        selected, roles.required, roles.categorical, conventions, notes
    )
    for column in selected:
        if column.name not in values:
            left_out["codes of digits and letters"].append(column.name)

    kept = _rows_with_target([by_name[name] for name in roles.targets], values, notes)
    features = _select_features(values, roles, kept, left_out)
    _report_left_out(left_out, features, notes)
    _note_features(features, by_name, kept, notes)
    all_row_names = _row_names(columns, roles.id, left_out, notes)
    row_names = [all_row_names[i] for i in np.flatnonzero(kept)]

    X = _as_frame(features)
    y = _as_frame({name: _as_target(values[name][kept]) for name in roles.targets})
    last_place = f"{columns[0].line_word} {columns[0].lines[kept][-1]}"
    warn_of_unlabelled_total(pd.concat([X, y], axis=1), last_place, notes)
    if len(roles.targets) == 1:
        y = y[roles.targets[0]]

    def read_groups(name: str | None, noun: str) -> Array | None:
        if name is None:
            return None
        merge = name not in roles.categorical
        return _read_groups(by_name[name], noun, conventions, kept, notes, merge=merge)

    groups = read_groups(roles.group, "group")
    clusters = read_groups(roles.cluster, "cluster")
    weights = None
    if roles.weight is not None:
        weights = _read_weights(by_name[roles.weight], values[roles.weight], kept, notes)
    return TableParts(X, y, row_names, decimal, groups, clusters, weights)


def _select_columns(columns: list[Column], roles: Roles, left_out: _LeftOut) -> list[Column]:
    """The columns to convert. Those that are dropped or only name the rows go to `left_out`."""
    counters = identifiers.row_counters(columns, roles.targets)
    selected = []
    for column in columns:
        if column.name in roles.drop:
            left_out["asked"].append(column.name)
        elif roles.must_keep(column.name):
            selected.append(column)
        elif column.name in (roles.id, roles.group, roles.cluster):
            continue
        elif column.is_index:
            left_out["the index"].append(column.name)
        elif identifiers.is_identifier(column):
            left_out["identifier"].append(column.name)
        elif column.name in counters:
            left_out["row counter"].append(column.name)
        elif not column.is_named:
            left_out["unnamed"].append(column.name)
        else:
            selected.append(column)
    return selected


def _rows_with_target(targets: list[Column], values: dict[str, Array], notes: list[str]) -> Array:
    """A mask of the rows that have a value for every target."""
    for column in targets:
        if values[column.name].dtype.kind == "M":
            raise InputError(
                f"The target {show(column.name)} holds dates. Choose another {option('target')}, "
                f"or pass {option('categorical', column.name)} to treat them as classes."
            )
    missing = np.any([pd.isna(values[column.name]) for column in targets], axis=0)
    names = listed(show(column.name) for column in targets)
    if missing.all():
        raise InputError(
            f"No row has a value for the target {names}. Choose another {option('target')}."
        )
    missing_count = int(missing.sum())
    if missing_count:
        line_word = plural(targets[0].line_word, missing_count)
        notes.append(
            f"Left out {count(missing_count, 'row')} with no value for the target {names} "
            f"({line_word} {listed(targets[0].lines[missing])})."
        )
    return np.asarray(~missing)


def _select_features(
    values: dict[str, Array], roles: Roles, kept: Array, left_out: _LeftOut
) -> dict[str, Array]:
    """The kept rows of each column that can serve as a feature. The others go to `left_out`."""
    features = {}
    for name, cells in values.items():
        if name in roles.required:
            continue
        reason = None if name in roles.categorical else _why_useless(name, cells, kept)
        if reason:
            left_out[reason].append(name)
        else:
            features[name] = cells[kept]
    return features


def _why_useless(name: str, cells: Array, kept: Array) -> str | None:
    """The reason to leave out a converted column, or None if it is a useful feature."""
    missing = pd.isna(cells[kept])
    present = cells[kept][~missing]
    if not len(present):
        return "empty"
    is_text = cells.dtype == object
    # One label beside blanks is a tick box, and so it varies.
    if (present == present[0]).all() and not (is_text and missing.any()):
        return "constant"
    return identifiers.text_role(name, cells) if is_text else None


def _report_left_out(left_out: _LeftOut, features: dict[str, Array], notes: list[str]) -> None:
    """Note the columns that were left out, or refuse the table if no feature remains."""
    reasons = [f"as {reason}: {listed(map(show, names))}" for reason, names in left_out.items()]
    if not features:
        details = f" (left out {'; '.join(reasons)})" if reasons else ""
        raise InputError(
            f"No column is left to serve as a feature{details}. The table needs one that varies, "
            f"besides the target; {option('categorical')} keeps one."
        )
    notes.extend(f"Left out {reason}." for reason in reasons)


def _note_features(
    features: dict[str, Array], columns: dict[str, Column], kept: Array, notes: list[str]
) -> None:
    """Note the features that may be identifiers, have missing values, or are categories."""
    for name, values in features.items():
        is_like_id = identifiers.named_like_id(name) or identifiers.may_be_counter(name, values)
        if values.dtype.kind == "f" and is_like_id:
            notes.append(
                f"Column {show(name)} is named like an identifier but was kept as numbers. If it "
                f"is one, pass {option('drop', name)} or {option('categorical', name)}."
            )
    _note_missing_values(features, columns, kept, notes)
    text_columns = [name for name, values in features.items() if values.dtype == object]
    if text_columns:
        notes.append(f"Read as categories: {listed(map(show, text_columns))}.")


def _note_missing_values(
    features: dict[str, Array], columns: dict[str, Column], kept: Array, notes: list[str]
) -> None:
    counts = []
    spellings: dict[str, None] = {}  # a set that keeps its order
    for name, values in features.items():
        missing = pd.isna(values)
        if missing.any():
            counts.append(f"{missing.sum():,} in {show(name)}")
            if not columns[name].is_typed:
                spellings |= dict.fromkeys(columns[name].cells[kept][missing].tolist())
    if not counts:
        return
    note = f"Missing values: {listed(counts)}"
    if spellings:
        note += f" (written as {listed(show(cell) if cell else 'a blank' for cell in spellings)})"
    notes.append(f"{note}.")


def _row_names(
    columns: list[Column], id: str | None, left_out: _LeftOut, notes: list[str]
) -> list[Hashable]:
    """A name for every row of data, kept or not."""
    if id is None:
        candidates = _row_name_candidates(columns, left_out)
        source = next(filter(identifiers.tells_rows_apart, candidates), None)
    else:
        source = next(column for column in columns if column.name == id)
    if source is None:
        notes.append("Rows are named by their number among the data rows, from 1.")
        return list(range(1, len(columns[0].lines) + 1))
    notes.append(f"Rows are named by column {show(source.name)}.")
    return identifiers.row_names(source, notes)


def _row_name_candidates(columns: list[Column], left_out: _LeftOut) -> list[Column]:
    """The left-out columns that may name the rows, best first: a name says more than a number."""

    def left_out_as(reason: str) -> list[Column]:
        return [column for column in columns if column.name in left_out.get(reason, ())]

    # A column that is called an identifier comes before text that merely differs in each row.
    id_columns = left_out_as("identifier")
    id_columns.sort(key=identifiers.is_identifier, reverse=True)
    # An unnamed column is an index only at the edge: first, or last as Parquet stores it.
    unnamed_indexes = [
        column
        for column in left_out_as("unnamed")
        if column is columns[0]
        or (column is columns[-1] and column.name.startswith("__index_level_"))
    ]
    return [*left_out_as("the index"), *id_columns, *unnamed_indexes, *left_out_as("row counter")]


def _as_frame(columns: dict[str, Array]) -> pd.DataFrame:
    # The explicit dtype stops pandas 3 from turning text into its own string type.
    series = {name: pd.Series(values, dtype=values.dtype) for name, values in columns.items()}
    return pd.DataFrame(series)


def _as_target(values: Array) -> Array:
    """A target of whole numbers as integers, and any other as it is."""
    if values.dtype.kind != "f":
        return values
    is_whole = (values == np.round(values)).all() and np.abs(values).max() <= _MAX_EXACT_INTEGER
    return values.astype(np.int64) if is_whole else values


def _read_groups(
    column: Column,
    noun: str,
    conventions: Conventions,
    kept: Array,
    notes: list[str],
    *,
    merge: bool,
) -> Array:
    """The group of each kept row. 1.0 is the group 1, and with `merge` 'ACME' is 'Acme'.

    `noun` is the option that named the column: "group" or "cluster".
    """
    cells = column.texts()
    _check_cells(column, ~missing_labels(cells, conventions.missing) | ~kept, noun, "a name")
    cells = cells[kept]
    none_missing = np.zeros(len(cells), bool)
    cells = read_labels(column.name, cells, none_missing, notes, merge=False)
    if merge:
        cells = read_labels(column.name, cells, none_missing, notes, merge=True)
    notes.append(f"Column {show(column.name)} puts the rows in {count(len(set(cells)), noun)}.")
    return identifiers.as_names(cells.tolist())


def _read_weights(column: Column, values: Array, kept: Array, notes: list[str]) -> Array:
    if values.dtype.kind != "f":
        raise InputError(
            f"Column {show(column.name)} does not hold numbers. Choose another {option('weight')}."
        )
    _check_cells(column, (values >= 0) | ~kept, "weight", "a number of at least 0")
    notes.append(f"Rows are weighted by column {show(column.name)}.")
    return np.asarray(values[kept])


def _check_cells(column: Column, is_valid: Array, keyword: str, requirement: str) -> None:
    if not is_valid.all():
        raise InputError(
            f"For {option(keyword)}, each row needs {requirement} in column {show(column.name)}, "
            f"but it has {column.cite(~is_valid)}. Fix the cell, or drop the row."
        )

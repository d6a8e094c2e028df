"""Giving each column its role: target, feature, row name or left out."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.data.files import identifiers
from stabexp.data.files.cells import Column
from stabexp.data.files.gaps import gaps_in_text
from stabexp.data.files.kinds import Conventions, convert
from stabexp.data.files.labels import read_labels
from stabexp.data.files.options import option
from stabexp.data.files.phrases import count, listed, show
from stabexp.data.files.totals import warn_of_sums
from stabexp.errors import InputError


@dataclass(frozen=True)
class Roles:
    """The columns that the user named, under the file's own names."""

    targets: list[str]
    id: str | None
    drop: list[str]
    categorical: list[str]
    group: str | None = None
    weight: str | None = None


@dataclass(frozen=True)
class Parts:
    X: Any
    y: Any
    row_names: list[Any]
    decimal: str | None
    groups: Array | None
    weights: Array | None


def assemble(columns: list[Column], roles: Roles, given: Conventions, notes: list[str]) -> Parts:
    by_name = {column.name: column for column in columns}
    numbers = [*roles.targets, *filter(None, [roles.weight])]  # no guess may leave these out
    asked = {*numbers, *roles.categorical}
    left_out: dict[str, list[str]] = defaultdict(list)
    used, counters = [], identifiers.row_counters(columns, roles.targets)
    for column in columns:
        if column.name in roles.drop:
            left_out["asked"].append(column.name)
        elif column.name in asked:
            used.append(column)
        elif column.name in (roles.id, roles.group):
            continue
        elif column.is_index:
            left_out["the index"].append(column.name)
        elif identifiers.is_identifier(column):
            left_out["identifier"].append(column.name)
        elif column.name in counters:
            left_out["row counter"].append(column.name)
        elif not column.named:
            left_out["unnamed"].append(column.name)
        else:
            used.append(column)
    values, mark = convert(used, numbers, roles.categorical, given, notes)
    if codes := [column.name for column in used if column.name not in values]:
        left_out["codes of digits and letters"] = codes
    kept = _rows_with_target([by_name[name] for name in roles.targets], values, notes)
    features = {}
    for name, cells in values.items():
        if name in numbers:
            continue
        if reason := None if name in asked else _why_useless(name, cells, kept):
            left_out[reason].append(name)
        else:
            features[name] = cells[kept]
    reasons = [f"as {why}: {listed(map(show, names))}" for why, names in left_out.items()]
    if not features:
        raise InputError(
            "No column is left to serve as a feature"
            + (f" (left out {'; '.join(reasons)})" if reasons else "")
            + f". The table needs one that varies, besides the target; {option('categorical')} "
            "keeps one."
        )
    notes += [f"Left out {reason}." for reason in reasons]
    _note_features(features, by_name, kept, notes)
    names = _row_names(columns, roles.id, left_out, notes)
    X = _frame(features)
    y = _frame({name: _as_target(values[name][kept]) for name in roles.targets})
    last = f"{columns[0].unit} {columns[0].lines[kept][-1]}"
    warn_of_sums(pd.concat([X, y], axis=1), last, notes)
    y = y if len(roles.targets) > 1 else y[roles.targets[0]]
    groups = (
        None
        if roles.group is None
        else _groups(by_name[roles.group], given, kept, notes, roles.group not in roles.categorical)
    )
    weights = None
    if roles.weight is not None:
        weights = _weights(by_name[roles.weight], values[roles.weight], kept, notes)
    return Parts(X, y, [names[i] for i in np.flatnonzero(kept)], mark, groups, weights)


def _groups(
    column: Column, given: Conventions, kept: Array, notes: list[str], merges: bool
) -> Array:
    cells = column.texts()
    _require(column, ~gaps_in_text(cells, given.missing) | ~kept, "group", "a name")
    cells = cells[kept]
    for merge in (False, True) if merges else (False,):  # 1.0 is 1, and then 'ACME' is 'Acme'
        cells = read_labels(column.name, cells, np.zeros(len(cells), bool), notes, merge=merge)
    notes.append(f"Column {show(column.name)} puts the rows in {count(len(set(cells)), 'group')}.")
    return identifiers.as_names(cells.tolist())


def _weights(column: Column, values: Array, kept: Array, notes: list[str]) -> Array:
    if values.dtype.kind != "f":
        raise InputError(
            f"Column {show(column.name)} does not hold numbers. Choose another {option('weight')}."
        )
    _require(column, (values >= 0) | ~kept, "weight", "a number of at least 0")
    notes.append(f"Rows are weighted by column {show(column.name)}.")
    return np.asarray(values[kept])


def _require(column: Column, is_fine: Array, keyword: str, what: str) -> None:
    if not is_fine.all():
        raise InputError(
            f"For {option(keyword)}, each row needs {what} in column {show(column.name)}, but it "
            f"has {column.cite(~is_fine)}. Fix the cell, or drop the row."
        )


def _frame(columns: dict[str, Array]) -> Any:
    # The explicit dtype stops pandas 3 from turning text into its own string type.
    return pd.DataFrame({name: pd.Series(v, dtype=v.dtype) for name, v in columns.items()})


def _rows_with_target(targets: list[Column], values: dict[str, Array], notes: list[str]) -> Array:
    for column in targets:
        if values[column.name].dtype.kind == "M":
            raise InputError(
                f"The target {show(column.name)} holds dates. Choose another {option('target')}, "
                f"or pass {option('categorical', column.name)} to treat them as classes."
            )
    gaps = np.any([pd.isna(values[column.name]) for column in targets], axis=0)
    names = listed(show(column.name) for column in targets)
    if gaps.all():
        raise InputError(
            f"No row has a value for the target {names}. Choose another {option('target')}."
        )
    if gaps.any():
        unit = targets[0].unit + "s" * int(gaps.sum() > 1)
        notes.append(
            f"Left out {count(int(gaps.sum()), 'row')} with no value for the target {names} "
            f"({unit} {listed(targets[0].lines[gaps])})."
        )
    return np.asarray(~gaps)


def _as_target(values: Array) -> Array:
    if values.dtype.kind != "f":
        return values
    # Past 2^53 a float is whole whatever was written.
    is_whole = (values == np.round(values)).all() and np.abs(values).max() <= 2**53
    return values.astype(np.int64) if is_whole else values


def _why_useless(name: str, cells: Array, kept: Array) -> str | None:
    gaps = pd.isna(cells[kept])
    present = cells[kept][~gaps]
    if not len(present):
        return "empty"
    is_text = cells.dtype == object
    # One label beside blanks is a tick box, and so it varies.
    if (present == present[0]).all() and not (is_text and gaps.any()):
        return "constant"
    return identifiers.text_role(name, cells) if is_text else None


def _note_features(
    features: dict[str, Array], columns: dict[str, Column], kept: Array, notes: list[str]
) -> None:
    holes = []
    spellings: dict[str, None] = {}
    for name, values in features.items():
        gaps = pd.isna(values)
        if gaps.any():
            holes.append(f"{gaps.sum():,} in {show(name)}")
            if not columns[name].is_typed:
                spellings |= dict.fromkeys(columns[name].cells[kept][gaps].tolist())
        is_like_id = identifiers.named_like_id(name) or identifiers.may_be_counter(name, values)
        if values.dtype.kind == "f" and is_like_id:
            notes.append(
                f"Column {show(name)} is named like an identifier but was kept as numbers. If it "
                f"is one, pass {option('drop', name)} or {option('categorical', name)}."
            )
    if holes:
        written = listed(show(cell) if cell else "a blank" for cell in spellings)
        notes.append(f"Missing values: {listed(holes)}{written and f' (written as {written})'}.")
    if text := [name for name, values in features.items() if values.dtype == object]:
        notes.append(f"Read as categories: {listed(map(show, text))}.")


def _row_names(
    columns: list[Column], id: str | None, left_out: dict[str, list[str]], notes: list[str]
) -> list[Any]:
    if id is None:
        # An unnamed column is an index only at the edge; a name says more than an index does.
        index = [c for c in (columns[0], columns[-1]) if c.name in left_out.get("unnamed", ())]
        index = [c for c in index if c is columns[0] or c.name.startswith("__index_level_")]
        index += [c for c in columns if c.name in left_out.get("row counter", ())]
        found = [c for c in columns if c.name in left_out.get("identifier", ())]
        found.sort(key=lambda c: not identifiers.is_identifier(c))
        declared = [c for c in columns if c.name in left_out.get("the index", ())]
        source = next(filter(identifiers.tells_rows_apart, declared + found + index), None)
    else:
        source = next(column for column in columns if column.name == id)
    if source is None:
        notes.append("Rows are named by their number among the data rows, from 1.")
        return list(range(1, len(columns[0].lines) + 1))
    notes.append(f"Rows are named by column {show(source.name)}.")
    return identifiers.row_names(source, notes)

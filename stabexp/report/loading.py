"""From a result folder, of this release or an earlier one, back to a result."""

import csv
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import UnionType
from typing import Any

import numpy as np
import pandas as pd

from stabexp.analysis import verdicts
from stabexp.analysis.quantities import measured_quantities
from stabexp.analysis.results import RESULTS, Result
from stabexp.analysis.tables import INFLUENCE_TABLES, LATER_COLUMNS, STUDY_TABLES, columns_of
from stabexp.data.perturbations import perturbation_from_record
from stabexp.errors import InputError, check_choice, one_line
from stabexp.report import extras
from stabexp.report.folder import MANIFEST, Folder, Manifest, read_manifest
from stabexp.report.requests import request
from stabexp.theory.claims import KINDS
from stabexp.theory.versions import VERSIONS

FORMAT = 1

# These keys of the manifest describe the folder. All the others become the result's `info`.
_FOLDER_KEYS = ("tool", "format", "kind", "tables", "files")
_MANIFEST_TYPES: dict[str, type | UnionType] = {
    "format": int,
    "settings": dict,
    "seed": int | None,
    "norm": str,
    "data": dict | None,
    "learners": dict,
    "notes": list,
    "cautions": list,
    "versions": dict,
    "tables": dict,
}
# The keys that each part of a combined study records for itself.
_RUN_TYPES = {key: _MANIFEST_TYPES[key] for key in ("settings", "seed", "data")}
_ERRORS_FROM_DAMAGE = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    csv.Error,
)


def load(folder: str | os.PathLike[str]) -> Any:
    """Read a result folder that this or any earlier release wrote.

    Parameters
    ----------
    folder : path
        A folder that `save`, or a run with `out`, has written.

    Returns
    -------
    Study or Influence
        The result, with empty tables and columns for those that an older folder lacks.

    Examples
    --------
    >>> import stabexp
    >>> study = stabexp.measure(stabexp.RERMRegressor(), sizes=[50], out="ridge", figures=[])
    >>> stabexp.load("ridge").pairs["distance"].equals(study.pairs["distance"])
    True
    """
    place = Folder(folder)
    manifest = _supported_manifest(place, folder)
    with _reported_as_damage_to(place.readable / MANIFEST):
        _require_types(manifest, _MANIFEST_TYPES)
        result_type = RESULTS[check_choice("kind of result", manifest.get("kind"), RESULTS)]
        info = _checked_info(manifest, result_type)
        # An optional table's entry names the field that it fills, since a user's table may have
        # taken the file name.
        field_of_file = {stem: entry.get("holds") for stem, entry in manifest["tables"].items()}
        _require_types(manifest["tables"], dict.fromkeys(result_type._required_tables(), dict))

    result_tables = {}
    users_tables = {}
    for stem, field in field_of_file.items():
        path = place.readable / f"{stem}.csv"
        with _reported_as_damage_to(path):
            if path.parent != place.readable:
                raise ValueError("a table's name may not be a path")
            table = extras.from_csv(path.read_bytes(), manifest["tables"][stem])
            if stem in result_type._required_tables() or field in result_type._optional_tables():
                name = field if field else stem
                _check_columns(name, table, info)
                _add_later_columns(name, table)
                result_tables[name] = table
            else:
                users_tables[stem] = table
    return result_type(info=info, extras=users_tables, **result_tables)


def _supported_manifest(place: Folder, path_as_typed: str | os.PathLike[str]) -> Manifest:
    manifest = read_manifest(place.readable)
    if manifest is None:
        if place.work.exists():
            raise InputError(
                f"The run in {path_as_typed} has not finished. Run it again to resume."
            )
        raise InputError(
            f"{path_as_typed} holds no readable {MANIFEST}. Give a folder that stabexp wrote."
        )
    if isinstance(manifest.get("format"), int) and manifest["format"] > FORMAT:
        raise InputError(
            f"{path_as_typed} has format {manifest['format']}, but this stabexp reads up to format "
            f"{FORMAT}. Upgrade stabexp to open it."
        )
    return manifest


@contextmanager
def _reported_as_damage_to(path: Path) -> Iterator[None]:
    """Turn an error from reading the file into an `InputError` that names the file."""
    try:
        yield
    except _ERRORS_FROM_DAMAGE as error:
        cause = str(error).rstrip(".") if isinstance(error, InputError) else one_line(error, 160)
        raise InputError(
            f"{path} is missing or damaged ({cause}). Restore it, or run the experiment again."
        ) from None


def _require_types(entry: Mapping[str, Any], types: Mapping[str, type | UnionType]) -> None:
    for key, expected_type in types.items():
        if key not in entry or not isinstance(entry[key], expected_type):
            raise InputError(f"it lacks a usable {key!r}")


def _require_keys(entry: Mapping[str, Any], keys: Iterable[str]) -> None:
    _require_types(entry, dict.fromkeys(keys, object))


def _checked_info(manifest: Manifest, result_type: type[Result]) -> dict[str, Any]:
    """The result's `info`, once it is known to hold all that the page and the terminal read."""
    info = {key: value for key, value in manifest.items() if key not in _FOLDER_KEYS}
    for run in [info, *info.get("parts", {}).values()]:
        _require_types(run, _RUN_TYPES)
        if run["data"]:
            _require_types(run["data"], {"name": str, "fingerprint": str})
    _require_keys(info["settings"], result_type._required_settings)
    if not info["learners"]:
        raise InputError("it names no learner")
    learner_keys = ("estimator", "norm", "norm_description", *result_type._required_learner_keys)
    for name, learner_info in info["learners"].items():
        _require_keys(learner_info, learner_keys)
        perturbation_from_record(learner_info)  # raises for an unknown perturbation
        _add_later_keys(name, learner_info, info.get("parts", ()))
    for figure in info.get("figures") or ():
        request(figure)  # raises for a malformed figure
    measured_quantities(info)  # raises for malformed quantities
    return info


def _add_later_keys(name: str, learner_info: dict[str, Any], part_labels: Iterable[str]) -> None:
    """Work out what the first release did not record of a learner."""
    path = [name]
    for label in part_labels:
        if name.startswith(f"{label}, "):
            path = [label, name.removeprefix(f"{label}, ")]
            break
    learner_info.setdefault("path", path)
    learner_info.setdefault("on_table", learner_info.get("data", "").startswith("Table("))
    learner_info.setdefault("type", learner_info["estimator"].partition("(")[0])


def _later_columns(table_name: str) -> dict[str, str]:
    """The columns that joined the format after the first release, each with its type's letter."""
    return dict(entry.split(":") for entry in LATER_COLUMNS.get(table_name, "").split())


def _check_columns(table_name: str, table: pd.DataFrame, info: Mapping[str, Any]) -> None:
    """Refuse a table that lacks a column, or that names an unknown learner, verdict or the like."""
    if table_name not in STUDY_TABLES | INFLUENCE_TABLES:
        return
    allowed_values = {
        "learner": info["learners"],
        "quantity": measured_quantities(info),
        "version": VERSIONS,
        "kind": KINDS,
        "verdict": verdicts.VERDICTS,
    }
    for column in columns_of(table_name):
        if column not in table and column not in _later_columns(table_name):
            raise InputError(f"it lacks the column {column!r}")
        if column in allowed_values:
            for value in table[column].unique():
                check_choice(f"{column} (by {MANIFEST})", value, allowed_values[column])


def _add_later_columns(table_name: str, table: pd.DataFrame) -> None:
    """Add, in place, the columns that joined the format after the table was written."""
    for column, type_letter in _later_columns(table_name).items():
        if column in table:
            continue
        if column == "inconclusive":  # a blank would read as false
            table[column] = verdicts.is_above(table) & (table["verdict"] != "violated")
        else:
            table[column] = "" if type_letter == "t" else np.nan

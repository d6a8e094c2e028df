"""From a result folder, of this release or an earlier one, back to a result."""

import csv
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from stabexp.analysis import verdicts
from stabexp.analysis.quantities import of_result
from stabexp.analysis.results import RESULTS, Result
from stabexp.analysis.tables import INFLUENCE_TABLES, LATER_COLUMNS, STUDY_TABLES, columns_of
from stabexp.data.perturbations import recorded_in
from stabexp.errors import InputError, check_choice, one_line
from stabexp.report import extras
from stabexp.report.folder import INDEX, Folder, read_index
from stabexp.report.requests import request
from stabexp.theory.claims import KINDS
from stabexp.theory.versions import VERSIONS

FORMAT = 1
_OF_THE_FOLDER = ("tool", "format", "kind", "tables", "files")
_FIELDS: dict[str, Any] = {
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


def load(folder: str | os.PathLike[str]) -> Any:
    """Read a result folder that this or any earlier release wrote.

    Parameters
    ----------
    folder : one that `save`, or a run with `out`, has written.

    Returns
    -------
    A `Study` or an `Influence`.

    Examples
    --------
    >>> import stabexp
    >>> study = stabexp.measure(stabexp.RERMRegressor(), sizes=[50], out="ridge", figures=[])
    >>> stabexp.load("ridge").pairs["distance"].equals(study.pairs["distance"])
    True
    """
    place = Folder(folder)
    index = read_index(place.readable)
    if index is None:
        if place.work.exists():
            raise InputError(f"The run in {folder} has not finished. Run it again to resume.")
        raise InputError(f"{folder} holds no readable {INDEX}. Give a folder that stabexp wrote.")
    if isinstance(index.get("format"), int) and index["format"] > FORMAT:
        raise InputError(
            f"{folder} has format {index['format']}, but this stabexp reads up to format "
            f"{FORMAT}. Upgrade stabexp to open it."
        )
    with _blaming(place.readable / INDEX):
        _require(index, {"format": int} | _FIELDS)
        kind = RESULTS[check_choice("kind of result", index.get("kind"), RESULTS)]
        info = _info(index, kind)
        holders = {stem: entry.get("holds") for stem, entry in index["tables"].items()}
        first = [name for name in kind._table_names() if name not in kind._later_tables()]
        _require(index["tables"], dict.fromkeys(first, dict))
    own, users = {}, {}
    for stem, holds in holders.items():
        with _blaming(path := place.readable / f"{stem}.csv"):
            if path.parent != place.readable:
                raise ValueError("a table's name may not be a path")
            table = extras.from_csv(path.read_bytes(), index["tables"][stem])
            if stem in first or holds in kind._later_tables():
                own[holds or stem] = _checked(holds or stem, table, info)
            else:
                users[stem] = table
    return kind(info=info, extras=users, **own)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        csv.Error,
    ) as error:
        cause = str(error).rstrip(".") if isinstance(error, InputError) else one_line(error, 160)
        raise InputError(
            f"{path} is missing or damaged ({cause}). Restore it, or run the experiment again."
        ) from None


def _require(entry: dict[str, Any], fields: dict[str, Any]) -> None:
    for key, kind in fields.items():
        if key not in entry or not isinstance(entry[key], kind):
            raise InputError(f"it lacks a usable {key!r}")


def _info(index: dict[str, Any], kind: type[Result]) -> dict[str, Any]:
    info = {key: value for key, value in index.items() if key not in _OF_THE_FOLDER}
    for run in [info, *info.get("parts", {}).values()]:
        _require(run, {key: _FIELDS[key] for key in ("settings", "seed", "data")})
        if run["data"]:
            _require(run["data"], {"name": str, "fingerprint": str})
    _require(info["settings"], dict.fromkeys(kind._settings, object))
    if not info["learners"]:
        raise InputError("it names no learner")
    for name, about in info["learners"].items():
        _require(
            about, dict.fromkeys(("estimator", "norm", "norm_description", *kind._facts), object)
        )
        recorded_in(about)
        # The first release did not record these.
        label = next((p for p in info.get("parts", ()) if name.startswith(f"{p}, ")), None)
        about.setdefault("path", [name] if label is None else [label, name[len(label) + 2 :]])
        about.setdefault("on_table", about.get("data", "").startswith("Table("))
        about.setdefault("type", about["estimator"].partition("(")[0])
    for entry in info.get("figures") or ():
        request(entry)
    of_result(info)
    return info


def _checked(name: str, table: Any, info: dict[str, Any]) -> Any:
    """One of our tables, with the columns that joined the format after it was written."""
    known = {
        "learner": info["learners"],
        "quantity": of_result(info),
        "version": VERSIONS,
        "kind": KINDS,
        "verdict": verdicts.VERDICTS,
    }
    later = dict(entry.split(":") for entry in LATER_COLUMNS.get(name, "").split())
    for column in columns_of(name) if name in STUDY_TABLES | INFLUENCE_TABLES else ():
        if column not in table and column not in later:
            raise InputError(f"it lacks the column {column!r}")
        for value in table[column].unique() if column in known else ():
            check_choice(f"{column} (by {INDEX})", value, known[column])
    for column in (column for column in later if column not in table):
        table[column] = "" if later[column] == "t" else np.nan
        if column == "inconclusive":  # a blank would read as false
            table[column] = verdicts.is_above(table) & (table["verdict"] != "violated")
    return table

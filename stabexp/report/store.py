"""Results to folders and back: plain CSV and JSON, never pickle."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from stabexp.analysis.results import RESULTS, TABLE_NAMES, Result, tables_of
from stabexp.errors import InputError, check_choice, one_line
from stabexp.report import cells
from stabexp.report.folder import INDEX, Folder, read_index
from stabexp.report.plotting import check_figures
from stabexp.report.presenters import presenter_of

FORMAT = 1
_OF_THE_FOLDER = ("tool", "format", "kind", "tables", "files")
FigureChoice = Sequence[str | tuple[str, str]]


def presentation(
    *,
    title: str | None = None,
    description: str | None = None,
    command: str | None = None,
    figures: FigureChoice | None = None,
    formats: Sequence[str] | None = None,
    own_figures: Iterable[str] = (),
) -> dict[str, Any]:
    """The choices that were made about the page and the figures, as `study.json` keeps them."""
    chosen: dict[str, Any] = {"title": title, "description": description, "command": command}
    if figures is not None:
        check_figures(figures, own_figures)
        listed = [figures] if isinstance(figures, str) else figures
        chosen["figures"] = [[f, "n"] if isinstance(f, str) else list(f) for f in listed]
    if formats is not None:
        chosen["formats"] = [check_choice("format", f, ("png", "pdf")) for f in formats]
    return {key: value for key, value in chosen.items() if value is not None}


def save(
    result: Result,
    folder: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    title: str | None = None,
    description: str | None = None,
    command: str | None = None,
    figures: FigureChoice | None = None,
    formats: Sequence[str] | None = None,
    tables: Mapping[str, pd.DataFrame] | None = None,
) -> None:
    """Write a result folder: the tables, the figures and `report.html`.

    `figures` lists names as in `plot`, or (name, x) pairs; by default all that apply are drawn.
    `formats` is ("png", "pdf") by default. `command` is shown as the way to reproduce the run.
    `tables` adds DataFrames of your own, which `load` returns in `extras`.
    """
    if not isinstance(result, Result):
        raise InputError("save takes the result of measure, influence, combine or load.")
    for name, table in (tables or {}).items():
        taken = name in TABLE_NAMES
        if taken or not re.fullmatch(r"[a-z0-9_-]+", name) or not isinstance(table, pd.DataFrame):
            raise InputError(
                f"Table {name!r} must be a DataFrame, under a new name in small letters."
            )
    chosen = presentation(
        title=title,
        description=description,
        command=command,
        figures=figures,
        formats=formats,
        own_figures=presenter_of(result).figures(),
    )
    result = replace(
        result, info={**result.info, **chosen}, extras={**result.extras, **(tables or {})}
    )
    target = Folder(folder)
    with target.claimed(overwrite):
        write(result, target)


def write(result: Result, folder: Folder) -> None:
    """Publish into a folder that the caller has claimed."""
    from stabexp.report.page import render  # Matplotlib is slow to import

    def fill(staged: Path) -> dict[str, Any]:
        tables = {
            name: {"rows": len(table), "columns": cells.write_csv(table, staged / f"{name}.csv")}
            for name, table in tables_of(result).items()
        }
        render(result, staged)
        about = {"tool": "stabexp", "format": FORMAT, "kind": result._kind}
        return {**about, **result.info, "tables": tables}

    folder.publish(fill)


def load(folder: str | os.PathLike[str]) -> Any:
    """Read a result folder that this or any earlier release wrote."""
    place = Folder(folder)
    index = read_index(place.readable)
    if index is None:
        if place.work.exists():
            raise InputError(f"The run in {folder} has not finished. Run it again to resume.")
        raise InputError(f"{folder} holds no readable {INDEX}. Give a folder that stabexp wrote.")
    if not isinstance(index.get("format"), int) or index["format"] > FORMAT:
        raise InputError(
            f"{folder} has format {index.get('format')}, but this stabexp reads up to format "
            f"{FORMAT}. Upgrade stabexp to open it."
        )
    kind = RESULTS[check_choice(f"kind of result in {folder}", index.get("kind"), RESULTS)]
    names = kind._table_names()
    tables = {
        name: _read_table(place.readable, name, index)
        for name in dict.fromkeys([*names, *index.get("tables", ())])
    }
    info = {key: value for key, value in index.items() if key not in _OF_THE_FOLDER}
    own = {name: tables.pop(name) for name in names}
    for name, about in info["learners"].items():  # the first release did not record these
        label = next((p for p in info.get("parts", ()) if name.startswith(f"{p}, ")), None)
        about.setdefault("path", [name] if label is None else [label, name[len(label) + 2 :]])
        about.setdefault("type", about["estimator"].partition("(")[0])
    return kind(info=info, extras=tables, **own)


def _read_table(folder: Path, name: str, index: dict[str, Any]) -> Any:
    path = folder / f"{name}.csv"
    try:
        if path.parent != folder:
            raise ValueError("a table's name may not be a path")
        entry = index["tables"][name]
        table = cells.read_csv(path, entry["columns"])
        if len(table) != entry["rows"]:
            raise ValueError(f"it has {len(table)} rows, not {entry['rows']}")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is missing or damaged ({one_line(error, 120)}). "
            "Restore it, or run the experiment again."
        ) from None
    return table

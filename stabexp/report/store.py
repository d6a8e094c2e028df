"""From a result to a folder: plain CSV and JSON, never pickle."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from stabexp.analysis.results import TABLE_NAMES, Result, tables_of
from stabexp.errors import InputError, check_choice
from stabexp.report import cells, extras
from stabexp.report.folder import Folder, read_index
from stabexp.report.loading import FORMAT, load
from stabexp.report.page import render
from stabexp.report.presenters import presenter_of
from stabexp.report.requests import requests

FigureChoice = Sequence[str | tuple[str | Sequence[str], str] | Mapping[str, Any]]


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
        chosen["figures"] = [each.stored for each in requests(figures, own_figures)]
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

    Parameters
    ----------
    result, folder : what to write, and where. A finished result is replaced only with `overwrite`.
    title, description, command : for the page; `command` is the way to reproduce the run.
    figures : names as in `plot`, (name, x) pairs, or dicts of the arguments of `plot`; by default
        all that apply.
    formats : ("png", "pdf") by default.
    tables : DataFrames of your own, which `load` returns in `extras`.

    Returns
    -------
    Nothing.

    Examples
    --------
    >>> import os, stabexp
    >>> study = stabexp.measure(stabexp.RERMRegressor(), sizes=[50], trials=9)
    >>> stabexp.save(study, "ridge", figures=["prop3"], formats=["png"])
    >>> os.listdir("ridge/figures")
    ['prop3.png']
    """
    if not isinstance(result, Result):
        raise InputError("save takes the result of measure, influence, combine or load.")
    for name, table in (tables or {}).items():
        taken = name in TABLE_NAMES
        if (
            taken
            or not re.fullmatch(r"[a-z0-9_-]+", str(name))
            or not isinstance(name, str)
            or not isinstance(table, pd.DataFrame)
        ):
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
    for name, table in result.extras.items():  # refused before anything is written
        extras.to_csv(name, table)
    target = Folder(folder)
    with target.claimed(overwrite):
        write(result, target)


def write(result: Result, folder: Folder) -> None:
    """Publish into a folder that the caller has claimed."""

    def fill(staged: Path) -> dict[str, Any]:
        tables = {}

        def keep(stem: str, content: bytes, entry: cells.Entry) -> None:
            (staged / f"{stem}.csv").write_bytes(content)
            tables[stem] = entry

        for name, table in tables_of(result).items():
            content, entry = cells.to_csv(table)
            if name not in result._later_tables():
                keep(name, content, entry)
            elif len(table):
                stem = f"{name}.stabexp" if name in result.extras else name
                keep(stem, content, entry | {"holds": name})
        for name, table in result.extras.items():
            keep(name, *extras.to_csv(name, table))
        render(result, staged)
        about = {"tool": "stabexp", "format": FORMAT, "kind": result._kind}
        return {**about, **result.info, "tables": tables}

    folder.publish(fill)


def redraw(folder: str | os.PathLike[str]) -> Result:
    """Draw the figures and the page again. The tables stay as they are, to the byte."""
    result: Result = load(folder)
    target = Folder(folder)

    def fill(staged: Path) -> dict[str, Any]:
        index = read_index(target.path) or {}
        for stem in index["tables"]:
            shutil.copyfile(target.path / f"{stem}.csv", staged / f"{stem}.csv")
        render(result, staged)
        return index

    with target.claimed(overwrite=True):
        target.publish(fill)
    return result

"""From a result to a folder: plain CSV and JSON, never pickle."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from stabexp.analysis.results import TABLE_NAMES, Result, tables_of
from stabexp.errors import InputError, check_choice
from stabexp.report import cells, extras
from stabexp.report.folder import Folder, Manifest, read_manifest
from stabexp.report.gallery import FORMATS
from stabexp.report.loading import FORMAT, load
from stabexp.report.page import render
from stabexp.report.presenters import presenter_of
from stabexp.report.requests import requests

# What a public function takes as `figures`: names, (name, x) pairs, or dicts of `plot` arguments.
FigureChoice: TypeAlias = Sequence[str | tuple[str | Sequence[str], str] | Mapping[str, Any]]


def presentation(
    *,
    title: str | None = None,
    description: str | None = None,
    command: str | None = None,
    figures: FigureChoice | None = None,
    formats: Sequence[str] | None = None,
    own_figures: Iterable[str] = (),
) -> dict[str, Any]:
    """The choices that were made about the page and the figures, as `study.json` keeps them.

    `own_figures` names the figures that the user's quantities and claims add to the catalogue.
    """
    choices: dict[str, Any] = {"title": title, "description": description, "command": command}
    if figures is not None:
        choices["figures"] = [request.stored for request in requests(figures, own_figures)]
    if formats is not None:
        choices["formats"] = [check_choice("format", name, FORMATS) for name in formats]
    return {key: value for key, value in choices.items() if value is not None}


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
    result : Study or Influence
        What to write.
    folder : path
        A folder that is new, empty, or holds an earlier result.
    overwrite : bool, default False
        Whether to replace a finished result there.
    title : str, optional
        The title of the page.
    description : str, optional
        A paragraph under that title.
    command : str, optional
        What the page shows as the way to reproduce the run.
    figures : list, optional
        The figures to save: names as in `plot`, (name, x) pairs, or dicts of the arguments of
        `plot`. By default, all that apply are saved.
    formats : list of {"png", "pdf"}, optional
        The file types of the figures; by default both.
    tables : dict of str to DataFrame, optional
        Tables of your own, which `load` returns in `extras`.

    Returns
    -------
    None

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
    new_extras = tables if tables else {}
    for name, table in new_extras.items():
        _check_users_table(name, table)
    choices = presentation(
        title=title,
        description=description,
        command=command,
        figures=figures,
        formats=formats,
        own_figures=presenter_of(result).figures(),
    )
    result = replace(
        result, info={**result.info, **choices}, extras={**result.extras, **new_extras}
    )
    for name, table in result.extras.items():
        extras.to_csv(name, table)  # refuses an awkward table before anything is written
    target = Folder(folder)
    with target.claimed(overwrite):
        write(result, target)


def _check_users_table(name: object, table: object) -> None:
    is_plain_name = isinstance(name, str) and re.fullmatch(r"[a-z0-9_-]+", name) is not None
    if not is_plain_name or name in TABLE_NAMES or not isinstance(table, pd.DataFrame):
        raise InputError(f"Table {name!r} must be a DataFrame, under a new name in small letters.")


def write(result: Result, folder: Folder) -> None:
    """Publish a result into a folder that the caller has claimed."""

    def fill(staged: Path) -> Manifest:
        entries = {}
        for stem, content, entry in _csv_files(result):
            (staged / f"{stem}.csv").write_bytes(content)
            entries[stem] = entry
        render(result, staged, taken=folder.users_files())
        header = {"tool": "stabexp", "format": FORMAT, "kind": result._kind}
        return {**header, **result.info, "tables": entries}

    folder.publish(fill)


def _csv_files(result: Result) -> Iterator[tuple[str, bytes, cells.Entry]]:
    """For each table to store: the stem of its file, the content, and its entry in the manifest."""
    for name, table in tables_of(result).items():
        content, entry = cells.to_csv(table)
        if name in result._required_tables():
            yield name, content, entry
        elif len(table):
            stem = f"{name}.stabexp" if name in result.extras else name
            yield stem, content, entry | {"holds": name}
    for name, table in result.extras.items():
        content, entry = extras.to_csv(name, table)
        yield name, content, entry


def redraw(folder: str | os.PathLike[str]) -> Result:
    """Draw the figures and the page again. The tables stay as they are, to the byte."""
    result: Result = load(folder)
    target = Folder(folder)

    def fill(staged: Path) -> Manifest:
        manifest = read_manifest(target.path) or {}
        for stem in manifest["tables"]:
            shutil.copyfile(target.path / f"{stem}.csv", staged / f"{stem}.csv")
        render(result, staged, taken=target.users_files())
        return manifest

    with target.claimed(overwrite=True):
        target.publish(fill)
    return result

"""An xlsx workbook to a grid of cells."""

import io
import re
import zipfile
from collections.abc import Sequence
from contextlib import closing
from datetime import date
from itertools import islice
from typing import Any

from stabexp.data.files import limits
from stabexp.data.files.cells import Grid, Stored, name_key
from stabexp.data.files.damage import reading
from stabexp.data.files.header import SEARCHED_ROWS, find_header
from stabexp.data.files.options import option
from stabexp.data.files.phrases import listed, show
from stabexp.errors import InputError, check_choice

_LAST_ROW = 1_048_576
_RECALCULATE = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")
_FORMULA = re.compile(rb"<(\w+:)?f[\s>]")


def read_sheet(data: bytes, targets: Sequence[str], sheet: str | None) -> tuple[Grid, str]:
    """The grid and the title of the sheet that was asked for, or that has the target."""
    with reading("a readable xlsx workbook"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            limits.check_unpacked(sum(member.file_size for member in archive.infolist()))
            if not any(name.endswith("workbook.xml") for name in archive.namelist()):
                raise InputError(
                    "The file is a zip archive but no xlsx workbook. Unpack it, or save the "
                    "table as xlsx or CSV."
                )
            has_placeholders = _has_placeholders(archive)
        with closing(_open(data, results=True)) as book:
            chosen = _choose(book.worksheets, targets, sheet)
            grid, valueless = _read(chosen, _LAST_ROW, (None, 0) if has_placeholders else (None,))
        if valueless:
            _check_formulas(data, chosen.title, valueless)
        return grid, chosen.title


def _has_placeholders(archive: zipfile.ZipFile) -> bool:
    """Whether formulas await a recalculation. XlsxWriter stores 0 as the result of each."""
    # From the XML, as openpyxl reports the flag as set where it is absent.
    parts = archive.namelist()
    books = (archive.read(name) for name in parts if name.endswith("workbook.xml"))
    sheets = (archive.read(name) for name in parts if "worksheets/" in name)
    return any(map(_RECALCULATE.search, books)) and any(map(_FORMULA.search, sheets))


def _open(data: bytes, *, results: bool) -> Any:
    try:
        import openpyxl
    except ImportError:
        raise InputError(
            "Reading xlsx needs the extra 'excel': run `pip install openpyxl`, or save as CSV."
        ) from None
    return openpyxl.load_workbook(
        io.BytesIO(data), read_only=True, data_only=results, keep_links=False
    )


def _choose(sheets: list[Any], targets: Sequence[str], wanted: str | None) -> Any:
    if wanted is not None:
        found = [s for s in sheets if s.title.strip().casefold() == wanted.strip().casefold()]
        if not found:
            check_choice(option("sheet"), wanted, [s.title for s in sheets])
        return found[0]
    sheets = [s for s in sheets if s.sheet_state == "visible"] or sheets
    if len(sheets) == 1:
        return sheets[0]
    tops = [(s, _read(s, SEARCHED_ROWS)[0]) for s in sheets]
    tops = [(s, top) for s, top in tops if top.rows]
    keys = {name_key(target) for target in targets}
    found = [s for s, top in tops if keys <= set(map(name_key, top.rows[find_header(top, keys)]))]
    if len(found) == 1:
        return found[0]
    if len(tops) <= 1:
        return tops[0][0] if tops else sheets[0]
    raise InputError(
        f"{'Several sheets have' if found else 'No sheet has'} a column "
        f"{listed(map(show, targets))}. Check {option('target')}, or pass {option('sheet')} with "
        f"one of: {listed(show(s.title) for s in found or sheets)}."
    )


def _read(
    sheet: Any, last: int, placeholders: tuple[int | None, ...] = ()
) -> tuple[Grid, set[tuple[int, int]]]:
    """The first rows, and the places of cells that exist but hold only a placeholder."""
    sheet.reset_dimensions()  # some programs declare a range that leaves cells out
    rows, lines, valueless = [], [], set()
    width = visited = 0
    for line, cells in enumerate(islice(sheet.iter_rows(), last), 1):
        row = [_text(cell.value) for cell in cells]
        valueless |= {
            (line, j)
            for j, cell in enumerate(cells)
            if cell.value in placeholders and cell.data_type == "n" and hasattr(cell, "row")
        }
        while row and not row[-1].strip():
            row.pop()
        if row:
            rows.append(row)
            lines.append(line)
        width, visited = max(width, len(row)), visited + len(cells)
        limits.check_columns(width)
        limits.check_cells(max(visited, width * len(rows)))
    for row in rows:
        row += [""] * (width - len(row))
    return Grid(rows, lines, lines[-1] - len(rows) if rows else 0, "row"), valueless


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Stored.of(value)
    return str(value).removesuffix(" 00:00:00") if isinstance(value, date) else str(value)


def _check_formulas(data: bytes, title: str, valueless: set[tuple[int, int]]) -> None:
    """A script writes formulas without results, which would read as missing or 0."""
    with closing(_open(data, results=False)) as book:
        sheet = book[title]
        sheet.reset_dimensions()
        for line, cells in enumerate(islice(sheet.iter_rows(), max(valueless)[0]), 1):
            for j, cell in enumerate(cells):
                if cell.data_type == "f" and (line, j) in valueless:
                    raise InputError(
                        f"Cell {cell.coordinate} holds a formula whose result is not stored. "
                        "Open the workbook in a spreadsheet program, recalculate it and save it "
                        "again."
                    )

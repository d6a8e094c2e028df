"""Reading one sheet of an xlsx workbook into a grid of cells."""

import io
import re
import zipfile
from collections.abc import Sequence
from contextlib import closing
from datetime import date
from itertools import islice
from typing import TYPE_CHECKING

from stabexp.data.files import limits
from stabexp.data.files.cells import Grid, StoredNumber, name_key
from stabexp.data.files.damage import reporting_damage
from stabexp.data.files.header import SEARCHED_ROWS, find_header
from stabexp.data.files.phrases import listed, show
from stabexp.data.options import option
from stabexp.errors import InputError, check_choice

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.worksheet.worksheet import Worksheet

_MAX_SHEET_ROWS = 1_048_576
_RECALCULATE = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")
_FORMULA = re.compile(rb"<(\w+:)?f[\s>]")


def is_zip_archive(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04")


def read_sheet(data: bytes, targets: Sequence[str], sheet: str | None) -> tuple[Grid, str]:
    """The grid and the title of the sheet that was asked for, or that has the target."""
    with reporting_damage("a readable xlsx workbook"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            limits.check_unpacked(sum(member.file_size for member in archive.infolist()))
            if not any(name.endswith("workbook.xml") for name in archive.namelist()):
                raise InputError(
                    "The file is a zip archive but no xlsx workbook. Unpack it, or save the "
                    "table as xlsx or CSV."
                )
            # What a formula's cell holds if its result was never computed.
            placeholders = (None, 0) if _awaits_recalculation(archive) else (None,)
        with closing(_open_workbook(data, formula_results=True)) as workbook:
            chosen = _choose_sheet(workbook.worksheets, targets, sheet)
            grid, placeholder_cells = _read_rows(chosen, _MAX_SHEET_ROWS, placeholders)
        if placeholder_cells:
            _check_no_formulas(data, chosen.title, placeholder_cells)
        return grid, chosen.title


def _awaits_recalculation(archive: zipfile.ZipFile) -> bool:
    """Whether formulas await a recalculation. XlsxWriter stores 0 as the result of each."""
    # From the XML, as openpyxl reports the flag as set where it is absent.
    parts = archive.namelist()
    books = (archive.read(name) for name in parts if name.endswith("workbook.xml"))
    sheets = (archive.read(name) for name in parts if "worksheets/" in name)
    return any(map(_RECALCULATE.search, books)) and any(map(_FORMULA.search, sheets))


def _open_workbook(data: bytes, *, formula_results: bool) -> "Workbook":
    try:
        import openpyxl
    except ImportError:
        raise InputError(
            "Reading xlsx needs the extra 'excel': run `pip install openpyxl`, or save as CSV."
        ) from None
    return openpyxl.load_workbook(
        io.BytesIO(data), read_only=True, data_only=formula_results, keep_links=False
    )


def _choose_sheet(
    sheets: list["Worksheet"], targets: Sequence[str], title: str | None
) -> "Worksheet":
    """The sheet with the given title, or else the one visible sheet that has the targets."""
    if title is not None:
        return _sheet_titled(sheets, title)
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    if visible:
        sheets = visible
    if len(sheets) == 1:
        return sheets[0]

    target_keys = {name_key(target) for target in targets}
    filled = []
    with_targets = []
    for sheet in sheets:
        grid, _ = _read_rows(sheet, SEARCHED_ROWS)
        if not grid.rows:
            continue
        filled.append(sheet)
        header = grid.rows[find_header(grid, target_keys)]
        if target_keys <= set(map(name_key, header)):
            with_targets.append(sheet)
    if len(with_targets) == 1:
        return with_targets[0]
    if len(filled) <= 1:
        return filled[0] if filled else sheets[0]

    subject = "Several sheets have" if with_targets else "No sheet has"
    choices = with_targets if with_targets else sheets
    raise InputError(
        f"{subject} a column {listed(map(show, targets))}. Check {option('target')}, or pass "
        f"{option('sheet')} with one of: {listed(show(sheet.title) for sheet in choices)}."
    )


def _sheet_titled(sheets: list["Worksheet"], title: str) -> "Worksheet":
    key = title.strip().casefold()
    matches = [sheet for sheet in sheets if sheet.title.strip().casefold() == key]
    if not matches:
        check_choice(option("sheet"), title, [sheet.title for sheet in sheets])  # raises
    return matches[0]


def _read_rows(
    sheet: "Worksheet", max_rows: int, placeholders: tuple[int | None, ...] = ()
) -> tuple[Grid, set[tuple[int, int]]]:
    """The first rows of a sheet, and the cells that exist but hold only a placeholder.

    Such a cell is given by its row, from 1, and its column, from 0.
    """
    sheet.reset_dimensions()  # some programs declare a range that leaves cells out
    rows = []
    lines = []
    placeholder_cells = set()
    width = 0
    visited_cells = 0
    for line, cells in enumerate(islice(sheet.iter_rows(), max_rows), 1):
        for j, cell in enumerate(cells):
            # openpyxl fills in the cells that the file lacks, and those have no `row`.
            if cell.value in placeholders and cell.data_type == "n" and hasattr(cell, "row"):
                placeholder_cells.add((line, j))
        row = [_as_text(cell.value) for cell in cells]
        while row and not row[-1].strip():
            row.pop()
        if row:
            rows.append(row)
            lines.append(line)
        width = max(width, len(row))
        visited_cells += len(cells)
        limits.check_columns(width)
        limits.check_cells(max(visited_cells, width * len(rows)))
    for row in rows:
        row += [""] * (width - len(row))
    blank_rows = lines[-1] - len(rows) if rows else 0
    return Grid(rows, lines, blank_rows, "row"), placeholder_cells


def _as_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return StoredNumber.of(value)
    if isinstance(value, date):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def _check_no_formulas(data: bytes, title: str, placeholder_cells: set[tuple[int, int]]) -> None:
    """Refuse a formula without a result, as scripts write them. It would read as missing or 0."""
    last_line = max(line for line, _ in placeholder_cells)
    with closing(_open_workbook(data, formula_results=False)) as workbook:
        sheet = workbook[title]
        sheet.reset_dimensions()
        for line, cells in enumerate(islice(sheet.iter_rows(), last_line), 1):
            for j, cell in enumerate(cells):
                if cell.data_type == "f" and (line, j) in placeholder_cells:
                    raise InputError(
                        f"Cell {cell.coordinate} holds a formula whose result is not stored. "
                        "Open the workbook in a spreadsheet program, recalculate it and save it "
                        "again."
                    )

"""xlsx and Parquet files."""

import re
import sys
import zipfile
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stabexp.data.files import limits
from stabexp.data.files.read import read_table
from stabexp.errors import InputError

ROWS = [["x", "y"], [1.234, 1], [2.345, 2]]


def workbook(folder, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


def parquet(folder, **columns):
    pq.write_table(pa.table(columns), folder / "table.parquet", row_group_size=2)
    return folder / "table.parquet"


@pytest.fixture(params=["openpyxl", "pyarrow"])
def saved(request, tmp_path):
    if request.param == "openpyxl":
        return workbook(tmp_path, Data=ROWS), request.param
    return parquet(tmp_path, x=[1.234, 2.345], y=[1, 2]), request.param


def test_stored_numbers_ignore_the_decimal_mark(saved):
    for decimal in (None, ","):
        table = read_table(saved[0], target="y", decimal=decimal)
        assert table.X["x"].tolist() == [1.234, 2.345]


def test_a_missing_extra_says_what_to_install(saved, monkeypatch):
    path, package = saved
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=f"pip install {package}"):
        read_table(path, target="y")


def test_a_truncated_file(saved):
    path, _ = saved
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="readable"):
        read_table(path, target="y")


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "MAX_CELLS", "MAX_COLUMNS"])
def test_limits(saved, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(InputError, match=r"the limit is 1\."):
        read_table(saved[0], target="y")


def test_a_sheet_as_people_lay_it_out(tmp_path):
    rows = [
        ["Survey"],
        [],
        [None, "x", "day", "ok", "y"],
        [None, 1.234, date(2024, 2, 1), True, 1],
        [None, "2,5", datetime(2024, 3, 1, 12), False, 2],
        [None, "#N/A", None, True, 3],
    ]
    about = [["column", "meaning"], ["x", "a length"], ["ok", "passed"]]
    table = read_table(workbook(tmp_path, About=about, Data=rows), target="y")
    np.testing.assert_array_equal(table.X["x"], [1.234, 2.5, np.nan])
    assert table.X["day"].tolist() == [datetime(2024, 2, 1), datetime(2024, 3, 1, 12), pd.NaT]
    assert table.X["ok"].tolist() == ["true", "false", "true"]
    assert table.row_names.tolist() == [1, 2, 3]
    assert "sheet 'Data'" in table.notes[0]


def test_two_sheets_with_the_target_need_a_choice(tmp_path):
    path = workbook(tmp_path, Old=ROWS, New=[*ROWS, [9, 7]])
    with pytest.raises(InputError, match="`sheet` with one of: 'Old', 'New'"):
        read_table(path, target="y")
    with pytest.raises(InputError, match="Unknown `sheet`"):
        read_table(path, target="y", sheet="Newer")
    assert read_table(path, target="y", sheet="new").y.tolist() == [1, 2, 7]


@pytest.mark.parametrize(
    ("cell", "message"), [("=A2*2", "A4 holds a formula"), ("many", "'many' on row 4")]
)
def test_cells_that_are_no_numbers(tmp_path, cell, message):
    with pytest.raises(InputError, match=message):
        read_table(workbook(tmp_path, Data=[*ROWS, [cell, 3]]), target="y")


def test_a_zip_that_is_no_workbook(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data.csv", "x,y\n1,2\n")
    with pytest.raises(InputError, match="Unpack it"):
        read_table(tmp_path / "data.zip", target="y")


def test_parquet_types(tmp_path):
    path = parquet(
        tmp_path,
        id=[2**53 + 1, 2**53 + 2, 5],
        count=[1, None, 3],
        short=pa.array([0.1, 0.2, None], pa.float32()),
        money=[Decimal("1.234"), Decimal("2.500"), None],
        day=[date(2024, 2, 1), None, date(2024, 3, 1)],
        at=pa.array([0, 3600, None], pa.timestamp("s", tz="+09:00")),
        kind=["a ", None, "b"],
        ok=[True, False, None],
        tags=[[1], [], [2]],
        y=["u", "v", "u"],
    )
    table = read_table(path, target="y")
    assert table.row_names.tolist() == [2**53 + 1, 2**53 + 2, 5]
    assert list(table.X) == ["count", "short", "money", "day", "at", "kind", "ok"]
    np.testing.assert_array_equal(table.X["count"], [1, np.nan, 3])
    np.testing.assert_array_equal(table.X["short"], np.float32([0.1, 0.2, np.nan]))
    np.testing.assert_array_equal(table.X["money"], [1.234, 2.5, np.nan])
    assert table.X["day"].tolist() == [datetime(2024, 2, 1), pd.NaT, datetime(2024, 3, 1)]
    assert table.X["at"].tolist() == [datetime(1970, 1, 1), datetime(1970, 1, 1, 1), pd.NaT]
    assert table.X["kind"].tolist() == ["a", None, "b"]
    assert table.X["ok"].tolist() == ["true", "false", None]
    assert read_table(path, target="y", categorical="count").X["count"].tolist() == ["1", None, "3"]


def test_the_index_of_a_saved_frame_names_the_rows(tmp_path):
    pd.DataFrame({"x": [1, 2, 4], "y": [3, 4, 5]}, index=[9, 2, 7]).to_parquet(tmp_path / "t")
    table = read_table(tmp_path / "t", target="y")
    assert (list(table.X), table.row_names.tolist()) == (["x"], [9, 2, 7])


def with_zero_results(path, *, recalculate):
    """The workbook with 0 stored for each formula, as XlsxWriter does it."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            part = re.sub(rb"</f><v ?/>|</f><v></v>", b"</f><v>0</v>", part)
            archive.writestr(
                name, part if recalculate else part.replace(b'fullCalcOnLoad="1"', b"")
            )
    return path


def test_a_zero_that_awaits_recalculation_is_no_result(tmp_path):
    rows = [*ROWS, [0, 3], ["=A4*2", 4]]
    with pytest.raises(InputError, match="A5 holds a formula"):
        read_table(with_zero_results(workbook(tmp_path, Data=rows), recalculate=True), target="y")
    path = with_zero_results(workbook(tmp_path, Data=rows), recalculate=False)
    assert read_table(path, target="y").X["x"].tolist() == [1.234, 2.345, 0, 0]


def test_a_sheet_without_a_header(tmp_path):
    path = workbook(tmp_path, Data=ROWS[1:])
    assert read_table(path, target="2", header_line=0).X["1"].tolist() == [1.234, 2.345]
    with pytest.raises(InputError, match="row 1 reads like data"):
        read_table(path, target="1")


@pytest.mark.parametrize(
    ("index", "names"),
    [
        (pd.RangeIndex(3), [1, 2, 3]),
        (pd.RangeIndex(3, name="visit"), [0, 1, 2]),
        (pd.RangeIndex(100, 130, 10, name="visit"), [100, 110, 120]),
        (pd.RangeIndex(5, 8), [5, 6, 7]),
        (pd.RangeIndex(5, 8, name="x"), [5, 6, 7]),
        (pd.Index([9, 2, 7], name="visit"), [9, 2, 7]),
        (pd.interval_range(0, 3), ["(0, 1]", "(1, 2]", "(2, 3]"]),
    ],
)
def test_each_kind_of_saved_index_names_the_rows(tmp_path, index, names):
    pd.DataFrame({"x": [1, 2, 4], "y": [3, 4, 5]}, index=index).to_parquet(tmp_path / "t")
    table = read_table(tmp_path / "t", target="y")
    assert (list(table.X), table.row_names.tolist()) == (["x"], names)


def test_the_types_of_a_saved_frame(tmp_path):
    frame = {
        "zone": pd.Categorical([10, 2, None, 10]),
        "digits": pd.Categorical(["01", "2", "2", "x"]),
        "band": pd.arrays.IntervalArray.from_tuples([(0, 1.5), (1.5, 3), None, (0, 1.5)]),
        "month": pd.period_range("2024-01", periods=4, freq="M"),
        "y": [3, 4, 5, 6],
    }
    pd.DataFrame(frame).to_parquet(tmp_path / "t")
    assert read_table(tmp_path / "t", target="y").X.to_dict("list") == {
        "zone": ["10", "2", None, "10"],
        "digits": ["01", "2", "2", "x"],
        "band": ["(0.0, 1.5]", "(1.5, 3.0]", None, "(0.0, 1.5]"],
        "month": [datetime(2024, month, 1) for month in (1, 2, 3, 4)],
    }

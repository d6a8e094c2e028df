"""What the cells of a column are read as, and which columns become features."""

import csv

import numpy as np
import pandas as pd
import pytest

from stabexp.data.files.read import read_table
from stabexp.errors import InputError, StabilityWarning

NAN = np.nan


@pytest.fixture
def read(tmp_path):
    """Read the given columns, with a feature z and a target y unless they are among them."""

    def read(columns, target="y", sep=";", **options):
        n = len(next(iter(columns.values())))
        columns = columns | {k: range(n) for k in "zy" if k not in columns}
        path = tmp_path / "table.csv"
        with path.open("w", newline="", encoding="utf-8") as file:
            rows = zip(*columns.values(), strict=True)
            csv.writer(file, delimiter=sep).writerows([list(columns), *rows])
        return read_table(path, target=target, **options)

    return read


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("0.1|1e-3|+2.|.5|9007199254740993", [0.1, 0.001, 2, 0.5, 9007199254740992]),
        ("1,234.5|1,234|12,34,567", [1234.5, 1234, 1234567]),
        ("1.234,5|1.234|7", [1234.5, 1234, 7]),
        ("1\u00a0234,5|1\u202f000|1'234", [1234.5, 1000, 1234]),
        ("0,125|1,250", [0.125, 1.25]),
        ("−1.5|(2.5)|3-|１２", [-1.5, -2.5, -3, 12]),
        ("$1.50|-$2|$-3|($4)|5", [1.5, -2, -3, -4, 5]),
        ("1,50 €|2 €", [1.5, 2]),
        ("12%|0.5 %", [12, 0.5]),
        ("3 kg|4kg", [3, 4]),
        ("1|2||NA|n/a|null|None|-|?|#DIV/0!", [1, 2, *[NAN] * 8]),
    ],
)
def test_spellings_of_numbers(read, cells, values):
    np.testing.assert_array_equal(read({"x": cells.split("|")}).X["x"], values)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("1|2|abc", "'abc' on line 4.*missing=.'abc'., categorical=.'x'. or drop=.'x'."),
        ("abc|1|2", "'abc' on line 2"),
        ("1|2|low|low|low", "3 cells that are not numbers"),
        ("1|2|1_000", "'1_000'"),
        ("1|2|10²", "'10²'"),
        ("1|2|1,23,4", "'1,23,4'"),
        ("1|2|-3-", "'-3-'"),
        ("1|2|<5", "'<5'"),
        ("1|2|inf", "infinite.*missing=.'inf'"),
        ("1|2|1e999", "infinite"),
        ("1.5|2.5|3,5", "decimal comma.*'3,5' on line 4"),
        ("1.234|950", "'1.234' on line 2.*ambiguous.*decimal='.'"),
        ("0,998|1,001|1.002", "'1.002' on line 4.*ambiguous"),
        ("50%|20%|0.5", "unit differs.*'0.5' on line 4"),
        ("$5|$6|€7", "unit differs"),
        ("5|6|2 million", "unit differs"),
        ("01/02/2024|03/04/2024", "'01/02/2024' on line 2.*date_order='dmy' or date_order='mdy'"),
        ("13/02/2024|02/13/2024", "no valid date"),
        ("2024-02-28|2024-02-30", "'2024-02-30' on line 3"),
        ("2024-02-28|2024-02-27|soon", "not a date.*'soon'"),
        ("2024-02-28 10:00Z|2024-02-27 10:00", "time zone"),
    ],
)
def test_doubtful_cells_are_refused(read, cells, message):
    with pytest.raises(InputError, match=message):
        read({"x": cells.split("|")})


def test_what_settles_the_decimal_mark(read):
    x = {"x": ["1.234", "950"]}
    assert read(x, decimal=",").X["x"].tolist() == [1234, 950]
    assert read(x, decimal=".").X["x"].tolist() == [1.234, 950]
    assert read(x | {"z": ["0,5", "1"]}).X["x"].tolist() == [1234, 950]
    assert read(x | {"z": ["0.5", "1"]}).X["x"].tolist() == [1.234, 950]
    assert read(x, sep=",").X["x"].tolist() == [1.234, 950]
    with pytest.raises(InputError, match="ambiguous"):
        read({"x": ["1,234", "950"]}, sep=",")
    with pytest.raises(InputError, match="cannot be read with a decimal point"):
        read({"x": ["1,5", "2,5"]}, decimal=".")


def test_the_named_flags_settle_a_stray_word(read):
    x = {"x": ["1", "2", "abc", "-999.0"]}
    np.testing.assert_array_equal(read(x, missing=["abc", "-999"]).X["x"], [1, 2, NAN, NAN])
    assert read(x, categorical="x").X["x"].tolist() == x["x"]
    assert list(read(x, drop="x").X) == ["z"]
    assert any("missing=['-999']" in note for note in read(x, missing="abc").notes)


@pytest.mark.parametrize(
    ("cells", "order"),
    [
        ("2024-02-01|2024-03-31", None),
        ("2024/2/1|2024/3/31", "mdy"),
        ("01/02/2024|31/03/2024", None),
        ("2/1/2024|3/31/2024", None),
        ("01.02.2024|31.03.2024", None),
        ("01.02.24|31.03.24", "dmy"),
        ("24-02-01|24-03-31", "ymd"),
        ("1 Feb 2024|Sunday, March 31st, 2024", None),
        ("01-Feb-24|31-MAR-24", None),
        ("20240201|20240331", None),
        ("2/1/2024 12:00 AM|3/31/2024 0:00:00", None),
        ("2024-02-01T05:30:00+0530|2024-03-30 20:00-04:00", None),
    ],
)
def test_spellings_of_dates(read, cells, order):
    dates = read({"date": [*cells.split("|"), ""]}, date_order=order).X["date"]
    assert dates.tolist() == [pd.Timestamp("2024-02-01"), pd.Timestamp("2024-03-31"), pd.NaT]


def test_day_counts_stay_numbers_with_a_warning(read):
    with pytest.warns(StabilityWarning, match="named like a date"):
        assert read({"date": [45294, 45327]}).X["date"].tolist() == [45294, 45327]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ("male|Male.|male|female|NA", ["male", "male", "male", "female", None]),
        ("TRUE|False|true", ["true", "false", "true"]),
        ("red|RED|red.|red|low", ["red", "red", "red", "red", "low"]),
        ("CDE|Cde|cde|AAB|Aab", ["CDE", "Cde", "cde", "AAB", "Aab"]),
        ("AA|Aa|aa", ["AA", "Aa", "aa"]),
        ("None|Garage|", ["None", "Garage", None]),
        ("NA|EU|AS|AF", ["NA", "EU", "AS", "AF"]),
        ("+|-|+", ["+", "-", "+"]),
        ("x||x", ["x", None, "x"]),
    ],
)
def test_labels(read, cells, labels):
    assert read({"x": cells.split("|")}).X["x"].tolist() == labels


def test_useless_columns_are_left_out_unless_categorical(read):
    columns = {
        "code": [f"K{i}" for i in range(10)],
        "remark": [f"this is what visitor {i % 8} said" for i in range(10)],
        "site": ["A"] * 10,
        "void": [""] * 10,
        "year": range(1990, 2000),
        "NO": [3, 9, 27, 4, 15, 8, 1, 40, 22, 6],
        "shop_id": [1, 2] * 5,
    }
    table = read(columns)
    assert list(table.X) == ["year", "NO", "shop_id", "z"]
    assert table.row_names.tolist() == columns["code"]
    for why in ("identifier: 'code'", "free text: 'remark'", "constant: 'site'", "empty: 'void'"):
        assert f"Left out as {why}." in table.notes
    assert list(read(columns, categorical=["code", "site"]).X)[:2] == ["code", "site"]


@pytest.mark.parametrize("name", ["id", "PassengerId", "Order ID", "Obs", "", "Unnamed: 0"])
def test_a_numeric_identifier_names_the_rows(read, name):
    table = read({name: [7, 8, 9]})
    assert list(table.X) == ["z"]
    assert table.row_names.tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["10", "30", "20"], [10, 30, 20]),
        (["10.0", "30.0", "20.0"], [10, 30, 20]),
        (["007", "7", "NA"], ["007", "7", "NA"]),
        (["a", "a", "", "a (row 1)"], ["a (row 1)'", "a (row 2)", "(row 3)", "a (row 1)"]),
    ],
)
def test_row_names_from_id(read, cells, names):
    assert read({"who": cells}, id="who").row_names.tolist() == names


def test_rows_without_a_target_go_and_the_others_keep_their_names(read):
    table = read({"y": ["1.5", "NA", "3", "", "5"]})
    assert table.y.tolist() == [1.5, 3, 5]
    assert table.X["z"].tolist() == [0, 2, 4]
    assert table.row_names.tolist() == [1, 3, 5]
    assert "Left out 2 rows with no value for the target 'y' (lines 3, 5)." in table.notes


def test_kinds_of_target(read):
    assert read({"y": ["1.0", "2"]}).y.dtype == "int64"
    assert read({"y": ["1e30", "2"]}).y.tolist() == [1e30, 2]
    assert read({"y": ["01", "02"]}, categorical="y").y.tolist() == ["01", "02"]
    assert read({"w": ["0.5", "", "2"]}, target=["y", "w"]).y.tolist() == [[0, 0.5], [2, 2]]
    with pytest.raises(InputError, match="holds dates"):
        read({"y": ["2024-01-01", "2024-01-02"]})

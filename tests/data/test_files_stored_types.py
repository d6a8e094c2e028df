"""What Stata, Parquet and ARFF store beside their values: precisions, codes and date formats."""

import io
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stabexp import InputError

TARGET = "y"
Y = [1.5, 2.5, 4.0, 3.0]


def stata(columns, labels=None):
    file = io.BytesIO()
    pd.DataFrame({"y": Y} | columns).to_stata(file, write_index=False, value_labels=labels)
    return file.getvalue()


def parquet(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table({"y": Y} | columns), file, **options)
    return file.getvalue()


def arff(date_format, *dates):
    rows = "".join(f'"{date}",{y}\n' for date, y in zip(dates, Y, strict=False))
    return f"@relation r\n@attribute day date {date_format}\n@attribute y real\n@data\n{rows}"


@pytest.mark.parametrize("write", [stata, parquet])
def test_a_missing_code_matches_its_float32(read, write):
    x = np.float32([0.1, -99.9, -99.8, 2])
    expected = [float(x[0]), np.nan, float(x[2]), 2]
    content = write({"x": x})
    np.testing.assert_array_equal(read(content, missing=["-99.9", "1e99"]).X["x"], expected)
    np.testing.assert_array_equal(read(content, missing=["-99,9"], decimal=",").X["x"], expected)
    labels = read(content, missing=["-99.9"], categorical=["x"]).X["x"]
    assert labels.isna().tolist() == [False, True, False, False]
    assert len(read(content, "x", missing=["-99.9"])) == 3
    with pytest.raises(InputError, match="each row needs a name"):
        read(write({"x": x, "z": [1, 2, 3, 5]}), missing=["-99.9"], group="x")


@pytest.mark.parametrize("write", [stata, parquet])
def test_a_float64_is_not_rounded_to_match(read, write):
    x = [0.1, -99.9, float(np.float32(-99.9)), 2]
    assert read(write({"x": x}), missing=["-99.9"]).X["x"].isna().sum() == 1


@pytest.mark.parametrize(
    ("labels", "missing", "expected"),
    [
        ({1: "yes", 2: "no", 9: "refused"}, "9", ["yes", "no", None, "yes"]),
        ({1: "yes", 2: "no", 9: "refused"}, "refused", ["yes", "no", None, "yes"]),
        ({1: "yes", 2: "no"}, "9", ["yes", "no", None, "yes"]),
        ({9: "refused"}, "9", [1, 2, np.nan, 1]),
        ({9: "refused"}, "refused", [1, 2, np.nan, 1]),
    ],
)
def test_a_stata_value_is_missing_by_its_code_or_its_label(read, labels, missing, expected):
    table = read(stata({"x": np.int8([1, 2, 9, 1])}, {"x": labels}), missing=[missing])
    np.testing.assert_array_equal(table.X["x"].to_numpy(), expected)
    assert not any("only some have a label" in note for note in table.notes)


def test_a_parquet_dictionary_holds_categories_and_plain_text_does_not(read):
    digits = pa.array(["10", "20", None, "10"])
    X = read(parquet({"code": digits.dictionary_encode(), "amount": digits})).X
    assert X["code"].tolist() == ["10", "20", None, "10"]
    np.testing.assert_array_equal(X["amount"], [10, 20, np.nan, 10])


@pytest.mark.parametrize("store_schema", [True, False])
def test_int96_timestamps_keep_distant_dates(read, store_schema):
    days = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2024, 1, 31, 1, 2, 3, 4), None]
    content = parquet(
        {"day": days}, use_deprecated_int96_timestamps=True, store_schema=store_schema
    )
    assert read(content).X["day"].to_numpy().tolist() == days


@pytest.mark.parametrize(
    ("date_format", "date"),
    [
        ("d/M/yyyy", "1/2/2024"),
        ("dd-MMM-yyyy", "01-Feb-2024"),
        ('"yyyy-MM-dd hh:mm a"', "2024-02-01 01:30 PM"),
        ('"yyyy-MM-dd HH:mm:ss.SSS"', "2024-02-01 13:30:00.000"),
        ("\"yyyy-MM-dd'T'HH:mm'Z'\"", "2024-02-01T13:30Z"),
        ("yyyy-mm-dd-mm", "2024-02-01-02"),
    ],
)
def test_an_unsupported_arff_date_format_is_named(read, date_format, date):
    with pytest.raises(InputError, match=r"'day' has the date format .*, which is not supported"):
        read(arff(date_format, date, date))


@pytest.mark.parametrize(
    ("date_format", "pattern"),
    [
        ("dd/MM/yy", "%d/%m/%y"),
        ("yyyyMMdd", "%Y%m%d"),
        ("\"yyyy-MM-dd'T'HH:mm:ss\"", "%Y-%m-%dT%H:%M:%S"),
        (r"'yyyy-MM-dd \'at\' HH'", "%Y-%m-%d at %H"),
        ('"dd.MM.yyyy, HH:mm"', "%d.%m.%Y, %H:%M"),
    ],
)
def test_a_supported_arff_date_format_is_read(read, date_format, pattern):
    days = [datetime(2024, 2, 1), datetime(2023, 12, 31)]
    assert (
        read(arff(date_format, *(day.strftime(pattern) for day in days))).X["day"].tolist() == days
    )


def test_a_wrong_arff_date_is_still_blamed_on_its_line(read):
    with pytest.raises(InputError, match="line 6"):
        read(arff("yyyy-MM-dd", "2024-02-01", "2024-02-31"))


def test_the_message_on_an_ambiguous_decimal_is_a_whole_sentence(read):
    with pytest.raises(InputError, match=r"ambiguous.* or decimal=','\.$"):
        read("x;y\n1.234;1\n2.345;2\n")

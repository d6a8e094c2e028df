"""Compressed, LIBSVM, ARFF and Stata files."""

import bz2
import csv
import gzip
import io
import lzma
import tarfile
import tracemalloc
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from stabexp.data.files import limits
from stabexp.errors import InputError, StabilityWarning

NAN = np.nan
CSV = b"x,label\n0.5,1\n0.2,-1\n"
LIBSVM = "+1 1:0.5 2:1\n-1 1:0.2 3:1\n+1 2:0.7 3:0.1\n"
ARFF = "@relation t\n@attribute x numeric\n@attribute label {a,b}\n@data\n0.5,a\n0.2,b\n"
each_packer = pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])


TARGET = "label"


def listed(frame):
    return {name: column.tolist() for name, column in frame.items()}


def stata(columns, **options):
    file = io.BytesIO()
    pd.DataFrame(columns).to_stata(file, write_index=False, **options)
    return file.getvalue()


STATA = stata({"x": [0.5, 0.2], "label": [1, -1]})


@each_packer
@pytest.mark.parametrize("content", [CSV, LIBSVM.encode(), ARFF.encode(), STATA], ids=range(4))
def test_compressed_files(read, pack, content):
    assert read(pack(content)).X.iloc[:2, 0].tolist() == [0.5, 0.2]
    with pytest.raises(InputError, match="not readable as"):
        read(pack(content)[:-6])


@each_packer
def test_a_file_that_unpacks_past_the_limit_takes_little_memory(read, pack, monkeypatch):
    packed = pack(b"1,2\n" * 250_000) * 200  # joined streams unpack as one
    monkeypatch.setattr(limits, "MAX_BYTES", 3_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"unpacks to at least 3,.*limit is 3,000,000"):
            read(packed)
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()


def test_archives_are_refused(read):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"))
    with pytest.raises(InputError, match="tar archive"):
        read(file.getvalue())
    with pytest.raises(InputError, match="compressed twice"):
        read(gzip.compress(bz2.compress(CSV)))


@pytest.mark.parametrize("content", [LIBSVM, ARFF, STATA], ids=["LIBSVM", "ARFF", "Stata"])
@pytest.mark.parametrize("limit", ["MAX_CELLS", "MAX_COLUMNS"])
def test_limits(read, monkeypatch, content, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(InputError, match=r"the limit is 1\."):
        read(content)


@pytest.mark.parametrize(
    "text",
    [
        LIBSVM,
        "# made up\n\n" + LIBSVM.replace("\n", " # a row\r\n"),
        LIBSVM.replace(" ", "\t").replace("\n", "\r"),
        LIBSVM.replace("1 1:", "1 qid:4 1:"),
        LIBSVM.encode("utf-16"),
    ],
    ids=range(5),
)
def test_libsvm(read, text):
    table = read(text)
    assert table.X.to_dict("list") == {"1": [0.5, 0.2, 0], "2": [1, 0, 0.7], "3": [0, 1, 0.1]}
    assert table.y.tolist() == [1, -1, 1]


def test_libsvm_keeps_the_indices_of_the_file(read):
    table = read("2.5\n1.5 0:3 4:1\n")
    assert (table.X.to_dict("list"), table.y.tolist()) == ({"0": [0, 3], "4": [0, 1]}, [2.5, 1.5])


@pytest.mark.parametrize(
    ("text", "target", "message"),
    [
        (LIBSVM, "y", "target='label'"),
        (LIBSVM + "1 2000000000:1\n", "label", "2,000,000,001 columns"),
        (LIBSVM + "1 99999999999999999999:1\n", "label", "columns; the limit"),
        (LIBSVM + "1 9000:1\n" * 6000, "label", "cells; the limit"),
        (LIBSVM + "1 2:1 1:1\n", "label", "Line 4 .* rising"),
        (LIBSVM + "1 1:0,5\n", "label", "Line 4"),
        (LIBSVM + "1 1:1 2\n", "label", "Line 4"),
        (LIBSVM + "1 1:inf\n", "label", "infinite"),
        ("1,2 1:0.5\n3 2:1\n", "label", "Line 1 .* one numeric label"),
    ],
    ids=range(9),
)
def test_faulty_libsvm(read, text, target, message):
    with pytest.raises(InputError, match=message):
        read(text, target)


def test_arff_rows_may_begin_with_any_label(read):
    head = "@relation t\n@attribute label {<=50K,'%',Ägypten}\n@attribute x real\n@data\n"
    table = read(head + "<=50K,1\n'%',2\nÄgypten,3\n")
    assert (table.y.tolist(), table.X["x"].tolist()) == (["<=50K", "%", "Ägypten"], [1, 2, 3])


def test_arff(read):
    text = r"""% made up
@RELATION 'a trial'

@ATTRIBUTE 'x' REAL % in mg
@attribute "home town" {Köln, 'New York', "a,b", 'O\'Neil 5%'}
@attribute	grade{1,2, NA}
@attribute day date "yyyy-MM-dd HH:mm"
@attribute at date
@attribute label integer
@DATA
1.5,Köln,1,"2024-01-31 10:00",2024-01-01T00:00:00,1
% a remark
?, 'New York' , 2, ?, ?, 2
1e+1,"a,b",?,'2024-02-01 00:30',?,3 % another
4	'O\'Neil 5%'	NA	?	2024-01-02T00:00:01	4
5,Köln,1,?,?,?
"""
    limit = csv.field_size_limit()
    table = read(text)
    np.testing.assert_array_equal(table.X.pop("x"), [1.5, NAN, 10, 4])
    assert listed(table.X) == {
        "home town": ["Köln", "New York", "a,b", "O'Neil 5%"],
        "grade": ["1", "2", None, "NA"],
        "day": [datetime(2024, 1, 31, 10), pd.NaT, datetime(2024, 2, 1, 0, 30), pd.NaT],
        "at": [datetime(2024, 1, 1), pd.NaT, pd.NaT, datetime(2024, 1, 2, 0, 0, 1)],
    }
    assert table.y.tolist() == [1, 2, 3, 4]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARFF.replace("numeric", "string"), "'x' has the type 'string'.*as CSV"),
        (ARFF.replace("numeric", "relational"), "'relational'.*as CSV"),
        (ARFF + "{0 1.5, 1 a}\n", "Line 7 is a sparse"),
        (ARFF + "1,a,{2}\n", "Line 7 .* weighted"),
        (ARFF + "1,5,a\n", "Line 7 has 3 cells for 2"),
        (ARFF + "1\n", "Line 7 has 1 cell for 2"),
        (ARFF + "1,c\n2,a\n", "line 7: c value not in"),
        (ARFF + "1?,a\n", r"line 7: .*'1\?'"),
        (ARFF.replace("label", "x"), "'x' occurs 2 times"),
        (ARFF.partition("@data")[0], "no rows"),
        (ARFF.replace("@data\n", ""), "Line 4"),
    ],
    ids=range(11),
)
def test_faulty_arff(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("version", [114, 117, 118, 119])
@pytest.mark.parametrize("byteorder", "<>")
def test_stata(read, version, byteorder):
    columns = {
        "x": [1.5, NAN, 2.5],
        "kids": np.int8([77, 2, 0]),
        "sex": [1, 2, NAN],
        "job": [1, 2, 3],
        "age": [30, 99, 41],
        "day": pd.to_datetime(["2024-01-31", None, "1959-12-31"]),
        "town": ["Köln", "", "Bern"],
        "label": [1, 2, 3],
    }
    labels = {
        "sex": {1: "m", 2: "f"},
        "job": {1: "own", 2: "other", 3: "other"},
        "age": {99: "refused"},
    }
    data = stata(
        columns,
        version=version,
        byteorder=byteorder,
        value_labels=labels,
        convert_dates={"day": "td"},
    )
    first = np.array(1.5, f"{byteorder}f8").tobytes()
    data = data.replace(first + bytes([77]), first + bytes([102]))  # the missing code .a
    with pytest.warns(StabilityWarning, match="'age' .* 99 is 'refused'"):
        table = read(data)
    np.testing.assert_array_equal(table.X[["x", "kids"]].T, [[1.5, NAN, 2.5], [NAN, 2, 0]])
    assert listed(table.X.iloc[:, 2:]) == {
        "sex": ["m", "f", None],
        "job": ["own", "other (2)", "other (3)"],
        "age": [30, 99, 41],
        "day": [datetime(2024, 1, 31), pd.NaT, datetime(1959, 12, 31)],
        "town": ["Köln", None, "Bern"],
    }
    np.testing.assert_array_equal(read(data, missing="99").X["age"], [30, NAN, 41])


def test_faulty_stata(read):
    with pytest.raises(InputError, match="not readable as Stata"):
        read(STATA[:-5])
    with pytest.raises(InputError, match="cells; the limit"):
        read(STATA[:6] + b"\x7f" * 4 + STATA[10:])
    with pytest.raises(InputError, match="`header_line` does not apply"):
        read(STATA, header_line=1)

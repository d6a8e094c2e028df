"""Text files: their encodings, dialects and layouts, and the faults that are refused."""

import csv
import gzip
import io
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stabexp.cli import main
from stabexp.data.files import limits
from stabexp.data.files.read import read_table
from stabexp.errors import InputError, StabilityWarning

CLEAN = "town,size,rooms,price\nKöln,1.5,2,10\nGenève,2.25,3,20\nKöln,1200.5,4,35\n"
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
BODY = "".join(ROWS)
SEEDED = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


TARGET = "price"


def assert_clean(table):
    assert table.X.to_dict("list") == {
        "town": ["Köln", "Genève", "Köln"],
        "size": [1.5, 2.25, 1200.5],
        "rooms": [2, 3, 4],
    }
    assert table.y.tolist() == [10, 20, 35]
    assert table.row_names.tolist() == [1, 2, 3]


def test_clean_file(read):
    table = read(CLEAN)
    assert_clean(table)
    assert [str(kind) for kind in table.X.dtypes] == ["object", "float64", "float64"]
    assert table.y.dtype == "int64"
    assert table.name == "homes.csv"
    assert table.notes[0] == (
        "Read 3 rows and 4 columns from homes.csv (UTF-8, delimiter comma, decimal point). "
        "Kept 3 rows, 3 features and the target 'price'."
    )


SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "split accent": CLEAN.replace("ö", "o\u0308", 1),
    "terminal colours": CLEAN.replace("Köln", "\x1b[32mKöln\x1b[0m", 1),
    "padding": CLEAN.replace("Genève", "Genève\0\0"),
    "spaces": CLEAN.replace(",", " , "),
    "space after a quote": CLEAN.replace("Köln", '"Köln" '),
    "title": "Homes by price,,,\n,,,\n" + CLEAN,
    "title is the target": "price\n" + CLEAN,
    "details": "Target,price\nRows,3\n\n" + CLEAN,
    "comments": "# town, size, rooms, price\n" + HEADER + "# checked, twice\n" + BODY,
    "group names": "where,what,what,cost\n" + CLEAN,
    "units": HEADER + ",m2,-,EUR\n" + BODY,
    "blank rows": HEADER + "\n  \n".join(ROWS) + ",,,\n",
    "blank columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "rows end in a delimiter": HEADER + BODY.replace("\n", ",\n"),
    "repeated header": HEADER + ROWS[0] + HEADER + ROWS[1] + ROWS[2],
    "total and mean": CLEAN + "Total,1204.25,9,65\nMean,401.42,3,21.67\n",
    "footnote": CLEAN + "\nPrices are estimates\n",
    "source": CLEAN + "Source: a survey, 2020\n",
    "code fence": f"```csv\n{CLEAN}```\n",
}


@pytest.mark.parametrize("how", SAVED)
def test_other_ways_of_saving_give_the_same_table(read, how):
    assert_clean(read(SAVED[how]))


def test_skipped_lines_are_noted(read):
    notes = read("Homes\n\n" + CLEAN + "Total,1204.25,9,65\n").notes
    assert "Skipped text above the header on line 1: 'Homes'." in notes
    assert "Skipped totals on line 7: 'Total 1204.25 9 65'." in notes
    assert "Skipped 1 blank line." in notes


@pytest.mark.parametrize(
    ("last", "warning"), [("Total,7,1,99", "'Total' on line 5"), (",1204.25,9,65", "the sum")]
)
def test_a_doubtful_total_is_kept_with_a_warning(read, last, warning):
    with pytest.warns(StabilityWarning, match=warning):
        assert len(read(CLEAN + last)) == 4


def test_a_category_named_average_is_data(read):
    assert read("kind,price\naverage,1\ngood,3\naverage,2\n").y.tolist() == [1, 3, 2]


def test_cp1252_is_a_guess_and_warns(read):
    with pytest.warns(StabilityWarning, match="cp1252.*`encoding`"):
        assert_clean(read(CLEAN.encode("cp1252")))


def test_options_override_detection(read):
    text = '"Big" homes\n' + CLEAN.replace(",", ":")
    assert_clean(read(text.encode("mac_roman"), encoding="mac_roman", delimiter=":", header_line=2))
    assert_clean(read(SAVED["tabs"], delimiter="\\t"))


def test_commas_in_names_and_numbers_do_not_win_over_semicolons(read):
    table = read("size, m;price\n1,5;2\n2,5;3\n")
    assert table.X.to_dict("list") == {"size, m": [1.5, 2.5]}


def test_names_match_loosely_unless_two_do(read):
    assert read("Size,Sale Price\n1,2\n3,4\n", "sale_price").y.tolist() == [2, 4]
    assert read("x,X\n1,2\n3,4\n", "X").y.tolist() == [2, 4]
    with pytest.raises(InputError, match="may mean 'Ab', 'aB'"):
        read("Ab,aB\n1,2\n3,4\n", "ab")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (" \n,,\n", {}, "empty"),
        (HEADER, {}, "no rows of data"),
        (random.Random(0).randbytes(2000), {}, "binary"),
        (bytes(2000), {}, "binary"),
        (CLEAN.replace("1200", "12\0\x000"), {}, "binary"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "not readable as gzip"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), {}, "Save it as xlsx"),
        (CLEAN.encode() + ROWS[0].encode("cp1252"), {}, "Line 5 is not valid UTF-8"),
        (CLEAN + "Bern,1,5,2,10\n", {}, "line 5 .* 5 cells where 4"),
        (CLEAN + "Bern,1,5,2,\n", {}, "line 5 .* 5 cells where 4"),
        (CLEAN + "Bern,1\n", {}, "line 5 .* 2 cells where 4"),
        (CLEAN + "Ber", {}, "line 5 .* 1 cell where 4"),
        ("size,price\n1,2,5\n2,3,5\n", {}, "line 2 .* 3 cells where 2"),
        (CLEAN.replace("Genève", '"Genève'), {}, "line 3 has a stray or unclosed quote"),
        (CLEAN.replace("rooms", "size "), {}, "'size' occurs 2 times"),
        (CLEAN, {"target": "prize"}, "Did you mean 'price'"),
        (CLEAN, {"target": "Genève"}, "Unknown `target` column 'Genève'"),
        (CLEAN, {"target": []}, "`target`"),
        ("1,2\n3,4\n", {}, "line 1 reads like data"),
        (BODY + CLEAN, {}, "line 1"),
        ("price\n1\n2\n", {}, "No column is left"),
        ("size,price\n1,\n2,NA\n", {}, "No row has a value"),
        (CLEAN, {"drop": "age"}, "Unknown `drop` column 'age'"),
        (CLEAN, {"drop": "price"}, "`target` and to `drop`"),
        (CLEAN, {"header_line": 9}, "past the end"),
        (CLEAN, {"header_line": -1}, "`header_line` must"),
        (CLEAN, {"encoding": "klingon"}, "Unknown text encoding"),
        (CLEAN, {"encoding": "ascii"}, "Line 2 is not valid ascii"),
        (CLEAN, {"delimiter": ";;"}, "`delimiter` must"),
        (CLEAN, {"decimal": ";"}, "`decimal` must"),
        (CLEAN, {"date_order": "ydm"}, "`date_order`"),
        (CLEAN, {"sheet": "Data"}, "`sheet` does not apply"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_faults_are_refused_with_their_cause(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_messages_name_flags_on_the_command_line_and_keywords_in_python(read, tmp_path, capsys):
    path = tmp_path / "typo.csv"
    path.write_text("floor size,price\n1,2\n2,3\n-x,4\n")
    assert main(["influence", str(path), "--target", "price"]) == 2
    assert "--missing=-x, --categorical 'floor size' or --drop" in capsys.readouterr().err
    with pytest.raises(InputError) as caught:
        read_table(path, target="price")
    assert "missing=['-x'], categorical=['floor size'] or drop=" in str(caught.value)


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(InputError, match="is a directory"):
        read_table(tmp_path, target="y")
    with pytest.raises(InputError, match=r"Cannot read .*absent\.csv"):
        read_table(tmp_path / "absent.csv", target="y")


def test_line_numbers_count_every_line_of_the_file(read):
    text = 'sep=,\nHomes\n\nnote,size,price\n"a\nb",1,1\n\nc,2,2\nc,big,3\n'
    for options in ({}, {"header_line": 4}):
        with pytest.raises(InputError, match="'big' on line 9"):
            read(text, **options)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS", "MAX_COLUMNS"])
def test_limits(read, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(InputError, match="the limit is 3"):
        read(CLEAN)


@SEEDED
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=6, unique=True),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_floats_come_back_exactly(read, values, delimiter, mark, quoting):
    values = [*values, 0.5]
    text = io.StringIO()
    rows = [[repr(value).replace(".", mark), i] for i, value in enumerate(values)]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([["x", "price"], *rows])
    assert read(text.getvalue()).X["x"].tolist() == values


@SEEDED
@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.text(',;"\n\r\t\0 #.-e1(%é', max_size=4))
def test_a_damaged_file_gives_a_usable_table_or_an_input_error(read, start, cut, noise):
    try:
        table = read(CLEAN[:start] + noise + CLEAN[start + cut :])
    except InputError:
        return
    assert len(set(table.row_names)) == len(table.X) == len(table.y)

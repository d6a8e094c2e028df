"""Tables as R, statistical offices and the UCI repository lay them out."""

import warnings

import numpy as np
import pytest

from stabexp.errors import InputError, StabilityWarning

NAN = np.nan
DOSES = {"dose": [1.5, 2.5, 0.5], "age": [31, 45, 28]}
SCORES = [10.2, 13.9, 7.7]
ROWS = "1.5,31,10.2\n2.5,45,13.9\n0.5,28,7.7\n"
TRIAL = "dose,age,score\n" + ROWS


TARGET = "score"


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


HEADLESS = {
    "commas": ROWS,
    "tabs": ROWS.replace(",", "\t"),
    "comma and space": ROWS.replace(",", ", "),
    "aligned": " 1.5  31  10.2\n 2.5  45  13.9 \n 0.5  28   7.7\n",
    "doubled tab": "1.5\t31\t10.2\n2.5\t\t45\t13.9\n0.5\t28\t7.7\n",
    "spaces, then a tab": "1.5 31\t10.2\n2.5 45\t13.9\n0.5 28\t7.7\n",
    "decimal commas": ROWS.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": ROWS.replace(",", " ").replace(".", ","),
    "title": "|1x3 Cross validator\n" + ROWS,
    "comment": "# dose, age, score\n" + ROWS,
}


@pytest.mark.parametrize("how", HEADLESS)
def test_a_file_without_a_header(read, how):
    table = read(HEADLESS[how], 3, header_line=0)
    assert table.X.to_dict("list") == {"1": DOSES["dose"], "2": DOSES["age"]}
    assert table.y.tolist() == SCORES
    for target in ("10.2", "3", "class"):
        with pytest.raises(InputError, match=r"reads like data.*header_line=0"):
            read(HEADLESS[how], target)


@pytest.mark.parametrize(
    ("text", "target"),
    [
        (lines("5.1,3.5,setosa", "4.9,3.0,setosa", "7.0,3.2,virginica"), "setosa"),
        (lines("M,0.455,15", "M,0.35,7", "F,0.53,9"), "15"),
        (lines("39, State-gov, <=50K", "50, Private, <=50K", "38, Private, >50K"), "<=50K"),
        (lines("p,x,s", "e,x,y", "p,b,s", "e,b,y"), "p"),
        (lines("Bern,1.5,2,10", "Genf,2.5,3,20", "Chur,4.5,4,35"), "10"),
        (lines("2015,4.8", "2016,5.2", "2017,5.9"), "4.8"),
        (lines("1901,1976", "1879,1955", "1885,1962"), "1976"),
        (lines("2024-01-01,a,?", "2024-01-02,b,3", "2024-01-03,a,4"), "a"),
        (lines("2024-01-01,c", "2024-01-02,b", "2024-01-03,a"), "c"),
        (lines("0,0,1", "0,1,0", "1,1,1"), "1"),
        (lines("0,1", "1,0", "1,1"), "1"),
        (lines("1,2,3,4", "5,6,7,8", "9,10,11,12"), "4"),
    ],
)
def test_a_first_row_of_data_is_never_the_header(read, text, target):
    with pytest.raises(InputError, match=r"header_line=0 .* or header_line=1 "):
        read(text, target)
    assert len(read(text, "2", header_line=0)) == text.count("\n")


@pytest.mark.parametrize(
    ("head", "warns"),
    [("2019,2020,2021,2022", False), ("0,1,2,3", True), ("400,450,600,900", True)],
)
@pytest.mark.parametrize("first", [None, "land", ""])
def test_numbers_as_column_names(read, head, warns, first):
    rows = [head, "1.5,2,3,9", "2.5,1,7,4", "0.5,4,2,6", "3.5,3,1,5"]
    if first is not None:
        rows = [f"{name},{row}" for name, row in zip([first, *"abcd"], rows, strict=True)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert read(lines(*rows), head.split(",")[-1]).y.tolist() == [9, 4, 6, 5]
    assert any("header_line=0" in str(warning.message) for warning in caught) == warns


@pytest.mark.parametrize("corner", ["", "id"])
def test_any_numbers_are_names_beside_a_column_of_row_names(read, corner):
    names = "abc" if corner else "012"
    rows = (f"{name},{row}" for name, row in zip(names, ["5,4", "8,2", "6,3"], strict=True))
    assert read(lines(f"{corner},7,3", *rows), "3").y.tolist() == [4, 2, 3]


def test_a_header_that_is_partly_like_its_labels_warns(read):
    with pytest.warns(StabilityWarning, match="header_line=0"):
        assert len(read(lines("kind,spam", "a,spam", "b,ham", "a,ham"), "spam")) == 3


def test_names_that_recur_as_labels(read):
    assert len(read(lines("male,score", "male,1", "female,2"))) == 2
    assert len(read(lines("tea,milk,score", "tea,,a", ",milk,b", "tea,milk,a"))) == 3
    assert read(ROWS, "10.2", header_line=1).y.tolist() == SCORES[1:]


@pytest.mark.parametrize("mark", " \t,;")
@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize("names", [["r1", "r2", "r3"], [1, 2, 3]])
def test_a_header_one_name_short_leaves_the_row_names(read, mark, quote, names):
    rows = [f'"{name}",{row}' for name, row in zip(names, ROWS.split(), strict=True)]
    table = read(lines('"dose","age","score"', *rows).replace(",", mark).replace('"', quote))
    assert (table.X.to_dict("list"), table.y.tolist()) == (DOSES, SCORES)
    assert table.row_names.tolist() == names


@pytest.mark.parametrize(
    "text",
    [
        lines("town,score", "Bern,1,5", "Chur,2,25"),
        lines('"town","score"', '"Bern",1,5', '"Chur",2,25'),
        lines("town,score", "Bern,1,200.5", "Chur,2,250.5"),
        lines("year;score", "2015;1;5", "2016;2;7"),
        lines("id;score", "a;1;5", "b;2;7"),
        lines("kind;score", "a;1;5", "a;2;7"),
    ],
)
def test_other_extra_cells_are_not_row_names(read, text):
    with pytest.raises(InputError, match="3 cells where 2"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "dose\tage   score\n1.5   31   10.2\n2.5 \t45\t13.9\n0.5   28    7.7 \t\n",
        "dose\tage score\n1.5\t31 10.2\n2.5\t45 13.9\n0.5\t28 7.7\n",
        "dose\t\tage\tscore\n1.5\t31\t10.2\n2.5\t45\t\t13.9\n0.5\t28\t7.7\n",
        "dose\tage\tscore\n1.5\t31\t10.2\n2.5 45 13.9\n0.5\t28\t7.7\n",
        "dose age score\n" + ROWS.replace(",", "\t"),
        TRIAL.replace(",", " ").replace(".", ","),
        "'dose','age','score'\n" + ROWS,
        "'dose' 'age' 'score'\n" + ROWS.replace(",", " "),
        lines(*("'" + row.replace(",", "'; '") + "'" for row in TRIAL.split())),
        TRIAL + ",,\nSymbols,,\n:,no figure,\n",
        TRIAL + "\n:,no figure\ne,estimated\n",
        TRIAL + "Legend,,\n:,no figure,\n-999,not asked,\n",
        TRIAL + "\nSpecial value:\n:,not available\n\nSource:,a survey,\n",
        TRIAL + "Total,104,31.8\n\nKey\ndose,in mg,per day\n",
    ],
)
def test_other_layouts_give_the_same_table(read, text):
    table = read(text)
    assert (table.X.to_dict("list"), table.y.tolist()) == (DOSES, SCORES)
    assert read(text, "dose").y.tolist() == DOSES["dose"]


def test_tabs_and_spaces_around_quoted_labels(read):
    text = lines("dose\tage   score\tlabel", '1.5   31   10.2\t"aa bb"', '2.5   45   13.9\t"cc dd"')
    assert read(text).X.to_dict("list") == {
        "dose": [1.5, 2.5],
        "age": [31, 45],
        "label": ["aa bb", "cc dd"],
    }
    assert read(text, "label").X["score"].tolist() == SCORES[:2]


def test_spaces_and_blanks_in_cells_between_tabs_stay(read):
    table = read(
        lines("home town\tsize\tscore", "New York\t\t1", "San José\t2\t2", "Las Vegas\t3\t3")
    )
    np.testing.assert_array_equal(table.X["size"], [NAN, 2, 3])
    assert list(read(lines("post code\tscore", "12 45\t1", "13 46\t2")).X) == ["post code"]
    np.testing.assert_array_equal(read("score x\n1 2\n2 \n3 4\n").X["x"], [2, NAN, 4])


def test_a_footnote_does_not_make_spaces_the_delimiter(read):
    assert read(lines("x\tscore", "a\tyes", "b\tno", "", "Source: me")).y.tolist() == ["yes", "no"]


def test_times_are_not_libsvm_pairs(read):
    assert read(lines("day 10:00 11:00", "1 2 3", "2 5 7"), "11:00").y.tolist() == [3, 7]
    assert len(read(lines("1,2024-01-16 10:31", "0,2024-01-17 10:32"), "1", header_line=0)) == 2
    rows = lines("1|2024-01-16 10:31", "0|2024-01-17 10:32")
    assert read(rows, "1", header_line=0).y.tolist() == [1, 0]


def test_single_quotes_and_apostrophes(read):
    cells = ["'a, b'", "'O''Neil'", r"'O\'Hara'", "'90s", "Jones'", "\"x,'y',z\"", "'a, b'"]
    table = read(lines("who,score", *(f"{cell},{i}" for i, cell in enumerate(cells))))
    assert table.X["who"].tolist() == [
        "a, b",
        "O'Neil",
        "O'Hara",
        "'90s",
        "Jones'",
        "x,'y',z",
        "a, b",
    ]


@pytest.mark.parametrize("last", ["\n3.5,5O,9.1", "\n3.5,52", ":,no figure,", "\nx3,5O,9.l"])
def test_a_faulty_last_row_is_no_legend(read, last):
    with pytest.raises(InputError, match=r"line [56]"):
        read(f"{TRIAL}{last}\n")


def test_rows_after_a_blank_line_are_data_unless_under_a_legend(read):
    text = lines("kind,score,size", "a,yes,1", "b,no,2", "a,no,3", "")
    assert read(text + "b,yes,\n").y.tolist() == ["yes", "no", "no", "yes"]
    assert read(text + "Symbols,,\n:,no figure,\n").y.tolist() == ["yes", "no", "no"]


@pytest.mark.parametrize("gap", [":", "NuLL", "nAn", "N/a", "nONE", "MiSSing", "#n/a", "nA"])
def test_null_like_words_in_any_case(read, gap):
    table = read(lines("x,score", f"{gap},1", "2,2", f"3,{gap}", "4,4"))
    np.testing.assert_array_equal(table.X["x"], [NAN, 2, 4])


def test_null_like_words_among_labels(read):
    table = read(lines("x,score", "Null,1", ":,2", "Nan,3", "None,4", "Bo,5"))
    assert table.X["x"].tolist() == [None, None, "Nan", "None", "Bo"]


def tickets(*odd):
    cells = [*range(1001, 1008), *odd]
    return lines("fare,booking,score", *(f"{i % 4},{c},{i % 2}" for i, c in enumerate(cells)))


def test_codes_of_digits_and_letters_are_left_out(read):
    text = tickets("KT 17", "B/2 55", "LINE")
    table = read(text)
    assert list(table.X) == ["fare"]
    assert "Left out as codes of digits and letters: 'booking'." in table.notes
    assert read(text, categorical="booking").X["booking"].tolist()[-3:-1] == ["KT 17", "B/2 55"]
    with pytest.raises(InputError, match="not numbers"):
        read(text, "booking")


@pytest.mark.parametrize(
    "odd", ["KT 17", "abc|def", "1O08|l009", "Over 90|Under 18", "12KG|15KG", "<5|>9", "A1|B2|7.5"]
)
def test_strays_among_numbers_are_no_codes(read, odd):
    with pytest.raises(InputError, match=r"'booking' has .* not (a )?number"):
        read(tickets(*odd.split("|")))


@pytest.mark.parametrize(
    "names", ["X", "X.1,X", ",X", "...1", "Unnamed: 0.1,Unnamed: 0", "Unnamed..0", "level_0,index"]
)
def test_saved_row_numbers_are_no_features(read, names):
    times = names.count(",") + 1
    rows = (f"{i}," * times + row for i, row in enumerate(ROWS.split(), 1))
    table = read(lines(f"{names},dose,age,score", *rows))
    assert table.X.to_dict("list") == DOSES
    assert any(note.startswith("Left out") for note in table.notes)


def test_a_feature_named_x_stays(read):
    assert list(read(lines("X,score", "1,5", "2,3", "3,9")).X) == ["X"]
    assert list(read(lines("X,Y,score", "1,4,5", "2,2,3", "3,7,9")).X) == ["X", "Y"]
    table = read(lines("X,age,score", "1,4,5", "4,2,3", "9,7,9"))
    assert list(table.X) == ["X", "age"]
    assert any("drop=['X']" in note for note in table.notes)


def test_unquoted_row_names_are_a_guess(read):
    with pytest.warns(StabilityWarning, match="one name short"):
        assert read(lines("x\tscore", "a\t1\t2", "b\t3\t4")).y.tolist() == [2, 4]

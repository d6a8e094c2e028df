"""A text file is read in its true encoding, or refused with a message that names the option."""

import random
import warnings

import pytest

from stabexp.errors import InputError, StabilityWarning

TARGET = "price"
TOWNS = ["Köln", "Genève", "São Paulo", "Århus", "Bern"]
ASCII = "town,size,price\nBern,1.5,10\nBasel,2.25,20\nBern,7.5,35\n"
ACCENTED = ASCII.replace("Bern", "Köln")


def seeded_table(seed):
    """The text of a small table, and the towns in its first column."""
    rng = random.Random(seed)
    towns = [*TOWNS[:2], *rng.choices(TOWNS[:3], k=rng.choice([2, 20]))]
    width = rng.choice([1, 3, 12])
    rows = [["town", *(f"x{j}" for j in range(width)), "price"]]
    for town in towns:
        rows.append([town, *(f"{rng.uniform(0, 99):.2f}" for _ in range(width + 1))])
    delimiter = rng.choice(",;\t")
    line_end = rng.choice(["\n", "\r\n", "\r"])
    return "".join(delimiter.join(row) + line_end for row in rows), towns


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
def test_the_encoding_is_detected(read, encoding):
    for seed in range(10):
        text, towns = seeded_table(seed)
        assert read(text.encode(encoding)).X["town"].tolist() == towns


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark_is_read_or_asks_for_the_option(read, encoding):
    for seed in range(20):
        text, towns = seeded_table(seed)
        assert_read_or_asks_for_the_option(read, text.encode(encoding), encoding, towns)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("padding", [1, 2, 5, 12])
def test_nul_padding_is_read_or_asks_for_the_option(read, encoding, padding):
    content = ACCENTED.replace("Köln", "Köln" + "\0" * padding).encode(encoding)
    assert_read_or_asks_for_the_option(read, content, encoding, ["Köln", "Basel", "Köln"])


def assert_read_or_asks_for_the_option(read, content, encoding, towns):
    try:
        table = read(content)
    except InputError as error:
        if "`encoding`" not in str(error):
            raise
        table = read(content, encoding=encoding)
    assert table.X["town"].tolist() == towns


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late_in_a_large_file(read, encoding):
    text = ASCII + "Bern,1.5,10\n" * 30_000 + "Köln,3.5,40\n"
    assert read(text.encode(encoding)).X["town"].iloc[-1] == "Köln"


@pytest.mark.parametrize("name", ["BMI", "MZ", "ID3", "OTTO"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_header_may_start_like_a_binary_format(read, name, encoding):
    table = read(ACCENTED.replace("town", name).encode(encoding))
    assert table.X[name].tolist() == ["Köln", "Basel", "Köln"]


@pytest.mark.parametrize("end", ["", "\x1a"])
def test_ascii_gives_no_warning(read, end):
    with warnings.catch_warnings(action="error", category=StabilityWarning):
        assert len(read(ASCII + "Bern,1.5,10\n" * 20 + end)) == 23


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (ACCENTED.encode() + "Köln,3.5,40\n".encode("cp1252"), 5),
        (ACCENTED.encode("cp1252") + "Köln,3.5,40\n".encode(), 2),
        (ASCII.encode("utf-8-sig") + "Köln,3.5,40\n".encode("cp1252") * 9, 5),
    ],
    ids=["cp1252 appended", "utf-8 appended", "cp1252 after a mark"],
)
def test_a_mix_of_utf8_and_cp1252_is_refused_with_the_line(read, content, line):
    with pytest.raises(InputError, match=f"Line {line} is not valid UTF-8.*`encoding`"):
        read(content)

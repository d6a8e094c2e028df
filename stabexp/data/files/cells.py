"""What every format is read into: a grid of text cells, and then named columns."""

import re
import unicodedata
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.data.files.phrases import count, show
from stabexp.data.options import option
from stabexp.errors import InputError

# NFKC normalisation would do this too, but it would also turn 10² into 102.
_FULL_WIDTH_OFFSET = 0xFEE0
_FULL_WIDTH_TO_ASCII = {code + _FULL_WIDTH_OFFSET: code for code in range(0x21, 0x7F)}
_DELETE_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))
_TO_PLAIN_CHARACTERS = _FULL_WIDTH_TO_ASCII | _DELETE_INVISIBLE
# White space that `tidy` would change, in cells that are joined by NULs.
_UNTIDY_SPACES = ("\t", "\r", "\n", "\v", "\f", "  ", " \0", "\0 ")


class StoredNumber(str):
    """The text of a cell that the file stores as a number, so that no decimal mark applies."""

    __slots__ = ()

    @classmethod
    def of(cls, number: object) -> "StoredNumber":
        return cls(str(number).removesuffix(".0"))


@dataclass(frozen=True)
class Grid:
    """The rows of a text file or a sheet that are not blank, before the header is known."""

    rows: list[list[str]]
    lines: list[int]  # where each row begins in the file, from 1
    blank_rows: int
    line_word: str = "line"  # what messages call a place in the file: "line" or "row"
    delimiter: str | None = None
    is_quoted: bool = False  # the first and the last line begin with a quote, as R writes them

    def place(self, position: int) -> str:
        """Where rows[position] is in the file, such as "line 3"."""
        return f"{self.line_word} {self.lines[position]}"


@dataclass(frozen=True)
class Column:
    """One column of a file, before its cells are converted."""

    name: str
    # An object array of tidy text, or a Series of the numbers or dates that a typed format stores.
    cells: Array | pd.Series
    lines: Array  # where each cell is in the file, from 1
    line_word: str  # as in Grid
    is_named: bool = True  # False if the file gives no name, so that `name` is a placeholder
    is_categorical: bool = False  # the file declares its cells to be labels
    is_index: bool = False  # the file declares that this column names the rows

    @property
    def is_typed(self) -> bool:
        return not isinstance(self.cells, np.ndarray)

    def texts(self) -> Array:
        """The cells as an object array of text. A missing number or date becomes a blank."""
        if isinstance(self.cells, np.ndarray):
            return self.cells
        texts = [
            "" if is_missing else str(StoredNumber.of(value))
            for value, is_missing in zip(self.cells.tolist(), self.cells.isna(), strict=True)
        ]
        return np.array(texts, dtype=object)

    def packed(self) -> "Column":
        """A copy whose cells lie together in memory, which halves the time of passes over them."""
        # Joining would turn a StoredNumber into plain text. Only a text file is sure to have none.
        if self.line_word != "line" or self.is_typed:
            return self
        return replace(self, cells=np.array("\n".join(self.cells).split("\n"), dtype=object))

    def cite(self, mask: Array) -> str:
        """The first cell of a mask and its place, such as "'big' on line 9"."""
        first = int(np.argmax(mask))
        return f"{show(self.texts()[first])} on {self.line_word} {self.lines[first]}"

    def error(self, mask: Array, fault: str, remedy: str = "") -> InputError:
        """The error for the cells of a mask.

        `fault` completes "has 3 cells ...", and `remedy` is an option that may settle the fault.
        """
        remedies = f"{option('categorical', self.name)} or {option('drop', self.name)}"
        if remedy:
            remedies = f"{remedy}, {remedies}"
        return InputError(
            f"Column {show(self.name)} has {count(int(mask.sum()), 'cell')} {fault} (first: "
            f"{self.cite(mask)}). Fix the file, or pass {remedies}."
        )


def tidy(cell: str) -> str:
    """A cell without stray spaces, invisible marks, full-width forms or split accents."""
    if isinstance(cell, StoredNumber):
        return cell
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell.translate(_TO_PLAIN_CHARACTERS))
    return " ".join(cell.split())


def tidy_all(cells: Array) -> Array:
    """`tidy` for a whole column, with a fast check for the usual case that nothing changes."""
    joined = "\0".join(["", *cells.tolist(), ""])
    if joined.isascii() and not any(space in joined for space in _UNTIDY_SPACES):
        return cells
    return np.array([tidy(cell) for cell in cells], dtype=object)


def filled_cells(row: Iterable[str]) -> list[str]:
    """The tidied cells of a row that are not blank."""
    return [cell for cell in map(tidy, row) if cell]


def is_in(cells: Array, texts: Container[str]) -> Array:
    """A mask of the cells that are in a set. `np.isin` takes quadratic time on objects."""
    return np.fromiter(map(texts.__contains__, cells.tolist()), dtype=bool, count=len(cells))


def name_key(name: str) -> str:
    """What is left of a column's name when case and the marks between words are ignored."""
    # A point or a hyphen stays only between two digits, so that 1.5 differs from 15.
    key = re.sub(r"[\s_()\[\]#]|(?<!\d)[.-]|[.-](?!\d)", "", tidy(name).casefold())
    return key if key else name

"""What every format is read into: a grid of text cells, and then named columns."""

import re
import unicodedata
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.data.files.options import option
from stabexp.data.files.phrases import count, show
from stabexp.errors import InputError

# Not NFKC, which would turn 10² into 102.
_PLAIN = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | dict.fromkeys(
    map(ord, "\u200b\u200e\u200f\u2060\ufeff")
)
_UNTIDY = ("\t", "\r", "\n", "\v", "\f", "  ", " \0", "\0 ")


class Stored(str):
    """A number that the file stores as one, so that no decimal mark applies to it."""

    __slots__ = ()

    @classmethod
    def of(cls, number: Any) -> "Stored":
        return cls(str(number).removesuffix(".0"))


@dataclass(frozen=True)
class Grid:
    """The rows that are not blank, and where each begins in the file."""

    rows: list[list[str]]
    lines: list[int]
    blank: int
    unit: str = "line"
    delimiter: str | None = None
    is_quoted: bool = False  # the first and the last line begin with a quote, as R writes them


@dataclass(frozen=True)
class Column:
    """Tidy text cells, or a Series of the numbers or dates that a typed format stores."""

    name: str
    cells: Any
    lines: Array
    unit: str
    named: bool = True
    is_categorical: bool = False  # the file declares its cells to be labels
    is_index: bool = False  # the file declares that it names the rows

    @property
    def is_typed(self) -> bool:
        return not isinstance(self.cells, np.ndarray)

    def texts(self) -> Array:
        if not self.is_typed:
            return np.asarray(self.cells)
        pairs = zip(self.cells.tolist(), self.cells.isna(), strict=True)
        return np.array(["" if gap else str(Stored.of(v)) for v, gap in pairs], dtype=object)

    def packed(self) -> "Column":
        """A copy whose cells lie together in memory, which halves the time of passes over them."""
        if self.unit != "line" or self.is_typed:  # only a text file has no Stored cells to keep
            return self
        return replace(self, cells=np.array("\n".join(self.cells).split("\n"), dtype=object))

    def cite(self, where: Array) -> str:
        """The first cell of a mask, and its place."""
        first = int(np.argmax(where))
        return f"{show(self.texts()[first])} on {self.unit} {self.lines[first]}"

    def refuse(self, where: Array, fault: str, remedy: str = "") -> InputError:
        """The error for the cells of a mask; `fault` completes 'has 3 cells ...'."""
        return InputError(
            f"Column {show(self.name)} has {count(int(where.sum()), 'cell')} {fault} (first: "
            f"{self.cite(where)}). Fix the file, or pass {remedy + ', ' if remedy else ''}"
            f"{option('categorical', self.name)} or {option('drop', self.name)}."
        )


def tidy(cell: str) -> str:
    """A cell without stray spaces, invisible marks, full-width forms or split accents."""
    if isinstance(cell, Stored):
        return cell
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell.translate(_PLAIN))
    return " ".join(cell.split())


def tidy_all(cells: Array) -> Array:
    joined = "\0".join(["", *cells.tolist(), ""])
    if joined.isascii() and not any(mark in joined for mark in _UNTIDY):
        return cells
    return np.array([tidy(cell) for cell in cells], dtype=object)


def among(cells: Array, texts: Any) -> Array:
    """Which cells are in a set or a dict. `np.isin` is quadratic on objects."""
    return np.fromiter(map(texts.__contains__, cells.tolist()), dtype=bool, count=len(cells))


def name_key(name: str) -> str:
    """What is left of a column's name when case and the marks between words are ignored."""
    return re.sub(r"[\s_()\[\]#]|(?<!\d)[.-]|[.-](?!\d)", "", tidy(name).casefold()) or name

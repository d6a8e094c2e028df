"""A LIBSVM (svmlight) file to columns."""

import io
import re
from collections.abc import Sequence
from itertools import islice, pairwise

import numpy as np
import pandas as pd

from stabexp.data.files import limits
from stabexp.data.files.cells import Column, name_key
from stabexp.data.files.options import option
from stabexp.data.files.phrases import show
from stabexp.errors import InputError, one_line

TARGET = "label"
_NUMBER = r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?|(?i:nan|inf))"
_ROW = re.compile(rf"{_NUMBER}(?:\s+qid:\d+)?(?:\s+\d+:{_NUMBER})*+")
_LABEL = rf"{_NUMBER}|\d+(?:,\d+)+|[A-Za-z]+"  # the last two only so as to be refused
_START = re.compile(rf"(?:(?:{_LABEL})\s+)?(?:qid:\d+\s+)?\d+:{_NUMBER}(?:\s+\d+:|$)")
_CONTENT = re.compile(r"^[ \t]*+([^#\s][^#\r\n]*)", re.MULTILINE)


def is_libsvm(text: str) -> bool:
    """Whether most of the first rows that have more than a label go on with index:value pairs."""
    rows = (found[1].strip() for found in islice(_CONTENT.finditer(text), 200))
    first = list(islice((row for row in rows if not re.fullmatch(_NUMBER, row)), 5))
    paired = [bool(_START.match(row)) for row in first]
    # Times look like pairs too, so neither a header of them nor a column under a name counts.
    return any(paired[:1]) and 2 * sum(paired) > len(paired)


def read_libsvm(text: str, targets: Sequence[str], notes: list[str]) -> list[Column]:
    """The target, then one column for each index. An absent pair is 0."""
    from sklearn.datasets import load_svmlight_file  # late, as it is slow to import

    for target in targets:
        if name_key(target) != TARGET and not target.isdigit():
            raise InputError(
                f"There is no column {show(target)}. A LIBSVM file has no names, so its target is "
                f"called {TARGET!r} and its features by their indices. Pass "
                f"{option('target', TARGET)}."
            )
    limits.check_cells(text.count(":"))
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        _check_rows(text)
        raise InputError(f"The file is not readable as LIBSVM ({one_line(error)}).") from None
    first = 0 if 0 in X.indices else 1
    limits.check_shape(X.shape[0], X.shape[1] - first + 1)
    if "qid:" in text:
        notes.append("The query numbers (qid) were left out.")
    values, rows = X.toarray(order="F"), np.arange(1, len(y) + 1)
    named = {TARGET: y} | {str(j): values[:, j] for j in range(first, X.shape[1])}
    return [Column(name, pd.Series(cells), rows, "row") for name, cells in named.items()]


def _check_rows(text: str) -> None:
    """scikit-learn's errors do not name the line."""
    for line, written in enumerate(text.split("\n"), 1):
        row = written.partition("#")[0].strip()
        indices = [int(index) for index in re.findall(r"\s(\d{1,30}):", row)]
        limits.check_columns(max(indices, default=0))
        if row and not (_ROW.fullmatch(row) and all(a < b for a, b in pairwise(indices))):
            raise InputError(
                f"Line {line} ({show(row)}) is not a LIBSVM row: one numeric label, then "
                "index:value pairs with rising indices. Fix the line or, if the file is a plain "
                f"table, pass {option('delimiter', 'space')}."
            )

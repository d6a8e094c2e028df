"""Reading the columns of a LIBSVM (svmlight) file."""

import io
import re
from collections.abc import Sequence
from itertools import islice, pairwise

import numpy as np
import pandas as pd

from stabexp.data.files import limits
from stabexp.data.files.cells import Column, name_key
from stabexp.data.files.phrases import show
from stabexp.data.options import option
from stabexp.errors import InputError, one_line

TARGET = "label"
_NUMBER = r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?|(?i:nan|inf))"
_ROW = re.compile(rf"{_NUMBER}(?:\s+qid:\d+)?(?:\s+\d+:{_NUMBER})*+")
# Lists of labels and words are recognised only so that they get a clear refusal.
_LABEL = rf"{_NUMBER}|\d+(?:,\d+)+|[A-Za-z]+"
_ROW_START = re.compile(rf"(?:(?:{_LABEL})\s+)?(?:qid:\d+\s+)?\d+:{_NUMBER}(?:\s+\d+:|$)")
_LINE_WITHOUT_COMMENT = re.compile(r"^[ \t]*+([^#\s][^#\r\n]*)", re.MULTILINE)
_SEARCHED_ROWS = 200
_JUDGED_ROWS = 5


def is_libsvm(text: str) -> bool:
    """Whether most of the first rows that have more than a label go on with index:value pairs."""
    lines = islice(_LINE_WITHOUT_COMMENT.finditer(text), _SEARCHED_ROWS)
    rows = (line[1].strip() for line in lines)
    rows_beyond_label = (row for row in rows if not re.fullmatch(_NUMBER, row))
    has_pairs = [bool(_ROW_START.match(row)) for row in islice(rows_beyond_label, _JUDGED_ROWS)]
    if not has_pairs:
        return False
    # Times look like pairs too, so neither a header of them nor a column under a name counts.
    return has_pairs[0] and 2 * sum(has_pairs) > len(has_pairs)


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
    first_index = 0 if 0 in X.indices else 1
    limits.check_shape(X.shape[0], X.shape[1] - first_index + 1)
    if "qid:" in text:
        notes.append("The query numbers (qid) were left out.")
    values = X.toarray(order="F")
    row_numbers = np.arange(1, len(y) + 1)
    columns = [Column(TARGET, pd.Series(y), row_numbers, "row")]
    for j in range(first_index, X.shape[1]):
        columns.append(Column(str(j), pd.Series(values[:, j]), row_numbers, "row"))
    return columns


def _check_rows(text: str) -> None:
    """Refuse the first faulty row with its line number, which scikit-learn's errors lack."""
    for line, written in enumerate(text.split("\n"), 1):
        row = written.partition("#")[0].strip()
        indices = [int(index) for index in re.findall(r"\s(\d{1,30}):", row)]
        limits.check_columns(max(indices, default=0))
        indices_rise = all(before < after for before, after in pairwise(indices))
        if row and not (_ROW.fullmatch(row) and indices_rise):
            raise InputError(
                f"Line {line} ({show(row)}) is not a LIBSVM row: one numeric label, then "
                "index:value pairs with rising indices. Fix the line or, if the file is a plain "
                f"table, pass {option('delimiter', 'space')}."
            )

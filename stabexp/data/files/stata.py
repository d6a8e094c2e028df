"""Reading the columns of a Stata (dta) file."""

import io
import re
from collections import Counter
from typing import Literal

import numpy as np
import pandas as pd

from stabexp.data.files import limits
from stabexp.data.files.cells import Column, StoredNumber, tidy
from stabexp.data.files.damage import reporting_damage
from stabexp.data.files.header import column_names
from stabexp.data.files.missing import Missing, without_codes
from stabexp.data.files.phrases import listed, show, warn
from stabexp.data.options import option

# From Stata 13 on.
_TAGGED_HEADER = re.compile(
    rb"<stata_dta><header><release>\d+</release><byteorder>(?P<order>[LM])SF</byteorder>"
    rb"<K>(?P<columns>.{2}|.{4})</K><N>(?P<rows>.{4}|.{8})</N>",
    re.DOTALL,
)
# Before Stata 13: the release (103 to 115), the byte order, and the file type.
_UNTAGGED_HEADER = re.compile(
    rb"[\x67-\x73](?P<order>[\x01\x02])\x01.(?P<columns>.{2})(?P<rows>.{4})", re.DOTALL
)


def is_stata(data: bytes) -> bool:
    return data.startswith(b"<stata_dta>") or bool(_UNTAGGED_HEADER.match(data))


def read_stata(data: bytes, missing: Missing, notes: list[str]) -> list[Column]:
    """Numbers and dates keep their type, and the codes . and .a to .z are missing."""
    with reporting_damage("readable as Stata", "Save it again, or as CSV"):
        limits.check_shape(*_declared_shape(data))
        # pandas' own categories fail on a repeated label, and mix labels with bare numbers.
        with pd.read_stata(io.BytesIO(data), convert_categoricals=False, iterator=True) as reader:
            frame = reader.read()
            # No public attribute says which set of labels a column uses.
            labels = [reader.value_labels().get(name, {}) for name in reader._lbllist]
    names = column_names(list(frame.columns), "the variables")
    return [
        _to_column(name, frame.iloc[:, j], labels[j], missing, notes)
        for j, name in enumerate(names)
    ]


def _declared_shape(data: bytes) -> tuple[int, int]:
    """The numbers of rows and columns that the file's header declares."""
    pattern = _TAGGED_HEADER if data.startswith(b"<stata_dta>") else _UNTAGGED_HEADER
    header = pattern.match(data)
    if not header:
        raise ValueError("its header is damaged")
    order: Literal["big", "little"] = "big" if header["order"] in (b"M", b"\x01") else "little"
    return int.from_bytes(header["rows"], order), int.from_bytes(header["columns"], order)


def _to_column(
    name: str, values: pd.Series, value_labels: dict[float, str], missing: Missing, notes: list[str]
) -> Column:
    """One variable as a column. It holds its value labels only if all its values have one."""
    row_numbers = np.arange(1, len(values) + 1)
    if values.dtype.kind == "M":
        return Column(name, values.astype("datetime64[us]"), row_numbers, "row")
    if values.dtype.kind not in "if":
        texts = ["" if pd.isna(value) else str(value) for value in values.tolist()]
        limits.check_unpacked(sum(map(len, texts)))  # a long text is stored once for many rows
        return Column(name, np.array(list(map(tidy, texts)), dtype=object), row_numbers, "row")

    # A missing value may be given by its code or by its label. It has no say in the column's kind.
    named_codes = [code for code, text in value_labels.items() if tidy(text) in missing.spellings]
    values = pd.Series(without_codes(values.to_numpy(), [*missing.codes, *named_codes]))
    codes = np.unique(values.dropna()).tolist() if value_labels else []
    labels = {
        code: tidy(value_labels[code]) for code in codes if value_labels.get(code, "").strip()
    }
    if labels and len(labels) == len(codes):
        labels = _distinct_labels(labels)
        cells = np.array([labels.get(value, "") for value in values.tolist()], dtype=object)
        return Column(name, cells, row_numbers, "row", is_categorical=True)
    if labels:
        pairs = listed(f"{StoredNumber.of(code)} is {show(text)}" for code, text in labels.items())
        warn(
            notes,
            f"Column {show(name)} was read as numbers, as only some have a label: {pairs}. Pass "
            f"those that mean no value to {option('missing')}, or pass "
            f"{option('categorical', name)}.",
        )
    return Column(name, values, row_numbers, "row")


def _distinct_labels(labels: dict[float, str]) -> dict[float, str]:
    """Add its code to each label that several codes share."""
    counts = Counter(labels.values())
    return {
        code: f"{label} ({StoredNumber.of(code)})" if counts[label] > 1 else label
        for code, label in labels.items()
    }

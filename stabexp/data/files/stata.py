"""A Stata (dta) file to columns."""

import io
import re
from collections import Counter
from typing import Any, Literal

import numpy as np
import pandas as pd

from stabexp.data.files import limits
from stabexp.data.files.cells import Column, Stored, tidy
from stabexp.data.files.damage import reading
from stabexp.data.files.header import column_names
from stabexp.data.files.options import option
from stabexp.data.files.phrases import listed, show, warn

_TAGGED = re.compile(
    rb"<stata_dta><header><release>\d+</release><byteorder>(?P<order>[LM])SF</byteorder>"
    rb"<K>(?P<columns>.{2}|.{4})</K><N>(?P<rows>.{4}|.{8})</N>",
    re.DOTALL,
)
# Before Stata 13: the release (103 to 115), the byte order, and the file type.
_UNTAGGED = re.compile(
    rb"[\x67-\x73](?P<order>[\x01\x02])\x01.(?P<columns>.{2})(?P<rows>.{4})", re.DOTALL
)


def is_stata(data: bytes) -> bool:
    return data.startswith(b"<stata_dta>") or bool(_UNTAGGED.match(data))


def read_stata(data: bytes, notes: list[str]) -> list[Column]:
    """Numbers and dates keep their type, and the codes . and .a to .z are missing."""
    with reading("readable as Stata", "Save it again, or as CSV"):
        limits.check_shape(*_declared_shape(data))
        # pandas' own categories fail on a repeated label, and mix labels with bare numbers.
        with pd.read_stata(io.BytesIO(data), convert_categoricals=False, iterator=True) as reader:
            frame = reader.read()
            # No public attribute says which set of labels a column uses.
            labels = [reader.value_labels().get(name, {}) for name in reader._lbllist]
    names = column_names(list(frame.columns), "the variables")
    return [_column(name, frame.iloc[:, j], labels[j], notes) for j, name in enumerate(names)]


def _declared_shape(data: bytes) -> tuple[int, int]:
    found = _TAGGED.match(data) or _UNTAGGED.match(data)
    if not found:
        raise ValueError("its header is damaged")
    order: Literal["big", "little"] = "big" if found["order"] in b"M\x01" else "little"
    return int.from_bytes(found["rows"], order), int.from_bytes(found["columns"], order)


def _column(name: str, values: Any, labels: dict[Any, str], notes: list[str]) -> Column:
    rows = np.arange(1, len(values) + 1)
    if values.dtype.kind == "M":
        return Column(name, values.astype("datetime64[us]"), rows, "row")
    if values.dtype.kind not in "if":
        texts = ["" if pd.isna(value) else str(value) for value in values.tolist()]
        limits.check_unpacked(sum(map(len, texts)))  # a long text is stored once for many rows
        return Column(name, np.array(list(map(tidy, texts)), dtype=object), rows, "row")
    values = values.astype(float)
    codes = np.unique(values.dropna()).tolist() if labels else []
    known = {code: tidy(labels[code]) for code in codes if labels.get(code, "").strip()}
    if known and len(known) == len(codes):
        times = Counter(known.values())
        known |= {c: f"{label} ({Stored.of(c)})" for c, label in known.items() if times[label] > 1}
        cells = np.array([known.get(value, "") for value in values.tolist()], dtype=object)
        return Column(name, cells, rows, "row", is_categorical=True)
    if known:
        pairs = listed(f"{Stored.of(code)} is {show(label)}" for code, label in known.items())
        warn(
            notes,
            f"Column {show(name)} was read as numbers, as only some have a label: {pairs}. Pass "
            f"those that mean no value to {option('missing')}, or pass "
            f"{option('categorical', name)}.",
        )
    return Column(name, values, rows, "row")

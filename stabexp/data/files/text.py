"""Bytes to text."""

import codecs
import re

from stabexp.data.files.options import option
from stabexp.data.files.phrases import warn
from stabexp.errors import InputError

# UTF-32 comes first, as its mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "UTF-32"),
    (codecs.BOM_UTF32_BE, "UTF-32"),
    (codecs.BOM_UTF16_LE, "UTF-16"),
    (codecs.BOM_UTF16_BE, "UTF-16"),
    (codecs.BOM_UTF8, "UTF-8"),
)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # in output saved from a terminal
_PREFIX = 65_536


def decode(data: bytes, encoding: str | None, notes: list[str]) -> tuple[str, str]:
    """The text and the name of its encoding.

    Statistical detectors garble short files, so the order is fixed: a mark, UTF-8, cp1252.
    """
    encoding = encoding or _evident(data)
    if encoding:
        text = _decode_as(data, encoding)
    else:
        _check_not_binary(data[:_PREFIX].decode("latin-1"))
        try:
            text, encoding = data.decode("utf-8"), "UTF-8"
        except UnicodeDecodeError:
            # Valid UTF-8 beside invalid bytes: cp1252 would spell one label in two ways.
            mostly = data.decode("utf-8", "ignore")
            wide = len(mostly) - len(mostly.encode("ascii", "ignore"))
            mixed = 4 * wide >= len(data) - len(mostly.encode())
            encoding = "UTF-8" if mixed else "cp1252"
            text = _decode_as(data, encoding)
            warn(
                notes,
                "The file is not UTF-8, so it was read as cp1252 (Western Windows). If letters "
                f"look wrong, pass {option('encoding')}.",
            )
    text = _COLOUR.sub("", text)
    _check_not_binary(text[:_PREFIX])
    if "\0" in text:
        # Fixed-width exports pad cells with NULs; inside a number, they mean damage.
        if re.search(r"[\d.]\0+\d", text):
            raise _binary()
        text = text.replace("\0", " ")
    return text.lstrip("\ufeff").removesuffix("\x1a"), encoding


def _evident(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero half of each digit and delimiter.
    even, odd = data[:4096:2], data[1:4096:2]
    for high, low, encoding in ((odd, even, "UTF-16-LE"), (even, odd, "UTF-16-BE")):
        if 2 * high.count(0) > len(high) and 10 * low.count(0) < len(low):
            return encoding
    return None


def _decode_as(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode("latin-1").count("\n") + 1
        raise InputError(
            f"Line {line} is not valid {encoding} (byte 0x{error.object[error.start]:02x}). Save "
            f"the file as UTF-8, or pass {option('encoding')} with the encoding that it has."
        ) from None
    except (LookupError, ValueError):
        raise InputError(
            f"Unknown text encoding {encoding!r}. Pass {option('encoding')} with a name such as "
            "utf-8, utf-16 or cp1252."
        ) from None


def _check_not_binary(start: str) -> None:
    padding = start.count("\0") if "\n" in start or "\r" in start else 0
    if 100 * (len(_CONTROL.findall(start)) - padding) > len(start) or 2 * padding > len(start):
        raise _binary()


def _binary() -> InputError:
    return InputError(
        "The file is binary, not a table in text. Save it as CSV, xlsx or Parquet, or pass "
        f"{option('encoding')} if it is text."
    )

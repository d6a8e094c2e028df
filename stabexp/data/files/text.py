"""Decoding the bytes of a text file. chardet names the encoding, unless the user does."""

import re

import chardet

from stabexp.data.files.phrases import warn
from stabexp.data.options import option
from stabexp.errors import InputError

# The encodings that chardet may choose from, and the name that we give each in notes.
# Given a free choice, statistical detectors garble short files.
_ENCODINGS = {
    "ascii": "UTF-8",
    "utf-8": "UTF-8",
    "utf-8-sig": "UTF-8",
    "utf-16": "UTF-16",
    "utf-16-le": "UTF-16-LE",
    "utf-16-be": "UTF-16-BE",
    "utf-32": "UTF-32",
    "utf-32-le": "UTF-32-LE",
    "utf-32-be": "UTF-32-BE",
    "cp1252": "cp1252",
}
_FIRST_WORD = re.compile(rb"\A[A-Za-z]{2,}")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19]")
_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_BYTE_ORDER_MARK = "\ufeff"
_DOS_END_OF_FILE = "\x1a"
_CHECKED_CHARACTERS = 65_536


def decode(data: bytes, encoding: str | None, notes: list[str]) -> tuple[str, str]:
    """Return the text of a file and the name of its encoding, which is detected if not given."""
    if encoding:
        text = _decode_as(data, encoding)
    else:
        encoding = _detect(data)
        text = _decode_as(data, encoding)
        _check_detected(data, text, encoding, notes)
    return _without_control_characters(text), encoding


def _detect(data: bytes) -> str:
    detected = chardet.detect(
        # chardet would take a header that starts with BMI or MZ for a bitmap or a program.
        _FIRST_WORD.sub(b"", data, count=1),
        max_bytes=len(data) + 1,  # by default it reads only the first 200 kB
        include_encodings=_ENCODINGS,
        compat_names=False,
    )["encoding"]
    if detected is None:
        raise _unknown_encoding_error()
    return _ENCODINGS[detected]


def _decode_as(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"Line {line} is not valid {encoding} (byte 0x{error.object[error.start]:02x}). Save "
            f"the file as UTF-8, or pass {option('encoding')} with the encoding that it has."
        ) from None
    except (LookupError, ValueError):
        raise InputError(
            f"Unknown text encoding {encoding!r}. Pass {option('encoding')} with a name such as "
            "utf-8, utf-16 or cp1252."
        ) from None


def _check_detected(data: bytes, text: str, encoding: str, notes: list[str]) -> None:
    """Refuse a detected encoding that garbles the text, and warn of one that is only a guess."""
    if encoding.endswith(("-LE", "-BE")):
        # With no byte-order mark, chardet often swaps the bytes of a table of digits, and it may
        # take NUL padding for UTF-16. Either mistake turns line breaks into other characters.
        if text.count("\n") != data.count(b"\n") or text.count("\r") != data.count(b"\r"):
            raise _unknown_encoding_error()
    elif encoding == "cp1252" and not text.isascii():
        if _is_partly_utf8(data):
            _decode_as(data, "UTF-8")  # raises, with the line of the first byte that is not UTF-8
        warn(
            notes,
            "The file is not UTF-8, so it was read as cp1252 (Western Windows). If letters "
            f"look wrong, pass {option('encoding')}.",
        )


def _is_partly_utf8(data: bytes) -> bool:
    """Whether the file mixes UTF-8 with other bytes, so that cp1252 would spell a label two ways.

    Text in cp1252 is valid UTF-8 here and there by chance. So a mixed file needs a byte-order mark,
    or one valid non-ASCII character for every four invalid bytes.
    """
    valid_text = data.decode("utf-8", "ignore")
    non_ascii_characters = len(valid_text) - len(valid_text.encode("ascii", "ignore"))
    invalid_bytes = len(data) - len(valid_text.encode())
    return valid_text.startswith(_BYTE_ORDER_MARK) or 4 * non_ascii_characters >= invalid_bytes


def _without_control_characters(text: str) -> str:
    """Remove terminal colours, NUL padding and end marks. Refuse text that is really binary."""
    text = _TERMINAL_COLOUR.sub("", text)
    if _looks_binary(text[:_CHECKED_CHARACTERS]):
        raise _binary_file_error()
    if "\0" in text:
        # Fixed-width exports pad cells with NULs; inside a number, they mean damage.
        if re.search(r"[\d.]\0+\d", text):
            raise _binary_file_error()
        text = text.replace("\0", " ")
    return text.lstrip(_BYTE_ORDER_MARK).removesuffix(_DOS_END_OF_FILE)


def _looks_binary(text: str) -> bool:
    """Whether over 1% of the text is control characters, or over half of it is NUL padding."""
    has_lines = "\n" in text or "\r" in text
    padding = text.count("\0") if has_lines else 0
    control_characters = len(_CONTROL_CHARACTER.findall(text)) - padding
    return 100 * control_characters > len(text) or 2 * padding > len(text)


def _binary_file_error() -> InputError:
    return InputError(
        "The file is binary, not a table in text. Save it as CSV, xlsx or Parquet, or pass "
        f"{option('encoding')} if it is text."
    )


def _unknown_encoding_error() -> InputError:
    return InputError(
        "The file is binary, or text whose encoding could not be detected. Save it as CSV in "
        f"UTF-8, xlsx or Parquet, or pass {option('encoding')} with a name such as utf-8, "
        "utf-16-le or utf-16-be."
    )

"""A path to the bytes of a table, unpacked if they are compressed."""

import bz2
import gzip
import io
import lzma
import os
import re
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stabexp.data.files import limits
from stabexp.data.files.damage import reading
from stabexp.errors import InputError

_PACKINGS: dict[str, tuple[bytes, Callable[[io.BytesIO], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
}
_UNREADABLE = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook. Save it as xlsx or CSV",
    rb"%PDF-": "a PDF document. Save the table as CSV",
    rb"(?s).{257}ustar(\x00|  \x00)": "a tar archive. Unpack it first",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it first",
    b"|".join(start for start, _ in _PACKINGS.values()): "compressed twice. Unpack it first",
}
_CHUNK_BYTES = 1 << 20


def load(path: str | os.PathLike[str]) -> tuple[bytes, str, str | None]:
    """The content, the file's name, and its compression if any."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the name of a file, but it is a {type(path).__name__}.")
    file = Path(os.path.expanduser(path))
    data = _read(file)
    packing = next((name for name, (start, _) in _PACKINGS.items() if re.match(start, data)), None)
    if packing:
        data = _unpack(data, packing)
    for start, what in _UNREADABLE.items():
        if re.match(start, data):
            raise InputError(f"The file is {what}.")
    return data, file.name, packing


def _read(file: Path) -> bytes:
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a directory" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            raise InputError(f"{str(file)!r} is {kind}. Give the path of a table file.")
        limits.check_bytes(status.st_size)
        return file.read_bytes()
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {str(file)!r}: {cause}. Check the path.") from None


def _unpack(data: bytes, packing: str) -> bytes:
    _, opened = _PACKINGS[packing]
    with reading(f"readable as {packing}", "Copy or pack it again"):
        # Measured first, so that a small file that unpacks past the limit takes no memory.
        with opened(io.BytesIO(data)) as stream:
            while stream.read(_CHUNK_BYTES):
                limits.check_decompressed(stream.tell())
        with opened(io.BytesIO(data)) as stream:
            return bytes(stream.read())

"""Loading the bytes of a table file, and decompressing them if need be."""

import bz2
import gzip
import io
import lzma
import os
import re
import stat
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from stabexp.data.files import limits
from stabexp.data.files.damage import reporting_damage
from stabexp.errors import InputError


class _Compression(NamedTuple):
    signature: bytes  # a pattern for the first bytes of a file
    open: Callable[[io.BytesIO], io.BufferedIOBase]


class LoadedFile(NamedTuple):
    data: bytes
    name: str
    compression: str | None


_COMPRESSIONS = {
    "gzip": _Compression(rb"\x1f\x8b", gzip.open),
    "bzip2": _Compression(rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    "xz": _Compression(rb"\xfd7zXZ\x00", lzma.open),
}
_ANY_COMPRESSION = b"|".join(compression.signature for compression in _COMPRESSIONS.values())
# The signatures of formats that cannot be read, and how to complete "The file is ...".
_UNREADABLE = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook. Save it as xlsx or CSV",
    rb"%PDF-": "a PDF document. Save the table as CSV",
    rb"(?s).{257}ustar(\x00|  \x00)": "a tar archive. Unpack it first",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it first",
    _ANY_COMPRESSION: "compressed twice. Unpack it first",
}
_CHUNK_BYTES = 1 << 20


def load(path: object) -> LoadedFile:
    """Load and decompress a file. Refuse one whose first bytes show an unreadable format."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the name of a file, but it is a {type(path).__name__}.")
    file = Path(os.path.expanduser(path))
    data = _read(file)
    compression = _detect_compression(data)
    if compression:
        data = _decompress(data, compression)
    for signature, description in _UNREADABLE.items():
        if re.match(signature, data):
            raise InputError(f"The file is {description}.")
    return LoadedFile(data, file.name, compression)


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
        cause = str(error)
        if isinstance(error, OSError) and error.strerror:
            cause = error.strerror
        raise InputError(f"Cannot read {str(file)!r}: {cause}. Check the path.") from None


def _detect_compression(data: bytes) -> str | None:
    for name, compression in _COMPRESSIONS.items():
        if re.match(compression.signature, data):
            return name
    return None


def _decompress(data: bytes, compression: str) -> bytes:
    open_stream = _COMPRESSIONS[compression].open
    with reporting_damage(f"readable as {compression}", "Copy or pack it again"):
        # Measured first, so that a small file that unpacks past the limit takes no memory.
        with open_stream(io.BytesIO(data)) as stream:
            while stream.read(_CHUNK_BYTES):
                limits.check_decompressed(stream.tell())
        with open_stream(io.BytesIO(data)) as stream:
            return bytes(stream.read())

"""Saves finished units on disk, so that an interrupted run can resume, or a later one reuse them.

Each task gives one small file: a line with a checksum, then JSON. Pickle is never used.
"""

import base64
import hashlib
import json
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.errors import RunError, write_remedy
from stabexp.execution.records import Record, Unit


def _encode(value: Array | Record | np.generic) -> object:
    """Translate a value that JSON has no type for."""
    if isinstance(value, np.ndarray):
        content = base64.b64encode(value.tobytes()).decode()
        return {"__array__": [content, value.dtype.str, value.shape]}
    if isinstance(value, Record):
        return {"__record__": [type(value).__name__, vars(value)]}
    return value.item()


def _decode(entries: dict[str, Any]) -> object:
    """Undo `_encode`, for one JSON object."""
    if "__record__" in entries:
        class_name, fields = entries["__record__"]
        return Record.classes_by_name[class_name](**fields)
    if "__array__" in entries:
        content, dtype, shape = entries["__array__"]
        read_only = np.frombuffer(base64.b64decode(content), dtype)
        return read_only.reshape(shape).copy()
    return entries


class Checkpoints:
    """The saved work of the run with this `fingerprint`, in a folder of that name under `root`."""

    heading = "Resuming"  # of the message that says how much was reused

    def __init__(self, root: Path, fingerprint: str) -> None:
        self.root = root
        self.folder = root / fingerprint

    def _checksum(self, body: bytes) -> bytes:
        """The fingerprint counts too, so that a file from another run does not pass."""
        fingerprint = self.folder.name.encode()
        return hashlib.sha256(fingerprint + body).hexdigest().encode()

    def load(self) -> dict[Unit, Record]:
        """Read the saved units. A damaged file is passed over, so its work is done again."""
        records: dict[Unit, Record] = {}
        for path in sorted(self.folder.glob("*.part")):
            try:
                checksum, _, body = path.read_bytes().partition(b"\n")
            except OSError:
                continue
            if checksum != self._checksum(body):
                continue
            for unit_fields, record in json.loads(body, object_hook=_decode):
                records[Unit(*unit_fields)] = record
        return records

    def save(self, records: dict[Unit, Record]) -> None:
        """Write one file. A failure may not happen again, so a record with one is never saved."""
        successes = [(unit, record) for unit, record in records.items() if record.is_complete]
        if not successes:
            return
        body = json.dumps(successes, default=_encode).encode()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            path = self.folder / f"{uuid.uuid4().hex}.part"
            path.write_bytes(self._checksum(body) + b"\n" + body)
        except OSError as error:
            raise RunError(
                f"Work cannot be saved in {self.root} ({error.strerror}). "
                f"{write_remedy(error)} and run the same command again; it resumes."
            ) from None

    def clear(self) -> None:
        """Delete all saved work under `root`, whichever run it belongs to."""
        shutil.rmtree(self.root, ignore_errors=True)


class Cache:
    """Checkpoints that outlast their run, under several fingerprints.

    The first word of a unit's subject is the fingerprint under which it is kept.
    """

    heading = "Cache"

    def __init__(self, root: Path, fingerprints: Iterable[str]) -> None:
        self._parts = {fingerprint: Checkpoints(root, fingerprint) for fingerprint in fingerprints}

    def load(self) -> dict[Unit, Record]:
        records: dict[Unit, Record] = {}
        for part in self._parts.values():
            records |= part.load()
        return records

    def save(self, records: dict[Unit, Record]) -> None:
        """Save the records of one task, which all have the same subject."""
        fingerprint = next(iter(records)).subject.split()[0]
        self._parts[fingerprint].save(records)

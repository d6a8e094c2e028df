"""Finished units on disk: one small file a task, JSON under a checksum, never pickle."""

import base64
import hashlib
import json
import shutil
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from stabexp.errors import RunError, write_remedy
from stabexp.execution.records import Record, Unit


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        content = base64.b64encode(value.tobytes()).decode()
        return {"__array__": [content, value.dtype.str, value.shape]}
    if isinstance(value, Record):
        return {"__record__": [type(value).__name__, vars(value)]}
    return value.item()


def _decode(entries: dict[str, Any]) -> Any:
    if "__record__" in entries:
        kind, fields = entries["__record__"]
        return Record.kinds[kind](**fields)
    if "__array__" not in entries:
        return entries
    content, dtype, shape = entries["__array__"]
    return np.frombuffer(base64.b64decode(content), dtype).reshape(shape).copy()


class Checkpoints:
    """The saved work of the run with this `fingerprint`, under `root`."""

    def __init__(self, root: Path, fingerprint: str) -> None:
        self.root, self.folder = root, root / fingerprint

    def _checksum(self, body: bytes) -> bytes:
        return hashlib.sha256(self.folder.name.encode() + body).hexdigest().encode()

    def load(self) -> dict[Unit, Record]:
        """The units that are whole. A damaged file is passed over, so its work is done again."""
        records: dict[Unit, Record] = {}
        for path in sorted(self.folder.glob("*.part")):
            checksum, _, body = path.read_bytes().partition(b"\n")
            if checksum == self._checksum(body):
                records |= {Unit(*u): r for u, r in json.loads(body, object_hook=_decode)}
        return records

    def save(self, records: dict[Unit, Record]) -> None:
        # A failure may not happen again, so it is never saved.
        whole = [(unit, record) for unit, record in records.items() if not record.failures]
        if not whole:
            return
        body = json.dumps(whole, default=_encode).encode()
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
        shutil.rmtree(self.root, ignore_errors=True)

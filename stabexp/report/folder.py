"""An output folder: whose files are in it, who may write to it, and how a result arrives whole.

A result is first written under `.stabexp/staged`. Once its `study.json` is there it is complete,
readers take it from there, and its files are linked into place. So a run that is killed at any
moment leaves either the old result or the new one.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from stabexp.analysis.results import TABLE_NAMES
from stabexp.errors import InputError, RunError, write_remedy

INDEX = "study.json"
_HIDDEN = ".stabexp"
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep"}
_RESERVED = {INDEX, "report.html", *(f"{name}.csv" for name in TABLE_NAMES)}


def read_index(folder: Path) -> dict[str, Any] | None:
    """The content of `study.json`, if it is there and is ours."""
    try:
        index = json.loads((folder / INDEX).read_bytes())
    except (OSError, ValueError):
        return None
    return index if isinstance(index, dict) and index.get("tool") == "stabexp" else None


def _files_in(folder: Path) -> set[str]:
    found = (p.relative_to(folder) for p in folder.rglob("*") if p.is_symlink() or not p.is_dir())
    return {p.as_posix() for p in found if p.parts[0] != _HIDDEN and p.name not in _LITTER}


def _listed(folder: Path) -> set[str]:
    index = read_index(folder)
    return {INDEX, *index.get("files", ())} if index else set()


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.hidden = self.path / _HIDDEN
        self.work, self.staged = self.hidden / "work", self.hidden / "staged"

    @property
    def readable(self) -> Path:
        """Where the newest complete result is."""
        return self.staged if read_index(self.staged) else self.path

    def check(self, overwrite: bool, fingerprint: str = "") -> None:
        """Refuse a folder that writing would damage. This creates nothing."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Choose a folder for the output.")
        ours = _listed(self.path) | _listed(self.staged)
        others = sorted(_files_in(self.path) - ours)
        if ours:  # beside a result, the user's files stay unless they could be in its way
            others = [name for name in others if name in _RESERVED or name.startswith("figures/")]
        if others:
            raise InputError(
                f"The output folder {self.path} holds other files (such as {others[0]}). "
                "Move them, or choose a new or empty folder."
            )
        unfinished = (
            bool(fingerprint and read_index(self.staged)) and (self.work / fingerprint).exists()
        )
        if ours and not overwrite and not unfinished:
            raise InputError(
                f"{self.path} already holds a finished result. To replace it pass overwrite=True "
                "(--overwrite), or choose another folder."
            )

    @contextlib.contextmanager
    def claimed(self, overwrite: bool, fingerprint: str = "") -> Iterator[None]:
        """Hold the folder's lock. The system frees it if the process dies."""
        self.check(overwrite, fingerprint)
        is_new, lock = not self.path.exists(), filelock.FileLock(self.hidden / "lock", timeout=0)
        try:
            self.hidden.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"{self.path} is in use by another run. Wait for it, or choose another folder."
            ) from None
        except OSError as error:
            raise InputError(
                f"{self.path} cannot be written to ({error.strerror}). Choose another folder."
            ) from None
        try:
            self.check(overwrite, fingerprint)  # another run may have finished meanwhile
            yield
        finally:
            is_idle = not self.work.exists() and not self.staged.exists()
            lock.release()
            with contextlib.suppress(OSError):
                if is_idle:
                    (self.hidden / "lock").unlink(missing_ok=True)
                    self.hidden.rmdir()
                    if is_new:
                        self.path.rmdir()

    def publish(self, write: Callable[[Path], dict[str, Any]]) -> None:
        """`write` fills a folder and returns the content of `study.json`."""
        try:
            self._install()  # what an earlier run had completed
            self.staged.mkdir()
            index = write(self.staged) | {"files": sorted(_files_in(self.staged))}
            if clash := sorted((_files_in(self.path) - _listed(self.path)) & {*index["files"]}):
                raise InputError(f"{self.path / clash[0]} is not part of the result. Move it away.")
            draft = self.hidden / INDEX
            draft.write_text(
                json.dumps(index, indent=1, ensure_ascii=False) + "\n", encoding="utf-8"
            )
            draft.replace(self.staged / INDEX)
            self._install()
        except OSError as error:
            raise RunError(
                f"The result cannot be written to {self.path} ({error.strerror}). "
                f"{write_remedy(error)} and run the same command again; it resumes."
            ) from None
        finally:
            if not read_index(self.staged):
                shutil.rmtree(self.staged, ignore_errors=True)

    def _install(self) -> None:
        if new := _listed(self.staged):
            # Only files that are really here: someone else's list could name any path.
            for name in (_listed(self.path) - new) & _files_in(self.path):
                (self.path / name).unlink()
            for name in sorted(_files_in(self.staged), key=lambda name: name == INDEX):
                spare = self.hidden / "spare"
                spare.unlink(missing_ok=True)
                try:
                    os.link(self.staged / name, spare)
                except OSError:  # a file system without hard links
                    shutil.copyfile(self.staged / name, spare)
                (self.path / name).parent.mkdir(exist_ok=True)
                spare.replace(self.path / name)
                spare.unlink(missing_ok=True)  # renaming onto the same file leaves both names
            (self.staged / INDEX).unlink()
        shutil.rmtree(self.staged, ignore_errors=True)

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
from typing import Any, TypeAlias

import filelock

from stabexp.analysis.results import TABLE_NAMES
from stabexp.errors import InputError, RunError, write_remedy

# The content of `study.json`: a result's `info`, with the format, the tables and the files.
Manifest: TypeAlias = dict[str, Any]

MANIFEST = "study.json"
_HIDDEN = ".stabexp"
_IGNORED_FILES = {".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep"}
_RESERVED_FILES = {MANIFEST, "report.html", *(f"{name}.csv" for name in TABLE_NAMES)}


def read_manifest(folder: Path) -> Manifest | None:
    """The content of `study.json`, or None if that is missing or stabexp did not write it."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    if isinstance(manifest, dict) and manifest.get("tool") == "stabexp":
        return manifest
    return None


def _files_present(folder: Path) -> set[str]:
    """The relative paths of the files and links under `folder`, outside its hidden part."""
    names = set()
    for path in folder.rglob("*"):
        relative = path.relative_to(folder)
        is_file = path.is_symlink() or not path.is_dir()
        if is_file and relative.parts[0] != _HIDDEN and path.name not in _IGNORED_FILES:
            names.add(relative.as_posix())
    return names


def _files_listed(folder: Path) -> set[str]:
    """The relative paths that the manifest of `folder` names as parts of its result."""
    manifest = read_manifest(folder)
    if manifest is None:
        return set()
    return {MANIFEST, *manifest.get("files", ())}


class Folder:
    """The place of one result. Making a `Folder` creates nothing on disk."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.hidden = self.path / _HIDDEN
        self.work = self.hidden / "work"  # the checkpoints of unfinished runs
        self.staged = self.hidden / "staged"
        self._lock_file = self.hidden / "lock"

    @property
    def readable(self) -> Path:
        """Where the newest complete result is."""
        return self.staged if read_manifest(self.staged) else self.path

    def users_files(self) -> set[str]:
        """The relative paths of the files here that are no part of the result."""
        return _files_present(self.path) - _files_listed(self.path)

    def check(self, overwrite: bool, fingerprint: str = "") -> None:
        """Refuse a folder that writing would damage. This creates nothing.

        The run with this `fingerprint` may finish installing its own result without `overwrite`.
        """
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Choose a folder for the output.")
        result_files = _files_listed(self.path) | _files_listed(self.staged)
        other_files = sorted(_files_present(self.path) - result_files)
        if result_files:  # beside a result, the user's files stay unless they could be in its way
            other_files = [
                name
                for name in other_files
                if name in _RESERVED_FILES or name.startswith("figures/")
            ]
        if other_files:
            raise InputError(
                f"The output folder {self.path} holds other files (such as {other_files[0]}). "
                "Move them, or choose a new or empty folder."
            )
        if result_files and not overwrite and not self._stopped_while_installing(fingerprint):
            raise InputError(
                f"{self.path} already holds a finished result. To replace it pass overwrite=True "
                "(--overwrite), or choose another folder."
            )

    def _stopped_while_installing(self, fingerprint: str) -> bool:
        if not fingerprint or read_manifest(self.staged) is None:
            return False
        return (self.work / fingerprint).exists()

    @contextlib.contextmanager
    def claimed(self, overwrite: bool, fingerprint: str = "") -> Iterator[None]:
        """Check the folder and hold its lock. The system frees the lock if the process dies."""
        self.check(overwrite, fingerprint)
        is_new = not self.path.exists()
        lock = self._acquire_lock()
        try:
            self.check(overwrite, fingerprint)  # another run may have finished meanwhile
            yield
        finally:
            nothing_to_resume = not self.work.exists() and not self.staged.exists()
            lock.release()
            if nothing_to_resume:
                with contextlib.suppress(OSError):
                    self._lock_file.unlink(missing_ok=True)
                    self.hidden.rmdir()
                    if is_new:
                        self.path.rmdir()  # succeeds only if the run wrote nothing

    def _acquire_lock(self) -> filelock.BaseFileLock:
        lock = filelock.FileLock(self._lock_file, timeout=0)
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
        return lock

    def publish(self, write: Callable[[Path], Manifest]) -> None:
        """Replace the folder's result. `write` fills an empty folder and returns its manifest."""
        try:
            self._install_staged()  # what an earlier run had completed
            self._stage(write)
            self._install_staged()
        except OSError as error:
            raise RunError(
                f"The result cannot be written to {self.path} ({error.strerror}). "
                f"{write_remedy(error)} and run the same command again; it resumes."
            ) from None
        finally:
            if read_manifest(self.staged) is None:
                shutil.rmtree(self.staged, ignore_errors=True)

    def _stage(self, write: Callable[[Path], Manifest]) -> None:
        self.staged.mkdir()
        manifest = write(self.staged)
        new_files = _files_present(self.staged)
        clashes = sorted(self.users_files() & new_files)
        if clashes:
            raise InputError(f"{self.path / clashes[0]} is not part of the result. Move it away.")
        text = json.dumps(manifest | {"files": sorted(new_files)}, indent=1, ensure_ascii=False)
        draft = self.hidden / MANIFEST
        draft.write_text(text + "\n", encoding="utf-8")
        draft.replace(self.staged / MANIFEST)

    def _install_staged(self) -> None:
        """Move a complete staged result into place, and delete an incomplete one."""
        new_files = _files_listed(self.staged)
        if new_files:
            outdated = _files_listed(self.path) - new_files
            # Only files that are really here: someone else's list could name any path.
            for name in outdated & _files_present(self.path):
                (self.path / name).unlink()
            manifest_last = sorted(_files_present(self.staged), key=lambda name: name == MANIFEST)
            for name in manifest_last:
                self._install_file(name)
            (self.staged / MANIFEST).unlink()
        shutil.rmtree(self.staged, ignore_errors=True)

    def _install_file(self, name: str) -> None:
        """Replace one file atomically. The staged result keeps its copy, and so stays whole."""
        spare = self.hidden / "spare"
        spare.unlink(missing_ok=True)
        try:
            os.link(self.staged / name, spare)
        except OSError:  # a file system without hard links
            shutil.copyfile(self.staged / name, spare)
        (self.path / name).parent.mkdir(exist_ok=True)
        spare.replace(self.path / name)
        spare.unlink(missing_ok=True)  # renaming onto the same file leaves both names

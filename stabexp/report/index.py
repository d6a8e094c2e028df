"""One page across the result folders of a directory."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from stabexp.analysis.results import Result
from stabexp.errors import InputError, RunError
from stabexp.report import gallery, page
from stabexp.report.loading import load
from stabexp.report.presenters import presenter_of

_MARK = b'<meta name="generator" content="stabexp index">'


def write_index(folder: str | os.PathLike[str]) -> Path:
    """Write `index.html` for the results directly under `folder`, and return its path."""
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give the folder that holds the result folders.")
    target = root / "index.html"
    if target.is_symlink() or (target.exists() and not _is_ours(target)):
        raise InputError(f"{target} was not written by stabexp. Move it away.")
    entries = []
    for place in sorted(path for path in root.iterdir() if path.is_dir()):
        try:
            result = load(place)
        except InputError:
            continue
        entries.append(_entry(result, place))
    if not entries:
        raise InputError(f"No folder directly under {root} holds a whole result. Run one first.")
    text = page.templates().get_template("index.html").render(title="Results", entries=entries)
    draft = root / f".index-{os.getpid()}.html"
    try:
        draft.write_bytes(page.encoded(text))
        draft.replace(target)
    except OSError as error:
        if os.path.exists(draft):
            draft.unlink()
        raise RunError(f"{target} cannot be written ({error.strerror}).") from None
    return target


def _is_ours(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _MARK in file.read(1000)
    except OSError:
        return False


def _entry(result: Result, place: Path) -> dict[str, Any]:
    presenter, headline = presenter_of(result), None
    for stem, wanted in presenter.planned().items():
        path = place / "figures" / f"{stem}.png"
        if path.is_file() and (png := path.read_bytes()).startswith(b"\x89PNG") and len(png) > 24:
            headline = gallery.picture(presenter, stem, wanted, png)
            break
    has_page = (place / "report.html").is_file()
    return {
        "name": place.name,
        "link": f"{quote(os.fsencode(place.name))}/report.html" if has_page else None,
        "title": presenter.title,
        "description": result.info.get("description"),
        "answer": presenter.answer(),
        "cautions": len(result.cautions),
        "counts": {v.replace("_", "-"): counts for v, counts in presenter.verdict_counts().items()},
        "picture": headline,
    }

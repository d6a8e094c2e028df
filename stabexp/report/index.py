"""One page across the result folders of a directory."""

import contextlib
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from stabexp.analysis.results import Result, Study
from stabexp.analysis.standings import Standing, standings
from stabexp.errors import InputError, RunError
from stabexp.report import findings, gallery, headlines, page, tour, words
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
    results: dict[str, Result] = {}
    for place in sorted(path for path in root.iterdir() if path.is_dir()):
        with contextlib.suppress(InputError):
            results[place.name] = load(place)
    if not results:
        raise InputError(f"No folder directly under {root} holds a whole result. Run one first.")
    text = page.templates().get_template("index.html").render(_content(root, results))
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


class _Entry:
    """One result folder."""

    def __init__(self, result: Result, place: Path) -> None:
        self.result, self.place, self.presenter = result, place, presenter_of(result)
        self.name, self.title = place.name, self.presenter.title
        has_page = (place / "report.html").is_file()
        self.link = f"{quote(os.fsencode(place.name))}/report.html" if has_page else None

    def picture(self, stem: str | None = None) -> gallery.Picture | None:
        """That one, or else its first."""
        for own, wanted in self.presenter.planned().items():
            path = self.place / "figures" / f"{own}.png"
            is_wanted = stem in (own, None) and path.is_file()
            if is_wanted and (png := path.read_bytes()).startswith(b"\x89PNG") and len(png) > 24:
                return gallery.picture(self.presenter, own, wanted, png)
        return None

    def finding(self, statements: list[str]) -> list[str]:
        """One sentence on those statements, or else its first line."""
        if isinstance(self.result, Study):
            checks = self.result.checks.query(
                "verdict != 'not_applicable' and version == 'corrected'"
            )
            if len(own := checks[checks["statement"].isin(statements)]):
                return [headlines.verdict_on(own, "corrected bound")]
        return self.presenter.answer()[:1]


def _content(root: Path, results: dict[str, Result]) -> dict[str, Any]:
    plan = tour.read(root)
    entries = {name: _Entry(result, root / name) for name, result in results.items()}
    stops = [
        {
            "stop": stop,
            "entry": entries[stop.result],
            "picture": entries[stop.result].picture(stop.figure),
            "finding": entries[stop.result].finding(stop.statements),
            "more": [entries[name] for name in stop.more if name in entries],
        }
        for stop in plan.stops
        if stop.result in entries
    ]
    shown = [stop for stop in plan.stops if stop.result in entries]
    told = {name for stop in shown for name in (stop.result, *stop.more)}
    studies = {name: result for name, result in results.items() if isinstance(result, Study)}
    return {
        "title": plan.title,
        "standings": [_standing(each, shown, entries) for each in standings(studies)],
        "stops": stops,
        "entries": [entry for name, entry in entries.items() if name not in told],
    }


def _standing(
    found: Standing, stops: list[tour.Stop], entries: dict[str, _Entry]
) -> dict[str, Any]:
    name, closest = found.statement, found.closest
    links = [f"#stop-{k}" for k, stop in enumerate(stops, 1) if name in stop.statements]
    for folder in dict.fromkeys(
        [*([closest.result] if closest else []), *found.corrected["result"]]
    ):
        if entries[folder].link and (entries[folder].place / "figures" / f"{name}.png").is_file():
            links.append(f"{entries[folder].link}#figure-{name}")
    return {
        "title": words.statement(name),
        "printed": findings.verdict_counts(found.printed),
        "corrected": findings.verdict_counts(found.corrected),
        "ratio": words.ratio(closest.leading) if closest else "–",
        "where": entries[closest.result] if closest else None,
        "link": next(iter(links), None),
    }

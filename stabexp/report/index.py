"""One page across the result folders of a directory."""

import contextlib
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from stabexp.analysis.digest import verdict_counts
from stabexp.analysis.results import Result, Study
from stabexp.analysis.standings import Standing, standings
from stabexp.errors import InputError, RunError, StabilityWarning
from stabexp.report import headlines, page, tour, words
from stabexp.report.loading import load
from stabexp.report.picture import Picture, is_png
from stabexp.report.presenters import presenter_of
from stabexp.theory.statements import STATEMENTS

# An index page that stabexp wrote has this tag within its first bytes.
_GENERATOR_TAG = b'<meta name="generator" content="stabexp index">'
_HEAD_BYTES = 1000


def _warn(line: str) -> None:
    warnings.warn(line, StabilityWarning, stacklevel=3)


def write_index(folder: str | os.PathLike[str], on_missing: Callable[[str], None] = _warn) -> Path:
    """Write `index.html` for the results directly under `folder`, and return its path.

    `on_missing` is given a line for each result that the tour names and the folder lacks.
    """
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give the folder that holds the result folders.")
    target = root / "index.html"
    if target.is_symlink() or (target.exists() and not _was_written_by_stabexp(target)):
        raise InputError(f"{target} was not written by stabexp. Move it away.")
    results: dict[str, Result] = {}
    for subfolder in sorted(path for path in root.iterdir() if path.is_dir()):
        with contextlib.suppress(InputError):
            results[subfolder.name] = load(subfolder)
    if not results:
        raise InputError(f"No folder directly under {root} holds a whole result. Run one first.")
    plan = tour.read(root)
    _write_atomically(target, page.fill_template("index.html", _content(root, results, plan)))
    for line in plan.missing(results):
        on_missing(line)
    return target


def _was_written_by_stabexp(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _GENERATOR_TAG in file.read(_HEAD_BYTES)
    except OSError:
        return False


def _write_atomically(target: Path, content: bytes) -> None:
    draft = target.with_name(f".index-{os.getpid()}.html")
    try:
        draft.write_bytes(content)
        draft.replace(target)
    except OSError as error:
        if os.path.exists(draft):
            draft.unlink()
        raise RunError(f"{target} cannot be written ({error.strerror}).") from None


class _Entry:
    """One result folder, as the index shows it."""

    def __init__(self, result: Result, folder: Path) -> None:
        self.result = result
        self.folder = folder
        self.name = folder.name
        self.presenter = presenter_of(result)
        self.title = self.presenter.title
        has_page = (folder / "report.html").is_file()
        self.link = f"{quote(os.fsencode(folder.name))}/report.html" if has_page else None

    def figure_file(self, stem: str) -> Path:
        return self.folder / "figures" / f"{stem}.png"

    def picture(self, stem: str | None = None) -> Picture | None:
        """The saved figure with this file stem, or by default the first that was saved."""
        for planned_stem, wanted in self.presenter.planned_figures().items():
            path = self.figure_file(planned_stem)
            if stem in (planned_stem, None) and path.is_file():
                content = path.read_bytes()
                if is_png(content):
                    return self.presenter.picture(planned_stem, wanted, content)
        return None

    def statement_names(self) -> list[str]:
        """The statements of the theory, and the user's claims that this result checks."""
        checked = self.result.checks["statement"] if isinstance(self.result, Study) else []
        return list(dict.fromkeys([*STATEMENTS, *checked]))

    def finding(self, statements: list[str]) -> str:
        """The verdict on these statements' corrected bounds, or else the result's first line."""
        if isinstance(self.result, Study):
            corrected = self.result.checks.query(
                "verdict != 'not_applicable' and version == 'corrected'"
            )
            checks = corrected[corrected["statement"].isin(statements)]
            if len(checks):
                return headlines.verdict_on(checks, "corrected bound")
        answer = self.presenter.answer()
        return answer[0] if answer else ""


class _TourSection(NamedTuple):
    """One stop of the tour, with what it shows of its folders."""

    stop: tour.Stop
    entry: _Entry
    picture: Picture | None
    finding: str
    related: list[_Entry]


class _StatementLine(NamedTuple):
    """One line of the table of statements."""

    title: str
    printed: dict[str, int]  # the count of each verdict
    corrected: dict[str, int]
    closest_ratio: str
    closest_entry: _Entry | None
    figure_link: str | None


def _content(root: Path, results: dict[str, Result], plan: tour.Tour) -> dict[str, object]:
    """What `templates/index.html` needs."""
    entries = {name: _Entry(result, root / name) for name, result in results.items()}
    stops = [stop for stop in plan.stops if stop.result in entries]
    on_tour = set()
    for stop in stops:
        entry = entries[stop.result]
        stop.check(entry.presenter.planned_figures(), entry.statement_names())
        on_tour.update([stop.result, *stop.more])
    studies = {name: result for name, result in results.items() if isinstance(result, Study)}
    return {
        "title": plan.title,
        "tour_sections": [_tour_section(stop, entries) for stop in stops],
        "statements": [
            _statement_line(standing, stops, entries) for standing in standings(studies)
        ],
        "other_entries": [entry for name, entry in entries.items() if name not in on_tour],
    }


def _tour_section(stop: tour.Stop, entries: dict[str, _Entry]) -> _TourSection:
    entry = entries[stop.result]
    return _TourSection(
        stop=stop,
        entry=entry,
        picture=entry.picture(stop.figure),
        finding=entry.finding(stop.statements),
        related=[entries[name] for name in stop.more if name in entries],
    )


def _statement_line(
    standing: Standing, stops: list[tour.Stop], entries: dict[str, _Entry]
) -> _StatementLine:
    closest = standing.closest
    return _StatementLine(
        title=words.statement(standing.statement),
        printed=verdict_counts(standing.printed),
        corrected=verdict_counts(standing.corrected),
        closest_ratio=words.DASH if closest is None else words.ratio(closest.leading),
        closest_entry=None if closest is None else entries[closest.result],
        figure_link=_figure_link(standing, stops, entries),
    )


def _figure_link(
    standing: Standing, stops: list[tour.Stop], entries: dict[str, _Entry]
) -> str | None:
    """Link to the tour's stop on a statement, or else to the statement's figure in a report.

    The report of the closest check is tried first.
    """
    statement = standing.statement
    for number, stop in enumerate(stops, 1):
        if statement in stop.statements:
            return f"#stop-{number}"
    folders = list(standing.corrected["result"].unique())
    if standing.closest is not None:
        folders.insert(0, standing.closest.result)
    for folder in folders:
        entry = entries[folder]
        if entry.link and entry.figure_file(statement).is_file():
            return f"{entry.link}#figure-{statement}"
    return None

"""The figures and the page of one result."""

from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

import jinja2

from stabexp.analysis.results import Result
from stabexp.report import gallery, sections
from stabexp.report.extras import index_as_columns
from stabexp.report.presenters import presenter_of
from stabexp.report.text_table import of_frame


def render(result: Result, folder: Path, taken: Collection[str] = ()) -> None:
    """Write `figures/` and `report.html` into `folder`, and any further files not `taken`."""
    presenter = presenter_of(result)
    for name, text in presenter.further_files().items():
        if name not in taken:
            (folder / name).write_bytes(text.encode("utf-8", "replace"))
    pictures, skipped = gallery.draw_all(presenter, folder)
    shown = presenter.figures_unfolded()
    extras = {
        name: of_frame(index_as_columns(table), name) for name, table in result.extras.items()
    }
    common_content = {
        "title": presenter.title,
        "description": result.info.get("description"),
        "answer": presenter.answer(),
        "cautions": result.cautions,
        "caveat": presenter.caveat,
        "pictures": pictures[:shown],
        "more_pictures": pictures[shown:],
        "skipped": skipped,
        "extras": extras,
        "notes": [note for note in result.notes if note not in result.cautions],
        "command": result.info.get("command"),
        "learners": sections.learners(result),
        "settings": sections.settings(result),
        "versions": result.info["versions"],
    }
    page = fill_template(presenter.template, common_content | presenter.content())
    (folder / "report.html").write_bytes(page)


def fill_template(name: str, content: Mapping[str, object]) -> bytes:
    """Render a file of `templates/` as UTF-8."""
    page = _templates().get_template(name).render(content)
    # A name from a file system may hold half a character, which UTF-8 cannot write.
    return page.encode("utf-8", "replace")


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("stabexp.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )

"""The figures and the page of one result."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from stabexp.analysis.results import Result
from stabexp.report import gallery, sections
from stabexp.report.extras import flattened
from stabexp.report.presenters import presenter_of


@cache
def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("stabexp.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render(result: Result, folder: Path) -> None:
    """Write `figures/` and `report.html` into `folder`."""
    presenter = presenter_of(result)
    pictures, skipped = gallery.draw_all(presenter, folder)
    content: dict[str, Any] = {
        "title": presenter.title,
        "description": result.info.get("description"),
        "answer": presenter.answer(),
        "cautions": result.cautions,
        "limits": [presenter.limit],
        "pictures": (leading := presenter.leading(pictures)),
        "more_pictures": pictures[len(leading) :],
        "skipped": skipped,
        "extras": {
            name: sections.of_frame(flattened(table), name) for name, table in result.extras.items()
        },
        "notes": [note for note in result.notes if note not in result.cautions],
        "command": result.info.get("command"),
        "learners": sections.learners(result),
        "settings": sections.settings(result),
        "versions": result.info["versions"],
    }
    text = templates().get_template(presenter.template).render(content | presenter.content())
    (folder / "report.html").write_bytes(encoded(text))


def encoded(page: str) -> bytes:
    # A name from a file system may hold half a character, which UTF-8 cannot write.
    return page.encode("utf-8", "replace")

"""The figures and the page of one result."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from stabexp.analysis.results import Influence, Study
from stabexp.report import findings, gallery, sections, words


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


def title_of(result: Study | Influence) -> str:
    names = list(result.info["learners"])
    who = words.listing(names) if len(names) <= 3 else f"{len(names)} learners"
    start = "Stability of" if isinstance(result, Study) else "Influence of each row on"
    return str(result.info.get("title") or f"{start} {who}")


def render(result: Study | Influence, folder: Path) -> None:
    """Write `figures/` and `report.html` into `folder`."""
    pictures, skipped = gallery.draw_all(result, folder)
    content: dict[str, Any] = {
        "title": title_of(result),
        "description": result.info.get("description"),
        "answer": findings.answer(result),
        "cautions": result.cautions,
        "limits": findings.limits(result),
        "pictures": pictures,
        "skipped": skipped,
        "extras": {name: sections.of_frame(table, name) for name, table in result.extras.items()},
        "notes": [note for note in result.notes if note not in result.cautions],
        "command": result.info.get("command"),
        "learners": sections.learners(result),
        "settings": sections.settings(result),
        "versions": result.info["versions"],
    }
    if isinstance(result, Study):
        constants, sources = sections.constants(result)
        content |= {
            "counts": findings.verdict_counts(result.checks),
            "measurements": {
                q: sections.measurements(result, q) for q in ("distance", "deviation")
            },
            "verdicts": sections.verdicts(result),
            "has_corrected": (result.checks["version"] == "corrected").any(),
            "constants": constants,
            "sources": sources,
            "failures": sections.of_frame(result.failures, "failures", 20),
        }
    else:
        content["ranking"] = sections.ranking(result)
    name = "study.html" if isinstance(result, Study) else "influence.html"
    (folder / "report.html").write_bytes(encoded(templates().get_template(name).render(content)))


def encoded(page: str) -> bytes:
    # A name from a file system may hold half a character, which UTF-8 cannot write.
    return page.encode("utf-8", "replace")

"""The figures and the page of one result."""

from pathlib import Path

from stabexp.analysis.results import Influence, Study


def render(result: Study | Influence, folder: Path) -> None:
    """Write `figures/` and `report.html` into `folder`."""

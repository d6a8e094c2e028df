"""Draws the figures of a saved result, once, for both its folder and its page."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stabexp.errors import InputError, one_line
from stabexp.report.picture import Picture
from stabexp.report.presenters import Presenter

if TYPE_CHECKING:  # Matplotlib is slow to import
    from stabexp.report.figures.panel import Drawing

FORMATS = ("png", "pdf")


def draw_all(presenter: Presenter[Any], folder: Path) -> tuple[list[Picture], list[str]]:
    """Write `figures/`. Returns the pictures, and a sentence for each that could not be drawn."""
    pictures: list[Picture] = []
    skipped: list[str] = []
    formats = presenter.result.info.get("formats", FORMATS)
    for stem, wanted in presenter.planned_figures().items():
        not_drawn = f"The figure “{', '.join(wanted.figure)}” is not drawn"
        try:
            drawing = presenter.drawing(wanted)
            files = _render(drawing, formats)
        except InputError as error:
            # By default every figure is tried, and those without data are left out in silence.
            if presenter.has_chosen_figures:
                skipped.append(f"{not_drawn}: {str(error).rstrip('.')}.")
            continue
        except Exception as error:  # a picture must not cost the numbers of a long run
            skipped.append(f"{not_drawn}: drawing failed ({one_line(error)}).")
            warnings.warn(skipped[-1], RuntimeWarning, stacklevel=2)
            continue
        for ending in formats:
            (folder / "figures").mkdir(exist_ok=True)
            (folder / "figures" / f"{stem}.{ending}").write_bytes(files[ending])
        pictures.append(presenter.picture(stem, wanted, files["png"], _remark(drawing)))
    return pictures, skipped


def _render(drawing: "Drawing", formats: Sequence[str]) -> dict[str, bytes]:
    """The content of a file for each format. There is always a PNG, since the page embeds it."""
    from stabexp.report.figures import sheet  # Matplotlib is slow to import

    with sheet.default_style():
        figure = sheet.compose(drawing)
        files = {"png": sheet.png(figure)}
        if "pdf" in formats:
            files["pdf"] = sheet.pdf(figure)
    return files


def _remark(drawing: "Drawing") -> str:
    remark = ""
    if drawing.panel_per_curve and len(drawing.curves) > 1:
        remark += "Each panel has its own scale. "
    if drawing.left_out:
        remark += f"Not shown: {drawing.left_out}."
    return remark

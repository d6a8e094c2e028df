"""Draws the figures of a saved result, once, for both its folder and its page."""

import base64
import struct
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stabexp.errors import InputError, one_line
from stabexp.report import words
from stabexp.report.presenters import Presenter
from stabexp.report.requests import Request


@dataclass(frozen=True)
class Picture:
    stem: str
    title: str
    reading: str
    png: bytes
    remark: str = ""

    @property
    def source(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()

    @property
    def size(self) -> tuple[int, int]:
        """In CSS pixels, so that text is equally large in every figure."""
        width, height = struct.unpack(">II", self.png[16:24])
        return round(width / 1.5), round(height / 1.5)

    @property
    def is_wide(self) -> bool:
        """Whether half a page would shrink its text too far."""
        return self.size[0] > 700


def picture(
    presenter: Presenter[Any], stem: str, wanted: Request, png: bytes, remark: str = ""
) -> Picture:
    title, reading = presenter.describe(wanted)
    if wanted.x != "n" and wanted.name != "tradeoff":
        title += f", against {words.symbol(wanted.x)}"
    return Picture(stem, title, reading, png, remark)


def draw_all(presenter: Presenter[Any], folder: Path) -> tuple[list[Picture], list[str]]:
    """Write `figures/`. Returns the pictures, and a line for each that could not be drawn."""
    pictures: list[Picture] = []
    skipped: list[str] = []
    if not (plan := presenter.planned()):
        return pictures, skipped
    from stabexp.report.figures import sheet  # Matplotlib is slow to import

    info = presenter.result.info
    formats = info.get("formats", ("png", "pdf"))
    for stem, wanted in plan.items():
        missing = f"The figure “{', '.join(wanted.figure)}” is not drawn"
        try:
            drawing = presenter.drawing(wanted)
            with sheet.own_style():
                composed = sheet.compose(drawing)
                files = {"png": sheet.png(composed)}
                if "pdf" in formats:
                    files["pdf"] = sheet.pdf(composed)
        except InputError as error:
            if info.get("figures") is not None:
                skipped.append(f"{missing}: {str(error).rstrip('.')}.")
            continue
        except Exception as error:  # a picture must not cost the numbers of a long run
            skipped.append(f"{missing}: drawing failed ({one_line(error)}).")
            warnings.warn(skipped[-1], RuntimeWarning, stacklevel=2)
            continue
        for ending in formats:
            (folder / "figures").mkdir(exist_ok=True)
            (folder / "figures" / f"{stem}.{ending}").write_bytes(files[ending])
        remark = "Each panel has its own scale. " if drawing.apart and drawing.curves[1:] else ""
        if drawing.left_out:
            remark += f"Not shown: {drawing.left_out}."
        pictures.append(picture(presenter, stem, wanted, files["png"], remark))
    return pictures, skipped

"""A drawn figure with its caption, as a page embeds it."""

import base64
import struct
from dataclasses import dataclass

_IMAGE_PIXELS_PER_CSS_PIXEL = 1.5
_WIDEST_FOR_HALF_A_PAGE = 700  # CSS pixels
_PNG_SIGNATURE = b"\x89PNG"
_PNG_SIZE_BYTES = slice(16, 24)  # the width and the height, as big-endian 32-bit integers


def is_png(content: bytes) -> bool:
    """Whether a file is enough of a PNG for `Picture` to read its size."""
    return content.startswith(_PNG_SIGNATURE) and len(content) > _PNG_SIZE_BYTES.stop


@dataclass(frozen=True)
class Picture:
    stem: str  # the file's name without its ending
    title: str
    reading: str  # how to read the figure
    png: bytes
    remark: str = ""

    @property
    def data_url(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height in CSS pixels, so that text is equally large in every figure."""
        width, height = struct.unpack(">II", self.png[_PNG_SIZE_BYTES])
        return (
            round(width / _IMAGE_PIXELS_PER_CSS_PIXEL),
            round(height / _IMAGE_PIXELS_PER_CSS_PIXEL),
        )

    @property
    def is_wide(self) -> bool:
        """Whether half a page would shrink the figure's text too far."""
        width, _ = self.size
        return width > _WIDEST_FOR_HALF_A_PAGE

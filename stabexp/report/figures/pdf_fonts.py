"""Small copies of the fonts, which make a PDF several times quicker to write.

Matplotlib parses all of a font again for each PDF that embeds it, and DejaVu Sans is large.
"""

import tempfile
from functools import cache
from pathlib import Path

from fontTools import subset
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont
from matplotlib.text import Text

# Western European letters, and the symbols of our own labels.
_USUAL_CHARACTERS = frozenset([*map(chr, range(0x20, 0x100)), *"\nαβγδελΣℓ−–‘’“”…→√∞≤≥ᵀ⁻⁰⁴⁵⁶⁷⁸⁹"])
# These characters need no shaping, and the font's plain table of kerning pairs stays.
_TABLES_LEFT_OUT = ["GDEF", "GPOS", "GSUB", "MATH", "FFTM"]


def use_small_fonts(figure: Figure) -> None:
    """Set each text in a small copy of its font, unless it has characters that the copy lacks."""
    for text in figure.findobj(Text):
        if text.get_text() and _USUAL_CHARACTERS.issuperset(text.get_text()):
            font = text.get_fontproperties().copy()
            font.set_file(_small_copy(str(findfont(font))))
            text.set_fontproperties(font)


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    """It is deleted when the process ends."""
    return tempfile.TemporaryDirectory(prefix="stabexp-fonts-", ignore_cleanup_errors=True)


@cache
def _small_copy(font_file: str) -> Path:
    options = subset.Options(legacy_kern=True, glyph_names=True, recommended_glyphs=True)
    options.drop_tables += _TABLES_LEFT_OUT
    subsetter = subset.Subsetter(options)
    subsetter.populate(text="".join(_USUAL_CHARACTERS))
    copy = Path(_folder().name, Path(font_file).name)
    with subset.load_font(font_file, options) as font:
        subsetter.subset(font)
        subset.save_font(font, str(copy), options)
    return copy

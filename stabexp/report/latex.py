"""A study's table of verdicts as LaTeX."""

import math
from collections.abc import Mapping

from stabexp.analysis.results import Study
from stabexp.report import verdict_tables, words
from stabexp.report.digest import NumberStyle
from stabexp.report.text_table import Cell

FILE_NAME = "verdicts.tex"


def verdict_table(study: Study) -> str:
    """A `tabular` that needs no package. It is empty if no bound or claim applies."""
    table = verdict_tables.summary(study, NumberStyle(_number, words.plain_slope, _ratio))
    if not table.rows:
        return ""
    lines = [
        rf"\begin{{tabular}}{{{'l' * (len(table.columns) - 1)}r}}",
        r"\hline",
        " & ".join(map(_escaped, table.columns)) + r" \\",
        r"\hline",
    ]
    for *cells, ratio in table.rows:
        formula = "--" if ratio == words.DASH else str(ratio)
        lines.append(" & ".join([*map(_cell, cells), formula]) + r" \\")
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def _cell(cell: Cell) -> str:
    if isinstance(cell, Mapping):
        counts = [f"{count:,} {verdict}" for verdict, count in cell.items()]
        return ", ".join(rf"\textbf{{{text}}}" if "violated" in text else text for text in counts)
    return _escaped(cell)


def _escaped(text: str) -> str:
    # Only a study with verdicts pays for this import.
    from pylatexenc.latexencode import unicode_to_latex

    escaped = str(unicode_to_latex(words.printable(text), unknown_char_warning=False))
    return escaped.replace("|", r"{\textbar}")  # LaTeX's default font has a dash in its place


def _number(value: float, digits: int = 3) -> str:
    if math.isinf(value):
        return r"$\infty$"
    mantissa, _, exponent = f"{value:.{digits}g}".partition("e")
    return rf"${mantissa} \times 10^{{{int(exponent)}}}$" if exponent else f"${mantissa}$"


def _ratio(value: float) -> str:
    return _number(value, words.ratio_digits(value))

"""A result as text for a terminal, or as HTML for a notebook.

Printing a result comes here; see `_report` in `analysis/results.py`. So this module must import
neither Matplotlib nor the page.
"""

import html
import re
import sys
from typing import TypeAlias

import pandas as pd

from stabexp.analysis.results import Distances, Flip, Result, Witness
from stabexp.report.terminal_blocks import summary_of
from stabexp.report.words import printable

AnyResult: TypeAlias = Result | Distances | Flip | Witness

_ASCII_SPELLINGS = str.maketrans(
    {"α": "alpha", "β": "beta", "δ": "delta", "ε": "epsilon", "λ": "lambda", "ℓ": "l"}
    | {"‖": "||", "−": "-", "≤": "<=", "≥": ">=", "→": "->", "×": "x"}
    | dict(zip("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789", strict=True))
)


def as_text(result: AnyResult) -> str:
    """The cautions come last, which in a terminal is where the eye lands."""
    headline, blocks = summary_of(result)
    paragraphs = ["\n".join(map(printable, headline))]
    for title, table in blocks:
        lines = [printable(title)]
        if table is not None:
            lines += _aligned_lines(table)
        paragraphs.append("\n".join(lines))
    paragraphs += [f"Caution: {printable(caution)}" for caution in result.cautions]
    return encodable("\n\n".join(filter(None, paragraphs)))


def as_html(result: AnyResult) -> str:
    headline, blocks = summary_of(result)
    elements = [f"<p>{html.escape(line)}</p>" for line in headline]
    elements += [f"<p><b>Caution:</b> {html.escape(caution)}</p>" for caution in result.cautions]
    for title, table in blocks:
        if table is None:
            elements.append(f"<p>{html.escape(title)}</p>")
        else:
            elements.append(f"<p><b>{html.escape(title)}</b></p>")
            elements.append(table.to_html(index=False, border=0))
    # The classes keep MathJax from reading a user's dollar signs as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(elements)}</div>'


def encodable(text: str) -> str:
    """The text as standard output can print it. On Windows that may have no Greek letters."""
    encoding = getattr(sys.stdout, "encoding", None)
    if not encoding:
        encoding = "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        spelled_out = re.sub("(?<=10)(?=[⁻⁰¹²³⁴-⁹])", "^", text).translate(_ASCII_SPELLINGS)
        return spelled_out.encode(encoding, "backslashreplace").decode(encoding)
    return text


def _aligned_lines(table: pd.DataFrame) -> list[str]:
    rows = [list(map(printable, row)) for row in [table.columns, *table.to_numpy()]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

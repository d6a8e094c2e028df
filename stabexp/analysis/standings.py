"""How each statement of the paper has fared over several studies."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd

from stabexp.analysis import digest
from stabexp.analysis.results import Study

_OF_THE_PAPER = ("prop3", "prop4", "lemma1", "thm1", "cor1", "thm2", "thm3", "thm4")


class Standing(NamedTuple):
    statement: str
    printed: Any  # the checks that apply
    corrected: Any
    closest: Any  # the line with the largest ratio to a corrected bound that is not vacuous


def standings(studies: Mapping[str, Study]) -> Iterator[Standing]:
    """Each check gains the column `result`, with the name of its study."""
    each = [digest.with_leading_ratio(s).assign(result=name) for name, s in studies.items()]
    if not (each := [checks for checks in each if len(checks)]):
        return
    checks = pd.concat(each, ignore_index=True).query("verdict != 'not_applicable'")
    for name in _OF_THE_PAPER:
        own = checks[checks["statement"] == name]
        printed, corrected = (own[own["version"] == v] for v in ("printed", "corrected"))
        telling = corrected[(corrected["verdict"] != "vacuous") & (corrected["bound"] > 0)]
        if len(printed) or len(corrected):
            yield Standing(
                name, printed, corrected, next(telling.nlargest(1, "leading").itertuples(), None)
            )

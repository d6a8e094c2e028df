"""How each statement of the paper has fared over several studies."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pandas as pd

from stabexp.analysis import digest
from stabexp.analysis.digest import TableRow
from stabexp.analysis.results import Study

_PAPER_STATEMENTS = ("prop3", "prop4", "lemma1", "thm1", "cor1", "thm2", "thm3", "thm4")


class Standing(NamedTuple):
    """The applicable checks of one statement. The column `result` names each check's study."""

    statement: str
    printed: pd.DataFrame
    corrected: pd.DataFrame
    closest: TableRow | None  # has the largest ratio to a corrected bound that is not vacuous


def standings(studies: Mapping[str, Study]) -> Iterator[Standing]:
    """One standing for each statement of the paper that applies in some study."""
    checks_by_study = [
        digest.with_leading_ratio(study).assign(result=name)
        for name, study in studies.items()
        if len(study.checks)
    ]
    if not checks_by_study:
        return
    applicable = pd.concat(checks_by_study, ignore_index=True).query("verdict != 'not_applicable'")
    for statement in _PAPER_STATEMENTS:
        checks = applicable[applicable["statement"] == statement]
        printed = checks[checks["version"] == "printed"]
        corrected = checks[checks["version"] == "corrected"]
        if len(printed) or len(corrected):
            informative = corrected[(corrected["verdict"] != "vacuous") & (corrected["bound"] > 0)]
            closest = next(informative.nlargest(1, "leading").itertuples(), None)
            yield Standing(statement, printed, corrected, closest)

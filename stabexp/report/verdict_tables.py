"""The page's tables of a study's checks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stabexp.analysis.digest import TableRow, applicable_checks, is_claim, verdict_counts
from stabexp.analysis.quantities import measured_quantities
from stabexp.analysis.results import Study
from stabexp.report import digest, words
from stabexp.report.digest import TYPESET, NumberStyle
from stabexp.report.text_table import MOST_ROWS, Cell, TextTable
from stabexp.report.words import number
from stabexp.theory.claims import KINDS
from stabexp.theory.statements import STATEMENTS
from stabexp.theory.versions import VERSIONS


@dataclass(frozen=True)
class StatementChecks:
    """The checks of one statement, which bounds `subject`."""

    title: str
    subject: str
    overview: TextTable  # a line for each version and kind of claim
    details: TextTable  # a line for each check


def summary(study: Study, style: NumberStyle = TYPESET, only_claims: bool = False) -> TextTable:
    """A line for each claim of the user's that applies, and then for each statement."""
    bounds = applicable_checks(study).query("version != 'plug_in'")
    if only_claims:
        bounds = bounds[is_claim(bounds)]
    versions = [version for version in VERSIONS if (bounds["version"] == version).any()]
    rows = []
    for name, checks in _by_statement(bounds).items():
        row: list[Cell] = [words.statement(name)]
        for version in versions:
            counts = verdict_counts(checks[checks["version"] == version])
            row.append(counts if counts else words.DASH)
        row.append(digest.largest_ratio(checks[checks["version"] != "printed"], style))
        rows.append(row)
    columns = ["statement", *(VERSIONS[version] for version in versions), digest.RATIO_HEADING]
    return TextTable(columns, rows, numeric=[digest.RATIO_HEADING])


def in_detail(study: Study) -> list[StatementChecks]:
    return [
        StatementChecks(
            title=words.statement(name),
            subject=_subject(study, name, checks),
            overview=_by_claim(checks),
            details=_each_check(checks),
        )
        for name, checks in _by_statement(applicable_checks(study)).items()
    ]


def _by_statement(checks: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The user's claims come first, and then the theory's statements in their usual order."""
    groups = dict(list(checks.groupby("statement", sort=False)))
    claims = [name for name in groups if name not in STATEMENTS]
    return {name: groups[name] for name in [*claims, *STATEMENTS] if name in groups}


def _subject(study: Study, statement: str, checks: pd.DataFrame) -> str:
    if statement in STATEMENTS:
        return STATEMENTS[statement].subject.format(change=digest.change_in(study.info))
    quantities = measured_quantities(study.info)
    return words.listing(f"the {quantities[name].label}" for name in checks["quantity"].unique())


def _claim_name(version: str, kind: str) -> str:
    return f"{VERSIONS[version]}, {KINDS[kind]}"


def _by_claim(statement_checks: pd.DataFrame) -> TextTable:
    rows: list[list[Cell]] = []
    for (version, kind), checks in statement_checks.groupby(["version", "kind"], sort=False):
        ratio = digest.largest_ratio(checks, TYPESET)
        rows.append([_claim_name(version, kind), verdict_counts(checks), ratio])
    return TextTable(["claim", "verdicts", "largest ratio"], rows, numeric=["largest ratio"])


def _each_check(checks: pd.DataFrame) -> TextTable:
    """The violated checks come first and the inconclusive ones next, since the table may be cut."""
    priority = np.select([checks["verdict"] == "violated", checks["inconclusive"]], [0, 1], 2)
    shown = checks.iloc[np.argsort(priority, kind="stable")].head(MOST_ROWS)
    return TextTable(
        columns=["learner", "n", "claim", "verdict", "measured", "bound", "adjusted p", "reason"],
        rows=[_cells_of_check(check) for check in shown.itertuples()],
        numeric=["n", "measured", "bound", "adjusted p"],
        total_rows=len(checks),
        source="checks.csv",
        is_cut=len(checks) > len(shown),
    )


def _cells_of_check(check: TableRow) -> list[Cell]:
    badges = {check.verdict: 0}
    if check.inconclusive:
        badges["inconclusive"] = 0
    return [
        check.learner,
        f"{check.n:,}",
        _claim_name(check.version, check.kind),
        badges,
        number(check.measured),
        number(check.bound),
        number(check.p_adjusted),
        check.reason,
    ]

"""The page's tables of a study's checks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stabexp.analysis.digest import TableRow, split_by_applicability, verdict_counts
from stabexp.analysis.quantities import measured_quantities
from stabexp.analysis.results import Study
from stabexp.report import digest, words
from stabexp.report.digest import TYPESET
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


def summary(study: Study) -> tuple[TextTable, str | None]:
    """A line for each statement that applies, and one sentence on the others, if there are any."""
    listed, left_out = split_by_applicability(study)
    bounds = listed[listed["version"] != "plug_in"]
    versions = [version for version in VERSIONS if (bounds["version"] == version).any()]
    rows = []
    for name, checks in _by_statement(bounds).items():
        row: list[Cell] = [words.statement(name)]
        for version in versions:
            counts = verdict_counts(checks[checks["version"] == version])
            row.append(counts if counts else words.DASH)
        row.append(digest.largest_ratio(checks[checks["version"] != "printed"], TYPESET))
        rows.append(row)
    columns = ["statement", *(VERSIONS[version] for version in versions), digest.RATIO_HEADING]
    table = TextTable(columns, rows, numeric=[digest.RATIO_HEADING])
    return table, digest.not_applicable(listed, left_out)


def in_detail(study: Study) -> list[StatementChecks]:
    listed, _ = split_by_applicability(study)
    return [
        StatementChecks(
            title=words.statement(name),
            subject=_subject(study, name, checks),
            overview=_by_claim(checks),
            details=_each_check(checks),
        )
        for name, checks in _by_statement(listed).items()
    ]


def _by_statement(checks: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The theory's statements come first, in their usual order, and then the user's claims."""
    groups = dict(list(checks.groupby("statement", sort=False)))
    return {name: groups[name] for name in [*STATEMENTS, *groups] if name in groups}


def _subject(study: Study, statement: str, checks: pd.DataFrame) -> str:
    if statement in STATEMENTS:
        return STATEMENTS[statement].subject.format(change=digest.change_in(study.info))
    quantities = measured_quantities(study.info)
    return words.listing(f"the {quantities[name].label}" for name in checks["quantity"].unique())


def _claim_name(version: str, kind: str) -> str:
    return f"{VERSIONS[version]}, {KINDS[kind]}"


def _by_claim(statement_checks: pd.DataFrame) -> TextTable:
    rows: list[list[Cell]] = []
    reasons = []
    for (version, kind), checks in statement_checks.groupby(["version", "kind"], sort=False):
        ratio = digest.largest_ratio(checks, TYPESET)
        rows.append([_claim_name(version, kind), verdict_counts(checks), ratio])
        unmet_assumptions = checks.loc[checks["verdict"] == "not_applicable", "reason"].unique()
        reasons.append(words.listing(unmet_assumptions, most=3))
    columns = ["claim", "verdicts", "largest ratio"]
    if any(reasons):
        columns.append("why not applicable")
        for row, reason in zip(rows, reasons, strict=True):
            row.append(reason)
    return TextTable(columns, rows, numeric=["largest ratio"])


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

"""The few short tables that stand for a result in a terminal or a notebook."""

import math
import sys
from typing import TYPE_CHECKING, Any

import pandas as pd

from stabexp.analysis import digest
from stabexp.analysis.quantities import of_result
from stabexp.analysis.verdicts import VERDICTS, doubt, is_above
from stabexp.data.perturbations import as_perturbation

if TYPE_CHECKING:
    from stabexp.analysis.results import Study


_SPELT = str.maketrans(
    {"α": "alpha", "β": "beta", "δ": "delta", "ε": "epsilon", "λ": "lambda", "ℓ": "l"}
    | {"‖": "||", "−": "-", "≤": "<=", "≥": ">="}
)


def printable(text: Any) -> str:
    """A user's text with control characters shown as escapes, so a terminal does not obey them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def as_text(table: Any) -> str:
    lines = [[printable(cell) for cell in line] for line in [table.columns, *table.to_numpy()]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def encodable(text: str) -> str:
    """As standard output can print it: on Windows that may have no Greek letters."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        return text.translate(_SPELT).encode(encoding, "backslashreplace").decode(encoding)
    return text


def of_study(study: "Study") -> list[tuple[str, Any]]:
    summary, checks = study.summary, study.checks
    slopes = study.rates.set_index(["learner", "quantity"])
    lines = []
    main = summary[
        summary["quantity"].isin(["distance", "deviation", *study.info.get("quantities", ())])
    ]
    for key, rows in main.groupby(["learner", "quantity"], sort=False):
        last = rows.loc[rows["n"].idxmax()]
        slope, low, high = slopes.loc[key, ["slope", "slope_low", "slope_high"]]
        rate = "" if math.isnan(slope) else f"{slope:.2f} [{low:.2f}, {high:.2f}]"
        lines.append(
            [*key, last["norm"], last["n"], f"{last['mean']:.3g}", f"{last['max']:.3g}", rate]
        )
    columns = ["learner", "quantity", "norm", "n", "mean", "max", "slope in n"]
    change = digest.change_in(study.info)
    blocks = [(f"Measured at the largest n ({change})", pd.DataFrame(lines, columns=columns))]
    if any(about.get("on_table") for about in study.info["learners"].values()):
        risks = [
            [r.learner, r.loss, r.n, *(f"{v:.3g}" for v in (r.held_out.value, r.risk, r.empirical))]
            for r in digest.risks(study)
        ]
        columns = ["learner", "loss", "n", "held-out risk", "on all rows", "on drawn rows"]
        table, title = pd.DataFrame(risks, columns=columns), "Risk (compare learners by the first)"
        if study.samples["held_out_risk"].isna().all():
            table = table.drop(columns="held-out risk")
            title = "Risk (it counts drawn rows, so it flatters a learner that memorises)"
        blocks.append((title, table))
    if len(checks):
        blocks.append(("Verdicts (how many checks, over learners and sizes)", _verdicts(study)))
    if checks["inconclusive"].any():
        blocks.append(("Inconclusive: neither refuted nor supported", _inconclusive(study)))
    return blocks


def _verdicts(study: "Study") -> Any:
    lines, checks = [], digest.with_leading_ratio(study)
    for statement, of_statement in checks.groupby("statement", sort=False):
        for (kind, version), rows in of_statement.groupby(["kind", "version"], sort=False):
            counts = rows["verdict"].value_counts()
            verdicts = ", ".join(f"{v} ({counts[v]})" for v in VERDICTS if v in counts)
            if unsure := rows["inconclusive"].sum():
                verdicts += f"; inconclusive ({unsure})"
            ratio = digest.largest_ratio(rows, "{:.3g}".format)
            lines.append([statement, version, kind, ratio, verdicts])
    return pd.DataFrame(
        lines, columns=["statement", "version", "kind", "measured/bound", "verdict"]
    )


def _inconclusive(study: "Study") -> Any:
    unsure, measured = study.checks[study.checks["inconclusive"]], of_result(study.info)
    groups = unsure.groupby(["statement", "version", "kind", "quantity"], sort=False)
    lines = [
        [
            statement,
            version,
            len(rows),
            doubt(kind, measured[quantity].remedy, is_above(rows).any()),
        ]
        for (statement, version, kind, quantity), rows in groups
    ]
    return pd.DataFrame(lines, columns=["statement", "version", "checks", "the measurement is"])


def of_influence(rows: Any, perturbation: str) -> list[tuple[str, Any]]:
    top = rows.dropna(subset="distance").sort_values("rank").head(10)
    table = pd.DataFrame(
        {
            "rank": top["rank"].astype(int),
            "row": top["row"].astype(str),
            "distance": top["distance"].map("{:.4g}".format),
        }
    )
    if (rows["replacement_error"] > 0).any():
        table["standard error"] = top["replacement_error"].map("{:.2g}".format)
    if rows["within_noise"].any():
        table["within noise"] = top["within_noise"].map({True: "yes", False: "no"})
    verb = as_perturbation(perturbation)._done
    title = f"Rows that move the model most when {verb} (norm: {rows['norm'].iloc[0]})"
    return [(title, table)]

"""The few short tables that stand for a result in a terminal or a notebook."""

import math
from typing import Any

import pandas as pd

from stabexp.analysis.verdicts import VERDICTS
from stabexp.data.perturbations import as_perturbation


def printable(text: Any) -> str:
    """A user's text with control characters shown as escapes, so a terminal does not obey them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def as_text(table: Any) -> str:
    lines = [[printable(cell) for cell in line] for line in [table.columns, *table.to_numpy()]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def of_study(summary: Any, rates: Any, checks: Any) -> list[tuple[str, Any]]:
    slopes = rates.set_index(["learner", "quantity"])
    lines = []
    main = summary[summary["quantity"].isin(["distance", "deviation"])]
    for key, rows in main.groupby(["learner", "quantity"], sort=False):
        last = rows.loc[rows["n"].idxmax()]
        slope, low, high = slopes.loc[key, ["slope", "slope_low", "slope_high"]]
        rate = "" if math.isnan(slope) else f"{slope:.2f} [{low:.2f}, {high:.2f}]"
        lines.append(
            [*key, last["norm"], last["n"], f"{last['mean']:.3g}", f"{last['max']:.3g}", rate]
        )
    columns = ["learner", "quantity", "norm", "n", "mean", "max", "slope in n"]
    blocks = [("Measured at the largest n", pd.DataFrame(lines, columns=columns))]
    if len(checks):
        blocks.append(("Verdicts (how many checks, over learners and sizes)", _verdicts(checks)))
    return blocks


def _verdicts(checks: Any) -> Any:
    lines = []
    for statement, of_statement in checks.groupby("statement", sort=False):
        for (kind, version), rows in of_statement.groupby(["kind", "version"], sort=False):
            counts = rows["verdict"].value_counts()
            verdicts = ", ".join(f"{v} ({counts[v]})" for v in VERDICTS if v in counts)
            worst = rows["ratio"].max()
            lines.append(
                [statement, version, kind, "" if math.isnan(worst) else f"{worst:.3g}", verdicts]
            )
    return pd.DataFrame(
        lines, columns=["statement", "version", "kind", "measured/bound", "verdict"]
    )


def of_influence(rows: Any, perturbation: str) -> list[tuple[str, Any]]:
    top = rows.dropna(subset="distance").sort_values("rank").head(10)
    table = pd.DataFrame(
        {
            "rank": top["rank"].astype(int),
            "row": top["row"].astype(str),
            "distance": top["distance"].map("{:.4g}".format),
        }
    )
    if rows["within_noise"].any():
        table["within noise"] = top["within_noise"].map({True: "yes", False: "no"})
    verb = as_perturbation(perturbation)._done
    title = f"Rows that move the model most when {verb} (norm: {rows['norm'].iloc[0]})"
    return [(title, table)]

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
    from stabexp.analysis.results import Influence, Study


_MOST_TERMS = 15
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
    if digest.leads_with_predictions(study):
        blocks.insert(
            0, ("From one training to the next, on rows that neither saw", _compared(study))
        )
    about = study.info["learners"].values()
    if any(each.get("on_table") and not each.get("held_out_rows") for each in about):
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
    applied, others = digest.inapplicable(digest.with_leading_ratio(study))
    if len(applied):
        blocks.append(("Verdicts (how many checks, over learners and sizes)", _verdicts(applied)))
    if others:
        blocks.append((others, None))
    if checks["inconclusive"].any():
        blocks.append(("Inconclusive: neither refuted nor supported", _inconclusive(study)))
    return blocks


def _compared(study: "Study") -> Any:
    rows = digest.compared(study)
    table = {
        "learner": rows["learner"],
        "n": rows["n"],
        "held-out risk": rows["held_out_risk"].map("{:.3g}".format),
        "95% interval": map(
            "{:.3g} to {:.3g}".format, rows["held_out_risk_low"], rows["held_out_risk_high"]
        ),
        "loss": rows["loss"],
        "a prediction moves by": map(digest.in_units, rows["instability"], rows["outputs"]),
    }
    if rows["label_change"].count():
        table["labels that change"] = rows["label_change"].map(digest.share)
    return pd.DataFrame({name: list(cells) for name, cells in table.items()})


def _verdicts(checks: Any) -> Any:
    lines = []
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


def of_influence(result: "Influence") -> list[tuple[str, Any]]:
    blocks = [_ranking(result)] if len(result.rows) else []
    if len(terms := result.terms.head(_MOST_TERMS)):
        shown = terms[["output", "term"][terms["output"].nunique() == 1 :]].copy()
        for name in (name for name in ("estimate", "std_error") if terms[name].count()):
            shown[name.replace("std_", "standard ")] = terms[name].map("{:.4g}".format)
        some = f" (the first {len(terms)})" if len(result.terms) > len(terms) else ""
        label = next(iter(result.info["learners"].values())).get("positive_class")
        blocks.append((f"Terms{some}{'' if label is None else f', towards “{label}”'}", shown))
    if len(flips := result.flips.drop_duplicates("term")):
        lines = [
            [
                f.term,
                "none found" if math.isnan(f.count) else f"at most {f.count:,.0f}",
                f"{f.before:.4g}",
                f"{f.after:.4g}",
            ]
            for f in flips.itertuples()
        ]
        title = f"The fewest {digest.unit_of(result)}s whose removal flips a sign"
        blocks.append((title, pd.DataFrame(lines, columns=["term", "count", "from", "to"])))
    if len(table := result.predictions.dropna(subset="mape")):
        outputs = next(iter(result.info["learners"].values()))["outputs"]
        spread = {"": ["on average", "at most"]}
        spread[f"{digest.prediction_in(result)} moves by"] = [
            digest.in_units(v, outputs) for v in table["mape"].agg(["mean", "max"])
        ]
        if table["flip_rate"].count():
            spread["its label flips in"] = [
                *map(digest.share, table["flip_rate"].agg(["mean", "max"]))
            ]
        blocks.append(("Under resampling", pd.DataFrame(spread)))
    return blocks


def _ranking(result: "Influence") -> tuple[str, Any]:
    rows, unit = result.rows, digest.unit_of(result)
    top = rows.dropna(subset="distance").sort_values("rank").head(10)
    table = pd.DataFrame(
        {
            "rank": top["rank"].astype(int),
            unit: top["row"].astype(str),
            "distance": top["distance"].map("{:.4g}".format),
        }
    )
    if (rows["replacement_error"] > 0).any():
        table["standard error"] = top["replacement_error"].map("{:.2g}".format)
    if rows["within_noise"].any():
        table["within noise"] = top["within_noise"].map({True: "yes", False: "no"})
    if top["held_out_loss"].count():
        table["held-out loss"] = top["held_out_loss"].map("{:.3g}".format)
    verb = as_perturbation(result.info["settings"]["perturbation"])._done
    return f"{unit.capitalize()}s that move the model most when {verb} (norm: {result.norm})", table

"""The tables of a page, as text."""

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from stabexp.analysis import digest, estimates, intervals
from stabexp.analysis.quantities import of_result
from stabexp.analysis.results import Result, Study
from stabexp.analysis.slack import STEPS
from stabexp.report import findings, words
from stabexp.report.words import number
from stabexp.theory.claims import KINDS
from stabexp.theory.statements import STATEMENTS
from stabexp.theory.versions import VERSIONS

_MOST_ROWS, _MOST_COLUMNS = 100, 30
SOURCES = {
    "B": "bounds ‖x‖. The data declares it, for the distribution and not the drawn sample; a "
    "kernel or an intercept changes it.",
    "Y": "bounds |y|. The data declares it; it is 1 for classes.",
    "R": "bounds ‖h‖. It follows from the learner’s settings, B and Y, or the learner states it.",
    "L": "is the Lipschitz constant of the loss on the ball of radius R.",
    "M": "is the largest loss on that ball.",
    "alpha": "is the corrected or stated bound on the distance, where one number holds for all "
    "positions.",
    "delta": "is the chosen failure probability. Corollary 1 and Theorems 2 to 4 fail with 2δ.",
    "a": "is the chosen constant of the deformed gap.",
}


@dataclass(frozen=True)
class TextTable:
    """A cell is text, or a dict from verdicts to counts. `source` holds all `total` rows."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    numeric: Sequence[str] = ()
    total: int = 0
    source: str = ""
    cut: bool = False


@dataclass(frozen=True)
class Verdicts:
    title: str
    subject: str
    overview: TextTable
    details: TextTable


def _cell(value: Any) -> str:
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if isinstance(value, numbers.Integral):
        return str(value)
    if isinstance(value, numbers.Real):
        return number(value, 4)
    return "–" if value is None or value is pd.NA else str(value)


def of_frame(frame: Any, name: str, most: int = _MOST_ROWS) -> TextTable:
    shown = frame.iloc[:most, :_MOST_COLUMNS]
    rows = [[_cell(value) for value in row] for row in shown.itertuples(index=False, name=None)]
    numeric = [str(column) for column, kind in shown.dtypes.items() if kind.kind in "iuf"]
    columns, cut = [str(column) for column in shown.columns], shown.shape != frame.shape
    return TextTable(columns, rows, numeric, len(frame), f"{name}.csv", cut)


def measurements(study: Study, quantity: str) -> TextTable:
    columns = ["learner", "norm", "n", "mean", "95% interval", "largest", "slope in n"]
    rows = []
    for r in findings.at_largest_n(study, quantity).itertuples():
        slopes = findings.interval(r.slope_low, r.slope_high, words.slope)
        rate = f"{words.slope(r.slope)} ({slopes})" if slopes else "–"
        span = findings.interval(r.mean_low, r.mean_high) or "–"
        norm = words.norm(r.norm).removesuffix(" norm")
        rows.append([r.learner, norm, f"{r.n:,}", number(r.mean), span, number(r.max), rate])
    return TextTable(columns, rows, columns[2:])


def comparison(study: Study) -> TextTable:
    rows = digest.compared(study)
    columns = [
        "learner",
        "n",
        "held-out risk",
        "loss",
        "a prediction moves by",
        "labels that change",
    ]

    def spanned(row: Any, name: str, show: Any, ends: Any = number) -> str:
        span = findings.interval(row[f"{name}_low"], row[f"{name}_high"], ends)
        return f"{show(row[name])} ({span})" if span else str(show(row[name]))

    lines = []
    for _, row in rows.iterrows():
        factor = 100 if row["outputs"] == "probabilities" else 1
        moved = partial(digest.in_units, outputs=row["outputs"], show=number)
        lines.append(
            [
                row["learner"],
                f"{row['n']:,}",
                spanned(row, "held_out_risk", number),
                row["loss"],
                spanned(row, "instability", moved, lambda v, f=factor: number(f * v, 2)),
                spanned(row, "label_change", digest.share, digest.share),
            ]
        )
    width = 6 if rows["label_change"].count() else 5
    return TextTable(
        columns[:width], [line[:width] for line in lines], [columns[1], columns[2], *columns[4:]]
    )


def statements(study: Study) -> tuple[TextTable, str]:
    """A line for each statement that applies, and one sentence on the others."""
    checks, others = digest.inapplicable(digest.with_leading_ratio(study))
    checks = checks[checks["version"] != "plug_in"]
    versions = [version for version in VERSIONS if (checks["version"] == version).any()]
    groups, rows = dict(list(checks.groupby("statement", sort=False))), []
    for name in (name for name in dict.fromkeys([*STATEMENTS, *groups]) if name in groups):
        own = groups[name]
        counts = (
            findings.verdict_counts(own[own["version"] == version]) or "–" for version in versions
        )
        valid = own[own["version"] != "printed"]
        rows.append(
            [words.statement(name), *counts, digest.largest_ratio(valid, words.ratio) or "–"]
        )
    columns = ["statement", *(VERSIONS[version] for version in versions), "measured / bound"]
    return TextTable(columns, rows, columns[-1:]), others


def risks(study: Study) -> TextTable:
    on_table = any(about.get("on_table") for about in study.info["learners"].values())
    columns = ["learner", "loss", "n", "held-out risk", "95% interval", "empirical risk"]
    rows = []
    for r in digest.risks(study):
        span = findings.interval(r.held_out.low, r.held_out.high) or "–"
        rows.append(
            [r.learner, r.loss, f"{r.n:,}", number(r.held_out.value), span, number(r.empirical)]
        )
        if on_table:
            rows[-1].insert(5, number(r.risk))
    if on_table:
        columns.insert(5, "risk on all rows")
    return TextTable(columns, rows, columns[2:])


def forecasts(study: Study) -> TextTable:
    table, measured = estimates.forecast_misses(study), of_result(study.info)
    columns = ["learner", "quantity", "n", "forecast", "measured", "95% interval", "off by"]
    rows = [
        [
            r.learner,
            f"{r.statistic} {measured[r.quantity].label}",
            f"{r.n:,}",
            number(r.forecast),
            number(r.measured),
            findings.interval(r.low, r.high) or "–",
            words.signed_percent(r.miss),
        ]
        for r in table.head(_MOST_ROWS).itertuples()
    ]
    return TextTable(columns, rows, columns[2:], len(table), "forecast.csv", len(table) > len(rows))


def no_forecast(study: Study) -> list[str]:
    missing = study.forecast[study.forecast[["mean", "rms"]].isna().all(axis=1)]
    measured = of_result(study.info)
    return [
        f"None for the {words.listing((measured[q].label for q in own['quantity'].unique()), 5)} "
        f"of {words.listing(own['learner'].unique())}: {reason}."
        for reason, own in missing.groupby("reason", sort=False)
    ]


def slack(study: Study) -> TextTable:
    """At each learner's largest size."""
    table = study.slack[study.slack["n"] == study.slack.groupby("learner")["n"].transform("max")]
    rows = [
        [learner, f"{n:,}", *map(number, [*own["factor"], own["factor"].prod()])]
        for (learner, n), own in table.groupby(["learner", "n"], sort=False)
    ]
    columns = ["learner", "n", *STEPS, "product"]
    return TextTable(columns, rows, columns[1:])


def parts(study: Study) -> TextTable:
    """The mean distance within each part of the norm, at each learner's largest size."""
    table, rows = study.parts, []
    last = table[table["n"] == table.groupby("learner")["n"].transform("max")]
    for (learner, n, part), own in last.groupby(["learner", "n", "part"], sort=False):
        mean = intervals.mean_interval(own.groupby("trial")["distance"].mean().to_numpy())
        span = findings.interval(*mean.at_least(0)[1:]) or "–"
        rows.append([learner, part, f"{n:,}", number(mean.value), span])
    columns = ["learner", "part", "n", "mean", "95% interval"]
    return TextTable(columns, rows, columns[2:], len(table), "parts.csv")


def verdicts(study: Study) -> list[Verdicts]:
    applied = digest.inapplicable(digest.with_leading_ratio(study))[0]
    groups = dict(list(applied.groupby("statement", sort=False)))
    measured, change = of_result(study.info), digest.change_in(study.info)
    found = []
    for name in [n for n in dict.fromkeys([*STATEMENTS, *groups]) if n in groups]:
        checks, lines = groups[name], []
        for (version, kind), own in checks.groupby(["version", "kind"], sort=False):
            unmet = own.loc[own["verdict"] == "not_applicable", "reason"].unique()
            lines.append(
                [
                    f"{VERSIONS[version]}, {KINDS[kind]}",
                    findings.verdict_counts(own),
                    digest.largest_ratio(own, words.ratio) or "–",
                    words.listing(unmet, 3),
                ]
            )
        columns = ["claim", "verdicts", "largest ratio", "why not applicable"]
        width = 4 if any(line[3] for line in lines) else 3
        overview = TextTable(columns[:width], [line[:width] for line in lines], columns[2:3])
        bounded = words.listing(f"the {measured[q].label}" for q in checks["quantity"].unique())
        subject = STATEMENTS[name].subject.format(change=change) if name in STATEMENTS else bounded
        found.append(Verdicts(words.statement(name), subject, overview, _checks(checks)))
    return found


def _checks(checks: Any) -> TextTable:
    urgency = 2 * (checks["verdict"] == "violated") + checks["inconclusive"]
    first = checks.iloc[(-urgency).argsort(kind="stable")]
    columns = ["learner", "n", "claim", "verdict", "measured", "bound", "adjusted p", "reason"]
    rows = [
        [
            r.learner,
            f"{r.n:,}",
            f"{VERSIONS[r.version]}, {KINDS[r.kind]}",
            {r.verdict: 0} | ({"inconclusive": 0} if r.inconclusive else {}),
            *(number(value) for value in (r.measured, r.bound, r.p_adjusted)),
            r.reason,
        ]
        for r in first.head(_MOST_ROWS).itertuples()
    ]
    numeric = ["n", "measured", "bound", "adjusted p"]
    return TextTable(columns, rows, numeric, len(checks), "checks.csv", len(checks) > len(rows))


def constants(study: Study) -> tuple[TextTable, dict[str, str]]:
    """The constants of each learner, and where those shown come from."""
    table = study.parameters.dropna(subset="value")
    names = [name for name in SOURCES if (table["name"] == name).any()]
    spans = table.groupby(["learner", "name"])["value"].agg(["first", "last"]).to_dict("index")
    rows = []
    for learner in study.info["learners"]:
        ends = (spans.get((learner, name), {}).values() for name in names)
        rows.append([learner, *(" to ".join(dict.fromkeys(map(number, e))) or "–" for e in ends)])
    symbols = [words.symbol(name) for name in names]
    sources = {words.symbol(name): SOURCES[name] for name in names}
    return TextTable(["learner", *symbols], rows, symbols), sources


def learners(result: Result) -> TextTable:
    entries = result.info["learners"]
    columns = {"estimator": "estimator", "data": "data", "loss": "loss", "norm_description": "norm"}
    keys = [key for key in columns if all(key in entry for entry in entries.values())]
    rows = [[name, *(entry[key] for key in keys)] for name, entry in entries.items()]
    return TextTable(["learner", *(columns[key] for key in keys)], rows)


def settings(result: Result) -> TextTable:
    """One line for each run that went into the result."""

    def spelled(pairs: Iterable[tuple[str, Any]]) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in pairs if value is not None)

    parts = result.info.get("parts") or {"": result.info}
    rows = []
    for label, part in parts.items():
        data = part["data"] or {"name": "–", "fingerprint": "–"}
        chosen = spelled([*part["settings"].items(), ("rng", part["seed"])])
        rows.append([label, chosen, data["name"], data["fingerprint"]])
    start = 0 if result.info.get("parts") else 1
    columns = ["part", "settings", "data", "data fingerprint"]
    return TextTable(columns[start:], [row[start:] for row in rows])

"""The tables that both the terminal and the page show.

Each is a DataFrame under the reader's headings. A medium may leave out columns or add its own.
"""

import math
from collections.abc import Callable
from functools import partial

import pandas as pd

from stabexp.analysis import failures
from stabexp.analysis.digest import at_largest_n, comparison_at_largest_n
from stabexp.analysis.digest import risks as mean_risks
from stabexp.analysis.results import Influence, Study
from stabexp.report import digest, words
from stabexp.report.digest import NumberStyle
from stabexp.report.flip_text import FlipStory
from stabexp.report.words import DASH

INTERVAL = "95% interval"


def measurements(study: Study, quantities: list[str], style: NumberStyle) -> pd.DataFrame:
    """Each learner's mean, maximum and slope of each quantity at its largest size, as text."""
    lines = []
    for row in at_largest_n(study, *quantities).itertuples():
        slope = DASH
        if not math.isnan(row.slope_low + row.slope_high):
            slope = _with_interval(
                style.slope(row.slope), row.slope_low, row.slope_high, style.slope
            )
        lines.append(
            [
                row.learner,
                row.quantity,
                row.norm,
                f"{row.n:,}",
                style.number(row.mean),
                words.interval(row.mean_low, row.mean_high, style.number, missing=DASH),
                style.number(row.max),
                slope,
            ]
        )
    columns = ["learner", "quantity", "norm", "n", "mean", INTERVAL, "largest", "slope in n"]
    return _with_failures(study, pd.DataFrame(lines, columns=columns))


def _with_failures(study: Study, table: pd.DataFrame) -> pd.DataFrame:
    """If any fit failed, add a column that says at which sizes each line's learner failed."""
    places: dict[str, list[str]] = {}
    for size in reversed(failures.by_size(study)):
        count = f"{size.failed_trials:,}/{size.trials:,}" if size.failed_trials else "pilot"
        places.setdefault(size.learner, []).append(f"{count} at n = {size.n:,}")
    if not places:
        return table
    cells = [
        words.listing(places[name], most=3) if name in places else "none"
        for name in table["learner"]
    ]
    return table.assign(**{"failed trials": cells})


def risks(study: Study, style: NumberStyle) -> pd.DataFrame:
    """Each learner's mean risks, as text."""
    lines = [
        [
            means.learner,
            means.loss,
            f"{means.n:,}",
            style.number(means.held_out.value),
            words.interval(means.held_out.low, means.held_out.high, style.number, missing=DASH),
            style.number(means.risk),
            style.number(means.empirical),
        ]
        for means in mean_risks(study)
    ]
    risk_columns = ["held-out risk", INTERVAL, "risk on all rows", "empirical risk"]
    table = pd.DataFrame(lines, columns=["learner", "loss", "n", *risk_columns])
    table = _with_failures(study, table)
    if any(entry.get("on_table") for entry in study.info["learners"].values()):
        return table
    return table.drop(columns="risk on all rows")


def comparison(study: Study, style: NumberStyle) -> pd.DataFrame:
    """Each learner's accuracy, and how much its predictions change on retraining, as text."""
    rows = comparison_at_largest_n(study)
    lines = []
    for row in rows.itertuples():
        risk = _with_interval(
            style.number(row.held_out_risk),
            row.held_out_risk_low,
            row.held_out_risk_high,
            style.number,
        )
        instability = _with_interval(
            digest.change_in_units(row.instability, row.outputs, style),
            row.instability_low,
            row.instability_high,
            partial(digest.change_size, outputs=row.outputs, style=style, digits=2),
        )
        label_change = _with_interval(
            digest.share(row.label_change),
            row.label_change_low,
            row.label_change_high,
            digest.share,
        )
        lines.append([row.learner, f"{row.n:,}", risk, row.loss, instability, label_change])
    change_columns = ["a prediction moves by", "labels that change"]
    table = pd.DataFrame(lines, columns=["learner", "n", "held-out risk", "loss", *change_columns])
    if digest.shows_brier(rows):
        scores = rows[["brier", "brier_low", "brier_high"]].to_numpy()
        cells = [
            _with_interval(style.number(score), low, high, style.number)
            for score, low, high in scores
        ]
        table.insert(4, "Brier score", cells)
    table = _with_failures(study, table)
    if rows["label_change"].count():
        return table
    return table.drop(columns="labels that change")


def _with_interval(estimate: str, low: float, high: float, show: Callable[[float], str]) -> str:
    interval = words.interval(low, high, show)
    return f"{estimate} ({interval})" if interval else estimate


def terms(result: Influence, style: NumberStyle, most: int | None = None) -> pd.DataFrame:
    """The first terms' estimates, and what is known of their uncertainty, as text."""
    terms = result.terms[:most]
    four_digits = partial(style.number, digits=4)
    columns = {
        "term": digest.term_names(result, terms),
        "estimate": terms["estimate"].map(four_digits),
    }
    if terms["std_error"].count():
        columns["standard error"] = terms["std_error"].map(four_digits)
    if terms["low"].count():
        limits = zip(terms["low"], terms["high"], strict=True)
        intervals = [words.interval(low, high, style.number, DASH) for low, high in limits]
        columns["95% bootstrap interval"] = intervals
        if len(result.selection):
            columns["selected in"] = terms["selected"].map(digest.share)
        columns["same sign in"] = terms["same_sign"].map(digest.share)
    return pd.DataFrame(columns)


def flip_path(story: FlipStory, style: NumberStyle) -> pd.DataFrame:
    """The coefficient on all rows and after each removal, as text."""
    if story.lines["step"].isna().all():  # release 1.1 stored only the names
        return pd.DataFrame(
            {"step": range(1, len(story.lines) + 1), "removing": story.lines["row"]}
        )
    path = story.path
    columns = {
        "step": path["step"].astype(int),
        "removing": path["row"].where(path["step"] > 0, "(nothing)"),
        "estimate": path["estimate"].map(partial(style.number, digits=4)),
    }
    if path["std_error"].count():
        columns["standard error"] = path["std_error"].map(partial(style.number, digits=4))
        t_values = path["estimate"] / path["std_error"]
        columns["t"] = [DASH if math.isnan(t) else style.slope(t) for t in t_values]
    return pd.DataFrame(columns)


def ranking_headings(result: Influence) -> dict[str, str]:
    """The reader's heading for each column of `rows` that has something to show."""
    headings = {"rank": "rank", "row": digest.unit_of(result)}
    if "size" in result.rows:
        headings["size"] = "rows"
    headings["distance"] = "distance"
    shown_if_used = {
        "replacement_error": "standard error",
        "monte_carlo_error": "standard error",
        "within_noise": "within the noise",
        "failed": "failed fits",
    }
    for column, heading in shown_if_used.items():
        if result.rows[column].any():
            headings[column] = heading
    return headings

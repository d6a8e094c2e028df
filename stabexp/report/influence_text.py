"""The sentences and the tables of a ranking's page."""

import math
from collections.abc import Iterator
from typing import Any

from stabexp.analysis import digest
from stabexp.analysis.effects import LISTED
from stabexp.analysis.results import Influence
from stabexp.data.perturbations import as_perturbation
from stabexp.report import words
from stabexp.report.sections import TextTable, of_frame
from stabexp.report.words import number

_TO_CHECK = 10


def headlines(result: Influence) -> list[str]:
    return [
        *_flips(result),
        *_top(result),
        *_essential(result),
        *_resampled(result),
        *_to_check(result),
    ]


def _about(result: Influence) -> Any:
    return next(iter(result.info["learners"].values()))


def _term(result: Influence, line: Any) -> str:
    return str(
        line.term if result.terms["output"].nunique() < 2 else f"{line.term} → {line.output}"
    )


def _from_to(before: float, after: float) -> str:
    digits = next(
        (k for k in range(2, 7) if abs(after - before) >= 10 ** (2 - k) * abs(before) / 4), 7
    )
    return f"from {number(before, digits)} to {number(after, digits)}"


def _flips(result: Influence) -> Iterator[str]:
    unit, total = digest.unit_of(result), result.info["settings"]
    for flip in result.flips.drop_duplicates("term").itertuples():
        if math.isnan(flip.count):
            yield (
                f"The sign of {flip.term} survived the removal of "
                f"{words.count(flip.searched, unit)} chosen against it. That does not prove that "
                "no set flips it."
            )
        else:
            yield (
                f"Removing {flip.count:,.0f} of the {total.get('groups', total['n']):,} {unit}s "
                f"flips {flip.term} {_from_to(flip.before, flip.after)}. That count is an upper "
                "limit on the fewest."
            )


def _top(result: Influence) -> Iterator[str]:
    rows, unit = result.rows.dropna(subset="distance").sort_values("rank"), digest.unit_of(result)
    verb = as_perturbation(result.info["settings"]["perturbation"])._doing.capitalize()
    if not len(rows):
        return
    if not rows["distance"].any():
        yield (
            f"{verb} a {unit} did not move the model in any fit that worked, so there is no "
            "ranking."
        )
        return
    if rows["within_noise"].all():
        yield (
            f"No {unit} stands out from the noise of reseeding, reordering, the solver or "
            "rounding, so the ranking may be chance."
        )
    top, median = rows.iloc[0], rows["distance"].median()
    size, typical, what = (
        number(top["distance"]),
        number(median),
        f"in the {words.norm(result.norm)}",
    )
    if (
        result.norm == "predictions"
        and "predicted probabilities" in _about(result)["norm_description"]
    ):
        size, typical = (
            digest.in_units(v, "probabilities", number) for v in (top["distance"], median)
        )
        typical, what = typical.removesuffix(" percentage points"), "in root mean square"
    text = (
        f"{verb} {unit} {top['row']} moves the model most: by {size} {what}, against a median of "
        f"{typical}."
    )
    for effect in digest.largest_effects(result, 1).itertuples():
        if effect.position == top["position"]:
            text += f" It takes {_term(result, effect)} {_from_to(effect.before, effect.after)}."
    yield text


def _essential(result: Influence) -> Iterator[str]:
    if len(names := result.rows.loc[result.rows["distance"].isna(), "row"]):
        unit = digest.unit_of(result)
        yield (
            f"No refit worked for {unit} {words.listing(names)}, so the model may depend on it "
            "entirely."
        )


def _resampled(result: Influence) -> Iterator[str]:
    table = result.predictions.dropna(subset="low")
    if table["mape"].count() and (outputs := _about(result)["outputs"]) != "labels":
        mean, most = (
            digest.in_units(v, outputs, number) for v in table["mape"].agg(["mean", "max"])
        )
        yield (
            f"Under resampling {digest.prediction_in(result)} moves by {mean} on average, and by "
            f"{most} for row {table['row'][table['mape'].idxmax()]}."
        )
    if (flips := table["flip_rate"].dropna()).any():
        yield (
            f"Under resampling, {100 * flips.mean():.2g}% of the predicted labels change on "
            f"average, {words.threshold(result.info)}."
        )
    elif len(flips):
        yield f"No predicted label changed under resampling, {words.threshold(result.info)}."


def _worst_predicted(result: Influence) -> Any:
    return result.rows[result.rows["held_out_loss"] > 0].nlargest(_TO_CHECK, "held_out_loss")


def _to_check(result: Influence) -> Iterator[str]:
    if len(result.rows) > _TO_CHECK and len(worst := _worst_predicted(result).head(3)):
        unit = digest.unit_of(result)
        yield (
            f"Worst predicted when left out, and so worth a check: {unit} "
            f"{words.listing(worst['row'])}."
        )


def _with_values(result: Influence, frame: Any, positions: Any) -> TextTable:
    """The frame, then each row's target, prediction and features."""
    table, extra = of_frame(frame, "rows", LISTED), dict[tuple[str, str], dict[int, str]]()
    for line in result.examples.itertuples():
        extra.setdefault((line.role, line.column), {})[line.position] = line.value
    names = [f"{name} (target)" if role == "target" else name for role, name in extra]
    rows = [
        [*row, *(cells.get(at, "") for cells in extra.values())]
        for row, at in zip(table.rows, positions, strict=False)
    ]
    return TextTable(
        [*table.columns, *names], rows, table.numeric, table.total, table.source, table.cut
    )


def ranking(result: Influence) -> TextTable:
    rows = result.rows.sort_values("rank")
    names = {"rank": "rank", "row": digest.unit_of(result), "size": "rows", "distance": "distance"}
    optional = {
        "replacement_error": "standard error",
        "within_noise": "within the noise",
        "failed": "failed fits",
    }
    names |= {column: name for column, name in optional.items() if rows[column].any()}
    frame = rows[[column for column in names if column in rows]].rename(columns=names)
    effects = {
        e.position: f"{_term(result, e)}: {_from_to(e.before, e.after)}"
        for e in digest.largest_effects(result, LISTED).itertuples()
    }
    if effects:
        frame["largest effect"] = rows["position"].map(effects).fillna("–")
    return _with_values(result, frame, rows["position"])


def to_check(result: Influence) -> TextTable:
    rows = _worst_predicted(result)
    names = {
        "row": digest.unit_of(result),
        "held_out_loss": "held-out loss",
        "rank": "rank by distance",
    }
    return _with_values(result, rows[list(names)].rename(columns=names), rows["position"])


def terms(result: Influence) -> TextTable:
    """With the row that moves each most."""
    table, changes = result.terms, result.coefficients
    names = [_term(result, line) for line in table.itertuples()]
    frame = table[["estimate"]].assign(term=names)[["term", "estimate"]]
    if table["std_error"].count():
        frame["standard error"] = table["std_error"]
    if len(changes) and len(table):
        moves = changes["change"].to_numpy().reshape(-1, len(table))
        most = abs(moves).argmax(axis=0)
        frame[f"the {digest.unit_of(result)} that moves it most"] = [
            f"{changes['row'].iloc[k * len(table)]}: {_from_to(value, value - moves[k, j])}"
            for j, (k, value) in enumerate(zip(most, table["estimate"], strict=True))
        ]
    return of_frame(frame, "terms")


def flips(result: Influence) -> dict[str, str]:
    """For each term, what to remove."""
    found = result.flips.dropna(subset="count").groupby("term", sort=False)["row"]
    return {term: ", ".join(rows) for term, rows in found}

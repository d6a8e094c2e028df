"""`--fail-above`: limits on a result that can fail a build."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import pandas as pd

from stabexp.analysis import bag_remarks, digest
from stabexp.analysis.quantities import QUANTITIES
from stabexp.analysis.results import Influence, Study
from stabexp.errors import InputError, RunError, check_choice
from stabexp.report.digest import unit_of
from stabexp.report.words import count, printable

_COMPARISON_COLUMNS = ("held_out_risk", "brier", "instability", "label_change")
_QUANTITIES_BY_COMMAND = {
    "measure": (*_COMPARISON_COLUMNS, *QUANTITIES),
    "influence": ("distance", "mape", "flip_rate"),
}

# An estimate from a pool of bags passes only if it is so many standard errors below the limit.
_STANDARD_ERRORS_TO_PASS = 3


class Limit(NamedTuple):
    quantity: str
    value: float


class _Reading(NamedTuple):
    """What was measured of a quantity, and why that may not be all of it."""

    value: float  # NaN if nothing was measured
    failures: str = ""  # which fits failed
    gap: str = ""  # what the run did not try to measure, and the remedy
    qualifier: str = ""  # what to add if the value is above the limit


def parse(texts: Sequence[str], command: str) -> list[Limit]:
    """The limits from the QUANTITY=NUMBER of each flag."""
    choices = _QUANTITIES_BY_COMMAND[command]
    limits = []
    for text in texts:
        name, _, number = text.partition("=")
        value = _read_number(number)
        if not math.isfinite(value):
            raise InputError(
                f"--fail-above takes QUANTITY=NUMBER, such as distance=0.05, but got {text!r}."
            )
        quantity = check_choice("quantity for --fail-above", name.strip(), choices)
        limits.append(Limit(quantity, value))
    return limits


def _read_number(text: str) -> float:
    """A number such as 0.05 or 5%, or NaN if the text is neither."""
    try:
        if text.endswith("%"):
            return float(text.removesuffix("%")) / 100
        return float(text)
    except ValueError:
        return math.nan


def exceeded(result: Study | Influence, limits: Sequence[Limit]) -> list[str]:
    """A line for each learner above a limit, and then for each that cannot be judged.

    A limit that cannot be judged must not pass. So if none is exceeded, that raises a RunError
    where fits failed, and an InputError where the run was not asked to measure enough.
    """
    above = []
    doubts: list[InputError | RunError] = []
    for quantity, limit in limits:
        for learner in result.info["learners"]:
            if isinstance(result, Study):
                reading = _read_study(result, learner, quantity)
            else:
                reading = _read_influence(result, quantity, limit)
            name = printable(learner)
            opening = f"--fail-above {quantity} cannot be judged for {name}, since"
            if reading.value > limit:
                above.append(
                    f"{name}: {quantity} is {reading.value:.4g}, above the limit of {limit:g}."
                    f"{reading.qualifier}"
                )
            elif reading.failures:
                advice = "The result is saved, and its cautions say why."
                doubts.append(RunError(f"{opening} {reading.failures}. {advice}"))
            elif reading.gap:
                doubts.append(InputError(f"{opening} {reading.gap}. The result is saved."))
    if above:
        return above + [str(doubt) for doubt in doubts]
    if doubts:
        has_failures = any(isinstance(doubt, RunError) for doubt in doubts)
        error_type = RunError if has_failures else InputError
        raise error_type(" ".join(map(str, doubts)))
    return []


def _read_study(study: Study, learner: str, quantity: str) -> _Reading:
    """A learner's mean at its largest size. Changes of predictions are in the target's units."""
    # A size at which every trial failed is only in `failures`.
    sizes = [
        table.loc[table["learner"] == learner, "n"] for table in (study.summary, study.failures)
    ]
    n = max(chain(*sizes))

    def at_largest_size(table: pd.DataFrame) -> pd.DataFrame:
        return table[(table["learner"] == learner) & (table["n"] == n)]

    if quantity in _COMPARISON_COLUMNS:
        value = at_largest_size(study.comparison)[quantity].max()
    else:
        summary = at_largest_size(study.summary)
        line = summary[summary["quantity"] == quantity]
        value = line["mean"].max()
        is_prediction_distance = quantity == "distance" and line["norm"].eq("predictions").any()
        if quantity == "prediction_change" or is_prediction_distance:
            value *= study.info["learners"][learner]["target_unit"]

    failures = at_largest_size(study.failures)
    is_fit = failures["phase"] != "quantity"
    lacks_value = ~is_fit & failures["message"].str.startswith(f"{quantity}: ")
    if is_fit.any():
        return _Reading(value, failures=f"{count(is_fit.sum(), 'fit')} failed at n={n}")
    if lacks_value.any():
        pairs = count(lacks_value.sum(), "pair")
        return _Reading(value, failures=f"it gave no number for {pairs} at n={n}")
    if not math.isnan(value):
        return _Reading(value)
    remedy = "choose a quantity that it has"
    if quantity in _COMPARISON_COLUMNS:
        remedy += ", or pass --holdout if the samples leave no row of the table undrawn"
    return _Reading(value, gap=f"that was not measured at the largest size, n={n}; {remedy}")


def _read_influence(result: Influence, quantity: str, limit: float) -> _Reading:
    """The largest distance, or the mean over the predictions."""
    settings = result.info["settings"]
    if quantity == "distance":
        value = result.rows["distance"].max()
        unit = unit_of(result)
        failed = len(digest.failed_rows(result))
        total = settings.get("groups", settings["n"])
        if "pool" in result.info:
            reading = _read_pool(result, limit)
            if reading.gap or reading.value > limit:
                return reading
        if failed:
            return _Reading(value, failures=f"refits failed for {count(failed, unit)}")
        if 0 < len(result.rows) < total:
            ranked = f"only {len(result.rows):,} of the {total:,} {unit}s were ranked"
            return _Reading(value, gap=f"{ranked}; leave --rows out")
    else:
        value = result.predictions[quantity].mean()
        failed = digest.failed_resamples(result)
        if failed:
            resamples = f"{failed:,} of the {settings['resamples']:,} resamples"
            return _Reading(value, failures=f"the fit failed on {resamples}")
    if math.isnan(value):
        return _Reading(value, gap="that was not measured; choose a quantity that it has")
    return _Reading(value)


def _read_pool(result: Influence, limit: float) -> _Reading:
    """The largest distance from a pool of bags, and the doubt that its error leaves."""
    distances = result.rows["distance"]
    errors = result.rows["monte_carlo_error"]
    margins = _STANDARD_ERRORS_TO_PASS * errors
    value = distances.max()
    if value > limit:
        qualifier = (
            f" That is an estimate, with a standard error of {errors[distances.idxmax()]:.2g}."
        )
        if not (distances - margins > limit).any():
            qualifier += " More bags may put it below the limit."
        return _Reading(value, qualifier=qualifier)

    unit = unit_of(result)
    if distances.isna().any():
        unknown = count(distances.isna().sum(), unit)
        return _Reading(value, gap=f"too few bags lack or contain {unknown}; see the cautions")
    doubtful = distances + margins > limit
    if not doubtful.any():
        return _Reading(value)
    # A distance that is all but at the limit would ask for any number of bags.
    room = (limit - distances).clip(lower=margins / 10)
    bags = bag_remarks.bags_to_shrink(result.info["pool"]["bags"], (margins / room).max())
    return _Reading(
        value,
        gap=f"the limit is within {_STANDARD_ERRORS_TO_PASS} standard errors of the estimate for "
        f"{count(doubtful.sum(), unit)}; try --bags {bags}",
    )

"""`--fail-above`: limits on a result that can fail a build."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stabexp.analysis import digest
from stabexp.analysis.quantities import QUANTITIES
from stabexp.analysis.results import Influence, Study
from stabexp.errors import InputError, check_choice
from stabexp.report.words import printable

_COMPARISON_COLUMNS = ("held_out_risk", "instability", "label_change")
_QUANTITIES_BY_COMMAND = {
    "measure": (*_COMPARISON_COLUMNS, *QUANTITIES),
    "influence": ("distance", "mape", "flip_rate"),
}


class Limit(NamedTuple):
    quantity: str
    value: float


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


def exceeded(result: Study | Influence, limits: Sequence[Limit]) -> Iterator[str]:
    """A line for each learner above a limit. A limit on what was not measured must not pass."""
    for quantity, limit in limits:
        if isinstance(result, Study):
            values = _study_values(result, quantity)
        else:
            values = _influence_values(result, quantity)
        for learner in result.info["learners"]:
            value = values.get(learner, math.nan)
            if math.isnan(value):
                raise InputError(
                    f"--fail-above {quantity} cannot be judged, since that was not measured for "
                    f"{learner}. The result is saved; choose a quantity that it has."
                )
            if value > limit:
                yield (
                    f"{printable(learner)}: {quantity} is {value:.4g}, above the limit of "
                    f"{limit:g}."
                )


def _study_values(study: Study, quantity: str) -> dict[str, float]:
    """Each learner's mean at its largest size. Changes of predictions are in the target's units."""
    if quantity in _COMPARISON_COLUMNS:
        comparison = digest.comparison_at_largest_n(study)
        return dict(zip(comparison["learner"], comparison[quantity], strict=True))
    summary = study.summary[study.summary["quantity"] == quantity]
    means = {}
    for line in summary.sort_values("n").itertuples():  # a larger size overwrites a smaller one
        mean = line.mean
        is_prediction_distance = quantity == "distance" and line.norm == "predictions"
        if quantity == "prediction_change" or is_prediction_distance:
            mean *= study.info["learners"][line.learner]["target_unit"]
        means[line.learner] = mean
    return means


def _influence_values(result: Influence, quantity: str) -> dict[str, float]:
    """The largest distance, or the mean over the predictions, under the one learner's name."""
    if quantity == "distance":
        value = result.rows[quantity].max()
    else:
        value = result.predictions[quantity].mean()
    return dict.fromkeys(result.info["learners"], float(value))

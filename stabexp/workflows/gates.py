"""`--fail-above`: limits on a result that can fail a build."""

import math
from collections.abc import Iterator, Sequence

from stabexp.analysis import digest
from stabexp.analysis.quantities import QUANTITIES
from stabexp.analysis.results import Influence, Result, Study
from stabexp.errors import InputError, check_choice
from stabexp.report.words import printable

_COMPARED = ("held_out_risk", "instability", "label_change")
_NAMES = {"measure": (*_COMPARED, *QUANTITIES), "influence": ("distance", "mape", "flip_rate")}


def parse(texts: Sequence[str], command: str) -> list[tuple[str, float]]:
    gates = []
    for text in texts:
        name, _, limit = text.partition("=")
        try:
            value = float(limit.removesuffix("%")) / (100 if limit.endswith("%") else 1)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(
                f"--fail-above takes QUANTITY=NUMBER, such as distance=0.05, but got {text!r}."
            )
        gates.append(
            (check_choice("quantity for --fail-above", name.strip(), _NAMES[command]), value)
        )
    return gates


def exceeded(result: Result, gates: list[tuple[str, float]]) -> Iterator[str]:
    """A line for each learner above a limit. A limit on what was not measured must not pass."""
    for name, limit in gates:
        values = _of_study(result, name) if isinstance(result, Study) else _of_ranking(result, name)
        for learner in result.info["learners"]:
            if math.isnan(value := values.get(learner, math.nan)):
                raise InputError(
                    f"--fail-above {name} cannot be judged, since that was not measured for "
                    f"{learner}. The result is saved; choose a quantity that it has."
                )
            if value > limit:
                yield f"{printable(learner)}: {name} is {value:.4g}, above the limit of {limit:g}."


def _of_study(study: Study, name: str) -> dict[str, float]:
    """The mean at the largest size; changes of predictions are in the target's own units."""
    if name in _COMPARED:
        rows = digest.compared(study)
        return dict(zip(rows["learner"], rows[name], strict=True))
    found = {}
    for row in study.summary[study.summary["quantity"] == name].sort_values("n").itertuples():
        is_scaled = name == "prediction_change" or (name, row.norm) == ("distance", "predictions")
        found[row.learner] = row.mean * (
            study.info["learners"][row.learner]["target_unit"] if is_scaled else 1
        )
    return found


def _of_ranking(result: Result, name: str) -> dict[str, float]:
    """The largest distance, or the mean over the predictions."""
    assert isinstance(result, Influence)
    value = result.rows[name].max() if name == "distance" else result.predictions[name].mean()
    return dict.fromkeys(result.info["learners"], float(value))
